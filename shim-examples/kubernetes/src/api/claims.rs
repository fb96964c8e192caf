//! The writes to a resource claim, in the order that Kubernetes expects.

use serde_json::{Value, json};

use super::writes::settle;
use super::{Api, Failure, parse, path};
use crate::objects::{DELETE_PROTECTION, DeviceClaim, Key, Pod};
use crate::shim::Reservation;

/// Conflicts with other writers.
const TRIES: usize = 5;

fn status(claim: &DeviceClaim) -> String {
    format!("{}/status", path(claim))
}

/// The finalizer comes first. The allocation and the reservation are then one write.
pub async fn reserve(api: &Api, pod: &Pod, wanted: &Reservation) -> Result<(), Failure> {
    let (claim, pod) = (&*wanted.claim, &pod.metadata);
    let (uid, path, status) = (&claim.metadata.uid, path(claim), status(claim));
    let protect = json!({"metadata": {"uid": uid, "finalizers": [DELETE_PROTECTION]}});
    let mut tries = 0;
    loop {
        let consumer = json!({"resource": "pods", "name": pod.name, "uid": pod.uid});
        let mut patch = json!({"metadata": {"uid": uid}, "status": {"reservedFor": [consumer]}});
        if let Some(allocation) = &wanted.allocation {
            let now: DeviceClaim = parse(&settle(|| api.patch(&path, &protect)).await?)?;
            // If it has been allocated meanwhile, the watch will show whether that will do.
            if now.status.allocation.is_none() {
                patch["metadata"]["resourceVersion"] = json!(now.metadata.resource_version.0);
                patch["status"]["allocation"] = json!(allocation);
            }
        }
        tries += 1;
        match settle(|| api.patch(&status, &patch)).await {
            Err(failure) if failure.code == Some(409) && tries < TRIES => {}
            result => return result.map(drop),
        }
    }
}

/// With its last consumer it loses its devices, and then its finalizer. Nothing is
/// written if it has changed meanwhile.
pub async fn unreserve(api: &Api, claim: &DeviceClaim, pods: &[Key]) -> Result<(), Failure> {
    let is_last = claim.status.reserved_for.iter().all(|it| pods.contains(&it.uid));
    let frees = is_last && claim.is_protected();
    let gone: Value = pods.iter().map(|uid| json!({"$patch": "delete", "uid": uid})).collect();
    let change = match frees {
        true => json!({"allocation": null, "reservedFor": null, "devices": null}),
        false => json!({"reservedFor": gone}),
    };
    let version = |of: &DeviceClaim| json!({"resourceVersion": of.metadata.resource_version.0});
    let patch = json!({"metadata": version(claim), "status": change});
    let now: DeviceClaim = parse(&api.patch(&status(claim), &patch).await?)?;
    if frees {
        let mut metadata = version(&now);
        metadata["$deleteFromPrimitiveList/finalizers"] = json!([DELETE_PROTECTION]);
        api.patch(&path(claim), &json!({"metadata": metadata})).await?;
    }
    Ok(())
}
