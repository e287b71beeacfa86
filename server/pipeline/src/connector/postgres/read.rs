//! Runs a query and streams its rows.
//!
//! Only the simple protocol returns text, and only the extended one binds values. So a query with values is declared
//! as a cursor through the one, and fetched through the other.

use futures_util::TryStreamExt;
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgRow, PgStatement};
use sqlx::{AssertSqlSafe, Column, Either, Executor, PgConnection, Row, SqlSafeStr, Statement, TypeInfo, ValueRef};

use super::money::Money;
use super::types;
use crate::connector::placeholders::{self, Piece};
use crate::error::{Cause, Error, Result};
use crate::params::Param;
use crate::rows::{Kind, Output, Oversized, Value};
use crate::sql::{Dialect, Query};

const FETCH_ROWS: usize = 10_000;
const INDETERMINATE_TYPE: &str = "42P18";
const DENIED: &str = "42501";

pub(super) async fn read(connection: &mut PgConnection, query: &Query, mut output: Output) -> Result<()> {
    let mut bound = Bound::new(query)?;
    // This also refuses several statements in one.
    let statement = bound.describe(connection).await?;
    if statement.columns().is_empty() {
        return Err(Error::new("the query must return rows"));
    }
    for column in statement.columns() {
        output.add_field(types::field(column.name(), column.type_info().name()))?;
    }
    let is_money: Vec<bool> = statement.columns().iter().map(|column| column.type_info().name() == "MONEY").collect();
    let money = if is_money.contains(&true) { Some(Money::of(connection).await?) } else { None };
    let kinds = output.fields().iter().map(|field| field.typing.stated().map_or(Kind::Text, Kind::from));
    let columns: Vec<_> =
        kinds.zip(is_money).map(|(kind, is_money)| (kind, money.as_ref().filter(|_| is_money))).collect();
    let guarded = match query.table(Dialect::Postgres) {
        Some(table) if has_row_security(connection, &table).await? => Some(table),
        _ => None,
    };
    if bound.values.is_empty() {
        stream(connection, query.sql.clone(), &columns, &mut output).await?;
    } else {
        bound.adopt_types(connection, &statement).await?;
        let declare = sqlx::query(AssertSqlSafe(format!("DECLARE heddle NO SCROLL CURSOR FOR {}", bound.sql())));
        bound
            .values
            .iter()
            .fold(declare, |declare, (value, _)| declare.bind(value.text()))
            .execute(&mut *connection)
            .await?;
        let count = FETCH_ROWS.min(output.max_batch_rows());
        while stream(connection, format!("FETCH {count} FROM heddle"), &columns, &mut output).await? == count {}
    }
    if let Some(table) = guarded {
        output.context.warn(&format!(
            "`{table}` has row-level security, so only the rows that its policies show to this user were read; \
             a user with BYPASSRLS reads all"
        ));
    }
    output.flush().await
}

/// With `row_security` off, the server refuses a query to which a policy applies, also through a view.
async fn has_row_security(connection: &mut PgConnection, table: &str) -> Result<bool> {
    let (undo, select) = ("ROLLBACK TO heddle_policies", Dialect::Postgres.select_all(table));
    let probe = format!("SAVEPOINT heddle_policies; SET LOCAL row_security = off; {select} LIMIT 0; {undo}");
    match connection.execute(AssertSqlSafe(probe)).await.map_err(Error::from) {
        Err(error) if error.cause == Cause::Postgres(DENIED.to_owned()) => {
            Ok(connection.execute(undo).await.map(|_| true)?)
        }
        probed => probed.map(|_| false),
    }
}

/// A query's values, one for each `:name`. Each is sent as text and cast, as if it were a literal.
struct Bound<'a> {
    pieces: Vec<Piece<'a>>,
    /// With its type, which for text depends on where it stands.
    values: Vec<(&'a Param, Option<String>)>,
}

impl<'a> Bound<'a> {
    fn new(query: &'a Query) -> Result<Self> {
        let pieces = placeholders::split(&query.sql, Dialect::Postgres);
        let mut values = Vec::new();
        for piece in &pieces {
            let Piece::Name(name) = piece else { continue };
            let value = query.bindings.get(name)?;
            let type_name = match value {
                Param::Null | Param::Text(_) => None,
                Param::Boolean(_) => Some("bool"),
                Param::Integer(integer) => Some(if i32::try_from(*integer).is_ok() { "int4" } else { "int8" }),
                Param::Decimal(_) => Some("numeric"),
                Param::Instant(_) => Some("timestamptz"),
            };
            values.push((value, type_name.map(str::to_owned)));
        }
        Ok(Self { pieces, values })
    }

    fn sql(&self) -> String {
        let mut values = self.values.iter().zip(1..);
        let spelled = self.pieces.iter().map(|piece| match piece {
            Piece::Sql(sql) => (*sql).to_owned(),
            Piece::Name(_) => match values.next() {
                Some(((_, Some(type_name)), number)) => format!("(${number}::text::{type_name})"),
                untyped => format!("(${})", untyped.map_or(0, |(_, number)| number)),
            },
        });
        spelled.collect()
    }

    /// A value whose place tells no type, as in `:name IS NULL`, becomes text.
    async fn describe(&mut self, connection: &mut PgConnection) -> Result<PgStatement> {
        if !self.values.is_empty() {
            connection.execute("SAVEPOINT describe").await?;
        }
        loop {
            let error = match connection.prepare(AssertSqlSafe(self.sql()).into_sql_str()).await {
                Ok(statement) => return Ok(statement),
                Err(error) => Error::from(error),
            };
            let number = error.message.split_once('$').map(|(_, rest)| rest.chars().take_while(char::is_ascii_digit));
            let index = number.and_then(|digits| digits.collect::<String>().parse::<usize>().ok()?.checked_sub(1));
            match index.and_then(|index| self.values.get_mut(index)) {
                Some((_, type_name @ None)) if error.cause == Cause::Postgres(INDETERMINATE_TYPE.to_owned()) => {
                    *type_name = Some("text".to_owned());
                }
                _ => return Err(error),
            }
            connection.execute("ROLLBACK TO describe").await?;
        }
    }

    async fn adopt_types(&mut self, connection: &mut PgConnection, statement: &PgStatement) -> Result<()> {
        let Some(Either::Left(inferred)) = statement.parameters() else { return Ok(()) };
        for ((_, type_name), inferred) in self.values.iter_mut().zip(inferred).filter(|((_, known), _)| known.is_none())
        {
            *type_name = Some(match inferred.name() {
                "TEXT" => "text".to_owned(),
                _ => {
                    let lookup =
                        sqlx::query_scalar("SELECT format_type($1, -1)").bind(inferred.oid().unwrap_or(Oid(0)));
                    lookup.fetch_one(&mut *connection).await?
                }
            });
        }
        Ok(())
    }
}

/// Returns how many rows there were.
async fn stream(
    connection: &mut PgConnection,
    sql: String,
    columns: &[(Kind, Option<&Money>)],
    output: &mut Output,
) -> Result<usize> {
    let mut rows = connection.fetch(AssertSqlSafe(sql));
    let mut buffer = String::new();
    let mut count = 0;
    'rows: while let Some(row) = rows.try_next().await? {
        count += 1;
        for (index, column) in columns.iter().enumerate() {
            if output.push(value(&row, index, *column, &mut buffer)?).is_err() {
                let bytes = |index| row.try_get_raw(index).ok().and_then(|raw| raw.as_bytes().ok()).unwrap_or_default();
                let oversized = Oversized::new((0..columns.len()).map(bytes).map(|bytes| (bytes.len(), bytes)), output);
                oversized.reject(output).await?;
                continue 'rows;
            }
        }
        output.end_row().await?;
    }
    Ok(count)
}

#[inline]
fn value<'a>(
    row: &'a PgRow,
    index: usize,
    (kind, money): (Kind, Option<&Money>),
    buffer: &'a mut String,
) -> Result<Value<'a>> {
    let raw = row.try_get_raw(index)?;
    if raw.is_null() {
        return Ok(Value::NULL);
    }
    let text = raw.as_str().map_err(sqlx::Error::Decode)?;
    if let Some(money) = money {
        buffer.clear();
        money.read(text, buffer);
        return Ok(Value::new(kind, buffer));
    }
    Ok(match kind {
        Kind::Boolean => Value::boolean(text == "t"),
        Kind::Timestamptz if text.ends_with("+00") => {
            buffer.clear();
            buffer.extend([text, ":00"]);
            Value::new(kind, buffer)
        }
        _ => Value::new(kind, text),
    })
}
