//! What Kubernetes says of how long a pod will run. The core uses it only to backfill.

use std::time::Duration;

use crate::objects::{Cluster, Meta, Pod};

const RUN_TIME: &str = "allot/run-time";

/// The least of its own and its Job's deadline and annotation, in milliseconds. 0 is none.
pub fn bound(cluster: &Cluster, pod: &Pod) -> u64 {
    let job =
        cluster.job_of(&pod.metadata).map(|it| (&it.metadata, it.spec.active_deadline_seconds));
    let bounds = job.into_iter().chain([(&pod.metadata, pod.spec.active_deadline_seconds)]);
    let times = bounds.flat_map(|(meta, deadline)| {
        [Duration::from_secs(deadline), annotated(meta).unwrap_or_default()]
    });
    let least = times.filter(|time| !time.is_zero()).min().unwrap_or_default();
    least.as_millis().try_into().unwrap_or(0)
}

/// The annotations of the pod and its Job that cannot be read.
pub fn ignored<'a>(cluster: &'a Cluster, pod: &'a Meta) -> impl Iterator<Item = String> {
    let both = cluster.job_of(pod).map(|job| &job.metadata).into_iter().chain([pod]);
    both.filter_map(|meta| annotated(meta).err())
}

fn annotated(meta: &Meta) -> Result<Duration, String> {
    let text = meta.annotation(RUN_TIME).map_or("0", str::trim);
    let time = text.parse().map(Duration::from_secs);
    time.or_else(|_| humantime::parse_duration(&text.to_ascii_lowercase())).map_err(|_| {
        format!("annotation {RUN_TIME} is ignored: {text:?} is not a time such as 90m")
    })
}

/// Jobs of one kind share their history: those of a CronJob, or else those that run the same.
pub fn kind(cluster: &Cluster, pod: &Meta) -> String {
    let Some(job) = cluster.job_of(pod) else { return String::new() };
    match job.metadata.controller().filter(|owner| owner.kind == "CronJob") {
        Some(owner) => format!("{}/cronjob/{}", pod.namespace, owner.name),
        None => format!("{}/template/{:x}", pod.namespace, job.spec.programs),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::objects::{Change, parse};

    fn of_job(mut job: Value, mut pod: Value) -> (Cluster, Pod) {
        job["metadata"]["uid"] = json!("j");
        pod["metadata"]["ownerReferences"] = json!([{"uid": "j", "controller": true}]);
        let mut cluster = Cluster::default();
        cluster.jobs.apply(Change::Put(Arc::new(parse(job))));
        (cluster, parse(pod))
    }

    #[test]
    fn the_least_bound_counts_and_one_that_cannot_be_read_is_named() {
        let deadline = |seconds: u64| json!({"spec": {"activeDeadlineSeconds": seconds}});
        let says = |text: &str| json!({"metadata": {"annotations": {RUN_TIME: text}}});
        for (job, pod, seconds, notes) in [
            (json!({}), json!({}), 0, 0),
            (deadline(60), json!({}), 60, 0),
            (deadline(60), deadline(30), 30, 0),
            (deadline(60), says("2h"), 60, 0),
            (says("1H 30M"), json!({}), 5400, 0),
            (json!({}), says(" 90\r\n"), 90, 0),
            (says("-5"), says("soon"), 0, 2),
            (deadline(u64::MAX), json!({}), 0, 0),
        ] {
            let (cluster, pod) = of_job(job, pod);
            let found = (bound(&cluster, &pod), ignored(&cluster, &pod.metadata).count());
            assert_eq!(found, (seconds * 1000, notes), "{pod:?}");
        }
    }

    #[test]
    fn jobs_of_one_cron_job_or_template_are_of_one_kind() {
        let kind = |name: &str, owner: &str, argument: &str| {
            let owners = json!([{"kind": owner, "name": "nightly", "controller": true}]);
            let template = json!({
                "metadata": {"labels": {"job-name": name}},
                "spec": {"containers": [{"image": "app", "args": [argument]}]},
            });
            let meta = json!({"name": name, "ownerReferences": owners});
            let job = json!({"metadata": meta, "spec": {"template": template}});
            let (cluster, pod) = of_job(job, json!({}));
            kind(&cluster, &pod.metadata)
        };
        assert_eq!(kind("a", "CronJob", "monday"), kind("b", "CronJob", "tuesday"));
        assert_eq!(kind("a", "", "train"), kind("b", "", "train"));
        assert_ne!(kind("a", "", "train"), kind("b", "", "test"));
    }
}
