//! Look-ups.

use axum::extract::State;
use serde::Deserialize;
use utoipa::IntoParams;
use waypost_core::api::{ServiceList, ServiceSummary, Snapshot};
use waypost_core::{Health, Name, Selector};
use waypost_registry::model::ServiceKey;
use waypost_registry::{Entry, Registry, ServiceView};

use crate::extract::{Named, Query, default_namespace, switch};
use crate::sse::Encoded;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    #[serde(default = "default_namespace")]
    #[param(value_type = Option<String>, default = "default")]
    namespace: Name,
}

/// List every service, with counts by health.
#[utoipa::path(get, path = "/services", params(Listing),
    responses((status = 200, body = ServiceList, description = "The services, by name")))]
pub(super) async fn list(
    State(registry): State<Registry>,
    Query(Listing { namespace }): Query<Listing>,
) -> Encoded {
    let catalog = registry.catalog();
    catalog.memo().variant(&namespace, || {
        let mut list = ServiceList::default();
        list.index = catalog.index();
        list.services = catalog.services(&namespace).into_iter().map(summary).collect();
        Encoded::new(&list)
    })
}

fn summary(view: &ServiceView) -> ServiceSummary {
    let mut summary = ServiceSummary::default();
    summary.name = view.key().name.to_string();
    for entry in view.entries() {
        *match entry.health {
            _ if entry.draining => &mut summary.draining,
            Health::Passing => &mut summary.passing,
            Health::Warning => &mut summary.warning,
            Health::Critical => &mut summary.critical,
        } += 1;
    }
    summary
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Lookup {
    #[serde(default = "default_namespace")]
    #[param(value_type = Option<String>, default = "default")]
    namespace: Name,
    /// A tag that instances must have. Each one given must match.
    #[serde(default)]
    tag: Vec<String>,
    /// Whether to include critical and draining instances.
    #[serde(default, deserialize_with = "switch")]
    all: bool,
}

/// Look up the instances of a service that are fit for traffic.
#[utoipa::path(get, path = "/services/{name}", params(("name" = String, Path), Lookup),
    responses((status = 200, body = Snapshot, description = "Empty for an unknown service")))]
pub(super) async fn look_up(
    State(registry): State<Registry>,
    Named(name): Named,
    Query(Lookup { namespace, tag, all }): Query<Lookup>,
) -> Encoded {
    snapshot(&registry.catalog().view(&ServiceKey { namespace, name }), &selector(tag, all))
}

pub(super) fn selector(tags: Vec<String>, all: bool) -> Selector {
    tags.into_iter().fold(Selector::default().all(all), Selector::tag)
}

/// Encoded once for all who ask the same of this view.
pub(super) fn snapshot(view: &ServiceView, selector: &Selector) -> Encoded {
    view.memo().variant(selector, || {
        let instances = view.select(selector).filter_map(Entry::to_instance).collect();
        Encoded::new(&Snapshot::new(view.key().name.as_str(), view.index(), instances))
    })
}
