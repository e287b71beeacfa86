//! Sends rows to a table: all in one `COPY`, and only if the server refuses one of them, again in windows of text.
//! Rows with a key, and those for a table that `COPY` cannot write, go through a temporary table.

use std::ops::Range;
use std::sync::Arc;

use sqlx::postgres::PgDatabaseError;
use sqlx::{AssertSqlSafe, PgConnection};

use super::binary::{self, CopyBinary};
use super::skips::Before;
use super::text::{CopyText, decode};
use crate::connector::merge::{self, Effect, ORDER, Statement};
use crate::connector::session::Backend;
use crate::connector::sift::{self, Failure, SAVE, Sink, UNDO};
use crate::context::Context;
use crate::error::{Error, Result, excerpt};
use crate::sql::{Dialect, joined, quoted};
use crate::table::{Encoded, Encoder, Feed, Load, Plan, RowChange, Write};
use crate::thread::with_heartbeat;

const STAGE: &str = "pg_temp._heddle_stage";
/// Bad data, a broken constraint, a view's check, a value too large for an index, and an exception from a trigger.
const ROW_STATES: [&str; 5] = ["22", "23", "44", "54000", "P0"];

pub(super) async fn write(
    connection: &mut PgConnection,
    table: &str,
    load: &Arc<Load>,
    plan: &Plan,
    context: &Context,
) -> Result<RowChange> {
    let text = CopyText::of(plan, connection).await?;
    let feed = |repeats| Feed::start(load, Encoder::new(plan, text.clone(), context), repeats);
    let is_staged = matches!(load.write, Write::Keyed { .. }) || plan.hooks.bars_copy;
    let mut sink = Table { connection, table, load, plan, context, is_staged };
    // At the commit it would be too late to tell the row. A replace needs the delay, to bring back rows that others name.
    let immediate = if load.write == Write::Replace { "" } else { "SET CONSTRAINTS ALL IMMEDIATE;" };
    sink.connection.run(format!("{immediate} {SAVE}")).await?;

    let is_single = is_staged && load.rows.spool.rows() == 1 && load.rows.spool.growth().is_none();
    // The server cannot be asked about values in the middle of a `COPY`.
    if !is_single && plan.target_columns().any(|column| column.loss_check.is_some()) {
        return sink.write_in_windows(feed(0)).await;
    }
    let binary = CopyBinary::of(plan).filter(|_| !load.rows.spool.is_small());
    let is_binary = binary.is_some();
    let mut all = binary.map_or_else(|| feed(0), |binary| Feed::start(load, Encoder::new(plan, binary, context), 0));
    let written = if is_single { sink.merge_one(&mut all).await } else { sink.copy_all(&mut all, is_binary).await };
    let encoded = all.finish().await?;
    with_heartbeat(context.save_rejected()).await?;
    let written = match written {
        Ok(change) if is_single || !is_staged => return Ok(change),
        Ok(change) => sink.merge_stage(change.taken).await,
        failed => failed,
    };
    match written {
        Ok(change) => sink.drop_stage().await.map(|()| change),
        Err(Failure::Load(error)) => Err(error),
        Err(Failure::Row { .. }) => sink.write_in_windows(feed(encoded)).await,
    }
}

struct Table<'a> {
    connection: &'a mut PgConnection,
    table: &'a str,
    load: &'a Load,
    plan: &'a Plan,
    context: &'a Context,
    /// The rows go through the stage.
    is_staged: bool,
}

impl Table<'_> {
    fn create_stage(&self) -> String {
        if !self.is_staged {
            return String::new();
        }
        format!(
            "CREATE TABLE {STAGE} AS SELECT {} FROM {} WITH NO DATA; \
             ALTER TABLE {STAGE} ADD {ORDER} bigint GENERATED ALWAYS AS IDENTITY (CACHE 10000);",
            self.plan.target_list(),
            self.table
        )
    }

    async fn drop_stage(&mut self) -> Result<()> {
        if self.is_staged {
            self.connection.run(format!("DROP TABLE {STAGE}")).await?;
        }
        Ok(())
    }

    /// Starts over from the savepoint.
    async fn write_in_windows(&mut self, feed: Feed) -> Result<RowChange> {
        self.connection.run(format!("{UNDO}; {} {SAVE}", self.create_stage())).await?;
        let (load, context) = (self.load, self.context);
        let change = sift::write(self, feed, load, context).await?;
        self.drop_stage().await.map(|()| change)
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
        Ok(Some(Before::count(self.connection, self.table, "0", &[]).await?))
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

    fn copy_sql(&self) -> String {
        format!("COPY {} ({}) FROM STDIN", if self.is_staged { STAGE } else { self.table }, self.plan.target_list())
    }

    async fn copy_all(&mut self, feed: &mut Feed, is_binary: bool) -> Result<RowChange, Failure> {
        let (sql, plan) = (self.copy_sql() + if is_binary { " (FORMAT binary)" } else { "" }, self.plan);
        if self.is_staged {
            self.connection.run(self.create_stage()).await.map_err(Error::from)?;
        }
        let before = self.before_copy().await?;
        let mut copy = self.connection.copy_in_raw(&sql).await.map_err(Error::from)?;
        let mut change = RowChange::default();
        if is_binary {
            copy.send(binary::HEADER).await.map_err(Error::from)?;
        }
        while let Some(batch) = feed.next().await {
            change.taken += batch.len() as u64;
            copy.send(batch.bytes).await.map_err(Error::from)?;
            self.load.report(change, self.context);
        }
        if is_binary {
            copy.send(binary::TRAILER).await.map_err(Error::from)?;
        }
        let reported = copy.finish().await.map_err(|error| failure(error, plan))?;
        self.check_copy(before, change.taken, reported).await?;
        Ok(RowChange { inserted: change.taken, ..change })
    }

    async fn merge_stage(&mut self, taken: u64) -> Result<RowChange, Failure> {
        self.connection.run(format!("ANALYZE {STAGE}")).await.map_err(Error::from)?;
        self.merge(STAGE, &[], taken).await
    }

    /// Spares the catalog a temporary table for each row of a `write` step.
    async fn merge_one(&mut self, feed: &mut Feed) -> Result<RowChange, Failure> {
        let Some(batch) = feed.next().await.filter(|batch| batch.len() == 1) else { return Ok(RowChange::default()) };
        self.check_values(&batch, 0..1).await?;
        let columns = (self.plan.target_columns().zip(1..))
            .map(|(column, number)| format!("${number}::text::{} AS {}", column.declaration, quoted(&column.name)));
        let stage = format!("(SELECT {}, 1 AS {ORDER}) AS one", joined(columns, ", "));
        self.merge(&stage, &decode(&batch.bytes), 1).await
    }

    async fn merge(&mut self, stage: &str, values: &[Option<String>], taken: u64) -> Result<RowChange, Failure> {
        let mut change = RowChange { taken, ..RowChange::default() };
        let (plan, hooks) = (self.plan, self.plan.hooks);
        for Statement { sql, effect, rows } in merge::statements(Dialect::Postgres, self.table, stage, self.load, plan)
        {
            let mut before = None;
            if match effect {
                Effect::Insert => hooks.on_insert,
                Effect::Update => hooks.on_update,
                Effect::Delete => hooks.on_delete,
            } {
                let counted =
                    Before::count(self.connection, self.table, &format!("SELECT count(*) FROM {rows}"), values).await;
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

impl Sink for Table<'_> {
    async fn control(&mut self, sql: &'static str) -> Result<()> {
        Ok(self.connection.run(sql.to_owned()).await.map(drop)?)
    }

    async fn write(&mut self, batch: &Encoded, rows: Range<usize>) -> Result<RowChange, Failure> {
        self.check_values(batch, rows.clone()).await?;
        let (sql, inserted) = (self.copy_sql(), rows.len() as u64);
        let before = self.before_copy().await?;
        let mut copy = self.connection.copy_in_raw(&sql).await.map_err(Error::from)?;
        copy.send(batch.bytes_of(rows)).await.map_err(Error::from)?;
        let reported = copy.finish().await.map_err(|error| failure(error, self.plan))?;
        self.check_copy(before, inserted, reported).await?;
        if !self.is_staged {
            return Ok(RowChange { inserted, ..RowChange::default() });
        }
        let change = self.merge_stage(inserted).await?;
        // Deleted rows would pile up, since nothing vacuums inside a transaction.
        self.connection.run(format!("TRUNCATE {STAGE}")).await.map_err(Error::from)?;
        Ok(change)
    }
}

fn failure(error: sqlx::Error, plan: &Plan) -> Failure {
    let reported = error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>());
    // A row that a policy refuses has the state of a missing grant.
    let is_of_a_row = |reported: &&PgDatabaseError| {
        ROW_STATES.iter().any(|state| reported.code().starts_with(state))
            || reported.routine() == Some("ExecWithCheckOptions")
    };
    let Some(reported) = reported.filter(is_of_a_row) else {
        return Failure::Load(error.into());
    };
    let column = (reported.column().and_then(|name| plan.column_in(&quoted(name), quoted)))
        .or_else(|| plan.column_in(reported.r#where()?, |name| format!(", column {name}: ")))
        .or_else(|| plan.column_in(reported.detail()?, |name| format!("({name})=(")));
    Failure::Row { column, problem: Error::from(error).message }
}
