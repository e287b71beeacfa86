//! Packs an enrichment's changes into bulks, so that what is connected stays together.
//!
//! The packer sees only numbers that stand for CIs and their changes. The caller keeps the payloads.

mod groups;
mod sets;

use std::collections::HashMap;

use heddle_model::ChangeAction;

pub use groups::{BulkLimits, Fit, Hub, PackedBulk};

/// A CI, as one set of identification data names it. Two names may turn out to be one CI: see [`Packer::describe`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CiName(pub u32);

/// A change and all its repeats. They are numbered from 0, without gaps, as they first come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ChangeId(pub u32);

/// The values of one of a type's sets of identifying attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SetKey {
    /// A hash of the type, the set and the values. A collision only keeps more together than it has to.
    pub hash: u64,
    /// A bit for each more trusted set that the CI has too. Equal keys match only if these bits do not overlap.
    pub higher: u8,
}

/// An end of a relationship.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinkEnd {
    pub name: CiName,
    /// Whether the end is a `reference` to the CI, which joins no groups and is copied into every bulk that needs it.
    pub by_reference: bool,
}

/// What a change is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Ci(CiName),
    /// `kind` is the caller's number for the type.
    Relationship {
        kind: u32,
        ends: [LinkEnd; 2],
    },
}

#[derive(Clone, Copy)]
struct Change {
    subject: Subject,
    action: ChangeAction,
    /// The size of the largest repeat.
    bytes: u32,
    /// The sequence number of the last repeat.
    turn: u64,
}

#[derive(Clone, Copy)]
struct Likeness {
    hash: u64,
    name: CiName,
    higher: u8,
    depth: u8,
}

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct Named {
    /// The ID of the CI's change for each action, or `NONE`.
    changes: [u32; 4],
    /// The related CI that identifies it, or `NONE`.
    within: u32,
}

#[derive(Default)]
pub struct Packer {
    /// Keyed by 96 bits of the fingerprint, which makes an entry 16 bytes.
    names: HashMap<[u32; 3], CiName>,
    named: Vec<Named>,
    likenesses: Vec<Likeness>,
    relationships: HashMap<(Subject, ChangeAction), ChangeId>,
    /// For a reference to a CI that is identified within another: the relationship that leads there.
    escorts: HashMap<CiName, ChangeId>,
    changes: Vec<Change>,
    fairness: u64,
}

impl Packer {
    /// How many changes there are, with repeats merged.
    pub fn size(&self) -> usize {
        self.changes.len()
    }

    /// The name for a hash of all of a CI's identification data, and whether it is new.
    pub fn name(&mut self, fingerprint: u128) -> (CiName, bool) {
        let next = CiName(self.named.len() as u32);
        let name = *self.names.entry([0, 32, 64].map(|shift| (fingerprint >> shift) as u32)).or_insert(next);
        if name == next {
            self.named.push(Named { changes: [NONE; 4], within: NONE });
        }
        (name, name == next)
    }

    /// Records the keys by which a name can be matched; call it once for each name. Names that may be one CI share a
    /// bulk. `depth` is how deeply its type is nested within other types.
    pub fn describe(
        &mut self,
        name: CiName,
        depth: u8,
        within: Option<CiName>,
        keys: impl IntoIterator<Item = SetKey>,
    ) {
        self.named[name.0 as usize].within = within.map_or(NONE, |within| within.0);
        self.likenesses.extend(keys.into_iter().map(|SetKey { hash, higher }| Likeness { hash, name, higher, depth }));
    }

    /// Adds a change or a repeat of one. An end that is `by_reference` needs that reference to have been added.
    pub fn add(&mut self, subject: Subject, action: ChangeAction, bytes: u32) -> ChangeId {
        let next = ChangeId(self.changes.len() as u32);
        let id = match subject {
            Subject::Ci(name) => {
                let slot = &mut self.named[name.0 as usize].changes[action as usize];
                *slot = next.0.min(*slot);
                ChangeId(*slot)
            }
            Subject::Relationship { .. } => *self.relationships.entry((subject, action)).or_insert(next),
        };
        if id == next {
            self.changes.push(Change { subject, action, bytes, turn: 0 });
        }
        self.fairness += 1;
        let change = &mut self.changes[id.0 as usize];
        (change.bytes, change.turn) = (change.bytes.max(bytes), self.fairness);
        id
    }

    /// Makes `relationship` an escort: it goes into every bulk that has the reference `name`, which it identifies.
    pub fn escort(&mut self, name: CiName, relationship: ChangeId) {
        self.escorts.insert(name, relationship);
    }

    /// The bulks, in the order in which to send them. The same changes in the same order give the same bulks.
    pub fn pack(mut self, limits: BulkLimits) -> Vec<PackedBulk> {
        (self.names, self.relationships) = Default::default();
        let (mut alike, connected) = sets::connected(&mut self);
        let mut bulks = groups::pack(&self, connected, limits);
        for bulk in &mut bulks {
            let names = bulk
                .changes
                .iter()
                .filter_map(|(_, subject)| if let Subject::Ci(name) = subject { Some(*name) } else { None });
            bulk.aliases =
                names.map(|name| (name, CiName(alike.find(name)))).filter(|(name, first)| name != first).collect();
        }
        bulks
    }

    fn change(&self, id: ChangeId) -> &Change {
        &self.changes[id.0 as usize]
    }
}

impl Change {
    fn ends(&self) -> impl Iterator<Item = LinkEnd> + use<> {
        match self.subject {
            Subject::Ci(name) => [Some(LinkEnd { name, by_reference: self.action == ChangeAction::Reference }), None],
            Subject::Relationship { ends, .. } => ends.map(Some),
        }
        .into_iter()
        .flatten()
    }
}
