//! Leader election with a Lease. No two clocks are compared: a standby times the
//! leader's silence itself, and the leader stops at two thirds of that time.

use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use http::Method;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Api, Failure, parse};

pub struct Lease {
    api: Api,
    name: String,
    identity: String,
    duration: Duration,
    /// The Lease as last seen, and since when it has been so.
    seen: Option<(Value, Instant)>,
    term: watch::Sender<Instant>,
}

impl Lease {
    pub fn new(api: Api, name: &str, duration: Duration) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "allot-kubernetes".to_owned());
        let identity = format!("{host}_{:016x}", RandomState::new().hash_one(()));
        let term = watch::Sender::new(Instant::now());
        Self { api, name: name.to_owned(), identity, duration, seen: None, term }
    }

    /// Gives a client that works only while we lead.
    pub async fn acquire(&mut self) -> Api {
        let mut said = String::new();
        loop {
            let state = match timeout(self.duration / 2, self.claim()).await {
                Ok(Ok(None)) => break,
                Ok(Ok(Some(holder))) => format!("{holder} leads"),
                Ok(Err(failure)) => failure.message,
                Err(_) => "the API server did not answer".to_owned(),
            };
            if state != said {
                tracing::info!(lease = self.name, cause = state, "waiting for the lease");
                said = state;
            }
            sleep(self.duration / 8).await;
        }
        tracing::info!(lease = self.name, identity = self.identity, "leading");
        Api { term: Some(self.term.subscribe()), ..self.api.clone() }
    }

    /// Renews it, and returns when it is lost.
    pub async fn keep(&mut self) {
        loop {
            let end = *self.term.borrow();
            let renewal = async {
                sleep(self.duration / 8).await;
                self.claim().await
            };
            match timeout_at(end, renewal).await {
                Ok(Ok(None)) if Instant::now() < end => {}
                Ok(Err(cause)) => tracing::warn!(%cause, "cannot renew the lease"),
                _ => break,
            }
        }
        self.term.send_replace(Instant::now());
    }

    /// Lets a standby take over at once.
    pub async fn release(&mut self) {
        let Ok(mut lease) = self.api.get::<Value>(&self.path()).await else { return };
        if lease["spec"]["holderIdentity"] == self.identity {
            lease["spec"]["holderIdentity"] = json!("");
            self.api.send(Method::PUT, &self.path(), &lease).await.ok();
        }
    }

    /// Takes or renews it, or names the replica that holds it.
    async fn claim(&mut self) -> Result<Option<String>, Failure> {
        let started = Instant::now();
        let (method, path, mut lease) = match self.api.get::<Value>(&self.path()).await {
            Ok(lease) => (Method::PUT, self.path(), lease),
            Err(failure) if failure.code == Some(404) => {
                (Method::POST, self.leases(), json!({"metadata": {"name": self.name}}))
            }
            Err(failure) => return Err(failure),
        };
        if let Some(holder) = self.rival(&lease) {
            return Ok(Some(holder));
        }

        let now = json!(humantime::format_rfc3339_micros(SystemTime::now()).to_string());
        let spec = &mut lease["spec"];
        if spec["holderIdentity"] != self.identity {
            let before = spec["leaseTransitions"].as_i64();
            spec["leaseTransitions"] = json!(before.map_or(0, |count| count.saturating_add(1)));
            spec["holderIdentity"] = json!(self.identity);
            spec["acquireTime"] = now.clone();
        }
        spec["renewTime"] = now;
        spec["leaseDurationSeconds"] = json!(self.duration.as_secs());
        // The resourceVersion in it lets only one replica win.
        self.seen = Some((parse(&self.api.send(method, &path, &lease).await?)?, started));
        self.term.send_replace(started + self.duration * 2 / 3);
        Ok(None)
    }

    fn rival(&mut self, lease: &Value) -> Option<String> {
        // Its holder still leads for a while after the Lease is deleted.
        if !lease["spec"].is_null() && self.seen.as_ref().is_none_or(|(seen, _)| seen != lease) {
            self.seen = Some((lease.clone(), Instant::now()));
        }
        let (lease, since) = self.seen.as_ref()?;
        let holder = lease["spec"]["holderIdentity"].as_str()?;
        let seconds = lease["spec"]["leaseDurationSeconds"].as_u64();
        let lapsed = since.elapsed() >= seconds.map_or(self.duration, Duration::from_secs);
        (!holder.is_empty() && holder != self.identity && !lapsed).then(|| holder.to_owned())
    }

    fn leases(&self) -> String {
        let namespace = self.api.client.default_namespace();
        format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
    }

    fn path(&self) -> String {
        format!("{}/{}", self.leases(), self.name)
    }
}
