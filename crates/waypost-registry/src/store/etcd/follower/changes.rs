//! Applies what the watch brings.

use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use etcdrs::client::WatchEvent;
use etcdrs::{Record as Pair, Revision};
use futures_util::StreamExt;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;
use waypost_core::api::Event;

use super::load::{leased, read, read_head};
use crate::Error;
use crate::catalog::{Draft, Edit, Timer};
use crate::model::Owner;
use crate::store::etcd::Shared;
use crate::store::etcd::layout::Key;
use crate::store::etcd::session::Session;

/// The parts of a commit whose head has not come yet.
#[derive(Default)]
struct Pending {
    edits: Vec<Edit>,
    events: Vec<Event>,
}

/// Follows from after `loaded`, and passes on each key that went too early. There is at most one for
/// each timer.
pub(super) async fn apply(
    shared: &Shared,
    session: &Session,
    loaded: Revision,
    owe: UnboundedSender<(Timer, Duration)>,
) -> Result<Infallible, Error> {
    let next = Revision::new(loaded.get() + 1).unwrap_or(loaded);
    let mut watch =
        session.client.watch().prefix(&shared.layout.prefix).start_revision(next).start();
    let mut pending = Pending::default();
    loop {
        let event = watch.next().await.ok_or_else(|| session.end("it ended the watch"))?;
        match event.map_err(|error| session.judge(&error))? {
            WatchEvent::Put { record, .. } => put(shared, session, &record, &mut pending)?,
            WatchEvent::Delete { key, .. } => match shared.layout.parse(key.key()) {
                Some(Key::Head) => return Err(session.end("the catalog was deleted")),
                Some(Key::Record(Owner::Instance(key))) => {
                    pending.edits.push(Edit::RemoveInstance(key))
                }
                Some(Key::Record(Owner::Node(name))) => pending.edits.push(Edit::RemoveNode(name)),
                Some(Key::Timer(timer)) => {
                    let left = shared.state.lock().timers.lose_key(&timer, Instant::now());
                    left.map(|left| owe.send((timer, left)));
                }
                Some(Key::Server(id)) => _ = shared.state.lock().members.live.remove(&id),
                Some(Key::Departure(_) | Key::History) | None => {}
            },
            WatchEvent::Progress { .. } => {}
        }
    }
}

fn put(
    shared: &Shared,
    session: &Session,
    pair: &Pair,
    pending: &mut Pending,
) -> Result<(), Error> {
    match shared.layout.parse(pair.key()) {
        Some(Key::Head) => return publish(shared, session, pair, std::mem::take(pending)),
        Some(Key::Record(Owner::Instance(_))) => {
            pending.edits.push(Edit::PutInstance(read(session, pair)?))
        }
        Some(Key::Record(Owner::Node(_))) => {
            pending.edits.push(Edit::PutNode(read(session, pair)?))
        }
        Some(Key::History) => pending.events = read(session, pair)?,
        Some(Key::Timer(timer)) => {
            if let Some(key) = leased(session, pair)? {
                shared.state.lock().timers.gain_key(timer, key);
            }
        }
        Some(Key::Server(id)) => {
            _ = shared.state.lock().members.live.insert(id, read(session, pair)?)
        }
        Some(Key::Departure(_)) | None => {}
    }
    Ok(())
}

fn publish(shared: &Shared, session: &Session, head: &Pair, pending: Pending) -> Result<(), Error> {
    let (index, state) = (read_head(session, head)?.indexes.index, &mut *shared.state.lock());
    let base = shared.feed.catalog();
    if index != base.index() + 1 {
        return Err(session.end("the catalog was changed from outside"));
    }
    let mut draft = Draft::replaying(&base, index, SystemTime::now());
    pending.edits.into_iter().for_each(|edit| draft.replay(edit));
    let (mut commit, now) = (draft.finish(), Instant::now());
    commit.owners.iter().for_each(|it| state.timers.follow(it, &base, &commit.catalog, now));
    (commit.events, state.head) = (pending.events, Some(head.metadata().modified_revision));
    shared.feed.publish(commit);
    session.published.send_replace(state.head);
    Ok(())
}
