//! Puts what holds a ticket or a place into words.

use crate::engine::agenda::{Block, GateBlock};
use crate::engine::api::*;
use crate::engine::common::*;
use crate::engine::ledger::QuotaOwner;
use crate::engine::nodes::Capacity;
use crate::engine::plan::View;
use crate::engine::plan::gate::{self, Gate};
use crate::engine::plan::loans::{Terms, quota_kept};
use crate::engine::plan::place::Instance;
use crate::engine::plan::preemption::is_full;
use crate::resource::{Kind, format_exact, format_quantity, whole_of};

pub(super) fn reason(kind: ReasonKind, summary: impl Into<String>) -> Reason {
    let (queue, shortfall, nodes, more_nodes_would_help) = Default::default();
    Reason { kind, summary: summary.into(), queue, shortfall, nodes, more_nodes_would_help }
}

pub(super) fn in_line() -> Reason {
    reason(ReasonKind::InLine, "nothing holds it, and it is about to be scheduled")
}

impl Shortfall {
    fn new(view: View, kind: Kind, needed: i128, left: i128, limit: i128) -> Self {
        let (resource, [needed, left, limit]) =
            view.nodes.kinds().named(kind, [needed, left.max(0), limit]);
        Self { resource, needed, left, limit }
    }

    /// The resource as people know it, whether or not it is counted in thousandths here.
    fn name(&self) -> &str {
        whole_of(&self.resource).unwrap_or(&self.resource)
    }

    /// The needed, left and limit amounts, in human units.
    fn figures(&self) -> [String; 3] {
        [self.needed, self.left, self.limit].map(|amount| match whole_of(&self.resource) {
            Some(gpu) => format_exact(gpu, amount),
            None => format_quantity(&self.resource, amount),
        })
    }
}

impl NodeCount {
    pub(super) fn phrase(&self) -> String {
        let (count, resource) = (self.count, self.resource.as_deref().unwrap_or_default());
        match self.misfit {
            Misfit::RequiredNode => format!("{count} not the required node"),
            Misfit::Draining => format!("{count} draining"),
            Misfit::Taint => format!("{count} with a taint that it does not tolerate"),
            Misfit::NodeSelector => format!("{count} not matching its node selector"),
            Misfit::GangDomain => format!("{count} outside its gang's domain"),
            Misfit::TooSmall => format!("{count} too small in {resource}"),
            Misfit::Short => format!("{count} short of {resource}"),
            Misfit::Held => format!("{count} held for other work"),
            Misfit::HostPort => format!("{count} with its host port in use"),
            Misfit::Affinity => format!("{count} not meeting its affinity"),
            Misfit::AntiAffinity => format!("{count} ruled out by anti-affinity"),
            Misfit::Spread => format!("{count} ruled out by its topology spread"),
        }
    }
}

pub(super) fn describe_gate(view: View, id: AppId, block: GateBlock) -> Reason {
    let (app, queue) = (&view[id], &view[block.queue]);
    let Some((factor, limit)) = Gate::at(view, block.queue, block.kind).limit() else {
        return in_line();
    };
    let (lacking, room) =
        (app.lacking(), gate::room_for(view, id, block.queue, block.kind, block.passage));
    let left = room.filter(|_| !block.never).unwrap_or(limit);
    let shortfall = Shortfall::new(view, block.kind, lacking.amount(block.kind), left, limit);
    let ([needed, left, limit], resource, path) =
        (shortfall.figures(), shortfall.name(), &queue.path);
    let (kind, summary) = match block.never {
        true => (
            ReasonKind::NeverAdmissible,
            format!(
                "its minimum of {needed} {resource} is above the {limit} that the gate at {path} allows under factor {factor}; it blocks nobody"
            ),
        ),
        false => (
            ReasonKind::Gated,
            format!(
                "gated at {path}: it needs {needed} {resource}, and {left} of {limit} is left under factor {factor}"
            ),
        ),
    };
    Reason {
        queue: Some(path.clone()),
        shortfall: Some(shortfall),
        more_nodes_would_help: queue.parent.is_none(),
        ..self::reason(kind, summary)
    }
}

pub(super) fn describe(view: View, id: TicketId, block: Block) -> Reason {
    let (ticket, demand) = (&view[id], view.demand(id));
    if awaits_victims(view, id) {
        return reason(
            ReasonKind::AwaitingPreemption,
            "room is held for it, and it waits for the shim to confirm that its victims have gone",
        );
    }
    let (kind, mut summary) = match (block, demand.shapes().count()) {
        (Block::Gate(gate), _) => return describe_gate(view, ticket.app, gate),
        (Block::Quota(quota, kind), _) => return describe_quota(view, id, quota, kind),
        (Block::Claimed(gate), _) => {
            let path = &view[gate].path;
            let summary = format!(
                "the gate at {path} keeps room for the minimum of an application that has waited"
            );
            return Reason {
                queue: Some(path.clone()),
                ..reason(ReasonKind::HeldForOthers, summary)
            };
        }
        (Block::Slots(quota), _) if !view[quota].is_out_of_slots() => {
            let owner = view.ledger.owner_of(quota);
            let summary = format!("{owner} keeps its last slot for an application that has waited");
            let queue = Some(view[view[quota].queue].path.clone());
            return Reason { queue, ..reason(ReasonKind::HeldForOthers, summary) };
        }
        (Block::Slots(quota), _) => {
            let summary = format!(
                "{} is at its limit of {} running applications",
                view.ledger.owner_of(quota),
                view[quota].max_applications
            );
            let queue = Some(view[view[quota].queue].path.clone());
            return Reason { queue, ..reason(ReasonKind::MaxApplications, summary) };
        }
        (_, 1) if demand.is_gang => {
            (ReasonKind::GangDoesNotFit, "the one member of its gang does not fit".to_owned())
        }
        (_, members) if demand.is_gang => (
            ReasonKind::GangDoesNotFit,
            format!("the {members} members of its gang do not fit at once"),
        ),
        (_, members @ 2..) => (
            ReasonKind::GangDoesNotFit,
            format!("the {members} asks of its minimum do not fit at once"),
        ),
        _ => (ReasonKind::NoNode, format!("0 of {} nodes fit", view.nodes.all().len())),
    };
    let mut lacking = None;
    if let Block::Room(kind) = block {
        let (free, capacity) =
            (&view.nodes.totals().schedulable.free, &view.nodes.totals().schedulable.capacity);
        let short =
            Shortfall::new(view, kind, view.need(id).get(kind), free.get(kind), capacity.get(kind));
        let [needed, left, _] = short.figures();
        summary += &format!(": they need {needed} {}, and {left} is free", short.name());
        lacking = Some(short);
    }
    Reason {
        shortfall: lacking,
        more_nodes_would_help: view.pinned_shape(id).is_none(),
        ..reason(kind, summary)
    }
}

fn describe_quota(view: View, id: TicketId, quota_id: QuotaId, kind: Kind) -> Reason {
    let (quota, needed) = (&view[quota_id], view.need(id).get(kind));
    let room = quota.room(kind).unwrap_or_default();
    let is_held = needed <= room;
    let held = if is_held { quota_kept(view, quota_id, kind, id, Terms::Nothing) } else { 0 };
    let shortfall = Shortfall::new(view, kind, needed, room - held, quota.max.amount(kind));
    let (kind, state) = match quota.owner {
        _ if is_held => (ReasonKind::HeldForOthers, "keeps other work's share"),
        QuotaOwner::Queue => (ReasonKind::QueueMax, "is at its max"),
        QuotaOwner::User(_) => (ReasonKind::UserLimit, "is at its limit"),
        QuotaOwner::Group(_) => (ReasonKind::GroupLimit, "is at its limit"),
    };
    let ([needed, left, limit], owner) = (shortfall.figures(), view.ledger.owner_of(quota_id));
    let summary = format!(
        "{owner} {state} of {}: {needed} is needed, and {left} of {limit} is left",
        shortfall.name()
    );
    let queue = Some(view[quota.queue].path.clone());
    Reason { queue, shortfall: Some(shortfall), ..reason(kind, summary) }
}

/// Whether the releases under way are all that stands between a ticket and the room held for it.
fn awaits_victims(view: View, id: TicketId) -> bool {
    let Some(hold) = view.firm_hold_of(id) else { return false };
    let has_room = |&(node, shape): &Assignment| {
        view[shape].size.kinds().all(|kind| view[node].room(Capacity::AfterReleases, kind) >= 0)
    };
    let quotas = || hold.quotas.iter().filter(|id| !view[**id].max.is_empty());
    hold.assignments.iter().all(has_room)
        && !quotas().any(|quota| is_full(view, *quota, id, &hold.need))
        && (hold.assignments.iter().any(|(node, _)| !view[*node].releasing.is_zero())
            || quotas().any(|quota| !view[*quota].leaving.is_zero()))
}

/// Why a place is not secured, if it is not.
pub(super) fn why_no_place(view: View, id: PlaceId) -> Option<Reason> {
    let (place, it) = (&view.holds.places()[id], Instance::new(view, id));
    let need = place.wanted.as_ref().and_then(|_| it.need())?;
    let home = it.allocations().last().map(|(_, (node, _))| &view.nodes[node].name);
    let (instance, resources) = (place.instance, &need.resources);
    let start = match home {
        Some(node) => format!(
            "instance {instance} keeps running on {node}, since its replacement needs {resources}"
        ),
        None => format!("instance {instance} needs {resources}"),
    };
    if it.is_on_hold() {
        return Some(reason(ReasonKind::Held, format!("{start}, and its application is on hold")));
    }
    let Some((quota, kind, left)) = it.lacks_quota(&need, true) else {
        let summary = match resources.is_empty() {
            true => format!("the spec of instance {instance} names no resources"),
            false => format!("{start}, and no node that suits it has that free"),
        };
        return Some(Reason {
            more_nodes_would_help: !resources.is_empty(),
            ..reason(ReasonKind::NoPlace, summary)
        });
    };
    let needed = resources.exact().find(|(name, _)| *name == view.nodes.kinds().name(kind));
    let needed = needed.map_or(0, |(_, amount)| amount);
    let short = Shortfall::new(view, kind, needed.into(), left, view[quota].max.amount(kind));
    let ([_, left, _], owner) = (short.figures(), view.ledger.owner_of(quota));
    let summary = format!("{start}, and {owner} leaves it {left} of {}", short.name());
    let queue = Some(view[view[quota].queue].path.clone());
    Some(Reason { queue, shortfall: Some(short), ..reason(ReasonKind::NoPlace, summary) })
}
