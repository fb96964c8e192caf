//! What one seed puts in a cluster, and the pods that it then tries there.

use super::dice::{Dice, NODES_MAX, namespaces};
use crate::harness::*;

const PROBES: usize = 4;
const TRACKED: &str = "tracked.example.com";
const BOUND_CLAIMS: usize = 4;

/// What all lanes share.
pub fn common() -> Vec<Value> {
    let priority =
        |name| object("scheduling.k8s.io/v1", "PriorityClass", name).with(json!({"value": 100}));
    let driver = object("storage.k8s.io/v1", "CSIDriver", TRACKED);
    vec![
        priority("high"),
        priority("polite").with(json!({"preemptionPolicy": "Never"})),
        driver.spec(json!({"storageCapacity": true})),
    ]
}

/// What a lane keeps from seed to seed.
pub fn fixtures(lane: &str) -> Vec<Value> {
    let [own, other] = namespaces(lane).map(|name| object("v1", "Namespace", &name));
    let zones =
        json!([{"matchLabelExpressions": [{"key": format!("zone-{lane}"), "values": ["x", "y"]}]}]);
    vec![
        own.labels(json!({"team": "own"})),
        other.labels(json!({"team": "other"})),
        class(&format!("{lane}-local"), "kubernetes.io/no-provisioner"),
        class(&format!("{lane}-zonal"), DRIVER).with(json!({"allowedTopologies": zones})),
        class(&format!("{lane}-tracked"), TRACKED),
    ]
}

pub struct Probe {
    pub pod: Value,
    /// Placing it changes its claims.
    pub has_unbound_claims: bool,
    /// False if it lacks something that no node brings.
    pub nodes_can_help: bool,
}

#[derive(Default)]
pub struct World {
    /// Each is made with its `status`, if it has one.
    pub objects: Vec<Value>,
    pub residents: Vec<Value>,
    pub probes: Vec<Probe>,
    /// Tried last, since it may evict residents.
    pub preemptor: Option<Probe>,
    nodes: usize,
    /// The claims that are `ReadWriteOncePod`.
    exclusive: Vec<String>,
}

impl World {
    pub fn new(dice: &mut Dice) -> Self {
        let mut world = Self { nodes: dice.rng.usize(3..=NODES_MAX), ..Self::default() };
        let (storage, preemption) = (dice.percent(65), dice.percent(40));
        for number in 0..world.nodes {
            let node = dice.node(number);
            let node = if storage { world.add_drivers(dice, node) } else { node };
            world.objects.push(node);
        }
        if storage {
            world.add_bound_claims(dice);
            world.add_free_storage(dice);
        }
        for number in 0..dice.rng.usize(3..9) {
            world.add_resident(dice, number, storage, preemption);
        }
        for number in 0..PROBES {
            let pod = dice.pod(&dice.name("p", number), true);
            let mut probe = Probe { pod, has_unbound_claims: false, nodes_can_help: true };
            if storage && dice.percent(80) {
                world.give_claims(dice, &mut probe);
            }
            world.probes.push(probe);
        }
        if preemption {
            world.add_preemption(dice);
        }
        world
    }

    fn some_node(&self, dice: &mut Dice) -> String {
        let number = dice.rng.usize(..self.nodes);
        dice.name("n", number)
    }

    /// A label of a host or a zone, and a value of it.
    fn some_place(&self, dice: &mut Dice, host: u8) -> (String, String) {
        match dice.percent(host) {
            true => (HOSTNAME.to_owned(), self.some_node(dice)),
            false => (dice.key("zone"), dice.node_label("zone").to_owned()),
        }
    }

    fn add_drivers(&mut self, dice: &mut Dice, node: Value) -> Value {
        let limits =
            [DRIVER, EBS].map(|it| (it, dice.pick(&[None, Some(1), Some(1), Some(2), Some(3)])));
        self.objects.push(csi_node(&name_of(&node), &limits));
        let zone = node["metadata"]["labels"][dice.key("zone")].clone();
        let keys = [ZONE, "topology.ebs.csi.aws.com/zone", OLD_ZONE];
        let keys = keys[..dice.pick(&[2, 2, 3])].iter().filter(|_| !zone.is_null());
        keys.fold(node, |node, key| node.labels(json!({*key: zone})))
    }

    fn add_bound_claims(&mut self, dice: &mut Dice) {
        for number in 0..BOUND_CLAIMS {
            let (name, handle) = (dice.name("b", number), dice.rng.usize(..BOUND_CLAIMS));
            let [mut volume, claim] = bound_pair(&name, &dice.lane);
            let zone = dice.node_label("zone");
            if dice.percent(35) {
                volume["spec"]["awsElasticBlockStore"] = ebs_disk(dice, handle);
                volume["spec"]["nodeAffinity"] =
                    dice.maybe(60, |it| within(it.pick(&[ZONE, OLD_ZONE]), zone));
            } else {
                volume["spec"]["csi"] =
                    json!({"driver": DRIVER, "volumeHandle": dice.name("h", handle)});
                let (key, value) = self.some_place(dice, 30);
                volume["spec"]["nodeAffinity"] = dice.maybe(45, |_| within(&key, &value));
                if dice.percent(25) {
                    let zones = format!("{zone}__{}", dice.node_label("zone"));
                    volume = volume.labels(json!({dice.pick(&[ZONE, OLD_ZONE]): zones}));
                }
            }
            let mode = if dice.percent(10) { "ReadWriteOncePod" } else { "ReadWriteOnce" };
            self.exclusive.extend((mode == "ReadWriteOncePod").then_some(name));
            self.objects.extend([volume, claim].map(|it| it.spec(json!({"accessModes": [mode]}))));
        }
        // No pod uses this one: kube-scheduler would count it twice.
        if dice.percent(30) {
            let name = dice.name("left", 0);
            let [volume, _] = bound_pair(&name, &dice.lane);
            let attachment = attachment(&name, &self.some_node(dice));
            self.objects.extend([
                volume.spec(json!({"csi": {"driver": DRIVER, "volumeHandle": name}})),
                attachment,
            ]);
        }
    }

    /// No two sizes are equal, since kube-scheduler breaks ties at random.
    fn add_free_storage(&mut self, dice: &mut Dice) {
        for number in 0..dice.rng.usize(..7) {
            let (key, value) = self.some_place(dice, 65);
            let kind = dice.pick(&["local", "local", "local", "zonal"]);
            let volume = object("v1", "PersistentVolume", &dice.name("f", number)).spec(json!({
                "storageClassName": format!("{}-{kind}", dice.lane),
                "capacity": {"storage": format!("{}Gi", number + 2)},
                "accessModes": [dice.pick(&["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOnce", "ReadOnlyMany"])],
                "local": {"path": "/data"},
                "nodeAffinity": within(&key, &value),
            }));
            let volume = volume.labels(json!({"speed": dice.pick(&["fast", "slow"])}));
            self.objects.push(volume.with(json!({"status": {"phase": "Available"}})));
        }
        for number in 0..dice.rng.usize(..3) {
            let (key, value) = self.some_place(dice, 40);
            let pool =
                object("storage.k8s.io/v1", "CSIStorageCapacity", &dice.name("pool", number));
            self.objects.push(pool.with(json!({
                "metadata": {"namespace": dice.lane},
                "storageClassName": format!("{}-tracked", dice.lane),
                "nodeTopology": {"matchLabels": {key: value}},
                "capacity": dice.pick(&["1Gi", "9Gi", "9Gi"]),
                "maximumVolumeSize": dice.maybe(25, |_| json!("2Gi")),
            })));
        }
    }

    /// It is put on a node whether or not it fits there.
    fn add_resident(&mut self, dice: &mut Dice, number: usize, storage: bool, preemption: bool) {
        // A victim is taken only from the preemptor's node, so none may shun it from afar.
        let mut pod = dice.pod(&dice.name("r", number), !preemption);
        let scheduler = dice.pick(&["allot", "allot", "allot", "other"]);
        pod = pod.spec(json!({"nodeName": self.some_node(dice), "schedulerName": scheduler}));
        if storage && dice.percent(60) {
            let number = dice.rng.usize(..BOUND_CLAIMS);
            pod["metadata"]["namespace"] = json!(dice.lane);
            pod["spec"]["volumes"] = match dice.percent(70) {
                true => json!([mount(&dice.name("b", number))]),
                false => {
                    json!([{"name": "inline", "awsElasticBlockStore": ebs_disk(dice, number)}])
                }
            };
        }
        if preemption && dice.percent(80) {
            let ready = json!({"type": "Ready", "status": dice.pick(&["True", "False"])});
            pod["status"] = json!({"phase": "Running", "conditions": [ready]});
        }
        self.residents.push(pod);
    }

    fn give_claims(&mut self, dice: &mut Dice, probe: &mut Probe) {
        let mut names = Vec::new();
        let (count, unbound) = (dice.pick(&[1, 1, 2, 2, 3]), dice.pick(&[0, 50, 100]));
        for number in 0..count {
            if !dice.percent(unbound) {
                let number = dice.rng.usize(..BOUND_CLAIMS);
                let name = dice.name("b", number);
                let uses = |pod: &Value| pod["spec"]["volumes"][0] == mount(&name);
                probe.nodes_can_help &=
                    !(self.exclusive.contains(&name) && self.residents.iter().any(uses));
                names.extend((!names.contains(&name)).then_some(name));
                continue;
            }
            let name = format!("{}-c{number}", name_of(&probe.pod));
            // Nothing binds a claim without a class, and one in 50 does not exist.
            let kind = dice.pick(&["local", "local", "local", "zonal", "tracked"]);
            let (has_class, exists) = (dice.percent(98), dice.percent(98));
            let class = if has_class { format!("{}-{kind}", dice.lane) } else { String::new() };
            let claim = claim(&name, &class).with(json!({"metadata": {"namespace": dice.lane}}));
            let claim = claim.spec(json!({
                "resources": {"requests": {"storage": format!("{}Gi", count - number)}},
                "selector": dice.maybe(15, |_| json!({"matchLabels": {"speed": "fast"}})),
            }));
            self.objects.extend(exists.then_some(claim));
            probe.nodes_can_help &= has_class && exists;
            probe.has_unbound_claims = true;
            names.push(name);
        }
        probe.pod["metadata"]["namespace"] = json!(dice.lane);
        probe.pod["spec"]["volumes"] = names.iter().map(|name| mount(name)).collect();
    }

    /// A budget allows all evictions or none, so that each can be tried alone.
    fn add_preemption(&mut self, dice: &mut Dice) {
        for number in 0..dice.rng.usize(..4) {
            let apps =
                json!([{"key": "app", "operator": "In", "values": [dice.app(), dice.app()]}]);
            let budget = object("policy/v1", "PodDisruptionBudget", &dice.name("budget", number));
            self.objects.push(budget.with(json!({
                "metadata": {"namespace": dice.lane},
                "spec": {
                    "selector": dice.maybe(95, |it| json!({"matchExpressions": it.maybe(80, |_| apps)})),
                    "unhealthyPodEvictionPolicy": dice.maybe(50, |it| json!(it.pick(&["AlwaysAllow", "IfHealthyBudget"]))),
                },
                "status": {
                    "observedGeneration": dice.pick(&[1, 1, 1, 0]),
                    "disruptionsAllowed": dice.pick(&[0, 0, 99]),
                    "currentHealthy": dice.rng.u8(..3),
                    "desiredHealthy": dice.rng.u8(..3),
                },
            })));
        }
        // It is aimed at a resident's node, and needs most of it.
        let large = json!({"containers": [container("main", "2")]});
        self.residents[0] = self.residents[0].take().spec(large);
        let target = self.residents[0]["spec"]["nodeName"].clone();
        let node = self
            .objects
            .iter()
            .find(|it| it["kind"] == "Node" && it["metadata"]["name"] == target)
            .unwrap();
        let cpu = text(&node["status"]["allocatable"]["cpu"]).parse::<u32>().unwrap() * 1000;
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [target]}]});
        let name = dice.name("urgent", 0);
        let mut pod = pod(&name, &format!("{}m", cpu - dice.pick(&[0, 1000, 1500])))
            .labels(json!({"queue": "root.all", "applicationId": name}))
            .with(json!({"metadata": {"namespace": dice.lane}}))
            .spec(json!({
                "priorityClassName": dice.pick(&["high", "high", "high", "polite"]),
                "tolerations": [{"operator": "Exists"}],
                "nodeSelector": {"lane": dice.lane},
            }));
        let (is_aimed, is_daemon) =
            dice.pick(&[(false, false), (true, false), (true, false), (true, true)]);
        if is_aimed {
            pod["spec"]["affinity"] =
                json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}});
        }
        if is_daemon {
            pod = of_daemon_set(pod);
        }
        self.preemptor = Some(Probe { pod, has_unbound_claims: false, nodes_can_help: !is_daemon });
    }
}

fn ebs_disk(dice: &mut Dice, number: usize) -> Value {
    json!({"volumeID": format!("{}vol-{}", dice.pick(&["", "aws://x/"]), dice.name("d", number))})
}
