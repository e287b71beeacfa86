//! What the store's statements share.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anyhow::Result;
use heddle_model::Time;
use serde::de::DeserializeOwned;
use sqlx::any::AnyArguments;
use sqlx::{AnyConnection, Arguments, AssertSqlSafe, Database, Sqlite};

const ROWS_PER_INSERT: usize = 200;
const BYTES_PER_INSERT: usize = 1 << 20;
/// These two bound the depth of a search's SQL.
const MAX_SEARCH_WORDS: usize = 20;
const MAX_LOWERED_LETTERS: usize = 30;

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

/// Inserts rows, many to a statement. Unless `key_columns` is 0, that many leading columns are the key of an upsert.
pub(super) async fn insert<const N: usize>(
    connection: &mut AnyConnection,
    table: &'static str,
    columns: [&'static str; N],
    key_columns: usize,
    rows: impl IntoIterator<Item = [Cell; N]>,
) -> Result<()> {
    let (key, rest) = columns.split_at(key_columns);
    let updates: Vec<String> = rest.iter().map(|column| format!("{column} = excluded.{column}")).collect();
    let overwrite = match key {
        [] => String::new(),
        key => format!("on conflict ({}) do update set {}", key.join(", "), updates.join(", ")),
    };
    let (mut rows, is_sqlite) = (rows.into_iter(), connection.backend_name() == Sqlite::NAME);
    let mut next = next_tuples(&mut rows, is_sqlite)?;
    while let Some((tuples, arguments)) = next {
        let sql = format!("insert into {table} ({}) values {tuples} {overwrite}", columns.join(", "));
        let statement = sqlx::query_with(AssertSqlSafe(sql), arguments).execute(&mut *connection);
        let (done, following) = tokio::join!(biased; statement, async { next_tuples(&mut rows, is_sqlite) });
        done?;
        next = following?;
    }
    Ok(())
}

/// The placeholders and the values for one statement, or `None` after the last row.
fn next_tuples<const N: usize>(
    rows: &mut impl Iterator<Item = [Cell; N]>,
    is_sqlite: bool,
) -> Result<Option<(String, AnyArguments)>> {
    let (mut tuples, mut arguments) = (String::new(), AnyArguments::default());
    let mut bytes = 0;
    for row in rows.take(ROWS_PER_INSERT) {
        for (column, cell) in row.into_iter().enumerate() {
            tuples.push_str(match column {
                0 if tuples.is_empty() => "(",
                0 => "), (",
                _ => ", ",
            });
            match is_sqlite {
                // SQLite would look each `$1` up by its name, in a list of all the others.
                true => tuples.push('?'),
                false => write!(tuples, "${}", arguments.len() + 1)?,
            }
            match cell {
                Cell::Number(number) => arguments.add(number),
                Cell::Text(text) => arguments.add(text.inspect(|text| bytes += text.len())),
            }
            .map_err(anyhow::Error::from_boxed)?;
        }
        if bytes >= BYTES_PER_INSERT {
            break;
        }
    }
    Ok((!tuples.is_empty()).then(|| (tuples + ")", arguments)))
}

pub(super) fn parse_all<T: DeserializeOwned>(bodies: Vec<String>) -> Result<Vec<T>> {
    bodies.iter().map(|body| Ok(serde_json::from_str(body)?)).collect()
}

/// A rising ID: the time in microseconds, or the next number that this process has not given out.
pub fn next_id(time: Time) -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    LAST.fetch_max(time.0.saturating_mul(1_000), Relaxed);
    LAST.fetch_add(1, Relaxed) + 1
}

/// A pattern for `lower(...) like ? escape '!'`.
pub(super) fn containing(text: &str) -> String {
    format!("%{}%", text.trim().to_lowercase().replace('!', "!!").replace('%', "!%").replace('_', "!_"))
}

/// The words of a search, each of which must be found.
pub(super) fn words(search: Option<&str>) -> impl Iterator<Item = &str> {
    search.unwrap_or_default().split_whitespace().take(MAX_SEARCH_WORDS)
}

/// `lower(text)`, also for the letters of `word` that are not ASCII, which SQLite and the locale `C` leave as they are.
pub(super) fn lowered(text: &str, word: &str) -> String {
    let letters = BTreeSet::from_iter(word.to_lowercase().chars().filter(|c| !c.is_ascii() && c.is_lowercase()));
    let pairs = letters.into_iter().filter(|lower| lower.to_uppercase().len() == 1).take(MAX_LOWERED_LETTERS);
    let replace = |text, lower: char| format!("replace({text}, '{}', '{lower}')", lower.to_uppercase());
    format!("lower({})", pairs.fold(text.to_owned(), replace))
}

pub(super) async fn set_meta(connection: &mut AnyConnection, name: &str, value: String) -> Result<()> {
    insert(connection, "meta", ["name", "value"], 1, vec![[name.into(), value.into()]]).await
}

pub(super) fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
