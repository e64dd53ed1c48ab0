use futures_util::{StreamExt, TryFutureExt, stream};
use waypost_core::Instance;

use crate::{Error, ErrorKind, Query, Updates};

/// One attempt at following a service, as a loop's body.
pub(super) trait Source: Send + 'static {
    /// The whole set: at once the first time, and then when it may have changed.
    fn next(&mut self) -> impl Future<Output = Result<Vec<Instance>, Error>> + Send;
}

/// The sets of the source that `start` gives, up to the first error.
pub(super) fn updates<S: Source>(
    start: impl Future<Output = Result<S, Error>> + Send + 'static,
) -> Updates {
    let step = async |mut source: S| Ok(Some((source.next().await?, source)));
    start.map_ok(move |source| stream::try_unfold(source, step)).try_flatten_stream().boxed()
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
