//! The store of a single server: one writer, deadlines in memory, and SQLite or nothing beneath.

mod deadlines;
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
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use self::deadlines::Deadlines;
pub use self::folder::OpenError;
use self::sqlite::{Database, Loaded};
use self::writer::{Request, Writer};
use super::{Status, Store};
use crate::feed::Feed;
use crate::{Caller, Command, Error};

const QUEUE_LENGTH: usize = 16_384;
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const STOPPING: Error = Error::Unavailable("the server is stopping");

pub(crate) struct Embedded {
    shared: Arc<Shared>,
    queue: mpsc::Sender<Request>,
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
        let (queue, requests) = mpsc::channel(QUEUE_LENGTH);
        let (stop, writer) = (CancellationToken::new(), TaskTracker::new());
        writer.spawn(Writer::new(shared.clone(), database).run(requests, stop.clone()));
        writer.close();
        (Self { shared, queue, stop: stop.drop_guard(), writer }, feed)
    }

    /// Renews what `commands` renew, and says whether that was all that they had to do.
    ///
    /// Heartbeats take this path, so they never wait for the writer or the disk.
    fn settle_in_memory(&self, commands: &[Command]) -> Result<bool, Error> {
        let catalog = self.shared.feed.catalog();
        for command in commands {
            let plan = catalog.plan(command)?;
            // A timer that is gone has run out, and the writer is about to act on it.
            let in_time = plan.renewals.is_empty()
                || self.shared.deadlines.lock().renew(&plan.renewals, Instant::now());
            if !in_time || !plan.changes.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn enqueue(&self, caller: Caller, commands: Vec<Command>) -> Result<(), Error> {
        let (reply, outcome) = oneshot::channel();
        self.queue.try_send(Request { caller, commands, reply }).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => Error::Unavailable("too many writes are waiting"),
            mpsc::error::TrySendError::Closed(_) => STOPPING,
        })?;
        let late = Error::Unavailable("the disk is not answering, and may yet take the write");
        timeout(WRITE_TIMEOUT, outcome).await.map_err(|_| late)?.unwrap_or(Err(STOPPING))
    }
}

impl Store for Embedded {
    fn write(&self, caller: Caller, commands: Vec<Command>) -> BoxFuture<'_, Result<(), Error>> {
        match self.settle_in_memory(&commands) {
            Ok(false) => self.enqueue(caller, commands).boxed(),
            settled => std::future::ready(settled.map(drop)).boxed(),
        }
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
