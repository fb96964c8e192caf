//! Routes a second through `allot federate`: 100 members, concurrent gRPC clients, and a new
//! home in the embedded store for each route. Run it with `cargo bench --bench routes`.

use std::time::{Duration, Instant};

use allot_harness::router::Router;
use allot_harness::*;
use prost::Message;
use prost::bytes::{BufMut, Bytes};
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

    println!(
        "| Policy | Homes | Routes a second | P50 (ms) | P99 (ms) | Router CPU (µs a route) |\n|---|---|---|---|---|---|"
    );
    for policy in ["headroom", "load"] {
        let folder = router::folder(&format!("{members}policy: {policy}"));
        let router = Router::start(&folder, &[]).await;
        router.until_states(&["up"; MEMBERS]).await;
        for (homes, kept) in [("new", false), ("kept", true)] {
            let (started, cpu_before) = (Instant::now(), cpu_time(&router));
            let mut times = route_all(&router.grpc, kept).await;
            let rate = times.len() as f64 / started.elapsed().as_secs_f64();
            let cpu = (cpu_time(&router) - cpu_before).as_secs_f64() * 1e6 / times.len() as f64;
            times.sort();
            let [p50, p99] = [50, 99].map(|p| times[times.len() * p / 100].as_secs_f64() * 1e3);
            println!("| `{policy}` | {homes} | {rate:.0} | {p50:.0} | {p99:.0} | {cpu:.0} |");
        }
    }
}

/// Each client has one call under way at a time. Gives the time of every call.
async fn route_all(address: &str, kept: bool) -> Vec<Duration> {
    let mut channels = Vec::new();
    for _ in 0..CONNECTIONS {
        let socket = tokio::net::TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let (channel, connection) = h2::client::handshake(socket).await.unwrap();
        tokio::spawn(connection);
        channels.push(channel);
    }
    let uri: http::Uri = format!("http://{address}/allot.v1.Federation/Route").parse().unwrap();
    let mut clients = JoinSet::new();
    for client in 0..CLIENTS {
        let (mut channel, uri) = (channels[client % CONNECTIONS].clone(), uri.clone());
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
                assert_eq!(call(&mut channel, &uri, &request).await.kept, kept);
                times.push(asked.elapsed());
            }
            times
        });
    }
    clients.join_all().await.concat()
}

/// A unary gRPC call on bare HTTP/2. A generated client would take as much CPU as the router.
async fn call(
    channel: &mut h2::client::SendRequest<Bytes>,
    uri: &http::Uri,
    request: &admin::RouteRequest,
) -> admin::RouteResponse {
    const FRAME_HEAD: usize = 5;
    let mut frame = Vec::with_capacity(FRAME_HEAD + request.encoded_len());
    frame.put_u8(0);
    frame.put_u32(request.encoded_len() as u32);
    request.encode(&mut frame).unwrap();
    let head = http::Request::post(uri)
        .header("content-type", "application/grpc")
        .header("te", "trailers");
    std::future::poll_fn(|context| channel.poll_ready(context)).await.unwrap();
    let (response, mut body) = channel.send_request(head.body(()).unwrap(), false).unwrap();
    body.send_data(frame.into(), true).unwrap();

    let (head, mut body) = response.await.unwrap().into_parts();
    let mut frame = Vec::new();
    while let Some(data) = body.data().await.transpose().unwrap() {
        body.flow_control().release_capacity(data.len()).unwrap();
        frame.extend_from_slice(&data);
    }
    let trailers = body.trailers().await.unwrap().unwrap_or(head.headers);
    assert_eq!(trailers["grpc-status"], "0", "{trailers:?}");
    admin::RouteResponse::decode(&frame[FRAME_HEAD..]).unwrap()
}

/// In user and system mode, which Linux counts in hundredths of a second.
fn cpu_time(router: &Router) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", router.process.id())).unwrap();
    let ticks = stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<u64>().unwrap());
    Duration::from_millis(10 * ticks.sum::<u64>())
}
