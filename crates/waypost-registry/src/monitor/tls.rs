//! TLS for probes.

use std::io;
use std::sync::{Arc, LazyLock};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use waypost_core::Address;

use crate::model::Tls;

type Verifier = Arc<dyn ServerCertVerifier>;

static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(aws_lc_rs::default_provider()));

/// Loaded at the first need, so that a host without trusted roots can still run other checks.
static SYSTEM_ROOTS: LazyLock<Result<Verifier, rustls::Error>> =
    LazyLock::new(|| Ok(Arc::new(rustls_platform_verifier::Verifier::new(PROVIDER.clone())?)));

pub(super) async fn handshake(
    stream: TcpStream,
    host: &Address,
    settings: &Tls,
    protocol: Option<&str>,
) -> io::Result<TlsStream<TcpStream>> {
    let mut config = config(settings.skip_verify).map_err(io::Error::other)?;
    config.alpn_protocols.extend(protocol.map(Vec::from));
    let name = settings.server_name.as_ref().unwrap_or(host).to_string();
    let name = ServerName::try_from(name).map_err(io::Error::other)?;
    TlsConnector::from(Arc::new(config)).connect(name, stream).await
}

fn config(skip_verify: bool) -> Result<ClientConfig, rustls::Error> {
    let verifier = if skip_verify { Arc::new(AnyCertificate) } else { SYSTEM_ROOTS.clone()? };
    let builder = ClientConfig::builder_with_provider(PROVIDER.clone());
    let builder = builder.with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
