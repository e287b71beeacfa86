//! From a source's name to a connection.

use std::path::PathBuf;
use std::sync::Arc;

use heddle_model::{Config, Source, SourceKind, WAREHOUSE};

use crate::connector::{Database, command, folder, mysql, postgres, sqlite, tls};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::params::Bindings;
use crate::sql::{Dialect, Query};
use crate::warehouse::Reader;
use crate::{Runner, expand};

impl Runner {
    pub(crate) async fn test(&self, source: &Source, context: &Context) -> Result<String> {
        let path = || self.environment.source_path(source);
        match source.kind {
            SourceKind::Http => self.api("", source)?.test(context).await,
            SourceKind::Mqtt | SourceKind::Nats => self.test_broker(source, context).await,
            SourceKind::Folder => folder::test(path()?).await,
            SourceKind::Command if !self.environment.allow_commands => Err(command::refusal()),
            SourceKind::Command => {
                command::check_folder(&path()?).map(|()| "Commands may run in this folder".to_owned())
            }
            SourceKind::Postgres | SourceKind::Mysql | SourceKind::Sqlite => {
                // With connections of its own, since an idle one says nothing of whether a new one would be let in.
                let alone = Self { postgres: Arc::default(), mysql: Arc::default(), ..self.clone() };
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
                let reader = Reader { database, context: context.clone(), spool_folder: self.spool_folder() };
                let answer = reader.value(Query::read_only(sql, Bindings::default())).await;
                tokio::join!(alone.postgres.close(), alone.mysql.close());
                Ok(answer?.unwrap_or_default())
            }
        }
    }

    pub(crate) fn spool_folder(&self) -> PathBuf {
        self.environment.data_dir.join("tmp")
    }

    pub(crate) fn reader(&self, config: &Config, source: &str, context: &Context) -> Result<Reader> {
        Ok(Reader {
            database: self.database(config, source)?,
            context: context.clone(),
            spool_folder: self.spool_folder(),
        })
    }

    pub(crate) fn database(&self, config: &Config, name: &str) -> Result<Database> {
        match (config.resolve(name), config.sources.get(config.resolve(name))) {
            (WAREHOUSE, _) if self.environment.allowed_paths.is_some() => Err(no_warehouse()),
            (WAREHOUSE, _) => {
                Ok(self.sqlite_file(std::path::absolute(self.environment.data_dir.join("warehouse.db"))?, true))
            }
            (resolved, Some(source)) if source.kind == SourceKind::Sqlite && resolved == config.resolve(WAREHOUSE) => {
                Ok(self.sqlite_file(self.environment.source_path(source)?, true))
            }
            (_, Some(source)) => self.database_of(source),
            (name, None) => Err(Error::new(format!("there is no data source `{name}`"))),
        }
    }

    fn database_of(&self, source: &Source) -> Result<Database> {
        let url = |dialect| tls::settle(expand::url(source)?, dialect, &self.environment);
        match source.kind {
            SourceKind::Postgres => {
                Ok(Database::Postgres(postgres::Server::new(url(Dialect::Postgres)?, self.postgres.clone())))
            }
            SourceKind::Mysql => Ok(Database::Mysql(mysql::Server::new(url(Dialect::Mysql)?, self.mysql.clone()))),
            SourceKind::Sqlite => Ok(self.sqlite_file(self.environment.source_path(source)?, false)),
            kind => Err(Error::new(format!("a {} source has no tables", kind.name()))),
        }
    }

    fn sqlite_file(&self, path: PathBuf, is_warehouse: bool) -> Database {
        Database::Sqlite(sqlite::File { path, writers: self.sqlite.clone(), is_warehouse })
    }
}

pub(crate) fn no_warehouse() -> Error {
    Error::new("a collector cannot read the warehouse")
}
