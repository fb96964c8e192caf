//! How long work is expected to run, from what its kind, its user and its queue have done.

use std::time::Duration;

use super::run_times::{Estimate, duration, fingerprint};
use super::state::Ledger;
use crate::engine::api::Time;
use crate::engine::common::{AppId, AskId};
use crate::resource::Quantities;

impl Ledger {
    /// The time scale of this cluster's work. `None` until something has ended.
    pub fn typical_run(&self) -> Option<Duration> {
        self.run_times.typical.map(|typical| duration(typical.mean))
    }

    /// Those of the kind of job, the user and the queue.
    fn history_keys(&self, id: AppId, size: &Quantities) -> [u64; 3] {
        let app = &self.apps[id];
        let kind = fingerprint((app.user_print, size, app.spec.max_run_time));
        [kind, app.user_print, fingerprint((0_u8, &self.queues[app.queue].path))]
    }

    /// An allocation has run to its end.
    pub fn note_run(&mut self, now: Time, id: AskId, size: &Quantities) {
        let ask = &self.asks[id];
        let latest = (self.apps[ask.app].sequence, now);
        if let Some(placement) =
            ask.placement().filter(|it| it.since < now && it.releasing.is_none())
            && !ask.flags.placeholder
            && std::mem::replace(&mut self.run_times.latest, latest) != latest
        {
            let keys = self.history_keys(ask.app, size);
            self.run_times.add(keys, now.since(placement.since).as_secs_f64());
        }
    }

    /// `None` while nothing of its user or its queue has ended.
    pub fn estimate(&self, app: AppId, size: &Quantities) -> Option<Estimate> {
        self.run_times.typical?;
        let [kind, user, queue] = self.history_keys(app, size);
        let wider = self.run_times.get(user).or_else(|| self.run_times.get(queue))?;
        let closer = self.run_times.get(kind).unwrap_or(wider);
        let guess = f64::midpoint(closer.log_mean, wider.log_mean).exp();
        let declared = self.apps[app].spec.max_run_time.map(|it| it.as_secs_f64());
        // What it declares says something too, so the estimate lies between that and the history.
        let likely = declared.map_or(guess, |most| (guess.min(most) * most).sqrt());
        let generous = likely.max(closer.peak).min(declared.unwrap_or(f64::MAX));
        Some(Estimate { likely: duration(likely), generous: duration(generous) })
    }
}
