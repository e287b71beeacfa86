//! What is particular to SQLite files.

use heddle_model::Condition;
use serde_json::{Value, json};

use crate::support::{Bench, many_rows, until};

const WAREHOUSE: &str = "data/warehouse.db";
const ENDLESS: &str = "with recursive n(i) as (select 1 union all select i + 1 from n) select i from n";

fn query(sql: &str) -> Value {
    json!({"from": {"source": "local", "query": sql}})
}

#[tokio::test]
async fn an_origin_is_never_created_or_changed() {
    let bench = Bench::new();
    bench.refuse(query("select 1"), &["no SQLite file"]).await;
    assert!(!bench.path("local.db").exists());
    bench.sqlite("local.db", "create table a (n); insert into a values (1)");
    bench.refuse(query("delete from a returning n"), &["change nothing"]).await;
    bench.refuse(query("select 1; select 2"), &["single statement"]).await;
    bench.refuse(query("select * from b"), &["no such table: b"]).await;
    bench.refuse(query("select :typo"), &["`:typo`", "`scheduled_time`"]).await;
}

#[tokio::test]
async fn a_slow_origin_holds_up_no_other_load_and_can_be_stopped() {
    let bench = Bench::new();
    bench.sqlite("local.db", "create table a (n)");
    let silent = bench.start(query(&format!("select count(*) from ({ENDLESS})")));
    let talkative = bench.start(query(ENDLESS));
    until(async || talkative.host.progress.lock().unwrap().rows_read > 0).await;
    bench.run(query("select 7 as i")).await;
    silent.stop().await;
    talkative.stop().await;
    assert_eq!(bench.sql("select * from t").await, ["7"]);
}

#[tokio::test]
async fn a_load_that_waits_for_a_lock_can_be_stopped() {
    let bench = Bench::new();
    bench.run(json!({"from": bench.csv("id\n1\n")})).await;
    let other = rusqlite::Connection::open(bench.path(WAREHOUSE)).unwrap();
    other.execute_batch("begin immediate").unwrap();
    let [stopped, retrying_forever] = ["2", "3"].map(|id| {
        bench.start(json!({"from": bench.file(&format!("{id}.csv"), format!("id\n{id}\n")), "to": {"mode": "append"}}))
    });
    until(async || stopped.host.requests.lock().unwrap().len() == 2).await;
    stopped.stop().await;
    drop(other);
    retrying_forever.task.await.unwrap().unwrap();
    assert_eq!(bench.sql("select * from t").await, ["1", "3"]);
}

#[tokio::test]
async fn no_staging_table_or_log_is_left_behind() {
    let bench = Bench::new();
    bench.sqlite(WAREHOUSE, &format!("create table _heddle_stage_{}_0 (left_by_a_crash)", i32::MAX));
    bench.run(json!({"from": bench.csv(many_rows(1))})).await;
    bench.refuse(json!({"from": bench.csv(many_rows(40_000) + "x,y\n")}), &["`x`"]).await;
    bench.runner.connectors().close().await;
    assert!(!bench.path("data/warehouse.db-wal").exists());
    assert_eq!(bench.sql("select name from sqlite_schema where name like '%stage%'").await, [""; 0]);
    assert_eq!(std::fs::read_dir(bench.path("data/tmp")).unwrap().count(), 0);
}

#[tokio::test]
async fn a_condition_holds_for_a_positive_number() {
    let bench = Bench::new();
    for (query, expected) in [
        ("select :scheduled_time = '2026-03-01 02:00:00'", Some(true)),
        ("select 0.5, 0", Some(true)),
        ("select -1", Some(false)),
        ("select null", Some(false)),
        ("select 1 where false", Some(false)),
        ("select 'yes'", None),
    ] {
        let when = Condition { source: "warehouse".to_owned(), query: query.to_owned(), every: None };
        let time = crate::support::SCHEDULED_TIME.parse().unwrap();
        assert_eq!(
            bench.runner.ask(&bench.config.clone().into(), "", &when, time, Default::default()).await.ok(),
            expected,
            "{query}"
        );
    }
}
