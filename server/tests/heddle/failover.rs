//! Servers that share a PostgreSQL.

use std::collections::BTreeSet;

use heddle_model::{Frame, RunStatus, Time};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{Collector, FarEnd, Finished, OwnPostgres, Postgres, Server, Traffic, until};
use crate::threads::tables;

async fn pair(database: &str) -> (Server, Server) {
    let (active, mut standby) = (Server::sharing(database).await.started().await, Server::sharing(database).await);
    standby.launch(standby.command());
    standby.until_standby().await;
    (active, standby)
}

fn now() -> Time {
    jiff::Timestamp::now().into()
}

/// `blow` hits the active server in the middle of a run, of events and of bulks. Returns that one and its successor.
async fn take_over(blow: Signal) -> (Server, Server) {
    let (store, mut warehouse, far_end) = (Postgres::new().await, Postgres::new().await, FarEnd::start().await);
    let (mut first, mut second) = pair(&store.url).await;
    let mut config = tables(&far_end, json!({}), &[("a", json!({"max_threads": 1}), 3)]);
    let needed = Traffic::tables(&warehouse);
    for (table, objects) in needed.as_object().unwrap() {
        objects.as_object().unwrap().iter().for_each(|(name, object)| config[table][name] = object.clone());
    }
    config["triggers"]["tick"] = json!({"every": "1s"});
    first.apply(config).await;
    let collector = Collector::prepare(&format!("{},{}", second.url, first.url), "edge", &[]).online(&first).await;
    let (id, traffic) = (first.start_run("triggers/t").await, Traffic::to(&first));
    far_end.release(&far_end.holding(1).await[0]);
    until("an element to be stored", async || (first.run(id).await.elements.succeeded == 1).then_some(())).await;
    until("the next to begin", async || (far_end.arrivals().len() == 2).then_some(())).await;
    traffic.flows().await;

    first.signal(blow);
    let struck_at = now();
    second.until_active().await;
    let active_at = now();
    traffic.turn_to(&second);
    traffic.flows().await;
    until("the element to run again", async || (far_end.arrivals().len() == 3).then_some(())).await;
    far_end.open();
    assert_eq!(second.ended(id).await.status, RunStatus::Succeeded);
    second.gateway("intake", |status| status.queued < 5).await;
    let is_online = async || second.get::<Frame>("/status").await.collectors[&collector.name].online.then_some(());
    until("the collector to find it", is_online).await;
    if blow == Signal::STOP {
        first.signal(Signal::CONT);
        first.until_standby().await;
    }
    assert_eq!(far_end.arrivals(), ["/a/0", "/a/1", "/a/1", "/a/2"]);
    second.has_all(&traffic.stop().await, async || warehouse.numbers("select n from events").await).await;

    let ticks =
        Vec::from_iter(second.runs().await.iter().filter(|run| run.name() == "tick").map(|run| run.scheduled_time));
    assert_eq!(BTreeSet::from_iter(&ticks).len(), ticks.len(), "a firing was doubled");
    assert!(ticks.iter().any(|due| (struck_at..active_at).contains(due)), "those of the outage were lost");
    (first, second)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_takes_over_from_a_killed_server() {
    take_over(Signal::KILL).await.1.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_server_that_wakes_stands_by_and_can_take_over_again() {
    let (mut first, second) = take_over(Signal::STOP).await;
    assert_eq!(first.health().await, 503);
    let page = first.http.get(format!("{}/runs/1", first.url)).send().await.unwrap();
    assert_eq!(page.url().as_str(), format!("{}/runs/1", second.url));
    assert!(first.cli(&["status"]).out.contains("tick"), "the command line finds the active one");
    second.finish().await;
    first.until_active().await;
    assert_eq!(first.run(1).await.status.name(), "succeeded");
    first.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_that_has_been_replaced_can_store_nothing() {
    let mut store = Postgres::new().await;
    let mut first = Server::sharing(&store.url).await.started().await;
    first.put("/triggers/before", json!({})).await;
    // The lease runs out by the database's clock, while its holder still believes in it.
    let mut second = Server::sharing(&store.url).await;
    store.run("update lease set renewed_at = '-infinity'").await;
    second.restart().await;
    let late = first.request(reqwest::Method::PUT, "/triggers/late").json(&json!({})).send().await;
    assert!(!late.is_ok_and(|reply| reply.status().is_success()));
    first.until_standby().await;
    assert_eq!(store.count("select count(*) from objects where kind = 'triggers'").await, 1);
    second.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_with_another_key_is_refused_at_once() {
    let store = Postgres::new().await;
    let active = Server::sharing(&store.url).await.started().await;
    let refused = Finished::of(Server::sharing(&store.url).await.command().env("HEDDLE_KEY", "ab".repeat(32)));
    assert!(refused.code == 2 && refused.err.contains("need the same key"), "{refused:?}");
    let refused = Finished::of(Server::sharing(&store.url).await.command().arg("--forget-secrets"));
    assert!(refused.code == 2 && refused.err.contains("stop that first"), "{refused:?}");
    active.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn restarts_of_postgresql_are_survived_be_they_short_or_long() {
    let (store, mut warehouse) = (OwnPostgres::start(), Postgres::new().await);
    let mut server = Server::sharing(&store.url).await.started().await;
    server.apply(Traffic::tables(&warehouse)).await;
    let traffic = Traffic::to(&server);
    traffic.flows().await;
    store.restart();
    let is_back = async || {
        server.url = server.standing()?.1;
        traffic.turn_to(&server);
        let reply = server.request(reqwest::Method::PUT, "/triggers/t").json(&json!({})).send().await.ok()?;
        reply.status().is_success().then_some(())
    };
    until("the store to be back", is_back).await;
    traffic.flows().await;

    store.stop();
    until("the lease to be lost", async || server.standing().is_none().then_some(())).await;
    store.restart();
    server.until_active().await;
    traffic.turn_to(&server);
    traffic.flows().await;
    server.has_all(&traffic.stop().await, async || warehouse.numbers("select n from events").await).await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_file_of_a_standby_does_not_undo_a_later_one() {
    let store = Postgres::new().await;
    let (active, mut standby) = (Server::sharing(&store.url).await.started().await, Server::sharing(&store.url).await);
    active.apply(json!({"triggers": {"t": {"max_concurrent_threads": 1}}})).await;
    standby.write("heddle.toml", "triggers.t.max_concurrent_threads = 1");
    standby.arguments.extend(["--config", "heddle.toml"].map(str::to_owned));
    standby.launch(standby.command());
    standby.until_standby().await;
    active.apply(json!({"triggers": {"t": {"max_concurrent_threads": 2}}})).await;
    active.finish().await;
    standby.until_active().await;
    assert_eq!(standby.get::<serde_json::Value>("/triggers/t").await["max_concurrent_threads"], 2);
    standby.finish().await;
}
