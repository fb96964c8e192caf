//! Stores what engines know and their shims do not: past use, controls and accounts. Each new
//! engine gets back what it needs of that.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::engine::{Account, Command, Control, PastUsage, Time};
use crate::resource::Name;
use crate::runtime::{Registry, Shim};
use crate::store::{AccountStore, Backend, Shelf, StoreError};

const SAVE_EVERY: Duration = Duration::from_secs(15);
/// While nothing changes, a shim sits out one save for each so many accounts. Running work that is
/// replayed makes up for that after a crash.
const ACCOUNTS_PER_SAVE_AT_REST: usize = 2000;

/// Empty while the server stands by.
#[derive(Clone, Default)]
pub struct Records(Arc<Mutex<Option<Arc<Keeper>>>>);

pub(crate) struct Keeper {
    registry: Arc<Registry>,
    latest: Arc<Mutex<BTreeMap<Name, Latest>>>,
    stores: tokio::sync::Mutex<Stores>,
}

/// What a shim's next engine gets.
#[derive(Default)]
struct Latest {
    usage: Vec<PastUsage>,
    controls: Vec<Control>,
    counted_until: Option<Time>,
    /// Of the engine that has had it. What an earlier one says since would be counted twice.
    epoch: u64,
    /// How many accounts the last collection had.
    accounts: usize,
}

/// Lets a shim at rest be saved less often.
#[derive(Default)]
struct Pace {
    /// Its epoch and its count of changes at the last save.
    saved: Option<(u64, u64)>,
    skipped: usize,
}

impl Pace {
    fn is_due(&mut self, state: (u64, u64), accounts: usize) -> bool {
        self.skipped += 1;
        self.saved != Some(state) || self.skipped > accounts / ACCOUNTS_PER_SAVE_AT_REST
    }
}

struct Stores {
    usage: Shelf<PastUsage>,
    controls: Shelf<Control>,
    saved_controls: BTreeMap<Name, Vec<Control>>,
    accounts: AccountStore,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Records {
    /// Takes up what the store holds, and saves until `stopped`. Call it before any shim may register.
    /// Accounts are kept for `age`.
    pub async fn begin(
        &self,
        registry: Arc<Registry>,
        backend: Backend,
        age: Duration,
        stopped: CancellationToken,
    ) -> Result<(), StoreError> {
        let (usage, past) = Shelf::open(backend.clone()).await?;
        let (controls, saved_controls) = Shelf::<Control>::open(backend.clone()).await?;
        let accounts = AccountStore::open(backend).await?;
        let mut latest = BTreeMap::<Name, Latest>::new();
        past.into_iter().for_each(|(shim, it)| latest.entry(shim).or_default().usage = it);
        saved_controls
            .iter()
            .for_each(|(shim, it)| latest.entry(shim.clone()).or_default().controls = it.clone());
        accounts.shims().for_each(|(shim, it)| {
            latest.entry(shim.clone()).or_default().counted_until = Some(it)
        });
        let latest = Arc::new(Mutex::new(latest));
        let known = Arc::clone(&latest);
        registry.open_with("records", move |shim| {
            let mut known = lock(&known);
            let it = known.entry(shim.id.clone()).or_default();
            it.epoch = shim.epoch;
            let restored = [
                Command::RestoreUsage(it.usage.clone()),
                Command::RestoreControls(it.controls.clone()),
            ];
            restored.into_iter().chain(it.counted_until.map(Command::CountFrom)).collect()
        });
        let stores = Stores { usage, controls, saved_controls, accounts }.into();
        let keeper = Arc::new(Keeper { registry, latest, stores });
        *lock(&self.0) = Some(Arc::clone(&keeper));
        tokio::spawn(
            stopped.run_until_cancelled_owned(async move { keeper.keep_saving(age).await }),
        );
        Ok(())
    }

    pub(crate) fn keeper(&self) -> Result<Arc<Keeper>, StoreError> {
        lock(&self.0).clone().ok_or(StoreError::NotLeader)
    }
}

impl Keeper {
    async fn keep_saving(&self, age: Duration) {
        let (mut last_error, mut paces) = (None, BTreeMap::new());
        loop {
            let pruned =
                self.stores.lock().await.accounts.prune(self.registry.clock().now(), age).await;
            tokio::time::sleep(SAVE_EVERY).await;
            let error = self.save_due(&mut paces).await.and(pruned).err();
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!("usage and controls are kept only in memory for now: {error}");
            }
            last_error = error;
        }
    }

    async fn save_due(&self, paces: &mut BTreeMap<Name, Pace>) -> Result<(), StoreError> {
        let (mut outcome, mut before) = (Ok(()), std::mem::take(paces));
        for shim in self.registry.all() {
            let state = (shim.epoch, shim.journal.stats().changes);
            let accounts = lock(&self.latest).get(&shim.id).map_or(0, |it| it.accounts);
            let mut pace = before.remove(&shim.id).unwrap_or_default();
            if pace.is_due(state, accounts) {
                let saved = self.save(&shim).await;
                pace = Pace { saved: saved.is_ok().then_some(state), skipped: 0 };
                outcome = outcome.and(saved);
            }
            paces.insert(shim.id.clone(), pace);
        }
        outcome
    }

    pub async fn save_all(&self) -> Result<(), StoreError> {
        let mut outcome = Ok(());
        for shim in self.registry.all() {
            outcome = outcome.and(self.save(&shim).await);
        }
        outcome
    }

    pub async fn save(&self, shim: &Shim) -> Result<(), StoreError> {
        let stores = &mut *self.stores.lock().await;
        let Some((usage, controls)) = self.collect(stores, shim).await else { return Ok(()) };
        if stores.saved_controls.get(&shim.id).map_or(&[][..], Vec::as_slice) != controls {
            stores.controls.save(&shim.id, &controls).await?;
            stores.saved_controls.insert(shim.id.clone(), controls);
        }
        stores.usage.save(&shim.id, &usage).await?;
        stores.accounts.save(&shim.id).await
    }

    /// Brings what is in memory up to now. `None` if the engine has gone.
    async fn collect(
        &self,
        stores: &mut Stores,
        shim: &Shim,
    ) -> Option<(Vec<PastUsage>, Vec<Control>)> {
        let taken =
            shim.query(|it, now| (it.past_usage(now), it.controls(), it.take_accounts(now), now));
        let (usage, controls, accounts, now) = taken.await.ok()?;
        let mut latest = lock(&self.latest);
        let latest = latest.get_mut(&shim.id).filter(|it| it.epoch == shim.epoch)?;
        // Until a replay has come, the accounts reach no further than before.
        let counted_until = (!accounts.is_empty()).then_some(now).or(latest.counted_until);
        *latest = Latest {
            usage: usage.clone(),
            controls: controls.clone(),
            counted_until,
            epoch: latest.epoch,
            accounts: accounts.len(),
        };
        stores.accounts.add(&shim.id, now, &accounts);
        Some((usage, controls))
    }

    /// The shims that have accounts, registered or not.
    pub async fn shims(&self) -> Vec<Name> {
        self.stores.lock().await.accounts.shims().map(|(shim, _)| shim.clone()).collect()
    }

    /// Visits a shim's accounts from the day of `since` up to now.
    pub async fn visit_accounts(
        &self,
        id: &Name,
        since: Time,
        visit: impl FnMut(&Account),
    ) -> Result<(), StoreError> {
        let stores = &mut *self.stores.lock().await;
        if let Some(shim) = self.registry.get(id) {
            self.collect(stores, &shim).await;
        }
        stores.accounts.visit(id, since, visit).await
    }
}

#[cfg(test)]
mod tests {
    use super::Pace;

    #[test]
    fn only_many_accounts_at_rest_are_saved_less_often() {
        let rounds_until_due = |state, accounts| {
            let mut pace = Pace { saved: Some((1, 7)), skipped: 0 };
            (1..).find(|_| pace.is_due(state, accounts))
        };
        assert_eq!(rounds_until_due((1, 7), 1999), Some(1));
        assert_eq!(rounds_until_due((1, 7), 10_000), Some(6));
        assert_eq!(rounds_until_due((1, 8), 10_000), Some(1));
        assert_eq!(rounds_until_due((2, 7), 10_000), Some(1));
    }
}
