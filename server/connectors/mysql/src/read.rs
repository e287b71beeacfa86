//! Runs a query and streams its rows.

use futures_util::TryStreamExt;
use heddle_connector::{Bindings, Output, Oversized, Param};
use heddle_rows::{Cause, Error, Field, MAX_ROW_BYTES, Result, Typing, Value, excerpt, number};
use heddle_sql::placeholders::{self, Piece};
use heddle_sql::{Query, joined};
use sqlx::mysql::{MySqlArguments, MySqlColumn, MySqlRow, MySqlStatement};
use sqlx::{
    Arguments, AssertSqlSafe, Column, Decode, Executor, MySql, MySqlConnection, Row, SqlSafeStr, Statement, TypeInfo,
};

use crate::decode::{come_whole_as_text, from_binary, from_text};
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
    // Text is much quicker to take. A table's columns have the same types in both protocols, while expressions may not.
    let is_table = query.table(&DIALECT).is_some() && arguments.len() == 0 && bits.is_empty();
    let as_text = is_table && come_whole_as_text(statement.columns());
    let mut rows = match as_text {
        true => connection.fetch(AssertSqlSafe(sql)),
        false => sqlx::query_with(AssertSqlSafe(sql), arguments).fetch(&mut *connection),
    };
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
        match push_row(&row, &wires, as_text, &mut buffer, &mut zero_dates, output)? {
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
    as_text: bool,
    buffer: &mut String,
    zero_dates: &mut u64,
    output: &mut Output,
) -> Result<Option<Oversized>> {
    for (index, wire) in wires.iter().enumerate() {
        let value = match <&[u8] as Decode<MySql>>::decode(row.try_get_raw(index).classify()?) {
            Err(_) => Value::NULL,
            Ok(bytes) if bytes.len() > MAX_ROW_BYTES => return Ok(Some(oversized(row, wires, as_text, output))),
            Ok(bytes) => {
                let value = if as_text { from_text(*wire, bytes, buffer) } else { from_binary(*wire, bytes, buffer) };
                let value = value.ok_or_else(|| {
                    let (row, column) = (output.next_row_number(), &output.fields()[index].name);
                    Error::new(format!("row {row}, column `{column}`: the value cannot be read; cast it to binary"))
                })?;
                *zero_dates += u64::from(value.is_null());
                value
            }
        };
        if output.push(value).is_err() {
            return Ok(Some(oversized(row, wires, as_text, output)));
        }
    }
    Ok(None)
}

fn oversized(row: &MySqlRow, wires: &[Wire], as_text: bool, output: &Output) -> Oversized {
    let decode = if as_text { from_text } else { from_binary };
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
