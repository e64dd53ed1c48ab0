//! From instances to things that can be called.

mod changes;
mod endpointer;
mod shares;
mod standing;
mod tier;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;

use waypost_core::{Address, Instance};

pub use self::changes::Changes;
pub use self::endpointer::Endpointer;
pub(crate) use self::standing::Standing;
pub(crate) use self::tier::Tier;
use crate::BoxError;

/// Makes an endpoint from an instance. Any `Fn(&Instance) -> Result<S, E>` is one.
///
/// An endpoint is usually a tower `Service`, and dropping it closes it. Making one must not block,
/// so it should connect when it is first called.
pub trait Factory: Send + Sync + 'static {
    /// What is made.
    type Endpoint: Send + Sync + 'static;

    /// Makes the endpoint of `instance`. An error leaves out only that instance.
    fn make(&self, instance: &Instance) -> Result<Self::Endpoint, BoxError>;
}

impl<F, S, E> Factory for F
where
    F: Fn(&Instance) -> Result<S, E> + Send + Sync + 'static,
    S: Send + Sync + 'static,
    E: Into<BoxError>,
{
    type Endpoint = S;

    fn make(&self, instance: &Instance) -> Result<S, BoxError> {
        self(instance).map_err(Into::into)
    }
}

/// What makes an instance the same one as before: its ID, node, address and ports.
///
/// While these stay, it keeps its endpoint, whatever happens to its tags, meta, weight or health.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct InstanceKey {
    id: String,
    node: Option<String>,
    address: Address,
    port: u16,
    ports: BTreeMap<String, u16>,
}

impl From<&Instance> for InstanceKey {
    fn from(instance: &Instance) -> Self {
        let Instance { id, node, address, port, ports, .. } = instance;
        let (id, node, address, ports) = (id.clone(), node.clone(), address.clone(), ports.clone());
        Self { id, node, address, port: *port, ports }
    }
}

/// What a factory made, and what callers have learnt of it.
pub(crate) struct Endpoint<S> {
    pub service: S,
    pub in_flight: AtomicUsize,
    pub standing: Standing,
    /// Apart, so that what every pick touches is small.
    pub instance: Box<Instance>,
}
