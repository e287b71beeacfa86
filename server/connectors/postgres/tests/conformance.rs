//! The checks that every connector passes.

use std::hash::{BuildHasher, RandomState};

use heddle_conformance::{Rig, SECRET, closed_port};
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};

struct Database {
    rig: Rig,
    connection: PgConnection,
}

impl Database {
    /// Returns how many rows there were.
    async fn execute(&mut self, sql: &str) -> usize {
        self.connection.fetch_all(AssertSqlSafe(sql.to_owned())).await.unwrap().len()
    }
}

fn servers() -> impl Iterator<Item = String> {
    ["HEDDLE_TEST_POSTGRES"]
        .into_iter()
        .map(|name| std::env::var(name).expect("run the tests through scripts/with-servers"))
}

/// A new one on each server.
async fn databases() -> Vec<Database> {
    let mut databases = Vec::new();
    for server in servers() {
        let name = format!("conformance_{:x}", RandomState::new().hash_one(0));
        PgConnection::connect(&server)
            .await
            .unwrap()
            .execute(AssertSqlSafe(format!("create database {name}")))
            .await
            .unwrap();
        let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
        let rig = Rig::new(&*heddle_postgres::connector(), json!({"kind": "postgres", "url": url}));
        databases.push(Database { rig, connection: PgConnection::connect(&url).await.unwrap() });
    }
    databases
}

#[tokio::test]
async fn it_loads_exactly_once_or_not_at_all() {
    for database in databases().await {
        database
            .rig
            .loads_exactly_once_or_not_at_all(json!({"table": "t"}), json!({"query": "select * from t order by id"}))
            .await;
        database.rig.keeps_positions_with_their_rows(json!({"table": "with_cursor"})).await;
    }
}

#[tokio::test]
async fn it_discovers_a_table_and_looks_up_rows() {
    for mut database in databases().await {
        database
            .execute("create table known (id bigint primary key, amount numeric(10,2) not null, note varchar(20))")
            .await;
        database.execute("insert into known values (1, 1, '007'), (2, 2, '7')").await;
        database.rig.discovers("known", true).await;
        database
            .rig
            .looks_up_within_its_limit(json!({"query": "select note as code from known where note = :code"}))
            .await;
    }
}

#[tokio::test]
async fn a_stop_ends_its_query() {
    for mut database in databases().await {
        let Database { rig, connection } = &mut database;
        let sleepers = "select 1 from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
        rig.stops_reading(json!({"query": "select pg_sleep(600)"}), async || {
            connection.fetch_optional(sleepers).await.unwrap().is_some()
        })
        .await;
        assert_eq!(database.execute(sleepers).await, 0);
    }
}

#[tokio::test]
async fn no_error_shows_its_password() {
    let (_socket, port) = closed_port();
    let refused = servers().map(|server| server.replace("heddle-test", SECRET));
    for (url, may_pass) in
        refused.map(|url| (url, false)).chain([(format!("postgres://ann:{SECRET}@127.0.0.1:{port}/db"), true)])
    {
        let rig = Rig::new(&*heddle_postgres::connector(), json!({"kind": "postgres", "url": url}));
        assert_eq!(rig.hides_its_secret().await.is_transient(), may_pass);
    }
}
