//! Which containers are listed, and what has been said of those that are not.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use waypost_core::Instance;

use super::container::Container;
use super::placement::{Rules, is_wanted, names};

type Service = (String, String);

#[derive(Default)]
pub(super) struct Roster {
    /// The Compose project that each name belongs to.
    holders: HashMap<Service, String>,
    /// The reason last given for each container.
    reasons: HashMap<String, String>,
    /// When each container that is being stopped was started.
    stopping: HashMap<String, String>,
}

impl Roster {
    pub fn note_stopping(&mut self, container: &Container) {
        self.stopping.insert(container.id.clone(), container.state.started_at.clone());
    }

    /// The running containers that can be listed, as instances.
    pub fn call<'a>(
        &mut self,
        containers: &'a BTreeMap<String, Container>,
        rules: &Rules,
    ) -> Vec<(&'a Container, Instance)> {
        self.reasons.retain(|id, _| containers.contains_key(id));
        self.stopping
            .retain(|id, run| containers.get(id).is_some_and(|it| it.state.started_at == *run));
        let running = containers.values().filter(|container| container.is_running());
        let own = rules.own_among(running.clone());
        let claims =
            self.settle_claims(containers.values().filter(|it| is_wanted(it, own) != Ok(false)));
        let list = |container: &'a Container| {
            let placed = rules.place(container, own).transpose()?;
            match placed
                .and_then(|instance| self.check_claim(container, &claims).map(|()| instance))
            {
                Ok(mut instance) => {
                    instance.draining = self.stopping.contains_key(&container.id);
                    return Some((container, instance));
                }
                Err(reason) if self.reasons.get(&container.id) == Some(&reason) => {}
                Err(reason) => {
                    tracing::warn!("the container {} is not listed: {reason}", container.name());
                    self.reasons.insert(container.id.clone(), reason);
                }
            }
            None
        };
        running.filter_map(list).collect()
    }

    /// Gives the projects that want each name. Stopped containers count, or a restart would hand a
    /// project's traffic over. If several want a name that nobody is known to hold, none gets it.
    fn settle_claims<'a>(
        &mut self,
        containers: impl Iterator<Item = &'a Container>,
    ) -> HashMap<Service, BTreeSet<&'a str>> {
        let mut claims = HashMap::<_, BTreeSet<_>>::new();
        for container in containers {
            claims.entry(service(container)).or_default().extend(container.project());
        }
        self.holders.retain(|service, holder| {
            claims.get(service).is_some_and(|it| it.contains(holder.as_str()))
        });
        for (service, projects) in claims.iter().filter(|(_, projects)| projects.len() == 1) {
            self.holders.extend(projects.first().map(|only| (service.clone(), (*only).to_owned())));
        }
        claims
    }

    fn check_claim(
        &self,
        container: &Container,
        claims: &HashMap<Service, BTreeSet<&str>>,
    ) -> Result<(), String> {
        let (service, remedy) = (service(container), "set waypost.name or waypost.namespace");
        let name = &service.1;
        match (container.project(), self.holders.get(&service)) {
            (Some(project), Some(holder)) if project != holder => Err(format!(
                "the Compose project {holder:?} already has a service {name:?}; {remedy}"
            )),
            (Some(_), None) => {
                let projects: Vec<_> = claims.get(&service).into_iter().flatten().collect();
                Err(format!(
                    "the Compose projects {projects:?} all have a service {name:?}; {remedy}"
                ))
            }
            _ => Ok(()),
        }
    }
}

fn service(container: &Container) -> Service {
    let (namespace, name) = names(container);
    (namespace.unwrap_or("default").to_ascii_lowercase(), name.to_ascii_lowercase())
}
