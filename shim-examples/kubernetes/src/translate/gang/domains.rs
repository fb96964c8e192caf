//! Kueue's annotations for topology, which each pod set has in its template.

use std::sync::Arc;

use crate::objects::{Meta, Pod};
use crate::proto::si::{GangPart, GangTopology};
use crate::translate::Obstacle;

const REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";
const PREFERRED: &str = "kueue.x-k8s.io/podset-preferred-topology";
const SLICE_REQUIRED: &str = "kueue.x-k8s.io/podset-slice-required-topology";
const SLICE_SIZE: &str = "kueue.x-k8s.io/podset-slice-size";
const INDEX_LABEL: &str = "kueue.x-k8s.io/pod-index-label";
const INDEXES: [&str; 4] = [
    "kueue.x-k8s.io/pod-group-pod-index",
    "batch.kubernetes.io/job-completion-index",
    "apps.kubernetes.io/pod-index",
    "training.kubeflow.org/replica-index",
];
const JOB_INDEX: &str = "jobset.sigs.k8s.io/job-index";

/// The name of the pod's set, or of the sets that are to share a domain with it.
fn set_of(pod: &Meta) -> &str {
    let labels = [
        "jobset.sigs.k8s.io/replicatedjob-name",
        "training.kubeflow.org/replica-type",
        "kueue.x-k8s.io/podset",
    ];
    let label = || labels.into_iter().find_map(|key| pod.label(key));
    pod.annotation("kueue.x-k8s.io/podset-group-name").or_else(label).unwrap_or_default()
}

/// The pods with which this one must share a domain: its slice, or else its set.
pub fn part(pod: &Meta) -> Result<Option<GangPart>, Obstacle> {
    let part = |name: String, key: &str| GangPart { name, label_key: key.to_owned() };
    let Some(key) = pod.annotation(SLICE_REQUIRED) else {
        return Ok(pod.annotation(REQUIRED).map(|key| part(format!("set/{}", set_of(pod)), key)));
    };
    let job = pod.label(JOB_INDEX);
    let slice = match pod.annotation(SLICE_SIZE) {
        None if job.is_some() => 0,
        size => {
            let size = size.and_then(|it| it.trim().parse::<u64>().ok()).filter(|it| *it > 0);
            let no_size = || Obstacle::rejected(format!("annotation {SLICE_SIZE} must be above 0"));
            let size = size.ok_or_else(no_size)?;
            let mut keys = pod.annotation(INDEX_LABEL).into_iter().chain(INDEXES);
            let index = keys.find_map(|key| pod.label(key)?.parse::<u64>().ok());
            let unranked =
                || Obstacle::unsupported(format_args!("{SLICE_REQUIRED} without an index"));
            index.ok_or_else(unranked)? / size
        }
    };
    let name = format!("slice/{}/{}/{slice}", set_of(pod), job.unwrap_or_default());
    Ok(Some(part(name, key)))
}

/// What the whole gang keeps to. `is_staged` if some of its sets have no pods yet.
pub fn topology(pods: &[Arc<Pod>], is_staged: bool) -> Option<GangTopology> {
    let all = || pods.iter().map(|pod| &pod.metadata);
    let first = pods.first().map(|pod| set_of(&pod.metadata));
    let is_one_set = !is_staged && all().all(|pod| Some(set_of(pod)) == first);
    // A pod is in one part only, so the level around slices must be the gang's.
    let binding = all().filter(|pod| is_one_set || pod.annotation(SLICE_REQUIRED).is_some());
    let required = binding.filter_map(|pod| pod.annotation(REQUIRED)).min();
    let preferred = all().filter_map(|pod| pod.annotation(PREFERRED)).min();
    Some(GangTopology {
        label_key: required.or(preferred)?.to_owned(),
        required: required.is_some(),
        preferred_label_key: required.and(preferred).unwrap_or_default().to_owned(),
    })
}
