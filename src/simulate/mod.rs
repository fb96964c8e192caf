//! Runs a workload against the engine in virtual time or against a server in
//! real time, and reports how the jobs fared.

mod cluster;
mod federation;
mod record;
mod remote;
pub mod report;
mod resume;
mod shim;
mod wire;
pub mod workload;

pub use cluster::{Cluster, run_virtual};
pub use federation::run_federation;
pub use record::{Fate, JobRecord, PodRun, Record, RunEnd};
pub use remote::{Remote, run_remote};
pub use resume::{Changes, Resumed};

/// One queue takes every job, and nothing is gated.
pub const BASELINE_CONFIG: &str = "\
partitions:
  - name: default
    placementrules:
      - {name: fixed, value: root.default}
    queues:
      - name: root
        submitacl: '*'
        properties: {overcommit-factor: 'off'}
        queues:
          - name: default
";
