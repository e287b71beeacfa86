//! Fills bulks with whole groups.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use heddle_model::ChangeAction;

use super::sets::Sets;
use super::{ChangeId, CiName, NONE, Packer, Subject};

#[derive(Clone, Copy, Debug)]
pub struct BulkLimits {
    /// How many changes a bulk is filled up to.
    pub chunk_size: usize,
    /// A group with more changes, or more bytes, is refused.
    pub max_changes: usize,
    pub max_bytes: u64,
    /// How many bytes a bulk is filled up to.
    pub chunk_bytes: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PackedBulk {
    /// In the order of their last repeats.
    pub changes: Vec<(ChangeId, Subject)>,
    /// Maps each name that may be the same CI as an earlier name to the earliest such name.
    pub aliases: BTreeMap<CiName, CiName>,
    pub fit: Fit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fit {
    Fits,
    /// One group that is above the chunk size.
    Oversized(Hub),
    /// One group that no bulk can hold.
    Refused(Hub),
}

/// A group's best-connected CI.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Hub {
    pub name: CiName,
    pub relationships: usize,
}

#[derive(Default)]
struct Load {
    own: Vec<ChangeId>,
    /// References and their escorts, which other bulks may hold too.
    shared: BTreeSet<ChangeId>,
    bytes: u64,
}

impl Load {
    fn size(&self) -> usize {
        self.own.len() + self.shared.len()
    }

    fn into_bulk(self, packer: &Packer, fit: Fit) -> PackedBulk {
        let mut changes = self.own;
        changes.extend(self.shared);
        changes.sort_unstable_by_key(|id| packer.change(*id).turn);
        PackedBulk {
            changes: changes.into_iter().map(|id| (id, packer.change(id).subject)).collect(),
            aliases: BTreeMap::new(),
            fit,
        }
    }
}

pub(super) fn pack(packer: &Packer, sets: Sets, limits: BulkLimits) -> Vec<PackedBulk> {
    let (mut bulks, mut open) = (Vec::new(), Load::default());
    let mut close = |load: Load, fit| bulks.extend((load.size() > 0).then(|| load.into_bulk(packer, fit)));
    let bytes = |id: &ChangeId| u64::from(packer.change(*id).bytes);
    for members in in_order(packer, sets).chunk_by(|a, b| a.0 == b.0) {
        let mut group = Load::default();
        for (_, id) in members {
            add_references(packer, *id, &mut group.shared);
            group.own.extend((!group.shared.contains(id)).then_some(id));
        }
        group.bytes = group.own.iter().chain(&group.shared).map(bytes).sum();

        if group.size() > limits.max_changes || group.bytes > limits.max_bytes {
            let fit = Fit::Refused(hub(packer, &group));
            close(group, fit);
        } else if group.size() > limits.chunk_size {
            if !group.shared.is_empty() {
                close(std::mem::take(&mut open), Fit::Fits);
            }
            let fit = Fit::Oversized(hub(packer, &group));
            close(group, fit);
        } else {
            let held = || group.shared.iter().filter(|id| open.shared.contains(id));
            let (more, more_bytes) = (group.size() - held().count(), group.bytes - held().map(bytes).sum::<u64>());
            if open.size() + more > limits.chunk_size || open.bytes + more_bytes > limits.chunk_bytes {
                close(std::mem::replace(&mut open, group), Fit::Fits);
            } else {
                open.own.extend(group.own);
                open.shared.extend(group.shared);
                open.bytes += more_bytes;
            }
        }
    }
    close(open, Fit::Fits);
    bulks
}

/// The changes with their groups' numbers, sorted by group. Groups with references come last, so that they find what
/// the others create.
fn in_order(packer: &Packer, mut sets: Sets) -> Vec<(u32, ChangeId)> {
    let ids = || (0..packer.size() as u32).map(ChangeId);
    let escorts: BTreeSet<ChangeId> = packer.escorts.values().copied().collect();
    let mut is_carried = vec![false; packer.named.len()];
    let mut has_references = vec![false; packer.named.len() + packer.size()];
    for id in ids().filter(|id| matches!(packer.change(*id).subject, Subject::Relationship { .. })) {
        // An escort brings along the reference to the enclosing CI, but not the reference that it identifies.
        let ends = packer.change(id).ends().skip(escorts.contains(&id).into());
        ends.filter(|end| end.by_reference).for_each(|end| is_carried[end.name.0 as usize] = true);
    }

    let mut members = Vec::with_capacity(packer.size());
    for id in ids().filter(|id| !escorts.contains(id)) {
        let change = packer.change(id);
        let group = match (change.ends().find(|end| !end.by_reference), change.subject) {
            (Some(end), _) => sets.find(end.name),
            (None, Subject::Ci(name)) if is_carried[name.0 as usize] => continue,
            (None, _) => packer.named.len() as u32 + id.0,
        };
        has_references[group as usize] |= change.ends().any(|end| end.by_reference);
        members.push((group, id));
    }
    members.sort_unstable_by_key(|(group, id)| (has_references[*group as usize], *group, *id));
    members
}

fn add_references(packer: &Packer, id: ChangeId, shared: &mut BTreeSet<ChangeId>) {
    for end in packer.change(id).ends().filter(|end| end.by_reference) {
        let reference = packer.named[end.name.0 as usize].changes[ChangeAction::Reference as usize];
        if reference != NONE
            && shared.insert(ChangeId(reference))
            && let Some(escort) = packer.escorts.get(&end.name)
        {
            shared.insert(*escort);
            add_references(packer, *escort, shared);
        }
    }
}

/// A reference is the hub only of a group that has nothing else, since it is not what holds a group together.
fn hub(packer: &Packer, group: &Load) -> Hub {
    let mut degrees = BTreeMap::new();
    for change in group.own.iter().chain(&group.shared).map(|id| packer.change(*id)) {
        for end in change.ends() {
            *degrees.entry((end.name, end.by_reference)).or_default() +=
                usize::from(matches!(change.subject, Subject::Relationship { .. }));
        }
    }
    let best =
        degrees.into_iter().max_by_key(|((name, by_reference), degree)| (!by_reference, *degree, Reverse(*name)));
    best.map_or(Hub { name: CiName(0), relationships: 0 }, |((name, _), relationships)| Hub { name, relationships })
}
