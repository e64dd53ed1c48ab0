//! A subscription is told *what* changed, and reads the catalog for *how*. So a slow subscriber
//! finds the latest state, delays nobody, and has at most one notice per topic waiting.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use waypost_core::Name;

use crate::Error;
use crate::model::{Owner, ServiceKey};

/// Something whose changes can be followed.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    /// One service.
    Service(ServiceKey),
    /// Every service in a namespace. Changes arrive as [`Topic::Service`].
    Namespace(Name),
    /// One instance or node.
    Record(Owner),
    /// Every instance and node that the registry probes. Changes arrive as [`Topic::Record`].
    Monitored,
    /// Anything at all.
    Catalog,
}

pub(crate) struct Subscribers {
    table: Mutex<Table>,
    limit: usize,
}

#[derive(Default)]
pub(crate) struct Table {
    inboxes: HashMap<Topic, HashMap<u64, Arc<Inbox>>>,
    next_id: u64,
    watchers: usize,
    closed: bool,
}

#[derive(Default)]
struct Inbox {
    notices: Mutex<Notices>,
    arrived: Notify,
    /// Whether it is a client's, and not the server's own.
    counted: bool,
}

/// A queue without repeats, so that a busy topic cannot starve the others.
#[derive(Default)]
struct Notices {
    first: Option<Topic>,
    // Most subscriptions have one topic, and so never allocate these.
    rest: VecDeque<Topic>,
    in_rest: HashSet<Topic>,
    closed: bool,
}

impl Notices {
    fn push(&mut self, topic: &Topic) {
        match &self.first {
            None => self.first = Some(topic.clone()),
            Some(first) if first == topic || self.in_rest.contains(topic) => {}
            Some(_) => {
                self.in_rest.insert(topic.clone());
                self.rest.push_back(topic.clone());
            }
        }
    }

    fn pop(&mut self) -> Option<Topic> {
        let next = self.rest.pop_front().inspect(|topic| drop(self.in_rest.take(topic)));
        std::mem::replace(&mut self.first, next)
    }
}

impl Subscribers {
    pub fn new(limit: usize) -> Self {
        Self { table: Mutex::default(), limit }
    }

    pub fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }

    /// A subscription for a client, which counts against the limit.
    pub fn watch(self: &Arc<Self>, topics: Vec<Topic>) -> Result<Subscription, Error> {
        let mut table = self.lock();
        if table.watchers >= self.limit {
            return Err(Error::TooManyWatchers(self.limit));
        }
        Ok(self.add(&mut table, topics, true))
    }

    /// A subscription for the server's own use.
    pub fn follow(self: &Arc<Self>, topic: Topic) -> Subscription {
        self.add(&mut self.lock(), vec![topic], false)
    }

    fn add(self: &Arc<Self>, table: &mut Table, topics: Vec<Topic>, counted: bool) -> Subscription {
        let inbox = Arc::new(Inbox { counted, ..Inbox::default() });
        inbox.notices.lock().closed = table.closed;
        table.next_id += 1;
        table.watchers += usize::from(counted);
        for topic in &topics {
            table.inboxes.entry(topic.clone()).or_default().insert(table.next_id, inbox.clone());
        }
        Subscription { id: table.next_id, topics, inbox, subscribers: self.clone() }
    }
}

impl Table {
    /// Tells those who follow `topic` that `changed` has changed.
    pub fn notify(&self, topic: &Topic, changed: &Topic) {
        for inbox in self.inboxes.get(topic).into_iter().flat_map(HashMap::values) {
            inbox.notices.lock().push(changed);
            inbox.arrived.notify_one();
        }
    }

    /// Ends every subscription, present and future.
    pub fn close(&mut self) {
        self.closed = true;
        self.end(|_| true);
    }

    /// Ends clients' subscriptions, so that they ask again.
    pub fn dismiss_watchers(&self) {
        self.end(|inbox| inbox.counted);
    }

    pub fn is_followed(&self, topic: &Topic) -> bool {
        self.inboxes.contains_key(topic)
    }

    fn end(&self, is_meant: impl Fn(&Inbox) -> bool) {
        for inbox in self.inboxes.values().flat_map(HashMap::values).filter(|it| is_meant(it)) {
            inbox.notices.lock().closed = true;
            inbox.arrived.notify_one();
        }
    }

    pub fn watchers(&self) -> usize {
        self.watchers
    }
}

/// Follows some topics until it is dropped. Subscribe first and read the catalog afterwards, and
/// no change is missed.
pub struct Subscription {
    id: u64,
    topics: Vec<Topic>,
    inbox: Arc<Inbox>,
    subscribers: Arc<Subscribers>,
}

impl Subscription {
    /// The next thing to have changed, or `None` if the client is to ask again. Safe to cancel.
    pub async fn next(&mut self) -> Option<Topic> {
        loop {
            {
                let mut notices = self.inbox.notices.lock();
                if notices.closed {
                    return None;
                }
                if let Some(topic) = notices.pop() {
                    return Some(topic);
                }
            }
            self.inbox.arrived.notified().await;
        }
    }

    /// Makes [`next`](Self::next) give `topic` as if it had changed.
    pub fn prime(&mut self, topic: &Topic) {
        self.inbox.notices.lock().push(topic);
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut table = self.subscribers.lock();
        table.watchers -= usize::from(self.inbox.counted);
        for topic in &self.topics {
            if let Some(inboxes) = table.inboxes.get_mut(topic) {
                inboxes.remove(&self.id);
                if inboxes.is_empty() {
                    table.inboxes.remove(topic);
                }
            }
        }
    }
}
