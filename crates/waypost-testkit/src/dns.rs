use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use hickory_proto::op::{Message, Query};
use hickory_proto::rr::RecordType;
use tokio::net::UdpSocket;

/// The A records of `name`, sorted. It waits for as long as the server is silent.
pub async fn addresses(server: SocketAddr, name: &str) -> io::Result<Vec<String>> {
    let mut query = Message::query();
    query.add_query(Query::query(name.parse().expect("a DNS name"), RecordType::A));
    let own = if server.ip().is_loopback() { Ipv4Addr::LOCALHOST } else { Ipv4Addr::UNSPECIFIED };
    let socket = UdpSocket::bind((own, 0)).await?;
    // Once connected, it takes only a reply from the address that was asked.
    socket.connect(server).await?;
    socket.send(&query.to_vec().expect("a valid query")).await?;
    let mut datagram = [0; 512];
    let size = socket.recv(&mut datagram).await?;
    let reply = Message::from_vec(&datagram[..size]).expect("a valid reply");
    let mut found: Vec<_> = reply.answers.iter().map(|record| record.data.to_string()).collect();
    found.sort();
    Ok(found)
}
