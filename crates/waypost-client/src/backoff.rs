use std::time::Duration;

use tokio::time::{Instant, sleep};

const FIRST: Duration = Duration::from_millis(10);
/// Short enough that a client returns well within the TTL that a restarted registry grants.
const LONGEST: Duration = Duration::from_secs(3);

/// Stands in for any longer time that a caller gives, which the clock might not hold.
pub(crate) const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// Pauses between attempts, which double until one attempt has lasted.
pub struct Backoff {
    next: Duration,
    attempt_started: Instant,
}

impl Backoff {
    /// The first attempt starts now.
    #[expect(clippy::new_without_default, reason = "it starts the clock")]
    pub fn new() -> Self {
        Self { next: FIRST, attempt_started: Instant::now() }
    }

    /// Waits after an attempt. One that `worked` only for a moment counts as a failure, so that a
    /// registry which accepts and then hangs up is not flooded.
    pub async fn pause(&mut self, worked: bool) {
        if worked && self.attempt_started.elapsed() >= self.next.min(LONGEST / 3) * 2 {
            self.next = FIRST;
        }
        sleep(jitter(self.next)).await;
        self.next = LONGEST.min(self.next * 2);
        self.attempt_started = Instant::now();
    }
}

/// From a half to one and a half times `pause`, so that clients that failed together drift apart.
pub(crate) fn jitter(pause: Duration) -> Duration {
    pause.mul_f64(0.5 + fastrand::f64())
}
