//! Runs a query on a file that is opened for reading only.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use rusqlite::limits::Limit;
use rusqlite::types::{Value as Owned, ValueRef};
use rusqlite::{Connection, OpenFlags, Statement};

use super::types::column_type;
use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::params::{Bindings, Param};
use crate::rows::{Field, Kind, Output, Typing, Value};
use crate::sql::Query;
use crate::values::{number, temporal, write_bytes};

const STEPS_BETWEEN_STOP_CHECKS: i32 = 10_000;
const LOCK_POLL: Duration = Duration::from_millis(10);
const LOCK_POLLS: i32 = 6_000;

pub(super) fn read(path: &Path, may_be_missing: bool, query: &Query, mut output: Output) -> Result<()> {
    let context = output.context.clone();
    let connection = open(path, may_be_missing, &context)?;
    // A stop while the file is locked shows as that lock's error.
    read_rows(&connection, query, &mut output).or_else(|error| context.check_stop().and(Err(error)))
}

fn open(path: &Path, may_be_missing: bool, context: &Context) -> Result<Connection> {
    let mut connection = match path.is_file() {
        true => Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?,
        false if may_be_missing => Connection::open_in_memory()?,
        false => return Err(Error::new(format!("there is no SQLite file at {}", path.display()))),
    };
    // Without this, `ATTACH` and `VACUUM INTO` would reach other files.
    connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    let stop = context.stop.clone();
    connection.progress_handler(STEPS_BETWEEN_STOP_CHECKS, Some(move || stop.is_cancelled()))?;
    let stop = context.stop.clone();
    connection.busy_handler(Some(move |polls| {
        std::thread::sleep(LOCK_POLL);
        polls < LOCK_POLLS && !stop.is_cancelled()
    }))?;
    Ok(connection)
}

fn read_rows(connection: &Connection, query: &Query, output: &mut Output) -> Result<()> {
    let mut statement = connection.prepare(&query.sql)?;
    if statement.column_count() == 0 || !statement.readonly() {
        return Err(Error::new("the query must return rows and change nothing"));
    }
    bind(&mut statement, &query.bindings)?;
    for column in statement.columns() {
        let typing = column.decl_type().and_then(column_type).map_or(Typing::Inferred, Typing::Hinted);
        output.add_field(Field::new(column.name(), typing))?;
    }
    let mut rows = statement.raw_query();
    let mut buffer = String::new();
    while let Some(row) = rows.next()? {
        for index in 0..output.fields().len() {
            let value = value(row.get_ref(index)?, &mut buffer).ok_or_else(|| {
                let (row, column) = (output.next_row_number(), &output.fields()[index].name);
                Error::of(Cause::Row, format!("row {row}, column `{column}`: the text is not UTF-8; cast it to a blob"))
            })?;
            output.push(value)?;
        }
        output.end_row_blocking(None)?;
    }
    output.flush_blocking()
}

fn bind(statement: &mut Statement<'_>, bindings: &Bindings) -> Result<()> {
    for index in 1..=statement.parameter_count() {
        let name = statement.parameter_name(index).and_then(|name| name.strip_prefix(':'));
        let value = match bindings.get(name.ok_or_else(|| Error::new("write the query's values as `:name`"))?)? {
            Param::Null => Owned::Null,
            Param::Boolean(value) => Owned::Integer((*value).into()),
            Param::Integer(value) => Owned::Integer(*value),
            Param::Decimal(text) => number::exact_float(text).map_or_else(|| Owned::Text(text.clone()), Owned::Real),
            Param::Text(text) => Owned::Text(text.clone()),
            // SQLite's own spelling. It sorts before any other of the same instant, so `>=` never skips a row.
            Param::Instant(utc) => {
                let mut text = String::new();
                temporal::write_timestamp(*utc, &mut text);
                Owned::Text(text)
            }
        };
        statement.raw_bind_parameter(index, value)?;
    }
    Ok(())
}

fn value<'a>(stored: ValueRef<'a>, buffer: &'a mut String) -> Option<Value<'a>> {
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
