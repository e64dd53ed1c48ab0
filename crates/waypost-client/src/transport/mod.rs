//! What the HTTP client, the gRPC channel and the router share: every role, put together for one
//! service.

mod body;
mod connections;
mod idle;
mod options;
mod replay;
mod terms;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, Request, Response, StatusCode, Uri, Version};
use tokio::net::TcpStream;
use tokio::time::timeout;
use waypost_core::Instance;

pub use self::body::Body;
use self::connections::{Answer, Connections, Failure};
pub use self::options::CallOptions;
use self::replay::Recording;
pub use self::terms::Terms;
use crate::retry::{Attempts, Retrier};
use crate::{Balancer, BoxError, CallError, Endpointer, Instancer, Pick, Verdict};

/// The way to one service.
pub struct Route {
    retrier: Retrier<Connections>,
    options: CallOptions,
}

/// An attempt's time ran out before the instance answered.
#[derive(Debug)]
pub struct Silence(Duration);

/// An attempt's time ran out while the request's own body made no headway.
#[derive(Debug)]
pub struct Stall;

impl Route {
    /// Calls what `instancer` follows.
    pub fn new(instancer: Instancer, options: CallOptions) -> Self {
        Self::with_tokens(instancer, options, |_| Arc::default())
    }

    /// Holds a `token` for each instance, until it has left and its requests are done.
    pub fn with_tokens(
        instancer: Instancer,
        options: CallOptions,
        token: impl Fn(&Instance) -> Arc<()> + Send + Sync + 'static,
    ) -> Self {
        // Connecting must end first, since only then is it known that nothing was sent.
        let most_of_an_attempt = options.attempt_timeout.map_or(Duration::MAX, |it| it / 10 * 9);
        let connect_timeout = options.connect_timeout.min(most_of_an_attempt);
        let endpointer = Endpointer::new(instancer, move |it: &Instance| {
            Connections::new(it, connect_timeout, token(it))
        });
        let endpointer = options
            .invalidate_on_error
            .into_iter()
            .fold(endpointer, Endpointer::invalidate_on_error);
        let balancer = Balancer::with_ejection(endpointer, options.strategy, options.ejection);
        Self { retrier: Retrier::new(balancer, options.retry), options }
    }

    /// Sends `request` by HTTP/2 if that is its version, and otherwise by HTTP/1.1.
    pub async fn send<B>(
        &self,
        request: Request<B>,
        terms: Terms,
    ) -> Result<Response<Body>, CallError>
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let (mut head, body) = request.into_parts();
        if head.version != Version::HTTP_2 {
            use_origin_form(&mut head);
            // Unless told otherwise, hyper drops such a body from a GET.
            if body.size_hint().exact().is_none()
                && !body.is_end_stream()
                && !head.headers.contains_key(CONTENT_LENGTH)
            {
                head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            }
        }
        let recording = Recording::new(body, self.options.replay_limit);
        let once_sent = if terms.is_idempotent { Verdict::Retry } else { Verdict::Fail };
        let mut attempts = self.retrier.start(terms.deadline);
        // With no retry to come, an instance's own answer says the most.
        let mut refusal = None;
        loop {
            let pick = match attempts.next().await {
                Ok(pick) => pick,
                Err(error) => return refusal.ok_or(error),
            };
            refusal = None;
            let mut request = Request::from_parts(head.clone(), recording.play());
            terms.announce(request.headers_mut(), &attempts);
            let (verdict, error) =
                match attempt(&mut attempts, &pick, request, &recording, &terms).await? {
                    Ok(answer) => {
                        let Some(words) = unavailability(&answer.0).filter(|_| !terms.is_relayed)
                        else {
                            attempts.succeed(&pick);
                            return Ok(Body::attach(answer, pick));
                        };
                        let outcome =
                            attempts.fail(&pick, once_sent, words.into(), recording.is_whole());
                        let response = Body::attach(answer, pick);
                        if outcome.is_err() {
                            return Ok(response);
                        }
                        refusal = Some(response);
                        continue;
                    }
                    Err(failure) if recording.is_broken() => (Verdict::BadRequest, failure.error),
                    Err(failure) => (failure.verdict.unwrap_or(once_sent), failure.error),
                };
            attempts.fail(&pick, verdict, error, recording.is_whole())?;
        }
    }

    /// A plain connection to an instance, which counts as its load until the second value is dropped.
    pub async fn connect(
        &self,
        deadline: Duration,
    ) -> Result<(TcpStream, impl Send + use<>), CallError> {
        let mut attempts = self.retrier.start(deadline);
        loop {
            let pick = attempts.next().await?;
            match attempts.before_deadline(&pick, pick.endpoint().dial()).await? {
                Ok(stream) => {
                    attempts.succeed(&pick);
                    return Ok((stream, pick));
                }
                Err(error) => attempts.fail(&pick, Verdict::Unreachable, error.into(), true)?,
            }
        }
    }
}

/// One timer serves for both the attempt's timeout and the call's deadline.
async fn attempt(
    attempts: &mut Attempts<'_, Connections>,
    pick: &Pick<Connections>,
    request: Request<replay::Replay>,
    recording: &Recording,
    terms: &Terms,
) -> Result<Result<Answer, Failure>, CallError> {
    let mut sending = pin!(pick.endpoint().send(request));
    loop {
        let (left, uploaded) = (attempts.time_left(), recording.progress());
        let limit = left.min(terms.patience);
        match timeout(limit, &mut sending).await {
            Ok(outcome) => return Ok(outcome),
            Err(_) if terms.spares_uploads && recording.progress() > uploaded => {
                attempts.extend(limit)
            }
            Err(_) if terms.spares_uploads && recording.is_awaited() => {
                return Ok(Err(Failure {
                    verdict: Some(Verdict::BadRequest),
                    error: Stall.into(),
                }));
            }
            Err(_) if limit < left => {
                return Ok(Err(Failure { verdict: None, error: Silence(limit).into() }));
            }
            Err(_) => return Err(attempts.miss_deadline(pick)),
        }
    }
}

fn use_origin_form(head: &mut Parts) {
    head.version = Version::HTTP_11;
    if let Some(Ok(host)) = head.uri.authority().map(|it| HeaderValue::from_str(it.as_str())) {
        head.headers.entry(HOST).or_insert(host);
        head.uri = head.uri.path_and_query().cloned().map_or_else(Uri::default, Uri::from);
    }
}

/// What the instance said, if that is that it cannot serve and another might.
fn unavailability<B>(response: &Response<B>) -> Option<String> {
    const GRPC_UNAVAILABLE: &str = "14";
    match response.status() {
        StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT => {
            Some(response.status().to_string())
        }
        _ if response.version() != Version::HTTP_2 => None,
        _ => (response.headers().get("grpc-status")? == GRPC_UNAVAILABLE)
            .then(|| "UNAVAILABLE".into()),
    }
}

impl std::fmt::Display for Silence {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "no answer within {:?}", self.0)
    }
}

impl std::error::Error for Silence {}

impl std::fmt::Display for Stall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the request's body stopped arriving")
    }
}

impl std::error::Error for Stall {}
