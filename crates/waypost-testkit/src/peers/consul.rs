use serde_json::{Value, json};

use crate::{Peer, eventually, free_port};

/// One durable Consul server, which keeps its data in `data`.
pub struct Consul {
    /// The program.
    pub peer: Peer,
    /// Its DNS port.
    pub dns: u16,
}

impl Consul {
    /// The token that may do anything, where ACLs are on.
    pub const ROOT_TOKEN: &str = "root";

    /// Prepares a server, with the settings in `more` on top of the usual ones.
    pub fn new(more: &Value) -> Self {
        let [http, dns, server, serf_lan] = std::array::from_fn(|_| free_port());
        let usual = json!({
            "server": true,
            "bootstrap": true,
            "node_name": "local",
            "data_dir": "data",
            "bind_addr": "127.0.0.1",
            "client_addr": "127.0.0.1",
            "disable_update_check": true,
            "performance": {"raft_multiplier": 1},
            "ports": {"http": http, "dns": dns, "server": server, "serf_lan": serf_lan, "serf_wan": -1},
        });
        let peer = Peer::new("consul", "agent -config-file a.json -config-file b.json", http);
        let peer =
            peer.with_file("a.json", usual.to_string()).with_file("b.json", more.to_string());
        Self { peer, dns }
    }

    /// Starts it, and waits until it has a leader and knows its own node.
    pub async fn start(&mut self) {
        self.peer.start().await;
        let path = format!("/v1/health/service/consul?passing&token={}", Self::ROOT_TOKEN);
        let is_ready =
            async || self.peer.get(&path).await.is_some_and(|it| it.contains("serfHealth"));
        eventually("Consul to elect itself", is_ready).await;
    }
}
