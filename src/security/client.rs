//! Connections to a gRPC server. Files are read at each use, so that they can rotate.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use http::Uri;
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::either::Either;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Status};

use super::address::is_loopback;
use super::{crypto, pem};

const CONNECT_TIME: Duration = Duration::from_secs(3);
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// What a generated client is made from: `AdminClient::new(connection)`.
pub type Connection = InterceptedService<Channel, Bearer>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Credentials {
    /// Without it, TLS trusts the system's authorities.
    pub ca: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    /// The name in the server's certificate, if it is not the address's host.
    pub server_name: Option<String>,
}

impl Credentials {
    /// Connects at the first call, and again after a failure. Call it inside a tokio runtime.
    ///
    /// `address` is `HOST:PORT`, with or without `http://` or `https://`. With
    /// neither, TLS is used if there is an authority or a certificate.
    pub fn connect_lazily(&self, address: &str) -> anyhow::Result<Connection> {
        let (host, port, secure) = self.parse(address)?;
        let bare_host = host.trim_matches(['[', ']']).to_owned();
        let name = self.server_name.clone().unwrap_or_else(|| bare_host.clone());
        let name = secure.then(|| ServerName::try_from(name)).transpose()?;
        // A file that is wrong is reported now, by name.
        secure.then(|| self.tls()).transpose()?;
        self.token_file.as_deref().map(pem::token).transpose()?;

        let credentials = self.clone();
        let connector = tower::service_fn(move |_| {
            let (credentials, host, name) = (credentials.clone(), bare_host.clone(), name.clone());
            async move {
                let socket = TcpStream::connect((host, port)).await?;
                socket.set_nodelay(true)?;
                // Not anyhow's, which would hide the type of the cause.
                Ok::<_, tower::BoxError>(TokioIo::new(match name {
                    Some(name) => Either::Left(credentials.tls()?.connect(name, socket).await?),
                    None => Either::Right(socket),
                }))
            }
        });
        let scheme = if secure { "https" } else { "http" };
        // tonic would add its own TLS to an `https` endpoint.
        let channel = Endpoint::from_shared(format!("http://{host}:{port}"))?
            .origin(format!("{scheme}://{host}:{port}").parse()?)
            .connect_timeout(CONNECT_TIME)
            .http2_keep_alive_interval(KEEP_ALIVE)
            .keep_alive_timeout(KEEP_ALIVE)
            .connect_with_connector_lazy(connector);
        Ok(InterceptedService::new(channel, Bearer(self.token_file.clone())))
    }

    fn parse(&self, address: &str) -> anyhow::Result<(String, u16, bool)> {
        let address = address.trim();
        ensure!(!address.contains('@'), "an address cannot hold a user or a password");
        let malformed = || format!("{address:?} is not an address; write HOST:PORT");
        let uri: Uri = address.parse().ok().with_context(malformed)?;
        let has_tls_files = self.ca.is_some() || self.cert.is_some();
        let (secure, usual_port) = match uri.scheme_str() {
            Some("https") => (true, Some(443)),
            Some("http") if has_tls_files => bail!("{address} is not TLS, but has certificates"),
            Some("http") => (false, Some(80)),
            Some(_) => bail!(malformed()),
            None => (has_tls_files, None),
        };
        let (host, port) = uri.host().zip(uri.port_u16().or(usual_port)).with_context(malformed)?;
        ensure!(
            self.token_file.is_none() || secure || is_loopback(host) || uri.scheme().is_some(),
            "the token would go to {address} unencrypted; write https://{address}, \
             or http://{address} if you mean that"
        );
        Ok((host.to_owned(), port, secure))
    }

    fn tls(&self) -> anyhow::Result<TlsConnector> {
        let roots = match &self.ca {
            Some(ca) => pem::authorities(ca)?,
            None => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
                ensure!(
                    !roots.is_empty(),
                    "this system has no certificate authorities; install its package \
                     ca-certificates, or name the server's authority, as with --ca"
                );
                roots
            }
        };
        let config = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let mut config = match (&self.cert, &self.key) {
            (Some(cert), Some(key)) => config
                .with_client_auth_cert(pem::certificates(cert)?, pem::key(key)?)
                .with_context(|| format!("cannot use {} with {}", cert.display(), key.display()))?,
            (None, None) => config.with_no_client_auth(),
            _ => bail!("a client certificate and its key go together"),
        };
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config).into())
    }
}

/// Adds the token in this file to each call.
#[derive(Clone, Debug)]
pub struct Bearer(Option<PathBuf>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(file) = &self.0 {
            let header = |token| Ok(AsciiMetadataValue::try_from(format!("Bearer {token}"))?);
            let mut value = (pem::token(file).and_then(header))
                .map_err(|error| Status::unauthenticated(format!("{error:#}")))?;
            value.set_sensitive(true);
            request.metadata_mut().insert("authorization", value);
        }
        Ok(request)
    }
}
