//! Turns a server from standby to leader and back, as the election goes.

use std::sync::Arc;

use metrics::{counter, describe_counter, describe_gauge, gauge};

use super::Registry;
use crate::etcd::Election;

const LEADER: &str = "allot_leader";
const TERMS: &str = "allot_leader_terms_total";

pub fn register_metrics(elected: bool) {
    describe_gauge!(LEADER, "1 while this server schedules, and 0 while it stands by.");
    describe_counter!(TERMS, "Times that this server was elected through etcd.");
    gauge!(LEADER).set(u8::from(!elected));
    counter!(TERMS).increment(0);
}

/// Never returns. `registry` must be standing by.
pub async fn follow(election: Election, registry: Arc<Registry>) {
    loop {
        let term = election.campaign().await;
        gauge!(LEADER).set(1);
        counter!(TERMS).increment(1);
        registry.lead(Arc::clone(&term));
        tracing::info!(first_epoch = term.epochs.start, "leading");
        term.ended().await;
        registry.stand_by();
        gauge!(LEADER).set(0);
        term.resign().await;
    }
}
