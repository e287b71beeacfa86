//! PostgreSQL as an origin and a destination.

mod backend;
mod binary;
mod clear;
mod load;
mod metadata;
mod money;
mod passage;
mod read;
mod schema;
mod skips;
mod text;
mod turns;
mod types;
mod write;

use std::sync::Arc;

use sqlx::PgConnection;
pub(crate) use types::{is_portable, new_column};

use super::session::{self, Purpose};
use crate::context::Context;
use crate::error::Result;
use crate::params::Bindings;
use crate::sql::{Dialect, Query};
use crate::table::Load;

pub(crate) type Pools = session::Pools<PgConnection>;
pub(crate) type Server = session::Server<PgConnection>;

impl Server {
    pub async fn load(&self, load: Arc<Load>, context: &Context) -> Result<u64> {
        let mut session = self.begin(Purpose::Load, context).await?;
        let loaded = session.watch.run(load::load(&mut session.connection, load, None, context)).await;
        session.end(loaded).await
    }
}

pub(crate) fn table_probe(table: &str) -> Query {
    let bindings = Bindings::default().with_text("table", &Dialect::Postgres.table(table));
    Query::read_only("SELECT 1 WHERE to_regclass(:table) IS NOT NULL", bindings)
}
