//! Picked devices as a claim's `status.allocation`.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::Deserialize;
use serde_json::{Value, json};

use super::shape::covers;
use super::{Pick, Reach, Search, Use};
use crate::objects::{
    Cluster, DeviceAllocation, DeviceClaim, DeviceResult, DeviceResults, NodeSelector,
};
use crate::proto::si::Selector;
use crate::translate::{Obstacle, selector};

/// The nodes that a slice or an allocation names. Without a selector, that is all.
pub fn nodes_of(written: Option<&Value>) -> Result<Selector, Obstacle> {
    let Some(written) = written else { return Ok(selector::all_of([])) };
    selector::of_nodes(&NodeSelector::deserialize(written).unwrap_or_default())
}

/// For the claim at this place among those that the search was for.
pub fn allocation(
    cluster: &Cluster,
    search: &Search,
    picks: &[Pick],
    (place, claim): (usize, &DeviceClaim),
) -> DeviceAllocation {
    let own = picks.iter().filter(|it| search.shape.requests[it.request].claim == place);
    let (mut results, mut config) = (Vec::<DeviceResult>::new(), Vec::new());
    for pick in own.clone() {
        let (wanted, device) = (search.wanted(pick), &search.devices[pick.device]);
        if results.iter().all(|it| it.request != wanted.name) {
            let class = cluster.device_classes.get(&wanted.class);
            for entry in class.into_iter().flat_map(|it| &it.spec.config) {
                config.push(json!({
                    "source": "FromClass", "requests": [wanted.name], "opaque": entry["opaque"],
                }));
            }
        }
        let (share_id, consumed_capacity) = match &pick.taken {
            Use::Whole => (None, BTreeMap::new()),
            Use::Part(amounts) => (Some(share_id(claim, results.len())), amounts.clone()),
        };
        results.push(DeviceResult {
            request: wanted.name.clone(),
            driver: device.driver.clone(),
            pool: device.pool.clone(),
            device: device.spec.name.clone(),
            admin_access: false,
            share_id,
            consumed_capacity,
        });
    }
    for entry in &claim.spec.devices.config {
        let listed =
            || entry["requests"].as_array().into_iter().flatten().filter_map(Value::as_str);
        if listed().next().is_none() || results.iter().any(|it| covers(listed(), &it.request)) {
            config.push(json!({
                "source": "FromClaim", "requests": entry["requests"], "opaque": entry["opaque"],
            }));
        }
    }
    let node_selector = node_selector(own.map(|it| &search.devices[it.device].reach));
    DeviceAllocation { devices: DeviceResults { results, config }, node_selector }
}

/// The nodes that reach all the devices. A slice's selector has exactly one term.
fn node_selector<'a>(reaches: impl Iterator<Item = &'a Reach>) -> Option<Value> {
    let mut term = BTreeMap::<&str, Vec<Value>>::new();
    for reach in reaches {
        match reach {
            Reach::Node(name) => {
                let field = json!({"key": "metadata.name", "operator": "In", "values": [name]});
                term = [("matchFields", vec![field])].into();
                break;
            }
            Reach::Nodes(_, None) => {}
            Reach::Nodes(_, Some(written)) => {
                for list in ["matchExpressions", "matchFields"] {
                    for it in written["nodeSelectorTerms"][0][list].as_array().into_iter().flatten()
                    {
                        let merged = term.entry(list).or_default();
                        merged.extend((!merged.contains(it)).then(|| it.clone()));
                    }
                }
            }
        }
    }
    (!term.is_empty()).then(|| json!({"nodeSelectorTerms": [term]}))
}

/// It must look like a UUID, and differ from the device's other shares.
fn share_id(claim: &DeviceClaim, number: usize) -> String {
    let mut hasher = DefaultHasher::new();
    claim.metadata.uid.hash(&mut hasher);
    let hash = hasher.finish();
    let (high, middle, low) = (hash >> 32, (hash >> 16) & 0xffff, hash & 0xffff);
    format!("{high:08x}-{middle:04x}-8000-8000-{low:04x}{number:08x}")
}
