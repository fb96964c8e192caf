//! Which addresses and names mean this machine alone.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use http::uri::Authority;

/// What `HOST:PORT` may be bound as, in order of preference. Without a host it is every
/// address: IPv6's, which takes IPv4 too, or IPv4's on a system that has no IPv6.
pub async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    match address.strip_prefix(':').and_then(|port| port.parse().ok()) {
        Some(port) => {
            Ok(vec![(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()])
        }
        None => Ok(tokio::net::lookup_host(address).await?.collect()),
    }
}

/// `host` is as in a URL. No name is looked up, since whoever owns it decides the answer.
pub fn is_loopback(host: &str) -> bool {
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || ip.is_ok_and(|ip| ip.to_canonical().is_loopback())
}

/// Whether a `Host` header names loopback. Browsers also keep every name under `localhost` there.
pub fn names_loopback(header: &[u8]) -> bool {
    Authority::try_from(header).is_ok_and(|authority| {
        let host = authority.host().trim_end_matches('.').to_ascii_lowercase();
        is_loopback(&host) || host.ends_with(".localhost")
    })
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_port_alone_is_every_address_of_both_families() {
        let sockets = super::resolve(":9080").await.unwrap();
        assert_eq!(sockets, ["[::]:9080".parse().unwrap(), "0.0.0.0:9080".parse().unwrap()]);
    }
}
