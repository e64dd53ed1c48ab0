//! What clients ask about the agent and its cluster.

use std::net::SocketAddr;

use serde_json::{Value, json};
use waypost_core::{Address, Name};
use waypost_registry::Catalog;

use super::call::Call;
use super::reply::{Reply, Result};
use crate::Site;

/// The release of Consul whose behaviour is followed. Some clients choose features by it.
const VERSION: &str = "1.20.0";
const ALIVE: u8 = 1;

pub(super) fn agent(call: &Call<'_>, _: &Catalog) -> Result<Reply> {
    let (site, host) = (call.site, call.host());
    // Go's client needs every value at this level to be an object.
    call.selection.json(&json!({
        "Config": {
            "Datacenter": site.datacenter,
            "PrimaryDatacenter": site.datacenter,
            "NodeName": host.node,
            "NodeID": "",
            "Revision": "waypost",
            "Server": host.node == site.host.node,
            "Version": VERSION,
        },
        "DebugConfig": {},
        "Member": member(site, &host.node, &host.ip.into()),
        "Stats": {"waypost": {"version": env!("CARGO_PKG_VERSION")}},
        "Meta": {},
    }))
}

pub(super) fn members(call: &Call<'_>, catalog: &Catalog) -> Result<Reply> {
    let nodes = catalog.nodes().filter(|node| call.site.is_member(node));
    let members =
        nodes.filter_map(|it| Some(member(call.site, &it.name, it.spec.address.as_ref()?)));
    call.selection.json(&members.collect::<Vec<_>>())
}

fn member(site: &Site, node: &Name, address: &Address) -> Value {
    let role = if *node == site.host.node { "consul" } else { "node" };
    json!({
        "Name": node,
        "Addr": address,
        "Port": site.port,
        "Status": ALIVE,
        "Tags": {"role": role, "dc": site.datacenter, "build": VERSION, "vsn": "2", "segment": ""},
    })
}

pub(super) fn datacenters(call: &Call<'_>, _: &Catalog) -> Result<Reply> {
    call.selection.json(&[&call.site.datacenter])
}

pub(super) fn leader(call: &Call<'_>, _: &Catalog) -> Result<Reply> {
    call.selection.json(&endpoint(call.site))
}

pub(super) fn peers(call: &Call<'_>, _: &Catalog) -> Result<Reply> {
    call.selection.json(&[endpoint(call.site)])
}

fn endpoint(site: &Site) -> SocketAddr {
    SocketAddr::new(site.host.ip, site.port)
}
