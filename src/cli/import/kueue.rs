//! Kueue's ClusterQueue and Cohort, in `v1beta1` and `v1beta2`.

use std::collections::HashSet;

use super::queue::{Notes, Queue, Quota, add, amount, resource_name};
use crate::cli::output::Amounts;
use crate::config::ConfigError;
use crate::config::field::Field;
use crate::resource::{VCORE, format_quantity};

const LEAST_WEIGHT: &str = "0.000001";

pub fn cluster_queue(name: &str, object: &Field, notes: &mut Notes) -> Result<Queue, ConfigError> {
    let spec = object.peek("spec")?;
    let read = [
        "cohortName",
        "cohort",
        "resourceGroups",
        "fairSharing",
        "preemption",
        "namespaceSelector",
        // It only chooses among flavors, whose merging is named.
        "flavorFungibility",
    ];
    notes.rest(&spec, &read, &[("queueingStrategy", "BestEffortFIFO"), ("stopPolicy", "None")])?;
    let namespaces = spec.peek("namespaceSelector")?;
    if !namespaces.is_set() || !namespaces.entries()?.is_empty() {
        notes.add("namespaceSelector is not carried over, so every namespace may submit");
    }
    let mut queue = member(name, &spec, ["cohortName", "cohort"], false, notes)?;

    let preemption = spec.peek("preemption")?;
    match preemption.peek("reclaimWithinCohort")?.text()? {
        "" | "Never" => queue.set("preemption.policy", "fence"),
        "Any" => {}
        other => notes.add(format!("reclaimWithinCohort: {other} becomes Any")),
    }
    let within = preemption.peek("withinClusterQueue")?.text()?;
    if !["", "Never"].contains(&within) {
        queue.set("preemption.priority", "enabled");
        if within != "LowerPriority" {
            notes.add(format!("withinClusterQueue: {within} becomes LowerPriority"));
        }
    }
    if !["", "Never"].contains(&preemption.peek("borrowWithinCohort")?.peek("policy")?.text()?) {
        notes.lost("borrowWithinCohort");
    }
    Ok(queue)
}

pub fn cohort(name: &str, object: &Field, notes: &mut Notes) -> Result<Queue, ConfigError> {
    let spec = object.peek("spec")?;
    notes.rest(&spec, &["parentName", "parent", "resourceGroups", "fairSharing"], &[])?;
    member(name, &spec, ["parentName", "parent"], true, notes)
}

/// What both kinds have. The key of the parent differs between versions.
fn member(
    name: &str,
    spec: &Field,
    [key, old_key]: [&str; 2],
    is_cohort: bool,
    notes: &mut Notes,
) -> Result<Queue, ConfigError> {
    let (own, borrowing_limit) = quotas(spec, notes)?;
    let parent = spec.peek(key)?.text()?.max(spec.peek(old_key)?.text()?);
    let mut queue = Queue::new(name, parent, Quota::Pooled { own, borrowing_limit, is_cohort });
    let weight = spec.peek("fairSharing")?.peek("weight")?;
    if weight.is_set() {
        // A quantity with thousandths, as cores are.
        match amount(VCORE, &weight)? {
            0 => queue.set("share.weight", LEAST_WEIGHT),
            weight => queue.set("share.weight", format_quantity(VCORE, weight)),
        }
    }
    Ok(queue)
}

/// The nominal quota and the borrowing limit, each summed over the flavors.
fn quotas(spec: &Field, notes: &mut Notes) -> Result<(Amounts, Amounts), ConfigError> {
    let (mut own, mut limits, mut unlimited) = (Amounts::new(), Amounts::new(), HashSet::new());
    for group in spec.peek("resourceGroups")?.list()? {
        let flavors = group.peek("flavors")?.list()?;
        if flavors.len() > 1 {
            let names = flavors.iter().map(|it| it.peek("name")?.text());
            let names = names.collect::<Result<Vec<_>, _>>()?.join(", ");
            notes.add(format!("the quotas of the flavors {names} are added up"));
        }
        for flavor in flavors {
            for quota in flavor.peek("resources")?.list()? {
                notes.rest(&quota, &["name", "nominalQuota", "borrowingLimit"], &[])?;
                let resource = resource_name(quota.peek("name")?.text()?);
                add(&mut own, resource, amount(resource, &quota.peek("nominalQuota")?)?);
                match quota.peek("borrowingLimit")? {
                    limit if limit.is_set() => {
                        add(&mut limits, resource, amount(resource, &limit)?)
                    }
                    _ => drop(unlimited.insert(resource)),
                }
            }
        }
    }
    limits.retain(|resource, _| !unlimited.contains(resource.as_str()));
    Ok((own, limits))
}

/// Makes the cohorts that are only named, and renames those that have a ClusterQueue's name.
pub fn tell_cohorts_apart(queues: &mut Vec<Queue>) {
    let is_cohort = |queue: &Queue| matches!(queue.quota, Quota::Pooled { is_cohort: true, .. });
    let leaves = queues.iter().filter(|it| !is_cohort(it)).map(|it| it.name.clone());
    let taken: HashSet<_> = leaves.chain(["root", "default"].map(str::to_owned)).collect();
    let rename = |name: &mut String| {
        if taken.contains(name) {
            name.push_str("-cohort");
        }
    };
    let (mut named, mut given) = (HashSet::new(), HashSet::new());
    for queue in queues.iter_mut().filter(|it| matches!(it.quota, Quota::Pooled { .. })) {
        rename(&mut queue.parent);
        named.insert(queue.parent.clone());
        if is_cohort(queue) {
            rename(&mut queue.name);
            given.insert(queue.name.clone());
        }
    }
    for name in named.difference(&given).filter(|name| !name.is_empty()) {
        let (own, borrowing_limit) = Default::default();
        queues.push(Queue::new(name, "", Quota::Pooled { own, borrowing_limit, is_cohort: true }));
    }
}
