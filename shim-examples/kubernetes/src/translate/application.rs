//! A pod's application, from YuniKorn's labels and annotations or from its owner.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::settings::{self, Settings};
use super::{gang, go_json, request, run_time};
use crate::objects::{Amounts, Cluster, Labels, Meta, Owner, Pod, Quantity};
use crate::proto::si;

pub const APP_ID: &str = "yunikorn.apache.org/app-id";
const QUEUE: &str = "yunikorn.apache.org/queue";
const USER_INFO: &str = "yunikorn.apache.org/user.info";
const ALLOW_PREEMPTION: &str = "yunikorn.apache.org/allow-preemption";
const PREFIX: &str = "yunikorn.apache.org/";

#[derive(Debug, PartialEq)]
pub enum Id {
    Exact(String),
    /// Named after the pod's top owner. An application has one queue and one user,
    /// so pods that differ in them from the first add `submitter` to the name.
    Workload {
        name: String,
        submitter: String,
    },
}

pub fn id(pod: &Pod, cluster: &Cluster, settings: &Settings, trust_user_info: bool) -> Id {
    let meta = &pod.metadata;
    if let Some(id) = asked_id(pod, cluster, settings) {
        return Id::Exact(id);
    }
    let claimed = trusted_user(meta, trust_user_info).and_then(Result::ok);
    let (queue, user) = (queue(meta), claimed.as_ref().map_or(account(pod), |it| &it.user));
    let submitter = format!(":{queue}:{user}");
    match settings.unique_application_ids {
        None => Id::Workload { name: workload(cluster, meta), submitter },
        Some(true) => Id::Exact(format!("{:.26}-{}", meta.namespace, meta.uid)),
        Some(false) => {
            let suffix = if (queue, user) == ("", "default") { "" } else { &submitter };
            Id::Exact(format!("yunikorn-{}-autogen{suffix}", meta.namespace))
        }
    }
}

/// The id that the pod gives, or that its gang needs.
fn asked_id(pod: &Pod, cluster: &Cluster, settings: &Settings) -> Option<String> {
    let meta = &pod.metadata;
    if let Some(id) = gang::application(cluster, settings, meta) {
        return Some(id);
    }
    let named = meta
        .label(APP_ID)
        .or_else(|| meta.annotation(APP_ID))
        .or_else(|| meta.label("applicationId"))
        .or_else(|| meta.label("spark-app-selector"));
    if let Some(id) = named {
        return Some(match id.strip_suffix("-uniqueautogen") {
            Some(stem) => format!("{stem}-{}", meta.uid),
            None => id.to_owned(),
        });
    }
    gang::is_declared(pod).then(|| {
        let owner = meta.controller().map_or(&meta.uid, |owner| &owner.uid);
        let of_set = gang::set_application(cluster, settings, meta);
        of_set.unwrap_or_else(|| format!("{:.26}-{owner}", meta.namespace))
    })
}

/// The kind and the name of the pod's top owner. Each run of a CronJob stands alone.
fn workload(cluster: &Cluster, pod: &Meta) -> String {
    let above = |owner: &Owner| match owner.kind.as_str() {
        "ReplicaSet" => {
            let stem = owner.name.strip_suffix(pod.label("pod-template-hash")?)?;
            Some(format!("deployment/{}", stem.strip_suffix('-')?))
        }
        "Job" => {
            let top = cluster.job_of(pod)?.metadata.controller();
            top.filter(|it| it.kind != "CronJob").map(owner_name)
        }
        _ => None,
    };
    match pod.controller() {
        Some(owner) => above(owner).unwrap_or_else(|| owner_name(owner)),
        None => format!("pod/{}", pod.name),
    }
}

fn owner_name(owner: &Owner) -> String {
    format!("{}/{}", owner.kind.to_ascii_lowercase(), owner.name)
}

/// The application that this pod would start, as if it were no gang. Annotations
/// that cannot be read have no effect, as in YuniKorn, and are added to `ignored`.
pub fn definition(
    id: &str,
    pod: &Pod,
    cluster: &Cluster,
    trust_user_info: bool,
    ignored: &mut Vec<String>,
) -> si::AddApplicationRequest {
    let meta = &pod.metadata;
    let mut tags = Labels::from([("namespace".to_owned(), meta.namespace.clone())]);
    if let Some(namespace) = cluster.namespaces.get(&meta.namespace) {
        NamespaceTags { namespace: &namespace.metadata, ignored }.add_to(&mut tags);
    }
    let user = trusted_user(meta, trust_user_info).and_then(|user| {
        user.map_err(|cause| ignored.push(format!("annotation {USER_INFO} is ignored: {cause}")))
            .ok()
    });
    ignored.extend(run_time::ignored(cluster, meta));
    si::AddApplicationRequest {
        application_id: id.to_owned(),
        kind: run_time::kind(cluster, meta),
        queue_name: queue(meta).to_owned(),
        ugi: Some(user.unwrap_or_else(|| account_user(pod))),
        tags,
        ..si::AddApplicationRequest::default()
    }
}

/// The pod that defines an application: one that declares a gang, then the one with
/// that gang's record, then the oldest.
pub fn originator(pods: &[Arc<Pod>]) -> Option<&Arc<Pod>> {
    pods.iter().min_by_key(|pod| {
        let meta = &pod.metadata;
        (!gang::is_declared(pod), gang::Record::on(pod).is_none(), meta.created(), &meta.name)
    })
}

pub fn preemption_policy(pod: &Pod, cluster: &Cluster) -> si::PreemptionPolicy {
    let allows = |meta: &Meta| meta.annotation(ALLOW_PREEMPTION).and_then(settings::boolean);
    let class = cluster.priority_classes.get(&pod.spec.priority_class_name);
    si::PreemptionPolicy {
        allow_preempt_self: allows(&pod.metadata)
            .or_else(|| allows(&class?.metadata))
            .unwrap_or(true),
        allow_preempt_other: pod.may_preempt(),
    }
}

fn queue(meta: &Meta) -> &str {
    let named = meta.label(QUEUE).or_else(|| meta.annotation(QUEUE));
    let named = named.or_else(|| meta.label("queue"));
    let named = named.or_else(|| meta.annotation("scheduling.volcano.sh/queue-name"));
    named.or_else(|| meta.label("kueue.x-k8s.io/cluster-queue-name")).unwrap_or_default()
}

fn account(pod: &Pod) -> &str {
    match pod.spec.service_account_name.as_str() {
        "" => "default",
        name => name,
    }
}

fn account_user(pod: &Pod) -> si::UserGroupInformation {
    let namespace = &pod.metadata.namespace;
    si::UserGroupInformation {
        user: format!("system:serviceaccount:{namespace}:{}", account(pod)),
        groups: vec![
            format!("system:serviceaccounts:{namespace}"),
            "system:serviceaccounts".to_owned(),
            "system:authenticated".to_owned(),
        ],
    }
}

fn trusted_user(meta: &Meta, trust: bool) -> Option<serde_json::Result<si::UserGroupInformation>> {
    #[derive(Deserialize)]
    struct UserInfo {
        user: String,
        #[serde(default)]
        groups: Vec<String>,
    }
    let text = meta.annotation(USER_INFO).filter(|_| trust)?;
    let info = go_json::parse(text).and_then(UserInfo::deserialize);
    Some(info.map(|UserInfo { user, groups }| si::UserGroupInformation { user, groups }))
}

/// Reads a namespace's annotations. A bad amount is left out, and the others hold.
struct NamespaceTags<'a> {
    namespace: &'a Meta,
    ignored: &'a mut Vec<String>,
}

impl<'a> NamespaceTags<'a> {
    fn add_to(mut self, tags: &mut Labels) {
        let mut quota = self.amounts("namespace.quota");
        if quota.is_none() {
            for (name, resource) in
                [("namespace.max.cpu", "cpu"), ("namespace.max.memory", "memory")]
            {
                if let Some(amount) =
                    self.text(name).and_then(|it| self.amount(name, resource, it.into()))
                {
                    quota.get_or_insert_default().set(resource, amount);
                }
            }
        }
        let guaranteed = self.amounts("namespace.guaranteed");
        let most = self.text("namespace.maxApps").and_then(|text| {
            let count = text.parse::<u64>().map_err(|_| format!("{text:?} is not a whole number"));
            self.usable("namespace.maxApps", count)
        });
        for (tag, value) in [
            ("namespace.resourcequota", quota.as_ref().map(resource_tag)),
            ("namespace.resourceguaranteed", guaranteed.as_ref().map(resource_tag)),
            ("namespace.resourcemaxapps", most.map(|count| count.to_string())),
            ("namespace.parentqueue", self.text("parentqueue").map(str::to_owned)),
        ] {
            tags.extend(value.map(|value| (tag.to_owned(), value)));
        }
    }

    fn text(&self, name: &str) -> Option<&'a str> {
        self.namespace.annotation(&format!("{PREFIX}{name}")).map(str::trim)
    }

    fn amounts(&mut self, name: &str) -> Option<Amounts> {
        let written = serde_json::from_str::<Option<BTreeMap<String, Value>>>(self.text(name)?);
        let mut amounts = None::<Amounts>;
        for (resource, value) in self.usable(name, written)?? {
            if let Some(amount) = self.amount(name, &resource, value) {
                amounts.get_or_insert_default().set(&resource, amount);
            }
        }
        amounts
    }

    fn amount(&mut self, name: &str, resource: &str, value: Value) -> Option<Quantity> {
        let amount = match Quantity::deserialize(value) {
            Ok(amount) if amount.is_negative() => Err("it is negative".to_owned()),
            read => read.map_err(|error| error.to_string()),
        };
        self.usable(&format!("{name}, for {resource},"), amount)
    }

    fn usable<T>(&mut self, name: &str, read: Result<T, impl std::fmt::Display>) -> Option<T> {
        let namespace = &self.namespace.name;
        let note =
            |cause| format!("namespace {namespace}: annotation {PREFIX}{name} is ignored: {cause}");
        read.map_err(|cause| self.ignored.push(note(cause))).ok()
    }
}

/// A `Resource` message as JSON, which is how YuniKorn's tags hold one.
fn resource_tag(amounts: &Amounts) -> String {
    let entry = |(name, value): (&str, i64)| (name.to_owned(), json!({"value": value}));
    let resources: serde_json::Map<_, _> = request::converted(amounts).map(entry).collect();
    json!({"resources": resources}).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::objects::{Change, parse};

    fn pod(labels: Value, annotations: Value) -> Pod {
        parse(json!({"metadata": {
            "namespace": "ml", "uid": "u1", "labels": labels, "annotations": annotations,
        }}))
    }

    fn in_namespace(annotations: Value) -> (Labels, Vec<String>) {
        let mut cluster = Cluster::default();
        let namespace = parse(json!({"metadata": {"name": "ml", "annotations": annotations}}));
        cluster.namespaces.apply(Change::Put(Arc::new(namespace)));
        let mut ignored = Vec::new();
        (definition("a", &pod(json!({}), json!({})), &cluster, false, &mut ignored).tags, ignored)
    }

    #[test]
    fn the_id_comes_from_the_first_source_that_has_one() {
        for (labels, annotations, expected) in [
            (json!({APP_ID: "a", "applicationId": "c"}), json!({APP_ID: "b"}), "a"),
            (json!({APP_ID: "", "applicationId": "c"}), json!({APP_ID: "b"}), "b"),
            (json!({"applicationId": "c", "spark-app-selector": "d"}), json!({}), "c"),
            (json!({"spark-app-selector": "d"}), json!({}), "d"),
            (json!({APP_ID: "x-uniqueautogen"}), json!({}), "x-u1"),
            (json!({}), json!({}), "yunikorn-ml-autogen"),
            (json!({"queue": "root.a"}), json!({}), "yunikorn-ml-autogen:root.a:default"),
            (json!({}), json!({"yunikorn.apache.org/task-groups": "[]"}), "ml-u1"),
        ] {
            let shared = Settings { unique_application_ids: Some(false), ..Settings::default() };
            let found = id(&pod(labels, annotations), &Cluster::default(), &shared, false);
            assert_eq!(found, Id::Exact(expected.to_owned()));
        }
    }

    #[test]
    fn a_workload_is_named_after_its_top_owner() {
        let owned =
            |kind, name| json!([{"kind": kind, "name": name, "uid": name, "controller": true}]);
        let mut cluster = Cluster::default();
        for (uid, kind) in [("launcher", "MPIJob"), ("nightly-7", "CronJob")] {
            let job = json!({"metadata": {"uid": uid, "ownerReferences": owned(kind, "top")}});
            cluster.jobs.apply(Change::Put(Arc::new(parse(job))));
        }
        for (owners, expected) in [
            (json!([]), "pod/p"),
            (owned("ReplicaSet", "web-5d4"), "deployment/web"),
            (owned("ReplicaSet", "web"), "replicaset/web"),
            (owned("RayCluster", "tune"), "raycluster/tune"),
            (owned("Job", "train-7"), "job/train-7"),
            (owned("Job", "launcher"), "mpijob/top"),
            (owned("Job", "nightly-7"), "job/nightly-7"),
        ] {
            let labels = json!({"pod-template-hash": "5d4"});
            let pod = parse(json!({"name": "p", "labels": labels, "ownerReferences": owners}));
            assert_eq!(workload(&cluster, &pod), expected);
        }
    }

    #[test]
    fn the_user_annotation_counts_only_when_it_is_trusted() {
        let pod = pod(json!({}), json!({USER_INFO: r#"{"User":"ann","groups":["ml"]}"#}));
        let user =
            |trust| definition("a", &pod, &Cluster::default(), trust, &mut vec![]).ugi.unwrap();
        assert_eq!(user(false).user, "system:serviceaccount:ml:default");
        assert_eq!((user(true).user, user(true).groups), ("ann".into(), vec!["ml".into()]));
    }

    #[test]
    fn a_namespace_quota_is_sent_in_the_cores_units() {
        let quota = |annotations| in_namespace(annotations).0["namespace.resourcequota"].clone();
        let expected = r#"{"resources":{"vcore":{"value":8000}}}"#;
        assert_eq!(
            quota(json!({"yunikorn.apache.org/namespace.quota": r#"{"cpu": 8}"#})),
            expected
        );
        assert_eq!(quota(json!({"yunikorn.apache.org/namespace.max.cpu": "8"})), expected);
    }

    #[test]
    fn a_bad_amount_in_a_namespace_is_named_and_the_others_hold() {
        let (tags, ignored) = in_namespace(json!({
            "yunikorn.apache.org/namespace.quota": r#"{"cpu": "8", "memory": "8GB", "pods": "-1"}"#,
            "yunikorn.apache.org/namespace.guaranteed": "cpu=1",
            "yunikorn.apache.org/namespace.maxApps": "few",
        }));
        assert_eq!(tags["namespace.resourcequota"], r#"{"resources":{"vcore":{"value":8000}}}"#);
        assert_eq!(tags.keys().collect::<Vec<_>>(), ["namespace", "namespace.resourcequota"]);
        assert_eq!(ignored.len(), 4);
        for (note, words) in ignored.iter().zip(["8GB", "negative", "guaranteed", "few"]) {
            assert!(note.contains(words), "{note}");
        }
    }
}
