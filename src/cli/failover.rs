//! Turns a server from standby to leader and back, as the election goes.

use std::ops::Range;
use std::sync::Arc;

use metrics::{counter, describe_counter, describe_gauge, gauge};
use tokio::sync::watch;

use crate::etcd::{Election, Term};
use crate::runtime::{Registry, Tenure};

const LEADER: &str = "allot_leader";
const TERMS: &str = "allot_leader_terms_total";

impl Tenure for Term {
    fn epochs(&self) -> Range<u64> {
        self.epochs.clone()
    }

    fn is_current(&self) -> bool {
        Term::is_current(self)
    }

    fn end(&self) {
        Term::end(self);
    }
}

pub fn register_metrics(elected: bool) {
    describe_gauge!(LEADER, "1 while this server schedules, and 0 while it stands by.");
    describe_counter!(TERMS, "Times that this server was elected through etcd.");
    gauge!(LEADER).set(u8::from(!elected));
    counter!(TERMS).increment(0);
}

/// Campaigns, leads until the term ends, and campaigns again. `registry` must be standing by.
///
/// `prepare` runs at the start of each term, before any shim may register, and may end the term.
/// Only its error makes this return. `current` has the term while the server leads.
pub async fn follow<Prepared: Future<Output = anyhow::Result<()>>>(
    election: Election,
    registry: Arc<Registry>,
    current: watch::Sender<Option<Arc<Term>>>,
    prepare: impl Fn(Arc<Term>) -> Prepared,
) -> anyhow::Error {
    loop {
        let term = election.campaign().await;
        let prepared = prepare(Arc::clone(&term)).await;
        if prepared.is_err() || !term.is_current() {
            term.resign().await;
            match prepared {
                Ok(()) => continue,
                Err(error) => return error,
            }
        }
        gauge!(LEADER).set(1);
        counter!(TERMS).increment(1);
        current.send_replace(Some(Arc::clone(&term)));
        registry.lead(term.clone());
        tracing::info!(first_epoch = term.epochs.start, "leading");
        term.ended().await;
        registry.stand_by();
        current.send_replace(None);
        gauge!(LEADER).set(0);
        term.resign().await;
    }
}
