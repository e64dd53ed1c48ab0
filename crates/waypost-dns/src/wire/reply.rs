use std::ops::Range;

use super::{CLASS_IN, Code, HEADER_BYTES, MAX_QUERY_BYTES, Query, Transport, flag, kind};

const OPT_BYTES: usize = 11;
/// Type, class, TTL and length.
const FIXED_BYTES: usize = 10;
/// A pointer has fourteen bits.
const POINTER_REACH: usize = 0x4000;

/// Sections, in the order in which they must be written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Section {
    Answer,
    Authority,
    Additional,
}

/// The name of a record, as the place where the reply already has it.
#[derive(Clone)]
pub(crate) struct Owner(pub Range<usize>);

/// A reply being written. A record that does not fit is left out whole.
pub(crate) struct Reply<'a> {
    query: Query<'a>,
    transport: Transport,
    buffer: &'a mut Vec<u8>,
    /// The size that records may bring the buffer to.
    limit: usize,
    flags: u16,
    counts: [u16; 3],
}

impl<'a> Reply<'a> {
    pub fn new(query: Query<'a>, transport: Transport, buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        buffer.extend_from_slice(query.head);
        let limit = query.room(transport) - query.edns.map_or(0, |_| OPT_BYTES);
        let echoed = query.flags & (flag::RECURSION_DESIRED | flag::CHECKING_DISABLED);
        Self { query, transport, buffer, limit, flags: flag::RESPONSE | echoed, counts: [0; 3] }
    }

    pub fn transport(&self) -> Transport {
        self.transport
    }

    /// The last `bytes` of the question's name.
    pub fn suffix(&self, bytes: usize) -> Owner {
        let end = HEADER_BYTES + self.query.name.len();
        Owner(end - bytes..end)
    }

    /// The question's name.
    pub fn asked(&self) -> Owner {
        self.suffix(self.query.name.len())
    }

    /// Adds a record whose data is `parts` joined, and says where the data is.
    pub fn push(
        &mut self,
        section: Section,
        Owner(name): Owner,
        (kind, ttl): (u16, u32),
        parts: &[&[u8]],
    ) -> Option<Range<usize>> {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let points = name.start < POINTER_REACH && name.len() > 2;
        let start = self.buffer.len() + if points { 2 } else { name.len() } + FIXED_BYTES;
        if start + length > self.limit {
            if section != Section::Additional {
                self.truncate();
            }
            return None;
        }
        if points {
            self.buffer.extend_from_slice(&pointer(name.start));
        } else {
            self.buffer.extend_from_within(name);
        }
        self.buffer.extend_from_slice(&fixed(kind, CLASS_IN, ttl, length));
        parts.iter().for_each(|part| self.buffer.extend_from_slice(part));
        self.counts[section as usize] += 1;
        Some(start..start + length)
    }

    /// Answers with as many addresses as fit. This is the hot path.
    pub fn push_addresses<const N: usize>(
        &mut self,
        (kind, ttl): (u16, u32),
        runs: [&[[u8; N]]; 2],
    ) {
        let mut head = [0; 2 + FIXED_BYTES];
        head[..2].copy_from_slice(&pointer(HEADER_BYTES));
        head[2..].copy_from_slice(&fixed(kind, CLASS_IN, ttl, N));
        let fitting = (self.limit - self.buffer.len()) / (head.len() + N);
        let wanted = runs[0].len() + runs[1].len();
        for address in runs[0].iter().chain(runs[1]).take(fitting) {
            self.buffer.extend_from_slice(&head);
            self.buffer.extend_from_slice(address);
        }
        self.counts[Section::Answer as usize] += wanted.min(fitting) as u16;
        if wanted > fitting {
            self.truncate();
        }
    }

    /// Over TCP there is nowhere else to ask, so a subset is the whole answer.
    fn truncate(&mut self) {
        if self.transport == Transport::Udp {
            self.flags |= flag::TRUNCATED;
        }
    }

    pub fn has_answers(&self) -> bool {
        self.counts[Section::Answer as usize] > 0 || self.flags & flag::TRUNCATED != 0
    }

    pub fn offer_recursion(&mut self) {
        self.flags |= flag::RECURSION_AVAILABLE;
    }

    pub fn finish(mut self, code: Code) {
        if matches!(code, Code::NoError | Code::NoSuchName) {
            self.flags |= flag::AUTHORITATIVE;
        }
        if let Some(edns) = self.query.edns {
            let ttl = (code as u32 >> 4) << 24 | u32::from(edns.dnssec_ok) << 15;
            self.buffer.push(0);
            self.buffer.extend_from_slice(&fixed(kind::OPT, MAX_QUERY_BYTES as u16, ttl, 0));
            self.counts[Section::Additional as usize] += 1;
        }
        let [answers, authorities, additionals] = self.counts;
        let words = [self.flags | code as u16 & 0xF, 1, answers, authorities, additionals];
        self.buffer[2..HEADER_BYTES].copy_from_slice(words.map(u16::to_be_bytes).as_flattened());
    }
}

fn pointer(offset: usize) -> [u8; 2] {
    (0xC000 | offset as u16).to_be_bytes()
}

fn fixed(kind: u16, class: u16, ttl: u32, length: usize) -> [u8; FIXED_BYTES] {
    let mut bytes = [0; FIXED_BYTES];
    bytes[..2].copy_from_slice(&kind.to_be_bytes());
    bytes[2..4].copy_from_slice(&class.to_be_bytes());
    bytes[4..8].copy_from_slice(&ttl.to_be_bytes());
    bytes[8..].copy_from_slice(&(length as u16).to_be_bytes());
    bytes
}
