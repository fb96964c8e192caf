//! Changes to more asks or applications than one command goes through. With a turn of 8 that is 64.

use allot::engine::{Action, Command, Target};

use crate::harness::*;

fn with_short_turns(queues: &[&str], nodes: &[&str]) -> Sim {
    let mut sim = Sim::new(queues, nodes);
    sim.engine.set_turn(8);
    sim
}

/// It is not scheduled yet.
fn begin(sim: &mut Sim, action: Action, target: Target) {
    sim.engine.act(sim.now, "", (&target, &action), &"ops".into()).unwrap();
}

/// Zone `a` has room for two more, and `b` for one. The last of 200 allocations in `a` is a `db`.
fn labelled() -> Sim {
    let mut sim = with_short_turns(&["a"], &[]);
    sim.send(node("a", "202").labels("zone=a")).send(node("b", "1").labels("zone=b"));
    sim.tell(app("x", "a")).many(199, ask("x", "1").on("a").labels("role=web"));
    sim.send(ask("x/db", "1").on("a").labels("role=db")).forget();
    sim
}

#[test]
fn the_first_selector_to_name_a_label_sees_all_that_have_it_and_holds_up_nobody() {
    let mut sim = labelled();
    sim.tell(ask("x/shy", "1").away_from("role=db", "zone").prefers("zone=a", 1));
    assert_eq!(sim.send(ask("x/plain", "1").selects("zone=a")).placed(), "x/plain x/shy");
    assert_eq!(sim.node_of("x/shy"), "b");
}

#[test]
fn it_sees_foreign_allocations_too() {
    let mut sim = with_short_turns(&["a"], &[]);
    for index in 0..100 {
        let name = format!("n{index:02}");
        sim.tell(node(&name, "2").labels(&format!("host={name}")));
        sim.tell(foreign(&name, "1", &name).labels(["role=db", "role=web"][index / 99]));
    }
    sim.tell(app("x", "a")).many(2, ask("x", "1").away_from("role=db", "host"));
    assert_eq!(sim.nodes_of("x"), "n99");
}

#[test]
fn labels_that_are_named_meanwhile_are_seen_as_well() {
    let mut sim = labelled();
    sim.tell(ask("x/early", "1").on("a").labels("tier=1,team=2"));
    sim.many(100, ask("x", "999").labels("role=web")).forget();
    for label in ["role=db", "tier=1", "team=2"] {
        sim.tell(ask("x", "0.1").away_from(label, "zone").prefers("zone=a", 1));
    }
    assert_eq!(sim.settle().placed(), "x/300 x/301 x/302");
    assert_eq!(["x/300", "x/301", "x/302"].map(|it| sim.node_of(it)), ["b"; 3]);
}

#[test]
fn an_ask_in_an_old_shape_minds_a_running_pod_that_shuns_it() {
    let mut sim = labelled();
    sim.tell_many(3, ask("x", "1").labels("role=cache"));
    sim.send(ask("x/shy", "1").on("a").away_from("role=cache", "zone"));
    assert_eq!((sim.running("x"), sim.node_of("x/200")), (202, "b".into()));
    assert_eq!(sim.send(stop("x/shy")).running("x"), 203);
}

#[test]
fn a_placeholder_is_not_replaced_by_an_ask_that_shuns_what_runs_there() {
    let mut sim = labelled();
    sim.tell(app("g", "a").gang("1")).send(ask("g/p", "1").placeholder("w").selects("zone=a"));
    sim.tell(ask("g/real", "1").member("w").away_from("role=db", "zone"));
    sim.engine.schedule(sim.now, 2);
    assert_eq!(sim.tell(app("y", "a")).confirm().node_of("g/real"), "b");
}

#[test]
fn a_replay_is_served_in_its_order_whoever_names_a_label() {
    let mut sim = labelled();
    sim.tell(Command::BeginRecovery).tell(ask("x/shy", "1").away_from("role=db", "zone"));
    sim.tell(ask("x/plain", "1").selects("zone=b"));
    assert_eq!(sim.send(Command::FinishRecovery).placed(), "x/shy");
}

#[test]
fn a_quota_for_a_new_model_counts_all_that_runs_before_more_starts() {
    let (mut sim, one) = (with_short_turns(&["a"], &[]), format!("{GPU}=1"));
    for index in 0..60 {
        sim.tell(
            node(&format!("n{index}"), &format!("{GPU}=4,vcore=1"))
                .labels("nvidia.com/gpu.product=H100"),
        );
    }
    sim.submit("x", "a", 200, &one).forget().tell_many(5, ask("x", &one)).tell(ask("x/cpu", "1"));
    assert_eq!(sim.reload(&["a max:nvidia.com/gpu:H100=202"]).placed(), "x/cpu x/201 x/202");
}

#[test]
fn a_gang_waits_until_every_node_has_its_new_levels() {
    let mut sim = with_short_turns(&["a"], &[]);
    for index in 0..100 {
        let labels = format!("block={},rack={}", index.min(98), index / 50);
        sim.tell(node(&format!("n{index}"), "1").labels(&labels));
    }
    sim.tell(app("g", "a").gang("2").within("rack", true));
    sim.tell_many(2, ask("g", "1").placeholder("w"));
    assert_eq!(sim.reload(&["root topology.levels:block,rack", "a"]).nodes_of("g"), "n98 n99");
}

#[test]
fn a_new_priority_reaches_every_ask_and_keeps_their_order() {
    let mut sim = with_short_turns(&["a"], &["100"]);
    sim.submit("old", "a", 101, "1").submit("big", "a", 200, "1").forget();
    begin(&mut sim, Action::SetPriority(5), Target::Application("big".into()));
    sim.tell(ask("big/late", "1")).settle();
    assert_eq!(sim.send(node("n2", "2")).placed(), "big/1 big/2");
    assert!(sim.send(node("n3", "200")).placed().ends_with("big/200 big/late old/101"));
}

#[test]
fn an_application_can_end_while_it_gets_a_new_priority() {
    let mut sim = with_short_turns(&["a"], &["100"]);
    sim.submit("big", "a", 200, "1");
    begin(&mut sim, Action::SetPriority(5), Target::Application("big".into()));
    assert_eq!(sim.send(remove_app("big")).submit("next", "a", 3, "1").cores_used(), "3");
}

#[test]
fn nothing_starts_in_a_large_queue_that_is_on_hold_and_its_end_keeps_the_order() {
    let mut sim = with_short_turns(&["a", "b"], &[]);
    for priority in 0..100 {
        let name = format!("x{priority}");
        sim.tell(app(&name, "a")).tell(ask(&name, "1").priority(priority));
    }
    sim.settle().tell(node("n1", "3"));
    begin(&mut sim, Action::Hold, Target::Queue("root.a".into()));
    assert_eq!(sim.settle().placed(), "");
    assert_eq!(sim.act(Action::Release, "root.a").placed(), "x99/1 x98/1 x97/1");
}

#[test]
fn a_large_leaf_is_sorted_again_before_its_next_start() {
    let mut sim = with_short_turns(&["a share.halflife:1h"], &["1"]);
    for (index, user) in ["ann"; 100].into_iter().chain(["bo"]).enumerate() {
        let name = format!("x{index}");
        sim.tell(app(&name, "a").user(user, &[])).tell(ask(&name, "1"));
    }
    assert_eq!(sim.settle().placed(), "x0/1");
    assert_eq!(sim.advance(600).send(stop("x0/1")).placed(), "x100/1");
}
