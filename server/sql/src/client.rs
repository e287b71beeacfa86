//! Asks a database questions whose answers are wanted whole.

use heddle_connector::{Bindings, Context, Environment, Param, Spooling};
use heddle_model::TextRow;
use heddle_rows::{Result, RowSet};

use crate::Script;
use crate::script::Statement;

use crate::driver::{Driver, Query};
use crate::metadata::POSITIONS;
use crate::outline::unquoted;

#[derive(Clone, Copy)]
pub struct Client<'a> {
    pub driver: &'a dyn Driver,
    pub(crate) environment: &'a Environment,
    pub context: &'a Context,
}

impl Client<'_> {
    pub async fn collect(&self, query: Query, max_rows: Option<usize>) -> Result<RowSet> {
        let spooling = Spooling { max_rows, counts: false, ..Spooling::new(self.environment.spool_folder()) };
        spooling.collect(self.context, |output| self.driver.read(query, output)).await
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
        Ok(self.table_facts(table).await?.is_some())
    }

    /// The row of [`Catalog::table`](crate::Catalog::table).
    pub(crate) async fn table_facts(&self, table: &str) -> Result<Option<TextRow>> {
        let dialect = self.driver.dialect();
        let names = dialect.names(table).with_text("positions", POSITIONS);
        Ok(self.text_rows(Query::new(dialect.catalog.table, names)).await?.pop())
    }

    /// Nothing where a server that only speaks another's protocol lacks that part of the catalog.
    pub(crate) async fn catalog_rows(&self, sql: Option<&str>, bindings: Bindings) -> Result<Option<Vec<TextRow>>> {
        let Some(sql) = sql else { return Ok(None) };
        match self.text_rows(Query::new(sql, bindings)).await {
            Err(error) if error.refusal().is_some() && !error.is_transient() => Ok(None),
            rows => rows.map(Some),
        }
    }

    /// Runs statements that bind nothing, in one transaction as far as the database allows.
    pub async fn run(&self, statements: impl IntoIterator<Item = String>) -> Result<()> {
        let statements = statements.into_iter().map(|sql| Statement { sql, verb: String::new() }).collect();
        let script = Script { statements, bindings: Bindings::default(), id: String::new(), is_own: true };
        self.driver.run_task(script.into(), self.context).await.map(drop)
    }

    /// A table's true name and its key, by its name in a query. Nothing if that is no table or view.
    pub(crate) async fn identify(&self, written: &str) -> Result<Option<(String, Vec<String>)>> {
        let (schema, name) = match written.split_once('.') {
            Some((schema, name)) if schema.matches(['"', '`']).count() != 1 => (Some(schema), name),
            _ => (None, written),
        };
        let schema = schema.map_or(Param::Null, |schema| Param::Text(unquoted(schema).to_owned()));
        let names =
            Bindings::default().with_text("quoted", written).with_text("name", unquoted(name)).with("schema", schema);
        let catalog = &self.driver.dialect().catalog;
        let indexes = self.catalog_rows(Some(catalog.keys), names).await?.unwrap_or_default();
        let Some(name) = indexes.first().and_then(|row| row[0].clone()) else { return Ok(None) };
        let is_usable = |index: &&[TextRow]| index.iter().all(|row| row[2].is_some() && row[3].as_deref() == Some("1"));
        let index = indexes.chunk_by(|a, b| a[1] == b[1]).find(is_usable).unwrap_or_default();
        Ok(Some((name, index.iter().filter_map(|row| row[2].clone()).collect())))
    }
}
