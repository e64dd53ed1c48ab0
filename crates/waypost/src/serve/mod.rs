//! `waypost serve`: wires the registry to its listeners.

mod apis;
mod definitions;
mod file;
mod own_host;
mod settings;

use std::io::{self, IsTerminal, Write};
use std::net::SocketAddr;

use anyhow::{Context, anyhow};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use prometheus_client::registry::Registry as Metrics;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use waypost_api::listener::{self, Server};
use waypost_api::{Api, Guard};
use waypost_consul::{Consul, Site};
use waypost_registry::{Options, Registry};

use self::apis::Apis;
use self::definitions::Folder;
pub use self::settings::Settings;
use crate::exit;

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    settings.check()?;
    let logs = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false);
    logs.with_ansi(io::stderr().is_terminal()).with_max_level(settings.log_level).init();
    let stop_requested = exit::stop_requested()?;
    let hangups = signal(SignalKind::hangup())?;
    let max_connections = connection_budget()?;
    let host = own_host::find(&settings);

    let bind = |address| listener::bind(address).map_err(|error| unusable("http", address, &error));
    let http = settings.http.0.map(bind).transpose()?;
    let data_dir = settings.store()?;
    let options = Options { data_dir: data_dir.clone(), max_watchers: settings.max_watchers };
    let registry = Registry::open(&options)?;
    let folder =
        Folder { path: settings.services.clone(), host: host.clone(), registry: registry.clone() };
    let mut metrics = Metrics::with_prefix("waypost");
    let mut banner = vec![format!("waypost {}", env!("CARGO_PKG_VERSION"))];

    let mut dns = None;
    if let Some(address) = settings.dns.0 {
        let started = waypost_dns::Server::start(
            address,
            settings.dns_config(),
            registry.clone(),
            &mut metrics,
        );
        let server = dns.insert(started.await.map_err(|error| unusable("dns", address, &error))?);
        banner.push(format!(
            "  dns    {} (SERVICE.default.svc.{})",
            server.address(),
            settings.domain
        ));
    }
    folder.load_first().await?;
    let stop = CancellationToken::new();
    let mut serving = None;
    if let Some(listener) = http {
        let address = listener.local_addr()?;
        banner.insert(1, format!("  http   http://{address}"));
        let hosts =
            settings.allowed_hosts.iter().chain([&settings.domain]).map(ToString::to_string);
        let trusted_proxies = settings.trusted_proxies.clone();
        let guard = Guard { hosts: hosts.collect(), trusted_proxies };
        let site = Site { datacenter: settings.datacenter.clone(), host, port: address.port() };
        let consul = Consul::new(registry.clone(), site, &mut metrics);
        let apis = |metrics| Apis { native: Api::new(registry.clone(), metrics), consul };
        let server = Server::new(guard, metrics, apis);
        serving = Some(tokio::spawn(server.run(listener, max_connections, stop.clone())));
    }
    let store = data_dir.map_or("in memory".to_owned(), |folder| folder.display().to_string());
    banner.push(format!("  store  {store} ({} instances)", registry.stats().instances));
    // A closed standard output is no reason not to serve.
    _ = writeln!(io::stdout(), "{}\nready", banner.join("\n"));

    tokio::select! {
        () = stop_requested => {}
        () = folder.reload_at(hangups) => {}
    }
    tracing::info!("stopping");
    stop.cancel();
    registry.end_subscriptions();
    if let Some(serving) = serving {
        serving.await?;
    }
    drop(dns);
    registry.close().await;
    Ok(())
}

/// Raises the limit on open files as far as it goes, and says how many HTTP clients may have.
/// The rest are kept for checks, DNS and the store.
fn connection_budget() -> anyhow::Result<usize> {
    let (soft, hard) =
        getrlimit(Resource::RLIMIT_NOFILE).context("cannot read the limit on open files")?;
    let wanted = hard.min(1 << 20);
    let files = setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted);
    Ok(usize::try_from(files - (files / 4).min(4096))?)
}

fn unusable(flag: &str, address: SocketAddr, error: &io::Error) -> anyhow::Error {
    let (problem, remedy) = match error.kind() {
        io::ErrorKind::AddrInUse => ("the port is in use".to_owned(), "stop what has it, or"),
        io::ErrorKind::PermissionDenied => {
            (error.to_string(), "a port below 1024 needs CAP_NET_BIND_SERVICE; grant that, or")
        }
        _ => (error.to_string(), "check that this host has the address, or"),
    };
    anyhow!(
        "cannot listen on {address}: {problem}; {remedy} set --{flag} to another address or to off"
    )
}
