//! Row threads, failed rows and cursors on a server.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::response::IntoResponse;
use heddle_model::{FailedRow, Page, PipelineState, Reason, Run, RunStatus};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::support::{FarEnd, Inbox, Postgres, Server, StoreKind, sqlite_value, until};

/// A file of numbered rows, and pipelines that send each to `/api/PIPELINE/ID`.
fn pushing(server: &Server, api: Value, rows: u32, pipelines: &[&str]) -> Value {
    server.write("data/rows.csv", &(1..=rows).fold("id,name\n".to_owned(), |csv, id| format!("{csv}{id},=row {id}\n")));
    let mut tables = json!({"sources": {"files": {"kind": "folder", "path": "."}, "api": api}});
    for name in pipelines {
        let to = json!({"source": "api", "path": format!("/{name}/{{{{ id }}}}")});
        tables["pipelines"][name] = json!({"from": {"source": "files", "file": "rows.csv"}, "to": to});
    }
    tables
}

async fn start(server: &Server, pipeline: &str, body: Value) -> i64 {
    server.post::<Run>(&format!("/pipelines/{pipeline}/runs"), body).await.id
}

#[tokio::test(flavor = "multi_thread")]
async fn the_thread_count_comes_from_the_run_or_the_pipeline_or_the_settings() {
    let server = Server::start().await;
    for (setting, own, asked, expected) in
        [(None, None, None, 1), (Some(3), None, None, 3), (Some(3), Some(5), None, 5), (Some(3), Some(5), Some(30), 30)]
    {
        let far_end = FarEnd::start().await;
        let mut tables = pushing(&server, far_end.source("api", json!({})), 100, &["p"]);
        (tables["settings"]["row_threads"], tables["pipelines"]["p"]["threads"]) = (json!(setting), json!(own));
        server.apply(tables).await;
        let id = start(&server, "p", json!({"threads": asked})).await;
        let mut first: Vec<String> = (1..=expected).map(|id| format!("/api/p/{id}")).collect();
        first.sort();
        assert_eq!(far_end.holding(expected).await, first);
        until("busy threads to show", async || {
            (server.elements(id).await[0].busy_threads as usize == expected).then_some(())
        })
        .await;
        far_end.open();
        let run = server.ended(id).await;
        assert_eq!(
            (run.rows_written, far_end.peak("/"), run.warnings.len()),
            (100, expected, usize::from(expected > 24))
        );
    }

    server.put("/pipelines/p", json!({"ordered": true, "from": {"source": "files", "file": "rows.csv"}})).await;
    let (status, refusal) = server.call(Method::POST, "/pipelines/p/runs", json!({"threads": 2})).await;
    assert!(status == 422 && refusal["detail"].as_str().unwrap().contains("out of order"), "{refusal}");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_runs_share_a_capped_source_equally() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    server.apply(pushing(&server, far_end.source("api", json!({"max_threads": 6})), 200, &["p", "q"])).await;
    let first = start(&server, "p", json!({"threads": 8})).await;
    far_end.holding(6).await;
    let held_back = until("a reason", async || server.elements(first).await.remove(0).held_back).await;
    assert_eq!(held_back.reason, Reason::MaxThreads);

    let second = start(&server, "q", json!({"threads": 8})).await;
    let is_even = async || {
        let held = far_end.holding(6).await;
        let of_first: Vec<_> = held.iter().filter(|path| path.starts_with("/api/p/")).collect();
        (of_first.len() == 3).then_some(()).or_else(|| {
            of_first.iter().for_each(|path| far_end.release(path));
            None
        })
    };
    until("three threads each", is_even).await;
    far_end.open();
    assert_eq!([server.ended(first).await.rows_written, server.ended(second).await.rows_written], [200, 200]);
    assert_eq!(far_end.peak("/"), 6);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_after_pauses_every_run_on_that_source() {
    let (refused_at, arrivals) = (Arc::new(Mutex::new(None)), Arc::new(Mutex::new(Vec::new())));
    let (refusal, log) = (refused_at.clone(), arrivals.clone());
    let inbox = Inbox::start(move |_| {
        let mut refusal = refusal.lock().unwrap();
        if refusal.is_some() {
            log.lock().unwrap().push(Instant::now());
            return None;
        }
        *refusal = Some(Instant::now());
        Some((StatusCode::TOO_MANY_REQUESTS, [("retry-after", "3")]).into_response())
    });
    let (server, inbox) = (Server::start().await, inbox.await);
    server.apply(pushing(&server, json!({"kind": "http", "url": inbox.url}), 20, &["p", "q"])).await;
    let first = start(&server, "p", Value::Null).await;
    let log =
        async || server.get::<Value>(&format!("/runs/{first}/logs")).await.to_string().contains("429").then_some(());
    until("the refusal to be noticed", log).await;
    let second = start(&server, "q", json!({"threads": 4})).await;
    assert_eq!([server.ended(first).await.rows_written, server.ended(second).await.rows_written], [20, 20]);
    let quiet_until = refused_at.lock().unwrap().unwrap() + Duration::from_secs(3);
    assert!(arrivals.lock().unwrap().iter().all(|arrived| *arrived >= quiet_until));
    server.finish().await;
}

crate::on_both_stores!(failed_rows_are_kept_and_run_again_with_the_same_keys, a_cursor_can_be_seen_set_and_reset);

async fn failed_rows_are_kept_and_run_again_with_the_same_keys(store: StoreKind) {
    let (is_mended, refused_keys) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Vec::new())));
    let (mended, keys) = (is_mended.clone(), refused_keys.clone());
    let inbox = Inbox::start(move |delivery| {
        let is_refused = !mended.load(SeqCst) && delivery.row["id"].as_u64().unwrap() % 2 == 0;
        is_refused.then(|| {
            keys.lock().unwrap().push(delivery.key.clone());
            (StatusCode::BAD_REQUEST, "even\0 numbers are closed").into_response()
        })
    });
    let (mut server, inbox) = (Server::prepare(store, &[]).await.started().await, inbox.await);
    let mut tables = pushing(&server, json!({"kind": "http", "url": inbox.url}), 500, &["p"]);
    tables["pipelines"]["p"]["on_error"] = json!("continue");
    tables["pipelines"]["p"]["retries"] = json!(2);
    server.apply(tables).await;
    let run = server.ended(start(&server, "p", json!({"threads": 8})).await).await;
    assert_eq!((run.status, run.rows_written, run.rows_failed), (RunStatus::Failed, 250, 250));

    server.restart().await;
    let failed: Page<FailedRow> = server.get(&format!("/runs/{}/failed_rows?limit=2", run.id)).await;
    assert_eq!((failed.total, failed.items[1].number, failed.items[1].values[0].as_deref()), (250, 4, Some("4")));
    assert!(failed.items[1].error.contains("numbers are closed"));
    let download = server.request(Method::GET, &format!("/runs/{}/failed_rows/download", run.id)).send().await.unwrap();
    let csv = download.text().await.unwrap();
    assert!(
        csv.starts_with("failed_row,failed_column,failed_because,id,name\r\n2,") && csv.ends_with(",500,'=row 500\r\n"),
        "{csv}"
    );

    is_mended.store(true, SeqCst);
    std::fs::remove_file(server.path("data/rows.csv")).unwrap();
    let again: Run = server.post(&format!("/runs/{}/rerun", run.id), json!({"failed_rows": true})).await;
    let again = server.ended(again.id).await;
    assert_eq!((again.status, again.rows_written, inbox.count()), (RunStatus::Succeeded, 250, 500));
    let mut keys =
        [refused_keys.lock().unwrap().clone(), inbox.accepted()[250..].iter().map(|late| late.key.clone()).collect()];
    keys.iter_mut().for_each(|keys| keys.sort());
    assert_eq!(keys[0], keys[1]);
    assert_eq!(
        server.call(Method::POST, &format!("/runs/{}/rerun", again.id), json!({"failed_rows": true})).await.0,
        409
    );
    server.finish().await;
}

async fn a_cursor_can_be_seen_set_and_reset(store: StoreKind) {
    let (mut server, mut database) = (Server::prepare(store, &[]).await.started().await, Postgres::new().await);
    database.run("create table contacts (id int, updated_at timestamp)").await;
    database
        .run("insert into contacts values (1, '2026-01-05 10:00:00.000001'), (2, '2026-01-05 10:00:00.000002')")
        .await;
    let changes = json!({"from": {"source": "db", "table": "contacts", "cursor": "updated_at"}, "to": {"key": ["id"]}});
    server
        .apply(json!({"sources": {"db": {"kind": "postgres", "url": database.url}}, "pipelines": {"changes": changes}}))
        .await;
    let copy = async |server: &Server| server.ended(server.start_run("pipelines/changes").await).await.rows_written;
    let cursor = async |server: &Server| server.get::<PipelineState>("/pipelines/changes/state").await.cursor;

    assert_eq!((cursor(&server).await, copy(&server).await), (None, 2));
    server.restart().await;
    assert!(cursor(&server).await.unwrap().ends_with("10:00:00.000002"));
    database.run("insert into contacts values (3, '2026-01-05 10:00:00.000002')").await;
    assert_eq!([copy(&server).await, copy(&server).await], [1, 0]);
    server.put("/pipelines/changes/state", json!({"cursor": "2026-01-05 10:00:00.000002"})).await;
    assert_eq!(copy(&server).await, 2);
    assert_eq!(server.call(Method::DELETE, "/pipelines/changes/state", Value::Null).await.0, 204);
    assert_eq!(copy(&server).await, 3);
    assert_eq!(sqlite_value::<i64>(&server.path("data/warehouse.db"), "select count(*) from changes"), 3);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expression_is_checked_on_save_and_previewed_step_by_step() {
    let server = Server::start().await;
    let pipeline = |filter: &str| {
        let from = json!({"source": "warehouse", "query": "select 1 as n union all select 2"});
        json!({"from": from, "steps": [{"filter": filter}, {"set": {"twice": "n * 2"}}]})
    };
    let (status, refusal) = server.call(Method::PUT, "/pipelines/p", pipeline("n >")).await;
    assert_eq!((status.as_u16(), &refusal["errors"][0]["key"]), (422, &json!("pipelines.p.steps.0.filter")));
    let preview: Value = server.post("/pipelines/p/preview", pipeline("n > 1")).await;
    let rows = [&preview["rows"], &preview["steps"][0]["rows"], &preview["steps"][1]["rows"]];
    assert_eq!(json!(rows), json!([[["1"], ["2"]], [["2"]], [["2", "4"]]]));
    server.finish().await;
}
