//! Direct connections to a database of any kind.

use std::path::Path;

use rusqlite::types::ValueRef;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection as _, Executor, MySqlConnection, PgConnection, Row};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Postgres,
    Mariadb,
    Mysql,
    Sqlite,
}

impl Engine {
    pub const ALL: [Self; 4] = [Self::Postgres, Self::Mariadb, Self::Mysql, Self::Sqlite];

    /// The source for a URL, or for the path of a SQLite file.
    pub fn source(self, place: &str) -> Value {
        match self {
            Self::Postgres => json!({"kind": "postgres", "url": format!("{place}?sslmode=disable")}),
            Self::Mariadb => json!({"kind": "mysql", "url": format!("{place}?sslmode=disable")}),
            Self::Mysql => json!({"kind": "mysql", "url": place}),
            Self::Sqlite => json!({"kind": "sqlite", "path": place}),
        }
    }
}

enum Connection {
    Postgres(PgConnection),
    Mysql(MySqlConnection),
    Sqlite(rusqlite::Connection),
}

pub struct Database {
    pub engine: Engine,
    /// Its URL, or its path.
    pub place: String,
    connection: Connection,
}

impl Database {
    /// A new, empty one, on a server that `scripts/with-servers` started, or in a folder.
    pub async fn create(engine: Engine, folder: &Path) -> Self {
        let name = format!("test_{:x}", fastrand::u64(..));
        let variable = match engine {
            Engine::Postgres => "HEDDLE_TEST_POSTGRES",
            Engine::Mariadb => "HEDDLE_TEST_MYSQL",
            Engine::Mysql => "HEDDLE_TEST_MYSQL8",
            Engine::Sqlite => return Self::open(engine, folder.join(name + ".db").to_str().unwrap()).await,
        };
        let server = std::env::var(variable).expect("run the tests through scripts/with-servers");
        let charset = if engine == Engine::Postgres { "" } else { "character set utf8mb4" };
        Self::open(engine, &server).await.run(&format!("create database {name} {charset}")).await;
        Self::open(engine, &format!("{}/{name}", server.rsplit_once('/').unwrap().0)).await
    }

    pub async fn open(engine: Engine, place: &str) -> Self {
        let connection = match engine {
            Engine::Postgres => Connection::Postgres(PgConnection::connect(place).await.unwrap()),
            Engine::Mariadb | Engine::Mysql => Connection::Mysql(MySqlConnection::connect(place).await.unwrap()),
            Engine::Sqlite => {
                let connection = rusqlite::Connection::open(place).unwrap();
                connection.busy_timeout(std::time::Duration::from_secs(60)).unwrap();
                connection.execute_batch("pragma journal_mode = wal; pragma foreign_keys = on").unwrap();
                Connection::Sqlite(connection)
            }
        };
        Self { engine, place: place.to_owned(), connection }
    }

    pub fn source(&self) -> Value {
        self.engine.source(&self.place)
    }

    pub async fn try_run(&mut self, sql: &str) -> Result<(), String> {
        let failure = match &mut self.connection {
            Connection::Postgres(own) => own.execute(AssertSqlSafe(sql)).await.err().map(|error| error.to_string()),
            Connection::Mysql(own) => own.execute(AssertSqlSafe(sql)).await.err().map(|error| error.to_string()),
            Connection::Sqlite(own) => own.execute_batch(sql).err().map(|error| error.to_string()),
        };
        failure.map_or(Ok(()), Err)
    }

    pub async fn run(&mut self, sql: &str) {
        self.try_run(sql).await.unwrap_or_else(|error| panic!("{:?}: {error}, in {sql:.300}", self.engine));
    }

    /// Each row as the database's own text, with `|` between the values. Nothing if a table or a column is not there.
    pub async fn try_rows(&mut self, query: &str) -> Option<Vec<String>> {
        let line = |values: Vec<Option<String>>| {
            Vec::from_iter(values.into_iter().map(|value| value.unwrap_or("NULL".to_owned()))).join("|")
        };
        let rows: Result<Vec<String>, String> = match &mut self.connection {
            Connection::Postgres(own) => (own.fetch_all(AssertSqlSafe(query)).await.map_err(|error| error.to_string()))
                .map(|all| {
                    all.iter().map(|row| line((0..row.len()).map(|at| row.get_unchecked(at)).collect())).collect()
                }),
            Connection::Mysql(own) => (own.fetch_all(AssertSqlSafe(query)).await.map_err(|error| error.to_string()))
                .map(|all| {
                    all.iter().map(|row| line((0..row.len()).map(|at| row.get_unchecked(at)).collect())).collect()
                }),
            Connection::Sqlite(own) => (own.prepare(query))
                .and_then(|mut select| {
                    let columns = 0..select.column_count();
                    select
                        .query_map([], |row| {
                            Ok(line(columns.clone().map(|at| text(row.get_ref_unwrap(at))).collect()))
                        })?
                        .collect()
                })
                .map_err(|error| error.to_string()),
        };
        let absences = ["not exist", "doesn't exist", "no such", "Unknown column"];
        rows.inspect_err(|error| assert!(absences.iter().any(|words| error.contains(words)), "{error}")).ok()
    }

    pub async fn rows(&mut self, query: &str) -> Vec<String> {
        self.try_rows(query).await.unwrap_or_else(|| panic!("{:?} lacks a name in {query}", self.engine))
    }

    /// Of a query with one row.
    pub async fn row(&mut self, query: &str) -> String {
        self.rows(query).await.join("\n")
    }
}

fn text(value: ValueRef<'_>) -> Option<String> {
    match value {
        ValueRef::Null => None,
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Real(number) => Some(number.to_string()),
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Some(String::from_utf8_lossy(bytes).into_owned()),
    }
}
