//! Manifests, and what tests read from objects.

use super::{Value, json};

pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
pub const HOSTNAME: &str = "kubernetes.io/hostname";

pub trait With {
    /// Merges maps, and lists item by item.
    fn with(self, more: Value) -> Value;

    fn labels(self, labels: Value) -> Value
    where
        Self: Sized,
    {
        self.with(json!({"metadata": {"labels": labels}}))
    }

    fn annotations(self, annotations: Value) -> Value
    where
        Self: Sized,
    {
        self.with(json!({"metadata": {"annotations": annotations}}))
    }

    fn spec(self, spec: Value) -> Value
    where
        Self: Sized,
    {
        self.with(json!({"spec": spec}))
    }
}

impl With for Value {
    fn with(self, more: Value) -> Value {
        match (self, more) {
            (Value::Object(mut base), Value::Object(more)) => {
                for (key, value) in more {
                    let old = base.remove(&key).unwrap_or_default();
                    base.insert(key, old.with(value));
                }
                base.into()
            }
            (Value::Array(base), Value::Array(more)) => {
                let mut base = base.into_iter();
                let merged = more.into_iter().map(|it| base.next().unwrap_or_default().with(it));
                merged.collect::<Vec<_>>().into_iter().chain(base).collect()
            }
            (_, more) => more,
        }
    }
}

pub fn object(version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}})
}

pub fn namespaced(version: &str, kind: &str, name: &str) -> Value {
    object(version, kind, name).with(json!({"metadata": {"namespace": "default"}}))
}

pub fn node(name: &str, cpu: &str) -> Value {
    let room = json!({"cpu": cpu, "memory": "128Gi", "pods": "110"});
    let status = json!({"capacity": room, "allocatable": room});
    object("v1", "Node", name).labels(json!({HOSTNAME: name})).with(json!({"status": status}))
}

pub fn container(name: &str, cpu: &str) -> Value {
    json!({"name": name, "image": "app", "resources": {"requests": {"cpu": cpu}}})
}

pub fn pod(name: &str, cpu: &str) -> Value {
    let spec = json!({"schedulerName": "allot", "containers": [container("main", cpu)]});
    namespaced("v1", "Pod", name).spec(spec)
}

/// A running pod of another scheduler.
pub fn foreign(name: &str, cpu: &str, node: &str) -> Value {
    pod(name, cpu).spec(json!({"schedulerName": "other", "nodeName": node}))
}

pub fn of_daemon_set(pod: Value) -> Value {
    owned_by(pod, "DaemonSet", "agent")
}

pub fn owned_by(pod: Value, kind: &str, name: &str) -> Value {
    let version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
    let owner =
        json!({"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": true});
    pod.with(json!({"metadata": {"ownerReferences": [owner]}}))
}

pub fn collection(object: &Value) -> String {
    let (version, kind) = (text(&object["apiVersion"]), text(&object["kind"]).to_lowercase());
    let root = if version == "v1" { "api" } else { "apis" };
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
        None => format!("/{root}/{version}/{plural}"),
    }
}

pub fn path_of(object: &Value) -> String {
    format!("{}/{}", collection(object), name_of(object))
}

/// From `name` or `namespace/name`.
pub fn pod_path(name: &str) -> String {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text")).to_owned()
}

pub fn name_of(object: &Value) -> String {
    text(&object["metadata"]["name"])
}

pub fn node_of(pod: &Value) -> Option<&str> {
    pod["spec"]["nodeName"].as_str()
}

pub fn condition(pod: &Value, kind: &str) -> Value {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|it| it["type"] == kind).cloned().unwrap_or_default()
}
