//! Finds which names belong together.

use super::{CiName, Likeness, NONE, Packer, Subject};

/// A union-find over names. Each set is known by its lowest name.
#[derive(Clone)]
pub(super) struct Sets(Vec<u32>);

impl Sets {
    pub fn find(&mut self, name: CiName) -> u32 {
        let mut at = name.0;
        while self.0[at as usize] != at {
            let above = self.0[self.0[at as usize] as usize];
            self.0[at as usize] = above;
            at = above;
        }
        at
    }

    fn join(&mut self, a: CiName, b: CiName) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b) as usize] = a.min(b);
    }
}

/// Returns the sets of names that may be one CI, and the groups into which relationships join those sets.
pub(super) fn connected(packer: &mut Packer) -> (Sets, Sets) {
    let mut likenesses = std::mem::take(&mut packer.likenesses);
    let singles = Sets((0..packer.named.len() as u32).collect());
    // A name that only references use may show that two related CIs are one, but joins no groups itself.
    let (mut alike, mut groups) = (singles.clone(), singles);
    let mut is_written = vec![false; packer.named.len()];
    let mut is_referenced = is_written.clone();
    for end in packer.changes.iter().flat_map(|change| change.ends()) {
        (if end.by_reference { &mut is_referenced } else { &mut is_written })[end.name.0 as usize] = true;
    }

    likenesses.sort_unstable_by_key(|likeness| likeness.depth);
    for level in likenesses.chunk_by_mut(|a, b| a.depth == b.depth) {
        for likeness in level.iter_mut() {
            let within = packer.named[likeness.name.0 as usize].within;
            if within != NONE {
                likeness.hash ^= (u64::from(alike.find(CiName(within))) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            }
        }
        level.sort_unstable_by_key(|likeness| (likeness.hash, likeness.higher));
        for equal in level.chunk_by(|a, b| a.hash == b.hash).filter(|equal| equal.len() > 1) {
            join_matching(&mut alike, equal);
            let joins =
                |likeness: &Likeness| is_written[likeness.name.0 as usize] || !is_referenced[likeness.name.0 as usize];
            join_matching(&mut groups, &Vec::from_iter(equal.iter().copied().filter(joins)));
        }
    }
    for change in &packer.changes {
        if let Subject::Relationship { ends: [from, to], .. } = change.subject
            && !from.by_reference
            && !to.by_reference
        {
            groups.join(from.name, to.name);
        }
    }
    (alike, groups)
}

/// Joins the names that match by one key; `equal` is sorted by `higher`. Two that share a more trusted set are not
/// joined here, since that set decides.
fn join_matching(sets: &mut Sets, equal: &[Likeness]) {
    let runs: Vec<&[Likeness]> = equal.chunk_by(|a, b| a.higher == b.higher).collect();
    for run in &runs {
        for other in runs.iter().filter(|other| other[0].higher & run[0].higher == 0) {
            run.iter().for_each(|likeness| sets.join(likeness.name, other[0].name));
        }
    }
}
