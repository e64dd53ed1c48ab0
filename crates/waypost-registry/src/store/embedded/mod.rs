//! The store of a single server: one writer, deadlines in memory, and SQLite or nothing beneath.

mod folder;
mod sqlite;
mod writer;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub use self::folder::OpenError;
use self::sqlite::{Database, Loaded};
use self::writer::Writer;
use super::deadlines::Deadlines;
use super::queue::Queue;
use super::{Status, Store};
use crate::catalog::Timer;
use crate::feed::Feed;
use crate::{Caller, Command, Error};

const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Embedded {
    shared: Arc<Shared>,
    queue: Queue<()>,
    stop: DropGuard,
    writer: TaskTracker,
}

/// What the writer shares with those who write.
struct Shared {
    feed: Arc<Feed>,
    deadlines: Mutex<Deadlines>,
    writable: AtomicBool,
    stalls: AtomicU64,
}

impl Embedded {
    /// Opens the store in `folder`, or an empty one in memory. Every timer gets its full period.
    pub fn open(
        folder: Option<&Path>,
        max_watchers: usize,
    ) -> Result<(Self, Arc<Feed>), OpenError> {
        let (database, Loaded { catalog, events }) = match folder {
            Some(folder) => Database::open(folder).map(|(it, loaded)| (Some(it), loaded))?,
            None => (None, Loaded::default()),
        };
        Ok(Self::start(database, Feed::new(catalog, events, max_watchers)))
    }

    fn start(database: Option<Database>, feed: Feed) -> (Self, Arc<Feed>) {
        let feed = Arc::new(feed);
        let deadlines = Mutex::new(Deadlines::of(&feed.catalog(), Instant::now()));
        let shared = Arc::new(Shared {
            feed: feed.clone(),
            deadlines,
            writable: true.into(),
            stalls: 0.into(),
        });
        let (queue, requests) = Queue::new(WRITE_TIMEOUT);
        let (stop, writer) = (CancellationToken::new(), TaskTracker::new());
        writer.spawn(Writer::new(shared.clone(), database).run(requests, stop.clone()));
        writer.close();
        (Self { shared, queue, stop: stop.drop_guard(), writer }, feed)
    }

    /// Renews what `commands` renew, and says whether that was all that they had to do.
    ///
    /// Heartbeats take this path, so they never wait for the writer or the disk.
    fn settle_in_memory(&self, caller: &Caller, commands: &[Command]) -> Result<bool, Error> {
        let catalog = self.shared.feed.catalog();
        for command in commands {
            let plan = catalog.plan_for(caller, command)?;
            // A timer that is gone has run out, and the writer is about to act on it.
            let in_time = plan.renewals.is_empty()
                || self.shared.deadlines.lock().renew(&plan.renewals, Instant::now());
            if !in_time || !plan.changes.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Store for Embedded {
    fn write(&self, caller: Caller, commands: Vec<Command>) -> BoxFuture<'_, Result<(), Error>> {
        match self.settle_in_memory(&caller, &commands) {
            Ok(false) => self.queue.submit(caller, commands).boxed(),
            settled => std::future::ready(settled.map(drop)).boxed(),
        }
    }

    fn beat_period(&self, timer: &Timer) -> Option<Duration> {
        self.shared.deadlines.lock().gap(timer)
    }

    fn status(&self) -> Status {
        Status {
            writable: self.shared.writable.load(Relaxed),
            stalls: self.shared.stalls.load(Relaxed),
        }
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.stop.token().cancel();
        self.writer.wait().boxed()
    }
}

#[cfg(test)]
mod tests;
