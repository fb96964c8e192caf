//! JobSets and LeaderWorkerSets, which say which pods they will make and in what order.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, json};

use super::{Meta, Pod, Toleration, fields};

fields! {
    pub struct JobSet {
        pub metadata: Meta,
        pub spec: JobSetSpec,
    }

    pub struct JobSetSpec {
        pub replicated_jobs: Vec<ReplicatedJob>,
        pub startup_policy: StartupPolicy,
    }

    pub struct StartupPolicy {
        pub startup_policy_order: String,
    }

    pub struct ReplicatedJob {
        pub name: String,
        pub replicas: Option<usize>,
        pub depends_on: Vec<Dependency>,
        pub template: JobTemplate,
    }

    pub struct Dependency {
        pub name: String,
        pub status: String,
    }

    pub struct JobTemplate {
        pub metadata: Meta,
        pub spec: JobSpec,
    }

    pub struct JobSpec {
        pub parallelism: Option<usize>,
        pub completions: Option<usize>,
        #[serde(deserialize_with = "as_admitted")]
        pub template: Arc<Pod>,
    }

    pub struct LeaderWorkerSet {
        pub metadata: Meta,
        pub spec: LeaderWorkerSpec,
    }

    pub struct LeaderWorkerSpec {
        pub startup_policy: String,
        pub leader_worker_template: LeaderWorkerTemplate,
    }

    pub struct LeaderWorkerTemplate {
        #[serde(deserialize_with = "as_admitted")]
        pub worker_template: Arc<Pod>,
    }
}

/// The pod that the API server would make of a template. A limit stands for a missing
/// request, and clusters that taint nodes for a device add the toleration on admission.
fn as_admitted<'de, D: Deserializer<'de>>(from: D) -> Result<Arc<Pod>, D::Error> {
    let mut template = Value::deserialize(from)?;
    for list in ["/spec/containers", "/spec/initContainers"] {
        let containers = template.pointer_mut(list).and_then(Value::as_array_mut);
        for resources in containers.into_iter().flatten().filter_map(|it| it.get_mut("resources")) {
            let given = ["limits", "requests"].iter().filter_map(|key| resources[key].as_object());
            let requests: serde_json::Map<_, _> = given.flat_map(Clone::clone).collect();
            *resources = json!({"requests": requests});
        }
    }
    let mut pod = Pod::deserialize(template).map_err(de::Error::custom)?;
    let requested = pod.spec.containers.iter().flat_map(|it| it.resources.requests.iter());
    let devices = requested.filter(|(name, _)| name.contains('/')).map(|(name, _)| Toleration {
        key: name.to_owned(),
        operator: "Exists".to_owned(),
        effect: "NoSchedule".to_owned(),
        ..Toleration::default()
    });
    pod.spec.tolerations = pod.spec.tolerations.iter().cloned().chain(devices).collect();
    Ok(Arc::new(pod))
}
