//! One datagram for each system call, where there are no batches.

use std::io;
use std::net::{IpAddr, Shutdown, SocketAddr, UdpSocket};

use socket2::SockRef;

use crate::wire::MAX_QUERY_BYTES;

pub(crate) struct Port(UdpSocket);

/// Where a reply goes.
#[derive(Clone, Copy)]
pub(super) struct Route(SocketAddr);

impl Route {
    pub fn client(&self) -> IpAddr {
        self.0.ip()
    }
}

impl Port {
    /// Only Linux spreads queries over the sockets that share a port.
    pub fn bind(address: SocketAddr, _cores: usize) -> io::Result<Vec<Self>> {
        Ok(vec![Self(UdpSocket::bind(address)?)])
    }

    pub fn close(&self) {
        _ = SockRef::from(&self.0).shutdown(Shutdown::Read);
    }

    pub(super) fn send(&self, reply: &[u8], route: Route) {
        _ = self.0.send_to(reply, route.0);
    }

    pub(super) fn exchange(&self) -> Exchange<'_> {
        Exchange { port: self, reply: Vec::new() }
    }
}

pub(super) struct Exchange<'a> {
    port: &'a Port,
    reply: Vec<u8>,
}

impl Exchange<'_> {
    pub fn turn(
        &mut self,
        mut answer: impl FnMut(&[u8], Route, &mut Vec<u8>) -> bool,
    ) -> io::Result<()> {
        let mut query = [0; MAX_QUERY_BYTES];
        let (length, client) = self.port.0.recv_from(&mut query)?;
        if answer(&query[..length], Route(client), &mut self.reply) {
            self.port.send(&self.reply, Route(client));
        }
        Ok(())
    }
}
