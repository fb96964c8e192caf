//! Orders of events that a real cluster produces too rarely to be tested there.

mod launches;

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::objects::{Change, Object, parse};
use crate::proto::si::TerminationType;

/// A shim, and a core that accepts everything and decides only when told to.
struct Rig {
    shim: Shim,
}

fn put<T: Object>(object: Value) -> Change<T> {
    Change::Put(Arc::new(parse(object)))
}

fn node(cpu: &str) -> Update {
    let room = json!({"cpu": cpu, "pods": "9"});
    Update::Nodes(put(json!({"metadata": {"name": "n"}, "status": {"allocatable": room}})))
}

fn pod(uid: &str) -> Value {
    json!({
        "metadata": {"namespace": "ml", "name": "web-0", "uid": uid},
        "spec": {"schedulerName": "allot", "containers": [{"resources": {"requests": {"cpu": "1"}}}]},
    })
}

impl Rig {
    fn new() -> Self {
        let options = Options {
            scheduler_name: "allot".to_owned(),
            trust_user_info: false,
            stand_in_pods: false,
            rollouts: true,
            concurrent_binds: 1,
        };
        let mut rig = Self { shim: Shim::new(options, Instant::now()) };
        for name in ["ml", "web"] {
            rig.shim.update(Update::Namespaces(put(json!({"metadata": {"name": name}}))));
        }
        rig.shim.update(node("2"));
        rig.register();
        rig.talk();
        rig
    }

    fn register(&mut self) {
        self.shim.registered(self.shim.registration().unwrap());
    }

    /// Gives the requests on the allocation stream.
    fn talk(&mut self) -> Vec<si::AllocationRequest> {
        let mut sent = Vec::new();
        while let Some(request) = self.shim.next_request() {
            match request {
                Request::Allocations(request) => sent.push(request),
                Request::Applications(request) => {
                    let ids = request.new.into_iter().map(|it| it.application_id);
                    let accepted =
                        ids.map(|application_id| si::AcceptedApplication { application_id });
                    let response = si::ApplicationResponse {
                        accepted: accepted.collect(),
                        ..Default::default()
                    };
                    self.shim.receive(Response::Applications(response));
                }
                Request::Nodes(_) | Request::Instances(_) => {}
            }
        }
        sent
    }

    fn submit(&mut self, pod: Value) -> si::Allocation {
        self.shim.update(Update::Pods(put(pod)));
        self.talk().remove(0).allocations.remove(0)
    }

    fn delete(&mut self, uid: &str) {
        self.shim.update(Update::Pods(Change::Delete(uid.into())));
    }

    fn allocate(&mut self, ask: si::Allocation) {
        let new = vec![si::Allocation { node_id: "n".to_owned(), ..ask }];
        self.shim
            .receive(Response::Allocations(si::AllocationResponse { new, ..Default::default() }));
    }

    fn writes(&mut self) -> Vec<Write> {
        self.shim.start_binds();
        let effects = self.shim.take_effects().into_iter();
        effects
            .filter_map(|it| if let Effect::Write(write) = it { Some(write) } else { None })
            .collect()
    }

    fn binds(&mut self) -> usize {
        self.writes().iter().filter(|it| matches!(it, Write::Bind { .. })).count()
    }
}

fn releases(request: &si::AllocationRequest) -> Vec<(&str, TerminationType)> {
    let releases = request.releases.iter().flat_map(|it| &it.allocations_to_release);
    releases.map(|it| (it.allocation_key.as_str(), it.termination_type())).collect()
}

#[test]
fn a_decision_for_a_deleted_pod_does_not_bind_its_namesake() {
    let mut rig = Rig::new();
    let ask = rig.submit(pod("old"));
    rig.delete("old");
    rig.shim.update(Update::Pods(put(pod("new"))));
    rig.allocate(ask);
    assert_eq!(rig.binds(), 0);
    let sent = rig.talk().remove(0);
    assert_eq!(releases(&sent), [("old", TerminationType::StoppedByRm)]);
    assert_eq!(sent.allocations[0].allocation_key, "new");
}

#[test]
fn a_decision_that_the_cluster_has_outdated_is_given_back() {
    let mut theirs = pod("theirs");
    theirs["spec"] =
        json!({"nodeName": "n", "containers": [{"resources": {"requests": {"cpu": "2"}}}]});
    let cordoned = json!({"metadata": {"name": "n"}, "spec": {"unschedulable": true}, "status": {"allocatable": {"cpu": "2", "pods": "9"}}});
    let gone = Update::Nodes(Change::Delete("n".into()));
    for change in [node("500m"), Update::Pods(put(theirs)), Update::Nodes(put(cordoned)), gone] {
        let mut rig = Rig::new();
        let ask = rig.submit(pod("a"));
        rig.allocate(ask);
        rig.shim.update(change);
        assert_eq!(rig.binds(), 0);
        assert_eq!(releases(&rig.talk()[0]), [("a", TerminationType::SchedulingFailedOnRm)]);
    }
}

#[test]
fn a_nominated_pod_takes_its_room_again_on_a_node_that_returns() {
    let mut rig = Rig::new();
    let mut theirs = pod("theirs");
    theirs["spec"]["schedulerName"] = json!("default-scheduler");
    theirs["status"] = json!({"nominatedNodeName": "n"});
    let kept = rig.submit(theirs);
    assert_eq!((&*kept.node_id, &*kept.application_id), ("n", ""));

    rig.shim.update(Update::Nodes(Change::Delete("n".into())));
    rig.talk();
    rig.shim.update(node("2"));
    assert_eq!(rig.talk()[0].allocations, [kept]);
}

#[test]
fn a_replay_counts_a_bind_under_way_and_starts_none_until_it_is_over() {
    let mut rig = Rig::new();
    for uid in ["a", "b"] {
        let ask = rig.submit(pod(uid));
        rig.allocate(ask);
    }
    assert_eq!(rig.binds(), 1);
    rig.register();
    rig.shim.finish(Outcome::Bound("a".into(), Ok("n".to_owned())));
    assert_eq!(rig.binds(), 0);
    let sent = rig.talk();
    let nodes: Vec<_> = sent.iter().flat_map(|it| &it.allocations).map(|it| &it.node_id).collect();
    assert_eq!(nodes, ["n", "n"]);
    assert!(sent.last().unwrap().recovery_complete);
    assert_eq!(rig.binds(), 1);
}

#[test]
fn a_victim_that_is_not_bound_yet_waits_again_and_is_not_evicted() {
    let mut rig = Rig::new();
    let ask = rig.submit(pod("a"));
    rig.allocate(ask);
    let release = si::AllocationRelease {
        allocation_key: "a".to_owned(),
        termination_type: TerminationType::PreemptedByScheduler.into(),
        ..Default::default()
    };
    rig.shim.receive(Response::Allocations(si::AllocationResponse {
        released: vec![release],
        ..Default::default()
    }));
    assert!(rig.writes().is_empty());
    let sent = rig.talk();
    assert_eq!(releases(&sent[0]), [("a", TerminationType::PreemptedByScheduler)]);
    assert_eq!(sent[1].allocations[0].node_id, "");
}

#[test]
fn a_pod_cannot_join_the_application_of_another_namespace_or_of_a_rolled_set() {
    let mut rig = Rig::new();
    for (uid, namespace, id, expected) in [
        ("a", "ml", "etl", "etl"),
        ("b", "web", "etl", "web/etl"),
        ("c", "web", "statefulset.ml.db", "web/statefulset.ml.db"),
    ] {
        let mut pod = pod(uid);
        pod["metadata"] =
            json!({"uid": uid, "namespace": namespace, "labels": {"applicationId": id}});
        assert_eq!(rig.submit(pod).application_id, expected);
    }
}

fn owned(uid: &str, kind: &str, name: &str) -> Value {
    let mut pod = pod(uid);
    pod["metadata"]["ownerReferences"] =
        json!([{"kind": kind, "name": name, "uid": name, "controller": true}]);
    pod
}

#[test]
fn a_workloads_pods_share_an_application_unless_their_queues_differ() {
    let mut rig = Rig::new();
    let apart = "statefulset/db:new:default";
    for (uid, queue, expected) in
        [("a", "old", "statefulset/db"), ("b", "new", apart), ("c", "old", "statefulset/db")]
    {
        let mut pod = owned(uid, "StatefulSet", "db");
        pod["metadata"]["labels"] = json!({"queue": queue});
        let ask = rig.submit(pod);
        assert_eq!((&*ask.application_id, ask.originator), (expected, false));
    }
}

#[test]
fn only_replicas_without_a_spread_of_their_own_are_spread_by_default() {
    let preferences = |rig: &mut Rig, pod| {
        let ask = rig.submit(pod);
        ask.constraints.unwrap().peer_preferences.len()
    };
    let mut rig = Rig::new();
    let mut own = owned("own", "ReplicaSet", "web");
    own["spec"]["topologySpreadConstraints"] = json!([{"whenUnsatisfiable": "DoNotSchedule"}]);
    assert_eq!(preferences(&mut rig, own), 0);
    assert_eq!(preferences(&mut rig, pod("bare")), 0);
    assert_eq!(preferences(&mut rig, owned("job", "Job", "train")), 0);
    assert_eq!(preferences(&mut rig, owned("db", "StatefulSet", "db")), 2);

    let off = json!({"data": {"service.spreadReplicas": "false"}});
    rig.shim.update(Update::ConfigMap(0, put(off)));
    assert_eq!(preferences(&mut rig, owned("packed", "StatefulSet", "packed")), 0);
}

#[test]
fn a_pod_that_is_seen_before_its_job_moves_to_the_jobs_owner() {
    let mut rig = Rig::new();
    assert_eq!(rig.submit(owned("a", "Job", "launcher")).application_id, "job/launcher");
    rig.shim.update(Update::Jobs(put(owned("launcher", "MPIJob", "train"))));
    assert_eq!(rig.talk().last().unwrap().allocations[0].application_id, "mpijob/train");
}

#[test]
fn a_running_pod_that_changes_application_never_leaves_its_room_free() {
    let mut rig = Rig::new();
    let mut member = pod("a");
    member["spec"]["nodeName"] = json!("n");
    member["metadata"]["ownerReferences"] =
        json!([{"kind": "StatefulSet", "name": "web", "uid": "s", "controller": true}]);
    rig.submit(member);
    rig.shim.update(Update::StatefulSets(put(json!({
        "metadata": {"namespace": "ml", "name": "web", "uid": "s", "annotations": {"allot/rollout": "true"}},
        "spec": {"template": {"spec": {"schedulerName": "allot"}}},
    }))));

    let sent = rig.talk();
    let mut held = vec!["a"];
    for request in &sent {
        held.extend(request.allocations.iter().map(|it| it.allocation_key.as_str()));
        held.retain(|key| releases(request).iter().all(|(released, _)| released != key));
        assert_eq!(held.len(), 1, "{request:?}");
    }
    let last = &sent.last().unwrap().allocations[0];
    assert_eq!((&*last.application_id, last.instance), ("statefulset.ml.web", Some(0)));
}

#[test]
fn nothing_is_scheduled_until_the_core_takes_the_operators_queues() {
    let mut shim = Shim::new(Rig::new().shim.known.options().clone(), Instant::now());
    let map = |text: &str| Update::ConfigMap(0, put(json!({"data": {"queues.yaml": text}})));
    shim.update(map("bad"));
    shim.finish(Outcome::Configured("bad".to_owned(), Some(Err("no".to_owned()))));
    assert_eq!(shim.registration(), None);
    shim.update(map("good"));
    assert_eq!(shim.registration().unwrap().config, "good");
}

#[test]
fn nothing_is_kept_of_work_that_has_ended() {
    let mut rig = Rig::new();
    let ask = rig.submit(pod("a"));
    let application_id = ask.application_id.clone();
    rig.allocate(ask);
    assert_eq!(rig.binds(), 1);
    rig.delete("a");
    rig.shim.finish(Outcome::Bound("a".into(), Err("gone".to_owned())));
    rig.shim.update(Update::Nodes(Change::Delete("n".into())));
    rig.talk();
    let updated = vec![si::UpdatedApplication {
        application_id,
        state: "Completed".to_owned(),
        ..Default::default()
    }];
    rig.shim
        .receive(Response::Applications(si::ApplicationResponse { updated, ..Default::default() }));

    let shim = &rig.shim;
    assert!(shim.known.pods().is_empty() && shim.told.is_empty() && shim.reports.is_empty());
    assert_eq!((shim.binds_in_flight(), shim.next_deadline()), (0, None));
}
