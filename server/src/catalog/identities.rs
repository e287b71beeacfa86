//! Which ID goes with which name.
//!
//! A deleted object keeps its entry. Declaring its name again restores its ID, so that it goes on with its deliveries
//! and its position at a broker. A name that a rename has freed gets a new ID.

use std::collections::{BTreeMap, BTreeSet};

use heddle_model::{ID_SEPARATOR, Kind, ObjectIds, Rename};

#[derive(Clone, PartialEq)]
pub struct Identity {
    pub id: String,
    /// The file's `renamed_from`, once that rename is made. It is not made again if a new object takes the old name.
    pub renamed_from: Option<String>,
}

/// By kind and name.
#[derive(Clone, Default, PartialEq)]
pub struct Identities(pub BTreeMap<(Kind, String), Identity>);

impl Identities {
    pub fn get(&self, kind: Kind, name: &str) -> Option<&Identity> {
        self.0.get(&(kind, name.to_owned()))
    }

    /// Gives an ID to each of these objects that has none.
    pub fn register<'a>(&mut self, objects: impl IntoIterator<Item = (Kind, &'a str)>) {
        let is_new = |(kind, name): &(Kind, &str)| *kind != Kind::Settings && self.get(*kind, name).is_none();
        let new = Vec::from_iter(objects.into_iter().filter(is_new));
        let taken = BTreeSet::from_iter(self.0.iter().map(|((kind, _), identity)| (*kind, identity.id.clone())));
        for (kind, name) in new {
            let id = first_free(name, |id| taken.contains(&(kind, id.to_owned())));
            self.0.insert((kind, name.to_owned()), Identity { id, renamed_from: None });
        }
    }

    /// Moves an entry. If a deleted object has the new name, it is first moved aside, by the rename that is returned.
    pub(super) fn rename(&mut self, rename: &Rename) -> Option<Rename> {
        let Rename { kind, from, to } = rename;
        let aside = self.free(*kind, to);
        self.move_entry(*kind, from, to);
        aside
    }

    /// Moves aside the deleted object that has a name, if there is one, so that the next of that name is a new one.
    pub(super) fn free(&mut self, kind: Kind, name: &str) -> Option<Rename> {
        self.get(kind, name)?;
        let aside = first_free(name, |name| self.get(kind, name).is_some());
        self.move_entry(kind, name, &aside);
        Some(Rename { kind, from: name.to_owned(), to: aside })
    }

    fn move_entry(&mut self, kind: Kind, from: &str, to: &str) {
        let identity = self.0.remove(&(kind, from.to_owned()));
        self.0.extend(identity.map(|identity| ((kind, to.to_owned()), identity)));
    }

    /// The renames that have led here from `old`, in an order in which they can be made.
    pub fn renames_since(&self, old: &Self) -> Vec<Rename> {
        let moved = old.0.iter().filter(|(key, before)| self.0.get(key).is_none_or(|now| now.id != before.id));
        let old_names = BTreeMap::from_iter(moved.map(|((kind, name), identity)| ((*kind, &identity.id), name)));
        let renames = self.0.iter().filter_map(|((kind, name), identity)| {
            let from = (*old_names.get(&(*kind, &identity.id))?).clone();
            Some(Rename { kind: *kind, from, to: name.clone() })
        });
        in_order(renames.collect()).0
    }

    pub fn object_ids(&self) -> ObjectIds {
        let mut ids = ObjectIds::default();
        for ((kind, name), identity) in self.0.iter().filter(|((_, name), identity)| *name != identity.id) {
            ids.0.entry(*kind).or_default().insert(name.clone(), identity.id.clone());
        }
        ids
    }
}

/// The name itself, or else `name~2`, `name~3` and so on.
fn first_free(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number| format!("{name}{ID_SEPARATOR}{number}"));
    std::iter::once(name.to_owned()).chain(numbered).find(|one| !is_taken(one)).unwrap_or_default()
}

/// Puts each rename after the one that frees its new name. Also returns those that wait for each other in a circle.
pub(super) fn in_order(mut waiting: Vec<Rename>) -> (Vec<Rename>, Vec<Rename>) {
    let mut ordered = Vec::new();
    loop {
        let held = BTreeSet::from_iter(waiting.iter().map(|rename| (rename.kind, rename.from.clone())));
        let before = ordered.len();
        ordered.extend(waiting.extract_if(.., |rename| !held.contains(&(rename.kind, rename.to.clone()))));
        if ordered.len() == before {
            return (ordered, waiting);
        }
    }
}
