//! One client's stream: it says which names it wants, and is told of them and of each change.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tonic::{Status, Streaming};
use waypost_registry::model::limits::clip;
use waypost_registry::{Caller, Registry, Subscription, Topic};

use crate::messages::{Any, DiscoveryRequest, DiscoveryResponse};
use crate::resources::{self, Kind, Target};

const MAX_NAMES: usize = 4096;
/// How often instances' host names are resolved again.
const REFRESH: Duration = Duration::from_secs(5);

pub(crate) struct Conversation {
    registry: Registry,
    peer: IpAddr,
    /// The token that came with the call. One in the first request stands in for it.
    secret: Option<String>,
    caller: Option<Caller>,
    requests: Streaming<DiscoveryRequest>,
    wanted: BTreeMap<Kind, BTreeSet<String>>,
    /// The endpoints last sent for each name.
    sent: BTreeMap<String, Any>,
    changes: Subscription,
    refresh_at: Option<Instant>,
    responses: u64,
    rejections: u64,
}

impl Conversation {
    pub fn new(
        registry: Registry,
        (peer, secret): (IpAddr, Option<String>),
        requests: Streaming<DiscoveryRequest>,
    ) -> Result<Self, Status> {
        let changes = subscribe(&registry, Vec::new())?;
        let (caller, wanted, sent, refresh_at, responses, rejections) = Default::default();
        Ok(Self {
            registry,
            peer,
            secret,
            caller,
            requests,
            wanted,
            sent,
            changes,
            refresh_at,
            responses,
            rejections,
        })
    }

    /// The next response, or `None` when either side has had enough.
    pub async fn next(&mut self) -> Result<Option<DiscoveryResponse>, Status> {
        loop {
            let refresh_at = self.refresh_at.unwrap_or_else(Instant::now);
            let response = tokio::select! {
                request = self.requests.message() => match request? {
                    Some(request) => self.hear(request).await?,
                    None => return Ok(None),
                },
                change = self.changes.next() => match change {
                    Some(topic) => self.news(|it| Topic::Service(it.service.clone()) == topic).await,
                    None => return Ok(None),
                },
                () = sleep_until(refresh_at), if self.refresh_at.is_some() => {
                    self.refresh_at = None;
                    self.news(|_| true).await
                }
            };
            if response.is_some() {
                return Ok(response);
            }
        }
    }

    async fn hear(
        &mut self,
        request: DiscoveryRequest,
    ) -> Result<Option<DiscoveryResponse>, Status> {
        let caller = self.caller_of(&request)?;
        if let Some(rejection) = &request.error_detail {
            self.rejections += 1;
            if self.rejections.is_power_of_two() {
                let (kind, reason) = (clip(&request.type_url, 128), clip(&rejection.message, 1024));
                tracing::warn!("the xDS client at {} rejected {kind:?}: {reason:?}", self.peer);
            }
        }
        let Some(kind) = Kind::of(&request.type_url) else { return Ok(None) };
        if request.resource_names.len() > MAX_NAMES {
            return Err(Status::resource_exhausted(format!("the limit is {MAX_NAMES} names")));
        }
        // A name that cannot be a service's is left out, which tells the client that there is none.
        let names = request.resource_names.into_iter().filter(|it| Target::parse(it).is_some());
        let names: BTreeSet<_> = names.collect();
        // An acknowledgement repeats the names.
        if self.wanted.get(&kind) == Some(&names) {
            return Ok(None);
        }
        let services: Vec<_> =
            names.iter().filter_map(|it| Some(Target::parse(it)?.service)).collect();
        for service in &services {
            caller
                .may_read(service)
                .map_err(|error| Status::permission_denied(error.to_string()))?;
        }
        self.wanted.insert(kind, names.clone());
        Ok(match kind {
            Kind::Listener => {
                Some(self.respond(kind, names.iter().map(|it| resources::listener(it)).collect()))
            }
            Kind::Cluster => {
                Some(self.respond(kind, names.iter().map(|it| resources::cluster(it)).collect()))
            }
            Kind::Endpoints => {
                self.registry.note_demand(&services);
                self.changes =
                    subscribe(&self.registry, services.into_iter().map(Topic::Service).collect())?;
                self.sent.retain(|name, _| names.contains(name));
                _ = self.registry.catch_up().await;
                self.news(|_| true).await
            }
        })
    }

    /// Stock clients cannot add a header to this call, but they pass on their node's metadata.
    fn caller_of(&mut self, request: &DiscoveryRequest) -> Result<Caller, Status> {
        if let Some(caller) = &self.caller {
            return Ok(caller.clone());
        }
        let metadata = request.node.as_ref().and_then(|node| node.metadata.as_ref());
        let in_node = metadata.and_then(|it| Some(it.fields.get("token")?.string_value.as_str()));
        let caller = self.registry.policy().admit(self.peer, self.secret.as_deref().or(in_node));
        let caller = caller.map_err(|error| Status::permission_denied(error.to_string()))?;
        Ok(self.caller.insert(caller).clone())
    }

    /// The endpoints that differ from those last sent, among the names that are `in_question`.
    async fn news(&mut self, in_question: impl Fn(&Target) -> bool) -> Option<DiscoveryResponse> {
        let mut news = Vec::new();
        for name in self.wanted.get(&Kind::Endpoints)? {
            let Some(target) = Target::parse(name).filter(&in_question) else { continue };
            let view = self.registry.catalog().view(&target.service);
            if resources::has_host_names(&view) {
                self.refresh_at.get_or_insert(Instant::now() + REFRESH);
            }
            let endpoints = resources::endpoints(name, &target, &view).await;
            if self.sent.insert(name.clone(), endpoints.clone()).as_ref() != Some(&endpoints) {
                news.push(endpoints);
            }
        }
        (!news.is_empty()).then(|| self.respond(Kind::Endpoints, news))
    }

    fn respond(&mut self, kind: Kind, resources: Vec<Any>) -> DiscoveryResponse {
        self.responses += 1;
        DiscoveryResponse {
            version_info: self.registry.catalog().index().to_string(),
            resources,
            type_url: kind.type_url().to_owned(),
            nonce: self.responses.to_string(),
        }
    }
}

fn subscribe(registry: &Registry, topics: Vec<Topic>) -> Result<Subscription, Status> {
    registry.subscribe(topics).map_err(|error| Status::resource_exhausted(error.to_string()))
}
