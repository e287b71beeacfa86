//! The trouble of failed runs and failed rows.

use heddle_model::{Alert, AuditEntry, Element, FailedRow, Frame, Page, RunStatus, Status};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::{has_had, notices, reading};
use crate::outages::Flaky;
use crate::support::{FarEnd, Server, StoreKind, free_port, until};
use crate::threads::tables;

crate::on_both_stores!(
    trouble_ends_with_the_last_broken_element_and_follows_a_rename,
    rows_that_a_cursor_has_passed_are_trouble_until_they_are_discarded,
);

async fn trouble_ends_with_the_last_broken_element_and_follows_a_rename(store: StoreKind) {
    let server = Server::prepare(store, &[]).await.started().await;
    let pipelines = json!({"a": reading(Some("t"), true), "b": reading(Some("t"), true)});
    server.apply(json!({"triggers": {"t": {}}, "pipelines": pipelines})).await;
    let (all, of_a) = (server.webhook("all", json!({})).await, server.webhook("of_a", json!({"only": ["a"]})).await);
    let first = server.run_to_end("triggers/t").await.id;
    has_had(&all, &["began run_failed t"]).await;
    assert_eq!(all.accepted()[0].row["message"], "Run 1: a: no such table: absent (and 1 more)");

    server.put("/pipelines/a", reading(Some("t"), false)).await;
    server.run_to_end("pipelines/a").await;
    has_had(&of_a, &["began run_failed t", "over run_failed t"]).await;
    server.post::<Value>("/pipelines/b/rename", json!({"name": "c"})).await;
    let open = server.has_troubles(&["pipelines.c.run_failed"]).await.remove(0);
    assert_eq!((open.run, open.field.as_deref()), (Some(first), Some("from.query")));
    assert_eq!(server.get::<Page<Alert>>("/alerts").await.items[0].elements, ["c"]);
    assert_eq!(notices(&all).len(), 1);

    server.put("/pipelines/c", reading(Some("t"), false)).await;
    server.rerun_to_end(first, json!({"failed_elements": true})).await;
    has_had(&all, &["began run_failed t", "over run_failed t"]).await;
    server.has_troubles(&[]).await;
    let last = server.get::<Frame>("/status").await.results.remove("pipelines.c").flatten().unwrap();
    assert_eq!((last.recent, last.succeeded_at), (vec![Status::Failed, Status::Succeeded], Some(last.ended_at)));
    let seconds = last.ended_at.0 as f64 / 1_000.0;
    assert!(
        server
            .metrics()
            .await
            .contains(&format!(r#"last_success_timestamp_seconds{{kind="pipeline",name="c"}} {seconds}"#))
    );
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_success_of_an_older_day_does_not_end_the_failure_of_a_later_one() {
    let server = Server::start().await;
    let from = json!({"source": "warehouse", "query": "select json(:day) as day"});
    server.put("/pipelines/p", json!({"from": from, "params": {"day": "0"}})).await;
    let mut runs = Vec::new();
    for day in ["1", "no JSON"] {
        runs.push(server.post::<heddle_model::Run>("/pipelines/p/runs", json!({"params": {"day": day}})).await.id);
        server.ended(runs[runs.len() - 1]).await;
    }
    assert_eq!(server.rerun_to_end(runs[0], json!({})).await.status, RunStatus::Succeeded);
    server.settled().await;
    assert_eq!(server.has_troubles(&["pipelines.p.run_failed"]).await[0].run, Some(runs[1]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_outlasts_other_runs_and_its_own_pruning_and_ends_with_its_pipeline() {
    let server = Server::start().await;
    let pipelines = json!({"p": reading(None, true), "q": reading(None, false)});
    server.apply(json!({"settings": {"keep_runs": 1}, "pipelines": pipelines})).await;
    let inbox = server.webhook("chat", json!({})).await;
    for name in ["p"; 3].into_iter().chain(["q"; 31]) {
        server.run_to_end(&format!("pipelines/{name}")).await;
    }
    server.settled().await;
    server.has_troubles(&["pipelines.p.run_failed"]).await;
    assert!(server.cli(&["status"]).out.contains("no such table: absent"));
    server.call(Method::DELETE, "/pipelines/p", Value::Null).await;
    has_had(&inbox, &["began run_failed p", "over run_failed p"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_element_is_trouble_before_its_run_ends_and_abort_after_is_the_triggers() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    server.apply(tables(&far_end, json!({}), &[("a", json!({}), 3)])).await;
    let (inbox, id) = (server.webhook("chat", json!({})).await, server.start_run("triggers/t").await);
    far_end.answer(&far_end.holding(1).await[0], StatusCode::NOT_FOUND);
    server.has_troubles(&["pipelines.a_0000.run_failed"]).await;
    far_end.answer(&far_end.holding(1).await[0], StatusCode::NOT_FOUND);
    server.has_troubles(&["pipelines.a_0000.run_failed", "pipelines.a_0001.run_failed"]).await;
    far_end.release(&far_end.holding(1).await[0]);
    server.ended(id).await;
    server.settled().await;
    assert_eq!(notices(&inbox), ["began run_failed t"]);

    server.put("/triggers/t", json!({"abort_after": "1s"})).await;
    let id = server.start_run("triggers/t").await;
    until("the abort", async || server.run(id).await.stopping).await;
    far_end.open();
    let open = server.has_troubles(&["triggers.t.run_failed", "pipelines.a_0001.run_failed"]).await;
    assert!(open[0].cause.contains("abort_after"), "{open:?}");
    server.put("/triggers/t", json!({})).await;
    server.run_to_end("triggers/t").await;
    has_had(&inbox, &["began run_failed t", "began run_failed t", "over run_failed t"]).await;
}

async fn rows_that_a_cursor_has_passed_are_trouble_until_they_are_discarded(store: StoreKind) {
    let (mut server, api) = (Server::prepare(store, &[]).await.started().await, Flaky::start(422).await);
    let sources = json!({"db": {"kind": "sqlite", "path": "n.db"}, "api": {"kind": "http", "url": api.inbox.url}});
    let push =
        json!({"from": {"source": "db", "table": "t", "cursor": "n"}, "on_error": "continue", "to": {"source": "api"}});
    server.apply(json!({"settings": {"keep_runs": 1}, "sources": sources, "pipelines": {"p": push}})).await;
    let inbox = server.webhook("chat", json!({})).await;
    let origin = rusqlite::Connection::open(server.path("data/n.db")).unwrap();
    origin.execute_batch("create table t (n integer); insert into t values (1), (2)").unwrap();
    let first = server.run_to_end("pipelines/p").await.id;
    let acknowledge = json!({"troubles": ["pipelines.p.run_failed"]});
    has_had(&inbox, &["began run_failed p"]).await;
    server.post::<Value>("/troubles/acknowledge", acknowledge).await;

    api.status.store(0, std::sync::atomic::Ordering::SeqCst);
    for _ in 0..4 {
        assert_eq!(server.run_to_end("pipelines/p").await.status, RunStatus::Succeeded);
    }
    server.restart().await;
    let open = server.has_troubles(&["pipelines.p.run_failed"]).await.remove(0);
    assert_eq!((open.undelivered, open.run, open.acknowledged.is_some()), (2, Some(first), true));
    assert!(server.metrics().await.contains("heddle_troubles{event=\"run_failed\"} 0\n"));
    assert_eq!(server.get::<Page<FailedRow>>(&format!("/runs/{first}/failed_rows")).await.total, 2);

    // The rows that are left do not hide a new failure.
    origin.execute_batch("alter table t rename to away").unwrap();
    server.run_to_end("pipelines/p").await;
    has_had(&inbox, &["began run_failed p", "began run_failed p"]).await;
    assert_eq!(server.post::<Value>(&format!("/runs/{first}/discard"), Value::Null).await, json!({"rows": 2}));
    let open = server.has_troubles(&["pipelines.p.run_failed"]).await.remove(0);
    assert_eq!((open.undelivered, open.acknowledged), (0, None));
    origin.execute_batch("alter table away rename to t").unwrap();
    server.run_to_end("pipelines/p").await;
    has_had(&inbox, &["began run_failed p", "began run_failed p", "over run_failed p"]).await;

    let audit = server.get::<Page<AuditEntry>>("/audit").await.items;
    let entry = |action: &str| audit.iter().find(|entry| entry.action == action).unwrap();
    assert_eq!((&*entry("discard").object, &entry("discard").after), ("runs.1", &json!({"discarded_rows": 2})));
    assert_eq!(entry("acknowledge").object, "troubles.pipelines.p.run_failed");
    assert_eq!(api.inbox.count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn failed_rows_are_no_trouble_once_a_later_run_has_read_them_again() {
    let server = Server::start().await;
    let from = json!({"source": "files", "file": "n.csv", "types": {"n": "integer"}});
    let pipeline = |mode: &str| json!({"from": from, "on_error": "continue", "to": {"mode": mode}});
    let pipelines = json!({"replaced": pipeline("replace"), "appended": pipeline("append")});
    server.apply(json!({"sources": {"files": {"kind": "folder", "path": "."}}, "pipelines": pipelines})).await;
    for file in ["n\n1\nx\n", "n\n2\n"] {
        server.write("data/n.csv", file);
        server.run_to_end("pipelines/replaced").await;
        server.run_to_end("pipelines/appended").await;
    }
    server.settled().await;
    assert_eq!(server.has_troubles(&["pipelines.appended.run_failed"]).await[0].undelivered, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_failure_names_the_field_that_mends_it() {
    let (server, locked, picky) = (Server::start().await, Flaky::start(401).await, Flaky::start(422).await);
    server.write("data/n.csv", "n\n1\n");
    let sources = json!({
        "files": {"kind": "folder", "path": "."},
        "gone": {"kind": "postgres", "url": format!("postgres://nobody@127.0.0.1:{}/none", free_port())},
        "locked": {"kind": "http", "url": locked.inbox.url},
        "picky": {"kind": "http", "url": picky.inbox.url},
        "slow": {"kind": "http", "url": FarEnd::start().await.url},
    });
    server.apply(json!({"sources": sources})).await;
    let file = json!({"source": "files", "file": "n.csv"});
    for (field, pipeline) in [
        ("from.file", json!({"from": {"source": "files", "file": "absent.csv"}})),
        ("from.source.url", json!({"from": {"source": "gone", "table": "t"}})),
        ("from.cursor", json!({"from": {"source": "warehouse", "query": "select 1 as n", "cursor": "absent"}})),
        ("steps.1.filter", json!({"from": file, "steps": [{"set": {"m": "n"}}, {"filter": "absent > 0"}]})),
        ("steps.0.set", json!({"from": file, "on_error": "continue", "steps": [{"set": {"m": "n / 0"}}]})),
        ("to.source.url", json!({"from": file, "to": {"source": "gone"}})),
        ("to.source.auth", json!({"from": file, "to": {"source": "locked"}})),
        ("to.path", json!({"from": file, "on_error": "continue", "to": {"source": "picky", "path": "/x"}})),
        ("to.key", json!({"from": file, "to": {"mode": "upsert", "key": ["absent"]}})),
        ("timeout", json!({"from": {"source": "slow", "path": "/"}, "timeout": "100ms"})),
    ] {
        server.put("/pipelines/p", pipeline).await;
        let Element { field: named, error, .. } =
            server.elements(server.run_to_end("pipelines/p").await.id).await.remove(0);
        assert_eq!(named.as_deref(), Some(field), "{error:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn failed_rows_follow_a_move_and_a_notice_says_if_they_were_let_go() {
    let server = Server::start().await;
    let inbox = server.webhook("ops", json!({})).await;
    let pipeline = |trigger: &str, kind: &str| {
        let from = json!({"source": "files", "file": "a.csv", "types": {"n": kind}});
        json!({"trigger": trigger, "from": from, "to": {"mode": "append", "table": kind}, "on_error": "continue"})
    };
    server.write("data/in/a.csv", "n\n1\ntwo\n");
    let sources = json!({"files": {"kind": "folder", "path": "in"}});
    server
        .apply(
            json!({"sources": sources, "triggers": {"a": {}, "b": {}}, "pipelines": {"p": pipeline("a", "integer")}}),
        )
        .await;
    let failed = server.run_to_end("triggers/a").await;
    server.put("/pipelines/p", pipeline("b", "text")).await;
    assert_eq!(server.rerun_to_end(failed.id, json!({"failed_rows": true})).await.rows_written, 1);
    server.has_troubles(&[]).await;

    server.put("/pipelines/p", pipeline("b", "integer")).await;
    for (method, path, words) in
        [("POST", "/pipelines/p/discard", "were discarded"), ("DELETE", "/pipelines/p", "but deleted")]
    {
        server.run_to_end("triggers/b").await;
        server.settled().await;
        server.call(method.parse().unwrap(), path, json!(null)).await;
        let has_said =
            async || inbox.accepted().pop().filter(|last| last.row["message"].as_str().unwrap().contains(words));
        crate::support::until(words, has_said).await;
    }
    server.finish().await;
}
