//! Large work starts in bounded time under an endless stream of small work, whatever the mix.

use std::collections::BTreeSet;
use std::time::Duration;

use allot::engine::*;
use allot::resource::Name;
use fastrand::Rng;

use crate::harness::*;

const LEAVES: [&str; 5] = ["p.a", "p.b", "c", "d", "e"];
const CORES: usize = 4;
const TICK: u64 = 5;
const LONGEST_RUN: u64 = 40;
const DELAY: u64 = 2;

/// The bound of `docs/scheduling.md`, for work with nothing before it.
fn bound(typical_run: u64, longest_run: u64) -> u64 {
    DELAY + (8 * typical_run).max(2 * longest_run) + longest_run
}

/// What keeps the large work out, beside the room that small work takes.
#[derive(Clone, Copy, PartialEq)]
enum Clash {
    Nothing,
    HostPort,
    SmallShunsLarge,
    LargeShunsSmall,
}

impl Clash {
    fn of(self, ask: Ask, is_large: bool) -> Ask {
        match (self, is_large) {
            (Self::Nothing, _) => ask,
            (Self::HostPort, _) => ask.port(80, "TCP", ""),
            (Self::SmallShunsLarge, false) | (Self::LargeShunsSmall, true) => {
                ask.away_from("is=shunned", HOST)
            }
            _ => ask.labels("is=shunned"),
        }
    }
}

struct Stream {
    engine: Engine,
    rng: Rng,
    second: u64,
    /// The leaves that small work comes to.
    leaves: Vec<&'static str>,
    /// How many small asks wait in each of those. With 0, one comes only when none waits.
    backlog: usize,
    sizes: &'static [&'static str],
    /// Small asks join one old application in each leaf, or each brings its own.
    is_one_application: bool,
    has_minimums: bool,
    /// Each small application says that it runs for the longest run at most.
    declares: bool,
    shortest_run: u64,
    clash: Clash,
    waiting: BTreeSet<(&'static str, Name)>,
    ends: BTreeSet<(u64, Name)>,
    serial: u64,
    big_members_placed: usize,
    is_big_admitted: bool,
}

impl Stream {
    fn now(&self) -> Time {
        START + Duration::from_secs(self.second) + Duration::from_micros(self.serial)
    }

    fn tell(&mut self, command: impl Into<Command>) {
        let command = command.into();
        self.serial += 1;
        trace(self.now(), || describe(&command));
        self.engine.handle(self.now(), command);
    }

    fn settle(&mut self) {
        let now = self.now();
        assert!((0..100).any(|_| !self.engine.schedule(now, 1_000)), "it never comes to rest");
        for decision in self.engine.take_decisions() {
            trace(now, || format!("    {decision:?}"));
            match decision {
                Decision::Allocated(Allocation { application, waited, .. })
                    if application == "big" =>
                {
                    self.big_members_placed += usize::from(waited.is_some());
                }
                Decision::Allocated(Allocation { key, waited: Some(_), .. }) => {
                    self.waiting.retain(|(_, other)| *other != key);
                    self.ends
                        .insert((self.second + self.rng.u64(self.shortest_run..=LONGEST_RUN), key));
                }
                Decision::Event(event) if event.kind == EventKind::Admitted => {
                    self.is_big_admitted |= event.subject.application == "big";
                }
                Decision::ApplicationRejected { rejection, .. }
                | Decision::AskRejected { rejection, .. } => panic!("{rejection}"),
                _ => {}
            }
        }
    }

    fn top_up(&mut self) {
        for leaf in self.leaves.clone() {
            while self.waiting.iter().filter(|(at, _)| *at == leaf).count() <= self.backlog {
                let size = *self.rng.choice(self.sizes).unwrap();
                let mut id = leaf.to_owned();
                if !self.is_one_application {
                    id = format!("small{}", self.serial);
                    let small = app(&id, leaf).min(if self.has_minimums { size } else { "" });
                    self.tell(if self.declares {
                        small.runs_at_most(LONGEST_RUN + TICK)
                    } else {
                        small
                    });
                }
                let key = format!("{id}/{}", self.serial);
                let clash = if self.rng.u32(..3) == 0 { self.clash } else { Clash::Nothing };
                self.tell(clash.of(ask(&key, size), false));
                self.waiting.insert((leaf, key.into()));
            }
        }
    }

    fn tick(&mut self) {
        self.second += TICK;
        self.settle();
        while self.ends.first().is_some_and(|(end, _)| *end <= self.second) {
            let (_, key) = self.ends.pop_first().unwrap();
            self.tell(match self.is_one_application {
                true => stop(&key),
                false => remove_app(application_of(&key)),
            });
            self.settle();
        }
        self.top_up();
        self.settle();
    }
}

/// Returns how long the large work waited, its bound, and the number of commands.
fn wait_of_large_work(seed: u64) -> (u64, u64, u64) {
    let mut rng = Rng::with_seed(seed);
    let nodes = rng.usize(1..=4);
    let members = if rng.bool() { rng.usize(1..=nodes) } else { 1 };
    let (is_gang, is_fair) = (members > 1 || rng.u32(..4) == 0, rng.bool());
    let has_driver = !is_gang && nodes > 1 && rng.bool();
    let need = members * CORES + usize::from(has_driver);
    let cap = rng.choice(["", "", "", "max", "user[*]"]).unwrap();
    let mut rows = vec![
        format!("partition nodesortpolicy.type:{}", rng.choice(["fair", "binpacking"]).unwrap()),
        format!("root overcommit-factor:{}", rng.choice(["1", "1.2", "off"]).unwrap()),
        if cap.is_empty() { "p".into() } else { format!("p {cap}:{}", need + rng.usize(..3)) },
    ];
    let slots = if rng.u32(..8) == 0 { "apps:3" } else { "" };
    rows.extend(LEAVES.map(|leaf| {
        let is_fair = is_fair && !(is_gang && leaf == "p.a");
        format!("{leaf} {slots} application.sort.policy:{}", if is_fair { "fair" } else { "fifo" })
    }));
    trace(START, || rows.join("\n"));
    let count = rng.usize(1..=LEAVES.len());
    let mut stream = Stream {
        engine: Engine::new(config(&rows)),
        second: 0,
        leaves: rng.choose_multiple(LEAVES, count),
        backlog: rng.choice([0, 0, 1, 5]).unwrap(),
        sizes: rng.choice([&["1"][..], &["1", "2"], &["1", "1", "3"]]).unwrap(),
        is_one_application: rng.u32(..3) == 0,
        has_minimums: rng.bool(),
        declares: rng.u32(..3) == 0,
        shortest_run: rng.choice([TICK, TICK, LONGEST_RUN]).unwrap(),
        clash: rng
            .choice([
                Clash::Nothing,
                Clash::Nothing,
                Clash::HostPort,
                Clash::SmallShunsLarge,
                Clash::LargeShunsSmall,
            ])
            .unwrap(),
        waiting: BTreeSet::new(),
        ends: BTreeSet::new(),
        serial: 0,
        big_members_placed: 0,
        is_big_admitted: false,
        rng: rng.fork(),
    };
    (0..nodes).for_each(|index| stream.tell(node(&format!("n{index}"), &CORES.to_string())));
    for leaf in stream.leaves.clone() {
        stream.tell(app(leaf, leaf));
    }
    let (size, total) = (CORES.to_string(), (members * CORES).to_string());
    if has_driver {
        stream.tell(app("big", "p.a"));
        stream.tell(ask("big/driver", "1").on(&format!("n{}", nodes - 1)));
    }
    (0..rng.usize(4..20)).for_each(|_| stream.tick());

    // Everything that waits already may rightly go first.
    let older: Vec<_> = stream.waiting.iter().cloned().collect();
    let asks_once_admitted = !is_gang && !has_driver && rng.u32(..3) == 0;
    if is_gang {
        stream.tell(app("big", "p.a").gang(&total));
    } else if !has_driver {
        stream.tell(app("big", "p.a").min(if asks_once_admitted || rng.bool() {
            &total
        } else {
            ""
        }));
    }
    for index in (0..members).filter(|_| !asks_once_admitted) {
        let member = stream.clash.of(ask(&format!("big/{index}"), &size), true);
        stream.tell(if is_gang { member.placeholder("w") } else { member });
    }
    let (arrived, older_work) = (stream.second, older.len() as u64 * LONGEST_RUN / nodes as u64);
    let bound = bound(LONGEST_RUN, LONGEST_RUN) + older_work;
    while stream.big_members_placed < members && !(asks_once_admitted && stream.is_big_admitted) {
        assert!(stream.second - arrived <= bound, "it starves: {:?}", {
            stream.engine.explain(stream.now(), "default", "big", None).unwrap().reason.summary
        });
        stream.tick();
    }
    assert_eq!(stream.engine.audit(), [""; 0]);
    (stream.second - arrived, bound, stream.serial)
}

#[test]
fn large_work_starts_within_the_bound_and_some_takes_half_of_it() {
    let mut closest = 0.0_f64;
    Seeds { steps: 60_000 }.run(|seed| {
        let (waited, bound, steps) = wait_of_large_work(seed);
        closest = closest.max(waited as f64 / bound as f64);
        steps
    });
    println!("the longest wait was {closest:.2} of its bound");
    assert!(Seeds::replaying() || closest >= 0.5, "the bound is loose: {closest}");
}
