//! Export and import.

use axum::Extension;
use axum::extract::State;
use bytes::Bytes;
use foldhash::HashSet;
use http::StatusCode;
use waypost_core::api::Problem;
use waypost_registry::model::{Backup, Node, Record};
use waypost_registry::{Caller, Catalog, Command, Error, Registry, Right};

use super::{Filtered, in_turn};
use crate::problem::Result;
use crate::sse::Encoded;

/// Give every node and instance, in every namespace, as a backup.
#[utoipa::path(get, path = "/backup",
    responses((status = 200, body = Object, description = "What the token may administer")))]
pub(super) async fn export(
    State(registry): State<Registry>,
    Extension(caller): Extension<Caller>,
) -> Result<(Filtered, Encoded)> {
    caller.may_somewhere(Right::Admin)?;
    // The last state of a stale server may be the only one that is left.
    _ = registry.catch_up().await;
    let partial = caller.may_everywhere(Right::Admin).is_err();
    let encoded = in_turn(move || Encoded::new(&back_up(&registry.catalog(), &caller, partial)));
    Ok((Filtered(partial), encoded.await.ok_or(Error::Unavailable("the server is stopping"))?))
}

fn back_up(catalog: &Catalog, caller: &Caller, partial: bool) -> Backup {
    let records = catalog.nodes().flat_map(|node| catalog.on_node(&node.name));
    let records =
        records.filter(|it| caller.can(Right::Admin, &it.key.namespace, &it.spec.service));
    let instances: Vec<_> = records.map(|record| Record::clone(record)).collect();
    let in_use: HashSet<_> = instances.iter().map(|record| &record.key.node).collect();
    let nodes = catalog.nodes().filter(|node| !partial || in_use.contains(&node.name));
    // A node's checks may hold secrets, and are only for those who administer everything.
    let copy = |node: &Node| match partial {
        true => Node { checks: Vec::new(), drain: None, ..node.clone() },
        false => node.clone(),
    };
    let mut backup = Backup::new(nodes.map(|node| copy(node)).collect(), instances);
    backup.partial = partial;
    backup
}

/// Add or replace what a backup, or a part of one, holds. Nothing is removed.
#[utoipa::path(put, path = "/backup", request_body = Object,
    responses(
        (status = 204, description = "It is stored"),
        (status = 400, body = Problem, description = "It is no backup, or one of a later format"),
    ))]
pub(super) async fn import(
    State(registry): State<Registry>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Result<StatusCode> {
    let Backup { mut nodes, instances, partial, .. } = Backup::parse(&body)?;
    registry.catch_up().await?;
    // A partial backup does not have all of a node.
    nodes.retain(|node| !partial || registry.catalog().node(&node.name).is_none());
    let nodes = nodes.into_iter().map(|node| Command::RestoreNode(node.into()));
    let instances = instances.into_iter().map(|record| Command::Restore(record.into()));
    registry.write(caller, nodes.chain(instances).collect::<Vec<_>>()).await?;
    Ok(StatusCode::NO_CONTENT)
}
