//! `waypost run`: makes any program a well-behaved instance.

mod child;
mod departure;
mod readiness;

use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};
use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use futures_util::StreamExt;
use nix::sys::signal::Signal;

use waypost_client::{Discovery, ErrorKind, Registrar, Registration, Status};

pub use self::child::keep;
use self::child::{Child, Event};
use self::departure::Departure;
use self::readiness::{Health, Readiness};
use crate::commands::Details;
use crate::{daemon, registries};

#[derive(Args)]
pub struct Run {
    /// The name that callers use
    #[arg(long)]
    service: String,
    /// The port that the program listens on, or `auto` for a free one. It is passed as PORT
    #[arg(long, value_parser = port)]
    port: u16,
    /// A path or URL that must answer 2xx for it to be registered [default: the port must accept]
    #[arg(long, value_name = "PATH")]
    health: Option<Health>,
    /// The registry: waypost://, consul://, etcd://, zookeeper:// and so on
    #[arg(
        long,
        alias = "url",
        env = "WAYPOST_URL",
        hide_env_values = true,
        value_name = "URL",
        default_value = "waypost://"
    )]
    to: String,
    /// The namespace, if not `default`
    #[arg(long, short, env = "WAYPOST_NAMESPACE")]
    namespace: Option<String>,
    #[command(flatten)]
    details: Details,
    #[command(flatten)]
    logging: daemon::Logging,
    #[command(flatten)]
    departure: Departure,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn port(text: &str) -> Result<u16, String> {
    if text != "auto" {
        return text
            .parse()
            .ok()
            .filter(|port| *port > 0)
            .ok_or("must be from 1 to 65535, or auto".into());
    }
    let free =
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|listener| listener.local_addr());
    free.map(|address| address.port()).map_err(|error| format!("cannot find a free port: {error}"))
}

/// How long a registry that is away may hold up the exit.
const FAREWELL: Duration = Duration::from_secs(2);

impl Run {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        self.logging.start();
        let discovery = registries::open(&self.to, self.namespace.as_deref())?;
        let registration = self.details.describe(self.service, self.port);
        let readiness = Readiness::new(&discovery, &registration, self.health)?;
        readiness.expect_free_port().await?;
        let (mut child, mut registrar) = (Child::start(&self.command, self.port)?, None);

        let (event, refusal) = tokio::select! {
            event = child.next_event() => (event, None),
            error = stay_listed(&discovery, registration, readiness, &mut registrar) => {
                (Event::Stop(Signal::SIGTERM), Some(error))
            }
        };
        let was_listed = registrar.is_some();
        if tokio::time::timeout(FAREWELL, leave(&mut registrar)).await.is_err() {
            tracing::warn!("the registry did not answer, so the instance is left to expire");
        }
        let code = match event {
            Event::Exit(code) => code,
            Event::Stop(signal) => {
                let has_callers = was_listed && refusal.is_none();
                self.departure.see_off(&mut child, signal, has_callers.then_some(self.port)).await
            }
        };
        refusal.map_or(Ok(code.into()), Err)
    }
}

/// Keeps the instance registered while it is well. It ends only if the registry finds fault with it.
async fn stay_listed(
    discovery: &Discovery,
    mut registration: Registration,
    mut readiness: Readiness,
    slot: &mut Option<Registrar>,
) -> anyhow::Error {
    loop {
        let address = readiness.until_well().await;
        tracing::info!(
            "{} is up at {}",
            registration.service,
            address.with_port(registration.port)
        );
        registration.address = Some(address);
        let registrar = match discovery.register(registration.clone()) {
            Ok(registrar) => slot.insert(registrar),
            Err(error) => return error.into(),
        };
        // Once it has been taken, no trouble of the registry's is a reason to stop the program.
        let at_first = registrar
            .statuses()
            .take_while(|it| std::future::ready(!matches!(it, Status::Registered)));
        let mut refusals = at_first.filter_map(|status| {
            std::future::ready(match status {
                Status::Failing(error)
                    if matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Denied) =>
                {
                    Some(error)
                }
                _ => None,
            })
        });
        tokio::select! {
            Some(error) = refusals.next() => return error.into(),
            why = readiness.until_unwell() => tracing::warn!("leaving the rotation: {why}"),
        }
        leave(slot).await;
    }
}

async fn leave(registrar: &mut Option<Registrar>) {
    if let Some(registrar) = registrar.take()
        && let Err(error) = registrar.deregister().await
    {
        tracing::warn!("the instance is left to expire: {error}");
    }
}
