//! The registries that come built in.

mod heartbeat;
mod locator;
mod own_address;
mod servers;
#[cfg(feature = "waypost")]
pub mod waypost;

use self::locator::Locator;
use crate::{Discovery, Error};

pub(crate) fn open(url: &str) -> Result<Discovery, Error> {
    let locator = Locator::parse(url)?;
    match locator.scheme.as_str() {
        #[cfg(feature = "waypost")]
        "waypost" => waypost::Waypost::at(locator).map(Discovery::new),
        other => Err(Error::invalid(format!("there is no back end called {other:?}"))),
    }
}
