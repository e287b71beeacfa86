//! Runs a query and streams its rows.

use std::fmt::Write;

use futures_util::TryStreamExt;
use heddle_connector::{Bindings, Output, Oversized, Param};
use heddle_rows::{
    Cause, Error, Field, Kind, MAX_ROW_BYTES, Result, Typing, Value, excerpt, number, temporal, write_bytes,
};
use heddle_sql::placeholders::{self, Piece};
use heddle_sql::{Query, joined};
use jiff::civil::{Date, Time};
use sqlx::mysql::{MySqlArguments, MySqlColumn, MySqlRow, MySqlStatement};
use sqlx::{
    Arguments, AssertSqlSafe, Column, Decode, Executor, MySql, MySqlConnection, Row, SqlSafeStr, Statement, TypeInfo,
};

use crate::describe::{Wire, computed_bits, declared, describe, select_with_invisible};
use crate::dialect::DIALECT;
use crate::error::Classify;
use crate::schema::{run, warnings};
use crate::types::DECIMAL_PLACES;

/// A `group_concat` was cut, or a value that is too large to send became NULL. Both are only warnings.
const LOST_VALUE: [u16; 2] = [1260, 1301];

const OUT_OF_SORT_MEMORY: u16 = 1038;
const INT32_TYPES: [&str; 7] =
    ["TINYINT", "SMALLINT", "MEDIUMINT", "INT", "TINYINT UNSIGNED", "SMALLINT UNSIGNED", "MEDIUMINT UNSIGNED"];

pub(crate) async fn read(connection: &mut MySqlConnection, query: &Query, mut output: Output) -> Result<()> {
    // MySQL sorts whole rows, and some of the largest must fit its buffer. That is raised only as far as they need.
    let mut megabytes = [8, 64, 512].into_iter();
    while let Err(error) = read_rows(connection, query, &mut output).await {
        let larger = megabytes.next().filter(|_| error.has_code(OUT_OF_SORT_MEMORY) && output.fields().is_empty());
        run(connection, format!("SET SESSION sort_buffer_size = {}", larger.ok_or(error)? << 20)).await?;
    }
    output.flush().await
}

async fn read_rows(connection: &mut MySqlConnection, query: &Query, output: &mut Output) -> Result<()> {
    let (mut sql, arguments) = bind(&query.sql, &query.bindings)?;
    let mut inner = query.inner.as_ref().map(|inner| bind(inner, &query.bindings)).transpose()?.map(|(sql, _)| sql);
    if let Some(table) = &query.table(&DIALECT)
        && let Some(select) = select_with_invisible(connection, table).await?
    {
        let star = DIALECT.select_all(table);
        (sql, inner) = (sql.replace(&star, &select), inner.map(|inner| inner.replace(&star, &select)));
    }
    // This also refuses several statements in one.
    let statement = prepare(connection, &sql).await?;
    if statement.columns().is_empty() {
        return Err(Error::new("the query must return rows"));
    }
    let unwrapped = match &inner {
        Some(inner) => Some(prepare(connection, inner).await?),
        None => None,
    };
    let unwrapped = unwrapped.as_ref().unwrap_or(&statement).columns();
    let (declared, bits) = (declared(connection, unwrapped).await?, computed_bits(connection, unwrapped).await?);
    if !bits.is_empty() {
        sql = with_bits_as_numbers(connection, &sql, statement.columns(), &bits).await?;
    }
    let mut rows = sqlx::query_with(AssertSqlSafe(sql), arguments).fetch(&mut *connection);
    let mut next = rows.try_next().await.classify()?;
    // The type of an expression may depend on the values that are bound in it.
    let columns = next.as_ref().map_or(statement.columns(), Row::columns);
    let mut wires = Vec::new();
    for (index, column) in columns.iter().enumerate() {
        let (wire, typing) = match bits.contains(&index) {
            true => (Wire::CastBits, Typing::Inferred),
            false => describe(column, declared.get(index).and_then(Option::as_ref)),
        };
        let is_int32 = INT32_TYPES.contains(&column.type_info().name());
        output.add_field(if is_int32 { Field::int32(column.name()) } else { Field::new(column.name(), typing) })?;
        wires.push(wire);
    }
    let (mut buffer, mut zero_dates) = (String::new(), 0u64);
    while let Some(row) = next {
        match push_row(&row, &wires, &mut buffer, &mut zero_dates, output)? {
            None => output.end_row().await?,
            Some(oversized) => oversized.reject(output).await?,
        }
        drop(row);
        next = rows.try_next().await.classify()?;
    }
    drop(rows);
    // A lookup runs for each row, and is spared the round trip.
    if query.is_origin
        && let Some(message) = warnings(connection, &LOST_VALUE).await?.first()
    {
        return Err(Error::new(format!("the server did not send a value whole: {message}")));
    }
    if zero_dates > 0 {
        let count = if zero_dates == 1 { "1 date was".to_owned() } else { format!("{zero_dates} dates were") };
        output.context.warn(&format!("{count} read as NULL, being 0000-00-00 or another day that does not exist"));
    }
    Ok(())
}

async fn prepare(connection: &mut MySqlConnection, sql: &str) -> Result<MySqlStatement> {
    connection.prepare(AssertSqlSafe(sql.to_owned()).into_sql_str()).await.classify()
}

/// Wraps a query in one that casts these columns.
async fn with_bits_as_numbers(
    connection: &mut MySqlConnection,
    sql: &str,
    columns: &[MySqlColumn],
    bits: &[usize],
) -> Result<String> {
    let sql = sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
    let cast = |column: &MySqlColumn| match DIALECT.quoted(column.name()) {
        name if bits.contains(&column.ordinal()) => format!("CAST({name} AS unsigned) AS {name}"),
        name => name,
    };
    let select = joined(columns.iter().map(cast), ", ");
    // Without a limit, the inner query would lose its order. One that has its own takes no second.
    let limits = ["LIMIT 18446744073709551615", ""];
    for limit in limits.into_iter().skip(usize::from(sql.starts_with('(') && sql.ends_with(')'))) {
        let wrapped = format!("SELECT {select} FROM ({sql}\n{limit}) AS heddle_bits");
        match prepare(connection, &wrapped).await {
            Err(Error { cause: Cause::Refused(..), .. }) => {}
            prepared => return prepared.map(|_| wrapped),
        }
    }
    let name = excerpt(bits.first().and_then(|index| columns.get(*index)).map_or("", Column::name));
    Err(Error::new(format!("the column {name} is a computed `bit`, which cannot be read; cast it to unsigned")))
}

/// Returns the row if it is too large.
#[inline]
fn push_row(
    row: &MySqlRow,
    wires: &[Wire],
    buffer: &mut String,
    zero_dates: &mut u64,
    output: &mut Output,
) -> Result<Option<Oversized>> {
    for (index, wire) in wires.iter().enumerate() {
        let value = match <&[u8] as Decode<MySql>>::decode(row.try_get_raw(index).classify()?) {
            Err(_) => Value::NULL,
            Ok(bytes) if bytes.len() > MAX_ROW_BYTES => return Ok(Some(oversized(row, wires, output))),
            Ok(bytes) => {
                let value = decode(*wire, bytes, buffer).ok_or_else(|| {
                    let (row, column) = (output.next_row_number(), &output.fields()[index].name);
                    Error::new(format!("row {row}, column `{column}`: the value cannot be read; cast it to binary"))
                })?;
                *zero_dates += u64::from(value.is_null());
                value
            }
        };
        if output.push(value).is_err() {
            return Ok(Some(oversized(row, wires, output)));
        }
    }
    Ok(None)
}

fn oversized(row: &MySqlRow, wires: &[Wire], output: &Output) -> Oversized {
    let values = wires.iter().enumerate().map(|(index, wire)| {
        let bytes = row.try_get_raw(index).ok().and_then(|raw| <&[u8] as Decode<MySql>>::decode(raw).ok());
        let start = bytes.map(|bytes| bytes.get(..Oversized::SHOWN_BYTES).unwrap_or(bytes));
        let text = start.and_then(|start| Some(decode(*wire, start, &mut String::new())?.text.to_owned()));
        (bytes.map_or(0, <[u8]>::len), text.unwrap_or_default())
    });
    Oversized::new(values, output)
}

pub(crate) fn bind(query: &str, bindings: &Bindings) -> Result<(String, MySqlArguments)> {
    let (mut sql, mut arguments) = (String::new(), MySqlArguments::default());
    for piece in placeholders::split(query, DIALECT.syntax) {
        let name = match piece {
            Piece::Name(name) => name,
            Piece::Sql(part) => {
                sql.push_str(part);
                continue;
            }
        };
        // Text would be compared with a number as a float.
        let (place, added) = match bindings.get(name)? {
            Param::Boolean(value) => ("?".to_owned(), arguments.add(*value)),
            Param::Integer(value) => ("?".to_owned(), arguments.add(*value)),
            Param::Decimal(text) => {
                let places = number::scale(text).unwrap_or(0).clamp(0, DECIMAL_PLACES as i64);
                (format!("CAST(? AS decimal(65, {places}))"), arguments.add(text))
            }
            Param::Bytes(text) => ("?".to_owned(), arguments.add(heddle_rows::read_bytes(text))),
            Param::Day(day) => ("CAST(? AS date)".to_owned(), arguments.add(day.to_string())),
            Param::Instant(utc) => ("CAST(? AS datetime(6))".to_owned(), arguments.add(utc.to_string())),
            other => ("?".to_owned(), arguments.add(other.text())),
        };
        added.map_err(sqlx::Error::Encode).classify()?;
        sql.push_str(&place);
    }
    Ok((sql, arguments))
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// NULL for a date that does not exist.
fn decode<'a>(wire: Wire, bytes: &'a [u8], buffer: &'a mut String) -> Option<Value<'a>> {
    buffer.clear();
    // Dates and times start with their length, and leave out the zeros at their end.
    let part = |start: usize, length: usize| bytes.get(start..start + length).map_or(0, little_endian);
    let clock = |at: usize| {
        let nanoseconds = i32::try_from(part(at + 3, 4) * 1000).ok()?;
        Time::new(part(at, 1) as i8, part(at + 1, 1) as i8, part(at + 2, 1) as i8, nanoseconds).ok()
    };
    let kind = match wire {
        Wire::Signed => {
            let unused = 64u32.checked_sub(8 * bytes.len() as u32)?;
            buffer.push_str(
                itoa::Buffer::new().format(little_endian(bytes).checked_shl(unused)?.cast_signed() >> unused),
            );
            Kind::Integer
        }
        Wire::Unsigned | Wire::UnsignedBig => {
            buffer.push_str(itoa::Buffer::new().format(little_endian(bytes)));
            if wire == Wire::Unsigned { Kind::Integer } else { Kind::Decimal }
        }
        Wire::Bits => {
            write!(buffer, "{}", bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))).ok()?;
            number::plain_kind(buffer)?
        }
        Wire::CastBits => {
            write!(buffer, "{}", little_endian(bytes)).ok()?;
            number::plain_kind(buffer)?
        }
        Wire::Float(places) => {
            match (bytes.try_into().map(f32::from_le_bytes), places) {
                // As the server shows it.
                (Ok(single), Some(places)) => number::write_float(format!("{single:.places$}").parse().ok()?, buffer),
                (Ok(single), None) => write!(buffer, "{single:?}").ok()?,
                (Err(_), _) => number::write_float(f64::from_le_bytes(bytes.try_into().ok()?), buffer),
            }
            Kind::Float
        }
        Wire::Decimal => return Some(Value::new(Kind::Decimal, unpadded(str::from_utf8(bytes).ok()?))),
        Wire::Moment(kind) => {
            let date = Date::new(part(1, 2) as i16, part(3, 1) as i8, part(4, 1) as i8);
            // The calendar has no year 0.
            let Some(date) = date.ok().filter(|date| date.year() > 0) else { return Some(Value::NULL) };
            match kind {
                Kind::Date => write!(buffer, "{date}").ok()?,
                _ => temporal::write_timestamp(date.to_datetime(clock(5)?), buffer),
            }
            buffer.extend((kind == Kind::Timestamptz).then_some("+00:00"));
            kind
        }
        Wire::Duration => {
            let (sign, days, time) = (if part(1, 1) == 0 { "" } else { "-" }, part(2, 4), clock(6)?);
            write!(buffer, "{sign}{:02}{}", days * 24 + part(6, 1), &time.to_string()[2..]).ok()?;
            if sign.is_empty() && days == 0 { Kind::Time } else { Kind::Text }
        }
        Wire::Text(kind) => {
            let text = str::from_utf8(bytes).ok()?;
            let is_broken = kind == Kind::Json && serde_json::from_str::<serde::de::IgnoredAny>(text).is_err();
            return Some(Value::new(if is_broken { Kind::Text } else { kind }, text));
        }
        Wire::Bytes => {
            write_bytes(bytes, buffer);
            Kind::Bytes
        }
    };
    Some(Value::new(kind, buffer))
}

/// Drops the zeros of `ZEROFILL`, and those that fill up a column of Heddle's. Those of `12.50` stay.
fn unpadded(mut text: &str) -> &str {
    while text.starts_with('0') && number::has_leading_zero(text) {
        text = &text[1..];
    }
    match text.split_once('.') {
        Some((_, places)) if places.len() == DECIMAL_PLACES => text.trim_end_matches('0').trim_end_matches('.'),
        _ => text,
    }
}
