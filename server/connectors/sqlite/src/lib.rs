//! SQLite files as origins and destinations.

mod browse;
mod catalog;
mod dialect;
mod error;
mod insert;
mod load;
mod read;
mod schema;
mod session;
mod types;
mod writer;

use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use heddle_connector::{Connector, Context, Load, Output, Site, on_thread};
use heddle_model::WAREHOUSE;
use heddle_rows::Result;
use heddle_sql::{Database, Dialect, Driver, Query, Script, Snapshot};
use rusqlite::limits::Limit;

use crate::dialect::DIALECT;
use crate::error::Classify;
use crate::session::{SqliteSession, at_once};
use crate::writer::{Writer, Writers};

pub fn connector() -> Box<dyn Connector> {
    Box::new(Files(Arc::default()))
}

struct Files(Arc<Writers>);

#[async_trait]
impl Connector for Files {
    fn connect(&self, site: Site) -> Result<Arc<dyn heddle_connector::Connection>> {
        let path = match site.name == WAREHOUSE {
            true => std::path::absolute(site.environment.data_dir.join("warehouse.db"))?,
            false => site.environment.source_path(&site.source)?,
        };
        let file = SqliteFile { path, writers: self.0.clone(), is_warehouse: site.is_warehouse };
        Ok(Database::connection(site, file))
    }

    async fn close(&self) {
        self.0.close().await
    }
}

struct SqliteFile {
    path: PathBuf,
    writers: Arc<Writers>,
    /// The warehouse reads as empty until something is written to it.
    is_warehouse: bool,
}

impl SqliteFile {
    fn writer(&self) -> Result<Writer> {
        // SQLite would let everybody read it. Where this fails, the file is there or the writer says why it cannot be.
        if self.is_warehouse && self.path.ends_with("warehouse.db") {
            _ = std::fs::File::options().write(true).create_new(true).mode(0o640).open(&self.path);
        }
        self.writers.of(&self.path)
    }
}

#[async_trait]
impl Driver for SqliteFile {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    async fn read(&self, query: Query, output: Output) -> Result<()> {
        let (path, is_warehouse) = (self.path.clone(), self.is_warehouse);
        on_thread(move || read::read(&path, is_warehouse, &query, output)).await
    }

    async fn snapshot<'a>(&'a self, context: &'a Context) -> Result<Box<dyn Snapshot + 'a>> {
        let (path, is_warehouse, context) = (self.path.clone(), self.is_warehouse, context.clone());
        Ok(Box::new(read::OpenFile(Some(on_thread(move || read::open(&path, is_warehouse, &context)).await?))))
    }

    async fn load(&self, load: Arc<Load>, context: &Context) -> Result<u64> {
        load::load(&self.writer()?, load, context).await
    }

    async fn run_task(&self, script: Arc<Script>, context: &Context) -> Result<u64> {
        let own = context.clone();
        let run = move |connection: &rusqlite::Connection| {
            // Without this, `ATTACH` would reach other files.
            connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0).classify()?;
            at_once(heddle_sql::run_task(&mut SqliteSession::new(connection), &script, &own))
        };
        self.writer()?.write_and_close(context, run).await
    }

    async fn drop_table(&self, table: &str, context: &Context) -> Result<()> {
        let table = table.to_owned();
        let drop = move |connection: &_| at_once(heddle_sql::drop_table(&mut SqliteSession::new(connection), &table));
        self.writer()?.write_alone(context, drop).await
    }

    fn file(&self) -> Option<&Path> {
        Some(&self.path)
    }
}
