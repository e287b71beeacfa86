use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Positive, RateLimit, is_default};

/// A named connection and its limits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Source {
    pub kind: SourceKind,
    /// For `postgres` and `http`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// The file of a `sqlite` source, the folder of a `folder`, or the working folder of a `command`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// Sent with every request to an `http` source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: BTreeMap<String, String>,
    /// Threads per Trigger execution: how many elements of one run may read this source at once. Blank: 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub threads_per_trigger: Option<Positive>,
    /// Max Threads: a cap over everything that uses this source at once. Blank: no cap.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_threads: Option<Positive>,
    /// Counts every request, retries too. Blank: no limit.
    #[serde(default, skip_serializing_if = "RateLimit::is_blank")]
    pub rate_limit: RateLimit,
}

impl Source {
    pub fn new(kind: SourceKind) -> Self {
        Self {
            kind,
            url: None,
            path: None,
            headers: BTreeMap::new(),
            threads_per_trigger: None,
            max_threads: None,
            rate_limit: RateLimit::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum SourceKind {
    Postgres,
    Sqlite,
    Http,
    Folder,
    Command,
}

impl SourceKind {
    pub const ALL: [Self; 5] = [Self::Postgres, Self::Sqlite, Self::Http, Self::Folder, Self::Command];

    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::Sqlite => "sqlite",
            Self::Http => "http",
            Self::Folder => "folder",
            Self::Command => "command",
        }
    }

    pub fn is_sql(self) -> bool {
        matches!(self, Self::Postgres | Self::Sqlite)
    }

    /// The connection keys that a source of this kind takes. The limits apply to every kind.
    pub fn connection_keys(self) -> &'static [&'static str] {
        match self {
            Self::Postgres => &["url"],
            Self::Http => &["url", "headers"],
            Self::Sqlite | Self::Folder | Self::Command => &["path"],
        }
    }

    /// The keys of `from`, beside `source`, that apply when a pipeline reads a source of this kind.
    pub fn origin_keys(self) -> &'static [&'static str] {
        match self {
            Self::Postgres | Self::Sqlite => &["query", "table"],
            Self::Http => &["path", "rows", "decimal", "date_order", "types"],
            Self::Folder => &[
                "file",
                "format",
                "rows",
                "delimiter",
                "encoding",
                "decimal",
                "date_order",
                "null",
                "header_row",
                "types",
            ],
            Self::Command => &[
                "run",
                "format",
                "rows",
                "delimiter",
                "encoding",
                "decimal",
                "date_order",
                "null",
                "header_row",
                "types",
            ],
        }
    }
}
