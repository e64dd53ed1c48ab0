//! `deregister` and `drain`.

use std::time::Duration;

use clap::Args;
use serde_json::json;
use tokio::time::{Instant, sleep_until};
use waypost_client::backends::waypost::InstanceRef;

use super::Common;
use crate::output;

/// How long callers that watch get to learn of a drain, since the server cannot see their requests.
const NOTICE: Duration = Duration::from_secs(1);

#[derive(Args)]
struct Which {
    /// The instances' IDs, as `waypost ls SERVICE` shows them
    #[arg(required = true, value_name = "ID")]
    ids: Vec<String>,
    /// Their node, if several nodes have that ID
    #[arg(long)]
    node: Option<String>,
}

impl Which {
    fn instances(&self) -> impl Iterator<Item = (&str, InstanceRef)> {
        let instance = |id| self.node.iter().fold(InstanceRef::new(id), InstanceRef::node);
        self.ids.iter().map(move |id| (id.as_str(), instance(id)))
    }
}

fn confirm(id: &str, done: &str, common: &Common) -> std::io::Result<()> {
    match common.json {
        true => output::json(&json!({ "id": id, "result": done })),
        false => output::line(&format!("{done} {id}")),
    }
}

#[derive(Args)]
pub struct Deregister {
    #[command(flatten)]
    which: Which,
    #[command(flatten)]
    common: Common,
}

impl Deregister {
    pub async fn run(self) -> anyhow::Result<()> {
        let server = self.common.server()?;
        for (id, instance) in self.which.instances() {
            server.deregister(&instance).await?;
            confirm(id, "deregistered", &self.common)?;
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Drain {
    #[command(flatten)]
    which: Which,
    /// Why, for the history
    #[arg(long, conflicts_with = "undo")]
    reason: Option<String>,
    /// Return only once the router's requests to them are done, and DNS caches have run out
    #[arg(long, conflicts_with = "undo")]
    wait: bool,
    /// How long --wait may take
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
    timeout: Duration,
    /// Put them back
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    common: Common,
}

impl Drain {
    pub async fn run(self) -> anyhow::Result<()> {
        let server = self.common.server()?;
        for (id, instance) in self.which.instances() {
            match self.undo {
                true => server.undrain(&instance).await?,
                false => {
                    server.drain(&instance, self.reason.as_deref().unwrap_or_default()).await?
                }
            }
            confirm(id, if self.undo { "undrained" } else { "drained" }, &self.common)?;
        }
        if !self.wait {
            return Ok(());
        }
        let drained_at = Instant::now();
        let waits = self.which.instances().map(async |(id, instance)| {
            let is_idle = server.await_idle(&instance, self.timeout).await?;
            let waited = humantime::format_duration(self.timeout);
            anyhow::ensure!(is_idle, "{id} is drained, but may still have callers after {waited}");
            Ok(())
        });
        futures_util::future::try_join_all(waits).await?;
        sleep_until(drained_at + NOTICE.min(self.timeout)).await;
        Ok(())
    }
}
