//! A query as an origin.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use heddle_connector::{
    Bindings, CURSOR, Context, CursorRange, Description, OpenTransaction, Output, ReadRequest, Reader,
};
use heddle_model::TextRow;
use heddle_rows::{Error, Refusal, Result};

use crate::client::Client;
use crate::database::Database;
use crate::driver::Query;
use crate::outline::{Outline, Part};

/// What the user's query is called inside the one that narrows it to a cursor.
pub(crate) const ALIAS: &str = "heddle_rows";
const MAX_TABLES: usize = 32;
const SETTLE_POLL: Duration = Duration::from_millis(50);
const SETTLE_POLLS: u32 = 20;

pub(crate) struct QueryReader {
    pub database: Arc<Database>,
    pub sql: String,
    /// Set if it reads all of one table.
    pub table: Option<String>,
}

#[async_trait]
impl Reader for QueryReader {
    async fn read(&self, request: ReadRequest<'_>, output: Output) -> Result<()> {
        let ReadRequest { bindings, cursor, .. } = request;
        let column = cursor.as_ref().map(|range| range.column);
        let (sql, inner) = match cursor {
            Some(range) => (self.narrowed(range), Some(self.sql.clone())),
            None => (self.sql.clone(), None),
        };
        output.context.request(&self.database.site.name).await?;
        let read =
            self.database.driver.read(Query { is_origin: true, inner, ..Query::new(sql, bindings) }, output).await;
        read.map_err(|error| match column.filter(|column| error.message.contains(&format!("{ALIAS}.{column}"))) {
            Some(column) => Error::new(format!("`cursor` names the column `{column}`, which the origin does not give")),
            None if error.refusal() == Some(Refusal::ReadOnly) => {
                Error::new(format!("{error}; a query runs read-only, so make the change in a task's `sql`"))
            }
            None => error,
        })
    }

    async fn describe(&self, context: &Context) -> Result<Description> {
        let client = self.database.client(context);
        let dialect = client.driver.dialect();
        let outline = Outline::of(&self.sql, dialect.syntax);
        let (mut tables, mut filter, mut key) = (BTreeSet::new(), Vec::new(), Vec::new());
        for part in &outline.rest {
            filter.push(match part {
                Part::Token(text) if text.starts_with(['\'', '"', '`', '$']) => (*text).to_owned(),
                Part::Token(word) => word.to_lowercase(),
                Part::Table(name) if tables.len() >= MAX_TABLES => name.clone(),
                Part::Table(name) => match client.identify(name).await? {
                    Some((table, its_key)) => {
                        tables.insert(table.clone());
                        key = its_key;
                        table
                    }
                    None => name.to_lowercase(),
                },
            });
        }
        if !key.iter().all(|column| outline.keeps_column(column)) {
            key.clear();
        }
        let server = match client.driver.file() {
            Some(path) => path.canonicalize().ok().map(|path| path.to_string_lossy().into()),
            None => client.catalog_rows(dialect.catalog.server_id, Bindings::default()).await?.map(Into::into),
        };
        Ok(Description {
            address: self.database.site.address()?,
            server,
            tables: tables.into_iter().collect(),
            filter: filter.into(),
            key,
            is_limited: outline.is_limited(),
            is_database: true,
        })
    }

    async fn open_transactions(&self, settle: bool, context: &Context) -> Result<Option<Vec<OpenTransaction>>> {
        let client = self.database.client(context);
        let Some(mut open) = transactions(client).await? else { return Ok(None) };
        // To settle is to wait briefly for short transactions to end.
        for _ in (0..SETTLE_POLLS).filter(|_| settle) {
            if open.is_empty() {
                break;
            }
            context.stop.run_until_cancelled(tokio::time::sleep(SETTLE_POLL)).await;
            let mut still = transactions(client).await?.unwrap_or_default();
            still.retain(|one| open.iter().any(|before| before.id == one.id));
            open = still;
        }
        Ok(Some(open))
    }

    fn is_quick(&self) -> bool {
        // A file may be the destination too, whose writer would lock the reader out.
        self.database.driver.file().is_none()
    }
}

impl QueryReader {
    fn narrowed(&self, CursorRange { column, is_filtered }: CursorRange<'_>) -> String {
        let column = format!("{ALIAS}.{}", self.database.driver.dialect().quoted(column));
        let filter =
            if is_filtered { format!(" WHERE {column} >= :{CURSOR} OR {column} IS NULL") } else { String::new() };
        let sql = self.sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
        format!("SELECT * FROM ({sql}\n) AS {ALIAS}{filter} ORDER BY {column}")
    }
}

async fn transactions(client: Client<'_>) -> Result<Option<Vec<OpenTransaction>>> {
    let transaction = |row: TextRow| OpenTransaction {
        has_written: row[1].as_deref() == Some("1"),
        age_millis: row[2].as_deref().and_then(|age| age.parse().ok()),
        id: row[0].clone().unwrap_or_default(),
    };
    let rows = client.catalog_rows(client.driver.dialect().catalog.transactions, Bindings::default()).await?;
    Ok(rows.map(|rows| rows.into_iter().map(transaction).collect()))
}
