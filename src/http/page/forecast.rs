//! Waiting applications, by when they are expected to start.

use serde_json::{Value, json};

use super::list::{Key, Params, Row};
use super::{millis, stamp};
use crate::engine::{ApplicationView, Engine, Time};
use crate::forecast::{Expected, Outlook};
use crate::http::request::{Answer, Parameters, Scope, reply};

struct Waiting {
    view: ApplicationView,
    expected: Expected,
}

impl Row for Waiting {
    fn name(&self) -> &str {
        &self.view.id
    }

    fn text(&self) -> String {
        let ApplicationView { id, queue, user, .. } = &self.view;
        format!("{id} {queue} {} {}", user.name, self.expected.waits_for.join(" "))
    }

    fn key(&self, column: &str) -> Key {
        match (column, self.expected.outlook) {
            ("name", _) => Key::text(&self.view.id),
            ("queue", _) => Key::text(&self.view.queue),
            ("age", _) => Key::age(self.view.submitted),
            (_, Outlook::Range { likely: at, .. } | Outlook::NotBefore(at)) => Key::number(at.0),
            (_, Outlook::Unknown(_)) => Key::number(u64::MAX - 1),
            (_, Outlook::Never(_)) => Key::number(u64::MAX),
        }
    }
}

pub fn expected_start(expected: &Expected, now: Time) -> Value {
    let [earliest, likely, latest] = expected.outlook.times().map(|at| at.map(millis));
    json!({
        "summary": expected.summary(now),
        "waitsFor": expected.waits_for,
        "earliest": earliest,
        "likely": likely,
        "latest": latest,
    })
}

pub async fn list(scope: Scope, Parameters(params): Parameters<Params>) -> Answer {
    let mut list = params.list("")?;
    let now = scope.shim.query(|_, now| now).await?;
    let forecast = scope.shim.forecast(&scope.partition, now).await?;
    let offer = |view: ApplicationView| {
        if view.pending_asks > 0 {
            list.offer(Waiting { expected: forecast.of(&view.id, None), view });
        }
    };
    scope.pages(Engine::applications).for_each(offer).await?;
    let row = move |Waiting { view, expected }: &Waiting| {
        json!({
            "id": view.id,
            "stamp": stamp(view.submitted),
            "queue": view.queue,
            "submitted": millis(view.submitted),
            "expected": expected_start(expected, now),
        })
    };
    reply(move || list.json(row)).await
}
