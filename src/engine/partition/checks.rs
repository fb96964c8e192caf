//! Checks of input that need both the nodes and the ledger.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::engine::api::*;
use crate::engine::common::{AppId, Context, NodeId};
use crate::engine::ledger::Ledger;
use crate::engine::nodes::Nodes;
use crate::resource::{Quantities, WHOLE_GPU, is_device, is_gpu, split_model, whole_of};

pub(super) fn invalid<T>(message: impl Into<String>) -> Result<T, Rejection> {
    Err(Rejection::new(Cause::Invalid, message))
}

/// Refuses amounts that cannot be counted.
pub(super) fn quantities(
    (nodes, ledger): (&mut Nodes, &mut Ledger),
    cx: &Context,
    what: &str,
    amounts: &Quantities,
) -> Result<(), Rejection> {
    match amounts.iter().find(|(name, amount)| *amount < 0 || name.is_empty()) {
        Some((name, _)) if name.is_empty() => {
            return invalid(format!("{what} has a resource without a name"));
        }
        Some((name, amount)) => {
            return invalid(format!("{what} has a negative amount of {name:?}: {amount}"));
        }
        None if amounts.iter().any(|(name, amount)| {
            amount > i64::MAX / WHOLE_GPU / 2 && (is_gpu(name) || whole_of(name).is_some())
        }) =>
        {
            return invalid(format!("{what} has too many GPUs to count in thousandths"));
        }
        None => {}
    }
    let most = cx.limits.resource_kinds;
    let fits = |nodes: &Nodes| {
        let new = || amounts.iter().filter(|(name, _)| nodes.kinds().find(name).is_none()).count();
        nodes.kinds().count() + amounts.iter().len() <= most
            || nodes.kinds().count() + new() <= most
    };
    if !fits(nodes) {
        ledger.name_metered_kinds(nodes.kinds());
        nodes.forget_unused_kinds(ledger.kinds_in_use(nodes.kinds()));
        if !fits(nodes) {
            let message = format!("{what} would take the partition past {most} kinds of resource");
            return Err(Rejection::new(Cause::Limit, message));
        }
    }
    Ok(())
}

/// Only a quota may name a model. Work and nodes name the GPU resource itself.
pub(super) fn without_models(what: &str, amounts: &Quantities) -> Result<(), Rejection> {
    match amounts.exact().find_map(|(name, _)| Some((name, split_model(name)?))) {
        Some((name, (gpu, _))) => {
            invalid(format!("{what} names {name:?}, which only a quota may; use {gpu:?}"))
        }
        None => Ok(()),
    }
}

/// A node's capacity, in which a resource that it lists devices of counts those that work.
pub(super) fn with_devices(
    declared: Quantities,
    listed: &[Device],
) -> Result<Quantities, Rejection> {
    without_models("schedulableResource", &declared)?;
    let (mut working, mut names) = (BTreeMap::new(), BTreeSet::new());
    for Device { name, resource, is_failed, .. } in listed {
        if name.is_empty() || !names.insert((resource, name)) {
            return invalid(format!("the device name {name:?} is empty or repeated"));
        } else if !is_device(resource) {
            return invalid(format!(
                "device {name:?} is of {resource:?}, which is no GPU resource"
            ));
        }
        *working.entry(resource).or_default() += i64::from(!is_failed);
    }
    let amounts = working.into_iter().chain(declared.iter());
    let counted = || amounts.map(|(name, amount)| (name.clone(), amount)).collect();
    let declared: Quantities = if listed.is_empty() { declared.clone() } else { counted() };
    if let Some((name, _)) = declared.iter().find(|(name, _)| whole_of(name).is_some()) {
        return invalid(format!("a node has whole GPUs, and so no {name:?}"));
    }
    let gpus = declared.iter().filter(|(name, _)| is_gpu(name)).map(|(_, count)| count);
    let gpus = gpus.fold(0, i64::saturating_add);
    if gpus > GPUS_PER_NODE_MAX as i64 {
        let message = format!("a node has at most {GPUS_PER_NODE_MAX} GPUs, not {gpus}");
        return Err(Rejection::new(Cause::Limit, message));
    }
    Ok(declared)
}

/// What holds for any ask or allocation. Returns the node that it names.
pub(super) fn ask(
    nodes: &mut Nodes,
    ledger: &mut Ledger,
    cx: &Context,
    spec: &AskSpec,
) -> Result<Option<NodeId>, Rejection> {
    if spec.key.is_empty() {
        return invalid("the allocation key is empty");
    }
    quantities((nodes, ledger), cx, "resourcePerAlloc", &spec.resources)?;
    if spec.resources.iter().any(|(name, _)| name.contains(':')) {
        without_models("resourcePerAlloc", &spec.resources)?;
    }
    if spec.resources.iter().all(|(_, amount)| amount == 0) {
        return invalid("resourcePerAlloc is empty or all zero");
    }
    for gpu in spec.resources.iter().filter_map(|(name, _)| whole_of(name)) {
        let amount = spec.resources.gpu_thousandths(gpu);
        if amount > WHOLE_GPU && amount % WHOLE_GPU != 0 {
            return invalid(format!(
                "it may have whole devices of {gpu:?} or a share of one, not both"
            ));
        }
    }
    let Some(name) = &spec.node else { return Ok(None) };
    nodes.named(name).map(Some).ok_or_else(|| {
        let message = format!("no node {name:?} in partition {:?}", ledger.settings().name);
        Rejection::new(Cause::UnknownNode, message)
    })
}

/// What holds for a key that the application does not have yet.
pub(super) fn new_ask(
    ledger: &Ledger,
    cx: &Context,
    app: AppId,
    spec: &AskSpec,
) -> Result<(), Rejection> {
    let most = cx.limits.pending_asks;
    if ledger[app].state == ApplicationState::Failing {
        invalid(format!("application {:?} is failing: {}", spec.application, ledger[app].cause))
    } else if spec.flags.placeholder
        && spec.details.as_ref().is_none_or(|it| it.task_group.is_empty())
    {
        invalid("a placeholder needs a taskGroupName")
    } else if spec.node.is_none() && cx.pending_asks >= most as u64 {
        Err(Rejection::new(
            Cause::Limit,
            format!("the shim is at its limit of {most} pending asks"),
        ))
    } else if spec.node.is_none() {
        cx.check_new_work()
    } else {
        Ok(())
    }
}

/// A repeat replaces labels, constraints and budgets. The instance and what comes
/// from tags stay, since a client that only resizes need not send those again.
pub(super) fn updated_details(
    old: Option<&Arc<AskDetails>>,
    new: Option<&Arc<AskDetails>>,
) -> Option<Arc<AskDetails>> {
    if old == new {
        return old.cloned();
    }
    let [old, mut new] =
        [old, new].map(|details| details.map(|details| (**details).clone()).unwrap_or_default());
    if old.tags.contains_key(REQUIRED_NODE_TAG) {
        new.constraints.required_node = old.constraints.required_node;
    }
    (new.task_group, new.tags, new.instance) = (old.task_group, old.tags, old.instance);
    Some(Arc::new(new))
}

/// Applications may name their parts alike, so the engine puts the application's id in front.
pub(super) fn with_own_part(spec: &AskSpec) -> Option<AskSpec> {
    spec.details.as_ref()?.constraints.part.as_ref()?;
    let mut spec = spec.clone();
    let part = Arc::make_mut(spec.details.as_mut()?).constraints.part.as_mut()?;
    let prefix = format!("{}\0", spec.application);
    part.name = format!("{prefix}{}", part.name.strip_prefix(&prefix).unwrap_or(&part.name)).into();
    Some(spec)
}
