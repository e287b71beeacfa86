//! The pool, the queue, stops and failures, through HTTP gateways.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::response::IntoResponse;
use futures_util::future::join_all;
use heddle_model::GatewayState::{Failed, Running, Stopped, Stopping};
use heddle_model::{EventCount, FailedEvent, Frame, GatewaySample, GatewayStatus, IssuedToken, Page, Reason};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::on_both_stores;
use crate::support::{FarEnd, Inbox, Server, StoreKind, TOKEN, events, until};

on_both_stores!(
    stop_and_sigterm_finish_active_events_and_keep_queued_ones,
    after_sigkill_a_table_has_each_acknowledged_event_once,
    a_failed_event_is_kept_blocks_nothing_and_is_replayed_with_its_key,
);

/// HTTP gateways, each with a source and a pipeline of its own name. Event 7 of `a` goes to `/a/7`.
pub fn sending(api: &FarEnd, threads: u32, names: &[&str]) -> Value {
    let mut tables = json!({"settings": {"gateway_threads": threads}});
    for name in names {
        tables["sources"][name] = api.source(name, json!({}));
        tables["pipelines"][name] = json!({"to": {"source": name, "path": "/{{ n }}"}});
        tables["gateways"][name] = json!({"kind": "http", "pipeline": name});
    }
    tables
}

/// The gateway `g`, whose events go to the warehouse table `p`.
pub fn storing() -> Value {
    json!({"pipelines": {"p": {}}, "gateways": {"g": {"kind": "http", "pipeline": "p"}}})
}

pub async fn serving(store: StoreKind, tables: Value) -> Server {
    let server = Server::prepare(store, &[]).await.started().await;
    server.apply(tables).await;
    server
}

#[tokio::test(flavor = "multi_thread")]
async fn flooded_gateways_share_the_pool_and_a_quiet_one_gets_the_next_free_thread() {
    let api = FarEnd::start().await;
    let server = serving(StoreKind::Sqlite, sending(&api, 4, &["a", "b", "quiet"])).await;
    assert_eq!(server.offer("a", events(1..=200)).await, StatusCode::ACCEPTED);
    api.holding(4).await;
    server.offer("b", events(1..=200)).await;
    let waiting = server.gateway("b", |status| status.waiting.is_some()).await.waiting.unwrap();
    assert_eq!(
        (waiting.reason, &*waiting.message),
        (Reason::GatewayThreads, "Event Gateway Threads is 4, held by gateway a")
    );
    for path in ["/a/1", "/a/2"] {
        api.release(path);
        api.holding(4).await;
    }
    assert_eq!(api.holding(4).await, ["/a/3", "/a/4", "/b/1", "/b/2"]);

    server.offer("quiet", json!({"n": 1})).await;
    server.gateway("quiet", |status| status.waiting.is_some()).await;
    api.release("/b/1");
    assert_eq!(api.holding(4).await, ["/a/3", "/a/4", "/b/2", "/quiet/1"]);
    api.open();
    join_all(["a", "b"].map(|name| server.drained(name, 200, 0))).await;
    assert_eq!((api.peak("/"), api.arrivals().len()), (4, 401));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateways_cap_and_a_sources_max_threads_hold_and_an_edit_takes_effect_at_once() {
    let api = FarEnd::start().await;
    let mut tables = sending(&api, 10, &["a", "b"]);
    tables["gateways"]["a"]["max_threads"] = json!(2);
    tables["sources"]["b"]["max_threads"] = json!(3);
    let server = serving(StoreKind::Sqlite, tables.clone()).await;
    join_all(["a", "b"].map(|name| server.offer(name, events(1..=20)))).await;
    api.holding(5).await;
    server
        .gateway("b", |status| status.waiting.as_ref().is_some_and(|waiting| waiting.reason == Reason::MaxThreads))
        .await;
    tables["gateways"]["a"]["max_threads"] = json!(4);
    server.apply(tables).await;
    api.holding(7).await;
    api.open();
    join_all(["a", "b"].map(|name| server.drained(name, 20, 0))).await;
    assert_eq!((api.peak("/a"), api.peak("/b")), (4, 3));
    server.finish().await;
}

async fn stop_and_sigterm_finish_active_events_and_keep_queued_ones(store: StoreKind) {
    let api = FarEnd::start().await;
    let mut tables = sending(&api, 2, &["g"]);
    tables["gateways"]["g"]["workload"] = json!("cpu");
    let mut server = serving(store, tables).await;
    server.offer("g", events(1..=10)).await;
    api.holding(2).await;
    assert_eq!(server.tell("g", "stop").await.state, Stopping);
    assert_eq!(server.offer("g", events(98..=98)).await, StatusCode::SERVICE_UNAVAILABLE);
    assert_eq!(server.call(Method::POST, "/gateways/g/start", Value::Null).await.0, StatusCode::CONFLICT);
    api.release("/g/1");
    assert_eq!(server.gateway("g", |status| status.processed == 1).await.state, Stopping);
    api.release("/g/2");
    let stopped = server.gateway_in("g", Stopped).await;
    assert_eq!(
        [stopped.accepted, stopped.queued, stopped.active, stopped.processed, stopped.rejected],
        [10, 8, 0, 2, 1]
    );

    assert_eq!(server.tell("g", "start").await.state, Running);
    assert_eq!(api.holding(2).await, ["/g/3", "/g/4"]);
    server.terminate();
    server.gateway_in("g", Stopping).await;
    assert_eq!(server.offer("g", events(99..=99)).await, StatusCode::SERVICE_UNAVAILABLE);
    api.open();
    assert_eq!((server.exit_code().await, api.arrivals().len()), (Some(0), 4));

    server.restart().await;
    server.drained("g", 10, 0).await;
    assert_eq!((api.arrivals().len(), BTreeSet::from_iter(api.arrivals()).len()), (10, 10));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_that_outlasts_the_grace_of_a_shutdown_stays_queued() {
    let api = FarEnd::start().await;
    let mut server = Server::prepare(StoreKind::Sqlite, &["--shutdown-grace", "100ms"]).await.started().await;
    server.apply(sending(&api, 2, &["g"])).await;
    server.offer("g", events(1..=1)).await;
    api.holding(1).await;
    server.terminate();
    assert_eq!(server.exit_code().await, Some(0));
    api.open();
    server.restart().await;
    server.drained("g", 1, 0).await;
    assert_eq!(api.arrivals(), ["/g/1", "/g/1"]);
    server.finish().await;
}

async fn after_sigkill_a_table_has_each_acknowledged_event_once(store: StoreKind) {
    let mut server = serving(store, storing()).await;
    let acknowledged = Arc::new(Mutex::new(Vec::<u64>::new()));
    for round in 0..4 {
        let send = |sender: u64| {
            let (request, acknowledged) = (server.request(Method::POST, "/gateways/g/events"), acknowledged.clone());
            tokio::spawn(async move {
                for first in ((round * 8 + sender) * 1_000_000..).step_by(5) {
                    match request.try_clone().unwrap().json(&events(first..=first + 4)).send().await {
                        Ok(reply) => {
                            acknowledged.lock().unwrap().extend((first..first + 5).filter(|_| reply.status() == 202))
                        }
                        Err(_) => return,
                    }
                }
            })
        };
        let senders = Vec::from_iter((0..8).map(send));
        let before = server.gateway("g", |_| true).await.processed;
        server.gateway("g", |status| status.processed > before + 200).await;
        server.kill();
        join_all(senders).await;
        server.restart().await;
    }
    let accepted = server.gateway("g", |_| true).await.accepted;
    server.drained("g", accepted, 0).await;
    assert_eq!((server.numbers_in("p"), accepted % 5), ([accepted as i64; 2], 0));
    let acknowledged = json!(*acknowledged.lock().unwrap());
    let lost = format!("select count(*) from json_each('{acknowledged}') where value not in (select n from p)");
    assert_eq!(crate::support::sqlite_value::<i64>(&server.path("data/warehouse.db"), &lost), 0);
    server.finish().await;
}

async fn a_failed_event_is_kept_blocks_nothing_and_is_replayed_with_its_key(store: StoreKind) {
    let (refused, is_mended) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
    let (keys, mended) = (refused.clone(), is_mended.clone());
    let api = Inbox::start(move |delivery| {
        let refuses = delivery.row["n"].as_u64().unwrap() % 2 == 0 && !mended.load(SeqCst);
        refuses.then(|| {
            (keys.lock().unwrap().push(delivery.key.clone()), StatusCode::INTERNAL_SERVER_ERROR.into_response()).1
        })
    })
    .await;
    let mut tables = storing();
    tables["sources"]["api"] = json!({"kind": "http", "url": api.url});
    tables["pipelines"]["p"] =
        json!({"ordered": true, "row_retries": 2, "retry_delay": "1ms", "to": {"source": "api"}});
    let mut server = serving(store, tables).await;
    server.offer("g", json!([{"n": 1}, {"n": 2}, {"n": 1}, {"n": 4}])).await;
    server.drained("g", 2, 2).await;
    assert_ne!(api.accepted()[0].key, api.accepted()[1].key);
    server.restart().await;
    let failed: Page<FailedEvent> = server.get("/gateways/g/failed").await;
    assert_eq!((failed.total, failed.items[0].id, &*failed.items[0].body), (2, 2, r#"{"n":2}"#));
    assert!(failed.items[0].error.contains("500") && failed.items[0].error.contains("after 3 attempts"), "{failed:?}");

    is_mended.store(true, SeqCst);
    assert_eq!(server.post::<EventCount>("/gateways/g/replay", json!({"ids": [2, 2, 3, 77]})).await.events, 1);
    server.drained("g", 3, 1).await;
    assert_eq!(api.accepted()[2].key, refused.lock().unwrap()[0]);
    assert_eq!(server.post::<EventCount>("/gateways/g/discard", Value::Null).await.events, 1);
    server.drained("g", 3, 0).await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_batch_for_a_table_only_the_bad_event_fails_and_halt_fails_the_gateway() {
    let mut tables = storing();
    tables["pipelines"]["p"] = json!({"steps": [{"set": {"half": "n / 2"}}]});
    let server = serving(StoreKind::Sqlite, tables.clone()).await;
    let warehouse = rusqlite::Connection::open(server.path("data/warehouse.db")).unwrap();
    warehouse.execute_batch("create table p (n integer check (n <> 30), half); insert into p values (0, 0)").unwrap();
    let mut all = events(1..=100);
    (all[49]["n"], all[69]["stray"]) = (json!("fifty"), json!(1));
    all[79] = Value::Object((0..2_000).map(|key| (format!("k{key}"), json!(1))).collect());
    all[89] = Value::Object((0..1_500).map(|key| (format!("k{key}"), json!(1))).collect());
    server.offer("g", all).await;
    server.drained("g", 95, 5).await;
    assert_eq!(server.numbers_in("p"), [96, 96]);
    warehouse.execute_batch("alter table p add column stray").unwrap();
    server.post::<EventCount>("/gateways/g/replay", Value::Null).await;
    server.drained("g", 96, 4).await;

    (tables["pipelines"]["p"]["on_error"], tables["pipelines"]["p"]["ordered"]) = (json!("halt"), json!(true));
    server.apply(tables).await;
    server.offer("g", json!([{"n": 101}, {"n": 30}, {"n": 102}])).await;
    let halted = server.gateway_in("g", Failed).await;
    assert!(halted.error.unwrap().contains("`halt`") && (halted.processed, halted.queued) == (97, 1));
    server.tell("g", "start").await;
    server.drained("g", 98, 5).await;
    assert_eq!(server.numbers_in("p"), [99, 99]);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn events_with_one_key_keep_their_order_while_other_keys_run() {
    let api = FarEnd::start().await;
    let mut tables = sending(&api, 10, &["keyed", "ordered"]);
    tables["pipelines"]["keyed"]["steps"] = json!([{"set": {"key": "n % 3"}}]);
    tables["pipelines"]["keyed"]["partition_by"] = json!(["key"]);
    tables["pipelines"]["ordered"]["ordered"] = json!(true);
    let server = serving(StoreKind::Sqlite, tables).await;
    for n in [3, 6, 9, 1, 4, 2] {
        join_all(["keyed", "ordered"].map(|name| server.offer(name, json!({"n": n})))).await;
    }
    assert_eq!(api.holding(4).await, ["/keyed/1", "/keyed/2", "/keyed/3", "/ordered/3"]);
    api.release("/keyed/3");
    api.release("/ordered/3");
    assert_eq!(api.holding(4).await, ["/keyed/1", "/keyed/2", "/keyed/6", "/ordered/6"]);
    api.open();
    join_all(["keyed", "ordered"].map(|name| server.drained(name, 6, 0))).await;
    let ordered =
        Vec::from_iter(api.arrivals().into_iter().filter_map(|path| Some(path.strip_prefix("/ordered/")?.to_owned())));
    assert_eq!((ordered.concat(), api.peak("/keyed"), api.peak("/ordered")), ("369142".to_owned(), 3, 1));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_last_event_of_a_key_wins_an_upsert() {
    let mut tables = storing();
    tables["pipelines"]["p"] = json!({"to": {"key": ["key"]}});
    let server = serving(StoreKind::Sqlite, tables).await;
    server.offer("g", (1..=3_000).map(|n| json!({"key": n % 50, "n": n})).collect()).await;
    server.drained("g", 3_000, 0).await;
    let oldest: i64 = crate::support::sqlite_value(&server.path("data/warehouse.db"), "select min(n) from p");
    assert_eq!((server.numbers_in("p"), oldest), ([50, 50], 2_951));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_queue_refuses_whole_arrays_and_is_eaten_in_parts() {
    let api = FarEnd::start().await;
    let mut tables = sending(&api, 1, &["g"]);
    tables["settings"]["gateway_queue_limit"] = json!(50);
    let server = serving(StoreKind::Sqlite, tables.clone()).await;
    server.offer("g", events(1..=45)).await;
    api.holding(1).await;
    let full = server.request(Method::POST, "/gateways/g/events").json(&events(46..=52)).send().await.unwrap();
    assert_eq!((full.status().as_u16(), full.headers()["retry-after"].to_str().unwrap()), (429, "1"));
    let singles = join_all((46..=65).map(|n| server.offer("g", json!({"n": n})))).await;
    assert_eq!(singles.iter().filter(|status| **status == StatusCode::ACCEPTED).count(), 6);
    assert_eq!(server.offer("g", events(1..=51)).await, StatusCode::TOO_MANY_REQUESTS);
    assert_eq!(server.offer("g", events(1..=25_001)).await, StatusCode::PAYLOAD_TOO_LARGE);
    let status = server.tell("g", "stop").await;
    assert_eq!([status.accepted, status.queued, status.active], [51, 50, 1]);
    api.open();
    server.gateway_in("g", Stopped).await;

    // One by one to the API, and then in batches to a table.
    tables["settings"]["gateway_threads"] = json!(10);
    for processed in [21, 41] {
        server.apply(tables.clone()).await;
        server.post::<GatewayStatus>("/gateways/g/start", json!({"events": 20})).await;
        let status = server.gateway_in("g", Stopped).await;
        assert_eq!((status.processed, status.queued, status.events_left), (processed, 51 - processed, None));
        tables["pipelines"]["g"] = json!({});
    }
    assert_eq!((api.arrivals().len(), server.numbers_in("g")), (21, [20, 20]));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_requests_are_refused_whole_and_a_silent_client_holds_no_thread() {
    let mut tables = storing();
    tables["settings"]["gateway_threads"] = json!(1);
    let server = serving(StoreKind::Sqlite, tables).await;
    let mut silent = tokio::net::TcpStream::connect(server.url.strip_prefix("http://").unwrap()).await.unwrap();
    let head = format!(
        "POST /api/v1/gateways/g/events HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: 9\r\n\r\n{{"
    );
    silent.write_all(head.as_bytes()).await.unwrap();
    let large = format!(r#"[{{"n": 1}}, {{"n": "{}"}}]"#, "x".repeat(1 << 20));
    for (body, status, words) in [
        ("", 400, "not JSON"),
        (r#"[{"n": 1}, {"n""#, 400, "not JSON"),
        (r#"[{"n": 1}, 2]"#, 400, "Event 2"),
        (&large, 413, "1 MiB"),
    ] {
        let reply = server.request(Method::POST, "/gateways/g/events").body(body.to_owned()).send().await.unwrap();
        assert_eq!(reply.status(), status);
        assert!(reply.text().await.unwrap().contains(words));
    }
    for body in [json!({"events": 0}), json!({"event": 5})] {
        assert_eq!(server.call(Method::POST, "/gateways/g/start", body).await.0, StatusCode::UNPROCESSABLE_ENTITY);
    }
    assert_eq!(server.offer("other", json!({})).await, StatusCode::NOT_FOUND);
    assert_eq!(server.call(Method::DELETE, "/pipelines/p", Value::Null).await.0, StatusCode::CONFLICT);
    let run = server.ended(server.start_run("pipelines/p").await).await;
    assert!(server.elements(run.id).await[0].error.as_ref().unwrap().contains("events of a gateway"));

    let exact = r#"{"n": 9007199254740993, "text": "a\u0000b"}"#;
    server.request(Method::POST, "/gateways/g/events").body(exact).send().await.unwrap();
    server.drained("g", 1, 0).await;
    assert_eq!(
        crate::support::sqlite_value::<i64>(&server.path("data/warehouse.db"), "select n from p"),
        9_007_199_254_740_993
    );
    assert_eq!(server.gateway("g", |_| true).await.rejected, 4);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateways_token_posts_its_events_and_does_nothing_else() {
    let mut tables = storing();
    tables["gateways"]["other"] = tables["gateways"]["g"].clone();
    let server = serving(StoreKind::Sqlite, tables.clone()).await;
    let issue = async || server.post::<IssuedToken>("/gateways/g/token", Value::Null).await.token;
    let post = async |path: &str, token: &str| {
        server.anonymous(Method::POST, path).bearer_auth(token).json(&json!({"n": 1})).send().await.unwrap().status()
    };
    let first = issue().await;
    assert_eq!(post("/gateways/g/events", &first).await, 202);
    for path in ["/gateways/other/events", "/gateways/none/events", "/gateways/g/stop", "/gateways/g/token"] {
        assert_eq!(post(path, &first).await, 401, "{path}");
    }
    let second = issue().await;
    assert_eq!([post("/gateways/g/events", &first).await, post("/gateways/g/events", &second).await], [401, 202]);
    server.drained("g", 2, 0).await;
    server.call(Method::DELETE, "/gateways/g", Value::Null).await;
    server.put("/gateways/g", tables["gateways"]["g"].clone()).await;
    assert_eq!(post("/gateways/g/events", &second).await, 401);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_source_that_asks_for_a_pause_leaves_the_pool_to_other_gateways() {
    let asked = Arc::new(AtomicBool::new(false));
    let has_asked = asked.clone();
    let busy = Inbox::start(move |_| {
        has_asked.store(true, SeqCst);
        Some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "600")]).into_response())
    })
    .await;
    let mut tables = storing();
    tables["settings"]["gateway_threads"] = json!(1);
    tables["sources"]["busy"] = json!({"kind": "http", "url": busy.url});
    tables["pipelines"]["paused"] = json!({"to": {"source": "busy"}});
    tables["gateways"]["paused"] = json!({"kind": "http", "pipeline": "paused"});
    let server = serving(StoreKind::Sqlite, tables).await;
    server.offer("paused", events(1..=5)).await;
    until("the pause", async || asked.load(SeqCst).then_some(())).await;
    server.offer("g", events(1..=5)).await;
    server.drained("g", 5, 0).await;
    server
        .gateway("paused", |status| status.waiting.as_ref().is_some_and(|waiting| waiting.reason == Reason::Paused))
        .await;
    server.tell("paused", "stop").await;
    let stopped = server.gateway_in("paused", Stopped).await;
    assert_eq!((stopped.queued, stopped.failed), (5, 0));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_automatic_gateways_start_with_the_server_one_after_another() {
    let api = FarEnd::start().await;
    let mut tables = sending(&api, 2, &["a", "b", "manual", "off"]);
    (tables["gateways"]["manual"]["startup"], tables["gateways"]["off"]["startup"]) =
        (json!("manual"), json!("disabled"));
    let mut server = serving(StoreKind::Sqlite, tables.clone()).await;
    assert_eq!(server.call(Method::POST, "/gateways/off/start", Value::Null).await.0, StatusCode::CONFLICT);
    server.tell("manual", "start").await;
    server.offer("a", events(1..=9)).await;
    api.holding(2).await;
    server.kill();
    api.holding(0).await;
    server.restart().await;
    api.holding(2).await;
    server.gateway_in("b", Running).await;
    let log = server.log();
    let starts = log.lines().filter(|line| line.ends_with("is running")).map(|line| line.split(' ').next().unwrap());
    let starts = Vec::from_iter(starts.map(|time| time.parse::<jiff::Timestamp>().unwrap().as_millisecond()));
    assert!(starts.len() == 2 && starts[1] - starts[0] >= 200, "{log}");
    assert_eq!(server.offer("manual", json!({})).await, StatusCode::SERVICE_UNAVAILABLE);
    api.open();
    server.drained("a", 9, 0).await;
    let has_counted = |samples: &Vec<GatewaySample>| {
        samples.iter().any(|sample| sample.processed_per_second > 0.0 || sample.queued > 0)
    };
    until("history", async || {
        Some(server.get::<heddle_model::Page<_>>("/gateways/a/history").await.items).filter(has_counted)
    })
    .await;

    (tables["settings"]["gateway_threads"], tables["gateways"]["a"]["workload"]) = (json!(10_000), json!("cpu"));
    tables["gateways"]["b"]["startup"] = json!("disabled");
    server.apply(tables).await;
    let has_news = |frame: &Frame| {
        frame.pool.as_ref().is_some_and(|pool| pool.cpus > 0 && pool.warning.is_some())
            && frame.gateways["b"].state == Stopped
    };
    until("the warning", async || Some(server.get("/status").await).filter(has_news)).await;
    server.finish().await;
}
