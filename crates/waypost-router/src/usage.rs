//! Which instances the router still has anything to do with.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use waypost_client::Instance;

/// Each endpoint holds its instance's token, and lives until it has left and its requests are done.
/// So keeping count costs a request nothing.
#[derive(Clone, Default)]
pub struct Usage(Arc<Mutex<HashMap<Key, Weak<()>>>>);

/// An ID and an address.
type Key = (String, String);

impl Usage {
    /// Whether `instance` can be picked, or has requests under way.
    pub fn has(&self, instance: &Instance) -> bool {
        self.0.lock().get(&key(instance)).is_some_and(|token| token.strong_count() > 0)
    }

    pub(crate) fn token(&self, instance: &Instance) -> Arc<()> {
        let mut tokens = self.0.lock();
        if tokens.len() == tokens.capacity() {
            tokens.retain(|_, token| token.strong_count() > 0);
            let living = tokens.len();
            tokens.reserve(living);
        }
        let slot = tokens.entry(key(instance)).or_default();
        let token = slot.upgrade().unwrap_or_default();
        *slot = Arc::downgrade(&token);
        token
    }
}

fn key(instance: &Instance) -> Key {
    (instance.id.clone(), instance.authority())
}
