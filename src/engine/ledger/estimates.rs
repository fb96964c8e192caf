//! How long work is expected to run, from what its kind, its user and its queue have done.

use std::time::Duration;

use super::run_times::{Estimate, duration};
use super::state::Ledger;
use crate::engine::collections::fingerprint;

use crate::engine::common::{AppId, AskId, Context, WakeCause};
use crate::resource::{Name, Quantities};

impl Ledger {
    /// The time scale of this cluster's work. `None` until something has ended.
    pub fn typical_run(&self) -> Option<Duration> {
        self.run_times.typical.map(|typical| duration(typical.mean))
    }

    /// Those of jobs of this size, of its user's of this kind, of all its user's, and of its queue.
    fn history_keys(&self, id: AppId, size: &Quantities) -> [u64; 4] {
        let app = &self.apps[id];
        let like = fingerprint((app.history_print, size, app.spec.max_run_time));
        let user = fingerprint((&app.user.name, Name::default()));
        [like, app.history_print, user, fingerprint((0_u8, &self.queues[app.queue].path))]
    }

    /// An allocation has run to its end.
    pub fn note_run(&mut self, cx: &mut Context, id: AskId, size: &Quantities) {
        let (ask, now) = (&self.asks[id], cx.now);
        let latest = (self.apps[ask.app].sequence, now);
        if let Some(placement) =
            ask.placement().filter(|it| it.since < now && it.releasing.is_none())
            && !ask.flags.placeholder
            && std::mem::replace(&mut self.run_times.latest, latest) != latest
        {
            let keys = self.history_keys(ask.app, size);
            self.run_times.add(keys, now.since(placement.since).as_secs_f64());
            // Who is overdue, and what is lent, depends on run times.
            cx.signal(WakeCause::Backfill);
        }
    }

    /// `None` while nothing of its user or its queue has ended.
    pub fn estimate(
        &self,
        app: AppId,
        size: &Quantities,
        declared: Option<Duration>,
    ) -> Option<Estimate> {
        self.run_times.typical?;
        let [like, wider @ ..] = self.history_keys(app, size);
        let wider = wider.into_iter().find_map(|key| self.run_times.get(key))?;
        let closer = self.run_times.get(like).unwrap_or(wider);
        let guess = f64::midpoint(closer.log_mean, wider.log_mean).exp();
        let declared = declared.map(|it| it.as_secs_f64());
        // What it declares says something too, so the estimate lies between that and the history.
        let likely = declared.map_or(guess, |most| (guess.min(most) * most).sqrt());
        let generous = likely.max(closer.peak).min(declared.unwrap_or(f64::MAX));
        Some(Estimate { likely: duration(likely), generous: duration(generous) })
    }
}
