//! Messages that are not served get the right refusal, and the next query its answer.

use hickory_proto::op::Message;
use hickory_proto::op::ResponseCode::{self, FormErr, NotImp, Refused};
use hickory_proto::rr::RecordType::{A, AXFR};

use super::fixture::{Client, TRANSPORTS, config, fleet, serve};
use super::messages::{ORDERS, code, data, offering, query};
use crate::wire::Transport;

const OPT: &[u8] = b"\0\0\x29\x04\xd0\0\0\0\0\0\0";
const QUESTION: &[u8] = b"\x06orders\0\0\x01\0\x01";

fn message(flags: u16, questions: u16, additionals: u16, body: &[&[u8]]) -> Vec<u8> {
    let header = [7, flags, questions, 0, 0, additionals].map(u16::to_be_bytes);
    [header.as_flattened(), &body.concat()].concat()
}

#[tokio::test]
async fn a_query_that_cannot_be_served_is_refused_with_its_cause() {
    let server = serve(config(), fleet(1)).await;
    let cases = [
        ("no question", message(0, 0, 0, &[]), FormErr),
        ("two questions", message(0, 2, 0, &[QUESTION, QUESTION]), FormErr),
        ("half a question", message(0, 1, 0, &[&QUESTION[..9]]), FormErr),
        ("a name that points at itself", message(0, 1, 0, &[b"\xc0\x0c\0\x01\0\x01"]), FormErr),
        ("a name of 256 bytes", message(0, 1, 0, &[&b"\x01a".repeat(124), QUESTION]), FormErr),
        ("a missing record", message(0, 1, 1, &[QUESTION]), FormErr),
        ("two OPT records", message(0, 1, 2, &[QUESTION, OPT, OPT]), FormErr),
        ("an OPT record with a name", message(0, 1, 1, &[QUESTION, b"\x01a", OPT]), FormErr),
        ("an update", message(5 << 11, 1, 0, &[QUESTION]), NotImp),
        ("the Chaos class", message(0, 1, 0, &[&QUESTION[..10], b"\0\x03"]), Refused),
        (
            "a transfer",
            message(0, 1, 0, &[b"\x06consul\0", &u16::from(AXFR).to_be_bytes(), b"\0\x01"]),
            Refused,
        ),
    ];
    for transport in TRANSPORTS {
        let mut client = Client::connect(&server, transport).await;
        for (case, message, expected) in &cases {
            client.send(message).await;
            let reply = Message::from_vec(&client.receive().await).unwrap();
            assert_eq!((reply.metadata.id, code(&reply)), (7, *expected), "{case}");
            assert!(reply.answers.is_empty(), "{case}");
        }
        assert_eq!(data(&client.exchange(&query(ORDERS, A)).await.answers), ["A 10.0.0.0"]);
    }
}

#[tokio::test]
async fn responses_and_scraps_get_no_reply() {
    let server = serve(config(), fleet(1)).await;
    let mut client = Client::connect(&server, Transport::Udp).await;
    for ignored in [Vec::new(), vec![0; 11], message(0x8000, 1, 0, &[QUESTION]), vec![0xff; 4000]] {
        client.send(&ignored).await;
    }
    // Replies keep their order, so one to any of those would come before this one.
    assert_eq!(data(&client.exchange(&query(ORDERS, A)).await.answers), ["A 10.0.0.0"]);
}

#[tokio::test]
async fn an_unknown_edns_version_is_told_which_one_is_spoken() {
    let server = serve(config(), fleet(1)).await;
    let mut query = offering(1232, query(ORDERS, A));
    query.edns.as_mut().unwrap().set_version(1).set_dnssec_ok(true);
    for transport in TRANSPORTS {
        let reply = Client::connect(&server, transport).await.exchange(&query).await;
        // By number, because hickory reads it as BADSIG, which has the same one.
        assert_eq!(u16::from(code(&reply)), u16::from(ResponseCode::BADVERS));
        assert!(reply.answers.is_empty());
        let edns = reply.edns.unwrap();
        assert_eq!((edns.version(), edns.flags().dnssec_ok), (0, true));
    }
}
