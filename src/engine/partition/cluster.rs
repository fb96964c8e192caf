//! Commands about nodes, foreign allocations, places and the configuration.

use super::checks;
use super::state::Partition;
use crate::engine::agenda::Site;
use crate::engine::api::*;
use crate::engine::common::*;
use crate::engine::holds::Hold;
use crate::engine::nodes::{Foreign, Holder, Models, Outdated};
use crate::engine::plan::reservation::can_be_met_on;
use crate::resource::Name;

impl Partition {
    pub fn handle_node(&mut self, cx: &mut Context, command: NodeCommand) -> Result<(), Rejection> {
        use NodeAction::*;
        let NodeCommand { id: name, action, attributes, capacity, traits } = command;
        let mut capacity = capacity;
        if let Create | CreateDrained | Update = action {
            let known =
                self.nodes.named(&name).filter(|_| action == Update).map(|id| &self.nodes[id]);
            let listed =
                traits.as_ref().or(known.map(|it| &*it.traits)).map_or(&[][..], |it| &it.devices);
            let declared = capacity.or(known.map(|it| it.declared.clone())).unwrap_or_default();
            let declared = checks::with_devices(declared, listed)?;
            checks::quantities(
                (&mut self.nodes, &mut self.ledger),
                cx,
                "schedulableResource",
                &declared,
            )?;
            capacity = Some(declared);
        }
        self.holds.places_mut().mark_where(|place| place.node() == Some(&name));
        let (id, is_changed) = match (action, self.nodes.named(&name)) {
            (Create | CreateDrained, known) => {
                let (declared, traits) = (capacity.unwrap_or_default(), traits.unwrap_or_default());
                if let Some(node) = known.map(|id| &self.nodes[id]) {
                    if (&node.declared, &*node.attributes, &*node.given_traits)
                        != (&declared, &attributes, &traits)
                    {
                        let message = format!("a different node already has the id {name:?}");
                        return Err(Rejection::new(Cause::Duplicate, message));
                    }
                } else {
                    self.ledger.check_growth("nodes", self.nodes.all().len(), cx.limits.nodes)?;
                    self.nodes.add(
                        cx,
                        (name.clone(), action == Create),
                        declared,
                        attributes,
                        traits,
                    );
                    self.review_shares();
                }
                cx.decide(Decision::NodeAccepted { id: name });
                return Ok(());
            }
            (_, None) => {
                return Err(Rejection::new(Cause::UnknownNode, format!("no node {name:?}")));
            }
            (Update, Some(id)) => (id, self.nodes.update(cx, id, None, capacity, traits)),
            (Drain | Undrain, Some(id)) => {
                (id, self.nodes.update(cx, id, Some(action == Undrain), None, None))
            }
            (Remove, Some(id)) => {
                self.remove_node(cx, id);
                return Ok(());
            }
        };
        if is_changed {
            let residents = self.nodes[id].residents.iter().take_while(|_| self.nodes.has_models());
            residents
                .map(|it| it.ask)
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|it| self.shape_again(cx, it));
            self.revoke_unmeetable(cx, id);
            self.review_shares();
        }
        Ok(())
    }

    fn review_shares(&mut self) {
        if self.nodes.review_whole() {
            self.ledger.touch_shares();
        }
    }

    fn revoke_unmeetable(&mut self, cx: &mut Context, node: NodeId) {
        for hold in self.holds.on(node).to_vec() {
            let held = &self.holds[hold];
            if !can_be_met_on(&self.nodes, held, node) || self.has_left_its_domain(held) {
                self.revoke(cx, hold);
            }
        }
    }

    /// Whether the nodes of a gang that requires one domain are no longer all in one.
    fn has_left_its_domain(&self, hold: &Hold) -> bool {
        let site = hold.ticket().map(|it| &self.agenda.demand_of(it).site);
        let Some(Site::OneDomain(ladder)) = site else { return false };
        let domain = |(node, _): &Assignment| self.nodes[*node].traits.labels.get(&ladder.keys[0]);
        let first = hold.assignments.first().and_then(domain);
        ladder.required && hold.assignments.iter().any(|it| first.is_none() || domain(it) != first)
    }

    fn remove_node(&mut self, cx: &mut Context, id: NodeId) {
        self.holds.on(id).to_vec().into_iter().for_each(|hold| self.revoke(cx, hold));
        let message: Name = format!("node {} was removed", self.nodes[id].name).into();
        let lost = self.nodes[id].residents.iter().map(|it| (&self.ledger[it.ask], it.ask));
        let mut lost: Vec<_> = lost.map(|(ask, id)| (ask.app, ask.sequence, id)).collect();
        lost.sort_unstable();
        for asks in lost.chunk_by(|a, b| a.0 == b.0) {
            let (app, mut only_placeholders, mut gang_is_hit) = (asks[0].0, true, false);
            for &(.., ask) in asks {
                only_placeholders &= self.ledger[ask].flags.placeholder;
                self.ledger.announce_release(cx, ask, Termination::Stopped, message.clone());
                if self.ledger.note_lost(ask) {
                    gang_is_hit = true;
                    self.make_loose(cx, ask);
                    self.make_pending(cx, ask);
                } else {
                    self.delete_ask(cx, ask);
                }
            }
            if gang_is_hit && let Some(survivors) = self.ledger.start_over(cx, app) {
                let message = format!("the gang is placed again, because {message}");
                for survivor in survivors {
                    self.start_release(cx, survivor, Termination::Timeout, message.as_str().into());
                }
                self.reconsider(cx, app);
                self.ledger.record(
                    cx,
                    EventKind::GangRequeued,
                    self.ledger.app_subject(app),
                    message,
                );
            }
            self.note_departure(cx, app, only_placeholders);
        }
        self.nodes.remove(cx, id);
        self.review_shares();
    }

    pub(super) fn submit_foreign(
        &mut self,
        cx: &mut Context,
        spec: &AskSpec,
        node: Option<NodeId>,
    ) -> Result<(), Rejection> {
        let Some(node) = node else {
            return checks::invalid("a foreign allocation needs a nodeID");
        };
        let shape = self.shape(cx, spec, spec.details.as_deref());
        let since = self.nodes[node].foreign.get(&spec.key).map_or(cx.now, |known| known.since);
        self.nodes.remove_foreign(cx, &spec.key);
        let foreign =
            Foreign { shape, priority: spec.priority, details: spec.details.clone(), since };
        self.nodes.add_foreign(cx, node, spec.key.clone(), foreign);
        self.nodes.seat((node, shape), &Holder::Foreign(spec.key.clone()), &spec.devices);
        if self.holds.all().len() > 0 {
            // A reservation may now be met later, or never.
            cx.changes.extend(
                [WakeCause::Capacity, WakeCause::Shrinkage, WakeCause::Backfill]
                    .map(Change::Signal),
            );
            cx.next_sequence();
        }
        self.revoke_unmeetable(cx, node);
        Ok(())
    }

    pub fn restore_usage(&mut self, cx: &Context, usage: PastUsage) {
        self.ledger.restore_usage(cx.now, usage);
    }

    pub fn keep_place(&mut self, cx: &mut Context, spec: PlaceSpec) {
        self.keeper(cx).keep_place(spec);
    }

    /// With no instance, all of the application's.
    pub fn drop_places(&mut self, cx: &mut Context, application: &Name, instance: Option<u32>) {
        // Its places may be all that kept it from completing.
        if self.keeper(cx).remove_places(application, instance)
            && let Some(app) = self.ledger.app_named(application)
        {
            self.note_departure(cx, app, true);
        }
    }

    /// Catches up with the levels of topology, and with the models of GPU that quotas name.
    pub(super) fn review_scheme<'a>(
        &mut self,
        cx: &mut Context,
        named: impl Iterator<Item = &'a Name>,
    ) {
        let in_use = self.ledger.kinds_in_use(self.nodes.kinds());
        let in_use = in_use.into_iter().map(|kind| self.nodes.kinds().name(kind).clone());
        let names: Vec<Name> = named.cloned().chain(in_use).collect();
        let properties = &self.ledger.settings().properties;
        let models = Models::new(properties.gpu_model_label.clone(), names.iter());
        if self.nodes.set_scheme(&properties.topology_levels, models) {
            self.reconsider_soon(cx, &self.ledger.apps().ids());
            self.renew_shapes(cx, Outdated { scheme: true, ..Outdated::default() });
        }
    }

    /// Every node now has the labels and the models of the current scheme.
    pub(super) fn take_up_scheme(&mut self, cx: &mut Context) {
        self.holds.all().ids().into_iter().for_each(|hold| self.revoke(cx, hold));
        let mut gangs = self.ledger.apps().ids();
        gangs.retain(|app| self.ledger[*app].spec.gang_topology.is_some());
        for &app in &gangs {
            self.ledger.forget_domains(app);
            self.ledger.asks_of(app).into_iter().for_each(|ask| self.enter_domains(cx, ask));
        }
        self.reconsider_soon(cx, &gangs);
        self.review_shares();
    }
}
