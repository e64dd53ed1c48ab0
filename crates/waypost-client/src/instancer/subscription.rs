use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};

use super::{Event, Instancer, Instances, State};

/// A stream of an [`Instancer`]'s events, which never ends.
///
/// A reader that falls behind skips to the latest state, and delays nobody. The set is given again
/// when the registry comes back after an error, even if it has not changed.
pub struct Subscription(BoxStream<'static, Event>);

impl Subscription {
    pub(super) fn new(mut instancer: Instancer) -> Self {
        instancer.state.mark_changed();
        let states = stream::unfold(instancer, |mut instancer| async {
            instancer.state.changed().await.ok()?;
            let state = instancer.state.borrow_and_update().clone();
            Some((state, instancer))
        });
        let mut given: Option<Instances> = None;
        let events = states.flat_map(move |State { instances, failure }| {
            // A set that came just before an error must not be lost behind it.
            let is_news = |set: &Instances| {
                failure.is_none() || given.as_ref().is_none_or(|given| !Arc::ptr_eq(given, set))
            };
            let news = instances.clone().filter(is_news);
            given = instances;
            stream::iter(news.map(Ok).into_iter().chain(failure.map(|(error, _)| Err(error))))
        });
        Self(events.chain(stream::pending()).boxed())
    }

    /// The next event. Safe to cancel.
    pub async fn recv(&mut self) -> Event {
        match self.0.next().await {
            Some(event) => event,
            None => std::future::pending().await,
        }
    }
}

impl Stream for Subscription {
    type Item = Event;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Event>> {
        self.0.poll_next_unpin(context)
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}
