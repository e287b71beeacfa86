//! Health checks of real databases and of an API.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use axum::routing::get;
use axum::{Json, Router};
use heddle_model::{Advice, Alert, AlertKind, ConnectionTest, Frame, Page, Reason, RunStatus, UsageSample};
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection};

use super::connections::{ALL, Database};
use super::{reading, sending, waits_for};
use crate::support::{Server, StoreKind, serve, until};

crate::on_both_stores!(an_api_under_load_gets_no_rows_until_it_is_well_again);

async fn an_api_under_load_gets_no_rows_until_it_is_well_again(store: StoreKind) {
    let (load, rows) = (Arc::new(AtomicU32::new(1)), Arc::new(AtomicU32::new(0)));
    let (read, counted) = (load.clone(), rows.clone());
    // The twentieth row brings it down.
    let router =
        Router::new().route("/health", get(async move || Json(json!({"load": read.load(SeqCst)})))).fallback({
            let load = load.clone();
            async move |_row: String| {
                load.fetch_max(if counted.fetch_add(1, SeqCst) == 20 { 90 } else { 0 }, SeqCst);
                tokio::time::sleep(std::time::Duration::from_millis(if load.load(SeqCst) > 80 { 200 } else { 1 }))
                    .await;
            }
        });
    let health = json!({"path": "/health", "value": "/load", "max": 80, "every": "100ms"});
    let server = Server::prepare(store, &[]).await.started().await;
    server.apply(sending(json!({"kind": "http", "url": serve(router).await, "health": health}), 1_000, 4)).await;
    let run = server.start_run("pipelines/p").await;
    until("the load", async || (load.load(SeqCst) == 90).then_some(())).await;
    let is_paused = async || {
        Some(waits_for(&server, run, Reason::Health).await)
            .filter(|why| why.limit == Some(0) && why.message.contains("reads"))
    };
    assert_eq!(
        until("a pause", is_paused).await.message,
        "The health of s reads 90, above its maximum of 80, so it gets no threads"
    );

    let has_sample = async || {
        server
            .get::<Page<UsageSample>>("/sources/s/usage")
            .await
            .items
            .pop()
            .filter(|last| last.limit == Some(0) && last.health.is_some())
    };
    let (sent, sample) = (rows.load(SeqCst), until("a sample", has_sample).await);
    assert_eq!((sample.health, sample.threads > 0), (Some(90.0), true));
    assert!(rows.load(SeqCst) <= sent + 4);
    load.store(1, SeqCst);
    assert_eq!((server.ended(run).await.rows_written, rows.load(SeqCst)), (1_000, 1_000));
    assert_eq!(server.get::<Advice>(&format!("/runs/{run}/advice")).await.limit, Some(Reason::Health));
    server.finish().await;
}

async fn test(server: &Server, database: &Database, mut health: Value) -> Result<String, String> {
    health["max"] = json!(1);
    let found: ConnectionTest = server.post("/sources/s/test", database.source(json!({"health": health}))).await;
    if found.ok { Ok(found.message) } else { Err(found.message) }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_database_gives_its_signals_and_refuses_a_query_that_writes_or_gives_no_number() {
    let server = Server::start().await;
    for variable in ALL {
        let mut database = Database::new(variable, 50).await;
        let login = database.login.clone();
        assert!(
            test(&server, &database, json!({"query": "select n + 0.5 from t"}))
                .await
                .unwrap()
                .ends_with("its health reads 1.5")
        );
        for (query, words) in [
            ("select n from t for update", "the query writes"),
            ("select 'well'", "which is not a number"),
            ("select n from t where n < 0", "no row, or NULL"),
        ] {
            let refusal = test(&server, &database, json!({"query": query})).await.unwrap_err();
            assert!(refusal.contains(words), "{variable:?} {query}: {refusal}");
        }

        let (active, lag) = (json!({"signal": "active_queries"}), json!({"signal": "replica_lag"}));
        if variable.is_none() {
            assert!(test(&server, &database, active.clone()).await.unwrap_err().contains("grant it `pg_monitor`"));
            database.run(&format!("grant pg_monitor to {login}")).await;
            assert!(test(&server, &database, lag).await.unwrap().ends_with("reads 0"));
        } else {
            database
                .run(&format!(
                    "grant replication client on *.* to {login}; /*M! grant replica monitor on *.* to {login} */"
                ))
                .await;
            let refusal = test(&server, &database, lag).await.unwrap_err();
            assert!(refusal.contains("no replica"), "{refusal}");
        }
        let mut sleepers = tokio::task::JoinSet::new();
        for _ in 0..3 {
            let (mut other, sleep) =
                (database.another_admin().await, if variable.is_some() { "sleep" } else { "pg_sleep" });
            sleepers.spawn(async move {
                _ = (
                    sqlx::raw_sql(AssertSqlSafe(format!("select {sleep}(20)"))).execute(&mut other).await,
                    other.close(),
                )
            });
        }
        let reads = |message: String| message.rsplit(' ').next().unwrap().parse::<u32>().unwrap();
        until("three queries", async || {
            (reads(test(&server, &database, active.clone()).await.unwrap()) >= 3).then_some(())
        })
        .await;
    }
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_check_that_hangs_holds_the_work_back_and_is_an_alert_until_it_is_mended() {
    // With room for one connection, which the work and the checks have to share.
    let (server, mut database) = (Server::start().await, Database::new(None, 1).await);
    let mut holder = database.another_admin().await;
    database.run(&format!("create table gauge as select 0 as n; grant all on gauge to {}", database.login)).await;
    sqlx::raw_sql("begin; lock table gauge").execute(&mut holder).await.unwrap();
    let health = json!({"query": "select n from gauge", "max": 1, "every": "200ms"});
    server.apply(reading(database.source(json!({"health": health})), 3, json!({"table": "t"}))).await;
    let run = server.start_run("triggers/t").await;
    let alerts = async || server.get::<Page<Alert>>("/alerts").await.items;
    let alert = until("an alert", async || alerts().await.pop()).await;
    assert_eq!((alert.event, alert.message.as_str()), (AlertKind::HealthCheckFailed, "it gave no answer within 2s"));
    assert_eq!(
        (server.get::<Frame>("/status").await.sources["s"].limit, server.run(run).await.status),
        (Some(0), RunStatus::Queued)
    );

    holder.close().await.unwrap();
    assert_eq!(server.ended(run).await.elements.succeeded, 3);
    until("the alert's end", async || alerts().await.is_empty().then_some(())).await;
    server.finish().await;
}
