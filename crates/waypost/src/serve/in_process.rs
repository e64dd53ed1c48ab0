//! The registry as a back end of the client library, so that the router needs no network to it.

use futures_util::{StreamExt, stream};
use waypost_client::{Backend, Discovery, Error, ErrorKind, Instance, Query, Updates};
use waypost_core::Name;
use waypost_registry::model::{InstanceKey, ServiceKey};
use waypost_registry::{Entry, Registry, Topic};
use waypost_router::Registries;

pub fn registries(registry: Registry) -> Registries {
    Box::new(move |namespace| {
        Ok(Discovery::new(InProcess { registry: registry.clone(), namespace: namespace.clone() }))
    })
}

struct InProcess {
    registry: Registry,
    namespace: Name,
}

impl Backend for InProcess {
    fn watch(&self, query: &Query) -> Result<Updates, Error> {
        let name = query.service.parse().map_err(|error| Error::new(ErrorKind::Invalid, error))?;
        let (key, registry) =
            (ServiceKey { namespace: self.namespace.clone(), name }, self.registry.clone());
        let changes = registry.follow(Topic::Service(key.clone()));
        let changes = stream::unfold(changes, async |mut changes| {
            changes.next().await.map(|_| ((), changes))
        });
        let set = move |()| {
            Ok(registry
                .catalog()
                .view(&key)
                .entries()
                .iter()
                .filter_map(Entry::to_instance)
                .collect())
        };
        // The changes end only when the server does, which is no failure to report.
        Ok(stream::iter([()]).chain(changes).chain(stream::pending()).map(set).boxed())
    }

    fn suspect(&self, instance: &Instance) {
        if let (Ok(id), Some(Ok(node))) =
            (instance.id.parse(), instance.node.as_deref().map(str::parse))
        {
            self.registry.suspect(&InstanceKey { namespace: self.namespace.clone(), id, node });
        }
    }
}
