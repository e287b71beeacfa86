//! Where a job's offsets hold, and what an edit does to a job that is running.

use heddle_model::JobStatus;
use reqwest::Method;
use serde_json::{Value, json};

use crate::collectors::{has_each_once, lines, tailing};
use crate::outages::numbers;
use crate::support::{Collector, Inbox, Postgres, Proxy, Server, StoreKind, until};

crate::on_both_stores!(a_failover_asks_unless_the_folder_is_shared_and_then_goes_on_from_the_offsets);

/// A job that tails one file, which all collectors can read.
struct Plant {
    server: Server,
    proxy: Proxy,
    tables: Value,
}

impl Plant {
    async fn start(store: StoreKind, job: Value) -> Self {
        let (server, mut tables) = (Server::prepare(store, &[]).await.started().await, tailing(job));
        tables["sources"]["logs"]["path"] = json!(server.path("logs"));
        server.write("logs/app.log", &lines(1..=10));
        server.apply(tables.clone()).await;
        Self { proxy: Proxy::to(&server).await, server, tables }
    }

    async fn collector(&self, name: &str) -> Collector {
        let flags = ["--allow-path", self.tables["sources"]["logs"]["path"].as_str().unwrap()];
        Collector::prepare(&self.proxy.url, name, &flags).online(&self.server).await
    }

    /// Adds lines up to a number, and expects each line once.
    async fn ships(&self, last: u64) {
        let path = self.server.path("logs/app.log");
        let first = std::fs::read_to_string(&path).unwrap().lines().count() as u64 + 1;
        let mut file = std::fs::File::options().append(true).open(path).unwrap();
        std::io::Write::write_all(&mut file, lines(first..=last).as_bytes()).unwrap();
        has_each_once(&self.server, last as i64).await;
    }

    async fn stop(&self) {
        self.server.order("j", "stop").await;
        self.server.job("j", "inactive green").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_starts_again_goes_back_to_the_collector_with_its_offsets() {
    let mut plant = Plant::start(StoreKind::Sqlite, json!({})).await;
    let _home = plant.collector("b").await;
    plant.server.order("j", "start").await;
    plant.ships(20).await;
    // With another job there, the new collector is the better choice.
    plant.server.put("/pipelines/load", json!({"from": {"source": "system", "every": "1h"}})).await;
    plant.server.put("/jobs/load", json!({"pipeline": "load"})).await;
    plant.server.order("load", "start").await;
    let _idle = plant.collector("a").await;
    plant.stop().await;
    assert_eq!(plant.server.order("j", "start").await.instances[0].collector, "b");
    plant.ships(30).await;

    // Release 0.1.0 stored the offsets in the same way, and not where they are.
    plant.stop().await;
    plant.server.kill();
    let store = rusqlite::Connection::open(plant.server.path("data/heddle.db")).unwrap();
    store.execute_batch("update jobs set body = json_remove(body, '$.homes')").unwrap();
    plant.server.restart().await;
    plant.proxy.lead_to(&plant.server);
    plant.server.order("j", "start").await;
    plant.server.job("j", "active green on b").await;
    plant.ships(40).await;

    plant.stop().await;
    plant.server.call(Method::DELETE, "/jobs/j/offsets", Value::Null).await;
    let is_online = async || plant.server.get::<Value>("/collectors/a/status").await["online"] == true;
    until("the other collector", async || is_online().await.then_some(())).await;
    assert_eq!(plant.server.order("j", "start").await.instances[0].collector, "a");
}

async fn a_failover_asks_unless_the_folder_is_shared_and_then_goes_on_from_the_offsets(store: StoreKind) {
    let mut plant = Plant::start(store, json!({"failover": true})).await;
    let mut first = plant.collector("a").await;
    plant.server.order("j", "start").await;
    plant.ships(20).await;
    let second = plant.collector("b").await;
    first.terminate();
    let stranded = plant.server.job("j", "active red").await;
    let names = |words| stranded.warning.as_ref().unwrap().contains(words);
    assert!(stranded.stranded_on == ["a"] && ["waits", "`shared`", "Move"].into_iter().all(names), "{stranded:?}");

    plant.tables["sources"]["logs"]["shared"] = json!(true);
    plant.server.apply(plant.tables.clone()).await;
    plant.server.job("j", "active green on b").await;
    plant.ships(30).await;
    first.exit_code().await;
    let _first = first.online(&plant.server).await;
    second.terminate();
    plant.server.job("j", "active green on a").await;
    plant.ships(40).await;
    let twice = plant.server.call(Method::PUT, "/jobs/j", json!({"pipeline": "p", "instances": 2})).await;
    assert!(twice.0 == 422 && twice.1.to_string().contains("`shared`"), "{twice:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_a_user_moves_is_red_until_it_finds_a_file() {
    let server = Server::start().await;
    server.apply(tailing(json!({"labels": ["west"]}))).await;
    let first = Collector::prepare(&server.url, "a", &["--label", "west"]).online(&server).await;
    let second = Collector::prepare(&server.url, "b", &["--label", "east"]).online(&server).await;
    first.append("app.log", &lines(1..=10));
    server.order("j", "start").await;
    has_each_once(&server, 10).await;
    assert_eq!(server.call(Method::POST, "/jobs/j/move", Value::Null).await.0, 409);
    server.apply(tailing(json!({"labels": ["east"]}))).await;
    server.order("j", "synchronize").await;
    server.job("j", "active red").await;

    assert_eq!(server.cli(&["job", "move", "j"]).code, 0);
    assert_eq!(server.job("j", "active red on b").await.warning.unwrap(), "On b: no file matches app.log");
    second.append("app.log", &lines(11..=20));
    server.job("j", "active green on b").await;
    has_each_once(&server, 20).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_url_warehouse_or_failover_outdates_a_job_until_it_is_synchronized() {
    let (old, new, mut database) = (Inbox::start(|_| None).await, Inbox::start(|_| None).await, Postgres::new().await);
    let (server, mut tables) = (Server::start().await, tailing(json!({})));
    tables["sources"]["api"] = json!({"kind": "http", "url": old.url});
    tables["sources"]["db"] = json!({"kind": "postgres", "url": database.url});
    tables["pipelines"]["p"]["steps"] = json!([{"write": {"source": "api"}}]);
    let collector = Collector::start(&server, "a").await;
    let is_outdated_by = async |tables: &Value| {
        server.apply(tables.clone()).await;
        server.get::<JobStatus>("/jobs/j/status").await.instances[0].outdated
    };
    let synchronize = async || {
        server.ended(server.order("j", "synchronize").await.instances[0].run).await;
        assert!(!server.job("j", "active green on a").await.instances[0].outdated);
    };
    // A line that is cut short would rightly be sent again.
    let ship = async |n: u64| {
        collector.append("app.log", &lines(n..=n));
        let end = format!("app.log:{}", lines(1..=n).len());
        let offset = async || server.get::<Value>("/jobs/j/offsets").await["items"][0]["value"] == end;
        until("the offset", async || offset().await.then_some(())).await;
    };
    server.apply(tables.clone()).await;
    server.order("j", "start").await;
    ship(1).await;
    tables["sources"]["api"]["rate_limit"] = json!("100/s");
    assert!(!is_outdated_by(&tables).await);

    tables["sources"]["api"]["url"] = json!(new.url);
    assert!(is_outdated_by(&tables).await);
    synchronize().await;
    ship(2).await;
    assert_eq!((numbers(&old), numbers(&new)), (vec![1], vec![2]));

    tables["jobs"]["j"]["failover"] = json!(true);
    assert!(is_outdated_by(&tables).await);
    synchronize().await;
    tables["settings"]["warehouse"] = json!("db");
    assert!(is_outdated_by(&tables).await);
    synchronize().await;
    ship(3).await;
    assert_eq!(database.count("select count(*) from p where n = 3").await, 1);
}
