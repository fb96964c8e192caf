//! The order of applications in a leaf.

mod fair;
mod fifo;

use super::keys::{ApplicationFacts, Key};
use super::table::policies;

policies! {
    /// `application.sort.policy`
    SortPolicy: &ApplicationFacts<'_> => Key {
        Fifo => fifo,
        Fair => fair,
    }
}
