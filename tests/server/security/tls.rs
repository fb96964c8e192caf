//! Certificates, their rotation, and what a client says when they are wrong.

use allot::cli::connect::connect;

use super::*;

async fn complaint(address: &str, credentials: &Credentials) -> String {
    let error = connect(&[address.into()], credentials).await.err().unwrap();
    let line = format!("{error:#}");
    assert_eq!(line.lines().count(), 1, "{line}");
    line
}

#[tokio::test]
async fn any_name_in_a_certificate_can_be_an_identity() {
    let secure = Secure::start().await;
    let identities = "identities:
      - {name: a, role: reader, certificate: 'spiffe://cluster/ops'}
      - {name: b, role: reader, certificate: ops.example.com}";
    replace_file(&secure.file("identities.yaml"), identities);
    secure.server.process.log.containing("reloaded the identities").await;
    for (name, known) in
        [("spiffe://cluster/ops", true), ("ops.example.com", true), ("*.example.com", false)]
    {
        let credentials = secure.holding(secure.authority.issue("client", &["first", name]));
        assert_eq!(secure.admits(&credentials).await, known, "{name}");
    }
}

#[tokio::test]
async fn foreign_and_expired_certificates_are_refused() {
    let secure = Secure::start().await;
    let foreign = Authority::new(secure.directory.path(), "foreign");
    assert!(!secure.admits(&secure.holding(foreign.issue("admin", &[]))).await);
    assert!(
        !secure.admits(&secure.holding(secure.authority.issue_until("admin", &[], 2001))).await
    );
    assert!(secure.admits(&secure.certificate("admin")).await);
}

#[tokio::test]
async fn rotation_reaches_both_ports_and_keeps_open_connections() {
    const EXPIRY: &str = "allot_tls_certificate_expiry_timestamp_seconds";
    let mut secure = Secure::start().await;
    let old_client = secure.certificate("reader");
    let mut open = AdminClient::new(secure.connect(&old_client));
    open.list_shims(admin::ListShimsRequest {}).await.unwrap();

    secure.authority = Authority::new(secure.directory.path(), "next");
    secure.authority.issue_until("server", &["127.0.0.1"], 2100);
    replace_file(
        &secure.file("clients.crt"),
        &std::fs::read_to_string(&secure.authority.file).unwrap(),
    );
    let new_client = secure.certificate("admin");
    until("the new ones work", async || secure.admits(&new_client).await).await;
    assert_eq!(secure.https(&new_client, "GET /metrics").await.0, 200);
    until("it is reported", async || secure.metric(EXPIRY).await == 4_102_444_800.0).await;
    assert!(!secure.admits(&Credentials { ca: new_client.ca, ..old_client }).await);
    open.list_shims(admin::ListShimsRequest {}).await.unwrap();
}

#[tokio::test]
async fn a_bad_file_leaves_the_old_one_in_force() {
    let secure = Secure::start().await;
    let valid = async || secure.metric("allot_security_files_valid").await == 1.0;
    let other_key = std::fs::read_to_string(secure.authority.issue("other", &[]).1).unwrap();
    for (name, bad) in [("server.key", &*other_key), ("identities.yaml", "secret-token: [")] {
        let good = std::fs::read_to_string(secure.file(name)).unwrap();
        replace_file(&secure.file(name), bad);
        until("it is refused", async || !valid().await).await;
        assert!(secure.server.process.log.containing(name).await.contains("kept the old"));
        replace_file(&secure.file(name), &good);
        until("it is mended", valid).await;
    }
    let log = secure.server.process.log.text();
    assert!(!log.contains("secret-token") && !log.contains(other_key.lines().nth(1).unwrap()));
}

#[tokio::test]
async fn silent_connections_hold_up_nobody() {
    let secure = Secure::start().await;
    let mut silent = Vec::new();
    for address in [&secure.server.grpc, &secure.server.http].repeat(50) {
        silent.push(tokio::net::TcpStream::connect(address).await.unwrap());
    }
    assert!(secure.admits(&secure.token("reader")).await);
    assert_eq!(secure.https(&secure.nobody(), "GET /healthz").await.0, 200);
    assert_eq!(soon("it is closed", silent[0].read(&mut [0])).await.unwrap(), 0);
}

#[tokio::test]
async fn a_client_says_what_to_change() {
    let (secure, plain) = (Secure::start().await, Server::start().await);
    let foreign = Authority::new(secure.directory.path(), "foreign");
    let other_ca = Credentials { ca: Some(foreign.file.clone()), ..Default::default() };
    let other_name = Credentials { server_name: Some("other".into()), ..secure.nobody() };
    // Bound, so that nobody else has the port, but not listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let closed_address = closed.local_addr().unwrap().to_string();
    for (address, credentials, advice) in [
        (&closed_address, Credentials::default(), "start one with `allot serve`"),
        (&secure.server.grpc, Credentials::default(), "If it uses TLS, check --ca"),
        (&secure.server.grpc, other_ca, "check --ca and --server-name"),
        (&secure.server.grpc, other_name, "check --ca and --server-name"),
        (&secure.server.grpc, secure.holding(foreign.issue("admin", &[])), "--cert"),
        (&secure.server.grpc, secure.token("missing"), "missing.token"),
        (&plain.grpc, secure.nobody(), "TLS"),
        (&plain.http, Credentials::default(), "is that the gRPC port?"),
    ] {
        let line = complaint(address, &credentials).await;
        assert!(line.contains(advice), "{line}");
    }
    connect(&[closed_address, plain.grpc.clone()], &Credentials::default()).await.unwrap();
}

/// Nothing is called, so nothing connects.
#[tokio::test]
async fn a_client_refuses_addresses_that_would_expose_a_secret() {
    let credentials = Credentials { token_file: Some("unread".into()), ..Default::default() };
    for (address, cause) in [
        ("allot.invalid:9081", "unencrypted"),
        ("https://user:secret@allot.invalid", "password"),
        ("allot.invalid", "HOST:PORT"),
    ] {
        let error = credentials.connect_lazily(address).err().unwrap().to_string();
        assert!(error.contains(cause) && !error.contains("secret"), "{error}");
    }
}
