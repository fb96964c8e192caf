//! A shim's Operate stream, as the rollouts see it.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};

use foldhash::HashMap;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::controller::clip;
use super::fleet::Fleet;
use super::plan::{Invalid, MAX_INSTANCES, NAME_BYTES, check_length, check_spec};
use super::{Subject, lock};
use crate::engine::Time;
use crate::proto::admin as pb;
use crate::runtime::Shim;

/// Of all that one shim has reported.
const REPORTED_BYTES: usize = 512 << 20;

pub enum Notice {
    Instruction(pb::Instruction),
    Rollout(pb::RolloutSummary),
}

pub struct Link {
    pub shim: Arc<Shim>,
    /// Cancelled when the stream has ended, or a newer one has taken over.
    pub ended: CancellationToken,
    /// When every instance had been reported.
    pub(super) complete: OnceLock<Time>,
    reported: Mutex<Reported>,
    /// Each step sends a few, and the next step waits for the shim, so this stays short.
    notices: mpsc::UnboundedSender<Notice>,
}

#[derive(Default)]
struct Reported {
    fleets: HashMap<Subject, Fleet>,
    bytes: usize,
}

impl Link {
    pub(super) fn new(shim: Arc<Shim>) -> (Arc<Self>, mpsc::UnboundedReceiver<Notice>) {
        let (notices, receiver) = mpsc::unbounded_channel();
        let (ended, complete, reported) = Default::default();
        (Arc::new(Self { shim, ended, complete, reported, notices }), receiver)
    }

    pub(super) fn is_open(&self) -> bool {
        !self.ended.is_cancelled() && self.shim.closed().is_none()
    }

    /// What a closed stream misses, the next one is sent.
    pub(super) fn send(&self, notices: impl IntoIterator<Item = Notice>) {
        if self.is_open() {
            notices.into_iter().for_each(|notice| drop(self.notices.send(notice)));
        }
    }

    pub(super) fn with_fleet<T>(&self, subject: &Subject, look: impl FnOnce(&Fleet) -> T) -> T {
        look(lock(&self.reported).fleets.get(subject).unwrap_or(&Fleet::default()))
    }

    /// Returns the applications that it has heard of, and the reports that it could not take.
    pub(super) fn report(
        &self,
        now: Time,
        reports: Vec<pb::InstanceReport>,
    ) -> (BTreeSet<Subject>, Vec<pb::RejectedReport>) {
        let (mut heard, mut rejected) = (BTreeSet::new(), Vec::new());
        let Reported { fleets, bytes } = &mut *lock(&self.reported);
        for mut report in reports {
            if let Err(Invalid(reason)) = check(&report, *bytes) {
                let (application, instance) = (clip(&report.application), report.instance);
                rejected.push(pb::RejectedReport { application, instance, reason });
                continue;
            }
            report.message = clip(&report.message);
            let subject = Subject::new(&self.shim.id, &report.partition, &report.application);
            let fleet = fleets.entry(subject.clone()).or_default();
            *bytes -= fleet.bytes();
            fleet.report(now, report);
            *bytes += fleet.bytes();
            if fleet.is_empty() {
                fleets.remove(&subject);
            }
            heard.insert(subject);
        }
        (heard, rejected)
    }
}

fn check(report: &pb::InstanceReport, reported_bytes: usize) -> Result<(), Invalid> {
    check_length("the partition", &report.partition, NAME_BYTES)?;
    check_length("the application", &report.application, NAME_BYTES)?;
    check_length("the allocation key", &report.allocation_key, NAME_BYTES)?;
    report.spec.iter().try_for_each(|spec| check_spec("the spec", spec))?;
    Err(Invalid(if report.application.is_empty() {
        "the report names no application".into()
    } else if report.instance >= MAX_INSTANCES {
        format!("an instance's number must be below {MAX_INSTANCES}")
    } else if reported_bytes > REPORTED_BYTES && !report.allocation_key.is_empty() {
        format!("the shim's reports are at their limit of {REPORTED_BYTES} bytes")
    } else {
        return Ok(());
    }))
}
