//! The steps of a retry loop, which each kind of caller puts around its own way of sending.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep, timeout_at};
use tower::retry::budget::{Budget, TpsBudget};

use super::{Attempt, CallError, Reason, RetryPolicy, Verdict};
use crate::backoff::{FOREVER, jitter};
use crate::balance::FIRST_ANSWER;
use crate::endpoint::Endpoint;
use crate::{Balancer, BoxError, Outcome, Pick};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
pub(crate) struct Retrier<S> {
    pub balancer: Balancer<S>,
    policy: RetryPolicy,
    budget: TpsBudget,
}

impl<S> Retrier<S> {
    pub fn new(balancer: Balancer<S>, policy: RetryPolicy) -> Self {
        Self { balancer, budget: policy.new_budget(), policy }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.policy.deadline
    }

    /// Begins a call that must be over within `limit`.
    pub fn start(&self, limit: Duration) -> Attempts<'_, S> {
        self.budget.deposit();
        let (tried, failed, pause) = Default::default();
        Attempts {
            retrier: self,
            deadline: Instant::now() + limit.min(FOREVER),
            tried,
            failed,
            pause,
        }
    }
}

pub(crate) struct Attempts<'a, S> {
    retrier: &'a Retrier<S>,
    deadline: Instant,
    tried: Vec<Arc<Endpoint<S>>>,
    failed: Vec<Attempt>,
    /// What goes before the next attempt.
    pause: Duration,
}

impl<S> Attempts<'_, S> {
    /// The endpoint for the next attempt.
    pub async fn next(&mut self) -> Result<Pick<S>, CallError> {
        let balancer = &self.retrier.balancer;
        if !self.tried.is_empty() && self.pause >= self.time_left() {
            return Err(self.give_up(Reason::Deadline));
        }
        if !self.pause.is_zero() {
            Box::pin(sleep(self.pause)).await;
        }
        if let Ok(pick) = balancer.pick_after(&self.tried) {
            return Ok(pick);
        }
        let (endpointer, replacement) = (balancer.endpointer(), self.retrier.policy.replacement);
        let news =
            endpointer.first_answer(FIRST_ANSWER).then(|()| endpointer.replacement(replacement));
        _ = Box::pin(timeout_at(self.deadline, news)).await;
        balancer.pick_after(&self.tried).map_err(|error| self.give_up(Reason::Discovery(error)))
    }

    pub async fn before_deadline<T>(
        &mut self,
        pick: &Pick<S>,
        attempt: impl Future<Output = T>,
    ) -> Result<T, CallError> {
        timeout_at(self.deadline, attempt).await.map_err(|_| self.miss_deadline(pick))
    }

    pub fn miss_deadline(&mut self, pick: &Pick<S>) -> CallError {
        self.note(pick, Some(Outcome::Failure), "no answer before the deadline".into());
        self.give_up(Reason::Deadline)
    }

    #[cfg(feature = "_transport")]
    pub fn extend(&mut self, time: Duration) {
        self.deadline += time;
    }

    pub fn succeed(&self, pick: &Pick<S>) {
        self.retrier.balancer.report(pick, Outcome::Success);
    }

    /// Notes a failed attempt. The error, if any, is the end of the call.
    pub fn fail(
        &mut self,
        pick: &Pick<S>,
        verdict: Verdict,
        error: BoxError,
        can_repeat: bool,
    ) -> Result<(), CallError> {
        let outcome = match verdict {
            Verdict::Unreachable => Some(Outcome::Unreachable),
            Verdict::Refused | Verdict::Retry | Verdict::Fail => Some(Outcome::Failure),
            Verdict::BadRequest => None,
        };
        self.note(pick, outcome, error);
        let Retrier { policy, budget, .. } = self.retrier;
        let reason = match verdict {
            Verdict::Fail | Verdict::BadRequest => Reason::NotRetryable,
            _ if !can_repeat => Reason::NotReplayable,
            _ if self.failed.len() >= policy.max_attempts => Reason::MaxAttempts,
            Verdict::Retry if !budget.withdraw() => Reason::Budget,
            _ => {
                let is_free = verdict == Verdict::Unreachable && self.has_untried();
                self.pause = if is_free { Duration::ZERO } else { self.backoff() };
                return Ok(());
            }
        };
        Err(self.give_up(reason))
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    fn backoff(&self) -> Duration {
        let doublings = self.failed.len().clamp(1, 16) - 1;
        jitter(LONGEST_PAUSE.min(FIRST_PAUSE * (1 << doublings)))
    }

    fn has_untried(&self) -> bool {
        let is_tried = |it: &Arc<_>| self.tried.iter().any(|tried| Arc::ptr_eq(tried, it));
        let untried = self.retrier.balancer.endpointer().with_tiers(|tiers| {
            Some(tiers.iter().flat_map(|tier| &tier.endpoints).any(|it| !is_tried(it)))
        });
        untried.unwrap_or(false)
    }

    fn note(&mut self, pick: &Pick<S>, outcome: Option<Outcome>, error: BoxError) {
        outcome.into_iter().for_each(|outcome| self.retrier.balancer.report(pick, outcome));
        self.tried.push(pick.shared().clone());
        self.failed.push(Attempt { instance: pick.instance().clone(), error });
    }

    fn give_up(&mut self, reason: Reason) -> CallError {
        CallError::new(reason, std::mem::take(&mut self.failed))
    }
}
