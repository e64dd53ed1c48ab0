//! Sorts slices by their Service, so that a change costs in proportion to that alone.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::slices::{Slice, Slices};
use crate::ServiceSet;

/// A namespace and a name.
type Key = (String, String);

#[derive(Default)]
pub(super) struct Services {
    slices: BTreeMap<Key, Slices>,
    /// Those that have changed since they were last given, or have an address about to depart.
    unsettled: BTreeSet<Key>,
}

impl Services {
    pub fn replace_all(&mut self, slices: Vec<Slice>) {
        self.unsettled.extend(self.slices.keys().cloned());
        self.slices.values_mut().for_each(Slices::clear);
        slices.into_iter().for_each(|slice| self.put(slice));
    }

    pub fn put(&mut self, slice: Slice) {
        self.of(&slice).put(slice);
    }

    pub fn remove(&mut self, slice: &Slice) {
        self.of(slice).remove(slice);
    }

    pub fn next_departure(&self) -> Option<Instant> {
        self.unsettled.iter().filter_map(|key| self.slices.get(key)?.next_departure()).min()
    }

    pub fn changed(&mut self, now: Instant) -> Vec<ServiceSet> {
        let mut sets = Vec::new();
        for key in std::mem::take(&mut self.unsettled) {
            let Some(slices) = self.slices.get_mut(&key) else { continue };
            let set = ServiceSet::new(&key.1, slices.instances(now));
            sets.push(ServiceSet { namespace: Some(key.0.clone()), ..set });
            if slices.is_spent() {
                self.slices.remove(&key);
            } else if slices.next_departure().is_some() {
                self.unsettled.insert(key);
            }
        }
        sets
    }

    fn of(&mut self, slice: &Slice) -> &mut Slices {
        let key = slice.service();
        self.unsettled.insert(key.clone());
        self.slices.entry(key).or_insert_with_key(|(_, name)| Slices::new(name.clone()))
    }
}
