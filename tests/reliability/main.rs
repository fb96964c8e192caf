//! Real processes under faults, floods and time. `.ci/reliability` runs these,
//! and `docs/reliability.md` has the figures of their long forms.

mod churn;
mod etcd;
mod failover;
mod faults;
mod fuzzed;
#[allow(dead_code)]
#[path = "../server/harness/mod.rs"]
mod harness;
mod isolation;
mod limits;
mod rig;
