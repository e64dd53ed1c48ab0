//! Opens connections for probes.

use std::error::Error;
use std::net::SocketAddr;
use std::{fmt, io};

use nix::errno::Errno;
use tokio::net::{TcpStream, lookup_host};
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;
use waypost_core::Address;

use super::tls;
use crate::model::{Tls, is_link_local};

/// A probe's connection.
pub(super) type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Why a probe got no answer.
pub(super) struct Failure(Box<dyn Error + Send + Sync>);

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl Failure {
    /// Whether the registry ran out of something, which says nothing of the instance.
    pub fn is_ours(&self) -> bool {
        let errno = self.0.downcast_ref().and_then(io::Error::raw_os_error).map(Errno::from_raw);
        matches!(errno, Some(Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM | Errno::ENOBUFS))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)?;
        let mut causes = std::iter::successors(self.0.source(), |cause| (*cause).source());
        causes.try_for_each(|cause| write!(f, ": {cause}"))
    }
}

/// Connects, and then shakes hands if `secure` gives TLS settings and a protocol to ask for.
pub(super) async fn dial(
    address: &Address,
    port: u16,
    secure: Option<(&Tls, Option<&str>)>,
) -> io::Result<Stream> {
    let stream = connect(address, port).await?;
    stream.set_nodelay(true)?;
    match secure {
        None => Ok(Either::Left(stream)),
        Some((settings, protocol)) => {
            Ok(Either::Right(Box::new(tls::handshake(stream, address, settings, protocol).await?)))
        }
    }
}

/// Tries each address of a host. The error is a refusal only if every one of them refused.
pub(super) async fn connect(address: &Address, port: u16) -> io::Result<TcpStream> {
    let candidates: Vec<SocketAddr> = match address.ip() {
        Some(ip) => vec![(ip, port).into()],
        None => lookup_host(address.with_port(port)).await?.collect(),
    };
    let mut failure: Option<io::Error> = None;
    for candidate in candidates.into_iter().filter(|it| !is_link_local(it.ip())) {
        match TcpStream::connect(candidate).await {
            Ok(stream) => return Ok(stream),
            Err(error) if failure.as_ref().is_none_or(is_refusal) => failure = Some(error),
            Err(_) => {}
        }
    }
    Err(failure.unwrap_or_else(|| io::Error::other("the name has only link-local addresses")))
}

pub(super) fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::ConnectionRefused
}
