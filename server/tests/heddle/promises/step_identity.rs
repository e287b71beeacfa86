//! A `write` step keeps its idempotency keys and its receipts when a mend moves it.

use std::collections::BTreeSet;

use heddle_model::{Run, RunStatus};
use serde_json::{Value, json};

use crate::support::{Finished, Inbox, Server, StoreKind, heddle, sqlite_value};

crate::on_both_stores!(a_rerun_and_a_replay_repeat_no_write_that_a_mend_has_moved);

/// Two equal requests and two appends to one table. The row then fails, unless `is_mended`.
fn steps(is_mended: bool) -> Value {
    let call = json!({"write": {"source": "api", "columns": ["n"]}});
    let log = json!({"write": {"table": "log", "columns": ["stage"]}});
    let stage = |name: &str| json!({"set": {"stage": format!("'{name}'")}});
    match is_mended {
        false => json!([call, stage("a"), log, call, stage("b"), log, {"filter": "1 // n"}]),
        true => json!([stage("new"), log, stage("b"), log, {"filter": "true"}, call, call, stage("a"), log]),
    }
}

fn keys(api: &Inbox) -> (usize, usize) {
    (api.count(), BTreeSet::from_iter(api.accepted().into_iter().map(|delivery| delivery.key)).len())
}

fn logged(warehouse: &std::path::Path) -> String {
    sqlite_value(warehouse, "select group_concat(stage, ' ' order by stage) from log")
}

async fn a_rerun_and_a_replay_repeat_no_write_that_a_mend_has_moved(store: StoreKind) {
    let (mut server, api) = (Server::prepare(store, &[]).await.started().await, Inbox::start(|_| None).await);
    let tables = |is_mended| {
        let from = json!({"source": "warehouse", "query": "select 0 as n"});
        let pipelines = json!({"p": {"on_error": "continue", "from": from, "steps": steps(is_mended)}, "fed": {"steps": steps(is_mended)}});
        json!({"sources": {"api": {"kind": "http", "url": api.url}}, "pipelines": pipelines, "gateways": {"g": {"kind": "http", "pipeline": "fed"}}})
    };
    server.apply(tables(false)).await;
    let failed = server.ended(server.start_run("pipelines/p").await).await;
    server.offer("g", json!({"n": 0})).await;
    server.drained("g", 0, 1).await;
    if let StoreKind::Sqlite = store {
        // As version 0.1.0 has left its store.
        server.kill();
        let store = rusqlite::Connection::open(server.path("data/heddle.db")).unwrap();
        assert_eq!(store.execute("delete from meta where name = 'known_writes'", []).unwrap(), 1);
        server.restart().await;
    }
    server.apply(tables(true)).await;
    server.restart().await;

    let rerun: Run = server.post(&format!("/runs/{}/rerun", failed.id), json!({"failed_rows": true})).await;
    assert_eq!(server.ended(rerun.id).await.status, RunStatus::Succeeded);
    server.post::<Value>("/gateways/g/replay", json!({})).await;
    server.drained("g", 1, 0).await;
    assert_eq!((keys(&api), logged(&server.path("data/warehouse.db"))), ((8, 4), "a a b b new new".to_owned()));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nor_does_a_run_of_a_file() {
    let (folder, api) = (tempfile::tempdir().unwrap(), Inbox::start(|_| None).await);
    let run = |is_mended, flags: &[&str]| {
        let from = json!({"source": "warehouse", "query": "select 0 as n"});
        let pipeline = json!({"on_error": "continue", "from": from, "steps": steps(is_mended)});
        let tables = json!({"sources": {"api": {"kind": "http", "url": api.url}}, "pipelines": {"p": pipeline}});
        std::fs::write(folder.path().join("h.toml"), toml::to_string(&tables).unwrap()).unwrap();
        Finished::of(heddle(folder.path()).args(["run", "h.toml", "--pipeline", "p", "--data", "data"]).args(flags))
            .code
    };
    assert_eq!([run(false, &[]), run(true, &["--failed-rows"])], [1, 0]);
    assert_eq!((keys(&api), logged(&folder.path().join("data/warehouse.db"))), ((4, 2), "a b new".to_owned()));
}
