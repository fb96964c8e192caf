//! The router's `/metrics`.

use std::sync::{Arc, Mutex, PoisonError};

use metrics::{counter, describe_counter};
use metrics_exporter_prometheus::PrometheusHandle;

use super::homes::RouteError;
use super::{Members, State};
use crate::proto::admin as pb;
use crate::serving::exposition::{Exposition, Family, Kind, Labels};

pub(super) const POLLS: &str = "allot_federation_polls_total";
const ROUTES: &str = "allot_federation_routes_total";
const FAILURES: &str = "allot_federation_route_failures_total";

const fn gauge(name: &'static str, help: &'static str) -> Family {
    Family { name, kind: Kind::Gauge, help }
}

const STATE: Family = gauge("allot_federation_member_state", "1 for the state that it is in.");
const WEIGHT: Family = gauge("allot_federation_member_weight", "Its weight, from 0 to 1.");
const PENDING: Family =
    gauge("allot_federation_member_waiting_applications", "Its applications with a waiting ask.");

pub struct Metrics {
    process: PrometheusHandle,
    members: Arc<Members>,
    /// The series of the scrape before.
    previous: Mutex<Exposition>,
}

impl Metrics {
    pub fn new(process: PrometheusHandle, members: Arc<Members>) -> Self {
        describe_counter!(POLLS, "Polls of each member.");
        describe_counter!(ROUTES, "Routes that were answered, with a new home or a kept one.");
        describe_counter!(FAILURES, "Routes that failed, for no member or for the store.");
        for reason in ["no_member", "store"] {
            counter!(FAILURES, "reason" => reason).increment(0);
        }
        Self { process, members, previous: Mutex::default() }
    }

    pub fn scrape(&self) -> anyhow::Result<String> {
        let mut series = Exposition::default();
        for member in self.members.report().members {
            let labels = Labels::default().with("member", &member.name);
            for state in State::ALL.map(State::as_str) {
                series.add(STATE, labels.with("state", state), (member.state == state).into());
            }
            series.add(WEIGHT, labels.clone(), member.weight);
            series.add(PENDING, labels, member.pending.into());
        }
        let mut previous = self.previous.lock().unwrap_or_else(PoisonError::into_inner);
        let mut text = self.process.render();
        series.write(&previous, usize::MAX, &mut text)?;
        *previous = series;
        Ok(text)
    }
}

/// Starts a member's counters at zero, so that its first routes show as a rise.
pub(super) fn add_member(name: &str) {
    [false, true].into_iter().for_each(|kept| routes(name, kept).increment(0));
}

pub(super) fn count_route(answer: &Result<pb::RouteResponse, RouteError>) {
    match answer {
        Ok(response) => routes(&response.member, response.kept),
        Err(RouteError::NoMember(_)) => counter!(FAILURES, "reason" => "no_member"),
        Err(_) => counter!(FAILURES, "reason" => "store"),
    }
    .increment(1);
}

fn routes(member: &str, kept: bool) -> metrics::Counter {
    counter!(ROUTES, "member" => member.to_owned(), "home" => if kept { "kept" } else { "new" })
}
