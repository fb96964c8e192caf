//! Stores what queues and users have used, and gives it back to each new engine.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::engine::{Command, PastUsage};
use crate::resource::Name;
use crate::runtime::Registry;
use crate::store::{Backend, StoreError, UsageStore};

const SAVE_EVERY: Duration = Duration::from_secs(15);

type Latest = Arc<Mutex<BTreeMap<Name, Vec<PastUsage>>>>;

/// Takes up what the store holds, and saves until `stopped`. Call it before any shim may register.
pub(crate) async fn begin(
    registry: Arc<Registry>,
    backend: Backend,
    stopped: CancellationToken,
) -> Result<(), StoreError> {
    let (store, stored) = UsageStore::open(backend).await?;
    let latest: Latest = Arc::new(Mutex::new(stored));
    let known = Arc::clone(&latest);
    registry.open_with("usage", move |shim| {
        let usage = known.lock().unwrap_or_else(PoisonError::into_inner).get(shim).cloned();
        usage.map(Command::RestoreUsage).into_iter().collect()
    });
    tokio::spawn(stopped.run_until_cancelled_owned(keep_saving(registry, store, latest)));
    Ok(())
}

async fn keep_saving(registry: Arc<Registry>, mut store: UsageStore, latest: Latest) {
    let mut last_error = None;
    loop {
        tokio::time::sleep(SAVE_EVERY).await;
        for shim in registry.all() {
            let Ok(usage) = shim.query(|engine, now| engine.past_usage(now)).await else {
                continue;
            };
            latest
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(shim.id.clone(), usage.clone());
            match store.save(&shim.id, &usage).await {
                Err(error) if last_error.as_ref() != Some(&error) => {
                    tracing::warn!("past use is kept only in memory for now: {error}");
                    last_error = Some(error);
                }
                _ => {}
            }
        }
    }
}
