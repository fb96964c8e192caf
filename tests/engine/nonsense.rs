//! Commands that no sane shim sends. The engine must not panic, lose count or spin.

use std::time::Duration;

use allot::engine::*;
use allot::resource::Quantities;

use crate::harness::*;
use crate::model::random::Dice;

const APPS: [&str; 4] = ["x", "y", "z", ""];
const KEYS: [&str; 7] = ["1", "2", "3", "4", "5", "6", ""];
const INSTANCES: [u32; 3] = [0, 1, u32::MAX];
const NODES: [&str; 4] = ["n1", "n2", "n3", ""];

const EAGER: &str =
    "root preemption.delay:1s preemption.priority:enabled quota.preemption.delay:1s";
const PARTITION: &str = "partition create:true preemption.quotapreemptionenabled:true";
const CONFIGS: [&[&str]; 5] = [
    &[PARTITION, EAGER, "a guaranteed:2", "b guaranteed:2 max:4 user[*]:3"],
    &[PARTITION, EAGER, "a.a max:1", "b max:vcore=9223372036854775807m overcommit-factor:1000"],
    &[PARTITION, "root template.max:2 template.apps:1 template.guaranteed:1", "b apps:1"],
    &[PARTITION, "a priority.offset:-2147483648 application.sort.policy:fair", "b.a max:gpu=0"],
    &["partition name:other", "a", "b"],
];

fn quantities(dice: &mut Dice) -> Quantities {
    let amounts = (0..dice.pick(&[0, 1, 1, 1, 1, 1, 1, 2, 3])).map(|_| {
        let name = dice.pick(&["vcore", "vcore", "vcore", "vcore", "memory", "gpu", ""]);
        let odd = dice.pick(&[0, -1, 1, i64::MAX, i64::MAX, i64::MAX / 2, i64::MIN]);
        (name, if dice.chance(15) { odd } else { dice.pick(&[1_000, 1_000, 2_000, 4_000]) })
    });
    amounts.collect()
}

fn duration(dice: &mut Dice) -> Option<Duration> {
    let spans = [Duration::ZERO, Duration::from_secs(5), Duration::from_secs(90), Duration::MAX];
    dice.chance(30).then(|| dice.pick(&spans))
}

fn partition(dice: &mut Dice) -> &'static str {
    if dice.chance(90) { "" } else { dice.pick(&["default", "other", "mars"]) }
}

fn any_node(dice: &mut Dice) -> Command {
    use NodeAction::*;
    let id = dice.pick(&NODES);
    let action =
        dice.pick(&[Create, Create, CreateDrained, Update, Drain, Undrain, Undrain, Remove]);
    let mut node = dice.node(id).action(action).partition(partition(dice));
    if dice.chance(40) {
        node.0.capacity = dice.chance(80).then(|| quantities(dice));
    }
    node.into()
}

fn any_app(dice: &mut Dice) -> Command {
    let queue = dice.pick(&[
        "a",
        "a",
        "b",
        "b",
        "a.a",
        "b.a",
        "new",
        "new.deep",
        "A",
        "",
        "..",
        "@recovery@",
    ]);
    let mut app = app(dice.pick(&APPS), queue).partition(partition(dice));
    if dice.chance(40) {
        app.0.placeholder_ask = quantities(dice);
    }
    if dice.chance(30) {
        app.0.min_resources = quantities(dice);
    }
    if dice.chance(20) {
        app = app.within(dice.pick(&["zone", HOST, ""]), dice.chance(50));
    }
    if dice.chance(30) {
        let (key, value) = dice.pick(&[
            ("application.create.force", "true"),
            ("yunikorn.apache.org/creationTime", "0"),
            ("yunikorn.apache.org/creationTime", "18446744073709551615"),
            ("namespace.resourcequota", r#"{"resources":{"vcore":{"value":1}}}"#),
            (
                "namespace.resourceguaranteed",
                r#"{"resources":{"vcore":{"value":9223372036854775807}}}"#,
            ),
            ("namespace.resourcemaxapps", "1"),
        ]);
        app = app.tag(key, value);
    }
    (app.0.gang_timeout, app.0.max_run_time) = (duration(dice), duration(dice));
    app.0.hard_gang = dice.chance(50);
    app.into()
}

fn any_ask(dice: &mut Dice) -> Command {
    let spec = AskSpec {
        key: dice.pick(&KEYS).into(),
        application: dice.pick(&APPS).into(),
        partition: partition(dice).into(),
        resources: quantities(dice),
        priority: dice.pick(&[0, 0, 1, i32::MIN, i32::MAX]),
        node: dice.chance(20).then(|| dice.pick(&NODES).into()),
        created: dice.chance(10).then(|| Time(dice.pick(&[0, u64::MAX]))),
        started: dice.chance(10).then(|| Time(dice.pick(&[0, u64::MAX]))),
        foreign: dice.chance(8),
        flags: AskFlags {
            placeholder: dice.chance(30),
            allow_preempt_other: dice.chance(70),
            ..AskFlags::default()
        },
        details: None,
        devices: (0..dice.pick(&[0, 0, 1, 3]))
            .map(|_| dice.pick(&["0", "1", "gone", ""]).into())
            .collect(),
    };
    let ask = dice.constrain(Ask(spec)).member(dice.pick(&["", "w", "w", "v"]));
    match dice.rng.u32(..20) {
        0 => ask.spreads(Spread {
            max_skew: dice.pick(&[0, u32::MAX]),
            min_domains: u32::MAX,
            ..spread("=", "")
        }),
        1 => {
            ask.prefers("zone=a", i32::MAX).prefers("zone=a", i32::MAX).prefers("zone=b", i32::MIN)
        }
        2 => ask.budget("b").budget("b").budget(""),
        12 => ask.details(|it| it.group_minimum = Some(dice.pick(&[0, 1, u32::MAX]))),
        3 => ask.requires(dice.pick(&NODES)),
        4..12 => ask.details(|it| it.instance = Some(dice.pick(&INSTANCES))),
        _ => ask,
    }
    .into()
}

fn any_place(dice: &mut Dice) -> Command {
    let (partition, application) = (partition(dice).into(), dice.pick(&APPS).into());
    let instance = dice.pick(&INSTANCES);
    if dice.chance(20) {
        let instance = dice.chance(70).then_some(instance);
        return Command::DropPlaces { partition, application, instance };
    }
    Command::KeepPlace(Box::new(PlaceSpec {
        partition,
        application,
        instance,
        replaces: dice.pick(&KEYS).into(),
        resources: quantities(dice),
        node: dice.chance(30).then(|| dice.pick(&NODES).into()),
        keep_for: duration(dice).unwrap_or(Duration::from_secs(60)),
    }))
}

fn any_release(dice: &mut Dice) -> Release {
    use Termination::*;
    Release {
        partition: partition(dice).into(),
        application: dice.pick(&APPS).into(),
        key: dice.pick(&KEYS).into(),
        termination: dice.pick(&[
            Stopped,
            Timeout,
            Preempted,
            PlaceholderReplaced,
            SchedulingFailed,
        ]),
        message: "".into(),
    }
}

fn any_command(dice: &mut Dice) -> Command {
    match dice.rng.u32(..100) {
        0..12 => any_node(dice),
        12..24 => any_app(dice),
        24..27 => Command::RemoveApplication {
            partition: partition(dice).into(),
            id: dice.pick(&APPS).into(),
        },
        27..67 => any_ask(dice),
        67..72 => any_place(dice),
        72..88 => Command::Release(any_release(dice)),
        88..92 => Command::RefuseRelease(any_release(dice)),
        92 => budget(dice.pick(&["b", ""]), dice.pick(&[None, Some(0), Some(1), Some(u32::MAX)])),
        93 => Command::ResendReleases,
        94 => Command::BeginRecovery,
        95..98 => Command::FinishRecovery,
        _ => Command::Reconfigure(config(dice.pick(&CONFIGS))),
    }
}

fn look_at_everything(engine: &mut Engine, now: Time) {
    for PartitionView { name, .. } in engine.partitions() {
        for queue in engine.queues(&name, PageRequest::ALL).unwrap().items {
            let totals = [queue.allocated, queue.pending, queue.releasing, queue.held];
            assert!(totals.iter().all(|total| total.iter().all(|(_, amount)| amount >= 0)));
        }
        for node in engine.nodes(&name, PageRequest::ALL).unwrap().items {
            engine.node(&name, &node.id).unwrap();
        }
        for app in engine.applications(&name, PageRequest::ALL).unwrap().items {
            for ask in engine.asks(&name, Some(&app.id), PageRequest::ALL).unwrap().items {
                engine.explain(now, &name, &app.id, Some(&ask.key)).unwrap();
            }
        }
        let beyond = PageRequest { from: usize::MAX, limit: usize::MAX };
        assert!(engine.asks(&name, None, beyond).unwrap().items.is_empty());
    }
}

#[test]
fn nonsense_never_panics_and_leaves_nothing_behind() {
    const STEPS: u64 = 400;
    Seeds { steps: 60_000 }.run(|seed| {
        let mut dice = Dice::new(seed, true);
        let (mut engine, mut now) = (Engine::new(config(CONFIGS[0])), START);
        for _ in 0..STEPS {
            let command = any_command(&mut dice);
            trace(now, || describe(&command));
            engine.handle(now, command);
            if dice.chance(60) {
                now = now + Duration::from_secs(dice.pick(&[0, 0, 0, 1, 3, 40]));
                let steps = dice.pick(&[1, 1_000, 100_000]);
                trace(now, || format!("schedule {steps}"));
                assert!(
                    (0..100_000 / steps).any(|_| !engine.schedule(now, steps)),
                    "it never rests"
                );
            }
            engine.take_decisions().for_each(|decision| trace(now, || format!("    {decision:?}")));
            assert_eq!(engine.audit(), [""; 0]);
            if dice.chance(10) {
                look_at_everything(&mut engine, now);
            }
        }
        for partition in ["default", "other"] {
            for id in APPS {
                let (application, instance) = (id.into(), None);
                engine.handle(
                    now,
                    Command::DropPlaces { partition: partition.into(), application, instance },
                );
                engine.handle(
                    now,
                    Command::RemoveApplication { partition: partition.into(), id: id.into() },
                );
            }
            for id in NODES {
                engine.handle(now, change_node(id, NodeAction::Remove).partition(partition).into());
            }
        }
        for name in ["b", ""] {
            engine.handle(now, budget(name, None));
        }
        engine.handle(now, Command::FinishRecovery);
        engine.schedule(now + Duration::from_secs(60), usize::MAX);
        assert_eq!((engine.live_records(), engine.audit()), (0, Vec::new()));
        STEPS
    });
}
