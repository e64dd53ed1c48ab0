//! The address of this server's node, which its instances have unless they name another.

use std::net::{IpAddr, Ipv4Addr};

use nix::ifaddrs::getifaddrs;
use nix::net::if_::InterfaceFlags;
use waypost_consul::Host;
use waypost_registry::model::is_link_local;

use super::Settings;

pub fn find(settings: &Settings) -> Host {
    let listening = settings.http.0.or(settings.dns.0).map(|address| address.ip());
    let ip =
        settings.advertise.or(listening.filter(|ip| is_reachable(*ip))).or_else(first_interface);
    Host::own(settings.node_name.clone(), ip.unwrap_or(Ipv4Addr::LOCALHOST.into()))
}

pub fn is_reachable(ip: IpAddr) -> bool {
    !ip.to_canonical().is_unspecified() && !is_link_local(ip)
}

/// The first address of an interface that is running, with IPv4 before IPv6.
fn first_interface() -> Option<IpAddr> {
    let running = getifaddrs().ok()?.filter(|it| it.flags.contains(InterfaceFlags::IFF_RUNNING));
    let addresses = running.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|it| IpAddr::from(it.ip()));
        v4.or_else(|| Some(address.as_sockaddr_in6()?.ip().into()))
    });
    addresses.filter(|ip| is_reachable(*ip) && !ip.is_loopback()).min_by_key(IpAddr::is_ipv6)
}
