//! Events: those of a partition, of a node, or of one application.

use serde_json::{Value, json};

use super::list::{Key, Params, Row};
use super::{millis, stamp};
use crate::config::is_within;
use crate::engine::{Event, Subject, Time};
use crate::http::request::{Answer, Parameters, Scope, try_reply};

const EVENTS_PER_READ: usize = 256;

/// An event, or a change of an application's state.
pub struct Happening {
    /// Orders those of one time.
    pub sequence: u64,
    pub at: Time,
    pub kind: &'static str,
    pub subject: Subject,
    pub beneficiary: Option<Subject>,
    pub message: String,
}

impl Happening {
    pub fn subjects(&self) -> impl Iterator<Item = &Subject> {
        std::iter::once(&self.subject).chain(&self.beneficiary)
    }

    pub fn json(&self) -> Value {
        let subject = |it: &Subject| {
            json!({
                "queue": it.queue,
                "application": it.application,
                "stamp": stamp(it.submitted),
                "user": it.user,
                "key": it.key,
                "node": it.node,
            })
        };
        json!({
            "sequence": self.sequence,
            "at": millis(self.at),
            "kind": self.kind,
            "subject": subject(&self.subject),
            "beneficiary": self.beneficiary.as_ref().map(subject),
            "message": self.message,
        })
    }
}

/// The newest come first.
impl Row for Happening {
    fn name(&self) -> &str {
        &self.subject.application
    }

    fn text(&self) -> String {
        let names = self
            .subjects()
            .flat_map(|it| [&it.queue, &it.application, &it.user, &it.key, &it.node]);
        let names = Vec::from_iter(names.map(|name| name.as_str())).join(" ");
        format!("{} {} {names} {}", self.kind, self.kind.replace('_', " "), self.message)
    }

    fn key(&self, column: &str) -> Key {
        match column {
            "kind" => Key::text(self.kind),
            "name" => Key::text(&self.subject.application),
            "queue" => Key::text(&self.subject.queue),
            "user" => Key::text(&self.subject.user),
            "node" => Key::text(&self.subject.node),
            "message" => Key::text(&self.message),
            _ => Key::number(-(i128::from(self.at.0) << 60) - i128::from(self.sequence)),
        }
    }
}

/// Visits the partition's events, oldest first. If some have been dropped, returns the time of
/// the oldest that is kept.
pub fn each_event(scope: &Scope, mut visit: impl FnMut(Happening)) -> Option<Time> {
    let journal = &scope.shim.journal;
    let (mut after, last, mut kept_since) = (0, journal.latest_event(), None);
    while after < last {
        let page = journal.events_after(after, EVENTS_PER_READ);
        if page.first_id > after + 1 {
            kept_since = page.events.first().map(|event| event.at);
        }
        after = page.first_id + page.events.len() as u64 - 1;
        let own = (page.first_id..).zip(page.events).filter(|it| it.1.partition == scope.partition);
        for (sequence, Event { at, kind, subject, beneficiary, message, .. }) in own {
            visit(Happening { sequence, at, kind: kind.as_str(), subject, beneficiary, message });
        }
    }
    kept_since
}

/// `show` names a kind. `node` and `queue` narrow it too.
pub async fn list(scope: Scope, Parameters(params): Parameters<Params>) -> Answer {
    try_reply(move || {
        let mut list = params.list("")?;
        let [kind, node, queue] = ["show", "node", "queue"].map(|name| params.text(name));
        let kept_since = each_event(&scope, |event| {
            if (kind.is_empty() || event.kind == kind)
                && (node.is_empty() || event.subject.node == node)
                && (queue.is_empty() || event.subjects().any(|it| is_within(&it.queue, queue)))
            {
                list.offer(event);
            }
        });
        let mut body = list.json(Happening::json);
        body["keptSince"] = kept_since.map(millis).into();
        Ok(body)
    })
    .await
}
