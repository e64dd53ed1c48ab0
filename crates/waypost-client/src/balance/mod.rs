//! Picks an endpoint from a snapshot, when the call is made.
//!
//! Picking in `poll_ready`, as tower's balancer does, cannot know which instances a call has tried,
//! and needs one owner of the set. Here every clone reads the same snapshot, and takes no lock.

mod ejection;
mod pick;
mod strategy;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tower::{Service, ServiceExt};

pub use self::ejection::{Ejection, Outcome};
pub use self::pick::Pick;
pub use self::strategy::Strategy;
use crate::endpoint::{Endpoint, Tier};
use crate::{BoxError, Endpointer, Error};

/// How long a call waits for the registry's very first answer.
pub(crate) const FIRST_ANSWER: Duration = Duration::from_secs(5);
/// How often the strategy is asked before the endpoints are searched one by one.
const DRAWS: usize = 4;

/// Spreads calls over an [`Endpointer`]'s endpoints. Clones share everything.
///
/// As a tower `Service` it makes one attempt, and counts any error against the endpoint. Wrap it
/// in a [`Retry`](crate::Retry) for more.
///
/// ```
/// # use waypost_client::{Balancer, BoxError, Discovery, Endpointer, Instance, Strategy};
/// # #[cfg(not(feature = "fixed"))] fn main() {}
/// # #[cfg(feature = "fixed")]
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// let discovery = Discovery::from_url("static://10.0.0.7:3000")?;
/// let factory = |instance: &Instance| Ok::<_, BoxError>(instance.authority());
/// let endpointer = Endpointer::new(discovery.service("orders").watch()?, factory);
/// endpointer.ready(std::time::Duration::from_secs(5)).await?;
///
/// let balancer = Balancer::new(endpointer, Strategy::RoundRobin);
/// assert_eq!(balancer.pick()?.endpoint(), "10.0.0.7:3000");
/// # Ok(()) }
/// ```
pub struct Balancer<S>(Arc<Shared<S>>);

struct Shared<S> {
    endpointer: Endpointer<S>,
    strategy: Strategy,
    ejection: Ejection,
    turn: AtomicUsize,
}

impl<S> Balancer<S> {
    /// Balances by `strategy`, with the default [`Ejection`].
    pub fn new(endpointer: Endpointer<S>, strategy: Strategy) -> Self {
        Self::with_ejection(endpointer, strategy, Ejection::default())
    }

    /// Balances by `strategy`, and passes over failing endpoints as `ejection` says.
    pub fn with_ejection(
        endpointer: Endpointer<S>,
        strategy: Strategy,
        ejection: Ejection,
    ) -> Self {
        // Callers that start together must not all begin with the same instance.
        let turn = fastrand::usize(..1 << 30).into();
        Self(Arc::new(Shared { endpointer, strategy, ejection, turn }))
    }

    /// An endpoint for one call. This never waits: the error says whether the service is not yet
    /// known, has no endpoints, or cannot be followed.
    pub fn pick(&self) -> Result<Pick<S>, Error> {
        self.pick_after(&[])
    }

    /// Tells how the call on `pick` went. An ejected or unreachable instance is hinted to the registry.
    pub fn report(&self, pick: &Pick<S>, outcome: Outcome) {
        let Endpoint { standing, instance, .. } = &**pick.shared();
        let is_ejected = self.0.ejection.judge(standing, outcome);
        if is_ejected {
            tracing::info!(service = instance.service, "ejected {}", instance.authority());
        }
        // A crash may eject it by breaking the calls under way, before any connect has failed.
        if is_ejected || outcome == Outcome::Unreachable {
            self.endpointer().instancer().suspect(instance);
        }
    }

    /// Where its endpoints come from.
    pub fn endpointer(&self) -> &Endpointer<S> {
        &self.0.endpointer
    }

    /// Prefers what has not been `tried`, and of that, what is not ejected. So an ejection counts
    /// only while there is another endpoint to go to.
    pub(crate) fn pick_after(&self, tried: &[Arc<Endpoint<S>>]) -> Result<Pick<S>, Error> {
        let is_among = |list: &[_], it: &Arc<_>| list.iter().any(|other| Arc::ptr_eq(other, it));
        let admits = |it: &Endpoint<S>| it.standing.admit(|trials| self.0.ejection.pause(trials));
        let latest = &tried[tried.len().saturating_sub(1)..];
        self.endpointer().with_tiers(|tiers| {
            (self.find(tiers, |it| !is_among(tried, it) && admits(it)))
                .or_else(|| self.find(tiers, |it| !is_among(tried, it)))
                .or_else(|| self.find(tiers, |it| !is_among(latest, it)))
                .or_else(|| self.find(tiers, |_| true))
        })
    }

    fn find(
        &self,
        tiers: &[Tier<S>],
        is_wanted: impl Fn(&Arc<Endpoint<S>>) -> bool,
    ) -> Option<Pick<S>> {
        let found = tiers.iter().find_map(|tier| {
            let mut draws = (0..DRAWS).map(|_| self.0.strategy.draw(tier, &self.0.turn));
            draws.find(|it| is_wanted(it)).or_else(|| {
                let (before, after) =
                    tier.endpoints.split_at(fastrand::usize(..tier.endpoints.len()));
                after.iter().chain(before).find(|it| is_wanted(it))
            })
        });
        found.cloned().map(Pick::new)
    }
}

impl<S, Request> Service<Request> for Balancer<S>
where
    S: Service<Request, Error: Into<BoxError>, Future: Send> + Clone + Send + Sync + 'static,
    Request: Send + 'static,
{
    type Response = S::Response;
    /// The endpoint's error, or an [`Error`] if there is none to call.
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<S::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let this = self.clone();
        let call = async move {
            let pick = match this.pick() {
                Ok(pick) => pick,
                Err(_) => {
                    Box::pin(this.endpointer().first_answer(FIRST_ANSWER))
                        .map(|()| this.pick())
                        .await?
                }
            };
            let result = pick.endpoint().clone().oneshot(request).await;
            this.report(&pick, if result.is_ok() { Outcome::Success } else { Outcome::Failure });
            result.map_err(Into::into)
        };
        call.boxed()
    }
}

impl<S> Clone for Balancer<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S> fmt::Debug for Balancer<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Balancer");
        fields.field("endpointer", self.endpointer()).field("strategy", &self.0.strategy);
        fields.finish_non_exhaustive()
    }
}
