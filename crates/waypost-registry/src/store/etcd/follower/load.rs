//! Reads the whole prefix at one revision, and puts it in place of this server's copy.

use std::collections::BTreeMap;
use std::time::Duration;

use etcdrs::client::{Put, TransactionCheck};
use etcdrs::{ClusterId, Record as Pair, ResponseHeader};
use foldhash::HashMap;
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;
use waypost_core::api::Event;

use crate::catalog::Timer;
use crate::model::Owner;
use crate::store::etcd::Shared;
use crate::store::etcd::layout::{FORMAT_VERSION, Head, Key, json};
use crate::store::etcd::session::Session;
use crate::store::etcd::timers::LeasedKey;
use crate::{Catalog, Error};

const LOAD_TIMEOUT: Duration = Duration::from_secs(30);

/// Gives where the reading was done, and the timers' keys that this server owes.
pub(super) async fn everything(
    shared: &Shared,
    session: &Session,
    cluster: &mut Option<ClusterId>,
) -> Result<(ResponseHeader, Vec<(Timer, Duration)>), Error> {
    found_if_new(shared, session).await?;
    let list = async {
        let listing = session.client.list_prefix(&shared.layout.prefix).await?;
        Ok::<_, etcdrs::GetError>((
            *listing.header(),
            listing.into_stream().try_collect::<Vec<_>>().await?,
        ))
    };
    let (header, pairs) =
        session.within(LOAD_TIMEOUT, list).await?.map_err(|it| session.judge(&it))?;

    let key = shared.layout.head();
    let head =
        pairs.iter().find(|it| *it.key() == key).ok_or_else(|| session.end("the head has gone"))?;
    let (indexes, revision) =
        (read_head(session, head)?.indexes, head.metadata().modified_revision);
    let (mut nodes, mut records, mut departures, mut events) = (vec![], vec![], vec![], vec![]);
    let (mut keys, mut live) = (HashMap::default(), BTreeMap::new());
    for pair in &pairs {
        match shared.layout.parse(pair.key()) {
            Some(Key::Record(Owner::Node(_))) => nodes.push(read(session, pair)?),
            Some(Key::Record(Owner::Instance(_))) => records.push(read(session, pair)?),
            Some(Key::Departure(service)) => departures.push((service, read(session, pair)?)),
            Some(Key::History) => events.extend(read::<Vec<Event>>(session, pair)?),
            Some(Key::Timer(timer)) => keys.extend(leased(session, pair)?.map(|key| (timer, key))),
            Some(Key::Server(id)) => _ = live.insert(id, read(session, pair)?),
            Some(Key::Head) | None => {}
        }
    }
    let catalog = Catalog::resume(indexes, nodes, records, departures);

    let state = &mut *shared.state.lock();
    let is_another =
        cluster.replace(header.cluster_id()).is_some_and(|it| it != header.cluster_id());

    let owed = state.timers.reload(&catalog, keys, Instant::now());
    (state.head, state.members.live) = (Some(revision), live);
    let is_restored = shared.feed.replace(catalog, events) || is_another;
    session.published.send_replace(state.head);
    if is_restored {
        tracing::warn!("etcd was restored or replaced, so watchers start over");
        shared.feed.subscribers.lock().dismiss_watchers();
    }
    Ok((header, owed))
}

/// Writes the first head, unless the prefix holds something that is not a catalog.
async fn found_if_new(shared: &Shared, session: &Session) -> Result<(), Error> {
    let (layout, client) = (&shared.layout, &session.client);
    let count = async |prefix: String| session.ask(client.list_prefix(prefix).count_only()).await;
    if session.ask(client.get(layout.head())).await?.record().is_some() {
        return Ok(());
    }
    let records = count(format!("{}nodes/", layout.prefix)).await?.count();
    if session.ask(client.get(layout.head())).await?.record().is_none() && records > 0 {
        let (prefix, advice) = (&layout.prefix, "restore it, or choose another --etcd-prefix");
        return Err(session.give_up(format!("{prefix} has records but no head; {advice}")));
    }
    let first = Put::new(layout.head()).value(json(&Head::new(Catalog::empty(1).indexes())));
    let transaction = client.transaction().when([TransactionCheck::not_present(layout.head())]);
    session.ask(transaction.and_then_do(first).commit()).await.map(drop)
}

pub(super) fn read_head(session: &Session, pair: &Pair) -> Result<Head, Error> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    match read::<Version>(session, pair)?.format {
        found if found > FORMAT_VERSION => Err(session.give_up(format!(
            "the catalog has format version {found}, and this waypost reads up to {FORMAT_VERSION}; upgrade waypost"
        ))),
        _ => read(session, pair),
    }
}

pub(super) fn leased(session: &Session, pair: &Pair) -> Result<Option<LeasedKey>, Error> {
    let period = read(session, pair)?;
    Ok(pair.metadata().lease.map(|lease| LeasedKey { lease, period }))
}

pub(super) fn read<T: DeserializeOwned>(session: &Session, pair: &Pair) -> Result<T, Error> {
    serde_json::from_slice(pair.value()).map_err(|error| {
        let key = String::from_utf8_lossy(pair.key());
        session.give_up(format!("the key {key:?} is damaged or is not waypost's ({error})"))
    })
}
