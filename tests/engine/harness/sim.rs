//! An engine in virtual time, audited after every step.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use allot::config::Config;
use allot::engine::*;
use allot::resource::{Name, format_quantity};

use super::*;

pub const START: Time = Time(1_800_000_000_000_000_000);

pub struct Sim {
    pub engine: Engine,
    pub now: Time,
    pub decisions: Vec<Decision>,
    unconfirmed: Vec<Release>,
    placed: Vec<String>,
    released: Vec<String>,
    ask_counts: BTreeMap<Name, u32>,
}

fn take_joined(words: &mut Vec<String>) -> String {
    std::mem::take(words).join(" ")
}

impl Sim {
    /// The queues are a [`config`] table, and the nodes are named `n1`, `n2` and so on.
    pub fn new(queues: &[&str], nodes: &[&str]) -> Self {
        let mut sim = Self::with_config(config(queues));
        for (index, capacity) in nodes.iter().enumerate() {
            sim.send(node(&format!("n{}", index + 1), capacity));
        }
        sim
    }

    pub fn with_config(config: Arc<Config>) -> Self {
        Self {
            engine: Engine::new(config),
            now: START,
            decisions: Vec::new(),
            unconfirmed: Vec::new(),
            placed: Vec::new(),
            released: Vec::new(),
            ask_counts: BTreeMap::new(),
        }
    }

    /// Applies a command, a microsecond after the last, without scheduling.
    pub fn tell(&mut self, command: impl Into<Command>) -> &mut Self {
        let mut command = command.into();
        if let Command::Ask(spec) = &mut command
            && spec.key == spec.application
        {
            let count = self.ask_counts.entry(spec.key.clone()).or_default();
            *count += 1;
            spec.key = format!("{}/{count}", spec.key).into();
        }
        self.now = self.now + Duration::from_micros(1);
        println!("> {}", describe(&command));
        self.engine.handle(self.now, command);
        self.collect();
        self
    }

    pub fn settle(&mut self) -> &mut Self {
        for _ in 0..10_000 {
            let more = self.engine.schedule(self.now, 1_000);
            self.collect();
            if !more {
                return self;
            }
        }
        panic!("the engine never comes to rest");
    }

    pub fn send(&mut self, command: impl Into<Command>) -> &mut Self {
        self.tell(command).settle()
    }

    pub fn tell_many(&mut self, count: usize, ask: Ask) -> &mut Self {
        (0..count).fold(self, |sim, _| sim.tell(ask.clone()))
    }

    pub fn many(&mut self, count: usize, ask: Ask) -> &mut Self {
        self.tell_many(count, ask).settle()
    }

    /// A plain application with `count` asks of one size.
    pub fn submit(&mut self, id: &str, queue: &str, count: usize, size: &str) -> &mut Self {
        self.tell(app(id, queue)).many(count, ask(id, size))
    }

    /// A gang of one task group, `w`, whose real members have replaced its placeholders.
    pub fn start_gang(&mut self, id: &str, queue: &str, members: usize, cores: &str) -> &mut Self {
        let total = members as f64 * cores.parse::<f64>().unwrap();
        self.tell(app(id, queue).gang(&total.to_string()));
        self.many(members, ask(id, cores).placeholder("w"));
        self.many(members, ask(id, cores).member("w")).confirm().forget()
    }

    pub fn reload(&mut self, queues: &[&str]) -> &mut Self {
        self.send(Command::Reconfigure(config(queues)))
    }

    /// Wakes the engine only when it has asked for that, so a forgotten deadline shows.
    pub fn advance(&mut self, seconds: u64) -> &mut Self {
        let end = self.now + Duration::from_secs(seconds);
        while let Some(deadline) = self.engine.next_deadline().filter(|at| *at <= end) {
            self.now = self.now.max(deadline);
            self.settle();
            assert!(self.engine.next_deadline().is_none_or(|at| at > self.now), "a timer spins");
        }
        self.now = end;
        self
    }

    /// Sends back every release that waits for that.
    pub fn confirm(&mut self) -> &mut Self {
        for release in std::mem::take(&mut self.unconfirmed) {
            self.tell(Command::Release(release));
        }
        self.settle()
    }

    /// An operator, `ops`, acts on an application, or on a queue if the name starts with `root`.
    pub fn try_to(&mut self, action: Action, name: &str) -> Result<(), String> {
        let target = if name.starts_with("root") { Target::Queue } else { Target::Application };
        let outcome = self.engine.act(self.now, "", (&target(name.into()), &action), &"ops".into());
        self.collect();
        self.settle();
        outcome.map_err(|rejection| rejection.message.to_string())
    }

    pub fn act(&mut self, action: Action, name: &str) -> &mut Self {
        self.try_to(action, name).unwrap();
        self
    }

    pub fn refuse(&mut self, key: &str) -> &mut Self {
        self.unconfirmed.retain(|release| release.key != key);
        self.send(Command::RefuseRelease(release(key, Termination::Preempted)))
    }

    fn collect(&mut self) {
        for decision in self.engine.take_decisions() {
            println!("< {decision:?}");
            match &decision {
                Decision::Allocated(allocation) => self.placed.push(allocation.key.to_string()),
                Decision::Released(release) => {
                    self.released.push(format!("{}:{:?}", release.key, release.termination));
                    if release.termination != Termination::Stopped {
                        self.unconfirmed.push(release.clone());
                    }
                }
                _ => {}
            }
            self.decisions.push(decision);
        }
        assert_eq!(self.engine.audit(), [""; 0]);
    }

    /// The keys allocated since the last call, in order.
    pub fn placed(&mut self) -> String {
        take_joined(&mut self.placed)
    }

    /// What was released since the last call, sorted: `web/1:Timeout web/2:Timeout`.
    pub fn released(&mut self) -> String {
        self.released.sort();
        take_joined(&mut self.released)
    }

    /// Forgets what `placed` and `released` would report.
    pub fn forget(&mut self) -> &mut Self {
        self.placed.clear();
        self.released.clear();
        self
    }

    /// Sends a command, and returns its rejection if it has one.
    pub fn verdict(&mut self, command: impl Into<Command>) -> Option<Rejection> {
        let before = self.decisions.len();
        self.send(command).decisions[before..].iter().find_map(|decision| match decision {
            Decision::NodeRejected { rejection, .. }
            | Decision::ApplicationRejected { rejection, .. }
            | Decision::AskRejected { rejection, .. } => Some(rejection.clone()),
            _ => None,
        })
    }

    pub fn events(&self, kind: EventKind) -> Vec<&Event> {
        let events = self.decisions.iter().filter_map(|decision| match decision {
            Decision::Event(event) => Some(&**event),
            _ => None,
        });
        events.filter(|event| event.kind == kind).collect()
    }

    /// Every state that the shim was told of, in order.
    pub fn states(&self, application: &str) -> String {
        let states = self.decisions.iter().filter_map(|decision| match decision {
            Decision::ApplicationUpdated { id, state, .. } if id == application => {
                Some(state.as_str())
            }
            _ => None,
        });
        states.collect::<Vec<_>>().join(" ")
    }

    fn asks(&self, application: &str) -> Vec<AskView> {
        let page = self.engine.asks("default", Some(application), PageRequest::ALL);
        page.map(|page| page.items).unwrap_or_default()
    }

    /// The nodes of an application's allocations, sorted.
    pub fn nodes_of(&self, application: &str) -> String {
        let placed = self.asks(application).into_iter().filter_map(|ask| ask.placed);
        let mut nodes: Vec<_> = placed.map(|(node, _)| node).collect();
        nodes.sort();
        nodes.join(" ")
    }

    /// Empty while the ask waits.
    pub fn node_of(&self, key: &str) -> Name {
        let ask = self.asks(application_of(key)).into_iter().find(|ask| ask.key == key);
        ask.expect(key).placed.unwrap_or_default().0
    }

    /// Such as `0 1`.
    pub fn devices_of(&self, key: &str) -> String {
        let ask = self.asks(application_of(key)).into_iter().find(|ask| ask.key == key);
        ask.expect(key).devices.join(" ")
    }

    /// Allocations that nobody has released.
    pub fn running(&self, application: &str) -> usize {
        let asks = self.asks(application);
        asks.iter().filter(|ask| ask.placed.is_some() && ask.releasing.is_none()).count()
    }

    pub fn application(&self, id: &str) -> ApplicationView {
        self.engine.application("default", id).unwrap()
    }

    pub fn gated(&self, id: &str) -> bool {
        self.application(id).gated
    }

    pub fn queue(&self, path: &str) -> Option<QueueView> {
        let queues = self.engine.queues("default", PageRequest::ALL).unwrap().items;
        queues.into_iter().find(|queue| queue.path == path)
    }

    /// The cores allocated in the whole partition.
    pub fn cores_used(&self) -> String {
        format_quantity("vcore", self.queue("root").unwrap().allocated.get("vcore").unwrap_or(0))
    }

    /// Explains an application, or with a key one ask.
    pub fn explain(&mut self, name: &str) -> Explanation {
        let key = name.contains('/').then_some(name);
        self.engine.explain(self.now, "default", application_of(name), key).unwrap()
    }

    pub fn why(&mut self, name: &str) -> ReasonKind {
        self.explain(name).reason.kind
    }

    /// What rules the nodes out, sorted: `1 draining, 2 short gpu`.
    pub fn misfits(&mut self, name: &str) -> String {
        let mut counts = self.explain(name).reason.nodes;
        counts.sort_by_key(|count| (count.misfit, count.resource.clone()));
        let words = counts.iter().map(|NodeCount { misfit, resource, count }| {
            let resource = resource.as_deref().unwrap_or_default();
            format!("{count} {} {resource}", misfit.as_str()).trim_end().to_owned()
        });
        words.collect::<Vec<_>>().join(", ")
    }
}
