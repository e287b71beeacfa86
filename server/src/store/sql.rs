//! What the store's statements share.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::Result;
use heddle_model::Time;
use serde::de::DeserializeOwned;
use sqlx::any::AnyArguments;
use sqlx::{AnyConnection, Arguments, AssertSqlSafe};

const ROWS_PER_INSERT: usize = 200;

/// A value for [`insert`].
#[derive(Clone)]
pub(super) enum Cell {
    Number(Option<i64>),
    Text(Option<String>),
}

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        Self::Number(Some(number))
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(Some(text))
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

/// Inserts rows, many to a statement. A row with the same first `key_columns` is overwritten.
pub(super) async fn insert<const N: usize>(
    connection: &mut AnyConnection,
    table: &'static str,
    columns: [&'static str; N],
    key_columns: usize,
    rows: Vec<[Cell; N]>,
) -> Result<()> {
    let (key, rest) = columns.split_at(key_columns);
    let updates: Vec<String> = rest.iter().map(|column| format!("{column} = excluded.{column}")).collect();
    let mut rows = rows.into_iter().peekable();
    while rows.peek().is_some() {
        let (mut arguments, mut tuples) = (AnyArguments::default(), Vec::new());
        for row in rows.by_ref().take(ROWS_PER_INSERT) {
            let places: Vec<String> = (1..=N).map(|place| format!("${}", tuples.len() * N + place)).collect();
            tuples.push(format!("({})", places.join(", ")));
            for cell in row {
                match cell {
                    Cell::Number(number) => arguments.add(number),
                    Cell::Text(text) => arguments.add(text),
                }
                .map_err(anyhow::Error::from_boxed)?;
            }
        }
        let sql = format!(
            "insert into {table} ({}) values {} on conflict ({}) do update set {}",
            columns.join(", "),
            tuples.join(", "),
            key.join(", "),
            updates.join(", ")
        );
        sqlx::query_with(AssertSqlSafe(sql), arguments).execute(&mut *connection).await?;
    }
    Ok(())
}

pub(super) fn parse_all<T: DeserializeOwned>(bodies: Vec<String>) -> Result<Vec<T>> {
    bodies.iter().map(|body| Ok(serde_json::from_str(body)?)).collect()
}

/// The time in microseconds, or the next number that this process has not given out.
pub fn next_id(time: Time) -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    LAST.fetch_max(time.0.saturating_mul(1_000), Relaxed);
    LAST.fetch_add(1, Relaxed) + 1
}

/// A pattern for `lower(...) like ? escape '!'`.
pub(super) fn containing(text: &str) -> String {
    format!("%{}%", text.trim().to_lowercase().replace('!', "!!").replace('%', "!%").replace('_', "!_"))
}

pub(super) async fn set_meta(connection: &mut AnyConnection, name: &str, value: String) -> Result<()> {
    insert(connection, "meta", ["name", "value"], 1, vec![[name.into(), value.into()]]).await
}

pub(super) fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
