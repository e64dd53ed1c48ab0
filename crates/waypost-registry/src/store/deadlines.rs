use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use crate::Catalog;
use crate::catalog::Timer;
use crate::model::Owner;

/// When each timer runs out.
///
/// A heartbeat only moves a deadline. The timer's place in the queue is corrected when it comes up.
#[derive(Default)]
pub(super) struct Deadlines {
    running: HashMap<Timer, Running>,
    queue: BTreeMap<Place, Timer>,
    next_serial: u64,
}

type Place = (Instant, u64);

struct Running {
    deadline: Instant,
    period: Duration,
    place: Place,
    /// Whether a stall has given it a full period since it was last renewed.
    excused: bool,
    /// The time between its last two renewals.
    gap: Option<Duration>,
}

/// Renewals that come closer together than this are parts of one heartbeat.
const LEAST_GAP: Duration = Duration::from_millis(20);

impl Deadlines {
    pub fn of(catalog: &Catalog, now: Instant) -> Self {
        let mut deadlines = Self::default();
        for (timer, period) in catalog.owners().flat_map(|owner| catalog.timers(&owner)) {
            deadlines.start(timer, period, now);
        }
        deadlines
    }

    /// Starts and stops timers to match a change to `owner`.
    pub fn follow(&mut self, owner: &Owner, before: &Catalog, after: &Catalog, now: Instant) {
        let wanted = after.timers(owner);
        for (timer, _) in before.timers(owner).iter().filter(|it| !wanted.contains(it)) {
            self.stop(timer);
        }
        for (timer, period) in wanted {
            if !self.running.contains_key(&timer) {
                self.start(timer, period, now);
            }
        }
    }

    pub fn stop(&mut self, timer: &Timer) {
        if let Some(running) = self.running.remove(timer) {
            self.queue.remove(&running.place);
        }
    }

    /// Makes `timer` run out at `deadline`, whether or not it was running.
    pub fn set(&mut self, timer: Timer, deadline: Instant) {
        self.stop(&timer);
        self.start(timer, Duration::ZERO, deadline);
    }

    pub fn gap(&self, timer: &Timer) -> Option<Duration> {
        self.running.get(timer)?.gap
    }

    fn start(&mut self, timer: Timer, period: Duration, now: Instant) {
        self.next_serial += 1;
        let place = (now + period, self.next_serial);
        self.queue.insert(place, timer.clone());
        self.running
            .insert(timer, Running { deadline: place.0, period, place, excused: false, gap: None });
    }

    /// Gives each timer its full period again, and says whether all were still running.
    pub fn renew(&mut self, timers: &[Timer], now: Instant) -> bool {
        let renew = |timer| {
            let running = self.running.get_mut(timer)?;
            let gap = (now + running.period).saturating_duration_since(running.deadline);
            if gap >= LEAST_GAP && !running.excused {
                running.gap = Some(gap);
            }
            (running.deadline, running.excused) = (now + running.period, false);
            Some(())
        };
        timers.iter().filter_map(renew).count() == timers.len()
    }

    /// Makes up for the server having stood still: every timer gets one full period in which the
    /// server runs. Further stalls only stop its clock, so the dead cannot be excused for ever.
    pub fn excuse(&mut self, stall: Duration, now: Instant) {
        for running in self.running.values_mut() {
            let full = now + running.period;
            running.deadline =
                if running.excused { full.min(running.deadline + stall) } else { full };
            running.excused = true;
        }
    }

    /// No timer runs out before this.
    pub fn earliest(&self) -> Option<Instant> {
        self.queue.first_key_value().map(|((due, _), _)| *due)
    }

    /// Takes a timer that has run out.
    pub fn pop_due(&mut self, now: Instant) -> Option<Timer> {
        while self.earliest()? <= now {
            let (_, timer) = self.queue.pop_first()?;
            let running = self.running.get_mut(&timer)?;
            if running.deadline <= now {
                self.running.remove(&timer);
                return Some(timer);
            }
            running.place.0 = running.deadline;
            self.queue.insert(running.place, timer);
        }
        None
    }
}
