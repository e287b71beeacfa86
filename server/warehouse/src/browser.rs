//! Lists the tables that Heddle has written, and pages through their rows.

use std::borrow::Cow;
use std::sync::Arc;

use heddle_connector::{Bindings, Context, Param, SNAPSHOT_TIME, on_thread};
use heddle_model::{Column, ColumnType, ElementType, Page, RowFilter, Rows, Table, TextRow, Time};
use heddle_rows::{Cause, Error, InputColumn, Result, excerpt, listed, number};
use heddle_sql::{Client, Database, Dialect, MetadataSql, Query, TABLES, TableState, joined};

const MAX_SEARCH_CHARS: usize = 200;

pub(crate) struct Browser {
    pub database: Arc<Database>,
    pub context: Context,
}

impl Browser {
    pub fn client(&self) -> Client<'_> {
        self.database.client(&self.context)
    }

    pub fn dialect(&self) -> &'static Dialect {
        self.database.driver.dialect()
    }

    /// The records of all tables that are still there, or of one.
    pub async fn records(&self, name: Option<&str>) -> Result<Vec<(Table, TableState)>> {
        if !self.client().has_table(TABLES).await? {
            return Ok(Vec::new());
        }
        let MetadataSql { record_id, record_has_table: is_there, .. } = self.dialect().metadata;
        let is_named = name.map_or("true".to_owned(), |_| format!("identifier = {record_id}"));
        let columns = "name, element, pipeline, row_count, updated_at, state";
        let sql = format!("SELECT {columns} FROM {TABLES} WHERE {is_named} AND {is_there} ORDER BY lower(name)");
        let rows = self.client().text_rows(Query::new(sql, self.dialect().names(name.unwrap_or_default()))).await?;
        let record = |row: TextRow| {
            let [name, element, pipeline, rows, updated_at, state] =
                row.into_iter().collect::<Option<Vec<_>>>()?.try_into().ok()?;
            let element = ElementType::ALL.into_iter().find(|known| known.name() == element)?;
            let (rows, updated_at) = (rows.parse().ok()?, Time(updated_at.parse().ok()?));
            Some((Table { name, element, pipeline, rows, updated_at }, TableState::parse(&state)))
        };
        Ok(rows.into_iter().filter_map(record).collect())
    }

    /// Only what Heddle wrote is shown, whatever else the database holds.
    pub async fn find(&self, name: &str) -> Result<(Table, TableState)> {
        let found = if name.contains('\0') { None } else { self.records(Some(name)).await?.pop() };
        found.ok_or_else(|| Error::of(Cause::NotFound, format!("the warehouse has no table {}", excerpt(name))))
    }

    pub async fn rows(&self, table: &str, filter: &RowFilter, offset: u64, limit: u64) -> Result<Rows> {
        let selection = self.select(table, filter).await?;
        let count = Query::new(format!("SELECT count(*) {}", selection.from), selection.bindings.clone());
        let total = self.client().value(count).await?.and_then(|count| count.parse().ok()).unwrap_or(0);
        let mut page = selection.query();
        page.sql += " LIMIT :limit OFFSET :offset";
        let integer = |count: u64| Param::Integer(count.try_into().unwrap_or(i64::MAX));
        let limit = limit.min(Page::<()>::MAX_LIMIT);
        page.bindings = page.bindings.with("limit", integer(limit)).with("offset", integer(offset));
        let row_set = self.client().collect(page, None).await?;
        let columns: Vec<Column> = row_set.columns.iter().map(InputColumn::describe).collect();
        let mut rows = on_thread(move || row_set.text_rows(usize::MAX)).await?;
        for (column, cell) in rows.iter_mut().flat_map(|row| columns.iter().zip(row)) {
            *cell = cell.take().map(|text| as_shown(column.kind, &text).into_owned());
        }
        Ok(Rows { columns, snapshots: selection.snapshots, page: Page::new(rows, offset, total) })
    }

    pub async fn select(&self, table: &str, filter: &RowFilter) -> Result<Selection> {
        let invalid = |message: String| Error::of(Cause::Invalid, message);
        let (table, TableState { snapshots, .. }) = self.find(table).await?;
        let dialect = self.dialect();
        let name = dialect.table(&table.name);
        let no_rows = Query::new(format!("SELECT * FROM {name} LIMIT 0"), Bindings::default());
        let shape = self.client().collect(no_rows, None).await?;
        let columns: Vec<Column> = shape.columns.iter().map(InputColumn::describe).collect();
        let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());

        let (mut conditions, mut bindings) = (vec!["true".to_owned()], Bindings::default());
        if let Some(snapshot) = given(&filter.snapshot).or(snapshots.first().cloned()) {
            if !snapshots.contains(&snapshot) {
                return Err(invalid(format!("`{}` has no snapshot {}", table.name, excerpt(&snapshot))));
            }
            conditions.push(format!("{SNAPSHOT_TIME} = :snapshot"));
            bindings = bindings.with_text("snapshot", (dialect.types.instant)(&snapshot));
        }
        if let Some(search) = given(&filter.search) {
            if search.chars().count() > MAX_SEARCH_CHARS || search.contains('\0') {
                return Err(invalid(format!("a search is text of at most {MAX_SEARCH_CHARS} characters")));
            }
            // All rows of a snapshot have its time, so a search for `12` would find every one.
            let searched = columns.iter().filter(|column| snapshots.is_empty() || column.name != SNAPSHOT_TIME);
            conditions.push(any_contains(searched, dialect));
            bindings = bindings.with_text("search", &search_pattern(&search, dialect.browse.takes_globs));
        }
        let order = match given(&filter.sort) {
            None => String::new(),
            Some(sort) => {
                let names = || listed(columns.iter().map(|column| column.name.as_str()));
                let index = (shape.position(&sort)).ok_or_else(|| {
                    invalid(format!("there is no column {} to sort by; there are {}", excerpt(&sort), names()))
                })?;
                let direction = if filter.descending == Some(true) { "DESC" } else { "ASC" };
                format!("ORDER BY {}", (dialect.browse.order_by)(&columns, &columns[index], direction))
            }
        };
        Ok(Selection { from: format!("FROM {name} WHERE {}", conditions.join(" AND ")), order, bindings, snapshots })
    }
}

/// The rows of a table that a filter asks for.
pub(crate) struct Selection {
    from: String,
    order: String,
    bindings: Bindings,
    snapshots: Vec<String>,
}

impl Selection {
    pub fn query(&self) -> Query {
        Query::new(format!("SELECT * {} {}", self.from, self.order), self.bindings.clone())
    }
}

pub(crate) fn as_shown(kind: ColumnType, text: &str) -> Cow<'_, str> {
    match kind {
        ColumnType::Decimal | ColumnType::Float => number::without_exponent(text),
        _ => text.into(),
    }
}

/// A list, not a chain of `OR`, whose depth SQLite limits.
fn any_contains<'a>(columns: impl Iterator<Item = &'a Column>, dialect: &Dialect) -> String {
    let tests = columns.map(|column| (dialect.browse.matches)(&dialect.quoted(&column.name), column.kind));
    format!("true IN ({})", joined(tests.chain(["false".to_owned()]), ", "))
}

/// Spells out both cases of each letter, since `LIKE` knows only ASCII's in SQLite, and only the locale's in PostgreSQL.
fn search_pattern(search: &str, is_glob: bool) -> String {
    let either_case = |c: char| match c {
        _ if c.is_alphabetic() => {
            let cases = [c.to_lowercase().to_string(), c.to_uppercase().to_string()];
            format!("[{c}{}]", String::from_iter(cases.into_iter().filter(|case| case.chars().count() == 1)))
        }
        '*' | '?' | '[' if is_glob => format!("[{c}]"),
        _ if c.is_ascii_punctuation() && !is_glob => format!("\\{c}"),
        _ => c.to_string(),
    };
    let pattern: String = search.chars().map(either_case).collect();
    if is_glob { format!("*{pattern}*") } else { pattern }
}
