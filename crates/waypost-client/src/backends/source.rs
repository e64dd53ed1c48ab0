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
    let mut known = BTreeMap::new();
    let compare = move |listing: Listing| {
        let mut present = BTreeMap::<_, Vec<_>>::new();
        for (namespace, instance) in listing {
            present.entry((namespace, instance.service.clone())).or_default().push(instance);
        }
        let before = std::mem::replace(&mut known, present);
        let gone = before.keys().filter(|key| !known.contains_key(*key)).map(|key| (key, &[][..]));
        let changed = known.iter().filter(|(key, set)| before.get(*key) != Some(*set));
        let set = |((namespace, service), instances): (&(Option<String>, String), &[Instance])| {
            ServiceSet {
                namespace: namespace.clone(),
                ..ServiceSet::new(service, instances.to_vec())
            }
        };
        changed.map(|(key, set)| (key, &set[..])).chain(gone).map(set).collect()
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
