//! Direct connections, by which a history changes the origin and reads the destination.

use std::path::Path;

use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, PgConnection, Row as _};

use super::model::Row;
use super::plan::Engine;
use crate::support::Postgres;

/// A database on each server, which one history after another has to itself.
pub struct Servers {
    postgres: String,
    mariadb: String,
}

impl Servers {
    pub async fn new() -> Self {
        let server = std::env::var("HEDDLE_TEST_MYSQL").expect("run the tests through scripts/with-servers");
        let name = format!("test_{:x}", fastrand::u64(..));
        Database::open(Engine::Mariadb, &server).await.run(&format!("create database {name}")).await;
        Self { postgres: Postgres::new().await.url, mariadb: format!("{}/{name}", server.rsplit_once('/').unwrap().0) }
    }

    /// Its URL, or for SQLite the path that is given.
    pub fn place(&self, engine: Engine, file: &Path) -> String {
        match engine {
            Engine::Postgres => self.postgres.clone(),
            Engine::Mariadb => self.mariadb.clone(),
            Engine::Sqlite => file.display().to_string(),
        }
    }
}

pub enum Database {
    Postgres(PgConnection),
    Mariadb(MySqlConnection),
    Sqlite(rusqlite::Connection),
}

impl Database {
    pub async fn open(engine: Engine, place: &str) -> Self {
        match engine {
            Engine::Postgres => Self::Postgres(PgConnection::connect(place).await.unwrap()),
            Engine::Mariadb => Self::Mariadb(MySqlConnection::connect(place).await.unwrap()),
            Engine::Sqlite => {
                let connection = rusqlite::Connection::open(place).unwrap();
                connection.busy_timeout(std::time::Duration::from_secs(60)).unwrap();
                connection.pragma_update(None, "journal_mode", "wal").unwrap();
                Self::Sqlite(connection)
            }
        }
    }

    pub async fn run(&mut self, sql: &str) {
        match self {
            Self::Postgres(connection) => drop(connection.execute(AssertSqlSafe(sql)).await.unwrap()),
            Self::Mariadb(connection) => drop(connection.execute(AssertSqlSafe(sql)).await.unwrap()),
            Self::Sqlite(connection) => connection.execute_batch(sql).unwrap(),
        }
    }

    /// Those of the table `copy`, which need not be there.
    pub async fn rows(&mut self) -> Vec<Row> {
        const SELECT: &str = "select id, version, batch from copy";
        let row = |[id, version, batch]: [i64; 3]| Row { id, version, batch };
        let number = |text: &str| text.parse().unwrap();
        let rows: Result<Vec<Row>, String> = match self {
            Self::Postgres(connection) => (connection.fetch_all(SELECT).await.map_err(|error| error.to_string()))
                .map(|all| all.iter().map(|one| row([0, 1, 2].map(|at| number(one.get_unchecked(at))))).collect()),
            Self::Mariadb(connection) => (connection.fetch_all(SELECT).await.map_err(|error| error.to_string()))
                .map(|all| all.iter().map(|one| row([0, 1, 2].map(|at| number(one.get_unchecked(at))))).collect()),
            Self::Sqlite(connection) => (connection.prepare(SELECT))
                .and_then(|mut select| {
                    select.query_map([], |one| Ok(row([0, 1, 2].map(|at| one.get_unwrap(at)))))?.collect()
                })
                .map_err(|error| error.to_string()),
        };
        rows.unwrap_or_else(|error| {
            assert!(
                ["not exist", "doesn't exist", "no such table"].iter().any(|words| error.contains(words)),
                "{error}"
            );
            Vec::new()
        })
    }
}
