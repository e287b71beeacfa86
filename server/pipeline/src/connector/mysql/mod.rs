//! MySQL and MariaDB as an origin and a destination. Values cross in the binary protocol, since its text rounds floats.

mod backend;
mod clear;
mod describe;
mod load;
mod metadata;
mod read;
mod schema;
mod types;
mod write;

use std::sync::Arc;

use sqlx::MySqlConnection;
pub(crate) use types::new_column;

use super::session::{self, Purpose};
use crate::context::Context;
use crate::error::Result;
use crate::params::{Bindings, Param};
use crate::sql::Query;
use crate::table::Load;

pub(crate) type Pools = session::Pools<MySqlConnection>;
pub(crate) type Server = session::Server<MySqlConnection>;

/// A condition on a row of the bookkeeping: its table is still there.
pub(crate) const RECORD_HAS_TABLE: &str = "CAST(lower(if(name LIKE '%.%', name, concat(database(), '.', name))) AS binary) \
     IN (SELECT CAST(lower(concat(table_schema, '.', table_name)) AS binary) FROM information_schema.tables)";

impl Server {
    pub async fn load(&self, load: Arc<Load>, context: &Context) -> Result<u64> {
        let mut session = self.begin(Purpose::Load, context).await?;
        match session.watch.run(load::load(&mut session.connection, load, context)).await {
            Ok((rows, commit)) => session.end_with(Ok(rows), commit).await,
            Err(error) => session.end(Err(error)).await,
        }
    }
}

pub(crate) fn table_probe(table: &str) -> Query {
    let (database, name) = schema::split(table);
    let database = database.map_or(Param::Null, |database| Param::Text(database.to_owned()));
    let sql = "SELECT 1 FROM information_schema.tables \
               WHERE table_schema = coalesce(:database, database()) AND table_name = :name";
    Query::read_only(sql, Bindings::default().with("database", database).with_text("name", name))
}
