//! A group on its way from the core's decision to its binds.

use std::time::Duration;

use super::*;

impl Rig {
    fn wait(&mut self, seconds: u64) {
        self.shim.tick(self.shim.cx.now() + Duration::from_secs(seconds));
    }

    /// Gives the asks of a Job's pods `a` and `b`, whose placeholders have made way for them.
    fn gang_of_two(&mut self) -> [si::Allocation; 2] {
        for uid in ["a", "b"] {
            let mut member = pod(uid);
            member["metadata"] = json!({
                "namespace": "ml", "name": uid, "uid": uid,
                "annotations": {"allot/min-members": "2"},
                "ownerReferences": [{"kind": "Job", "name": "train", "controller": true}],
            });
            self.shim.update(Update::Pods(put(member)));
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

    fn asks_whole_again(&mut self) -> bool {
        self.talk().iter().flat_map(|it| &it.allocations).filter(|it| it.placeholder).count() == 2
    }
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

#[test]
fn a_member_that_cannot_be_bound_has_the_bound_ones_evicted() {
    let mut rig = Rig::new();
    rig.gang_of_two().into_iter().for_each(|ask| rig.allocate(ask));
    rig.settle();
    rig.bound("a");
    assert_eq!(rig.settle(), ["bind b"]);
    rig.shim.finish(Outcome::Bound("b".into(), Err("denied".to_owned())));
    assert!(rig.settle().is_empty());
    rig.wait(30);
    assert_eq!(rig.settle(), ["evict a"]);

    rig.delete("a");
    rig.settle();
    assert!(rig.talk().iter().all(|it| it.allocations.is_empty()), "b does not ask alone");
}
