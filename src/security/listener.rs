//! A port that hands out connections once their TLS handshake is done.

use std::collections::HashMap;
use std::io;
use std::net::{Shutdown, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use socket2::{SockRef, Socket, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::Sleep;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_stream::Stream;
use tokio_util::either::Either;
use tokio_util::sync::{CancellationToken, DropGuard};
use x509_parser::extensions::GeneralName;

use super::identities::Proof;
use super::{Caller, Security};

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const HTTP2_PREFACE_BYTES: usize = 24;
const HANDSHAKES_AT_ONCE: usize = 4096;
const KEEP_ALIVE: Duration = Duration::from_secs(20);
/// After running out of file descriptors, say.
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    pub(super) security: Arc<Security>,
    pub(super) protocols: &'static [&'static str],
    handshakes: JoinSet<Option<Accepted>>,
}

impl Listener {
    pub(super) fn new(socket: TcpListener, security: Arc<Security>) -> io::Result<Self> {
        let address = socket.local_addr()?;
        Ok(Self { socket, address, security, protocols: &["h2"], handshakes: JoinSet::new() })
    }

    /// For tonic's `serve_with_incoming`.
    pub fn incoming(mut self) -> impl Stream<Item = io::Result<Accepted>> {
        let (connections, incoming) = tokio::sync::mpsc::channel(1);
        tokio::spawn(async move {
            while let Ok(room) = connections.reserve().await {
                tokio::select! {
                    connection = self.next() => {
                        let deadline = Box::pin(tokio::time::sleep(HANDSHAKE_TIME));
                        let preface = Some((HTTP2_PREFACE_BYTES, deadline));
                        room.send(Ok(Accepted { preface, ..connection }));
                    }
                    () = connections.closed() => {}
                }
            }
        });
        tokio_stream::wrappers::ReceiverStream::new(incoming)
    }

    pub(super) async fn next(&mut self) -> Accepted {
        loop {
            tokio::select! {
                Some(done) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = done {
                        return connection;
                    }
                }
                accepted = self.socket.accept(), if self.handshakes.len() < HANDSHAKES_AT_ONCE => {
                    match accepted {
                        Ok((socket, from)) => self.begin(socket, from),
                        Err(error) => {
                            tracing::warn!("cannot accept on {}: {error}", self.address);
                            tokio::time::sleep(ACCEPT_PAUSE).await;
                        }
                    }
                }
            }
        }
    }

    fn begin(&mut self, socket: TcpStream, from: SocketAddr) {
        let acceptor = self.security.tls.borrow().as_ref().map(|tls| {
            let mut config = tls.config.clone();
            config.alpn_protocols = self.protocols.iter().map(|&name| name.into()).collect();
            TlsAcceptor::from(Arc::new(config))
        });
        let handshake = Accepted::new(socket, from, acceptor, Arc::clone(&self.security));
        self.handshakes.spawn(async move {
            let outcome = tokio::time::timeout(HANDSHAKE_TIME, handshake).await;
            (outcome.map_err(io::Error::from).flatten())
                .inspect_err(|error| tracing::debug!(%from, "no TLS handshake: {error}"))
                .ok()
        });
    }
}

/// The other end of a connection.
#[derive(Clone)]
pub struct Peer {
    pub address: SocketAddr,
    /// The names in its certificate.
    pub(super) certificate: Arc<[Proof]>,
    /// Whom calls on this connection have been taken for.
    trusted: Arc<Mutex<HashMap<Proof, Caller>>>,
}

impl Peer {
    pub(super) fn remember(&self, proof: Proof, caller: &Caller) {
        let mut trusted = self.trusted.lock().unwrap_or_else(PoisonError::into_inner);
        trusted.entry(proof).or_insert_with(|| caller.clone());
    }

    /// A stream can last for days, so an identity that is withdrawn loses its connections.
    async fn hang_up_when_distrusted(self, socket: Socket, security: Arc<Security>) {
        let mut changes = security.identities.subscribe();
        let withdrawn = changes.wait_for(|identities| {
            let trusted = self.trusted.lock().unwrap_or_else(PoisonError::into_inner);
            let known = |proof| identities.as_ref().and_then(|all| all.caller(proof));
            trusted.iter().any(|(proof, caller)| known(proof) != Some(caller))
        });
        if withdrawn.await.is_ok() {
            tracing::info!(from = %self.address, "closed a connection whose identity has changed");
            socket.shutdown(Shutdown::Both).ok();
        }
    }
}

/// Its URI and DNS alternative names, and then its common name.
fn names(certificate: &CertificateDer) -> Option<Arc<[Proof]>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let alternatives = certificate.subject_alternative_name().ok()?;
    let alternatives = (alternatives.iter().flat_map(|names| &names.value.general_names))
        .filter_map(|name| match name {
            GeneralName::URI(name) | GeneralName::DNSName(name) => Some(*name),
            _ => None,
        });
    let common = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
    Some(alternatives.chain(common).map(|name| Proof::Certificate(name.into())).collect())
}

pub struct Accepted {
    stream: Either<Box<TlsStream<TcpStream>>, TcpStream>,
    pub(super) peer: Peer,
    /// HTTP/2's pings, which find a dead peer, begin only after the client's preface.
    preface: Option<(usize, Pin<Box<Sleep>>)>,
    _open: DropGuard,
}

impl Accepted {
    async fn new(
        socket: TcpStream,
        address: SocketAddr,
        acceptor: Option<TlsAcceptor>,
        security: Arc<Security>,
    ) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let probes = TcpKeepalive::new().with_time(KEEP_ALIVE).with_interval(KEEP_ALIVE / 4);
        SockRef::from(&socket).set_tcp_keepalive(&probes)?;
        let has_identities = security.identities.borrow().is_some();
        let handle = has_identities.then(|| SockRef::from(&socket).try_clone()).transpose()?;
        let (stream, certificate) = match acceptor {
            Some(acceptor) => {
                let stream = Box::new(acceptor.accept(socket).await?);
                let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
                let certificate = chain.first().and_then(names).unwrap_or_default();
                (Either::Left(stream), certificate)
            }
            None => (Either::Right(socket), Arc::default()),
        };
        let peer = Peer { address, certificate, trusted: Arc::default() };
        let closed = CancellationToken::new();
        if let Some(handle) = handle {
            let watch = peer.clone().hang_up_when_distrusted(handle, security);
            tokio::spawn(closed.clone().run_until_cancelled_owned(watch));
        }
        Ok(Self { stream, peer, preface: None, _open: closed.drop_guard() })
    }
}

impl tonic::transport::server::Connected for Accepted {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.peer.clone()
    }
}

impl AsyncRead for Accepted {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        if let Some((missing, deadline)) = &mut self.preface {
            *missing = missing.saturating_sub(buffer.filled().len() - before);
            if *missing == 0 {
                self.preface = None;
            } else if read.is_pending() && deadline.as_mut().poll(context).is_ready() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
        }
        read
    }
}

impl AsyncWrite for Accepted {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
