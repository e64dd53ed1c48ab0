use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;
use waypost_core::api::Event;

use crate::feed::Feed;
use crate::model::InstanceKey;
use crate::monitor::{Monitor, Suspicions};
use crate::store::{Embedded, Store};
use crate::{Caller, Catalog, Command, Error, OpenError, Subscription, Topic};

/// How to open a [`Registry`].
#[derive(Debug, Clone)]
pub struct Options {
    /// Where to store the catalog. With `None` it lasts only as long as the process.
    pub data_dir: Option<PathBuf>,
    /// How many subscriptions clients may have at once.
    pub max_watchers: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self { data_dir: None, max_watchers: 100_000 }
    }
}

/// A handle on a running registry. Clones share it, and it stops when the last is dropped.
#[derive(Clone)]
pub struct Registry(Arc<Parts>);

struct Parts {
    feed: Arc<Feed>,
    store: Arc<dyn Store>,
    suspicions: Arc<Suspicions>,
    monitor: AbortOnDropHandle<()>,
}

/// Figures for monitoring.
#[derive(Debug, Clone, Copy)]
pub struct Stats {
    /// The catalog's index.
    pub index: u64,
    /// Instances, whatever their health.
    pub instances: usize,
    /// Services that have instances.
    pub services: usize,
    /// Open watches, blocking queries and holds.
    pub watchers: usize,
    /// Whether the store took the last write that it was given.
    pub writable: bool,
    /// How often the server stood still, and so gave every lease a full TTL.
    pub stalls: u64,
}

impl Registry {
    /// Loads what is stored, and starts expiry and checks on the current Tokio runtime.
    pub fn open(options: &Options) -> Result<Self, OpenError> {
        let (store, feed) = Embedded::open(options.data_dir.as_deref(), options.max_watchers)?;
        let store: Arc<dyn Store> = Arc::new(store);
        let suspicions = Arc::new(Suspicions::new(feed.clone(), store.clone()));
        let monitor = Monitor::new(feed.clone(), store.clone(), suspicions.clone());
        let monitor = AbortOnDropHandle::new(tokio::spawn(monitor.run()));
        Ok(Self(Arc::new(Parts { feed, store, suspicions, monitor })))
    }

    /// The catalog as of the last acknowledged write. This never waits. Hold it only briefly.
    pub fn catalog(&self) -> impl Deref<Target = Arc<Catalog>> + use<> {
        self.0.feed.catalog()
    }

    /// Runs all of `commands` or none. On success their changes are durable, and reads show them.
    pub async fn write(
        &self,
        caller: Caller,
        commands: impl Into<Vec<Command>>,
    ) -> Result<(), Error> {
        let commands = commands.into();
        commands.iter().try_for_each(Command::validate)?;
        let returning = commands.iter().find_map(|command| match command {
            Command::Register(it) if self.catalog().record(&it.key)?.refused => {
                Some(it.key.clone())
            }
            _ => None,
        });
        self.0.store.write(caller, commands).await?;
        if let Some(key) = returning {
            // A restarted instance expects to be listed as soon as it has registered.
            Box::pin(self.0.suspicions.clear_if_reachable(&key)).await;
        }
        Ok(())
    }

    /// Takes a hint that an instance may be dead. If its port then refuses a connection, it is
    /// critical until the port accepts one. Nothing else follows from a hint.
    pub fn suspect(&self, key: &InstanceKey) {
        self.0.suspicions.raise(key);
    }

    /// Follows `topics` for a client.
    pub fn subscribe(&self, topics: Vec<Topic>) -> Result<Subscription, Error> {
        self.0.feed.subscribers.watch(topics)
    }

    /// Follows `topic` for a part of the server itself, which does not count as a watcher.
    pub fn follow(&self, topic: Topic) -> Subscription {
        self.0.feed.subscribers.follow(topic)
    }

    /// The last `limit` events that are `wanted`, oldest first.
    pub fn history(&self, limit: usize, wanted: impl Fn(&Event) -> bool) -> Vec<Event> {
        self.0.feed.history.latest(limit, wanted)
    }

    /// Figures for monitoring.
    pub fn stats(&self) -> Stats {
        let (catalog, status) = (self.catalog(), self.0.store.status());
        Stats {
            index: catalog.index(),
            instances: catalog.instance_count(),
            services: catalog.service_count(),
            watchers: self.0.feed.subscribers.lock().watchers(),
            writable: status.writable,
            stalls: status.stalls,
        }
    }

    /// Ends every subscription, so that the requests which hold them can finish.
    pub fn end_subscriptions(&self) {
        self.0.feed.subscribers.lock().close();
    }

    /// Stops checks, finishes the writes under way, and lets go of the data folder.
    pub async fn close(&self) {
        self.end_subscriptions();
        self.0.monitor.abort();
        self.0.store.close().await;
    }
}
