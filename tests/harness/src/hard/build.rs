//! Short ways to build commands.

use std::sync::Arc;

use allot::engine::{
    AffinityTerm, ApplicationSpec, AskDetails, AskFlags, AskSpec, Command, Constraints,
    GangTopology, HostPort, LabelTest, NodeAction, NodeCommand, NodeTraits, Preference, Release,
    Requirement, Selector, Spread, Term,
};
use allot::resource::{MEMORY, Name, Quantities, VCORE};

/// The name of the queue and the application whose small tasks come and go.
pub const PROBE: &str = "probe";
pub const HOST: &str = "kubernetes.io/hostname";
pub const MODEL: &str = "nvidia.com/gpu.product";
pub const MODELS: [&str; 2] = ["H100", "A10"];
pub const RACK: &str = "rack";
pub const ZONE: &str = "zone";
pub const NODES_PER_RACK: usize = 32;
/// The label that tells services apart.
const SERVICE: &str = "service";

pub fn size(cores: usize, gibibytes: usize, gpus: usize) -> Quantities {
    exact_size(cores * 1000, gibibytes << 10, gpus)
}

pub fn exact_size(millicores: usize, mebibytes: usize, gpus: usize) -> Quantities {
    let amounts = [(VCORE, millicores), (MEMORY, mebibytes << 20), ("nvidia.com/gpu", gpus)];
    amounts.into_iter().filter(|it| it.1 > 0).map(|(name, it)| (name, it as i64)).collect()
}

/// Root has these properties, the probe's queue and these others, all as YAML in flow style.
pub fn queue_file(properties: &str, queues: impl IntoIterator<Item = String>) -> String {
    let children: String = queues.into_iter().map(|it| format!("    - {{{it}}}\n")).collect();
    format!(
        "partitions:\n- name: default\n  queues:\n  - name: root\n    submitacl: '*'\n    \
         properties: {{{properties}}}\n    queues:\n    - name: {PROBE}\n{children}"
    )
}

/// `busy`, and `q0`, `q1` and so on.
pub fn leaves(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|index| format!("name: q{index}")).chain(["name: busy".to_owned()])
}

pub fn node_id(index: usize) -> Name {
    format!("node-{index:05}").into()
}

pub fn rack(index: usize) -> String {
    format!("r{index}")
}

pub fn node(index: usize, labels: &[(&str, String)]) -> Command {
    node_of(index, size(96, 768, 8), labels)
}

pub fn node_of(index: usize, capacity: Quantities, labels: &[(&str, String)]) -> Command {
    let (id, in_rack) = (node_id(index), index / NODES_PER_RACK);
    let usual = [(HOST, id.to_string()), (RACK, rack(in_rack)), (ZONE, format!("z{}", index % 3))];
    let labels = usual.iter().chain(labels).map(|(key, value)| ((*key).into(), value.into()));
    let traits = Some(NodeTraits { labels: labels.collect(), ..NodeTraits::default() });
    let capacity = Some(capacity);
    Command::Node(Box::new(NodeCommand { id, capacity, traits, ..NodeCommand::default() }))
}

pub fn change_node(index: usize, action: NodeAction, capacity: Option<Quantities>) -> Command {
    let id = node_id(index);
    Command::Node(Box::new(NodeCommand { id, action, capacity, ..NodeCommand::default() }))
}

/// A usual node reports a little more memory.
pub fn update_node(index: usize) -> Command {
    change_node(index, NodeAction::Update, Some(size(96, 769, 8)))
}

pub fn application(id: &str, queue: &str) -> ApplicationSpec {
    let queue = format!("root.{queue}").into();
    let mut spec = ApplicationSpec { id: id.into(), queue, ..ApplicationSpec::default() };
    spec.user.name = "ann".into();
    spec
}

pub fn add(application: ApplicationSpec) -> Command {
    Command::AddApplication(Box::new(application))
}

pub fn remove(id: &str) -> Command {
    Command::RemoveApplication { partition: Name::default(), id: id.into() }
}

/// It may preempt and be preempted, as a pod may.
pub fn ask(application: &str, key: usize, size: &Quantities) -> AskSpec {
    AskSpec {
        key: format!("ask-{key}").into(),
        application: application.into(),
        resources: size.clone(),
        flags: AskFlags {
            has_preemption_policy: true,
            allow_preempt_self: true,
            allow_preempt_other: true,
            ..AskFlags::default()
        },
        ..AskSpec::default()
    }
}

pub fn running_on(node: usize, ask: AskSpec) -> Command {
    Command::Ask(AskSpec { node: Some(node_id(node)), ..ask })
}

pub fn release((application, key): &(Name, Name)) -> Command {
    let (application, key) = (application.clone(), key.clone());
    Command::Release(Release { application, key, ..Release::default() })
}

pub fn gang(application: ApplicationSpec, member: &Quantities, count: usize) -> ApplicationSpec {
    let total = member.iter().map(|(name, amount)| (name.clone(), amount * count as i64));
    ApplicationSpec { placeholder_ask: total.collect(), ..application }
}

pub fn in_one_rack(gang: ApplicationSpec) -> ApplicationSpec {
    let topology = GangTopology { label_key: RACK.into(), required: true, preferred_key: None };
    ApplicationSpec { gang_topology: Some(topology), ..gang }
}

pub fn placeholder(ask: AskSpec) -> AskSpec {
    let details = AskDetails { task_group: "workers".into(), ..AskDetails::default() };
    let flags = AskFlags { placeholder: true, ..ask.flags };
    AskSpec { flags, details: Some(Arc::new(details)), ..ask }
}

/// The ask is a pod of the service that its application is.
pub fn constrained(ask: AskSpec, constraints: Constraints) -> AskSpec {
    in_service(&ask.application.clone(), ask, constraints)
}

pub fn in_service(service: &Name, ask: AskSpec, constraints: Constraints) -> AskSpec {
    let labels = [(SERVICE.into(), service.clone())].into();
    AskSpec { details: Some(Arc::new(AskDetails { labels, constraints, ..<_>::default() })), ..ask }
}

fn term(key: &str, value: &str) -> Term {
    Term { all_of: vec![Requirement { key: key.into(), test: LabelTest::In(vec![value.into()]) }] }
}

fn selector(key: &str, value: &str) -> Selector {
    Selector { any_of: vec![term(key, value)] }
}

pub fn selecting(key: &str, value: &str) -> Constraints {
    Constraints { node_selector: Some(selector(key, value)), ..Constraints::default() }
}

pub fn preferring(key: &str, value: &str) -> Constraints {
    let preferences = vec![Preference { weight: 10, term: term(key, value) }];
    Constraints { preferences, ..Constraints::default() }
}

pub fn with_port(port: u32) -> Constraints {
    let port = HostPort { port, protocol: "TCP".into(), address: Name::default() };
    Constraints { host_ports: vec![port], ..Constraints::default() }
}

pub fn apart(service: &str, key: &str) -> Constraints {
    let term = AffinityTerm { selector: selector(SERVICE, service), topology_key: key.into() };
    Constraints { anti_affinity: vec![term], ..Constraints::default() }
}

pub fn spread(service: &str, key: &str) -> Constraints {
    let spread = Spread {
        selector: selector(SERVICE, service),
        topology_key: key.into(),
        max_skew: 1,
        min_domains: 0,
        ignore_node_selector: false,
        honor_taints: false,
        counted_nodes: None,
    };
    Constraints { spread: vec![spread], ..Constraints::default() }
}
