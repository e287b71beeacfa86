//! Sends rows to a table: all in one `COPY`, and only if the server refuses one of them, again in windows of text.
//! Rows with a key, and those for a table that `COPY` cannot write, go through a temporary table.

use std::ops::Range;
use std::sync::Arc;

use heddle_connector::{Context, Encoded, Load, RowChange, Write, with_heartbeat};
use heddle_rows::{Cause, Error, Result, excerpt};
use heddle_sql::bisect::{self, Failure, RangeWriter, SAVE, UNDO};
use heddle_sql::merge::{self, Effect, ORDER, Statement};
use heddle_sql::{Feed, TablePlan, joined, quoted};
use sqlx::postgres::PgDatabaseError;
use sqlx::{AssertSqlSafe, PgConnection};

use crate::binary::{self, CopyBinary};
use crate::clear::clear;
use crate::dialect::MERGE;
use crate::error::{Classify, classify};
use crate::passthrough::Passthrough;
use crate::schema::execute;
use crate::skips::Before;
use crate::stage::{self, STAGE};
use crate::swap::Swap;
use crate::text::{CopyText, decode};

/// Bad data, a broken constraint, a view's check, a value too large for an index, and an exception from a trigger.
const ROW_STATES: [&str; 5] = ["22", "23", "44", "54000", "P0"];

pub(crate) struct TableWriter<'a> {
    pub connection: &'a mut PgConnection,
    pub table: &'a str,
    pub load: &'a Arc<Load>,
    pub plan: &'a TablePlan,
    pub context: &'a Context,
    /// The rows go through the stage.
    pub is_staged: bool,
    /// The rows go into its twin. It is given up if the server refuses one of them.
    pub swap: &'a mut Option<Swap>,
}

impl TableWriter<'_> {
    pub async fn write_all(mut self, passthrough: Option<Passthrough<'_>>) -> Result<RowChange> {
        let Self { load, plan, context, is_staged, .. } = self;
        let text = CopyText::of(plan, self.connection).await?;
        let feed = |repeats| Feed::start(load, plan, text.clone(), repeats, context);
        // A constraint that fails at the commit names no row. A replace keeps them deferred, to restore referenced rows.
        let immediate = if load.write == Write::Replace { "" } else { "SET CONSTRAINTS ALL IMMEDIATE;" };
        execute(self.connection, format!("{immediate} {SAVE}")).await?;
        if let Some(passthrough) = passthrough {
            return self.pass(passthrough).await;
        }

        let is_single = is_staged && load.rows.spool.rows() == 1 && load.rows.spool.open_spool().is_none();
        // The server cannot be asked about values in the middle of a `COPY`.
        if !is_single && plan.target_columns().any(|column| column.loss_check.is_some()) {
            return self.write_in_windows(feed(0)).await;
        }
        let binary = CopyBinary::of(plan).filter(|_| !load.rows.spool.is_small());
        let is_binary = binary.is_some();
        let mut all = binary.map_or_else(|| feed(0), |binary| Feed::start(load, plan, binary, 0, context));
        let written = if is_single { self.merge_one(&mut all).await } else { self.copy_all(&mut all, is_binary).await };
        let encoded = all.finish().await?;
        with_heartbeat(context.save_rejected()).await?;
        let written = match written {
            Ok(change) if !is_single => self.after_copy(change).await,
            other => other,
        };
        match written {
            Ok(change) => Ok(change),
            Err(Failure::Load(error)) => Err(error),
            Err(Failure::Row { .. }) => self.write_in_windows(feed(encoded)).await,
        }
    }

    async fn pass(&mut self, passthrough: Passthrough<'_>) -> Result<RowChange> {
        self.create_target().await?;
        let (target, options) = self.target();
        let change = passthrough.write(self.connection, (&target, options), self.load, self.plan, self.context).await?;
        with_heartbeat(self.context.save_rejected()).await?;
        self.after_copy(change).await.map_err(|failure| match failure {
            Failure::Load(error) => error,
            Failure::Row { problem, .. } => Error::of(Cause::NothingTaken, problem),
        })
    }

    /// What a `COPY` fills, and what follows its format.
    fn target(&self) -> (String, &'static str) {
        match &*self.swap {
            Some(swap) => (swap.twin.clone(), ", FREEZE"),
            None => (if self.is_staged { STAGE } else { self.table }.to_owned(), ""),
        }
    }

    async fn create_target(&mut self) -> Result<()> {
        match &*self.swap {
            Some(swap) => swap.create(self.connection, self.table).await,
            None if self.is_staged => {
                execute(self.connection, stage::create_sql(self.table, self.load, self.plan)).await.map(drop)
            }
            None => Ok(()),
        }
    }

    async fn after_copy(&mut self, mut change: RowChange) -> Result<RowChange, Failure> {
        if let Some(swap) = &*self.swap {
            swap.index(self.connection).await.map_err(|error| failure(error, self.plan))?;
        } else if self.is_staged {
            let rows = stage::prepare(self.connection, self.table, change.taken, self.load, self.plan).await?;
            change = self.merge(rows, &[], change.taken).await?;
            stage::drop(self.connection).await?;
        }
        Ok(change)
    }

    /// Starts over from the savepoint.
    async fn write_in_windows(&mut self, feed: Feed) -> Result<RowChange> {
        execute(self.connection, UNDO.to_owned()).await?;
        if self.swap.take().is_some() {
            clear(self.connection, self.table, self.plan.hooks, self.context).await?;
        }
        self.create_target().await?;
        execute(self.connection, SAVE.to_owned()).await?;
        let (load, context) = (self.load, self.context);
        let change = bisect::write(self, feed, load, context).await?;
        if self.is_staged {
            stage::drop(self.connection).await?;
        }
        Ok(change)
    }

    /// Refuses rows with a value that its column would round or cut.
    async fn check_values(&mut self, batch: &Encoded, rows: Range<usize>) -> Result<(), Failure> {
        let (plan, mut decoded) = (self.plan, Vec::new());
        for (index, column) in plan.target_columns().enumerate() {
            let Some(check) = &column.loss_check else { continue };
            if decoded.is_empty() {
                decoded.extend(rows.clone().map(|row| decode(batch.bytes_of(row..row + 1))));
            }
            let values: Vec<&str> = decoded.iter().filter_map(|row| row.get(index)?.as_deref()).collect();
            let sql = AssertSqlSafe(format!("SELECT value FROM unnest($1::text[]) AS value WHERE {check} LIMIT 1"));
            let found = sqlx::query_scalar::<_, String>(sql).bind(values).fetch_optional(&mut *self.connection).await;
            let problem = match found.map_err(|error| failure(error, plan)) {
                Ok(None) => continue,
                Ok(Some(value)) => format!("{} would be rounded or cut in a column of this type", excerpt(&value)),
                Err(Failure::Row { problem, .. }) => problem,
                Err(failure) => return Err(failure),
            };
            return Err(Failure::Row { column: Some(plan.readers[index].column.name().to_owned()), problem });
        }
        Ok(())
    }

    /// To be called before a `COPY`, if that is to the table itself and a trigger may skip rows.
    async fn before_copy(&mut self) -> Result<Option<Before>> {
        if self.is_staged || !self.plan.hooks.on_insert {
            return Ok(None);
        }
        Ok(Some(Before::count(self.connection, self.table, "0", &[]).await.classify()?))
    }

    /// Fails unless the server has taken as many rows as it was sent.
    async fn check_copy(&mut self, before: Option<Before>, sent: u64, reported: u64) -> Result<(), Failure> {
        let is_met = match before {
            Some(mut before) => {
                before.due = sent;
                before.is_met(self.connection, self.table, (Effect::Insert, reported), self.context).await?
            }
            None => reported >= sent,
        };
        if is_met { Ok(()) } else { Err(Failure::skipped()) }
    }

    fn copy_sql(&self, format: &str) -> String {
        let (target, options) = self.target();
        format!("COPY {target} ({}) FROM STDIN (FORMAT {format}{options})", self.plan.target_list())
    }

    async fn copy_all(&mut self, feed: &mut Feed, is_binary: bool) -> Result<RowChange, Failure> {
        let (sql, plan) = (self.copy_sql(if is_binary { "binary" } else { "text" }), self.plan);
        self.create_target().await?;
        let before = self.before_copy().await?;
        let mut copy = self.connection.copy_in_raw(&sql).await.classify()?;
        let mut change = RowChange::default();
        if is_binary {
            copy.send(binary::HEADER).await.classify()?;
        }
        while let Some(batch) = feed.next().await {
            change.taken += batch.len() as u64;
            copy.send(batch.bytes).await.classify()?;
            self.load.report(change, self.context);
        }
        if is_binary {
            copy.send(binary::TRAILER).await.classify()?;
        }
        let reported = copy.finish().await.map_err(|error| failure(error, plan))?;
        self.check_copy(before, change.taken, reported).await?;
        Ok(RowChange { inserted: change.taken, ..change })
    }

    /// Spares the catalog a temporary table for each row of a `write` step.
    async fn merge_one(&mut self, feed: &mut Feed) -> Result<RowChange, Failure> {
        let Some(batch) = feed.next().await.filter(|batch| batch.len() == 1) else { return Ok(RowChange::default()) };
        self.check_values(&batch, 0..1).await?;
        let columns = (self.plan.target_columns().zip(1..))
            .map(|(column, number)| format!("${number}::text::{} AS {}", column.declaration, quoted(&column.name)));
        let stage = format!("(SELECT {}, 1 AS {ORDER}) AS one", joined(columns, ", "));
        self.merge((&stage, false), &decode(&batch.bytes), 1).await
    }

    async fn merge(
        &mut self,
        stage: (&str, bool),
        values: &[Option<String>],
        taken: u64,
    ) -> Result<RowChange, Failure> {
        let mut change = RowChange { taken, ..RowChange::default() };
        let (plan, hooks) = (self.plan, self.plan.hooks);
        for Statement { sql, effect, rows } in merge::statements(&MERGE, self.table, stage, self.load, plan) {
            let mut before = None;
            if match effect {
                Effect::Insert => hooks.on_insert,
                Effect::Update => hooks.on_update,
                Effect::Delete => hooks.on_delete,
            } {
                let due = format!("SELECT count(*) FROM {rows}");
                let counted = Before::count(self.connection, self.table, &due, values).await;
                before = Some(counted.map_err(|error| failure(error, plan))?);
            }
            let mut written = self.execute(sql, values).await?;
            if let Some(before) = before {
                if before.is_met(self.connection, self.table, (effect, written), self.context).await? {
                    written = before.due;
                } else if effect != Effect::Update || self.any_differs(&rows, values).await? {
                    return Err(Failure::skipped());
                }
            }
            *effect.count_in(&mut change) += written;
        }
        Ok(change)
    }

    /// A trigger may well skip an update that would change nothing.
    async fn any_differs(&mut self, matched: &str, values: &[Option<String>]) -> Result<bool, Failure> {
        let plan = self.plan;
        // By text, since not every type can be compared, but a number may be spelled with more zeros.
        let differs = plan.target_columns().map(|column| {
            let (name, cast) = (quoted(&column.name), if column.declaration == "numeric" { "" } else { "::text" });
            format!("kept.{name}{cast} IS DISTINCT FROM fresh.{name}{cast}")
        });
        Ok(self.execute(format!("SELECT FROM {matched} WHERE {} LIMIT 1", joined(differs, " OR ")), values).await? > 0)
    }

    async fn execute(&mut self, sql: String, values: &[Option<String>]) -> Result<u64, Failure> {
        let query = values.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, value| query.bind(value));
        Ok(query.execute(&mut *self.connection).await.map_err(|error| failure(error, self.plan))?.rows_affected())
    }
}

impl RangeWriter for TableWriter<'_> {
    async fn control(&mut self, sql: &'static str) -> Result<()> {
        execute(self.connection, sql.to_owned()).await.map(drop)
    }

    async fn write(&mut self, batch: &Encoded, rows: Range<usize>) -> Result<RowChange, Failure> {
        self.check_values(batch, rows.clone()).await?;
        let (sql, inserted) = (self.copy_sql("text"), rows.len() as u64);
        let before = self.before_copy().await?;
        let mut copy = self.connection.copy_in_raw(&sql).await.classify()?;
        copy.send(batch.bytes_of(rows)).await.classify()?;
        let reported = copy.finish().await.map_err(|error| failure(error, self.plan))?;
        self.check_copy(before, inserted, reported).await?;
        if !self.is_staged {
            return Ok(RowChange { inserted, ..RowChange::default() });
        }
        execute(self.connection, format!("ANALYZE {STAGE}")).await?;
        let change = self.merge((STAGE, false), &[], inserted).await?;
        // Deleted rows would pile up, since nothing vacuums inside a transaction.
        execute(self.connection, format!("TRUNCATE {STAGE}")).await?;
        Ok(change)
    }
}

fn failure(error: sqlx::Error, plan: &TablePlan) -> Failure {
    let reported = error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>());
    // A row that a policy refuses has the state of a missing grant.
    let is_of_a_row = |reported: &&PgDatabaseError| {
        ROW_STATES.iter().any(|state| reported.code().starts_with(state))
            || reported.routine() == Some("ExecWithCheckOptions")
    };
    let Some(reported) = reported.filter(is_of_a_row) else { return Failure::Load(classify(error)) };
    let column = (reported.column().and_then(|name| plan.column_in(&quoted(name), quoted)))
        .or_else(|| plan.column_in(reported.r#where()?, |name| format!(", column {name}: ")))
        .or_else(|| plan.column_in(reported.detail()?, |name| format!("({name})=(")));
    Failure::Row { column, problem: classify(error).message }
}
