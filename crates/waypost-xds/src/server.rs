use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::body::Body;
use tonic::server::Grpc;
use tonic::transport::server::{Connected, Server};
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;
use waypost_registry::Registry;

use crate::conversation::Conversation;
use crate::messages::{DiscoveryRequest, DiscoveryResponse};

const ADS: &str =
    "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";
const KEEPALIVE: Duration = Duration::from_secs(30);
const MAX_STREAMS: u32 = 256;

/// Serves `registry` on each of `connections`, for as long as they come.
pub async fn serve<C>(registry: Registry, connections: impl Stream<Item = C>)
where
    C: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
{
    let service = service_fn(move |request| answer(registry.clone(), request));
    let server = Server::builder()
        .max_concurrent_streams(MAX_STREAMS)
        .http2_keepalive_interval(Some(KEEPALIVE));
    if let Err(error) =
        server.serve_with_incoming(service, connections.map(Ok::<_, Infallible>)).await
    {
        tracing::error!("xDS has stopped: {error}");
    }
}

async fn answer(
    registry: Registry,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Infallible> {
    if request.uri().path() != ADS {
        return Ok(Status::unimplemented("only the state-of-the-world form of ADS v3 is served")
            .into_http());
    }
    let converse = service_fn(move |request: Request<Streaming<DiscoveryRequest>>| {
        let peer = request.remote_addr().map_or(Ipv4Addr::UNSPECIFIED.into(), |it| it.ip());
        let header = request.metadata().get("authorization").and_then(|it| it.to_str().ok());
        let secret = header.and_then(|it| it.strip_prefix("Bearer ")).map(str::to_owned);
        let conversation =
            Conversation::new(registry.clone(), (peer, secret), request.into_inner());
        let step =
            async |mut it: Conversation| Ok::<_, Status>(it.next().await?.map(|next| (next, it)));
        std::future::ready(
            conversation.map(|it| Response::new(stream::try_unfold(it, step).boxed())),
        )
    });
    let codec = ProstCodec::<DiscoveryResponse, DiscoveryRequest>::default();
    Ok(Grpc::new(codec).streaming(converse, request).await)
}
