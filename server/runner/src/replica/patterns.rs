//! The names and patterns in `tables`.

use heddle_model::{is_pattern, matches_pattern};
use heddle_sql::{CatalogTable, Dialect};

pub(super) struct Pattern<'a> {
    pub written: &'a str,
    schema: &'a str,
    table: &'a str,
    pub excludes: bool,
}

impl<'a> Pattern<'a> {
    /// One without a schema is for the connection's own.
    pub fn new(written: &'a str, dialect: &Dialect, own_schema: &'a str) -> Self {
        let text = written.strip_prefix('!').unwrap_or(written);
        let (schema, table) = match dialect.split(text) {
            (Some(schema), table) => (schema, table),
            (None, table) => (own_schema, table.strip_prefix("main.").unwrap_or(table)),
        };
        Self { written, schema, table, excludes: written.starts_with('!') }
    }

    pub fn has_schema(&self, schema: &str) -> bool {
        matches_pattern(self.schema, schema)
    }

    pub fn matches_name(&self, schema: &str, table: &str) -> bool {
        self.has_schema(schema) && matches_pattern(self.table, table)
    }

    pub fn matches(&self, table: &CatalogTable) -> bool {
        self.matches_name(&table.schema, &table.bare_name)
    }

    /// Whether it is that table's very name.
    pub fn names(&self, table: &CatalogTable) -> bool {
        !is_pattern(self.table) && self.matches(table)
    }
}
