//! A shim's events as YuniKorn's event records, whose ids start at 0.

use std::num::NonZeroUsize;

use serde::Deserialize;
use serde_json::{Value, json};

use super::sparse;
use crate::engine::{Event, EventKind};
use crate::http::request::{Answer, Parameters, Scope, reply};

// YuniKorn's numbers for what a record is about,
const APP: u32 = 2;
const QUEUE: u32 = 4;
// for how that changed,
const NONE: u32 = 0;
const ADD: u32 = 2;
const REMOVE: u32 = 3;
// and for why.
const APP_ALLOC: u32 = 200;
const ALLOC_CANCEL: u32 = 500;
const ALLOC_PREEMPT: u32 = 501;
const ALLOC_TIMEOUT: u32 = 502;

#[derive(Deserialize)]
pub struct Batch {
    start: Option<u64>,
    count: Option<NonZeroUsize>,
}

/// Records carry no id, so a `start` that is not kept gives none rather than others.
pub async fn batch(scope: Scope, Parameters(Batch { start, count }): Parameters<Batch>) -> Answer {
    reply(move || {
        let journal = &scope.shim.journal;
        let lowest = journal.events_after(0, 0).first_id - 1;
        let count = count.map_or(usize::MAX, NonZeroUsize::get);
        let page = journal.events_after(start.unwrap_or(0), count);
        let first = page.first_id - 1;
        let is_kept = start.is_none_or(|start| start == first) && !page.events.is_empty();
        json!({
            "InstanceUUID": uuid(journal.identity),
            "LowestID": if start.is_none_or(|start| start < first) { first } else { lowest },
            "HighestID": journal.latest_event().saturating_sub(1),
            "EventRecords": is_kept.then(|| page.events.iter().map(record).collect::<Value>()),
        })
    })
    .await
}

fn uuid(bits: u128) -> String {
    let hex = format!("{bits:032x}");
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}

fn record(event: &Event) -> Value {
    let subject = &event.subject;
    let (change, detail) = match event.kind {
        EventKind::Backfilled => (ADD, APP_ALLOC),
        EventKind::Preempted => (REMOVE, ALLOC_PREEMPT),
        EventKind::BindFailed => (REMOVE, ALLOC_CANCEL),
        EventKind::GangTimedOut | EventKind::RunTimeExceeded | EventKind::PlaceholderTooSmall => {
            (REMOVE, ALLOC_TIMEOUT)
        }
        EventKind::QueueRemoved => (REMOVE, NONE),
        _ => (NONE, NONE),
    };
    let is_queue = subject.application.is_empty();
    sparse(json!({
        "type": if is_queue { QUEUE } else { APP },
        "objectID": if is_queue { &subject.queue } else { &subject.application },
        "referenceID": subject.key,
        "eventChangeType": (change != NONE).then_some(change),
        "eventChangeDetail": (detail != NONE).then_some(detail),
        "timestampNano": event.at.0,
        "message": format!("{}: {}", event.kind.as_str(), event.message),
    }))
}
