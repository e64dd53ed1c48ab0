//! `waypost serve`: wires the registry to its listeners.

mod apis;
mod definitions;
mod file;
mod in_process;
mod settings;

use prometheus_client::registry::Registry as Metrics;
use tokio_util::sync::CancellationToken;
use waypost_api::listener::Server;
use waypost_api::{Api, Guard};
use waypost_consul::{Consul, Site};
use waypost_registry::{Options, Registry};

use self::apis::Apis;
use self::definitions::Folder;
pub use self::settings::Settings;
use crate::daemon::{self, Daemon};
use crate::routing::Surroundings;

pub async fn run(settings: Settings) -> anyhow::Result<()> {
    settings.check()?;
    let mut daemon = Daemon::start(settings.log_level)?;
    let (http, host) = (daemon::bind("http", settings.http)?, settings.own_host());
    let data_dir = settings.store()?;
    let options = Options { data_dir: data_dir.clone(), max_watchers: settings.max_watchers };
    let registry = Registry::open(&options)?;
    let (mut metrics, mut banner) = (Metrics::with_prefix("waypost"), Vec::new());

    let around = Surroundings {
        registries: in_process::registries(registry.clone()),
        domain: settings.domain.clone(),
        datacenter: settings.datacenter.clone(),
        trusted_proxies: settings.trusted_proxies.clone(),
        // Each caller may need a connection to an instance too, and heartbeats must still get in.
        max_connections: daemon.max_connections / 3,
    };
    let mut routing = settings.routing.start(around, &mut metrics).await?;

    let mut dns = None;
    if let Some(address) = settings.dns.0 {
        let config = settings.dns_config(routing.address);
        let started = waypost_dns::Server::start(address, config, registry.clone(), &mut metrics);
        let server = dns.insert(started.await.map_err(|it| daemon::unusable("dns", address, &it))?);
        banner.push(format!(
            "dns    {} (SERVICE.default.svc.{})",
            server.address(),
            settings.domain
        ));
    }
    banner.extend(routing.address.map(|it| format!("router http://{it} (Host: SERVICE)")));

    let folder =
        Folder { path: settings.services.clone(), host: host.clone(), registry: registry.clone() };
    folder.load_first().await?;
    let (stop, mut serving) = (CancellationToken::new(), None);
    if let Some(listener) = http {
        let address = listener.local_addr()?;
        banner.insert(0, format!("http   http://{address}"));
        let hosts =
            settings.allowed_hosts.iter().chain([&settings.domain]).map(ToString::to_string);
        let guard =
            Guard { hosts: hosts.collect(), trusted_proxies: settings.trusted_proxies.clone() };
        let site = Site { datacenter: settings.datacenter.clone(), host, port: address.port() };
        let consul = Consul::new(registry.clone(), site, &mut metrics);
        let apis = |metrics| Apis { native: Api::new(registry.clone(), metrics), consul };
        let server = Server::new(guard, metrics, apis);
        serving = Some(tokio::spawn(server.run(listener, daemon.max_connections, stop.clone())));
    }
    let store = data_dir.map_or("in memory".to_owned(), |folder| folder.display().to_string());
    banner.push(format!("store  {store} ({} instances)", registry.stats().instances));
    daemon::announce(&banner);

    while daemon.wants_reload().await {
        folder.reload().await;
        routing.reload().await;
    }
    routing.stop().await;
    stop.cancel();
    registry.end_subscriptions();
    if let Some(serving) = serving {
        serving.await?;
    }
    drop(dns);
    registry.close().await;
    Ok(())
}
