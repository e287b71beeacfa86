//! Notifiers, at a webhook. Mail is tested with the app, against a mail server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use heddle_model::{NotifierStatus, Page};
use serde_json::{Value, json};

use crate::support::{Collector, FarEnd, Inbox, Server, StoreKind, until};
use crate::threads::tables;

/// Waits until the webhook has had exactly these, each as its state, event and name.
async fn has_had(inbox: &Inbox, expected: &[&str]) {
    until(&format!("the notices {expected:?}"), async || (inbox.count() >= expected.len()).then_some(())).await;
    let words = |row: &Value| ["state", "event", "name"].map(|key| row[key].as_str().unwrap()).join(" ");
    assert_eq!(Vec::from_iter(inbox.accepted().iter().map(|one| words(&one.row))), expected);
}

async fn webhook(server: &Server, on: Value) -> Inbox {
    let inbox = Inbox::start(|_| None).await;
    server
        .put(&format!("/notifiers/n{}", fastrand::u32(..)), json!({"kind": "webhook", "url": inbox.url, "on": on}))
        .await;
    inbox
}

crate::on_both_stores!(failed_runs_are_told_once_through_outages_and_crashes);

async fn failed_runs_are_told_once_through_outages_and_crashes(store: StoreKind) {
    let (mut server, is_down) = (Server::prepare(store, &[]).await.started().await, Arc::new(AtomicBool::new(true)));
    let down = is_down.clone();
    let inbox = Inbox::start(move |_| down.load(SeqCst).then(|| StatusCode::BAD_GATEWAY.into_response())).await;
    let notifier = json!({"kind": "webhook", "url": format!("{}/hooks/Zq9", inbox.url), "headers": {"X-Key": "Zq9"}});
    let shown = server.put("/notifiers/chat", notifier).await;
    server.put("/notifiers/chat", shown).await;
    server.put("/triggers/t", json!({})).await;
    for query in ["select * from \"<!channel>\"", "select * from missing", "select 1 as n", "select 2 as n"] {
        server.put("/pipelines/p", json!({"trigger": "t", "from": {"source": "warehouse", "query": query}})).await;
        server.ended(server.start_run("triggers/t").await).await;
    }
    let status = async |server: &Server| server.get::<NotifierStatus>("/notifiers/chat/status").await;
    let stuck = until("both to wait", async || {
        Some(status(&server).await).filter(|now| now.queued == 2 && now.error.is_some())
    })
    .await;
    assert!(stuck.error.unwrap().contains("502"));
    for text in [
        server.get::<Value>("/config").await.to_string(),
        server.get::<Value>("/audit").await.to_string(),
        server.log(),
    ] {
        assert!(!text.contains("Zq9"), "{text}");
    }

    server.kill();
    is_down.store(false, SeqCst);
    server.restart().await;
    until("the queue to empty", async || (status(&server).await.queued == 0).then_some(())).await;
    has_had(&inbox, &["began run_failed t", "over run_failed t"]).await;
    let first = &inbox.accepted()[0].row;
    assert!(
        first["message"].as_str().unwrap().contains("<!channel>") && !first["text"].as_str().unwrap().contains('<'),
        "{first}"
    );
    assert!(first["url"].as_str().unwrap().ends_with("/runs/1"));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_overdue_trigger_and_a_failed_gateway_begin_and_end() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    let (overdue, failed) =
        (webhook(&server, json!(["trigger_overdue"])).await, webhook(&server, json!(["gateway_failed"])).await);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut config = tables(&far_end, json!({"every": "1s"}), &[("a", json!({}), 1)]);
    config["pipelines"]["lines"] = json!({});
    config["gateways"] =
        json!({"g": {"kind": "tcp", "pipeline": "lines", "from": {"listen": taken.local_addr().unwrap()}}});
    server.apply(config).await;
    has_had(&overdue, &["began trigger_overdue t"]).await;
    has_had(&failed, &["began gateway_failed g"]).await;
    assert_eq!(server.get::<Page<Value>>("/alerts").await.total, 2);

    far_end.open();
    drop(taken);
    server.tell("g", "start").await;
    has_had(&overdue, &["began trigger_overdue t", "over trigger_overdue t"]).await;
    has_had(&failed, &["began gateway_failed g", "over gateway_failed g"]).await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_offline_collector_and_its_red_job_begin_and_end() {
    let server = Server::start().await;
    let mut collector = Collector::start(&server, "edge").await;
    let (offline, red) =
        (webhook(&server, json!(["collector_offline"])).await, webhook(&server, json!(["job_red"])).await);
    collector.append("app.log", "a line\n");
    let pipeline = json!({"from": {"source": "files", "tail": "app.log", "format": "lines"}});
    let sources = json!({"files": {"kind": "folder", "path": "."}});
    server.apply(json!({"sources": sources, "pipelines": {"p": pipeline}, "jobs": {"j": {"pipeline": "p"}}})).await;
    server.order("j", "start").await;
    server.job("j", "active green on edge").await;
    collector.terminate();
    collector.exit_code().await;
    has_had(&offline, &["began collector_offline edge"]).await;
    has_had(&red, &["began job_red j"]).await;
    collector.restart();
    has_had(&offline, &["began collector_offline edge", "over collector_offline edge"]).await;
    has_had(&red, &["began job_red j", "over job_red j"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_notifier_tells_only_of_what_it_names() {
    let (server, inbox) = (Server::start().await, Inbox::start(|_| None).await);
    server.put("/notifiers/n", json!({"kind": "webhook", "url": inbox.url, "only": ["wanted"]})).await;
    for name in ["other", "wanted"] {
        server.put(&format!("/pipelines/{name}"), json!({"from": {"source": "warehouse", "table": "absent"}})).await;
        server.ended(server.start_run(&format!("pipelines/{name}")).await).await;
    }
    has_had(&inbox, &["began run_failed wanted"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_element_that_begins_to_fail_is_told_while_its_triggers_alert_is_open() {
    let (server, of_b) = (Server::start().await, Inbox::start(|_| None).await);
    let of_all = webhook(&server, json!([])).await;
    server.put("/triggers/t", json!({})).await;
    server.put("/notifiers/of_b", json!({"kind": "webhook", "url": of_b.url, "only": ["b"]})).await;
    for failing in ["a", "a", "ab", "ab", ""] {
        for name in ["a", "b"] {
            let query = if failing.contains(name) { "select * from absent" } else { "select 1 as n" };
            let pipeline = json!({"trigger": "t", "from": {"source": "warehouse", "query": query}});
            server.put(&format!("/pipelines/{name}"), pipeline).await;
        }
        server.ended(server.start_run("triggers/t").await).await;
    }
    has_had(&of_all, &["began run_failed t", "began run_failed t", "over run_failed t"]).await;
    has_had(&of_b, &["began run_failed t", "over run_failed t"]).await;
    for notice in [&of_all.accepted()[1].row, &of_b.accepted()[0].row] {
        assert!(notice["message"].as_str().unwrap().starts_with("Run 3: b: "), "{notice}");
    }
}
