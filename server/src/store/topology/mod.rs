//! The topology's tables. They have connections of their own, and on SQLite two files of their own: while a bulk is
//! written to the graph, the queue takes the next ones and the rest of the store is free.

mod browse;
mod graph;
mod log;

use std::path::Path;

use anyhow::{Context, Result};
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AssertSqlSafe, SqlSafeStr};

pub use browse::{CiFilter, RelationshipFilter};
pub use graph::{Edits, GraphWriter, KeyRow, Link, Probe};
pub use log::{BulkFilter, BulkLog, NewBulk, Pending, Retention};

use super::Store;

/// The number in a CI's ID. None is ever given out twice.
pub type CiNumber = i64;

const ID_PREFIX: &str = "ci_";
const ID_DIGITS: usize = 10;

pub fn ci_id(number: CiNumber) -> String {
    format!("{ID_PREFIX}{number:0ID_DIGITS$}")
}

/// `None` for text that was never an ID.
pub fn ci_number(id: &str) -> Option<CiNumber> {
    let digits = id.strip_prefix(ID_PREFIX)?;
    let is_as_given = digits.len() == ID_DIGITS || (digits.len() > ID_DIGITS && !digits.starts_with('0'));
    digits.parse().ok().filter(|_| is_as_given && digits.bytes().all(|digit| digit.is_ascii_digit()))
}

/// A word in braces, as SQLite and as PostgreSQL spell it.
const SPELLINGS: [(&str, [&str; 2]); 6] = [
    ("{row_number}", ["integer", "bigint"]),
    ("{bytewise_text}", ["text", "text collate \"C\""]),
    ("{clustered}", ["without rowid", ""]),
    ("{uncompressed_bodies}", ["", "alter table bulk_bodies alter body set storage external;"]),
    // Any number of rows as one parameter: a JSON array of arrays.
    ("{rows}", ["jsonb_each($1) as r", "jsonb_array_elements(cast($1 as jsonb)) as r"]),
    // The statistics of a table that a feed is filling are out of date, and every statement here has an index to use.
    (
        "{tuning}",
        [
            "pragma cache_size = -16384",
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
pub async fn open(data_dir: &Path, database: Option<&str>) -> Result<(Graph, BulkLog)> {
    let dialect = if database.is_some() { Dialect::Postgres } else { Dialect::Sqlite };
    let part = async |name: &str, migrations: &[(&'static str, &str)]| {
        let store = match database {
            Some(url) => Store::connect(url).await?,
            None => Store::sqlite(&data_dir.join(format!("{name}.db")), "rwc").await?,
        };
        let migration = |(version, (name, sql)): (i64, &(&'static str, &str))| {
            Migration::new(version, (*name).into(), MigrationType::Simple, dialect.spell(sql).into_sql_str(), false)
        };
        let mut migrator = Migrator::with_migrations((1..).zip(migrations).map(migration).collect());
        migrator.dangerous_set_table_name(format!("_{name}_migrations"));
        migrator
            .run(&store.writer)
            .await
            .context("cannot bring the topology up to date; is it from a newer Heddle?")?;
        anyhow::Ok(store)
    };
    let store = part("topology", &[("graph", include_str!("../../../migrations/topology/0001_graph.sql"))]).await?;
    let log = part("datain", &[("log", include_str!("../../../migrations/datain/0001_log.sql"))]).await?;
    Ok((Graph { store, dialect }, BulkLog(log)))
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
