//! One entry of `partitions`.

use std::collections::BTreeMap;

use super::field::{Field, Reading, quoted};
use super::{
    ConfigError, DEFAULT_PARTITION, NodePolicy, PartitionConfig, PlacementRules, queue, resources,
};
use crate::resource::{MEMORY, Name, VCORE};

pub fn read(field: &Field<'_>, reading: &mut Reading) -> Result<PartitionConfig, ConfigError> {
    let keys = [
        "name",
        "queues",
        "placementrules",
        "limits",
        "preemption",
        "nodesortpolicy",
        "usergroupresolver",
    ];
    let [name, queues, rules, limits, preemption, node_sort, resolver] =
        field.record(keys, reading)?;
    let [enabled, quota] = preemption.record(["enabled", "quotapreemptionenabled"], reading)?;
    let [policy, weights] = node_sort.record(["type", "resourceweights"], reading)?;
    let [resolver] = resolver.record(["type"], reading)?;
    if !resolver.text()?.is_empty() {
        reading.warn(&resolver, "groups are not looked up; the shim must send each user's groups");
    }

    let name = match name.text()?.trim() {
        name if name.is_empty() || name.eq_ignore_ascii_case(DEFAULT_PARTITION) => {
            DEFAULT_PARTITION
        }
        name => name,
    };
    let root = queue::read_root(&queues, &limits, reading)?;
    if root.subtree().all(|queue| queue.submit_acl.is_empty() && queue.admin_acl.is_empty()) {
        reading.warn(&queues, "no queue has a submitacl or adminacl, so nobody can submit");
    }
    Ok(PartitionConfig {
        name: name.into(),
        placement: PlacementRules::read(&rules, &root, reading)?,
        root,
        preemption_enabled: enabled.flag(true)?,
        quota_preemption_enabled: quota.flag(false)?,
        node_policy: policy.choice(NodePolicy::NAMED)?,
        resource_weights: read_weights(&weights, reading)?,
    })
}

fn read_weights(
    field: &Field<'_>,
    reading: &mut Reading,
) -> Result<BTreeMap<Name, f64>, ConfigError> {
    let mut weights = BTreeMap::new();
    for (resource, field) in resources::entries(field, reading)? {
        let text = field.text()?;
        let weight = text.trim().parse().ok().filter(|n: &f64| n.is_finite() && *n >= 0.0);
        let refusal = || field.error(format!("{} is not a number of 0 or more", quoted(text)));
        weights.insert(resource.into(), weight.ok_or_else(refusal)?);
    }
    if weights.is_empty() {
        weights.extend([(VCORE.into(), 1.0), (MEMORY.into(), 1.0)]);
    }
    Ok(weights)
}
