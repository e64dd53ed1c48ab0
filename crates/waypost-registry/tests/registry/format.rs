//! The stored format: files of version 1 open whole, and others are refused and left alone.

use std::fs;
use std::path::PathBuf;

use rusqlite::Connection;
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};
use waypost_registry::{OpenError, Registry};

use crate::support::*;

/// A data folder made from the fixture.
struct Folder(TempDir);

impl Folder {
    fn version_1() -> Self {
        let folder = Self(tempdir().unwrap());
        folder.execute(include_str!("format-1.sql"));
        folder
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("waypost.db")
    }

    fn execute(&self, sql: &str) {
        Connection::open(self.file()).unwrap().execute_batch(sql).unwrap();
    }

    fn json(&self, query: &str) -> Value {
        let connection = Connection::open(self.file()).unwrap();
        let text: String = connection.query_row(query, [], |row| row.get(0)).unwrap();
        text.parse().unwrap()
    }

    fn open(&self) -> Result<Registry, OpenError> {
        Registry::open(&stored_in(self.0.path()))
    }

    /// The error from opening it, which must name the file and leave it as it was.
    fn refusal(&self) -> OpenError {
        let before = fs::read(self.file()).unwrap();
        let error = self.open().err().unwrap();
        assert!(fs::read(self.file()).unwrap() == before, "the file changed: {error}");
        assert!(error.to_string().contains(self.file().to_str().unwrap()), "{error}");
        error
    }
}

// Nothing here awaits, so the fixture's probes never start.
#[tokio::test]
async fn a_file_of_version_1_opens_whole() {
    let folder = Folder::version_1();
    let nodes = folder.json("SELECT json_group_array(json(record) ORDER BY name) FROM nodes");
    let records =
        folder.json("SELECT json_group_array(json(record) ORDER BY node, id) FROM instances");
    let events = folder.json(
        "SELECT json_group_array(json(value) ORDER BY idx, key) FROM commits, json_each(events)",
    );

    let registry = folder.open().unwrap();
    let catalog = registry.catalog();
    let loaded: Vec<_> = catalog.nodes().flat_map(|node| catalog.on_node(&node.name)).collect();
    // A field that was renamed or dropped would be missing from what is written back.
    assert_eq!(json!(loaded), records);
    assert_eq!(json!(catalog.nodes().collect::<Vec<_>>()), nodes);
    assert_eq!(json!(registry.events()), events);
    assert_eq!(catalog.index(), 42);
    assert_eq!(registry.listed(), ["plain"]);
}

#[tokio::test]
async fn a_file_of_version_1_takes_writes() {
    let folder = Folder::version_1();
    folder.execute("DELETE FROM instances WHERE id = 'probed'");
    let registry = folder.open().unwrap();
    registry.write(CLIENT, [instance("new").into(), deregister("plain")]).await.unwrap();
    registry.close().await;
    assert_eq!(folder.open().unwrap().listed(), ["new"]);
}

#[tokio::test]
async fn a_newer_file_is_refused() {
    let folder = Folder::version_1();
    folder.execute("PRAGMA user_version = 2");
    let error = folder.refusal();
    assert!(matches!(error, OpenError::Newer { found: 2, known: 1, .. }), "{error}");
}

#[tokio::test]
async fn a_file_with_damaged_bytes_is_refused() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        Vec::clear,
        |bytes| bytes.truncate(bytes.len() / 2),
        |bytes| bytes[..100].fill(b'x'),
        |bytes| bytes[4096..8192].fill(0),
    ];
    for damage in damages {
        let folder = Folder::version_1();
        let mut bytes = fs::read(folder.file()).unwrap();
        damage(&mut bytes);
        fs::write(folder.file(), bytes).unwrap();
        let error = folder.refusal();
        assert!(matches!(error, OpenError::Damaged { .. }), "{error}");
    }
}

#[tokio::test]
async fn a_sound_database_with_the_wrong_contents_is_refused() {
    for damage in [
        "PRAGMA application_id = 0",
        "DROP TABLE instances",
        "DELETE FROM commits",
        "DELETE FROM nodes",
        "UPDATE instances SET record = '{}' WHERE id = 'plain'",
    ] {
        let folder = Folder::version_1();
        folder.execute(damage);
        let error = folder.refusal();
        assert!(matches!(error, OpenError::Damaged { .. }), "{damage}: {error}");
    }
}
