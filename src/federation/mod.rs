//! Sends each job to one of several clusters.
//!
//! [`Router`] is a state machine like the engine: polls, jobs and the time go
//! in, choices come out. So the simulator runs the same one as `allot federate`,
//! where `members` feeds it, `homes` stores its choices and `service` asks for them.

mod figures;
mod file;
mod homes;
mod members;
mod metrics;
mod poll;
mod prospect;
mod router;
mod service;
mod weights;

pub use figures::{Figures, Layout};
pub use file::{FederationConfig, MemberConfig, Policy, Settings};
pub use members::Members;
pub use metrics::Metrics;
pub use prospect::Job;
pub use router::{NoMember, Outage, Router, State};
pub use service::{MEMBERS_VIEW, METHODS, ROUTES, Service};
pub use weights::{Scaling, Weighting};
