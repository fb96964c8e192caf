//! The client and the election, against a real etcd.

use std::time::Duration;

use allot::etcd::{Compare, Election, Etcd, RequestOp, Term, TxnRequest, prefix_end};
use allot::security::Credentials;
use allot_harness::rig::*;
use allot_harness::*;
use tonic::Status;
use tonic::transport::server::TcpIncoming;

fn when(compare: Compare, write: RequestOp) -> TxnRequest {
    TxnRequest { compare: vec![compare], success: vec![write], failure: vec![RequestOp::get("k")] }
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn reads_writes_and_compares() {
    let server = EtcdServer::start().await;
    let etcd = &server.client;
    let first = etcd.txn(when(Compare::absent("k"), RequestOp::put("k", "1"))).await.unwrap();
    let second = etcd.txn(when(Compare::absent("k"), RequestOp::put("k", "2"))).await.unwrap();
    assert!(first.succeeded && !second.succeeded);
    assert_eq!(second.into_found().next().unwrap().value, b"1");
    for (compare, holds) in [
        (Compare::modified_at("k", first.revision()), true),
        (Compare::modified_at("k", first.revision()), false),
        (Compare::holds("k", "1"), false),
        (Compare::holds("k", "3"), true),
    ] {
        let answer = etcd.txn(when(compare, RequestOp::put("k", "3"))).await.unwrap();
        assert_eq!(answer.succeeded, holds);
    }

    for batch in 0..21 {
        let puts = (0..100).map(|n| RequestOp::put(format!("many/{batch:02}{n:02}"), ""));
        etcd.txn(TxnRequest { success: puts.collect(), ..Default::default() }).await.unwrap();
    }
    etcd.put("many0", "just outside").await.unwrap();
    let keys = etcd.list("many/").await.unwrap().into_iter().map(|found| found.key);
    assert!(keys.eq((0..2100).map(|n| format!("many/{n:04}").into_bytes())));
    assert_eq!(etcd.delete_range("many/", prefix_end(b"many/")).await.unwrap(), 2100);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn calls_move_on_but_a_write_that_was_sent_is_not_repeated() {
    let server = EtcdServer::start().await;
    let (_port, dead) = reserved_port();
    let silent = Link::to(&server.address).await;
    silent.silence(true);
    let through = |first: &str| {
        let etcd = Etcd::new(&[first.into(), server.address.clone()], &Credentials::default());
        etcd.unwrap().with_call_time(Duration::from_secs(3))
    };
    through(&dead).put("k", "1").await.unwrap();
    assert!(through(&silent.address).put("k", "2").await.unwrap_err().uncertain);
    assert_eq!(through(&silent.address).get("k").await.unwrap().unwrap().value, b"1");
}

/// The address of a gRPC server that answers every call with `code`.
fn refusing(code: Code) -> String {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = incoming.local_addr().unwrap().to_string();
    let refuse = async move || Status::new(code, "not here").into_http::<axum::body::Body>();
    let routes = axum::Router::new().fallback(refuse).into();
    let server = tonic::transport::Server::builder().add_routes(routes);
    tokio::spawn(server.serve_with_incoming(incoming));
    address
}

/// A learner of etcd 3.6 answers `FAILED_PRECONDITION`.
#[tokio::test]
#[ignore = "needs etcd"]
async fn an_endpoint_that_cannot_serve_is_passed_over() {
    let voter = EtcdServer::start().await;
    let through = |code| Etcd::new(&[refusing(code), voter.address.clone()], &<_>::default());
    let unserved = [
        Code::FailedPrecondition,
        Code::Unimplemented,
        Code::PermissionDenied,
        Code::Unauthenticated,
    ];
    for code in unserved {
        through(code).unwrap().put("k", code.to_string()).await.unwrap();
        let found = through(code).unwrap().get("k").await.unwrap().unwrap();
        assert_eq!(found.value, code.to_string().as_bytes());
    }
    let full = through(Code::ResourceExhausted).unwrap().put("k", "").await.unwrap_err();
    assert!(!full.uncertain);

    let endpoints = format!("{},{}", refusing(Code::FailedPrecondition), voter.address);
    let server = Server::with_args(&["--etcd", &endpoints]).await;
    until("it leads", async || leads(&server).await).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn only_the_present_term_can_write() {
    let server = EtcdServer::start().await;
    let etcd = &server.client;
    let (prefix, lease) = ("/test".to_owned(), Duration::from_secs(10));
    let election = Election { etcd: etcd.clone(), prefix, lease, candidate: "a".into() };
    let writes = async |term: &Term| {
        etcd.txn(when(term.fence(), RequestOp::put("k", ""))).await.unwrap().succeeded
    };
    // As a leader whose clock ran years ahead would leave it.
    etcd.put("/test/epoch", "8000000000000000").await.unwrap();
    let first = soon("a term", election.campaign()).await;
    assert!(first.epochs.start == 8_000_000_000_000_000 && writes(&first).await);

    etcd.delete_range("/test/leader", "").await.unwrap();
    let second = soon("the next term", election.campaign()).await;
    assert!(!writes(&first).await && writes(&second).await);
    assert!(second.epochs.start >= first.epochs.end);
    soon("the first term's end", first.ended()).await;
    assert!(!first.is_current());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_server_reaches_etcd_over_mutual_tls() {
    let directory = tempfile::tempdir().unwrap();
    let authority = Authority::new(directory.path(), "ca");
    let (etcd_cert, etcd_key) = authority.issue("etcd", &["127.0.0.1"]);
    let (cert, key) = authority.issue("allot", &[]);
    let flag = |name: &str, path: &std::path::Path| format!("--{name}={}", path.display());
    let etcd_flags = [
        flag("cert-file", &etcd_cert),
        flag("key-file", &etcd_key),
        flag("trusted-ca-file", &authority.file),
        "--client-cert-auth".into(),
    ];
    let flags =
        [flag("etcd-ca", &authority.file), flag("etcd-cert", &cert), flag("etcd-key", &key)];
    let (ca, cert, key) = (Some(authority.file), Some(cert), Some(key));
    let credentials = Credentials { ca, cert, key, ..Default::default() };
    let etcd = EtcdServer::with("https", &etcd_flags, &credentials).await;

    let refused = Server::with_args(&["--etcd", &etcd.address, &flags[0]]).await;
    refused.process.log.containing("cannot stand for election").await;
    let server =
        Server::with_args(&["--etcd", &etcd.address, &flags[0], &flags[1], &flags[2]]).await;
    until("it leads", async || leads(&server).await).await;
}
