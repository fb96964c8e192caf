//! TLS, identities and roles.

mod files;
mod host;
mod roles;
mod tls;

use std::path::PathBuf;
use std::sync::Arc;

use admin::admin_client::AdminClient;
use allot::security::{Connection, Credentials};
use allot_harness::*;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// Each has the token `secret-token-of-NAME`, and certificates with its name.
const IDENTITIES: &str = "identities:
  - {name: shim, role: shim, rmID: own, tokenFile: shim.token, certificate: shim}
  - {name: reader, role: reader, token: secret-token-of-reader, certificate: reader}
  - {name: submitter, role: submitter, tokenFile: submitter.token, certificate: submitter}
  - {name: admin, role: admin, tokenFile: admin.token, certificate: admin}
";

/// A server with mutual TLS and [`IDENTITIES`], which logs all that it can.
struct Secure {
    server: Server,
    authority: Authority,
    directory: TempDir,
}

impl Secure {
    async fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let file = |name: &str| directory.path().join(name);
        let authority = Authority::new(directory.path(), "ca");
        authority.issue("server", &["127.0.0.1"]);
        std::fs::copy(&authority.file, file("clients.crt")).unwrap();
        for name in ["shim", "reader", "submitter", "admin", "stranger"] {
            replace_file(&file(&format!("{name}.token")), &format!("secret-token-of-{name}\n"));
        }
        replace_file(&file("identities.yaml"), IDENTITIES);
        let args = [
            ("tls-cert", "server.crt"),
            ("tls-key", "server.key"),
            ("tls-client-ca", "clients.crt"),
            ("identities", "identities.yaml"),
        ]
        .map(|(flag, name)| format!("--{flag}={}", file(name).display()));
        let args: Vec<_> = args.iter().map(String::as_str).chain(["--log-level=trace"]).collect();
        Self { server: Server::with_args(&args).await, authority, directory }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn nobody(&self) -> Credentials {
        Credentials { ca: Some(self.authority.file.clone()), ..Default::default() }
    }

    fn token(&self, name: &str) -> Credentials {
        Credentials { token_file: Some(self.file(&format!("{name}.token"))), ..self.nobody() }
    }

    fn holding(&self, (cert, key): (PathBuf, PathBuf)) -> Credentials {
        Credentials { cert: Some(cert), key: Some(key), ..self.nobody() }
    }

    fn certificate(&self, name: &str) -> Credentials {
        self.holding(self.authority.issue(name, &[]))
    }

    fn connect(&self, credentials: &Credentials) -> Connection {
        credentials.connect_lazily(&self.server.grpc).unwrap()
    }

    /// Whether a new connection may read.
    async fn admits(&self, credentials: &Credentials) -> bool {
        let mut admin = AdminClient::new(self.connect(credentials));
        soon("an answer", admin.list_shims(admin::ListShimsRequest {})).await.is_ok()
    }

    /// The status and the whole response, for a route such as `GET /metrics`.
    async fn https(&self, credentials: &Credentials, route: &str) -> (u16, String) {
        let certificate = |path: &PathBuf| CertificateDer::from_pem_file(path).unwrap();
        let mut roots = rustls::RootCertStore::empty();
        roots.add(certificate(credentials.ca.as_ref().unwrap())).unwrap();
        let config = rustls::ClientConfig::builder_with_provider(allot::security::crypto());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(roots);
        let config = match credentials.cert.as_ref().zip(credentials.key.as_ref()) {
            None => config.with_no_client_auth(),
            Some((cert, key)) => {
                let key = PrivateKeyDer::from_pem_file(key).unwrap();
                config.with_client_auth_cert(vec![certificate(cert)], key).unwrap()
            }
        };
        let token = credentials.token_file.iter().map(|file| {
            format!("authorization: Bearer {}\r\n", std::fs::read_to_string(file).unwrap().trim())
        });
        let headers = "host: allot\r\nconnection: close\r\ncontent-length: 0\r\n";
        let request = format!("{route} HTTP/1.1\r\n{headers}{}\r\n", token.collect::<String>());

        let socket = tokio::net::TcpStream::connect(&self.server.http).await.unwrap();
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        let mut stream = connector.connect("127.0.0.1".try_into().unwrap(), socket).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = Vec::new();
        soon("a response", stream.read_to_end(&mut response)).await.unwrap();
        let response = String::from_utf8_lossy(&response).into_owned();
        (response.split(' ').nth(1).unwrap().parse().unwrap(), response)
    }

    async fn metric(&self, name: &str) -> f64 {
        Scrape(self.https(&self.token("admin"), "GET /metrics").await.1).sum(name, &[]).unwrap()
    }
}
