//! Sends rows to a table: all in one `COPY`, and only if the server refuses one of them, again in windows of text.

use std::ops::Range;
use std::sync::Arc;

use sqlx::postgres::PgDatabaseError;
use sqlx::{AssertSqlSafe, PgConnection};

use super::binary::{self, CopyBinary};
use super::text::{CopyText, decode};
use crate::connector::merge::{self, ORDER};
use crate::connector::session::Backend;
use crate::connector::sift::{self, Failure, SAVE, Sink, UNDO};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::sql::{Dialect, joined, quoted};
use crate::table::{Encoded, Encoder, Feed, Load, Plan, RowChange, Write};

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
    let feed = |repeats| Feed::start(load, Encoder::new(plan, CopyText, context), repeats);
    let is_keyed = matches!(load.write, Write::Keyed { .. });
    let mut sink = Table { connection, table, load, plan, is_keyed };
    // At the commit it would be too late to tell the row. A replace needs the delay, to bring back rows that others name.
    let immediate = if load.write == Write::Replace { "" } else { "SET CONSTRAINTS ALL IMMEDIATE;" };
    sink.connection.run(format!("{immediate} {SAVE}")).await?;

    let binary = CopyBinary::of(plan).filter(|_| !load.rows.spool.is_small());
    let is_binary = binary.is_some();
    let mut all = binary.map_or_else(|| feed(0), |binary| Feed::start(load, Encoder::new(plan, binary, context), 0));
    let is_single = is_keyed && load.rows.spool.rows() == 1 && load.rows.spool.growth().is_none();
    let written =
        if is_single { sink.merge_one(&mut all).await } else { sink.copy_all(&mut all, is_binary, context).await };
    let encoded = all.finish().await?;
    context.save_rejected().await?;
    let written = match written {
        Ok(change) if is_single || !is_keyed => return Ok(change),
        Ok(change) => sink.merge_stage(change.taken).await,
        failed => failed,
    };
    let change = match written {
        Ok(change) => change,
        Err(Failure::Load(error)) => return Err(error),
        Err(Failure::Row { .. }) => {
            sink.connection.run(format!("{UNDO}; {} {SAVE}", sink.create_stage())).await?;
            sift::write(&mut sink, feed(encoded), load, context).await?
        }
    };
    if is_keyed {
        sink.connection.run(format!("DROP TABLE {STAGE}")).await?;
    }
    Ok(change)
}

struct Table<'a> {
    connection: &'a mut PgConnection,
    table: &'a str,
    load: &'a Load,
    plan: &'a Plan,
    /// The rows go through the stage.
    is_keyed: bool,
}

impl Table<'_> {
    fn create_stage(&self) -> String {
        if !self.is_keyed {
            return String::new();
        }
        format!(
            "CREATE TABLE {STAGE} AS SELECT {} FROM {} WITH NO DATA; \
             ALTER TABLE {STAGE} ADD {ORDER} bigint GENERATED ALWAYS AS IDENTITY (CACHE 10000);",
            self.plan.target_list(),
            self.table
        )
    }

    fn copy_sql(&self) -> String {
        format!("COPY {} ({}) FROM STDIN", if self.is_keyed { STAGE } else { self.table }, self.plan.target_list())
    }

    async fn copy_all(&mut self, feed: &mut Feed, is_binary: bool, context: &Context) -> Result<RowChange, Failure> {
        let (sql, plan) = (self.copy_sql() + if is_binary { " (FORMAT binary)" } else { "" }, self.plan);
        if self.is_keyed {
            self.connection.run(self.create_stage()).await.map_err(Error::from)?;
        }
        let mut copy = self.connection.copy_in_raw(&sql).await.map_err(Error::from)?;
        let mut change = RowChange::default();
        if is_binary {
            copy.send(binary::HEADER).await.map_err(Error::from)?;
        }
        while let Some(batch) = feed.next().await {
            change.taken += batch.len() as u64;
            copy.send(batch.bytes).await.map_err(Error::from)?;
            self.load.report(change, context);
        }
        if is_binary {
            copy.send(binary::TRAILER).await.map_err(Error::from)?;
        }
        Ok(RowChange { inserted: copy.finish().await.map_err(|error| failure(error, plan))?, ..change })
    }

    async fn merge_stage(&mut self, taken: u64) -> Result<RowChange, Failure> {
        self.connection.run(format!("ANALYZE {STAGE}")).await.map_err(Error::from)?;
        self.merge(STAGE, &[], taken).await
    }

    /// Spares the catalog a temporary table for each row of a `write` step.
    async fn merge_one(&mut self, feed: &mut Feed) -> Result<RowChange, Failure> {
        let Some(batch) = feed.next().await.filter(|batch| batch.len() == 1) else { return Ok(RowChange::default()) };
        let columns = (self.plan.target_columns().zip(1..))
            .map(|(column, number)| format!("${number}::text::{} AS {}", column.declaration, quoted(&column.name)));
        let stage = format!("(SELECT {}, 1 AS {ORDER}) AS one", joined(columns, ", "));
        self.merge(&stage, &decode(&batch.bytes), 1).await
    }

    async fn merge(&mut self, stage: &str, values: &[Option<String>], taken: u64) -> Result<RowChange, Failure> {
        let mut change = RowChange { taken, ..RowChange::default() };
        for (sql, count) in merge::statements(Dialect::Postgres, self.table, stage, self.load, self.plan) {
            let query = values.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, value| query.bind(value));
            let done = query.execute(&mut *self.connection).await.map_err(|error| failure(error, self.plan))?;
            *count(&mut change) += done.rows_affected();
        }
        Ok(change)
    }
}

impl Sink for Table<'_> {
    async fn control(&mut self, sql: &'static str) -> Result<()> {
        Ok(self.connection.run(sql.to_owned()).await.map(drop)?)
    }

    async fn write(&mut self, batch: &Encoded, rows: Range<usize>) -> Result<RowChange, Failure> {
        let sql = self.copy_sql();
        let mut copy = self.connection.copy_in_raw(&sql).await.map_err(Error::from)?;
        copy.send(batch.bytes_of(rows)).await.map_err(Error::from)?;
        let inserted = copy.finish().await.map_err(|error| failure(error, self.plan))?;
        if !self.is_keyed {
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
    let Some(reported) = reported.filter(|reported| ROW_STATES.iter().any(|state| reported.code().starts_with(state)))
    else {
        return Failure::Load(error.into());
    };
    let column = (reported.column().and_then(|name| plan.column_in(&quoted(name), quoted)))
        .or_else(|| plan.column_in(reported.r#where()?, |name| format!(", column {name}: ")))
        .or_else(|| plan.column_in(reported.detail()?, |name| format!("({name})=(")));
    Failure::Row { column, problem: Error::from(error).message }
}
