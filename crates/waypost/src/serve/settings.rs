//! The flags of `serve`. Each is also a variable and a key in the configuration file.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Args, FromArgMatches};
use ipnet::IpNet;
use tracing::level_filters::LevelFilter;
use waypost_consul::Host;
use waypost_core::Name;
use waypost_dns::Domain;
use waypost_registry::model::limits::NAME_BYTES;

use super::file;
use crate::daemon::{Listen, label, listen, network, trimmed};
use crate::exit::Failure;
use crate::{own_host, routing};

const MAX_DNS_TTL: u64 = 3600;

#[derive(Args)]
#[command(after_help = "A flag outranks its variable, which outranks the configuration file.")]
pub struct Settings {
    /// A TOML file whose keys are the names of these flags
    #[arg(long, env = "WAYPOST_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to serve the HTTP API, or off
    #[arg(long, env = "WAYPOST_HTTP", value_name = "ADDRESS", default_value = "127.0.0.1:8500", value_parser = listen)]
    pub http: Listen,
    /// Where to serve DNS, by UDP and TCP, or off
    #[arg(long, env = "WAYPOST_DNS", value_name = "ADDRESS", default_value = "127.0.0.1:8600", value_parser = listen)]
    pub dns: Listen,
    /// Where to store the catalog [default: `waypost` in your data folder]
    #[arg(long, env = "WAYPOST_DATA_DIR", value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
    /// Store nothing
    #[arg(long, env = "WAYPOST_IN_MEMORY", value_parser = BoolishValueParser::new())]
    in_memory: bool,
    /// The IP address at which others reach this server [default: the listener's]
    #[arg(long, env = "WAYPOST_ADVERTISE", value_name = "IP", value_parser = reachable)]
    advertise: Option<IpAddr>,
    /// error, warn, info or debug
    #[arg(long, env = "WAYPOST_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,

    /// Let --http listen beyond loopback. Whoever reaches it can change everything
    #[arg(long, env = "WAYPOST_ALLOW_ANONYMOUS", value_parser = BoolishValueParser::new(), help_heading = "HTTP")]
    allow_anonymous: bool,
    /// Names by which the API may be called, beside addresses, single labels and its own zones
    #[arg(long, env = "WAYPOST_ALLOWED_HOSTS", value_name = "NAMES", value_delimiter = ',', value_parser = trimmed::<Domain>, help_heading = "HTTP")]
    pub allowed_hosts: Vec<Domain>,
    /// Addresses or networks whose X-Forwarded-For is believed, by the API and the router
    #[arg(long, env = "WAYPOST_TRUSTED_PROXIES", value_name = "NETWORKS", value_delimiter = ',', value_parser = network, help_heading = "HTTP")]
    pub trusted_proxies: Vec<IpNet>,
    /// How many watches, blocking queries and holds may be open
    #[arg(
        long,
        env = "WAYPOST_MAX_WATCHERS",
        value_name = "COUNT",
        default_value_t = 100_000,
        help_heading = "HTTP"
    )]
    pub max_watchers: usize,

    /// The zone of service names; `consul` is served as well
    #[arg(long, env = "WAYPOST_DOMAIN", default_value = "waypost.internal", help_heading = "DNS")]
    pub domain: Domain,
    /// How long an answer may be cached, up to 3600s
    #[arg(long, env = "WAYPOST_DNS_TTL", value_name = "TTL", default_value = "0s", value_parser = dns_ttl, help_heading = "DNS")]
    dns_ttl: u32,
    /// How long the absence of an answer may be cached, up to 3600s
    #[arg(long, env = "WAYPOST_DNS_NEGATIVE_TTL", value_name = "TTL", default_value = "0s", value_parser = dns_ttl, help_heading = "DNS")]
    dns_negative_ttl: u32,
    /// Resolvers to pass other names on to, as IP or IP:PORT
    #[arg(long, env = "WAYPOST_DNS_FORWARD", value_name = "RESOLVERS", value_delimiter = ',', value_parser = resolver, help_heading = "DNS")]
    dns_forward: Vec<SocketAddr>,
    /// The clients for which names are passed on
    #[arg(long, env = "WAYPOST_DNS_FORWARD_CLIENTS", value_name = "NETWORKS", value_delimiter = ',', default_value = "127.0.0.0/8,::1", value_parser = network, help_heading = "DNS")]
    dns_forward_clients: Vec<IpNet>,

    /// A folder of service definitions in HCL or JSON, which is read again at SIGHUP
    #[arg(long, env = "WAYPOST_SERVICES", value_name = "FOLDER", help_heading = "Consul")]
    pub services: Option<PathBuf>,
    /// The datacenter in Consul's API and DNS names
    #[arg(long, env = "WAYPOST_DATACENTER", value_name = "NAME", default_value = "dc1", value_parser = label, help_heading = "Consul")]
    pub datacenter: Name,
    /// The node of this server's own host
    #[arg(long, env = "WAYPOST_NODE_NAME", value_name = "NAME", default_value = "local", value_parser = node_name, help_heading = "Consul")]
    node_name: Name,

    #[command(flatten)]
    pub routing: routing::Flags,
}

impl Settings {
    /// Parses the command line of `cli` again, with the file's values as the defaults.
    pub fn with_file(self, mut cli: clap::Command) -> anyhow::Result<Self> {
        if let (Some(path), Some(serve)) = (&self.config, cli.find_subcommand_mut("serve")) {
            *serve = file::apply(path, serve.clone()).map_err(Failure::BadInput)?;
        }
        let matches = cli.get_matches();
        let matches = matches.subcommand_matches("serve").unwrap_or(&matches);
        let mut settings = Self::from_arg_matches(matches)?;
        if settings.in_memory && settings.data_dir.is_some() {
            let [memory, folder] = ["in_memory", "data_dir"].map(|id| matches.value_source(id));
            if memory == folder {
                let message = "--in-memory and --data-dir contradict each other; give one of them";
                return Err(Failure::BadInput(message.to_owned()).into());
            }
            settings.in_memory = memory > folder;
        }
        Ok(settings)
    }

    /// Refuses what would be unsafe, or could not work.
    pub fn check(&self) -> Result<(), Failure> {
        self.routing.check()?;
        let exposed = self.http.0.filter(|address| !address.ip().to_canonical().is_loopback());
        if let Some(address) = exposed.filter(|_| !self.allow_anonymous) {
            return Err(Failure::BadInput(format!(
                "--http {address} would let whoever reaches it change the registry; if that \
                 network is trusted, add --allow-anonymous"
            )));
        }
        let is_this_server = |resolver: &&SocketAddr| {
            self.dns.0.is_some_and(|own| {
                let everywhere = own.ip().is_unspecified() && resolver.ip().is_loopback();
                own.port() == resolver.port() && (own.ip() == resolver.ip() || everywhere)
            })
        };
        self.dns_forward.iter().find(is_this_server).map_or(Ok(()), |resolver| {
            Err(Failure::BadInput(format!("--dns-forward {resolver} is this server itself")))
        })
    }

    /// The data folder, or `None` to store nothing.
    pub fn store(&self) -> Result<Option<PathBuf>, Failure> {
        if self.in_memory {
            return Ok(None);
        }
        let folder = self.data_dir.clone().or_else(|| Some(dirs::data_dir()?.join("waypost")));
        let homeless = "this user has no data folder; give --data-dir, or --in-memory";
        folder.map(Some).ok_or_else(|| Failure::BadInput(homeless.to_owned()))
    }

    /// This server's node, whose address its instances have unless they name another.
    pub fn own_host(&self) -> Host {
        let ip = self.reached_at(self.http.0.or(self.dns.0));
        Host::own(self.node_name.clone(), ip)
    }

    /// The address at which others reach what listens on `listener`.
    fn reached_at(&self, listener: Option<SocketAddr>) -> IpAddr {
        let listening = listener.map(|it| it.ip()).filter(|ip| own_host::is_reachable(*ip));
        let ip = self.advertise.or(listening).or_else(own_host::first_interface);
        ip.unwrap_or(Ipv4Addr::LOCALHOST.into())
    }

    pub fn dns_config(&self, router: Option<SocketAddr>) -> waypost_dns::Config {
        let listening = self.dns.0.map(|address| address.ip()).filter(|ip| !ip.is_unspecified());
        waypost_dns::Config {
            domain: self.domain.clone(),
            datacenter: self.datacenter.clone(),
            advertise: self.advertise.or(listening),
            router: router.map(|router| self.reached_at(Some(router))),
            ttl: self.dns_ttl,
            negative_ttl: self.dns_negative_ttl,
            forward_to: self.dns_forward.clone(),
            forward_for: self.dns_forward_clients.clone(),
        }
    }
}

fn resolver(text: &str) -> Result<SocketAddr, &'static str> {
    let address = trimmed(text).or_else(|_| trimmed::<IpAddr>(text).map(|ip| (ip, 53).into()));
    address.map_err(|_| "must be an IP address, with a port if that is not 53")
}

fn node_name(text: &str) -> Result<Name, &'static str> {
    match text.split('.').try_for_each(|part| label(part).map(drop)).map(|()| text.parse()) {
        Ok(Ok(name)) if name == Name::DEFAULT => Err("is the node of native instances"),
        Ok(Ok(name)) if text.len() <= NAME_BYTES => Ok(name),
        _ => Err("must be a host name"),
    }
}

fn reachable(text: &str) -> Result<IpAddr, &'static str> {
    let ip = text.parse().ok().filter(|ip| own_host::is_reachable(*ip));
    ip.ok_or("must be an IP address that is neither a wildcard nor link-local")
}

/// A bare number is seconds, as everywhere in DNS.
fn dns_ttl(text: &str) -> Result<u32, String> {
    let ttl = text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    let ttl = ttl.ok().filter(|ttl| ttl.subsec_nanos() == 0 && ttl.as_secs() <= MAX_DNS_TTL);
    ttl.map(|ttl| ttl.as_secs() as u32)
        .ok_or(format!("must be whole seconds, from 0s to {MAX_DNS_TTL}s"))
}
