//! The calls that look ahead: expected starts, a job that is tried, and a configuration's preview.

use std::sync::Arc;
use std::time::Duration;

use tonic::Status;

use super::views::{self, nanos};
use crate::config::{Config, User};
use crate::engine::*;
use crate::forecast::{self, Budget, Expected, Outlook, Preview, Probe, QueueWaits};
use crate::proto::admin as pb;
use crate::resource::Name;
use crate::runtime::Shim;
use crate::serving::limits::{self, Checked, name};

/// More than any one job that users bring.
const PODS_MAX: u32 = 100_000;

pub fn expected_start(expected: Expected, now: Time) -> pb::ExpectedStart {
    let kind = match expected.outlook {
        Outlook::Range { .. } => "range",
        Outlook::NotBefore(_) => "not_before",
        Outlook::Unknown(_) => "unknown",
        Outlook::Never(_) => "never",
    };
    let [earliest, likely, latest] = expected.outlook.times().map(|time| time.map_or(0, nanos));
    let (kind, summary) = (kind.into(), expected.summary(now));
    let waits_for = expected.waits_for.into_iter().map(String::from).collect();
    pb::ExpectedStart { kind, earliest, likely, latest, waits_for, summary }
}

fn probe(wire: &pb::TryJobRequest) -> Checked<Probe> {
    limits::at_most("pods", wire.pods as usize, PODS_MAX as usize, "pods")?;
    limits::at_most("resources", wire.resources.len(), limits::ENTRIES, "kinds")?;
    let labels = limits::map("node_selector", &wire.node_selector, limits::NAME_BYTES)?;
    let all_of =
        labels.into_iter().map(|(key, it)| Requirement { key, test: LabelTest::In(vec![it]) });
    let selector = Selector { any_of: vec![Term { all_of: all_of.collect() }] };
    let tolerated = limits::names("tolerations", &wire.tolerations)?.into_iter();
    let amount =
        |(resource, amount): (&String, &i64)| Ok((name("a resource's name", resource)?, *amount));
    Ok(Probe {
        queue: name("queue", &wire.queue)?,
        user: User {
            name: name("user", &wire.user)?,
            groups: limits::names("groups", &wire.groups)?,
        },
        priority: wire.priority,
        pods: wire.pods.max(1),
        resources: wire.resources.iter().map(amount).collect::<Checked<_>>()?,
        constraints: Constraints {
            node_selector: Some(selector).filter(|_| !wire.node_selector.is_empty()),
            tolerations: tolerated.map(|key| Toleration { key, ..Toleration::default() }).collect(),
            ..Constraints::default()
        },
        is_gang: wire.gang,
        max_run_time: Some(Duration::from_millis(wire.max_run_time_milli_seconds))
            .filter(|it| !it.is_zero()),
    })
}

pub async fn try_job(
    shim: &Shim,
    partition: &Name,
    request: &pb::TryJobRequest,
) -> Result<pb::TryJobResponse, Status> {
    let probe = probe(request)?;
    let tried = shim.with_partition(partition, move |engine, now| {
        (forecast::try_job(engine, now, &probe, Budget::SERVER), now)
    });
    let (trial, now) = tried.await?;
    let trial =
        trial.map_err(|why| Status::invalid_argument(format!("it would be rejected: {why}")))?;
    Ok(pb::TryJobResponse {
        queue: trial.queue.into(),
        expected_start: Some(expected_start(trial.expected, now)),
        nodes: trial.nodes.into_iter().map(|(node, pods)| (node.into(), pods)).collect(),
        victims: trial.victims.into_iter().map(views::subject).collect(),
        summary: trial.reason.map(|reason| reason.summary).unwrap_or_default(),
    })
}

pub async fn preview(
    shim: &Shim,
    config: Arc<Config>,
) -> Result<pb::PreviewConfigResponse, Status> {
    let mut partitions = Vec::new();
    for PartitionView { name, .. } in shim.query(|engine, _| engine.partitions()).await? {
        let config = Arc::clone(&config);
        let previewed = shim.with_partition(&name, |engine, now| {
            forecast::preview(engine, now, config, Budget::SERVER)
        });
        partitions.push(partition_preview(&name, previewed.await?));
    }
    Ok(pb::PreviewConfigResponse { partitions, warnings: config.warnings.clone() })
}

fn partition_preview(name: &str, preview: Preview) -> pb::PartitionPreview {
    let subject = |id: &Name| pb::Subject {
        application: id.to_string(),
        queue: preview.queues.get(id).map(Name::to_string).unwrap_or_default(),
        ..pb::Subject::default()
    };
    let waits = |it: QueueWaits| pb::QueueWaits {
        starting: it.starting,
        mean_seconds: it.total.as_secs_f64() / it.starting.max(1) as f64,
    };
    let queue = |(path, [before, after]): (&Name, &[QueueWaits; 2])| pb::QueuePreview {
        path: path.to_string(),
        waiting: before.waiting,
        before: Some(waits(*before)),
        after: Some(waits(*after)),
    };
    pb::PartitionPreview {
        name: name.into(),
        started: preview.started.iter().map(subject).collect(),
        homeless: preview.homeless.iter().map(subject).collect(),
        queues: preview.waits.iter().map(queue).collect(),
        partial: preview.is_partial,
        evictions: preview.evictions.into_iter().map(|event| views::event((0, event))).collect(),
    }
}

/// The bytes of a file.
pub async fn snapshot(shim: &Shim) -> Result<Vec<u8>, Status> {
    let written = shim.with_copy(Engine::start_afresh, |engine, now| {
        let mut file = Vec::new();
        forecast::write_snapshot(&engine.snapshot(now), &mut file).map(|()| file)
    });
    Ok(written.await??)
}
