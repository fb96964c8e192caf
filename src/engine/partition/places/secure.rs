//! Finding room for a place, and seating the replacement in it.
//!
//! What an instance has already is its own, against any priority. For more it
//! waits behind work of higher priority, and it neither reserves nor preempts.

use std::sync::Arc;

use super::PlaceId;
use crate::engine::cluster::{NodeId, Search, ShapeId};
use crate::engine::collections::Sign;
use crate::engine::partition::asks::{Ask, AskState};
use crate::engine::partition::meters::MeterId;
use crate::engine::partition::tickets::TicketId;
use crate::engine::partition::{AppId, AskId, Partition};
use crate::engine::{AskDetails, PlaceView, Reason, ReasonKind, Shortfall};
use crate::resource::{Kind, Name, Quantities, Total, format_quantity};

/// What a place is to be found for.
struct Need {
    app: AppId,
    resources: Quantities,
    details: Option<Arc<AskDetails>>,
    priority: i32,
    /// The replacement, once it has been asked for and the old allocation has gone.
    claimant: Option<AskId>,
}

impl Partition {
    fn need_of_place(&self, id: PlaceId) -> Option<Need> {
        let (place, app) = (&self.places.all[id], self.owner_of_place(id)?);
        let of = |ask: &Ask| Need {
            app,
            resources: self.cluster.shapes[ask.shape].quantities.clone(),
            details: ask.details.clone(),
            priority: ask.priority,
            claimant: None,
        };
        let current = self.allocations_in(id).last().map(|(ask, _)| ask);
        let Some(wanted) = &place.wanted else {
            let is_ready = |ask: &Ask| {
                matches!(ask.state, AskState::Queued(_))
                    && ask.key != place.replaces
                    && !ask.flags.placeholder
            };
            let claimant = self.asks_in(id).find(|ask| is_ready(&self.asks[*ask]))?;
            return current
                .is_none()
                .then(|| Need { claimant: Some(claimant), ..of(&self.asks[claimant]) });
        };
        // The replacement's constraints are not known yet, so those of the instance or a sibling stand in.
        let sibling = || {
            let (_, asks) = self.places.asks.range((app, 0)..=(app, u32::MAX)).next()?;
            let mut need = of(&self.asks[*asks.first()?]);
            need.details
                .iter_mut()
                .for_each(|it| Arc::make_mut(it).constraints.required_node = None);
            Some(need)
        };
        let own = current.or_else(|| self.asks_in(id).last()).map(|ask| of(&self.asks[ask]));
        let alone =
            || Need { app, resources: wanted.clone(), details: None, priority: 0, claimant: None };
        let like = own.or_else(sibling).unwrap_or_else(alone);
        Some(if wanted.is_empty() { like } else { Need { resources: wanted.clone(), ..like } })
    }

    /// Secures a place or seats its replacement. Unless it `may_grow`, only within what it has.
    pub(super) fn pursue_place(&mut self, id: PlaceId, may_grow: bool) {
        self.places.wanting.remove(&id);
        let Some(need) = self.need_of_place(id) else { return };
        if need.resources.iter().all(|(_, amount)| amount == 0)
            || self.check_quantities("the place", &need.resources).is_err()
        {
            return;
        }
        let shape = self.cluster.shape(&need.resources, need.details.as_deref());
        let has_quota = self.place_lacks_quota(id, &need, may_grow).is_none();
        match has_quota.then(|| self.node_for_place(id, need.app, shape, may_grow)).flatten() {
            Some(node) => {
                let had = self.had_on(id, node);
                let more = self.cluster.shapes[shape].size.iter();
                let more = more.map(|(kind, amount)| (kind, (amount - had.get(kind)).max(0)));
                let size = had.iter().chain(more).collect();
                self.set_kept(id, self.cluster.nodes[node].name.clone(), &size);
                match need.claimant {
                    Some(ask) => {
                        self.admit(need.app);
                        self.allocate(ask, node);
                    }
                    None => self.note_secured(id),
                }
                self.places.mark(id);
            }
            None => {
                self.places.wanting.insert(id, need.priority);
                self.places.due.extend((!may_grow).then_some(id));
            }
        }
        self.cluster.release_shape(shape);
    }

    pub(super) fn note_room_for_places(&mut self) {
        let has_room = !self.marks.freed_nodes.is_empty() || !self.marks.eased_meters.is_empty();
        let super::Places { wanting, due, all, .. } = &mut self.places;
        if has_room && !wanting.is_empty() {
            *due = wanting.keys().copied().collect();
            due.sort_by_key(|id| (wanting[id], std::cmp::Reverse(all[*id].instance)));
        }
    }

    /// Tries a place that needs more, unless the ticket that is `first` in line outranks it.
    pub(in crate::engine::partition) fn grow_place(&mut self, first: Option<TicketId>) -> bool {
        let Some(&id) = self.places.due.last() else { return false };
        if let Some(&priority) = self.places.wanting.get(&id) {
            let is_outranked = |(first, app): (TicketId, AppId)| {
                let demand = self.demand_of(first);
                demand.urgent
                    || self.outranks(
                        (demand.priority, demand.priority_domain),
                        (priority, self.apps[app].queue),
                    )
            };
            if first.zip(self.owner_of_place(id)).is_some_and(is_outranked) {
                return false;
            }
            self.pursue_place(id, true);
        }
        self.places.due.pop();
        true
    }

    /// What is the instance's own on a node, occupied or held.
    fn had_on(&self, id: PlaceId, node: NodeId) -> Total {
        let held = self.slot_of_place(id).filter(|(on, _)| *on == node);
        let mut had = self.occupied(id, Some(node));
        held.into_iter().for_each(|(_, shape)| had.add(self.cluster.shapes[shape].size.iter()));
        had
    }

    /// The first meter and kind with too little quota, and how much is left for the instance.
    fn place_lacks_quota(
        &self,
        id: PlaceId,
        need: &Need,
        may_grow: bool,
    ) -> Option<(MeterId, Kind, i128)> {
        let (occupied, hold) = (self.occupied(id, None), self.hold_of_place(id));
        let amounts = need.resources.iter().filter(|(_, amount)| *amount > 0);
        let mut amounts = amounts.filter_map(|(name, amount)| {
            Some((self.cluster.kinds.find(name)?, i128::from(amount)))
        });
        amounts.find_map(|(kind, amount)| {
            let had = occupied.get(kind) + hold.map_or(0, |hold| self.holds[hold].quota.get(kind));
            self.apps[need.app].meters.iter().find_map(|&meter| {
                let room = self.meters[meter].room(kind)?;
                let more =
                    if may_grow { (room - self.meters[meter].held.get(kind)).max(0) } else { 0 };
                let left = (had + more).min(room + occupied.get(kind));
                (left < amount).then_some((meter, kind, left))
            })
        })
    }

    /// The node that it has, if that will do, and else the best other.
    fn node_for_place(
        &mut self,
        id: PlaceId,
        app: AppId,
        shape: ShapeId,
        may_grow: bool,
    ) -> Option<NodeId> {
        let own: Vec<_> = self.allocations_in(id).map(|(_, slot)| slot).collect();
        let homes = self.kept_node(id).into_iter().chain(own.iter().map(|(node, _)| *node));
        let homes: Vec<_> = homes.map(|node| (node, self.had_on(id, node))).collect();
        let held: Vec<_> = self.slot_of_place(id).into_iter().collect();
        let within = self.bare_demand(app, 0).within().cloned();

        self.cluster.prepare(shape);
        self.vacate(&own);
        let node = self.with_lifted(&held, |Self { cluster, .. }| {
            let home = homes.iter().find(|(node, had)| {
                let (shape, node) = (&cluster.shapes[shape], &cluster.nodes[*node]);
                let claim = |kind| had.get(kind).max(if may_grow { node.unheld(kind) } else { 0 });
                shape.lacks(|kind| claim(kind).min(node.free(kind))).is_none()
                    && shape.unsuited(node, within.as_ref()).is_none()
                    && cluster.conflict(shape, node).is_none()
            });
            let search = Search { within: within.as_ref(), pack: false };
            home.map(|(node, _)| *node)
                .or_else(|| may_grow.then(|| cluster.find(shape, search)).flatten())
        });
        own.iter().for_each(|&(node, shape)| self.cluster.occupy(node, shape, Sign::Plus));
        node
    }

    pub fn place_view(&self, application: &Name, instance: u32) -> Option<PlaceView> {
        let id = *self.places.ids.get(&(application.clone(), instance))?;
        let place = &self.places.all[id];
        Some(PlaceView {
            node: place.node().filter(|_| place.wanted.is_none()).cloned(),
            is_allocated: self.allocations_in(id).next().is_some(),
            reason: self.why_no_place(id),
        })
    }

    /// Why a place is not secured: that of an allocation's instance, or an application's first.
    pub(in crate::engine::partition) fn place_reason(
        &self,
        app: AppId,
        ask: Option<AskId>,
    ) -> Option<Reason> {
        match ask {
            _ if self.places.ids.is_empty() => None,
            Some(ask) if self.asks[ask].is_pending() => None,
            Some(ask) => self.why_no_place(self.place_of(ask)?),
            None => self.places.of(&self.apps[app].spec.id).find_map(|id| self.why_no_place(id)),
        }
    }

    fn why_no_place(&self, id: PlaceId) -> Option<Reason> {
        let place = &self.places.all[id];
        let need = place.wanted.as_ref().and_then(|_| self.need_of_place(id))?;
        let home =
            self.allocations_in(id).last().map(|(_, (node, _))| &self.cluster.nodes[node].name);
        let (instance, resources) = (place.instance, &need.resources);
        let start = match home {
            Some(node) => format!(
                "instance {instance} keeps running on {node}, since its replacement needs {resources}"
            ),
            None => format!("instance {instance} needs {resources}"),
        };
        let (mut queue, mut shortfall) = (None, None);
        let summary = match self.place_lacks_quota(id, &need, true) {
            Some((meter, kind, left)) => {
                let resource = self.cluster.kinds.name(kind).clone();
                let (left, limit) =
                    (Total::clamp(left.max(0)), Total::clamp(self.meters[meter].max.amount(kind)));
                let figure = format_quantity(&resource, left);
                let summary = format!(
                    "{start}, and {} leaves it {figure} of {resource}",
                    self.owner_of(meter)
                );
                queue = Some(self.queues[self.meters[meter].queue].path.clone());
                shortfall = resources.get(&resource).map(|needed| Shortfall {
                    resource,
                    needed,
                    left,
                    limit,
                });
                summary
            }
            None if resources.is_empty() => {
                format!("the spec of instance {instance} names no resources")
            }
            None => format!("{start}, and no node that suits it has that free"),
        };
        let more_nodes_would_help = queue.is_none() && !resources.is_empty();
        Some(Reason {
            kind: ReasonKind::NoPlace,
            summary,
            queue,
            shortfall,
            nodes: Vec::new(),
            more_nodes_would_help,
        })
    }
}
