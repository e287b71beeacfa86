//! The keys that all SQL databases have.

use super::{Cursor, Deletes, Existing, OnChange, WriteMode, mode_field};
use crate::Positive;
use crate::check::{Check, MAX_NAME_CHARS};
use crate::connectors::{BLANK, Connector};
use crate::keys::{Context, Entry, Form, Keys, Syntax, Usage, keys};

pub(in crate::connectors) const CONNECTOR: Connector = Connector {
    origin: Origin::declared,
    destination: Destination::declared,
    lookup: Lookup::declared,
    task: Task::declared,
    is_sql: true,
    takes_params: true,
    takes_rows: true,
    ..BLANK
};

pub(in crate::connectors) const URL_HINT: &str = "A password is stored encrypted and never shown again. \
    `${NAME}` reads the server's environment instead. For TLS that checks the server, add `?sslmode=verify-full`, \
    and `&sslrootcert=ca.pem` for a private authority.";

keys! {
    pub struct Origin {
        /// One statement, which runs read-only. It may bind `:scheduled_time`, `:scheduled_date`,
        /// `:last_measurement_time`, `:cursor` and the pipeline's `params`. One of this, `table` and `tables` is required.
        query: Option<String> = key("Query").entry(Entry::Verbatim).lines(8).code().placeholder("select * from orders")
            .hint("It may bind `:scheduled_time`, `:scheduled_date`, `:last_measurement_time` and the parameters below.")
            .shown_if(|at| !has_tables(at)).rule(query_or_table),
        /// In the place of a query: all rows of this table.
        table: Option<String> = key("Table").code().hint("Instead of a query: all rows of this table.")
            .shown_if(|at| !has_tables(at)),
        /// In the place of a query: [all tables](databases.md) that match one of these patterns, and none that starts
        /// with `!`. In a pattern, `*` stands for any text.
        tables: Vec<String> = key("Tables").code().shown_if(has_tables)
            .hint("Names or patterns, such as `public.*, !public.tmp_*`. They are looked up at each run.").rule(patterns),
        cursor: Cursor = group(),
        /// A table that has lost all of its rows empties its copy. Otherwise it fails.
        allow_empty: bool = key("Allow Empty").hint("A table that has lost all of its rows empties its copy. Otherwise it fails.")
            .shown_if(has_tables),
        /// How many rows each part of a large table has. Blank: as many as make about 16 MB.
        part_rows: Option<Positive> = key("Rows in a Part").placeholder("About 16 MB").hint("A larger table is read in parts.")
            .only_if(has_tables, "needs `tables`"),
    }

    pub struct Destination {
        /// It is created if need be. Blank: the pipeline's name; a `write` step must name one.
        table: Option<String> = key("Table").code().adapt(table_field)
            .only_if(|at| !at.usage.has_tables(), "does not apply with `tables`; name a single table's copy under that table")
            .required_if(|at| at.usage == Usage::Step, "").rule(table_name),
        /// Where the copies of `tables` go. It is created if need be. Blank: the connection's own.
        schema: Option<String> = key("Schema").code().placeholder("The connection's own").hint("Created if need be.")
            .only_if(|at| at.usage.has_tables(), "needs `tables`")
            .only_if(|at| at.connector.name != "sqlite", "does not apply to SQLite, which has no schemas")
            .valid(|name| !name.is_empty() && name.len() <= MAX_NAME_CHARS && !name.contains(['.', '\0']), "must be a name without a dot"),
        /// Blank: `replace`; but with a cursor, a streaming origin or several instances, and in a `write` step, `upsert`
        /// if there is a `key` and else `append`.
        mode: Option<WriteMode> = key("Mode")
            .adapt(|at, form| mode_field(at, form, "Automatic: upsert with a key, else append"))
            .only_if(is_dataset, "applies to a dataset only"),
        /// The columns that identify a row, which the modes that write by key require.
        key: Vec<String> = key("Key").inserts(Syntax::List)
            .hint("The columns that identify a row, with commas between them.")
            .only_if(is_dataset, "applies to a dataset only")
            .only_if(|at| !at.usage.has_tables(), "does not apply with `tables`, each of which has its own")
            .useful_if(takes_key, "has no effect when the mode is `replace` or `append`")
            .required_if(|at| at.read::<Destination>().mode.is_some(), " in this mode: the columns that identify a row")
            .rule(key_is_written),
        /// What becomes of the rows that the origin no longer has. Blank: `keep`; but with `tables`, `delete`, unless a
        /// table has a `where` or is appended to.
        deletes: Option<Deletes> = key("Deleted Rows").adapt(deletes_field)
            .only_if(|at| matches!(at.usage, Usage::Destination { is_dataset: true, is_streaming: false, .. }), "applies to a dataset whose origin ends")
            .shown_if(|at| at.usage.has_tables() || at.table.contains_key("key") && takes_key(at)),
        /// What to do when the origin's columns change. Blank: `follow` with `tables`. Otherwise a new column is added,
        /// and one that is dropped or has another type fails the run.
        on_change: Option<OnChange> = key("When Columns Change").adapt(on_change_field),
        /// The copies also get defaults, unique and other indexes, foreign keys and identities.
        constraints: bool = key("Constraints").hint("Also copy defaults, indexes, foreign keys and identities.")
            .only_if(|at| at.usage.has_tables(), "needs `tables`, which may name a single table"),
        /// With `use`, tables that Heddle did not make for this pipeline are written too. Blank: such a table fails.
        existing: Option<Existing> = key("Tables That Are There").blank("Leave them, and fail")
            .hint("Those that Heddle did not make for this pipeline.").only_if(|at| at.usage.has_tables(), "needs `tables`"),
    }

    pub struct Lookup {
        /// SQL, which binds the row's columns and the `params` as `:name`.
        query: String = key("Query").entry(Entry::Verbatim).lines(2).inserts(Syntax::Sql).required("")
            .placeholder("select tier from accounts where id = :account_id"),
    }

    pub struct Task {
        /// Statements with `;` between them, which run as one transaction. They may bind `:scheduled_time`,
        /// `:scheduled_date` and the pipeline's `params`. Either this or `assert` is required.
        sql: Option<String> = key("SQL").alternative("Run SQL").entry(Entry::Verbatim).lines(8).code()
            .placeholder("refresh materialized view daily")
            .hint("Several statements are one transaction. They may bind `:scheduled_date`, `:scheduled_time` and the parameters below.")
            .rule(sql_or_assert),
        /// A query, which fails the task if it returns rows. Those are kept as its failed rows.
        assert: Option<String> = key("Query").alternative("Assert that a query finds nothing").entry(Entry::Verbatim)
            .lines(8).code().placeholder("select * from orders where total < 0")
            .hint("The task fails if this returns rows, and keeps them as its failed rows."),
    }
}

/// Only PostgreSQL counts days so. SQLite would subtract from the year, and MySQL from the date's digits.
fn date_arithmetic(check: &mut Check<'_, '_>) {
    let is_counted = |rest: &str| {
        rest.trim_start()
            .strip_prefix(['-', '+'])
            .is_some_and(|rest| rest.trim_start().starts_with(|c: char| c.is_ascii_digit()))
    };
    let advice = match check.at.connector.name {
        "sqlite" => "date(:scheduled_date, '-1 day')",
        "mysql" => ":scheduled_date - interval 1 day",
        _ => return,
    };
    for key in ["query", "sql", "assert"] {
        let text = check.at.table.get(key).and_then(|text| text.as_str()).unwrap_or_default();
        if text.split(":scheduled_date").skip(1).any(is_counted) {
            check.error_at(
                key,
                format!("adds a number to `:scheduled_date`, which gives no date in this database; write `{advice}`"),
            );
        }
    }
}

fn sql_or_assert(check: &mut Check<'_, '_>) {
    date_arithmetic(check);
    let is_blank = |text: &String| text.trim().is_empty();
    match check.at.read() {
        Task { sql: Some(_), assert: Some(_) } => {
            check.error_at("assert", "cannot stand beside `sql`; keep one of the two")
        }
        Task { assert: Some(query), .. } if is_blank(&query) => check.error_at("assert", "is required"),
        Task { sql, assert } => {
            check.error_if(assert.or(sql).as_ref().is_none_or(is_blank), "is required, unless `assert` is set")
        }
    }
}

fn query_or_table(check: &mut Check<'_, '_>) {
    date_arithmetic(check);
    let Origin { query, table, tables, .. } = check.at.read();
    if !tables.is_empty() {
        if query.is_some() || table.is_some() {
            check.error_at("tables", "cannot stand beside `query` or `table`; keep one of them");
        }
    } else if query.is_some() && table.is_some() {
        check.error_at("table", "cannot stand beside `query`; keep one of the two");
    } else if query.or(table).is_none_or(|text| text.trim().is_empty()) {
        check.error("is required, unless `table` is set");
    }
}

fn has_tables(at: &Context<'_>) -> bool {
    at.table.contains_key("tables")
}

fn patterns(check: &mut Check<'_, '_>) {
    let patterns = check.at.read::<Origin>().tables;
    check.error_if(patterns.iter().any(|one| one.trim_start_matches('!').trim().is_empty()), "has an empty pattern");
    let only_excludes = !patterns.is_empty() && patterns.iter().all(|one| one.starts_with('!'));
    check.error_if(only_excludes, "chooses no table; it needs `*` or a name");
}

fn deletes_field(at: &Context<'_>, form: &mut Form) {
    form.hint = "Those that the origin no longer has. They are found by comparing keys.".into();
    (form.control.blank, form.control.default) =
        if at.usage.has_tables() { (Some("Automatic: delete them"), "") } else { (Some("Keep them"), "keep") };
}

fn on_change_field(at: &Context<'_>, form: &mut Form) {
    (form.control.blank, form.control.default) = match at.usage.has_tables() {
        true => (Some("Follow: add and widen columns"), "follow"),
        false => (Some("Add new ones, and fail at other changes"), ""),
    };
}

fn table_field(at: &Context<'_>, form: &mut Form) {
    (form.placeholder, form.hint) = match at.usage {
        Usage::Step => (String::new(), "Created if need be. Each row is committed by itself.".into()),
        _ => (at.name.into(), "Created if need be. Blank means the pipeline's name.".into()),
    };
}

fn table_name(check: &mut Check<'_, '_>) {
    let table = check.text().unwrap_or(check.at.name).to_ascii_lowercase();
    if check.text().is_some() && (table.is_empty() || table.len() > MAX_NAME_CHARS || table.contains('\0')) {
        check.error(format!("must be a name of 1 to {MAX_NAME_CHARS} bytes"));
    } else if table.starts_with("_heddle") || table.starts_with("sqlite_") {
        check.error("must be a name that does not start with `_heddle` or `sqlite_`");
    }
}

fn is_dataset(at: &Context<'_>) -> bool {
    !matches!(at.usage, Usage::Destination { is_dataset: false, .. })
}

/// A blank mode follows the key where rows are written in parts.
fn takes_key(at: &Context<'_>) -> bool {
    at.read::<Destination>().mode.map_or(at.usage.is_incremental(), WriteMode::needs_key)
}

fn key_is_written(check: &mut Check<'_, '_>) {
    let (key, columns) = (check.at.read::<Destination>().key, check.at.read::<crate::Destination>().columns);
    let is_written =
        |column: &&String| columns.is_empty() || columns.iter().any(|own| own.eq_ignore_ascii_case(column));
    if let Some(missing) = key.iter().find(|column| !is_written(column)) {
        check.error_at("columns", format!("must have `{missing}`, which is part of the key"));
    }
}
