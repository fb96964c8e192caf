//! Why something waits. It runs the same checks as scheduling, and words the result.

use std::collections::BTreeMap;

use super::asks::AskState;
use super::fit::Block;
use super::gate::{GateBlock, Passage};
use super::meters::{MeterId, MeterOwner};
use super::tickets::{TicketId, Work};
use super::{AppId, AskId, Partition};
use crate::engine::cluster::{NodeId, Search, ShapeId};
use crate::engine::collections::Sign;
use crate::engine::{
    ApplicationState, Explanation, Misfit, NodeCount, NotFound, Position, Reason, ReasonKind,
    Shortfall,
};
use crate::resource::{Kind, Total, format_quantity};

fn reason(kind: ReasonKind, summary: impl Into<String>) -> Reason {
    let (queue, shortfall, nodes, more_nodes_would_help) = Default::default();
    Reason { kind, summary: summary.into(), queue, shortfall, nodes, more_nodes_would_help }
}

fn in_line() -> Reason {
    reason(ReasonKind::InLine, "nothing holds it, and it is about to be scheduled")
}

impl Shortfall {
    /// The needed, left and limit amounts, in human units.
    fn figures(&self) -> [String; 3] {
        [self.needed, self.left, self.limit].map(|amount| format_quantity(&self.resource, amount))
    }
}

impl NodeCount {
    fn phrase(&self) -> String {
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

impl Partition {
    pub fn explain(
        &mut self,
        application: &str,
        key: Option<&str>,
    ) -> Result<Explanation, NotFound> {
        let app = self.find_application(application)?;
        let ask = match key {
            Some(key) => {
                Some(self.find_ask(app, key).ok_or(NotFound { what: "ask", name: key.into() })?)
            }
            None => self.first_pending(app),
        };
        let ticket = self.ticket_for(app, ask);
        // A lane stands for the ask itself, or for the placeholder that the ask waits for.
        let piece = ticket.as_ref().ok().and_then(|id| match self.tickets[*id].work {
            Work::Lane { .. } if self.asks[ask?].state == AskState::Queued(*id) => ask,
            Work::Lane { .. } => self.tickets[*id].head(),
            _ => None,
        });
        let mut reason = match ticket {
            Ok(ticket) => match self.attempt(ticket) {
                Ok(_) => in_line(),
                Err(block) => self.explain_block(ticket, block),
            },
            Err(reason) => *reason,
        };
        if reason.more_nodes_would_help && reason.kind != ReasonKind::NoPlace {
            let is_queued = |ask: &AskId| matches!(self.asks[*ask].state, AskState::Queued(_));
            let beyond = ask.filter(|ask| is_queued(ask) && self.is_beyond_minimum(app, *ask));
            reason.more_nodes_would_help = self.has_quota_in_turn(app, piece.or(beyond));
        }
        Ok(Explanation {
            application: self.apps[app].spec.id.clone(),
            ask: ask.map(|ask| self.asks[ask].key.clone()),
            queue: self.queues[self.apps[app].queue].path.clone(),
            position: self.position(app),
            reason,
        })
    }

    fn is_beyond_minimum(&self, app: AppId, ask: AskId) -> bool {
        let work = self.apps[app].whole.map(|whole| &self.tickets[whole].work);
        matches!(work, Some(Work::Whole { members, .. }) if !members.contains(&ask))
    }

    /// Whether the releases under way are all that stands between a ticket and the room held for it.
    fn awaits_victims(&self, id: TicketId) -> bool {
        let Some(hold) = self.firm_hold_of(id) else { return false };
        let has_room = |(node, shape): (NodeId, ShapeId)| {
            let kinds = &mut self.cluster.shapes[shape].size.kinds();
            kinds.all(|kind| self.cluster.nodes[node].unheld_soon(kind) >= 0)
        };
        let nodes = || hold.nodes.iter().map(|node| &self.cluster.nodes[*node]);
        let quotas = || hold.meters.iter().filter(|id| !self.meters[**id].max.is_empty());
        self.tickets[id].hold.into_iter().flat_map(|hold| self.slots(hold)).all(has_room)
            && !quotas().any(|meter| self.is_full(*meter, id, &hold.quota))
            && (nodes().any(|node| !node.releasing.is_zero())
                || quotas().any(|meter| !self.meters[*meter].leaving.is_zero()))
    }

    /// Why an application waits, from the block that scheduling recorded. Empty if it does not.
    pub(super) fn recorded_reason(&self, app: AppId) -> String {
        let reason = match self.ticket_for(app, self.first_pending(app)) {
            Ok(id) => {
                let ticket = &self.tickets[id];
                let wait =
                    ticket.line.and_then(|line| self.lines[line as usize].wait_of(ticket.seat));
                wait.and_then(|wait| self.waits.block(wait))
                    .map_or_else(in_line, |block| self.describe(id, block))
            }
            Err(reason) => *reason,
        };
        if reason.kind == ReasonKind::NotWaiting { String::new() } else { reason.summary }
    }

    fn first_pending(&self, id: AppId) -> Option<AskId> {
        let app = &self.apps[id];
        let pending = app.asks.iter().copied().filter(|ask| self.asks[*ask].is_pending());
        let earliest = || pending.min_by_key(|ask| self.asks[*ask].sequence);
        (app.pending_asks > 0).then(|| self.queued_asks(id).next().or_else(earliest))?
    }

    fn position(&mut self, id: AppId) -> Option<Position> {
        if self.apps[id].pending_asks == 0 {
            return None;
        }
        self.refresh_keys();
        let key = |id: AppId| self.ranking.key(self.apps[id].seat);
        let waiting = self.queues[self.apps[id].queue]
            .apps
            .iter()
            .filter(|app| self.apps[**app].pending_asks > 0);
        Some(waiting.fold(Position { place: 1, of: 0 }, |Position { place, of }, other| Position {
            place: place + u64::from(key(*other) < key(id)),
            of: of + 1,
        }))
    }

    /// The ticket that decides when an ask starts, or what keeps it from having one.
    fn ticket_for(&self, id: AppId, ask: Option<AskId>) -> Result<TicketId, Box<Reason>> {
        let because = |kind, summary: &str| Err(Box::new(reason(kind, summary)));
        if let Some(reason) = self.place_reason(id, ask) {
            return Err(Box::new(reason));
        }
        let (app, ask) = (&self.apps[id], ask.map(|ask| &self.asks[ask]));
        match ask {
            Some(ask) if !ask.is_pending() => {
                let node = ask
                    .node()
                    .map(|node| format!("it is allocated on {}", self.cluster.nodes[node].name));
                return because(
                    ReasonKind::NotWaiting,
                    node.as_deref().unwrap_or("it has been released"),
                );
            }
            None if !app.is_gated() => {
                return because(ReasonKind::NotWaiting, "it has no pending ask");
            }
            _ if self.is_recovering => {
                return because(
                    ReasonKind::Recovering,
                    "the shim is replaying its state, and nothing is placed until it ends",
                );
            }
            Some(ask) if ask.state == AskState::BackingOff => {
                return because(
                    ReasonKind::BackingOff,
                    "the shim could not start it, so it pauses before the next try",
                );
            }
            _ => {}
        }
        if app.is_gated() {
            let block = self.gate_block(id, Passage::Admission);
            return Err(Box::new(
                block.map_or_else(in_line, |block| self.describe_gate(id, block)),
            ));
        }
        let awaiting = || {
            because(
                ReasonKind::AwaitingPlaceholder,
                "it waits for the shim to confirm the release of a placeholder",
            )
        };
        let Some(ask) = ask.filter(|_| !app.unsettled) else { return Err(Box::new(in_line())) };
        if let Some(gang) = app.gang.as_ref().filter(|_| app.is_gathering()) {
            if gang.is_going() {
                return awaiting();
            }
            let asked = self.cluster.kinds.quantities(gang.asked.iter());
            let summary = format!(
                "its placeholder asks come to {{{asked}}} of the {{{}}} that the gang needs",
                app.minimum()
            );
            return because(ReasonKind::GangIncomplete, &summary);
        }
        match (app.whole, ask.state) {
            _ if app.state == ApplicationState::Resuming => awaiting(),
            (_, AskState::Replacing(_)) => awaiting(),
            (Some(whole), _) => Ok(whole),
            (None, AskState::Queued(lane)) if app.open => Ok(lane),
            (None, AskState::Queued(_)) => because(
                ReasonKind::BackingOff,
                "the shim could not start a member of its gang, which pauses before the next try",
            ),
            (None, _) => {
                // Its placeholder has yet to be placed, so that is what to explain.
                let is_coming = |other: &AskId| {
                    let other = &self.asks[*other];
                    other.flags.placeholder
                        && other.is_pending()
                        && other.task_group() == ask.task_group()
                };
                match self
                    .queued_asks(id)
                    .find(is_coming)
                    .or_else(|| app.asks.iter().copied().find(is_coming))
                {
                    Some(placeholder) => self.ticket_for(id, Some(placeholder)),
                    None => awaiting(),
                }
            }
        }
    }

    fn shortfall(&self, kind: Kind, needed: i128, left: i128, limit: i128) -> Shortfall {
        let [needed, left, limit] = [needed, left.max(0), limit].map(Total::clamp);
        Shortfall { resource: self.cluster.kinds.name(kind).clone(), needed, left, limit }
    }

    fn describe_gate(&self, id: AppId, block: GateBlock) -> Reason {
        let (app, queue) = (&self.apps[id], &self.queues[block.queue]);
        let Some((factor, limit)) = self.gate_limit(queue, block.kind) else { return in_line() };
        let (lacking, room) =
            (app.lacking(), self.gate_room_for(id, block.queue, block.kind, block.passage));
        let left = room.filter(|_| !block.never).unwrap_or(limit);
        let shortfall = self.shortfall(block.kind, lacking.amount(block.kind), left, limit);
        let ([needed, left, limit], resource, path) =
            (shortfall.figures(), &shortfall.resource, &queue.path);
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

    fn describe(&self, id: TicketId, block: Block) -> Reason {
        let (ticket, demand) = (&self.tickets[id], self.demand_of(id));
        if self.awaits_victims(id) {
            return reason(
                ReasonKind::AwaitingPreemption,
                "room is held for it, and it waits for the shim to confirm that its victims have gone",
            );
        }
        let (kind, mut summary) = match (block, demand.shapes().count()) {
            (Block::Gate(gate), _) => return self.describe_gate(ticket.app, gate),
            (Block::Quota(meter, kind), _) => return self.describe_quota(id, meter, kind),
            (Block::Slots(meter), _) if !self.meters[meter].is_out_of_slots() => {
                let owner = self.owner_of(meter);
                let summary =
                    format!("{owner} keeps its last slot for an application that has waited");
                let queue = Some(self.queues[self.meters[meter].queue].path.clone());
                return Reason { queue, ..reason(ReasonKind::HeldForOthers, summary) };
            }
            (Block::Slots(meter), _) => {
                let summary = format!(
                    "{} is at its limit of {} running applications",
                    self.owner_of(meter),
                    self.meters[meter].max_applications
                );
                let queue = Some(self.queues[self.meters[meter].queue].path.clone());
                return Reason { queue, ..reason(ReasonKind::MaxApplications, summary) };
            }
            (_, members) if self.apps[ticket.app].is_assembling() => (
                ReasonKind::GangDoesNotFit,
                format!("the {members} members of its gang do not fit at once"),
            ),
            (_, members @ 2..) => (
                ReasonKind::GangDoesNotFit,
                format!("the {members} asks of its minimum do not fit at once"),
            ),
            _ => (ReasonKind::NoNode, format!("0 of {} nodes fit", self.cluster.nodes.len())),
        };
        let mut shortfall = None;
        if let Block::Room(kind) = block {
            let (free, capacity) =
                (&self.cluster.schedulable.free, &self.cluster.schedulable.capacity);
            let short = self.shortfall(
                kind,
                self.need_of(demand).get(kind),
                free.get(kind),
                capacity.get(kind),
            );
            let [needed, left, _] = short.figures();
            summary += &format!(": they need {needed} {}, and {left} is free", short.resource);
            shortfall = Some(short);
        }
        Reason {
            shortfall,
            more_nodes_would_help: self.pinned_shape(id).is_none(),
            ..reason(kind, summary)
        }
    }

    pub(super) fn owner_of(&self, meter: MeterId) -> String {
        let path = &self.queues[self.meters[meter].queue].path;
        match &self.meters[meter].owner {
            MeterOwner::Queue => path.to_string(),
            MeterOwner::User(user) => format!("user {user} in {path}"),
            MeterOwner::Group(group) => format!("group {group} in {path}"),
        }
    }

    fn describe_quota(&self, id: TicketId, meter_id: MeterId, kind: Kind) -> Reason {
        let (meter, needed) = (&self.meters[meter_id], self.need_of(self.demand_of(id)).get(kind));
        let room = meter.room(kind).unwrap_or_default();
        let is_held = needed <= room;
        let held =
            if is_held { self.quota_held(meter_id, kind, |hold| self.binds(hold, id)) } else { 0 };
        let shortfall = self.shortfall(kind, needed, room - held, meter.max.amount(kind));
        let (kind, state) = match meter.owner {
            _ if is_held => (ReasonKind::HeldForOthers, "keeps other work's share"),
            MeterOwner::Queue => (ReasonKind::QueueMax, "is at its max"),
            MeterOwner::User(_) => (ReasonKind::UserLimit, "is at its limit"),
            MeterOwner::Group(_) => (ReasonKind::GroupLimit, "is at its limit"),
        };
        let ([needed, left, limit], owner) = (shortfall.figures(), self.owner_of(meter_id));
        let summary = format!(
            "{owner} {state} of {}: {needed} is needed, and {left} of {limit} is left",
            shortfall.resource
        );
        let queue = Some(self.queues[meter.queue].path.clone());
        Reason { queue, shortfall: Some(shortfall), ..reason(kind, summary) }
    }

    /// Describes a block, and counts what rules out each node if nodes are what it lacks.
    fn explain_block(&mut self, id: TicketId, block: Block) -> Reason {
        let mut reason = self.describe(id, block);
        if !matches!(reason.kind, ReasonKind::NoNode | ReasonKind::GangDoesNotFit) {
            return reason;
        }
        let all_held: Vec<_> = self.holds.iter().flat_map(|(hold, _)| self.slots(hold)).collect();
        let demand = self.tickets[id].demand;
        if !all_held.is_empty()
            && self.with_lifted(&all_held, |partition| partition.seat(demand).is_some())
        {
            reason.kind = ReasonKind::HeldForOthers;
        }
        let (seated, nodes) = self
            .with_lifted(&self.holds_that_yield_to(id), |partition| partition.count_misfits(id));
        let phrases: Vec<String> = nodes.iter().map(NodeCount::phrase).collect();
        if let (true, Block::Nodes) = (seated > 0 && !phrases.is_empty(), block) {
            reason.summary += &format!("; after {seated} are placed, the nodes are");
        } else if let (true, super::tickets::Site::OneDomain(topology)) =
            (nodes.is_empty(), &self.demands[demand].site)
        {
            reason.summary += &format!(" within one value of {}", topology.label_key);
        }
        if block == Block::Nodes && !phrases.is_empty() {
            reason.summary += &format!(": {}", phrases.join(", "));
        }
        Reason { nodes, ..reason }
    }

    /// Seats members until one finds no node. Returns how many did, and what rules out each node then.
    fn count_misfits(&mut self, id: TicketId) -> (usize, Vec<NodeCount>) {
        let demand = self.demand_of(id).clone();
        let runs = self.largest_first(&demand).into_iter();
        let mut seated = Vec::new();
        let homeless = runs
            .flat_map(|(shape, count, _)| std::iter::repeat_n(shape, count as usize))
            .find(|&shape: &ShapeId| {
                let Some(node) =
                    self.cluster.find(shape, Search { within: demand.within(), pack: false })
                else {
                    return true;
                };
                self.cluster.occupy(node, shape, Sign::Plus);
                seated.push((node, shape));
                false
            });
        let mut counts: BTreeMap<(Misfit, Option<Kind>), u64> = BTreeMap::new();
        if let Some(shape) = homeless.map(|shape| &self.cluster.shapes[shape]) {
            for (_, node) in self.cluster.nodes.iter() {
                if let Some((misfit, kind)) = self.cluster.misfit(shape, node, demand.within()) {
                    *counts
                        .entry((misfit, kind.filter(|_| misfit != Misfit::Held)))
                        .or_default() += 1;
                }
            }
        }
        self.vacate(&seated);
        let named = |((misfit, kind), count): ((Misfit, Option<Kind>), u64)| NodeCount {
            misfit,
            resource: kind.map(|kind| self.cluster.kinds.name(kind).clone()),
            count,
        };
        (seated.len(), counts.into_iter().map(named).collect())
    }
}
