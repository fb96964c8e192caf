//! Stands in for every node's kubelet.
//!
//! The command `true` succeeds, `false` crashes, and any other runs. A pod with
//! the label `linger` stays terminating until the test deletes it.

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::{WatchStreamExt, watcher};

use super::*;

pub async fn run(admin: Admin) {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Pod"));
    let pods = kube::Api::<DynamicObject>::all_with(admin.0.clone(), &kind);
    let bound = watcher::Config::default().fields("spec.nodeName!=");
    let changes = watcher(pods, bound).default_backoff().applied_objects();
    let tend = async |pod: Result<_, _>| {
        if let Ok(pod) = pod {
            tend(&admin, serde_json::to_value(pod).unwrap()).await.ok();
        }
    };
    changes.for_each_concurrent(8, tend).await;
}

async fn tend(admin: &Admin, pod: Value) -> Result<(), String> {
    let meta = &pod["metadata"];
    let path = pod_path(&format!("{}/{}", text(&meta["namespace"]), name_of(&pod)));
    if !meta["deletionTimestamp"].is_null() {
        if meta["labels"]["linger"].is_null() {
            let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}});
            admin.call("DELETE", &path, &options).await?;
        }
    } else if pod["status"]["phase"] == "Pending" {
        let patch = json!({"metadata": {"uid": meta["uid"]}, "status": status(&pod["spec"]["containers"][0])});
        admin.call("PATCH", &format!("{path}/status"), &patch).await?;
    }
    Ok(())
}

fn status(container: &Value) -> Value {
    let (phase, ready, state) = match container["command"][0].as_str() {
        Some("true") => ("Succeeded", false, json!({"terminated": {"exitCode": 0}})),
        Some("false") => ("Running", false, json!({"waiting": {"reason": "CrashLoopBackOff"}})),
        _ => ("Running", true, json!({"running": {}})),
    };
    json!({
        "phase": phase,
        "conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}],
        "containerStatuses": [{
            "name": container["name"],
            "image": container["image"],
            "ready": ready,
            "state": state,
            "resources": container["resources"],
        }],
    })
}
