//! The steps of a load that each database does in its own way.

use std::sync::Arc;

use heddle_connector::{Bindings, Context, Load, RowChange};
use heddle_rows::{Error, Result};

use crate::dialect::Dialect;
use crate::metadata::{Metadata, Receipt};
use crate::plan::{Existing, TablePlan};

/// A connection inside a transaction. [`load`](crate::load) calls its methods in this order.
#[expect(async_fn_in_trait, reason = "SQLite's session stays on its thread, so the futures need not be Send")]
pub trait Session {
    const DIALECT: &'static Dialect;

    /// Runs a statement, and returns how many rows it changed.
    async fn execute(&mut self, sql: &str, bindings: &Bindings) -> Result<u64>;

    /// The same for a user's statement, which means what it means in the database's own client.
    async fn run_as_written(&mut self, sql: &str, bindings: &Bindings) -> Result<u64>;

    /// Runs a query of two columns, each of which is text or an integer.
    async fn pairs(&mut self, sql: &str, bindings: &Bindings) -> Result<Vec<[String; 2]>>;

    /// Keeps Heddle's other loads, in every process, from the table until the commit.
    async fn lock(&mut self, table: &str) -> Result<()>;

    async fn find_metadata(&mut self) -> Result<Metadata>;

    /// Nothing if the table is not there.
    async fn inspect(&mut self, table: &str) -> Result<Option<Existing>>;

    /// Creates the metadata tables as far as this login may. It may commit, and thereby lose the lock.
    async fn create_metadata(&mut self, with_positions: bool) -> Result<()>;

    /// False if changing a column's type would harm something that a user has added.
    async fn may_retype(&mut self, table: &str, existing: &Existing) -> Result<bool>;

    /// Gives the table the plan's columns. It may commit.
    async fn reshape(&mut self, load: &Load, plan: &TablePlan, context: &Context) -> Result<()>;

    /// Also deletes expired receipts, and may commit that. False if the receipt is there already.
    async fn write_receipt(&mut self, receipt: Receipt<'_>) -> Result<bool>;

    /// Keeps the foreign keys from and to a table from acting. Returns the statements that undo that.
    async fn suspend_foreign_keys(&mut self, table: &str) -> Result<Vec<String>>;

    /// Deletes all of the table's rows for a replace, and none of another table. It may leave that to [`Self::complete`].
    async fn clear(&mut self, load: &Load, plan: &TablePlan, context: &Context) -> Result<()>;

    /// Writes the rows, and rejects those that the table refuses.
    async fn write(&mut self, load: &Arc<Load>, plan: &TablePlan, context: &Context) -> Result<RowChange>;

    /// Gives a table that has been filled what is better added after its rows, such as a new one's indexes.
    async fn complete(&mut self, _: &Load, _: &TablePlan, _: &Context) -> Result<()> {
        Ok(())
    }
}

pub fn would_cascade(other_table: &str) -> Error {
    Error::new(format!(
        "replacing its rows would change those of `{other_table}` through a foreign key's ON DELETE; use an upsert"
    ))
}

pub const ROUTED: &str =
    "the table's triggers or rules wrote to other tables in place of some rows, which count as written";
pub const OLD_ROWS_STAY: &str =
    "a trigger, a rule or a policy keeps old rows from being deleted, so a replace would add to them; use an upsert";
