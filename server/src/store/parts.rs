//! The store's three parts, each with its own file on SQLite and its own migrations.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::{AnyPool, AssertSqlSafe, SqlSafeStr};

use super::Store;

pub struct Part {
    name: &'static str,
    /// A migration that has been released is never edited.
    migrations: &'static [&'static str],
}

pub(super) const MAIN: Part = Part {
    name: "heddle",
    migrations: &[
        include_str!("../../migrations/heddle/0001.sql"),
        include_str!("../../migrations/heddle/0002.sql"),
        include_str!("../../migrations/heddle/0003.sql"),
        include_str!("../../migrations/heddle/0004.sql"),
        include_str!("../../migrations/heddle/0005.sql"),
        include_str!("../../migrations/heddle/0006.sql"),
        include_str!("../../migrations/heddle/0007.sql"),
    ],
};
pub(super) const GRAPH: Part =
    Part { name: "topology", migrations: &[include_str!("../../migrations/topology/0001.sql")] };
pub(super) const BULKS: Part = Part { name: "datain", migrations: &[include_str!("../../migrations/datain/0001.sql")] };
pub const PARTS: [Part; 3] = [MAIN, GRAPH, BULKS];

impl Part {
    pub fn file(&self, data_dir: &Path) -> PathBuf {
        data_dir.join(format!("{}.db", self.name))
    }

    fn table(&self) -> String {
        format!("_{}_migrations", self.name)
    }

    /// `spell` adapts a migration to the database.
    pub(super) async fn migrate(&self, writer: &AnyPool, spell: impl Fn(&str) -> String) -> Result<()> {
        let migration = |(version, sql): (i64, &&str)| {
            Migration::new(
                version,
                self.name.into(),
                MigrationType::Simple,
                AssertSqlSafe(spell(sql)).into_sql_str(),
                false,
            )
        };
        let mut migrator = Migrator::with_migrations((1..).zip(self.migrations).map(migration).collect());
        migrator.dangerous_set_table_name(self.table());
        migrator.run(writer).await.context("cannot bring the store up to date")
    }

    /// How many of its migrations a store has had. It only reads.
    async fn version(&self, readers: &AnyPool, is_postgres: bool) -> Result<usize> {
        let exists = match is_postgres {
            true => "select 1 where to_regclass($1) is not null",
            false => "select 1 from sqlite_schema where name = $1",
        };
        if sqlx::query(exists).bind(self.table()).fetch_optional(readers).await?.is_none() {
            return Ok(0);
        }
        let last = AssertSqlSafe(format!("select coalesce(max(version), 0) from {}", self.table()));
        Ok(sqlx::query_scalar::<_, i64>(last).fetch_one(readers).await?.try_into()?)
    }
}

/// Fails if any part is from a newer Heddle, and changes nothing. Returns whether there is a store, and it is current.
pub async fn check_age(data_dir: &Path, database: Option<&str>) -> Result<bool> {
    let mut is_current = true;
    for part in PARTS {
        let store = match database {
            Some(url) => Store::onlooker(url).await?,
            None if part.file(data_dir).exists() => Store::sqlite(&part.file(data_dir), "ro").await?,
            None => {
                is_current = false;
                continue;
            }
        };
        let version = part.version(&store.readers, database.is_some()).await;
        store.close().await;
        let (version, known) = (version?, part.migrations.len());
        ensure!(
            version <= known,
            "the store is from a newer Heddle: its part `{}` has version {version}, and this program knows {known}. \
             Nothing was changed. Run the newer Heddle, or restore a backup from before the upgrade.",
            part.name
        );
        is_current &= version == known;
    }
    Ok(is_current)
}
