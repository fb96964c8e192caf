//! Flags, logs, signals, the demo, and the standard services.

use allot_harness::*;
use rustix::process::Signal;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

#[tokio::test]
async fn a_port_in_use_is_a_one_line_error() {
    let server = Server::start().await;
    for (flag, address) in [("--listen", &server.grpc), ("--http", &server.http)] {
        let error = error_line(&[flag, address]);
        assert!(
            error.starts_with(&format!("error: cannot listen on {address} ({flag})")),
            "{error}"
        );
    }
}

#[test]
fn a_missing_configuration_is_a_one_line_error() {
    assert!(error_line(&["--config", "no-such-queues.yaml"]).contains("no-such-queues.yaml"));
}

#[tokio::test]
async fn the_text_log_gives_the_bound_addresses() {
    let process = Process::spawn(&mut serve_command());
    let line = process.log.containing("listening").await;
    assert!(line.contains(" grpc=127.0.0.1:") && line.contains(" http=127.0.0.1:"), "{line}");
}

#[tokio::test]
async fn sigterm_flushes_and_exits_with_zero() {
    let mut server = Server::start().await;
    let shim = server.cluster("pods=3000").await;
    let stream = shim.allocation_stream().await;
    // More than the client's window, so that some are still in the server.
    stream.send(asking((0..3000).map(|index| ask("app", &format!("{index:0>1000}"), "pods=1"))));
    let all_placed = async || server.queue("rm", "root").await.unwrap().allocations == 3000;
    until("all are placed", all_placed).await;

    server.process.signal(Signal::TERM);
    let (reply, code) = stream.end().await;
    assert_eq!((reply.new.len(), code), (3000, Code::Unavailable));
    assert!(server.process.exit().await.success());
}

#[tokio::test]
async fn sighup_without_a_file_does_no_harm() {
    let server = Server::start().await;
    server.process.signal(Signal::HUP);
    server.process.log.containing("no --config file").await;
    assert_eq!(server.get("/healthz").await, "ok\n");
    assert_eq!(server.get("/readyz").await, "ok\n");
}

#[tokio::test]
async fn the_demo_allocates_and_explains() {
    let mut server = Server::with_args(&["--demo"]).await;
    for text in
        ["allocated shop-", "allocated report-", "gang      train-", "allocated train-", "waiting"]
    {
        server.process.output.containing(text).await;
    }
    server.process.output.containing("preempted ").await;
    server.process.signal(Signal::INT);
    assert!(server.process.exit().await.success());
}

#[tokio::test]
async fn health_reports_every_service() {
    let server = Server::start().await;
    for service in ["", "si.v1.Scheduler", "allot.v1.Admin"] {
        let request = HealthCheckRequest { service: service.into() };
        let reply = HealthClient::new(server.channel.clone()).check(request).await.unwrap();
        assert_eq!(reply.into_inner().status(), ServingStatus::Serving);
    }
}

macro_rules! reflection_lists_the_services {
    ($test:ident, $version:ident) => {
        #[tokio::test]
        async fn $test() {
            use tonic_reflection::pb::$version as pb;
            let server = Server::start().await;
            let list = pb::server_reflection_request::MessageRequest::ListServices(String::new());
            let request =
                pb::ServerReflectionRequest { host: String::new(), message_request: Some(list) };
            let mut client =
                pb::server_reflection_client::ServerReflectionClient::new(server.channel.clone());
            let replies = client.server_reflection_info(tokio_stream::once(request)).await.unwrap();
            let listed = format!("{:?}", replies.into_inner().message().await.unwrap());
            for service in ["si.v1.Scheduler", "allot.v1.Admin", "grpc.health.v1.Health"] {
                assert!(listed.contains(service), "{listed}");
            }
        }
    };
}
reflection_lists_the_services!(reflection_v1_lists_the_services, v1);
reflection_lists_the_services!(reflection_v1alpha_lists_the_services, v1alpha);
