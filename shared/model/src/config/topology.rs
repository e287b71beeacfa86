//! The types of CI, how two CIs are known to be the same, and what an enrichment makes of a row.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Origin, Pipeline, Settings, is_default};
use crate::ChangeAction;

/// The built-in source that holds the graph of CIs.
pub const TOPOLOGY: &str = "topology";
/// What an origin's `table` may be there. Blank is the first.
pub const TOPOLOGY_TABLES: [&str; 2] = ["cis", "relationships"];
/// The most CIs and relationships that one bulk may hold together.
pub const MAX_BULK_CHANGES: u32 = 20_000;
/// The key of [`Settings::chunk_size`].
pub const CHUNK_SIZE: &str = "enrichment.model.changes.chunk.size";

pub type CiTypes = BTreeMap<String, CiType>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct CiType {
    /// Alternative sets of attributes, the most trusted first. A conflict in a higher set vetoes a match in a lower.
    pub identify_by: Vec<Vec<String>>,
    /// The related CI within which those attributes are unique. Blank: they are unique among all CIs of the type.
    #[serde(skip_serializing_if = "is_default")]
    pub within: Option<Within>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Within {
    /// The type of the relationship that leads from the CI to the related one.
    pub relationship: String,
    /// The related CI's type.
    #[serde(rename = "type")]
    pub kind: String,
}

impl CiType {
    pub const MAX_SETS: usize = 8;
    /// How many types may stand above one through `within`.
    pub const MAX_DEPTH: usize = 8;

    pub fn identifies_by(&self, attribute: &str) -> bool {
        self.identify_by.iter().flatten().any(|name| name == attribute)
    }

    /// The types that this one is within, the nearest first. It stops one past `MAX_DEPTH`, so a circle ends too.
    pub fn ancestors<'a>(&'a self, types: &'a CiTypes) -> impl Iterator<Item = &'a str> {
        let above = |within: &&'a Within| types.get(&within.kind)?.within.as_ref();
        std::iter::successors(self.within.as_ref(), above).map(|within| within.kind.as_str()).take(Self::MAX_DEPTH + 1)
    }
}

/// One of the CIs that an enrichment makes of each row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct CiTemplate {
    #[serde(skip_serializing_if = "is_default")]
    pub action: ChangeAction,
    /// What the destination's relationships call it.
    #[serde(rename = "ref", skip_serializing_if = "is_default")]
    pub handle: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: Option<String>,
    /// An expression for the ID of a stored CI. Not for a create.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<String>,
    /// Each with its expression.
    #[serde(skip_serializing_if = "is_default")]
    pub attributes: BTreeMap<String, String>,
    /// An expression. A row that does not make it true gives neither this CI nor its relationships.
    #[serde(skip_serializing_if = "is_default")]
    pub when: Option<String>,
}

/// One of the relationships that an enrichment makes of each row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct RelationshipTemplate {
    #[serde(skip_serializing_if = "is_default")]
    pub action: ChangeAction,
    #[serde(rename = "type")]
    pub kind: String,
    /// The `ref` of one of the destination's CIs.
    pub from: String,
    /// The `ref` of one of the destination's CIs.
    pub to: String,
    /// Each with its expression.
    #[serde(skip_serializing_if = "is_default")]
    pub attributes: BTreeMap<String, String>,
    /// An expression. A row that does not make it true does not give this relationship.
    #[serde(skip_serializing_if = "is_default")]
    pub when: Option<String>,
}

impl Settings {
    pub fn chunk_size(&self) -> u32 {
        self.chunk_size.map_or(MAX_BULK_CHANGES, |size| size.get())
    }
}

impl Pipeline {
    /// Whether it reads the topology or writes to it.
    pub fn uses_topology(&self) -> bool {
        self.from.source == TOPOLOGY || self.to.is_topology()
    }

    /// The CI types that it names.
    pub fn ci_types(&self) -> impl Iterator<Item = &str> {
        let read = self.from.kind.as_deref().filter(|_| !self.from.reads_relationships());
        self.to.cis.iter().filter_map(|ci| ci.kind.as_deref()).chain(read)
    }
}

impl Origin {
    /// Of the topology, in the place of its CIs.
    pub fn reads_relationships(&self) -> bool {
        self.table.as_deref() == Some(TOPOLOGY_TABLES[1])
    }
}
