//! Real asks take the places of their task group's placeholders.

use std::cmp::Reverse;

use super::applications::AppId;
use super::asks::AskState;
use super::gangs::TaskGroup;
use super::{AskId, Partition};
use crate::engine::cluster::NodeId;
use crate::engine::{EventKind, Termination};
use crate::resource::Name;

impl Partition {
    /// Has a loose real ask wait with its task group, if that has placeholders.
    /// One that stands for a lost member has had its own.
    pub(super) fn await_placeholder(&mut self, id: AskId) -> bool {
        let ask = &mut self.asks[id];
        let group = self.apps[ask.app].gang.as_mut().and_then(|gang| gang.group_of(ask));
        let Some(group) = group.filter(|_| !ask.flags.placeholder && !ask.marks.urgent) else {
            return false;
        };
        group.waiting.insert((Reverse(ask.priority), ask.order(id)));
        ask.state = AskState::AwaitingPlaceholder;
        let app = ask.app;
        self.unsettle(app);
        true
    }

    pub(super) fn stop_awaiting(&mut self, id: AskId, state: AskState) {
        let ask = &self.asks[id];
        let Some(gang) = &mut self.apps[ask.app].gang else { return };
        if let AskState::Replacing(placeholder) = state {
            gang.successors.remove(&placeholder);
        } else if let Some(group) = gang.group_of(ask) {
            group.waiting.remove(&(Reverse(ask.priority), ask.order(id)));
        }
    }

    pub(super) fn successor_of(&self, placeholder: AskId) -> Option<AskId> {
        self.apps[self.asks[placeholder].app].gang.as_ref()?.successors.get(&placeholder).copied()
    }

    /// A placeholder is leaving its node, so whatever was to replace it waits again.
    pub(super) fn unpair_placeholder(&mut self, placeholder: AskId) {
        if let Some(real) = self.successor_of(placeholder) {
            self.dequeue(real);
            self.enqueue(real);
        }
    }

    /// Gives a real ask the node that its placeholder has just left. It is no larger, so it needs no room.
    pub(super) fn succeed(&mut self, real: AskId, node: NodeId) {
        let shape = self.asks[real].shape;
        self.cluster.prepare(shape);
        let (shape, place) = (&self.cluster.shapes[shape], &self.cluster.nodes[node]);
        let fits =
            shape.unsuited(place, None).is_none() && shape.lacks(|kind| place.free(kind)).is_none();
        if fits && self.cluster.conflict(shape, place).is_none() {
            self.allocate(real, node);
        } else {
            self.dequeue(real);
            self.asks[real].marks.urgent = true;
            self.join_lane(real, false);
        }
    }

    fn task_group(&self, app: AppId, name: &Name) -> Option<&TaskGroup> {
        self.apps[app].gang.as_ref()?.groups.get(name)
    }

    pub(super) fn pair_placeholders(&mut self, app: AppId) {
        let Some(gang) = &self.apps[app].gang else { return };
        if self.apps[app].is_assembling() {
            return;
        }
        let busy = gang.groups.iter().filter(|(_, group)| !group.waiting.is_empty());
        for name in busy.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            let waiting = |partition: &Self| -> Vec<AskId> {
                let waiting =
                    partition.task_group(app, &name).into_iter().flat_map(|group| &group.waiting);
                waiting.map(|(_, (_, _, id))| *id).collect()
            };
            if self.task_group(app, &name).is_some_and(|group| !group.free.is_empty()) {
                waiting(self).into_iter().for_each(|real| self.pair(app, &name, real));
                if let Some(&real) = waiting(self).first() {
                    self.release_outgrown(app, &name, real);
                }
            }
            if self
                .task_group(app, &name)
                .is_some_and(|group| group.coming == 0 && group.going == 0)
            {
                for real in waiting(self) {
                    self.dequeue(real);
                    self.join_lane(real, false);
                }
            }
        }
    }

    fn pair(&mut self, app: AppId, group: &Name, real: AskId) {
        let shape = &self.cluster.shapes[self.asks[real].shape];
        let free = self
            .task_group(app, group)
            .into_iter()
            .flat_map(|group| &group.free)
            .map(|(_, _, id)| *id);
        let is_large_enough = |id: &AskId| {
            let size = &self.cluster.shapes[self.asks[*id].shape].size;
            shape.lacks(|kind| size.amount(kind)).is_none()
        };
        let suits = |id: &AskId| {
            self.asks[*id]
                .node()
                .is_some_and(|node| shape.unsuited(&self.cluster.nodes[node], None).is_none())
        };
        let mut large_enough = free.filter(is_large_enough);
        let Some(placeholder) = large_enough.clone().find(suits).or_else(|| large_enough.next())
        else {
            return;
        };

        self.dequeue(real);
        self.asks[real].state = AskState::Replacing(placeholder);
        self.asks[placeholder].marks.requeued = false;
        if let Some(gang) = &mut self.apps[app].gang {
            gang.successors.insert(placeholder, real);
            gang.started = true;
        }
        let message = format!("replaced by {}", self.asks[real].key);
        self.start_release(placeholder, Termination::PlaceholderReplaced, message.into());
    }

    /// The placeholders that are left are all too small for the asks that are left.
    fn release_outgrown(&mut self, app: AppId, group: &Name, real: AskId) {
        let free = self.task_group(app, group).into_iter().flat_map(|group| &group.free);
        for placeholder in free.map(|(_, _, id)| *id).collect::<Vec<_>>() {
            let [has, needs] =
                [placeholder, real].map(|id| &self.cluster.shapes[self.asks[id].shape].quantities);
            let message =
                format!("the placeholder has {has}, and {} needs {needs}", self.asks[real].key);
            self.record(
                EventKind::PlaceholderTooSmall,
                self.ask_subject(placeholder),
                message.clone(),
            );
            self.asks[placeholder].marks.requeued = false;
            self.start_release(placeholder, Termination::Timeout, message.into());
        }
    }
}
