use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use sqlx::{AssertSqlSafe, Connection, PgConnection};

/// A new, empty database on the PostgreSQL that `scripts/with-servers` started.
pub struct Postgres {
    pub url: String,
    connection: PgConnection,
}

impl Postgres {
    pub async fn new() -> Self {
        let server = std::env::var("HEDDLE_TEST_POSTGRES").expect("run the tests through scripts/with-servers");
        let name = format!("test_{:x}", fastrand::u64(..));
        let mut connection = PgConnection::connect(&server).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(format!("create database {name}"))).execute(&mut connection).await.unwrap();
        let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
        Self { connection: PgConnection::connect(&url).await.unwrap(), url }
    }

    pub async fn run(&mut self, statements: &str) {
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut self.connection).await.unwrap();
    }

    pub async fn numbers(&mut self, query: &'static str) -> Vec<i64> {
        sqlx::query_scalar(query).fetch_all(&mut self.connection).await.unwrap()
    }

    pub async fn count(&mut self, query: &'static str) -> i64 {
        sqlx::query_scalar(query).fetch_one(&mut self.connection).await.unwrap()
    }
}

/// A PostgreSQL for one test alone, which may restart it.
pub struct OwnPostgres {
    pub url: String,
    folder: tempfile::TempDir,
}

impl OwnPostgres {
    pub fn start() -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), super::free_port());
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
        let own = Self { url: format!("postgres://heddle@127.0.0.1:{port}/postgres"), folder };
        own.run("initdb", &["-U", "heddle", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]);
        let options = format!("-c listen_addresses=127.0.0.1 -c port={port} -c unix_socket_directories=''");
        own.run("pg_ctl", &["start", "-l", "log", "-o", &options]);
        own
    }

    /// As after a crash: nothing is told, and nothing is written first.
    pub fn stop(&self) {
        self.run("pg_ctl", &["stop", "-m", "immediate"]);
    }

    pub fn restart(&self) {
        self.run("pg_ctl", &["restart", "-m", "immediate", "-l", "log"]);
    }

    fn command(&self, program: &str, arguments: &[&str]) -> Command {
        let program = format!("{}/{program}", std::env::var("HEDDLE_TEST_POSTGRES_PROGRAMS").unwrap());
        // PostgreSQL refuses to run as root.
        let is_root = rustix::process::geteuid().is_root();
        let mut command = Command::new(if is_root { "runuser" } else { &program });
        command.args(if is_root { vec!["-u", "postgres", "--", &program] } else { Vec::new() });
        command.args(["-D", "data"]).args(arguments).current_dir(&self.folder);
        command
    }

    fn run(&self, program: &str, arguments: &[&str]) {
        let finished = super::Finished::of(&mut self.command(program, arguments));
        assert_eq!(finished.code, 0, "{finished:?}");
    }
}

impl Drop for OwnPostgres {
    fn drop(&mut self) {
        _ = self.command("pg_ctl", &["stop", "-m", "immediate"]).output();
    }
}
