//! Callers' connections: how many, how slow, and which protocol.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::framing::Recorder;
use crate::headers::Caller;
use crate::refusal::Refusal;
use crate::relay::Relay;

/// How long a request's head may take, counting idle time before it. Longer than the minute for
/// which load balancers keep an idle connection.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
pub(crate) const HEAD_BYTES: u32 = 64 << 10;
const KEEPALIVE: Duration = Duration::from_secs(30);
/// A caller that acknowledges nothing, or reads nothing, for this long is given up.
const SILENCE: Duration = Duration::from_secs(120);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_STREAMS: u32 = 1000;

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

/// Every connection of one router, on whichever listener.
#[derive(Clone)]
pub(crate) struct Connections {
    open: TaskTracker,
    limit: usize,
    pub stop: CancellationToken,
}

impl Connections {
    pub fn new(limit: usize) -> Self {
        Self { open: TaskTracker::new(), limit, stop: CancellationToken::new() }
    }

    /// At the limit, new callers wait in the system's queue.
    pub async fn accept<F: Future<Output = ()> + Send + 'static>(
        self,
        listener: TcpListener,
        listening: CancellationToken,
        serve: impl Fn(TcpStream, IpAddr, CancellationToken) -> F,
    ) {
        let mut is_failing = false;
        let accept = async || match self.open.len() < self.limit {
            true => listener.accept().await,
            false => Err(io::Error::other(format!("the limit of {} is reached", self.limit))),
        };
        while let Some(accepted) = listening.run_until_cancelled(accept()).await {
            let was_failing = std::mem::replace(&mut is_failing, accepted.is_err());
            match accepted {
                Ok((stream, peer)) => {
                    // This fails only if the caller has gone already, which the first read shows.
                    _ = tune(&stream);
                    self.open.spawn(serve(
                        stream,
                        peer.ip().to_canonical(),
                        self.stop.child_token(),
                    ));
                }
                Err(error) => {
                    if !was_failing {
                        tracing::warn!("the router cannot take a connection: {error}");
                    }
                    sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }

    pub async fn close(&self, grace: Duration) {
        self.stop.cancel();
        self.open.close();
        _ = timeout(grace, self.open.wait()).await;
    }
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    let socket = SockRef::from(stream);
    socket.set_tcp_nodelay(true)?;
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(SILENCE))?;
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE))
}

pub(crate) async fn converse(
    relay: Arc<Relay>,
    stream: TcpStream,
    peer: IpAddr,
    stop: CancellationToken,
) {
    let tls = relay.settings.tls.as_ref().map(|tls| TlsAcceptor::from(tls.load_full()));
    let scheme = if tls.is_some() { "https" } else { "http" };
    let caller = Caller::new(peer, scheme, &relay.settings.trusted_proxies);
    if let Some(tls) = tls {
        return Box::pin(converse_securely(relay, tls, stream, caller, stop)).await;
    }
    match stop.run_until_cancelled(timeout(HEAD_TIMEOUT, starts_http2(&stream))).await {
        Some(Ok(Ok(true))) => Box::pin(http2(relay, stream, caller, stop)).await,
        Some(Ok(Ok(false))) => http1(&relay, stream, &caller, stop).await,
        _ => {}
    }
}

async fn converse_securely(
    relay: Arc<Relay>,
    tls: TlsAcceptor,
    stream: TcpStream,
    caller: Caller,
    stop: CancellationToken,
) {
    let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await else { return };
    match stream.get_ref().1.alpn_protocol() {
        Some(b"h2") => http2(relay, stream, caller, stop).await,
        _ => http1(&relay, stream, &caller, stop).await,
    }
}

async fn starts_http2(stream: &TcpStream) -> io::Result<bool> {
    const PREFACE: &[u8; 4] = b"PRI ";
    loop {
        let mut start = [0; PREFACE.len()];
        match stream.peek(&mut start).await? {
            read @ 1..4 if PREFACE.starts_with(&start[..read]) => {
                sleep(Duration::from_millis(50)).await
            }
            _ => return Ok(start == *PREFACE),
        }
    }
}

async fn http1(relay: &Relay, stream: impl Stream, caller: &Caller, stop: CancellationToken) {
    let ((stream, heads), tunnel) = (Recorder::new(stream), parking_lot::Mutex::new(None));
    let service = service_fn(|request| {
        let objection = heads.is_ambiguous(&request).then_some(Refusal::AmbiguousFraming);
        let tunnel = &tunnel;
        async move {
            let (response, upgrade) = relay.answer(request, caller, objection).await;
            upgrade.into_iter().for_each(|upgrade| *tunnel.lock() = Some(upgrade));
            Ok::<_, Infallible>(response)
        }
    });
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(HEAD_BYTES as usize);
    let mut connection =
        pin!(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        _ = connection.await;
    }
    // In this task, so that it counts as a connection.
    let upgrade = tunnel.lock().take();
    if let Some(upgrade) = upgrade {
        Box::pin(upgrade.run()).await;
    }
}

async fn http2(relay: Arc<Relay>, stream: impl Stream, caller: Caller, stop: CancellationToken) {
    let shared = Arc::new((relay, caller));
    let service = service_fn(|request| {
        let shared = shared.clone();
        async move { Ok::<_, Infallible>(shared.0.answer(request, &shared.1, None).await.0) }
    });
    let mut builder = http2::Builder::new(TokioExecutor::new());
    builder
        .timer(TokioTimer::new())
        .keep_alive_interval(KEEPALIVE * 2)
        .keep_alive_timeout(KEEPALIVE);
    builder.max_concurrent_streams(MAX_STREAMS).max_header_list_size(HEAD_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        _ = connection.await;
    }
}
