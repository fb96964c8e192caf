//! What will happen, found by running a copy of the engine forward in virtual time.

mod expected;
mod file;
mod preview;
mod probe;
mod run;
mod tenants;

pub use expected::{Expected, Forecast, Outlook, span};
pub use file::{SnapshotError, is_snapshot, read_snapshot, write_snapshot};
pub use preview::{Preview, QueueWaits, preview};
pub use probe::{Probe, Trial, try_job};
pub use run::{Budget, Run};
pub use tenants::{Stay, Tenants};

/// The odds at which work runs for as long as is most likely.
pub const LIKELY: f64 = 0.5;
