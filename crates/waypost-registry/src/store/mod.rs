//! The boundary between the registry and what makes it durable.
//!
//! A store orders writes, gives each batch its index, and publishes what it has committed to the
//! [`Feed`](crate::feed::Feed). It also keeps the deadlines of the catalog's timers and commits
//! their running out. Nothing above this boundary knows how, or whether other servers take part.

mod embedded;

use futures_util::future::BoxFuture;

pub(crate) use self::embedded::Embedded;
pub use self::embedded::OpenError;
use crate::{Caller, Command, Error};

pub(crate) trait Store: Send + Sync {
    /// Runs all of `commands` or none. On success their changes are durable and published.
    fn write(&self, caller: Caller, commands: Vec<Command>) -> BoxFuture<'_, Result<(), Error>>;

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
