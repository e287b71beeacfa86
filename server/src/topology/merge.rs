//! The bulk that makes one CI of two.

use std::collections::BTreeMap;

use anyhow::Result;
use heddle_model::{Attributes, Bulk, ChangeAction, CiChange, CiMerge, Relationship, RelationshipChange};

use crate::store::topology::{Graph, RelationshipFilter, ci_number};

/// Only DataIn's writer may call this, or a relationship that is added meanwhile would go with the deleted CI.
pub async fn bulk_of(graph: &Graph, CiMerge { from, into }: &CiMerge) -> Result<Bulk> {
    let (going, staying) = (attributes(graph, from).await?, attributes(graph, into).await?);
    let item = |action, id: &String| CiChange { action, id: Some(id.clone()), ..CiChange::default() };
    let cis = vec![
        CiChange { attributes: without(going, &staying), ..item(ChangeAction::Update, into) },
        // Unlike the delete, it fails if the CI has gone meanwhile.
        item(ChangeAction::Reference, from),
        item(ChangeAction::Delete, from),
    ];
    let held = relationships(graph, into).await?.into_iter();
    let held = BTreeMap::from_iter(held.map(|link| ((link.from, link.kind, link.to), link.attributes)));
    let moved = |link: Relationship| {
        let was_loop = link.from == link.to;
        let [from, to] = [link.from, link.to].map(|end| if end == *from { into.clone() } else { end });
        let key = (from, link.kind, to);
        let attributes = without(link.attributes, held.get(&key).unwrap_or(&Attributes::new()));
        let (from, kind, to) = key;
        (was_loop || from != to).then(|| RelationshipChange { from, kind, to, attributes, ..Default::default() })
    };
    let relationships = relationships(graph, from).await?.into_iter().filter_map(moved).collect();
    Ok(Bulk { cis, relationships, strict: true })
}

fn without(mut given: Attributes, held: &Attributes) -> Attributes {
    given.retain(|name, _| !held.contains_key(name));
    given
}

async fn attributes(graph: &Graph, id: &str) -> Result<Attributes> {
    Ok(graph.ci(ci_number(id).unwrap_or_default()).await?.map(|ci| ci.attributes).unwrap_or_default())
}

async fn relationships(graph: &Graph, id: &str) -> Result<Vec<Relationship>> {
    let end = Some(ci_number(id).unwrap_or_default());
    let mut all = graph.relationships(&RelationshipFilter { from: end, ..Default::default() }, 0, u64::MAX).await?;
    let inward = graph.relationships(&RelationshipFilter { to: end, ..Default::default() }, 0, u64::MAX).await?;
    all.extend(inward.into_iter().filter(|link| link.from != id));
    Ok(all)
}
