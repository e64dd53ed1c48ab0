//! The one task of a server that commits. Whatever queued up during one commit shares the next.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime};

use etcdrs::Revision;
use etcdrs::client::TransactionCheckOp::Equal;
use etcdrs::client::{Get, TransactionCheck, TransactionOp, TransactionOpResponse};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::session::{AWAY, Session};
use super::{Shared, transactions};
use crate::catalog::{Commit, Draft, Timer};
use crate::{Catalog, Command, Error, STALL};

type Request = crate::store::queue::Request<Vec<Timer>>;
type Outcome = Result<Vec<Timer>, Error>;

const MAX_REQUESTS: usize = 100;
/// Few enough that their expiries fit one transaction.
const MAX_TIMEOUTS: usize = 30;
const TICK: Duration = Duration::from_millis(100);
/// After this many commits without a break, a server that is further from etcd gets its chance.
const MAX_STREAK: u32 = 4;

pub(super) async fn run(shared: Arc<Shared>, mut queue: mpsc::Receiver<Request>) {
    let (mut requests, mut streak) = (Vec::new(), 0);
    loop {
        let tick = Instant::now() + TICK;
        let look = shared.state.lock().timers.next_look().filter(|_| shared.session().is_ok());
        if requests.is_empty() {
            tokio::select! {
                _ = queue.recv_many(&mut requests, MAX_REQUESTS) => {}
                () = sleep_until(look.map_or(tick, |look| look.min(tick))) => {}
            }
            if tick.elapsed() > STALL {
                tracing::warn!(
                    "the server stood still for {:.1?}; every lease gets a full TTL",
                    tick.elapsed()
                );
                shared.stalls.fetch_add(1, Relaxed);
                shared.state.lock().timers.excuse(Instant::now());
            }
        }
        // A failure has ended the session or has been logged, and the timers come up again.
        _ = expire(&shared).await;
        // Whoever has stopped waiting must not find the write applied long afterwards.
        requests.retain(|request| !request.reply.is_closed());
        let started = Instant::now();
        let outcomes = match commit(&shared, &mut requests, MAX_REQUESTS).await {
            Ok(outcomes) => outcomes,
            Err(error) => vec![Err(error); requests.len()],
        };
        streak = if outcomes.is_empty() || queue.is_empty() { 0 } else { streak + 1 };
        for (request, outcome) in requests.drain(..outcomes.len()).zip(outcomes) {
            _ = request.reply.send(outcome);
        }
        if streak == MAX_STREAK {
            streak = 0;
            sleep(started.elapsed().min(TICK).mul_f64(2.0 * fastrand::f64())).await;
        }
    }
}

async fn expire(shared: &Shared) -> Result<(), Error> {
    let (session, now) = (shared.session()?, Instant::now());
    let mut due: Vec<_> = {
        let timers = &mut shared.state.lock().timers;
        std::iter::from_fn(|| timers.next_due(now)).take(MAX_TIMEOUTS).collect()
    };
    if due.is_empty() {
        return Ok(());
    }
    // This also learns of an election, which excuses everyone.
    session.catch_up().await?;
    let (base, head) = {
        let state = shared.state.lock();
        due.retain(|timer| state.timers.has_run_out(timer, now));
        (Arc::clone(&shared.feed.catalog()), state.head.ok_or(AWAY)?)
    };
    let mut draft = Draft::new(&base, base.index() + 1, SystemTime::now());
    due.iter().for_each(|timer| draft.time_out(timer));
    let keys = due.iter().filter_map(|timer| shared.layout.timer(timer));
    let still_absent: Vec<_> = keys.map(TransactionCheck::not_present).collect();
    save(shared, &session, head, split(shared, &base, &draft.finish()), &still_absent)
        .await
        .map(drop)
}

/// Gives the outcomes of the first of `requests`, or of none if another server came first.
async fn commit(
    shared: &Shared,
    requests: &mut [Request],
    most: usize,
) -> Result<Vec<Outcome>, Error> {
    if requests.is_empty() {
        return Ok(Vec::new());
    }
    let (session, mut count, mut is_current) = (shared.session()?, requests.len().min(most), false);
    let (head, outcomes, transactions) = loop {
        let (base, head) = {
            let state = shared.state.lock();
            (Arc::clone(&shared.feed.catalog()), state.head.ok_or(AWAY)?)
        };
        let (commit, outcomes) = draft(&base, &requests[..count]);
        match split(shared, &base, &commit) {
            none if none.is_empty() && is_current => return Ok(outcomes),
            // That nothing changes, or that an ID is unknown, may be said only after catching up.
            none if none.is_empty() => is_current = session.catch_up().await.map(|()| true)?,
            // Only a request that is too large by itself is spread over several transactions.
            several if several.len() > 1 && count > 1 => count /= 2,
            transactions => break (head, outcomes, transactions),
        }
    };
    let total = transactions.len();
    match save(shared, &session, head, transactions, &[]).await {
        Ok(saved) if saved == total => Ok(outcomes),
        Ok(0) => Ok(Vec::new()),
        Ok(_) => {
            // The rest is planned anew, and what is removed already must not count as unknown.
            let catalog = shared.feed.catalog();
            let is_removal =
                |it: &Command| matches!(it, Command::Deregister(_) | Command::RemoveCheck(..));
            requests[0].commands.retain(|it| !is_removal(it) || catalog.plan(it).is_ok());
            Ok(Vec::new())
        }
        // One record that is too large must not fail those that came with it.
        Err(Error::Storage(_)) if count > 1 => Box::pin(commit(shared, requests, 1)).await,
        Err(error) => Ok(vec![Err(error); count]),
    }
}

/// Each request's outcome has the timers that it renews.
fn draft(base: &Catalog, requests: &[Request]) -> (Commit, Vec<Outcome>) {
    let mut draft = Draft::new(base, base.index() + 1, SystemTime::now());
    let run = |request: &Request| {
        let outcome = draft.run(&request.caller, &request.commands);
        let renewals = draft.take_renewals();
        outcome.map(|()| renewals)
    };
    let mut outcomes: Vec<_> = requests.iter().map(run).collect();
    let commit = draft.finish();
    let is_running =
        |timer: &Timer| commit.catalog.timers(&timer.owner()).iter().any(|it| it.0 == *timer);
    outcomes.iter_mut().flatten().for_each(|renewals| renewals.retain(is_running));
    (commit, outcomes)
}

fn split(shared: &Shared, base: &Catalog, commit: &Commit) -> Vec<Vec<TransactionOp>> {
    transactions::split(&shared.layout, base, commit, shared.feed.history.start())
}

/// Says how many of `transactions` were committed before a condition failed. Either way, the latest
/// head that it has learnt of is published.
async fn save(
    shared: &Shared,
    session: &Session,
    mut head: Revision,
    transactions: Vec<Vec<TransactionOp>>,
    conditions: &[TransactionCheck],
) -> Result<usize, Error> {
    let (key, mut saved) = (shared.layout.head(), 0);
    for operations in transactions {
        let unchanged = TransactionCheck::modified_revision(&key, Equal, head);
        let transaction =
            session.client.transaction().when(conditions.iter().cloned().chain([unchanged]));
        let response =
            session.ask(transaction.and_then(operations).or_else_do(Get::new(&key)).commit()).await;
        let is_refused = matches!(response, Err(Error::Storage(_)));
        if let (true, Err(error @ Error::Storage(_))) =
            (shared.writable.swap(!is_refused, Relaxed), &response)
        {
            tracing::error!("{error}");
        }
        let response = response?;
        if !response.succeeded() {
            if let [TransactionOpResponse::Get(Some(latest))] = response.responses() {
                head = latest.metadata().modified_revision;
            }
            break;
        }
        (head, saved) = (response.revision(), saved + 1);
    }
    session.reach(head).await.map(|()| saved)
}
