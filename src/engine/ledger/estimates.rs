//! How long work is expected to run, from what its kind, its user and its queue have done.

use std::time::Duration;

use super::ask::Ask;
use super::run_times::{Estimate, duration};
use super::state::Ledger;
use crate::engine::collections::fingerprint;

use crate::engine::common::{AppId, AskId, Context, WakeCause};
use crate::resource::{Name, Quantities};

/// The least spread of the logarithm for work that has outrun what is likely.
const OVERRUN_SPREAD: f64 = 0.5;

/// The key of a history of how much of their declared time runs took.
fn of_declared(key: u64) -> u64 {
    !key
}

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
            // One that starts again has only the rest of its application's time.
            let left = self.apps[ask.app].deadline.map(|at| at.since(placement.since));
            let (ran, declared) =
                (now.since(placement.since), self.declared(ask).into_iter().chain(left).min());
            self.run_times.add(keys, ran.as_secs_f64());
            if let Some(declared) = declared.filter(|it| !it.is_zero()) {
                self.run_times
                    .learn(keys.map(of_declared), ran.div_duration_f64(declared).min(1.0));
            }
            // Who is overdue, and what is lent, depends on run times.
            cx.signal(WakeCause::Backfill);
        }
    }

    fn declared(&self, ask: &Ask) -> Option<Duration> {
        self.apps[ask.app].spec.max_run_time.into_iter().chain(ask.run_time_bound()).min()
    }

    /// For forecasts: how long an ask runs in all, if it has run for `age`, and it ends sooner with
    /// the chance `odds`. The logarithm of a run time is taken to be logistic.
    pub fn run_time(
        &self,
        id: AskId,
        size: &Quantities,
        age: Duration,
        odds: f64,
    ) -> Option<Duration> {
        let ask = &self.asks[id];
        let declared = self.declared(ask).filter(|it| *it > age);
        let keys = self.history_keys(ask.app, size);
        let [like, wider @ ..] = if declared.is_some() { keys.map(of_declared) } else { keys };
        let Some(wider) = wider.into_iter().find_map(|key| self.run_times.get(key)) else {
            return declared;
        };
        let closer = self.run_times.get(like).unwrap_or(wider);
        let (mean, variance) = (closer.log_mean, closer.log_variance);
        if mean == 0.0 && variance == 0.0 && declared.is_some() {
            return declared;
        }
        let median = mean + declared.map_or(0.0, |it| it.as_secs_f64().ln());
        let outrun = age.as_secs_f64().ln() - median;
        let spread = (variance * 3.0).sqrt() / std::f64::consts::PI;
        let spread = spread.max(if outrun >= 0.0 { OVERRUN_SPREAD } else { f64::MIN_POSITIVE });
        // The odds against lasting until `age`, and then until the end.
        let against = (outrun / spread).exp();
        let length =
            duration((median + spread * ((1.0 + against) / (1.0 - odds) - 1.0).ln()).exp());
        Some(length.clamp(age, declared.unwrap_or(Duration::MAX)))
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
