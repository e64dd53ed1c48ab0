//! The registry's trouble never counts against an instance.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;
use waypost_client::{Discovery, Registration};
use waypost_testkit::{Link, Process, Server, eventually, free_port};

use super::Cluster;
use crate::support::*;

const TTL: Duration = Duration::from_secs(3);

#[tokio::test]
#[ignore = "needs etcd"]
async fn without_etcd_a_server_says_that_it_is_stale_refuses_writes_and_expires_nothing() {
    let mut cluster = Cluster::<1>::start("").await;
    cluster.servers[0].register("a", orders(1, json!({"ttl": "3s"}))).await;
    cluster.all_list(&["a"]).await;
    cluster.members[0].peer.kill().await;
    let (server, port) = (&cluster.servers[1], free_port());
    let flags =
        format!("--etcd 127.0.0.1:{} --http 127.0.0.1:{port}", cluster.members[0].peer.port);
    let unloaded = Process::start(serve(&flags));
    eventually("it to notice", async || server.metric("stale").await == 1).await;
    // Other processes' clocks cannot be faked.
    sleep(TTL * 2).await;

    assert!(tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_err());
    assert!(unloaded.end("SIGTERM").await.success());
    let reply = server.call("GET /v1/health/service/orders").await;
    assert!(
        reply.headers.contains_key("waypost-stale")
            && reply.headers["x-consul-knownleader"] == "false"
    );
    assert_eq!(server.resolve("orders.").await, ["127.0.0.1"]);
    for line in [
        "PUT instances/a/heartbeat",
        "PUT instances/b/heartbeat",
        "DELETE instances/a",
        "GET /v1/catalog/services?consistent",
    ] {
        assert_eq!(server.call(line).await.status, 503, "{line}");
    }

    cluster.members[0].peer.launch();
    eventually("its return", async || server.call("PUT instances/a/heartbeat").await.status == 204)
        .await;
    assert_eq!(causes(server, "a").await, ["registered"]);
    cluster.all_list(&[]).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_key_that_etcd_loses_early_is_put_back() {
    let cluster = Cluster::<1>::start("").await;
    let (etcd, [a, b, _]) = (&cluster.members[0], &cluster.servers);
    a.register("a", orders(1, json!({"ttl": "1h"}))).await;
    let lease = async || {
        let listing: Value =
            etcd.ctl("get --prefix /waypost/leases/ -w json").await.success().parse().unwrap();
        listing["kvs"][0]["lease"].as_u64()
    };
    let first = lease().await.unwrap();
    etcd.ctl(&format!("lease revoke {first:x}")).await.success();
    eventually("another lease", async || lease().await.is_some_and(|it| it != first)).await;
    assert_eq!(b.call("PUT instances/a/heartbeat").await.status, 204);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_paused_leader_costs_no_live_instance_and_the_dead_still_go() {
    let cluster = Cluster::<3>::start("").await;
    let urls: Vec<_> = cluster.servers.iter().map(Server::url).collect();
    let registration = Registration::new("orders", 1).id("live").ttl(TTL * 2);
    let _live = Discovery::from_url(&urls.join(",")).unwrap().register(registration).unwrap();
    cluster.all_list(&["live"]).await;
    let mut leader = None;
    for member in &cluster.members {
        leader = leader.or(member
            .ctl("endpoint status")
            .await
            .success()
            .contains(", true,")
            .then_some(member));
    }
    cluster.servers[0].register("dead", orders(2, json!({"ttl": "3s"}))).await;

    leader.unwrap().peer.process().signal("SIGSTOP");
    sleep(TTL * 4).await;
    cluster.all_list(&["live"]).await;
    leader.unwrap().peer.process().signal("SIGCONT");
    eventually("a write", async || {
        cluster.servers[0].try_register("clock", orders(3, json!({"ttl": "3s"}))).await.status
            == 200
    })
    .await;
    cluster.all_list(&["live"]).await;
    assert_eq!(
        causes(&cluster.servers[2], "live").await.iter().filter(|it| *it == "expired").count(),
        0
    );
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_watcher_leaves_a_server_that_is_cut_off_and_that_one_catches_up_after_a_compaction() {
    let cluster = Cluster::<1>::start("").await;
    let (etcd, well) = (&cluster.members[0], &cluster.servers[0]);
    let link = Link::to(etcd.peer.port).await;
    let cut_off = Server::start(serve(&format!("--etcd 127.0.0.1:{}", link.port))).await;
    well.register("a", orders(1, json!({}))).await;
    let discovery = Discovery::from_url(&format!("{},{}", cut_off.url(), well.url())).unwrap();
    let instancer = discovery.service("orders").watch().unwrap();
    instancer.ready(Duration::from_secs(30)).await.unwrap();

    link.stall();
    well.register("b", orders(2, json!({}))).await;
    well.call("DELETE instances/a").await;
    etcd.ctl(&format!("compact --physical {}", cluster.revision().await)).await.success();
    eventually("the watcher to move", async || {
        instancer.instances().unwrap().iter().map(|it| &it.id).eq(["b"])
    })
    .await;
    assert_eq!(listed(&cut_off, "orders").await, ["a"]);
    link.mend();
    eventually("it to catch up", async || cut_off.resolve("orders.").await == ["127.0.0.2"]).await;
}
