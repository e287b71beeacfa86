//! The kinds of object that a configuration has.

use serde::{Deserialize, Serialize};

/// A top-level table of the file, which is also the first segment of its routes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A single object, whose name is empty.
    Settings,
    Sources,
    Triggers,
    Pipelines,
    Collectors,
    Jobs,
    Gateways,
    CiTypes,
    Notifiers,
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::Settings,
        Self::Sources,
        Self::Triggers,
        Self::Pipelines,
        Self::Collectors,
        Self::Jobs,
        Self::Gateways,
        Self::CiTypes,
        Self::Notifiers,
    ];

    pub fn table(self) -> &'static str {
        match self {
            Self::Settings => "settings",
            Self::Sources => "sources",
            Self::Triggers => "triggers",
            Self::Pipelines => "pipelines",
            Self::Collectors => "collectors",
            Self::Jobs => "jobs",
            Self::Gateways => "gateways",
            Self::CiTypes => "ci_types",
            Self::Notifiers => "notifiers",
        }
    }

    pub fn from_table(table: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.table() == table)
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Settings => "settings",
            Self::Sources => "data source",
            Self::Triggers => "trigger",
            Self::Pipelines => "pipeline",
            Self::Collectors => "collector",
            Self::Jobs => "job",
            Self::Gateways => "gateway",
            Self::CiTypes => "CI type",
            Self::Notifiers => "notifier",
        }
    }

    /// Whether only administrators may edit such objects, which hold secrets or reach beyond Heddle.
    pub fn is_for_administrators(self) -> bool {
        matches!(self, Self::Settings | Self::Sources | Self::Notifiers)
    }

    /// The dotted key of an object, such as `sources.sales`.
    pub fn key(self, name: &str) -> String {
        match self {
            Self::Settings => self.table().to_owned(),
            _ => format!("{}.{name}", self.table()),
        }
    }
}
