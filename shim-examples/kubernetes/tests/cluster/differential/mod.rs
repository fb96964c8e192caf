//! On random clusters, Allot can place a pod exactly when kube-scheduler can, on a node
//! that kube-scheduler accepts. It asks for nodes when they can help, and evicts
//! what the API server would let it.

mod dice;
mod world;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use fastrand::Rng;
use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::{WatchStreamExt, watcher};
use tokio::sync::oneshot;

use self::dice::{Dice, namespaces};
use self::world::{Probe, World};
use crate::harness::*;

const SEEDS: u64 = 48;
const LANES: usize = 16;
/// Nothing tells when a scheduler has seen every object of a seed. So a seed on which
/// they differ is run again with a longer pause, and counts only if they still do.
const PAUSES: [Duration; 3] =
    [Duration::from_millis(500), Duration::from_secs(4), Duration::from_secs(12)];

#[derive(Debug)]
enum Verdict {
    Placed(String),
    /// With the reason and the message of the pod's condition.
    Pending(String, String),
}

impl Verdict {
    fn of(pod: &Value) -> Option<Self> {
        if let Some(node) = node_of(pod) {
            return Some(Self::Placed(node.to_owned()));
        }
        let shown = condition(pod, "PodScheduled");
        let (reason, message) = (shown["reason"].as_str()?, shown["message"].as_str()?);
        Some(match message.strip_prefix("its claims are being bound for node ") {
            Some(node) => Self::Placed(node.to_owned()),
            None => Self::Pending(reason.to_owned(), message.to_owned()),
        })
    }

    fn is_placed(&self) -> bool {
        matches!(self, Self::Placed(_))
    }
}

/// What all lanes use.
struct Court {
    admin: Admin,
    /// By the name of the pod.
    awaited: RefCell<HashMap<String, oneshot::Sender<Verdict>>>,
    pins: RefCell<HashSet<String>>,
}

impl Court {
    /// One watch costs the API server far less than polling for each pod.
    async fn watch(&self) {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Pod"));
        let pods = kube::Api::<DynamicObject>::all_with(self.admin.0.clone(), &kind);
        let mut pods =
            watcher(pods, watcher::Config::default()).default_backoff().applied_objects().boxed();
        while let Some(pod) = pods.next().await {
            let Ok(DynamicObject { metadata, data, .. }) = pod else { continue };
            if let Some(verdict) = Verdict::of(&data)
                && let Some(reply) = self.awaited.borrow_mut().remove(&metadata.name.unwrap())
            {
                reply.send(verdict).ok();
            }
        }
    }

    /// Creates the pod, and deletes it again once a scheduler has spoken.
    async fn verdict(&self, pod: &Value) -> Verdict {
        let (reply, verdict) = oneshot::channel();
        self.awaited.borrow_mut().insert(name_of(pod), reply);
        self.admin.call("POST", &collection(pod), pod).await.unwrap();
        let verdict = tokio::time::timeout(PATIENCE, verdict).await;
        self.admin.delete(&path_of(pod)).await;
        verdict
            .map_or_else(|_| Verdict::Pending("no verdict".into(), String::new()), Result::unwrap)
    }

    async fn stock_verdict(&self, pod: &Value, suffix: &str) -> Verdict {
        let copy =
            pod.clone().with(json!({"metadata": {"name": format!("{}-{suffix}", name_of(pod))}}));
        self.verdict(&copy.spec(json!({"schedulerName": "default-scheduler"}))).await
    }

    /// Holds the pod to a node by a volume, since a selector would change what its spread counts.
    async fn pinned(&self, pod: &Value, lane: &str, node: &str) -> Value {
        let (namespace, number) = (text(&pod["metadata"]["namespace"]), &node[node.len() - 1..]);
        let name = format!("pin-{namespace}-{number}");
        if self.pins.borrow_mut().insert(name.clone()) {
            let [volume, claim] = bound_pair(&name, &namespace);
            let place = within(&format!("host-{lane}"), number);
            let volume = volume.spec(json!({"local": {"path": "/pin"}, "nodeAffinity": place}));
            self.admin.create_all([volume, claim]).await;
            tokio::time::sleep(PAUSES[0]).await;
        }
        let mut pod = pod.clone();
        let mut volumes = pod["spec"]["volumes"].as_array().cloned().unwrap_or_default();
        volumes.push(mount(&name));
        pod["spec"]["volumes"] = volumes.into();
        pod
    }

    /// Gives how it ended, for the tally.
    async fn compare(&self, lane: &str, probe: &Probe) -> Result<&'static str, String> {
        let pod = &probe.pod;
        let before = match probe.has_unbound_claims {
            true => Some(self.stock_verdict(pod, "before").await),
            false => None,
        };
        let ours = self.verdict(pod).await;
        let theirs = match (&ours, before) {
            (Verdict::Placed(node), None | Some(Verdict::Placed(_))) => {
                self.stock_verdict(&self.pinned(pod, lane, node).await, "pinned").await
            }
            (_, Some(before)) => before,
            (_, None) => self.stock_verdict(pod, "stock").await,
        };
        agreement(probe, &ours, &theirs)
    }

    /// kube-scheduler breaks budgets, so it is asked only once all that may go has gone.
    async fn compare_preemption(
        &self,
        world: &World,
        probe: &Probe,
    ) -> Result<&'static str, String> {
        let may_preempt = probe.pod["spec"]["priorityClassName"] == "high";
        let mut evictable = BTreeSet::new();
        for pod in world
            .residents
            .iter()
            .filter(|it| may_preempt && it["spec"]["schedulerName"] == "allot")
        {
            evictable.extend(self.admin.would_evict(pod).await.then(|| path_of(pod)));
        }
        let ours = self.verdict(&probe.pod).await;
        let mut victims = BTreeSet::new();
        for path in world.residents.iter().map(path_of) {
            let pod = self.admin.find(&path).await?;
            victims.extend((!pod["metadata"]["deletionTimestamp"].is_null()).then_some(path));
        }
        if !victims.is_subset(&evictable) {
            return Err(format!("Allot evicts {victims:?} of {evictable:?} for {}", probe.pod));
        }
        for path in &evictable {
            self.admin.delete(path).await;
        }
        let theirs = self.stock_verdict(&probe.pod, "stock").await;
        match &ours {
            _ if victims.is_empty() => agreement(probe, &ours, &theirs),
            Verdict::Pending(reason, _) if reason == "Waiting" && theirs.is_placed() => {
                Ok("preempted")
            }
            _ => {
                Err(format!("after {victims:?} Allot says {ours:?}, and kube-scheduler {theirs:?}"))
            }
        }
    }

    async fn run(
        &self,
        lane: &str,
        seed: u64,
        attempt: usize,
    ) -> Result<Vec<&'static str>, String> {
        let run = format!("s{seed}t{attempt}");
        let world = World::new(&mut Dice { rng: Rng::with_seed(seed), lane: lane.to_owned(), run });
        let all = || world.objects.iter().chain(&world.residents);
        for object in all() {
            self.admin.create_with_status(object).await;
        }
        tokio::time::sleep(PAUSES[attempt]).await;
        let outcomes = async {
            let mut outcomes = Vec::new();
            for probe in &world.probes {
                outcomes.push(self.compare(lane, probe).await?);
            }
            if let Some(probe) = &world.preemptor {
                outcomes.push(self.compare_preemption(&world, probe).await?);
            }
            Ok(outcomes)
        };
        let outcomes: Result<_, String> = outcomes.await;
        for namespace in namespaces(lane) {
            self.admin.delete(&format!("/api/v1/namespaces/{namespace}/pods")).await;
        }
        for object in &world.objects {
            self.admin.delete(&path_of(object)).await;
        }
        let is_last = attempt + 1 == PAUSES.len();
        outcomes.map_err(|it| {
            if is_last { format!("{it} among {}", all().cloned().collect::<Value>()) } else { it }
        })
    }
}

fn agreement(probe: &Probe, ours: &Verdict, theirs: &Verdict) -> Result<&'static str, String> {
    let expected = if probe.nodes_can_help { "Unschedulable" } else { "Waiting" };
    match (ours, theirs) {
        (Verdict::Placed(_), Verdict::Placed(_)) => Ok("placed"),
        (Verdict::Pending(reason, message), Verdict::Pending(stock, _))
            if reason == expected && stock == "Unschedulable" && !message.contains("last try") =>
        {
            Ok(expected)
        }
        _ => Err(format!("Allot says {ours:?}, and kube-scheduler {theirs:?}, of {}", probe.pod)),
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn allot_places_a_pod_exactly_when_kube_scheduler_does() {
    let cluster = Cluster::start([]).await;
    let at_once = json!({"preemption.priority": "enabled", "preemption.delay": "1ms"});
    cluster.set_queues(json!([{"name": "all", "properties": at_once}])).await;
    let lanes: Vec<_> =
        (0..LANES).zip(seeds(SEEDS)).map(|(number, _)| format!("l{number}")).collect();
    cluster
        .create_all(lanes.iter().flat_map(|lane| world::fixtures(lane)).chain(world::common()))
        .await;
    // It only says where a pod may go: it binds no volume and evicts nobody.
    let volumes = json!({"disabled": [{"name": "VolumeBinding"}]});
    let plugins = json!({"reserve": volumes, "preBind": volumes, "postFilter": {"disabled": [{"name": "*"}]}});
    let _stock = cluster.start_kube_scheduler(json!({"profiles": [{"plugins": plugins}]}));

    let (awaited, pins) = Default::default();
    let court = Court { admin: cluster.admin.clone(), awaited, pins };
    let (left, tally) = (RefCell::new(seeds(SEEDS)), RefCell::new(BTreeMap::<_, usize>::new()));
    let count = |what| *tally.borrow_mut().entry(what).or_default() += 1;
    let next_seed = || left.borrow_mut().next();
    let work = async |lane: &String| {
        while let Some(seed) = next_seed() {
            for attempt in 0..PAUSES.len() {
                match court.run(lane, seed, attempt).await {
                    Ok(outcomes) => {
                        outcomes.into_iter().for_each(count);
                        break;
                    }
                    Err(difference) => {
                        println!("seed {seed}, try {attempt}: {difference}");
                        count(["tried again", "tried a third time", "differ"][attempt]);
                    }
                }
            }
            if seed % 100 == 99 {
                println!("after seed {seed}: {:?}", tally.borrow());
            }
        }
    };
    tokio::select! {
        _ = futures::future::join_all(lanes.iter().map(work)) => {}
        () = court.watch() => panic!("the watch ended"),
    }

    let refused = cluster.shim.metric("evictions_total{result=\"refused\"}").await;
    let outdated = cluster.shim.metric("binds_total{result=\"outdated\"}").await;
    let tally = tally.into_inner();
    println!("{tally:?}, with {refused} evictions refused and {outdated} decisions outdated");
    assert_eq!((tally.get("differ"), refused), (None, 0));
    let [placed, short] = ["placed", "Unschedulable"].map(|it| tally.get(it).copied().unwrap_or(0));
    assert!(lanes.len() < LANES || placed.min(short) * 5 > placed + short, "it is lopsided");
}
