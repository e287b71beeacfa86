//! Rebuilds the keys of a type whose identification rules were edited.

use std::collections::HashMap;

use anyhow::Result;
use heddle_model::{CiType, CiTypes};

use super::keys::{keys, prefix};
use super::reconcile::EVERYWHERE;
use crate::store::topology::{Edits, GraphWriter};

const CIS_PER_STEP: i64 = 2_000;

/// Returns whether any type's rules differed. No CI is merged or split: two that now look alike are ambiguous.
pub async fn reindex(writer: &mut GraphWriter, types: &CiTypes) -> Result<bool> {
    let mut is_edited = false;
    for (kind, rules) in types {
        match writer.rules.insert(kind.clone(), rules.clone()) {
            Some(old) if old == *rules => continue,
            Some(_) => rebuild(writer, kind, rules).await?,
            // A new type has no CIs yet.
            None => {}
        }
        is_edited = true;
    }
    Ok(is_edited)
}

async fn rebuild(writer: &mut GraphWriter, kind: &str, rules: &CiType) -> Result<()> {
    writer.delete_keys(&prefix(kind)).await?;
    let mut after = 0;
    loop {
        let cis = writer.cis_of_type(kind, after, CIS_PER_STEP).await?;
        let Some(last) = cis.last() else { return Ok(()) };
        after = last.id;
        let scopes = match rules.within {
            Some(_) => writer.scopes(&cis).await?,
            None => cis.iter().map(|ci| (ci.id, EVERYWHERE)).collect(),
        };
        let keys: HashMap<_, _> = cis.iter().map(|ci| (ci.id, keys(kind, rules, &ci.attributes))).collect();
        let mut edits = Edits::default();
        for (ci, scope) in scopes {
            edits.new_keys.extend(keys[&ci].iter().map(|key| (scope, key.text.as_str(), ci, key.higher)));
        }
        writer.edit(&edits).await?;
    }
}
