//! A request's body that is streamed as it comes, and can be sent again while it is small.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use parking_lot::Mutex;

use crate::BoxError;

pub(super) struct Recording(Arc<Mutex<Tape>>);

struct Tape {
    source: UnsyncBoxBody<Bytes, BoxError>,
    length: Option<u64>,
    /// All that was read from the source, or `None` once that is over the limit.
    frames: Option<Vec<Kept>>,
    room: usize,
    has_ended: bool,
    is_broken: bool,
    /// Only the latest replay may read, though an earlier attempt's connection may linger.
    plays: u32,
}

enum Kept {
    Data(Bytes),
    Trailers(HeaderMap),
}

/// One attempt's view of the body.
pub(super) struct Replay {
    tape: Arc<Mutex<Tape>>,
    number: u32,
    position: usize,
    sent: u64,
}

impl Recording {
    pub fn new<B>(source: B, limit: usize) -> Self
    where
        B: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        Self(Arc::new(Mutex::new(Tape {
            length: source.size_hint().exact(),
            has_ended: source.is_end_stream(),
            source: source.map_err(Into::into).boxed_unsync(),
            frames: Some(Vec::new()),
            room: limit,
            is_broken: false,
            plays: 0,
        })))
    }

    /// The body from its start.
    pub fn play(&self) -> Replay {
        let mut tape = self.0.lock();
        tape.plays += 1;
        Replay { tape: self.0.clone(), number: tape.plays, position: 0, sent: 0 }
    }

    /// Whether another [`play`](Self::play) would give all of it.
    pub fn is_whole(&self) -> bool {
        let tape = self.0.lock();
        tape.frames.is_some() && !tape.is_broken
    }

    /// Whether the caller's own body has failed.
    pub fn is_broken(&self) -> bool {
        self.0.lock().is_broken
    }
}

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

impl Tape {
    fn poll_frame(&mut self, position: usize, context: &mut Context<'_>) -> Polled {
        let frame = match self.frames.as_ref().and_then(|frames| frames.get(position)) {
            Some(Kept::Data(data)) => Some(Ok(Frame::data(data.clone()))),
            Some(Kept::Trailers(trailers)) => Some(Ok(Frame::trailers(trailers.clone()))),
            None if self.has_ended => None,
            None => {
                let frame = ready!(Pin::new(&mut self.source).poll_frame(context));
                self.has_ended = frame.is_none() || self.source.is_end_stream();
                match &frame {
                    Some(Ok(frame)) => self.keep(frame),
                    Some(Err(_)) => self.is_broken = true,
                    None => {}
                }
                frame
            }
        };
        Poll::Ready(frame)
    }

    fn keep(&mut self, frame: &Frame<Bytes>) {
        // Empty frames take room too, so that their number has a bound.
        let size = frame.data_ref().map_or(0, Bytes::len).max(1);
        let (Some(frames), Some(room)) = (&mut self.frames, self.room.checked_sub(size)) else {
            self.frames = None;
            return;
        };
        self.room = room;
        frames.extend(frame.data_ref().cloned().map(Kept::Data));
        frames.extend(frame.trailers_ref().cloned().map(Kept::Trailers));
    }
}

impl Body for Replay {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Polled {
        let this = self.get_mut();
        let mut tape = this.tape.lock();
        if tape.plays != this.number {
            return Poll::Ready(Some(Err("a later attempt has taken the body over".into())));
        }
        // An earlier attempt may have read past the limit just as this one was decided on.
        if tape.frames.is_none() && this.position == 0 {
            return Poll::Ready(Some(Err("the body is too large to send again".into())));
        }
        let frame = ready!(tape.poll_frame(this.position, context));
        if let Some(Ok(frame)) = &frame {
            this.position += 1;
            this.sent += frame.data_ref().map_or(0, Bytes::len) as u64;
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        let tape = self.tape.lock();
        let has_caught_up =
            tape.frames.as_ref().map_or(self.position > 0, |it| self.position >= it.len());
        tape.plays == self.number && tape.has_ended && has_caught_up
    }

    fn size_hint(&self) -> SizeHint {
        let left = self.tape.lock().length.map(|length| length.saturating_sub(self.sent));
        left.map_or_else(SizeHint::new, SizeHint::with_exact)
    }
}
