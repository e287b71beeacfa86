//! Bulk packing, against connected groups that are found the plain way.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use heddle_engine::topology::{BulkLimits, ChangeId, CiName, Fit, Hub, LinkEnd, PackedBulk, Packer, SetKey, Subject};
use heddle_model::ChangeAction::{self, Create, Delete, Reference, Update};

fn limits(chunk_size: usize, max_changes: usize) -> BulkLimits {
    BulkLimits { chunk_size, max_changes, chunk_bytes: u64::MAX, max_bytes: u64::MAX }
}

/// A packer, and what it was given.
#[derive(Default)]
struct Feed {
    packer: Packer,
    changes: BTreeMap<ChangeId, (Subject, ChangeAction)>,
}

impl Feed {
    fn add(&mut self, subject: Subject, action: ChangeAction) -> ChangeId {
        let id = self.packer.add(subject, action, 100);
        assert_eq!(*self.changes.entry(id).or_insert((subject, action)), (subject, action));
        id
    }

    fn ci(&mut self, number: u32, action: ChangeAction) -> LinkEnd {
        let name = self.packer.name(number.into()).0;
        self.add(Subject::Ci(name), action);
        LinkEnd { name, by_reference: action == Reference }
    }

    fn link(&mut self, from: LinkEnd, to: LinkEnd) -> ChangeId {
        self.add(Subject::Relationship { kind: 0, ends: [from, to] }, Create)
    }

    fn star(&mut self, hub: u32, action: ChangeAction, spokes: u32) {
        for spoke in 1..=spokes {
            let (from, to) = (self.ci(hub + spoke, Create), self.ci(hub, action));
            self.link(from, to);
        }
    }
}

fn ends((subject, action): (Subject, ChangeAction)) -> Vec<LinkEnd> {
    match subject {
        Subject::Ci(name) => vec![LinkEnd { name, by_reference: action == Reference }],
        Subject::Relationship { ends, .. } => ends.to_vec(),
    }
}

fn is_reference(change: (Subject, ChangeAction)) -> bool {
    matches!(change, (Subject::Ci(_), Reference))
}

/// Each with the references that it needs.
fn groups(changes: &BTreeMap<ChangeId, (Subject, ChangeAction)>) -> Vec<BTreeSet<ChangeId>> {
    let mut groups: Vec<(BTreeSet<CiName>, BTreeSet<ChangeId>)> = Vec::new();
    for (id, change) in changes.iter().filter(|(_, change)| !is_reference(**change)) {
        let (referenced, written): (Vec<_>, Vec<_>) = ends(*change).into_iter().partition(|end| end.by_reference);
        let mut names = BTreeSet::from_iter(written.iter().map(|end| end.name));
        let is_needed = |other: &(Subject, ChangeAction)| is_reference(*other) && referenced.contains(&ends(*other)[0]);
        let mut members = BTreeSet::from_iter(changes.iter().filter(|(_, other)| is_needed(other)).map(|(id, _)| *id));
        members.insert(*id);
        for (more_names, more) in Vec::from_iter(groups.extract_if(.., |(other, _)| !other.is_disjoint(&names))) {
            names.extend(more_names);
            members.extend(more);
        }
        groups.push((names, members));
    }
    groups.into_iter().map(|(_, members)| members).collect()
}

fn members(bulk: &PackedBulk) -> BTreeSet<ChangeId> {
    bulk.changes.iter().map(|(id, _)| *id).collect()
}

fn sizes(bulks: &[PackedBulk]) -> Vec<usize> {
    bulks.iter().map(|bulk| bulk.changes.len()).collect()
}

#[test]
fn random_graphs_keep_their_groups_whole_and_their_bulks_within_limits() {
    let mut fits_seen = [0; 3];
    for seed in 0..400 {
        let (mut luck, mut feed) = (Rng::with_seed(seed), Feed::default());
        let (names, most) = (luck.u32(1..200), luck.usize(3..60));
        let chunk_size = luck.usize(1..=most);
        for _ in 0..luck.usize(..120) {
            let mut ci =
                || feed.ci(luck.u32(..names), [Create, Create, Create, Update, Delete, Reference][luck.usize(..6)]);
            let (from, to) = (ci(), ci());
            if luck.u8(..3) > 0 {
                feed.link(from, to);
            }
        }
        let Feed { packer, changes } = feed;
        assert_eq!(changes.values().collect::<std::collections::HashSet<_>>().len(), changes.len(), "seed {seed}");
        let (groups, bulks) = (groups(&changes), packer.pack(limits(chunk_size, most)));

        for (id, change) in &changes {
            let times = bulks.iter().flat_map(|bulk| &bulk.changes).filter(|(other, _)| other == id).count();
            assert!(
                times == 1 || (times > 1 && is_reference(*change)),
                "seed {seed}: {change:?} is sent {times} times"
            );
        }
        for group in &groups {
            assert!(bulks.iter().any(|bulk| group.is_subset(&members(bulk))), "seed {seed}: {group:?} is split");
        }
        for bulk in &bulks {
            let (size, is_one_group) = (bulk.changes.len(), groups.contains(&members(bulk)));
            assert_eq!(members(bulk).len(), size, "seed {seed}");
            let (fit, is_right) = match bulk.fit {
                Fit::Fits => (0, (1..=chunk_size).contains(&size)),
                Fit::Oversized(_) => (1, is_one_group && size > chunk_size && size <= most),
                Fit::Refused(_) => (2, is_one_group && size > most),
            };
            assert!(is_right, "seed {seed}: {bulk:?} with limits of {chunk_size} and {most}");
            fits_seen[fit] += 1;
        }
    }
    assert!(fits_seen.iter().all(|count| *count > 50), "{fits_seen:?}");
}

#[test]
fn bulks_are_filled_up_to_the_chunk_size_and_to_their_bytes() {
    let triples = || {
        let mut feed = Feed::default();
        (0..10).for_each(|hub| feed.star(hub * 10, Create, 1));
        feed.packer
    };
    assert_eq!(sizes(&triples().pack(limits(12, 100))), [12, 12, 6]);
    assert_eq!(sizes(&triples().pack(limits(14, 100))), [12, 12, 6]);
    assert_eq!(sizes(&triples().pack(BulkLimits { chunk_bytes: 1_500, ..limits(100, 100) })), [15, 15]);
}

#[test]
fn a_hub_is_refused_unless_it_is_a_reference() {
    let star = |action| {
        let mut feed = Feed::default();
        feed.star(0, action, 10);
        feed.packer.pack(limits(9, 20))
    };
    let refused = star(Create);
    assert_eq!(sizes(&refused), [21]);
    assert_eq!(refused[0].fit, Fit::Refused(Hub { name: CiName(1), relationships: 10 }));
    assert_eq!(sizes(&star(Reference)), [9, 9, 5]);
}

#[test]
fn a_reference_takes_along_the_one_that_identifies_it() {
    let mut feed = Feed::default();
    let (process, host) = (feed.ci(100, Reference), feed.ci(200, Reference));
    let escort = feed.link(process, host);
    feed.packer.escort(process.name, escort);
    feed.star(100, Reference, 3);
    let bulks = feed.packer.pack(limits(5, 20));
    assert_eq!(sizes(&bulks), [5, 5, 5]);
    assert!(bulks.iter().all(|bulk| members(bulk).is_superset(&[ChangeId(0), ChangeId(1), escort].into())));
}

#[test]
fn names_that_may_be_one_ci_share_a_bulk_unless_a_higher_set_vetoes() {
    let packed = |serials: [Option<u64>; 2]| {
        let mut feed = Feed::default();
        for (number, serial) in (0..).zip(serials) {
            let name = feed.ci(number, Create).name;
            let by_name = SetKey { hash: 1, higher: serial.is_some().into() };
            feed.packer.describe(
                name,
                0,
                None,
                serial.map(|hash| SetKey { hash, higher: 0 }).into_iter().chain([by_name]),
            );
        }
        sizes(&feed.packer.pack(limits(1, 20)))
    };
    assert_eq!(packed([Some(7), None]), [2]);
    assert_eq!(packed([Some(7), Some(7)]), [2]);
    assert_eq!(packed([Some(7), Some(8)]), [1, 1]);
}
