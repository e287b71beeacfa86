//! The pages of `docs/recipes`, each with its own files and commands.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, fs};

use axum::extract::{self, Query};
use axum::http::StatusCode;
use axum::routing::{get, patch};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::{ROOT, blocks};
use crate::support::{Collector, Database, Engine, Finished, Server, StoreKind, TOKEN, serve, until};

struct Recipe {
    page: PathBuf,
    server: Server,
    /// Addresses in the page's commands, and those that stand for them here.
    addresses: Vec<(String, String)>,
}

impl Recipe {
    /// A folder with the page's `heddle.toml`, if it has one.
    async fn open(name: &str) -> Self {
        let page = Path::new(ROOT).join(format!("docs/recipes/{name}.md"));
        let server = Server::prepare(StoreKind::Sqlite, &["--config", "heddle.toml"]).await;
        if let Some(file) = blocks(&page, "toml").first() {
            server.write("heddle.toml", file);
        }
        Self { page, server, addresses: Vec::new() }
    }

    /// An empty database, whose URL is in that variable.
    async fn database(&mut self, variable: &'static str, engine: Engine) -> Database {
        let database = Database::create(engine, self.server.folder.path()).await;
        self.server.environment.push((variable, database.source()["url"].as_str().unwrap().to_owned()));
        database
    }

    /// An empty database, which stands for `shop` on that host. Its password is in that variable.
    async fn database_at(&mut self, host: &str, variable: &'static str, engine: Engine) -> Database {
        let database = Database::create(engine, self.server.folder.path()).await;
        let (login, address) = database.place.split_once("://").unwrap().1.split_once('@').unwrap();
        let (user, password) = login.split_once(':').unwrap();
        self.server.environment.push((variable, password.to_owned()));
        self.addresses.push((format!("app:${{{variable}}}@{host}/shop"), format!("{user}:${{{variable}}}@{address}")));
        database
    }

    async fn warehouse(&self, data: &str) -> Database {
        Database::open(Engine::Sqlite, self.server.path(data).join("warehouse.db").to_str().unwrap()).await
    }

    fn edit(&self, old: &str, new: &str) {
        let file = fs::read_to_string(self.server.path("heddle.toml")).unwrap();
        assert!(file.contains(old), "{old}");
        self.server.write("heddle.toml", &file.replace(old, new));
    }

    /// Gives one of the page's blocks of commands to a shell, which stops at the first that fails.
    #[track_caller]
    fn shell(&self, block: usize, expected_code: i32) -> Finished {
        let script = blocks(&self.page, "sh")[block].replace("http://127.0.0.1:7420", &self.server.url);
        let script = self.addresses.iter().fold(script, |script, (shown, real)| script.replace(shown, real));
        let programs = Path::new(env!("CARGO_BIN_EXE_heddle")).parent().unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-ec", &script]).current_dir(self.server.folder.path()).env_clear();
        shell.env("PATH", format!("{}:{}", programs.display(), env::var("PATH").unwrap()));
        shell.envs(self.server.environment.clone());
        if self.server.url.is_empty() {
            shell.env_remove("HEDDLE_TOKEN");
        } else {
            shell.env("HEDDLE_URL", &self.server.url);
        }
        let done = Finished::of(&mut shell);
        println!("{script}{}{}", done.out, done.err);
        assert_eq!(done.code, expected_code);
        done
    }
}

async fn until_rows(database: &mut Database, query: &str, expected: &[&str]) {
    until(&format!("{expected:?}"), async || database.try_rows(query).await.filter(|rows| rows == expected)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_follows_edits_deletes_new_columns_and_new_tables() {
    let mut recipe = Recipe::open("replicate-a-database").await;
    let mut prod = recipe.database("PROD_URL", Engine::Postgres).await;
    let mut reporting = recipe.database("REPORTING_URL", Engine::Postgres).await;
    prod.run(
        "create table orders (id int primary key, status text, updated_at timestamptz default now());
        insert into orders values (1, 'new'), (2, 'new'), (3, 'new');
        create table tmp_import (id int)",
    )
    .await;
    recipe.shell(0, 0);
    assert_eq!(reporting.rows("select id, status from raw.orders order by 1").await, ["1|new", "2|new", "3|new"]);
    assert_eq!(reporting.try_rows("select * from raw.tmp_import").await, None);

    prod.run(
        "update orders set status = 'paid', updated_at = now() where id = 1;
        delete from orders where id = 2;
        alter table orders add currency text default 'EUR';
        create table countries as select 'DE' as code",
    )
    .await;
    recipe.shell(0, 0);
    let orders = reporting.rows("select id, status, currency from raw.orders order by 1").await;
    assert_eq!(orders, ["1|paid|EUR", "3|new|EUR"]);
    assert_eq!(reporting.rows("select code from raw.countries").await, ["DE"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_migrated_database_has_its_rows_keys_and_identities() {
    let mut recipe = Recipe::open("migrate-mariadb").await;
    let mut old = recipe.database_at("old.example.com", "OLD_PASSWORD", Engine::Mariadb).await;
    let mut new = recipe.database_at("new.example.com", "NEW_PASSWORD", Engine::Postgres).await;
    old.run(
        "set sql_mode = '';
        create table customers (id int auto_increment primary key, name varchar(20) not null unique, born date);
        create table orders (id int primary key, customer_id int, foreign key (customer_id) references customers (id));
        insert into customers (name, born) values ('Zoë', '1990-01-31'), ('Bo', '0000-00-00');
        insert into orders values (1, 2)",
    )
    .await;
    recipe.shell(0, 0);
    assert!(fs::read_to_string(recipe.server.path("heddle.toml")).unwrap().contains(":${OLD_PASSWORD}@"));

    old.run("insert into customers (name) values ('Cy'); insert into orders values (2, 3)").await;
    recipe.shell(1, 0);
    assert_eq!(new.rows("select * from customers order by id").await, ["1|Zoë|1990-01-31", "2|Bo|NULL", "3|Cy|NULL"]);
    assert_eq!(new.row("insert into customers (name) values ('Di') returning id").await, "4");
    assert!(new.try_run("insert into customers (name) values ('Bo')").await.unwrap_err().contains("unique"));
    assert!(new.try_run("insert into orders values (3, 99)").await.unwrap_err().contains("foreign key"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_crm_is_read_by_pages_and_gets_each_score_once() {
    let (scores, is_locked) = (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(true)));
    let list = async |Query(query): Query<HashMap<String, String>>| {
        let contact =
            |id, name, day| json!({"id": id, "name": name, "updated_at": format!("2026-01-0{day}T00:00:00Z")});
        Json(match (query.contains_key("updated_since"), query.contains_key("page")) {
            (true, _) => json!({"data": [contact(1, "Anna", 3)]}),
            (_, true) => json!({"data": [contact(2, "Bo", 2)]}),
            _ => json!({"data": [contact(1, "Ann", 1)], "next": "/contacts?page=2"}),
        })
    };
    let (taken, lock) = (scores.clone(), is_locked.clone());
    let update = async move |extract::Path(id): extract::Path<u32>, Json(body): Json<Value>| {
        if id == 2 && *lock.lock().unwrap() {
            return StatusCode::UNPROCESSABLE_ENTITY;
        }
        taken.lock().unwrap().push((id, body));
        StatusCode::NO_CONTENT
    };
    let url = serve(Router::new().route("/contacts", get(list)).route("/contacts/{id}", patch(update))).await;
    let mut recipe = Recipe::open("sync-a-crm").await;
    recipe.server.environment.extend([("CRM_URL", url), ("CRM_TOKEN", "the-token".to_owned())]);
    let mut reporting = recipe.database("REPORTING_URL", Engine::Postgres).await;
    reporting
        .run(
            "create table scores (id int primary key, score int, updated_at timestamptz default now());
            insert into scores values (1, 70), (2, 40)",
        )
        .await;

    recipe.shell(0, 1);
    assert_eq!(reporting.rows("select id, name from contacts order by 1").await, ["1|Ann", "2|Bo"]);
    *is_locked.lock().unwrap() = false;
    recipe.shell(1, 0);
    recipe.shell(0, 0);
    assert_eq!(reporting.rows("select id, name from contacts order by 1").await, ["1|Anna", "2|Bo"]);
    assert_eq!(*scores.lock().unwrap(), [(1, json!({"score": 70})), (2, json!({"score": 40}))]);
}

#[tokio::test(flavor = "multi_thread")]
async fn daily_files_are_loaded_once_and_a_backfill_catches_up_with_a_late_one() {
    let recipe = Recipe::open("daily-files").await;
    let arrive =
        |day| recipe.server.write(&format!("inbox/orders_2026-01-0{day}.csv"), &blocks(&recipe.page, "csv")[0]);
    arrive(1);
    recipe.shell(0, 0);
    arrive(2);
    arrive(4);
    recipe.shell(1, 1);
    let (mut warehouse, days) = (recipe.warehouse("heddle-data").await, "select day, count(*) from orders group by 1");
    assert_eq!(warehouse.rows(days).await, ["2026-01-01|2", "2026-01-02|2", "2026-01-04|2"]);

    arrive(3);
    recipe.shell(1, 0);
    assert_eq!(warehouse.rows(days).await, ["2026-01-01|2", "2026-01-02|2", "2026-01-03|2", "2026-01-04|2"]);
    assert!((1..=4).all(|day| recipe.server.path(&format!("inbox/done/orders_2026-01-0{day}.csv")).exists()));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_check_leaves_the_last_good_summary() {
    let mut recipe = Recipe::open("load-check-transform").await;
    let mut sales = recipe.database("SALES_URL", Engine::Postgres).await;
    sales
        .run(
            "create table customers as select 1 as id, 'Ann' as name;
            create table orders (customer_id int, total int);
            insert into orders values (1, 20), (1, 5)",
        )
        .await;
    recipe.shell(0, 0);
    sales.run("insert into orders values (1, 100), (99, 1)").await;
    recipe.shell(0, 1);
    let mut warehouse = recipe.warehouse("heddle-data").await;
    assert_eq!(warehouse.row("select count(*) from raw_orders").await, "4");
    assert_eq!(warehouse.rows("select name, total from revenue").await, ["Ann|25"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_row_is_found_and_run_again() {
    let recipe = Recipe::open("failed-run").await;
    recipe.server.write("payments.csv", &blocks(&recipe.page, "csv")[0]);
    recipe.shell(1, 1);
    let found = recipe.shell(0, 0).out;
    assert!(["payments", "amount", "n/a"].iter().all(|word| found.contains(word)));

    recipe.edit("types =", "null = \"n/a\", types =");
    recipe.shell(2, 0);
    let payments = recipe.warehouse("heddle-data").await.rows("select id, amount from payments order by 1").await;
    assert_eq!(payments, ["1|20.5", "2|NULL", "3|35"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn events_that_are_posted_twice_make_one_row_each() {
    let mut recipe = Recipe::open("events-to-a-table").await;
    let mut reporting = recipe.database("REPORTING_URL", Engine::Postgres).await;
    recipe.server.restart().await;
    recipe.server.gateway_in("intake", heddle_model::GatewayState::Running).await;
    recipe.shell(0, 0);
    let own_token = recipe.shell(1, 0).json()["token"].as_str().unwrap().to_owned();
    assert_ne!(own_token, TOKEN);
    recipe.server.environment.push(("HEDDLE_TOKEN", own_token));
    recipe.shell(0, 0);
    recipe.server.drained("intake", 4, 0).await;
    assert_eq!(reporting.rows("select id, kind from events order by 1").await, ["1|signup", "3|order"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_ships_the_errors_of_a_log_through_its_rotation() {
    let (mut recipe, logs) = (Recipe::open("tail-logs").await, tempfile::tempdir().unwrap());
    let (folder, log) = (logs.path().to_str().unwrap(), logs.path().join("app.log"));
    let line = |level, message| format!("{}\n", json!({"level": level, "message": message}));
    fs::write(&log, line("info", "started") + &line("error", "no stock")).unwrap();
    recipe.edit("/var/log/shop", folder);
    recipe.server.restart().await;

    let command = blocks(&recipe.page, "sh")[0].replace("https://heddle.example.com", &recipe.server.url);
    let mut collector = Collector::prepare(&recipe.server.url, "web-1", &[]);
    collector.arguments =
        command.split_whitespace().skip(1).map(|word| word.replace("/var/log/shop", folder)).collect();
    let issued: Value = recipe.server.post("/tokens", json!({"name": "web", "scopes": ["collect"]})).await;
    collector.token = issued["token"].as_str().unwrap().to_owned();
    let _collector = collector.online(&recipe.server).await;
    recipe.shell(1, 0);
    let (mut warehouse, errors) = (recipe.warehouse("data").await, "select machine, message from errors order by 2");
    until_rows(&mut warehouse, errors, &["web-1|no stock"]).await;

    fs::rename(&log, logs.path().join("app.log.1")).unwrap();
    fs::write(&log, line("error", "timeout")).unwrap();
    until_rows(&mut warehouse, errors, &["web-1|no stock", "web-1|timeout"]).await;
}
