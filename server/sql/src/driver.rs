//! What the crate of a database does for each of its sources.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use heddle_connector::{Bindings, Context, Load, MakeLoad, Output};
use heddle_model::Signal;
use heddle_rows::{Error, Result};

use crate::dialect::Dialect;
use crate::task::Script;

#[async_trait]
pub trait Driver: Any + Send + Sync {
    fn dialect(&self) -> &'static Dialect;

    async fn read(&self, query: Query, output: Output) -> Result<()>;

    /// Begins a transaction in which all queries see the database as it is now.
    async fn snapshot<'a>(&'a self, context: &'a Context) -> Result<Box<dyn Snapshot + 'a>>;

    /// Reads on the control connection, which does not count as a thread.
    async fn read_aside(&self, query: Query, output: Output) -> Result<()> {
        self.read(query, output).await
    }

    /// A ready-made reading of its health, also on the control connection.
    async fn signal(&self, _: Signal, _: &Context) -> Result<f64> {
        Err(Error::new("this database has no such signal"))
    }

    /// Runs [`load`](crate::load) in a transaction.
    async fn load(&self, load: Arc<Load>, context: &Context) -> Result<u64>;

    /// Runs [`run_task`](crate::run_task) in a transaction, on a connection that is not used again.
    async fn run_task(&self, script: Arc<Script>, context: &Context) -> Result<u64>;

    /// Runs [`drop_table`](crate::drop_table) in a transaction.
    async fn drop_table(&self, table: &str, context: &Context) -> Result<()>;

    /// Where the database is, if it is a file. The first load creates that.
    fn file(&self) -> Option<&Path> {
        None
    }

    /// The work that loads a table of another database without reading its values, if there is a way to try that.
    fn copy<'a>(
        &'a self,
        _origin: &'a dyn Driver,
        _table: &'a str,
        _: &'a dyn MakeLoad,
        _: &'a Context,
    ) -> Option<BoxFuture<'a, Result<Option<u64>>>> {
        None
    }
}

/// A read-only transaction that stays open. It has a connection for as long.
#[async_trait]
pub trait Snapshot: Send {
    /// By this other connections can see the same rows, if the database lets them.
    fn id(&self) -> Option<&str>;

    /// After an error it cannot be used again.
    async fn read(&mut self, query: Query, output: Output) -> Result<()>;

    async fn end(&mut self);
}

/// One statement that returns rows, with `:name` for each value. It runs read-only.
#[derive(Clone, Debug)]
pub struct Query {
    pub sql: String,
    pub bindings: Bindings,
    /// Its rows are an origin's, and so are worth a further round trip to make sure that they came whole.
    pub is_origin: bool,
    /// The query that `sql` is wrapped around. Only that one tells MySQL's client the table of each column.
    pub inner: Option<String>,
    /// The [`Snapshot::id`] whose rows it is to see.
    pub snapshot: Option<String>,
}

impl Query {
    pub fn new(sql: impl Into<String>, bindings: Bindings) -> Self {
        Self { sql: sql.into(), bindings, is_origin: false, inner: None, snapshot: None }
    }

    /// The table, if the query is [`Dialect::select_all`] or is wrapped around that, as for an origin that names a table.
    pub fn table(&self, dialect: &Dialect) -> Option<String> {
        let sql = self.inner.as_ref().unwrap_or(&self.sql);
        let mark = &dialect.syntax.name_quote.to_string();
        let name = sql.strip_prefix("SELECT * FROM ")?.strip_prefix(mark)?.strip_suffix(mark)?;
        let table = name.replacen(&format!("{mark}.{mark}"), ".", 1).replace(&mark.repeat(2), mark);
        (dialect.select_all(&table) == *sql).then_some(table)
    }
}
