use std::time::Duration;

use tower::retry::budget::TpsBudget;

pub(crate) const DEFAULT_DEADLINE: Duration = Duration::from_secs(30);
/// How far back the budget counts.
const BUDGET_WINDOW: Duration = Duration::from_secs(10);

/// What an error means for the call, and for the instance that gave it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// No connection was made. The instance is ejected, and the call is retried at once.
    Unreachable,
    /// The instance turned the request away without acting on it. The call is retried.
    Refused,
    /// The request may have arrived, and repeating it is safe. It is retried if the budget allows.
    Retry,
    /// The instance failed, and repeating the request is not safe.
    Fail,
    /// The request itself is at fault, so this does not count against the instance.
    BadRequest,
}

/// The bounds on one call's attempts, and on the retries of all calls together.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct RetryPolicy {
    pub(super) max_attempts: usize,
    pub(super) deadline: Option<Duration>,
    pub(super) replacement: Duration,
    budget_percent: u16,
    budget_floor: u16,
}

impl Default for RetryPolicy {
    /// Five attempts, and a budget of 20% of calls plus 10 retries a second.
    fn default() -> Self {
        Self {
            max_attempts: 5,
            deadline: None,
            replacement: Duration::ZERO,
            budget_percent: 20,
            budget_floor: 10,
        }
    }
}

impl RetryPolicy {
    /// Sets how many attempts a call may make, counting the first, which is always made.
    pub fn max_attempts(self, max_attempts: usize) -> Self {
        Self { max_attempts, ..self }
    }

    /// Sets the time for all attempts and the pauses between them. The default is 30 s, except that
    /// a gRPC call goes by its own timeout.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Lets calls wait for a new instance during the first `time` after a service has lost its last.
    /// By default they fail at once.
    pub fn wait_for_replacement(self, time: Duration) -> Self {
        Self { replacement: time, ..self }
    }

    /// Limits retries to `percent` of the calls of the last 10 s, plus `floor` a second, so that
    /// they cannot multiply the load on a service in trouble. A request that no instance acted on
    /// adds no load, and is not counted.
    pub fn budget(self, percent: u16, floor: u16) -> Self {
        Self { budget_percent: percent, budget_floor: floor, ..self }
    }

    pub(super) fn new_budget(&self) -> TpsBudget {
        TpsBudget::new(
            BUDGET_WINDOW,
            self.budget_floor.into(),
            f32::from(self.budget_percent) / 100.0,
        )
    }
}
