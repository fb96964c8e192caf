//! A gang on its way from the core's decision to running pods.

use std::time::Duration;

use super::*;

/// The annotations of a Job's pods: as a group, and with task groups.
fn dialects() -> [Value; 2] {
    let groups = json!([{"name": "w", "minMember": 2, "minResource": {"cpu": "1"}}]);
    let declared = json!({
        "yunikorn.apache.org/task-groups": groups.to_string(),
        "yunikorn.apache.org/task-group-name": "w",
    });
    [json!({"allot/min-members": "2"}), declared]
}

fn member(uid: &str, dialect: &Value) -> Value {
    let mut member = owned(uid, "Job", "train");
    member["metadata"]["name"] = json!(uid);
    member["metadata"]["annotations"] = dialect.clone();
    member
}

fn on_node(mut pod: Value, phase: &str) -> Value {
    pod["spec"]["nodeName"] = json!("n");
    pod["status"]["phase"] = json!(phase);
    pod
}

fn refused(pod: Value) -> Update {
    let mut pod = on_node(pod, "Failed");
    pod["status"]["message"] = json!("Pod was rejected: Node didn't have enough resource: cpu");
    Update::FinishedPods(put(pod))
}

impl Rig {
    fn wait(&mut self, seconds: u64) {
        self.shim.tick(self.shim.cx.now() + Duration::from_secs(seconds));
    }

    fn gang_of_two(&mut self) -> [si::Allocation; 2] {
        self.gang_in(&dialects()[0])
    }

    /// Gives the asks of a Job's pods `a` and `b`, whose placeholders have made way for them.
    fn gang_in(&mut self, dialect: &Value) -> [si::Allocation; 2] {
        for uid in ["a", "b"] {
            self.shim.update(Update::Pods(put(member(uid, dialect))));
        }
        let sent = self.talk().into_iter().flat_map(|it| it.allocations);
        let (placeholders, asks): (Vec<_>, Vec<_>) = sent.partition(|it| it.placeholder);
        assert_eq!(placeholders.len(), 2);
        for placeholder in placeholders {
            self.allocate(placeholder.clone());
            let released = vec![si::AllocationRelease {
                application_id: placeholder.application_id,
                allocation_key: placeholder.allocation_key,
                termination_type: TerminationType::PlaceholderReplaced.into(),
                ..Default::default()
            }];
            let response = si::AllocationResponse { released, ..Default::default() };
            self.shim.receive(Response::Allocations(response));
        }
        asks.try_into().unwrap()
    }

    /// Lets a few seconds pass in which records are written, and tells of the other writes.
    fn settle(&mut self) -> Vec<String> {
        let mut told = Vec::new();
        for _ in 0..4 {
            for write in self.writes() {
                match write {
                    Write::Record { application, pod, text } => {
                        let keeper = pod.metadata.uid.clone();
                        self.shim.finish(Outcome::Recorded(application, keeper, Some(text)));
                    }
                    Write::Bind { pod, .. } => told.push(format!("bind {}", pod.metadata.uid)),
                    Write::Evict { pod, .. } => told.push(format!("evict {}", pod.metadata.uid)),
                    _ => {}
                }
            }
            self.wait(1);
        }
        told
    }

    fn bound(&mut self, uid: &str) {
        self.shim.finish(Outcome::Bound(uid.into(), Ok("n".to_owned())));
    }

    /// `a` runs, and the bind of `b` is under way.
    fn half_bound(dialect: &Value) -> Self {
        let mut rig = Self::new();
        rig.gang_in(dialect).into_iter().for_each(|ask| rig.allocate(ask));
        assert_eq!(rig.settle(), ["bind a"]);
        rig.bound("a");
        rig.shim.update(Update::Pods(put(on_node(member("a", dialect), "Running"))));
        assert_eq!(rig.settle(), ["bind b"]);
        rig
    }

    /// Gives the ask of a new member.
    fn add(&mut self, uid: &str, dialect: &Value) -> Option<si::Allocation> {
        self.shim.update(Update::Pods(put(member(uid, dialect))));
        let mut sent = self.talk();
        self.wait(1);
        sent.extend(self.talk());
        sent.into_iter().flat_map(|it| it.allocations).find(|it| it.allocation_key == uid)
    }

    fn half_a_minute_later(&mut self) -> Vec<String> {
        self.wait(30);
        self.settle()
    }

    fn asks_whole_again(&mut self) -> bool {
        self.talk().iter().flat_map(|it| &it.allocations).filter(|it| it.placeholder).count() == 2
    }
}

#[test]
fn a_jobs_deadline_bounds_its_pods_and_their_placeholders() {
    let mut rig = Rig::new();
    let job = json!({"metadata": {"uid": "train"}, "spec": {"activeDeadlineSeconds": 60}});
    rig.shim.update(Update::Jobs(put(job)));
    for uid in ["a", "b"] {
        rig.shim.update(Update::Pods(put(member(uid, &dialects()[0]))));
    }
    let sent = rig.talk().into_iter().flat_map(|it| it.allocations);
    assert_eq!(Vec::from_iter(sent.map(|it| it.run_time_bound_milli_seconds)), [60_000; 4]);
}

#[test]
fn no_member_is_bound_before_all_have_a_node() {
    let mut rig = Rig::new();
    let [a, b] = rig.gang_of_two();
    rig.allocate(a);
    assert!(rig.settle().is_empty());
    rig.allocate(b);
    assert_eq!(rig.settle(), ["bind a"]);
    rig.bound("a");
    assert_eq!(rig.settle(), ["bind b"]);
    rig.bound("b");
    rig.wait(60);
    assert!(rig.settle().is_empty());
}

#[test]
fn a_group_that_cannot_start_whole_gives_up_every_node() {
    let shrink: fn(&mut Rig, _) = |rig, b| {
        rig.allocate(b);
        rig.shim.update(node("1"));
    };
    let never_placed: fn(&mut Rig, _) = |rig, _| rig.wait(30);
    for setback in [shrink, never_placed] {
        let mut rig = Rig::new();
        let [a, b] = rig.gang_of_two();
        rig.allocate(a);
        assert!(rig.settle().is_empty());
        setback(&mut rig, b);
        assert!(rig.settle().is_empty());
        assert_eq!(rig.shim.census().binding, 0);
        assert!(rig.asks_whole_again());
    }
}

#[test]
fn a_job_that_comes_back_as_a_gang_does_not_start_beside_its_old_pods() {
    let mut rig = Rig::new();
    let mut old = owned("old", "Job", "train");
    old["spec"]["nodeName"] = json!("n");
    old["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    rig.submit(old);
    for uid in ["a", "b"] {
        let mut member = owned(uid, "Job", "train");
        member["metadata"]["annotations"] = json!({"allot/min-members": "2"});
        rig.shim.update(Update::Pods(put(member)));
    }
    rig.talk();
    rig.settle();
    assert!(rig.talk().iter().all(|it| it.allocations.is_empty()));
    rig.delete("old");
    rig.settle();
    assert!(rig.asks_whole_again());
}

#[test]
fn a_member_that_is_deleted_before_the_start_stops_the_others() {
    let mut rig = Rig::new();
    rig.gang_of_two().into_iter().for_each(|ask| rig.allocate(ask));
    rig.delete("b");
    assert!(rig.settle().is_empty());
    assert_eq!(rig.shim.census().binding, 0);
}

/// The ways in which `b` fails while `a` runs. The two watches come in either order.
const FAILURES: [fn(&mut Rig, &Value); 3] = [
    |rig, _| rig.shim.finish(Outcome::Bound("b".into(), Err("denied".to_owned()))),
    |rig, dialect| {
        rig.bound("b");
        rig.delete("b");
        rig.shim.update(refused(member("b", dialect)));
    },
    |rig, dialect| {
        rig.bound("b");
        rig.shim.update(refused(member("b", dialect)));
        rig.delete("b");
    },
];

fn each_failure(test: impl Fn(Rig, &Value)) {
    for dialect in &dialects() {
        for fail in FAILURES {
            let mut rig = Rig::half_bound(dialect);
            fail(&mut rig, dialect);
            rig.talk();
            test(rig, dialect);
        }
    }
}

#[test]
fn a_member_that_cannot_start_has_the_others_evicted_and_all_come_back_whole() {
    each_failure(|mut rig, dialect| {
        assert!(rig.settle().is_empty());
        assert_eq!(rig.half_a_minute_later(), ["evict a"]);

        let mut stopping = on_node(member("a", dialect), "Running");
        stopping["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        rig.shim.update(Update::Pods(put(stopping)));
        rig.talk();
        rig.settle();
        assert_eq!([rig.add("c", dialect), rig.add("d", dialect)], [None, None]);
        rig.delete("a");
        rig.settle();
        assert!(rig.asks_whole_again());
    });
}

#[test]
fn a_seat_that_is_filled_in_time_costs_no_eviction() {
    each_failure(|mut rig, dialect| {
        let ask = rig.add("c", dialect).unwrap();
        rig.allocate(ask);
        assert_eq!(rig.settle(), ["bind c"]);
        rig.bound("c");
        assert!(rig.half_a_minute_later().is_empty());
    });
}

#[test]
fn an_eviction_that_is_refused_is_tried_again_until_the_gang_is_whole() {
    each_failure(|mut rig, dialect| {
        for _ in 0..2 {
            assert_eq!(rig.half_a_minute_later(), ["evict a"]);
            rig.shim.finish(Outcome::EvictionRefused("a".into(), "a budget".to_owned()));
        }
        let ask = rig.add("c", dialect).unwrap();
        rig.allocate(ask);
        assert_eq!(rig.half_a_minute_later(), ["bind c"]);
    });
}

#[test]
fn the_next_leader_knows_of_a_vacant_seat() {
    for dialect in &dialects() {
        let mut rig = Rig::half_bound(dialect);
        FAILURES[0](&mut rig, dialect);
        rig.wait(2);
        let Some(Write::Record { text, .. }) = rig.writes().pop() else { panic!("no record") };
        let mut keeper = on_node(member("a", dialect), "Running");
        keeper["metadata"]["annotations"]["allot/placeholders"] = json!(text);

        let mut next = Rig::new();
        for pod in [keeper, member("b", dialect)] {
            next.shim.update(Update::Pods(put(pod)));
        }
        next.talk();
        assert_eq!(next.half_a_minute_later(), ["evict a"]);
    }
}

#[test]
fn a_gang_that_has_run_whole_outlasts_a_member_and_a_replacement_that_fails() {
    for dialect in &dialects() {
        let mut rig = Rig::half_bound(dialect);
        rig.bound("b");
        rig.shim.update(Update::Pods(put(on_node(member("b", dialect), "Running"))));
        rig.shim.update(refused(member("b", dialect)));
        rig.delete("b");
        let ask = rig.add("c", dialect).unwrap();
        rig.allocate(ask);
        assert_eq!(rig.settle(), ["bind c"]);
        rig.shim.finish(Outcome::Bound("c".into(), Err("denied".to_owned())));
        assert!(rig.half_a_minute_later().is_empty());
    }
}

#[test]
fn task_groups_that_lose_their_room_before_any_bind_are_placed_anew() {
    let mut rig = Rig::new();
    rig.gang_in(&dialects()[1]).into_iter().for_each(|ask| rig.allocate(ask));
    rig.shim.update(node("1"));
    assert!(rig.settle().is_empty());
    assert_eq!(rig.shim.census().binding, 0);
    assert!(rig.asks_whole_again());
}
