use std::collections::VecDeque;

use foldhash::HashMap;
use parking_lot::Mutex;
use waypost_core::api::{Cause, Event};

/// The latest events, oldest first.
#[derive(Default)]
pub(crate) struct History {
    events: Mutex<VecDeque<Event>>,
    /// How many there have been since the server started.
    counts: Mutex<HashMap<Cause, u64>>,
}

impl History {
    pub const CAPACITY: usize = 10_000;

    pub fn replace(&self, mut stored: Vec<Event>) {
        *self.events.lock() = stored.split_off(stored.len().saturating_sub(Self::CAPACITY)).into();
    }

    pub fn counts(&self) -> Vec<(Cause, u64)> {
        self.counts.lock().iter().map(|(cause, count)| (*cause, *count)).collect()
    }

    /// Adds `new` in one step with `publish`, so that nobody sees a change without its event, or the
    /// event first.
    pub fn extend_while<T>(&self, new: Vec<Event>, publish: impl FnOnce() -> T) -> T {
        let (mut events, mut counts) = (self.events.lock(), self.counts.lock());
        for event in new {
            *counts.entry(event.cause).or_default() += 1;
            if events.len() == Self::CAPACITY {
                events.pop_front();
            }
            events.push_back(event);
        }
        publish()
    }

    /// The last `limit` events that are `wanted`.
    pub fn latest(&self, limit: usize, wanted: impl Fn(&Event) -> bool) -> Vec<Event> {
        let events = self.events.lock();
        let mut found: Vec<_> =
            events.iter().rev().filter(|it| wanted(it)).take(limit).cloned().collect();
        found.reverse();
        found
    }

    /// The events after `index`.
    pub fn since(&self, index: u64) -> Vec<Event> {
        let events = self.events.lock();
        events.range(events.partition_point(|event| event.index <= index)..).cloned().collect()
    }

    /// The index of the oldest event that is kept.
    pub fn start(&self) -> u64 {
        self.events.lock().front().map_or(0, |event| event.index)
    }
}
