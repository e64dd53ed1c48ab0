//! Instances whose address is a host name. A stub resolver needs the addresses behind the CNAME.

use hickory_proto::op::ResponseCode::NoError;
use hickory_proto::rr::RecordType::{A, AAAA, SOA};

use super::fixture::{TRANSPORTS, ask, config, fleet, forwarding_to, instance, serve, upstream};
use super::messages::{ORDERS, code, data, lines};
use crate::Config;
use crate::wire::Transport::{Tcp, Udp};

const FOREIGN: &str = "orders.default.svc.example.test.";

#[tokio::test]
async fn aliases_are_followed_through_our_zones_and_on_to_the_resolver() {
    let resolver = upstream(fleet(1)).await;
    let instances = [instance("shop", ORDERS, 80), instance("orders", FOREIGN, 80)];
    let server = serve(forwarding_to(&[resolver.address()]), instances).await;
    let chain = [
        format!("shop. CNAME {ORDERS}"),
        format!("{ORDERS} CNAME {FOREIGN}"),
        format!("{FOREIGN} A 10.0.0.0"),
    ];
    for transport in TRANSPORTS {
        assert_eq!(lines(&ask(&server, transport, "shop.", A).await.answers), chain);
    }
}

#[tokio::test]
async fn a_client_that_may_not_forward_gets_the_alias_alone() {
    let resolver = upstream(fleet(1)).await;
    let config = Config { forward_for: Vec::new(), ..forwarding_to(&[resolver.address()]) };
    let server = serve(config, [instance("orders", FOREIGN, 80)]).await;
    let reply = ask(&server, Udp, ORDERS, A).await;
    assert_eq!((code(&reply), data(&reply.answers)), (NoError, vec![format!("CNAME {FOREIGN}")]));
}

#[tokio::test]
async fn host_names_give_way_to_addresses() {
    let server = serve(config(), fleet(1).chain([instance("orders", FOREIGN, 80)])).await;
    assert_eq!(data(&ask(&server, Udp, ORDERS, A).await.answers), ["A 10.0.0.0"]);
    assert_eq!(ask(&server, Udp, ORDERS, AAAA).await.answers, []);
}

#[tokio::test]
async fn a_target_without_the_wanted_type_brings_its_soa() {
    let server = serve(config(), fleet(1).chain([instance("shop", ORDERS, 80)])).await;
    let reply = ask(&server, Udp, "shop.", AAAA).await;
    assert_eq!((code(&reply), data(&reply.answers)), (NoError, vec![format!("CNAME {ORDERS}")]));
    assert_eq!(Vec::from_iter(reply.authorities.iter().map(|it| it.record_type())), [SOA]);
}

#[tokio::test]
async fn a_loop_of_aliases_is_gone_round_once() {
    let server =
        serve(config(), [instance("ping", "pong", 80), instance("pong", "ping", 80)]).await;
    let reply = ask(&server, Udp, "ping.", A).await;
    assert_eq!(lines(&reply.answers), ["ping. CNAME pong.", "pong. CNAME ping."]);
}

#[tokio::test]
async fn a_host_named_after_its_service_is_looked_up_at_the_resolver() {
    let resolver = upstream(fleet(1)).await;
    let server =
        serve(forwarding_to(&[resolver.address()]), [instance("orders", "orders", 80)]).await;
    let address = "orders. A 10.0.0.0";
    assert_eq!(lines(&ask(&server, Udp, "orders.", A).await.answers), [address]);
    let reply = ask(&server, Udp, ORDERS, A).await;
    assert_eq!(lines(&reply.answers), [&format!("{ORDERS} CNAME orders."), address]);
}

#[tokio::test]
async fn a_target_with_too_many_addresses_still_fills_the_datagram() {
    let server = serve(config(), fleet(100).chain([instance("shop", ORDERS, 80)])).await;
    let reply = ask(&server, Udp, "shop.", A).await;
    assert!(reply.metadata.truncation);
    assert!((480..=512).contains(&reply.to_vec().unwrap().len()), "{reply}");
    assert_eq!(ask(&server, Tcp, "shop.", A).await.answers.len(), 101);
}
