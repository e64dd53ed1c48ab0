//! `deregister` and `drain`.

use clap::Args;
use serde_json::json;
use waypost_client::backends::waypost::InstanceRef;

use super::Common;
use crate::output;

#[derive(Args)]
struct Which {
    /// The instance's ID, as `waypost ls SERVICE` shows it
    id: String,
    /// Its node, if several nodes have that ID
    #[arg(long)]
    node: Option<String>,
}

impl Which {
    fn instance(&self) -> InstanceRef {
        self.node.iter().fold(InstanceRef::new(&self.id), InstanceRef::node)
    }

    fn confirm(&self, done: &str, common: &Common) -> anyhow::Result<()> {
        if common.json {
            output::json(&json!({ "id": self.id, "result": done }))?;
        } else {
            output::line(&format!("{done} {}", self.id))?;
        }
        Ok(())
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
        self.common.server()?.deregister(&self.which.instance()).await?;
        self.which.confirm("deregistered", &self.common)
    }
}

#[derive(Args)]
pub struct Drain {
    #[command(flatten)]
    which: Which,
    /// Why, for the history
    #[arg(long, conflicts_with = "undo")]
    reason: Option<String>,
    /// Put the instance back
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    common: Common,
}

impl Drain {
    pub async fn run(self) -> anyhow::Result<()> {
        let (server, instance) = (self.common.server()?, self.which.instance());
        if self.undo {
            server.undrain(&instance).await?;
            self.which.confirm("undrained", &self.common)
        } else {
            server.drain(&instance, &self.reason.unwrap_or_default()).await?;
            self.which.confirm("drained", &self.common)
        }
    }
}
