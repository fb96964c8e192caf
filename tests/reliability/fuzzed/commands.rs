//! Any bytes as a shim's requests. Most pick from a few names and sizes, so
//! that requests are about each other; some are taken as they are.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use allot::config::Config;
use allot::engine::{Command, Decision, Engine, Release, Time};
use allot::grpc::wire::{Inbound, Parts, Update};
use allot::proto::{si, undecoded};
use prost::Message;
use prost::bytes::Bytes;

const APPLICATIONS: [&str; 4] = ["a", "b", "c", "d"];
const NODES: [&str; 4] = ["n1", "n2", "n3", "n4"];
const KEYS: [&str; 8] = ["1", "2", "3", "4", "5", "6", "7", ""];
const QUEUES: [&str; 3] = [
    "{name: a, resources: {guaranteed: {vcore: 4m}}}, {name: b, resources: {guaranteed: {vcore: 2m}, max: {vcore: 6m}}}",
    "{name: a, maxapplications: 1, resources: {max: {vcore: 2m}}, properties: {application.sort.policy: fair}}",
    "{name: b, properties: {priority.policy: fence}, limits: [{users: ['*'], maxresources: {vcore: 3m}}]}",
];

static CONFIGS: LazyLock<[Arc<Config>; 3]> = LazyLock::new(|| {
    QUEUES.map(|queues| {
        let text = format!(
            "partitions: [{{name: default, placementrules: [{{name: provided, create: true}}], \
             queues: [{{name: root, submitacl: '*', queues: [{queues}]}}]}}]"
        );
        Arc::new(Config::parse(&text).unwrap())
    })
});

struct Dice<'a>(&'a [u8]);

impl Dice<'_> {
    fn below(&mut self, count: usize) -> usize {
        usize::from(self.0.split_off_first().copied().unwrap_or(0)) % count
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn name(&mut self, choices: &[&str]) -> String {
        self.pick(choices).into()
    }

    fn rarely<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.below(4) == 3).then(|| make(self))
    }

    fn list<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> Vec<T> {
        self.rarely(make).into_iter().collect()
    }

    fn resource(&mut self) -> si::Resource {
        const AMOUNTS: [i64; 12] = [1, 1, 1, 2, 2, 2, 3, 4, 8, 0, -1, i64::MAX];
        let kinds = std::iter::once("vcore").chain(self.rarely(|_| "gpu"));
        let amounts = kinds.map(|kind| (kind.into(), si::Quantity { value: self.pick(&AMOUNTS) }));
        si::Resource { resources: amounts.collect() }
    }

    fn label(&mut self) -> (String, String) {
        ("zone".into(), self.name(&["1", "2"]))
    }

    fn selector(&mut self) -> Option<si::Selector> {
        let (key, value) = self.label();
        let operator = self.pick(&[0, 1, 4]);
        let all_of = vec![si::LabelRequirement { key, operator, values: vec![value] }];
        Some(si::Selector { any_of: vec![si::SelectorTerm { all_of }] })
    }

    fn constraints(&mut self) -> si::Constraints {
        let affinity = |dice: &mut Self| si::AffinityTerm {
            selector: dice.selector(),
            topology_key: dice.name(&["zone", "kubernetes.io/hostname"]),
        };
        si::Constraints {
            node_selector: self.rarely(Self::selector).flatten(),
            tolerations: self.list(|_| si::Toleration { any_value: true, ..Default::default() }),
            required_node: self.rarely(|dice| dice.name(&NODES)).unwrap_or_default(),
            host_ports: self.list(|_| si::HostPort { port: 80, ..Default::default() }),
            affinity: self.list(affinity),
            anti_affinity: self.list(affinity),
            spread: self.list(|dice| si::SpreadConstraint {
                selector: dice.selector(),
                topology_key: "zone".into(),
                max_skew: 1,
                ..Default::default()
            }),
            ..Default::default()
        }
    }

    fn node(&mut self) -> si::NodeInfo {
        si::NodeInfo {
            node_id: self.name(&NODES),
            action: self.pick(&[1, 1, 1, 2, 3, 4, 5, 6]),
            schedulable_resource: Some(self.resource()),
            traits: self.rarely(|dice| si::NodeTraits {
                labels: [dice.label()].into(),
                taints: dice.list(|_| si::Taint { key: "t".into(), ..Default::default() }),
                devices: dice.list(|dice| si::Device {
                    name: dice.name(&["0", "1", "x"]),
                    resource: dice.name(&["nvidia.com/gpu"]),
                    failed: dice.pick(&[false, true]),
                    ..Default::default()
                }),
            }),
            ..Default::default()
        }
    }

    fn application(&mut self) -> si::AddApplicationRequest {
        si::AddApplicationRequest {
            application_id: self.name(&APPLICATIONS),
            queue_name: self.name(&["root.a", "root.b", "root.c.d"]),
            ugi: Some(si::UserGroupInformation { user: self.name(&["u", "v"]), groups: vec![] }),
            placeholder_ask: self.rarely(Self::resource),
            gang_scheduling_style: self.name(&["Hard", "Soft"]),
            min_resources: self.rarely(Self::resource),
            max_run_time_milli_seconds: self.pick(&[0, 0, 20_000, i64::MAX]),
            execution_timeout_milli_seconds: self.pick(&[0, 20_000, i64::MAX]),
            gang_topology: self.rarely(|dice| si::GangTopology {
                label_key: "zone".into(),
                required: dice.pick(&[false, true]),
                preferred_label_key: String::new(),
            }),
            ..Default::default()
        }
    }

    fn ask(&mut self) -> si::Allocation {
        let (task_group, placeholder) =
            self.pick(&[("", false), ("", false), ("g", true), ("g", false)]);
        let foreign = self.below(16) == 15;
        si::Allocation {
            allocation_key: self.name(&KEYS),
            device_share: self.rarely(|dice| si::DeviceShare {
                resource: dice.name(&["nvidia.com/gpu"]),
                thousandths: dice.pick(&[300, 600, 1000, 0, u32::MAX]),
            }),
            devices: self.list(|dice| dice.name(&["0", "1", "x"])),
            application_id: if foreign { String::new() } else { self.name(&APPLICATIONS) },
            allocation_tags: foreign
                .then(|| ("foreign".into(), "static".into()))
                .into_iter()
                .collect(),
            resource_per_alloc: Some(self.resource()),
            priority: self.pick(&[0, 0, 1, i32::MIN, i32::MAX]),
            node_id: self.rarely(|dice| dice.name(&NODES)).unwrap_or_default(),
            task_group_name: task_group.into(),
            placeholder,
            preemption_policy: Some(si::PreemptionPolicy {
                allow_preempt_self: self.pick(&[true, true, false]),
                allow_preempt_other: true,
            }),
            constraints: self.rarely(Self::constraints).map(Box::new),
            labels: self.rarely(Self::label).into_iter().collect(),
            disruption_budgets: self.list(|_| "budget".into()),
            ..Default::default()
        }
    }

    fn release(&mut self) -> si::AllocationRelease {
        si::AllocationRelease {
            application_id: self.name(&["a", "b", "c", "d", ""]),
            allocation_key: self.name(&KEYS),
            termination_type: self.pick(&[1, 1, 2, 3, 4, 5]),
            ..Default::default()
        }
    }

    fn allocations(&mut self) -> si::AllocationRequest {
        si::AllocationRequest {
            allocations: (0..self.below(4)).map(|_| self.ask()).collect(),
            releases: Some(si::AllocationReleasesRequest {
                allocations_to_release: self.list(Self::release),
            }),
            refused_releases: self.list(Self::release),
            disruption_budgets: self.list(|dice| si::DisruptionBudget {
                name: "budget".into(),
                allowed: dice.pick(&[0, 1]),
                remove: dice.pick(&[false, true]),
            }),
            recovery_complete: self.pick(&[false, true]),
            ..Default::default()
        }
    }
}

struct Rig {
    engine: Engine,
    now: Time,
    unconfirmed: Vec<Release>,
}

impl Rig {
    /// A request must mean the same whether it is read whole or in parts.
    fn receive<U: Update>(&mut self, bytes: Vec<u8>) {
        let read = |parts: Result<Parts<U>, _>| {
            let (mut parts, mut inbound, mut inputs) =
                (parts.ok()?, Inbound::new("rm".into()), vec![]);
            loop {
                let part = parts.next(&mut inbound).ok()?;
                inputs.extend(part.inputs);
                if part.last {
                    return Some((inputs, part.sequence));
                }
            }
        };
        let bytes = Bytes::from(bytes);
        let (whole, split) = (read(Parts::whole(bytes.clone())), read(Parts::split(bytes)));
        let Some(whole) = whole else { return };
        assert_eq!(format!("{whole:?}"), format!("{:?}", split.unwrap()));
        whole.0.into_iter().flatten().for_each(|command| self.handle(command));
    }

    fn handle(&mut self, command: Command) {
        self.engine.handle(self.now, command);
    }

    fn settle(&mut self) {
        assert!((0..1000).any(|_| !self.engine.schedule(self.now, 64)), "it never comes to rest");
        assert!(self.engine.next_deadline().is_none_or(|due| due > self.now), "a timer spins");
        for decision in self.engine.take_decisions() {
            if let Decision::Released(release) = decision {
                self.unconfirmed.push(release);
            }
        }
        assert_eq!(self.engine.audit(), [""; 0]);
    }
}

pub fn commands(bytes: &[u8]) {
    let mut dice = Dice(bytes);
    let engine = Engine::new(Arc::clone(&CONFIGS[0]));
    let mut rig = Rig { engine, now: Time::from_unix_seconds(1_000_000), unconfirmed: Vec::new() };
    while !dice.0.is_empty() {
        match dice.below(16) {
            0..=2 => {
                let request = si::NodeRequest { nodes: vec![dice.node()], ..Default::default() };
                rig.receive::<si::NodeRequest>(request.encode_to_vec());
            }
            3..=4 => {
                let remove = dice.list(|dice| si::RemoveApplicationRequest {
                    application_id: dice.name(&APPLICATIONS),
                    ..Default::default()
                });
                let request = si::ApplicationRequest {
                    new: vec![dice.application()],
                    remove,
                    ..Default::default()
                };
                rig.receive::<si::ApplicationRequest>(request.encode_to_vec());
            }
            5..=9 => {
                rig.receive::<undecoded::AllocationRequest>(dice.allocations().encode_to_vec())
            }
            10..=11 => rig.now = rig.now + Duration::from_secs(dice.pick(&[1, 31, 31, 1000])),
            12 => std::mem::take(&mut rig.unconfirmed)
                .into_iter()
                .for_each(|release| rig.handle(Command::Release(release))),
            13 => rig.handle(match dice.below(5) {
                3 => Command::BeginRecovery,
                4 => Command::ResendReleases,
                index => Command::Reconfigure(Arc::clone(&CONFIGS[index])),
            }),
            14 => {
                let (application, key) =
                    (dice.pick(&APPLICATIONS), dice.rarely(|dice| dice.pick(&KEYS)));
                rig.engine.explain(rig.now, "default", application, key).ok();
            }
            _ => {
                let (kind, length) = (dice.below(3), dice.below(64));
                let raw = dice.0.split_off(..length.min(dice.0.len())).unwrap_or_default().to_vec();
                match kind {
                    0 => rig.receive::<si::NodeRequest>(raw),
                    1 => rig.receive::<si::ApplicationRequest>(raw),
                    _ => rig.receive::<undecoded::AllocationRequest>(raw),
                }
            }
        }
        if dice.below(4) != 3 {
            rig.settle();
        }
    }
    rig.settle();
}
