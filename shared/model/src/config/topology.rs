//! The types of CI, and how two CIs are known to be the same.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Pipeline, Settings, is_default};
use crate::connectors::topology;

/// The built-in source that holds the graph of CIs.
pub const TOPOLOGY: &str = "topology";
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

    /// `serial`, else `name` and `domain`, within its host by `runs_on`
    pub fn in_words(&self) -> String {
        let sets = Vec::from_iter(self.identify_by.iter().map(|set| format!("`{}`", set.join("` and `"))));
        let within =
            self.within.as_ref().map(|within| format!(", within its {} by `{}`", within.kind, within.relationship));
        sets.join(", else ") + &within.unwrap_or_default()
    }

    /// The types that this one is within, the nearest first. It stops one past `MAX_DEPTH`, so a circle ends too.
    pub fn ancestors<'a>(&'a self, types: &'a CiTypes) -> impl Iterator<Item = &'a str> {
        let above = |within: &&'a Within| types.get(&within.kind)?.within.as_ref();
        std::iter::successors(self.within.as_ref(), above).map(|within| within.kind.as_str()).take(Self::MAX_DEPTH + 1)
    }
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
    pub fn ci_types(&self) -> impl Iterator<Item = String> {
        let (from, to): (topology::Origin, topology::Destination) = (self.from.keys(), self.to.keys());
        let read = from.kind.clone().filter(|_| !from.reads_relationships());
        to.cis.into_iter().filter_map(|ci| ci.kind).chain(read)
    }
}
