//! JobSets and LeaderWorkerSets, which say which pods they will make and in what order.

use std::sync::Arc;

use super::template::as_admitted;
use super::{Meta, Pod, fields};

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
