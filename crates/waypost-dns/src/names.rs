//! What a name inside a zone stands for. Kubernetes' grammar and Consul's both work in either zone.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use waypost_core::Name;
use waypost_registry::model::ServiceKey;

/// More labels than this before the zone's own name stand for nothing.
pub(crate) const MAX_LABELS: usize = 16;

#[derive(Debug, PartialEq)]
pub(crate) enum Subject {
    /// The zone's own name.
    Apex,
    /// The zone's name server.
    Server,
    /// A name with no records of its own, but with names below it.
    Branch,
    /// A branch that exists while the namespace has instances.
    Namespace(Name),
    /// A branch that exists while the service has instances fit for traffic.
    Ports(ServiceKey),
    Service(ServiceKey, Narrowing, Grammar),
    /// The instances of a service at one address.
    Instance(ServiceKey, IpAddr),
    /// The router, for a service that has instances.
    Via(ServiceKey),
    Node(Name),
    /// A name that spells out its own address.
    Address(IpAddr),
}

/// Which of a service's instances and ports a name means.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Narrowing {
    None,
    Tag(Name),
    Port(Name),
}

/// Decides what the targets of SRV records are called.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Grammar {
    Kubernetes,
    Consul,
}

/// Reads the `labels` before the zone's name, which are in lower case.
pub(crate) fn parse(labels: &[&str], datacenter: &str) -> Option<Subject> {
    match labels {
        [] => Some(Subject::Apex),
        ["ns"] => Some(Subject::Server),
        [rest @ .., "svc"] => kubernetes(rest),
        [rest @ .., "via"] if rest.len() <= 2 => match kubernetes(rest)? {
            Subject::Service(key, ..) => Some(Subject::Via(key)),
            branch => Some(branch),
        },
        [rest @ .., last] if last.eq_ignore_ascii_case(datacenter) => consul(rest),
        _ => consul(labels),
    }
}

/// A single label is a service in the default namespace.
pub(crate) fn bare(label: &str) -> Option<Subject> {
    Some(Subject::Service(in_default(label)?, Narrowing::None, Grammar::Kubernetes))
}

fn kubernetes(labels: &[&str]) -> Option<Subject> {
    let (before, name, namespace) = match labels {
        [] => return Some(Subject::Branch),
        [namespace] => return Some(Subject::Namespace(namespace.parse().ok()?)),
        [before @ .., name, namespace] => (before, name, namespace),
    };
    let key = ServiceKey { namespace: namespace.parse().ok()?, name: name.parse().ok()? };
    Some(match before {
        [] => Subject::Service(key, Narrowing::None, Grammar::Kubernetes),
        ["_tcp" | "_udp"] => Subject::Ports(key),
        [port, "_tcp" | "_udp"] => {
            let port = port.strip_prefix('_')?.parse().ok()?;
            Subject::Service(key, Narrowing::Port(port), Grammar::Kubernetes)
        }
        [dashed] => Subject::Instance(key, undash(dashed)?),
        _ => return None,
    })
}

fn consul(labels: &[&str]) -> Option<Subject> {
    let service = |name, tag: Option<&str>| {
        let narrowing = tag.map_or(Ok(Narrowing::None), |tag| tag.parse().map(Narrowing::Tag));
        Some(Subject::Service(in_default(name)?, narrowing.ok()?, Grammar::Consul))
    };
    let underscored = |label: &str| label.starts_with('_');
    match labels {
        [] | ["service" | "node" | "addr"] => Some(Subject::Branch),
        [tag, "service"] if underscored(tag) => Some(Subject::Branch),
        [name, "service"] => service(name, None),
        [name, tag, "service"] | [name, tag] if underscored(name) && underscored(tag) => {
            service(&name[1..], Some(&tag[1..]).filter(|tag| *tag != "tcp"))
        }
        [tag @ .., name, "service"] => service(name, Some(&tag.join("."))),
        [node @ .., "node"] => Some(Subject::Node(node.join(".").parse().ok()?)),
        [hex, "addr"] => unhex(hex).map(Subject::Address),
        _ => None,
    }
}

fn in_default(name: &str) -> Option<ServiceKey> {
    Some(ServiceKey { namespace: Name::DEFAULT, name: name.parse().ok()? })
}

/// The label for `ip` in the name of an instance.
pub(crate) fn label(ip: IpAddr, grammar: Grammar) -> String {
    match (grammar, ip) {
        (Grammar::Kubernetes, IpAddr::V4(ip)) => ip.to_string().replace('.', "-"),
        // Written out in full, because a label may not start or end with a hyphen.
        (Grammar::Kubernetes, IpAddr::V6(ip)) => {
            ip.segments().map(|it| format!("{it:04x}")).join("-")
        }
        (Grammar::Consul, IpAddr::V4(ip)) => format!("{:08x}", ip.to_bits()),
        (Grammar::Consul, IpAddr::V6(ip)) => format!("{:032x}", ip.to_bits()),
    }
}

fn undash(label: &str) -> Option<IpAddr> {
    label.replace('-', ".").parse().or_else(|_| label.replace('-', ":").parse()).ok()
}

fn unhex(label: &str) -> Option<IpAddr> {
    let bits = u128::from_str_radix(label, 16).ok().filter(|_| !label.starts_with('+'))?;
    match label.len() {
        8 => Some(Ipv4Addr::from_bits(bits as u32).into()),
        32 => Some(Ipv6Addr::from_bits(bits).into()),
        _ => None,
    }
}
