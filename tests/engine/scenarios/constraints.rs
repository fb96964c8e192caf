//! Selectors, taints, ports, affinity and spread.

use allot::engine::{LabelTest::*, NodeAction, Selector, Spread, TaintEffect::*};

use crate::harness::*;

/// Application `x`, and nodes of one size with these labels.
fn cluster(cores: &str, labels: &[&str]) -> Sim {
    let mut sim = Sim::new(&["a"], &[]);
    for (index, labels) in labels.iter().enumerate() {
        sim.send(node(&format!("n{}", index + 1), cores).labels(labels));
    }
    sim.send(app("x", "a"));
    sim
}

fn zones() -> Sim {
    cluster("9", &["zone=a", "zone=a", "zone=b", ""])
}

#[test]
fn every_operator_of_a_node_selector() {
    let both = |a: allot::engine::Term, b: allot::engine::Term| allot::engine::Term {
        all_of: [a.all_of, b.all_of].concat(),
    };
    let generation = |test| term("gen", test);
    for (any_of, nodes) in [
        (vec![generation(In(vec!["3".into(), "new".into()]))], "n1 n3"),
        (vec![generation(NotIn(vec!["3".into()]))], "n2 n3 n4"),
        (vec![generation(Exists)], "n1 n2 n3"),
        (vec![generation(DoesNotExist)], "n4"),
        (vec![generation(GreaterThan(3))], "n2"),
        (vec![generation(LessThan(10))], "n1"),
        (vec![generation(DoesNotExist), generation(LessThan(10))], "n1 n4"),
        (vec![both(generation(Exists), term(HOST, NotIn(vec!["n1".into()])))], "n2 n3"),
        (vec![Default::default()], "n1 n2 n3 n4"),
        (vec![], ""),
    ] {
        let mut sim = cluster("1", &["gen=3", "gen=10", "gen=new", ""]);
        let selector = Selector { any_of };
        sim.many(4, ask("x", "1").constrained(|it| it.node_selector = Some(selector.clone())));
        assert_eq!(sim.nodes_of("x"), nodes, "{selector:?}");
    }
}

#[test]
fn a_taint_keeps_away_what_does_not_tolerate_it() {
    for effect in [NoSchedule, NoExecute] {
        for (key, value, tolerated_effect, runs) in [
            ("gpu", Some("a100"), Some(effect), 1),
            ("gpu", None, None, 1),
            ("", None, None, 1),
            ("gpu", Some("h100"), None, 0),
            ("disk", None, None, 0),
            ("gpu", None, Some(PreferNoSchedule), 0),
        ] {
            let mut sim = cluster("1", &[]);
            sim.send(node("n1", "1").taint("gpu", "a100", effect));
            sim.send(ask("x", "1").tolerates(key, value, tolerated_effect));
            assert_eq!(sim.running("x"), runs, "{key} {value:?} {tolerated_effect:?}");
        }
    }
}

#[test]
fn soft_taints_come_before_preferences_and_those_before_usage() {
    let mut sim = cluster("1", &["", "disk=ssd", "zone=a", "disk=ssd,zone=a"]);
    sim.send(node("n0", "1").labels("disk=ssd,zone=a").taint("old", "", PreferNoSchedule));
    sim.many(5, ask("x", "1").prefers("disk=ssd", 1).prefers("zone=a", 5));
    let nodes = ["x/1", "x/2", "x/3", "x/4", "x/5"].map(|key| sim.node_of(key));
    assert_eq!(nodes, ["n4", "n3", "n2", "n1", "n0"]);
}

#[test]
fn new_traits_wake_what_waits_and_evict_nothing() {
    let mut sim = cluster("4", &[""]);
    sim.send(ask("x", "1").selects("zone=a"));
    let updated = node("n1", "4").action(NodeAction::Update);
    assert_eq!(sim.send(updated.clone().labels("zone=a")).running("x"), 1);
    assert_eq!(
        sim.send(updated.clone().taint("bad", "", NoExecute)).send(ask("x", "1")).running("x"),
        1
    );
    assert_eq!(sim.send(updated).running("x"), 2);
}

#[test]
fn a_required_node_is_used_even_when_drained_and_awaited_when_missing() {
    let mut sim = cluster("4", &[""]);
    assert_eq!(sim.send(ask("x", "1").requires("late")).misfits("x"), "1 required_node");
    assert_eq!(sim.send(node("late", "1").action(NodeAction::CreateDrained)).nodes_of("x"), "late");
}

#[test]
fn host_ports_clash_by_port_protocol_and_address() {
    for (held_on, port, protocol, address, clashes) in [
        ("", 80, "TCP", "", true),
        ("", 80, "TCP", "10.0.0.1", true),
        ("10.0.0.1", 80, "TCP", "", true),
        ("10.0.0.1", 80, "TCP", "10.0.0.1", true),
        ("10.0.0.1", 80, "TCP", "10.0.0.2", false),
        ("", 80, "UDP", "", false),
        ("", 81, "TCP", "", false),
    ] {
        let mut sim = cluster("4", &[""]);
        sim.send(foreign("f", "1", "n1").port(80, "TCP", held_on));
        sim.send(ask("x", "1").port(port, protocol, address));
        assert_eq!(sim.running("x") == 0, clashes, "{port} {protocol} {address}");
        assert_eq!(sim.send(stop("f")).running("x"), 1);
    }
}

#[test]
fn affinity_waits_for_a_match_and_joins_its_domain() {
    let mut sim = zones();
    assert_eq!(sim.send(ask("x", "1").near("role=db", "zone")).misfits("x"), "4 affinity");
    assert_eq!(sim.send(foreign("db", "8", "n3").labels("role=db")).nodes_of("x"), "n3");
}

#[test]
fn the_first_of_a_group_that_attracts_itself_may_go_anywhere() {
    let mut sim = zones();
    sim.many(4, ask("x", "1").labels("role=db").near("role=db", "zone"));
    assert_eq!(sim.nodes_of("x"), "n1 n1 n2 n2");
}

#[test]
fn anti_affinity_works_in_both_directions() {
    let (db, shy) = (ask("x", "1").labels("role=db"), ask("x", "1").away_from("role=db", "zone"));
    for (first, second) in [(db.clone(), shy.clone()), (shy, db)] {
        let mut sim = cluster("9", &["zone=a", "zone=a"]);
        assert_eq!(sim.send(first).send(second).misfits("x/2"), "2 anti_affinity");
        assert_eq!(sim.send(stop("x/1")).running("x"), 1);
    }
}

#[test]
fn new_labels_on_an_allocation_are_seen() {
    let mut sim = zones();
    sim.send(ask("x/db", "1").on("n3")).send(ask("x/web", "1").near("role=db", "zone"));
    assert_eq!(sim.send(ask("x/db", "1").on("n3").labels("role=db")).node_of("x/web"), "n3");
}

#[test]
fn spread_bounds_the_lead_of_a_domain() {
    let web = ask("x", "1").labels("role=web");
    let by_zone = || spread("role=web", "zone");
    let picky = web.clone().selects("disk=ssd");
    let everywhere =
        Selector { any_of: [selector("zone=a").any_of, selector("zone=b").any_of].concat() };
    for (ask, spread, running) in [
        (web.clone(), by_zone(), 1),
        (web.clone(), Spread { max_skew: 3, ..by_zone() }, 3),
        (web.clone(), Spread { honor_taints: true, ..by_zone() }, 6),
        (web.clone(), Spread { honor_taints: true, min_domains: 2, ..by_zone() }, 1),
        (picky.clone(), by_zone(), 6),
        (web.clone(), Spread { counted_nodes: Some(selector("zone=a")), ..by_zone() }, 6),
        (picky.clone(), Spread { counted_nodes: Some(everywhere), ..by_zone() }, 1),
        (picky, Spread { ignore_node_selector: true, ..by_zone() }, 1),
        (ask("x", "1"), by_zone(), 6),
    ] {
        let mut sim = cluster("9", &["zone=a,disk=ssd", "disk=ssd"]);
        sim.send(node("n3", "9").labels("zone=b").taint("down", "", NoSchedule));
        sim.many(6, ask.spreads(spread.clone()));
        assert_eq!(sim.nodes_of("x"), vec!["n1"; running].join(" "), "{spread:?}");
    }
}

#[test]
fn spread_wakes_when_the_emptiest_domain_fills_or_goes() {
    let mut sim = cluster("9", &["zone=a"]);
    sim.send(node("full", "0.5").labels("zone=b"));
    sim.many(4, ask("x", "1").labels("role=web").spreads(spread("role=web", "zone")));
    assert_eq!(sim.misfits("x"), "1 too_small vcore, 1 spread");
    assert_eq!(sim.send(foreign("f", "0.5", "full").labels("role=web")).running("x"), 2);
    assert_eq!(sim.send(change_node("full", NodeAction::Remove)).running("x"), 4);
}

/// Two services wait, as the only room is in the zone where each has a peer.
fn shut_out_of_the_free_zone() -> Sim {
    let mut sim = cluster("2", &["zone=a", "zone=b"]);
    sim.send(node("peers", "1").labels("zone=a")).send(ask("x/busy", "2").on("n2"));
    for role in ["db", "web"] {
        let label = format!("role={role}");
        sim.send(ask(&format!("x/old-{role}"), "0.5").labels(&label).on("peers"));
        sim.send(ask(&format!("x/{role}"), "2").away_from(&label, "zone"));
    }
    assert_eq!(sim.forget().running("x"), 3);
    sim
}

#[test]
fn of_services_that_wait_alike_the_one_whose_peer_has_gone_starts() {
    let mut sim = shut_out_of_the_free_zone();
    assert_eq!(sim.send(stop("x/old-web")).placed(), "x/web");
    assert_eq!(sim.send(stop("x/busy")).placed(), "x/db");
}

#[test]
fn a_zone_opens_when_the_node_of_the_peers_moves_to_another() {
    let mut sim = shut_out_of_the_free_zone();
    let moved = change_node("peers", NodeAction::Update).labels("zone=c");
    assert_eq!(sim.send(moved).placed(), "x/db");
}

#[test]
fn the_members_of_a_gang_see_each_other() {
    let mut sim = cluster("9", &["", ""]);
    let member = ask("g", "1").placeholder("w").labels("role=w").away_from("role=w", HOST);
    assert_eq!(sim.tell(app("g", "a").gang("3")).many(3, member).running("g"), 0);
    assert_eq!(sim.send(node("n3", "1")).nodes_of("g"), "n1 n2 n3");

    sim.many(3, ask("g", "1").member("w").labels("role=w").away_from("role=w", HOST)).confirm();
    assert_eq!((sim.nodes_of("g"), sim.application("g").pending_asks), ("n1 n2 n3".into(), 0));
}

#[test]
fn preferences_about_peers_draw_or_repel_and_never_hold_an_ask() {
    for nodes in [3, 300] {
        let mut sim =
            Sim::new(&["partition nodesortpolicy.type:binpacking", "a"], &vec!["4"; nodes]);
        sim.tell(app("web", "a"))
            .many(3, ask("web", "1").labels("app=web").drawn_to("app=web", HOST, -1));
        let spread = sim.nodes_of("web");
        assert_eq!(spread.split(' ').collect::<std::collections::BTreeSet<_>>().len(), 3);
        sim.tell(app("db", "a")).send(ask("db", "1").labels("app=db").on("n3"));
        sim.tell(app("cache", "a")).many(5, ask("cache", "1").drawn_to("app=db", HOST, 1));
        assert_eq!((sim.node_of("cache/1"), sim.running("cache")), ("n3".into(), 5));
    }
}
