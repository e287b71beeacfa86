//! The topology's tables. They have connections of their own, and on SQLite two files of their own: while a bulk is
//! written to the graph, the queue takes the next ones and the rest of the store is free.

mod browse;
mod graph;
mod log;

use std::path::Path;

use anyhow::Result;
use sqlx::AssertSqlSafe;

pub use browse::{CiFilter, RelationshipFilter};
pub use graph::{Edits, GraphWriter, KeyRow, Link, Probe};
pub use log::{BulkFilter, BulkLog, NewBulk, Pending, Retention};

use super::parts::{BULKS, GRAPH};
use super::sql::signed;
use super::{Lease, Store};

/// The number in a CI's ID. None is ever given out twice.
pub type CiNumber = i64;

const ID_PREFIX: &str = "ci_";
const ID_DIGITS: usize = 10;

pub fn ci_id(number: CiNumber) -> String {
    format!("{ID_PREFIX}{number:0ID_DIGITS$}")
}

/// `None` unless the text is exactly what [`ci_id`] would give.
pub fn ci_number(id: &str) -> Option<CiNumber> {
    let digits = id.strip_prefix(ID_PREFIX)?;
    let is_as_given = digits.len() == ID_DIGITS || (digits.len() > ID_DIGITS && !digits.starts_with('0'));
    digits.parse().ok().filter(|_| is_as_given && digits.bytes().all(|digit| digit.is_ascii_digit()))
}

/// Placeholders in SQL, each with its spelling for SQLite and for PostgreSQL.
const SPELLINGS: [(&str, [&str; 2]); 6] = [
    ("{row_number}", ["integer", "bigint"]),
    ("{bytewise_text}", ["text", "text collate \"C\""]),
    ("{clustered}", ["without rowid", ""]),
    ("{uncompressed_bodies}", ["", "alter table bulk_bodies alter body set storage external;"]),
    // Any number of rows as one parameter: a JSON array of arrays.
    ("{rows}", ["jsonb_each($1) as r", "jsonb_array_elements(cast($1 as jsonb)) as r"]),
    // Force the indexes: every statement here has one, and a fast-growing table's statistics mislead the planner.
    (
        "{tuning}",
        [
            // The write-ahead log may hold a whole bulk, so that its checkpoint can wait until after the report.
            "pragma cache_size = -16384; pragma wal_autocheckpoint = 8000",
            "set local enable_seqscan = off; set local plan_cache_mode = force_custom_plan; set local jit = off",
        ],
    ),
];

#[derive(Clone, Copy)]
enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    fn spell(self, sql: &str) -> AssertSqlSafe<String> {
        let replace = |sql: String, (word, spelt): &(&str, [&str; 2])| sql.replace(word, spelt[self as usize]);
        AssertSqlSafe(SPELLINGS.iter().fold(sql.to_owned(), replace))
    }
}

#[derive(Clone)]
pub struct Graph {
    store: Store,
    dialect: Dialect,
}

/// Opens the tables beside a [`Store`] that was opened with the same arguments, and brings them up to date.
pub async fn open(data_dir: &Path, lease: Option<&Lease>) -> Result<(Graph, BulkLog)> {
    let dialect = if lease.is_some() { Dialect::Postgres } else { Dialect::Sqlite };
    let (store, log) = (Store::part(&GRAPH, data_dir, lease).await?, Store::part(&BULKS, data_dir, lease).await?);
    GRAPH.migrate(&store.writer, |sql| dialect.spell(sql).0).await?;
    BULKS.migrate(&log.writer, |sql| dialect.spell(sql).0).await?;
    Ok((Graph { store, dialect }, BulkLog(log)))
}
