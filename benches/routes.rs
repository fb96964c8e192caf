//! Routes a second through `allot federate`: 100 members, concurrent gRPC clients, and a new
//! home in the embedded store for each route. Run it with `cargo bench --bench routes`.

#[allow(dead_code, unused_imports)]
#[path = "../tests/server/harness/mod.rs"]
mod harness;
#[allow(dead_code)]
#[path = "../tests/federation/support.rs"]
mod support;

use std::time::{Duration, Instant};

use admin::federation_client::FederationClient;
use harness::*;
use support::Router;
use tokio::task::JoinSet;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const MEMBERS: usize = 100;
const QUEUES: usize = 20;
const CONNECTIONS: usize = 8;
const CLIENTS: usize = 1024;
const ROUTES_PER_CLIENT: usize = 200;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    // One server stands for all: each member is a shim of it, and is polled by itself.
    let server = Server::start().await;
    let leaves: Vec<_> = (0..QUEUES).map(|queue| format!("{{name: q{queue}}}")).collect();
    let config = queues(&Vec::from_iter(leaves.iter().map(String::as_str)));
    let (mut members, mut streams) = ("members:\n".to_owned(), Vec::new());
    for member in 0..MEMBERS {
        let shim = server.shim(&format!("rm-{member}"), &config).await;
        let nodes = (0..20 + member).map(|n| node(&format!("n{n}"), "vcore=64,memory=256Gi"));
        assert_eq!(shim.nodes(nodes).await.rejected, []);
        streams.push(shim.allocation_stream().await.attached().await);
        members += &format!(
            "- {{name: m{member}, server: 'http://{}', shim: {}}}\n",
            server.grpc, shim.id
        );
    }

    println!("| Policy | Homes | Routes a second | P50 (ms) | P99 (ms) |\n|---|---|---|---|---|");
    for policy in ["headroom", "load"] {
        let folder = support::folder(&format!("{members}policy: {policy}"));
        let router = Router::start(&folder, &["--data-dir", "."]).await;
        router.until_states(&["up"; MEMBERS]).await;
        for (homes, kept) in [("new", false), ("kept", true)] {
            let started = Instant::now();
            let mut times = route_all(&router.grpc, kept).await;
            let rate = times.len() as f64 / started.elapsed().as_secs_f64();
            times.sort();
            let [p50, p99] = [50, 99].map(|p| times[times.len() * p / 100].as_secs_f64() * 1e3);
            println!("| `{policy}` | {homes} | {rate:.0} | {p50:.0} | {p99:.0} |");
        }
    }
}

/// Each client has one call under way at a time. Gives the time of every call.
async fn route_all(address: &str, kept: bool) -> Vec<Duration> {
    let mut channels = Vec::new();
    for _ in 0..CONNECTIONS {
        channels.push(connect(address).await);
    }
    let mut clients = JoinSet::new();
    for client in 0..CLIENTS {
        let mut router = FederationClient::new(channels[client % CONNECTIONS].clone());
        let mut random = fastrand::Rng::with_seed(client as u64);
        clients.spawn(async move {
            let mut times = Vec::new();
            for _ in 0..ROUTES_PER_CLIENT {
                let cores = random.i64(1..=16);
                let request = admin::RouteRequest {
                    // Scattered ids are the worst case for the store's tree.
                    application: format!("job-{:016x}", random.u64(..)),
                    queue: format!("root.q{}", random.usize(..QUEUES)),
                    user: "user".into(),
                    minimum: [("vcore".into(), cores * 1000), ("memory".into(), cores << 31)]
                        .into(),
                    pods: 1,
                    ..Default::default()
                };
                let asked = Instant::now();
                assert_eq!(router.route(request).await.unwrap().get_ref().kept, kept);
                times.push(asked.elapsed());
            }
            times
        });
    }
    clients.join_all().await.concat()
}
