//! Roles and TLS, toward the router and from it to its members.

use allot_harness::router::{QUICK, Router, folder, member, members};
use allot_harness::*;

const ROLES: [&str; 4] = ["shim", "reader", "submitter", "admin"];

fn token(role: &str) -> String {
    format!("the-token-of-the-{role}")
}

fn write_identities(folder: &std::path::Path) {
    let mut text = "identities:\n".to_owned();
    for role in ROLES {
        let id = if role == "shim" { ", rmID: rm" } else { "" };
        text += &format!("- {{name: {role}, role: {role}, tokenFile: {role}.token{id}}}\n");
        std::fs::write(folder.join(format!("{role}.token")), token(role)).unwrap();
    }
    std::fs::write(folder.join("identities.yaml"), text).unwrap();
}

#[tokio::test]
async fn each_call_and_route_needs_its_role() {
    let (a, _) = member("127.0.0.1:0", "vcore=1").await;
    let folder = folder(&(members(&[("a", &a)]) + QUICK));
    write_identities(folder.path());
    let router = Router::start(&folder, &["--identities", "identities.yaml"]).await;
    let calls = [
        ("reader", "members", "/v1/weights", ""),
        ("reader", "members", "/metrics", ""),
        ("submitter", "route app -q ml", "/v1/route", r#"{"application": "app"}"#),
        ("admin", "members undrain a", "/v1/drain", r#"{"member": "a", "undo": true}"#),
    ];
    for (least, line, path, body) in calls {
        assert!(router.run(line).await.unwrap_err().contains("needs a token"));
        assert_eq!(router.fetch(path, &[], body).await.0, 401);
        let mut is_allowed = false;
        for role in ROLES {
            is_allowed |= role == least;
            let ran = router.run(&format!("{line} --token-file {role}.token")).await;
            assert_eq!(ran.map_err(|e| e.contains("may not")).err(), (!is_allowed).then_some(true));
            let bearer = format!("Bearer {}", token(role));
            let (status, _) = router.fetch(path, &[("authorization", &bearer)], body).await;
            assert_eq!(status, if is_allowed { 200 } else { 403 }, "{role} {path}");
        }
    }
    assert_eq!(router.fetch("/readyz", &[], "").await.0, 200);
}

#[tokio::test]
async fn tls_and_tokens_work_on_both_sides_of_the_router() {
    let folder = folder("");
    let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
    write_identities(folder.path());
    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(path("cert.pem"), certified.cert.pem()).unwrap();
    std::fs::write(path("key.pem"), certified.signing_key.serialize_pem()).unwrap();
    let (cert, key, identities) = (path("cert.pem"), path("key.pem"), path("identities.yaml"));
    let secure = ["--tls-cert", &cert, "--tls-key", &key, "--identities", &identities];

    let server = Process::spawn(serve_command().args(["--log-format", "json"]).args(secure));
    let line: serde_json::Value =
        serde_json::from_str(&server.log.containing("\"listening\"").await).unwrap();
    let url = format!("https://{}", line["grpc"].as_str().unwrap());
    let credentials = allot::security::Credentials {
        ca: Some(cert.clone().into()),
        token_file: Some(path("shim.token").into()),
        ..Default::default()
    };
    let mut shim =
        si::scheduler_client::SchedulerClient::new(credentials.connect_lazily(&url).unwrap());
    let registration = si::RegisterResourceManagerRequest { rm_id: "rm".into(), ..<_>::default() };
    shim.register_resource_manager(registration).await.unwrap();

    let config = format!(
        "members:
- {{name: good, server: '{url}', credentials: {{ca: cert.pem, tokenFile: reader.token}}}}
- {{name: nameless, server: '{url}', credentials: {{ca: cert.pem}}}}
- {{name: untrusted, server: '{url}', credentials: {{ca: cert.pem, serverName: other}}}}
{QUICK}"
    );
    std::fs::write(path("federation.yaml"), config).unwrap();
    let router = Router::start(&folder, &secure).await;
    router.run("members --token-file reader.token").await.unwrap_err();
    let table = router.run("members --ca cert.pem --token-file reader.token").await.unwrap();
    let rows: Vec<_> = table.lines().collect();
    assert!(rows[1].contains(" up ") && rows[2].contains("needs a token"), "{table}");
    assert!(rows[3].contains("it is down: invalid peer certificate"), "{table}");
}

#[tokio::test]
async fn a_page_of_another_site_cannot_drain_a_member() {
    let (a, _) = member("127.0.0.1:0", "vcore=1").await;
    let folder = folder(&(members(&[("a", &a)]) + QUICK));
    let router = Router::start(&folder, &[]).await;
    let drain = async |host| {
        let headers = [("host", host), ("content-type", "application/json")];
        router.fetch("/v1/drain", &headers, r#"{"member": "a"}"#).await.0
    };
    assert_eq!(drain("site.example:9080").await, 403);
    assert_eq!(router.members().await[0].state, "up");
    assert_eq!(drain("localhost:9080").await, 200);
}
