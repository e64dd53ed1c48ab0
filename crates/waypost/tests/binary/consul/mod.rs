//! Consul's API, its definition files and its clients.

mod api;
mod clients;
mod files;
mod hosts;
mod likeness;

use serde_json::Value;
use waypost_testkit::{Reply, Server};

pub use self::likeness::conforms;

async fn try_put(server: &Server, path: &str, body: Value) -> Reply {
    Reply::to(server.request(&format!("PUT /v1/{path}")).json(&body)).await
}

async fn put(server: &Server, path: &str, body: Value) {
    let reply = try_put(server, path, body).await;
    assert_eq!(reply.status, 200, "{}", reply.text);
}

async fn get(server: &Server, path: &str) -> Value {
    server.call(&format!("GET /v1/{path}")).await.json()
}

fn keys(object: &Value) -> Vec<&str> {
    object.as_object().expect("an object").keys().map(String::as_str).collect()
}
