//! Client-side service discovery.

mod backend;
pub mod backends;
mod backoff;
mod discovery;
mod error;
mod instancer;
mod registrar;

pub use backend::{Backend, Presence, Updates};
pub use discovery::Discovery;
pub use error::{BoxError, Error, ErrorKind};
pub use instancer::{Event, Instancer, InstancerBuilder, Instances, Subscription};
pub use registrar::{Registrar, Status};
pub use waypost_core::{
    Address, Check, CheckStatus, Health, Instance, InvalidAddress, Registration, Selector,
};
