//! The only place where a name becomes SQL. Values never do: they are bound.

use crate::params::Bindings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    /// A table's name, which in PostgreSQL may be `schema.table`.
    pub fn table(self, name: &str) -> String {
        match (self, name.split_once('.')) {
            (Self::Postgres, Some((schema, table))) => format!("{}.{}", quoted(schema), quoted(table)),
            _ => quoted(name),
        }
    }
}

pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub(crate) fn quoted_list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    joined(names.into_iter().map(quoted), ", ")
}

pub(crate) fn joined(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    parts.into_iter().collect::<Vec<_>>().join(separator)
}

/// One statement that returns rows, with `:name` for each value.
#[derive(Clone, Debug)]
pub(crate) struct Query {
    pub sql: String,
    pub bindings: Bindings,
    /// Has PostgreSQL refuse side effects. SQLite always does.
    pub read_only: bool,
}

impl Query {
    pub fn read_only(sql: impl Into<String>, bindings: Bindings) -> Self {
        Self { sql: sql.into(), bindings, read_only: true }
    }
}
