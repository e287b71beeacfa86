//! The only place where a name becomes SQL. Values never do: they are bound.

use crate::params::Bindings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    Sqlite,
    Postgres,
    /// Also MariaDB.
    Mysql,
}

impl Dialect {
    /// A table's name, which on a server may be `schema.table`.
    pub fn table(self, name: &str) -> String {
        match name.split_once('.').filter(|_| self != Self::Sqlite) {
            Some((schema, table)) => format!("{}.{}", self.quoted(schema), self.quoted(table)),
            None => self.quoted(name),
        }
    }

    pub fn select_all(self, table: &str) -> String {
        format!("SELECT * FROM {}", self.table(table))
    }

    /// The text of an instant in UTC as a column takes it. MySQL's hold no offset.
    pub fn instant(self, text: &str) -> &str {
        text.strip_suffix("+00:00").filter(|_| self == Self::Mysql).unwrap_or(text)
    }

    /// A name in a query.
    pub fn quoted(self, name: &str) -> String {
        if self == Self::Mysql { format!("`{}`", name.replace('`', "``")) } else { quoted(name) }
    }
}

/// A name in a load. MySQL reads it so only there: a query runs in the server's own mode, where this may be a string.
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
    /// Has the server refuse side effects. SQLite always does.
    pub read_only: bool,
    /// The query that `sql` is wrapped around. Only that one tells MySQL's client the table of each column.
    pub inner: Option<String>,
}

impl Query {
    pub fn read_only(sql: impl Into<String>, bindings: Bindings) -> Self {
        Self { sql: sql.into(), bindings, read_only: true, inner: None }
    }

    /// The table, if the query is [`Dialect::select_all`] or is wrapped around that, as for an origin that names a table.
    pub fn table(&self, dialect: Dialect) -> Option<String> {
        let sql = self.inner.as_ref().unwrap_or(&self.sql);
        let mark = if dialect == Dialect::Mysql { "`" } else { "\"" };
        let name = sql.strip_prefix("SELECT * FROM ")?.strip_prefix(mark)?.strip_suffix(mark)?;
        let table = name.replacen(&format!("{mark}.{mark}"), ".", 1).replace(&mark.repeat(2), mark);
        (dialect.select_all(&table) == *sql).then_some(table)
    }
}
