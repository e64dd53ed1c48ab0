use std::net::SocketAddr;

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::RecordType;
use tokio::net::UdpSocket;

use crate::in_time;

/// The A records of `name`, sorted.
pub(crate) async fn addresses(server: SocketAddr, name: &str) -> Vec<String> {
    let mut query = Message::query();
    query.add_query(Query::query(name.parse().expect("a DNS name"), RecordType::A));
    let socket = UdpSocket::bind("127.0.0.1:0").await.expect("a free port");
    // Once connected, it takes only a reply from the address that was asked.
    socket.connect(server).await.expect("a local address");
    socket.send(&query.to_vec().expect("a valid query")).await.expect("room to send");
    let mut datagram = [0; 512];
    let size = in_time("a DNS reply", socket.recv(&mut datagram)).await.expect("a DNS server");
    let reply = Message::from_vec(&datagram[..size]).expect("a valid reply");
    let mut found: Vec<_> = reply.answers.iter().map(|record| record.data.to_string()).collect();
    found.sort();
    found
}
