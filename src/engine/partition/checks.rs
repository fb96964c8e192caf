//! Checks of input that need both the nodes and the ledger.

use std::sync::Arc;

use crate::engine::api::*;
use crate::engine::common::{AppId, Context, NodeId};
use crate::engine::ledger::Ledger;
use crate::engine::nodes::Nodes;
use crate::resource::Quantities;

pub(super) fn invalid<T>(message: impl Into<String>) -> Result<T, Rejection> {
    Err(Rejection::new(Cause::Invalid, message))
}

/// Refuses amounts that cannot be counted.
pub(super) fn quantities(
    (nodes, ledger): (&mut Nodes, &Ledger),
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
        None => {}
    }
    let most = cx.limits.resource_kinds;
    let fits = |nodes: &Nodes| {
        let new = || amounts.iter().filter(|(name, _)| nodes.kinds().find(name).is_none()).count();
        nodes.kinds().count() + amounts.iter().len() <= most
            || nodes.kinds().count() + new() <= most
    };
    if !fits(nodes) {
        nodes.forget_unused_kinds(ledger.kinds_in_use(nodes.kinds()));
        if !fits(nodes) {
            let message = format!("{what} would take the partition past {most} kinds of resource");
            return Err(Rejection::new(Cause::Limit, message));
        }
    }
    Ok(())
}

/// What holds for any ask or allocation. Returns the node that it names.
pub(super) fn ask(
    nodes: &mut Nodes,
    ledger: &Ledger,
    cx: &Context,
    spec: &AskSpec,
) -> Result<Option<NodeId>, Rejection> {
    if spec.key.is_empty() {
        return invalid("the allocation key is empty");
    }
    quantities((nodes, ledger), cx, "resourcePerAlloc", &spec.resources)?;
    if spec.resources.iter().all(|(_, amount)| amount == 0) {
        return invalid("resourcePerAlloc is empty or all zero");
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
