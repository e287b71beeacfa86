//! Runs a query and streams its rows.
//!
//! Only the simple protocol returns text, and only the extended one binds values. So a query with values is declared
//! as a cursor through the one, and fetched through the other.

use futures_util::TryStreamExt;
use heddle_connector::{Bindings, Output, Oversized, Param};
use heddle_rows::{Error, Kind, Result, Value};
use heddle_sql::Query;
use heddle_sql::placeholders::{self, Piece};
use sqlx::postgres::types::Oid;
use sqlx::postgres::{PgColumn, PgRow, PgStatement};
use sqlx::{AssertSqlSafe, Column, Either, Executor, PgConnection, Row, SqlSafeStr, Statement, TypeInfo, ValueRef};

use crate::dialect::DIALECT;
use crate::error::{Classify, classify};
use crate::money::Money;
use crate::types;

/// A reader that wants fewer rows fetches only so many at a time.
const FETCH_ROWS: usize = 10_000;
const INDETERMINATE_TYPE: &str = "42P18";
const DENIED: &str = "42501";

pub(crate) async fn read(connection: &mut PgConnection, query: &Query, mut output: Output) -> Result<()> {
    let mut bound = Bound::new(&query.sql, &query.bindings)?;
    let described = bound.columns(connection).await?;
    if described.is_empty() {
        return Err(Error::new("the query must return rows"));
    }
    for column in &described {
        output.add_field(types::field(column.name(), column.type_info().name()))?;
    }
    let is_money: Vec<bool> = described.iter().map(|column| column.type_info().name() == "MONEY").collect();
    let money = if is_money.contains(&true) { Some(Money::of(connection).await?) } else { None };
    let kinds = output.fields().iter().map(|field| field.typing.stated().map_or(Kind::Text, Kind::from));
    let columns: Vec<_> =
        kinds.zip(is_money).map(|(kind, is_money)| (kind, money.as_ref().filter(|_| is_money))).collect();
    let guarded = match query.table(&DIALECT) {
        Some(table) if has_row_security(connection, &table).await? => Some(table),
        _ => None,
    };
    if bound.values.is_empty() {
        stream(connection, query.sql.clone(), &columns, &mut output).await?;
    } else {
        bound.run(connection, |sql| format!("DECLARE heddle NO SCROLL CURSOR FOR {sql}")).await?;
        let count = FETCH_ROWS.min(output.max_batch_rows());
        // A snapshot's transaction goes on, and declares the cursor again.
        match count < FETCH_ROWS {
            true => {
                while stream(connection, format!("FETCH {count} FROM heddle"), &columns, &mut output).await? == count {}
            }
            false => {
                stream(connection, "FETCH ALL FROM heddle; CLOSE heddle".to_owned(), &columns, &mut output).await?;
            }
        }
    }
    if let Some(table) = guarded {
        output.context.warn(&format!(
            "`{table}` has row-level security, so only the rows that its policies show to this user were read; \
             a user with BYPASSRLS reads all"
        ));
    }
    output.flush().await
}

/// Runs a statement with the values that a query would get, and returns how many rows it changed or gave.
pub(crate) async fn execute(connection: &mut PgConnection, sql: &str, bindings: &Bindings) -> Result<u64> {
    let mut bound = Bound::new(sql, bindings)?;
    if bound.values.is_empty() {
        return Ok(connection.execute(AssertSqlSafe(sql)).await.classify()?.rows_affected());
    }
    if bound.values.iter().any(|(_, type_name)| type_name.is_none()) {
        bound.describe(connection, str::to_owned).await?;
    }
    bound.run(connection, str::to_owned).await
}

/// With `row_security` off, the server refuses a query to which a policy applies, also through a view.
async fn has_row_security(connection: &mut PgConnection, table: &str) -> Result<bool> {
    let (undo, select) = ("ROLLBACK TO heddle_policies", DIALECT.select_all(table));
    let probe = format!("SAVEPOINT heddle_policies; SET LOCAL row_security = off; {select} LIMIT 0; {undo}");
    match connection.execute(AssertSqlSafe(probe)).await.classify() {
        Err(error) if error.has_code(DENIED) => connection.execute(undo).await.map(|_| true).classify(),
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
    fn new(sql: &'a str, bindings: &'a Bindings) -> Result<Self> {
        let pieces = placeholders::split(sql, DIALECT.syntax);
        let mut values = Vec::new();
        for piece in &pieces {
            let Piece::Name(name) = piece else { continue };
            let value = bindings.get(name)?;
            let type_name = match value {
                Param::Null | Param::Text(_) => None,
                Param::Boolean(_) => Some("bool"),
                Param::Integer(integer) => Some(if i32::try_from(*integer).is_ok() { "int4" } else { "int8" }),
                Param::Decimal(_) => Some("numeric"),
                Param::Bytes(_) => Some("bytea"),
                Param::Day(_) => Some("date"),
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

    /// Runs the statement that `wrap` makes of this one, and returns how many rows that changed or gave.
    async fn run(&self, connection: &mut PgConnection, wrap: fn(&str) -> String) -> Result<u64> {
        let query = sqlx::query(AssertSqlSafe(wrap(&self.sql()))).persistent(false);
        let query = self.values.iter().fold(query, |query, (value, _)| query.bind(value.text()));
        Ok(query.execute(connection).await.classify()?.rows_affected())
    }

    /// This also refuses several statements in one.
    async fn columns(&mut self, connection: &mut PgConnection) -> Result<Vec<PgColumn>> {
        match self.describe(connection, str::to_owned).await {
            // The driver cannot describe a multirange. It takes one in a row as text, so it is given a row of NULLs.
            Err(error) if error.message.contains("unknown type code") => {}
            described => return described.map(|statement| statement.columns().to_vec()),
        }
        let nulls = |sql: &str| {
            let sql = sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
            format!(
                "DECLARE nulls CURSOR FOR SELECT own.* FROM (SELECT) AS one LEFT JOIN (SELECT * FROM ({sql}\n) AS own LIMIT 0) AS own ON true"
            )
        };
        self.describe(connection, nulls).await?;
        self.run(connection, nulls).await?;
        let rows = connection.fetch_all("FETCH 1 FROM nulls; CLOSE nulls").await.classify()?;
        Ok(rows.first().map(|row| row.columns().to_vec()).unwrap_or_default())
    }

    /// Gives each value the type that its place needs. One whose place tells none, as in `:name IS NULL`, becomes text.
    async fn describe(&mut self, connection: &mut PgConnection, wrap: fn(&str) -> String) -> Result<PgStatement> {
        if !self.values.is_empty() {
            connection.execute("SAVEPOINT describe").await.classify()?;
        }
        loop {
            let error = match connection.prepare(AssertSqlSafe(wrap(&self.sql())).into_sql_str()).await {
                Ok(statement) => return self.adopt_types(connection, &statement).await.map(|()| statement),
                Err(error) => classify(error),
            };
            let number = error.message.split_once('$').map(|(_, rest)| rest.chars().take_while(char::is_ascii_digit));
            let index = number.and_then(|digits| digits.collect::<String>().parse::<usize>().ok()?.checked_sub(1));
            match index.and_then(|index| self.values.get_mut(index)) {
                Some((_, type_name @ None)) if error.has_code(INDETERMINATE_TYPE) => {
                    *type_name = Some("text".to_owned());
                }
                _ => return Err(error),
            }
            connection.execute("ROLLBACK TO describe").await.classify()?;
        }
    }

    async fn adopt_types(&mut self, connection: &mut PgConnection, statement: &PgStatement) -> Result<()> {
        let Some(Either::Left(inferred)) = statement.parameters() else { return Ok(()) };
        let untyped = self.values.iter_mut().zip(inferred).filter(|((_, known), _)| known.is_none());
        for ((_, type_name), inferred) in untyped {
            let lookup = sqlx::query_scalar("SELECT format_type($1, -1)").bind(inferred.oid().unwrap_or(Oid(0)));
            *type_name = Some(match inferred.name() {
                "TEXT" => "text".to_owned(),
                _ => lookup.fetch_one(&mut *connection).await.classify()?,
            });
        }
        Ok(())
    }
}

/// The kind of a column's values, and their format if they are `money`.
type Decoding<'a> = (Kind, Option<&'a Money>);

/// Returns how many rows there were.
async fn stream(
    connection: &mut PgConnection,
    sql: String,
    columns: &[Decoding<'_>],
    output: &mut Output,
) -> Result<usize> {
    let mut rows = connection.fetch(AssertSqlSafe(sql));
    let mut buffer = String::new();
    let mut count = 0;
    'rows: while let Some(row) = rows.try_next().await.classify()? {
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
fn value<'a>(row: &'a PgRow, index: usize, (kind, money): Decoding<'_>, buffer: &'a mut String) -> Result<Value<'a>> {
    let raw = row.try_get_raw(index).classify()?;
    if raw.is_null() {
        return Ok(Value::NULL);
    }
    let text = raw.as_str().map_err(sqlx::Error::Decode).classify()?;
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
