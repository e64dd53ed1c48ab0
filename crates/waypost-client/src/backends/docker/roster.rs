//! Which containers are listed, and what has been said of those that are not.

use std::collections::{BTreeMap, HashMap};

use waypost_core::Instance;

use super::container::Container;
use super::placement::{Rules, names};

type Service = (String, String);

#[derive(Default)]
pub(super) struct Roster {
    /// The Compose project that each name belongs to.
    holders: HashMap<Service, String>,
    /// The reason last given for each container.
    reasons: HashMap<String, String>,
}

impl Roster {
    /// The running containers that can be listed, as instances.
    pub fn call<'a>(
        &mut self,
        containers: &'a BTreeMap<String, Container>,
        rules: &Rules,
    ) -> Vec<(&'a Container, Instance)> {
        self.reasons.retain(|id, _| containers.contains_key(id));
        // A project that is only stopped keeps its names, or a restart would hand its traffic over.
        let mut holders = std::mem::take(&mut self.holders);
        for container in containers.values() {
            let key = service(container);
            if holders.get(&key).map(String::as_str) == container.project() {
                self.holders.extend(holders.remove_entry(&key));
            }
        }
        let mut running: Vec<_> = containers.values().filter(|it| it.is_running()).collect();
        running.sort_by_key(|container| &container.created);
        let own = running.iter().copied().find(|container| rules.is_own(container));
        let list = |container: &'a Container| {
            let placed = rules.place(container, own).transpose()?;
            match placed.and_then(|instance| self.claim(container).map(|()| instance)) {
                Ok(instance) => return Some((container, instance)),
                Err(reason) if self.reasons.get(&container.id) == Some(&reason) => {}
                Err(reason) => {
                    tracing::warn!("the container {} is not listed: {reason}", container.name());
                    self.reasons.insert(container.id.clone(), reason);
                }
            }
            None
        };
        running.into_iter().filter_map(list).collect()
    }

    fn claim(&mut self, container: &Container) -> Result<(), String> {
        let (Some(project), (_, name)) = (container.project(), names(container)) else {
            return Ok(());
        };
        let holder = self.holders.entry(service(container)).or_insert_with(|| {
            tracing::info!("{name:?} is the Compose project {project:?}'s");
            project.to_owned()
        });
        if holder == project {
            return Ok(());
        }
        Err(format!(
            "the Compose project {holder:?} already has a service {name:?}; set waypost.name or \
             waypost.namespace"
        ))
    }
}

fn service(container: &Container) -> Service {
    let (namespace, name) = names(container);
    (namespace.unwrap_or("default").to_ascii_lowercase(), name.to_ascii_lowercase())
}
