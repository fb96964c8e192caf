//! Places in the engine. `web` is rolled, and `batch` is a backlog of higher priority.

use std::time::Duration;

use allot::engine::*;

use crate::harness::*;

fn instance(number: u32, key: &str, size: &str) -> Ask {
    ask(key, size).details(|details| details.instance = Some(number))
}

fn spec(instance: u32, replaces: &str, size: &str) -> PlaceSpec {
    let (application, replaces, keep_for) =
        ("web".into(), replaces.into(), Duration::from_secs(900));
    PlaceSpec {
        application,
        instance,
        replaces,
        resources: amount(size),
        keep_for,
        ..Default::default()
    }
}

fn keep(instance: u32, replaces: &str, size: &str) -> Command {
    Command::KeepPlace(Box::new(spec(instance, replaces, size)))
}

fn restore(instance: u32, replaces: &str, size: &str, node: &str) -> Command {
    Command::KeepPlace(Box::new(PlaceSpec {
        node: Some(node.into()),
        ..spec(instance, replaces, size)
    }))
}

fn drop_all() -> Command {
    Command::DropPlaces { partition: "".into(), application: "web".into(), instance: None }
}

fn place(sim: &Sim, instance: u32) -> Option<PlaceView> {
    sim.engine.places("", &"web".into(), &[instance]).pop().flatten()
}

fn kept_on(sim: &Sim, instance: u32) -> String {
    place(sim, instance).unwrap().node.unwrap_or_default().into()
}

/// Instance 0 has 2 cores of n1.
fn running(queues: &[&str], nodes: &[&str]) -> Sim {
    let mut sim = Sim::new(queues, nodes);
    sim.send(app("web", "web")).send(app("batch", "batch"));
    sim.send(instance(0, "web/old", "2").on("n1")).forget();
    sim
}

fn backlog(sim: &mut Sim) -> &mut Sim {
    sim.many(20, ask("batch", "1").priority(1000)).forget()
}

#[test]
fn without_a_place_the_backlog_takes_the_room() {
    let mut sim = running(&["web", "batch"], &["2"]);
    backlog(&mut sim).send(stop("web/old")).send(instance(0, "web/new", "2"));
    assert_eq!(sim.placed(), "batch/1 batch/2");
}

#[test]
fn a_place_goes_to_the_new_key_and_to_no_priority() {
    let mut sim = running(&["web", "batch"], &["2", "2"]);
    backlog(&mut sim).send(keep(0, "web/old", "2"));
    assert_eq!(kept_on(&sim, 0), "n1");
    assert_eq!(sim.send(stop("web/old")).advance(600).placed(), "");
    assert_eq!(sim.why("batch"), ReasonKind::HeldForOthers);
    assert_eq!(sim.application("web").state, ApplicationState::Running);
    assert_eq!(sim.send(instance(1, "web/other", "2")).send(ask("web/plain", "1")).placed(), "");
    assert_eq!(sim.send(instance(0, "web/new", "2")).placed(), "web/new");
    assert_eq!(sim.node_of("web/new"), "n1");
}

#[test]
fn the_replacement_stays_on_its_node_though_an_emptier_one_is_free() {
    let mut sim = running(&["web", "batch"], &["3", "64"]);
    sim.send(ask("batch/near", "0.5").on("n1")).send(keep(0, "web/old", "2.5"));
    sim.tell(instance(0, "web/new", "2.5")).send(stop("web/old"));
    assert_eq!(sim.node_of("web/new"), "n1");
}

#[test]
fn quota_is_kept_in_queues_and_limits() {
    for queues in
        [["team max:2", "team.web", "team.batch"], ["team user[*]:2", "team.web", "team.batch"]]
    {
        let mut sim = Sim::new(&queues, &["8", "8"]);
        sim.send(app("web", "team.web"))
            .send(app("batch", "team.batch"))
            .send(instance(0, "web/old", "2"));
        backlog(&mut sim).send(keep(0, "web/old", "2")).send(stop("web/old")).reload(&queues);
        assert_eq!(sim.placed(), "");
        assert_eq!(sim.send(instance(0, "web/new", "2")).placed(), "web/new");
    }
}

#[test]
fn the_slot_under_max_applications_is_kept() {
    let mut sim = Sim::new(&["web apps:1"], &["8"]);
    sim.send(app("web", "web"))
        .send(instance(0, "web/old", "2"))
        .submit("next", "web", 1, "1")
        .forget();
    assert_eq!(sim.send(keep(0, "web/old", "2")).send(stop("web/old")).advance(60).placed(), "");
    assert_eq!(sim.send(instance(0, "web/new", "2")).placed(), "web/new");
}

#[test]
fn a_larger_replacement_waits_and_says_why() {
    let mut sim = running(&["web", "batch"], &["4"]);
    sim.many(2, ask("batch", "1")).send(keep(0, "web/old", "3"));
    assert_eq!(kept_on(&sim, 0), "");
    for name in ["web", "web/old"] {
        let reason = sim.explain(name).reason;
        assert_eq!((reason.kind, reason.more_nodes_would_help), (ReasonKind::NoPlace, true));
        assert!(reason.summary.starts_with("instance 0 keeps running on n1"), "{}", reason.summary);
    }
    assert!(sim.application("web").message.contains("needs vcore=3"));
    // Of equal priorities, the place goes first.
    sim.send(ask("batch", "1")).forget().send(stop("batch/1"));
    assert_eq!((kept_on(&sim, 0), sim.placed()), ("n1".into(), "".into()));
    assert_eq!(sim.send(stop("web/old")).send(instance(0, "web/new", "3")).placed(), "web/new");
}

#[test]
fn more_room_goes_to_higher_priority_first() {
    let mut sim = running(&["web", "batch"], &["4"]);
    sim.many(3, ask("batch", "1").priority(5)).send(keep(0, "web/old", "3")).forget();
    assert_eq!(
        (sim.send(stop("batch/1")).placed(), kept_on(&sim, 0)),
        ("batch/3".into(), "".into())
    );
    assert_eq!(kept_on(sim.send(stop("batch/2")), 0), "n1");
}

#[test]
fn a_larger_replacement_needs_only_the_difference_of_quota() {
    let mut sim = running(&["web max:3", "batch"], &["2", "8"]);
    assert_eq!(kept_on(sim.send(keep(0, "web/old", "4")), 0), "");
    let reason = sim.explain("web").reason;
    assert_eq!((reason.queue.unwrap(), reason.shortfall.unwrap().left), ("root.web".into(), 3000));

    assert_eq!(kept_on(sim.send(keep(0, "web/old", "3")), 0), "n2");
    backlog(&mut sim).send(stop("web/old")).send(instance(0, "web/new", "3"));
    assert_eq!((sim.node_of("web/new"), sim.running("batch")), ("n2".into(), 7));
}

#[test]
fn a_smaller_replacement_leaves_room_for_the_way_back() {
    let mut sim = running(&["web", "batch"], &["2"]);
    backlog(&mut sim).send(keep(0, "web/old", "1")).send(stop("web/old"));
    assert_eq!(sim.send(instance(0, "web/new", "1")).placed(), "web/new");
    sim.send(keep(0, "web/new", "2")).send(stop("web/new"));
    assert_eq!(sim.send(instance(0, "web/back", "2")).placed(), "web/back");
    sim.send(keep(0, "web/back", "1"))
        .send(stop("web/back"))
        .send(instance(0, "web/last", "1"))
        .forget();
    assert_eq!(sim.send(drop_all()).placed(), "batch/1");
}

#[test]
fn a_place_ends_after_its_time() {
    let mut sim = running(&["web", "batch"], &["2"]);
    backlog(&mut sim).send(keep(0, "web/old", "")).send(stop("web/old"));
    assert_eq!(sim.advance(899).placed(), "");
    assert_eq!(sim.advance(2).placed(), "batch/1 batch/2");
    assert_eq!((sim.events(EventKind::PlaceExpired).len(), place(&sim, 0)), (1, None));
    assert_eq!(sim.application("web").state, ApplicationState::Completing);
}

#[test]
fn nobody_preempts_an_instance_in_its_place() {
    let mut sim = running(&["web", "batch guaranteed:2"], &["2"]);
    sim.send(keep(0, "web/old", "2")).send(ask("batch", "2").priority(1000).preempts());
    sim.send(ask("batch/pinned", "2").priority(1000).requires("n1"));
    assert_eq!(sim.advance(120).released(), "");
    sim.send(stop("web/old")).advance(120).send(instance(0, "web/new", "2"));
    assert_eq!(sim.placed(), "web/new");
    assert_eq!(sim.forget().send(drop_all()).advance(5).released(), "web/new:Preempted");
}

#[test]
fn a_reservation_on_the_node_does_not_take_the_place() {
    let mut sim = running(&["web", "batch reservation.delay:1s"], &["4"]);
    sim.send(ask("batch/small", "1")).send(ask("batch/large", "4").priority(9)).advance(5);
    sim.send(ask("batch/overtaker", "1"));
    assert_eq!(sim.events(EventKind::Reserved).len(), 1);
    sim.send(keep(0, "web/old", "2")).send(stop("web/old")).send(stop("batch/small")).forget();
    assert_eq!(sim.send(instance(0, "web/new", "2")).placed(), "web/new");
}

#[test]
fn a_restored_place_holds_before_its_application_is_known() {
    let mut sim = Sim::new(&["web", "batch"], &[]);
    sim.send(restore(0, "web/old", "2", "n1")).send(node("n1", "3")).send(app("batch", "batch"));
    assert_eq!(backlog(&mut sim).running("batch"), 1);
    assert_eq!(sim.send(app("web", "web").min("2")).placed(), "");
    assert_eq!(sim.send(instance(0, "web/new", "2")).placed(), "web/new");
}

#[test]
fn an_instance_leaves_a_drained_node_and_survives_a_lost_one() {
    let mut sim = running(&["web", "batch"], &["2", "2"]);
    sim.send(change_node("n1", NodeAction::Drain)).send(keep(0, "web/old", "2"));
    assert_eq!(kept_on(&sim, 0), "n2");
    sim.send(stop("web/old"))
        .send(change_node("n2", NodeAction::Remove))
        .send(instance(0, "web/new", "2"));
    assert_eq!(sim.node_of("web/new"), "");
    assert_eq!(sim.send(node("n3", "2")).node_of("web/new"), "n3");
}

#[test]
fn a_replacement_with_other_constraints_takes_its_place_along() {
    let mut sim = running(&["web max:2", "batch"], &["2", "2"]);
    sim.send(keep(0, "web/old", "2"))
        .send(stop("web/old"))
        .send(instance(0, "web/new", "2").pinned("n2"));
    assert_eq!((sim.node_of("web/new"), kept_on(&sim, 0)), ("n2".into(), "n2".into()));
    assert_eq!(sim.send(ask("batch", "2")).nodes_of("batch"), "n1");
}

#[test]
fn an_instance_does_not_conflict_with_itself() {
    let wary = |key| {
        instance(0, key, "2").port(80, "TCP", "").labels("app=web").away_from("app=web", HOST)
    };
    let mut sim = Sim::new(&["web"], &["4"]);
    sim.send(app("web", "web")).send(wary("web/old")).send(keep(0, "web/old", "3"));
    assert_eq!(kept_on(&sim, 0), "n1");
    assert_eq!(sim.send(stop("web/old")).forget().send(wary("web/new")).placed(), "web/new");
}

/// The audit runs after every command, and nothing may be overfilled or left behind.
#[test]
fn random_histories_keep_the_books() {
    let queues =
        ["team max:9 user[*]:8", "team.web", "team.batch guaranteed:3 reservation.delay:1s"];
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut sim = Sim::new(&queues, &["4", "4", "3"]);
        let mut keys: Vec<String> = Vec::new();
        for step in 0..150 {
            let (number, size) = (random.u32(0..4), ["1", "2", "3"][random.usize(0..3)]);
            let (name, some_key) = (
                format!("n{}", random.u32(1..4)),
                random.choice(&keys).cloned().unwrap_or_default(),
            );
            let command: Command = match random.u32(0..24) {
                0..=3 => keep(number, &some_key, size),
                4 => restore(number, &some_key, size, &name),
                5..=8 => instance(number, &format!("web/{step}"), size).preemptible().into(),
                9..=11 => ask(&format!("batch/{step}"), size)
                    .priority(random.i32(-1..2))
                    .preempts()
                    .into(),
                12..=16 => stop(&some_key),
                17 => change_node(
                    &name,
                    [NodeAction::Drain, NodeAction::Undrain, NodeAction::Remove]
                        [random.usize(0..3)],
                )
                .into(),
                18 => node(&name, "4").into(),
                19 => Command::DropPlaces {
                    partition: "".into(),
                    application: "web".into(),
                    instance: Some(number),
                },
                20 => Command::Reconfigure(config(&queues)),
                21 if random.u8(0..4) == 0 => remove_app("web"),
                _ => {
                    sim.tell(app("web", "team.web"))
                        .tell(app("batch", "team.batch"))
                        .confirm()
                        .advance(random.u64(0..200));
                    continue;
                }
            };
            if let Command::Ask(spec) = &command {
                keys.push(spec.key.to_string());
            }
            if random.bool() {
                sim.send(command)
            } else {
                sim.tell(command)
            };
            for node in sim.engine.nodes("", PageRequest::ALL).unwrap().items {
                assert!(node.allocated.get("vcore") <= node.capacity.get("vcore"), "seed {seed}");
            }
            assert!(
                sim.queue("root.team").unwrap().allocated.get("vcore") <= Some(8000),
                "seed {seed}"
            );
        }
        sim.send(remove_app("web")).send(remove_app("batch")).advance(1000);
        assert_eq!(sim.engine.live_records(), 0, "seed {seed}");
    }
}

#[test]
fn on_hold_an_instance_is_replaced_in_its_place_and_nowhere_else() {
    let mut sim = running(&["web", "batch"], &["2", "2"]);
    sim.act(Action::Hold, "web").send(keep(0, "web/old", "2")).send(stop("web/old"));
    assert_eq!(sim.send(instance(0, "web/new", "2")).placed(), "web/new");
    sim.send(keep(0, "web/new", "2")).send(stop("web/new"));
    sim.send(change_node("n1", NodeAction::Remove));
    assert_eq!(sim.send(instance(0, "web/newer", "2")).placed(), "");
    assert_eq!(sim.why("web"), ReasonKind::Held);
    assert_eq!(sim.act(Action::Release, "web").placed(), "web/newer");
}
