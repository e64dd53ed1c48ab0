//! etcd, with the key `/services/NAME/HOST:PORT` on a lease for each instance.

mod cluster;
mod following;
mod presence;

use std::sync::Arc;

use waypost_core::{Address, Registration};

use self::cluster::Cluster;
use super::Locator;
use super::go_kit::Layout;
use super::source::updates;
use crate::{Backend, Error, Presence, Query, Updates};

pub(super) struct Etcd {
    cluster: Arc<Cluster>,
    layout: Layout,
}

impl Etcd {
    pub fn at(mut locator: Locator) -> Result<Self, Error> {
        let cluster = Arc::new(Cluster::new(&mut locator)?);
        let layout = Layout::new(&mut locator, "etcd");
        locator.finish().map(|()| Self { cluster, layout })
    }
}

impl Backend for Etcd {
    fn watch(&self, query: &Query) -> Result<Updates, Error> {
        let prefix = self.layout.folder_to_follow(query)? + "/";
        let following = following::Following::new(self.cluster.clone(), &query.service, prefix);
        Ok(updates(std::future::ready(Ok(following))))
    }

    fn servers(&self) -> &[(Address, u16)] {
        &self.cluster.addresses
    }

    fn presence(&self, registration: Registration) -> Result<Option<Box<dyn Presence>>, Error> {
        let key = presence::Key::new(self.cluster.clone(), self.layout.clone(), registration)?;
        Ok(Some(Box::new(key)))
    }
}
