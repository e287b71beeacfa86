//! The keys of each connector, in one file each. To add a connector, write its file and name it twice below.
//!
//! A file has up to five structs, for the tables in which its keys stand: `Source`, `Origin` (`from`), `Destination`
//! (`to` and `write` steps), `Lookup` and `Task`.

pub mod command;
pub mod folder;
pub mod groups;
pub mod http;
pub mod listener;
pub mod mqtt;
pub mod mysql;
pub mod nats;
pub mod postgres;
pub mod s3;
pub mod sftp;
pub mod sqlite;
pub mod system;
pub mod topology;

use serde::{Deserialize, Serialize};

use crate::keys::{Key, KeyType, Part, Table, Type};
use crate::{Config, Format, SYSTEM, TOPOLOGY};

macro_rules! source_kinds {
    ($($(#[$attribute:meta])* $kind:ident => $module:ident,)*) => {
        /// The connectors that a data source can have.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum SourceKind {
            $($(#[$attribute])* $kind,)*
        }

        impl SourceKind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub fn connector(self) -> &'static Connector {
                match self {
                    $(Self::$kind => &$module::CONNECTOR,)*
                }
            }
        }
    };
}

source_kinds! {
    #[default]
    Postgres => postgres,
    Mysql => mysql,
    Sqlite => sqlite,
    Http => http,
    Folder => folder,
    S3 => s3,
    Sftp => sftp,
    Command => command,
    Mqtt => mqtt,
    Nats => nats,
}

/// They need no data source.
static BUILT_IN: [&Connector; 3] = [&system::CONNECTOR, &listener::CONNECTOR, &topology::CONNECTOR];

impl SourceKind {
    pub fn name(self) -> &'static str {
        self.connector().name
    }

    pub fn is_sql(self) -> bool {
        self.connector().is_sql
    }

    pub fn has_files(self) -> bool {
        self.connector().has_files
    }

    pub fn is_remote(self) -> bool {
        self.connector().is_remote
    }
}

impl KeyType for SourceKind {
    fn kind() -> Type {
        Type::Choice(Self::ALL.iter().map(|kind| (kind.name(), kind.connector().label)).collect())
    }
}

type Declared = fn() -> &'static [Key];

/// What validation, the app and the manual know of a connector.
pub struct Connector {
    /// As `kind` has it.
    pub name: &'static str,
    pub label: &'static str,
    /// Opens the keys on its page in `docs/connectors`.
    pub about: &'static str,
    source: Declared,
    origin: Declared,
    destination: Declared,
    lookup: Declared,
    task: Declared,
    pub is_sql: bool,
    /// Its origins and its destinations are files.
    pub has_files: bool,
    /// A request to it is spent mostly waiting, so that more threads get more done.
    pub is_remote: bool,
    /// Its origin is given the pipeline's `params`.
    pub takes_params: bool,
    /// It can be written row by row, as by a `write` step.
    pub takes_rows: bool,
    /// The kinds of `auth` that it takes.
    pub logins: &'static [&'static str],
    /// The format that an origin has if its `format` is blank.
    implied_format: fn(&Table) -> Option<Format>,
    /// What messages call a connector that is built in.
    pub(crate) noun: Option<&'static str>,
}

/// Stands for that of a source which does not exist.
pub(crate) static UNKNOWN: Connector = BLANK;

/// It has no keys and can do nothing.
const BLANK: Connector = Connector {
    name: "",
    label: "",
    about: "",
    source: || &[],
    origin: || &[],
    destination: || &[],
    lookup: || &[],
    task: || &[],
    is_sql: false,
    has_files: false,
    is_remote: false,
    takes_params: false,
    takes_rows: false,
    logins: &[],
    implied_format: |_| None,
    noun: None,
};

impl Connector {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        SourceKind::ALL.iter().map(|kind| kind.connector()).chain(BUILT_IN)
    }

    pub fn keys(&self, part: Part) -> &'static [Key] {
        match part {
            Part::Source => (self.source)(),
            Part::Origin => (self.origin)(),
            Part::Destination => (self.destination)(),
            Part::Lookup => (self.lookup)(),
            Part::Task => (self.task)(),
        }
    }

    /// Whether it can be an origin, a destination, looked up in, or given a task.
    pub fn has(&self, part: Part) -> bool {
        !self.keys(part).is_empty()
    }
}

impl PartialEq for Connector {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Config {
    /// The connector that the `source` of a `from`, a `to` or a lookup leads to. An origin without one listens.
    pub fn connector(&self, part: Part, source: &str) -> Option<&'static Connector> {
        let built_in = match source {
            "" => Some(&listener::CONNECTOR),
            SYSTEM => Some(&system::CONNECTOR),
            TOPOLOGY => Some(&topology::CONNECTOR),
            _ => None,
        };
        self.source_kind(source).map(SourceKind::connector).or(built_in.filter(|built_in| built_in.has(part)))
    }
}
