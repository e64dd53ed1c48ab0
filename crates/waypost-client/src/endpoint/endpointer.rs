use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;
use waypost_core::Instance;

use super::{Endpoint, Factory, InstanceKey, Standing, Tier};
use crate::instancer::State;
use crate::{Error, ErrorKind, Instancer, Instances};

/// How long after failing on an instance the factory is asked again, if nothing changes.
const SECOND_CHANCE: Duration = Duration::from_secs(1);

/// One endpoint for each instance of a service, kept up to date. Clones share them.
///
/// Survivors keep their endpoint and newcomers get one. A leaver's is dropped once the calls on it
/// have ended. While the registry is away, the last known endpoints stay.
pub struct Endpointer<S> {
    shared: Arc<Shared<S>>,
    patience: Option<Duration>,
}

struct Shared<S> {
    instancer: Instancer,
    snapshot: Arc<ArcSwap<Snapshot<S>>>,
    published: watch::Receiver<()>,
    _task: AbortOnDropHandle<()>,
}

struct Snapshot<S> {
    /// `None` until the registry's first answer.
    tiers: Option<Arc<[Tier<S>]>>,
    /// The registry's latest error, and when the run of errors began.
    failure: Option<(Error, Instant)>,
    /// When it last went from having endpoints to having none.
    emptied: Option<Instant>,
    /// Why the factory left an instance out, if it did.
    refusal: Option<Error>,
}

impl<S: Send + Sync + 'static> Endpointer<S> {
    /// Starts making endpoints for what `instancer` follows.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn new(instancer: Instancer, factory: impl Factory<Endpoint = S>) -> Self {
        let mut states = instancer.states();
        let mut workshop =
            Workshop { factory, made: HashMap::new(), last: None, emptied: None, refusal: None };
        let first = states.borrow_and_update().clone();
        let snapshot = Arc::new(ArcSwap::from_pointee(workshop.follow(first)));
        let (announce, published) = watch::channel(());
        let shelf = snapshot.clone();
        let task = tokio::spawn(async move {
            loop {
                let pause = if workshop.refusal.is_some() { SECOND_CHANCE } else { Duration::MAX };
                if let Ok(Err(_instancer_is_gone)) = timeout(pause, states.changed()).await {
                    return;
                }
                let state = states.borrow_and_update().clone();
                shelf.store(Arc::new(workshop.follow(state)));
                announce.send_replace(());
            }
        });
        let shared = Shared { instancer, snapshot, published, _task: AbortOnDropHandle::new(task) };
        Self { shared: Arc::new(shared), patience: None }
    }
}

impl<S> Endpointer<S> {
    /// Fails with the registry's error once that has lasted for `timeout`, rather than go on with
    /// the last known endpoints. They come back with the registry.
    #[must_use]
    pub fn invalidate_on_error(self, timeout: Duration) -> Self {
        Self { patience: Some(timeout), ..self }
    }

    /// The present endpoints. An empty set is an error of the kind [`ErrorKind::NoEndpoints`].
    pub fn endpoints(&self) -> Result<Vec<S>, Error>
    where
        S: Clone,
    {
        self.with_tiers(|tiers| {
            Some(tiers.iter().flat_map(|it| &it.endpoints).map(|it| it.service.clone()).collect())
        })
    }

    /// Waits until the registry has answered, but no longer than `limit`. The error is the one that
    /// a pick would give.
    pub async fn ready(&self, limit: Duration) -> Result<(), Error> {
        self.first_answer(limit).await;
        self.with_tiers(|_| Some(()))
    }

    /// What it follows.
    pub fn instancer(&self) -> &Instancer {
        &self.shared.instancer
    }

    pub(crate) async fn first_answer(&self, limit: Duration) {
        let is_settled = || {
            let Snapshot { tiers, failure, .. } = &**self.shared.snapshot.load();
            tiers.is_some() || failure.as_ref().is_some_and(|(error, _)| error.is_lasting())
        };
        if !is_settled() {
            _ = timeout(limit, self.shared.published.clone().wait_for(|()| is_settled())).await;
        }
    }

    /// Waits for an endpoint, until `time` has passed since the last one left.
    pub(crate) async fn replacement(&self, time: Duration) {
        let Some(emptied) = self.shared.snapshot.load().emptied else { return };
        let (mut published, left) =
            (self.shared.published.clone(), time.saturating_sub(emptied.elapsed()));
        if !left.is_zero() {
            _ = timeout(left, published.wait_for(|()| self.with_tiers(|_| Some(())).is_ok())).await;
        }
    }

    /// Lets `choose` see one snapshot that is not empty, without taking a lock.
    pub(crate) fn with_tiers<T>(
        &self,
        choose: impl FnOnce(&[Tier<S>]) -> Option<T>,
    ) -> Result<T, Error> {
        let snapshot = self.shared.snapshot.load();
        let is_too_old = |since: &Instant| self.patience.is_some_and(|it| since.elapsed() >= it);
        match (&snapshot.tiers, &snapshot.failure) {
            (None, None) => Err(self.instancer().not_ready()),
            (None, Some((error, _))) => Err(error.clone()),
            (Some(_), Some((error, since))) if is_too_old(since) => Err(error.clone()),
            (Some(tiers), _) => {
                let chosen = if tiers.is_empty() { None } else { choose(tiers) };
                chosen.ok_or_else(|| self.no_endpoints(snapshot.refusal.as_ref()))
            }
        }
    }

    fn no_endpoints(&self, refusal: Option<&Error>) -> Error {
        let message =
            format!("{:?} has no instance that can take calls", self.instancer().service());
        refusal
            .into_iter()
            .cloned()
            .fold(Error::new(ErrorKind::NoEndpoints, message), Error::caused_by)
    }
}

/// Runs the factory.
struct Workshop<F: Factory> {
    factory: F,
    made: HashMap<InstanceKey, Arc<Endpoint<F::Endpoint>>>,
    last: Option<(Instances, Tiers<F>)>,
    emptied: Option<Instant>,
    refusal: Option<Error>,
}

type Tiers<F> = Arc<[Tier<<F as Factory>::Endpoint>]>;

impl<F: Factory> Workshop<F> {
    fn follow(&mut self, State { instances, failure }: State) -> Snapshot<F::Endpoint> {
        let is_done = |new| self.last.as_ref().is_some_and(|(old, _)| Arc::ptr_eq(old, new));
        if let Some(new) = instances.as_ref().filter(|it| self.refusal.is_some() || !is_done(it)) {
            self.last = Some((new.clone(), self.make_all(new)));
        }
        let tiers = self.last.as_ref().map(|(_, tiers)| tiers.clone());
        Snapshot { tiers, failure, emptied: self.emptied, refusal: self.refusal.clone() }
    }

    fn make_all(&mut self, instances: &[Instance]) -> Tiers<F> {
        let mut earlier =
            std::mem::replace(&mut self.made, HashMap::with_capacity(instances.len()));
        let has_warned = self.refusal.take().is_some();
        let mut members = Vec::with_capacity(instances.len());
        for instance in instances {
            let key = InstanceKey::from(instance);
            match earlier.remove(&key).map_or_else(|| self.make(instance), Ok) {
                Ok(endpoint) => {
                    members.push((instance, endpoint.clone()));
                    self.made.insert(key, endpoint);
                }
                Err(error) => self.refusal = Some(error),
            }
        }
        if members.is_empty() && !earlier.is_empty() {
            self.emptied = Some(Instant::now());
        }
        if let Some(error) = self.refusal.as_ref().filter(|_| !has_warned) {
            tracing::warn!("{error}");
        }
        Tier::sort(members).into()
    }

    fn make(&self, instance: &Instance) -> Result<Arc<Endpoint<F::Endpoint>>, Error> {
        let failed =
            || Error::unavailable(format!("cannot make an endpoint for {:?}", instance.id));
        let service = self.factory.make(instance).map_err(|error| failed().caused_by(error))?;
        let (standing, instance) = (Standing::new(), Box::new(instance.clone()));
        Ok(Arc::new(Endpoint { service, in_flight: 0.into(), standing, instance }))
    }
}

impl<S> Clone for Endpointer<S> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), patience: self.patience }
    }
}

impl<S> fmt::Debug for Endpointer<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpointer").field("instancer", self.instancer()).finish_non_exhaustive()
    }
}
