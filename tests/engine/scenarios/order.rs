//! Who goes first.

use allot::engine::NodeAction;

use crate::harness::*;

/// Queues `a` and `b` each run something, and then ask for one core at once.
fn first_of(queues: &[&str], a_uses: &str, b_uses: &str) -> String {
    let mut sim = Sim::new(queues, &["vcore=100,memory=100Gi"]);
    sim.submit("a", "a", 1, a_uses).submit("b", "b", 1, b_uses).forget();
    sim.tell(ask("a", "1")).send(ask("b", "1")).placed()[..1].to_owned()
}

#[test]
fn the_queue_with_the_lower_share_goes_first() {
    for (a, a_uses, b, b_uses, first) in [
        ("a guaranteed:10", "6", "b guaranteed:40", "20", "b"),
        ("a", "30", "b max:20", "10", "a"),
        ("a guaranteed:40 max:50", "20", "b max:45", "20", "b"),
        ("a", "vcore=1,memory=50Gi", "b", "40", "b"),
        ("a", "10", "b", "10", "a"),
    ] {
        assert_eq!(first_of(&[a, b], a_uses, b_uses), first, "{a} against {b}");
    }
}

#[test]
fn with_equal_shares_the_queue_with_more_pending_goes_first() {
    let mut sim = Sim::new(&["a", "b"], &[]);
    sim.submit("a", "a", 3, "1").submit("b", "b", 5, "1");
    assert_eq!(sim.send(node("n1", "1")).placed(), "b/1");
}

#[test]
fn equal_queues_take_turns() {
    let mut sim = Sim::new(&["a", "b"], &[]);
    sim.submit("a", "a", 5, "1").submit("b", "b", 5, "1");
    assert_eq!(sim.send(node("n1", "4")).placed(), "a/1 b/1 a/2 b/2");
}

#[test]
fn offsets_and_fences_set_the_priority_of_a_queue() {
    let queues = ["a priority.offset:100", "b priority.policy:fence priority.offset:50", "c"];
    let mut sim = Sim::new(&queues, &[]);
    for (name, priority) in [("a", 5), ("b", 1000), ("c", 200)] {
        sim.tell(app(name, name)).send(ask(name, "1").priority(priority));
    }
    let priorities = ["root.a", "root.b", "root.c"].map(|path| sim.queue(path).unwrap().priority);
    assert_eq!(priorities, [Some(105), Some(50), Some(200)]);
    assert_eq!(sim.send(node("n1", "3")).placed(), "c/1 a/1 b/1");
    assert_eq!(sim.queue("root.b").unwrap().priority, None);
}

#[test]
fn the_priority_of_a_queue_is_clamped() {
    for (offset, priority, clamped) in [(10, i32::MAX - 7, i32::MAX), (-10, i32::MIN + 7, i32::MIN)]
    {
        let mut sim = Sim::new(&[&format!("a priority.offset:{offset}")], &[]);
        sim.tell(app("x", "a")).send(ask("x", "1").priority(priority));
        assert_eq!(sim.queue("root.a").unwrap().priority, Some(clamped));
        assert_eq!(sim.send(node("n1", "1")).placed(), "x/1");
    }
}

#[test]
fn a_parent_with_priority_disabled_sorts_by_share_first() {
    for (root, first) in [("root", "a/2"), ("root application.sort.priority:disabled", "b/1")] {
        let mut sim = Sim::new(&[root, "a", "b"], &["2"]);
        sim.submit("a", "a", 1, "1").forget().tell(app("b", "b"));
        assert_eq!(sim.tell(ask("a", "1").priority(9)).send(ask("b", "1")).placed(), first);
    }
}

#[test]
fn fifo_puts_priority_before_age_unless_that_is_disabled() {
    for (leaf, order) in [("a", "y/1 x/1"), ("a application.sort.priority:disabled", "x/1 y/1")] {
        let mut sim = Sim::new(&[leaf], &["2"]);
        sim.tell(app("x", "a")).tell(ask("x", "1").priority(1));
        sim.tell(app("y", "a")).tell(ask("y", "1").priority(9));
        assert_eq!(sim.settle().placed(), order);
    }
}

#[test]
fn fair_applications_are_compared_by_share_and_not_by_bytes() {
    let mut sim = Sim::new(&["a application.sort.policy:fair"], &["vcore=10,memory=100Gi"]);
    sim.submit("cores", "a", 1, "5").submit("bytes", "a", 1, "memory=1Gi").forget();
    assert_eq!(sim.tell(ask("cores", "1")).send(ask("bytes", "1")).placed(), "bytes/2 cores/2");
}

#[test]
fn an_application_is_as_old_as_its_oldest_ask() {
    let mut sim = Sim::new(&["a"], &[]);
    sim.submit("x", "a", 1, "1").tell(app("y", "a")).send(ask("y", "1").created(1_000));
    assert_eq!(sim.send(node("n1", "2")).placed(), "y/1 x/1");
}

#[test]
fn asks_stand_by_priority_then_creation_then_arrival() {
    let mut sim = Sim::new(&["a"], &[]);
    sim.tell(app("x", "a"));
    for (priority, created) in [(0, 20), (0, 10), (5, 30), (0, 10)] {
        sim.send(ask("x", "1").priority(priority).created(created));
    }
    assert_eq!(sim.send(node("n1", "4")).placed(), "x/3 x/2 x/4 x/1");
}

#[test]
fn what_does_not_fit_now_is_skipped_but_still_lends_its_priority() {
    let mut sim = Sim::new(&["a", "b"], &["2"]);
    sim.submit("old", "a", 1, "1").forget().tell(app("x", "a")).tell(ask("x", "1").priority(5));
    sim.tell(app("y", "b")).tell(ask("y", "2").priority(9)).tell(ask("y", "1"));
    assert_eq!(sim.settle().placed(), "y/2");
}

#[test]
fn what_could_not_run_on_the_empty_cluster_lends_no_priority() {
    type Submit = fn(&mut Sim) -> &mut Sim;
    let stuck: [(&str, Submit); 6] = [
        ("a", |sim| sim.tell(app("x", "a")).tell(ask("x", "64").priority(1000))),
        ("a", |sim| {
            sim.tell(app("x", "a")).tell(ask("x", "1").selects("zone=mars").priority(1000))
        }),
        ("a user[raj]:1", |sim| {
            sim.tell(app("x", "a").user("raj", &[])).tell(ask("x", "2").priority(1000))
        }),
        ("a", |sim| sim.tell(app("x", "a").min("64")).tell(ask("x", "1").priority(1000))),
        ("a", |sim| {
            sim.tell(app("x", "a").gang("9"))
                .tell_many(3, ask("x", "3").placeholder("w").priority(1000))
        }),
        ("a", |sim| {
            sim.tell(app("x", "a").gang("2").within("rack", true))
                .tell_many(2, ask("x", "1").placeholder("w").priority(1000))
        }),
    ];
    for (index, (leaf, submit)) in stuck.into_iter().enumerate() {
        for (priority, running) in [(0, [4, 4]), (100, [0, 8])] {
            let mut sim = Sim::new(&["root reservation.delay:off", leaf, "b"], &[]);
            submit(&mut sim).submit("a", "a", 8, "1").tell(app("b", "b"));
            sim.many(8, ask("b", "1").priority(priority)).send(node("n1", "8"));
            assert_eq!([sim.running("a"), sim.running("b")], running, "case {index}");
        }
    }
}

#[test]
fn an_ask_lends_its_priority_for_as_long_as_a_node_could_hold_it() {
    let mut sim = Sim::new(&["a"], &["1"]);
    sim.tell(app("x", "a")).send(ask("x", "4").priority(9));
    let priority = |sim: &mut Sim| sim.queue("root.a").unwrap().priority;
    assert_eq!(priority(&mut sim), None);
    assert_eq!(priority(sim.tell(node("n2", "4")).send(foreign("f", "1", "n2"))), Some(9));
    assert_eq!(priority(sim.send(change_node("n2", NodeAction::Remove))), None);
}
