//! Random nodes and pods.
//!
//! Many seeds share a control plane, each in a *lane*. A lane has its own namespaces
//! and topology keys, and a taint that keeps the pods of other lanes off its nodes.

use fastrand::Rng;

use crate::harness::*;

pub const NODES_MAX: usize = 6;

pub struct Dice {
    pub rng: Rng,
    pub lane: String,
    /// Starts every name, so that no two runs share one.
    pub run: String,
}

pub fn namespaces(lane: &str) -> [String; 2] {
    [lane.to_owned(), format!("{lane}-other")]
}

impl Dice {
    pub fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.rng.usize(..from.len())]
    }

    pub fn percent(&mut self, chance: u8) -> bool {
        self.rng.u8(..100) < chance
    }

    /// Makes something, or `null`, which the API server takes for nothing.
    pub fn maybe(&mut self, chance: u8, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.percent(chance) { make(self) } else { Value::Null }
    }

    pub fn some(&mut self, make: impl Fn(&mut Self) -> Value) -> Value {
        (0..self.pick(&[1, 1, 2])).map(|_| make(self)).collect()
    }

    pub fn node_label(&mut self, key: &str) -> &'static str {
        match key {
            "zone" => self.pick(&["x", "y", "z"]),
            "disk" => self.pick(&["ssd", "hdd"]),
            _ => self.pick(&["1", "5", "10", "many"]),
        }
    }

    fn taint(&mut self) -> Value {
        let effect = self.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule"]);
        json!({"key": self.pick(&["k", "l"]), "value": self.pick(&["", "v"]), "effect": effect})
    }

    pub fn name(&self, kind: &str, number: usize) -> String {
        format!("{}-{kind}{number}", self.run)
    }

    /// The lane's own label for `host`, `zone`, `disk` or `size`.
    pub fn key(&self, topology: &str) -> String {
        format!("{topology}-{}", self.lane)
    }

    fn namespace(&mut self, other: u8) -> String {
        namespaces(&self.lane)[usize::from(self.percent(other))].clone()
    }

    pub fn node(&mut self, number: usize) -> Value {
        let mut node = node(&self.name("n", number), self.pick(&["2", "4", "8"]))
            .labels(json!({"lane": self.lane, self.key("host"): number.to_string()}));
        for key in ["zone", "disk", "size"] {
            if self.percent(85) {
                node["metadata"]["labels"][self.key(key)] = json!(self.node_label(key));
            }
        }
        let room = json!({"pods": self.pick(&["3", "110", "110"]), "example.com/gpu": self.pick(&["0", "2"])});
        let mut taints = vec![json!({"key": "lane", "value": self.lane, "effect": "NoExecute"})];
        taints.extend(self.percent(30).then(|| self.taint()));
        // In a real cluster, a controller adds this taint to a node that is cordoned.
        let cordon = json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"});
        let is_cordoned = self.percent(10);
        taints.extend(is_cordoned.then_some(cordon));
        node.spec(json!({"taints": taints, "unschedulable": is_cordoned}))
            .with(json!({"status": {"allocatable": room}}))
    }

    fn node_term(&mut self) -> Value {
        if self.percent(15) {
            let (operator, name) = (self.pick(&["In", "NotIn"]), self.rng.usize(..NODES_MAX));
            let name = self.name("n", name);
            return json!({"matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]}]});
        }
        let expressions = self.some(|dice| {
            let key = dice.pick(&["zone", "disk", "size"]);
            match dice.pick(&["In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]) {
                operator @ ("Gt" | "Lt") => json!({"key": dice.key("size"), "operator": operator, "values": ["5"]}),
                operator @ ("In" | "NotIn") => {
                    json!({"key": dice.key(key), "operator": operator, "values": dice.some(|it| json!(it.node_label(key)))})
                }
                operator => json!({"key": dice.key(key), "operator": operator}),
            }
        });
        json!({"matchExpressions": expressions})
    }

    fn toleration(&mut self) -> Value {
        match self.rng.u8(..6) {
            0 => json!({"operator": "Exists"}),
            1 => json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}),
            2 => json!({"key": self.pick(&["k", "l"]), "operator": "Exists"}),
            3 => self.taint().with(json!({"effect": ""})),
            _ => self.taint(),
        }
    }

    pub fn app(&mut self) -> &'static str {
        self.pick(&["a", "b", "c", "d"])
    }

    fn pod_selector(&mut self) -> Value {
        match self.rng.u8(..16) {
            0 => Value::Null,
            1 => json!({}),
            2..=4 => {
                let operator = self.pick(&["In", "NotIn"]);
                json!({"matchExpressions": [{"key": "app", "operator": operator, "values": [self.app(), self.app()]}]})
            }
            _ => json!({"matchLabels": {"app": self.app()}}),
        }
    }

    /// Keys may be added only to a selector that is there.
    fn revision_key(&mut self, selector: &Value) -> Value {
        self.maybe(if selector.is_null() { 0 } else { 25 }, |_| json!(["rev"]))
    }

    fn pod_terms(&mut self) -> Value {
        let terms = self.some(|dice| {
            let (topology, selector) = (dice.pick(&["host", "zone", "disk"]), dice.pod_selector());
            let keys = dice.pick(&["matchLabelKeys", "mismatchLabelKeys"]);
            // No `NotIn` or `DoesNotExist`: kube-scheduler 1.34 lets those match every namespace.
            let team = |dice: &mut Self| match dice.rng.u8(..3) {
                0 => json!({}),
                1 => json!({"matchLabels": {"team": "other"}}),
                _ => json!({"matchExpressions": [{"key": "team", "operator": "In", "values": ["own"]}]}),
            };
            json!({
                "topologyKey": dice.key(topology),
                keys: dice.revision_key(&selector),
                "labelSelector": selector,
                "namespaces": dice.maybe(20, |it| json!([it.namespace(50)])),
                "namespaceSelector": dice.maybe(25, team),
            })
        });
        json!({REQUIRED: terms})
    }

    fn spread(&mut self, topology: &str) -> Value {
        let selector = self.pod_selector();
        json!({
            "topologyKey": self.key(topology),
            "maxSkew": self.pick(&[1, 1, 2]),
            "whenUnsatisfiable": "DoNotSchedule",
            "matchLabelKeys": self.revision_key(&selector),
            "labelSelector": selector,
            "minDomains": self.maybe(35, |it| json!(it.rng.u8(2..5))),
            "nodeAffinityPolicy": self.pick(&["Honor", "Honor", "Ignore"]),
            "nodeTaintsPolicy": self.pick(&["Honor", "Ignore"]),
        })
    }

    fn ports(&mut self) -> Value {
        let (address, protocol) = (
            self.pick(&["", "0.0.0.0", "127.0.0.1", "127.0.0.2"]),
            self.pick(&["TCP", "TCP", "UDP"]),
        );
        json!([{"containerPort": 80, "hostPort": 80, "hostIP": address, "protocol": protocol}])
    }

    /// With `peers`, it may have affinity, anti-affinity and spread.
    pub fn pod(&mut self, name: &str, peers: bool) -> Value {
        let chance = |percent| if peers { percent } else { 0 };
        let gpus = self.maybe(15, |it| json!({"example.com/gpu": it.pick(&["1", "2"])}));
        let init = self.maybe(25, |dice| {
            let mut one = |name| {
                let policy = dice.maybe(50, |_| json!("Always"));
                container(name, dice.pick(&["250m", "1", "3"]))
                    .with(json!({"restartPolicy": policy}))
            };
            json!([one("first"), one("second")])
        });
        let spread = self.maybe(chance(40), |dice| {
            let first = dice.rng.usize(..2);
            ["host", "zone", "disk"][first..first + dice.pick(&[1, 1, 2])]
                .iter()
                .map(|key| dice.spread(key))
                .collect()
        });
        let mut tolerations = vec![json!({"key": "lane", "value": self.lane})];
        tolerations.extend((0..self.pick(&[0, 0, 1, 2])).map(|_| self.toleration()));
        let mut selector = self.maybe(25, |it| json!({it.key("disk"): it.node_label("disk")}));
        if tolerations.iter().any(|it| it["key"].is_null()) {
            selector["lane"] = json!(self.lane);
        }
        let spec = json!({
            "containers": [{"ports": self.maybe(25, Self::ports), "resources": {"limits": gpus}}],
            "initContainers": init,
            "nodeSelector": selector,
            "tolerations": tolerations,
            "topologySpreadConstraints": spread,
            "affinity": {
                "nodeAffinity": self.maybe(25, |it| json!({REQUIRED: {"nodeSelectorTerms": it.some(Self::node_term)}})),
                "podAffinity": self.maybe(chance(15), Self::pod_terms),
                "podAntiAffinity": self.maybe(chance(20), Self::pod_terms),
            },
        });
        let revision = self.maybe(80, |it| json!(it.pick(&["1", "2"])));
        let mut labels =
            json!({"app": self.app(), "rev": revision, "queue": "root.all", "applicationId": name});
        labels.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let pod = pod(name, self.pick(&["0", "100m", "100m", "500m", "2"])).spec(spec);
        pod.labels(labels).with(json!({"metadata": {"namespace": self.namespace(20)}}))
    }
}
