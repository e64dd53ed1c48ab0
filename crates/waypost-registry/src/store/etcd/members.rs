//! The live servers, and which of them probes what.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{SHA256, digest};
use waypost_core::Name;

use super::layout::path;
use crate::model::Owner;

pub(super) struct Members {
    pub own_id: String,
    pub own_node: Name,
    /// Each one's node, by its ID.
    pub live: BTreeMap<String, Name>,
}

impl Members {
    pub fn new(own_node: Name) -> Self {
        Self { own_id: format!("{:016x}", fastrand::u64(..)), own_node, live: BTreeMap::new() }
    }

    /// By rendezvous hashing, so only a leaver's share moves. A server's own host is left to it,
    /// since `localhost` means another host anywhere else.
    pub fn is_in_charge_of(&self, owner: &Owner) -> bool {
        let path = path(owner);
        // Servers of different releases must agree on the hash.
        let claim = |(id, node): &(&String, &Name)| {
            (
                *node == owner.node(),
                digest(&SHA256, format!("{id}{path}").as_bytes()).as_ref().to_vec(),
            )
        };
        self.live.iter().max_by_key(claim).is_none_or(|(id, _)| *id == self.own_id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::InstanceKey;

    #[test]
    fn each_owner_has_one_server_and_only_a_leavers_share_moves() {
        let name = |text: &str| text.parse::<Name>().unwrap();
        let in_charge = |servers: &[&str], owner: &Owner| {
            let live: BTreeMap<_, _> =
                servers.iter().map(|id| (id.to_string(), name(id))).collect();
            let claims = |id: &&&str| {
                Members { own_id: id.to_string(), own_node: name(id), live: live.clone() }
                    .is_in_charge_of(owner)
            };
            servers.iter().filter(claims).map(|id| id.to_string()).collect::<Vec<_>>()
        };
        let mut shares = BTreeMap::<_, usize>::new();
        for number in 0..300 {
            let owner =
                Owner::Instance(InstanceKey::native(Name::DEFAULT, name(&number.to_string())));
            let before = in_charge(&["a", "b", "c"], &owner);
            assert!(before == ["c"] || before == in_charge(&["a", "b"], &owner));
            *shares.entry(before.concat()).or_default() += 1;
        }
        assert!(
            shares.keys().eq(["a", "b", "c"]) && shares.values().all(|it| *it > 70),
            "{shares:?}"
        );
        assert_eq!(in_charge(&["a", "b", "c"], &Owner::Node(name("b"))), ["b"]);
    }
}
