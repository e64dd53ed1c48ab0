//! Notices a request that has both `Transfer-Encoding` and `Content-Length`.
//!
//! hyper drops the length before anyone can see it, so the head is looked for in what was last
//! read. If it is not there, as with some pipelined requests, hyper's own handling is still safe: the
//! body goes on by its chunks alone, and the connection ends with that request.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::Request;
use http::header::TRANSFER_ENCODING;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::listener::HEAD_BYTES;

const KEPT_BYTES: usize = HEAD_BYTES as usize;
/// The room that a connection keeps between requests.
const USUAL_BYTES: usize = 4 << 10;

pub(crate) struct Recorder<S> {
    stream: S,
    heads: Heads,
}

/// What has been read since the last request was looked at.
#[derive(Clone, Default)]
pub(crate) struct Heads(Arc<Mutex<Vec<u8>>>);

impl<S> Recorder<S> {
    pub fn new(stream: S) -> (Self, Heads) {
        let heads = Heads::default();
        (Self { stream, heads: heads.clone() }, heads)
    }
}

impl Heads {
    pub fn is_ambiguous<B>(&self, request: &Request<B>) -> bool {
        let mut read = self.0.lock();
        let is_ambiguous = request.headers().contains_key(TRANSFER_ENCODING) && {
            let text = String::from_utf8_lossy(&read).to_ascii_lowercase();
            let method = format!("{} ", request.method()).to_ascii_lowercase();
            let is_start = |line: &str| line.contains(&method) && line.ends_with(" http/1.1");
            let head = text.lines().skip_while(|line| !is_start(line));
            head.take_while(|line| !line.is_empty()).any(|line| line.starts_with("content-length:"))
        };
        read.clear();
        read.shrink_to(USUAL_BYTES);
        is_ambiguous
    }

    fn record(&self, bytes: &[u8]) {
        let mut read = self.0.lock();
        // A full head may still be followed by the start of its body.
        if read.len() > KEPT_BYTES {
            read.clear();
        }
        read.extend_from_slice(&bytes[..bytes.len().min(KEPT_BYTES)]);
    }
}

type Polled<T> = Poll<io::Result<T>>;

impl<S: AsyncRead + Unpin> AsyncRead for Recorder<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Polled<()> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.heads.record(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Recorder<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Polled<usize> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Polled<usize> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled<()> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled<()> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
