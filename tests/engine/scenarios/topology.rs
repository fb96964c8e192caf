//! Levels of topology, and gangs that stay close.

use allot::engine::{NodeAction, ReasonKind::*};

use crate::harness::*;

const LEVELS: &str = "root topology.levels:block,rack,kubernetes.io/hostname";

/// A node such as `a1x` is in block `a` and rack `1`, so the names of racks repeat.
fn cluster(queues: &[&str], nodes: &[(&str, &str)]) -> Sim {
    let mut sim = Sim::new(&[&[LEVELS], queues].concat(), &[]);
    for (id, cores) in nodes {
        sim.send(node(id, cores).labels(&format!("block={},rack={}", &id[..1], &id[1..2])));
    }
    sim
}

fn gang(sim: &mut Sim, gang: App, members: usize) -> String {
    let gang = gang.gang(&members.to_string());
    sim.tell(gang).many(members, ask("g", "1").placeholder("w").preempts()).nodes_of("g")
}

fn in_block_and_rack() -> App {
    app("g", "q").within("block", true).preferably_within("rack")
}

#[test]
fn a_gang_gets_the_tightest_domain_of_the_level_that_it_prefers() {
    let mut sim = cluster(&["q"], &[("a1x", "8"), ("a2x", "2"), ("a2y", "2"), ("b1x", "2")]);
    assert_eq!(gang(&mut sim, in_block_and_rack(), 3), "a2x a2y a2y");
}

#[test]
fn without_one_it_takes_the_fewest_inside_the_level_that_it_requires() {
    let nodes = [("a1x", "3"), ("a2x", "3"), ("a3x", "2"), ("a4x", "1"), ("b1x", "6")];
    let mut sim = cluster(&["q"], &nodes);
    assert_eq!(gang(&mut sim, in_block_and_rack(), 7), "a1x a1x a1x a2x a2x a2x a4x");
}

#[test]
fn racks_of_one_name_in_two_blocks_are_two_racks() {
    let mut sim = cluster(&["q"], &[("a1x", "2"), ("b1x", "2")]);
    assert_eq!(gang(&mut sim, app("g", "q").within("rack", true), 4), "");
    assert_eq!(sim.why("g"), GangDoesNotFit);
    assert_eq!(sim.reload(&["q"]).running("g"), 4);
}

#[test]
fn a_gang_that_only_prefers_climbs_level_by_level() {
    let nodes = [("a1x", "3"), ("b1x", "2"), ("b2x", "2"), ("c1x", "3")];
    let mut sim = cluster(&["q"], &nodes);
    assert_eq!(gang(&mut sim, app("g", "q").within("rack", false), 4), "b1x b1x b2x b2x");
}

#[test]
fn it_grows_into_its_rack_then_its_block_and_no_further() {
    let mut sim = cluster(&["q"], &[("a1x", "2"), ("a1y", "1"), ("a2x", "1"), ("b1x", "99")]);
    gang(&mut sim, in_block_and_rack(), 2);
    sim.many(2, ask("g", "1").member("w")).confirm().many(3, ask("g", "1").member("w"));
    assert_eq!([sim.node_of("g/5"), sim.node_of("g/6"), sim.node_of("g/7")], ["a1y", "a2x", ""]);
}

#[test]
fn a_lost_member_comes_back_in_its_rack() {
    let mut sim = cluster(&["q"], &[("a1x", "1"), ("a1y", "1"), ("a1z", "1"), ("a2x", "99")]);
    gang(&mut sim, in_block_and_rack(), 2);
    sim.many(2, ask("g", "1").member("w")).confirm();
    let lost = sim.node_of("g/3");
    sim.send(change_node(&lost, NodeAction::Remove)).send(ask("g", "1").member("w"));
    assert!(sim.node_of("g/5").starts_with("a1"));
}

#[test]
fn it_preempts_in_one_rack_if_it_can() {
    let nodes = [("a1x", "1"), ("a1y", "1"), ("a2x", "1"), ("a3x", "1")];
    let mut sim = cluster(&["q guaranteed:2", "other"], &nodes);
    sim.tell(app("old", "other"));
    nodes.iter().for_each(|(id, _)| _ = sim.send(ask("old", "1").on(id)).advance(100));
    gang(&mut sim, in_block_and_rack(), 2);
    assert_eq!(sim.advance(31).confirm().nodes_of("g"), "a1x a1y");
}

fn with_parts(sim: &mut Sim, id: &str) {
    sim.tell(app(id, "q").gang("6").within("block", true));
    for part in ["left", "right"] {
        sim.tell_many(3, ask(id, "1").placeholder(part).in_part(part, "rack").preempts());
    }
    sim.settle();
}

const RACKS: [(&str, &str); 6] =
    [("a1x", "2"), ("a2x", "2"), ("a2y", "1"), ("a3x", "3"), ("b1x", "4"), ("b2x", "2")];

#[test]
fn each_part_has_a_domain_of_its_own() {
    let mut sim = cluster(&["q"], &RACKS);
    with_parts(&mut sim, "g");
    assert_eq!(sim.nodes_of("g"), "a2x a2x a2y a3x a3x a3x");
    with_parts(&mut sim, "next");
    assert_eq!(sim.why("next"), GangDoesNotFit);
    assert_eq!(sim.send(remove_app("g")).running("next"), 6);
    assert_eq!(sim.send(remove_app("next")).engine.live_records(), 0);
}

#[test]
fn parts_preempt_and_reserve_in_their_domains() {
    for queue in ["q guaranteed:6", "q"] {
        let mut sim = cluster(&[queue, "other"], &RACKS);
        sim.submit("old", "other", 14, "1");
        with_parts(&mut sim, "g");
        sim.advance(31)
            .confirm()
            .tell(app("stream", "other").runs_at_most(86_400))
            .many(14, ask("stream", "1"));
        (1..=14).for_each(|index| _ = sim.send(stop(&format!("old/{index}"))));
        assert_eq!(sim.nodes_of("g"), "a2x a2x a2y a3x a3x a3x", "{queue}");
    }
}

#[test]
fn a_gang_does_not_start_on_held_nodes_that_have_come_to_be_in_two_racks() {
    for is_part in [false, true] {
        let mut sim = cluster(&["q guaranteed:2", "other"], &[("a1x", "1"), ("a1y", "1")]);
        let (whole, member) = (app("g", "q").gang("2"), ask("g", "1").placeholder("w").preempts());
        sim.submit("old", "other", 2, "1");
        match is_part {
            true => sim.tell(whole).many(2, member.in_part("p", "rack")),
            false => sim.tell(whole.within("rack", true)).many(2, member),
        };
        assert_eq!(sim.advance(31).released(), "old/1:Preempted old/2:Preempted");
        let moved = |rack| change_node("a1y", NodeAction::Update).labels(rack);
        sim.send(moved("block=a,rack=2")).send(stop("old/1")).send(stop("old/2"));
        assert_eq!((sim.running("g"), sim.why("g")), (0, GangDoesNotFit), "part: {is_part}");
        assert_eq!(sim.send(moved("block=a,rack=1")).running("g"), 2, "part: {is_part}");
    }
}

#[test]
fn a_preferred_label_that_is_no_level_does_not_lead_out_of_the_required_domain() {
    let mut sim = Sim::new(&["q"], &[]);
    for (id, cores) in [("a1x", "2"), ("b1x", "2"), ("b2x", "2")] {
        sim.send(node(id, cores).labels(&format!("block={},rack={}", &id[..1], &id[1..2])));
    }
    assert!(!gang(&mut sim, in_block_and_rack(), 4).contains("a1x"));
    assert_eq!(sim.running("g"), 4);
    assert_eq!(sim.send(ask("g", "1")).running("g"), 4);
}
