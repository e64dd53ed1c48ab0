//! A disk that refuses writes, which takes a hand on the database's own connection.

use std::path::Path;

use rusqlite::Connection;
use tempfile::tempdir;
use tokio::time::sleep;
use waypost_core::{Health, Name};

use super::*;
use crate::Register;
use crate::model::{Check, CheckKind, InstanceKey, Origin, Owner, Spec};

const TTL: Duration = Duration::from_secs(10);
/// The paused clock moves on only when all work is done, so this much later it has been.
const MOMENT: Duration = Duration::from_millis(1);

struct Server {
    store: Embedded,
    feed: Arc<Feed>,
}

impl Server {
    fn start(folder: &Path, prepare: impl FnOnce(&Connection)) -> Self {
        let (database, Loaded { catalog, events }) = Database::open(folder).unwrap();
        prepare(&database.connection);
        let (store, feed) = Embedded::start(Some(database), Feed::new(catalog, events, 1));
        Self { store, feed }
    }

    /// Stores `commands`, and starts again with a file that cannot grow.
    async fn full_after(folder: &Path, commands: Vec<Command>) -> Self {
        let server = Self::start(folder, |_| {});
        server.store.write(Caller::Registry, commands).await.unwrap();
        server.store.close().await;
        // SQLite raises a limit that is too low to the present size.
        Self::start(folder, |it| it.pragma_update(None, "max_page_count", 1).unwrap())
    }

    async fn run(&self, command: impl Into<Command>) -> Result<(), Error> {
        self.store.write(Caller::Registry, vec![command.into()]).await
    }

    fn health(&self, id: &str) -> Option<Health> {
        self.feed.catalog().entry(&key(id)).map(|entry| entry.health)
    }
}

fn key(id: &str) -> InstanceKey {
    InstanceKey::native(Name::DEFAULT, id.parse().unwrap())
}

fn leased(id: &str) -> Register {
    let spec = Spec::new("orders".parse().unwrap(), Origin::Native);
    let spec = Spec { address: "127.0.0.1".parse().ok(), lease: Some(TTL), ..spec };
    Register { key: key(id), spec, checks: Vec::new(), keep_other_checks: false, is_leaving: false }
}

/// An instance whose checks' failing takes pages to write down.
fn checked(id: &str) -> Register {
    let check = |number| {
        let id = format!("{id}-{number}").parse().unwrap();
        Check::new(id, "pulse".repeat(80), CheckKind::Ttl(TTL), Health::Passing)
    };
    let mut register = Register { checks: (0..60).map(check).collect(), ..leased(id) };
    register.spec.lease = None;
    register
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_refuses_writes_and_keeps_reads_and_heartbeats() {
    let folder = tempdir().unwrap();
    let server = Server::full_after(folder.path(), vec![leased("a").into()]).await;
    let index = server.feed.catalog().index();

    let refusal = server.run(checked("b")).await.unwrap_err();
    assert!(matches!(&refusal, Error::Storage(why) if why.contains("full")), "{refusal}");
    sleep(TTL / 2).await;
    assert!(!server.store.status().writable);
    assert_eq!((server.health("a"), server.health("b")), (Some(Health::Passing), None));
    assert_eq!(server.feed.catalog().index(), index);
    assert_eq!(server.run(Command::Heartbeat(key("a"))).await, Ok(()));
    assert_eq!(server.run(leased("a")).await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_delays_no_expiry_and_lowers_no_index() {
    let folder = tempdir().unwrap();
    let commands = vec![leased("a").into(), checked("b").into()];
    let server = Server::full_after(folder.path(), commands).await;

    sleep(TTL + MOMENT).await;
    assert!(!server.store.status().writable);
    assert_eq!((server.health("a"), server.health("b")), (None, Some(Health::Critical)));
    assert_eq!(server.run(Command::Heartbeat(key("b"))).await, Ok(()));
    assert_eq!(server.health("b"), Some(Health::Passing));

    let index = server.feed.catalog().index();
    server.store.close().await;
    // The expiry was never stored, so the catalog differs and needs an index of its own.
    assert!(Server::start(folder.path(), |_| {}).feed.catalog().index() > index);
}

#[tokio::test(start_paused = true)]
async fn on_a_full_disk_registering_again_revives_but_changes_no_details() {
    let folder = tempdir().unwrap();
    let server = Server::full_after(folder.path(), vec![checked("a").into()]).await;
    sleep(TTL + MOMENT).await;

    let mut annotated = checked("a");
    annotated.checks.iter_mut().for_each(|check| check.notes = "new".repeat(100));
    assert!(matches!(server.run(annotated).await, Err(Error::Storage(_))));
    assert_eq!(server.health("a"), Some(Health::Critical));
    assert_eq!(server.run(checked("a")).await, Ok(()));
    assert_eq!(server.health("a"), Some(Health::Passing));
}

#[tokio::test(start_paused = true)]
async fn what_happened_while_the_disk_was_full_is_stored_once_there_is_room() {
    let folder = tempdir().unwrap();
    // The writer owns its connection, so the disk's state is set through a second database.
    let path = folder.path().join("disk.db");
    let disk = Connection::open(&path).unwrap();
    disk.execute_batch("CREATE TABLE space (free); INSERT INTO space VALUES (true)").unwrap();
    let server = Server::start(folder.path(), |connection| {
        connection.execute("ATTACH ? AS disk", [path.to_str()]).unwrap();
        let refuse_while_full = "
            PRAGMA disk.locking_mode = NORMAL;
            CREATE TEMP TRIGGER refuse BEFORE INSERT ON commits WHEN NOT (SELECT free FROM space)
            BEGIN SELECT raise(ABORT, 'full'); END";
        connection.execute_batch(refuse_while_full).unwrap();
    });
    server.run(leased("a")).await.unwrap();

    disk.execute_batch("UPDATE space SET free = false").unwrap();
    let refused = server.run(Command::Deregister(Owner::Instance(key("a")))).await;
    assert!(matches!(refused, Err(Error::Storage(_))), "{refused:?}");
    sleep(TTL + MOMENT).await;
    assert_eq!((server.health("a"), server.store.status().writable), (None, false));

    disk.execute_batch("UPDATE space SET free = true").unwrap();
    sleep(TTL).await;
    assert!(server.store.status().writable);
    server.store.close().await;
    let server = Server::start(folder.path(), |_| {});
    assert_eq!(server.health("a"), None);
    assert_eq!(server.feed.history.since(0).len(), 2, "registered and expired");
}
