use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, Uri, Version};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{Client, Error, ResponseFuture};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tower::Service;
use waypost_core::Instance;

use super::replay::Replay;
use crate::error::causes;
use crate::{BoxError, Verdict};

const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
/// TCP probes, since gRPC servers hang up on a client that pings this often.
const KEEPALIVE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Protocol {
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    Http1,
    Http2,
}

/// The pool of connections to one instance. Dropping it closes each as its requests end.
pub(super) struct Connections {
    client: Client<Dialer, Replay>,
    version: Version,
}

impl Connections {
    pub fn new(
        instance: &Instance,
        protocol: Protocol,
        timeout: Duration,
    ) -> Result<Self, BoxError> {
        if instance.port == 0 {
            return Err("it has no port".into());
        }
        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(timeout));
        connector.set_nodelay(true);
        connector.set_keepalive(Some(KEEPALIVE));
        connector.set_keepalive_interval(Some(KEEPALIVE / 2));
        connector.set_keepalive_retries(Some(3));
        let target = format!("http://{}", instance.authority()).parse()?;
        let mut builder = Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT);
        builder.http2_only(protocol == Protocol::Http2);
        let version = if protocol == Protocol::Http2 { Version::HTTP_2 } else { Version::HTTP_11 };
        Ok(Self { client: builder.build(Dialer { connector, target }), version })
    }

    pub fn send(&self, mut request: Request<Replay>) -> ResponseFuture {
        *request.version_mut() = self.version;
        self.client.request(request)
    }
}

/// What `error` means, if the instance has certainly not acted on the request.
pub(super) fn judge(error: &Error) -> Option<Verdict> {
    if error.is_connect() {
        return Some(Verdict::Unreachable);
    }
    let was_turned_away = causes(error).any(|cause| {
        let was_never_written = cause.downcast_ref().is_some_and(hyper::Error::is_canceled);
        // A GOAWAY fails only the streams that came after the last one that it accepts.
        let was_refused = cause.downcast_ref::<h2::Error>().is_some_and(|it| {
            let is_orderly_end = it.is_go_away() && it.reason() == Some(h2::Reason::NO_ERROR);
            it.is_remote() && (is_orderly_end || it.reason() == Some(h2::Reason::REFUSED_STREAM))
        });
        was_never_written || was_refused
    });
    was_turned_away.then_some(Verdict::Refused)
}

/// Connects to the instance whatever the URL, which keeps the service's name for `Host`.
#[derive(Clone)]
struct Dialer {
    connector: HttpConnector,
    target: Uri,
}

impl Service<Uri> for Dialer {
    type Response = <HttpConnector as Service<Uri>>::Response;
    type Error = <HttpConnector as Service<Uri>>::Error;
    type Future = <HttpConnector as Service<Uri>>::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.connector.poll_ready(context)
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        self.connector.call(self.target.clone())
    }
}
