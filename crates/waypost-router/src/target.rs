use std::collections::BTreeMap;
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use tokio_util::task::AbortOnDropHandle;
use waypost_client::relay::Route;
use waypost_client::{CallOptions, Error, Instance, Instancer, RetryPolicy, Selector};

use crate::Settings;
use crate::names::Wanted;

/// How long after a service has lost its last instance requests wait for another.
const REPLACEMENT: Duration = Duration::from_secs(2);

/// Where some requests go. Two that are equal are the same target, even across a reload.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Aim {
    pub wanted: Wanted,
    pub tags: Vec<String>,
    /// The percentage that the instances with each tag get. The others share the rest.
    pub split: BTreeMap<String, f64>,
    pub timeout: Option<Duration>,
    pub is_by_name: bool,
}

/// One service, followed and ready to be called.
pub(crate) struct Target {
    pub aim: Aim,
    /// Every instance whatever its health, which tells an unknown service from an ailing one.
    pub listed: Instancer,
    /// Each with the percentage up to which it is drawn.
    shares: Vec<(f64, Route)>,
    rest: Route,
    _counting: AbortOnDropHandle<()>,
}

impl Aim {
    pub fn follow(&self, settings: &Settings) -> Result<Instancer, Error> {
        let service =
            (settings.registries)(&self.wanted.namespace)?.service(self.wanted.service.as_str());
        let tags = self.tags.iter().map(String::as_str).chain(self.wanted.tag.as_deref());
        let fit = tags.fold(Selector::default(), Selector::tag);
        // A registry without tags must refuse a split too.
        if let Some(tag) = self.split.keys().next() {
            service.clone().tag(tag).watch()?;
        }
        // DNS cannot list what is unfit.
        service
            .clone()
            .selector(fit.clone().all(true))
            .watch()
            .or_else(|_| service.selector(fit).watch())
    }
}

impl Target {
    /// Adds to `changes` whenever the registry gives a new set.
    pub fn new(aim: Aim, listed: Instancer, settings: &Settings, changes: Gauge) -> Self {
        let timeout = aim.timeout.unwrap_or(settings.timeout);
        let retry = RetryPolicy::default()
            .deadline(timeout.saturating_mul(2))
            .wait_for_replacement(REPLACEMENT);
        let options = CallOptions::default().attempt_timeout(timeout).retry(retry);
        // The instances of the other shares stand by, so that a dead canary costs no request.
        let route = |share: Option<&String>| {
            let (share, tags) = (share.cloned(), aim.split.keys().cloned().collect::<Vec<_>>());
            let ranked = listed.filter_map(move |instance: &Instance| {
                let has =
                    |tag: &&String| instance.tags.iter().any(|it| it.eq_ignore_ascii_case(tag));
                let mut instance = instance.is_fit().then(|| instance.clone())?;
                instance.priority = instance
                    .priority
                    .saturating_add((tags.iter().find(has) != share.as_ref()).into());
                Some(instance)
            });
            let usage = settings.usage.clone();
            Route::with_tokens(ranked, options, move |instance| usage.token(instance))
        };
        let shares = aim.split.iter().scan(0.0, |sum, (tag, percent)| {
            *sum += percent;
            Some((*sum, route(Some(tag))))
        });
        let (shares, rest, mut events) = (shares.collect(), route(None), listed.subscribe());
        let counting = tokio::spawn(async move {
            loop {
                changes.inc_by(events.recv().await.is_ok().into());
            }
        });
        Self { aim, listed, shares, rest, _counting: AbortOnDropHandle::new(counting) }
    }

    /// The way for one request.
    pub fn route(&self) -> &Route {
        if self.shares.is_empty() {
            return &self.rest;
        }
        let drawn = fastrand::f64() * 100.0;
        self.shares.iter().find(|(limit, _)| drawn < *limit).map_or(&self.rest, |(_, route)| route)
    }

    /// A service that a route names is never unknown, only empty.
    pub fn is_unknown(&self) -> bool {
        self.aim.is_by_name && self.listed.instances().is_some_and(|instances| instances.is_empty())
    }
}
