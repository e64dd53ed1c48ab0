//! Engines that are older and newer than any that a test can install.

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use serde_json::json;
use waypost_testkit::run;

use crate::router::app;
use crate::support::*;

#[tokio::test]
async fn the_engines_own_version_is_spoken_and_a_broken_container_costs_no_other() {
    for version in ["1.24", "1.52"] {
        let container = json!({
            "Id": "c1", "Name": "/orders", "Created": "2026-01-01T00:00:00Z",
            "State": {"Running": true, "Health": {"Status": "healthy", "Log": null}},
            "Config": {"Labels": null, "ExposedPorts": {"80/tcp": {}, "53/udp": {}}},
            "HostConfig": {},
            "NetworkSettings": {"Ports": null, "Networks": {"bridge": {"IPAddress": "192.0.2.7"}}},
        });
        let silence =
            async || Body::from_stream(futures_util::stream::pending::<std::io::Result<String>>());
        let only_version = Router::new()
            .route("/events", get(silence))
            .route(
                "/containers/json",
                get(json!([{"Id": "c0", "State": "running"}, {"Id": "c1", "State": "running"}])
                    .to_string()),
            )
            .route("/containers/c0/json", get(http::StatusCode::INTERNAL_SERVER_ERROR))
            .route("/containers/c1/json", get(container.to_string()));
        let engine = Router::new().route("/_ping", get(([("api-version", version)], "OK")));
        let port = app(engine.nest(&format!("/v{version}"), only_version)).await;
        let resolve = command(BINARY, &format!("resolve orders --from docker://127.0.0.1:{port}"));
        assert_eq!(run(resolve).await.success(), "192.0.2.7:80\n");
    }
}
