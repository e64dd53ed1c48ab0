use std::collections::BTreeMap;

use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};
use waypost_core::Instance;

use crate::{AllUpdates, Error, ErrorKind, Query, ServiceSet};

/// One attempt at following a service, or all of them, as a loop's body.
pub(super) trait Source<T = Vec<Instance>>: Send + 'static {
    /// The whole set: at once the first time, and then when it may have changed.
    fn next(&mut self) -> impl Future<Output = Result<T, Error>> + Send;
}

/// The sets of the source that `start` gives, up to the first error.
pub(super) fn updates<T: Send + 'static, S: Source<T>>(
    start: impl Future<Output = Result<S, Error>> + Send + 'static,
) -> BoxStream<'static, Result<T, Error>> {
    let step = async |mut source: S| Ok(Some((source.next().await?, source)));
    start.map_ok(move |source| stream::try_unfold(source, step)).try_flatten_stream().boxed()
}

/// Every instance, each with its namespace.
pub(super) type Listing = Vec<(Option<String>, Instance)>;

/// Turns listings into the services that have changed.
pub(super) fn changed_services(listings: BoxStream<'static, Result<Listing, Error>>) -> AllUpdates {
    let mut known = BTreeMap::<_, ServiceSet>::new();
    let compare = move |listing: Listing| {
        let mut present = BTreeMap::new();
        for (namespace, instance) in listing {
            // However its name and namespace are spelt, it is one service.
            let key = [namespace.as_deref().unwrap_or("default"), &instance.service]
                .map(str::to_ascii_lowercase);
            let first =
                || ServiceSet { namespace, ..ServiceSet::new(&instance.service, Vec::new()) };
            present.entry(key).or_insert_with(first).instances.push(instance);
        }
        let mut before = std::mem::replace(&mut known, present);
        let changed = known.iter().filter(|(key, set)| before.remove(*key).as_ref() != Some(*set));
        let mut sets: Vec<_> = changed.map(|(_, set)| set.clone()).collect();
        sets.extend(before.into_values().map(|gone| ServiceSet { instances: Vec::new(), ..gone }));
        sets
    };
    listings.map_ok(compare).boxed()
}

/// The same for a registry whose listings are all of one namespace.
pub(super) fn changed_services_in_one_namespace(listings: crate::Updates) -> AllUpdates {
    changed_services(listings.map_ok(|all| all.into_iter().map(|it| (None, it)).collect()).boxed())
}

/// Fails if `is_asked`, since `back_end` could only ignore the filter.
pub(super) fn refuse(is_asked: bool, back_end: &str, what: &str) -> Result<(), Error> {
    match is_asked {
        true => Err(Error::new(ErrorKind::Unsupported, format!("{back_end} cannot {what}"))),
        false => Ok(()),
    }
}

pub(super) fn refuse_tags(query: &Query, back_end: &str) -> Result<(), Error> {
    refuse(!query.selector.tags.is_empty(), back_end, "filter by tag, because it has no tags")
}

/// For a registry in which an instance is either there and well, or not there.
pub(super) fn refuse_state(it: &waypost_core::Registration, back_end: &str) -> Result<(), Error> {
    let has_state = it.draining || it.checks.iter().any(|check| check.status.is_some());
    refuse(has_state, back_end, "register an instance as draining, or with a check's status")
}
