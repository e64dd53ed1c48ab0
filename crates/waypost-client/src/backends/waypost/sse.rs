//! Reads the server's events, each of which is one `data:` line.

use std::time::Duration;

use futures_util::{Stream, stream};
use reqwest::Response;

use crate::Error;
use crate::backends::lines::Lines;
use crate::backends::servers::next_chunk;

/// The server sends at least a comment every 5 s.
const SILENCE: Duration = Duration::from_secs(12);

pub(super) fn data(response: Response) -> impl Stream<Item = Result<Vec<u8>, Error>> {
    stream::try_unfold((response, Lines::default()), |(mut response, mut lines)| async {
        loop {
            match lines.next()? {
                Some(mut line) if line.starts_with(b"data:") => {
                    line.drain(.."data:".len());
                    return Ok(Some((line, (response, lines))));
                }
                Some(_comment) => {}
                None => match next_chunk(&mut response, SILENCE).await? {
                    Some(chunk) => lines.feed(chunk),
                    None => return Ok(None),
                },
            }
        }
    })
}
