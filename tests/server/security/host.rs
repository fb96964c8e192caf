//! Without identities, only a request for a loopback host is answered.

use super::*;

async fn get(server: &Server, path: &str, host: &str) -> (u16, String) {
    let mut socket = tokio::net::TcpStream::connect(&server.http).await.unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nhost: {host}\r\nconnection: close\r\n\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut response = String::new();
    soon("a response", socket.read_to_string(&mut response)).await.unwrap();
    (response.split(' ').nth(1).unwrap().parse().unwrap(), response)
}

#[tokio::test]
async fn only_a_loopback_host_is_answered() {
    let server = Server::start().await;
    for host in [
        "localhost",
        "LocalHost:8080",
        "localhost.:1",
        "allot.localhost:9080",
        "127.0.0.1:9080",
        "127.1.2.3",
        "[::1]:9080",
        "[::ffff:127.0.0.1]",
    ] {
        assert_eq!(get(&server, "/ws/v1/clusters", host).await.0, 200, "{host}");
    }
    let others = [
        "site.example:9080",
        "localhost.site.example",
        "127.0.0.1.site.example",
        "notlocalhost",
        "0.0.0.0:9080",
        "",
    ];
    let paths = ["/ws/v1/clusters", "/metrics", "/", "/unknown"];
    for (host, path) in others.iter().flat_map(|host| paths.map(|path| (host, path))) {
        let (status, text) = get(&server, path, host).await;
        assert!(status == 403 && text.contains("--identities or --insecure"), "{host}: {text}");
    }
    let denied = [("reason", "permission_denied")];
    let refusals = server.scrape().await.sum("allot_refused_callers_total", &denied);
    assert_eq!(refusals, Some((others.len() * paths.len()) as f64));
}

#[tokio::test]
async fn insecure_or_identities_allow_any_host() {
    let server = Server::with_args(&["--insecure"]).await;
    assert_eq!(get(&server, "/ws/v1/clusters", "allot.example").await.0, 200);

    // These requests are for the host `allot`.
    let secure = Secure::start().await;
    assert_eq!(secure.https(&secure.token("reader"), "GET /ws/v1/clusters").await.0, 200);
}
