use super::Connector;
use super::groups::sql;
pub use super::groups::sql::{Destination, Lookup, Origin};
use crate::keys::{Keys, keys};

pub static CONNECTOR: Connector = Connector {
    name: "sqlite",
    label: "SQLite",
    about: "The built-in `warehouse` is one too, unless the settings name another source. An origin is always \
        read-only, and its missing file is an error and is not created. See also \
        [values in a query](connectors.md#values-in-a-query) and [write modes](connectors.md#write-modes).",
    source: Source::declared,
    ..sql::CONNECTOR
};

keys! {
    pub struct Source {
        /// The database's file, on the machine that runs the pipeline.
        path: String = key("Database File").required("").expands().placeholder("local.db")
            .hint("On the machine that runs the pipeline: the server, or a collector."),
    }
}
