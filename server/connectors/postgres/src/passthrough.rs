//! Copies a large table to another without reading its values: `COPY` out and in, both in binary.
//!
//! At anything unusual, from a type that needs converting to a row that the destination refuses, it is rolled back and
//! the normal load takes over, which can tell the row and the cause.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use futures_util::future::OptionFuture;
use heddle_connector::{Bindings, Context, HeldTable, Load, Output, RowChange, TopRows};
use heddle_rows::{Cause, Error, Field, MAX_ROW_BYTES, Result};
use heddle_sql::merge::ORDER;
use heddle_sql::{Query, TableColumn, TablePlan, joined, quoted};
use sqlx::{AssertSqlSafe, Column, Executor, PgConnection, SqlSafeStr, Statement, TypeInfo};
use tokio::time::timeout;

use crate::dialect::DIALECT;
use crate::error::Classify;
use crate::row_rules::RowRules;
use crate::stage::STAGE;
use crate::{binary, types};

/// Below this there is little to gain.
const SMALLEST_TABLE_BYTES: i64 = 1 << 20;
const SENT_BYTES: usize = 128 << 10;
/// The destination's locks are not held for an origin that stalls.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Passthrough<'a> {
    origin: &'a mut PgConnection,
    table: String,
    /// Each with its type's name.
    pub columns: Vec<(Field, String)>,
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

/// Gives the row at `start`, which is the last, one more value. The message that ends the rows stays as it is.
fn add_number(bytes: &mut Vec<u8>, start: usize, number: u64) {
    let Some(width) =
        bytes.get_mut(start..).and_then(<[u8]>::first_chunk_mut).filter(|width| **width != binary::TRAILER)
    else {
        return;
    };
    *width = i16::from_be_bytes(*width).saturating_add(1).to_be_bytes();
    bytes.extend(8i32.to_be_bytes().into_iter().chain(number.to_be_bytes()));
}

impl<'a> Passthrough<'a> {
    pub async fn open(origin: &'a mut PgConnection, table: &str) -> Result<Self> {
        let table = DIALECT.table(table);
        // A primary key does not hold across the tables that inherit.
        let size = sqlx::query_scalar(
            "SELECT pg_relation_size(oid) FROM pg_class WHERE oid = to_regclass($1) AND relkind IN ('r', 'm') \
             AND NOT relhassubclass AND NOT row_security_active(oid)",
        );
        let size: Option<i64> = size.bind(&table).fetch_optional(&mut *origin).await.classify()?;
        if size.is_none_or(|bytes| bytes < SMALLEST_TABLE_BYTES) {
            return Err(unsuitable());
        }
        // The comment makes the text unique, since a cached statement may have outdated columns.
        let select = format!("SELECT * FROM {table} -- {}", jiff::Timestamp::now());
        let statement = origin.prepare(AssertSqlSafe(select).into_sql_str()).await.classify()?;
        let columns = statement.columns().iter().map(|column| {
            let type_name = column.type_info().name();
            (types::field(column.name(), type_name), type_name.to_ascii_lowercase())
        });
        Ok(Self { columns: columns.collect(), origin, table })
    }

    /// `options` follow the format in the `COPY` that takes the rows.
    pub async fn write(
        self,
        destination: &mut PgConnection,
        (table, options): (&str, &str),
        load: &Load,
        plan: &TablePlan,
        context: &Context,
    ) -> Result<RowChange> {
        let has_other_columns = plan.narrowed.is_some() || plan.targets.len() != self.columns.len();
        if plan.hooks.on_insert || plan.hooks.bars_copy || has_other_columns {
            return Err(unsuitable());
        }
        let types = self.columns.iter().zip(plan.target_columns()).map(|((_, from), target)| cast(from, target));
        let types = types.collect::<Option<Vec<_>>>().ok_or_else(unsuitable)?;
        let mut rules = RowRules::of(load, &types).map_err(|_| unsuitable())?;
        let sent = self.columns.iter().zip(&types).map(|((field, _), to)| format!("{}::{to}", quoted(&field.name)));
        let select = format!("SELECT {} FROM {}", joined(sent, ", "), self.table);
        let out = format!("COPY ({select}) TO STDOUT (FORMAT binary)");
        // The stage's own counter would take a fifth of the time.
        let (is_numbered, mut columns) = (table == STAGE, plan.target_list());
        columns.extend(is_numbered.then(|| format!(", {ORDER}")));
        let into = format!("COPY {table} ({columns}) FROM STDIN (FORMAT binary{options})");
        let stalled = |_| Error::new("the origin stalls");
        let mut messages = timeout(LONGEST_WAIT, self.origin.copy_out_raw(&out)).await.map_err(stalled)?.classify()?;
        let mut copy = destination.copy_in_raw(&into).await.classify()?;
        // Each row is a message, and so is the end.
        let (mut bytes, mut count) = (Vec::new(), 0u64);
        loop {
            let fill = async {
                while bytes.len() < SENT_BYTES
                    && let Some(message) = messages.try_next().await.classify()?
                {
                    rules.as_mut().map_or(Ok(()), |rules| rules.check(&message))?;
                    let start = bytes.len() + if count == 0 { binary::HEADER.len() } else { 0 };
                    bytes.extend_from_slice(&message);
                    count += 1;
                    if is_numbered {
                        add_number(&mut bytes, start, count);
                    }
                }
                Ok::<_, Error>(())
            };
            timeout(LONGEST_WAIT, fill).await.map_err(stalled)??;
            if bytes.len() > MAX_ROW_BYTES {
                return Err(Error::new("a row may be too large"));
            }
            copy.send(&bytes[..]).await.classify()?;
            let taken = count.saturating_sub(1);
            context.count(|progress| (progress.rows_read, progress.rows_written) = (taken, taken));
            if bytes.len() < SENT_BYTES {
                let (inserted, checked) = tokio::join!(copy.finish(), OptionFuture::from(rules.map(RowRules::finish)));
                let inserted = checked.transpose().and(inserted.classify())?;
                // An empty origin is left to the normal load, which warns of it.
                let change = RowChange { taken, inserted, ..RowChange::default() };
                return if taken > 0 && inserted == taken { Ok(change) } else { Err(unsuitable()) };
            }
            bytes.clear();
        }
    }
}

#[async_trait]
impl HeldTable for Passthrough<'_> {
    async fn read(&mut self, column: &str, rows: TopRows, output: Output) -> Result<()> {
        let (table, column, none) = (&self.table, quoted(column), Bindings::default());
        let query = match rows {
            TopRows::Highest(count) => Query::new(
                format!("SELECT {column} FROM {table} WHERE {column} IS NOT NULL ORDER BY 1 DESC LIMIT {count}"),
                none,
            ),
            TopRows::From(value) => Query::new(
                format!("SELECT * FROM {table} WHERE {column} >= :value OR {column} IS NULL"),
                none.with_text("value", &value),
            ),
        };
        crate::read::read(self.origin, &query, output).await
    }
}
