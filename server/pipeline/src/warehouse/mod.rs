//! Shows what the warehouse holds, through the same queries as an origin.

mod chart;
mod download;

use std::path::PathBuf;

use heddle_model::{Column, ColumnType, ElementType, Page, RowFilter, Rows, Table, TextRow, Time};

pub use self::download::DownloadFormat;
use crate::collect::{Collected, Incoming};
use crate::connector::Database;
use crate::context::Context;
use crate::error::{Cause, Error, Result, excerpt, listed};
use crate::gather::Collector;
use crate::params::{Bindings, Param};
use crate::rows::{Output, Row};
use crate::sql::{Dialect, Query, joined};
use crate::table::{SNAPSHOT_TIME, State, TABLES};
use crate::thread::on_thread;

const MAX_SEARCH_CHARS: usize = 200;

/// Asks a database questions whose answers are wanted whole.
#[derive(Clone)]
pub(crate) struct Reader {
    pub database: Database,
    pub context: Context,
    pub spool_folder: PathBuf,
}

impl Reader {
    pub async fn collect(&self, query: Query, max_rows: Option<usize>) -> Result<Collected> {
        let collector =
            Collector { spool_folder: self.spool_folder.clone(), max_rows, counts: false, herald: Default::default() };
        collector.collect(&self.context, |output| self.database.read(query, output)).await
    }

    pub async fn text_rows(&self, query: Query) -> Result<Vec<TextRow>> {
        self.collect(query, None).await?.text_rows(usize::MAX)
    }

    /// The first value of the first row, unless there is none or it is NULL.
    pub async fn value(&self, query: Query) -> Result<Option<String>> {
        // Two, so that the usual single row is read to its end and its connection can be used again.
        let rows = self.collect(query, Some(2)).await?.text_rows(1)?;
        Ok(rows.into_iter().flatten().next().flatten())
    }

    pub async fn has_table(&self, table: &str) -> Result<bool> {
        Ok(self.value(self.database.table_probe(table)).await?.is_some())
    }

    /// Hands each row to `visit` on another thread, and keeps none.
    async fn fold<T: Send + 'static>(&self, query: Query, mut state: T, visit: fn(&mut T, Row<'_>)) -> Result<T> {
        let (output, mut chunks) = Output::new(self.context.clone(), usize::MAX);
        let folded = on_thread(move || {
            while let Some(chunk) = chunks.blocking_recv() {
                chunk.batch.rows().for_each(|row| visit(&mut state, row));
            }
            Ok(state)
        });
        let (read, folded) = tokio::join!(self.database.read(query, output), folded);
        read.and(folded)
    }

    pub async fn tables(&self) -> Result<Vec<Table>> {
        Ok(self.records(None).await?.into_iter().map(|(table, _)| table).collect())
    }

    /// Those of all tables that are still there, or of one.
    async fn records(&self, name: Option<&str>) -> Result<Vec<(Table, State)>> {
        if !self.has_table(TABLES).await? {
            return Ok(Vec::new());
        }
        let (is_there, is_named) = match self.database.dialect() {
            Dialect::Sqlite => ("identifier IN (SELECT lower(name) FROM sqlite_schema)", "identifier = lower(:name)"),
            Dialect::Postgres => ("to_regclass(identifier) IS NOT NULL", "name = :name"),
            Dialect::Mysql => (crate::connector::mysql::RECORD_HAS_TABLE, "name = :name"),
        };
        let is_named = if name.is_some() { is_named } else { "true" };
        let columns = "name, element, pipeline, row_count, updated_at, state";
        let sql = format!("SELECT {columns} FROM {TABLES} WHERE {is_named} AND {is_there} ORDER BY lower(name)");
        let rows = self
            .text_rows(Query::read_only(sql, Bindings::default().with_text("name", name.unwrap_or_default())))
            .await?;
        let record = |row: TextRow| {
            let [name, element, pipeline, rows, updated_at, state] =
                row.into_iter().collect::<Option<Vec<_>>>()?.try_into().ok()?;
            let element = ElementType::ALL.into_iter().find(|known| known.name() == element)?;
            let (rows, updated_at) = (rows.parse().ok()?, Time(updated_at.parse().ok()?));
            Some((Table { name, element, pipeline, rows, updated_at }, State::parse(&state)))
        };
        Ok(rows.into_iter().filter_map(record).collect())
    }

    /// Only what Heddle wrote is shown, whatever else the database holds.
    pub async fn find(&self, name: &str) -> Result<(Table, State)> {
        let found = if name.contains('\0') { None } else { self.records(Some(name)).await?.pop() };
        found.ok_or_else(|| Error::of(Cause::NotFound, format!("the warehouse has no table {}", excerpt(name))))
    }

    pub async fn rows(&self, table: &str, filter: &RowFilter, offset: u64, limit: u64) -> Result<Rows> {
        let selection = self.select(table, filter).await?;
        let count = Query::read_only(format!("SELECT count(*) {}", selection.from), selection.bindings.clone());
        let total = self.value(count).await?.and_then(|count| count.parse().ok()).unwrap_or(0);
        let mut page = selection.query();
        page.sql += " LIMIT :limit OFFSET :offset";
        let integer = |count: u64| Param::Integer(count.try_into().unwrap_or(i64::MAX));
        let limit = limit.min(Page::<()>::MAX_LIMIT);
        page.bindings = page.bindings.with("limit", integer(limit)).with("offset", integer(offset));
        let collected = self.collect(page, None).await?;
        let columns = collected.columns.iter().map(Incoming::describe).collect();
        let rows = on_thread(move || collected.text_rows(usize::MAX)).await?;
        Ok(Rows { columns, snapshots: selection.snapshots, page: Page::new(rows, offset, total) })
    }

    async fn select(&self, table: &str, filter: &RowFilter) -> Result<Selection> {
        let invalid = |message: String| Error::of(Cause::Invalid, message);
        let (table, State { snapshots, .. }) = self.find(table).await?;
        let dialect = self.database.dialect();
        let name = dialect.table(&table.name);
        let shape =
            self.collect(Query::read_only(format!("SELECT * FROM {name} LIMIT 0"), Bindings::default()), None).await?;
        let columns: Vec<Column> = shape.columns.iter().map(Incoming::describe).collect();
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());

        let (mut conditions, mut bindings) = (vec!["true".to_owned()], Bindings::default());
        if let Some(snapshot) = given(&filter.snapshot).or(snapshots.first().cloned()) {
            if !snapshots.contains(&snapshot) {
                return Err(invalid(format!("`{}` has no snapshot {}", table.name, excerpt(&snapshot))));
            }
            conditions.push(format!("{SNAPSHOT_TIME} = :snapshot"));
            bindings = bindings.with_text("snapshot", dialect.instant(&snapshot));
        }
        if let Some(search) = given(&filter.search) {
            if search.chars().count() > MAX_SEARCH_CHARS || search.contains('\0') {
                return Err(invalid(format!("a search is text of at most {MAX_SEARCH_CHARS} characters")));
            }
            conditions.push(any_contains(&columns, dialect));
            bindings = bindings.with_text("search", &search_pattern(&search, dialect));
        }
        let order = match given(&filter.sort) {
            None => String::new(),
            Some(sort) => {
                let names = || listed(columns.iter().map(|column| column.name.as_str()));
                let index = (shape.position(&sort)).ok_or_else(|| {
                    invalid(format!("there is no column {} to sort by; there are {}", excerpt(&sort), names()))
                })?;
                order_by(&columns, index, filter.descending == Some(true), dialect)
            }
        };
        Ok(Selection { from: format!("FROM {name} WHERE {}", conditions.join(" AND ")), order, bindings, snapshots })
    }
}

/// The rows of a table that a filter asks for.
struct Selection {
    from: String,
    order: String,
    bindings: Bindings,
    snapshots: Vec<String>,
}

impl Selection {
    fn query(&self) -> Query {
        Query::read_only(format!("SELECT * {} {}", self.from, self.order), self.bindings.clone())
    }
}

/// A list, not a chain of `OR`, whose depth SQLite limits.
fn any_contains(columns: &[Column], dialect: Dialect) -> String {
    let tests = columns.iter().map(|column| match (dialect.quoted(&column.name), dialect) {
        (name, Dialect::Sqlite) => format!("CAST({name} AS text) GLOB :search"),
        (name, Dialect::Postgres) => format!("CAST({name} AS text) ~ :search"),
        (name, Dialect::Mysql) if column.kind == ColumnType::Bytes => format!("hex({name}) REGEXP :search"),
        (name, Dialect::Mysql) => format!("CAST({name} AS char) REGEXP :search"),
    });
    format!("true IN ({})", joined(tests, ", "))
}

/// Spells out both cases of each letter, since `LIKE` knows only ASCII's in SQLite, and only the locale's in PostgreSQL.
fn search_pattern(search: &str, dialect: Dialect) -> String {
    let either_case = |c: char| match c {
        _ if c.is_alphabetic() => {
            let (lower, upper) = (c.to_lowercase(), c.to_uppercase());
            let others = (lower.len() == 1)
                .then_some(lower)
                .into_iter()
                .flatten()
                .chain((upper.len() == 1).then_some(upper).into_iter().flatten());
            format!("[{c}{}]", others.collect::<String>())
        }
        '*' | '?' | '[' if dialect == Dialect::Sqlite => format!("[{c}]"),
        _ if c.is_ascii_punctuation() && dialect != Dialect::Sqlite => format!("\\{c}"),
        _ => c.to_string(),
    };
    let pattern: String = search.chars().map(either_case).collect();
    if dialect == Dialect::Sqlite { format!("*{pattern}*") } else { pattern }
}

fn order_by(columns: &[Column], index: usize, descending: bool, dialect: Dialect) -> String {
    let (column, direction) = (&columns[index], if descending { "DESC" } else { "ASC" });
    let name = dialect.quoted(&column.name);
    let key = match (column.kind, dialect) {
        // Long ones are stored as text.
        (ColumnType::Decimal, Dialect::Sqlite) => format!("CAST({name} AS NUMERIC)"),
        (ColumnType::Text | ColumnType::Json, Dialect::Postgres) => format!("CAST({name} AS text)"),
        _ => name,
    };
    // The servers' sorts are not stable, so equal rows could move between pages.
    match dialect {
        Dialect::Sqlite => format!("ORDER BY {key} {direction} NULLS LAST"),
        Dialect::Postgres => format!("ORDER BY {key} {direction} NULLS LAST, ctid"),
        Dialect::Mysql => {
            let all = joined(columns.iter().map(|column| format!("crc32({})", dialect.quoted(&column.name))), ", ");
            format!("ORDER BY {key} IS NULL, {key} {direction}, crc32(concat_ws(',', {all}))")
        }
    }
}
