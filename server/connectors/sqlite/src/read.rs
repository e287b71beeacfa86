//! Runs a query on a file that is opened for reading only.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use heddle_connector::{Bindings, Context, Output, Oversized, Param, on_thread};
use heddle_rows::{
    Cause, Error, Field, Kind, MAX_ROW_BYTES, Refusal, Result, Typing, Value, number, temporal, write_bytes,
};
use heddle_sql::{Query, Snapshot, joined};
use rusqlite::limits::Limit;
use rusqlite::types::{Value as Owned, ValueRef};
use rusqlite::{Connection, OpenFlags, Row, Rows, Statement};

use crate::error::{Classify, TOO_BIG};
use crate::types::column_type;

const STEPS_BETWEEN_STOP_CHECKS: i32 = 10_000;
/// SQLite fails a statement instead of loading a longer value. A query may still take a part of one that is too large
/// for a row.
const MAX_VALUE_BYTES: i32 = 64 << 20;
const LOCK_POLL: Duration = Duration::from_millis(10);
const LOCK_POLLS: i32 = 6_000;

pub(crate) fn read(path: &Path, may_be_missing: bool, query: &Query, mut output: Output) -> Result<()> {
    let context = output.context.clone();
    let connection = open(path, may_be_missing, &context)?;
    // A stop while the file is locked shows as that lock's error.
    read_rows(&connection, query, &mut output).or_else(|error| context.check_stop().and(Err(error)))
}

/// A connection whose transaction lasts from its first query to its end.
pub(crate) struct OpenFile(pub Option<Connection>);

#[async_trait]
impl Snapshot for OpenFile {
    fn id(&self) -> Option<&str> {
        None
    }

    async fn read(&mut self, query: Query, mut output: Output) -> Result<()> {
        let connection = self.0.take().ok_or_else(|| Error::new("the snapshot has ended"))?;
        let context = output.context.clone();
        let read = on_thread(move || read_rows(&connection, &query, &mut output).map(|()| connection)).await;
        self.0 = Some(read.or_else(|error| context.check_stop().and(Err(error)))?);
        Ok(())
    }

    async fn end(&mut self) {
        self.0 = None;
    }
}

pub(crate) fn open(path: &Path, may_be_missing: bool, context: &Context) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut connection = match path.is_file() {
        true => Connection::open_with_flags(path, flags).classify()?,
        false if may_be_missing => Connection::open_in_memory().classify()?,
        false => return Err(Error::new(format!("there is no SQLite file at {}", path.display()))),
    };
    // Without this, `ATTACH` and `VACUUM INTO` would reach other files.
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0).classify()?;
    connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES).classify()?;
    crate::browse::add_functions(&connection).classify()?;
    let stop = context.stop.clone();
    connection.progress_handler(STEPS_BETWEEN_STOP_CHECKS, Some(move || stop.is_cancelled())).classify()?;
    let stop = context.stop.clone();
    let keeps_waiting = move |polls| {
        std::thread::sleep(LOCK_POLL);
        polls < LOCK_POLLS && !stop.is_cancelled()
    };
    connection.busy_handler(Some(keeps_waiting)).classify()?;
    Ok(connection)
}

fn read_rows(connection: &Connection, query: &Query, output: &mut Output) -> Result<()> {
    // The query may have to run again, on the same rows.
    if connection.is_autocommit() {
        connection.execute_batch("BEGIN").classify()?;
    }
    let mut statement = connection.prepare(&query.sql).classify()?;
    if statement.column_count() == 0 || !statement.readonly() {
        return Err(Error::new("the query must return rows and change nothing; make a change in a task"));
    }
    bind(&mut statement, &query.bindings)?;
    for column in statement.columns() {
        let typing = column.decl_type().and_then(column_type).map_or(Typing::Inferred, Typing::Hinted);
        output.add_field(Field::new(column.name(), typing))?;
    }
    let mut pushed = push_rows(&mut statement.raw_query(), output);
    let number = output.next_row_number();
    if pushed.as_ref().is_err_and(|error| error.has_code(TOO_BIG)) {
        pushed = read_past_large_values(connection, query, &mut statement, output);
    }
    match pushed {
        Err(error) if error.has_code(TOO_BIG) => Err(Error::new(format!(
            "row {number} or a later one has a value of more than {} MiB; leave it out of the query by its `octet_length`",
            MAX_VALUE_BYTES >> 20
        ))),
        pushed => pushed.and_then(|()| output.flush_blocking()),
    }
}

/// Goes on where a value was too large to be loaded, with a query that gives only the size of such a value. That fails
/// too if the query sorts the value or computes with it.
fn read_past_large_values(
    connection: &Connection,
    query: &Query,
    original: &mut Statement<'_>,
    output: &mut Output,
) -> Result<()> {
    let too_big = || Error::refused(Refusal::Permanent, TOO_BIG, "");
    let each = |spell: fn(usize) -> String| joined((0..output.fields().len()).map(spell), ", ");
    let values = each(|index| format!("iif(octet_length(c{index}) > {MAX_ROW_BYTES}, NULL, c{index})"));
    let (names, sizes) = (each(|index| format!("c{index}")), each(|index| format!("octet_length(c{index})")));
    let sql = query.sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
    let sql = format!("WITH heddle_sized ({names}) AS ({sql}\n) SELECT {values}, {sizes} FROM heddle_sized");
    let mut guarded = connection.prepare(&sql).map_err(|_| too_big())?;
    bind(&mut guarded, &query.bindings)?;
    let (mut before, mut rows) = (original.raw_query(), guarded.raw_query());
    // The rows that have been read are skipped, which is right only if both queries give them in the same order.
    for _ in 1..output.next_row_number() {
        let (Some(before), Some(row)) = (before.next().classify()?, rows.next().classify()?) else {
            return Err(too_big());
        };
        let is_same = |index| before.get_ref(index) == row.get_ref(index) || size(row, index, output) > MAX_ROW_BYTES;
        if !(0..output.fields().len()).all(is_same) {
            return Err(too_big());
        }
    }
    push_rows(&mut rows, output)
}

/// The rows may have the sizes of their values after the values.
fn push_rows(rows: &mut Rows<'_>, output: &mut Output) -> Result<()> {
    let (mut buffer, width) = (String::new(), output.fields().len());
    'rows: while let Some(row) = rows.next().classify()? {
        let has_sizes = row.as_ref().column_count() > width;
        for index in 0..width {
            let stored = row.get_ref(index).classify()?;
            let is_too_large = has_sizes && size(row, index, output) > MAX_ROW_BYTES
                || matches!(stored, ValueRef::Blob(bytes) if bytes.len() > MAX_ROW_BYTES);
            let not_text = |output: &Output| {
                let (row, column) = (output.next_row_number(), &output.fields()[index].name);
                Error::of(Cause::Row, format!("row {row}, column `{column}`: the text is not UTF-8; cast it to a blob"))
            };
            if is_too_large || output.push(value(stored, &mut buffer).ok_or_else(|| not_text(output))?).is_err() {
                oversized(row, output).reject_blocking(output)?;
                continue 'rows;
            }
        }
        output.end_row_blocking(None)?;
    }
    Ok(())
}

fn size(row: &Row<'_>, index: usize, output: &Output) -> usize {
    let stated = row.get::<_, i64>(output.fields().len() + index).ok().and_then(|size| size.try_into().ok());
    stated.or_else(|| Some(row.get_ref(index).ok()?.as_bytes().ok()?.len())).unwrap_or(0)
}

fn oversized(row: &Row<'_>, output: &Output) -> Oversized {
    let values = (0..output.fields().len()).map(|index| {
        let mut buffer = String::new();
        let text = match row.get_ref(index).unwrap_or(ValueRef::Null) {
            ValueRef::Text(bytes) => bytes.iter().take(Oversized::SHOWN_BYTES).copied().collect(),
            ValueRef::Blob(_) => Vec::new(),
            small => value(small, &mut buffer).map_or(Vec::new(), |value| value.text.into()),
        };
        (size(row, index, output), text)
    });
    Oversized::new(values, output)
}

pub(crate) fn bind(statement: &mut Statement<'_>, bindings: &Bindings) -> Result<()> {
    for index in 1..=statement.parameter_count() {
        let name = statement.parameter_name(index).and_then(|name| name.strip_prefix(':'));
        let value = match bindings.get(name.ok_or_else(|| Error::new("write the query's values as `:name`"))?)? {
            Param::Null => Owned::Null,
            Param::Boolean(value) => Owned::Integer((*value).into()),
            Param::Integer(value) => Owned::Integer(*value),
            Param::Decimal(text) => number::exact_float(text).map_or_else(|| Owned::Text(text.clone()), Owned::Real),
            Param::Text(text) => Owned::Text(text.clone()),
            Param::Bytes(text) => Owned::Blob(heddle_rows::read_bytes(text).unwrap_or_default()),
            Param::Day(day) => Owned::Text(day.to_string()),
            // SQLite's own spelling. It sorts before any other of the same instant, so `>=` never skips a row.
            Param::Instant(utc) => {
                let mut text = String::new();
                temporal::write_timestamp(*utc, &mut text);
                Owned::Text(text)
            }
        };
        statement.raw_bind_parameter(index, value).classify()?;
    }
    Ok(())
}

pub(crate) fn value<'a>(stored: ValueRef<'a>, buffer: &'a mut String) -> Option<Value<'a>> {
    buffer.clear();
    let kind = match stored {
        ValueRef::Null => Kind::Null,
        ValueRef::Text(bytes) => return Some(Value::new(Kind::Text, str::from_utf8(bytes).ok()?)),
        ValueRef::Integer(integer) => {
            write!(buffer, "{integer}").ok()?;
            Kind::Integer
        }
        ValueRef::Real(float) => {
            number::write_float(float, buffer);
            Kind::Float
        }
        ValueRef::Blob(bytes) => {
            write_bytes(bytes, buffer);
            Kind::Bytes
        }
    };
    Some(Value::new(kind, buffer))
}
