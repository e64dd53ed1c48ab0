use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use waypost_core::Instance;

use crate::endpoint::Endpoint;

/// The endpoint that was chosen for one call.
///
/// Until it is dropped it counts towards the endpoint's load, and keeps the endpoint open even if
/// the instance leaves.
pub struct Pick<S>(Arc<Endpoint<S>>);

impl<S> Pick<S> {
    pub(super) fn new(endpoint: Arc<Endpoint<S>>) -> Self {
        endpoint.in_flight.fetch_add(1, Relaxed);
        Self(endpoint)
    }

    /// What the factory made.
    pub fn endpoint(&self) -> &S {
        &self.0.service
    }

    /// The instance, as it was when the factory was given it.
    pub fn instance(&self) -> &Instance {
        &self.0.instance
    }

    pub(crate) fn shared(&self) -> &Arc<Endpoint<S>> {
        &self.0
    }
}

impl<S> Drop for Pick<S> {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

impl<S> fmt::Debug for Pick<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pick").field("instance", &self.instance().id).finish_non_exhaustive()
    }
}
