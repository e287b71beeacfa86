//! Sends rows to a table as inserts of many rows, and takes the server's note that it changed a value as a refusal.

use std::ops::Range;
use std::sync::Arc;

use sqlx::error::BoxDynError;
use sqlx::mysql::{MySqlArguments, MySqlDatabaseError};
use sqlx::{Arguments, AssertSqlSafe, Executor, MySqlConnection, Row};

use crate::connector::merge::{self, ORDER, Statement};
use crate::connector::session::Backend;
use crate::connector::sift::{self, Failure, SAVE, Sink};
use crate::context::Context;
use crate::error::{Error, Result, excerpt};
use crate::rows::{Kind, Value};
use crate::sql::Dialect;
use crate::table::{Encoded, Encoder, Encoding, Feed, Load, Plan, RowChange, Write};
use crate::values::{number, read_bytes};

const STAGE: &str = "_heddle_stage";
const MAX_PLACES: usize = 60_000;
/// Bad data, a broken constraint, and a signal from a trigger.
const ROW_STATES: [&str; 3] = ["22", "23", "45"];
/// Out of range, cut, or not of the column's type.
const CHANGED_VALUE: [u16; 5] = [1264, 1265, 1292, 1366, 1406];
/// A row too large, a column without a default, a failed check, and a character that the column's set lacks.
const OTHER_ROW_ERRORS: [u16; 4] = [1118, 1364, 3819, 3988];

pub(super) async fn write(
    connection: &mut MySqlConnection,
    table: &str,
    load: &Arc<Load>,
    plan: &Plan,
    context: &Context,
) -> Result<RowChange> {
    let merge =
        matches!(load.write, Write::Keyed { .. }).then(|| merge::statements(Dialect::Mysql, table, STAGE, load, plan));
    let mut setup = String::new();
    if merge.is_some() {
        setup = format!(
            "DROP TEMPORARY TABLE IF EXISTS {STAGE}; \
             CREATE TEMPORARY TABLE {STAGE} ({ORDER} bigint AUTO_INCREMENT PRIMARY KEY) ENGINE = InnoDB \
             SELECT {} FROM {table} LIMIT 0;",
            plan.target_list()
        );
    }
    let setup = format!("{setup} {SAVE}; SELECT CAST(@@max_allowed_packet AS signed)");
    let rows = connection.fetch_all(AssertSqlSafe(setup)).await?;
    let packet_bytes: i64 = rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)?;
    let max_bytes = usize::try_from(packet_bytes).unwrap_or(0) / 8 * 7;
    let declarations = plan.target_columns().map(|column| column.declaration.clone()).collect();
    let encoding = Tagged { declarations, max_bytes };
    let feed = Feed::start(load, Encoder::new(plan, encoding, context), 0);
    sift::write(&mut Table { connection, table, plan, merge, max_bytes }, feed, load, context).await
}

struct Table<'a> {
    connection: &'a mut MySqlConnection,
    table: &'a str,
    plan: &'a Plan,
    /// For rows that go through the stage.
    merge: Option<Vec<Statement>>,
    /// Of the values in one statement.
    max_bytes: usize,
}

impl Table<'_> {
    async fn insert(&mut self, bytes: &[u8], rows: usize) -> Result<u64, Failure> {
        let plan = self.plan;
        let row = format!("({})", vec!["?"; plan.targets.len()].join(","));
        let table = if self.merge.is_some() { STAGE } else { self.table };
        let sql = format!("INSERT INTO {table} ({}) VALUES {}", plan.target_list(), vec![row.as_str(); rows].join(","));
        let arguments = arguments(bytes).map_err(|error| Error::new(error.to_string()))?;
        let done = sqlx::query_with(AssertSqlSafe(sql), arguments).execute(&mut *self.connection).await;
        let inserted = done.map_err(|error| failure(error, plan))?.rows_affected();
        // Even a strict server only notes some roundings.
        for note in self.connection.fetch_all("SHOW WARNINGS").await.map_err(Error::from)? {
            let (code, message): (u32, String) =
                (note.try_get_unchecked(1).map_err(Error::from)?, note.try_get_unchecked(2).map_err(Error::from)?);
            if CHANGED_VALUE.iter().any(|known| u32::from(*known) == code) {
                return Err(refusal(&message, plan));
            }
        }
        if inserted < rows as u64 { Err(Failure::skipped()) } else { Ok(inserted) }
    }
}

impl Sink for Table<'_> {
    async fn control(&mut self, sql: &'static str) -> Result<()> {
        Ok(self.connection.run(sql.to_owned()).await.map(drop)?)
    }

    async fn write(&mut self, batch: &Encoded, mut rows: Range<usize>) -> Result<RowChange, Failure> {
        let mut change = RowChange::default();
        while !rows.is_empty() {
            let mut count = rows.len().min(MAX_PLACES / self.plan.targets.len());
            while count > 1 && batch.bytes_of(rows.start..rows.start + count).len() > self.max_bytes {
                count /= 2;
            }
            change.inserted += self.insert(batch.bytes_of(rows.start..rows.start + count), count).await?;
            rows.start += count;
        }
        let Some(statements) = &self.merge else { return Ok(change) };
        let mut change = RowChange::default();
        for Statement { sql, effect, .. } in statements {
            *effect.count_in(&mut change) +=
                self.connection.run(sql.clone()).await.map_err(|error| failure(error, self.plan))?;
        }
        self.connection.run(format!("DELETE FROM {STAGE}")).await.map_err(Error::from)?;
        Ok(change)
    }
}

fn failure(error: sqlx::Error, plan: &Plan) -> Failure {
    let is_of_a_row = |reported: &&MySqlDatabaseError| {
        let has_state = |class: &&str| reported.code().is_some_and(|state| state.starts_with(class));
        ROW_STATES.iter().any(has_state)
            || CHANGED_VALUE.iter().chain(&OTHER_ROW_ERRORS).any(|n| *n == reported.number())
    };
    match error.as_database_error().and_then(|error| error.try_downcast_ref()).filter(is_of_a_row) {
        Some(reported) => refusal(reported.message(), plan),
        None => Failure::Load(error.into()),
    }
}

fn refusal(message: &str, plan: &Plan) -> Failure {
    let column = (plan.column_in(message, |name| format!("olumn '{name}'")))
        .or_else(|| plan.column_in(message, |name| format!(".`{name}` at row")))
        .or_else(|| plan.column_in(message, |name| format!("FOREIGN KEY (\"{name}\")")));
    // The server counts the rows of one statement.
    Failure::Row { column, problem: message.strip_suffix(" at row 1").unwrap_or(message).to_owned() }
}

const NULL: u8 = 0;
const SIGNED: u8 = 1;
const UNSIGNED: u8 = 2;
const FLOAT: u8 = 3;
const TEXT: u8 = 4;
const BYTES: u8 = 5;

/// Each value as one of those tags, its length in four bytes, and its bytes.
struct Tagged {
    declarations: Vec<String>,
    max_bytes: usize,
}

impl Encoding for Tagged {
    fn value(&self, column: usize, Value { kind, text }: Value<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        let mut put = |tag: u8, bytes: &[u8]| {
            out.push(tag);
            out.extend((bytes.len() as u32).to_le_bytes());
            out.extend_from_slice(bytes);
        };
        let declaration = self.declarations[column].as_str();
        let unfit = || format!("{} is not a value that MySQL's {} holds", excerpt(text), excerpt(declaration));
        match kind {
            Kind::Null => put(NULL, &[]),
            Kind::Boolean => put(SIGNED, &i64::from(text == "true").to_le_bytes()),
            // The server would read 26 as 2026.
            Kind::Integer if declaration.starts_with("year") && text.len() < 4 && text != "0" => return Err(unfit()),
            Kind::Integer => put(SIGNED, &text.parse::<i64>().map_err(|_| unfit())?.to_le_bytes()),
            Kind::Float | Kind::Decimal if !number::is_finite(text) => return Err(unfit()),
            Kind::Float => put(FLOAT, &text.parse::<f64>().map_err(|_| unfit())?.to_le_bytes()),
            Kind::Decimal if declaration.starts_with("bit") => {
                put(UNSIGNED, &text.parse::<u64>().map_err(|_| unfit())?.to_le_bytes());
            }
            Kind::Bytes => {
                let bytes = read_bytes(text).ok_or_else(unfit)?;
                // The server would fill it up with zeros.
                if declaration.starts_with("binary") && declaration != format!("binary({})", bytes.len()) {
                    return Err(unfit());
                }
                put(BYTES, &bytes);
            }
            // The server would take a number for a position in the list, and any letter case for the list's.
            Kind::Text if declaration.starts_with("enum(") && !lists(declaration, text) => return Err(unfit()),
            Kind::Text
                if declaration.starts_with("set(")
                    && !text.is_empty()
                    && !text.split(',').all(|one| lists(declaration, one)) =>
            {
                return Err(unfit());
            }
            // MySQL's own type; MariaDB's is text.
            Kind::Json if declaration == "json" && !numbers_fit_64_bits(text) => {
                return Err(format!("{} has a number that MySQL's json would round", excerpt(text)));
            }
            Kind::Timestamptz => put(TEXT, Dialect::Mysql.instant(text).as_bytes()),
            _ => put(TEXT, text.as_bytes()),
        }
        Ok(())
    }

    fn end_row(&self, start: usize, out: &mut Vec<u8>) -> Result<(), String> {
        if out.len() - start > self.max_bytes {
            return Err("the row is too large for the server's max_allowed_packet".to_owned());
        }
        Ok(())
    }
}

fn lists(declaration: &str, member: &str) -> bool {
    declaration.contains(&format!("'{}'", member.replace('\\', "\\\\").replace('\'', "''")))
}

fn numbers_fit_64_bits(json: &str) -> bool {
    let unescaped = json.replace("\\\\", "").replace("\\\"", "");
    let outside_strings = unescaped.split('"').step_by(2);
    let words = outside_strings.flat_map(|part| part.split(|c: char| c.is_whitespace() || "[]{},:".contains(c)));
    let fits = |word: &str| {
        word.parse::<i64>().is_ok() || word.parse::<u64>().is_ok() || number::exact_float::<f64>(word).is_some()
    };
    words.filter(|word| word.starts_with(|c: char| c == '-' || c.is_ascii_digit())).all(fits)
}

fn arguments(mut tagged: &[u8]) -> Result<MySqlArguments, BoxDynError> {
    let mut arguments = MySqlArguments::default();
    while let Some(([tag, length @ ..], rest)) = tagged.split_first_chunk::<5>() {
        let (bytes, rest) = rest.split_at(u32::from_le_bytes(*length) as usize);
        match *tag {
            SIGNED => arguments.add(i64::from_le_bytes(bytes.try_into()?)),
            UNSIGNED => arguments.add(u64::from_le_bytes(bytes.try_into()?)),
            FLOAT => arguments.add(f64::from_le_bytes(bytes.try_into()?)),
            TEXT => arguments.add(str::from_utf8(bytes)?),
            BYTES => arguments.add(bytes),
            _ => arguments.add(None::<&str>),
        }?;
        tagged = rest;
    }
    Ok(arguments)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_numbers_of_json_must_fit() {
        assert!(numbers_fit_64_bits(r#"{"a\"": [1.10, 18446744073709551615], "\\": "0.12345678901234567891"}"#));
        assert!(!numbers_fit_64_bits(r#"{"\\": 0.12345678901234567891}"#));
    }
}
