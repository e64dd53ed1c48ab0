//! Tries a failed call on another instance.

mod attempts;
mod error;
mod policy;

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tower::{Service, ServiceExt};

#[cfg(feature = "_transport")]
pub(crate) use self::attempts::Attempts;
pub(crate) use self::attempts::Retrier;
pub use self::error::{Attempt, CallError, Reason};
pub(crate) use self::policy::DEFAULT_DEADLINE;
pub use self::policy::{RetryPolicy, Verdict};
use crate::{Balancer, BoxError};

/// A tower `Service` that calls through a [`Balancer`] until an attempt succeeds, always on another
/// instance while there is one. Clones share the retry budget.
///
/// Nothing is retried unless the callback says so, since only the caller knows what is safe.
pub struct Retry<S, F>(Arc<(Retrier<S>, F)>);

impl<S, F> Retry<S, F> {
    /// Calls through `balancer`, and asks `classify` what to make of each of an endpoint's errors.
    pub fn new<E>(balancer: Balancer<S>, policy: RetryPolicy, classify: F) -> Self
    where
        F: Fn(&E) -> Verdict,
    {
        Self(Arc::new((Retrier::new(balancer, policy), classify)))
    }
}

impl<S, F, Request> Service<Request> for Retry<S, F>
where
    S: Service<Request, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
    F: Fn(&S::Error) -> Verdict + Send + Sync + 'static,
    Request: Clone + Send + 'static,
{
    type Response = S::Response;
    type Error = CallError;
    type Future = BoxFuture<'static, Result<S::Response, CallError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), CallError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let shared = self.0.clone();
        let call = async move {
            let (retrier, classify) = &*shared;
            let mut attempts = retrier.start(retrier.deadline().unwrap_or(DEFAULT_DEADLINE));
            loop {
                let pick = attempts.next().await?;
                let call = pick.endpoint().clone().oneshot(request.clone());
                match attempts.before_deadline(&pick, call).await? {
                    Ok(response) => {
                        attempts.succeed(&pick);
                        return Ok(response);
                    }
                    Err(error) => attempts.fail(&pick, classify(&error), error.into(), true)?,
                }
            }
        };
        call.boxed()
    }
}

impl<S, F> Clone for Retry<S, F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S, F> fmt::Debug for Retry<S, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retry").field("balancer", &self.0.0.balancer).finish_non_exhaustive()
    }
}
