//! Reads one end of a copy, page by page where it is a table with a key.

use std::sync::Arc;

use heddle_connector::{Bindings, Context, Spooling, on_thread};
use heddle_model::ColumnType;
use heddle_rows::{Cell, Compared, Digest, Error, Result, RowSet, TableSchema};
use heddle_sql::{Database, Key, Query, Selection};

/// So many keys go into one query.
pub(super) const KEYS_PER_QUERY: usize = 200;
const PAGE_ROWS: u64 = 100_000;
pub(super) const PAGE_KEYS: u64 = 500_000;

/// Rows of a database.
#[derive(Clone)]
pub(super) struct Rows {
    pub database: Arc<Database>,
    pub selection: Selection,
}

impl Rows {
    pub async fn of_table(
        database: Arc<Database>,
        (table, definition): (&str, &TableSchema),
        condition: Option<&str>,
        bindings: Bindings,
        context: &Context,
    ) -> Result<Self> {
        let selection = Selection::of_table(database.driver.dialect(), table, definition, condition, bindings);
        let may_lack_key = selection.order.iter().any(|name| definition.column(name).is_some_and(|one| one.is_unsure));
        let mut rows = Self { database, selection };
        if may_lack_key && rows.read(rows.selection.without_key(), context).await?.spool.rows() > 0 {
            rows.selection.order.clear();
        }
        Ok(rows)
    }

    pub fn spooling(&self) -> Spooling {
        Spooling { counts: false, ..Spooling::new(self.database.site.environment.spool_folder()) }
    }

    pub async fn read(&self, query: Query, context: &Context) -> Result<RowSet> {
        self.database.request(context).await?.collect(query, None).await
    }

    /// `columns` is nothing for all of them. `progress` hears how many rows have been read.
    pub async fn digest(
        &self,
        compared: &Compared,
        columns: Option<&[String]>,
        is_copy: bool,
        (progress, context): (impl Fn(u64), &Context),
    ) -> Result<Digest> {
        let order = &self.selection.order;
        let columns = columns
            .map(|own| [own, &Vec::from_iter(order.iter().filter(|name| !own.contains(name)).cloned())].concat());
        let size = if columns.is_some() { PAGE_KEYS } else { PAGE_ROWS };
        let read = async |after: Option<Key>| {
            self.read(self.selection.page(columns.as_deref(), after.as_ref(), size), context).await
        };
        let mut digest = Digest::new(self.database.site.environment.spool_folder(), is_copy);
        let mut page = Some(read(None).await?);
        while let Some(rows) = page {
            let after =
                if rows.spool.rows() == size && !order.is_empty() { last_key(&rows, order).await? } else { None };
            let compared = compared.clone();
            let add = on_thread(move || digest.add(&rows, &compared).map(|()| digest));
            let next = async { if after.is_some() { read(after).await.map(Some) } else { Ok(None) } };
            let (added, next) = tokio::join!(add, next);
            (digest, page) = (added?, next?);
            progress(digest.rows());
        }
        Ok(digest)
    }
}

/// The values of the last row in these columns, as they were read.
pub(super) async fn last_key(rows: &RowSet, columns: &[String]) -> Result<Option<Key>> {
    let place = |name: &String| rows.position(name).ok_or_else(|| rows.lacks(name, "its key has"));
    let (places, rows) = (columns.iter().map(place).collect::<Result<Vec<_>>>()?, rows.clone());
    on_thread(move || {
        let Some(batch) = rows.spool.batches().last().transpose()? else { return Ok(None) };
        let key = Vec::from_iter(
            places.iter().map(|place| Cell::from(rows.columns[*place].value(batch.row(batch.len() - 1)))),
        );
        match key.contains(&Cell::NULL) {
            true => Err(Error::new("a row has no value in its key")),
            false => Ok(Some(key)),
        }
    })
    .await
}

/// Each row's values, as they were read.
pub(super) fn cells(rows: &RowSet) -> Result<Vec<Vec<Cell>>> {
    let mut all = Vec::new();
    for batch in rows.spool.batches() {
        all.extend(batch?.rows().map(|row| rows.columns.iter().map(|column| column.value(row).into()).collect()));
    }
    Ok(all)
}

/// The type by which a column's values are compared: the one that the copy holds them in.
pub(super) fn kind_in(copy: &TableSchema, name: &str) -> Option<ColumnType> {
    copy.column(name)?.sql_type.kind
}
