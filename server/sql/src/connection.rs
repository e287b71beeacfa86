//! A SQL source as a [`Connection`].

use heddle_model::connectors::groups::sql;
use std::sync::Arc;

use async_trait::async_trait;
use heddle_connector::{
    Bindings, Connection, Context, Lookup, RowSource, Sink, SinkOptions, Site, Surroundings, TaskRequest,
};
use heddle_model::{Destination, Health, Origin};
use heddle_rows::{Error, Result, TableSchema};

use crate::database::Database;
use crate::driver::{Driver, Query};
use crate::lookup::QueryLookup;
use crate::reader::QueryReader;
use crate::script::statements;
use crate::sink::TableSink;
use crate::task::Script;

impl Database {
    pub fn connection(site: Site, driver: impl Driver) -> Arc<dyn Connection> {
        Arc::new(Self { site, driver: Box::new(driver) })
    }
}

#[async_trait]
impl Connection for Database {
    async fn test(&self, context: &Context) -> Result<String> {
        let greeting = Query::new(self.driver.dialect().catalog.greeting, Bindings::default());
        Ok(self.client(context).value(greeting).await?.unwrap_or_default())
    }

    async fn health(&self, health: &Health, context: &Context) -> Result<f64> {
        self.read_health(health, context).await
    }

    async fn discover(&self, table: &str, context: &Context) -> Result<Option<TableSchema>> {
        self.request(context).await?.definition(table, true).await
    }

    fn source(self: Arc<Self>, from: &Origin, _: Surroundings<'_>) -> Result<RowSource> {
        let sql::Origin { query, table, .. } = from.keys();
        let whole_table = table.as_ref().map(|table| self.driver.dialect().select_all(table));
        let sql = query.or(whole_table).unwrap_or_default();
        Ok(RowSource::Finite(Box::new(QueryReader { database: self, sql, table })))
    }

    fn sink(self: Arc<Self>, _: &Destination, options: SinkOptions<'_>) -> Result<Sink> {
        Ok(Sink::Bulk(Arc::new(TableSink { database: self, table: options.table.to_owned() })))
    }

    fn lookup(self: Arc<Self>, lookup: &heddle_model::Lookup) -> Result<Box<dyn Lookup>> {
        Ok(Box::new(QueryLookup { database: self, query: lookup.keys::<sql::Lookup>().query }))
    }

    async fn execute(&self, TaskRequest { task, id, bindings, .. }: TaskRequest<'_>, context: &Context) -> Result<()> {
        let statements = statements(&task.keys::<sql::Task>().sql.unwrap_or_default(), self.driver.dialect().syntax)?;
        if statements.is_empty() {
            return Err(Error::new("`sql` has no statement"));
        }
        let script = Script { statements, bindings: bindings.clone(), id: id.to_owned(), is_own: false };
        let changed = self.request(context).await?.driver.run_task(script.into(), context).await?;
        context.count(|progress| progress.rows_written = changed);
        Ok(())
    }
}
