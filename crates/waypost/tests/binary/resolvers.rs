//! The DNS server as real resolvers see it.

use serde_json::json;
use waypost_testkit::{Server, run};

use crate::support::*;

async fn dig(server: &Server, question: &str) -> String {
    let arguments = format!("@{} -p {} {question}", server.dns.ip(), server.dns.port());
    run(command("dig", &arguments)).await.success()
}

#[tokio::test]
#[ignore = "needs dig"]
async fn dig_follows_an_srv_record_to_its_instance() {
    let server = server().await;
    server.register("a", orders(7, json!({"ports": {"admin": 3001}}))).await;
    let target = "127-0-0-7.orders.default.svc.waypost.internal.";
    for transport in ["+notcp", "+tcp", "+noedns"] {
        let ask = async |question| dig(&server, &format!("+short {transport} {question}")).await;
        let srv = ask("SRV _admin._tcp.orders.default.svc.waypost.internal").await;
        assert_eq!(srv, format!("1 1 3001 {target}\n"));
        assert_eq!(ask(target).await, "127.0.0.7\n");
    }
    for (question, status) in
        [("AAAA orders.service.consul", "NOERROR"), ("A nothing.service.consul", "NXDOMAIN")]
    {
        let reply = dig(&server, question).await;
        for words in [status, "ANSWER: 0, AUTHORITY: 1", "SOA"] {
            assert!(reply.contains(words), "{reply}");
        }
    }
}

#[tokio::test]
#[ignore = "needs dig"]
async fn dig_gets_by_tcp_what_a_datagram_cannot_hold() {
    let server = server().await;
    for host in 1..=200 {
        server.register(&format!("i{host}"), orders(host, json!({}))).await;
    }
    let reply = dig(&server, "+noedns orders.service.consul").await;
    assert!(
        reply.contains("Truncated, retrying in TCP") && reply.contains("ANSWER: 200"),
        "{reply}"
    );
}

#[tokio::test]
#[ignore = "needs Linux namespaces, ip and glibc"]
async fn glibc_finds_short_names_through_a_search_list() {
    let folder = tempfile::tempdir().unwrap();
    let resolv_conf = folder.path().join("resolv.conf");
    // Not the address that the kernel would pick for the reply by itself.
    let settings = "nameserver 127.0.0.53\noptions ndots:5\n\
                    search default.svc.waypost.internal svc.waypost.internal waypost.internal\n";
    std::fs::write(&resolv_conf, settings).unwrap();
    let setup =
        format!("ip link set lo up; mount --bind {} /etc/resolv.conf", resolv_conf.display());
    let serve = serve("--in-memory --dns 0.0.0.0:53");
    let server = Server::start(unshared("--mount --net", &setup, &serve)).await;
    let inside = async |program: &str, arguments: &str| {
        let mut enter = beside(&server.process, "--mount --net", &command(program, arguments));
        enter.env("WAYPOST_URL", server.url());
        run(enter).await
    };
    inside(BINARY, "register --service orders --port 1 --address 127.0.0.7").await.success();
    inside(BINARY, "register --service orders --port 1 --address ::1 -n prod").await.success();

    for (name, address) in [
        ("orders", "127.0.0.7"),
        ("orders.prod", "::1"),
        ("orders.service.consul", "127.0.0.7"),
        ("orders.default.svc.waypost.internal", "127.0.0.7"),
    ] {
        let found = inside("getent", &format!("ahosts {name}")).await.success();
        assert_eq!(found.split_whitespace().next(), Some(address), "{name}");
    }
    inside("getent", "ahosts billing").await.failure(2, "");
}
