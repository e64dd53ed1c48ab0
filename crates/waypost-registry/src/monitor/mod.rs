//! The registry's own look at instances: probes on a schedule, and connects after a hint.

mod dial;
mod grpc;
mod http;
mod prober;
mod suspicion;
mod thresholds;
mod tls;

use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;
use waypost_core::Name;

use self::prober::Prober;
pub(crate) use self::suspicion::Suspicions;
use crate::Topic;
use crate::feed::Feed;
use crate::model::{CheckKind, Owner, Probe};
use crate::store::Store;

/// How many probes may be under way at once. Others wait their turn, and lose no time by it.
const MAX_PROBES: usize = 2048;

/// Keeps one task running for each job that the catalog calls for.
pub(crate) struct Monitor {
    feed: Arc<Feed>,
    store: Arc<dyn Store>,
    suspicions: Arc<Suspicions>,
    permits: Arc<Semaphore>,
    tasks: HashMap<Owner, Vec<(Job, AbortOnDropHandle<()>)>>,
}

#[derive(PartialEq)]
enum Job {
    /// Runs the check with this ID, for the record that was created at this index.
    Probe(u64, Name, Arc<Probe>),
    /// Waits for a refusing port to accept connections again.
    Recovery,
}

impl Monitor {
    pub fn new(feed: Arc<Feed>, store: Arc<dyn Store>, suspicions: Arc<Suspicions>) -> Self {
        let permits = Arc::new(Semaphore::new(MAX_PROBES));
        Self { feed, store, suspicions, permits, tasks: HashMap::default() }
    }

    pub async fn run(mut self) {
        let mut changes = self.feed.subscribers.follow(Topic::Monitored);
        let stored = Arc::clone(&self.feed.catalog());
        stored.owners().for_each(|owner| self.reconcile(owner, false));
        drop(stored);
        while let Some(Topic::Record(owner)) = changes.next().await {
            self.reconcile(owner, true);
        }
    }

    fn reconcile(&mut self, owner: Owner, just_registered: bool) {
        let jobs = self.jobs(&owner);
        let mut tasks = self.tasks.remove(&owner).unwrap_or_default();
        tasks.retain(|(job, _)| jobs.contains(job));
        for job in jobs {
            if tasks.iter().all(|(running, _)| *running != job) {
                let task = self.spawn(&owner, &job, just_registered);
                tasks.extend(task.map(|task| (job, AbortOnDropHandle::new(task))));
            }
        }
        if !tasks.is_empty() {
            self.tasks.insert(owner, tasks);
        }
    }

    fn jobs(&self, owner: &Owner) -> Vec<Job> {
        let catalog = self.feed.catalog();
        let record = match owner {
            Owner::Instance(key) => catalog.record(key),
            Owner::Node(_) => None,
        };
        let created = record.map_or(0, |record| record.created);
        let probes = catalog.checks(owner).iter().filter_map(|check| match &check.kind {
            CheckKind::Probed(probe) => Some(Job::Probe(created, check.id.clone(), probe.clone())),
            _ => None,
        });
        probes.chain(record.filter(|record| record.refused).map(|_| Job::Recovery)).collect()
    }

    fn spawn(
        &self,
        owner: &Owner,
        job: &Job,
        just_registered: bool,
    ) -> Option<tokio::task::JoinHandle<()>> {
        match (job, owner) {
            (Job::Probe(_, check, probe), _) => {
                let prober = Prober {
                    feed: self.feed.clone(),
                    store: self.store.clone(),
                    permits: self.permits.clone(),
                    owner: owner.clone(),
                    check: check.clone(),
                    probe: probe.clone(),
                };
                Some(tokio::spawn(prober.run(just_registered)))
            }
            (Job::Recovery, Owner::Instance(key)) => {
                Some(tokio::spawn(self.suspicions.clone().await_recovery(key.clone())))
            }
            (Job::Recovery, Owner::Node(_)) => None,
        }
    }
}
