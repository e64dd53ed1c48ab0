//! The way from those who write to a store's one writer.

use std::time::Duration;

use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use crate::{Caller, Command, Error};

const LENGTH: usize = 16_384;
const STOPPING: Error = Error::Unavailable("the server is stopping");

pub(super) struct Request<T> {
    pub caller: Caller,
    pub commands: Vec<Command>,
    pub reply: oneshot::Sender<Result<T, Error>>,
}

pub(super) struct Queue<T> {
    requests: mpsc::Sender<Request<T>>,
    patience: Duration,
}

impl<T> Queue<T> {
    pub fn new(patience: Duration) -> (Self, mpsc::Receiver<Request<T>>) {
        let (requests, receiver) = mpsc::channel(LENGTH);
        (Self { requests, patience }, receiver)
    }

    pub async fn submit(&self, caller: Caller, commands: Vec<Command>) -> Result<T, Error> {
        let (reply, outcome) = oneshot::channel();
        self.requests.try_send(Request { caller, commands, reply }).map_err(
            |error| match error {
                TrySendError::Full(_) => Error::Unavailable("too many writes are waiting"),
                TrySendError::Closed(_) => STOPPING,
            },
        )?;
        let late = Error::Unavailable("the store is not answering, and may yet take the write");
        timeout(self.patience, outcome).await.map_err(|_| late)?.unwrap_or(Err(STOPPING))
    }
}
