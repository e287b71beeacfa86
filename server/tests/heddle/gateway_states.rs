//! What a gateway remembers: filtered and overtaken events, a stop or a halt, and the queue of a deleted one.

use axum::response::IntoResponse;
use heddle_model::GatewayState::{Failed, Running, Stopped};
use heddle_model::{EventCount, FailedEvent, GatewayStatus, Page};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::gateways::{sending, serving, storing};
use crate::on_both_stores;
use crate::support::{FarEnd, Inbox, Server, StoreKind, events, sqlite_value};

on_both_stores!(
    filtered_events_are_counted_apart,
    a_halted_or_stopped_gateway_stays_so_after_a_restart,
    a_replay_asks_before_it_overwrites_a_newer_event,
    a_later_gateway_gets_the_queue_of_a_deleted_one_as_failed_events,
);

async fn replay(server: &Server, body: Value) -> (u16, Value) {
    let (status, reply) = server.call(Method::POST, "/gateways/g/replay", body).await;
    (status.as_u16(), reply)
}

async fn filtered_events_are_counted_apart(store: StoreKind) {
    let (api, mut tables) = (Inbox::start(|_| None).await, storing());
    tables["sources"]["api"] = json!({"kind": "http", "url": api.url});
    tables["pipelines"]["p"] = json!({"steps": [{"filter": "n % 4 == 0"}]});
    tables["pipelines"]["q"] = json!({"steps": [{"filter": "n % 4 == 0"}], "to": {"source": "api"}});
    tables["gateways"]["h"] = json!({"kind": "http", "pipeline": "q"});
    let mut server = serving(store, tables).await;
    for name in ["g", "h"] {
        server.offer(name, events(1..=40)).await;
        let status = server.gateway(name, |status| status.processed + status.filtered == 40).await;
        assert_eq!((status.processed, status.filtered), (10, 30));
    }
    server.restart().await;
    let status = server.gateway("g", |_| true).await;
    assert_eq!((status.processed, status.filtered, server.numbers_in("p"), api.count()), (10, 30, [10, 10], 10));
    server.finish().await;
}

async fn a_halted_or_stopped_gateway_stays_so_after_a_restart(store: StoreKind) {
    let mut tables = storing();
    tables["pipelines"]["p"] =
        json!({"on_error": "halt", "ordered": true, "steps": [{"set": {"part": "6 // (n - 2)"}}]});
    // Automatic gateways start in the order of their names.
    ["in_part", "stopped", "z"].into_iter().for_each(|name| tables["gateways"][name] = tables["gateways"]["g"].clone());
    let mut server = serving(store, tables).await;
    server.offer("g", events(1..=4)).await;
    let halted = server.gateway_in("g", Failed).await;
    server.tell("stopped", "stop").await;
    server.post::<GatewayStatus>("/gateways/in_part/start", json!({"events": 5})).await;

    server.restart().await;
    server.gateway_in("z", Running).await;
    assert_eq!((server.gateway("g", |_| true).await, server.numbers_in("p")), (halted, [1, 1]));
    for name in ["in_part", "stopped"] {
        assert_eq!(server.gateway(name, |_| true).await.state, Stopped);
        server.tell(name, "start").await;
    }
    server.tell("g", "start").await;
    server.drained("g", 3, 1).await;
    server.restart().await;
    for name in ["g", "in_part", "stopped"] {
        server.gateway_in(name, Running).await;
    }
    server.finish().await;
}

async fn a_replay_asks_before_it_overwrites_a_newer_event(store: StoreKind) {
    let mut tables = storing();
    tables["pipelines"]["p"] = json!({"steps": [{"set": {"part": "6 // (n % 2)"}}], "to": {"key": ["id"]}});
    let mut server = serving(store, tables.clone()).await;
    let rows = |server: &Server| {
        let select = "select group_concat(id || n) from (select * from p order by id)";
        sqlite_value::<String>(&server.path("data/warehouse.db"), select)
    };
    server
        .offer("g", json!([{"id": "b", "n": 1}, {"id": "a", "n": 2}, {"id": "b", "n": 4}, {"id": "c", "n": 5}]))
        .await;
    server.drained("g", 2, 2).await;
    server.restart().await;
    server.offer("g", json!({"id": "a", "n": 7})).await;
    server.drained("g", 3, 2).await;
    tables["pipelines"]["p"]["steps"] = json!([{"set": {"part": "6"}}]);
    server.apply(tables).await;

    let (status, refusal) = replay(&server, Value::Null).await;
    let names = |words| refusal["detail"].as_str().is_some_and(|detail| detail.contains(words));
    assert!(
        status == 409 && ["Event 2 would overwrite event 5", "`force`", "discard"].into_iter().all(names),
        "{refusal}"
    );
    server.drained("g", 3, 2).await;
    assert_eq!(replay(&server, json!({"skip_overtaken": true})).await, (200, json!({"events": 1})));
    server.drained("g", 4, 1).await;
    assert_eq!((rows(&server), replay(&server, json!({"ids": [2]})).await.0), ("a7,b4,c5".to_owned(), 409));
    assert_eq!(replay(&server, json!({"ids": [2], "force": true})).await.0, 200);
    server.drained("g", 5, 0).await;
    assert_eq!(rows(&server), "a2,b4,c5");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replay_heeds_a_newer_event_on_its_way_and_a_key_that_it_does_not_know() {
    let api = FarEnd::start().await;
    let mut tables = sending(&api, 2, &["g"]);
    tables["pipelines"]["g"]["partition_by"] = json!(["id"]);
    let server = serving(StoreKind::Sqlite, tables.clone()).await;
    server.offer("g", json!([{"id": 7, "n": 1}, {"id": 7, "n": 2}])).await;
    api.holding(1).await;
    api.answer("/g/1", StatusCode::BAD_REQUEST);
    assert_eq!((api.holding(1).await, replay(&server, Value::Null).await.0), (vec!["/g/2".to_owned()], 409));
    api.answer("/g/2", StatusCode::BAD_REQUEST);
    api.open();
    server.offer("g", json!({"id": 8, "n": 3})).await;
    server.drained("g", 1, 2).await;

    tables["pipelines"]["g"] = json!({"to": {"source": "g", "method": "PUT"}});
    server.apply(tables).await;
    let (status, refusal) = replay(&server, Value::Null).await;
    assert!(status == 409 && refusal.to_string().contains("its key is not known"), "{refusal}");
    server.finish().await;
}

async fn a_later_gateway_gets_the_queue_of_a_deleted_one_as_failed_events(store: StoreKind) {
    let down = Inbox::start(|_| Some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "600")]).into_response())).await;
    let mut tables = storing();
    tables["sources"]["api"] = json!({"kind": "http", "url": down.url});
    tables["pipelines"]["old"] = json!({"to": {"source": "api"}});
    let server = serving(store, tables).await;
    for (earlier, is_stopped) in [(0, false), (4, true)] {
        server.put("/gateways/g", json!({"kind": "http", "pipeline": "old"})).await;
        server.offer("g", events(earlier + 1..=earlier + 3)).await;
        if is_stopped {
            server.tell("g", "stop").await;
            server.gateway_in("g", Stopped).await;
        }
        server.call(Method::DELETE, "/gateways/g", Value::Null).await;
        server.put("/gateways/g", json!({"kind": "http", "pipeline": "p"})).await;
        server.gateway_in("g", Running).await;
        server.offer("g", events(earlier + 4..=earlier + 4)).await;
        server.drained("g", earlier + 1, 3).await;
        let failed: Page<FailedEvent> = server.get("/gateways/g/failed").await;
        assert!(failed.items.iter().all(|event| event.error.contains("deleted")), "{failed:?}");
        assert_eq!(server.numbers_in("p"), [earlier as i64 + 1; 2]);
        server.post::<EventCount>("/gateways/g/replay", Value::Null).await;
        server.drained("g", earlier + 4, 0).await;
    }
    assert_eq!(server.numbers_in("p"), [8, 8]);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_of_the_first_release_goes_on() {
    let server = Server::prepare(StoreKind::Sqlite, &[]).await;
    let release = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/releases/0.1.0/sqlite");
    std::fs::create_dir(server.path("data")).unwrap();
    for file in ["heddle.db", "warehouse.db", "secret.key"] {
        std::fs::copy(format!("{release}/{file}"), server.path("data").join(file)).unwrap();
    }
    // It has processed the event 1, and kept 2 as failed. Of the others, two were in a batch at a crash.
    let queue = r#"update gateways set accepted = 5; insert into events values
        ('intake', 3, 1, 7, 'a/round-1', '', '{"n":3}'), ('intake', 4, 1, 7, 'a/round-1', '', '{"n":4}'),
        ('intake', 5, 1, 7, null, '', '{"n":5}')"#;
    rusqlite::Connection::open(server.path("data/heddle.db")).unwrap().execute_batch(queue).unwrap();
    let server = server.started().await;
    server.drained("intake", 4, 1).await;
    server.put("/pipelines/events", json!({"steps": [{"set": {"part": "1"}}]})).await;
    server.post::<EventCount>("/gateways/intake/replay", Value::Null).await;
    server.drained("intake", 5, 0).await;
    assert_eq!(server.numbers_in("events"), [5, 5]);
    server.finish().await;
}
