//! Which queue file the core has.

use std::time::Duration;

use crate::proto::si;
use crate::shim::context::{Context, Timer};
use crate::shim::effects::{Call, Event};
use crate::shim::known::Known;

const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Config {
    /// The config maps cannot be read, and the core has never had a queue file from us.
    unreadable: bool,
    /// Fixed by the first registration, since another id would leave a stale shim in the core.
    cluster_id: Option<String>,
    accepted: Option<String>,
    refused: Option<String>,
    in_flight: bool,
}

impl Config {
    pub fn settings_changed(&mut self, cx: &mut Context, known: &Known, read: Result<(), String>) {
        self.unreadable = read.is_err() && self.accepted.is_none();
        if self.accepted.is_none() {
            self.refused = None;
        }
        if let Err(cause) = read {
            complain(cx, known, cause);
        }
    }

    /// `None` while there is no usable configuration. Scheduling without the
    /// operator's queues would ignore their quotas.
    pub fn registration(&self, known: &Known) -> Option<si::RegisterResourceManagerRequest> {
        let settings = known.settings();
        let wanted = Some(&settings.queues).filter(|it| Some(*it) != self.refused.as_ref());
        let queues = wanted.or(self.accepted.as_ref()).filter(|_| !self.unreadable)?;
        Some(si::RegisterResourceManagerRequest {
            rm_id: self.cluster_id.as_ref().unwrap_or(&settings.cluster_id).clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            policy_group: settings.policy_group.clone(),
            build_info: [("shim".to_owned(), env!("CARGO_PKG_NAME").to_owned())].into(),
            config: queues.clone(),
            extra_config: settings.extra.clone(),
            recovering: true,
        })
    }

    pub fn registered(&mut self, registration: si::RegisterResourceManagerRequest) {
        self.cluster_id = Some(registration.rm_id);
        self.accepted = Some(registration.config);
        self.in_flight = false;
    }

    /// Sends the current queue file, unless the core has judged it or a call is under way.
    pub fn push(&mut self, cx: &mut Context, known: &Known) {
        let wanted = &known.settings().queues;
        let is_judged =
            [&self.accepted, &self.refused].iter().any(|it| it.as_ref() == Some(wanted));
        if !is_judged && !self.in_flight {
            self.in_flight = true;
            cx.call(Call::Configure(wanted.clone()));
        }
    }

    /// `verdict` is `None` if the call failed.
    pub fn answered(
        &mut self,
        cx: &mut Context,
        known: &Known,
        queues: String,
        verdict: Option<Result<(), String>>,
    ) {
        self.in_flight = false;
        match verdict {
            None => cx.after(RETRY_DELAY, Timer::Config),
            Some(Ok(())) => {
                tracing::info!("the core took the new queue file");
                (self.accepted, self.refused) = (Some(queues), None);
            }
            Some(Err(cause)) => {
                self.accepted.take_if(|accepted| *accepted == queues);
                self.refused = Some(queues);
                complain(cx, known, cause);
            }
        }
    }
}

fn complain(cx: &mut Context, known: &Known, cause: String) {
    tracing::error!(cause, "the configuration was refused");
    let mut maps = known.cluster().config_maps.values().rev().flat_map(|store| store.values());
    if let Some(map) = maps.next() {
        cx.event(Event::warning("ConfigMap", &map.metadata, "InvalidConfiguration", cause));
    }
}
