use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use tokio::net::{UdpSocket, lookup_host};
use tokio::time::timeout;
use waypost_core::{Address, Registration};

use crate::Error;

/// Fills in the address and the ID of `registration`, if it has none, and returns them.
///
/// The address is the one by which this host reaches the registry, as callers probably reach it.
pub(crate) async fn complete(
    registration: &mut Registration,
    servers: &[(Address, u16)],
) -> Result<(Address, String), Error> {
    let address = match &registration.address {
        Some(address) => address.clone(),
        None => towards_any(servers).await?.into(),
    };
    let id = registration.id_at(&address);
    (registration.address, registration.id) = (Some(address.clone()), Some(id.clone()));
    Ok((address, id))
}

pub(crate) async fn towards_any(servers: &[(Address, u16)]) -> Result<IpAddr, Error> {
    let mut failure = Error::unavailable("there is no registry to reach");
    for (host, port) in servers {
        let server = host.with_port(*port);
        let found = timeout(Duration::from_secs(5), towards(&server)).await;
        match found.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(ip) => return Ok(ip),
            Err(error) => {
                failure = Error::unavailable(format!("cannot reach {server}")).caused_by(error)
            }
        }
    }
    Err(failure)
}

/// Connecting a UDP socket only looks up the route, and sends nothing.
async fn towards(server: &str) -> io::Result<IpAddr> {
    let server = lookup_host(server).await?.min_by_key(|it| it.is_ipv6());
    let server = server.ok_or(io::ErrorKind::NotFound)?;
    let any: IpAddr =
        if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    Ok(socket.local_addr()?.ip())
}
