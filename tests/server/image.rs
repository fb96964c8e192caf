//! The binary as the container image sets it up.

use std::path::Path;
use std::process::Command;

use allot_harness::*;

const DOCKERFILE: &str = include_str!("../../Dockerfile");

/// Each address is tried alone, and refused before it is bound.
#[test]
fn a_server_says_what_to_pass_for_a_published_port() {
    let settings = DOCKERFILE.lines().filter_map(|line| line.strip_prefix("ENV "));
    let settings: Vec<_> =
        settings.flat_map(|line| line.split(' ')).filter_map(|it| it.split_once('=')).collect();
    for (variable, flag) in [("ALLOT_LISTEN", "--listen"), ("ALLOT_HTTP", "--http")] {
        let (_, address) = settings.iter().find(|(name, _)| *name == variable).unwrap();
        let error = error_line(&[flag, address]);
        assert!(error.contains("is beyond loopback") && error.contains("--insecure"), "{error}");
    }
}

#[tokio::test]
async fn a_client_trusts_the_systems_authorities_or_says_that_there_are_none() {
    let directory = tempfile::tempdir().unwrap();
    let authority = Authority::new(directory.path(), "ca");
    let (cert, key) = authority.issue("server", &["127.0.0.1"]);
    let [cert, key] = [&cert, &key].map(|path| path.to_str().unwrap());
    let server = Server::with_args(&["--tls-cert", cert, "--tls-key", key]).await;
    let list_shims = |bundle: &Path| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_allot"));
        command.env_clear().env("SSL_CERT_FILE", bundle);
        command.args(["shims", "--server", &format!("https://{}", server.grpc)]).output().unwrap()
    };
    assert!(list_shims(&authority.file).status.success());
    let error = String::from_utf8(list_shims(&directory.path().join("none")).stderr).unwrap();
    assert!(error.contains("no certificate authorities") && error.contains("--ca"), "{error}");
}
