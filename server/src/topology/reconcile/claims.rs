//! What a bulk's creates have said of each CI, so that the bulk finds the same CIs when it comes again.
//!
//! Creates are identified by rank, those with the most trusted set first. A bulk may rename a host by its serial, and
//! also have an item with only the old name. That item must find the host, although no stored key leads to it any more.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};

use heddle_model::Attributes;

use super::identify::Asker;
use super::without_blanks;
use crate::store::topology::CiNumber;

#[derive(Default)]
pub(super) struct Claims<'a> {
    /// By scope and key, the CIs that an item of a higher rank gave that key.
    keys: HashMap<(CiNumber, &'a str), BTreeSet<CiNumber>>,
    /// By CI and attribute, the rank and the index of the item that gave its value.
    attributes: HashMap<(CiNumber, &'a str), (usize, usize)>,
}

impl<'a> Claims<'a> {
    pub fn add(&mut self, ci: CiNumber, asker: &Asker<'a>, attributes: &'a Attributes) {
        for key in asker.keys.iter().skip(1) {
            self.keys.entry((asker.scope, &key.text)).or_default().insert(ci);
        }
        let given = without_blanks(attributes, Some(asker.rules));
        for name in attributes.keys().filter(|name| given.contains_key(*name)) {
            if !self.outranks(ci, asker, name) {
                self.attributes.insert((ci, name), (asker.rank(), asker.place));
            }
        }
    }

    pub fn holders(&self, scope: CiNumber, key: &'a str) -> impl Iterator<Item = CiNumber> {
        self.keys.get(&(scope, key)).into_iter().flatten().copied()
    }

    /// Whether another item's value wins: a later item's, or for an identifying attribute a more trusted item's.
    fn outranks(&self, ci: CiNumber, asker: &Asker<'a>, name: &'a str) -> bool {
        self.attributes.get(&(ci, name)).is_some_and(|(rank, place)| match asker.rules.identifies_by(name) {
            true if *rank != asker.rank() => *rank < asker.rank(),
            _ => *place > asker.place,
        })
    }

    /// The attributes of an item that no other item outranks.
    pub fn allowed(&self, ci: CiNumber, asker: &Asker<'a>, given: &'a Attributes) -> Cow<'a, Attributes> {
        if self.attributes.is_empty() {
            return Cow::Borrowed(given);
        }
        let allowed = given.iter().filter(|(name, _)| !self.outranks(ci, asker, name));
        Cow::Owned(allowed.map(|(name, value)| (name.clone(), value.clone())).collect())
    }
}
