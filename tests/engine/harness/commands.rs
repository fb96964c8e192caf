//! Builders of commands. An ask's key starts with its application: `web/2`.

use std::sync::Arc;
use std::time::Duration;

use allot::config::User;
use allot::engine::*;
use allot::resource::Quantities;

pub const HOST: &str = "kubernetes.io/hostname";

pub const GPU: &str = "nvidia.com/gpu";

/// `vcore=1.5,memory=4Gi`; a bare amount is cores.
pub fn amount(text: &str) -> Quantities {
    let bare = !text.is_empty() && !text.contains('=');
    if bare { format!("vcore={text}").parse() } else { text.parse() }.unwrap()
}

fn labels(text: &str) -> Labels {
    let pairs = text.split(',').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (key.into(), value.into())).collect()
}

pub fn term(key: &str, test: LabelTest) -> Term {
    Term { all_of: vec![Requirement { key: key.into(), test }] }
}

fn label_term(label: &str) -> Term {
    let (key, value) = label.split_once('=').unwrap();
    term(key, LabelTest::In(vec![value.into()]))
}

/// Selects `key=value`.
pub fn selector(label: &str) -> Selector {
    Selector { any_of: vec![label_term(label)] }
}

pub fn spread(label: &str, topology_key: &str) -> Spread {
    Spread {
        selector: selector(label),
        topology_key: topology_key.into(),
        max_skew: 1,
        min_domains: 0,
        ignore_node_selector: false,
        honor_taints: false,
        counted_nodes: None,
    }
}

#[derive(Clone)]
pub struct Node(pub NodeCommand);

pub fn node(id: &str, capacity: &str) -> Node {
    let traits = NodeTraits { labels: labels(&format!("{HOST}={id}")), ..Default::default() };
    let (capacity, traits) = (Some(amount(capacity)), Some(traits));
    Node(NodeCommand { id: id.into(), capacity, traits, ..Default::default() })
}

pub fn change_node(id: &str, action: NodeAction) -> Node {
    Node(NodeCommand { id: id.into(), action, ..Default::default() })
}

impl Node {
    pub fn action(mut self, action: NodeAction) -> Self {
        self.0.action = action;
        self
    }

    pub fn partition(mut self, name: &str) -> Self {
        self.0.attributes.insert("si/node-partition".into(), name.into());
        self
    }

    pub fn labels(mut self, text: &str) -> Self {
        self.0.traits.get_or_insert_default().labels.extend(labels(text));
        self
    }

    /// It lists GPUs of these names. One that ends in `!` has failed.
    pub fn devices(mut self, names: &str) -> Self {
        let device = |name: &str| Device {
            name: name.trim_end_matches('!').into(),
            resource: GPU.into(),
            is_failed: name.ends_with('!'),
            ..Default::default()
        };
        self.0.traits.get_or_insert_default().devices =
            names.split_whitespace().map(device).collect();
        self
    }

    pub fn taint(mut self, key: &str, value: &str, effect: TaintEffect) -> Self {
        let taint = Taint { key: key.into(), value: value.into(), effect };
        self.0.traits.get_or_insert_default().taints.push(taint);
        self
    }
}

#[derive(Clone)]
pub struct App(pub ApplicationSpec);

pub fn app(id: &str, queue: &str) -> App {
    let queue = format!("root.{queue}").into();
    App(ApplicationSpec { id: id.into(), queue, ..Default::default() }).user("ann", &[])
}

impl App {
    pub fn user(mut self, name: &str, groups: &[&str]) -> Self {
        let groups = groups.iter().map(|&group| group.into()).collect();
        self.0.user = User { name: name.into(), groups };
        self
    }

    pub fn partition(mut self, name: &str) -> Self {
        self.0.partition = name.into();
        self
    }

    pub fn tag(mut self, key: &str, value: &str) -> Self {
        self.0.tags.insert(key.into(), value.into());
        self
    }

    pub fn min(mut self, minimum: &str) -> Self {
        self.0.min_resources = amount(minimum);
        self
    }

    pub fn gang(mut self, total: &str) -> Self {
        self.0.placeholder_ask = amount(total);
        self
    }

    pub fn hard(mut self) -> Self {
        self.0.hard_gang = true;
        self
    }

    pub fn timeout(mut self, seconds: u64) -> Self {
        self.0.gang_timeout = Some(Duration::from_secs(seconds));
        self
    }

    pub fn within(mut self, label_key: &str, required: bool) -> Self {
        self.0.gang_topology =
            Some(GangTopology { label_key: label_key.into(), required, preferred_key: None });
        self
    }

    pub fn preferably_within(mut self, label_key: &str) -> Self {
        self.0.gang_topology.as_mut().unwrap().preferred_key = Some(label_key.into());
        self
    }

    pub fn of_kind(mut self, kind: &str) -> Self {
        self.0.kind = kind.into();
        self
    }

    pub fn runs_at_most(mut self, seconds: u64) -> Self {
        self.0.max_run_time = Some(Duration::from_secs(seconds));
        self
    }
}

pub fn remove_app(id: &str) -> Command {
    Command::RemoveApplication { partition: "".into(), id: id.into() }
}

pub fn application_of(key: &str) -> &str {
    key.split('/').next().unwrap()
}

#[derive(Clone)]
pub struct Ask(pub AskSpec);

/// Given only an application as its key, it gets the next number when a `Sim` sends it.
pub fn ask(key: &str, size: &str) -> Ask {
    let application = application_of(key).into();
    Ask(AskSpec { key: key.into(), application, resources: amount(size), ..Default::default() })
}

pub fn foreign(key: &str, size: &str, node: &str) -> Ask {
    Ask(AskSpec { application: "".into(), foreign: true, ..ask(key, size).on(node).0 })
}

impl Ask {
    pub fn with(mut self, change: impl FnOnce(&mut AskSpec)) -> Self {
        change(&mut self.0);
        self
    }

    pub fn details(self, change: impl FnOnce(&mut AskDetails)) -> Self {
        self.with(|spec| change(Arc::make_mut(spec.details.get_or_insert_default())))
    }

    pub fn constrained(self, change: impl FnOnce(&mut Constraints)) -> Self {
        self.details(|details| change(&mut details.constraints))
    }

    pub fn priority(self, priority: i32) -> Self {
        self.with(|spec| spec.priority = priority)
    }

    pub fn created(self, unix_seconds: u64) -> Self {
        self.with(|spec| spec.created = Some(Time::from_unix_seconds(unix_seconds)))
    }

    /// It already runs there.
    pub fn on(self, node: &str) -> Self {
        self.with(|spec| spec.node = Some(node.into()))
    }

    pub fn using(self, devices: &str) -> Self {
        self.with(|spec| spec.devices = devices.split_whitespace().map(Into::into).collect())
    }

    pub fn preempts(self) -> Self {
        self.with(|spec| {
            spec.flags.has_preemption_policy = true;
            spec.flags.allow_preempt_other = true;
        })
    }

    pub fn preemptible(self) -> Self {
        self.with(|spec| {
            spec.flags.has_preemption_policy = true;
            spec.flags.allow_preempt_self = true;
        })
    }

    pub fn originator(self) -> Self {
        self.with(|spec| spec.flags.originator = true)
    }

    pub fn member(self, task_group: &str) -> Self {
        self.details(|details| details.task_group = task_group.into())
    }

    pub fn placeholder(self, task_group: &str) -> Self {
        self.member(task_group).with(|spec| spec.flags.placeholder = true)
    }

    pub fn budget(self, name: &str) -> Self {
        self.details(|details| details.disruption_budgets.push(name.into()))
    }

    pub fn labels(self, text: &str) -> Self {
        self.details(|details| details.labels.extend(labels(text)))
    }

    pub fn requires(self, node: &str) -> Self {
        self.constrained(|it| it.required_node = Some(node.into()))
    }

    pub fn selects(self, label: &str) -> Self {
        self.constrained(|it| it.node_selector = Some(selector(label)))
    }

    pub fn pinned(self, node: &str) -> Self {
        self.selects(&format!("{HOST}={node}"))
    }

    pub fn prefers(self, label: &str, weight: i32) -> Self {
        self.constrained(|it| it.preferences.push(Preference { weight, term: label_term(label) }))
    }

    pub fn tolerates(self, key: &str, value: Option<&str>, effect: Option<TaintEffect>) -> Self {
        let toleration = Toleration { key: key.into(), value: value.map(Into::into), effect };
        self.constrained(|it| it.tolerations.push(toleration))
    }

    pub fn port(self, port: u32, protocol: &str, address: &str) -> Self {
        let port = HostPort { port, protocol: protocol.into(), address: address.into() };
        self.constrained(|it| it.host_ports.push(port))
    }

    pub fn near(self, label: &str, topology_key: &str) -> Self {
        let term = AffinityTerm { selector: selector(label), topology_key: topology_key.into() };
        self.constrained(|it| it.affinity.push(term))
    }

    pub fn away_from(self, label: &str, topology_key: &str) -> Self {
        let term = AffinityTerm { selector: selector(label), topology_key: topology_key.into() };
        self.constrained(|it| it.anti_affinity.push(term))
    }

    pub fn drawn_to(self, label: &str, topology_key: &str, weight: i32) -> Self {
        let term = AffinityTerm { selector: selector(label), topology_key: topology_key.into() };
        self.constrained(|it| it.peer_preferences.push(PeerPreference { weight, term }))
    }

    pub fn in_part(self, name: &str, label_key: &str) -> Self {
        self.constrained(|it| {
            it.part = Some(GangPart { name: name.into(), label_key: label_key.into() })
        })
    }

    pub fn should_end_within(self, seconds: u64) -> Self {
        self.details(|details| details.run_time_bound = Some(Duration::from_secs(seconds)))
    }

    pub fn spreads(self, spread: Spread) -> Self {
        self.constrained(|it| it.spread.push(spread))
    }
}

/// A key without `/` names a foreign allocation, and one that ends in `/` a whole application.
pub fn release(key: &str, termination: Termination) -> Release {
    let application = if key.contains('/') { application_of(key) } else { "" };
    let key = if key.ends_with('/') { "" } else { key };
    Release { application: application.into(), key: key.into(), termination, ..Default::default() }
}

pub fn stop(key: &str) -> Command {
    Command::Release(release(key, Termination::Stopped))
}

pub fn budget(name: &str, allowed: Option<u32>) -> Command {
    Command::SetDisruptionBudget { name: name.into(), allowed }
}

impl From<Node> for Command {
    fn from(node: Node) -> Self {
        Self::Node(Box::new(node.0))
    }
}

impl From<App> for Command {
    fn from(app: App) -> Self {
        Self::AddApplication(Box::new(app.0))
    }
}

impl From<Ask> for Command {
    fn from(ask: Ask) -> Self {
        Self::Ask(ask.0)
    }
}
