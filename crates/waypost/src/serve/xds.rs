//! The xDS listener.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use waypost_registry::Registry;

use crate::tls;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HANDSHAKES_AT_ONCE: usize = 1024;

pub async fn serve(registry: Registry, listener: TcpListener, tls: Option<tls::Current>) {
    let Some(tls) = tls else { return waypost_xds::serve(registry, connections(listener)).await };
    let handshake =
        move |stream| timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(tls.load_full()).accept(stream));
    let secured = connections(listener).map(handshake).buffer_unordered(HANDSHAKES_AT_ONCE);
    waypost_xds::serve(
        registry,
        secured.filter_map(|it| std::future::ready(it.ok().and_then(Result::ok))),
    )
    .await;
}

fn connections(listener: TcpListener) -> impl Stream<Item = TcpStream> {
    stream::unfold(listener, async |listener| {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    _ = stream.set_nodelay(true);
                    return Some((stream, listener));
                }
                Err(error) => tracing::warn!("cannot accept an xDS connection: {error}"),
            }
            sleep(Duration::from_millis(100)).await;
        }
    })
}
