//! What the HTTP client and the gRPC channel share: every role, put together for one service.

mod body;
mod connections;
mod options;
mod replay;

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use tokio::time::timeout;
use waypost_core::Instance;

pub use self::body::Body;
use self::connections::Connections;
pub(crate) use self::connections::Protocol;
pub use self::options::CallOptions;
use self::replay::Recording;
use crate::retry::Retrier;
use crate::{Balancer, BoxError, CallError, Endpointer, Instancer, Verdict};

/// The way to one service.
pub(crate) struct Route {
    retrier: Retrier<Connections>,
    options: CallOptions,
}

/// What is particular to one call.
pub(crate) struct Terms {
    pub is_idempotent: bool,
    pub deadline: Duration,
    /// Tells the instance, in the request's headers, how long is left.
    pub announce: fn(&mut http::HeaderMap, Duration),
}

impl Route {
    pub fn new(instancer: Instancer, protocol: Protocol, options: CallOptions) -> Self {
        let factory = move |it: &Instance| Connections::new(it, protocol, options.connect_timeout);
        let endpointer = Endpointer::new(instancer, factory);
        let endpointer = options
            .invalidate_on_error
            .into_iter()
            .fold(endpointer, Endpointer::invalidate_on_error);
        let balancer = Balancer::with_ejection(endpointer, options.strategy, options.ejection);
        Self { retrier: Retrier::new(balancer, options.retry), options }
    }

    /// The policy's deadline, if one was set.
    pub fn deadline(&self) -> Option<Duration> {
        self.retrier.deadline()
    }

    pub async fn send<B>(
        &self,
        request: Request<B>,
        terms: Terms,
    ) -> Result<Response<Body>, CallError>
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (head, body) = request.into_parts();
        let recording = Recording::new(body, self.options.replay_limit);
        let once_sent = if terms.is_idempotent { Verdict::Retry } else { Verdict::Fail };
        let patience = self.options.attempt_timeout.unwrap_or(Duration::MAX);
        let mut attempts = self.retrier.start(terms.deadline);
        loop {
            let pick = attempts.next().await?;
            let mut request = Request::from_parts(head.clone(), recording.play());
            (terms.announce)(request.headers_mut(), attempts.time_left());
            let sending = timeout(patience, pick.endpoint().send(request));
            let (verdict, error) = match attempts.before_deadline(&pick, sending).await? {
                Ok(Ok(response)) => {
                    if let Some(words) = unavailability(&response) {
                        // With no retry to come, the instance's own answer says the most.
                        if attempts
                            .fail(&pick, once_sent, words.into(), recording.is_whole())
                            .is_ok()
                        {
                            continue;
                        }
                    } else {
                        attempts.succeed(&pick);
                    }
                    return Ok(response.map(|body| Body::new(body, pick)));
                }
                Ok(Err(error)) if recording.is_broken() => (Verdict::BadRequest, error.into()),
                Ok(Err(error)) => (connections::judge(&error).unwrap_or(once_sent), error.into()),
                Err(_) => (once_sent, format!("no answer within {patience:?}").into()),
            };
            attempts.fail(&pick, verdict, error, recording.is_whole())?;
        }
    }
}

/// What the instance said, if that is that it cannot serve and another might.
fn unavailability<B>(response: &Response<B>) -> Option<String> {
    const GRPC_UNAVAILABLE: &str = "14";
    match response.status() {
        status @ (StatusCode::BAD_GATEWAY
        | StatusCode::SERVICE_UNAVAILABLE
        | StatusCode::GATEWAY_TIMEOUT) => Some(status.to_string()),
        _ => (response.headers().get("grpc-status")? == GRPC_UNAVAILABLE)
            .then(|| "UNAVAILABLE".into()),
    }
}
