//! From a source's name to a connection.

use std::path::PathBuf;
use std::sync::Arc;

use heddle_model::{Config, Source, SourceKind, WAREHOUSE};
use url::Url;

use crate::connector::{Database, mysql, postgres, sqlite};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::warehouse::Reader;
use crate::{Runner, expand};

impl Runner {
    /// Keeps pipelines out of the PostgreSQL that holds the server's own users, tokens and runs.
    pub fn keeping_out_of(self, store: Option<&str>) -> Self {
        Self { store: store.and_then(|url| Url::parse(url).ok()).map(Arc::new), ..self }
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

    pub(crate) fn database_of(&self, source: &Source) -> Result<Database> {
        match source.kind {
            SourceKind::Postgres => {
                let url = expand::url(source)?;
                if self.store.as_ref().is_some_and(|store| login(store) == login(&url)) {
                    return Err(Error::new(
                        "that is the login to Heddle's own store; give the source another database or user",
                    ));
                }
                Ok(Database::Postgres(postgres::Server::new(url, &self.environment, self.postgres.clone())?))
            }
            SourceKind::Mysql => {
                mysql::Server::new(expand::url(source)?, &self.environment, self.mysql.clone()).map(Database::Mysql)
            }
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

fn login(url: &Url) -> impl PartialEq {
    (url.host_str(), url.port().unwrap_or(5432), url.path(), url.username())
}
