//! Which nodes can reach a pod's claims, and how to bind those that wait for it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::selector::{self, all_of, equals, requirement};
use super::{Obstacle, labels, node, zones};
use crate::objects::{Claim, Cluster, Key, Node, Object, Pod, StorageClass, Volume, qualified};
use crate::proto::si::Selector;
use crate::proto::si::label_requirement::Operator;

/// Volumes that were picked for a claim, until the watch shows it.
pub type Promises = HashMap<Key, Key>;

/// What must happen to a claim before the pod is bound.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Reserve(Arc<Volume>, Arc<Claim>),
    Provision(Arc<Claim>),
    /// It has been asked for already.
    Await,
}

#[derive(Clone, Copy)]
pub struct Storage<'a> {
    pub cluster: &'a Cluster,
    pub promises: &'a Promises,
}

/// The ways in which a claim can be served, the best first, and from where.
type Choices = Vec<(Option<Step>, Selector)>;

/// A claim's choices, indexed so that a node looks only at those near it.
struct Menu<'a> {
    claim: &'a Claim,
    choices: &'a Choices,
    /// Places in `choices`, by a label and a value that they select.
    by_label: HashMap<&'a str, HashMap<&'a str, Vec<usize>>>,
    others: Vec<usize>,
}

impl<'a> Menu<'a> {
    fn new((claim, choices): &'a (Arc<Claim>, Choices)) -> Self {
        let mut menu = Self { claim, choices, by_label: HashMap::new(), others: Vec::new() };
        for (place, (_, nodes)) in choices.iter().enumerate() {
            for term in &nodes.any_of {
                let Some(listed) = term.all_of.iter().find(|it| it.operator() == Operator::In)
                else {
                    menu.others.push(place);
                    continue;
                };
                let by_value = menu.by_label.entry(&listed.key).or_default();
                listed.values.iter().for_each(|it| by_value.entry(it).or_default().push(place));
            }
        }
        menu
    }

    /// The best choice on a node that needs none of the volumes that `taken` reserves.
    fn best(&self, node: &Node, taken: &[&Step]) -> Option<&'a Option<Step>> {
        let serves = |place: &&usize| {
            let (step, nodes) = &self.choices[**place];
            let volume = step.as_ref().and_then(Step::volume);
            node::is_selected(node, nodes)
                && (volume.is_none() || taken.iter().all(|it| it.volume() != volume))
        };
        let near = self.by_label.iter().filter_map(|(key, it)| it.get(node::label(node, key)?));
        let best = near.chain([&self.others]).filter_map(|it| it.iter().find(serves)).min()?;
        Some(&self.choices[*best].0)
    }
}

/// The steps that serve every claim on a node, or the claim that is left without a volume.
fn serve<'a>(menus: &[Menu<'a>], node: &Node) -> Result<Vec<&'a Step>, &'a Claim> {
    let mut steps = Vec::new();
    for menu in menus {
        steps.extend(menu.best(node, &steps).ok_or(menu.claim)?);
    }
    Ok(steps)
}

impl Step {
    /// The name of the volume that it reserves.
    fn volume(&self) -> Option<&str> {
        if let Self::Reserve(volume, _) = self { Some(&volume.metadata.name) } else { None }
    }
}

impl Storage<'_> {
    /// The nodes of `own` on which all of the pod's claims can be served. `None` is all.
    pub fn narrow(self, pod: &Pod, own: Option<Selector>) -> Result<Option<Selector>, Obstacle> {
        let claims = self.claims_with_choices(pod)?;
        let reserves =
            |choices: &Choices| matches!(choices[..], [(Some(Step::Reserve(..)), _), ..]);
        // A selector can say where each claim has a volume, but not that they are different ones.
        if claims.iter().filter(|(_, choices)| reserves(choices)).count() < 2 {
            let mut reach = own.clone();
            let narrowed = claims.iter().try_for_each(|(_, choices)| {
                let terms = choices.iter().flat_map(|(_, nodes)| nodes.any_of.iter().cloned());
                selector::narrow(&mut reach, selector::any_of(terms))
            });
            if narrowed.is_ok() {
                return Ok(reach);
            }
        }
        let menus: Vec<_> = claims.iter().map(Menu::new).collect();
        let nodes = self.cluster.nodes.values().filter(|node| {
            own.iter().all(|it| node::is_selected(node, it)) && serve(&menus, node).is_ok()
        });
        let listed = requirement(labels::NODE, Operator::In, nodes.map(|it| &it.metadata.name));
        Ok(Some(if listed.values.is_empty() { Selector::default() } else { all_of([listed]) }))
    }

    /// What is left to do for the pod to run on the node.
    pub fn plan(self, pod: &Pod, node: &Node) -> Result<Vec<Step>, Obstacle> {
        let claims = self.claims_with_choices(pod)?;
        let menus: Vec<_> = claims.iter().map(Menu::new).collect();
        let steps = serve(&menus, node).map_err(|claim| {
            let (name, node) = (&claim.metadata.name, &node.metadata.name);
            Obstacle::waiting(format!("node {node} has no volume for claim {name:?}"))
        })?;
        Ok(steps.into_iter().cloned().collect())
    }

    fn claims_with_choices(self, pod: &Pod) -> Result<Vec<(Arc<Claim>, Choices)>, Obstacle> {
        let claims = self.claims(pod)?.into_iter();
        claims.map(|claim| self.choices(&claim).map(|choices| (claim, choices))).collect()
    }

    /// Each once, the smallest first, so that a small claim leaves the large volumes.
    fn claims(self, pod: &Pod) -> Result<Vec<Arc<Claim>>, Obstacle> {
        let mut claims = Vec::new();
        for (name, owned) in pod.claims().collect::<BTreeMap<_, _>>() {
            let held = |why: &str| Obstacle::waiting(format!("claim {name:?} {why}"));
            let claim = self.cluster.claims.get(&qualified(&pod.metadata.namespace, &name));
            let claim = claim.ok_or_else(|| held("does not exist"))?;
            if claim.metadata.is_terminating() {
                return Err(held("is being deleted"));
            }
            if owned && claim.metadata.controller().is_none_or(|it| it.uid != pod.metadata.uid) {
                return Err(held("was not made for this pod"));
            }
            claims.push(claim.clone());
        }
        claims.sort_by_key(|claim| claim.size());
        Ok(claims)
    }

    fn choices(self, claim: &Arc<Claim>) -> Result<Choices, Obstacle> {
        let held = |why: &str| Obstacle::waiting(format!("claim {:?} {why}", claim.metadata.name));
        if claim.is_bound() {
            let volume = self.cluster.volumes.get(&claim.spec.volume_name);
            let volume = volume.ok_or_else(|| held("is bound to a volume that does not exist"))?;
            return Ok(vec![(None, nodes_of(volume)?)]);
        }
        let class = self.cluster.storage_classes.get(claim.class());
        let class = class.filter(|it| it.volume_binding_mode == "WaitForFirstConsumer");
        let class = class.ok_or_else(|| held("is not bound yet"))?;
        if let Some(volume) = self.reserved(claim) {
            return Ok(vec![(Some(Step::Await), nodes_of(volume)?)]);
        }
        if let Some(node) = claim.selected_node() {
            return Ok(vec![(Some(Step::Await), all_of([equals(labels::NODE, node)]))]);
        }
        if !claim.spec.volume_name.is_empty() {
            return Err(held("is not bound yet"));
        }

        let mut choices = Choices::new();
        for volume in self.matching(claim)? {
            choices.push((Some(Step::Reserve(volume.clone(), claim.clone())), nodes_of(volume)?));
        }
        if class.provisions() {
            let places = self.provisionable(class, claim)?.into_iter();
            choices.extend(places.map(|nodes| (Some(Step::Provision(claim.clone())), nodes)));
        }
        Ok(choices)
    }

    fn reserved(&self, claim: &Claim) -> Option<&Arc<Volume>> {
        let key = claim.key();
        let mut named =
            self.cluster.claimed_volumes.get(&key).filter_map(|it| self.cluster.volumes.get(it));
        let is_for_claim = |volume: &&Arc<Volume>| {
            let to = volume.spec.claim_ref.as_ref();
            to.is_some_and(|to| to.uid.is_empty() || to.uid == claim.metadata.uid)
                && volume.size() >= claim.size()
        };
        named.find(is_for_claim).or_else(|| {
            let (volume, _) = self.promises.iter().find(|(_, to)| **to == key)?;
            self.cluster.volumes.get(volume)
        })
    }

    /// The free volumes that suit a claim, the smallest first.
    fn matching(&self, claim: &Claim) -> Result<Vec<&Arc<Volume>>, Obstacle> {
        let wanted = &claim.spec;
        let by_label = wanted.selector.as_ref().map(|it| selector::of_labels(Some(it)));
        let by_label = by_label.transpose()?;
        let free = self.cluster.free_volumes.get(claim.class());
        let mut volumes: Vec<_> = free
            .filter(|name| !self.promises.contains_key(*name))
            .filter_map(|name| self.cluster.volumes.get(name))
            .filter(|volume| {
                let (meta, spec) = (&volume.metadata, &volume.spec);
                volume.status.phase == "Available"
                    && !meta.is_terminating()
                    && volume.size() >= claim.size()
                    && spec.volume_mode == wanted.volume_mode
                    && spec.volume_attributes_class_name == wanted.volume_attributes_class_name
                    && wanted.access_modes.iter().all(|mode| spec.access_modes.contains(mode))
                    && by_label.iter().all(|it| selector::matches_labels(it, &meta.labels))
            })
            .collect();
        volumes.sort_by_key(|volume| volume.size());
        Ok(volumes)
    }

    /// The nodes of each pool that has room for the claim.
    fn provisionable(self, class: &StorageClass, claim: &Claim) -> Result<Vec<Selector>, Obstacle> {
        let allowed = class.allowed_topologies.iter().flat_map(|term| {
            let values = term.match_label_expressions.iter();
            all_of(values.map(|it| requirement(&it.key, Operator::In, &it.values))).any_of
        });
        let mut allowed = selector::any_of(allowed.filter(|term| !term.all_of.is_empty()));
        if class.allowed_topologies.is_empty() {
            allowed = all_of([]);
        }
        if class.driver() != class.provisioner {
            zones::migrate(&mut allowed);
        }
        let driver = self.cluster.csi_drivers.get(&class.provisioner);
        if driver.is_none_or(|driver| !driver.spec.storage_capacity) {
            return Ok(vec![allowed]);
        }
        let mut roomy = Vec::new();
        for pool in self.cluster.capacities.values() {
            let largest = pool.maximum_volume_size.or(pool.capacity);
            if pool.storage_class_name == class.metadata.name && largest >= Some(claim.size()) {
                roomy.push(selector::and(
                    &selector::of_labels(pool.node_topology.as_ref())?,
                    &allowed,
                )?);
            }
        }
        Ok(roomy)
    }
}

fn nodes_of(volume: &Volume) -> Result<Selector, Obstacle> {
    let required = volume.spec.node_affinity.required.as_ref();
    let mut nodes = required.map(selector::of_nodes).transpose()?;
    if volume.built_in().is_some() {
        nodes.iter_mut().for_each(zones::migrate);
    }
    selector::narrow(&mut nodes, zones::of_volume(volume)?)?;
    Ok(nodes.unwrap_or_else(|| all_of([])))
}

/// The names of the pod's claims that only one pod may use.
pub fn exclusive_claims(cluster: &Cluster, pod: &Pod) -> Vec<String> {
    let is_exclusive = |name: &String| {
        let claim = cluster.claims.get(&qualified(&pod.metadata.namespace, name));
        claim.is_some_and(|it| it.spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod"))
    };
    pod.claims().map(|(name, _)| name).filter(is_exclusive).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::objects::{Change, parse};

    const OLD_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";

    fn put<T: Object>(object: Value) -> Change<T> {
        Change::Put(Arc::new(parse(object)))
    }

    fn within(key: &str, value: &str) -> Value {
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
        json!({"required": {"nodeSelectorTerms": [term]}})
    }

    fn add_node(cluster: &mut Cluster, name: &str, labels: Value) {
        cluster.nodes.apply(put(json!({"metadata": {"name": name, "labels": labels}})));
    }

    /// The volume and its claim have the same name.
    fn add_bound(cluster: &mut Cluster, name: &str, labels: Value, spec: Value) {
        cluster.apply_volumes(put(
            json!({"metadata": {"name": name, "labels": labels}, "spec": spec}),
        ));
        let bound = json!({"pv.kubernetes.io/bind-completed": "yes"});
        let meta = json!({"name": name, "annotations": bound});
        cluster.claims.apply(put(json!({"metadata": meta, "spec": {"volumeName": name}})));
    }

    /// The nodes that a pod with all the claims may go to.
    fn reach(cluster: &Cluster) -> Vec<&str> {
        let claims = cluster.claims.values();
        let volumes =
            claims.map(|it| json!({"persistentVolumeClaim": {"claimName": it.metadata.name}}));
        let pod = parse(json!({"spec": {"volumes": volumes.collect::<Value>()}}));
        let storage = Storage { cluster, promises: &Promises::new() };
        let reach = storage.narrow(&pod, None).unwrap().unwrap();
        let nodes = cluster.nodes.values().filter(|node| node::is_selected(node, &reach));
        nodes.map(|node| node.metadata.name.as_str()).collect()
    }

    #[test]
    fn two_local_claims_reach_only_the_node_of_5000_that_has_two_volumes() {
        let mut cluster = Cluster::default();
        let class = json!({"metadata": {"name": ""}, "volumeBindingMode": "WaitForFirstConsumer"});
        cluster.storage_classes.apply(put(class));
        for name in ["one", "two"] {
            cluster.claims.apply(put(json!({"metadata": {"name": name}})));
        }
        assert_eq!(reach(&cluster), [""; 0]);
        for (number, host) in (0..5000).chain([77]).map(|n| format!("n{n}")).enumerate() {
            add_node(&mut cluster, &host, json!({"host": host}));
            cluster.apply_volumes(put(json!({
                "metadata": {"name": format!("v{number}")},
                "spec": {"nodeAffinity": within("host", &host)},
                "status": {"phase": "Available"},
            })));
        }
        assert_eq!(reach(&cluster), ["n77"]);
    }

    #[test]
    fn only_a_built_in_volume_takes_any_label_of_its_zone() {
        let mut cluster = Cluster::default();
        add_node(&mut cluster, "old", json!({OLD_ZONE: "a"}));
        add_node(&mut cluster, "new", json!({"topology.kubernetes.io/zone": "a"}));
        add_node(&mut cluster, "driver", json!({"topology.gke.io/zone": "a"}));
        add_node(&mut cluster, "elsewhere", json!({"topology.kubernetes.io/zone": "b"}));
        for (source, expected) in
            [("gcePersistentDisk", &["driver", "new", "old"][..]), ("csi", &["old"])]
        {
            let spec = json!({source: {}, "nodeAffinity": within(OLD_ZONE, "a")});
            add_bound(&mut cluster, "disk", json!({}), spec);
            assert_eq!(reach(&cluster), expected);
        }
    }

    #[test]
    fn volumes_whose_selectors_combine_past_the_limit_still_find_their_nodes() {
        let mut cluster = Cluster::default();
        for zone in ["a", "b"] {
            add_node(&mut cluster, zone, json!({OLD_ZONE: zone}));
        }
        for number in 0..8 {
            add_bound(&mut cluster, &format!("v{number}"), json!({OLD_ZONE: "b"}), json!({}));
        }
        assert_eq!(reach(&cluster), ["b"]);
    }
}
