//! Work that moves aside, so that a larger ask fits.

use allot::engine::EventKind;

use crate::harness::*;

type Mark = fn(Ask) -> Ask;

fn gpus(count: u32) -> String {
    format!("{GPU}={count}")
}

/// Three nodes of 8 GPUs have 1, 2 and 1 free, and an ask of 4 has waited for its delay.
fn scattered(root: &str, mark: Mark) -> Sim {
    let mut sim = Sim::new(&[root, "a", "b"], &[&gpus(8), &gpus(8), &gpus(8)]);
    sim.tell(app("old", "a")).tell(budget("none", Some(0)));
    for (node, sizes) in [("n1", &[4, 2, 1][..]), ("n2", &[4, 2]), ("n3", &[4, 2, 1])] {
        for size in sizes {
            sim.send(mark(ask(&format!("old/{node}-{size}"), &gpus(*size)).on(node)));
        }
        sim.advance(100);
    }
    sim.tell(app("new", "b")).send(ask("new", &gpus(4)).preempts()).forget().advance(31);
    sim
}

#[test]
fn those_that_lose_least_move_and_their_new_places_are_kept() {
    let mut sim = scattered("root moves.per.hour:10", Ask::preemptible);
    assert_eq!(sim.released(), "old/n3-1:Preempted old/n3-2:Preempted");
    assert_eq!(sim.events(EventKind::Preempted)[0].message, "it moves to n2, to make room for new");
    assert_eq!(sim.submit("thief", "b", 1, &gpus(1)).confirm().running("thief"), 0);
    assert_eq!(sim.nodes_of("new"), "n3");
    sim.send(ask("old/one", &gpus(1))).send(ask("old/two", &gpus(2)));
    assert_eq!([sim.node_of("old/one"), sim.node_of("old/two")], ["n1", "n2"]);
}

#[test]
fn a_place_that_nobody_takes_comes_free() {
    let mut sim = scattered("root moves.per.hour:10", Ask::preemptible);
    sim.confirm().submit("other", "b", 1, &gpus(2));
    assert_eq!((sim.running("other"), sim.advance(31).running("other")), (0, 1));
}

#[test]
fn nothing_moves_unless_all_that_must_may() {
    let cases: [(&str, Mark); 5] = [
        ("root", Ask::preemptible),
        ("root moves.per.hour:1", Ask::preemptible),
        ("root moves.per.hour:10", |ask| ask),
        ("root moves.per.hour:10", |ask| ask.preemptible().budget("none")),
        ("root moves.per.hour:10", |ask| ask.preemptible().priority(1)),
    ];
    for (root, mark) in cases {
        assert_eq!(scattered(root, mark).advance(600).released(), "", "{root}");
    }
}

#[test]
fn the_limit_counts_over_an_hour() {
    let mut sim = Sim::new(&["root moves.per.hour:1", "a"], &["4", "4", "4", "4"]);
    sim.tell(app("old", "a"));
    (1..=4).for_each(|node| _ = sim.tell(ask("old", "2").preemptible().on(&format!("n{node}"))));
    sim.tell(app("new", "a")).many(2, ask("new", "4").preempts());
    sim.advance(31).confirm().send(ask("old", "2").preemptible());
    assert_eq!(sim.advance(3_500).confirm().running("new"), 1);
    assert_eq!(sim.advance(100).confirm().running("new"), 2);
}

#[test]
fn a_gang_has_room_made_for_all_of_its_members() {
    let mut sim = Sim::new(&["root moves.per.hour:10", "a"], &["4", "4", "4", "4"]);
    sim.tell(app("old", "a"));
    (1..=4).for_each(|node| _ = sim.tell(ask("old", "2").preemptible().on(&format!("n{node}"))));
    sim.tell(app("g", "a").gang("8")).many(2, ask("g", "4").placeholder("w").preempts());
    assert_eq!(sim.advance(31).confirm().running("g"), 2);
    assert_eq!(sim.many(2, ask("old", "2")).running("old"), 4);
}
