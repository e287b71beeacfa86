//! One change of several objects.

use serde::{Deserialize, Serialize};

use crate::Kind;

/// It is made to all of them or to none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct BatchEdit {
    /// `pipelines` or `triggers`.
    pub kind: Kind,
    pub names: Vec<String>,
    pub action: BatchAction,
    /// Where `move` puts them. Blank: into no trigger.
    #[serde(default)]
    pub trigger: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum BatchAction {
    /// For triggers.
    Enable,
    Disable,
    /// For pipelines.
    Move,
    Delete,
}
