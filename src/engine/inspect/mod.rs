//! Explanations, views and the audit. They only read.

mod audit;
mod explain;
mod for_forecasts;
mod for_the_page;
mod no_victims;
mod queries;
mod quota_turn;
mod reasons;
mod views;

pub use audit::AuditCursor;
pub use for_forecasts::Standing;
