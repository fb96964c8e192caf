//! Places that are kept for the instances of a rollout, as the engine's caller sees them.

use std::time::Duration;

use super::{Engine, Reason};
use crate::resource::{Name, Quantities};

/// Asks for a place, or changes what is asked of one. What it has kept so far stays.
#[derive(Clone, Debug, Default)]
pub struct PlaceSpec {
    pub partition: Name,
    pub application: Name,
    pub instance: u32,
    /// The key that is to go. Any other ask that names the instance takes the place.
    pub replaces: Name,
    /// Empty means as much as the instance has.
    pub resources: Quantities,
    /// Restores a place that was kept there, whatever the room. Neither the
    /// node nor the application need be known yet.
    pub node: Option<Name>,
    /// From when it is secured.
    pub keep_for: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PlaceView {
    /// `None` until it is secured.
    pub node: Option<Name>,
    /// Whether the instance has an allocation now.
    pub is_allocated: bool,
    /// Why it is not secured.
    pub reason: Option<Reason>,
}

impl Engine {
    /// The place of each of these instances. Like an ask, one is secured by [`Self::schedule`].
    pub fn places(
        &self,
        partition: &str,
        application: &Name,
        instances: &[u32],
    ) -> Vec<Option<PlaceView>> {
        let partition = self.position(partition).map(|index| &self.partitions[index]);
        instances.iter().map(|instance| partition?.place_view(application, *instance)).collect()
    }
}
