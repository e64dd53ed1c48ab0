use bytes::Bytes;

use crate::Error;

/// The most that one answer or event may hold.
const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// Cuts a stream's chunks into lines.
#[derive(Default)]
pub(super) struct Lines {
    started: Vec<u8>,
    unread: Bytes,
}

impl Lines {
    /// The next whole line, or `None` if it takes another chunk.
    pub fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let end = self.unread.iter().position(|byte| *byte == b'\n');
        let taken = self.unread.split_to(end.map_or(self.unread.len(), |end| end + 1));
        self.started.extend_from_slice(&taken);
        check_size(&self.started)?;
        Ok(end.map(|_| std::mem::take(&mut self.started)))
    }

    /// Only after [`next`](Self::next) has given `None`.
    pub fn feed(&mut self, chunk: Bytes) {
        self.unread = chunk;
    }
}

pub(super) fn check_size(message: &[u8]) -> Result<(), Error> {
    if message.len() <= MAX_MESSAGE_BYTES {
        return Ok(());
    }
    Err(Error::unavailable(format!("the registry's answer is over {MAX_MESSAGE_BYTES} bytes")))
}
