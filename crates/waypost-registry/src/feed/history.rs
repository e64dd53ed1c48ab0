use std::collections::VecDeque;

use parking_lot::Mutex;
use waypost_core::api::Event;

/// The latest events, oldest first.
#[derive(Default)]
pub(crate) struct History(Mutex<VecDeque<Event>>);

impl History {
    pub const CAPACITY: usize = 10_000;

    pub fn extend(&self, new: Vec<Event>) {
        let mut events = self.0.lock();
        for event in new {
            if events.len() == Self::CAPACITY {
                events.pop_front();
            }
            events.push_back(event);
        }
    }

    /// The last `limit` events that are `wanted`.
    pub fn latest(&self, limit: usize, wanted: impl Fn(&Event) -> bool) -> Vec<Event> {
        let events = self.0.lock();
        let mut found: Vec<_> =
            events.iter().rev().filter(|it| wanted(it)).take(limit).cloned().collect();
        found.reverse();
        found
    }

    /// The events after `index`.
    pub fn since(&self, index: u64) -> Vec<Event> {
        let events = self.0.lock();
        events.range(events.partition_point(|event| event.index <= index)..).cloned().collect()
    }

    /// The index of the oldest event that is kept.
    pub fn start(&self) -> u64 {
        self.0.lock().front().map_or(0, |event| event.index)
    }
}
