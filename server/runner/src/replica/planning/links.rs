//! The foreign keys between the tables: those that the destination has, and those that it can be given.

use std::collections::{BTreeMap, BTreeSet};

use heddle_model::{Deletes, ForeignKey, TableCopy, WriteMode};

use super::{Chosen, Planner};

impl Planner<'_> {
    /// Notes what the destination's foreign keys mean for each table, and returns whether any is between two of them.
    pub(super) fn note_links(&self, chosen: &mut [Chosen<'_>]) -> bool {
        let Some(side) = self.survey.destination.as_ref().filter(|_| !self.spec.verifies) else { return false };
        let sound = chosen.iter().enumerate().filter(|(_, one)| one.copy.problem.is_none());
        let places = BTreeMap::from_iter(sound.map(|(place, one)| (side.identity(&one.copy.target), place)));
        let (mut inside, mut outside) = (BTreeSet::new(), BTreeSet::new());
        for (child, table) in &self.existing {
            for key in &table.definition.foreign_keys {
                let (child, parent) = (places.get(child).copied(), places.get(&side.identity(&key.parent)).copied());
                parent.into_iter().for_each(|parent| chosen[parent].copy.is_referenced = true);
                match child.zip(parent).filter(|(_, parent)| chosen[*parent].copy.options.condition.is_none()) {
                    Some((child, parent)) => inside.extend([child, parent]),
                    None => outside.extend(child.into_iter().chain(parent)),
                }
                if let Some((child, parent)) = child.zip(parent) {
                    let parent = chosen[parent].copy.table.clone();
                    chosen[child].copy.after.push(parent);
                }
            }
        }
        inside.difference(&outside).for_each(|place| chosen[*place].copy.is_linked = true);

        // A cycle is cut where the order would run into it.
        let order = parents_first(&Vec::from_iter(chosen.iter().map(|one| &one.copy)));
        let ranks = BTreeMap::from_iter(order.iter().zip(0..).map(|(copy, rank)| (copy.table.clone(), rank)));
        for TableCopy { table, after, .. } in chosen.iter_mut().map(|one| &mut one.copy) {
            after.retain(|parent| ranks[parent] < ranks[table]);
            after.sort_unstable();
            after.dedup();
        }
        chosen.iter().any(|one| one.copy.is_referenced) || !inside.is_empty()
    }

    /// Gives each table those of its foreign keys that will hold between the copies.
    pub(super) fn carry_foreign_keys(&self, chosen: &mut [Chosen<'_>]) {
        let places = BTreeMap::from_iter(chosen.iter().enumerate().map(|(place, one)| (&one.table.name, place)));
        for child in (0..chosen.len()).filter(|_| self.survey.destination.is_some()) {
            for key in chosen[child].definition.foreign_keys.clone() {
                let parent =
                    places.get(&key.parent).map(|place| &chosen[*place]).filter(|one| one.copy.problem.is_none());
                let carried = parent.ok_or("is not copied").and_then(|parent| {
                    obstacle(&key, &chosen[child], parent).map_or(Ok(parent.copy.target.clone()), Err)
                });
                let copy = &mut chosen[child].copy;
                match carried {
                    Ok(parent) => copy.foreign_keys.push(ForeignKey { parent, ..key }),
                    Err(why) if self.to.constraints => {
                        copy.omitted.push(format!("the foreign key to `{}`, since that {why}", key.parent));
                    }
                    Err(_) => {}
                }
            }
        }
    }
}

/// Why a foreign key would not hold, as the rest of a sentence about its parent.
fn obstacle(key: &ForeignKey, child: &Chosen<'_>, parent: &Chosen<'_>) -> Option<&'static str> {
    let is_for = |columns: &[String]| {
        let folded = |names: &[String]| BTreeSet::from_iter(names.iter().map(|name| name.to_lowercase()));
        folded(columns) == folded(&key.parent_columns)
    };
    let loses_rows = parent.copy.deletes == Some(Deletes::Delete);
    let mut unique = parent.definition.indexes.iter().filter(|index| index.is_unique && index.is_plain);
    if parent.copy.options.condition.is_some() {
        Some("has a `where`")
    } else if parent.copy.mode == Some(WriteMode::Append) {
        Some("is appended to")
    } else if loses_rows && child.copy.deletes != Some(Deletes::Delete) {
        Some("loses its deleted rows, and this table does not")
    } else if !unique.any(|index| is_for(&index.columns) && (loses_rows || is_for(&parent.copy.key))) {
        Some("gets no unique index on those columns")
    } else {
        None
    }
}

/// A depth-first search with a stack of its own, since a chain may be thousands long.
pub(in crate::replica) fn parents_first<'a>(copies: &[&'a TableCopy]) -> Vec<&'a TableCopy> {
    let (mut unseen, mut order) = (BTreeMap::from_iter(copies.iter().map(|copy| (&copy.table, *copy))), Vec::new());
    while let Some((_, root)) = unseen.pop_first() {
        let mut path = vec![(root, root.after.iter())];
        while let Some((copy, parents)) = path.last_mut() {
            match parents.next() {
                Some(parent) => path.extend(unseen.remove(parent).map(|parent| (parent, parent.after.iter()))),
                None => {
                    order.push(*copy);
                    path.pop();
                }
            }
        }
    }
    order
}
