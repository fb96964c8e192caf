//! Dynamic resource allocation.
//!
//! `inventory` has the devices of each pool, and `shape` what a pod's claims ask of them.
//! `search` picks devices on one node, and `result` writes that down for Kubernetes. The
//! core hears only the numbers that `offer` works out.

mod expression;
mod inventory;
mod offer;
mod result;
mod search;
mod shape;
#[cfg(test)]
mod tests;
mod values;

pub use self::expression::Expressions;
pub use self::inventory::{Device, Reach, Use, device_id, of_pool, pool_id};
pub use self::offer::{Charge, Fit, Holding, Offer, ROOM, Verdict};
pub use self::result::{allocation, nodes_of};
pub use self::search::{Pick, Search};
pub use self::shape::Shape;
use super::Obstacle;
use super::selector::{all_of, equals, missing};
use crate::objects::{Cluster, DeviceClaim, Pod, qualified};
use crate::proto::si::Selector;

/// The claims that a pod needs, or why it must wait for one.
pub fn claims_of<'a>(
    cluster: &'a Cluster,
    pod: &Pod,
) -> Result<Vec<&'a std::sync::Arc<DeviceClaim>>, Obstacle> {
    let mut claims = Vec::new();
    for (entry, name) in pod.device_claims() {
        let Some(name) = name else {
            let entry = &entry.name;
            return Err(Obstacle::waiting(format!("its resource claim {entry:?} is not made yet")));
        };
        let held = |why: &str| Obstacle::waiting(format!("resource claim {name:?} {why}"));
        let claim = cluster.device_claims.get(&qualified(&pod.metadata.namespace, name));
        let claim = claim.ok_or_else(|| held("does not exist, or cannot be read"))?;
        if claim.metadata.is_terminating() {
            return Err(held("is being deleted"));
        }
        let is_own = claim.metadata.controller().is_some_and(|it| it.uid == pod.metadata.uid);
        if entry.resource_claim_name.is_none() && !is_own {
            return Err(held("was not made for this pod"));
        }
        if !claims.contains(&claim) {
            claims.push(claim);
        }
    }
    Ok(claims)
}

/// The nodes on which claims of this shape cost this much.
pub fn nodes_with(shape: &str, charge: &Charge) -> Selector {
    all_of([equals(super::labels::of_shape(shape), &charge.name())])
}

/// The nodes whose kubelet can give these resources to a pod that has no claim for them.
pub fn nodes_without_claims<'a>(resources: impl Iterator<Item = &'a str>) -> Selector {
    all_of(resources.map(|it| missing(&super::labels::by_claim_only(it))))
}
