//! A list that the program gives, for tests and for getting started.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use waypost_core::{Address, Instance};

use super::Locator;
use super::source::{refuse, refuse_tags};
use crate::{Backend, Error, Query, Updates};

/// Instances of any number of services. Clones share them, and registering does nothing.
///
/// ```
/// # use waypost_client::{Discovery, Instance, backends::fixed::Fixed};
/// let list = Fixed::new([Instance::new("orders", "10.0.0.7".parse()?, 3000)]);
/// let discovery = Discovery::new(list.clone());
/// // Whoever follows `orders` now sees it go.
/// list.set([]);
/// # Ok::<(), waypost_client::BoxError>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct Fixed(watch::Sender<Arc<[Instance]>>);

impl Fixed {
    /// A list of `instances`.
    pub fn new(instances: impl IntoIterator<Item = Instance>) -> Self {
        Self(watch::Sender::new(instances.into_iter().collect()))
    }

    /// Replaces the whole list.
    pub fn set(&self, instances: impl IntoIterator<Item = Instance>) {
        self.0.send_replace(instances.into_iter().collect());
    }
}

impl Backend for Fixed {
    fn watch(&self, query: &Query) -> Result<Updates, Error> {
        let mut lists = self.0.subscribe();
        lists.mark_changed();
        let lists = stream::unfold(lists, async |mut lists| {
            lists.changed().await.ok()?;
            let list = lists.borrow_and_update().clone();
            Some((list, lists))
        });
        let service = query.service.clone();
        let is_wanted = move |it: &&Instance| it.service.eq_ignore_ascii_case(&service);
        Ok(lists.map(move |list| Ok(list.iter().filter(&is_wanted).cloned().collect())).boxed())
    }
}

/// What a `static://` URL lists.
pub(super) struct Static {
    by_service: BTreeMap<String, Vec<(Address, u16)>>,
    for_the_rest: Vec<(Address, u16)>,
}

impl Static {
    pub fn at(mut locator: Locator) -> Result<Self, Error> {
        let for_the_rest = locator.take_hosts(0);
        if let Some((host, _)) = for_the_rest.iter().find(|(_, port)| *port == 0) {
            return Err(Error::invalid(format!("{host} in the static:// URL needs a port")));
        }
        let endpoint = |text: &str| {
            let unfit =
                || Error::invalid(format!("{text:?} in the static:// URL is not HOST:PORT"));
            Address::split_port(text.trim()).ok_or_else(unfit)
        };
        let mut by_service = BTreeMap::new();
        for (service, list) in locator.take_options_under("") {
            let list = list.split(',').filter(|it| !it.is_empty()).map(endpoint);
            by_service.insert(service.to_ascii_lowercase(), list.collect::<Result<_, _>>()?);
        }
        locator.finish().map(|()| Self { by_service, for_the_rest })
    }
}

impl Backend for Static {
    fn watch(&self, query: &Query) -> Result<Updates, Error> {
        refuse_tags(query, "static://")?;
        refuse(query.port.is_some(), "static://", "choose a named port, because it has none")?;
        let list = self.by_service.get(&query.service.to_ascii_lowercase());
        let list = list.unwrap_or(&self.for_the_rest).iter();
        let instances =
            list.map(|(address, port)| Instance::new(&query.service, address.clone(), *port));
        Ok(stream::iter([Ok(instances.collect())]).chain(stream::pending()).boxed())
    }
}
