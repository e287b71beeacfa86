//! Sends rows to a table: many at once, by `LOAD DATA LOCAL` or as the text of an insert, and otherwise as bound values.
//!
//! At any warning or error the first two are undone, and the last then tells the row and the cause. There, a warning
//! that the server changed a value fails that row.

use std::ops::Range;
use std::sync::Arc;

use futures_util::TryStreamExt;
use heddle_connector::{Context, Encoded, Load, RowChange};
use heddle_rows::{Error, Refusal, Result};
use heddle_sql::bisect::{self, Failure, RangeWriter, SAVE, UNDO};
use heddle_sql::{Feed, TablePlan};
use sqlx::mysql::MySqlDatabaseError;
use sqlx::{AssertSqlSafe, Either, Executor, MySqlConnection, Row};

use crate::error::{Classify, classify};
use crate::merge::{Merge, STAGE};
use crate::relay::{MAX_UPLOAD_BYTES, upload};
use crate::schema::{run, warnings, warns_of_all};
use crate::text::Lines;

/// After so many groups in a row that had to be undone, no more are tried.
const MAX_UNDONE: u32 = 3;
const WARNINGS: &str = "SHOW COUNT(*) WARNINGS";
const MAX_PLACES: usize = 60_000;
/// Bad data, a broken constraint, and a signal from a trigger.
const ROW_STATES: [&str; 3] = ["22", "23", "45"];
/// Out of range, cut, or not of the column's type.
const CHANGED_VALUE: [u16; 5] = [1264, 1265, 1292, 1366, 1406];
/// A row too large, a column without a default, a view's check, no partition, a failed check, and a character that the
/// column's set lacks.
const OTHER_ROW_ERRORS: [u16; 6] = [1118, 1364, 1369, 1526, 3819, 3988];

pub(crate) async fn write(
    connection: &mut MySqlConnection,
    table: &str,
    load: &Arc<Load>,
    plan: &TablePlan,
    lacks_index: bool,
    context: &Context,
) -> Result<RowChange> {
    let merge = Merge::new(table, load, plan, lacks_index);
    let setup = merge.as_ref().map_or("", |merge| &merge.setup);
    let setup = format!("{setup} {SAVE}; SELECT CAST(@@max_allowed_packet AS signed), CAST(@@local_infile AS signed)");
    let rows = connection.fetch_all(AssertSqlSafe(setup)).await.classify()?;
    let setting =
        |index| rows.first().ok_or(sqlx::Error::RowNotFound).and_then(|row| row.try_get::<i64, _>(index)).classify();
    let lines = Lines::new(plan, usize::try_from(setting(0)?).unwrap_or(0) / 8 * 7);
    let in_bulk = lines.are_plain() && !load.rows.spool.is_small();
    if in_bulk && setting(1)? == 0 {
        context.info("the server's `local_infile` is off, so the rows are inserted, which is much slower");
    }
    let is_unguarded = plan.creates || merge.is_some();
    let uploads = in_bulk && setting(1)? == 1 && (is_unguarded || warns_of_all(connection, &load.table, plan).await?);
    let tries_left = if in_bulk { MAX_UNDONE } else { 0 };
    let (feed, table) =
        (Feed::start(load, plan, lines.clone(), 0, context), if merge.is_some() { STAGE } else { table });
    bisect::write(&mut Table { connection, table, plan, merge, lines, uploads, tries_left }, feed, load, context).await
}

struct Table<'a> {
    connection: &'a mut MySqlConnection,
    /// Or else the stage.
    table: &'a str,
    plan: &'a TablePlan,
    /// For rows that go through the stage.
    merge: Option<Merge>,
    lines: Lines,
    uploads: bool,
    tries_left: u32,
}

fn as_text(lines: &[u8]) -> Result<&str> {
    str::from_utf8(lines).map_err(|error| Error::new(error.to_string()))
}

impl Table<'_> {
    /// False unless the server has taken all of these rows without a word.
    async fn send_in_bulk(&mut self, lines: &[&str], rows: u64) -> Result<bool> {
        let (table, columns) = (self.table, self.plan.target_list());
        let sql = match self.uploads {
            true => upload(
                &format!(
                    "LOAD DATA LOCAL INFILE 'rows' INTO TABLE {table} CHARACTER SET utf8mb4 ({columns}); {WARNINGS}"
                ),
                lines,
            ),
            false => {
                let mut sql = format!("INSERT INTO {table} ({columns}) VALUES ");
                self.lines.push_literals(lines, &mut sql);
                sql + "; " + WARNINGS
            }
        };
        if sql.len() > self.lines.max_bytes.min(MAX_UPLOAD_BYTES) {
            return Ok(false);
        }
        match self.connection.fetch_many(AssertSqlSafe(sql)).try_collect::<Vec<_>>().await.classify().as_deref() {
            Ok([Either::Left(done), Either::Right(warnings), ..]) => {
                Ok(done.rows_affected() == rows && warnings.try_get_unchecked::<u64, _>(0).classify()? == 0)
            }
            Err(error) if error.refusal().is_none_or(|refusal| refusal == Refusal::Unavailable) => Err(error.clone()),
            _ => {
                // A proxy may refuse an upload, and so does a server if the connection does not pass the relay.
                self.uploads = false;
                Ok(false)
            }
        }
    }

    /// Applies the rows that have been sent, if they went to the stage.
    async fn merge(&mut self, inserted: u64) -> Result<RowChange, Failure> {
        let Some(merge) = &self.merge else { return Ok(RowChange { inserted, ..RowChange::default() }) };
        let mut change = RowChange::default();
        for (sql, effect) in &merge.statements {
            let done = self.connection.execute(AssertSqlSafe(sql.clone())).await;
            let rows = done.map_err(|error| failure(error, self.plan))?.rows_affected();
            effect.iter().for_each(|effect| *effect.count_in(&mut change) += rows);
        }
        Ok(change)
    }

    async fn insert(&mut self, lines: &[u8], rows: usize) -> Result<u64, Failure> {
        let Self { plan, table, .. } = *self;
        let row = format!("({})", vec!["?"; plan.targets.len()].join(","));
        let sql = format!("INSERT INTO {table} ({}) VALUES {}", plan.target_list(), vec![row.as_str(); rows].join(","));
        let arguments = self.lines.arguments(as_text(lines)?).map_err(|error| Error::new(error.to_string()))?;
        let done = sqlx::query_with(AssertSqlSafe(sql), arguments).execute(&mut *self.connection).await;
        let inserted = done.map_err(|error| failure(error, plan))?.rows_affected();
        // Even a strict server only notes some roundings.
        if let Some(message) = warnings(self.connection, &CHANGED_VALUE).await?.first() {
            return Err(refusal(message, plan));
        }
        if inserted < rows as u64 { Err(Failure::skipped()) } else { Ok(inserted) }
    }
}

impl RangeWriter for Table<'_> {
    async fn control(&mut self, sql: &'static str) -> Result<()> {
        run(self.connection, sql.to_owned()).await.map(drop)
    }

    async fn write_group(&mut self, group: &[Encoded]) -> Result<Option<RowChange>> {
        let rows = group.iter().map(|batch| batch.len() as u64).sum();
        if self.tries_left == 0 || rows == 0 {
            return Ok(None);
        }
        let lines = group.iter().map(|batch| as_text(&batch.bytes)).collect::<Result<Vec<_>>>()?;
        if self.send_in_bulk(&lines, rows).await? {
            match self.merge(rows).await {
                Ok(change) => {
                    self.tries_left = MAX_UNDONE;
                    return Ok(Some(change));
                }
                Err(Failure::Load(error)) => return Err(error),
                Err(Failure::Row { .. }) => {}
            }
        }
        self.tries_left -= 1;
        self.control(UNDO).await.map(|()| None)
    }

    async fn write(&mut self, batch: &Encoded, mut rows: Range<usize>) -> Result<RowChange, Failure> {
        let mut inserted = 0;
        while !rows.is_empty() {
            let mut count = rows.len().min(MAX_PLACES / self.plan.targets.len());
            while count > 1
                && self.lines.bound_bytes(batch.bytes_of(rows.start..rows.start + count), count) > self.lines.max_bytes
            {
                count /= 2;
            }
            inserted += self.insert(batch.bytes_of(rows.start..rows.start + count), count).await?;
            rows.start += count;
        }
        self.merge(inserted).await
    }
}

fn failure(error: sqlx::Error, plan: &TablePlan) -> Failure {
    let is_of_a_row = |reported: &&MySqlDatabaseError| {
        let has_state = |class: &&str| reported.code().is_some_and(|state| state.starts_with(class));
        ROW_STATES.iter().any(has_state)
            || CHANGED_VALUE.iter().chain(&OTHER_ROW_ERRORS).any(|n| *n == reported.number())
    };
    match error.as_database_error().and_then(|error| error.try_downcast_ref()).filter(is_of_a_row) {
        Some(reported) => refusal(reported.message(), plan),
        None => Failure::Load(classify(error)),
    }
}

fn refusal(message: &str, plan: &TablePlan) -> Failure {
    let column = (plan.column_in(message, |name| format!("olumn '{name}'")))
        .or_else(|| plan.column_in(message, |name| format!(".`{name}` at row")))
        .or_else(|| plan.column_in(message, |name| format!("FOREIGN KEY (\"{name}\")")));
    // The server counts the rows of one statement.
    Failure::Row { column, problem: message.strip_suffix(" at row 1").unwrap_or(message).to_owned() }
}
