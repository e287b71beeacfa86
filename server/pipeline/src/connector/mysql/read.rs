//! Runs a query and streams its rows.

use std::collections::HashMap;
use std::fmt::Write;

use futures_util::TryStreamExt;
use heddle_model::ColumnType;
use jiff::civil::{Date, Time};
use sqlx::mysql::{MySqlArguments, MySqlColumn};
use sqlx::{
    Arguments, AssertSqlSafe, Column, Decode, Executor, MySql, MySqlConnection, Row, SqlSafeStr, Statement, Type,
    TypeInfo,
};

use super::schema;
use super::types::DECIMAL_PLACES;
use crate::connector::placeholders::{self, Piece};
use crate::error::{Error, Result};
use crate::params::{Bindings, Param};
use crate::rows::{Field, Kind, Output, Typing, Value};
use crate::sql::{Dialect, Query};
use crate::values::{number, temporal, write_bytes};

/// How the server sends a column's values.
#[derive(Clone, Copy, PartialEq)]
enum Wire {
    Signed,
    Unsigned,
    /// It may not fit a signed integer.
    UnsignedBig,
    Bits,
    Float,
    Decimal,
    Moment(Kind),
    Duration,
    Text(Kind),
    Bytes,
}

pub(super) async fn read(connection: &mut MySqlConnection, query: &Query, mut output: Output) -> Result<()> {
    let (sql, arguments) = bind(&query.sql, &query.bindings)?;
    // This also refuses several statements in one.
    let statement = connection.prepare(AssertSqlSafe(sql.clone()).into_sql_str()).await?;
    if statement.columns().is_empty() {
        return Err(Error::new("the query must return rows"));
    }
    let unwrapped = match &query.inner {
        Some(inner) => Some(connection.prepare(AssertSqlSafe(bind(inner, &query.bindings)?.0).into_sql_str()).await?),
        None => None,
    };
    let declared = declared_types(connection, unwrapped.as_ref().unwrap_or(&statement).columns()).await?;
    let mut rows = sqlx::query_with(AssertSqlSafe(sql), arguments).fetch(connection);
    let mut next = rows.try_next().await?;
    // The type of an expression may depend on the values that are bound in it.
    let columns = next.as_ref().map_or(statement.columns(), Row::columns);
    let mut wires = Vec::new();
    for (index, column) in columns.iter().enumerate() {
        let (wire, typing) = describe(column, declared.get(index).copied().flatten());
        output.add_field(Field::new(column.name(), typing))?;
        wires.push(wire);
    }
    let (mut buffer, mut zero_dates) = (String::new(), 0u64);
    while let Some(row) = next {
        for (index, wire) in wires.iter().enumerate() {
            let Ok(bytes) = <&[u8] as Decode<MySql>>::decode(row.try_get_raw(index)?) else {
                output.push(Value::NULL)?;
                continue;
            };
            let value = decode(*wire, bytes, &mut buffer).ok_or_else(|| {
                let (row, column) = (output.next_row_number(), &output.fields()[index].name);
                Error::new(format!("row {row}, column `{column}`: the value cannot be read; cast it to binary"))
            })?;
            zero_dates += u64::from(value.is_null());
            output.push(value)?;
        }
        output.end_row().await?;
        next = rows.try_next().await?;
    }
    if zero_dates > 0 {
        let count = if zero_dates == 1 { "1 date was".to_owned() } else { format!("{zero_dates} dates were") };
        output.context.warn(&format!("{count} read as NULL, being 0000-00-00 or another day that does not exist"));
    }
    output.flush().await
}

fn bind(query: &str, bindings: &Bindings) -> Result<(String, MySqlArguments)> {
    let (mut sql, mut arguments) = (String::new(), MySqlArguments::default());
    for piece in placeholders::split(query, Dialect::Mysql) {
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
            Param::Instant(utc) => ("CAST(? AS datetime(6))".to_owned(), arguments.add(utc.to_string())),
            other => ("?".to_owned(), arguments.add(other.text())),
        };
        added.map_err(sqlx::Error::Encode)?;
        sql.push_str(&place);
    }
    Ok((sql, arguments))
}

/// A result does not tell JSON from text in MariaDB, or an instant from a timestamp; the column's table does.
async fn declared_types(connection: &mut MySqlConnection, columns: &[MySqlColumn]) -> Result<Vec<Option<ColumnType>>> {
    let (mut tables, mut types) = (HashMap::new(), Vec::new());
    for column in columns {
        let is_unclear = matches!(column.type_info().name(), "DATETIME" | "TEXT" | "BLOB" | "LONGTEXT" | "LONGBLOB");
        let Some(origin) = column.origin().table_column().filter(|_| is_unclear).cloned() else {
            types.push(None);
            continue;
        };
        if !tables.contains_key(&origin.table) {
            tables.insert(origin.table.clone(), schema::columns(connection, &origin.table).await?);
        }
        types.push(tables[&origin.table].iter().find(|known| *known.name == *origin.name).and_then(|known| known.kind));
    }
    Ok(types)
}

fn describe(column: &MySqlColumn, declared: Option<ColumnType>) -> (Wire, Typing) {
    use ColumnType as Type;
    let moment = |kind: Type| (Wire::Moment(kind.into()), Typing::Fixed(kind));
    match column.type_info().name() {
        // `tinyint(1)` holds other numbers too, and `time` spans of days.
        "BOOLEAN" => (Wire::Signed, Typing::Hinted(Type::Boolean)),
        "TIME" => (Wire::Duration, Typing::Hinted(Type::Time)),
        "BIGINT UNSIGNED" => (Wire::UnsignedBig, Typing::Fixed(Type::Decimal)),
        "BIT" => (Wire::Bits, Typing::Inferred),
        "NULL" => (Wire::Bytes, Typing::Inferred),
        name if name.ends_with("UNSIGNED") || name == "YEAR" => (Wire::Unsigned, Typing::Fixed(Type::Integer)),
        name if name.ends_with("INT") => (Wire::Signed, Typing::Fixed(Type::Integer)),
        "FLOAT" | "DOUBLE" => (Wire::Float, Typing::Fixed(Type::Float)),
        "DECIMAL" => (Wire::Decimal, Typing::Fixed(Type::Decimal)),
        "DATE" => moment(Type::Date),
        "DATETIME" if declared != Some(Type::Timestamptz) => moment(Type::Timestamp),
        "DATETIME" | "TIMESTAMP" => moment(Type::Timestamptz),
        "JSON" => (Wire::Text(Kind::Json), Typing::Fixed(Type::Json)),
        _ if declared == Some(Type::Json) => (Wire::Text(Kind::Json), Typing::Hinted(Type::Json)),
        name if name == "SET" || is_text(column) => (Wire::Text(Kind::Text), Typing::Fixed(Type::Text)),
        _ => (Wire::Bytes, Typing::Fixed(Type::Bytes)),
    }
}

fn is_text(column: &MySqlColumn) -> bool {
    <str as Type<MySql>>::compatible(column.type_info())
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
            write!(buffer, "{}", little_endian(bytes).checked_shl(unused)?.cast_signed() >> unused).ok()?;
            Kind::Integer
        }
        Wire::Unsigned | Wire::UnsignedBig => {
            write!(buffer, "{}", little_endian(bytes)).ok()?;
            if wire == Wire::Unsigned { Kind::Integer } else { Kind::Decimal }
        }
        Wire::Bits => {
            write!(buffer, "{}", bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))).ok()?;
            number::plain_kind(buffer)?
        }
        Wire::Float => {
            match bytes.try_into() {
                Ok(single) => write!(buffer, "{:?}", f32::from_le_bytes(single)).ok()?,
                Err(_) => number::write_float(f64::from_le_bytes(bytes.try_into().ok()?), buffer),
            }
            Kind::Float
        }
        Wire::Decimal => return Some(Value::new(Kind::Decimal, unpadded(str::from_utf8(bytes).ok()?))),
        Wire::Moment(kind) => {
            let Ok(date) = Date::new(part(1, 2) as i16, part(3, 1) as i8, part(4, 1) as i8) else {
                return Some(Value::NULL);
            };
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
