//! One connection to one member of etcd, for as long as that answers.

use std::sync::OnceLock;
use std::time::Duration;

use etcdrs::client::{LeaseKeeper, Put, TransactionCheck};
use etcdrs::{Client, LeaseId, OperationError, Revision};
use futures_util::TryStreamExt;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tonic::Code;

use crate::Error;

/// Longer than an election, and short enough that a client has time to try another server.
const PATIENCE: Duration = Duration::from_secs(2);
const MAX_WAITING: usize = 65_536;
const MAX_IDLE_KEEPERS: usize = 64;
pub(super) const AWAY: Error = Error::Unavailable("this server cannot reach etcd");

pub(super) type Waiter = oneshot::Sender<()>;

pub(super) struct Session {
    pub client: Client,
    /// When the head that this server has published was written.
    pub published: watch::Sender<Option<Revision>>,
    waiters: mpsc::Sender<Waiter>,
    /// Streams that renew leases, each for one caller at a time. Opening one costs more than using it.
    keepers: Mutex<Vec<LeaseKeeper>>,
    ended: CancellationToken,
    cause: OnceLock<Ending>,
}

#[derive(Clone)]
pub(super) struct Ending {
    pub cause: String,
    /// Whether trying again is unlikely to help.
    pub is_lasting: bool,
}

impl Session {
    /// Also gives those who wait to [`catch_up`](Self::catch_up).
    pub fn new(client: Client) -> (Self, mpsc::Receiver<Waiter>) {
        let ((waiters, waiting), (published, keepers, ended, cause)) =
            (mpsc::channel(MAX_WAITING), Default::default());
        (Self { client, published, waiters, keepers, ended, cause }, waiting)
    }

    pub fn end(&self, cause: impl ToString) -> Error {
        self.conclude(Ending { cause: cause.to_string(), is_lasting: false })
    }

    pub fn give_up(&self, cause: impl ToString) -> Error {
        self.conclude(Ending { cause: cause.to_string(), is_lasting: true })
    }

    fn conclude(&self, ending: Ending) -> Error {
        _ = self.cause.set(ending);
        self.ended.cancel();
        AWAY
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_cancelled()
    }

    pub async fn ending(&self) -> Ending {
        self.ended.cancelled().await;
        self.cause.wait().clone()
    }

    pub async fn ask<T, E: OperationError>(
        &self,
        request: impl IntoFuture<Output = Result<T, E>>,
    ) -> Result<T, Error> {
        self.within(PATIENCE, request).await?.map_err(|error| self.judge(&error))
    }

    /// A member that keeps anyone waiting for `limit` is given up.
    pub async fn within<T>(
        &self,
        limit: Duration,
        work: impl IntoFuture<Output = T>,
    ) -> Result<T, Error> {
        let outcome = self.ended.run_until_cancelled(timeout(limit, work)).await.ok_or(AWAY)?;
        outcome.map_err(|_| self.end(format!("no answer within {limit:?}")))
    }

    /// Ends the session, unless it is only this request that etcd will not take.
    pub fn judge(&self, error: &impl OperationError) -> Error {
        let Some(status) = error.grpc_status() else { return self.end(error) };
        let words = status.message();
        match status.code() {
            Code::ResourceExhausted if words.contains("too many requests") => {
                Error::Unavailable("etcd is overloaded")
            }
            Code::ResourceExhausted => Error::Storage(words.to_owned()),
            Code::InvalidArgument if words.contains("too large") || words.contains("too many") => {
                Error::Storage(words.to_owned())
            }
            Code::NotFound => Error::Unavailable("etcd has lost a lease"),
            // etcd has the last code for a wrong password, and for none.
            Code::PermissionDenied | Code::Unauthenticated | Code::InvalidArgument => {
                self.give_up(format!("{words}; check --etcd-user, its password and its role"))
            }
            _ => {
                let causes =
                    std::iter::successors(std::error::Error::source(status), |it| it.source());
                self.end(causes.last().map_or(words.to_owned(), ToString::to_string))
            }
        }
    }

    /// Returns once every commit that was made before the call is published. Callers who wait
    /// together share one read.
    pub async fn catch_up(&self) -> Result<(), Error> {
        let (waiter, done) = oneshot::channel();
        self.waiters
            .try_send(waiter)
            .map_err(|_| Error::Unavailable("too many requests are waiting"))?;
        self.ended.run_until_cancelled(done).await.and_then(Result::ok).ok_or(AWAY)
    }

    /// Returns once the commit at `revision` is published.
    pub async fn reach(&self, revision: Revision) -> Result<(), Error> {
        let mut published = self.published.subscribe();
        let reached = async { published.wait_for(|it| *it >= Some(revision)).await.is_ok() };
        self.within(PATIENCE, reached).await.map(drop)
    }

    /// Says whether the lease still exists.
    pub async fn keep_alive(&self, lease: LeaseId) -> Result<bool, Error> {
        let mut keeper = self.keepers.lock().pop().unwrap_or_else(|| self.client.lease_keeper());
        keeper.keep_alive(lease);
        let renewal =
            self.ask(keeper.try_next()).await?.ok_or_else(|| self.end("it ended a stream"))?;
        let mut idle = self.keepers.lock();
        if idle.len() < MAX_IDLE_KEEPERS {
            idle.push(keeper);
        }
        Ok(renewal.info().ttl.is_some())
    }

    /// Puts a key that lasts for at least `ttl`.
    pub async fn put_leased(
        &self,
        key: &str,
        value: Vec<u8>,
        ttl: Duration,
    ) -> Result<LeaseId, Error> {
        let lease = self.grant(ttl).await?;
        self.ask(self.client.put(key).value(value).lease(lease)).await.map(|_| lease)
    }

    /// The same, unless the key is there.
    pub async fn put_back(&self, key: &str, value: Vec<u8>, ttl: Duration) -> Result<(), Error> {
        let put = Put::new(key).value(value).lease(self.grant(ttl).await?);
        let transaction = self.client.transaction().when([TransactionCheck::not_present(key)]);
        self.ask(transaction.and_then_do(put).commit()).await.map(drop)
    }

    async fn grant(&self, ttl: Duration) -> Result<LeaseId, Error> {
        Ok(self.ask(self.client.grant_lease().ttl(whole_seconds(ttl))).await?.info().lease_id)
    }
}

/// etcd counts in seconds.
pub(super) fn whole_seconds(ttl: Duration) -> Duration {
    Duration::from_secs(ttl.as_secs() + u64::from(ttl.subsec_nanos() > 0))
}
