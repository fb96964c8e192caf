//! On random clusters, Allot binds a pod with claims exactly when kube-scheduler would, and
//! on a node that it accepts.
//!
//! Each seed has nodes of its own, and its pods come one at a time. kube-scheduler is first
//! asked about each node, and writes no claim. What Allot then binds stays for the next pod.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::harness::*;

const BATCH: usize = 25;
const ROUNDS: usize = 2;
/// For kube-scheduler to see new objects. If it has not, the seed shows as a difference.
const PAUSE: Duration = Duration::from_millis(700);
/// For Allot to bind what kube-scheduler would.
const BIND_TIME: Duration = Duration::from_secs(25);
const DIFFER: &str = "differ";
const NIC: &str = "nic.example.com";

struct World {
    name: String,
    rng: Rng,
    /// Whether its GPUs can be shared.
    shares: bool,
    nodes: Vec<String>,
    /// Those of earlier pods.
    claims: Vec<String>,
}

impl World {
    fn new(seed: u64) -> Self {
        let (name, mut rng) = (format!("s{seed}"), Rng::with_seed(seed));
        let nodes = (0..rng.usize(1..=3)).map(|n| format!("{name}-n{n}")).collect();
        Self { name, shares: rng.u8(..3) == 0, rng, nodes, claims: Vec::new() }
    }

    fn pick<T: Clone>(&mut self, among: &[T]) -> T {
        among[self.rng.usize(..among.len())].clone()
    }

    fn objects(&mut self) -> Vec<Value> {
        let mut objects = Vec::new();
        for name in self.nodes.clone() {
            let usual = self.pick(&["H100", "A100"]);
            let devices = (0..self.pick(&[1, 2, 4, 4, 8])).map(|number| match self.rng.u8(..8) {
                0 => gpu(number, "A100").with(json!({"attributes": {"type": {"string": "mig"}}})),
                1 => gpu(number, "L40S"),
                _ if self.shares => shareable(gpu(number, usual)),
                _ => gpu(number, usual),
            });
            // For a request's Nth device, 1.34 also checks the capacity of the slice's Nth.
            let unused = json!({"attributes": {"type": {"string": "vfio"}}});
            let unused = (8..16).map(|number| gpu(number, "H100").with(unused.clone()));
            objects.push(slice(&name, unused.chain(devices)));
            objects.push(node(&name, "64").labels(json!({"seed": self.name})));
        }
        // Two devices that all its nodes reach.
        let term = json!({"key": "seed", "operator": "In", "values": [self.name]});
        objects.push(slice(&self.name, (0..2).map(|n| json!({"name": format!("nic-{n}")}))).spec(
            json!({
                "driver": NIC,
                "nodeName": null,
                "nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [term]}]},
            }),
        ));
        objects
    }

    fn request(&mut self, is_alternative: bool) -> Value {
        let own = format!("device.attributes['{GPU}']");
        let selectors = [
            format!("{own}.productName == 'NVIDIA H100'"),
            format!("{own}.productName.lowerAscii().matches('^nvidia (a|h)100$')"),
            format!("{own}.cudaComputeCapability.isLessThan(semver('9.0.0'))"),
            format!("device.capacity['{GPU}'].memory.compareTo(quantity('50Gi')) >= 0"),
            format!("cel.bind(it, {own}, ['L40S', 'A100'].exists(m, it.productName.endsWith(m)))"),
            "has(device.attributes['example.com'].fast)".to_owned(),
        ];
        let mut request = json!({"deviceClassName": self.pick(&[GPU, GPU, GPU, GPU, GPU, "mig.nvidia.com", NIC])});
        if request["deviceClassName"] == GPU && self.rng.bool() {
            request["selectors"] = cel(&self.pick(&selectors));
        }
        let memory = self.pick(&["5Gi", "20Gi", "25Gi", "50Gi"]);
        request.with(match self.rng.u8(..10) {
            // 1.34 fails on `All` as an alternative, and leaves out of it a shared device that is full.
            0 if !is_alternative && !self.shares => json!({"allocationMode": "All"}),
            0..=3 => json!({"capacity": {"requests": {"memory": memory}}}),
            _ => json!({"count": self.pick(&[1, 1, 1, 2, 2, 3])}),
        })
    }

    fn claim(&mut self, name: &str) -> Value {
        let requests = (0..self.pick(&[1, 1, 1, 2])).map(|n| match self.rng.u8(..4) {
            0 => {
                let listed = ["x", "y"].map(|name| self.request(true).with(json!({"name": name})));
                json!({"name": format!("r{n}"), "firstAvailable": listed})
            }
            _ => json!({"name": format!("r{n}"), "exactly": self.request(false)}),
        });
        let mut devices = json!({"requests": requests.collect::<Value>()});
        if self.rng.u8(..4) == 0 {
            let attribute = self.pick(&[PCIE_ROOT, "gpu.nvidia.com/productName"]);
            let requests = self.pick(&[json!([]), json!(["r0"])]);
            devices["constraints"] = json!([{"matchAttribute": attribute, "requests": requests}]);
        }
        device_claim(name, json!({"devices": devices}))
    }

    /// The next pod, and its new claims.
    fn pod(&mut self, round: usize) -> (Value, Vec<Value>) {
        let name = format!("{}-p{round}", self.name);
        let new: Vec<_> =
            (0..self.pick(&[1, 1, 1, 1, 2])).map(|n| format!("{name}-c{n}")).collect();
        let claims = new.iter().map(|it| self.claim(it)).collect();
        let mut used = new.clone();
        if round > 0 && self.rng.u8(..4) == 0 {
            used[0] = self.pick(&self.claims.clone());
        }
        self.claims.extend(new);
        let pod = claiming(&name, &used.iter().map(String::as_str).collect::<Vec<_>>());
        (pod.spec(json!({"nodeSelector": {"seed": self.name}})), claims)
    }
}

/// By node: what kube-scheduler says of a copy of its seed's pod that may go only there.
async fn stock_verdicts(
    cluster: &Cluster,
    worlds: &[World],
    pods: &[Value],
) -> BTreeMap<String, Value> {
    let copies = worlds.iter().zip(pods).flat_map(|(world, pod)| {
        world.nodes.iter().map(|node| {
            let spec =
                json!({"schedulerName": "default-scheduler", "nodeSelector": {HOSTNAME: node}});
            pod.clone()
                .with(json!({"metadata": {"name": node}}))
                .labels(json!({"stock": ""}))
                .spec(spec)
        })
    });
    cluster.create_all(copies).await;
    let verdicts = eventually("kube-scheduler has spoken", async || {
        tokio::time::sleep(PAUSE / 2).await;
        let all = cluster.pods("stock").await;
        let verdict = |pod: &Value| match condition(pod, "PodScheduled") {
            Value::Null => Err(pod.to_string()),
            shown => Ok((name_of(pod), shown)),
        };
        all.iter().map(verdict).collect()
    })
    .await;
    cluster.delete(&format!("{PODS}?labelSelector=stock")).await;
    verdicts
}

/// How the two compare for a pod. `None` while Allot may yet come to agree.
fn outcome(pod: &Value, world: &World, stock: &BTreeMap<String, Value>) -> Option<&'static str> {
    let accepts = |node: &str| stock[node]["status"] == "True";
    match node_of(pod) {
        Some(node) if accepts(node) => Some("bound"),
        Some(_) => Some(DIFFER),
        None if world.nodes.iter().any(|it| accepts(it)) => None,
        None => (condition(pod, "PodScheduled")["reason"] == "Unschedulable").then_some("pending"),
    }
}

/// Gives the outcome of each seed's next pod.
async fn compare(cluster: &Cluster, worlds: &mut [World], round: usize) -> Vec<&'static str> {
    let (pods, claims): (Vec<_>, Vec<_>) = worlds.iter_mut().map(|it| it.pod(round)).unzip();
    cluster.create_all(claims.into_iter().flatten()).await;
    tokio::time::sleep(PAUSE).await;
    let stock = stock_verdicts(cluster, worlds, &pods).await;
    let labels = json!({"round": round.to_string()});
    cluster.create_all(pods.iter().map(|it| it.clone().labels(labels.clone()))).await;

    let started = Instant::now();
    let judged = eventually("Allot has spoken", async || {
        tokio::time::sleep(PAUSE / 2).await;
        let mut ours = cluster.pods(&format!("round={round}")).await;
        ours.sort_by_key(|own| pods.iter().position(|it| name_of(it) == name_of(own)));
        let last = (started.elapsed() > BIND_TIME).then_some(DIFFER);
        let judge = |(pod, world)| Some((outcome(&pod, world, &stock).or(last)?, pod, world));
        ours.into_iter()
            .zip(&*worlds)
            .map(judge)
            .collect::<Option<Vec<_>>>()
            .ok_or_else(String::new)
    })
    .await;
    for (_, pod, world) in judged.iter().filter(|it| it.0 == DIFFER) {
        println!("pod {} is on {:?}: {}", name_of(pod), node_of(pod), pod["status"]);
        for claim in pod["spec"]["resourceClaims"].as_array().unwrap() {
            let claim =
                cluster.find(&format!("{DEVICE_CLAIMS}/{}", text(&claim["name"]))).await.unwrap();
            println!("  it claims {}, and has {}", claim["spec"], claim["status"]);
        }
        world.nodes.iter().for_each(|it| println!("  kube-scheduler on {it}: {}", stock[it]));
    }
    cluster.delete(&format!("{PODS}?fieldSelector=spec.nodeName=")).await;
    judged.into_iter().map(|it| it.0).collect()
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_same_pods_with_claims_bind_as_under_kube_scheduler() {
    let nics = json!({"selectors": cel(&format!("device.driver == '{NIC}'"))});
    let classes = device_classes().into_iter().chain([object(DRA, "DeviceClass", NIC).spec(nics)]);
    let cluster = Cluster::start(classes).await;
    let claims = json!({"disabled": [{"name": "DynamicResources"}]});
    let plugins =
        json!({"reserve": claims, "preBind": claims, "postFilter": {"disabled": [{"name": "*"}]}});
    let _stock = cluster.start_kube_scheduler(json!({"profiles": [{"plugins": plugins}]}));

    let seeds: Vec<_> = seeds(25).collect();
    let mut tally = BTreeMap::<_, usize>::new();
    for batch in seeds.chunks(BATCH) {
        let mut worlds: Vec<_> = batch.iter().map(|seed| World::new(*seed)).collect();
        cluster.create_all(worlds.iter_mut().flat_map(World::objects)).await;
        for round in 0..ROUNDS {
            let outcomes = compare(&cluster, &mut worlds, round).await;
            outcomes.into_iter().for_each(|it| *tally.entry(it).or_default() += 1);
        }
        check_devices(&cluster).await;
        for all in [PODS, "/api/v1/nodes", "/apis/resource.k8s.io/v1/resourceslices"] {
            cluster.delete(all).await;
        }
        let outdated = cluster.shim.metric("binds_total{result=\"outdated\"}").await;
        println!("after seed {}: {tally:?}, and {outdated} outdated", batch[batch.len() - 1]);
    }
    assert_eq!(tally.get(DIFFER), None);
    let least = || tally["bound"].min(tally["pending"]);
    assert!(seeds.len() < 20 || least() * 5 > seeds.len() * ROUNDS, "it is lopsided");
}
