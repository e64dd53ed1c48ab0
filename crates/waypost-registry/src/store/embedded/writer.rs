//! The one task that changes the catalog. Whatever queued up during one fsync shares the next.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use foldhash::HashSet;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Shared;
use super::sqlite::{Batch, Database};
use crate::catalog::{Commit, Draft, Timer};
use crate::model::Owner;
use crate::{Catalog, Error, STALL};

const MAX_REQUESTS: usize = 512;
const MAX_TIMEOUTS: usize = 4096;
/// The writer wakes at least this often, so that a longer gap shows that the server stood still.
/// It runs among the tasks that take heartbeats, and so is late whenever they are.
const TICK: Duration = Duration::from_millis(100);
/// How often a disk that refused a write is tried again, if nobody else tries it.
const RETRY: Duration = Duration::from_secs(1);

type Request = crate::store::queue::Request<()>;
type Outcome = Result<(), Error>;

pub(super) struct Writer {
    shared: Arc<Shared>,
    database: Option<Database>,
    /// Records that changed in memory while the disk refused writes.
    unsaved: HashSet<Owner>,
    saved_index: u64,
    retry_at: Instant,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, database: Option<Database>) -> Self {
        let saved_index = shared.feed.catalog().index();
        Self {
            shared,
            database,
            unsaved: HashSet::default(),
            saved_index,
            retry_at: Instant::now(),
        }
    }

    pub async fn run(mut self, mut queue: mpsc::Receiver<Request>, stop: CancellationToken) {
        let mut requests = Vec::new();
        let mut last_turn = Instant::now();
        while !(queue.is_closed() && queue.is_empty()) {
            let tick = Instant::now() + TICK;
            let wake = self.shared.deadlines.lock().earliest().map_or(tick, |due| due.min(tick));
            tokio::select! {
                biased;
                () = stop.cancelled(), if !queue.is_closed() => queue.close(),
                _ = queue.recv_many(&mut requests, MAX_REQUESTS) => {
                    // Lets requests that have already arrived join this batch.
                    tokio::task::yield_now().await;
                    let room = MAX_REQUESTS - requests.len();
                    requests.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(room));
                }
                () = sleep_until(wake) => {}
            }
            let now = Instant::now();
            let timeouts = self.timeouts(now - last_turn, now);
            last_turn = now;
            if !requests.is_empty() || !timeouts.is_empty() || self.is_retry_due() {
                self.commit(&timeouts, &mut requests).await;
            }
        }
        self.retry_at = Instant::now();
        if self.is_retry_due() {
            self.commit(&[], &mut requests).await;
        }
    }

    /// Saving nothing would succeed on a full disk too, and so say nothing of it.
    fn is_retry_due(&self) -> bool {
        !self.unsaved.is_empty() && self.retry_at <= Instant::now()
    }

    fn timeouts(&self, since_last_turn: Duration, now: Instant) -> Vec<Timer> {
        let stall = Some(since_last_turn.saturating_sub(TICK)).filter(|it| *it > STALL);
        if let Some(stall) = stall {
            tracing::warn!("the server stood still for {stall:.1?}; every lease gets a full TTL");
            self.shared.stalls.fetch_add(1, Relaxed);
            self.shared.deadlines.lock().excuse(stall, now);
        }
        let mut deadlines = self.shared.deadlines.lock();
        std::iter::from_fn(|| deadlines.pop_due(now)).take(MAX_TIMEOUTS).collect()
    }

    async fn commit(&mut self, timeouts: &[Timer], requests: &mut Vec<Request>) {
        let base = Arc::clone(&self.shared.feed.catalog());
        let (mut commit, mut outcomes) = draft(&base, timeouts, requests, None);
        if let Err(refusal) = self.save(&commit).await {
            (commit, outcomes) = draft(&base, timeouts, requests, Some(&refusal));
            self.note_unsaved(&commit).await;
        }
        {
            let (mut deadlines, now) = (self.shared.deadlines.lock(), Instant::now());
            commit.owners.iter().for_each(|it| deadlines.follow(it, &base, &commit.catalog, now));
            deadlines.renew(&commit.renewals, now);
        }
        self.shared.feed.publish(commit);
        for (request, outcome) in requests.drain(..).zip(outcomes) {
            // A caller that went away has still had its write.
            _ = request.reply.send(outcome);
        }
    }

    async fn save(&mut self, commit: &Commit) -> Outcome {
        if self.database.is_none() || (commit.owners.is_empty() && !self.is_retry_due()) {
            return Ok(());
        }
        let history = &self.shared.feed.history;
        let mut events = history.since(self.saved_index);
        events.extend_from_slice(&commit.events);
        let batch = Batch {
            catalog: commit.catalog.clone(),
            owners: self.unsaved.iter().chain(&commit.owners).cloned().collect(),
            events,
            history_start: history.start(),
        };
        let saved = self.on_disk(move |database| database.save(&batch)).await;
        let was_writable = self.shared.writable.swap(saved.is_ok(), Relaxed);
        match &saved {
            Ok(()) if !was_writable => tracing::info!("the store takes writes again"),
            Err(error) if was_writable => tracing::error!("{error}"),
            _ => {}
        }
        self.retry_at = Instant::now() + RETRY;
        saved.inspect(|()| {
            self.unsaved.clear();
            self.saved_index = commit.catalog.index();
        })
    }

    async fn note_unsaved(&mut self, commit: &Commit) {
        self.unsaved.extend(commit.owners.iter().cloned());
        let index = commit.catalog.index();
        if !commit.owners.is_empty()
            && let Err(error) = self.on_disk(move |database| database.reserve(index)).await
        {
            tracing::debug!("indexes may fall after a restart: {error}");
        }
    }

    async fn on_disk<E: ToString>(
        &mut self,
        work: impl FnOnce(&mut Database) -> Result<(), E> + Send + 'static,
    ) -> Outcome {
        let Some(mut database) = self.database.take() else { return Ok(()) };
        let task = tokio::task::spawn_blocking(move || {
            let result = work(&mut database).map_err(|error| Error::Storage(error.to_string()));
            (database, result)
        });
        let (database, result) = task.await.expect("the database does not panic");
        self.database = Some(database);
        result
    }
}

/// Runs a batch. With a `refusal` from the disk, only what needs no disk is run.
fn draft(
    base: &Catalog,
    timeouts: &[Timer],
    requests: &[Request],
    refusal: Option<&Error>,
) -> (Commit, Vec<Outcome>) {
    let mut draft = Draft::new(base, base.index() + 1, SystemTime::now());
    timeouts.iter().for_each(|timer| draft.time_out(timer));
    let run = |request: &Request| {
        let needs_disk = |command| draft.catalog().needs_storing(command);
        match refusal {
            Some(refusal) if request.commands.iter().any(needs_disk) => Err(refusal.clone()),
            _ => draft.run(&request.caller, &request.commands),
        }
    };
    let outcomes = requests.iter().map(run).collect();
    (draft.finish(), outcomes)
}
