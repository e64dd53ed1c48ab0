//! Real servers on loopback for the registry to probe. Each ends with its test's runtime.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivateKeyDer;
use tokio::net::{TcpListener, TcpSocket};
use tokio_rustls::TlsAcceptor;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic_health::server::{HealthReporter, health_reporter};

/// A port that refuses connections until it listens, and that no other test can take meanwhile.
pub fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

pub fn open_port() -> (TcpListener, SocketAddr) {
    let (socket, address) = closed_port();
    (socket.listen(128).unwrap(), address)
}

pub fn http(routes: Router) -> SocketAddr {
    let (listener, address) = open_port();
    tokio::spawn(axum::serve(listener, routes).into_future());
    address
}

pub fn grpc() -> (HealthReporter, SocketAddr) {
    let (listener, address) = open_port();
    let (reporter, health) = health_reporter();
    let routes = Server::builder().add_service(health);
    tokio::spawn(routes.serve_with_incoming(TcpIncoming::from(listener)));
    (reporter, address)
}

/// Puts TLS with a self-signed certificate in front of `backend`.
pub fn behind_tls(backend: SocketAddr) -> SocketAddr {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key)
        .unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let (listener, address) = open_port();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let handshake = acceptor.accept(stream);
            tokio::spawn(async move {
                let mut front = handshake.await?;
                let mut back = tokio::net::TcpStream::connect(backend).await?;
                tokio::io::copy_bidirectional(&mut front, &mut back).await
            });
        }
    });
    address
}
