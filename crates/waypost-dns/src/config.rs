use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use ipnet::IpNet;
use waypost_core::{Address, Name};

/// What the DNS server says, and to whom.
#[derive(Debug, Clone)]
pub struct Config {
    /// The zone that is served beside `consul`.
    pub domain: Domain,
    /// The label that Consul's names may have. It must be a DNS label.
    pub datacenter: Name,
    /// Where others reach this server, for the name of the zones' name server.
    pub advertise: Option<IpAddr>,
    /// Where others reach the router, for the `via` names.
    pub router: Option<IpAddr>,
    /// The seconds for which an answer may be cached.
    pub ttl: u32,
    /// The seconds for which the absence of an answer may be cached.
    pub negative_ttl: u32,
    /// Resolvers to pass other names on to, in order of preference.
    pub forward_to: Vec<SocketAddr>,
    /// The clients for which that is done.
    pub forward_for: Vec<IpNet>,
}

/// The name of a zone, in lower case and without its last dot.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Domain(String);

/// Some text cannot be a [`Domain`].
#[derive(Debug, thiserror::Error)]
#[error("must be a DNS name of at most {MAX_BYTES} characters, such as waypost.internal")]
pub struct InvalidDomain;

/// Leaves room, in the 255 bytes of a name, for an IPv6 label and the longest service and namespace.
const MAX_BYTES: usize = 80;

impl FromStr for Domain {
    type Err = InvalidDomain;

    fn from_str(text: &str) -> Result<Self, InvalidDomain> {
        let address: Address = text.parse().map_err(|_| InvalidDomain)?;
        let name = address.host_name().filter(|name| name.len() <= MAX_BYTES);
        name.map(|name| Self(name.to_owned())).ok_or(InvalidDomain)
    }
}

impl fmt::Display for Domain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
