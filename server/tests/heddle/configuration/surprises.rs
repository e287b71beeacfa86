//! Edits and typing mistakes that must not end in something that nobody meant.

use reqwest::Method;
use serde_json::{Value, json};

use crate::collectors::{has_each_once, lines, tailing};
use crate::support::{Collector, Server};

async fn error_of_a_run(server: &Server, pipeline: Value) -> String {
    server.put("/pipelines/p", pipeline).await;
    server.ended(server.start_run("pipelines/p").await).await.error.unwrap_or_default()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_of_type_hides_no_rows() {
    let server = Server::start().await;
    let of_type =
        |element: &str| json!({"element": element, "from": {"source": "warehouse", "query": "select 1 as n"}});
    assert_eq!(error_of_a_run(&server, of_type("dataset")).await, "");
    assert!(error_of_a_run(&server, of_type("report")).await.contains("would hide the rows"));
    assert_eq!(server.get::<Value>("/warehouse/tables/p/rows").await["items"], json!([["1"]]));

    server.call(Method::DELETE, "/warehouse/tables/p", Value::Null).await;
    assert_eq!(error_of_a_run(&server, of_type("report")).await, "");
    assert!(error_of_a_run(&server, of_type("dataset")).await.contains("no report any more"));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_misspelt_cursor_and_an_interval_of_a_month_are_refused_in_the_users_words() {
    let server = Server::start().await;
    let from = json!({"source": "warehouse", "query": "select 1 as n", "cursor": "nope"});
    let error = error_of_a_run(&server, json!({"from": from})).await;
    assert!(error.ends_with("`cursor` names the column `nope`, which the origin does not give"), "{error}");

    let (_, problem) = server.call(Method::PUT, "/triggers/t", json!({"every": "1 month"})).await;
    assert!(problem["detail"].as_str().unwrap().starts_with("triggers.t.every cannot be in months"), "{problem}");
    // What an earlier version has made of it still opens.
    server.put("/triggers/t", json!({"every": "2630016s"})).await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lower_collector_timeout_applies_at_once() {
    let (server, mut tables) = (Server::start().await, tailing(json!({"failover": true})));
    tables["settings"] = json!({"collector_timeout": "1h"});
    server.apply(tables).await;
    let mut collector = Collector::start(&server, "a").await;
    server.order("j", "start").await;
    collector.append("app.log", &lines(1..=1));
    has_each_once(&server, 1).await;

    server.put("/settings", json!({"collector_timeout": "8s"})).await;
    // One report is answered with the shorter lease, and a later one says so.
    let reports = async || server.get::<Value>("/collectors/a/history").await["total"].as_u64().unwrap();
    let before = reports().await;
    crate::support::until("three reports", async || (reports().await >= before + 3).then_some(())).await;
    collector.kill();
    // The instance has been given up, which takes the end of its lease.
    server.job("j", "active red").await;
    server.order("j", "stop").await;
    server.finish().await;
}
