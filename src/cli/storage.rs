//! Where `allot serve` keeps rollouts and past use.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::etcd::{Election, Term};
use crate::past_usage;
use crate::rollout::Rollouts;
use crate::runtime::Registry;
use crate::store::{Backend, Embedded, InEtcd, Retention, StoreError};

/// Before the next campaign, so that a server which cannot read the store lets another try.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

type Prepared = Pin<Box<dyn Future<Output = anyhow::Result<()>> + Send>>;

#[derive(Debug, clap::Args)]
pub struct StorageArgs {
    /// Where rollouts and past use are kept without --etcd [default: allot-data, made on first use]
    #[arg(long, env = "ALLOT_DATA_DIR", value_name = "DIR", help_heading = "Rollouts")]
    data_dir: Option<PathBuf>,
    /// How many rollouts that have ended are kept of each application
    #[arg(
        long,
        env = "ALLOT_ROLLOUT_HISTORY",
        value_name = "COUNT",
        default_value = "20",
        help_heading = "Rollouts"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    rollout_history: u32,
    /// How long a rollout is kept after its end
    #[arg(
        long,
        env = "ALLOT_ROLLOUT_HISTORY_AGE",
        value_name = "TIME",
        default_value = "30d",
        help_heading = "Rollouts"
    )]
    #[arg(value_parser = history_age)]
    rollout_history_age: Duration,
}

/// Those who watch a rollout must have time to see its end.
fn history_age(text: &str) -> anyhow::Result<Duration> {
    let age = humantime::parse_duration(text)?;
    anyhow::ensure!(age >= Duration::from_secs(1), "it must be at least 1s");
    Ok(age)
}

/// Takes up all that a store holds. Returns what stops that again.
async fn begin(
    rollouts: &Rollouts,
    registry: Arc<Registry>,
    backend: Backend,
    retention: Retention,
) -> Result<CancellationToken, StoreError> {
    let stopped =
        rollouts.begin(Arc::clone(&registry), backend.clone(), retention).await?.stopped.clone();
    past_usage::begin(registry, backend, stopped.clone())
        .await
        .inspect_err(|_| stopped.cancel())?;
    Ok(stopped)
}

impl StorageArgs {
    fn retention(&self) -> Retention {
        Retention { per_application: self.rollout_history as usize, age: self.rollout_history_age }
    }

    pub async fn begin_embedded(
        &self,
        rollouts: &Rollouts,
        registry: &Arc<Registry>,
    ) -> Result<(), StoreError> {
        let file = Embedded::in_directory(self.data_dir.as_deref(), "rollouts")?;
        begin(rollouts, Arc::clone(registry), file.into(), self.retention()).await.map(drop)
    }

    /// What takes up the store in etcd for one term. A store that is refused stops the server.
    pub fn each_term(
        &self,
        election: &Election,
        rollouts: &Rollouts,
        registry: &Arc<Registry>,
    ) -> impl Fn(Arc<Term>) -> Prepared + use<> {
        let shared = (
            election.etcd.clone(),
            election.prefix.clone(),
            rollouts.clone(),
            Arc::clone(registry),
        );
        let retention = self.retention();
        move |term| {
            let (etcd, prefix, rollouts, registry) = shared.clone();
            Box::pin(async move {
                let begun = async {
                    let store = InEtcd::open(etcd, &prefix, Some(Arc::clone(&term))).await?;
                    begin(&rollouts, registry, store.into(), retention).await
                };
                match begun.await {
                    Ok(stopped) => drop(tokio::spawn(async move {
                        term.ended().await;
                        stopped.cancel();
                    })),
                    Err(refusal @ (StoreError::Newer { .. } | StoreError::Damaged { .. })) => {
                        return Err(refusal.into());
                    }
                    Err(error) => {
                        tracing::error!("cannot lead: {error}");
                        term.resign().await;
                        tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
                    }
                }
                Ok(())
            })
        }
    }
}
