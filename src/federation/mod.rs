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
pub(crate) use file::MemberConfig;
pub use file::{FederationConfig, Policy, Settings};
pub(crate) use members::Members;
pub(crate) use metrics::Metrics;
pub use prospect::Job;
pub(crate) use router::{NoMember, State};
pub use router::{Outage, Router};
pub(crate) use service::{MEMBERS_VIEW, METHODS, ROUTES, Service};
pub use weights::{Scaling, Weighting};
