//! Where `allot serve` keeps rollouts, usage and controls.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::etcd::{Election, Term};
use crate::records::Records;
use crate::rollout::Rollouts;
use crate::runtime::Registry;
use crate::store::{Backend, Embedded, InEtcd, Retention, StoreError};

/// Before the next campaign, so that a server which cannot read the store lets another try.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

type Prepared = Pin<Box<dyn Future<Output = anyhow::Result<()>> + Send>>;

#[derive(Clone, Debug, clap::Args)]
pub struct StorageArgs {
    /// Where rollouts, usage and controls are kept without --etcd [default: allot-data, made on first use]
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
    /// How long the totals of `allot usage` are kept
    #[arg(long, env = "ALLOT_USAGE_HISTORY_AGE", value_name = "TIME", default_value = "400d", value_parser = history_age)]
    usage_history_age: Duration,
}

/// Those who watch a rollout must have time to see its end.
fn history_age(text: &str) -> anyhow::Result<Duration> {
    let age = humantime::parse_duration(text)?;
    anyhow::ensure!(age >= Duration::from_secs(1), "it must be at least 1s");
    Ok(age)
}

/// What uses the store.
#[derive(Clone)]
pub struct Keepers {
    pub registry: Arc<Registry>,
    pub rollouts: Rollouts,
    pub records: Records,
}

impl StorageArgs {
    /// Takes up all that a store holds. Returns what stops that again.
    async fn begin(
        &self,
        keepers: &Keepers,
        backend: Backend,
    ) -> Result<CancellationToken, StoreError> {
        let Keepers { registry, rollouts, records } = keepers;
        let retention = Retention {
            per_application: self.rollout_history as usize,
            age: self.rollout_history_age,
        };
        let stopped =
            rollouts.begin(Arc::clone(registry), backend.clone(), retention).await?.stopped.clone();
        let begun =
            records.begin(Arc::clone(registry), backend, self.usage_history_age, stopped.clone());
        begun.await.inspect_err(|_| stopped.cancel())?;
        Ok(stopped)
    }

    pub async fn begin_embedded(&self, keepers: &Keepers) -> Result<(), StoreError> {
        let file = Embedded::in_directory(self.data_dir.as_deref(), "rollouts")?;
        self.begin(keepers, file.into()).await.map(drop)
    }

    /// What takes up the store in etcd for one term. A store that is refused stops the server.
    pub fn each_term(
        &self,
        election: &Election,
        keepers: &Keepers,
    ) -> impl Fn(Arc<Term>) -> Prepared + use<> {
        let shared =
            (election.etcd.clone(), election.prefix.clone(), keepers.clone(), self.clone());
        move |term| {
            let (etcd, prefix, keepers, args) = shared.clone();
            Box::pin(async move {
                let begun = async {
                    let store = InEtcd::open(etcd, &prefix, Some(Arc::clone(&term))).await?;
                    args.begin(&keepers, store.into()).await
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
