//! The connections to one instance. A general pool would look the instance up again for each request.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::time::timeout;
use waypost_core::Instance;

use super::idle::{Idle, Sender};
use super::replay::Replay;
use crate::error::causes;
use crate::{BoxError, Verdict};

/// TCP probes, since gRPC servers hang up on a client that pings this often.
const KEEPALIVE: Duration = Duration::from_secs(10);

/// Dropping it closes each connection as its requests end.
pub(super) struct Connections {
    dialer: Dialer,
    pub idle: Idle,
    /// The one HTTP/2 connection, for which callers wait together while it is being made.
    multiplexed: Mutex<Option<Shared<BoxFuture<'static, Multiplexed>>>>,
    _token: Arc<()>,
}

type Multiplexed = Result<http2::SendRequest<Replay>, Arc<io::Error>>;

/// A response, and the HTTP/1 connection that it occupies.
pub(super) type Answer = (Response<Incoming>, Option<Sender>);

pub(super) struct Failure {
    /// `None` if the request may have been acted on.
    pub verdict: Option<Verdict>,
    pub error: BoxError,
}

#[derive(Clone)]
struct Dialer {
    authority: Arc<str>,
    timeout: Duration,
}

impl Connections {
    pub fn new(
        instance: &Instance,
        timeout: Duration,
        token: Arc<()>,
    ) -> Result<Self, &'static str> {
        if instance.port == 0 {
            return Err("it has no port");
        }
        let dialer = Dialer { authority: instance.authority().into(), timeout };
        Ok(Self { dialer, idle: Idle::default(), multiplexed: Mutex::default(), _token: token })
    }

    pub async fn dial(&self) -> io::Result<TcpStream> {
        self.dialer.dial().await
    }

    /// A request that finds its connection closed before it is written goes on a new one.
    pub async fn send(&self, mut request: Request<Replay>) -> Result<Answer, Failure> {
        if request.version() == Version::HTTP_2 {
            return Box::pin(self.send_multiplexed(request)).await;
        }
        while let Some(mut sender) = self.idle.take() {
            match sender.try_send_request(request).await {
                Ok(response) => return Ok((response, Some(sender))),
                Err(mut error) => request = error.take_message().ok_or_else(|| judge(error))?,
            }
        }
        let mut sender = Box::pin(self.connect()).await.map_err(unreachable)?;
        Ok((sender.try_send_request(request).await.map_err(judge)?, Some(sender)))
    }

    async fn connect(&self) -> io::Result<Sender> {
        let stream = TokioIo::new(self.dial().await?);
        let (sender, connection) = http1::handshake(stream).await.map_err(io::Error::other)?;
        tokio::spawn(connection.with_upgrades());
        self.idle.keep_swept();
        Ok(sender)
    }

    async fn send_multiplexed(&self, request: Request<Replay>) -> Result<Answer, Failure> {
        let mut sender = self.multiplexed().await.map_err(unreachable)?;
        Ok((sender.try_send_request(request).await.map_err(judge)?, None))
    }

    fn multiplexed(&self) -> Shared<BoxFuture<'static, Multiplexed>> {
        let slot = &mut *self.multiplexed.lock();
        let is_dead = |outcome: &Multiplexed| outcome.as_ref().map_or(true, |it| it.is_closed());
        slot.take_if(|connection| connection.peek().is_some_and(is_dead));
        let connect = || {
            let dialer = self.dialer.clone();
            // A task of its own, so that it goes on when the caller who started it gives up.
            let task = tokio::spawn(async move {
                let stream = TokioIo::new(dialer.dial().await?);
                let handshake = http2::handshake(TokioExecutor::new(), stream).await;
                let (sender, connection) = handshake.map_err(io::Error::other)?;
                tokio::spawn(connection);
                Ok(sender)
            });
            async { task.await.unwrap_or_else(|it| Err(it.into())).map_err(Arc::new) }
                .boxed()
                .shared()
        };
        slot.get_or_insert_with(connect).clone()
    }
}

impl Dialer {
    /// The timeout covers resolving a host name too.
    async fn dial(&self) -> io::Result<TcpStream> {
        let late = |_| {
            io::Error::new(
                io::ErrorKind::TimedOut,
                format!("no connection within {:?}", self.timeout),
            )
        };
        let stream =
            timeout(self.timeout, TcpStream::connect(&*self.authority)).await.map_err(late)??;
        stream.set_nodelay(true)?;
        let probes = TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE / 2);
        SockRef::from(&stream).set_tcp_keepalive(&probes)?;
        Ok(stream)
    }
}

fn unreachable(error: impl Into<BoxError>) -> Failure {
    Failure { verdict: Some(Verdict::Unreachable), error: error.into() }
}

fn judge(mut error: TrySendError<Request<Replay>>) -> Failure {
    let (was_never_written, error) = (error.take_message().is_some(), error.into_error());
    // A GOAWAY fails only the streams that came after the last one that it accepts.
    let was_refused = causes(&error).filter_map(|it| it.downcast_ref::<h2::Error>()).any(|it| {
        let is_orderly_end = it.is_go_away() && it.reason() == Some(h2::Reason::NO_ERROR);
        it.is_remote() && (is_orderly_end || it.reason() == Some(h2::Reason::REFUSED_STREAM))
    });
    Failure {
        verdict: (was_never_written || was_refused).then_some(Verdict::Refused),
        error: error.into(),
    }
}
