//! Writes queries, and turns replies into text that is easy to compare.

use hickory_proto::op::{Edns, Message, Query, ResponseCode};
use hickory_proto::rr::{Name, Record, RecordType};

pub const ORDERS: &str = "orders.default.svc.waypost.internal.";

pub fn query(name: &str, kind: RecordType) -> Message {
    let mut message = Message::query();
    message.metadata.recursion_desired = true;
    message.add_query(Query::query(Name::from_ascii(name).unwrap(), kind));
    message
}

/// Adds EDNS, with room for a reply of this size.
pub fn offering(bytes: u16, mut query: Message) -> Message {
    let mut edns = Edns::new();
    edns.set_max_payload(bytes);
    query.set_edns(edns);
    query
}

/// Parses `reply`, which must repeat the ID and the question of `query`, letter case included.
#[track_caller]
pub fn reply_to(query: &Message, reply: &[u8]) -> Message {
    let reply = Message::from_vec(reply).unwrap();
    assert_eq!(reply.metadata.id, query.metadata.id);
    assert_eq!(reply.queries, query.queries);
    assert_eq!(reply.queries[0].name.to_ascii(), query.queries[0].name.to_ascii());
    assert_eq!(reply.edns.is_some(), query.edns.is_some());
    reply
}

pub fn code(reply: &Message) -> ResponseCode {
    reply.metadata.response_code
}

/// Each record's type and data, sorted.
pub fn data(records: &[Record]) -> Vec<String> {
    let mut lines: Vec<_> =
        records.iter().map(|it| format!("{} {}", it.record_type(), it.data)).collect();
    lines.sort();
    lines
}

/// Each record's name, type and data, in the order of the reply.
pub fn lines(records: &[Record]) -> Vec<String> {
    records.iter().map(|it| format!("{} {} {}", it.name, it.record_type(), it.data)).collect()
}
