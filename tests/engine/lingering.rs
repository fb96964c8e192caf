//! Preemptors wait in classes while their victims stop. None may sleep through room that it fits.

use std::collections::BTreeMap;
use std::time::Duration;

use allot::engine::{
    Command, Decision, Engine, NodeAction, ReasonKind, Release, Termination, Time,
};
use fastrand::Rng;

use crate::harness::*;

const NODES: usize = 24;
const SLOTS: usize = 4;
/// Each with the number of nodes in a domain that holds only one of its pods.
const KEPT_APART: [(&str, usize); 3] = [("port", 1), ("apart", 1), ("racks", 2)];
const OTHERS: [&str; 5] = ["zones", "hosts", "near", "plain", "gang"];

struct History {
    engine: Engine,
    now: Time,
    random: Rng,
    /// The service of each pod that waits or runs, and its node.
    pods: BTreeMap<String, (&'static str, Option<usize>)>,
    stopping: Vec<Release>,
    jobs: usize,
    /// How often a pod was found to wait for its victims.
    lingered: usize,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let max = if random.u8(..3) == 0 { "max:88" } else { "" };
        let leaf = format!("q preemption.priority:enabled preemption.delay:1s {max}");
        let engine = Engine::new(config(&[leaf]));
        let (pods, stopping, jobs, lingered) = Default::default();
        let mut it = Self { engine, now: START, random, pods, stopping, jobs, lingered };
        for index in 0..NODES {
            let labels = format!("host={index},rack={},zone={}", index / 2, index % 3);
            it.tell(node(&index.to_string(), &SLOTS.to_string()).labels(&labels));
        }
        (0..NODES * SLOTS).for_each(|_| it.add_filler());
        it.schedule();
        it
    }

    fn tell(&mut self, command: impl Into<Command>) {
        let command = command.into();
        trace(self.now, || describe(&command));
        self.engine.handle(self.now, command);
    }

    fn add_filler(&mut self) {
        let service = self.random.choice(["db", "apart", "hosts", "plain", "plain", "plain"]);
        self.add_job(service.unwrap(), 0);
    }

    fn add_job(&mut self, service: &'static str, priority: i32) {
        self.jobs += 1;
        let (name, label) = (format!("j{}", self.jobs), format!("service={service}"));
        let members = if service == "gang" { 2 } else { 1 };
        let job = app(&name, "q");
        self.tell(if members > 1 { job.gang("2").timeout(86_400) } else { job });
        for key in (0..members).map(|it| format!("{name}/{it}")) {
            let size = if members > 1 { "1" } else { self.random.choice(["1", "0.95"]).unwrap() };
            let pod = ask(&key, size).labels(&label).priority(priority).preempts();
            self.tell(match service {
                "port" => pod.port(80, "TCP", ""),
                "apart" => pod.away_from(&label, "host"),
                "racks" => pod.away_from(&label, "rack"),
                "zones" => pod.spreads(spread(&label, "zone")),
                "hosts" => pod.spreads(spread(&label, "host")),
                "near" => pod.near("service=db", "rack"),
                "gang" => pod.placeholder("w"),
                _ => pod,
            });
            self.pods.insert(key, (service, None));
        }
    }

    fn change_something(&mut self) {
        match self.random.u8(..20) {
            0 => {
                let action = self.random.choice([NodeAction::Drain, NodeAction::Undrain]).unwrap();
                let node = self.random.usize(..3).to_string();
                self.tell(change_node(&node, action));
            }
            1..7 if !self.stopping.is_empty() => {
                let victim = self.stopping.swap_remove(self.random.usize(..self.stopping.len()));
                self.pods.remove(victim.key.as_str());
                self.tell(Command::Release(victim));
            }
            7..12 => {
                let key = self.random.choice(self.pods.keys()).unwrap().clone();
                let job = application_of(&key);
                self.pods.retain(|key, _| application_of(key) != job);
                self.stopping.retain(|it| it.application != job);
                self.tell(remove_app(job));
            }
            12..14 => self.add_filler(),
            14..16 => self.now = self.now + Duration::from_secs(1),
            _ => {
                let all: Vec<_> = KEPT_APART.map(|it| it.0).into_iter().chain(OTHERS).collect();
                let (service, priority) = (self.random.choice(all), self.random.i32(1..3));
                (0..self.random.usize(1..4)).for_each(|_| self.add_job(service.unwrap(), priority));
            }
        }
    }

    fn note_start(&mut self, key: &str, node: usize) {
        let service = self.pods[key].0;
        if let Some((_, width)) = KEPT_APART.into_iter().find(|it| it.0 == service) {
            let is_beside = |it: usize| it / width == node / width;
            let clash =
                self.pods.iter().find(|(_, it)| it.0 == service && it.1.is_some_and(is_beside));
            assert_eq!(clash, None, "{key} is on {node}");
        }
        self.pods.insert(key.to_owned(), (service, Some(node)));
    }

    fn schedule(&mut self) {
        while self.engine.schedule(self.now, 1_000) {}
        for decision in Vec::from_iter(self.engine.take_decisions()) {
            trace(self.now, || format!("    {decision:?}"));
            match decision {
                Decision::Allocated(it) => self.note_start(&it.key, it.node.parse().unwrap()),
                Decision::Released(it) if it.termination == Termination::Preempted => {
                    self.stopping.push(it)
                }
                _ => {}
            }
        }
        for (key, _) in self.pods.iter().filter(|(_, it)| it.1.is_none()) {
            let explained =
                self.engine.explain(self.now, "default", application_of(key), Some(key));
            let kind = explained.unwrap().reason.kind;
            assert_ne!(kind, ReasonKind::InLine, "{key} could start");
            self.lingered += usize::from(kind == ReasonKind::AwaitingPreemption);
        }
    }
}

#[test]
fn at_rest_no_preemptor_could_start() {
    Seeds { steps: 6 }.run(|seed| {
        let mut history = History::new(seed);
        for _ in 0..100 {
            (0..history.random.usize(1..4)).for_each(|_| history.change_something());
            history.schedule();
        }
        assert!(history.lingered > 0);
        assert_eq!(history.engine.audit(), [""; 0]);
        1
    });
}
