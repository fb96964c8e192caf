//! LeaderWorkerSet: each replica is a gang of a leader and its workers.

use super::group::{Dialect, Group, Source};
use super::roster::{Made, Roster, Task};
use crate::objects::Meta;
use crate::proto::si;
use crate::translate::Obstacle;

pub(super) const KIND: &str = "leaderworkerset";

const NAME: &str = "leaderworkerset.sigs.k8s.io/name";
const REPLICA: [&str; 2] = [
    "leaderworkerset.sigs.k8s.io/group-index",
    "leaderworkerset.sigs.k8s.io/template-revision-hash",
];
const WORKER_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";
const SIZE: &str = "leaderworkerset.sigs.k8s.io/size";
/// The workers are made once the leader is bound, and go to its domain of this node label.
const EXCLUSIVE: &str = "leaderworkerset.sigs.k8s.io/exclusive-topology";

pub(super) const DIALECT: Dialect = Dialect { name, read };

fn name(pod: &Meta) -> Option<(&str, &str)> {
    Some((KIND, pod.label(NAME)?))
}

fn task_of(pod: &Meta) -> &str {
    if pod.label(WORKER_INDEX) == Some("0") { "leader" } else { "worker" }
}

fn read(from: Source) -> Result<Group, Obstacle> {
    let (pod, size) = (from.pod, from.count_in(SIZE)?);
    let domain = pod.annotation(EXCLUSIVE);
    // The pods say all else. Without the set, a leader waits for its workers.
    let set = from.find("LeaderWorkerSet", &from.cluster.leader_worker_sets).ok();
    let staged = set.filter(|it| it.spec.startup_policy == "LeaderReady" || domain.is_some());
    let template = staged.map(|it| it.spec.leader_worker_template.worker_template.clone());
    let workers =
        Task { members: size.saturating_sub(1), made: template.map_or(Made::AtOnce, Made::Later) };
    let leader = Task { members: 1, made: Made::AtOnce };
    let roster = Roster {
        tasks: [("leader".to_owned(), leader), ("worker".to_owned(), workers)].into(),
        task_of,
        part: REPLICA.iter().filter_map(|key| pod.label(key)).collect::<Vec<_>>().join("-"),
        is_staged: staged.is_some(),
        ..Roster::default()
    };
    let topology = domain.map(|key| si::GangTopology {
        label_key: key.to_owned(),
        required: true,
        ..Default::default()
    });
    Ok(Group { topology, ..roster.into() })
}
