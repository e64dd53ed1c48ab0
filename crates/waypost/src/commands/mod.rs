//! The commands that talk to a server.

mod definitions;
mod details;
mod elsewhere;
mod instance;
mod query;
mod register;
mod watch;

use clap::{Args, Subcommand};
use waypost_client::Selector;
use waypost_client::backends::waypost::Waypost;

pub use self::details::Details;

#[derive(Subcommand)]
pub enum Command {
    /// Register an instance or renew its lease, or register what some files define
    Register(Box<register::Register>),
    /// Remove an instance at once
    Deregister(instance::Deregister),
    /// Take an instance out of answers and keep its record, or put it back
    Drain(instance::Drain),
    /// List the services, or every instance of one
    Ls(query::Ls),
    /// Print the addresses of a service's instances that are fit for traffic
    Resolve(query::Resolve),
    /// Print services' instances now and after every change
    Watch(watch::Watch),
    /// Show what changed, when and why
    Events(query::Events),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Register(command) => command.run().await,
            Self::Deregister(command) => command.run().await,
            Self::Drain(command) => command.run().await,
            Self::Ls(command) => command.run().await,
            Self::Resolve(command) => command.run().await,
            Self::Watch(command) => command.run().await,
            Self::Events(command) => command.run().await,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
struct Common {
    /// The server, or several with commas between
    #[arg(
        long,
        env = "WAYPOST_URL",
        hide_env_values = true,
        default_value = "http://127.0.0.1:8500"
    )]
    url: String,
    /// The namespace, if not `default`
    #[arg(long, short, env = "WAYPOST_NAMESPACE")]
    namespace: Option<String>,
    /// Print JSON, one value to a line
    #[arg(long)]
    json: bool,
}

impl Common {
    fn server(&self) -> Result<Waypost, waypost_client::Error> {
        let server = Waypost::new(&self.url)?;
        Ok(self.namespace.iter().fold(server, Waypost::namespace))
    }
}

#[derive(Args)]
struct Filter {
    /// Only instances with this tag; each one given must match
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Include critical and draining instances
    #[arg(long)]
    all: bool,
}

impl Filter {
    fn selector(&self) -> Selector {
        self.tags.iter().fold(Selector::default().all(self.all), Selector::tag)
    }
}
