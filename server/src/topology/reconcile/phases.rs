//! The five phases after CIs are created: update and delete CIs, then create, update and delete relationships.

use std::borrow::Cow;

use heddle_model::{Attribute, Attributes, ChangeAction, CiType, ItemFault};

use super::{Edge, Found, Reconciler, keys_of};
use crate::store::topology::{CiNumber, Link};
use crate::topology::check::{End, MAX_ATTRIBUTE_BYTES, attribute_bytes, too_large};
use crate::topology::wording::Fault;

/// Drops a create's nulls and empty identifying values. They mean that the sender does not know, and erase nothing.
pub fn without_blanks<'a>(attributes: &'a Attributes, rules: Option<&CiType>) -> Cow<'a, Attributes> {
    let is_blank = |(name, value): &(&String, &Attribute)| {
        value.is_null() || (value.text().is_none() && rules.is_some_and(|rules| rules.identifies_by(name)))
    };
    if !attributes.iter().any(|entry| is_blank(&entry)) {
        return Cow::Borrowed(attributes);
    }
    Cow::Owned(
        attributes.iter().filter(|entry| !is_blank(entry)).map(|(name, value)| (name.clone(), value.clone())).collect(),
    )
}

/// Null removes an attribute. Returns whether anything changed.
pub(super) fn merge(into: &mut Cow<'_, Attributes>, given: &Attributes) -> Result<bool, Fault> {
    if given.iter().all(|(name, value)| into.get(name).map_or(value.is_null(), |held| held == value)) {
        return Ok(false);
    }
    let mut merged = Attributes::clone(into);
    for (name, value) in given {
        _ = if value.is_null() { merged.remove(name) } else { merged.insert(name.clone(), value.clone()) };
    }
    if attribute_bytes(&merged) > MAX_ATTRIBUTE_BYTES {
        return Err(too_large());
    }
    *into = Cow::Owned(merged);
    Ok(true)
}

impl<'a> Reconciler<'a> {
    fn items_that(&self, action: ChangeAction) -> impl Iterator<Item = usize> + use<'a> {
        self.bulk.cis.iter().enumerate().filter(move |(_, ci)| ci.action == action).map(|(place, _)| place)
    }

    pub(super) fn update_cis(&mut self) {
        for place in self.items_that(ChangeAction::Update) {
            let Found::Ci(id) = self.found[place] else { continue };
            let Some(node) = self.nodes.get_mut(&id) else { continue };
            match merge(&mut node.attributes, &self.bulk.cis[place].attributes) {
                Ok(is_changed) => {
                    node.is_changed |= is_changed;
                    node.identity.keys = keys_of(self.rules, &node.kind, &node.attributes).into();
                    self.counts.cis_updated += 1;
                }
                Err(fault) => self.found[place] = Found::Bad(fault),
            }
        }
    }

    pub(super) fn delete_cis(&mut self) {
        for place in self.items_that(ChangeAction::Delete) {
            let node = match self.found[place] {
                Found::Ci(id) => self.nodes.get_mut(&id).filter(|node| !node.is_deleted),
                Found::Gone => None,
                Found::Bad(_) | Found::Pending => continue,
            };
            match node {
                Some(node) => {
                    node.is_deleted = true;
                    self.counts.cis_deleted += 1;
                }
                None => self.counts.already_gone += 1,
            }
        }
    }

    /// For each relationship item, the link that it changes. Items that change none are counted or logged here.
    pub(super) fn links(&mut self) -> Vec<Option<Link<'a>>> {
        // By defining item: whether this bulk deletes that ref's CI.
        let mut is_doomed = vec![false; self.bulk.cis.len()];
        self.items_that(ChangeAction::Delete).for_each(|place| is_doomed[self.checked.definers[place]] = true);
        let count = self.checked.relationships.len();
        let link = |place| {
            self.link(place, &is_doomed).unwrap_or_else(|fault| {
                self.bad_relationships.push((place, fault));
                None
            })
        };
        (0..count).map(link).collect()
    }

    fn link(&mut self, place: usize, is_doomed: &[bool]) -> Result<Option<Link<'a>>, Fault> {
        let (item, ends) = (&self.bulk.relationships[place], &self.checked.relationships[place]);
        if let Some(fault) = &ends.fault {
            return Err(fault.clone());
        }
        let serves_a_delete = |from: usize| {
            let within = self.bulk.cis[from].kind.as_ref().and_then(|kind| self.rules.get(kind)?.within.as_ref());
            is_doomed[from] && within.is_some_and(|within| within.relationship == item.kind)
        };
        if item.action == ChangeAction::Reference || matches!(ends.from, End::Item(from) if serves_a_delete(from)) {
            self.counts.references += 1;
            return Ok(None);
        }
        let dangling =
            |side, why| Fault::new(ItemFault::DanglingEnd, format!("has a dangling end: its `{side}` {why}"));
        let [from, to] = [("from", ends.from), ("to", ends.to)].map(|(side, end)| match self.end(end) {
            Ok(id) => Ok(Some(id)),
            Err(Absent::Failed) => Err(dangling(side, "has an error")),
            Err(_) if item.action == ChangeAction::Delete => Ok(None),
            Err(Absent::NotStored) => Err(dangling(side, "is not stored")),
            Err(Absent::Deleted) => Err(dangling(side, "is deleted by this bulk")),
        });
        let link = from?.zip(to?).map(|(from, to)| (from, item.kind.as_str(), to));
        self.counts.already_gone += u64::from(link.is_none());
        Ok(link)
    }

    fn end(&self, end: End) -> Result<CiNumber, Absent> {
        let id = match end {
            End::Item(item) => match self.found[item] {
                Found::Ci(id) => id,
                Found::Gone => return Err(Absent::NotStored),
                Found::Bad(_) | Found::Pending => return Err(Absent::Failed),
            },
            // Only stored CIs count: the sender cannot have meant an ID that this same bulk happens to give out.
            End::Id(id) if self.nodes.get(&id).is_some_and(|node| node.stored.is_some()) => id,
            End::Id(_) | End::Unknown => return Err(Absent::NotStored),
        };
        if self.nodes.get(&id).is_some_and(|node| node.is_deleted) { Err(Absent::Deleted) } else { Ok(id) }
    }

    pub(super) fn change_relationships(&mut self, links: &[Option<Link<'a>>]) {
        for action in [ChangeAction::Create, ChangeAction::Update, ChangeAction::Delete] {
            for (place, item) in self.bulk.relationships.iter().enumerate().filter(|(_, item)| item.action == action) {
                if let Some(link) = links[place]
                    && let Err(fault) = self.change_relationship(link, action, &item.attributes)
                {
                    self.bad_relationships.push((place, fault));
                }
            }
        }
        self.bad_relationships.sort_by_key(|(place, _)| *place);
    }

    fn change_relationship(
        &mut self,
        link: Link<'a>,
        action: ChangeAction,
        given: &'a Attributes,
    ) -> Result<(), Fault> {
        let edge = self.edges.entry(link).or_insert(Edge { attributes: None, is_stored: false, is_changed: false });
        match (action, &mut edge.attributes) {
            (ChangeAction::Create, None) => {
                edge.attributes = Some(without_blanks(given, None));
                self.counts.relationships_created += 1;
                self.rescope(link, true);
            }
            (ChangeAction::Create, Some(attributes)) => {
                edge.is_changed |= merge(attributes, &without_blanks(given, None))?;
                self.counts.relationships_merged += 1;
            }
            (ChangeAction::Update, Some(attributes)) => {
                edge.is_changed |= merge(attributes, given)?;
                self.counts.relationships_updated += 1;
            }
            (ChangeAction::Update, None) => return Err(Fault::new(ItemFault::NotFound, "is not stored")),
            (_, Some(_)) => {
                edge.attributes = None;
                self.counts.relationships_deleted += 1;
                self.rescope(link, false);
            }
            (_, None) => self.counts.already_gone += 1,
        }
        Ok(())
    }

    /// Updates a CI's scopes when one of its `within` relationships is created or deleted.
    fn rescope(&mut self, (from, kind, to): Link<'a>, exists: bool) {
        let within = self.nodes.get(&from).and_then(|node| self.rules.get(&*node.kind)?.within.as_ref());
        let identifies = within.is_some_and(|within| {
            within.relationship == kind && self.nodes.get(&to).is_some_and(|node| node.kind == within.kind)
        });
        if identifies && let Some(node) = self.nodes.get_mut(&from) {
            node.identity.scopes.retain(|scope| *scope != to);
            node.identity.scopes.extend(exists.then_some(to));
        }
    }
}

enum Absent {
    Failed,
    NotStored,
    Deleted,
}
