use std::net::IpAddr;

use bytes::Bytes;
use http::Request;
use waypost_api::Api;
use waypost_api::listener::{Body, Handler, Response};
use waypost_consul::Consul;

/// The two APIs, which share one listener.
pub struct Apis {
    pub native: Api,
    pub consul: Consul,
}

impl Handler for Apis {
    async fn handle(&self, caller: IpAddr, request: Request<Bytes>) -> Response {
        if Consul::serves(request.uri().path()) {
            self.consul.handle(caller, &request).await.map(Body::from)
        } else {
            self.native.handle(caller, request).await
        }
    }
}
