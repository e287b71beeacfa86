//! Max Threads as a database sees it: in connections, and in the queries of a process that was killed.

use reqwest::Url;
use serde_json::{Value, json};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};

use super::{cancel, reading};
use crate::support::{Postgres, Server, until};

/// A database with a login of its own, and an administrator's connection.
pub struct Database {
    kind: &'static str,
    pub url: String,
    pub login: String,
    admin_url: String,
    admin: AnyConnection,
}

impl Database {
    /// `variable` names a MySQL, or nothing for PostgreSQL.
    pub async fn new(variable: Option<&str>, connections: u32) -> Self {
        sqlx::any::install_default_drivers();
        let login = format!("test_{:x}", fastrand::u64(..));
        let (kind, admin_url, setup) = match variable {
            None => (
                "postgres",
                Postgres::new().await.url,
                format!(
                    "create role {login} login password 'pw' connection limit {connections}; \
                 create table t (n int); insert into t values (1); grant all on t to {login}"
                ),
            ),
            Some(variable) => (
                "mysql",
                std::env::var(variable).unwrap(),
                format!(
                    "create database {login}; use {login}; create table t (n int); insert into t values (1); \
                 create user {login} identified by 'pw' with max_user_connections {connections}; grant all on {login}.* to {login}"
                ),
            ),
        };
        let mut url = Url::parse(&admin_url).unwrap();
        _ = (url.set_username(&login), url.set_password(Some("pw")));
        variable.iter().for_each(|_| url.set_path(&login));
        let admin = AnyConnection::connect(&admin_url).await.unwrap();
        let mut database = Self { kind, url: url.into(), login, admin_url, admin };
        database.run(&setup).await;
        database
    }

    pub async fn run(&mut self, sql: &str) {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut self.admin).await.unwrap();
    }

    pub async fn another_admin(&self) -> AnyConnection {
        AnyConnection::connect(&self.admin_url).await.unwrap()
    }

    pub fn source(&self, mut keys: Value) -> Value {
        (keys["kind"], keys["url"]) = (json!(self.kind), json!(self.url));
        keys
    }

    /// The IDs of the login's sessions whose statement has this text.
    async fn sessions(&mut self, text: &str) -> Vec<i64> {
        let login = &self.login;
        let sql = match self.kind {
            "postgres" => {
                format!("select pid::int8 from pg_stat_activity where usename = '{login}' and query like '%{text}%'")
            }
            _ => format!(
                "select cast(id as signed) from information_schema.processlist where user = '{login}' and coalesce(info, '') like '%{text}%'"
            ),
        };
        sqlx::query_scalar(AssertSqlSafe(sql)).fetch_all(&mut self.admin).await.unwrap()
    }

    fn sleeping(&self, seconds: f64) -> Value {
        match self.kind {
            "postgres" => json!({"query": format!("select 1 as n from pg_sleep({seconds})")}),
            _ => json!({"query": format!("select sleep({seconds}) as n")}),
        }
    }
}

pub const ALL: [Option<&str>; 3] = [None, Some("HEDDLE_TEST_MYSQL"), Some("HEDDLE_TEST_MYSQL8")];

/// Every third element sleeps for longer than its timeout.
fn with_timeouts(database: &Database, max_threads: u32) -> Value {
    let source = database.source(json!({"max_threads": max_threads, "threads_per_trigger": max_threads}));
    let mut tables = reading(source, 12, database.sleeping(0.05));
    for pipeline in tables["pipelines"].as_object_mut().unwrap().values_mut().step_by(3) {
        (pipeline["from"]["query"], pipeline["timeout"]) = (database.sleeping(2.0)["query"].take(), json!("400ms"));
    }
    tables
}

#[tokio::test(flavor = "multi_thread")]
async fn timeouts_and_cancels_share_one_connection_beside_max_threads() {
    let server = Server::start().await;
    for variable in ALL {
        let mut database = Database::new(variable, 50).await;
        let mut tables =
            reading(database.source(json!({"max_threads": 3, "threads_per_trigger": 3})), 12, database.sleeping(30.0));
        tables["pipelines"]
            .as_object_mut()
            .unwrap()
            .values_mut()
            .take(9)
            .for_each(|pipeline| pipeline["timeout"] = json!("400ms"));
        server.apply(tables).await;
        let (run, peak) = (server.start_run("triggers/t").await, std::cell::Cell::new(0));
        let stop = async {
            until("the timeouts", async || {
                (server.run(run).await.elements.failed == 9 && peak.get() >= 3).then_some(())
            })
            .await;
            cancel(&server, run).await;
        };
        let watch = async {
            // Twice in a row, since a session that has been closed is listed for a moment longer.
            let mut last = Vec::new();
            loop {
                let now = database.sessions("").await;
                peak.set(peak.get().max(now.iter().filter(|id| last.contains(*id)).count()));
                last = now;
            }
        };
        tokio::select! { () = stop => {}, () = watch => {} }
        assert!(peak.get() <= 4, "{variable:?}: {peak:?}");
    }
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn work_does_not_fail_where_the_login_has_no_room_for_a_control_connection() {
    let server = Server::start().await;
    for variable in ALL {
        server.apply(with_timeouts(&Database::new(variable, 2).await, 2)).await;
        let run = server.ended(server.start_run("triggers/t").await).await;
        let errors = Vec::from_iter(server.elements(run.id).await.into_iter().filter_map(|element| element.error));
        assert_eq!(errors, ["Stopped at its timeout of 400ms"; 4], "{variable:?}");
    }
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_query_of_a_server_that_was_killed_ends_before_the_next_begins_and_nobody_elses_does() {
    for variable in ALL {
        let (mut server, neighbour, mut database) =
            (Server::start().await, Server::start().await, Database::new(variable, 50).await);
        let mut holder = database.another_admin().await;
        let (lock, wait) = match variable {
            Some(_) => (format!("update {}.t set n = 2", database.login), "lock in share mode"),
            None => ("lock table t".to_owned(), ""),
        };
        sqlx::raw_sql(AssertSqlSafe(format!("begin; {lock}"))).execute(&mut holder).await.unwrap();
        let mut runs = Vec::new();
        for (server, name) in [(&server, "own"), (&neighbour, "other")] {
            let query = format!("select n as {name}_mark from t {wait}");
            server.apply(reading(database.source(json!({"max_threads": 1})), 1, json!({"query": query}))).await;
            runs.push(server.start_run("triggers/t").await);
        }
        let other = until("the neighbour's query", async || database.sessions("other_mark").await.pop()).await;
        let mut earlier = Vec::new();
        for kills in 0..3 {
            if kills > 0 {
                server.restart().await;
            }
            let is_new = |all: &Vec<i64>| all.iter().any(|id| !earlier.contains(id));
            earlier = until("a new query", async || Some(database.sessions("own_mark").await).filter(is_new)).await;
            assert_eq!(earlier.len(), 1, "{variable:?}");
        }
        assert_eq!(database.sessions("other_mark").await, [other]);
        holder.close().await.unwrap();
        for (server, run) in [server, neighbour].into_iter().zip(runs) {
            assert_eq!(server.ended(run).await.rows_written, 1);
            server.finish().await;
        }
    }
}
