//! ZooKeeper, with an ephemeral node under `/services/NAME` for each instance.

mod ensemble;
mod following;
mod presence;

use std::sync::Arc;

use waypost_core::{Address, Registration};

use self::ensemble::Ensemble;
use super::Locator;
use super::go_kit::Layout;
use super::source::updates;
use crate::{Backend, Error, Presence, Query, Updates};

pub(super) struct ZooKeeper {
    ensemble: Arc<Ensemble>,
    layout: Layout,
}

impl ZooKeeper {
    pub fn at(mut locator: Locator) -> Result<Self, Error> {
        let ensemble = Arc::new(Ensemble::new(&mut locator)?);
        let layout = Layout::new(&mut locator, "ZooKeeper");
        locator.finish().map(|()| Self { ensemble, layout })
    }
}

impl Backend for ZooKeeper {
    fn watch(&self, query: &Query) -> Result<Updates, Error> {
        let (folder, service) = (self.layout.folder_to_follow(query)?, query.service.clone());
        Ok(updates(following::Following::start(self.ensemble.clone(), service, folder)))
    }

    fn servers(&self) -> &[(Address, u16)] {
        &self.ensemble.addresses
    }

    fn presence(&self, registration: Registration) -> Result<Option<Box<dyn Presence>>, Error> {
        let node = presence::Node::new(self.ensemble.clone(), self.layout.clone(), registration)?;
        Ok(Some(Box::new(node)))
    }
}
