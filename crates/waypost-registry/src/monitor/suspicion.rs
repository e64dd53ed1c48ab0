//! What follows from a hint that an instance has died: a dropped hold, or a caller's failed connect.
//!
//! A hint alone evicts nothing, so a restarted load balancer or a confused caller cannot empty a
//! service. Only a refused connection counts. A dead host times out instead, and is left to its
//! lease or checks.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::dial::{connect, is_refusal};
use crate::feed::Feed;
use crate::model::{InstanceKey, Owner};
use crate::store::Store;
use crate::{Caller, Command};

/// When to try the port, in milliseconds after a hint: a dying process closes its sockets in any
/// order, so the port may outlive the hold by a moment.
const ATTEMPTS: [u64; 5] = [0, 5, 15, 35, 70];
/// Rounds of attempts on one instance start at least this far apart, however many hints come.
const ROUND: Duration = Duration::from_millis(100);
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

pub(crate) struct Suspicions {
    feed: Arc<Feed>,
    store: Arc<dyn Store>,
    /// Instances with a round under way, and whether another hint has come meanwhile.
    rounds: Mutex<HashMap<InstanceKey, bool>>,
}

impl Suspicions {
    pub fn new(feed: Arc<Feed>, store: Arc<dyn Store>) -> Self {
        Self { feed, store, rounds: Mutex::default() }
    }

    pub fn raise(self: &Arc<Self>, key: &InstanceKey) {
        if !self.is_marked(key, false) {
            return;
        }
        let mut rounds = self.rounds.lock();
        let hinted_again = rounds.entry(key.clone()).and_modify(|again| *again = true).or_default();
        if !*hinted_again {
            tokio::spawn(self.clone().investigate(key.clone()));
        }
    }

    async fn investigate(self: Arc<Self>, key: InstanceKey) {
        loop {
            let start = Instant::now();
            for offset in ATTEMPTS.map(Duration::from_millis) {
                sleep_until(start + offset).await;
                if start.elapsed() < ROUND + CONNECT_TIMEOUT && self.is_marked(&key, false) {
                    self.try_port(&key).await;
                }
            }
            sleep_until(start + ROUND).await;
            let mut rounds = self.rounds.lock();
            if rounds.insert(key.clone(), false) == Some(false) {
                rounds.remove(&key);
                return;
            }
        }
    }

    /// Tries a refusing port, with backoff, until it is aborted.
    pub(super) async fn await_recovery(self: Arc<Self>, key: InstanceKey) {
        let mut backoff = FIRST_BACKOFF;
        loop {
            sleep(backoff).await;
            if self.store.is_in_charge_of(&Owner::Instance(key.clone())) {
                self.clear_if_reachable(&key).await;
            }
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    pub async fn clear_if_reachable(&self, key: &InstanceKey) {
        if self.is_marked(key, true) {
            self.try_port(key).await;
        }
    }

    fn is_marked(&self, key: &InstanceKey, refused: bool) -> bool {
        self.feed.catalog().record(key).is_some_and(|record| record.refused == refused)
    }

    /// Connects once, and records an acceptance or a refusal.
    async fn try_port(&self, key: &InstanceKey) {
        let Some(endpoint) = self.feed.catalog().endpoint(key) else { return };
        let refused = match timeout(CONNECT_TIMEOUT, connect(&endpoint.0, endpoint.1)).await {
            Ok(Ok(_)) => false,
            Ok(Err(error)) if is_refusal(&error) => true,
            _ => return,
        };
        let finding = Command::Reachability { key: key.clone(), endpoint, refused };
        // The instance may have left meanwhile.
        _ = self.store.write(Caller::Registry, vec![finding]).await;
    }
}
