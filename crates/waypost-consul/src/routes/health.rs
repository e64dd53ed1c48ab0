//! `/v1/health/`.

use waypost_registry::model::Node;
use waypost_registry::{Catalog, ServiceView};

use super::call::Call;
use super::catalog::records_on;
use super::reply::{Reply, Result};
use crate::wire::{self, Check};

pub(super) fn service(call: &Call<'_>, view: &ServiceView) -> Result<Reply> {
    let entries = call.selection.entries(view, true);
    call.selection.list(entries.into_iter().map(|entry| call.site.health_entry(entry)))
}

pub(super) fn service_checks(call: &Call<'_>, view: &ServiceView) -> Result<Reply> {
    let entries = call.selection.entries(view, false);
    call.selection.list(entries.into_iter().flat_map(|it| wire::service_checks(&it.record)))
}

pub(super) fn node(call: &Call<'_>, catalog: &Catalog) -> Result<Reply> {
    let node = catalog.node(&call.name()?);
    call.selection.list(node.into_iter().flat_map(|node| checks_on(call, catalog, node)))
}

pub(super) fn state(call: &Call<'_>, catalog: &Catalog) -> Result<Reply> {
    let state = call.name()?;
    let is_wanted = |check: &Check<'_>| [check.status.as_str(), "any"].contains(&state.as_str());
    call.shared(catalog.memo(), || {
        let nodes = catalog.nodes().filter(|node| call.selection.admits_node(node));
        call.selection.list(nodes.flat_map(|node| checks_on(call, catalog, node)).filter(is_wanted))
    })
}

fn checks_on<'a>(
    call: &Call<'_>,
    catalog: &'a Catalog,
    node: &'a Node,
) -> impl Iterator<Item = Check<'a>> {
    call.site
        .node_checks(node)
        .chain(records_on(call, catalog, node).flat_map(wire::service_checks))
}
