//! What DataIn's writer reads and writes. Each statement takes a whole set of rows,
//! so call these from a thread that may block.

use anyhow::Result;
use futures_util::TryStreamExt;
use heddle_model::{Attributes, BulkId, CiTypes};
use serde::Serialize;
use sqlx::any::AnyRow;
use sqlx::{Any, FromRow, Transaction};

use super::{CiNumber, Dialect, Graph};
use crate::store::insert;

/// Small enough that the database starts soon, and works on one statement while the next is built.
const BYTES_PER_STATEMENT: usize = 128 << 10;
const MAX_CHARS_PER_WORD: usize = 500;

/// A relationship: from, type, to.
pub type Link<'a> = (CiNumber, &'a str, CiNumber);
/// A scope, a key, and the higher sets that a CI must lack in order to match.
pub type Probe<'a> = (CiNumber, &'a str, u8);
/// A scope, a key, the CI and its higher sets.
pub type KeyRow<'a> = (CiNumber, &'a str, CiNumber, u8);

pub struct CiRow {
    pub id: CiNumber,
    pub kind: String,
    pub attributes: Attributes,
}

/// All that a bulk changes.
#[derive(Default)]
pub struct Edits<'a> {
    pub new_cis: Vec<(CiNumber, &'a str, &'a Attributes)>,
    pub changed_cis: Vec<(CiNumber, &'a str, &'a Attributes)>,
    pub deleted_cis: Vec<CiNumber>,
    pub new_keys: Vec<KeyRow<'a>>,
    pub deleted_keys: Vec<KeyRow<'a>>,
    pub new_links: Vec<(Link<'a>, &'a Attributes)>,
    pub changed_links: Vec<(Link<'a>, &'a Attributes)>,
    pub deleted_links: Vec<Link<'a>>,
}

/// A transaction on the graph, which is rolled back unless it is committed.
pub struct GraphWriter {
    transaction: Transaction<'static, Any>,
    dialect: Dialect,
    pub last_ci: CiNumber,
    /// The latest bulk that was applied.
    pub last_bulk: BulkId,
    /// The identification rules that the stored keys were built with.
    pub rules: CiTypes,
}

impl Graph {
    /// Begins a write. Waits for any other writer, such as the last transaction of a server that was killed.
    pub async fn write(&self) -> Result<GraphWriter> {
        let mut transaction = self.store.writer.begin().await?;
        sqlx::raw_sql(self.dialect.spell("{tuning}")).execute(&mut *transaction).await?;
        let lock = sqlx::query_as("update topology_state set outcome = outcome returning last_ci, last_bulk, rules");
        let (last_ci, last_bulk, rules): (i64, i64, String) = lock.fetch_one(&mut *transaction).await?;
        Ok(GraphWriter { transaction, dialect: self.dialect, last_ci, last_bulk, rules: serde_json::from_str(&rules)? })
    }

    /// The latest bulk that was applied, and its outcome.
    pub async fn last_outcome(&self) -> Result<(BulkId, String)> {
        Ok(sqlx::query_as("select last_bulk, outcome from topology_state").fetch_one(&self.store.readers).await?)
    }

    /// Reads committed CIs beside the writer, with the related CIs that `rules` identify them within.
    pub async fn identities(
        &self,
        ids: &[CiNumber],
        rules: &CiTypes,
    ) -> Result<(Vec<CiRow>, Vec<(CiNumber, CiNumber)>)> {
        let transaction = self.store.readers.begin().await?;
        let mut reader =
            GraphWriter { transaction, dialect: self.dialect, last_ci: 0, last_bulk: 0, rules: rules.clone() };
        let cis = reader.cis(ids).await?;
        let scopes = reader.scopes(&cis).await?;
        Ok((cis, scopes))
    }

    /// The committed CIs that have these keys.
    pub async fn holders(&self, probes: &[Probe<'_>]) -> Result<Vec<CiNumber>> {
        let transaction = self.store.readers.begin().await?;
        let mut reader =
            GraphWriter { transaction, dialect: self.dialect, last_ci: 0, last_bulk: 0, rules: CiTypes::default() };
        Ok(reader.matches(probes).await?.into_iter().map(|(_, ci, _)| ci).collect())
    }

    /// Checkpoints SQLite's write-ahead log now, so that a later commit does not have to.
    pub async fn checkpoint(&self) -> Result<()> {
        if matches!(self.dialect, Dialect::Sqlite) {
            sqlx::raw_sql("pragma wal_checkpoint(passive)").execute(&self.store.writer).await?;
        }
        Ok(())
    }

    pub async fn close(&self) {
        self.store.close().await;
    }
}

/// The next rows as a JSON array, or `None` after the last.
fn next_rows(rows: &mut impl Iterator<Item = impl Serialize>) -> Result<Option<String>> {
    let mut json = Vec::new();
    while json.len() < BYTES_PER_STATEMENT
        && let Some(row) = rows.next()
    {
        json.push(if json.is_empty() { b'[' } else { b',' });
        serde_json::to_writer(&mut json, &row)?;
    }
    Ok(Some(String::from_utf8(json)?).filter(|json| !json.is_empty()).map(|json| json + "]"))
}

fn json(attributes: &Attributes) -> String {
    serde_json::to_string(attributes).unwrap_or_default()
}

fn words(attributes: &Attributes) -> String {
    let mut words = String::with_capacity(128);
    for text in attributes.values().filter_map(|value| value.text()) {
        let chars = text.chars().take(MAX_CHARS_PER_WORD).filter(|c| *c != '\0');
        match text.is_ascii() {
            true => words.extend(chars.map(|c| c.to_ascii_lowercase())),
            false => words.extend(chars.flat_map(char::to_lowercase)),
        }
        words.push('\n');
    }
    words
}

fn ci_rows(rows: Vec<(i64, String, String)>) -> Result<Vec<CiRow>> {
    let parse = |(id, kind, attributes): (i64, String, String)| {
        Ok(CiRow { id, kind, attributes: serde_json::from_str(&attributes)? })
    };
    rows.into_iter().map(parse).collect()
}

impl GraphWriter {
    async fn execute(&mut self, sql: &str, mut rows: impl Iterator<Item = impl Serialize>) -> Result<u64> {
        let (mut count, mut next) = (0, next_rows(&mut rows)?);
        while let Some(json) = next {
            let statement = sqlx::query(self.dialect.spell(sql)).bind(json).execute(&mut *self.transaction);
            let (done, following) = tokio::join!(biased; statement, async { next_rows(&mut rows) });
            (count, next) = (count + done?.rows_affected(), following?);
        }
        Ok(count)
    }

    async fn select<T>(&mut self, sql: &str, rows: &[impl Serialize + Sync]) -> Result<Vec<T>>
    where
        T: for<'r> FromRow<'r, AnyRow> + Send + Unpin,
    {
        let (mut found, mut rows) = (Vec::new(), rows.iter());
        while let Some(rows) = next_rows(&mut rows)? {
            let mut results = sqlx::query_as(self.dialect.spell(sql)).bind(rows).fetch(&mut *self.transaction);
            while let Some(result) = results.try_next().await? {
                found.push(result);
            }
        }
        Ok(found)
    }

    /// The CIs among `ids` that exist. The `cross join` fixes SQLite's join order.
    pub async fn cis(&mut self, ids: &[CiNumber]) -> Result<Vec<CiRow>> {
        let sql = "select c.id, c.type, c.attributes from {rows} cross join cis as c
                   where c.id = cast(r.value ->> 0 as bigint)";
        ci_rows(self.select(sql, &Vec::from_iter(ids.iter().map(|id| [*id]))).await?)
    }

    pub async fn cis_of_type(&mut self, kind: &str, after: CiNumber, limit: i64) -> Result<Vec<CiRow>> {
        let select =
            sqlx::query_as("select id, type, attributes from cis where type = $1 and id > $2 order by id limit $3");
        ci_rows(select.bind(kind).bind(after).bind(limit).fetch_all(&mut *self.transaction).await?)
    }

    /// Pairs of a CI and one that it is identified within.
    pub async fn scopes(&mut self, cis: &[CiRow]) -> Result<Vec<(CiNumber, CiNumber)>> {
        let asked = cis.iter().filter_map(|ci| {
            let within = self.rules.get(&ci.kind)?.within.clone()?;
            Some((ci.id, within.relationship, within.kind))
        });
        let asked = Vec::from_iter(asked);
        let sql = "select l.from_ci, l.to_ci from {rows} cross join relationships as l
                   where l.from_ci = cast(r.value ->> 0 as bigint) and l.type = r.value ->> 1
                     and (select c.type from cis as c where c.id = l.to_ci) = r.value ->> 2";
        self.select(sql, &asked).await
    }

    /// For each match: the index of the probe, the CI, and its higher sets.
    pub async fn matches(&mut self, probes: &[Probe<'_>]) -> Result<Vec<(i64, CiNumber, i64)>> {
        let sql = "select cast(r.value ->> 0 as bigint), k.ci, k.higher from {rows} cross join ci_keys as k
                   where k.scope = cast(r.value ->> 1 as bigint) and k.key = r.value ->> 2
                     and (k.higher & cast(r.value ->> 3 as bigint)) = 0";
        let rows = probes.iter().enumerate().map(|(place, (scope, key, higher))| (place, *scope, *key, *higher));
        self.select(sql, &Vec::from_iter(rows)).await
    }

    /// For each link that exists: its index in `links`, and its attributes as JSON.
    pub async fn links(&mut self, links: &[Link<'_>]) -> Result<Vec<(i64, String)>> {
        let sql = "select cast(r.value ->> 0 as bigint), l.attributes from {rows} cross join relationships as l
                   where l.from_ci = cast(r.value ->> 1 as bigint) and l.type = r.value ->> 2
                     and l.to_ci = cast(r.value ->> 3 as bigint)";
        let rows = links.iter().enumerate().map(|(place, (from, kind, to))| (place, *from, *kind, *to));
        self.select(sql, &Vec::from_iter(rows)).await
    }

    /// Writes the edits. Returns how many relationships were deleted along with their CIs.
    pub async fn edit(&mut self, edits: &Edits<'_>) -> Result<u64> {
        let mut detached = 0;
        let ids = "(select cast(r.value ->> 0 as bigint) from {rows})";
        let deleted = Vec::from_iter(edits.deleted_cis.iter().map(|id| [*id]));
        for (table, column) in
            [("relationships", "from_ci"), ("relationships", "to_ci"), ("ci_keys", "scope"), ("cis", "id")]
        {
            let count = self.execute(&format!("delete from {table} where {column} in {ids}"), deleted.iter()).await?;
            detached += if table == "relationships" { count } else { 0 };
        }

        let triple = "cast(r.value ->> 0 as bigint), cast(r.value ->> 1 as text), cast(r.value ->> 2 as bigint)";
        let sql = format!("delete from ci_keys where (scope, key, ci) in (select {triple} from {{rows}})");
        self.execute(&sql, edits.deleted_keys.iter()).await?;
        let sql = format!("delete from relationships where (from_ci, type, to_ci) in (select {triple} from {{rows}})");
        self.execute(&sql, edits.deleted_links.iter()).await?;

        let connection = &mut *self.transaction;
        let keys = (0..edits.new_keys.len()).map(|at| {
            let (scope, key, ci, higher) = edits.new_keys[at];
            [scope.into(), key.into(), ci.into(), i64::from(higher).into()]
        });
        insert(connection, "ci_keys", ["scope", "key", "ci", "higher"], 0, keys).await?;
        for (key_columns, cis) in [(0, &edits.new_cis), (1, &edits.changed_cis)] {
            let rows = (0..cis.len()).map(|at| {
                let (id, kind, attributes) = cis[at];
                [id.into(), kind.into(), json(attributes).into(), words(attributes).into()]
            });
            insert(connection, "cis", ["id", "type", "attributes", "words"], key_columns, rows).await?;
        }
        for (key_columns, links) in [(0, &edits.new_links), (3, &edits.changed_links)] {
            let rows = (0..links.len()).map(|at| {
                let ((from, kind, to), attributes) = links[at];
                [from.into(), kind.into(), to.into(), json(attributes).into()]
            });
            insert(connection, "relationships", ["from_ci", "type", "to_ci", "attributes"], key_columns, rows).await?;
        }
        Ok(detached)
    }

    pub async fn delete_keys(&mut self, prefix: &str) -> Result<()> {
        let delete = sqlx::query("delete from ci_keys where substr(key, 1, length($1)) = $1");
        delete.bind(prefix).execute(&mut *self.transaction).await?;
        Ok(())
    }

    pub async fn commit_rules(mut self) -> Result<()> {
        let update = sqlx::query("update topology_state set rules = $1").bind(serde_json::to_string(&self.rules)?);
        update.execute(&mut *self.transaction).await?;
        Ok(self.transaction.commit().await?)
    }

    pub async fn commit_bulk(mut self, bulk: BulkId, outcome: String) -> Result<()> {
        let update = sqlx::query("update topology_state set last_ci = $1, last_bulk = $2, outcome = $3");
        update.bind(self.last_ci).bind(bulk).bind(outcome).execute(&mut *self.transaction).await?;
        Ok(self.transaction.commit().await?)
    }
}
