//! Searches remember which nodes a service's own pods have closed to it. They must miss none that
//! has opened again.

use allot::engine::{Command, Decision, Engine, NodeAction};
use fastrand::Rng;

use crate::harness::*;

const NODES: usize = 96;
const SLOTS: usize = 4;
const NODES_PER_RACK: usize = 2;
const SERVICES: [&str; 5] = ["port", "apart", "racks", "spread", "plain"];

struct History {
    engine: Engine,
    random: Rng,
    /// Then the choice among open nodes is not that of the policy.
    has_gpus: bool,
    drained: [bool; NODES],
    /// The key, the service and the node of each pod.
    running: Vec<(String, &'static str, usize)>,
    waiting: Vec<(String, &'static str)>,
    pods: usize,
}

impl History {
    fn new(seed: u64) -> Self {
        let rows = ["partition nodesortpolicy.type:binpacking", "root reservation.delay:off", "q"];
        let has_gpus = seed.is_multiple_of(2);
        let mut it = Self {
            engine: Engine::new(config(if has_gpus { &rows[1..] } else { &rows })),
            random: Rng::with_seed(seed),
            has_gpus,
            drained: [false; NODES],
            running: Vec::new(),
            waiting: Vec::new(),
            pods: 0,
        };
        (0..NODES).for_each(|index| it.add_node(index));
        SERVICES.into_iter().for_each(|name| it.tell(app(name, "q")));
        it
    }

    fn add_node(&mut self, index: usize) {
        let labels = format!("host={index},rack={}", index / NODES_PER_RACK);
        self.tell(node(&format!("{index:02}"), &self.size(SLOTS)).labels(&labels));
        self.drained[index] = false;
    }

    fn size(&self, slots: usize) -> String {
        if self.has_gpus { format!("{GPU}={slots}") } else { slots.to_string() }
    }

    fn tell(&mut self, command: impl Into<Command>) {
        let command = command.into();
        trace(START, || describe(&command));
        self.engine.handle(START, command);
    }

    fn count(&self, service: Option<&str>, is_in: impl Fn(usize) -> bool) -> usize {
        let counts = |it: &&(_, &str, _)| service.is_none_or(|name| name == it.1) && is_in(it.2);
        self.running.iter().filter(counts).count()
    }

    /// The fullest first.
    fn open_nodes(&self, service: &str) -> Vec<usize> {
        let own = |node| self.count(Some(service), |it| it == node);
        let fewest = (0..NODES).map(own).min().unwrap();
        let allows = |node: usize| match service {
            "plain" => true,
            "spread" => own(node) == fewest,
            "racks" => {
                self.count(Some(service), |it| it / NODES_PER_RACK == node / NODES_PER_RACK) == 0
            }
            _ => own(node) == 0,
        };
        let free = |node| SLOTS - self.count(None, |it| it == node);
        let mut open: Vec<_> =
            (0..NODES).filter(|it| !self.drained[*it] && free(*it) > 0 && allows(*it)).collect();
        open.sort_by_key(|it| free(*it));
        open
    }

    fn add_pod(&mut self, service: &'static str) {
        let (key, label) = (format!("{service}/{}", self.pods), format!("service={service}"));
        let pod = ask(&key, &self.size(1)).labels(&label);
        self.tell(match service {
            "port" => pod.port(80, "TCP", ""),
            "apart" => pod.away_from(&label, "host"),
            "racks" => pod.away_from(&label, "rack"),
            "spread" => pod.spreads(spread(&label, "host")),
            _ => pod,
        });
        self.waiting.push((key, service));
        self.pods += 1;
    }

    fn change_something(&mut self) {
        match self.random.u8(..20) {
            0 => {
                let node = self.random.usize(..8) * 11;
                self.drained[node] ^= true;
                let action =
                    if self.drained[node] { NodeAction::Drain } else { NodeAction::Undrain };
                self.tell(change_node(&format!("{node:02}"), action));
            }
            7 if self.random.u8(..4) == 0 => {
                let node = self.random.usize(..NODES);
                self.tell(change_node(&format!("{node:02}"), NodeAction::Remove));
                self.running.retain(|it| it.2 != node);
                self.add_node(node);
            }
            1..7 if !self.running.is_empty() => {
                let (key, ..) = self.running.swap_remove(self.random.usize(..self.running.len()));
                self.tell(stop(&key));
            }
            _ => {
                let service = self.random.choice(SERVICES).unwrap();
                self.add_pod(service);
            }
        }
    }

    fn schedule(&mut self) {
        while self.engine.schedule(START, 1_000) {}
        for decision in Vec::from_iter(self.engine.take_decisions()) {
            let Decision::Allocated(allocation) = decision else { continue };
            let at = self.waiting.iter().position(|it| it.0 == allocation.key.as_str()).unwrap();
            let ((key, service), node) =
                (self.waiting.remove(at), allocation.node.parse().unwrap());
            let open = self.open_nodes(service);
            assert!(open.contains(&node), "{key} is on {node}, and not among {open:?}");
            assert!(self.has_gpus || open[0] == node, "{key} is on {node}, and not {}", open[0]);
            self.running.push((key, service, node));
        }
        for service in
            SERVICES.into_iter().filter(|name| self.waiting.iter().any(|it| it.1 == *name))
        {
            assert_eq!(self.open_nodes(service), [0; 0], "{service} waits");
        }
    }
}

#[test]
fn each_pod_gets_the_best_node_that_is_open_to_it() {
    Seeds { steps: 4 }.run(|seed| {
        let mut history = History::new(seed);
        // Once every host has one, all are open to the next.
        (0..NODES + NODES / 4).for_each(|_| history.add_pod("spread"));
        history.schedule();
        for _ in 0..400 {
            (0..history.random.usize(1..6)).for_each(|_| history.change_something());
            history.schedule();
        }
        assert!(history.running.len() > NODES * SLOTS * 3 / 4 && !history.waiting.is_empty());
        assert_eq!(history.engine.audit(), [""; 0]);
        1
    });
}
