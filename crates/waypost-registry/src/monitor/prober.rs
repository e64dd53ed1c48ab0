use std::sync::Arc;

use humantime::format_duration;
use tokio::sync::Semaphore;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};
use waypost_core::{Health, Name};

use super::dial::{Failure, dial};
use super::thresholds::Streak;
use super::{grpc, http};
use crate::feed::Feed;
use crate::model::{Owner, Probe, Target};
use crate::store::Store;
use crate::{Caller, Command, STALL};

/// Runs one check until it is aborted.
pub(super) struct Prober {
    pub feed: Arc<Feed>,
    pub store: Arc<dyn Store>,
    pub permits: Arc<Semaphore>,
    pub owner: Owner,
    pub check: Name,
    pub probe: Arc<Probe>,
}

impl Prober {
    pub async fn run(self, just_registered: bool) {
        let mut streak = Streak::default();
        // A newcomer gets no traffic until its first result, so that one does not wait.
        if just_registered && self.health() == Some(Health::Critical) {
            self.turn(&mut streak).await;
        }
        // Checks that start together are spread over their interval.
        let phase = self.probe.interval.mul_f64(fastrand::f64());
        let mut schedule = interval_at(Instant::now() + phase, self.probe.interval);
        schedule.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            schedule.tick().await;
            self.turn(&mut streak).await;
        }
    }

    fn health(&self) -> Option<Health> {
        let catalog = self.feed.catalog();
        catalog.checks(&self.owner).iter().find(|it| it.id == self.check).map(|it| it.health)
    }

    async fn turn(&self, streak: &mut Streak) {
        if !self.store.is_in_charge_of(&self.owner) {
            *streak = Streak::default();
            return;
        }
        // Boxed, because the future is large and most checks are asleep at any moment.
        if let Some((result, output)) = Box::pin(self.attempt()).await
            && let Some(health) = self.health().and_then(|it| streak.judge(&self.probe, it, result))
        {
            let (owner, check, probe) =
                (self.owner.clone(), self.check.clone(), self.probe.clone());
            let report = Command::Report { owner, check, health, output, probe: Some(probe) };
            // If the check has just gone, or the store is busy, the next turn makes up for it.
            _ = self.store.write(Caller::Registry, vec![report]).await;
        }
    }

    /// One result, or none if the trouble was the registry's own.
    async fn attempt(&self) -> Option<(Health, String)> {
        let _permit = self.permits.acquire().await.ok()?;
        let (started, allowed) = (Instant::now(), self.probe.timeout);
        let failure = match timeout(allowed, ask(&self.probe)).await {
            Ok(Ok(result)) => return Some(result),
            Ok(Err(failure)) if failure.is_ours() => {
                tracing::warn!(check = ?self.check, "cannot probe: {failure}");
                return None;
            }
            Err(_) if started.elapsed() > allowed + STALL => return None,
            Ok(Err(failure)) => failure.to_string(),
            Err(_) => format!("no answer within {}", format_duration(allowed)),
        };
        Some((Health::Critical, format!("{}: {failure}", describe(&self.probe.target))))
    }
}

async fn ask(probe: &Probe) -> Result<(Health, String), Failure> {
    let (health, answer) = match &probe.target {
        Target::Tcp { address, port, tls } => {
            dial(address, *port, tls.then_some((&probe.tls, None))).await?;
            (Health::Passing, "connected".to_owned())
        }
        Target::Http(request) => http::ask(request, &probe.tls).await?,
        Target::Grpc { address, port, service, tls } => {
            grpc::ask(address, *port, service, tls.then_some(&probe.tls)).await?
        }
    };
    Ok((health, format!("{}: {answer}", describe(&probe.target))))
}

/// The target without its password or query, which may be secrets.
fn describe(target: &Target) -> String {
    match target {
        Target::Tcp { address, port, .. } => format!("TCP {}", address.with_port(*port)),
        Target::Grpc { address, port, .. } => format!("gRPC {}", address.with_port(*port)),
        Target::Http(request) => {
            let origin = request.url.origin().ascii_serialization();
            format!("HTTP {} {origin}{}", request.method, request.url.path())
        }
    }
}
