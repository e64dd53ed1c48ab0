//! The probe for the gRPC health protocol.

use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio_util::task::AbortOnDropHandle;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use waypost_core::{Address, Health};

use super::dial::{Failure, dial};
use crate::model::Tls;
use crate::model::limits::OUTPUT_BYTES;

pub(super) async fn ask(
    address: &Address,
    port: u16,
    service: &str,
    tls: Option<&Tls>,
) -> Result<(Health, String), Failure> {
    let stream = dial(address, port, tls.map(|tls| (tls, Some("h2")))).await?;
    let handshake =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (mut sender, connection) = handshake.await?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));

    let scheme = if tls.is_some() { "https" } else { "http" };
    let origin = format!("{scheme}://{}", address.with_port(port)).parse()?;
    let channel = tower::service_fn(move |request| sender.send_request(request));
    let mut client =
        HealthClient::with_origin(channel, origin).max_decoding_message_size(OUTPUT_BYTES);
    Ok(match client.check(HealthCheckRequest { service: service.to_owned() }).await {
        Ok(response) => match response.get_ref().status() {
            ServingStatus::Serving => (Health::Passing, "SERVING".to_owned()),
            other => (Health::Critical, other.as_str_name().to_owned()),
        },
        Err(status) => (Health::Critical, format!("{:?}: {}", status.code(), status.message())),
    })
}
