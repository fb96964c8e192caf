//! The application that holds the least goes first.

use crate::policy::keys::{ApplicationFacts, Key, priority_key};

pub fn key(app: &ApplicationFacts<'_>) -> Key {
    let (priority, [first, second, third]) = (priority_key(app.priority), (app.shares)());
    match app.by_priority {
        true => [priority, first, second, third, app.created, app.sequence],
        false => [first, second, third, priority, app.created, app.sequence],
    }
}
