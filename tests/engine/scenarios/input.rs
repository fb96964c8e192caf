//! Bad input and repeats.

use std::sync::Arc;

use allot::config::Config;
use allot::engine::{Cause::*, Command, Decision, NodeAction, Termination};
use allot::resource::Quantities;

use crate::harness::*;

fn raw(cores: i64) -> Quantities {
    [("vcore", cores)].into_iter().collect()
}

#[test]
fn a_bad_item_is_rejected_with_its_cause_and_changes_nothing() {
    let mut sim = Sim::new(&["a", "p parent:true"], &["4"]);
    sim.submit("x", "a", 1, "1");
    let records = sim.engine.live_records();
    let (mut negative_node, mut negative_minimum) = (node("n2", "1"), app("y", "a"));
    negative_node.0.capacity = Some(raw(-1));
    negative_minimum.0.min_resources = raw(-1);
    let cases: Vec<(Command, _)> = vec![
        (node("", "4").into(), Invalid),
        (negative_node.into(), Invalid),
        (node("n1", "5").into(), Duplicate),
        (node("n2", "4").partition("mars").into(), UnknownPartition),
        (node("n2", "4").action(NodeAction::Update).into(), UnknownNode),
        (change_node("n2", NodeAction::Drain).into(), UnknownNode),
        (app("", "a").into(), Invalid),
        (app("y", "a").user("", &[]).into(), Invalid),
        (negative_minimum.into(), Invalid),
        (app("y", "a").partition("mars").into(), UnknownPartition),
        (app("y", "nowhere").into(), Placement),
        (app("y", "p").into(), Placement),
        (app("x", "a").user("raj", &[]).into(), Duplicate),
        (remove_app("never"), UnknownApplication),
        (ask("x/2", "1").with(|it| it.key = "".into()).into(), Invalid),
        (ask("x/2", "").into(), Invalid),
        (ask("x/2", "0").into(), Invalid),
        (ask("x/2", "1").with(|it| it.resources = raw(-1)).into(), Invalid),
        (ask("x/1", "1").with(|it| it.resources = raw(i64::MIN)).into(), Invalid),
        (ask("x/2", "1").placeholder("").into(), Invalid),
        (ask("x/2", "1").with(|it| it.partition = "mars".into()).into(), UnknownPartition),
        (ask("y/1", "1").into(), UnknownApplication),
        (ask("x/2", "1").on("n2").into(), UnknownNode),
        (foreign("f", "1", "n2").into(), UnknownNode),
        (foreign("f", "1", "n1").with(|it| it.node = None).into(), Invalid),
    ];
    for (command, cause) in cases {
        let rejection = sim.verdict(command.clone()).unwrap_or_else(|| panic!("{command:?}"));
        assert_eq!(rejection.cause, cause, "{command:?}");
        assert!(!rejection.message.is_empty());
        assert_eq!((sim.engine.live_records(), sim.cores_used()), (records, "1".into()));
    }
    assert_eq!(sim.many(4, ask("x", "1")).running("x"), 4);
}

#[test]
fn huge_numbers_never_wrap() {
    let mut sim = Sim::new(&["a max:4", "b"], &["4"]);
    let huge = |id| ask(id, "1").with(|it| it.resources = raw(i64::MAX));
    assert_eq!(sim.tell(app("x", "a")).many(2, huge("x")).placed(), "");
    assert_eq!(sim.queue("root.a").unwrap().pending, raw(i64::MAX));

    sim.tell(app("y", "b")).many(2, huge("y").on("n1")).forget();
    assert_eq!(sim.queue("root").unwrap().allocated, raw(i64::MAX));
    assert_eq!(sim.send(ask("x", "1")).send(stop("y/1")).placed(), "");
    assert_eq!(sim.send(stop("y/2")).cores_used(), "1");
}

#[test]
fn an_identical_node_or_application_is_accepted_again() {
    let mut sim = Sim::new(&["a"], &["4"]);
    sim.submit("x", "a", 1, "1").decisions.clear();
    sim.send(node("n1", "4")).send(app("x", "a"));
    let accepted = [
        Decision::NodeAccepted { id: "n1".into() },
        Decision::ApplicationAccepted { id: "x".into() },
    ];
    assert_eq!(sim.decisions, accepted);
    assert_eq!(sim.running("x"), 1);
}

#[test]
fn a_repeated_ask_waits_once_and_is_answered_with_the_same_allocation() {
    let mut sim = Sim::new(&["a"], &[]);
    sim.submit("x", "a", 1, "1").send(ask("x/1", "1"));
    assert_eq!(sim.send(node("n1", "4")).send(node("n2", "4")).placed(), "x/1");
    let Some(Decision::Allocated(echo)) = sim.send(ask("x/1", "1")).decisions.pop() else {
        panic!("no answer");
    };
    assert_eq!((echo.node.as_str(), echo.waited), ("n1", None));
    assert_eq!(sim.cores_used(), "1");
}

#[test]
fn only_the_release_of_a_held_allocation_is_echoed() {
    let mut sim = Sim::new(&["a"], &["3"]);
    sim.submit("x", "a", 5, "1");
    for (key, echo) in [
        ("x/5", ""),
        ("x/1", "x/1:Stopped"),
        ("x/1", ""),
        ("x/9", ""),
        ("nobody/1", ""),
        ("unknown-foreign", ""),
        ("x/", "x/2:Stopped x/3:Stopped x/4:Stopped"),
    ] {
        assert_eq!(sim.send(stop(key)).released(), echo, "{key}");
    }
    assert_eq!(sim.cores_used(), "0");
}

#[test]
fn unconfirmed_releases_are_sent_again_on_request() {
    let mut sim = Sim::new(&["a"], &["2"]);
    sim.tell(app("x", "a").runs_at_most(5)).many(2, ask("x", "1")).advance(5).forget();
    sim.send(Command::Release(release("x/1", Termination::Timeout)));
    assert_eq!(sim.send(Command::ResendReleases).released(), "x/2:Timeout");
    assert_eq!(sim.confirm().send(Command::ResendReleases).released(), "");
}

#[test]
fn real_identities_pass_acls_and_name_queues() {
    let text = "
partitions:
  - name: default
    placementrules:
      - {name: provided, filter: {users: ['system:serviceaccount:ml:spark', nobody]}}
      - {name: user, create: true, filter: {users: [a.b@example.com, nobody]}}
    queues:
      - name: root
        submitacl: a.b@example.com
        queues: [{name: ml, submitacl: 'system:serviceaccount:ml:spark'}]";
    let mut sim = Sim::with_config(Arc::new(Config::parse(text).unwrap()));
    sim.send(app("x", "ml").user("system:serviceaccount:ml:spark", &[]));
    sim.send(app("y", "ml").user("a.b@example.com", &[]));
    assert_eq!(sim.application("x").queue, "root.ml");
    assert_eq!(sim.application("y").queue, "root.a_dot_b@example_dot_com");
    assert_eq!(sim.verdict(app("z", "ml").user("nobody", &[])).unwrap().cause, Placement);
}
