use super::{TOPOLOGY, WAREHOUSE};
use crate::connectors::groups::sql;
use crate::keys::{Part, Syntax, Usage, keys};
use crate::{Method, WriteMode};

keys! {
    /// Where rows go.
    pub struct Destination {
        /// A data source, or `topology`. Blank: the warehouse.
        source: Option<String> = key(""),
        /// The columns to write, in order. Blank: all.
        columns: Vec<String> = key("Columns").inserts(Syntax::List).placeholder("All")
            .only_if(|at| at.connector.name != TOPOLOGY, "does not apply to the topology")
            .only_if(|at| !at.usage.has_tables(), "does not apply with `tables`; use `exclude` under a table"),
        /// The column that gets the reply.
        into: Option<String> = key("Into Column").code().hint("Optional. Gets the reply, for later steps.")
            .only_if(|at| at.usage == Usage::Step, "applies to a `write` step only"),
        ..connector_keys = Part::Destination
    }
}

/// The keys that are read whatever the connector. A connector reads its own with [`Destination::keys`].
impl Destination {
    /// Whether it makes its pipeline an enrichment.
    pub fn is_topology(&self) -> bool {
        self.source() == TOPOLOGY
    }

    pub fn source(&self) -> &str {
        self.source.as_deref().unwrap_or(WAREHOUSE)
    }

    pub fn table(&self) -> Option<&str> {
        self.text("table")
    }

    pub fn set_table(&mut self, table: Option<String>) {
        self.set_keys(&sql::Destination { table, ..self.keys() });
    }

    /// A template.
    pub fn file(&self) -> Option<&str> {
        self.text("file")
    }

    /// A template.
    pub fn path(&self) -> Option<&str> {
        self.text("path")
    }

    /// The columns that identify a row.
    pub fn key(&self) -> Vec<String> {
        self.connector_keys.read("key")
    }

    /// As it is set.
    pub fn mode(&self) -> Option<WriteMode> {
        self.connector_keys.read("mode")
    }

    pub fn set_mode(&mut self, mode: WriteMode) {
        self.set_keys(&sql::Destination { mode: Some(mode), ..self.keys() });
    }

    /// The mode of a destination that gets only a part of the origin, as a `write` step's does.
    pub fn incremental_mode(&self) -> WriteMode {
        self.mode().unwrap_or(if self.connector_keys.contains_key("key") {
            WriteMode::Upsert
        } else {
            WriteMode::Append
        })
    }

    /// As it is set.
    pub fn method(&self) -> Option<Method> {
        self.connector_keys.read("method")
    }

    /// Whether it is an API at which a request takes the place of an earlier one for the same thing.
    pub fn overwrites_by_method(&self) -> bool {
        self.method().is_some_and(|method| method != Method::Post)
    }
}
