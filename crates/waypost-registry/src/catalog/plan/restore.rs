//! Plans for putting back what a backup holds.

use waypost_core::api::Cause;

use super::{Plan, Planned};
use crate::Error;
use crate::catalog::Catalog;
use crate::catalog::change::Edit;
use crate::model::{Node, Owner, Record};

const DETAIL: &str = "from a backup";

impl Catalog {
    pub(super) fn restore_instance(&self, record: &Record) -> Planned {
        let (key, old) = (&record.key, self.record(&record.key));
        let missing = || Error::invalid("node", format!("{:?} is not in the backup", key.node));
        let node = self.node(&key.node).ok_or_else(missing)?;
        if record.spec.address.is_none() && node.spec.address.is_none() {
            return Err(Error::invalid("address", "is needed, because the node has none"));
        }
        let (created, modified) = old.map_or((0, 0), |old| (old.created, old.modified));
        let record = Record { created, modified, ..record.clone() };
        if old.is_some_and(|old| **old == record) {
            return Ok(Plan::default());
        }
        let mut changes = self.release_checks(&Owner::Instance(key.clone()), &record.checks)?;
        let cause = if old.is_some() { Cause::Updated } else { Cause::Registered };
        changes.push(Edit::PutInstance(record).because(cause, DETAIL));
        Ok(Plan { changes, ..Plan::default() })
    }

    pub(super) fn restore_node(&self, node: &Node) -> Planned {
        let old = self.node(&node.name);
        let (created, modified) = old.map_or((0, 0), |old| (old.created, old.modified));
        let node = Node { created, modified, ..node.clone() };
        if node.spec.address.is_none()
            && self.on_node(&node.name).any(|it| it.spec.address.is_none())
        {
            return Err(Error::invalid(
                "node address",
                "is needed, because instances on it have none",
            ));
        }
        Ok(match old {
            Some(old) if **old == node => Plan::default(),
            Some(_) => Edit::PutNode(node).because(Cause::Updated, DETAIL).into(),
            None => Edit::PutNode(node).because(Cause::Registered, DETAIL).into(),
        })
    }
}
