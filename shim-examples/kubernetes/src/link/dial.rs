//! The core's addresses, and the credentials for them.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use http::Uri;
use tonic::Status;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use crate::args::CoreArgs;

const CONNECT_TIME: Duration = Duration::from_secs(3);
/// Together, how long a frozen core goes unnoticed.
const PING_PERIOD: Duration = Duration::from_secs(2);
const PING_TIME: Duration = Duration::from_secs(3);

pub type Wire = InterceptedService<Channel, Bearer>;

#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: tonic::Request<()>) -> Result<tonic::Request<()>, Status> {
        if let Some(token) = &self.0 {
            request.metadata_mut().insert("authorization", token.clone());
        }
        Ok(request)
    }
}

#[derive(Clone)]
pub struct Dialer {
    addresses: Vec<Uri>,
    args: CoreArgs,
}

impl Dialer {
    pub fn new(args: &CoreArgs) -> anyhow::Result<Self> {
        let given = args.addresses.iter().map(|text| text.trim()).filter(|text| !text.is_empty());
        let addresses = given.map(|text| address(text, args)).collect::<Result<Vec<_>, _>>()?;
        anyhow::ensure!(!addresses.is_empty(), "--core names no address");
        let dialer = Self { addresses, args: args.clone() };
        dialer.prepare(0)?;
        Ok(dialer)
    }

    pub fn count(&self) -> usize {
        self.addresses.len()
    }

    pub fn address(&self, place: usize) -> Uri {
        self.addresses[place].clone()
    }

    pub async fn dial(&self, place: usize) -> Result<Wire, Status> {
        let wire = async {
            let (endpoint, bearer) = self.prepare(place)?;
            let channel = tokio::time::timeout(CONNECT_TIME, endpoint.connect()).await??;
            anyhow::Ok(InterceptedService::new(channel, bearer))
        };
        wire.await.map_err(|error| Status::unavailable(format!("{error:#}")))
    }

    /// Reads the files anew each time, since they may have been rotated.
    fn prepare(&self, place: usize) -> anyhow::Result<(Endpoint, Bearer)> {
        let mut endpoint = Endpoint::from(self.address(place))
            .http2_keep_alive_interval(PING_PERIOD)
            .keep_alive_timeout(PING_TIME)
            .keep_alive_while_idle(true);
        if let Some(ca) = &self.args.ca {
            let ca = Certificate::from_pem(read("--core-ca", ca)?);
            let mut tls = ClientTlsConfig::new().ca_certificate(ca);
            if let Some((cert, key)) = self.args.cert.as_ref().zip(self.args.key.as_ref()) {
                let (cert, key) = (read("--core-cert", cert)?, read("--core-key", key)?);
                tls = tls.identity(Identity::from_pem(cert, key));
            }
            let usable = endpoint.tls_config(tls);
            endpoint = usable.context("cannot use --core-ca, --core-cert and --core-key")?;
        }
        Ok((endpoint, Bearer(self.args.token_file.as_deref().map(token).transpose()?)))
    }
}

fn address(text: &str, args: &CoreArgs) -> anyhow::Result<Uri> {
    if text.contains('@') {
        bail!("--core takes no user or password; use --core-token-file");
    }
    let scheme = if args.ca.is_some() { "https" } else { "http" };
    let full = if text.contains("://") { text.to_owned() } else { format!("{scheme}://{text}") };
    let uri: Uri = full.parse().with_context(|| format!("--core {text} is not an address"))?;
    match uri.scheme_str() {
        Some("http") if args.ca.is_some() => bail!("--core {text} needs https:// for --core-ca"),
        Some("https") if args.ca.is_none() => bail!("--core {text} needs --core-ca"),
        Some("http") if args.token_file.is_some() && !is_loopback(&uri) => {
            bail!("--core {text} would carry the token in clear; use https:// and --core-ca")
        }
        Some("http" | "https") => Ok(uri),
        _ => bail!("--core {text} is neither http:// nor https://"),
    }
}

fn is_loopback(uri: &Uri) -> bool {
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn read(flag: &str, path: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(path);
    let text = text.with_context(|| format!("cannot read {} ({flag})", path.display()))?;
    let text = text.trim_start_matches('\u{feff}').trim();
    anyhow::ensure!(!text.is_empty(), "{} ({flag}) is empty", path.display());
    Ok(text.to_owned())
}

fn token(path: &Path) -> anyhow::Result<AsciiMetadataValue> {
    let header = format!("Bearer {}", read("--core-token-file", path)?).parse();
    let mut header: AsciiMetadataValue =
        header.map_err(|_| anyhow!("{} (--core-token-file) must hold one line", path.display()))?;
    header.set_sensitive(true);
    Ok(header)
}
