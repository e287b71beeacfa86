//! Tells which `write` step is which after a pipeline has been edited.
//!
//! Idempotency keys and receipts are made from a step's ID. A step has no name, so it is recognised by what it writes.
//! The steps of a pipeline that is seen for the first time get their positions as IDs, which is also what keys were
//! made from before IDs were stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::{Destination, Kind, Pipeline, Rename, Step};

/// Above any position.
const FIRST_LATER_ID: usize = 1_000;
const MAX_REMEMBERED: usize = 400;

/// Hashes of ever less of a step, from all of it with the step before it down to its target alone.
type Likeness = [u64; 5];
/// A step that was taken out is known again only if it comes back as it was.
const EXACT_LEVELS: usize = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct KnownWrite {
    id: usize,
    likeness: Likeness,
    is_removed: bool,
}

/// The `write` steps that each pipeline has had: its present ones first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KnownWrites(BTreeMap<String, Vec<KnownWrite>>);

fn likeness(write: &Destination, before: Option<&Step>) -> Likeness {
    let (table, method) = (write.table(), write.method());
    let (source, path) = (write.source(), write.path().and_then(|path| path.split('?').next()));
    // A request's key also covers what it says, so any step of one API may pass for another without harm.
    let levels = [
        json!([write, before]),
        json!(write),
        json!([source, table, method, path]),
        json!([table, method, path]),
        json!([source, table]),
    ];
    levels.map(|level| xxh3_64(level.to_string().as_bytes()))
}

/// Each `write` step with its position.
fn identify(known: &[KnownWrite], steps: &[Step]) -> Vec<(usize, KnownWrite)> {
    let write = |(index, step): (usize, &Step)| Some((index, likeness(step.write.as_ref()?, steps[..index].last())));
    let writes: Vec<(usize, Likeness)> = steps.iter().enumerate().filter_map(write).collect();
    let (mut ids, mut free) = (vec![None; writes.len()], Vec::from_iter(known));
    for level in 0..Likeness::default().len() {
        for ((_, likeness), id) in writes.iter().zip(&mut ids).filter(|(_, id)| id.is_none()) {
            let is_alike =
                |old: &&KnownWrite| old.likeness[level] == likeness[level] && (level < EXACT_LEVELS || !old.is_removed);
            *id = free.iter().position(is_alike).map(|found| free.remove(found).id);
        }
    }
    let mut last = known.iter().map(|old| old.id).fold(FIRST_LATER_ID - 1, usize::max);
    let mut new_id = |index| {
        last += 1;
        if known.is_empty() { index } else { last }
    };
    let identified = writes.into_iter().zip(ids).map(|((index, likeness), id)| {
        (index, KnownWrite { id: id.unwrap_or_else(|| new_id(index)), likeness, is_removed: false })
    });
    identified.collect()
}

impl KnownWrites {
    /// The ID of each of a pipeline's `write` steps, by its position.
    pub fn ids(&self, pipeline: &str, steps: &[Step]) -> BTreeMap<usize, usize> {
        let known = self.0.get(pipeline).map_or(&[][..], Vec::as_slice);
        identify(known, steps).into_iter().map(|(index, write)| (index, write.id)).collect()
    }

    /// Takes note of a pipeline as it is now.
    pub fn note(&mut self, name: &str, pipeline: &Pipeline) {
        let known = self.0.remove(name).unwrap_or_default();
        let present: Vec<KnownWrite> = identify(&known, &pipeline.steps).into_iter().map(|(_, write)| write).collect();
        let removed = known.into_iter().filter(|old| present.iter().all(|write| write.id != old.id));
        let removed: Vec<KnownWrite> = removed.map(|old| KnownWrite { is_removed: true, ..old }).collect();
        let all: Vec<KnownWrite> = present.into_iter().chain(removed).take(MAX_REMEMBERED).collect();
        self.0.extend((!all.is_empty()).then(|| (name.to_owned(), all)));
    }

    pub fn forget(&mut self, name: &str) {
        self.0.remove(name);
    }

    pub fn rename(&mut self, rename: &Rename) {
        rename.move_entry(Kind::Pipelines, &mut self.0);
    }

    /// Those of one pipeline.
    pub fn only(&self, name: &str) -> Self {
        Self(self.0.get(name).map(|known| (name.to_owned(), known.clone())).into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_write_keeps_its_id_through_edits_and_shares_it_with_no_other() {
        let mut known = KnownWrites::default();
        let mut edit = |steps: &[&Value]| {
            let pipeline: Pipeline = serde_json::from_value(json!({"steps": steps})).unwrap();
            known.note("p", &pipeline);
            Vec::from_iter(known.ids("p", &pipeline.steps).into_values())
        };
        let (log, call) = (json!({"write": {"table": "log"}}), json!({"write": {"source": "api", "path": "/a"}}));
        let (first, second) = (json!({"set": {"stage": "1"}}), json!({"set": {"stage": "2"}}));
        assert_eq!(edit(&[&first, &log, &second, &log, &call]), [1, 3, 4]);
        assert_eq!(edit(&[&call, &second, &log, &first, &log]), [4, 3, 1]);
        assert_eq!(edit(&[&log, &call, &second, &log, &first, &log]), [1000, 4, 3, 1]);
        assert_eq!(edit(&[&second, &log, &first, &log]), [3, 1]);

        let (narrower, other) =
            (json!({"write": {"table": "log", "columns": ["a"]}}), json!({"write": {"table": "b"}}));
        assert_eq!(edit(&[&other, &first, &log, &second, &narrower]), [1001, 1, 3]);
        assert_eq!(edit(&[&call, &other]), [4, 1001]);
    }
}
