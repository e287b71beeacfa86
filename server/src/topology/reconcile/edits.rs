//! What differs between the store and the end of the six phases.

use std::collections::BTreeSet;

use super::{Identity, Reconciler};
use crate::store::topology::{CiNumber, Edits, KeyRow};

impl Identity<'_> {
    fn rows(&self, ci: CiNumber) -> impl Iterator<Item = KeyRow<'_>> {
        self.scopes
            .iter()
            .flat_map(move |scope| self.keys.iter().map(move |key| (*scope, key.text.as_str(), ci, key.higher)))
    }
}

impl Reconciler<'_> {
    pub(super) fn edits(&self) -> Edits<'_> {
        let mut edits = Edits::default();
        let deleted: BTreeSet<CiNumber> =
            self.nodes.iter().filter(|(_, node)| node.is_deleted).map(|(id, _)| *id).collect();
        for (id, node) in &self.nodes {
            let row = (*id, &*node.kind, &*node.attributes);
            match (&node.stored, node.is_deleted) {
                (None, true) => continue,
                (Some(_), true) => edits.deleted_cis.push(*id),
                (None, false) => edits.new_cis.push(row),
                (Some(_), false) => edits.changed_cis.extend(node.is_changed.then_some(row)),
            }
            if node.is_deleted || node.stored.as_ref() != Some(&node.identity) {
                edits.deleted_keys.extend(node.stored.iter().flat_map(|stored| stored.rows(*id)));
                let is_kept = |(scope, ..): &KeyRow<'_>| !node.is_deleted && !deleted.contains(scope);
                edits.new_keys.extend(node.identity.rows(*id).filter(is_kept));
            }
        }
        edits.new_keys.sort_unstable();
        for (link, edge) in &self.edges {
            match (edge.attributes.as_deref(), edge.is_stored) {
                (Some(attributes), false) => edits.new_links.push((*link, attributes)),
                (Some(attributes), true) => edits.changed_links.extend(edge.is_changed.then_some((*link, attributes))),
                (None, true) => edits.deleted_links.push(*link),
                (None, false) => {}
            }
        }
        edits
    }
}
