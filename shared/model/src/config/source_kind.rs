//! The kinds of source, and what validation and the app know of each.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum SourceKind {
    Postgres,
    /// Also MariaDB.
    Mysql,
    Sqlite,
    Http,
    Folder,
    Command,
    Mqtt,
    /// NATS with JetStream.
    Nats,
}

impl SourceKind {
    pub const ALL: [Self; 8] =
        [Self::Postgres, Self::Mysql, Self::Sqlite, Self::Http, Self::Folder, Self::Command, Self::Mqtt, Self::Nats];

    pub fn facts(self) -> &'static Facts {
        match self {
            Self::Postgres => {
                &Facts { name: "postgres", label: "PostgreSQL", schemes: &["postgres://", "postgresql://"], ..SQL }
            }
            Self::Mysql => {
                &Facts { name: "mysql", label: "MySQL or MariaDB", schemes: &["mysql://", "mariadb://"], ..SQL }
            }
            Self::Sqlite => &Facts { name: "sqlite", label: "SQLite", connection_keys: &["path"], ..SQL },
            Self::Http => &Facts {
                name: "http",
                label: "HTTP API",
                schemes: &["https://", "http://"],
                connection_keys: &["url", "headers", "auth", "ca_file"],
                origin_keys: &["path", "rows", "paginate", "cursor", "look_back", "decimal", "date_order", "types"],
                destination_keys: &["method", "path", "body", "batch_size", "results", "columns"],
            },
            Self::Folder => &Facts {
                name: "folder",
                label: "Folder",
                schemes: &[],
                connection_keys: &["path", "shared"],
                origin_keys: &[
                    "file",
                    "tail",
                    "directory",
                    "settle",
                    "allow_empty",
                    "sheet",
                    "format",
                    "rows",
                    "delimiter",
                    "encoding",
                    "null",
                    "header_row",
                    "decimal",
                    "date_order",
                    "types",
                ],
                destination_keys: &["file", "format", "mode", "delimiter", "null", "columns"],
            },
            Self::Command => &Facts {
                name: "command",
                label: "Command",
                schemes: &[],
                connection_keys: &["path"],
                origin_keys: &[
                    "run",
                    "format",
                    "rows",
                    "delimiter",
                    "encoding",
                    "null",
                    "header_row",
                    "decimal",
                    "date_order",
                    "types",
                ],
                destination_keys: &[],
            },
            Self::Mqtt => &Facts {
                name: "mqtt",
                label: "MQTT broker",
                schemes: &["mqtt://", "mqtts://"],
                connection_keys: &["url", "ca_file"],
                origin_keys: &["topic", "consumer", "format", "decimal", "date_order", "types"],
                destination_keys: &[],
            },
            Self::Nats => &Facts {
                name: "nats",
                label: "NATS JetStream",
                schemes: &["nats://", "tls://"],
                connection_keys: &["url", "ca_file"],
                origin_keys: &["stream", "subject", "consumer", "format", "decimal", "date_order", "types"],
                destination_keys: &[],
            },
        }
    }

    pub fn name(self) -> &'static str {
        self.facts().name
    }

    pub fn is_sql(self) -> bool {
        self.facts().origin_keys == SQL.origin_keys
    }

    /// Whether a request to it is spent mostly waiting, so that more threads get more done.
    pub fn is_remote(self) -> bool {
        !self.facts().schemes.is_empty()
    }

    pub fn connection_keys(self) -> &'static [&'static str] {
        self.facts().connection_keys
    }

    pub fn origin_keys(self) -> &'static [&'static str] {
        self.facts().origin_keys
    }

    pub fn destination_keys(self) -> &'static [&'static str] {
        self.facts().destination_keys
    }
}

pub struct Facts {
    /// As `kind` has it.
    pub name: &'static str,
    pub label: &'static str,
    /// With which its `url` may start. None, if it is on the machine that runs the pipeline.
    pub schemes: &'static [&'static str],
    /// The limits apply to every kind.
    pub connection_keys: &'static [&'static str],
    /// Those of `from`, beside `source`.
    pub origin_keys: &'static [&'static str],
    /// Those of `to`. None, if it can only be read.
    pub destination_keys: &'static [&'static str],
}

const SQL: Facts = Facts {
    name: "",
    label: "",
    schemes: &[],
    connection_keys: &["url"],
    origin_keys: &["query", "table", "cursor", "look_back"],
    destination_keys: &["table", "mode", "key", "columns"],
};
