//! The oldest application goes first.

use crate::policy::keys::{ApplicationFacts, Key, priority_key};

pub fn key(app: &ApplicationFacts<'_>) -> Key {
    let priority = priority_key(app.priority);
    match app.by_priority {
        true => [priority, app.created, 0, 0, 0, app.sequence],
        false => [app.created, priority, 0, 0, 0, app.sequence],
    }
}
