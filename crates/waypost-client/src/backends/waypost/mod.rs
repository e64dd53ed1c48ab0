//! A waypost server, or several that share a store.

mod api;
mod presence;
mod sse;

use std::fmt;
use std::sync::Arc;

use futures_util::{StreamExt, TryFutureExt, TryStreamExt};
use tokio::sync::Semaphore;
pub use waypost_core::api::{Cause, Event, ServiceSummary, Snapshot};
use waypost_core::{Address, Instance, Registration};

pub use self::api::{HistoryFilter, InstanceRef, Watch};
use super::Locator;
use super::servers::{Servers, segment};
use crate::{Backend, Error, Presence, Query, Updates};

/// How many hints may be on their way at once. More are dropped.
const MAX_HINTS: usize = 16;

/// The waypost back end, which also makes each call of the native API by itself.
///
/// Its URL is `waypost://HOST[:8500][,HOST…][?namespace=NAME]`. `http://` and `https://` work too.
#[derive(Clone)]
pub struct Waypost {
    servers: Arc<Servers>,
    namespace: Option<String>,
    hints: Arc<Semaphore>,
}

impl Waypost {
    /// Uses the servers in `url`. Nothing is contacted yet.
    pub fn new(url: &str) -> Result<Self, Error> {
        match Locator::parse(url)? {
            locator if locator.scheme == "waypost" => Self::at(locator),
            other => Err(Error::invalid(format!("{}:// is not a waypost server", other.scheme))),
        }
    }

    pub(super) fn at(mut locator: Locator) -> Result<Self, Error> {
        let servers = Arc::new(Servers::new(&mut locator, 8500)?);
        let namespace = locator.take_option("namespace");
        locator.finish()?;
        Ok(Self { servers, namespace, hints: Arc::new(Semaphore::new(MAX_HINTS)) })
    }

    /// Works in another namespace.
    #[must_use]
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }
}

impl Backend for Waypost {
    fn watch(&self, query: &Query) -> Result<Updates, Error> {
        segment(&query.service)?;
        let (this, Query { service, selector, .. }) = (self.clone(), query.clone());
        let watch = async move { this.follow(&[service], &selector).await };
        Ok(watch.try_flatten_stream().map_ok(|snapshot| snapshot.instances).boxed())
    }

    fn presence(&self, registration: Registration) -> Result<Option<Box<dyn Presence>>, Error> {
        Ok(Some(Box::new(presence::Lease::new(self.clone(), registration))))
    }

    fn servers(&self) -> &[(Address, u16)] {
        &self.servers.addresses
    }

    fn suspect(&self, instance: &Instance) {
        if let Ok(permit) = self.hints.clone().try_acquire_owned()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (this, instance) = (self.clone(), InstanceRef::from(instance));
            runtime.spawn(async move { (this.hint(&instance).await, permit) });
        }
    }
}

impl fmt::Debug for Waypost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Waypost");
        fields.field("servers", &self.servers.addresses).field("namespace", &self.namespace);
        fields.finish_non_exhaustive()
    }
}
