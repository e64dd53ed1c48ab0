//! What clients saw, and the promises that it is held to. Times count from the start of the run.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Promise {
    NoWriteLost,
    NoReturn,
    NoPunctualDropped,
    NoIndexFalls,
    Agreement,
    ReadsNeverStop,
}

/// From sending a request to having its answer.
#[derive(Debug, Clone, Copy)]
pub struct Span {
    pub start: Duration,
    pub end: Duration,
}

/// The one life of an instance without a lease.
#[derive(Debug, Default)]
pub struct Write {
    pub id: String,
    pub acknowledged: Option<Duration>,
    pub removal_sent: Option<Duration>,
    pub removed: Option<Duration>,
}

/// A registration or a heartbeat that was answered.
#[derive(Debug)]
pub struct Beat {
    pub id: String,
    pub span: Span,
    pub was_known: bool,
}

/// A consistent read.
pub struct Listing {
    pub service: &'static str,
    pub span: Span,
    pub ids: BTreeSet<String>,
}

/// An event of a watch.
pub struct Sighting {
    pub watcher: usize,
    pub service: String,
    pub index: u64,
    pub ids: BTreeSet<String>,
}

/// A DNS query, a look-up and a routed request.
#[derive(Debug)]
pub struct Probe {
    pub server: usize,
    pub span: Span,
    pub worked: bool,
}

#[derive(Default)]
pub struct History {
    pub ttl: Duration,
    pub writes: Vec<Write>,
    pub beats: Vec<Beat>,
    pub listings: Vec<Listing>,
    pub sightings: Vec<Sighting>,
    pub probes: Vec<Probe>,
    /// When each server was killed or paused.
    pub downtimes: Vec<(usize, Span)>,
    /// What each server had in the end.
    pub finale: Vec<String>,
}

type Violations = Vec<(Promise, String)>;

impl History {
    pub fn new(ttl: Duration) -> Self {
        Self { ttl, ..Self::default() }
    }

    fn counts(&self) -> [(usize, &str); 7] {
        [
            (self.writes.iter().filter(|it| it.acknowledged.is_some()).count(), "registrations"),
            (self.writes.iter().filter(|it| it.removed.is_some()).count(), "removals"),
            (self.beats.iter().filter(|it| it.was_known).count(), "heartbeats"),
            (self.listings.len(), "consistent reads"),
            (self.sightings.len(), "watch events"),
            (
                self.probes.iter().filter(|it| it.worked).count(),
                "rounds of DNS, look-up and routing",
            ),
            (self.beats.iter().filter(|it| !it.was_known).count(), "expiries"),
        ]
    }

    pub fn summary(&self) -> String {
        self.counts().map(|(count, what)| format!("{count} {what}")).join(", ")
    }

    /// Expiries are left out, since constant faults rightly put them off.
    pub fn is_substantial(&self) -> bool {
        self.counts()[..6].iter().all(|(count, _)| *count >= 10)
    }

    pub fn violations(&self) -> Violations {
        let checks =
            [Self::of_writes, Self::of_leases, Self::of_watches, Self::of_probes, Self::of_finale];
        checks.iter().flat_map(|check| check(self)).collect()
    }

    fn listings_of(&self, service: &'static str) -> impl Iterator<Item = &Listing> {
        self.listings.iter().filter(move |listing| listing.service == service)
    }

    fn of_writes(&self) -> Violations {
        let judge = |write: &Write, Listing { span, ids, .. }: &Listing| {
            let must_be_there = write.acknowledged? < span.start
                && write.removal_sent.is_none_or(|it| it > span.end);
            let must_be_gone = write.removed.is_some_and(|it| it < span.start);
            let broken = match must_be_there || must_be_gone {
                true if must_be_there && !ids.contains(&write.id) => Promise::NoWriteLost,
                true if must_be_gone && ids.contains(&write.id) => Promise::NoReturn,
                _ => return None,
            };
            Some((broken, format!("{write:?} in the read {span:?}")))
        };
        self.writes
            .iter()
            .filter_map(|write| self.listings_of("ledger").find_map(|it| judge(write, it)))
            .collect()
    }

    /// From its acknowledgement until a TTL after it was sent, a heartbeat keeps its instance listed.
    fn of_leases(&self) -> Violations {
        let judge = |beat: &Beat| {
            let unknown =
                self.beats.iter().filter(|it| it.id == beat.id && !it.was_known).map(|it| it.span);
            let unlisted = self
                .listings_of("orders")
                .filter(|it| !it.ids.contains(&beat.id))
                .map(|it| it.span);
            let absence = unknown
                .chain(unlisted)
                .find(|it| it.start > beat.span.end && it.end < beat.span.start + self.ttl)?;
            Some((Promise::NoPunctualDropped, format!("{beat:?} is absent in {absence:?}")))
        };
        self.beats.iter().filter(|beat| beat.was_known).filter_map(judge).collect()
    }

    fn of_watches(&self) -> Violations {
        let (mut last, mut by_index, mut left) =
            (BTreeMap::<_, &Sighting>::new(), BTreeMap::new(), BTreeSet::new());
        let mut violations = Vec::new();
        for it @ Sighting { watcher, service, index, ids } in &self.sightings {
            let mut report = |promise| {
                violations.push((promise, format!("watcher {watcher}, {service} at {index}")))
            };
            if let Some(earlier) = last.insert((watcher, service), it) {
                (earlier.index > *index).then(|| report(Promise::NoIndexFalls));
                left.extend(
                    earlier
                        .ids
                        .difference(ids)
                        .filter(|_| service == "ledger")
                        .map(|id| (watcher, id)),
                );
            }
            ids.iter().any(|id| left.contains(&(watcher, id))).then(|| report(Promise::NoReturn));
            (*by_index.entry((service, index)).or_insert(ids) != ids)
                .then(|| report(Promise::Agreement));
        }
        violations
    }

    fn of_probes(&self) -> Violations {
        let was_down = |probe: &Probe| {
            let overlaps = |down: &Span| down.start < probe.span.end && probe.span.start < down.end;
            self.downtimes.iter().any(|(server, down)| *server == probe.server && overlaps(down))
        };
        let failures = self.probes.iter().filter(|probe| !probe.worked && !was_down(probe));
        failures.map(|probe| (Promise::ReadsNeverStop, format!("{probe:?}"))).collect()
    }

    fn of_finale(&self) -> Violations {
        let is_off = |state: &&String| {
            state.is_empty() || **state != self.finale[0] || state.contains("\"ttl\"")
        };
        self.finale.iter().filter(is_off).map(|state| (Promise::Agreement, state.clone())).collect()
    }
}

#[test]
fn the_checker_catches_each_broken_promise_and_allows_what_is_merely_concurrent() {
    let (at, ids) =
        (Duration::from_secs, |id: &str| id.split_terminator(' ').map(String::from).collect());
    let span = |start, end| Span { start: at(start), end: at(end) };
    let judge = |plant: &dyn Fn(&mut History)| {
        let mut history = History::new(at(10));
        history.writes.push(Write {
            id: "w".into(),
            acknowledged: Some(at(2)),
            removal_sent: Some(at(6)),
            removed: Some(at(8)),
        });
        history.beats.push(Beat { id: "b".into(), span: span(1, 2), was_known: true });
        history.sightings.push(Sighting {
            watcher: 0,
            service: "ledger".into(),
            index: 5,
            ids: ids("w"),
        });
        history.downtimes.push((0, span(3, 5)));
        plant(&mut history);
        history.violations().into_iter().map(|(promise, _)| promise).collect::<Vec<_>>()
    };
    let read = |service, when, found| {
        judge(&|it| it.listings.push(Listing { service, span: when, ids: ids(found) }))
    };
    assert_eq!(read("ledger", span(3, 4), ""), [Promise::NoWriteLost]);
    assert_eq!(read("ledger", span(9, 9), "w"), [Promise::NoReturn]);
    assert_eq!(read("orders", span(9, 10), ""), [Promise::NoPunctualDropped]);
    assert_eq!(
        [
            read("ledger", span(3, 7), ""),
            read("ledger", span(7, 9), "w"),
            read("orders", span(9, 12), "")
        ],
        [[]; 3]
    );
    let see = |watcher, index| {
        judge(&|it| {
            it.sightings.push(Sighting { watcher, service: "ledger".into(), index, ids: ids("") })
        })
    };
    assert_eq!([see(0, 4), see(1, 5)], [[Promise::NoIndexFalls], [Promise::Agreement]]);
    let fail =
        |server| judge(&|it| it.probes.push(Probe { server, span: span(4, 4), worked: false }));
    assert_eq!((fail(0), fail(1)), (vec![], vec![Promise::ReadsNeverStop]));
    assert_eq!(judge(&|it| it.finale = vec!["a".into(), "b".into()]), [Promise::Agreement]);
}
