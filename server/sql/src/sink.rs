//! A table as a destination.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use heddle_connector::{Bindings, BulkSink, Content, Context, Load, MakeLoad, Reader, SinkState, TablePosition};
use heddle_model::TextRow;
use heddle_rows::{Error, Result};
use xxhash_rust::xxh3::xxh3_64;

use crate::client::Client;
use crate::database::Database;
use crate::dialect::MetadataSql;
use crate::driver::Query;
use crate::metadata::{LOADS, POSITIONS, TABLES, TableState};
use crate::reader::QueryReader;

pub(crate) struct TableSink {
    pub database: Arc<Database>,
    pub table: String,
}

#[async_trait]
impl BulkSink for TableSink {
    async fn load(&self, load: Load, context: &Context) -> Result<u64> {
        let client = self.database.request(context).await?;
        client.driver.load(Arc::new(load), context).await.map_err(|error| self.within(error))
    }

    async fn has_receipt(&self, load_id: &str, context: &Context) -> Result<bool> {
        // MySQL names a new table only after the commit that has the receipt.
        let Some(client) = self.if_there(context).await? else { return Ok(false) };
        let (sql, id) = (format!("SELECT 1 FROM {LOADS} WHERE id = :id"), Bindings::default().with_text("id", load_id));
        Ok(client.rows_if_readable(sql, &id).await?.is_some_and(|rows| !rows.is_empty()))
    }

    async fn state(&self, context: &Context) -> Result<SinkState> {
        self.read_state(self.database.request(context).await?).await.map_err(|error| self.within(error))
    }

    async fn latest(&self, column: &str, context: &Context) -> Result<Option<String>> {
        let Some(client) = self.if_there(context).await? else { return Ok(None) };
        let dialect = client.driver.dialect();
        let sql = format!("SELECT max(own.{}) FROM {} AS own", dialect.quoted(column), dialect.table(&self.table));
        client.value(Query::new(sql, Bindings::default())).await.map_err(|error| self.within(error))
    }

    fn loads_early(&self) -> bool {
        true
    }

    async fn copy(&self, origin: &dyn Reader, load: &dyn MakeLoad, context: &Context) -> Result<Option<u64>> {
        let Some(QueryReader { database: from, table: Some(table), .. }) = (origin as &dyn Any).downcast_ref() else {
            return Ok(None);
        };
        let Some(copy) = self.database.driver.copy(&*from.driver, table, load, context) else { return Ok(None) };
        from.request(context).await?;
        self.database.request(context).await?;
        copy.await
    }
}

impl TableSink {
    fn within(&self, error: Error) -> Error {
        error.within(format!("table `{}`", self.table))
    }

    /// A client for one request, or nothing if the table is not there.
    async fn if_there<'a>(&'a self, context: &'a Context) -> Result<Option<Client<'a>>> {
        let client = self.database.request(context).await?;
        Ok((!self.database.is_missing() && client.has_table(&self.table).await?).then_some(client))
    }

    async fn read_state(&self, client: Client<'_>) -> Result<SinkState> {
        let dialect = client.driver.dialect();
        let (names, (_, name)) = (dialect.names(&self.table), dialect.split(&self.table));
        let id = xxh3_64(name.to_lowercase().as_bytes()) ^ xxh3_64(self.database.site.address()?.as_bytes());
        let mut state = SinkState { id, is_table: true, content: Content::Missing, ..SinkState::default() };
        if self.database.is_missing() {
            return Ok(state);
        }
        let Some(found) = client.table_facts(&self.table).await? else { return Ok(state) };
        state.table_id.clone_from(&found[0]);
        let any_row =
            client.rows_if_readable(format!("SELECT 1 FROM {} LIMIT 1", dialect.table(&self.table)), &names).await?;
        state.content = if any_row.is_some_and(|rows| rows.is_empty()) { Content::Empty } else { Content::Rows };

        let MetadataSql { record_id, position_id, .. } = dialect.metadata;
        let sql = format!("SELECT owner, load_id, body FROM {POSITIONS} WHERE identifier = {position_id}");
        let positions =
            client.rows_if_readable(sql, &names).await?.filter(|_| found.get(1).is_none_or(Option::is_none));
        let position = |mut row: TextRow| {
            let [owner, load_id, body] = std::array::from_fn(|index| row[index].take().unwrap_or_default());
            TablePosition { owner, load_id, body }
        };
        state.positions = positions.map(|rows| rows.into_iter().map(position).collect());
        if state.content == Content::Empty || state.positions.as_ref().is_none_or(Vec::is_empty) {
            let sql = format!("SELECT pipeline, state FROM {TABLES} WHERE identifier = {record_id}");
            if let Some(record) = client.rows_if_readable(sql, &names).await?.and_then(|mut rows| rows.pop()) {
                state.writer.clone_from(&record[0]);
                state.is_own = TableState::parse(record[1].as_deref().unwrap_or_default()).own_columns.is_some();
            }
        }
        Ok(state)
    }
}
