//! DNS over TCP.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::authority::Outcome;
use crate::responder::Responder;
use crate::wire::{Transport, read_frame, write_frame};

const MAX_CONNECTIONS: usize = 1024;
/// How long a client may take to send its next query, or to take a reply.
pub(crate) const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) async fn serve(listener: TcpListener, responder: Arc<Responder>) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = listener.accept().await;
        while connections.try_join_next().is_some() {}
        match accepted {
            Ok(_) if connections.len() >= MAX_CONNECTIONS => {}
            Ok((stream, peer)) => {
                _ = stream.set_nodelay(true);
                connections.spawn(converse(stream, peer.ip(), responder.clone()));
            }
            Err(error) => {
                tracing::warn!("cannot accept a DNS connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

pub(crate) async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    client: IpAddr,
    responder: Arc<Responder>,
) -> io::Result<()> {
    let (mut stream, mut reply) = (BufReader::with_capacity(1024, stream), Vec::new());
    let asker = (client, Transport::Tcp);
    loop {
        let message = timeout(PATIENCE, read_frame(&mut stream)).await??;
        let outcome =
            responder.authority.answer(&responder.registry.catalog(), &message, asker, &mut reply);
        responder.count(outcome);
        if outcome == Outcome::Dropped {
            return Ok(());
        }
        if let Some(errand) = responder.errand(outcome, &message, asker, &reply) {
            reply = Box::pin(errand).await;
        }
        timeout(PATIENCE, write_frame(&mut stream, &reply)).await??;
    }
}
