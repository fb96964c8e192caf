//! Where a pod would rather run. A preference that cannot be evaluated has no effect.

use super::selector::{self, all_of, equals, missing};
use super::{constraints, labels};
use crate::objects::{Labels, Pod, PodSpec};
use crate::proto::si::label_requirement::Operator;
use crate::proto::si::{
    AffinityTerm, Constraints, NodePreference, PeerPreference, Selector, SelectorTerm,
};

/// The core adds up all weights. One of the pod's own counts for this many peers of a spread.
const WEIGHT_UNIT: i32 = 1000;

/// Preferred affinity of all three kinds, and spread with `ScheduleAnyway`.
pub(super) fn add(all: &mut Constraints, spec: &PodSpec, namespace: &str, own: &Labels) {
    for spread in spec.topology_spread_constraints.iter().filter(|it| it.is_soft()) {
        let Ok(peers) = constraints::peers(spread, namespace, own) else { continue };
        all.peer_preferences.push(near(peers, &spread.topology_key, -1));
        // A node without the label has no peers, and would otherwise be the best.
        let has_key = selector::requirement(&spread.topology_key, Operator::Exists, None::<String>);
        let term = Some(SelectorTerm { all_of: vec![has_key] });
        all.preferences.push(NodePreference { weight: WEIGHT_UNIT, term });
    }
    let Some(affinity) = &spec.affinity else { return };
    for it in &affinity.node_affinity.preferred {
        if let Ok(term @ Some(_)) = selector::of_node_term(&it.preference) {
            all.preferences
                .push(NodePreference { weight: it.weight.saturating_mul(WEIGHT_UNIT), term });
        }
    }
    for (terms, unit) in
        [(&affinity.pod_affinity, WEIGHT_UNIT), (&affinity.pod_anti_affinity, -WEIGHT_UNIT)]
    {
        for it in &terms.preferred {
            let (term, weight) = (&it.pod_affinity_term, it.weight.saturating_mul(unit));
            if let Ok(peers) = constraints::pods_of(term, namespace) {
                all.peer_preferences.push(near(peers, &term.topology_key, weight));
            }
        }
    }
}

/// As in kube-scheduler, replicas with no spread of their own keep apart by node, then by zone.
pub fn add_default_spread(all: &mut Constraints, pod: &Pod) {
    if let Some(owner) = labels::of_replica(&pod.metadata)
        && pod.spec.topology_spread_constraints.is_empty()
    {
        let peers = all_of([equals(labels::REPLICA_OF, owner), missing(labels::TERMINATING)]);
        all.peer_preferences.push(near(peers.clone(), labels::NODE, -2));
        all.peer_preferences.push(near(peers, labels::ZONE, -1));
    }
}

fn near(peers: Selector, topology_key: &str, weight: i32) -> PeerPreference {
    let term = AffinityTerm { selector: Some(peers), topology_key: topology_key.to_owned() };
    PeerPreference { weight, term: Some(term) }
}
