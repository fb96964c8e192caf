//! Work on copies of a shim's engine, off its thread.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, Semaphore};

use super::outbox::Closed;
use super::pages::QueryError;
use super::shim::Shim;
use crate::engine::{Engine, NotFound, Time};
use crate::forecast::{Budget, Forecast};
use crate::resource::Name;

/// A busy cluster always changes. A forecast is kept for this many times as long as it took.
const KEPT_PER_MADE: u32 = 10;
/// One that takes no longer is always made afresh after a change.
const QUICK: Duration = Duration::from_millis(5);

/// Of all shims. It bounds the memory and the cores that copies take.
static AT_ONCE: Semaphore = Semaphore::const_new(2);

/// The latest of each partition.
pub(super) type Forecasts = Mutex<BTreeMap<Name, Latest>>;

pub(super) struct Latest {
    forecast: Arc<Forecast>,
    changes: u64,
    kept_until: Instant,
}

impl Shim {
    /// Scheduling pauses only while the copy is made.
    pub async fn with_copy<T: Send + 'static>(
        &self,
        prepare: fn(&mut Engine),
        work: impl FnOnce(Engine, Time) -> T + Send + 'static,
    ) -> Result<T, Closed> {
        let permit = AT_ONCE.acquire().await;
        let (engine, now) = self
            .query(move |engine, now| {
                prepare(engine);
                (engine.clone(), now)
            })
            .await?;
        let done = tokio::task::spawn_blocking(move || (work(engine, now), permit)).await;
        done.map(|(outcome, _)| outcome).map_err(|_| Closed::Failed)
    }

    /// The same, with a copy of one partition.
    pub async fn with_partition<T: Send + 'static>(
        &self,
        partition: &Name,
        work: impl FnOnce(Engine, Time) -> T + Send + 'static,
    ) -> Result<T, QueryError> {
        let name = partition.clone();
        let outcome = self.with_copy(
            |_| {},
            move |mut engine, now| match engine.keep_only(&name) {
                Ok(()) => Ok(work(engine, now)),
                Err(_) => Err(NotFound { what: "partition", name }),
            },
        );
        Ok(outcome.await??)
    }

    /// One serves all who ask, until something changes.
    pub async fn forecast(&self, partition: &Name, now: Time) -> Result<Arc<Forecast>, QueryError> {
        let mut latest = self.forecasts.lock().await;
        let (changes, began) = (self.journal.stats().changes, Instant::now());
        let is_current = |it: &&Latest| {
            began < it.kept_until
                || it.changes == changes
                    && it.forecast.holds_until().is_none_or(|until| now < until)
        };
        if let Some(current) = latest.get(partition).filter(is_current) {
            return Ok(current.forecast.clone());
        }
        let make = |engine, now| Forecast::new(&Rc::new(engine), now, None, Budget::SERVER);
        let forecast = Arc::new(self.with_partition(partition, make).await?);
        let took = Some(began.elapsed()).filter(|took| *took > QUICK).unwrap_or_default();
        let kept_until = Instant::now() + took * KEPT_PER_MADE;
        latest
            .insert(partition.clone(), Latest { forecast: forecast.clone(), changes, kept_until });
        Ok(forecast)
    }
}
