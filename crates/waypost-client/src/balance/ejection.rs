use std::time::Duration;

use crate::endpoint::Standing;

/// How a call went, as far as it reflects on the instance.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It answered. That ends an ejection.
    Success,
    /// It failed. Several in a row eject it.
    Failure,
    /// No connection could be made, which ejects it at once.
    Unreachable,
}

/// When a failing endpoint is passed over, and for how long.
///
/// After each pause it gets one call as a trial. Success brings it back, and otherwise the pause
/// doubles. The last endpoint is never lost this way: when all are ejected, all are used.
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Ejection {
    failures: u32,
    first_pause: Duration,
    longest_pause: Duration,
}

impl Default for Ejection {
    /// Five failures in a row, and pauses from 1 s to 30 s.
    fn default() -> Self {
        Self {
            failures: 5,
            first_pause: Duration::from_secs(1),
            longest_pause: Duration::from_secs(30),
        }
    }
}

impl Ejection {
    /// Sets how many failures in a row eject an endpoint.
    pub fn after_failures(self, failures: u32) -> Self {
        Self { failures, ..self }
    }

    /// Sets the first pause, and the longest.
    pub fn pauses(self, first_pause: Duration, longest_pause: Duration) -> Self {
        Self { first_pause, longest_pause, ..self }
    }

    pub(super) fn pause(&self, trials: u32) -> Duration {
        self.first_pause.saturating_mul(2_u32.saturating_pow(trials)).min(self.longest_pause)
    }

    /// Says whether `outcome` has ejected the endpoint.
    pub(super) fn judge(&self, standing: &Standing, outcome: Outcome) -> bool {
        if outcome == Outcome::Success {
            standing.succeed();
            return false;
        }
        let is_enough = standing.fail() >= self.failures || outcome == Outcome::Unreachable;
        is_enough && standing.eject(self.pause(0))
    }
}
