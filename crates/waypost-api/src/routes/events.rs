//! History.

use axum::Extension;
use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;
use waypost_core::Name;
use waypost_core::api::{Event, EventList};
use waypost_registry::{Caller, Registry, Right};

use super::Filtered;
use crate::extract::{Query, default_namespace};
use crate::problem::Result;
use crate::sse::Encoded;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Wanted {
    #[serde(default = "default_namespace")]
    #[param(value_type = Option<String>, default = "default")]
    namespace: Name,
    /// Only changes to instances of this service.
    #[param(value_type = Option<String>)]
    service: Option<Name>,
    /// Only changes to instances with this ID.
    #[param(value_type = Option<String>)]
    id: Option<Name>,
    /// Only changes to this node and what is on it.
    #[param(value_type = Option<String>)]
    node: Option<Name>,
    /// Only changes after this index.
    #[serde(default)]
    since: u64,
    /// How many of the latest to give.
    #[param(default = 100)]
    limit: Option<usize>,
}

impl Wanted {
    fn matches(&self, event: &Event) -> bool {
        let agrees = |wanted: &Option<Name>, found| wanted.is_none() || wanted.as_ref() == found;
        event.index > self.since
            && event.namespace.as_ref().is_none_or(|it| *it == self.namespace)
            && agrees(&self.service, event.service.as_ref())
            && agrees(&self.id, event.id.as_ref())
            && agrees(&self.node, Some(&event.node))
    }
}

/// Tell what changed, when, why and by whom.
#[utoipa::path(get, path = "/events", params(Wanted),
    responses((status = 200, body = EventList, description = "The latest events, oldest first")))]
pub(super) async fn history(
    State(registry): State<Registry>,
    Extension(caller): Extension<Caller>,
    Query(wanted): Query<Wanted>,
) -> Result<(Filtered, Encoded)> {
    let namespace = &wanted.namespace;
    let filtered = Filtered(caller.may_list(namespace)? && wanted.service.is_none());
    wanted.service.iter().try_for_each(|service| caller.may(Right::Read, namespace, service))?;
    let is_visible =
        |it: &Event| it.service.as_ref().is_none_or(|it| caller.can(Right::Read, namespace, it));
    let mut list = EventList::default();
    list.events =
        registry.history(wanted.limit.unwrap_or(100), |it| wanted.matches(it) && is_visible(it));
    Ok((filtered, Encoded::new(&list)))
}
