//! Each change that the shim makes to the cluster.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use http::Method;
use serde_json::{Value, json};

use super::{Api, Failure, claims, collection, parse, path};
use crate::objects::{Meta, Owner, POD_SCHEDULED, Pod, PodGroupStatus, SELECTED_NODE, StatefulSet};
use crate::shim::{Event, Outcome, Write};
use crate::translate::Obstacle;
use crate::translate::gang::{PodGroup, RECORD};
use crate::translate::rollout::ROLLED_BACK_TO;
use crate::translate::volumes::Step;

/// What the API server names in `Retry-After` when it sheds load.
const RETRY_DELAY: Duration = Duration::from_secs(1);
const TRIES: usize = 3;
/// The most that an event's message may hold.
const MESSAGE_BYTES: usize = 1024;

pub async fn perform(api: Api, write: Write) -> Option<Outcome> {
    match write {
        Write::Bind { pod, node } => {
            let started = Instant::now();
            let result = bind(&api, &pod, node).await;
            let label = if result.is_ok() { "bound" } else { "failed" };
            metrics::counter!("allot_kubernetes_binds_total", "result" => label).increment(1);
            metrics::histogram!("allot_kubernetes_bind_seconds").record(started.elapsed());
            Some(Outcome::Bound(pod.metadata.uid.clone(), result))
        }
        Write::PrepareVolumes { pod, node, steps } => {
            let failure = prepare_volumes(&api, &node, &steps).await.err()?;
            Some(Outcome::VolumesFailed(pod, format!("cannot prepare a volume: {failure}")))
        }
        Write::Reserve { pod, claims } => {
            for wanted in &claims {
                if let Err(failure) = claims::reserve(&api, &pod, wanted).await {
                    let name = &wanted.claim.metadata.name;
                    let cause = format!("cannot reserve resource claim {name:?}: {failure}");
                    return Some(Outcome::ClaimsFailed(pod.metadata.uid.clone(), cause));
                }
            }
            None
        }
        Write::Unreserve { claim, pods } => {
            let result = claims::unreserve(&api, &claim, &pods).await;
            warn(result, &claim.metadata, "cannot release a resource claim").and(None)
        }
        Write::Evict { pod, why } => {
            let result = evict(&api, &pod).await;
            let label = if result.is_ok() { "evicted" } else { "refused" };
            metrics::counter!("allot_kubernetes_evictions_total", "result" => label).increment(1);
            Some(match result {
                Ok(()) => Outcome::Evicted(pod, why),
                Err(failure) => Outcome::EvictionRefused(pod.metadata.uid.clone(), failure.message),
            })
        }
        Write::Record { application, pod, text } => {
            let result = record(&api, &pod, &text).await;
            let written = warn(result, &pod.metadata, "cannot record a gang's nodes");
            Some(Outcome::Recorded(application, pod.metadata.uid.clone(), written.map(|()| text)))
        }
        Write::Condition { pod, obstacle } => {
            let result = api.patch(&status(&pod), &condition(&pod, &obstacle)).await;
            warn(result, &pod.metadata, "cannot set a pod's condition").and(None)
        }
        Write::CreateStandIn { owner, manifest } => {
            let result = api.post(&collection::<Pod>(&owner.metadata.namespace), &manifest).await;
            warn(result, &owner.metadata, "cannot create a stand-in pod").and(None)
        }
        Write::GroupStatus { group, status } => {
            // Volcano's kind has no `status` subresource.
            let target = match &group {
                PodGroup::Volcano(it) => path(&**it),
                PodGroup::Plugin(it) => format!("{}/status", path(&**it)),
            };
            let patch = json!({"metadata": {"uid": group.meta().uid}, "status": stamped(&status)});
            warn(api.merge(&target, &patch).await, group.meta(), "cannot set a PodGroup's status")
                .and(None)
        }
        Write::Delete(pod) => {
            let result = api.send(Method::DELETE, &path(&*pod), &only(&pod)).await;
            warn(result, &pod.metadata, "cannot delete a pod").and(None)
        }
        Write::Revert { set, revision } => {
            let result = revert(&api, &set, &revision).await;
            warn(result, &set.metadata, "cannot restore a revision").and(None)
        }
    }
}

/// An object that has changed or gone is no news: the watch will tell.
fn warn<T>(result: Result<T, Failure>, about: &Meta, what: &str) -> Option<T> {
    let is_race = |failure: &Failure| matches!(failure.code, Some(404 | 409));
    if let Some(cause) = result.as_ref().err().filter(|failure| !is_race(failure)) {
        tracing::warn!(namespace = about.namespace, name = about.name, %cause, "{what}");
    }
    result.ok()
}

/// Repeats a call for as long as its effect is unknown, and a few times after a 429.
pub(super) async fn settle<T, F>(call: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Failure>>,
{
    let mut refusals = 0;
    loop {
        match call().await {
            Err(failure) if failure.is_passing() && refusals + 1 < TRIES => {
                refusals += usize::from(!failure.is_uncertain());
                tokio::time::sleep(RETRY_DELAY).await;
            }
            Err(failure) if failure.is_uncertain() => tokio::time::sleep(RETRY_DELAY).await,
            result => return result,
        }
    }
}

/// The room is given back only once the pod is known to be on no node.
async fn bind(api: &Api, pod: &Pod, node: String) -> Result<String, String> {
    let (meta, path) = (&pod.metadata, path(pod));
    let binding = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": meta.name, "uid": meta.uid},
        "target": {"kind": "Node", "name": node},
    });
    let target = format!("{path}/binding");
    let Err(failure) = settle(|| api.post(&target, &binding)).await else { return Ok(node) };
    // An earlier try of ours may have won, or someone else's.
    let found = loop {
        match api.get::<Pod>(&path).await {
            Err(it) if it.is_passing() || it.code == Some(500) => {
                tokio::time::sleep(RETRY_DELAY).await
            }
            found => break found.ok().filter(|found| found.metadata.uid == meta.uid),
        }
    };
    let on = found.as_ref().and_then(Pod::node).map(str::to_owned);
    on.ok_or_else(|| format!("the bind to node {node} failed: {failure}"))
}

async fn prepare_volumes(api: &Api, node: &str, steps: &[Step]) -> Result<(), Failure> {
    let annotate = |meta: &Meta, key: &str, value: &str| json!({"metadata": {"resourceVersion": meta.resource_version.0, "annotations": {key: value}}});
    for step in steps {
        let (path, patch) = match step {
            Step::Await => continue,
            Step::Provision(claim) => {
                (path(&**claim), annotate(&claim.metadata, SELECTED_NODE, node))
            }
            Step::Reserve(volume, claim) => {
                let mut patch =
                    annotate(&volume.metadata, "pv.kubernetes.io/bound-by-controller", "yes");
                let Meta { namespace, name, uid, .. } = &claim.metadata;
                patch["spec"] = json!({"claimRef": {
                    "apiVersion": "v1", "kind": "PersistentVolumeClaim",
                    "namespace": namespace, "name": name, "uid": uid,
                }});
                (path(&**volume), patch)
            }
        };
        settle(|| api.patch(&path, &patch)).await?;
    }
    Ok(())
}

async fn evict(api: &Api, pod: &Pod) -> Result<(), Failure> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.metadata.name},
        "deleteOptions": only(pod),
    });
    let target = format!("{}/eviction", path(pod));
    match settle(|| api.post(&target, &eviction)).await {
        Err(failure) if failure.code != Some(404) => Err(failure),
        _ => Ok(()),
    }
}

/// A ControllerRevision holds the patch that restores its template.
async fn revert(api: &Api, set: &StatefulSet, revision: &str) -> Result<String, Failure> {
    let meta = &set.metadata;
    let unknown = || Failure::unanswered(format!("it has no revision {revision:?}"));
    if !revision.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte)) {
        return Err(unknown());
    }
    let stored =
        format!("/apis/apps/v1/namespaces/{}/controllerrevisions/{revision}", meta.namespace);
    let stored: Value =
        api.get(&stored).await.map_err(|it| if it.code == Some(404) { unknown() } else { it })?;
    if stored["metadata"]["ownerReferences"][0]["uid"] != *meta.uid {
        return Err(unknown());
    }
    let patch = json!({
        "metadata": {"resourceVersion": meta.resource_version.0, "annotations": {ROLLED_BACK_TO: revision}},
        "spec": stored["data"]["spec"],
    });
    api.patch(&path(set), &patch).await
}

/// Spares a later pod of the same name.
fn only(pod: &Pod) -> Value {
    json!({"preconditions": {"uid": pod.metadata.uid}})
}

fn status(pod: &Pod) -> String {
    format!("{}/status", path(pod))
}

/// Goes through `status`, since the right to patch a pod is the right to change its image.
async fn record(api: &Api, pod: &Pod, text: &str) -> Result<(), Failure> {
    let patch = json!({"metadata": {"uid": pod.metadata.uid, "annotations": {RECORD: text}}});
    let patched: Pod = parse(&api.patch(&status(pod), &patch).await?)?;
    let kept = patched.metadata.annotation(RECORD) == Some(text);
    kept.then_some(()).ok_or_else(|| Failure::unanswered("the API server dropped the annotation"))
}

/// The version keeps it from overwriting the condition of a pod that was bound meanwhile.
fn condition(pod: &Pod, obstacle: &Obstacle) -> Value {
    let since = pod.condition(POD_SCHEDULED).and_then(|it| it.last_transition_time.as_ref());
    json!({
        "metadata": {"resourceVersion": pod.metadata.resource_version.0},
        "status": {"conditions": [{
            "type": POD_SCHEDULED,
            "status": "False",
            "reason": obstacle.reason.name(),
            "message": obstacle.message,
            "lastTransitionTime": since.map_or_else(|| timestamp(SystemTime::now()), |it| json!(it)),
        }]},
    })
}

fn stamped(status: &PodGroupStatus) -> Value {
    let PodGroupStatus { phase, running, succeeded, failed, conditions } = status;
    let mut all =
        json!({"phase": phase, "running": running, "succeeded": succeeded, "failed": failed});
    if let Some(it) = conditions.first() {
        all["conditions"] = json!([{
            "type": it.kind, "status": it.status, "reason": it.reason, "message": it.message,
            "lastTransitionTime": timestamp(SystemTime::now()),
        }]);
    }
    all
}

fn timestamp(time: SystemTime) -> Value {
    json!(humantime::format_rfc3339_seconds(time).to_string())
}

pub async fn report(api: Api, reporter: Arc<str>, event: Event) {
    let Event { namespace, about, warning, reason, message } = event;
    let Owner { api_version: version, kind, name, uid, .. } = about;
    let now = SystemTime::now();
    let nanos = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    let body = json!({
        "metadata": {"name": format!("{uid}.{nanos:x}")},
        "involvedObject": {
            "apiVersion": version, "kind": kind, "namespace": namespace, "name": name, "uid": uid,
        },
        "type": if warning { "Warning" } else { "Normal" },
        "reason": reason,
        "message": message[..message.floor_char_boundary(MESSAGE_BYTES)],
        "source": {"component": reporter},
        "firstTimestamp": timestamp(now),
        "lastTimestamp": timestamp(now),
        "count": 1,
    });
    let home = if namespace.is_empty() { "default" } else { &namespace };
    let events = format!("/api/v1/namespaces/{home}/events");
    if let Err(cause) = settle(|| api.post(&events, &body)).await {
        tracing::debug!(namespace, name, %cause, "cannot write an event");
    }
}
