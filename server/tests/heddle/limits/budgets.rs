//! What an API has been sent, and what it may still be working on.

use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::StatusCode;
use heddle_model::{Reason, RunStatus};
use serde_json::{Value, json};

use super::{cancel, reading, sending, waits_for};
use crate::support::{Collector, FarEnd, Model, Server, Service, StoreKind, heddle, serve, until};

crate::on_both_stores!(a_daily_quota_outlasts_restarts_and_crashes);

async fn a_daily_quota_outlasts_restarts_and_crashes(store: StoreKind) {
    let (mut server, far_end) = (Server::prepare(store, &[]).await.started().await, FarEnd::start().await);
    far_end.open();
    server.apply(reading(far_end.source("s", json!({"rate_limit": "10/day"})), 4, json!({}))).await;
    server.ended(server.start_run("triggers/t").await).await;
    server.restart().await;
    server.ended(server.start_run("triggers/t").await).await;
    server.terminate();
    server.exit_code().await;
    server.restart().await;
    let run = server.start_run("triggers/t").await;
    for _ in 0..3 {
        waits_for(&server, run, Reason::RateLimit).await;
        until("the last two requests", async || (server.run(run).await.elements.succeeded == 2).then_some(())).await;
        assert_eq!(far_end.arrivals().len(), 10);
        server.restart().await;
    }
    cancel(&server, run).await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_and_a_server_on_one_data_folder_share_a_quota() {
    let (server, far_end) = (Server::prepare(StoreKind::Sqlite, &["--config", "h.toml"]).await, FarEnd::start().await);
    far_end.open();
    let tables = reading(far_end.source("s", json!({"rate_limit": "10/day"})), 4, json!({}));
    server.write("h.toml", &toml::to_string(&tables).unwrap());
    let arguments = ["run", "h.toml", "--trigger", "t", "--data", "data"];
    assert_eq!([0; 2].map(|_| server.cli(&arguments).code), [0; 2]);
    let mut third = heddle(server.folder.path()).args(arguments).stderr(Stdio::null()).spawn().unwrap();
    until("the rest of the quota", async || (far_end.arrivals().len() >= 10).then_some(())).await;
    third.kill().and_then(|()| third.wait()).unwrap();

    let server = server.started().await;
    let run = server.start_run("triggers/t").await;
    waits_for(&server, run, Reason::RateLimit).await;
    assert_eq!(far_end.arrivals().len(), 10);
    cancel(&server, run).await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_keeps_the_quota_of_its_own_source_through_a_restart() {
    let server = Server::start().await;
    let mut collector = Collector::prepare(&server.url, "a", &["--label", "west"]).online(&server).await;
    collector.append("rows.csv", "n\n1\n");
    let mut tables =
        reading(json!({"kind": "folder", "path": ".", "rate_limit": "1/4s"}), 1, json!({"file": "rows.csv"}));
    tables["pipelines"]["e00"]["labels"] = json!(["west"]);
    server.apply(tables).await;
    let first = server.ended(server.start_run("triggers/t").await).await;
    collector.restart();
    let second = server.ended(server.start_run("triggers/t").await).await;
    assert!((second.ended_at.unwrap() - first.created_at).seconds() >= 4.0, "{first:?} {second:?}");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_outlasts_a_crash_and_ends_with_another_login() {
    let (mut server, arrivals) = (Server::start().await, Arc::new(Mutex::new(0)));
    let counted = arrivals.clone();
    let refuse = async move |headers: axum::http::HeaderMap| {
        *counted.lock().unwrap() += 1;
        let status = if headers.contains_key("x-key") { StatusCode::OK } else { StatusCode::TOO_MANY_REQUESTS };
        (status, [("retry-after", "600")], "[{\"n\": 1}]")
    };
    let mut tables = reading(json!({"kind": "http", "url": serve(Router::new().fallback(refuse)).await}), 1, json!({}));
    server.apply(tables.clone()).await;
    let run = server.start_run("triggers/t").await;
    waits_for(&server, run, Reason::Paused).await;
    server.restart().await;
    waits_for(&server, run, Reason::Paused).await;
    assert_eq!(*arrivals.lock().unwrap(), 1);
    tables["sources"]["s"]["headers"] = json!({"x-key": "another"});
    server.apply(tables).await;
    assert_eq!(server.ended(run).await.status, RunStatus::Succeeded);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quota_that_an_api_announces_is_never_overdrawn() {
    const QUOTA: u32 = 10;
    const PERIOD: Duration = Duration::from_millis(500);
    // When its period began, what is used of it, and how many requests it has refused.
    let seen = Arc::new(Mutex::new((Instant::now(), 0, 0)));
    let own = seen.clone();
    let take = async move |_row: String| {
        let (status, left, reset) = {
            let (began, used, refused) = &mut *own.lock().unwrap();
            if began.elapsed() >= PERIOD {
                (*began, *used) = (Instant::now(), 0);
            }
            *(if *used < QUOTA { &mut *used } else { &mut *refused }) += 1;
            let status = if *refused == 0 { StatusCode::OK } else { StatusCode::TOO_MANY_REQUESTS };
            (status, QUOTA - *used, PERIOD.saturating_sub(began.elapsed()).as_secs_f64())
        };
        // So that replies overtake each other.
        tokio::time::sleep(Duration::from_millis(u64::from(left * 7 % 20))).await;
        (status, [("x-ratelimit-remaining", left.to_string()), ("x-ratelimit-reset", reset.to_string())])
    };
    let server = Server::start().await;
    server.apply(sending(json!({"kind": "http", "url": serve(Router::new().fallback(take)).await}), 55, 8)).await;
    let run = server.ended(server.start_run("pipelines/p").await).await;
    assert_eq!((run.rows_written, seen.lock().unwrap().2, run.warnings), (55, 0, Vec::new()));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_api_that_tells_of_its_quota_just_once_gets_all_threads_again() {
    let (server, arrivals) = (Server::start().await, tokio::sync::watch::Sender::new(0));
    // After the first two, each request is answered only once four are there.
    let take = async move |_row: String| {
        arrivals.send_modify(|count| *count += 1);
        let number = *arrivals.borrow();
        if number > 2 {
            arrivals.subscribe().wait_for(|count| *count >= 6).await.unwrap();
        }
        axum::response::AppendHeaders((number == 1).then_some(("ratelimit", "remaining=0, reset=0.1")))
    };
    let source = json!({"kind": "http", "url": serve(Router::new().fallback(take)).await});
    for rows in [1, 5] {
        server.apply(sending(source.clone(), rows, 4)).await;
        let run = server.ended(server.start_run("pipelines/p").await).await;
        assert_eq!(run.rows_written, u64::from(rows));
    }
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_that_time_out_do_not_pile_up_at_an_api() {
    let (server, service) = (Server::start().await, Service::start(Model::taking(1_200.0)).await);
    let source = json!({"kind": "http", "url": service.url, "max_threads": 2, "threads_per_trigger": 2});
    let mut tables = reading(source, 6, json!({}));
    tables["pipelines"].as_object_mut().unwrap().values_mut().for_each(|pipeline| pipeline["timeout"] = json!("300ms"));
    server.apply(tables).await;
    assert_eq!(server.ended(server.start_run("triggers/t").await).await.elements.failed, 6);
    assert!(service.take().loads.iter().all(|load| *load <= 2));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_threads_that_a_collector_has_are_counted_by_the_next_server() {
    let (mut server, far_end) = (Server::start().await, FarEnd::start().await);
    let address = server.url.trim_start_matches("http://").to_owned();
    server.arguments.iter_mut().filter(|word| *word == "127.0.0.1:0").for_each(|word| word.clone_from(&address));
    let collector = Collector::prepare(&server.url, "a", &["--label", "west"]).online(&server).await;
    collector.append("rows.csv", "n\n1\n2\n3\n4\n5\n6\n");
    let mut tables = reading(far_end.source("s", json!({"max_threads": 4, "threads_per_trigger": 4})), 4, json!({}));
    tables["sources"]["files"] = json!({"kind": "folder", "path": "."});
    let (from, to) = (json!({"source": "files", "file": "rows.csv"}), json!({"source": "s", "path": "/{{ n }}"}));
    tables["pipelines"]["p"] = json!({"labels": ["west"], "threads": 4, "from": from, "to": to});
    server.apply(tables).await;
    let push = server.start_run("pipelines/p").await;
    far_end.holding(4).await;
    let read = server.start_run("triggers/t").await;

    server.restart().await;
    let is_back = async || server.get::<Value>("/collectors/a/status").await["heard_at"].is_string().then_some(());
    until("the collector", is_back).await;
    waits_for(&server, read, Reason::MaxThreads).await;
    far_end.release("/s/1");
    until("the next request", async || (far_end.arrivals().len() > 4).then_some(())).await;
    assert_eq!(far_end.peak("/s"), 4);
    far_end.open();
    assert_eq!((server.ended(push).await.rows_written, server.ended(read).await.elements.succeeded), (6, 4));
    server.finish().await;
}
