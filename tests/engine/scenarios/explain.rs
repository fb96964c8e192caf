//! What `Explain` says. The other scenarios check the reasons that are their own.

use allot::engine::{NodeAction, Position, ReasonKind::*, Shortfall, TaintEffect};

use crate::harness::*;

fn cores(needed: i64, left: i64, limit: i64) -> Option<Shortfall> {
    Some(Shortfall { resource: "vcore".into(), needed, left, limit })
}

#[test]
fn an_ask_is_in_line_until_it_is_reached() {
    let mut sim = Sim::new(&["a"], &["1"]);
    assert_eq!(sim.send(app("x", "a")).why("x"), NotWaiting);
    assert_eq!(sim.tell(ask("x", "1")).why("x"), InLine);
    assert_eq!(sim.settle().why("x/1"), NotWaiting);
}

#[test]
fn unknown_things_are_not_found() {
    let mut sim = Sim::new(&["a"], &[]);
    sim.send(app("x", "a"));
    for (partition, id, key, missing) in
        [("mars", "x", None, "mars"), ("default", "y", None, "y"), ("default", "x", Some("k"), "k")]
    {
        assert_eq!(sim.engine.explain(sim.now, partition, id, key).unwrap_err().name, missing);
    }
}

#[test]
fn it_gives_the_place_in_line_and_the_first_ask() {
    let mut sim = Sim::new(&["a"], &[]);
    sim.submit("x", "a", 1, "1").submit("y", "a", 1, "1").submit("z", "a", 1, "1");
    let explanation = sim.send(ask("z", "1").priority(1)).explain("z");
    assert_eq!((explanation.ask.unwrap(), explanation.queue), ("z/2".into(), "root.a".into()));
    assert_eq!(explanation.position, Some(Position { place: 1, of: 3 }));
    assert_eq!(sim.explain("y").position, Some(Position { place: 3, of: 3 }));
}

#[test]
fn the_gate_is_explained_in_numbers() {
    let mut sim = Sim::new(&["a"], &["2", "4"]);
    let reason = sim.tell(app("x", "a").min("20")).send(ask("x", "1")).explain("x").reason;
    assert_eq!((reason.kind, reason.shortfall), (NeverAdmissible, cores(20_000, 7_200, 7_200)));
    assert!(["20", "7.2", "1.2"].iter().all(|number| reason.summary.contains(number)));
    assert!(reason.more_nodes_would_help);

    sim.submit("old", "a", 1, "4").tell(app("y", "a").min("4")).send(ask("y", "4"));
    let reason = sim.explain("y").reason;
    assert_eq!((reason.kind, reason.shortfall), (Gated, cores(4_000, 3_200, 7_200)));
    assert_eq!((reason.queue.unwrap(), reason.more_nodes_would_help), ("root".into(), true));
}

#[test]
fn quota_is_explained_in_numbers_and_more_nodes_would_not_help() {
    for (parent, minimum, kind) in [
        ("p max:4", "", QueueMax),
        ("p max:4", "2", Gated),
        ("p user[*]:4", "", UserLimit),
        ("p group[ops]:4", "", GroupLimit),
    ] {
        let mut sim = Sim::new(&[parent, "p.a"], &["3"]);
        sim.tell(app("old", "p.a").user("ann", &["ops"])).send(ask("old", "3"));
        sim.tell(app("x", "p.a").user("ann", &["ops"]).min(minimum)).send(ask("x", "2"));
        let reason = sim.explain("x").reason;
        assert_eq!((reason.kind, reason.shortfall), (kind, cores(2_000, 1_000, 4_000)));
        assert_eq!((reason.queue.unwrap(), reason.more_nodes_would_help), ("root.p".into(), false));
        assert!(reason.summary.contains("root.p"), "{}", reason.summary);
    }
}

#[test]
fn each_node_counts_under_the_first_thing_that_rules_it_out() {
    let mut sim = Sim::new(&["a"], &[]);
    let good = |id| node(id, "vcore=4,gpu=2").labels("pool=ml,zone=a");
    let tainted = |id| good(id).taint("down", "", TaintEffect::NoSchedule);
    sim.send(tainted("drained").action(NodeAction::CreateDrained));
    sim.send(tainted("tainted").labels("pool=web")).send(node("unselected", "1"));
    sim.send(node("small", "4").labels("pool=ml"));
    for id in ["busy1", "busy2"] {
        sim.send(good(id)).send(foreign(id, "gpu=2", id).port(80, "TCP", ""));
    }
    sim.send(good("port")).send(foreign("port", "1", "port").port(80, "TCP", "").labels("role=db"));
    sim.send(good("far").labels("zone=b"));
    sim.send(good("rival")).send(foreign("rival", "1", "rival").labels("role=rival"));
    sim.send(good("rackless"));

    let picky = ask("x", "vcore=1,gpu=1").selects("pool=ml").port(80, "TCP", "");
    let picky = picky.near("role=db", "zone").away_from("role=rival", HOST);
    sim.tell(app("x", "a")).send(picky.spreads(spread("role=x", "rack")));
    assert_eq!(
        sim.misfits("x"),
        "1 draining, 1 taint, 1 node_selector, 1 too_small gpu, 2 short gpu, 1 host_port, \
         1 affinity, 1 anti_affinity, 1 spread"
    );
    let reason = sim.explain("x").reason;
    assert_eq!((reason.kind, reason.more_nodes_would_help), (NoNode, true));
    assert!(reason.summary.contains("0 of 10"), "{}", reason.summary);
}

/// The keys of the pending asks that more nodes would start.
fn helped_by_nodes(sim: &mut Sim) -> String {
    let asks = sim.engine.asks("default", None, allot::engine::PageRequest::ALL).unwrap().items;
    let pending = asks.into_iter().filter(|ask| ask.placed.is_none()).map(|ask| ask.key);
    let mut keys: Vec<_> =
        pending.filter(|key| sim.explain(key).reason.more_nodes_would_help).collect();
    keys.sort();
    keys.join(" ")
}

#[test]
fn more_nodes_help_exactly_the_asks_that_quota_would_let_start() {
    let fair = "p.a application.sort.policy:fair";
    for (queues, minimum, helped) in [
        (["p", "p.a max:4", "p.b max:1"], "", "x/1 x/2 x/3 y/2 z/1"),
        (["p", "p.a apps:1", "p.b"], "", "x/1 x/2 x/3 z/1 z/2"),
        (["p max:4", "p.a", "p.b"], "", "x/1 x/2 z/1 z/2"),
        (["p max:5", fair, "p.b max:1"], "", "x/1 x/2 y/1 z/1"),
        (["p user[*]:2", "p.a", "p.b"], "", "x/1 x/2 z/1 z/2"),
        (["p", "p.a max:4", "p.b max:1"], "2", "x/1 x/2 x/3 y/2 z/1"),
    ] {
        let mut sim = Sim::new(&queues, &[]);
        sim.tell(app("x", "p.a").user("ann", &[]).min(minimum)).many(3, ask("x", "1"));
        sim.tell(app("y", "p.a").user("ann", &[])).tell(ask("y", "2")).send(ask("y", "1"));
        sim.tell(app("z", "p.b").user("bob", &[])).many(2, ask("z", "1"));
        assert_eq!(helped_by_nodes(&mut sim), helped, "{queues:?}");
        assert_eq!(sim.send(node("large", "100")).placed().len(), helped.len(), "{queues:?}");
        assert!(helped.split(' ').all(|key| sim.node_of(key) == "large"), "{queues:?}");
    }
}

#[test]
fn more_nodes_help_a_gang_only_if_all_of_it_has_quota() {
    let mut sim = Sim::new(&["a max:5"], &[]);
    for id in ["g", "h"] {
        sim.tell(app(id, "a").gang("3")).many(3, ask(id, "1").placeholder("w"));
    }
    assert_eq!(helped_by_nodes(sim.submit("x", "a", 3, "1")), "g/1 g/2 g/3 x/1 x/2");
}

#[test]
fn the_list_of_applications_gives_the_reason_that_explain_gives() {
    let mut sim = Sim::new(&["a max:10"], &["20"]);
    sim.tell(app("old", "a").runs_at_most(100)).send(ask("old", "8"));
    sim.submit("big", "a", 1, "10").advance(3);
    sim.tell(app("long", "a").runs_at_most(1_000)).send(ask("long", "1"));
    let explained = sim.explain("long").reason.summary;
    assert!(explained.contains("0 of 10 is left"), "{explained}");
    assert_eq!(sim.application("long").message, explained);
}
