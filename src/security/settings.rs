//! A server's certificates and identities, kept as their files have them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use metrics::{describe_gauge, gauge};
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::identities::{Identities, Proof};
use super::{Caller, Listener, address, crypto, guard, pem};

/// Reading a few small files works for every way in which they are replaced.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const FILES_VALID: &str = "allot_security_files_valid";
const EXPIRY: &str = "allot_tls_certificate_expiry_timestamp_seconds";

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub client_ca: Option<PathBuf>,
    pub identities: Option<PathBuf>,
    pub insecure: bool,
}

#[derive(Clone)]
pub(super) struct Tls {
    pub config: ServerConfig,
    /// The texts that it was made from.
    source: Vec<String>,
    expires: i64,
}

pub struct Security {
    settings: Settings,
    pub(super) tls: watch::Sender<Option<Tls>>,
    /// `None` makes every caller an admin.
    pub(super) identities: watch::Sender<Option<Identities>>,
}

impl Settings {
    fn tls_source(&self) -> anyhow::Result<Vec<String>> {
        let pair = self.tls.iter().flat_map(|(cert, key)| [cert, key]);
        pair.chain(&self.client_ca).map(|path| pem::text(path)).collect()
    }

    fn load_tls(&self) -> anyhow::Result<Option<Tls>> {
        let Some((cert, key)) = &self.tls else { return Ok(None) };
        let source = self.tls_source()?;
        let verifier = match &self.client_ca {
            // Probes and callers with a token have no certificate.
            Some(ca) => {
                WebPkiClientVerifier::builder_with_provider(pem::authorities(ca)?.into(), crypto())
                    .allow_unauthenticated()
                    .build()?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let unusable = || format!("cannot use {} with {}", cert.display(), key.display());
        let chain = pem::certificates(cert)?;
        let (_, leaf) = x509_parser::parse_x509_certificate(&chain[0]).with_context(unusable)?;
        let expires = leaf.validity().not_after.timestamp();
        let config = ServerConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, pem::key(key)?)
            .with_context(unusable)?;
        Ok(Some(Tls { config, source, expires }))
    }

    fn load_identities(&self) -> anyhow::Result<Option<Identities>> {
        let Some(path) = &self.identities else { return Ok(None) };
        let identities = Identities::load(path)?;
        ensure!(
            self.client_ca.is_some() || !identities.uses_certificates(),
            "{} names certificates, which needs --tls-client-ca",
            path.display()
        );
        Ok(Some(identities))
    }
}

impl Security {
    pub fn load(settings: Settings) -> anyhow::Result<Arc<Self>> {
        let tls = watch::Sender::new(settings.load_tls()?);
        let identities = watch::Sender::new(settings.load_identities()?);
        Ok(Arc::new(Self { settings, tls, identities }))
    }

    /// Opens a port, unless it would be open to strangers. `flag` is for errors.
    pub async fn bind(self: &Arc<Self>, flag: &str, address: &str) -> anyhow::Result<Listener> {
        let failed = || format!("cannot listen on {address} ({flag})");
        let sockets = address::resolve(address).await.with_context(failed)?;
        let is_local = sockets.iter().all(|socket| socket.ip().to_canonical().is_loopback());
        let lack = match (&self.settings.identities, &self.settings.tls) {
            _ if is_local => None,
            (None, _) => Some("anyone who reaches it would be an admin"),
            (_, None) => Some("tokens would reach it unencrypted"),
            _ => None,
        };
        if let Some(lack) = lack {
            ensure!(
                self.settings.insecure,
                "{flag} {address} is beyond loopback, and {lack}; \
                 give --identities, --tls-cert and --tls-key, or else --insecure"
            );
            tracing::warn!("--insecure allows {flag} {address}, though {lack}");
        }
        let socket = TcpListener::bind(sockets.as_slice()).await.with_context(failed)?;
        Ok(Listener::new(socket, Arc::clone(self))?)
    }

    /// Whether being on this machine is all that makes a caller an admin.
    pub(super) fn relies_on_loopback(&self) -> bool {
        self.settings.identities.is_none() && !self.settings.insecure
    }

    /// Follows the files from now on. Call it once the metrics recorder is installed.
    pub fn follow(self: &Arc<Self>) -> std::io::Result<()> {
        describe_gauge!(FILES_VALID, "0 while a certificate, key or identities file is refused.");
        describe_gauge!(EXPIRY, "When the server's certificate expires.");
        guard::register_metrics();
        gauge!(FILES_VALID).set(1);
        if self.settings.tls.is_none() && self.settings.identities.is_none() {
            return Ok(());
        }
        self.report_expiry();
        let security = Arc::clone(self);
        let follow = move || {
            let mut reported = None;
            loop {
                std::thread::sleep(LOOK_EVERY);
                let outcome = security.reload_tls().and(security.reload_identities());
                let failure = outcome.err().map(|error| format!("{error:#}"));
                gauge!(FILES_VALID).set(u8::from(failure.is_none()));
                if let Some(error) = failure.as_ref().filter(|_| failure != reported) {
                    tracing::error!("kept the old certificates or identities: {error}");
                }
                reported = failure;
            }
        };
        std::thread::Builder::new().name("security".into()).spawn(follow).map(drop)
    }

    fn reload_tls(&self) -> anyhow::Result<()> {
        let source = self.settings.tls_source()?;
        if self.tls.borrow().as_ref().is_some_and(|tls| tls.source != source) {
            self.tls.send_replace(self.settings.load_tls()?);
            self.report_expiry();
            tracing::info!("reloaded the certificates");
        }
        Ok(())
    }

    fn reload_identities(&self) -> anyhow::Result<()> {
        let identities = self.settings.load_identities()?;
        if *self.identities.borrow() != identities {
            self.identities.send_replace(identities);
            tracing::info!("reloaded the identities");
        }
        Ok(())
    }

    fn report_expiry(&self) {
        if let Some(tls) = &*self.tls.borrow() {
            gauge!(EXPIRY).set(tls.expires as f64);
        }
    }

    /// The first of `proofs` that is an identity's. With no identities, there is no need of one.
    pub(super) fn identify(&self, proofs: &[Proof]) -> Option<(Option<Proof>, Caller)> {
        match &*self.identities.borrow() {
            None => Some((None, Caller::anyone())),
            Some(identities) => (proofs.iter())
                .find_map(|proof| Some((Some(proof.clone()), identities.caller(proof)?.clone()))),
        }
    }
}
