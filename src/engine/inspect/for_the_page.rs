//! What only the web page asks.

use super::explain::{find_application, first_pending};
use super::views::ask_view;
use crate::engine::api::{AskView, NotFound};
use crate::engine::partition::Engine;
use crate::engine::plan::shares::share_of;
use crate::resource::{Name, Quantities};

/// Queues times resources. Siblings' shares depend on each other, so they cannot be paged.
const SHARES_MAX: usize = 20_000;

impl Engine {
    /// The ask that an application's reason for waiting speaks of.
    pub fn waiting_ask(&self, partition: &str, application: &str) -> Option<AskView> {
        let view = self.partition(partition).ok()?;
        let ask = first_pending(view, find_application(view, application).ok()?)?;
        Some(ask_view(view, ask))
    }

    /// Each queue's weighted share, by its path. Empty if that would hold up scheduling.
    pub fn shares(&self, partition: &str) -> Result<Vec<(Name, Quantities)>, NotFound> {
        let view = self.partition(partition)?;
        let (queues, kinds) = (view.ledger.queues(), view.nodes.totals().capacity.iter().count());
        if queues.len().saturating_mul(kinds.max(1)) > SHARES_MAX {
            return Ok(Vec::new());
        }
        let share = |id| view.nodes.kinds().quantities(share_of(view, id).iter());
        Ok(queues.iter().map(|(id, queue)| (queue.path.clone(), share(id))).collect())
    }
}
