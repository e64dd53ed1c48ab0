//! Reads the server's events, each of which is one `data:` line.

use std::time::Duration;

use futures_util::{Stream, stream};
use reqwest::Response;

use crate::Error;
use crate::backends::servers::{check_size, next_chunk};

/// The server sends at least a comment every 5 s.
const SILENCE: Duration = Duration::from_secs(12);

pub(super) fn data(response: Response) -> impl Stream<Item = Result<Vec<u8>, Error>> {
    stream::try_unfold((response, bytes::Bytes::new()), |(mut response, mut unread)| async {
        let mut line = Vec::new();
        loop {
            if let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                line.extend_from_slice(&unread.split_to(end + 1));
                if line.starts_with(b"data:") {
                    line.drain(.."data:".len());
                    return Ok(Some((line, (response, unread))));
                }
                line.clear();
            } else {
                line.extend_from_slice(&unread);
                check_size(&line)?;
                let Some(chunk) = next_chunk(&mut response, SILENCE).await? else {
                    return Ok(None);
                };
                unread = chunk;
            }
        }
    })
}
