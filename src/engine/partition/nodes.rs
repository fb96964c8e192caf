//! Commands about nodes, and foreign allocations.

use super::Partition;
use super::waits::Source;
use crate::engine::cluster::{Foreign, Node, NodeId};
use crate::engine::collections::Sign;
use crate::engine::{AskSpec, Cause, Decision, NodeAction, NodeCommand, Rejection, Termination};
use crate::resource::Name;

impl Partition {
    pub fn has_node(&self, name: &str) -> bool {
        self.cluster.node_ids.contains_key(name)
    }

    pub fn handle_node(&mut self, command: NodeCommand) -> Result<(), Rejection> {
        if command.id.is_empty() {
            return Err(Rejection::new(Cause::Invalid, "the node id is empty"));
        }
        if let (
            NodeAction::Create | NodeAction::CreateDrained | NodeAction::Update,
            Some(capacity),
        ) = (command.action, &command.capacity)
        {
            self.check_quantities("schedulableResource", capacity)?;
        }
        self.places.mark_node(&command.id);
        match (command.action, self.cluster.node_ids.get(&command.id).copied()) {
            (NodeAction::Create | NodeAction::CreateDrained, known) => {
                self.create_node(command, known)?
            }
            (_, None) => {
                return Err(Rejection::new(
                    Cause::UnknownNode,
                    format!("no node {:?}", command.id),
                ));
            }
            (NodeAction::Update, Some(id)) => self.update_node(id, command),
            (NodeAction::Drain, Some(id)) => self.set_schedulable(id, false),
            (NodeAction::Undrain, Some(id)) => self.set_schedulable(id, true),
            (NodeAction::Remove, Some(id)) => self.remove_node(id),
        }
        Ok(())
    }

    fn create_node(
        &mut self,
        command: NodeCommand,
        known: Option<NodeId>,
    ) -> Result<(), Rejection> {
        let NodeCommand { id: name, action, attributes, capacity, traits } = command;
        let (declared, traits) = (capacity.unwrap_or_default(), traits.unwrap_or_default());
        if let Some(node) = known.map(|id| &self.cluster.nodes[id]) {
            if node.declared != declared || node.attributes != attributes || node.traits != traits {
                return Err(Rejection::new(
                    Cause::Duplicate,
                    format!("a different node already has the id {name:?}"),
                ));
            }
        } else {
            self.check_not_draining()?;
            self.check_count("nodes", self.cluster.nodes.len(), self.shared.limits.nodes)?;
            let mut node = Node::default();
            node.name = name.clone();
            node.schedulable = action == NodeAction::Create;
            node.capacity = self.cluster.kinds.size(&declared);
            (node.declared, node.attributes, node.traits) = (declared, attributes, traits);
            let id = self.cluster.add_node(node);
            self.mark_freed(id);
            self.note_nodes_changed();
        }
        self.decide(Decision::NodeAccepted { id: name });
        Ok(())
    }

    fn update_node(&mut self, id: NodeId, command: NodeCommand) {
        let node = &self.cluster.nodes[id];
        let declared = command.capacity.filter(|capacity| *capacity != node.declared);
        let traits = command.traits.filter(|traits| *traits != node.traits);
        if declared.is_none() && traits.is_none() {
            return;
        }
        if let Some(declared) = declared {
            let capacity = self.cluster.kinds.size(&declared);
            self.cluster
                .change_node(id, |node| (node.capacity, node.declared) = (capacity, declared));
        }
        if let Some(traits) = traits {
            self.cluster.set_traits(id, traits);
        }
        self.note_node_changed(id);
    }

    fn set_schedulable(&mut self, id: NodeId, schedulable: bool) {
        if self.cluster.nodes[id].schedulable != schedulable {
            self.cluster.change_node(id, |node| node.schedulable = schedulable);
            self.note_node_changed(id);
        }
    }

    fn note_node_changed(&mut self, id: NodeId) {
        self.drop_holds_on(id, |partition, hold| !partition.can_be_met_on(hold, id));
        self.mark_freed(id);
        self.note_nodes_changed();
    }

    fn note_nodes_changed(&mut self) {
        self.marks.all_keys_stale = true;
        self.waits.signal(Source::Nodes);
        self.note_cluster_eased();
    }

    fn remove_node(&mut self, id: NodeId) {
        self.drop_holds_on(id, |_, _| true);
        self.release_unowned_on(id);
        let node = &self.cluster.nodes[id];
        let message: Name = format!("node {} was removed", node.name).into();
        let foreign: Vec<Name> = node.foreign.keys().cloned().collect();
        let mut lost: Vec<_> = node.residents.iter().map(|resident| resident.ask).collect();
        lost.sort_unstable_by_key(|ask| (self.asks[*ask].app, self.asks[*ask].sequence));
        let by_app = lost.chunk_by(|a, b| self.asks[*a].app == self.asks[*b].app);
        for asks in by_app.map(<[_]>::to_vec).collect::<Vec<_>>() {
            let app = self.asks[asks[0]].app;
            let (mut only_placeholders, mut gang_is_hit) = (true, false);
            for ask in asks {
                only_placeholders &= self.asks[ask].flags.placeholder;
                self.announce_release(ask, Termination::Stopped, message.clone());
                gang_is_hit |= self.lose(ask);
            }
            if gang_is_hit {
                self.regroup(app, &message);
            }
            self.note_departure(app, only_placeholders);
        }
        for key in foreign {
            self.remove_foreign(&key);
        }
        self.waits.signal(Source::Node(id));
        self.cluster.remove_node(id);
        self.note_nodes_changed();
    }

    pub(super) fn submit_foreign(&mut self, spec: &AskSpec) -> Result<(), Rejection> {
        let Some(node) = self.check_ask(spec)? else {
            return Err(Rejection::new(Cause::Invalid, "a foreign allocation needs a nodeID"));
        };
        let shape = self.shape(&spec.resources, spec.details.as_deref());
        let known = self.cluster.nodes[node].foreign.get(&spec.key).map(|known| known.since);
        self.remove_foreign(&spec.key);
        let since = known.unwrap_or(self.now());
        self.add_foreign(
            node,
            spec.key.clone(),
            Foreign { shape, priority: spec.priority, details: spec.details.clone(), since },
        );
        self.drop_holds_on(node, |partition, hold| !partition.can_be_met_on(hold, node));
        Ok(())
    }

    fn add_foreign(&mut self, node: NodeId, key: Name, foreign: Foreign) {
        self.count_foreign(node, &foreign, Sign::Plus);
        if self.holds.len() > 0 {
            self.note_lasting_room_changed();
        }
        self.foreign_nodes.insert(key.clone(), node);
        self.cluster.nodes[node].foreign.insert(key, foreign);
    }

    pub(super) fn remove_foreign(&mut self, key: &str) {
        if let Some((_, foreign)) = self.take_foreign(key) {
            self.cluster.release_shape(foreign.shape);
        }
    }

    fn take_foreign(&mut self, key: &str) -> Option<(NodeId, Foreign)> {
        let node = self.foreign_nodes.remove(key)?;
        let foreign = self.cluster.nodes[node].foreign.remove(key)?;
        self.count_foreign(node, &foreign, Sign::Minus);
        self.note_freed(node, foreign.shape);
        self.note_cluster_eased();
        Some((node, foreign))
    }

    fn count_foreign(&mut self, node: NodeId, foreign: &Foreign, sign: Sign) {
        self.cluster.occupy(node, foreign.shape, sign);
        let shape = &self.cluster.shapes[foreign.shape];
        self.waits.signal_counters(shape);
        self.cluster.foreign.add_times(shape.size.iter(), sign.times());
        self.cluster.nodes[node].foreign_used.add_times(shape.size.iter(), sign.times());
    }

    pub(super) fn reshape_foreign(&mut self) {
        let keys: Vec<Name> =
            self.cluster.nodes.iter().flat_map(|(_, node)| node.foreign.keys().cloned()).collect();
        for key in keys {
            let Some((node, old)) = self.take_foreign(&key) else { continue };
            let quantities = self.cluster.shapes[old.shape].quantities.clone();
            let shape = self.cluster.shape(&quantities, old.details.as_deref());
            self.cluster.release_shape(old.shape);
            self.add_foreign(node, key, Foreign { shape, ..old });
        }
    }
}
