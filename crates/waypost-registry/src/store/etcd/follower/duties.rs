//! What a server does beside watching, for as long as its session lasts.

use std::convert::Infallible;
use std::time::Duration;

use etcdrs::ResponseHeader;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use crate::Error;
use crate::catalog::Timer;
use crate::store::etcd::Shared;
use crate::store::etcd::layout::json;
use crate::store::etcd::session::{AWAY, Session, Waiter};

const PROBE: Duration = Duration::from_millis(250);
const MEMBERSHIP: Duration = Duration::from_secs(3);
const SWEEP: Duration = Duration::from_secs(30);
const PUTS_AT_ONCE: usize = 256;

/// Reads the head for those who wait, and now and then anyway: a member that is cut off from the rest
/// keeps a watch silent, but cannot answer a read.
pub(super) async fn read_head(
    shared: &Shared,
    session: &Session,
    mut last: ResponseHeader,
    mut waiters: mpsc::Receiver<Waiter>,
) -> Result<Infallible, Error> {
    let mut waiting = Vec::new();
    loop {
        _ = timeout(PROBE, waiters.recv_many(&mut waiting, usize::MAX)).await;
        let response = session.ask(session.client.get(shared.layout.head())).await?;
        let header = *response.header();
        let has_gone_back =
            header.cluster_id() != last.cluster_id() || header.revision() < last.revision();
        let head = response.record().filter(|_| !has_gone_back);
        let head = head.ok_or_else(|| session.end("it has lost or replaced its data"))?;
        // Heartbeats may have failed during the election, and a deposed leader may revoke live leases.
        if std::mem::replace(&mut last, header).raft_term() != header.raft_term() {
            shared.state.lock().timers.excuse(Instant::now());
        }
        session.reach(head.metadata().modified_revision).await?;
        waiting.drain(..).for_each(|waiter| _ = waiter.send(()));
    }
}

pub(super) async fn put_back(
    shared: &Shared,
    session: &Session,
    mut debts: mpsc::UnboundedReceiver<(Timer, Duration)>,
) -> Result<Infallible, Error> {
    let pay = |(timer, left): (Timer, Duration)| async move {
        let Some(key) = shared.layout.timer(&timer) else { return };
        // A session that ends over this pays again after loading.
        _ = session.put_back(&key, json(&None::<Duration>), left).await;
    };
    stream::poll_fn(|context| debts.poll_recv(context))
        .for_each_concurrent(PUTS_AT_ONCE, pay)
        .await;
    Err(AWAY)
}

pub(super) async fn stay_member(shared: &Shared, session: &Session) -> Result<Infallible, Error> {
    let (key, node) = {
        let members = &shared.state.lock().members;
        (shared.layout.server(&members.own_id), json(&members.own_node))
    };
    loop {
        // A store that is full takes no key, and its catalog must still be served.
        let lease = session.put_leased(&key, node.clone(), MEMBERSHIP).await.ok();
        loop {
            sleep(MEMBERSHIP / 4).await;
            let Some(lease) = lease else { break };
            if session.keep_alive(lease).await != Ok(true) {
                break;
            }
        }
    }
}

/// Ends the long leases of timers that have stopped. Short ones end by themselves.
pub(super) async fn sweep(shared: &Shared, session: &Session) -> Result<Infallible, Error> {
    loop {
        sleep(SWEEP).await;
        let leases: Vec<_> = {
            let state = shared.state.lock();
            let own = state
                .timers
                .leftovers(SWEEP)
                .filter(|it| state.members.is_in_charge_of(&it.0.owner()));
            own.map(|(_, lease)| lease).collect()
        };
        for lease in leases {
            _ = session.ask(session.client.revoke_lease(lease)).await;
        }
    }
}
