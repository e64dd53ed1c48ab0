//! Most clients use the first record, so its choice is what spreads their load.

use std::collections::HashSet;

use hickory_proto::op::Message;
use hickory_proto::rr::RecordType::{A, AAAA, SRV};

use super::fixture::{Fixture, config, fleet, instance};
use super::messages::{ORDERS, query};
use crate::wire::Transport;

fn first(reply: &Message) -> String {
    reply.answers[0].data.to_string()
}

#[tokio::test]
async fn every_instance_takes_its_turn_at_coming_first() {
    for size in [1, 2, 3, 4, 6, 10, 25] {
        let fixture = Fixture::new(config(), fleet(size)).await;
        for kind in [A, SRV] {
            let firsts: HashSet<_> = (0..size).map(|_| first(&fixture.ask(ORDERS, kind))).collect();
            assert_eq!(firsts.len(), size, "{kind}");
        }
    }
}

#[tokio::test]
async fn a_client_that_retries_over_tcp_sees_every_instance_come_first() {
    let fixture = Fixture::new(config(), fleet(40)).await;
    let look_up = |_| {
        assert!(fixture.ask(ORDERS, A).metadata.truncation);
        first(&fixture.exchange(&query(ORDERS, A), Transport::Tcp).0)
    };
    assert_eq!((0..40).map(look_up).collect::<HashSet<_>>().len(), 40);
}

#[tokio::test]
async fn a_client_that_asks_for_both_families_is_sent_to_every_host_name() {
    let hosts = ["a.example.test", "b.example.test"];
    let fixture = Fixture::new(config(), hosts.map(|it| instance("orders", it, 80))).await;
    let look_up = |_| {
        let [for_v4, _] = [A, AAAA].map(|kind| first(&fixture.ask(ORDERS, kind)));
        for_v4
    };
    assert_eq!((0..64).map(look_up).collect::<HashSet<_>>().len(), hosts.len());
}
