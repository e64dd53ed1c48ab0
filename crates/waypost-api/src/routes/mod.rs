//! The native API. Each handler's attribute is both its route and its OpenAPI description.

mod events;
mod instances;
mod services;
mod watch;

use std::net::IpAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{Method, Request, StatusCode, Uri};
use prometheus_client::registry::Registry as Metrics;
use tower::ServiceExt;
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use waypost_registry::Registry;

use crate::listener::Handler;
use crate::metrics::RegistryFigures;
use crate::problem::Refusal;
use crate::sse::Encoded;

/// The routes under `/api/v1`, and those for operators.
pub struct Api(Router);

#[derive(OpenApi)]
#[openapi(info(title = "waypost", description = "Register, look up and watch services."))]
struct Description;

impl Api {
    /// Serves `registry`, and shows its figures among `metrics`.
    pub fn new(registry: Registry, mut metrics: Metrics) -> Self {
        let v1 = OpenApiRouter::new()
            .routes(routes!(instances::register, instances::show, instances::deregister))
            .routes(routes!(instances::heartbeat))
            .routes(routes!(instances::hold))
            .routes(routes!(instances::suspect))
            .routes(routes!(instances::drain, instances::undrain))
            .routes(routes!(services::list))
            .routes(routes!(services::look_up))
            .routes(routes!(watch::watch))
            .routes(routes!(events::history));
        let (router, description) = OpenApiRouter::with_openapi(Description::openapi())
            .nest("/api/v1", v1)
            .split_for_parts();
        let description = Encoded::new(&description);
        metrics.register_collector(Box::new(RegistryFigures(registry.clone())));
        let metrics = Arc::new(metrics);
        let router = router
            .route("/api/v1/openapi.json", get(async move || description))
            .route("/metrics", get(async move || scrape(&metrics)))
            .route("/healthz", get("ok\n"))
            // The listener starts only once the catalog is loaded.
            .route("/readyz", get("ok\n"))
            .fallback(unknown_route)
            .method_not_allowed_fallback(unknown_method);
        Self(router.with_state(registry))
    }
}

impl Handler for Api {
    async fn handle(&self, caller: IpAddr, mut request: Request<Bytes>) -> Response {
        request.extensions_mut().insert(caller);
        let Ok(response) = self.0.clone().oneshot(request.map(Body::from)).await;
        response
    }
}

/// The answer to `GET /metrics`.
pub fn scrape(metrics: &Metrics) -> Response {
    let mut text = String::new();
    // Writing to a string cannot fail.
    _ = prometheus_client::encoding::text::encode(&mut text, metrics);
    let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
    ([(CONTENT_TYPE, format)], text).into_response()
}

async fn unknown_route(uri: Uri) -> Refusal {
    let detail = format!("there is no route {}; /api/v1/openapi.json lists them", uri.path());
    Refusal::new(StatusCode::NOT_FOUND, detail)
}

async fn unknown_method(method: Method, uri: Uri) -> Refusal {
    let detail =
        format!("{} does not take {method}; the Allow header says what it takes", uri.path());
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, detail)
}
