//! Turns what the packer has put together back into a bulk, with each change's repeats merged.

use anyhow::{Context, Result};
use heddle_engine::topology::{ChangeId, CiName, Hub, PackedBulk, Subject};
use heddle_model::{Attributes, Bulk, CiChange, CiTypes, RelationshipChange};
use serde::de::DeserializeOwned;

use super::gather::made_up_ref;
use super::spill::Spill;
use crate::topology::check::{MAX_ATTRIBUTE_BYTES, attribute_bytes};
use crate::topology::wording::{ci_name, figure};

pub struct Assembler {
    pub spill: Spill,
}

impl Assembler {
    pub fn bulk(&self, packed: &PackedBulk) -> Result<Bulk> {
        let mut bulk = Bulk::default();
        for (change, subject) in &packed.changes {
            match subject {
                Subject::Ci(name) => bulk.cis.push(self.ci(*change, *name)?),
                Subject::Relationship { ends, .. } => {
                    let (row, link) = self.merged(*change, |link: &mut RelationshipChange| &mut link.attributes)?;
                    let [from, to] = ends.map(|end| made_up_ref(end.name));
                    bulk.relationships.push(RelationshipChange { from, to, row: Some(row), ..link });
                }
            }
        }
        Ok(bulk)
    }

    /// Such as "the host `db1` (row 7), with 30,000 relationships".
    pub fn hub(&self, packed: &PackedBulk, hub: Hub, types: &CiTypes) -> Result<String> {
        let own = packed.changes.iter().find(|(_, subject)| *subject == Subject::Ci(hub.name));
        let ci = self.ci(own.context("a group lacks its best-connected CI")?.0, hub.name)?;
        let row = ci.row.map(|row| format!(" (row {row})")).unwrap_or_default();
        let plural = if hub.relationships == 1 { "" } else { "s" };
        Ok(format!("the {}{row}, with {} relationship{plural}", ci_name(&ci, types), figure(hub.relationships)))
    }

    fn ci(&self, change: ChangeId, name: CiName) -> Result<CiChange> {
        let (row, ci) = self.merged(change, |ci: &mut CiChange| &mut ci.attributes)?;
        Ok(CiChange { handle: Some(made_up_ref(name)), row: Some(row), ..ci })
    }

    /// The latest repeat with its row, and with each attribute that only earlier ones have.
    fn merged<T: DeserializeOwned>(
        &self,
        change: ChangeId,
        attributes: fn(&mut T) -> &mut Attributes,
    ) -> Result<(u64, T)> {
        let mut repeats = self.spill.payloads(change).map(|record| {
            let record = record?;
            let (row, json) = record.split_first_chunk().context("the cache's file is cut short")?;
            anyhow::Ok((u64::from_le_bytes(*row), serde_json::from_slice::<T>(json)?))
        });
        let (row, mut latest) = repeats.next().context("the cache has lost a change")??;
        for repeat in repeats {
            let merged = attributes(&mut latest);
            // DataIn will refuse it, whatever else there is.
            if attribute_bytes(merged) > MAX_ATTRIBUTE_BYTES {
                break;
            }
            for (name, value) in std::mem::take(attributes(&mut repeat?.1)) {
                merged.entry(name).or_insert(value);
            }
        }
        Ok((row, latest))
    }
}
