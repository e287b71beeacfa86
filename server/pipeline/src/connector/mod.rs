//! One module for each kind of source.

pub(crate) mod command;
pub(crate) mod folder;
pub(crate) mod http;
mod merge;
pub(crate) mod mysql;
mod placeholders;
pub(crate) mod postgres;
mod session;
mod sift;
pub(crate) mod sqlite;
pub(crate) mod tls;

use std::sync::Arc;

use crate::context::Context;
use crate::error::Result;
use crate::rows::Output;
use crate::sql::{Dialect, Query};
use crate::table::Load;

/// A SQL source, ready to use.
#[derive(Clone)]
pub(crate) enum Database {
    Sqlite(sqlite::File),
    Postgres(postgres::Server),
    Mysql(mysql::Server),
}

impl Database {
    pub fn dialect(&self) -> Dialect {
        match self {
            Self::Sqlite(_) => Dialect::Sqlite,
            Self::Postgres(_) => Dialect::Postgres,
            Self::Mysql(_) => Dialect::Mysql,
        }
    }

    /// Whether it is a file that the first load will create.
    pub fn is_missing(&self) -> bool {
        matches!(self, Self::Sqlite(file) if !file.path.exists())
    }

    pub async fn read(&self, query: Query, output: Output) -> Result<()> {
        match self {
            Self::Sqlite(file) => file.read(query, output).await,
            Self::Postgres(server) => Box::pin(server.read(query, output)).await,
            Self::Mysql(server) => Box::pin(server.read(query, output)).await,
        }
    }

    /// Commits all of the load or none of it, and returns how many rows were written.
    pub async fn load(&self, load: Load, context: &Context) -> Result<u64> {
        let place = format!("table `{}`", load.table);
        match self {
            Self::Sqlite(file) => file.load(Arc::new(load), context).await,
            Self::Postgres(server) => Box::pin(server.load(Arc::new(load), context)).await,
            Self::Mysql(server) => Box::pin(server.load(Arc::new(load), context)).await,
        }
        .map_err(|error| error.within(place))
    }

    /// Drops a table and its record.
    pub async fn drop_table(&self, table: &str, context: &Context) -> Result<()> {
        match self {
            Self::Sqlite(file) => file.drop_table(table, context).await,
            Self::Postgres(server) => server.drop_table(table, context).await,
            Self::Mysql(server) => server.drop_table(table, context).await,
        }
    }

    /// A query with a row if the table is there.
    pub fn table_probe(&self, table: &str) -> Query {
        match self {
            Self::Sqlite(_) => sqlite::table_probe(table),
            Self::Postgres(_) => postgres::table_probe(table),
            Self::Mysql(_) => mysql::table_probe(table),
        }
    }
}
