use sqlx::{AssertSqlSafe, Connection, PgConnection};

/// A new, empty database on the PostgreSQL that `scripts/with-servers` started.
pub struct Postgres {
    pub url: String,
    connection: PgConnection,
}

impl Postgres {
    pub async fn new() -> Self {
        let server = std::env::var("HEDDLE_TEST_POSTGRES").expect("run the tests through scripts/with-servers");
        let name = format!("test_{}", hex::encode(getrandom::u64().unwrap().to_le_bytes()));
        let mut connection = PgConnection::connect(&server).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(format!("create database {name}"))).execute(&mut connection).await.unwrap();
        let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
        Self { connection: PgConnection::connect(&url).await.unwrap(), url }
    }

    pub async fn run(&mut self, statements: &str) {
        sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut self.connection).await.unwrap();
    }

    pub async fn count(&mut self, query: &'static str) -> i64 {
        sqlx::query_scalar(query).fetch_one(&mut self.connection).await.unwrap()
    }
}
