//! Random configurations and commands. Each history turns on its own mix of features.

use std::sync::Arc;

use allot::config::Config;
use allot::engine::{Command, LabelTest, NodeAction, Selector, Spread, TaintEffect};
use allot::resource::Name;
use fastrand::Rng;

use super::{Amounts, RESOURCES, World};
use crate::harness::*;

const UNITS: [i64; 3] = [1_000, 1 << 30, 1];
const ASKS_MAX: usize = 40;
const APPS_MAX: usize = 8;
const DRAWS: [(&str, &str, i32); 4] = [
    ("role=db", "zone", 2),
    ("role=db", HOST, -1),
    ("role=web", "zone", -1),
    ("role=web", HOST, 1),
];

pub struct Dice {
    pub rng: Rng,
    /// Draws moves, levels, preferences about peers and bounds on run times. `None` leaves them out.
    pub extras: Option<Rng>,
    /// Turns on reservations and preemption.
    contended: bool,
    /// Every queue that a configuration may have, parents first.
    tree: Vec<String>,
    admission_timeout: u32,
    /// How often each feature appears, in percent.
    quotas: u32,
    guarantees: u32,
    limits: u32,
    priorities: u32,
    minimums: u32,
    selectors: u32,
    neighbours: u32,
    shares: u32,
    /// A few sizes, so that asks share shapes and ties are common.
    sizes: Vec<Amounts>,
    serial: u32,
}

/// What the queues above allow, in whole units.
#[derive(Clone, Copy)]
struct Ceiling {
    max: [i64; 3],
    apps: Option<i64>,
    limit_cores: i64,
    limit_apps: Option<i64>,
}

fn amounts_text(amounts: [Option<i64>; 3]) -> String {
    let pairs = (0..3).filter_map(|index| {
        Some(format!("{}={}{}", RESOURCES[index], amounts[index]?, ["", "Gi", ""][index]))
    });
    pairs.collect::<Vec<_>>().join(",")
}

impl Dice {
    pub fn new(seed: u64, contended: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut often = || rng.choice([0, 0, 15, 50]).unwrap();
        let mut dice = Self {
            extras: Some(Rng::with_seed(!seed)).filter(|_| seed.is_multiple_of(2)),
            contended,
            tree: Vec::new(),
            admission_timeout: 5 + often(),
            quotas: often(),
            guarantees: often() + if contended { 45 } else { 0 },
            limits: often(),
            priorities: often(),
            minimums: often() * 2,
            selectors: often(),
            neighbours: often(),
            shares: often(),
            sizes: Vec::new(),
            serial: 0,
            rng,
        };
        dice.grow("root");
        dice.sizes = (0..dice.rng.usize(1..8)).map(|_| dice.fresh_size()).collect();
        dice
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.rng.u32(..100) < percent
    }

    pub fn extra<T: Copy>(&mut self, percent: u32, options: &[T]) -> Option<T> {
        let rng = self.extras.as_mut()?;
        (rng.u32(..100) < percent).then(|| options[rng.usize(..options.len())])
    }

    pub fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.rng.usize(..options.len())]
    }

    pub fn any<T>(&mut self, options: impl Iterator<Item = T>) -> Option<T> {
        self.rng.choice(options.collect::<Vec<_>>())
    }

    pub fn name(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}{}", self.serial)
    }

    fn grow(&mut self, path: &str) {
        self.tree.push(path.to_owned());
        let children = match path.split('.').count() {
            1 => self.rng.usize(1..=3),
            2 | 3 if self.chance(30) => self.rng.usize(1..=2),
            _ => 0,
        };
        ["c", "a", "b"][..children].iter().for_each(|name| self.grow(&format!("{path}.{name}")));
    }

    pub fn config(&mut self) -> Arc<Config> {
        let mut rows = vec![format!(
            "partition nodesortpolicy.type:{} {} preemption.enabled:{} \
             preemption.quotapreemptionenabled:{}",
            self.pick(&["fair", "binpacking"]),
            self.pick(&["", "", "weights:vcore=3,memory=1", "weights:gpu=2,vcore=0.5"]),
            self.contended && self.chance(90),
            self.contended && self.chance(50),
        )];
        let ceiling = Ceiling { max: [16, 32, 4], apps: None, limit_cores: 12, limit_apps: None };
        self.queue_rows("root", ceiling, &mut [20, 40, 4], &mut rows);
        config(&rows)
    }

    /// Valid by construction: `budget` is what is left for guarantees.
    fn queue_rows(
        &mut self,
        path: &str,
        mut ceiling: Ceiling,
        budget: &mut [i64; 3],
        rows: &mut Vec<String>,
    ) {
        let mut row = vec![path.to_owned()];
        let (mut max, mut guaranteed) = ([None; 3], [None; 3]);
        let mut below = *budget;
        for index in (0..3).filter(|_| path != "root") {
            let rarity = if index == 0 { 1 } else { 3 };
            if self.chance(self.quotas / rarity) {
                ceiling.max[index] = self.rng.i64(ceiling.max[index] / 4..=ceiling.max[index]);
                max[index] = Some(ceiling.max[index]);
            }
            below[index] = below[index].min(ceiling.max[index]);
            if below[index] > 0 && self.chance(self.guarantees / rarity) {
                below[index] = self.rng.i64(1..=below[index].min(10));
                guaranteed[index] = Some(below[index]);
            }
        }
        for (key, amounts) in [("max", max), ("guaranteed", guaranteed)] {
            row.extend((amounts != [None; 3]).then(|| format!("{key}:{}", amounts_text(amounts))));
        }
        if ceiling.apps.is_some() || self.chance(self.limits / 3) {
            ceiling.apps = Some(self.rng.i64(1..=ceiling.apps.unwrap_or(4)));
            row.extend(ceiling.apps.map(|apps| format!("apps:{apps}")));
        }
        row.extend(self.limit_settings(&mut ceiling));
        row.extend(self.properties(path == "root"));
        rows.push(row.join(" "));

        let offered = below;
        let is_child = |other: &&String| other.rsplit_once('.').is_some_and(|it| it.0 == path);
        let children: Vec<_> = self.tree.iter().filter(is_child).cloned().collect();
        for (index, child) in children.iter().enumerate() {
            if index == 0 || self.chance(90) {
                self.queue_rows(child, ceiling, &mut below, rows);
            }
        }
        for index in 0..3 {
            budget[index] -= guaranteed[index].unwrap_or(offered[index] - below[index]);
        }
    }

    fn limit_settings(&mut self, ceiling: &mut Ceiling) -> Vec<String> {
        let above = *ceiling;
        let most_cores = above.limit_cores.min(above.max[0]);
        let most_apps = above.limit_apps.unwrap_or(3).min(above.apps.unwrap_or(3));
        if most_cores == 0 || !self.chance(self.limits) {
            return Vec::new();
        }
        let names: &[&str] = self.pick(&[
            &["user[*]"][..],
            &["user[ann]"],
            &["user[ann]", "user[*]"],
            &["group[ml]", "group[ops]"],
            &["user[raj]", "group[ops]", "group[*]"],
        ]);
        let settings = names.iter().map(|name| {
            let cores = self.rng.i64((most_cores + 2) / 3..=most_cores);
            ceiling.limit_cores = ceiling.limit_cores.min(cores);
            if above.limit_apps.is_none() && !self.chance(30) {
                return format!("{name}:{cores}");
            }
            let apps = self.rng.i64(1..=most_apps);
            ceiling.limit_apps = Some(ceiling.limit_apps.unwrap_or(apps).min(apps));
            format!("{name}:vcore={cores},apps={apps}")
        });
        settings.collect()
    }

    fn properties(&mut self, is_root: bool) -> Vec<String> {
        let mut choices: Vec<(u32, &str, &[&str])> = vec![
            (25, "application.sort.policy", &["fifo", "fair"]),
            (20, "application.sort.priority", &["enabled", "disabled"]),
            (self.priorities, "priority.offset", &["-2", "-1", "1", "2", "2147483647"]),
            (self.priorities / 2, "priority.policy", &["fence"]),
            (25, "overcommit-factor", &["1", "1.5", "off"]),
            (10, "overcommit-factor.memory", &["1.25", "off"]),
        ];
        let always_on_root = if is_root { 100 } else { 0 };
        if self.contended {
            choices.extend::<[(u32, &str, &[&str]); 9]>([
                (always_on_root + 10, "preemption.delay", &["500ms", "2s", "10s"]),
                (10, "preemption.policy", &["fence", "disabled"]),
                (30, "preemption.priority", &["enabled", "everywhere"]),
                (self.shares, "share.weight", &["0.5", "2", "3"]),
                (self.shares, "share.reclaim", &["enabled"]),
                (self.shares / 2, "share.halflife", &["1m", "1h"]),
                (10, "preemption.min.runtime", &["5s", "20s"]),
                (30, "quota.preemption.delay", &["1s", "10s"]),
                (15, "reservation.delay", &["off", "1s", "10s"]),
            ]);
        } else {
            choices.push((always_on_root, "reservation.delay", &["off"]));
            // An ask that requires a node ignores the partition's switch.
            choices.push((always_on_root, "preemption.min.runtime", &["1000h"]));
        }
        choices.retain(|(percent, ..)| self.chance(*percent));
        let timeout = is_root.then(|| format!("admission.timeout:{}s", self.admission_timeout));
        let chosen = choices.iter().map(|(_, key, values)| format!("{key}:{}", self.pick(values)));
        let mut properties: Vec<String> = chosen.chain(timeout).collect();
        if is_root && self.contended {
            let moves = self.extra(60, &["moves.per.hour:3", "moves.per.hour:100"]);
            let levels = self.extra(50, &["topology.levels:zone,gen", "topology.levels:gen,zone"]);
            properties.extend(moves.into_iter().chain(levels).map(String::from));
        }
        properties
    }

    fn fresh_size(&mut self) -> Amounts {
        let cores = self.pick(&[0, 500, 1_000, 1_000, 1_000, 2_000, 2_000, 3_000, 4_000, 7_000]);
        let memory = self.pick(&[0, 0, 1, 2, 6]).max(i64::from(cores == 0));
        Amounts([cores, memory * UNITS[1], self.pick(&[0, 0, 0, 0, 0, 1, 2])])
    }

    pub fn size(&mut self) -> Amounts {
        if self.chance(10) { self.fresh_size() } else { *self.rng.choice(&self.sizes).unwrap() }
    }

    pub fn node(&mut self, id: &str) -> Node {
        let capacity = [
            Some(self.pick(&[2, 4, 4, 8])),
            Some(self.pick(&[8, 16])),
            self.pick(&[None, Some(2)]),
        ];
        let zone = self.pick(&["zone=a", "zone=a", "zone=b", "zone=b", "zone=c", ""]);
        let mut node = node(id, &amounts_text(capacity)).labels(zone);
        node = node.labels(self.pick(&["gen=1", "gen=2", "gen=3", "gen=new", ""]));
        while self.chance(self.selectors / 2) {
            node = node.taint(self.pick(&["old", "spot"]), self.pick(&["", "yes"]), self.effect());
        }
        node
    }

    fn effect(&mut self) -> TaintEffect {
        self.pick(&[TaintEffect::NoSchedule, TaintEffect::PreferNoSchedule, TaintEffect::NoExecute])
    }

    fn node_id(&mut self) -> &'static str {
        self.pick(&["n1", "n2", "n3", "n4", "n10"])
    }

    /// Creates, changes or removes one of five nodes.
    pub fn node_command(&mut self, world: &World) -> Command {
        use NodeAction::*;
        let id = self.node_id();
        if !world.nodes.contains_key(id) {
            return self
                .node(id)
                .action(self.pick(&[Create, Create, Create, CreateDrained]))
                .into();
        }
        match self.pick(&[Update, Update, Drain, Undrain, Undrain, Undrain, Remove]) {
            Update => {
                let mut node = self.node(id).action(Update);
                node.0.capacity.take_if(|_| self.chance(30));
                node.0.traits.take_if(|_| self.chance(30));
                node.into()
            }
            action => change_node(id, action).into(),
        }
    }

    /// `None` when there are enough applications.
    pub fn app(&mut self, world: &World) -> Option<App> {
        let leaves = world.queues.iter().filter(|queue| !queue.draining && !queue.config.is_parent);
        let leaf = self.any(leaves).filter(|_| world.apps.len() < APPS_MAX)?;
        let (user, groups) = self.pick(&[
            ("ann", &["ops"][..]),
            ("raj", &["ops", "ml"]),
            ("kim", &["web"]),
            ("lee", &["ml"]),
        ]);
        let mut app = app(&self.name("app"), &leaf.config.path["root.".len()..]).user(user, groups);
        if self.chance(self.minimums) {
            app.0.min_resources = self.size().times(self.rng.i64(1..=4)).quantities();
        }
        Some(app)
    }

    /// A new ask, with no constraints yet. `None` when there are enough.
    pub fn bare_ask(&mut self, world: &World, application: &str) -> Option<Ask> {
        let mut ask = ask(&self.name(&format!("{application}/")), "");
        ask.0.resources = self.size().quantities();
        if self.chance(self.priorities) {
            ask = ask.priority(self.pick(&[-1, 1, 1, 2, 3, i32::MAX - 1]));
        }
        if self.chance(10) {
            ask = ask.created(world.now.0 / 1_000_000_000 + self.rng.u64(..70) - 60);
        }
        if self.contended {
            ask.0.flags.allow_preempt_other = self.chance(80);
            ask.0.flags.allow_preempt_self = self.chance(70);
            ask.0.flags.originator = self.chance(10);
        }
        (world.asks.len() < ASKS_MAX).then_some(ask)
    }

    pub fn constrain(&mut self, mut ask: Ask) -> Ask {
        if self.chance(self.selectors) {
            ask = self.with_node_constraint(ask);
        }
        if self.chance(self.selectors) {
            let (value, effect) = (self.pick(&[None, Some("yes")]), self.effect());
            ask = ask.tolerates(
                self.pick(&["", "old", "spot"]),
                value,
                self.pick(&[None, Some(effect)]),
            );
        }
        if self.chance(self.neighbours * 2) {
            ask = ask.labels(self.role());
        }
        for _ in 0..2 {
            if self.chance(self.neighbours / 2) {
                ask = self.with_neighbour_constraint(ask);
            }
        }
        if let Some((role, key, weight)) = self.extra(self.neighbours, &DRAWS) {
            ask = ask.drawn_to(role, key, weight);
        }
        if let Some(seconds) = self.extra(10, &[2, 20, 100]) {
            ask = ask.should_end_within(seconds);
        }
        ask
    }

    fn role(&mut self) -> &'static str {
        self.pick(&["role=db", "role=web"])
    }

    fn with_node_constraint(&mut self, ask: Ask) -> Ask {
        let zones = || vec![Name::from("a"), "c".into()];
        let terms = [
            term("zone", LabelTest::In(zones())),
            term("zone", LabelTest::NotIn(zones())),
            term("gen", LabelTest::Exists),
            term("gen", LabelTest::DoesNotExist),
            term("gen", LabelTest::GreaterThan(1)),
            term("gen", LabelTest::LessThan(3)),
            term(HOST, LabelTest::NotIn(vec![self.node_id().into()])),
            term(HOST, LabelTest::In(vec![self.node_id().into()])),
        ];
        match self.rng.u32(..6) {
            0 => ask.requires(self.node_id()),
            1 => ask.pinned(self.node_id()),
            2 => ask
                .prefers("zone=b", self.rng.i32(-1..3))
                .prefers(self.pick(&["gen=2", "kubernetes.io/hostname=n2"]), 1),
            _ => {
                let count = self.rng.usize(1..=2);
                let mut any_of = self.rng.choose_multiple(terms.clone(), count);
                if self.chance(30) {
                    any_of[0].all_of.extend(self.rng.choice(terms).unwrap().all_of);
                }
                ask.constrained(|it| it.node_selector = Some(Selector { any_of }))
            }
        }
    }

    fn with_neighbour_constraint(&mut self, ask: Ask) -> Ask {
        let (role, key) = (self.role(), self.pick(&["zone", HOST]));
        match self.rng.u32(..4) {
            0 => ask.port(
                80,
                self.pick(&["TCP", "TCP", "UDP"]),
                self.pick(&["", "10.0.0.1", "10.0.0.2"]),
            ),
            1 => ask.near(role, key),
            2 => ask.away_from(role, key),
            _ => ask.spreads(Spread {
                max_skew: self.rng.u32(1..=2),
                min_domains: self.pick(&[0, 0, 3]),
                ignore_node_selector: self.chance(30),
                honor_taints: self.chance(30),
                ..spread(role, key)
            }),
        }
    }

    /// What a shim may say at any moment about plain work and nodes. It may be nothing.
    pub fn commands(&mut self, world: &World) -> Vec<Command> {
        self.try_commands(world).unwrap_or_default()
    }

    fn try_commands(&mut self, world: &World) -> Option<Vec<Command>> {
        let one = |command: Command| Some(vec![command]);
        match self.rng.u32(..100) {
            0..14 => one(self.app(world)?.into()),
            14..48 => {
                let application = self.any(world.apps.keys())?;
                let ask = self.bare_ask(world, application)?;
                let ask = self.constrain(ask);
                let copies = (0..self.pick(&[1, 1, 2, 4])).map(|_| {
                    let key = self.name(&format!("{application}/"));
                    ask.clone().with(|it| it.key = key.into()).into()
                });
                Some(copies.collect())
            }
            48..52 => {
                let (application, node) =
                    (self.any(world.apps.keys())?, self.any(world.nodes.keys())?);
                let mut ask = self.bare_ask(world, application)?.on(node);
                if self.chance(50) {
                    ask.0 = allot::engine::AskSpec {
                        resources: ask.0.resources,
                        ..foreign(&self.name("foreign"), "", node).0
                    };
                }
                one(self.constrain(ask).into())
            }
            52..60 => one(self.resend(world)?.into()),
            60..76 => one(stop(&self.any(world.placed())?.spec.key)),
            76..81 => one(stop(&self.any(world.pending())?.spec.key)),
            81..82 => one(stop(&format!("{}/", self.any(world.apps.keys())?))),
            82..87 => one(remove_app(self.any(world.apps.keys())?)),
            87..88 => one(App((*self.any(world.apps.values())?.spec).clone()).into()),
            88..98 => one(self.node_command(world)),
            _ => one(Command::Reconfigure(self.config())),
        }
    }

    /// A known ask again: unchanged, resized, with other constraints, or bound by the shim.
    fn resend(&mut self, world: &World) -> Option<Ask> {
        let known = self.any(world.asks.iter())?;
        let mut ask = Ask(known.spec.clone());
        ask.0.node = known.node.clone().filter(|_| known.spec.foreign || self.chance(70));
        match self.rng.u32(..5) {
            _ if !known.details().task_group.is_empty() => {}
            0 | 1 => ask.0.resources = self.size().quantities(),
            2 => ask = self.constrain(ask.with(|it| it.details = None)),
            3 if known.node.is_none() => ask = ask.on(self.any(world.nodes.keys())?),
            _ => {}
        }
        Some(ask)
    }
}
