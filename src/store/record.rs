//! One rollout in memory, and how it is laid out under keys.
//!
//! Protobuf messages that are written one after another decode as their merger.
//! So a rollout is stored as one growing `allot.v1.Rollout`, cut into parts that
//! never change and a short tail. The tail is in the head, which each write replaces.

use std::sync::Arc;

use prost::Message;

use super::{Log, Write};
use crate::proto::admin as pb;

pub(super) const HEADS: &str = "rollouts/heads/";
const LONGEST_TAIL: usize = 4 << 10;
const LARGEST_PART: usize = 256 << 10;

/// A rollout in full, as it was at one moment.
#[derive(Clone, Debug)]
pub struct Record {
    pub summary: pb::RolloutSummary,
    pub plan: Arc<pb::RolloutPlan>,
    pub previous: Arc<pb::InstanceLayout>,
    pub events: Log<pb::RolloutEvent>,
    pub instance_events: Log<pb::InstanceEvent>,
}

/// What one write adds to a rollout.
#[derive(Clone, Debug, Default)]
pub struct Change {
    /// Replaces the last.
    pub summary: pb::RolloutSummary,
    pub events: Vec<pb::RolloutEvent>,
    pub instance_events: Vec<pb::InstanceEvent>,
}

impl Record {
    pub(super) fn new(summary: pb::RolloutSummary, body: pb::Rollout) -> Self {
        Self {
            summary,
            plan: Arc::new(body.plan.unwrap_or_default()),
            previous: Arc::new(body.previous.unwrap_or_default()),
            events: body.events.into(),
            instance_events: body.instance_events.into(),
        }
    }

    pub(super) fn extended(&self, summary: pb::RolloutSummary, more: pb::Rollout) -> Self {
        let mut record = Self { summary, ..self.clone() };
        record.events.append(more.events);
        record.instance_events.append(more.instance_events);
        record
    }

    pub fn to_message(&self) -> pb::Rollout {
        let mut instance_events = Vec::with_capacity(self.instance_events.len());
        instance_events.extend(self.instance_events.iter().cloned());
        pb::Rollout {
            summary: Some(self.summary.clone()),
            plan: Some((*self.plan).clone()),
            previous: Some((*self.previous).clone()),
            events: self.events.iter().cloned().collect(),
            instance_events,
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Head {
    /// Unset while the parts of a new rollout are still being written.
    #[prost(message, optional, tag = "1")]
    pub summary: Option<pb::RolloutSummary>,
    /// Names its parts, and orders the rollouts by their start.
    #[prost(uint64, tag = "2")]
    pub number: u64,
    /// Any later part is left over from a write that did not finish.
    #[prost(uint32, tag = "3")]
    pub parts: u32,
    #[prost(bytes = "vec", tag = "4")]
    pub tail: Vec<u8>,
    /// Of the parts and the tail together.
    #[prost(uint64, tag = "5")]
    pub bytes: u64,
}

impl Head {
    pub fn key(rollout: &str) -> String {
        format!("{HEADS}{rollout}")
    }

    pub fn parts_prefix(&self) -> String {
        format!("rollouts/parts/{:020}/", self.number)
    }

    pub fn is_active(&self) -> bool {
        self.summary.as_ref().is_some_and(|summary| summary.state().is_active())
    }

    /// Returns the parts that must be written no later than the head.
    pub fn extend(&mut self, summary: pb::RolloutSummary, more: &pb::Rollout) -> Vec<Write> {
        let encoded = more.encode_to_vec();
        self.bytes += encoded.len() as u64;
        self.tail.extend(encoded);
        self.summary = Some(summary);
        // Every head is read at the start and kept in memory, so one that has ended keeps no tail.
        if self.tail.len() <= LONGEST_TAIL && self.is_active() {
            return Vec::new();
        }
        let (prefix, tail) = (self.parts_prefix(), std::mem::take(&mut self.tail));
        let seal = |part: &[u8]| {
            self.parts += 1;
            Write::Put(format!("{prefix}{:010}", self.parts), part.to_vec())
        };
        tail.chunks(LARGEST_PART).map(seal).collect()
    }
}

impl pb::RolloutState {
    pub fn is_active(self) -> bool {
        (Self::RollingForward..=Self::BackAwaitingPulse).contains(&self)
    }
}
