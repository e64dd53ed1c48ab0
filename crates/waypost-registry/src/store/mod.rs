//! The boundary between the registry and what makes it durable.
//!
//! A store orders writes, gives each batch its index, and publishes what it has committed to the
//! [`Feed`](crate::feed::Feed). It also keeps the deadlines of the catalog's timers and commits
//! their running out. Nothing above this boundary knows how, or whether other servers take part.

mod deadlines;
mod embedded;
mod etcd;
mod queue;

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

pub(crate) use self::embedded::Embedded;
pub use self::embedded::OpenError;
pub(crate) use self::etcd::Etcd;
pub use self::etcd::EtcdOptions;
use crate::catalog::Timer;
use crate::model::Owner;
use crate::{Caller, Command, Error};

pub(crate) trait Store: Send + Sync {
    /// Runs all of `commands` or none. On success their changes are durable and published.
    fn write(&self, caller: Caller, commands: Vec<Command>) -> BoxFuture<'_, Result<(), Error>>;

    /// Returns once every write that any server has acknowledged is published here.
    fn catch_up(&self) -> BoxFuture<'_, Result<(), Error>> {
        std::future::ready(Ok(())).boxed()
    }

    /// Whether other servers may have changes that this one cannot learn of.
    fn is_stale(&self) -> bool {
        false
    }

    /// Whether this server is the one to probe `owner`.
    fn is_in_charge_of(&self, _owner: &Owner) -> bool {
        true
    }

    /// The time between the last two heartbeats for `timer`, if this server sees them all.
    fn beat_period(&self, _timer: &Timer) -> Option<Duration> {
        None
    }

    /// The longest that a timer of this period can take to run out.
    fn longest_run(&self, period: Duration) -> Duration {
        period
    }

    fn status(&self) -> Status;

    /// Finishes the writes under way, refuses later ones, and lets go of the storage.
    fn close(&self) -> BoxFuture<'_, ()>;
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Status {
    /// Whether the last attempt to write succeeded.
    pub writable: bool,
    /// How often the server has found that it had stood still.
    pub stalls: u64,
}
