//! The config maps, and which queue file the core has.

use std::time::Duration;

use super::{Call, Effect, Event, Shim, Timer};
use crate::objects::Key;
use crate::proto::si;
use crate::translate::settings::Settings;

const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Config {
    /// The latest that could be read.
    pub settings: Settings,
    /// The config maps have been unreadable ever since the start.
    unreadable: bool,
    /// Fixed by the first registration, since another id would leave a stale shim in the core.
    cluster_id: Option<String>,
    accepted: Option<String>,
    refused: Option<String>,
    in_flight: bool,
}

impl Shim {
    pub(super) fn config_changed(&mut self) {
        let maps = self.cluster.config_maps.values().flat_map(|store| store.values());
        let read = Settings::read(maps.map(AsRef::as_ref));
        self.config.unreadable = read.is_err() && self.config.accepted.is_none();
        if self.config.accepted.is_none() {
            self.config.refused = None;
        }
        match read {
            Ok(settings) => self.config.settings = settings,
            Err(cause) => self.complain(cause),
        }
        self.push_config();
    }

    /// `None` while there is no usable configuration. Scheduling without the
    /// operator's queues would ignore their quotas.
    pub fn registration(&self) -> Option<si::RegisterResourceManagerRequest> {
        let Config { settings, accepted, refused, .. } = &self.config;
        let wanted = Some(&settings.queues).filter(|it| Some(*it) != refused.as_ref());
        let queues = wanted.or(accepted.as_ref()).filter(|_| !self.config.unreadable)?;
        Some(si::RegisterResourceManagerRequest {
            rm_id: self.config.cluster_id.as_ref().unwrap_or(&settings.cluster_id).clone(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            policy_group: settings.policy_group.clone(),
            build_info: [("shim".to_owned(), env!("CARGO_PKG_NAME").to_owned())].into(),
            config: queues.clone(),
            extra_config: settings.extra.clone(),
            recovering: true,
        })
    }

    pub(super) fn config_registered(&mut self, registration: si::RegisterResourceManagerRequest) {
        self.config.cluster_id = Some(registration.rm_id);
        self.config.accepted = Some(registration.config);
        self.config.in_flight = false;
        self.push_config();
    }

    pub(super) fn push_config(&mut self) {
        let config = &mut self.config;
        let wanted = Some(&config.settings.queues);
        let settled = wanted == config.accepted.as_ref() || wanted == config.refused.as_ref();
        if self.session.phase != super::session::Phase::Down && !settled && !config.in_flight {
            config.in_flight = true;
            self.effects.push(Effect::Call(Call::Configure(config.settings.queues.clone())));
        }
    }

    pub(super) fn configured(&mut self, queues: String, verdict: Option<Result<(), String>>) {
        self.config.in_flight = false;
        match verdict {
            None => return self.after(RETRY_DELAY, Timer::Config),
            Some(Ok(())) => {
                tracing::info!("the core took the new queue file");
                (self.config.accepted, self.config.refused) = (Some(queues), None);
                self.plan_review();
                let ids: Vec<Key> = self.applications.keys().cloned().collect();
                ids.iter().for_each(|id| self.retry_application(id));
            }
            Some(Err(cause)) => {
                self.config.accepted.take_if(|accepted| *accepted == queues);
                self.config.refused = Some(queues);
                self.complain(cause);
            }
        }
        self.push_config();
    }

    fn complain(&mut self, cause: String) {
        tracing::error!(cause, "the configuration was refused");
        let mut maps = self.cluster.config_maps.values().rev().flat_map(|store| store.values());
        if let Some(map) = maps.next() {
            let event = Event::warning("ConfigMap", &map.metadata, "InvalidConfiguration", cause);
            self.effects.push(Effect::Event(event));
        }
    }
}
