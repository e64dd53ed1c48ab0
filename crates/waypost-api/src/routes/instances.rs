//! Routes for one instance.

use std::net::IpAddr;

use axum::Extension;
use axum::extract::State;
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use waypost_core::api::Problem;
use waypost_core::{Instance, Name, Registration};
use waypost_registry::model::{Drain, InstanceKey, Owner};
use waypost_registry::{Caller, Command, Error, Registry, Topic};

use crate::extract::{self, Named, Query, default_namespace};
use crate::problem::{Refusal, Result};
use crate::registration;
use crate::sse::{self, Encoded};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Place {
    #[serde(default = "default_namespace")]
    #[param(value_type = Option<String>, default = "default")]
    namespace: Name,
    /// Picks among instances that share an ID, as those of Consul's clients may.
    #[param(value_type = Option<String>)]
    node: Option<Name>,
}

impl Place {
    fn key(self, id: Name) -> InstanceKey {
        InstanceKey { namespace: self.namespace, id, node: self.node.unwrap_or(Name::DEFAULT) }
    }

    /// The instance on the given node, or else the native one, or else the only one.
    fn find(self, registry: &Registry, id: Name) -> Result<InstanceKey> {
        let (catalog, any_node) = (registry.catalog(), self.node.is_none());
        let key = self.key(id);
        if catalog.record(&key).is_some() {
            return Ok(key);
        }
        let mut namesakes = catalog.with_id(&key.namespace, &key.id).filter(|_| any_node);
        match (namesakes.next(), namesakes.next()) {
            (None, _) => Err(Error::UnknownInstance(key.id.clone()).into()),
            (Some(only), None) => Ok(only.clone()),
            (Some(first), Some(second)) => {
                let detail = format!(
                    "several nodes have the ID {:?}, among them {:?} and {:?}; name the node",
                    key.id, first.node, second.node
                );
                Err(Refusal::new(StatusCode::CONFLICT, detail).about("node"))
            }
        }
    }
}

fn describe(registry: &Registry, key: &InstanceKey) -> Result<Encoded> {
    let instance = registry.catalog().entry(key).and_then(|entry| entry.to_instance());
    Ok(Encoded::new(&instance.ok_or_else(|| Error::UnknownInstance(key.id.clone()))?))
}

async fn run(registry: &Registry, caller: IpAddr, command: Command) -> Result<StatusCode> {
    registry.write(Caller::Peer(caller), [command]).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Register an instance, or renew its lease.
#[utoipa::path(put, path = "/instances/{id}", params(("id" = String, Path), Place),
    request_body = Registration,
    responses(
        (status = 200, body = Instance, description = "It is stored, and every answer shows it"),
        (status = 400, body = Problem, description = "A field is wrong or over a limit"),
        (status = 409, body = Problem, description = "Another service holds the ID"),
        (status = 507, body = Problem, description = "The disk is full"),
    ))]
pub(super) async fn register(
    State(registry): State<Registry>,
    Extension(caller): Extension<IpAddr>,
    Named(id): Named,
    Query(place): Query<Place>,
    body: Bytes,
) -> Result<Encoded> {
    let key = place.key(id);
    let register = registration::translate(key.clone(), extract::json(&body)?, caller)?;
    run(&registry, caller, register.into()).await?;
    describe(&registry, &key)
}

/// Show an instance, with its checks' latest output.
#[utoipa::path(get, path = "/instances/{id}", params(("id" = String, Path), Place),
    responses(
        (status = 200, body = Instance, description = "The instance"),
        (status = 404, body = Problem, description = "No such instance"),
    ))]
pub(super) async fn show(
    State(registry): State<Registry>,
    Named(id): Named,
    Query(place): Query<Place>,
) -> Result<Encoded> {
    describe(&registry, &place.find(&registry, id)?)
}

/// Remove an instance at once.
#[utoipa::path(delete, path = "/instances/{id}", params(("id" = String, Path), Place),
    responses(
        (status = 204, description = "It is gone from every answer"),
        (status = 404, body = Problem, description = "No such instance"),
    ))]
pub(super) async fn deregister(
    State(registry): State<Registry>,
    Extension(caller): Extension<IpAddr>,
    Named(id): Named,
    Query(place): Query<Place>,
) -> Result<StatusCode> {
    run(&registry, caller, Command::Deregister(Owner::Instance(place.find(&registry, id)?))).await
}

/// Renew an instance's lease, and pass its TTL checks.
#[utoipa::path(put, path = "/instances/{id}/heartbeat", params(("id" = String, Path), Place),
    responses(
        (status = 204, description = "Renewed"),
        (status = 404, body = Problem, description = "Register it again"),
    ))]
pub(super) async fn heartbeat(
    State(registry): State<Registry>,
    Extension(caller): Extension<IpAddr>,
    Named(id): Named,
    Query(place): Query<Place>,
) -> Result<StatusCode> {
    run(&registry, caller, Command::Heartbeat(place.find(&registry, id)?)).await
}

/// Hint that an instance may be dead.
///
/// If its port then refuses a connection, it is critical until the port accepts one.
#[utoipa::path(put, path = "/instances/{id}/suspect", params(("id" = String, Path), Place),
    responses(
        (status = 202, description = "Its port will be tried"),
        (status = 404, body = Problem, description = "No such instance"),
    ))]
pub(super) async fn suspect(
    State(registry): State<Registry>,
    Named(id): Named,
    Query(place): Query<Place>,
) -> Result<StatusCode> {
    registry.suspect(&place.find(&registry, id)?);
    Ok(StatusCode::ACCEPTED)
}

/// Keep a connection open, whose dropping is a hint that the instance died.
///
/// It does not renew a lease. The server ends it when the instance leaves.
#[utoipa::path(put, path = "/instances/{id}/hold", params(("id" = String, Path), Place),
    responses(
        (status = 200, content_type = "text/event-stream", description = "Only comments"),
        (status = 404, body = Problem, description = "Register it again"),
    ))]
pub(super) async fn hold(
    State(registry): State<Registry>,
    Named(id): Named,
    Query(place): Query<Place>,
) -> Result<Response> {
    let key = place.find(&registry, id)?;
    let mut changes = registry.subscribe(vec![Topic::Record(Owner::Instance(key.clone()))])?;
    let hold = Hold { registry, key };
    let departure = async move { while hold.is_registered() && changes.next().await.is_some() {} };
    let last = stream::once(departure).map(|()| Bytes::from_static(b": released\n\n"));
    Ok(sse::respond(stream::iter([Bytes::from_static(b": held\n\n")]).chain(last)))
}

/// Lives as long as the holder's connection.
struct Hold {
    registry: Registry,
    key: InstanceKey,
}

impl Hold {
    fn is_registered(&self) -> bool {
        self.registry.catalog().record(&self.key).is_some()
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.registry.suspect(&self.key);
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Draining {
    #[serde(default = "default_namespace")]
    #[param(value_type = Option<String>, default = "default")]
    namespace: Name,
    /// Picks among instances that share an ID.
    #[param(value_type = Option<String>)]
    node: Option<Name>,
    /// An operator's drain outlives re-registration; the instance's own does not.
    #[param(inline)]
    by: Option<Drainer>,
    /// For the history.
    reason: Option<String>,
}

#[derive(Deserialize, ToSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Drainer {
    Operator,
    #[serde(rename = "self")]
    Itself,
}

/// Take an instance out of answers, and keep its record.
#[utoipa::path(put, path = "/instances/{id}/drain", params(("id" = String, Path), Draining),
    responses(
        (status = 204, description = "It is out of every answer"),
        (status = 404, body = Problem, description = "No such instance"),
    ))]
pub(super) async fn drain(
    State(registry): State<Registry>,
    Extension(caller): Extension<IpAddr>,
    Named(id): Named,
    Query(Draining { namespace, node, by, reason }): Query<Draining>,
) -> Result<StatusCode> {
    let key = Place { namespace, node }.find(&registry, id)?;
    let drain =
        Drain { by_itself: by == Some(Drainer::Itself), reason: reason.unwrap_or_default() };
    run(&registry, caller, Command::Drain(Owner::Instance(key), Some(drain))).await
}

/// Put a drained instance back.
#[utoipa::path(delete, path = "/instances/{id}/drain", params(("id" = String, Path), Place),
    responses(
        (status = 204, description = "It is no longer drained"),
        (status = 404, body = Problem, description = "No such instance"),
    ))]
pub(super) async fn undrain(
    State(registry): State<Registry>,
    Extension(caller): Extension<IpAddr>,
    Named(id): Named,
    Query(place): Query<Place>,
) -> Result<StatusCode> {
    run(&registry, caller, Command::Drain(Owner::Instance(place.find(&registry, id)?), None)).await
}
