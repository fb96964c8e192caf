//! Every metric, label and label value that `deploy/` names is one that a real server gives.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use allot_harness::*;
use regex::Regex;

use crate::{QUEUES, busy_cluster, open_shim};

const FILES: [&str; 2] = [
    include_str!("../../deploy/grafana/allot.json"),
    include_str!("../../deploy/prometheus/alerts.yaml"),
];

/// Some series exist only with TLS or a `--config` file.
async fn scrape_with_files() -> String {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    };
    let issued = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let (cert, key) =
        (write("cert", &issued.cert.pem()), write("key", &issued.signing_key.serialize_pem()));
    let config = write("queues.yaml", QUEUES);
    let server =
        Server::with_args(&["--tls-cert", &cert, "--tls-key", &key, "--config", &config]).await;

    let mut roots = rustls::RootCertStore::empty();
    roots.add(issued.cert.der().clone()).unwrap();
    let provider = allot::security::crypto();
    let tls = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let client =
        rustls::ClientConnection::new(Arc::new(tls), "localhost".try_into().unwrap()).unwrap();
    let mut stream = rustls::StreamOwned::new(client, TcpStream::connect(&server.http).unwrap());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

/// A queue has a series for what it releases only while it waits for the shim.
async fn scrape_during_a_release() -> String {
    let server = Server::start().await;
    let shim = open_shim(&server, "rm").await.with_cluster("vcore=1").await;
    let brief = si::AddApplicationRequest {
        max_run_time_milli_seconds: 1,
        ..application("brief", "root.default")
    };
    shim.submit([brief]).await;
    let mut stream = shim.allocation_stream().await;
    stream.send(asking([ask("brief", "k", "vcore=1")]));
    stream.until(|all| !all.released.is_empty()).await;
    server.scrape().await.0
}

fn source_below(path: &Path) -> String {
    match path.read_dir() {
        Ok(entries) => entries.map(|entry| source_below(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path).unwrap(),
    }
}

#[tokio::test]
async fn every_series_that_the_dashboard_and_the_alerts_name_exists() {
    let busy = busy_cluster(&[]).await.0.scrape().await.0;
    let all = [busy, scrape_with_files().await, scrape_during_a_release().await].join("\n");
    let shim_source =
        source_below(&Path::new(env!("CARGO_MANIFEST_DIR")).join("shim-examples/kubernetes/src"));
    let selector = Regex::new(r"\b(allot_\w+)(\{[^}]*\})?").unwrap();
    let matcher = Regex::new(r#"(\w+)=~?\\?"([^"\\]*)"#).unwrap();
    for file in FILES {
        assert!(selector.find_iter(file).count() > 10);
        for found in selector.captures_iter(file) {
            if found[1].starts_with("allot_kubernetes_") {
                // Its counters of faults appear only with the fault, so its source is searched.
                let name = format!("\"{}\"", found[1].trim_end_matches("_bucket"));
                assert!(shim_source.contains(&name), "the Kubernetes shim has no {name}");
                continue;
            }
            // A variable's value is not known, so its label alone must be there.
            let labels = matcher.captures_iter(found.get(2).map_or("", |labels| labels.as_str()));
            let wanted: Vec<_> = labels
                .map(|it| it.extract().1)
                .map(|[key, value]| {
                    if value.starts_with('$') {
                        format!("{key}=\"")
                    } else {
                        format!("{key}=\"{value}\"")
                    }
                })
                .collect();
            let mut series =
                all.lines().filter(|line| line.split(['{', ' ']).next() == Some(&found[1]));
            assert!(
                series.any(|line| wanted.iter().all(|label| line.contains(label))),
                "no {}",
                &found[0]
            );
        }
    }
}

#[test]
fn the_manual_says_what_to_do_about_each_alert() {
    let names = |pattern: &str, text: &'static str| -> Vec<_> {
        Regex::new(pattern).unwrap().captures_iter(text).map(|it| it[1].to_owned()).collect()
    };
    let alerts = names(r"- alert: (\w+)", FILES[1]);
    assert!(!alerts.is_empty());
    assert_eq!(names(r"(?m)^\| `(\w+)`", include_str!("../../docs/operations.md")), alerts);
}
