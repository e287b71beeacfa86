//! The databases in which a history plays.

use std::path::Path;

use super::model::Row;
use crate::support::{Database, Engine};

/// A database on each server, which one history after another has to itself.
pub struct Servers {
    postgres: String,
    mariadb: String,
}

impl Servers {
    pub async fn new() -> Self {
        let create = async |engine| Database::create(engine, Path::new("")).await.place;
        Self { postgres: create(Engine::Postgres).await, mariadb: create(Engine::Mariadb).await }
    }

    /// Its URL, or for SQLite the path that is given.
    pub fn place(&self, engine: Engine, file: &Path) -> String {
        match engine {
            Engine::Postgres => self.postgres.clone(),
            Engine::Mariadb | Engine::Mysql => self.mariadb.clone(),
            Engine::Sqlite => file.display().to_string(),
        }
    }
}

/// Those of the table `copy`, which need not be there.
pub async fn copied_rows(database: &mut Database) -> Vec<Row> {
    let row = |line: String| {
        let numbers = Vec::from_iter(line.split('|').map(|number| number.parse().unwrap()));
        Row { id: numbers[0], version: numbers[1], batch: numbers[2] }
    };
    database.try_rows("select id, version, batch from copy").await.into_iter().flatten().map(row).collect()
}
