//! The troubles that no failed run shows.

use std::sync::atomic::Ordering::SeqCst;

use heddle_model::{ConnectionTest, RunStatus};
use serde_json::{Value, json};

use super::{has_had, reading};
use crate::gateways::{serving, storing};
use crate::outages::Flaky;
use crate::schedules::Clocked;
use crate::support::topology::discovery;
use crate::support::{Collector, FarEnd, Server, StoreKind, events};
use crate::threads::tables;

#[tokio::test(flavor = "multi_thread")]
async fn items_that_datain_refuses_are_trouble_until_a_later_run_has_none() {
    let mut server = Server::start().await;
    server.apply(discovery()).await;
    let inbox = server.webhook("chat", json!({})).await;
    server.write("data/feed.csv", "host,process\n,sshd\n");
    assert_eq!(server.run_to_end("pipelines/discover").await.status, RunStatus::Succeeded);
    let open = server.has_troubles(&["pipelines.discover.items_refused"]).await.remove(0);
    assert!(open.undelivered > 0 && open.cause.contains("host"), "{open:?}");
    has_had(&inbox, &["began items_refused discover"]).await;
    server.restart().await;
    assert_eq!(server.has_troubles(&["pipelines.discover.items_refused"]).await, [open]);
    server.write("data/feed.csv", "host,process\nweb,sshd\n");
    server.run_to_end("pipelines/discover").await;
    has_had(&inbox, &["began items_refused discover", "over items_refused discover"]).await;

    // Nothing sends a client's bulk again.
    server.reconcile(json!({"cis": [{"type": "unknown"}]})).await;
    server.has_troubles(&["sources.topology.items_refused"]).await;
    server.post::<Value>("/troubles/acknowledge", json!({"troubles": ["sources.topology.items_refused"]})).await;
    server.restart().await;
    server.has_troubles(&[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn failed_events_are_trouble_until_they_are_replayed() {
    let (api, mut tables) = (Flaky::start(422).await, storing());
    tables["sources"]["api"] = json!({"kind": "http", "url": api.inbox.url});
    tables["pipelines"]["p"] = json!({"to": {"source": "api"}});
    let mut server = serving(StoreKind::Sqlite, tables).await;
    let inbox = server.webhook("chat", json!({})).await;
    server.offer("g", events(1..=3)).await;
    server.drained("g", 0, 3).await;
    has_had(&inbox, &["began events_failed g"]).await;
    server.restart().await;
    assert_eq!(server.has_troubles(&["gateways.g.events_failed"]).await[0].undelivered, 3);
    api.status.store(0, SeqCst);
    server.post::<Value>("/gateways/g/replay", json!({})).await;
    has_had(&inbox, &["began events_failed g", "over events_failed g"]).await;
}

fn sending_lines(url: &str) -> Value {
    let from = json!({"source": "files", "tail": "app.log", "format": "lines"});
    let sources = json!({"files": {"kind": "folder", "path": "."}, "api": {"kind": "http", "url": url}});
    json!({"sources": sources, "pipelines": {"p": {"from": from, "row_retries": 1, "retry_delay": "1ms", "to": {"source": "api"}}}})
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_whose_destination_is_down_is_stalled_and_its_failed_rows_count() {
    let (server, api) = (Server::start().await, Flaky::start(503).await);
    server.write("data/app.log", "one\n");
    server.apply(sending_lines(&api.inbox.url)).await;
    server.start_run("pipelines/p").await;
    assert!(server.has_troubles(&["pipelines.p.stalled"]).await[0].cause.contains("503"));
    api.status.store(422, SeqCst);
    assert_eq!(server.has_troubles(&["pipelines.p.rows_failed"]).await[0].undelivered, 1);
    assert_eq!(server.post::<Value>("/pipelines/p/discard", Value::Null).await, json!({"rows": 1}));
    server.has_troubles(&[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_whose_destination_is_down_is_red_and_its_failed_rows_outlast_its_instance() {
    let (server, api) = (Server::start().await, Flaky::start(503).await);
    let collector = Collector::start(&server, "edge").await;
    collector.append("app.log", "one\n");
    let mut tables = sending_lines(&api.inbox.url);
    tables["jobs"] = json!({"j": {"pipeline": "p"}});
    server.apply(tables).await;
    server.order("j", "start").await;
    assert!(server.has_troubles(&["jobs.j.job_red"]).await[0].cause.contains("503"));
    assert!(server.metrics().await.contains("heddle_job_red{job_name=\"j\"} 1\n"));
    api.status.store(422, SeqCst);
    let run = server.has_troubles(&["jobs.j.rows_failed"]).await[0].run.unwrap();
    server.order("j", "stop").await;
    server.ended(run).await;
    server.settled().await;
    server.has_troubles(&["jobs.j.rows_failed"]).await;
    api.status.store(0, SeqCst);
    server.rerun_to_end(run, json!({"failed_rows": true})).await;
    server.has_troubles(&[]).await;
    assert_eq!(api.inbox.count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_notifier_that_cannot_deliver_is_told_of_by_the_others() {
    let (server, refusing) = (Server::start().await, Flaky::start(404).await);
    let other = server.webhook("other", json!({"on": ["notifier_failed"]})).await;
    server.put("/notifiers/broken", json!({"kind": "webhook", "url": refusing.inbox.url})).await;
    server.put("/pipelines/p", reading(None, true)).await;
    server.run_to_end("pipelines/p").await;
    has_had(&other, &["began notifier_failed broken"]).await;
    refusing.status.store(0, SeqCst);
    assert!(server.post::<ConnectionTest>("/notifiers/broken/test", Value::Null).await.ok);
    has_had(&other, &["began notifier_failed broken", "over notifier_failed broken"]).await;
    assert!(refusing.inbox.accepted().iter().all(|one| one.row["event"] != "notifier_failed"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_takes_far_longer_than_usual_is_trouble_until_it_ends() {
    let (mut clocked, far_end) =
        (Clocked::start(StoreKind::Sqlite, "2026-03-02T01:00:00Z").await, FarEnd::start().await);
    clocked.server.apply(tables(&far_end, json!({}), &[("a", json!({}), 1)])).await;
    for _ in 0..3 {
        let (id, held) = (clocked.server.start_run("triggers/t").await, far_end.holding(1).await);
        clocked.pass(2, 2).await;
        far_end.release(&held[0]);
        clocked.server.ended(id).await;
    }
    clocked.server.start_run("triggers/t").await;
    clocked.pass(7, 7).await;
    let open = clocked.server.has_troubles(&["triggers.t.run_slow"]).await.remove(0);
    assert_eq!(open.cause, "It has taken more than 6m, and usually takes 2m.");
    far_end.open();
    clocked.server.has_troubles(&[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_counter_is_there_before_it_has_counted() {
    let server = Server::start().await;
    let pipelines = json!({"p": reading(Some("t"), false), "load": {"from": {"source": "system", "every": "10s"}}});
    server.apply(json!({"triggers": {"t": {}}, "pipelines": pipelines, "jobs": {"j": {"pipeline": "load"}}})).await;
    let metrics = server.metrics().await;
    for series in [
        r#"runs_total{kind="trigger",name="t",status="failed"}"#,
        r#"rows_failed_total{kind="pipeline",name="p"}"#,
        r#"elements_failed_total{kind="job",name="j"}"#,
        r#"elements_waiting{reason="health"}"#,
        r#"job_red{job_name="j"}"#,
        r#"last_success_timestamp_seconds{kind="trigger",name="t"}"#,
        r#"troubles{event="stalled"}"#,
    ] {
        assert!(metrics.contains(&format!("heddle_{series} 0\n")), "no {series} in {metrics}");
    }
    // Prometheus sets these itself.
    assert!(["{job=", ",job=", "instance="].iter().all(|label| !metrics.contains(label)), "{metrics}");
}
