//! Several servers on a real etcd.

mod outages;
mod sharing;
mod storage;

use serde_json::Value;
use waypost_testkit::peers::Etcd;
use waypost_testkit::{Server, eventually};

use crate::support::*;

/// Three servers on `N` members.
pub struct Cluster<const N: usize> {
    pub servers: [Server; 3],
    pub members: [Etcd; N],
}

impl<const N: usize> Cluster<N> {
    pub async fn start(flags: &str) -> Self {
        let mut members = Etcd::cluster("http", "");
        members.iter_mut().for_each(|member| member.peer.launch());
        let start = async || join(&members, flags).await;
        Self { servers: [start().await, start().await, start().await], members }
    }

    async fn revision(&self) -> u64 {
        let answer: Value =
            self.members[0].ctl("get / -w json").await.success().parse().expect("JSON");
        answer["header"]["revision"].as_u64().expect("a revision")
    }

    async fn all_list(&self, expected: &[&str]) {
        for server in &self.servers {
            eventually(&format!("{expected:?}"), async || {
                listed(server, "orders").await == expected
            })
            .await;
        }
    }
}

async fn join(members: &[Etcd], flags: &str) -> Server {
    let urls: Vec<_> = members.iter().map(|it| format!("127.0.0.1:{}", it.peer.port)).collect();
    Server::start(serve(&format!("--etcd {} {flags}", urls.join(",")))).await
}
