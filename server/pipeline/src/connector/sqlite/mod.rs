//! SQLite files as origins and destinations.

mod insert;
mod load;
mod metadata;
mod read;
mod schema;
mod types;
mod writer;

use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use types::new_column;
pub(crate) use writer::Writers;

use crate::context::Context;
use crate::error::Result;
use crate::params::Bindings;
use crate::rows::Output;
use crate::sql::Query;
use crate::table::Load;
use crate::thread::on_thread;

#[derive(Clone)]
pub(crate) struct File {
    pub path: PathBuf,
    pub writers: Arc<Writers>,
    /// The warehouse reads as empty until something is written to it.
    pub is_warehouse: bool,
}

impl File {
    pub async fn read(&self, query: Query, output: Output) -> Result<()> {
        let (path, is_warehouse) = (self.path.clone(), self.is_warehouse);
        on_thread(move || read::read(&path, is_warehouse, &query, output)).await
    }

    pub async fn load(&self, load: Arc<Load>, context: &Context) -> Result<u64> {
        // SQLite would let everybody read it. Where this fails, the file is there or the load says why it cannot be.
        if self.is_warehouse && self.path.ends_with("warehouse.db") {
            _ = std::fs::File::options().write(true).create_new(true).mode(0o640).open(&self.path);
        }
        load::load(&self.writers.of(&self.path)?, load, context).await
    }

    pub async fn drop_table(&self, table: &str, context: &Context) -> Result<()> {
        let table = table.to_owned();
        self.writers
            .of(&self.path)?
            .write_alone(context, move |connection| schema::drop_table(connection, &table))
            .await
    }
}

pub(crate) fn table_probe(table: &str) -> Query {
    let sql = "SELECT 1 FROM sqlite_schema WHERE type IN ('table', 'view') AND name = :table COLLATE NOCASE";
    Query::read_only(sql, Bindings::default().with_text("table", table))
}
