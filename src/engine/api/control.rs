//! What an operator does to an application or a queue by hand.

use serde::{Deserialize, Serialize};

use super::time::Time;
use crate::resource::Name;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Application(Name),
    Queue(Name),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Nothing more of it starts. What runs goes on.
    Hold,
    Release,
    /// Replaces that of every ask and allocation, now and later.
    SetPriority(i32),
    /// To the leaf with this path.
    Move(Name),
    Kill,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub by: Name,
    pub at: Time,
}

/// All that is in force for one target. That of an application ends with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Control {
    pub partition: Name,
    pub target: Target,
    pub held: Option<Signature>,
    pub priority: Option<(i32, Signature)>,
    pub moved: Option<(Name, Signature)>,
    pub killed: Option<Signature>,
}
