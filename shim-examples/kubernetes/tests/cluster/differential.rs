//! On random clusters, Allot can place a pod exactly when kube-scheduler can.

use fastrand::Rng;

use crate::harness::proto::admin::ExplainRequest;
use crate::harness::*;

const PROBES: usize = 70;
const NAMESPACES: [&str; 2] = ["default", "other"];
const TOPOLOGIES: [&str; 3] = [HOSTNAME, "zone", "disk"];

struct Dice(Rng);

impl Dice {
    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.0.usize(..from.len())]
    }

    fn percent(&mut self, chance: u8) -> bool {
        self.0.u8(..100) < chance
    }

    /// Makes something, or `null`, which the API server takes for nothing.
    fn maybe(&mut self, chance: u8, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.percent(chance) { make(self) } else { Value::Null }
    }

    fn some(&mut self, make: impl Fn(&mut Self) -> Value) -> Value {
        (0..self.pick(&[1, 1, 2])).map(|_| make(self)).collect()
    }

    fn node_label(&mut self, key: &str) -> &'static str {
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

    fn node(&mut self, name: &str) -> Value {
        let mut node = node(name, self.pick(&["2", "4", "8"]));
        for key in ["zone", "disk", "size"] {
            if self.percent(85) {
                node["metadata"]["labels"][key] = json!(self.node_label(key));
            }
        }
        let room = json!({"pods": self.pick(&["3", "110", "110"]), "example.com/gpu": self.pick(&["0", "2"])});
        let taints = self.maybe(30, |dice| json!([dice.taint()]));
        node.spec(json!({"taints": taints, "unschedulable": self.percent(10)}))
            .with(json!({"status": {"allocatable": room}}))
    }

    fn node_term(&mut self) -> Value {
        if self.percent(15) {
            let (operator, name) = (self.pick(&["In", "NotIn"]), format!("n{}", self.0.u8(..6)));
            return json!({"matchFields": [{"key": "metadata.name", "operator": operator, "values": [name]}]});
        }
        let expressions = self.some(|dice| {
            let key = dice.pick(&["zone", "disk", "size"]);
            match dice.pick(&["In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]) {
                operator @ ("Gt" | "Lt") => json!({"key": "size", "operator": operator, "values": ["5"]}),
                operator @ ("In" | "NotIn") => {
                    json!({"key": key, "operator": operator, "values": dice.some(|it| json!(it.node_label(key)))})
                }
                operator => json!({"key": key, "operator": operator}),
            }
        });
        json!({"matchExpressions": expressions})
    }

    fn toleration(&mut self) -> Value {
        match self.0.u8(..6) {
            0 => json!({"operator": "Exists"}),
            1 => json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}),
            2 => json!({"key": self.pick(&["k", "l"]), "operator": "Exists"}),
            3 => self.taint().with(json!({"effect": ""})),
            _ => self.taint(),
        }
    }

    fn app(&mut self) -> &'static str {
        self.pick(&["a", "b", "c", "d"])
    }

    fn pod_selector(&mut self) -> Value {
        match self.0.u8(..16) {
            0 => Value::Null,
            1 => json!({}),
            2..=4 => {
                let operator = self.pick(&["In", "NotIn"]);
                json!({"matchExpressions": [{"key": "app", "operator": operator, "values": [self.app(), self.app()]}]})
            }
            _ => json!({"matchLabels": {"app": self.app()}}),
        }
    }

    fn pod_terms(&mut self) -> Value {
        let terms = self.some(|dice| {
            json!({
                "topologyKey": dice.pick(&TOPOLOGIES),
                "labelSelector": dice.pod_selector(),
                "namespaces": dice.maybe(20, |it| json!([it.pick(&NAMESPACES)])),
                "namespaceSelector": dice.maybe(20, |it| json!({"matchLabels": it.maybe(60, |_| json!({"team": "other"}))})),
            })
        });
        json!({REQUIRED: terms})
    }

    fn spread(&mut self, key: &str) -> Value {
        json!({
            "topologyKey": key,
            "maxSkew": self.pick(&[1, 1, 2]),
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": self.pod_selector(),
            "minDomains": self.maybe(25, |it| json!(it.0.u8(2..6))),
            "nodeAffinityPolicy": self.pick(&["Honor", "Ignore"]),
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

    fn pod(&mut self, name: &str) -> Value {
        let gpus = self.maybe(15, |it| json!({"example.com/gpu": it.pick(&["1", "2"])}));
        let init = self.maybe(25, |dice| {
            let mut one = |name| {
                let policy = dice.maybe(50, |_| json!("Always"));
                container(name, dice.pick(&["250m", "1", "3"]))
                    .with(json!({"restartPolicy": policy}))
            };
            json!([one("first"), one("second")])
        });
        let spread = self.maybe(35, |dice| {
            let first = dice.0.usize(..2);
            TOPOLOGIES[first..first + dice.pick(&[1, 1, 2])]
                .iter()
                .map(|key| dice.spread(key))
                .collect()
        });
        let spec = json!({
            "containers": [{"ports": self.maybe(25, Self::ports), "resources": {"limits": gpus}}],
            "initContainers": init,
            "nodeSelector": self.maybe(20, |it| json!({"disk": it.node_label("disk")})),
            "tolerations": self.maybe(50, |it| it.some(Self::toleration)),
            "topologySpreadConstraints": spread,
            "affinity": {
                "nodeAffinity": self.maybe(35, |it| json!({REQUIRED: {"nodeSelectorTerms": it.some(Self::node_term)}})),
                "podAffinity": self.maybe(20, Self::pod_terms),
                "podAntiAffinity": self.maybe(20, Self::pod_terms),
            },
        });
        let namespace = self.pick(&["default", "default", "default", "other"]);
        let pod = pod(name, self.pick(&["0", "100m", "100m", "500m", "2"])).spec(spec);
        pod.labels(json!({"app": self.app()})).with(json!({"metadata": {"namespace": namespace}}))
    }
}

/// Whether kube-scheduler binds the pod. It may hear late of the pod that went
/// before, so where a bind is expected its refusal is not final.
async fn stock_verdict(cluster: &Cluster, pod: Value, expected: bool) -> bool {
    let created =
        cluster.create(pod.clone().spec(json!({"schedulerName": "default-scheduler"}))).await;
    let placed = eventually(&format!("kube-scheduler binds, as Allot did, {pod}"), async || {
        let pod = cluster.find(&path_of(&created)).await?;
        let verdict = condition(&pod, "PodScheduled");
        match node_of(&pod) {
            None if expected || verdict["reason"] != "Unschedulable" => Err(verdict.to_string()),
            node => Ok(node.is_some()),
        }
    })
    .await;
    cluster.delete(&path_of(&created)).await;
    placed
}

/// The node that Allot binds the pod to, or its explanation. The pod is deleted again.
async fn allot_verdict(cluster: &Cluster, pod: Value) -> Result<String, String> {
    let application = name_of(&pod);
    let created = cluster.create(pod.labels(json!({"applicationId": application}))).await;
    let mut core = cluster.core.admin();
    let verdict = eventually("Allot decides", async || {
        let pod = cluster.find(&path_of(&created)).await?;
        if let Some(node) = node_of(&pod) {
            return Ok(Ok(node.to_owned()));
        }
        let request = ExplainRequest { application: application.clone(), ..Default::default() };
        let why = core.explain(request).await.map_err(|it| it.to_string())?.into_inner();
        if why.reason == "no_node" { Ok(Err(why.summary)) } else { Err(why.summary) }
    })
    .await;
    cluster.delete(&path_of(&created)).await;
    verdict
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn allot_places_a_pod_exactly_when_kube_scheduler_does() {
    let mut cluster = Cluster::start([]).await;
    cluster.create(object("v1", "Namespace", "other").labels(json!({"team": "other"}))).await;
    let seeds: u64 = std::env::var("DIFFERENTIAL_SEEDS").map_or(4, |count| count.parse().unwrap());
    let (mut placeable, mut unplaceable) = (0, 0);
    for seed in 0..seeds {
        let mut dice = Dice(Rng::with_seed(seed));
        let names: Vec<_> = (0..dice.0.u8(4..8)).map(|n| format!("n{n}")).collect();
        cluster.create_all(names.iter().map(|name| dice.node(name))).await;
        cluster.restart_shim().await;
        let _stock = cluster.start_kube_scheduler();

        for number in 0..PROBES {
            let name = format!("s{seed}-p{number}");
            let pod = dice.pod(&name);
            let named = |suffix| {
                pod.clone().with(json!({"metadata": {"name": format!("{name}-{suffix}")}}))
            };
            let ours = allot_verdict(&cluster, pod.clone()).await;
            let theirs = stock_verdict(&cluster, named("stock"), ours.is_ok()).await;
            assert_eq!(ours.is_ok(), theirs, "seed {seed}: Allot says {ours:?} of {pod}");
            let Ok(node) = ours else {
                unplaceable += 1;
                continue;
            };
            placeable += 1;
            // kube-scheduler must accept that very node. Pinning would change what a spread counts.
            if pod["spec"]["topologySpreadConstraints"].is_null() {
                stock_verdict(
                    &cluster,
                    named("pinned").spec(json!({"nodeSelector": {HOSTNAME: node}})),
                    true,
                )
                .await;
            }
            if dice.percent(40) {
                let scheduler = dice.pick(&["allot", "other"]);
                let resident =
                    named("stays").spec(json!({"nodeName": node, "schedulerName": scheduler}));
                cluster.create(resident).await;
            }
        }
        for namespace in NAMESPACES {
            cluster.delete(&format!("/api/v1/namespaces/{namespace}/pods")).await;
        }
        cluster.delete("/api/v1/nodes").await;
    }
    println!("{placeable} placeable and {unplaceable} unplaceable pods agree");
    assert!(
        placeable.min(unplaceable) * 5 > placeable + unplaceable,
        "{placeable} to {unplaceable} is lopsided"
    );
}
