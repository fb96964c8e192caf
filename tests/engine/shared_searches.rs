//! Preemptors that share their searches for victims miss nothing that a search of their own finds.

use std::time::Duration;

use allot::engine::{Command, Decision, Engine, Termination, Time};
use fastrand::Rng;

use crate::harness::*;

const NODES: usize = 100;
const TEAMS: usize = 3;
const LEAVES: usize = 24;

struct Run {
    engine: Engine,
    now: Time,
}

impl Run {
    fn tell(&mut self, command: impl Into<Command>) {
        self.engine.handle(self.now, command.into());
    }

    /// Confirms every release, until nothing is due for a minute. Returns the victims.
    fn settle(&mut self) -> Vec<String> {
        let mut victims = Vec::new();
        loop {
            while self.engine.schedule(self.now, 1_000) {}
            let before = victims.len();
            for decision in Vec::from_iter(self.engine.take_decisions()) {
                if let Decision::Released(release) = decision
                    && release.termination == Termination::Preempted
                {
                    victims.push(format!("{}: {}", release.key, release.message));
                    self.tell(Command::Release(release));
                }
            }
            match self.engine.next_deadline() {
                _ if victims.len() > before => {}
                Some(due) if due <= self.now + Duration::from_mins(1) => self.now = due,
                _ => return victims,
            }
        }
    }
}

fn leaf(index: usize) -> String {
    format!("t{}.q{index}", index % TEAMS)
}

fn queues(random: &mut Rng) -> Vec<String> {
    let mut some = |options: &[&str]| {
        options.iter().copied().filter(|_| random.u8(..3) == 0).collect::<Vec<_>>().join(" ")
    };
    let of_all = some(&["share.reclaim:enabled", "preemption.min.runtime:24h"]);
    let mut rows =
        vec![format!("root reservation.delay:off preemption.priority:everywhere {of_all}")];
    for team in 0..TEAMS {
        let settings = some(&["priority.offset:-1", "preemption.policy:fence", "share.weight:2"]);
        rows.push(format!("t{team} guaranteed:200 {settings}"));
    }
    rows.extend((0..LEAVES).map(|index| {
        let settings = some(&[
            "guaranteed:24",
            "preemption.priority:enabled",
            "preemption.min.runtime:0s",
            "preemption.policy:disabled",
        ]);
        format!("{} {settings}", leaf(index))
    }));
    rows
}

fn cluster(random: &mut Rng) -> Run {
    let mut run = Run { engine: Engine::new(config(&queues(random))), now: START };
    run.engine.set_turn(8);
    for name in (0..NODES).map(|index| format!("n{index}")) {
        run.tell(node(&name, "6").labels(&format!("host={name},pool={}", random.u8(..2))));
        for job in (0..2).map(|half| format!("{name}-{half}")) {
            // The first leaves are too large to be a corner.
            let queue = random.usize(..LEAVES * 2).saturating_sub(LEAVES).max(random.usize(..2));
            run.tell(app(&job, &leaf(queue)));
            for (index, size) in ["1", "2"].into_iter().enumerate() {
                let ask = ask(&format!("{job}/{index}"), size).priority(random.i32(10..14));
                run.tell(ask.on(&name).labels(&format!("kind={}", random.u8(..20))));
            }
        }
    }
    run
}

fn add_preemptor(run: &mut Run, random: &mut Rng, name: &str) {
    let (queue, cores) = (leaf(random.usize(..LEAVES)), random.usize(4..=6));
    let members = if random.u8(..5) == 0 { 2 } else { 1 };
    let member = |index| ask(&format!("{name}/{index}"), &cores.to_string()).preempts();
    let (priority, kind) = (random.i32(10..15), random.u8(..8));
    run.tell(match members {
        1 => app(name, &queue),
        _ => app(name, &queue).gang(&(cores * members).to_string()).timeout(86_400),
    });
    for ask in (0..members).map(|index| member(index).priority(priority)) {
        run.tell(match kind {
            _ if members > 1 => ask.placeholder("w"),
            0 => ask.selects("pool=0"),
            1 => ask.selects("pool=1"),
            2 => ask.away_from("kind=0", "host"),
            3 => ask.labels("kind=1").away_from("kind=1", "host"),
            4 => ask.labels("kind=2").spreads(spread("kind=2", "pool")),
            _ => ask,
        });
    }
}

#[test]
fn at_rest_a_search_of_its_own_finds_no_preemptor_any_victims() {
    let mut evictions = 0;
    Seeds { steps: 12 }.run(|seed| {
        let random = &mut Rng::with_seed(seed);
        let mut run = cluster(random);
        (0..100).for_each(|index| add_preemptor(&mut run, random, &format!("p{index}")));
        evictions += run.settle().len();
        // With such turns no search is long, so none is shared.
        run.engine.set_turn(1 << 20);
        run.tell(stop("nobody/0"));
        assert_eq!(run.settle(), [""; 0]);
        assert_eq!(run.engine.audit(), [""; 0]);
        1
    });
    assert!(evictions > 0 || Seeds::replaying());
}
