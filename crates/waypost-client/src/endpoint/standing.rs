use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use tokio::time::Instant;

/// Whether an endpoint is ejected. While it is not, asking reads no clock and writes nothing.
pub(crate) struct Standing {
    /// When it gets its next trial, in milliseconds since `epoch`, or 0 if it is not ejected.
    trial_at: AtomicU64,
    failures_in_a_row: AtomicU32,
    trials: AtomicU32,
    epoch: Instant,
}

impl Standing {
    pub fn new() -> Self {
        let (trial_at, failures_in_a_row, trials) = Default::default();
        Self { trial_at, failures_in_a_row, trials, epoch: Instant::now() }
    }

    /// Whether it is ejected, and not yet due for a trial.
    pub fn is_out(&self) -> bool {
        let trial_at = self.trial_at.load(Relaxed);
        trial_at != 0 && self.after(Duration::ZERO) < trial_at
    }

    /// Whether it may take a call. If it is due for a trial, one caller gets that, and the next is
    /// put off by `pause(trials so far)`.
    pub fn admit(&self, pause: impl FnOnce(u32) -> Duration) -> bool {
        let trial_at = self.trial_at.load(Relaxed);
        if trial_at == 0 || self.is_out() {
            return trial_at == 0;
        }
        let next = self.after(pause(self.trials.load(Relaxed).saturating_add(1)));
        let is_mine = self.trial_at.compare_exchange(trial_at, next, Relaxed, Relaxed).is_ok();
        self.trials.fetch_add(is_mine.into(), Relaxed);
        is_mine
    }

    /// Counts a failure, and says how many that makes in a row.
    pub fn fail(&self) -> u32 {
        self.failures_in_a_row.fetch_add(1, Relaxed).saturating_add(1)
    }

    /// Ejects it until `pause` has passed, unless it is ejected already. Says whether it was news.
    pub fn eject(&self, pause: Duration) -> bool {
        self.trial_at.compare_exchange(0, self.after(pause), Relaxed, Relaxed).is_ok()
    }

    pub fn succeed(&self) {
        if self.failures_in_a_row.load(Relaxed) != 0 || self.trial_at.load(Relaxed) != 0 {
            self.failures_in_a_row.store(0, Relaxed);
            self.trials.store(0, Relaxed);
            self.trial_at.store(0, Relaxed);
        }
    }

    /// Never 0.
    fn after(&self, pause: Duration) -> u64 {
        u64::try_from(self.epoch.elapsed().saturating_add(pause).as_millis() + 1)
            .unwrap_or(u64::MAX)
    }
}
