//! Merges a Service's EndpointSlices into one set.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use serde::Deserialize;
use tokio::time::Instant;
use waypost_core::{Address, Health, Instance};

/// How long an address that vanished while it was ready stays, in case it is moving to another
/// slice. A pod that stops is marked as such first, and so leaves at once.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    name: String,
    namespace: String,
    labels: BTreeMap<String, String>,
    pub resource_version: String,
}

#[derive(Deserialize)]
pub(super) struct Slice {
    pub metadata: Metadata,
    endpoints: Option<Vec<Endpoint>>,
    ports: Option<Vec<Port>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Endpoint {
    addresses: Vec<String>,
    conditions: Conditions,
    target_ref: Option<Metadata>,
    node_name: Option<String>,
    zone: Option<String>,
}

#[derive(Default, Deserialize)]
struct Conditions {
    ready: Option<bool>,
    serving: Option<bool>,
    terminating: Option<bool>,
}

#[derive(Deserialize)]
struct Port {
    name: Option<String>,
    port: Option<u16>,
    protocol: Option<String>,
}

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Ready,
    /// Terminating, but still serving.
    Leaving,
    Down,
}

impl Slice {
    /// The namespace and the name of its Service.
    pub fn service(&self) -> (String, String) {
        let name = self.metadata.labels.get("kubernetes.io/service-name");
        (self.metadata.namespace.clone(), name.cloned().unwrap_or_default())
    }
}

impl Port {
    /// The least is the main port: TCP, and called `http` or else first by name.
    fn rank(&self) -> (bool, bool, &str) {
        let name = self.name.as_deref().unwrap_or_default();
        (self.protocol.as_deref().is_some_and(|protocol| protocol != "TCP"), name != "http", name)
    }
}

impl Conditions {
    fn state(&self) -> State {
        match (self.ready, self.serving, self.terminating) {
            (None | Some(true), ..) => State::Ready,
            (_, Some(true), Some(true)) => State::Leaving,
            _ => State::Down,
        }
    }
}

pub(super) struct Slices {
    service: String,
    by_name: BTreeMap<String, Slice>,
    /// What was ready at the last merge, and for what has vanished since, when it departs.
    ready: BTreeMap<Address, (Instance, Option<Instant>)>,
}

impl Slices {
    pub fn new(service: String) -> Self {
        Self { service, by_name: BTreeMap::new(), ready: BTreeMap::new() }
    }

    pub fn clear(&mut self) {
        self.by_name.clear();
    }

    pub fn is_spent(&self) -> bool {
        self.by_name.is_empty() && self.ready.is_empty()
    }

    pub fn put(&mut self, slice: Slice) {
        self.by_name.insert(slice.metadata.name.clone(), slice);
    }

    pub fn remove(&mut self, slice: &Slice) {
        self.by_name.remove(&slice.metadata.name);
    }

    pub fn next_departure(&self) -> Option<Instant> {
        self.ready.values().filter_map(|(_, departure)| *departure).min()
    }

    pub fn instances(&mut self, now: Instant) -> Vec<Instance> {
        let merged = self.merge();
        let has_ready = merged.values().any(|(state, _)| *state == State::Ready);
        self.ready.retain(|address, (_, departure)| {
            !merged.contains_key(address) && now < *departure.get_or_insert(now + LINGER)
        });
        let mut instances: Vec<_> = self.ready.values().map(|(it, _)| it.clone()).collect();
        for (address, (state, mut instance)) in merged {
            match state {
                State::Ready => _ = self.ready.insert(address, (instance.clone(), None)),
                State::Leaving => instance.draining = has_ready,
                State::Down => instance.health = Health::Critical,
            }
            instances.push(instance);
        }
        without_second_stacks(instances)
    }

    fn merge(&self) -> BTreeMap<Address, (State, Instance)> {
        let (mut merged, mut main_ports) = (BTreeMap::new(), BTreeMap::new());
        for slice in self.by_name.values() {
            for endpoint in slice.endpoints.iter().flatten() {
                let Some(Ok(address)) = endpoint.addresses.first().map(|it| it.parse::<Address>())
                else {
                    continue;
                };
                let fresh = || (State::Down, self.instance(address.clone(), endpoint));
                let (state, instance) = merged.entry(address.clone()).or_insert_with(fresh);
                *state = endpoint.conditions.state().min(*state);
                for port in slice.ports.iter().flatten() {
                    let Some(number) = port.port else { continue };
                    if *main_ports
                        .entry(address.clone())
                        .and_modify(|it| *it = port.rank().min(*it))
                        .or_insert(port.rank())
                        == port.rank()
                    {
                        instance.port = number;
                    }
                    instance.ports.extend(
                        port.name.clone().filter(|it| !it.is_empty()).map(|it| (it, number)),
                    );
                }
            }
        }
        merged
    }

    fn instance(&self, address: Address, endpoint: &Endpoint) -> Instance {
        let mut instance = Instance::new(&self.service, address, 0);
        let pod = endpoint.target_ref.as_ref().map(|pod| pod.name.clone());
        instance.id = pod.unwrap_or_else(|| instance.address.to_string());
        instance.node.clone_from(&endpoint.node_name);
        instance.meta.extend(endpoint.zone.clone().map(|zone| ("zone".to_owned(), zone)));
        instance
    }
}

/// A pod with an address of each family is one instance.
fn without_second_stacks(mut instances: Vec<Instance>) -> Vec<Instance> {
    let is_v6 = |it: &Instance| it.address.ip().is_some_and(|ip| ip.is_ipv6());
    let with_v4: HashSet<_> =
        instances.iter().filter(|it| !is_v6(it)).map(|it| it.id.clone()).collect();
    instances.retain(|it| !(is_v6(it) && with_v4.contains(&it.id)));
    instances
}
