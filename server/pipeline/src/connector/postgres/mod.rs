//! PostgreSQL as an origin and a destination. Values cross as text, in which every type is exact.

mod backend;
mod load;
mod read;
mod schema;
mod types;
mod write;

use std::sync::Arc;

use sqlx::PgConnection;
pub(crate) use types::new_column;

use super::session::{self, Purpose};
use crate::context::Context;
use crate::error::Result;
use crate::params::Bindings;
use crate::rows::Output;
use crate::sql::{Dialect, Query};
use crate::table::Load;

pub(crate) type Pools = session::Pools<PgConnection>;
pub(crate) type Server = session::Server<PgConnection>;

impl Server {
    pub async fn read(&self, query: Query, output: Output) -> Result<()> {
        let context = output.context.clone();
        let mut session = self.begin(Purpose::Query { read_only: query.read_only }, &context).await?;
        let read = context.until_stopped(read::read(&mut session.connection, &query, output)).await;
        session.end(read).await
    }

    pub async fn load(&self, load: Arc<Load>, context: &Context) -> Result<u64> {
        let mut session = self.begin(Purpose::Load, context).await?;
        let loaded = context.until_stopped(load::load(&mut session.connection, load, context)).await;
        session.end(loaded).await
    }

    pub async fn drop_table(&self, table: &str, context: &Context) -> Result<()> {
        let mut session = self.begin(Purpose::Load, context).await?;
        let dropped = context.until_stopped(schema::drop_table(&mut session.connection, table)).await;
        session.end(dropped).await
    }
}

pub(crate) fn table_probe(table: &str) -> Query {
    let bindings = Bindings::default().with_text("table", &Dialect::Postgres.table(table));
    Query::read_only("SELECT 1 WHERE to_regclass(:table) IS NOT NULL", bindings)
}
