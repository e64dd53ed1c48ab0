use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn one_stream_follows_every_service() {
    let server = server().await;
    server.register("a", orders(1, json!({}))).await;
    let mut watch = server.stream("GET watch").await;
    assert_eq!(ids(&watch.next().await), ["a"]);
    for n in 0..300 {
        let (id, service) = (format!("i{n}"), format!("service{n}"));
        server.register(&id, orders(1, json!({"service": service}))).await;
        let event = watch.next().await;
        assert_eq!((&event["service"], ids(&event)), (&json!(service), vec![id]));
    }
    server.call("DELETE instances/a").await;
    let event = watch.next().await;
    assert_eq!((&event["service"], &event["instances"]), (&json!("orders"), &json!([])));
}

#[tokio::test]
async fn heartbeats_and_other_services_send_no_event() {
    let (server, a) = (server().await, orders(1, json!({"ttl": "1h"})));
    server.register("a", a.clone()).await;
    let mut watch = server.stream("GET watch?service=orders").await;
    let first = watch.next().await;

    server.register("a", a).await;
    server.call("PUT instances/a/heartbeat").await;
    server.register("x", orders(1, json!({"service": "billing"}))).await;
    assert_eq!(server.call("GET services/orders").await.json(), first);

    server.register("b", orders(2, json!({}))).await;
    assert_eq!(ids(&watch.next().await), ["a", "b"]);
}

#[tokio::test]
async fn sigterm_ends_streams_in_good_order() {
    let server = server().await;
    server.register("a", orders(1, json!({}))).await;
    let mut hold = server.stream("PUT instances/a/hold").await;
    let mut watch = server.stream("GET watch").await;
    watch.next().await;
    assert!(server.process.end("SIGTERM").await.success());
    assert_eq!((watch.try_next().await, hold.try_next().await), (None, None));
}
