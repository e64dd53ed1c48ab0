//! The xDS listener.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use waypost_registry::Registry;

use crate::tls;

/// For the client's first bytes, and again for a TLS handshake.
const GREETING: Duration = Duration::from_secs(10);

/// At `max_connections`, new clients wait in the system's queue.
pub async fn serve(
    registry: Registry,
    listener: TcpListener,
    tls: Option<tls::Current>,
    max_connections: usize,
) {
    let room = Arc::new(Semaphore::new(max_connections));
    while let Ok(place) = room.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let tls = tls.as_ref().map(|tls| TlsAcceptor::from(tls.load_full()));
                let conversation =
                    converse(registry.clone(), peer.ip().to_canonical(), stream, tls);
                tokio::spawn(async move { (conversation.await, place) });
            }
            Err(error) => {
                tracing::warn!("cannot accept an xDS connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse(
    registry: Registry,
    peer: IpAddr,
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
) -> std::io::Result<()> {
    stream.set_nodelay(true)?;
    timeout(GREETING, stream.peek(&mut [0])).await??;
    match tls {
        Some(tls) => {
            waypost_xds::serve(registry, peer, timeout(GREETING, tls.accept(stream)).await??).await
        }
        None => waypost_xds::serve(registry, peer, stream).await,
    }
    Ok(())
}
