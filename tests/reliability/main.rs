//! Real processes under faults, floods and time. `.ci/reliability` runs these,
//! and `docs/reliability.md` has the figures of their long forms.

mod churn;
mod etcd;
mod failover;
mod faults;
mod fuzzed;
mod isolation;
mod limits;
