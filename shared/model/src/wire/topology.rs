//! The topology graph, the bulks that change it, and the Reconciliation Log.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use crate::config::is_default;
use crate::{CiType, RunId, Time};

pub type BulkId = i64;
pub type Attributes = BTreeMap<String, Attribute>;

/// Any JSON value, kept as it was written so that no digit is lost.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Attribute(pub Box<RawValue>);

impl Attribute {
    pub fn json(&self) -> &str {
        self.0.get()
    }

    pub fn is_null(&self) -> bool {
        self.json() == "null"
    }

    /// What identification compares, so `42` equals `"42"`. `None` for null and for empty text, which match nothing.
    pub fn text(&self) -> Option<Cow<'_, str>> {
        let json = self.json();
        let text = match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(escaped) if escaped.contains('\\') => serde_json::from_str(json).map_or(escaped.into(), Cow::Owned),
            Some(plain) => plain.into(),
            None => json.into(),
        };
        (!self.is_null() && !text.trim().is_empty()).then_some(text)
    }
}

impl PartialEq for Attribute {
    fn eq(&self, other: &Self) -> bool {
        self.json() == other.json()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Ci {
    pub id: String,
    #[serde(rename = "type")]
    pub kind: String,
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub attributes: Attributes,
}

/// What people call a CI: its `name`, or else the first value that identifies it.
pub fn ci_label<'a>(attributes: &'a Attributes, rules: Option<&CiType>) -> Option<Cow<'a, str>> {
    let identifying = rules.into_iter().flat_map(|rules| rules.identify_by.iter().flatten()).map(String::as_str);
    std::iter::once("name").chain(identifying).find_map(|name| attributes.get(name)?.text())
}

/// Its type and its ends identify it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Relationship {
    #[serde(rename = "type")]
    pub kind: String,
    pub from: String,
    pub to: String,
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub attributes: Attributes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Neighbor {
    pub relationship: Relationship,
    /// The CI at its other end.
    pub ci: Ci,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TopologyCounts {
    /// By type.
    pub cis: BTreeMap<String, u64>,
    pub relationships: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ChangeAction {
    #[default]
    Create,
    Update,
    Delete,
    /// Identifies without writing.
    Reference,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Bulk {
    pub cis: Vec<CiChange>,
    pub relationships: Vec<RelationshipChange>,
    /// One bad item fails the whole bulk.
    #[serde(skip_serializing_if = "is_default")]
    pub strict: bool,
}

/// Null is another way to leave a key blank.
fn or_blank<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

impl Bulk {
    pub fn size(&self) -> usize {
        self.cis.len() + self.relationships.len()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct CiChange {
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_blank")]
    pub action: ChangeAction,
    /// Names the CI within its bulk.
    #[serde(rename = "ref", skip_serializing_if = "is_default")]
    pub handle: Option<String>,
    /// A stored CI. Not for a create.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: Option<String>,
    /// Null leaves a stored value alone in a create, and removes it in an update.
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "or_blank")]
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub attributes: Attributes,
    /// The sender's own number for where this came from, which its error repeats.
    #[serde(skip_serializing_if = "is_default")]
    pub row: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub origin: Option<ItemOrigin>,
}

/// Where an item came from, which its error repeats.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ItemOrigin {
    #[serde(skip_serializing_if = "is_default")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub line: Option<u32>,
    /// What the enrichment's configuration calls the CI. The item's own `ref` is then a generated one.
    #[serde(rename = "ref", skip_serializing_if = "is_default")]
    pub handle: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct RelationshipChange {
    #[serde(skip_serializing_if = "is_default", deserialize_with = "or_blank")]
    pub action: ChangeAction,
    #[serde(rename = "type")]
    pub kind: String,
    /// A `ref` or an ID.
    pub from: String,
    /// A `ref` or an ID.
    pub to: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "or_blank")]
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub attributes: Attributes,
    #[serde(skip_serializing_if = "is_default")]
    pub row: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub origin: Option<ItemOrigin>,
}

/// Makes one CI of two.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct CiMerge {
    /// The ID of the CI that goes.
    pub from: String,
    /// The ID of the CI that stays.
    pub into: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum BulkStatus {
    #[default]
    Queued,
    Applying,
    /// But for the items that have an error.
    Applied,
    /// Nothing of it was applied.
    Failed,
}

impl BulkStatus {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Applied | Self::Failed)
    }
}

/// An entry of the Reconciliation Log.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct BulkReport {
    #[cfg_attr(feature = "openapi", schema(value_type = i64))]
    pub id: BulkId,
    pub status: BulkStatus,
    /// CIs and relationships together.
    pub size: u64,
    pub strict: bool,
    /// Null for a bulk that no run sent.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<i64>))]
    pub run: Option<RunId>,
    /// The pipeline that sent it.
    pub element: Option<String>,
    /// Who asked, for the merge or the deletion of a single CI.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<String>,
    /// The merge that it carries out. Its items are worked out when its turn comes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub merge: Option<CiMerge>,
    pub received_at: Time,
    pub ended_at: Option<Time>,
    /// How long the writer spent on it.
    pub seconds: Option<f64>,
    pub counts: BulkCounts,
    pub warnings: Vec<String>,
    pub error_count: u64,
    /// Only the first few in a list, with `brief`, and once the log has dropped the bulk's details.
    pub errors: Vec<ItemError>,
    /// The ID of each `ref`. Empty where `errors` is cut short, and for an enrichment's bulks.
    pub ids: BTreeMap<String, String>,
}

/// What became of a bulk's items, in the order of the phases. But for the last, these add up to its size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct BulkCounts {
    pub cis_created: u64,
    /// Creates that matched a CI.
    pub cis_merged: u64,
    pub cis_updated: u64,
    pub cis_deleted: u64,
    pub relationships_created: u64,
    /// Creates of a relationship that was there.
    pub relationships_merged: u64,
    pub relationships_updated: u64,
    pub relationships_deleted: u64,
    /// Items that only identified a CI.
    pub references: u64,
    /// Deletes of what was not there.
    pub already_gone: u64,
    /// Items with an error; in a failed bulk, all.
    pub failed: u64,
    /// Stored relationships that went with a deleted CI.
    pub relationships_deleted_with_cis: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ItemError {
    #[cfg_attr(feature = "openapi", schema(value_type = i64))]
    pub bulk: BulkId,
    /// Its place in the bulk, such as `cis[0]`. Null for a whole group.
    pub item: Option<String>,
    #[serde(rename = "ref")]
    pub handle: Option<String>,
    /// The row of the enrichment's origin that gave it.
    pub row: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub line: Option<u32>,
    pub reason: ItemFault,
    /// The IDs of the first few CIs that an ambiguous item matches.
    #[serde(default, skip_serializing_if = "is_default")]
    pub matches: Vec<String>,
    /// Names the item.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ItemFault {
    Malformed,
    TooLarge,
    CreateWithId,
    UnknownType,
    MissingIdentification,
    Ambiguous,
    NotFound,
    /// Its `ref` or its `id` names another CI than it describes.
    Conflict,
    DanglingEnd,
    GroupTooLarge,
}

/// DataIn's queue as it is now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct BulkQueue {
    /// With the one that is being applied.
    pub bulks: u64,
    pub changes: u64,
    pub bytes: u64,
    pub max_bulks: u64,
    pub max_bytes: u64,
    #[cfg_attr(feature = "openapi", schema(value_type = Option<i64>))]
    pub applying: Option<BulkId>,
    /// The latest bulk that was accepted.
    #[cfg_attr(feature = "openapi", schema(value_type = i64))]
    pub last_received: BulkId,
    /// Every bulk up to this one has ended.
    #[cfg_attr(feature = "openapi", schema(value_type = i64))]
    pub last_ended: BulkId,
    /// Why the writer cannot go on. It tries again each second.
    pub error: Option<String>,
}

/// What a run, or one of its elements, has sent to DataIn. `sent` less `applied` and `failed` is still queued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ChangeTotals {
    pub bulks: u64,
    pub sent: u64,
    pub applied: u64,
    pub failed: u64,
}

impl std::iter::Sum for ChangeTotals {
    fn sum<I: Iterator<Item = Self>>(totals: I) -> Self {
        totals.fold(Self::default(), |all, one| Self {
            bulks: all.bulks + one.bulks,
            sent: all.sent + one.sent,
            applied: all.applied + one.applied,
            failed: all.failed + one.failed,
        })
    }
}
