//! Keeps the router's picture of its members fresh. No answer ever waits for a member.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use metrics::counter;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::MissedTickBehavior;

use super::metrics::{POLLS, add_member};
use super::poll::Poller;
use super::{FederationConfig, Outage, Router, Settings};
use crate::engine::Time;
use crate::proto::admin as pb;
use crate::resource::Name;
use crate::runtime::Clock;
use crate::store::{Backend, Batch, StoreError, Write};

const DRAINED_PREFIX: &str = "drained/";
const DRAINED_PAGE: usize = 1000;

pub struct Members {
    router: Mutex<Router>,
    clock: Clock,
    store: Backend,
    /// Held across the store's calls, so that an older reading cannot undo a newer change.
    orders: tokio::sync::Mutex<Orders>,
}

/// What operators have said, in the file and in the store.
struct Orders {
    config: FederationConfig,
    drained: BTreeSet<Name>,
    tasks: JoinSet<()>,
}

#[derive(Debug, thiserror::Error)]
pub enum DrainError {
    #[error("there is no member {0:?}")]
    Unknown(String),
    #[error("{0} is drained in the router's file; change it there")]
    ByFile(Name),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Members {
    /// Returns once every member has answered or failed its first poll.
    pub async fn start(config: FederationConfig, store: Backend) -> anyhow::Result<Arc<Self>> {
        let orders = Orders {
            config: FederationConfig::default(),
            drained: read_drained(&store).await?,
            tasks: JoinSet::new(),
        };
        let members = Arc::new(Self {
            router: Mutex::new(Router::new(config.settings, [], fastrand::u64(..))),
            clock: Clock::start(),
            store,
            orders: orders.into(),
        });
        members.reconfigure(config).await?;
        Ok(members)
    }

    /// With the time to give it.
    pub fn router(&self) -> (MutexGuard<'_, Router>, Time) {
        (self.router.lock().unwrap_or_else(PoisonError::into_inner), self.clock.now())
    }

    pub fn report(&self) -> pb::WeightsResponse {
        let (router, now) = self.router();
        router.report(now)
    }

    /// Applies all of it or nothing, and waits for the first polls. Returns whether it differs.
    pub async fn reconfigure(self: &Arc<Self>, config: FederationConfig) -> anyhow::Result<bool> {
        let pollers = config.members.iter().map(Poller::new).collect::<Result<Vec<_>, _>>()?;
        let mut orders = self.orders.lock().await;
        if orders.config == config {
            return Ok(false);
        }
        orders.tasks.shutdown().await;
        let settings = config.settings;
        {
            // A name that now stands for another cluster loses its figures.
            let same = config.members.iter().filter(|new| {
                orders.config.members.iter().any(|old| {
                    (&old.name, &old.shim, &old.partition) == (&new.name, &new.shim, &new.partition)
                        && old.servers.iter().any(|server| new.servers.contains(server))
                })
            });
            let (mut router, _) = self.router();
            router.reconfigure(settings, same.map(|member| member.name.clone()));
            router.reconfigure(settings, config.members.iter().map(|member| member.name.clone()));
            orders.config = config;
            orders.apply(&mut router);
        }
        let (first_poll, mut first_polls) = mpsc::channel::<()>(1);
        for (index, poller) in pollers.into_iter().enumerate() {
            let members = Arc::clone(self);
            orders.tasks.spawn(members.follow(index, poller, settings, first_poll.clone()));
        }
        orders.tasks.spawn(Arc::clone(self).follow_drained(settings));
        drop((orders, first_poll));
        first_polls.recv().await;
        Ok(true)
    }

    pub async fn drain(&self, name: &str, undo: bool) -> Result<pb::Member, DrainError> {
        let mut orders = self.orders.lock().await;
        let index = orders.config.members.iter().position(|member| member.name == name);
        let index = index.ok_or_else(|| DrainError::Unknown(name.to_owned()))?;
        if undo && orders.config.members[index].drained {
            return Err(DrainError::ByFile(name.into()));
        }
        let key = format!("{DRAINED_PREFIX}{name}");
        let write = if undo { Write::Delete(key) } else { Write::Put(key, b"{}".to_vec()) };
        self.store.commit(Batch { expects: Vec::new(), writes: vec![write] }).await?;
        if undo {
            orders.drained.remove(name)
        } else {
            orders.drained.insert(name.into())
        };
        let (mut router, now) = self.router();
        orders.apply(&mut router);
        Ok(router.report(now).members.swap_remove(index))
    }

    /// Drops `first_poll` when that is over.
    async fn follow(
        self: Arc<Self>,
        index: usize,
        mut poller: Poller,
        settings: Settings,
        first_poll: mpsc::Sender<()>,
    ) {
        let name = poller.member.name.clone();
        add_member(&name);
        let [answered, failed] = ["success", "failure"]
            .map(|result| counter!(POLLS, "member" => name.to_string(), "result" => result));
        let (mut first_poll, mut was_up) = (Some(first_poll), None);
        let mut ticks = tokio::time::interval(settings.poll_interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            self.router().0.begin_poll(index);
            let answer = poller.poll(settings.poll_timeout).await;
            (if answer.is_ok() { &answered } else { &failed }).increment(1);
            if was_up.replace(answer.is_ok()) != Some(answer.is_ok()) {
                match &answer {
                    Ok(_) => tracing::info!(member = %name, "the member answers"),
                    Err(Outage::Slow) => tracing::warn!(member = %name, "the member is slow"),
                    Err(Outage::Down(cause)) => {
                        tracing::warn!(member = %name, cause, "the member is down")
                    }
                }
            }
            let (mut router, now) = self.router();
            router.end_poll(now, index, answer);
            first_poll.take();
        }
    }

    /// Other routers may drain a member through the store.
    async fn follow_drained(self: Arc<Self>, settings: Settings) {
        let mut is_failing = false;
        loop {
            tokio::time::sleep(settings.poll_interval).await;
            let mut orders = self.orders.lock().await;
            let drained = read_drained(&self.store).await;
            let was_failing = std::mem::replace(&mut is_failing, drained.is_err());
            match drained {
                Ok(drained) => orders.drained = drained,
                Err(_) if was_failing => {}
                Err(error) => tracing::warn!("cannot read which members are drained: {error}"),
            }
            orders.apply(&mut self.router().0);
        }
    }
}

impl Orders {
    fn apply(&self, router: &mut Router) {
        for (index, member) in self.config.members.iter().enumerate() {
            router.set_drained(index, member.drained || self.drained.contains(&member.name));
        }
    }
}

async fn read_drained(store: &Backend) -> Result<BTreeSet<Name>, StoreError> {
    let (mut names, mut after) = (BTreeSet::new(), None);
    loop {
        let mut page = store.scan(DRAINED_PREFIX, after.as_deref(), DRAINED_PAGE).await?;
        names
            .extend(page.iter().filter_map(|e| e.key.strip_prefix(DRAINED_PREFIX)).map(Name::from));
        let Some(last) = page.pop() else { return Ok(names) };
        after = Some(last.key);
    }
}
