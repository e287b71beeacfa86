//! Copies a large table to another without reading its values: `COPY` out and in, both in binary.
//!
//! It is only an attempt. At anything out of the way, from a type that would need converting to a row that the
//! destination refuses, it is rolled back and the usual way takes over, which can tell the row and the cause.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Column, Executor, PgConnection, SqlSafeStr, Statement, TypeInfo};

use super::{Server, load, types};
use crate::Job;
use crate::collect::Collected;
use crate::connector::session::Purpose;
use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::rows::{Field, MAX_ROW_BYTES};
use crate::sql::{Dialect, joined, quoted};
use crate::table::{Load, Plan, RowChange, TableColumn};

/// Below this there is little to gain.
const SMALLEST_TABLE_BYTES: i64 = 1 << 20;
const SENT_BYTES: usize = 128 << 10;
/// The destination's locks are not held for an origin that stalls.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Passage<'a> {
    origin: &'a mut PgConnection,
    table: String,
    /// Each with its type's name.
    columns: Vec<(Field, String)>,
}

/// The connection is sound, and only its transaction is to be undone.
fn unsuitable() -> Error {
    Error::of(Cause::NothingTaken, "the rows cannot pass as they are")
}

/// The type that the origin is to send, if each value of its column goes into the target unchanged.
fn cast(from: &str, target: &TableColumn) -> Option<&'static str> {
    let (to, takes): (_, &[_]) = match target.declaration.as_str() {
        "int2" | "smallint" => ("int2", &[]),
        "int4" | "integer" => ("int4", &["int2"]),
        "int8" | "bigint" => ("int8", &["int2", "int4"]),
        "float8" | "double precision" => ("float8", &[]),
        "bool" | "boolean" => ("bool", &[]),
        "text" | "character varying" => ("text", &["varchar"]),
        "timestamp" | "timestamp without time zone" => ("timestamp", &[]),
        "timestamptz" | "timestamp with time zone" => ("timestamptz", &[]),
        other => (["numeric", "date", "bytea", "uuid", "json", "jsonb"].into_iter().find(|own| *own == other)?, &[]),
    };
    let holds_all = target.capacity == types::column("", to, -1).capacity;
    (holds_all && (from == to || takes.contains(&from))).then_some(to)
}

impl<'a> Passage<'a> {
    async fn open(origin: &'a mut PgConnection, table: &str) -> Result<Self> {
        let table = Dialect::Postgres.table(table);
        let size = sqlx::query_scalar(
            "SELECT pg_relation_size(oid) FROM pg_class WHERE oid = to_regclass($1) AND relkind IN ('r', 'm') \
             AND NOT row_security_active(oid)",
        );
        if size.bind(&table).fetch_optional(&mut *origin).await?.is_none_or(|bytes: i64| bytes < SMALLEST_TABLE_BYTES) {
            return Err(unsuitable());
        }
        // With its own text, since a statement that was prepared before may have the columns of that time.
        let select = format!("SELECT * FROM {table} -- {}", jiff::Timestamp::now());
        let statement = origin.prepare(AssertSqlSafe(select).into_sql_str()).await?;
        let columns = statement.columns().iter().map(|column| {
            let type_name = column.type_info().name();
            (types::field(column.name(), type_name), type_name.to_ascii_lowercase())
        });
        Ok(Self { columns: columns.collect(), origin, table })
    }

    pub async fn write(
        self,
        destination: &mut PgConnection,
        table: &str,
        plan: &Plan,
        context: &Context,
    ) -> Result<RowChange> {
        if plan.hooks.on_insert || plan.hooks.bars_copy {
            return Err(unsuitable());
        }
        let sent = self.columns.iter().zip(plan.target_columns()).map(|((field, from), target)| {
            cast(from, target).map(|to| format!("{}::{to}", quoted(&field.name))).ok_or_else(unsuitable)
        });
        let select = format!("SELECT {} FROM {}", joined(sent.collect::<Result<Vec<_>>>()?, ", "), self.table);
        let (out, into) = (
            format!("COPY ({select}) TO STDOUT (FORMAT binary)"),
            format!("COPY {table} ({}) FROM STDIN (FORMAT binary)", plan.target_list()),
        );
        let stalled = |_| Error::new("the origin stalls");
        let mut messages = tokio::time::timeout(PATIENCE, self.origin.copy_out_raw(&out)).await.map_err(stalled)??;
        let mut copy = destination.copy_in_raw(&into).await?;
        // Each row is a message, and so is the end.
        let (mut bytes, mut count) = (Vec::new(), 0u64);
        loop {
            let fill = async {
                while bytes.len() < SENT_BYTES
                    && let Some(message) = messages.try_next().await?
                {
                    bytes.extend_from_slice(&message);
                    count += 1;
                }
                Ok::<_, Error>(())
            };
            tokio::time::timeout(PATIENCE, fill).await.map_err(stalled)??;
            if bytes.len() > MAX_ROW_BYTES {
                return Err(Error::new("a row may be too large"));
            }
            copy.send(&bytes[..]).await?;
            let taken = count.saturating_sub(1);
            context.count(|progress| (progress.rows_read, progress.rows_written) = (taken, taken));
            if bytes.len() < SENT_BYTES {
                let inserted = copy.finish().await?;
                // An empty origin is worth a warning.
                return if taken > 0 && inserted == taken {
                    Ok(RowChange { taken, inserted, ..RowChange::default() })
                } else {
                    Err(unsuitable())
                };
            }
            bytes.clear();
        }
    }
}

impl Server {
    /// Returns how many rows have replaced those of the job's table here, or nothing if all is as it was.
    pub async fn take_table(
        &self,
        origin: &Self,
        job: &Job,
        rows: impl FnOnce(Vec<Field>) -> Collected,
        context: &Context,
    ) -> Result<Option<u64>> {
        let mut from = origin.begin(Purpose::Query { read_only: true }, context).await?;
        let table = job.pipeline.from.table.as_deref().unwrap_or_default();
        let mut to = None;
        let pass = async {
            let passage = from.watch.run(Passage::open(&mut from.connection, table)).await?;
            let load = Load::new(job, rows(passage.columns.iter().map(|(field, _)| field.clone()).collect()))?;
            let (load, session) =
                (Arc::new(Load { is_passed: true, ..load }), self.begin(Purpose::Load, context).await?);
            let session = to.insert(session);
            session.watch.run(load::load(&mut session.connection, load, Some(passage), context)).await
        };
        // Whichever end has failed, the other may be in the middle of its `COPY`, and must be ended from outside.
        let passed = pass.await.map_err(|error| match error.cause {
            Cause::NothingTaken => error,
            _ => Error::new(error.message),
        });
        let passed = from.end(passed).await;
        let has_passed = passed.is_ok();
        let committed = match to {
            Some(session) => session.end(passed).await,
            None => passed,
        };
        if has_passed { committed.map(Some) } else { context.check_stop().map(|()| None) }
    }
}
