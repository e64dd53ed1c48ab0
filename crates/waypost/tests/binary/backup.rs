//! `export` and `import`.

use serde_json::{Value, json};
use waypost_testkit::{Reply, Server, run};

use crate::cluster::Cluster;
use crate::support::*;

/// What the first release wrote. Every later one must read it.
const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/backup-1.json");

/// The backup, without the indexes, which each store gives anew.
async fn contents(server: &Server) -> Value {
    without_indexes(server.call("GET backup").await.json())
}

fn without_indexes(mut backup: Value) -> Value {
    for list in ["nodes", "instances"] {
        let items = backup[list].as_array_mut().expect("a list");
        items.retain(|item| item["name"] != "local");
        for item in items.iter_mut().filter_map(Value::as_object_mut) {
            item.retain(|field, _| field != "created" && field != "modified");
        }
    }
    backup
}

async fn move_catalog(from: &Server, to: &Server) {
    let folder = tempfile::tempdir().expect("a folder");
    let file = folder.path().join("backup.json").display().to_string();
    run(cli(from, &format!("export {file}"))).await.success();
    run(cli(to, &format!("import {file}"))).await.success();
}

#[tokio::test]
async fn a_backup_of_the_first_format_comes_back_whole_and_importing_again_changes_nothing() {
    let server = server().await;
    let import = async || run(cli(&server, &format!("import {FORMAT_1}"))).await.success();
    assert_eq!(import().await, "imported 4 instances on 4 nodes\n");
    let written = std::fs::read_to_string(FORMAT_1).unwrap().parse().unwrap();
    assert_eq!(contents(&server).await, without_indexes(written));
    let index = server.metric("index").await;
    import().await;
    assert_eq!(server.metric("index").await, index);
}

#[tokio::test]
async fn a_bad_backup_is_refused_before_anything_is_imported() {
    let (server, file) = (server().await, tempfile::NamedTempFile::new().unwrap());
    let good = std::fs::read_to_string(FORMAT_1).unwrap();
    for (text, words) in [
        (good.replace("\"waypost_backup\": 1", "\"waypost_backup\": 2"), "upgrade waypost"),
        (good[..good.len() / 2].to_owned(), "is not what `waypost export` writes"),
        (good.replace("\"lease\"", "\"ttl\""), "unknown field"),
        (good.replace("192.0.2.4", "169.254.1.1"), "link-local"),
        (good.replace("\"name\": \"db\"", "\"name\": \"other\""), "is not in the backup"),
    ] {
        std::fs::write(&file, text).unwrap();
        run(cli(&server, &format!("import {}", file.path().display()))).await.failure(2, words);
    }
    assert_eq!(server.metric("instances").await, 0);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_catalog_moves_to_etcd_and_back_whole() {
    let (single, cluster) =
        (Server::start(serve("--in-memory")).await, Cluster::<1>::start("--node-name local").await);
    run(cli(&single, &format!("import {FORMAT_1}"))).await.success();
    // More than one request holds, and than one transaction does.
    for number in 0..400 {
        let service = json!({"Service": format!("s{number}"), "Meta": {"filler": "x".repeat(500)}});
        let registration = json!({"Node": "crowd", "Address": "192.0.2.9", "Service": service});
        assert_eq!(
            Reply::to(single.request("PUT /v1/catalog/register").json(&registration)).await.status,
            200
        );
    }
    let ([a, b, c], back) = (&cluster.servers, Server::start(serve("--in-memory")).await);
    move_catalog(&single, a).await;
    move_catalog(b, &back).await;
    assert_eq!(contents(&back).await, contents(&single).await);

    assert_eq!(
        Reply::to(c.request("PUT /v1/catalog/deregister").json(&json!({"Node": "crowd"})))
            .await
            .status,
        200
    );
    assert_eq!(contents(a).await["instances"].as_array().unwrap().len(), 4);
}
