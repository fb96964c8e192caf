//! Maxima, user and group limits, application counts and dynamic queues.

use allot::engine::ReasonKind::*;

use crate::harness::*;

#[test]
fn an_ask_fits_under_every_max_that_names_its_resources() {
    let queues = ["p max:memory=100", "p.sibling", "p.leaf max:4"];
    let mut sim = Sim::new(&queues, &["vcore=10,memory=1000,gpu=1"]);
    sim.submit("s", "p.sibling", 1, "memory=90").forget().tell(app("x", "p.leaf"));
    assert_eq!(sim.send(ask("x", "memory=20")).placed(), "");
    assert_eq!(sim.send(ask("x", "memory=10,vcore=4,gpu=1")).placed(), "x/2");
    assert_eq!(sim.send(stop("s/1")).placed(), "x/1");
}

#[test]
fn a_max_of_zero_forbids_only_that_resource() {
    let mut sim = Sim::new(&["a max:gpu=0"], &["vcore=4,gpu=4"]);
    assert_eq!(sim.submit("x", "a", 1, "gpu=1").send(ask("x", "1")).placed(), "x/2");
}

#[test]
fn a_guarantee_sets_nothing_aside() {
    let mut sim = Sim::new(&["a guaranteed:3", "b guaranteed:1"], &["4"]);
    assert_eq!(sim.submit("x", "b", 4, "1").running("x"), 4);
}

#[test]
fn limits_apply_to_each_user_and_to_a_group_as_a_whole() {
    for (leaf, running, reason) in [
        ("a user[*]:2", (2, 2), UserLimit),
        ("a user[ann]:3 user[*]:1", (3, 1), UserLimit),
        ("a group[admins]:9 group[*]:2", (2, 0), GroupLimit),
        ("a group[ops]:4", (3, 1), GroupLimit),
        ("a group[ml]:1 group[ops]:9", (3, 1), GroupLimit),
    ] {
        let mut sim = Sim::new(&[leaf], &["10"]);
        sim.tell(app("ann", "a").user("ann", &["ops"])).many(3, ask("ann", "1"));
        sim.tell(app("raj", "a").user("raj", &["ops", "ml"])).many(3, ask("raj", "1"));
        assert_eq!((sim.running("ann"), sim.running("raj")), running, "{leaf}");
        assert_eq!(sim.why("raj"), reason, "{leaf}");
    }
}

#[test]
fn a_limit_on_a_parent_spans_its_leaves() {
    let mut sim = Sim::new(&["p user[ann]:3", "p.a", "p.b"], &["10"]);
    sim.submit("x", "p.a", 2, "1").submit("y", "p.b", 2, "1");
    assert_eq!(sim.running("y"), 1);
    assert_eq!(sim.send(stop("x/1")).running("y"), 2);
}

#[test]
fn the_charged_group_is_the_first_found_from_the_leaf_upward() {
    let mut sim = Sim::new(&["p group[ops]:9", "p.a group[ml]:5", "p.b"], &[]);
    for (queue, group) in [("p.a", "ml"), ("p.b", "ops")] {
        sim.send(app(group, queue).user("raj", &["ops", "ml"]));
        assert_eq!(sim.application(group).charged_group.unwrap(), group);
    }
}

#[test]
fn an_application_count_makes_the_next_one_wait() {
    for leaf in ["a apps:1", "a user[*]:apps=1", "a group[ops]:apps=1"] {
        let mut sim = Sim::new(&[leaf], &["10"]);
        for id in ["x", "y"] {
            assert_eq!(sim.verdict(app(id, "a").user("ann", &["ops"])), None);
            sim.many(2, ask(id, "1"));
        }
        assert_eq!((sim.running("x"), sim.running("y")), (2, 0), "{leaf}");
        assert_eq!(sim.why("y"), MaxApplications, "{leaf}");
        assert_eq!(sim.send(stop("x/1")).running("y"), 0, "{leaf}");
        assert_eq!(sim.send(stop("x/2")).running("y"), 2, "{leaf}");
    }
}

#[test]
fn a_running_application_keeps_its_slot_between_allocations() {
    let mut sim = Sim::new(&["a apps:1"], &["4"]);
    sim.submit("x", "a", 1, "1").send(ask("x", "9")).submit("y", "a", 1, "1");
    assert_eq!(sim.send(stop("x/1")).why("y"), MaxApplications);
    assert_eq!(sim.send(stop("x/2")).running("y"), 1);
}

const DYNAMIC: [&str; 3] = ["partition create:true", "teams parent:true template.max:3", "fixed"];

fn cores_as_json(cores: i64) -> String {
    format!(r#"{{"resources":{{"vcore":{{"value":{}}}}}}}"#, cores * 1000)
}

#[test]
fn a_dynamic_queue_takes_the_template_and_goes_when_it_is_idle() {
    let mut sim = Sim::new(&DYNAMIC, &["10"]);
    assert_eq!(sim.submit("x", "teams.ml.dev", 5, "1").running("x"), 3);
    assert!(sim.send(remove_app("x")).advance(9).queue("root.teams.ml.dev").unwrap().dynamic);
    assert!(sim.advance(1).queue("root.teams.ml.dev").is_none());
    assert!(sim.advance(10).queue("root.teams.ml").is_none());
    assert!(sim.queue("root.teams").is_some());
}

#[test]
fn quota_tags_override_the_template_and_the_last_application_wins() {
    let mut sim = Sim::new(&DYNAMIC, &["10"]);
    let quota =
        |id, cores| app(id, "teams.ml").tag("namespace.resourcequota", &cores_as_json(cores));
    assert_eq!(sim.tell(quota("x", 2)).many(9, ask("x", "1")).running("x"), 2);
    assert_eq!(sim.send(quota("y", 5)).running("x"), 5);
    assert_eq!(sim.send(quota("z", -1)).running("x"), 5);

    let guarantee = quota("w", 5).tag("namespace.resourceguaranteed", &cores_as_json(1));
    sim.send(guarantee.tag("namespace.resourcemaxapps", "7"));
    let queue = sim.queue("root.teams.ml").unwrap();
    assert_eq!((queue.guaranteed, queue.max_applications), (amount("1"), 7));
}

#[test]
fn a_configured_queue_ignores_quota_tags() {
    let mut sim = Sim::new(&DYNAMIC, &["10"]);
    sim.tell(app("x", "fixed").tag("namespace.resourcequota", &cores_as_json(2)));
    assert_eq!(sim.many(5, ask("x", "1")).running("x"), 5);
}
