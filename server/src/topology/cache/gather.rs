//! Gathers rows' changes: the CIs' identities go to the packer, and the payloads to the spill.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

use anyhow::{Result, bail};
use heddle_engine::topology::{ChangeId, CiName, LinkEnd, Packer, SetKey, Subject};
use heddle_model::{Bulk, ChangeAction, CiChange, CiTypes, RelationshipChange};
use serde::Serialize;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::origins::Mark;
use super::spill::Spill;
use crate::store::topology::{CiNumber, Graph};
use crate::topology::check::{Checked, End, Naming, Unreadable, check};
use crate::topology::keys::{Key, keys};
use crate::topology::reconcile::{EVERYWHERE, without_blanks};

const IDS_PER_READ: usize = 2_000;

pub struct Cache {
    pub packer: Packer,
    pub spill: Spill,
    /// The IDs of the stored CIs that have a name in the packer.
    ids: Vec<CiNumber>,
    /// The size of the payloads, not counting repeats.
    pub bytes: u64,
    relationship_types: HashMap<String, u32>,
    has_keys: bool,
    /// The most trusted key of each CI that is within no other, by type and then by the position of that key's set.
    /// Keys of the first set are not needed, so its list stays empty.
    best_keys: BTreeMap<String, BTreeMap<usize, Vec<Box<str>>>>,
    strays: u64,
}

/// One row's changes: a small bulk in which each CI has its own ref, and relationships join only those refs.
struct Row<'a> {
    mark: Mark,
    changes: &'a Bulk,
    checked: Checked,
    types: &'a CiTypes,
    names: Vec<Option<CiName>>,
}

/// The `ref` that stands for a packer's name in the bulks that are sent.
pub fn made_up_ref(name: CiName) -> String {
    format!("#{}", name.0)
}

fn set_keys(keys: &[Key]) -> impl Iterator<Item = SetKey> {
    keys.iter().map(|key| SetKey { hash: xxh3_64(key.text.as_bytes()), higher: key.higher })
}

fn fingerprint<'a>(tag: u8, number: u64, keys: impl IntoIterator<Item = &'a Key>) -> u128 {
    let mut hasher = Xxh3Default::new();
    hasher.update(&[tag]);
    hasher.update(&number.to_le_bytes());
    for key in keys {
        hasher.update(key.text.as_bytes());
        hasher.update(&[0]);
    }
    hasher.digest128()
}

impl Row<'_> {
    /// The item within which the item at `place` is identified, if there is exactly one.
    fn related(&self, place: usize) -> Option<usize> {
        let Naming::Keys { within, .. } = &self.checked.cis[place] else { return None };
        let mut ends = within.iter().map(|way| self.checked.relationships[*way].to);
        match ends.next() {
            Some(first @ End::Item(item)) if ends.all(|end| end == first) => Some(item),
            _ => None,
        }
    }
}

impl Cache {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            packer: Packer::default(),
            spill: Spill::new(folder),
            ids: Vec::new(),
            bytes: 0,
            relationship_types: HashMap::new(),
            has_keys: false,
            best_keys: BTreeMap::new(),
            strays: 0,
        }
    }

    /// Adds a row's changes. Bad items are kept like the rest, since it is DataIn that logs them.
    pub fn add(&mut self, mark: Mark, changes: &Bulk, types: &CiTypes) -> Result<()> {
        let checked = check(changes, types, Unreadable::default());
        let mut row = Row { mark, changes, checked, types, names: vec![None; changes.cis.len()] };
        for (place, ci) in changes.cis.iter().enumerate() {
            let name = self.name(&mut row, place);
            let rules = ci.kind.as_ref().and_then(|kind| types.get(kind));
            let payload = match row.checked.cis[place] {
                Naming::Id(Some(_)) | Naming::Keys { .. } if ci.action == ChangeAction::Reference => {
                    self.add_reference(&mut row, place)?;
                    continue;
                }
                Naming::Keys { .. } if ci.action == ChangeAction::Create => {
                    let attributes = without_blanks(&ci.attributes, rules).into_owned();
                    CiChange { kind: ci.kind.clone(), attributes, ..CiChange::default() }
                }
                _ => CiChange { handle: None, row: None, ..ci.clone() },
            };
            self.keep(Subject::Ci(name), ci.action, mark.of_ci(ci.handle.as_deref()), &payload)?;
        }
        for (place, link) in changes.relationships.iter().enumerate() {
            let (End::Item(from), End::Item(to)) =
                (row.checked.relationships[place].from, row.checked.relationships[place].to)
            else {
                bail!("an end of the relationship `{}` is none of its row's CIs", link.kind);
            };
            let attributes = match link.action {
                ChangeAction::Create => without_blanks(&link.attributes, None).into_owned(),
                _ => link.attributes.clone(),
            };
            let (action, kind) = (link.action, link.kind.clone());
            let payload = RelationshipChange { action, kind, attributes, ..RelationshipChange::default() };
            let ends = [from, to].map(|place| LinkEnd {
                name: self.name(&mut row, place),
                by_reference: changes.cis[place].action == ChangeAction::Reference,
            });
            self.keep_link(ends, mark, &payload)?;
        }
        Ok(())
    }

    fn keep(
        &mut self,
        subject: Subject,
        action: ChangeAction,
        mark: Mark,
        payload: &impl Serialize,
    ) -> Result<ChangeId> {
        let mut record = Vec::with_capacity(128);
        mark.write(&mut record);
        serde_json::to_writer(&mut record, payload)?;
        let size = self.packer.size();
        let change = self.packer.add(subject, action, record.len() as u32);
        self.bytes += if self.packer.size() > size { record.len() as u64 } else { 0 };
        self.spill.add(change, xxh3_64(&record[Mark::BYTES..]), &record)?;
        Ok(change)
    }

    fn keep_link(&mut self, ends: [LinkEnd; 2], mark: Mark, payload: &RelationshipChange) -> Result<ChangeId> {
        let next = self.relationship_types.len() as u32;
        let known = self.relationship_types.get(&payload.kind).copied();
        let kind = known.unwrap_or_else(|| *self.relationship_types.entry(payload.kind.clone()).or_insert(next));
        self.keep(Subject::Relationship { kind, ends }, payload.action, mark, payload)
    }

    /// A name that nothing else has, so that each bad item gets its own error and joins no groups.
    fn stray(&mut self) -> CiName {
        self.strays += 1;
        self.packer.name(fingerprint(b's', self.strays, [])).0
    }

    fn name_of_id(&mut self, id: CiNumber) -> CiName {
        let (name, is_new) = self.packer.name(fingerprint(b'i', id.unsigned_abs(), []));
        self.ids.extend(is_new.then_some(id));
        name
    }

    fn name(&mut self, row: &mut Row<'_>, place: usize) -> CiName {
        if let Some(name) = row.names[place] {
            return name;
        }
        let within = row.related(place).map(|related| self.name(row, related));
        let name = match &row.checked.cis[place] {
            Naming::Id(Some(id)) => self.name_of_id(*id),
            Naming::Keys { keys, depth, within: ways } if within.is_some() || ways.is_empty() => {
                let scope = within.map_or(0, |within| u64::from(within.0) + 1);
                let (name, is_new) = self.packer.name(fingerprint(b'k', scope, keys));
                if is_new {
                    self.packer.describe(name, *depth as u8, within, set_keys(keys));
                    self.has_keys = true;
                    if let (None, Some(kind), Some(best)) = (within, &row.changes.cis[place].kind, keys.first()) {
                        let of_set = self.best_keys.entry(kind.clone()).or_default().entry(best.set).or_default();
                        of_set.extend((best.set > 0).then(|| best.text.as_str().into()));
                    }
                }
                name
            }
            _ => self.stray(),
        };
        *row.names[place].insert(name)
    }

    /// Adds a reference to an item's CI, escorted by references to the CIs within which that is identified.
    fn add_reference(&mut self, row: &mut Row<'_>, place: usize) -> Result<CiName> {
        let name = self.name(row, place);
        let ci = &row.changes.cis[place];
        let rules = ci.kind.as_ref().and_then(|kind| row.types.get(kind)).filter(|_| ci.id.is_none());
        let identifying = ci.attributes.iter().filter(|(name, _)| rules.is_some_and(|rules| rules.identifies_by(name)));
        let payload = CiChange {
            action: ChangeAction::Reference,
            id: ci.id.clone(),
            kind: ci.kind.clone(),
            attributes: identifying.map(|(name, value)| (name.clone(), value.clone())).collect(),
            ..CiChange::default()
        };
        self.keep(Subject::Ci(name), ChangeAction::Reference, row.mark.of_ci(ci.handle.as_deref()), &payload)?;
        let Some(related) = row.related(place) else { return Ok(name) };
        let related = self.add_reference(row, related)?;
        let within = rules.and_then(|rules| rules.within.as_ref());
        let kind = within.map(|within| within.relationship.clone()).unwrap_or_default();
        let escort = RelationshipChange { action: ChangeAction::Reference, kind, ..RelationshipChange::default() };
        let ends = [name, related].map(|name| LinkEnd { name, by_reference: true });
        let escort = self.keep_link(ends, row.mark, &escort)?;
        self.packer.escort(name, escort);
        Ok(name)
    }

    /// Adds the stored CIs that one change finds by a less trusted set, and that another may rename by a more trusted
    /// one. Only their stored keys show that the two changes belong in one bulk.
    pub async fn name_holders(&mut self, graph: &Graph) -> Result<()> {
        for by_set in std::mem::take(&mut self.best_keys).into_values() {
            for keys in by_set.values().skip(1).flat_map(|keys| keys.chunks(IDS_PER_READ)) {
                let probes = Vec::from_iter(keys.iter().map(|key| (EVERYWHERE, &**key, 0)));
                graph.holders(&probes).await?.into_iter().for_each(|id| _ = self.name_of_id(id));
            }
        }
        Ok(())
    }

    /// Tells the packer the stored keys of the CIs that were named by ID, so that changes which name them by their
    /// attributes share their bulk.
    pub async fn describe_ids(&mut self, graph: &Graph, types: &CiTypes) -> Result<()> {
        let mut done = 0;
        while self.has_keys && done < self.ids.len() {
            let ids = Vec::from_iter(self.ids[done..].iter().take(IDS_PER_READ).copied());
            done += ids.len();
            let (cis, scopes) = graph.identities(&ids, types).await?;
            let scopes: HashMap<CiNumber, CiNumber> = scopes.into_iter().collect();
            for ci in cis {
                let Some(rules) = types.get(&ci.kind) else { continue };
                let (name, within) = (self.name_of_id(ci.id), scopes.get(&ci.id).map(|scope| self.name_of_id(*scope)));
                if within.is_some() == rules.within.is_some() {
                    let depth = rules.ancestors(types).count() as u8;
                    self.packer.describe(name, depth, within, set_keys(&keys(&ci.kind, rules, &ci.attributes)));
                }
            }
        }
        Ok(())
    }
}
