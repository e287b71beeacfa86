//! How one kind of database spells things. It is the only place where a name becomes SQL. Values never do: they are
//! bound, and a statement has `:name` for each.

use crate::merge::MergeSyntax;
use heddle_connector::{Bindings, Param};
use heddle_model::{Column, ColumnType};
use heddle_rows::{Capacity, ColumnSchema, Field, Index, SqlType, TableSchema};

pub struct Dialect {
    pub name: &'static str,
    pub syntax: Syntax,
    /// A change of a table's shape can be rolled back.
    pub has_transactional_ddl: bool,
    pub types: Types,
    pub catalog: Catalog,
    pub ddl: Ddl,
    pub merge: MergeSyntax,
    pub metadata: MetadataSql,
    pub browse: BrowseSql,
}

#[derive(Clone, Copy)]
pub struct Syntax {
    /// What goes around a name in a query.
    pub name_quote: char,
    /// A table's name may be `schema.table`.
    pub has_schemas: bool,
    pub has_backticks: bool,
    pub has_backslash_escapes: bool,
    pub has_dollar_quotes: bool,
    /// `#` starts a comment, and `--` does so only before a space.
    pub has_hash_comments: bool,
    pub has_nested_comments: bool,
    /// An index serves `(a, b) > (1, 2)`.
    pub compares_rows: bool,
    /// An aggregate of an integer in which each row has set the bit `{bit}`.
    pub bit_set: Option<&'static str>,
}

impl Syntax {
    pub const STANDARD: Self = Self {
        name_quote: '"',
        has_schemas: true,
        has_backticks: false,
        has_backslash_escapes: false,
        has_dollar_quotes: true,
        has_hash_comments: false,
        has_nested_comments: true,
        compares_rows: true,
        bit_set: None,
    };
}

pub struct Types {
    /// The column that Heddle makes for a field whose values have this type.
    pub new_column: fn(&Field, ColumnType) -> TableColumn,
    /// Why a column cannot have a name, as the rest of a sentence about that column.
    pub name_problem: fn(&str) -> Option<&'static str>,
    /// The type of a column, by its native type and the note in [`Catalog::columns`].
    pub of_column: fn(&str, &str) -> SqlType,
    /// The copy of another table's column, without its NOT NULL and its default. The number is its
    /// [`key_width`](TableSchema::key_width).
    pub copied_column: fn(&ColumnSchema, usize) -> TableColumn,
    /// What follows `DEFAULT` for a column of this type that gets the present time.
    pub now: fn(&TableColumn) -> String,
    /// The text of an instant in UTC as a column takes it.
    pub instant: fn(&str) -> &str,
    /// `:time` as an instant.
    pub bound_instant: &'static str,
    /// Dates and times are stored as text, and so may stay as they are written.
    pub keeps_spelling: bool,
    /// A boolean column holds other small numbers too.
    pub has_numeric_booleans: bool,
    /// Bound text gets the type that its place needs.
    pub infers_bound_types: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableColumn {
    pub name: String,
    /// Its type in the database's words.
    pub declaration: String,
    /// Nothing for a column that takes each value as it is.
    pub kind: Option<ColumnType>,
    pub capacity: Capacity,
    /// It cannot hold NULL, and the database may store something else in its place instead of refusing it.
    pub replaces_null: bool,
    /// The table computes its values from those of other columns.
    pub is_generated: bool,
    /// It has a default or is an identity, and so may take its values from a sequence.
    pub has_default: bool,
    /// Where only the server can tell: a condition on the text `value` that holds if the column would round or cut it.
    pub loss_check: Option<String>,
    /// The rest is set only for a column that Heddle declares as the copy of another. This is its type with all that
    /// `declaration` leaves out.
    pub full_type: Option<String>,
    pub is_required: bool,
    /// What follows `DEFAULT`.
    pub default: Option<String>,
    /// The database numbers the rows that come without a value.
    pub is_counter: bool,
}

impl TableColumn {
    pub fn definition(&self) -> String {
        let required = if self.is_required { " NOT NULL" } else { "" };
        let default = self.default.as_ref().map(|value| format!(" DEFAULT {value}")).unwrap_or_default();
        format!("{} {}{required}{default}", quoted(&self.name), self.type_sql())
    }

    pub fn type_sql(&self) -> &str {
        self.full_type.as_deref().unwrap_or(&self.declaration)
    }

    /// What follows the name in `CREATE TABLE`.
    pub fn definitions(columns: &[Self]) -> String {
        format!("({})", joined(columns.iter().map(Self::definition), ", "))
    }
}

/// Queries about the database itself. Those about a table get the bindings of [`Dialect::names`].
pub struct Catalog {
    /// Says what answered.
    pub greeting: &'static str,
    /// A row if the table is there, with what changes when it is made anew. A second value says that this login can
    /// write no positions.
    pub table: &'static str,
    /// Each schema, and 1 for the connection's own.
    pub schemas: &'static str,
    /// Each table and view of `:schema`: its name, 1 for a view, the table whose partition it is, its rows and its
    /// bytes if they are known, 1 if those bytes are exact, why it cannot be read, what it has that no copy gets
    /// (with `; ` between), 1 if its comment has [`COPY_MARK`](crate::COPY_MARK), and what changes when it or a
    /// column is made anew.
    pub tables: &'static str,
    /// In the next three, `{tables}` stands for one of these conditions: on a table, or on all of `:schema`.
    pub one_table: &'static str,
    pub one_schema: &'static str,
    /// Each column's table, name and native type, 1 if it may be NULL, a note on its type, its default, and whether it
    /// is a `counter`, `generated` or `unsure`.
    pub columns: &'static str,
    /// Each column of each index: the table, the index, the column, and 1 each for unique, primary and plain.
    pub indexes: &'static str,
    /// Each column of each foreign key: the table, the key, the column; the parent's schema, table and column; the
    /// actions on delete and on update; and 1 if it is known to hold.
    pub foreign_keys: &'static str,
    /// The last value that the rising counter of `:column` has given, if this login may see it, and the counter's name.
    pub counter: &'static str,
    /// A name in the connection's own schema is shown with that schema.
    pub qualifies_names: bool,
    /// Tells a running server from every other, and its database if a query cannot reach the others.
    pub scope_id: Option<&'static str>,
    /// The table's true name, and a row for each column of each unique index, the primary key's first: the index, the
    /// column, and 1 if that cannot be NULL.
    pub keys: &'static str,
    /// Tells a running server's database from every other.
    pub server_id: Option<&'static str>,
    /// Each open transaction's ID, 1 if it has written, and its age in milliseconds.
    pub transactions: Option<&'static str>,
}

/// Statements that change a database's shape. They take names as they are written, and run as a task's would.
pub struct Ddl {
    pub create_schema: Option<&'static str>,
    /// Makes an empty table that takes these columns of another as that does.
    pub create_stage: fn(stage: &str, table: &str, columns: &[&str]) -> String,
    /// Gives a table a new name in the same schema.
    pub rename: fn(from: &str, to: &str) -> String,
    pub create_index: fn(table: &str, &TableSchema, &Index) -> String,
    pub drop_index: fn(table: &str, name: &str) -> String,
    /// Adds a foreign key without a look at the rows. Nothing if only a table's definition can have one.
    pub add_foreign_key: Option<fn(table: &str, definition: &str) -> String>,
    /// Has the database confirm that a foreign key holds, if it keeps track of that.
    pub validate: Option<fn(table: &str, name: &str) -> String>,
    /// Moves a counter past a value, and never back. Nothing where that would lock the table.
    pub advance_counter: Option<fn(name: &str, past: i64) -> String>,
    /// Only a primary key of one column can number its rows.
    pub counts_only_keys: bool,
}

/// Parts of the statements on Heddle's metadata tables.
pub struct MetadataSql {
    /// The `identifier` of a table's record, and of its positions, from the bindings of [`Dialect::names`].
    pub record_id: &'static str,
    pub position_id: &'static str,
    /// What comes before and after the table and the values in a statement that adds a record or replaces it.
    pub upsert_record: [&'static str; 2],
    /// A condition on a record: its table is still there.
    pub record_has_table: &'static str,
}

/// How the rows of a table are searched and sorted for a user.
pub struct BrowseSql {
    /// A condition: the text of the column with this quoted name matches `:search`.
    pub matches: fn(&str, ColumnType) -> String,
    /// `:search` is a glob, and not a regular expression.
    pub takes_globs: bool,
    /// What follows `ORDER BY` for one of the columns and a direction. NULLs come last, and equal rows keep their order
    /// from page to page.
    pub order_by: fn(&[Column], &Column, &str) -> String,
}

impl Dialect {
    /// The schema, if the name has one, and the table.
    pub fn split<'a>(&self, table: &'a str) -> (Option<&'a str>, &'a str) {
        let parts = table.split_once('.').filter(|_| self.syntax.has_schemas);
        parts.map_or((None, table), |(schema, name)| (Some(schema), name))
    }

    pub fn table(&self, name: &str) -> String {
        let (schema, name) = self.split(name);
        joined(schema.into_iter().chain([name]).map(|part| self.quoted(part)), ".")
    }

    /// Binds a table's name as it is written (`table`), as SQL (`quoted`), and in its parts (`schema`, `name`).
    pub fn names(&self, table: &str) -> Bindings {
        let (schema, name) = self.split(table);
        let schema = schema.map_or(Param::Null, |schema| Param::Text(schema.to_owned()));
        let names = Bindings::default().with_text("table", table).with_text("quoted", &self.table(table));
        names.with("schema", schema).with_text("name", name)
    }

    pub fn select_all(&self, table: &str) -> String {
        format!("SELECT * FROM {}", self.table(table))
    }

    /// Names in a query, with commas between them.
    pub fn list(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        joined(names.into_iter().map(|name| self.quoted(name.as_ref())), ", ")
    }

    /// A foreign key as a table's definition has it.
    pub fn foreign_key(&self, key: &heddle_model::ForeignKey) -> String {
        let action = |event: &str, action: &str| match action {
            "CASCADE" | "SET NULL" | "RESTRICT" => format!(" ON {event} {action}"),
            _ => String::new(),
        };
        let (own, parent, theirs) = (self.list(&key.columns), self.table(&key.parent), self.list(&key.parent_columns));
        let actions = action("DELETE", &key.on_delete) + &action("UPDATE", &key.on_update);
        format!("FOREIGN KEY ({own}) REFERENCES {parent} ({theirs}){actions}")
    }

    /// A name in a query.
    pub fn quoted(&self, name: &str) -> String {
        let mark = self.syntax.name_quote.to_string();
        format!("{mark}{}{mark}", name.replace(&mark, &mark.repeat(2)))
    }
}

/// A name in a load, where MySQL runs with `ANSI_QUOTES`. Queries need [`Dialect::quoted`].
pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn quoted_list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    joined(names.into_iter().map(quoted), ", ")
}

pub fn joined(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    parts.into_iter().collect::<Vec<_>>().join(separator)
}
