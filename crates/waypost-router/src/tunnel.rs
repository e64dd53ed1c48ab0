//! Bytes in both directions: plain TCP routes, and WebSocket after its handshake.

use std::sync::Arc;
use std::time::Duration;

use http::Response;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;
use waypost_client::Body;

use crate::target::Target;

/// For all attempts at connecting.
const CONNECT_DEADLINE: Duration = Duration::from_secs(10);

pub(crate) async fn forward(mut caller: TcpStream, target: Arc<Target>) {
    let connected = target.route().connect(target.aim.timeout.unwrap_or(CONNECT_DEADLINE)).await;
    drop(target);
    match connected {
        Ok((mut instance, _load)) => _ = copy_bidirectional(&mut caller, &mut instance).await,
        Err(error) => tracing::debug!("{error}"),
    }
}

pub(crate) struct Upgrade {
    caller: OnUpgrade,
    instance: OnUpgrade,
    /// Counts as a call under way.
    _body: Body,
}

impl Upgrade {
    pub fn new(caller: OnUpgrade, mut response: Response<Body>) -> (Response<()>, Self) {
        let instance = hyper::upgrade::on(&mut response);
        let (head, body) = response.into_parts();
        (Response::from_parts(head, ()), Self { caller, instance, _body: body })
    }

    pub async fn run(self) {
        if let Ok((caller, instance)) = tokio::try_join!(self.caller, self.instance) {
            _ = copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(instance)).await;
        }
    }
}
