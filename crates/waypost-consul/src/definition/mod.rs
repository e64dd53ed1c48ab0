//! Turns Consul's descriptions of services and checks into the registry's terms.

pub(crate) mod catalog;
pub(crate) mod check;
pub(crate) mod service;

use waypost_core::Name;

use crate::Host;
use crate::document::{Fields, Result};

/// Where a definition is made.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub host: &'a Host,
    /// The namespace of what names none.
    pub namespace: &'a Name,
}

pub(crate) const NAMESPACE_RULE: &str = "must be 1 to 63 letters, digits, hyphens and underscores";

fn namespace(fields: &mut Fields<'_>, default: &Name) -> Result<Name> {
    if fields.parsed::<Name>("partition")?.is_some_and(|partition| partition != Name::DEFAULT) {
        return Err(fields.mistake("partition", "waypost has no partitions; use a namespace"));
    }
    match fields.parsed::<Name>("namespace")? {
        Some(name) if !name.is_dns_label() => Err(fields.mistake("namespace", NAMESPACE_RULE)),
        given => Ok(given.unwrap_or_else(|| default.clone())),
    }
}
