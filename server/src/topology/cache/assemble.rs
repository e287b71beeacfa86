//! Turns what the packer has put together back into a bulk, with each change's repeats merged.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use heddle_engine::topology::{ChangeId, CiName, Hub, PackedBulk, Subject};
use heddle_model::{Attributes, Bulk, ChangeAction, CiChange, CiTypes, RelationshipChange};
use serde::de::DeserializeOwned;

use super::gather::made_up_ref;
use super::origins::{Mark, Origins};
use super::spill::Spill;
use crate::topology::check::{MAX_ATTRIBUTE_BYTES, attribute_bytes};
use crate::topology::wording::{ci_name, whereabouts};

pub struct Assembler {
    pub spill: Spill,
    pub origins: Origins,
}

impl Assembler {
    pub fn bulk(&self, packed: &PackedBulk, types: &CiTypes) -> Result<Bulk> {
        let (mut bulk, has_aliases) = (Bulk::default(), BTreeSet::from_iter(packed.aliases.values()));
        let mut alike: BTreeMap<_, Vec<(usize, ChangeId)>> = BTreeMap::new();
        for (change, subject) in &packed.changes {
            match subject {
                Subject::Ci(name) => {
                    let (ci, first) = (self.ci(*change, *name)?, packed.aliases.get(name).unwrap_or(name));
                    if has_aliases.contains(first) && matches!(ci.action, ChangeAction::Create | ChangeAction::Update) {
                        alike.entry((first, ci.action)).or_default().push((bulk.cis.len(), *change));
                    }
                    bulk.cis.push(ci);
                }
                Subject::Relationship { ends, .. } => {
                    let (mark, link) = self.merged(*change, |link: &mut RelationshipChange| &mut link.attributes)?;
                    let [from, to] = ends.map(|end| made_up_ref(end.name));
                    let (row, origin) = (Some(mark.row), self.origins.of(mark));
                    bulk.relationships.push(RelationshipChange { from, to, row, origin, ..link });
                }
            }
        }
        for changes in alike.values().filter(|changes| changes.len() > 1) {
            self.harmonise(&mut bulk.cis, changes, types)?;
        }
        Ok(bulk)
    }

    /// Reconciles changes that name one CI in several ways, such as with and without its serial. Merging each one's
    /// repeats has lost their order, which could let an old value win, or create the CI twice.
    fn harmonise(&self, cis: &mut [CiChange], changes: &[(usize, ChangeId)], types: &CiTypes) -> Result<()> {
        let Some(rules) = changes.iter().find_map(|(at, _)| types.get(cis[*at].kind.as_ref()?)) else { return Ok(()) };
        let identifying = |at: usize| cis[at].attributes.iter().filter(|(name, _)| rules.identifies_by(name));
        let mut agreed = BTreeMap::new();
        let mut values = changes.iter().flat_map(|(at, _)| identifying(*at));
        // Identifying values that disagree may mean several CIs, which is for DataIn to decide.
        if values.any(|(name, value)| *agreed.entry(name).or_insert(value.text()) != value.text()) {
            return Ok(());
        }
        let fullest = changes.iter().map(|(at, _)| *at).max_by_key(|at| identifying(*at).count());

        let mut latest: BTreeMap<String, (u32, usize)> = BTreeMap::new();
        for (at, change) in changes {
            for repeat in self.repeats::<CiChange>(*change) {
                let (sequence, _, ci) = repeat?;
                for name in ci.attributes.into_keys() {
                    latest
                        .entry(name)
                        .and_modify(|known| *known = (sequence, *at).max(*known))
                        .or_insert((sequence, *at));
                }
            }
        }
        for (at, _) in changes {
            let stays =
                |name: &String| rules.identifies_by(name) || latest.get(name).is_some_and(|(_, last)| last == at);
            cis[*at].attributes.retain(|name, _| stays(name));
        }
        fullest.into_iter().for_each(|fullest| cis.swap(changes[0].0, fullest));
        Ok(())
    }

    /// A change's repeats, the latest first, as sequence number, origin and payload.
    fn repeats<T: DeserializeOwned>(&self, change: ChangeId) -> impl Iterator<Item = Result<(u32, Mark, T)>> {
        self.spill.payloads(change).map(|record| {
            let (sequence, record) = record?;
            let (mark, json) = Mark::read(&record).context("the cache's file is cut short")?;
            Ok((sequence, mark, serde_json::from_slice(json)?))
        })
    }

    /// Describes a group's best-connected CI, such as "the host `db1` (row 7), with 30,000 relationships".
    pub fn hub(&self, packed: &PackedBulk, hub: Hub, types: &CiTypes) -> Result<String> {
        let own = packed.changes.iter().find(|(_, subject)| *subject == Subject::Ci(hub.name));
        let ci = self.ci(own.context("a group lacks its best-connected CI")?.0, hub.name)?;
        let row = whereabouts(ci.row, &ci.origin.clone().unwrap_or_default());
        let row = row.map(|place| format!(" ({place})")).unwrap_or_default();
        Ok(format!(
            "the {}{row}, with {}",
            ci_name(&ci, types),
            heddle_model::counted(hub.relationships as u64, "relationship")
        ))
    }

    fn ci(&self, change: ChangeId, name: CiName) -> Result<CiChange> {
        let (mark, ci) = self.merged(change, |ci: &mut CiChange| &mut ci.attributes)?;
        Ok(CiChange { handle: Some(made_up_ref(name)), row: Some(mark.row), origin: self.origins.of(mark), ..ci })
    }

    /// Merges a change's repeats, with later attribute values winning. Also returns the origin of the latest.
    fn merged<T: DeserializeOwned>(
        &self,
        change: ChangeId,
        attributes: fn(&mut T) -> &mut Attributes,
    ) -> Result<(Mark, T)> {
        let mut repeats = self.repeats::<T>(change);
        let (_, mark, mut latest) = repeats.next().context("the cache has lost a change")??;
        for repeat in repeats {
            let merged = attributes(&mut latest);
            // DataIn will refuse the change as too large, so merging more is pointless.
            if attribute_bytes(merged) > MAX_ATTRIBUTE_BYTES {
                break;
            }
            for (name, value) in std::mem::take(attributes(&mut repeat?.2)) {
                merged.entry(name).or_insert(value);
            }
        }
        Ok((mark, latest))
    }
}
