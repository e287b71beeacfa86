//! What the SQL sources have in common.

use std::sync::Arc;

use super::{Connector, Reading, Site, Work, mysql, postgres, sqlite};
use crate::context::Context;
use crate::destination::DestinationState;
use crate::error::Result;
use crate::params::Bindings;
use crate::rows::Output;
use crate::sql::{Dialect, Query};
use crate::table::{LOADS, Load};
use crate::warehouse::Reader;
use crate::{Job, Runner};

pub(super) struct Databases;

impl Connector for Databases {
    fn test<'a>(&self, Site { runner, source, .. }: Site<'a>, context: &'a Context) -> Work<'a, String> {
        Box::pin(async move {
            // With connections of its own, since an idle one says nothing of whether a new one would be let in.
            let alone = Runner { postgres: Arc::default(), mysql: Arc::default(), ..runner.clone() };
            let database = alone.database_of(source)?;
            let sql = match database.dialect() {
                Dialect::Postgres => {
                    "SELECT 'PostgreSQL ' || split_part(current_setting('server_version'), ' ', 1) || ' answered'"
                }
                Dialect::Mysql => {
                    "SELECT concat(if(version() LIKE '%MariaDB%', 'MariaDB ', 'MySQL '), \
                         substring_index(version(), '-', 1), ' answered')"
                }
                Dialect::Sqlite => {
                    "SELECT 'The SQLite file can be read, and has ' || count(*) || iif(count(*) = 1, ' table', ' tables') \
                         FROM sqlite_schema WHERE type = 'table'"
                }
            };
            let reader = Reader { database, context: context.clone(), spool_folder: runner.spool_folder() };
            let answer = reader.value(Query::read_only(sql, Bindings::default())).await;
            tokio::join!(alone.postgres.close(), alone.mysql.close());
            Ok(answer?.unwrap_or_default())
        })
    }

    fn read<'a>(&self, site: Site<'a>, reading: Reading<'a>, output: Output) -> Work<'a, ()> {
        let Reading { job, bookmark, bindings, read_only } = reading;
        Box::pin(async move {
            let (database, origin) = (site.runner.database(&job.config, site.name)?, &job.pipeline.from);
            let whole_table =
                origin.table.as_ref().map(|table| format!("SELECT * FROM {}", database.dialect().table(table)));
            let mut sql = origin.query.clone().or(whole_table).unwrap_or_default();
            let narrowed = bookmark.filter(|_| !read_only).map(|bookmark| bookmark.narrow(&sql, database.dialect()));
            let inner = narrowed.map(|narrowed| std::mem::replace(&mut sql, narrowed));
            output.context.request(site.name).await?;
            database.read(Query { sql, bindings, read_only, inner }, output).await
        })
    }

    fn load<'a>(&self, site: Site<'a>, job: &'a Job, load: Load, context: &'a Context) -> Work<'a, u64> {
        Box::pin(async move {
            let database = site.runner.database(&job.config, site.name)?;
            context.request(site.name).await?;
            database.load(load, context).await
        })
    }

    fn state<'a>(&self, site: Site<'a>, job: &'a Job, context: &'a Context) -> Work<'a, DestinationState> {
        Box::pin(async move {
            let (reader, table) = (site.runner.reader(&job.config, site.name, context)?, job.pipeline.table(&job.name));
            context.request(site.name).await?;
            reader.table_state(table).await.map_err(|error| error.within(format!("table `{table}`")))
        })
    }

    fn has_receipt<'a>(&self, site: Site<'a>, job: &'a Job, load_id: &'a str, context: &'a Context) -> Work<'a, bool> {
        Box::pin(async move {
            let reader = site.runner.reader(&job.config, site.name, context)?;
            let id = Bindings::default().with_text("id", load_id);
            let receipt = Query::read_only(format!("SELECT 1 FROM {LOADS} WHERE id = :id"), id);
            context.request(site.name).await?;
            // MySQL names a new table only after the commit that has the receipt.
            Ok(!reader.database.is_missing()
                && reader.has_table(job.pipeline.table(&job.name)).await?
                && reader.has_table(LOADS).await?
                && reader.value(receipt).await?.is_some())
        })
    }
}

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
