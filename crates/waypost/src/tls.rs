//! A listener's certificate, which can be read again while it listens.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use arc_swap::ArcSwap;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use crate::exit::Failure;
use crate::output::printable;

pub const HTTP_1: &[u8] = b"http/1.1";
pub const HTTP_2: &[u8] = b"h2";

pub type Current = Arc<ArcSwap<ServerConfig>>;

/// The PEM files, as the flags name them.
#[derive(Clone)]
pub struct Files {
    /// What those flags start with.
    pub flag: &'static str,
    pub cert: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub client_ca: Option<PathBuf>,
}

/// Every certificate that a process serves.
#[derive(Default)]
pub struct Certificates(Vec<(Files, Current)>);

impl Certificates {
    /// `None` if the flags ask for no TLS.
    pub fn open(&mut self, files: Files, protocols: &[&[u8]]) -> Result<Option<Current>, Failure> {
        if files.cert.is_none() && files.key.is_none() && files.client_ca.is_none() {
            return Ok(None);
        }
        let protocols = protocols.iter().map(|it| it.to_vec()).collect();
        let config = files.read(protocols).map_err(|it| Failure::BadInput(format!("{it:#}")))?;
        let current = Arc::new(ArcSwap::from_pointee(config));
        self.0.push((files, current.clone()));
        Ok(Some(current))
    }

    /// Connections that are open keep the certificate that they were made with.
    pub fn reload(&self) {
        for (files, current) in &self.0 {
            match files.read(current.load().alpn_protocols.clone()) {
                Ok(config) => current.store(Arc::new(config)),
                Err(error) => tracing::error!(
                    "a certificate stays as it was: {}",
                    printable(&format!("{error:#}"))
                ),
            }
        }
    }
}

impl Files {
    fn read(&self, protocols: Vec<Vec<u8>>) -> anyhow::Result<ServerConfig> {
        let (flag, provider) = (self.flag, Arc::new(aws_lc_rs::default_provider()));
        let (cert, key) = (self.cert.as_ref().zip(self.key.as_ref()))
            .with_context(|| format!("TLS needs both --{flag}-cert and --{flag}-key"))?;
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?;
        let builder = match &self.client_ca {
            None => builder.with_no_client_auth(),
            Some(file) => {
                let mut authorities = RootCertStore::empty();
                certificates(file)?.into_iter().try_for_each(|it| authorities.add(it))?;
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(authorities.into(), provider);
                builder.with_client_cert_verifier(verifier.build()?)
            }
        };
        let secret = PrivateKeyDer::from_pem_file(key);
        let secret = secret.with_context(|| {
            format!("cannot read an unencrypted key in PEM from {}", key.display())
        })?;
        let config = builder.with_single_cert(certificates(cert)?, secret);
        let mut config = config
            .with_context(|| format!("cannot use {} with {}", cert.display(), key.display()))?;
        config.alpn_protocols = protocols;
        Ok(config)
    }
}

fn certificates(file: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found =
        CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.with_context(|| format!("cannot read {}", file.display()))?;
    ensure!(!found.is_empty(), "{} holds no certificate in PEM", file.display());
    Ok(found)
}
