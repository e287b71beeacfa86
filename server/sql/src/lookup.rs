//! A query as a lookup.

use std::sync::Arc;

use async_trait::async_trait;
use heddle_connector::{Context, Lookup, LookupKey, Param, Retries, several_rows};
use heddle_formats::json_object;
use heddle_rows::{Cell, Error, InputColumn, Kind, Result, RowSet};

use crate::database::Database;
use crate::dialect::Types;
use crate::driver::Query;

/// Stopping a query costs its connection, so it is stopped only after this many rows.
const MAX_ROWS_READ: usize = 100;

pub(crate) struct QueryLookup {
    pub database: Arc<Database>,
    pub query: String,
}

#[async_trait]
impl Lookup for QueryLookup {
    async fn find(&self, key: LookupKey<'_>, retries: &Retries, context: &Context) -> Result<Cell> {
        let (types, aside) = (&self.database.driver.dialect().types, context.aside());
        let bindings =
            key.columns.iter().fold(key.bindings.clone(), |all, (name, cell)| all.with(name, param(cell, types)));
        let attempt = || async {
            let client = self.database.request(&aside).await?;
            let found = client.collect(Query::new(&self.query, bindings.clone()), Some(MAX_ROWS_READ)).await;
            Ok(found.map_err(Error::of_reading)?)
        };
        self.only_row(&retries.run(context, attempt).await?)
    }
}

impl QueryLookup {
    fn only_row(&self, found: &RowSet) -> Result<Cell> {
        let readers = Vec::from_iter(found.columns.iter().map(InputColumn::shown));
        let mut first = None;
        for batch in found.spool.batches() {
            for row in batch?.rows() {
                let cells = readers.iter().map(|reader| reader.cell(row).map_err(|fault| fault.error));
                let cells = cells.collect::<Result<Vec<_>>>()?;
                if first.as_ref().is_some_and(|first| *first != cells) && !has_order(&self.query) {
                    return Err(several_rows("narrow the query, or add `order by` to say which comes first"));
                }
                first.get_or_insert(cells);
            }
        }
        let json = |cells: Vec<Cell>| json_object(found.columns.iter().map(InputColumn::name), &cells);
        Ok(first.map_or(Cell::NULL, |cells| Cell { kind: Kind::Json, text: json(cells) }))
    }
}

fn has_order(query: &str) -> bool {
    let words = Vec::from_iter(query.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()));
    words.windows(2).any(|pair| pair[0].eq_ignore_ascii_case("order") && pair[1].eq_ignore_ascii_case("by"))
}

fn param(cell: &Cell, types: &Types) -> Param {
    let text = &cell.text;
    match cell.kind {
        Kind::Null => Param::Null,
        Kind::Boolean => Param::Boolean(text == "true"),
        // So a file's `42` also finds a code that is text.
        _ if types.infers_bound_types && cell.kind != Kind::Decimal => Param::Text(text.clone()),
        Kind::Integer => text.parse().map_or_else(|_| Param::Decimal(text.clone()), Param::Integer),
        Kind::Decimal | Kind::Float => Param::Decimal(text.clone()),
        _ => Param::Text(text.clone()),
    }
}
