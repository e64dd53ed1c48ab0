//! What history says of a registration that replaces an earlier one.

use waypost_core::api::Cause;

use super::checks::verdict;
use crate::model::{Check, Record};

/// `place` says where the instance now is.
pub(super) fn describe(old: &Record, new: &Record, place: String) -> (Cause, String) {
    let (a, b) = (&old.spec, &new.spec);
    let pairs = || old.checks.iter().zip(&new.checks);
    let is_same_check = |(a, b): (&Check, &Check)| {
        *a == Check { health: a.health, output: a.output.clone(), ..b.clone() }
    };
    let has_same_checks = old.checks.len() == new.checks.len() && pairs().all(is_same_check);
    if a == b && has_same_checks {
        match pairs().find(|(a, b)| a.health != b.health) {
            _ if old.drain.is_none() && new.drain.is_some() => {
                return (Cause::Drained, "on its way out".into());
            }
            Some((_, check)) => return verdict(check, check.health, &check.output),
            None if old.drain != new.drain => return (Cause::Undrained, "registered again".into()),
            None => {}
        }
    }
    let fields = [
        ("address", (&a.address, a.port) != (&b.address, b.port)),
        ("ports", a.ports != b.ports),
        ("tags", a.tags != b.tags),
        ("meta", a.meta != b.meta),
        ("weight", a.weights != b.weights),
        ("ttl", a.lease != b.lease),
        ("checks", !has_same_checks),
    ];
    match fields
        .into_iter()
        .filter_map(|(field, differs)| differs.then_some(field))
        .collect::<Vec<_>>()
    {
        changed if changed.is_empty() => (Cause::Updated, place),
        changed => (Cause::Updated, format!("{place}; changed {}", changed.join(", "))),
    }
}
