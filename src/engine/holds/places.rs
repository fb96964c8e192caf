//! Places: room and quota that stay an instance's own while a rollout replaces it.
//!
//! A place has a node and a size. Whatever part of that the instance does not occupy
//! is a firm hold. Commands only mark a place, and scheduling then recounts it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::engine::api::PlaceSpec;
use crate::engine::collections::{Arena, indexed};
use crate::engine::common::{Change, Context, PlaceId, ShapeId, Timer};
use crate::resource::{Name, Quantities};

#[derive(Clone, Default)]
pub(crate) struct Place {
    pub application: Name,
    pub instance: u32,
    pub replaces: Name,
    pub keep_for: Duration,
    /// What is asked for and not yet secured.
    pub wanted: Option<Quantities>,
    /// By its node's name, since a restored place comes before its node.
    pub kept: Option<(Name, ShapeId)>,
}

#[derive(Clone, Default)]
pub(crate) struct Places {
    all: Arena<PlaceId, Place>,
    ids: BTreeMap<(Name, u32), PlaceId>,
    marked: BTreeSet<PlaceId>,
    /// Those that need more than they have, with their priorities.
    wanting: BTreeMap<PlaceId, i32>,
    /// Those of them that have not been tried since room came free, the first at the end.
    due: Vec<PlaceId>,
}

indexed!(Places { PlaceId => all: Place, });

impl Place {
    pub fn node(&self) -> Option<&Name> {
        self.kept.as_ref().map(|(node, _)| node)
    }
}

impl Places {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn all(&self) -> impl Iterator<Item = &Place> {
        self.ids.values().map(|id| &self.all[*id])
    }

    /// The place of one instance, or with `None` those of all.
    pub fn of(&self, application: &Name, instance: Option<u32>) -> Vec<PlaceId> {
        if self.ids.is_empty() {
            return Vec::new();
        }
        let key = |unset| (application.clone(), instance.unwrap_or(unset));
        self.ids.range(key(0)..=key(u32::MAX)).map(|(_, id)| *id).collect()
    }

    /// Adds a place, or changes what is asked of it.
    pub fn want(&mut self, spec: &PlaceSpec) -> PlaceId {
        let (application, instance) = (spec.application.clone(), spec.instance);
        let id = *self.ids.entry((application.clone(), instance)).or_insert_with(|| {
            self.all.insert(Place { application, instance, ..Place::default() })
        });
        let place = &mut self.all[id];
        (place.replaces, place.keep_for) = (spec.replaces.clone(), spec.keep_for);
        place.wanted = Some(spec.resources.clone());
        self.marked.insert(id);
        id
    }

    /// Returns the shape that it had.
    pub fn keep(&mut self, id: PlaceId, node: Name, shape: ShapeId) -> Option<ShapeId> {
        self.all[id].kept.replace((node, shape)).map(|(_, old)| old)
    }

    pub fn note_secured(&mut self, cx: &mut Context, id: PlaceId) {
        self.all[id].wanted = None;
        cx.report(Change::SetTimer(Timer::Place(id), cx.now + self.all[id].keep_for));
    }

    /// Returns the shape that it had.
    pub fn remove(&mut self, cx: &mut Context, id: PlaceId) -> Option<ShapeId> {
        let place = self.all.remove(id);
        self.ids.remove(&(place.application, place.instance));
        self.marked.remove(&id);
        self.wanting.remove(&id);
        cx.report(Change::CancelTimer(Timer::Place(id)));
        cx.report(Change::Victims);
        place.kept.map(|(_, shape)| shape)
    }

    pub fn mark(&mut self, ids: impl IntoIterator<Item = PlaceId>) {
        self.marked.extend(ids);
    }

    pub fn mark_application(&mut self, name: &Name) {
        self.mark(self.of(name, None));
    }

    pub fn mark_where(&mut self, is_meant: impl Fn(&Place) -> bool) {
        self.marked.extend(self.all.iter().filter(|(_, place)| is_meant(place)).map(|(id, _)| id));
    }

    pub fn next_marked(&mut self) -> Option<PlaceId> {
        self.marked.pop_first()
    }

    /// Notes at which priority a place needs more than it has. `None` is that it does not.
    pub fn set_wanting(&mut self, id: PlaceId, priority: Option<i32>, is_due: bool) {
        self.wanting.remove(&id);
        self.wanting.extend(priority.map(|priority| (id, priority)));
        self.due.extend(priority.filter(|_| is_due).map(|_| id));
    }

    /// Room has come free, so every place that needs more is tried again.
    pub fn note_room(&mut self) {
        if !self.wanting.is_empty() {
            self.due = self.wanting.keys().copied().collect();
            self.due.sort_by_key(|id| (self.wanting[id], Reverse(self.all[*id].instance)));
        }
    }

    /// The next place to try, with its priority if it still needs more.
    pub fn first_due(&self) -> Option<(PlaceId, Option<i32>)> {
        self.due.last().map(|id| (*id, self.wanting.get(id).copied()))
    }

    pub fn pop_due(&mut self) {
        self.due.pop();
    }
}
