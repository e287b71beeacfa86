//! What other people can read: secrets in paths, and the files of the data folder.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::http::{StatusCode, Uri};
use heddle_model::{IssuedToken, RunStatus};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Collector, Finished, Server, heddle, serve};

#[tokio::test(flavor = "multi_thread")]
async fn nobody_reads_back_a_secret_in_a_path_who_could_not_set_it() {
    const SURE: [&str; 2] = ["xK29fPq7Lm", "letmein"];
    const POSSIBLE: [&str; 2] = ["opensesame", "9f8e7d6c5b4a"];
    let (server, asked) = (Server::start().await, Arc::<Mutex<Vec<String>>>::default());
    let log = asked.clone();
    let refuse = async move |uri: Uri| {
        log.lock().unwrap().push(uri.to_string());
        (StatusCode::BAD_REQUEST, format!("cannot POST {uri}"))
    };
    let url = format!("{}/v1/opensesame/xK29fPq7Lm", serve(Router::new().fallback(refuse)).await);
    let to = json!({"source": "api", "path": "/9f8e7d6c5b4a/{{ n }}?api_key=letmein"});
    let pipeline = json!({"from": {"source": "warehouse", "query": "select 1 as n"}, "to": to});
    server.apply(json!({"sources": {"api": {"kind": "http", "url": url}}, "pipelines": {"p": pipeline}})).await;
    // What reads back can be edited and saved.
    for (path, key) in [("/sources/api", "max_threads"), ("/pipelines/p", "threads")] {
        let mut object: Value = server.get(path).await;
        object[key] = json!(2);
        server.put(path, object).await;
    }
    let run = server.ended(server.start_run("pipelines/p").await).await;
    assert_eq!(run.status, RunStatus::Failed);
    assert_eq!(*asked.lock().unwrap(), ["/v1/opensesame/xK29fPq7Lm/9f8e7d6c5b4a/1?api_key=letmein"]);

    let hides = |text: &str, secrets: &[&str]| assert!(!secrets.iter().any(|secret| text.contains(secret)), "{text}");
    let viewer: IssuedToken = server.post("/tokens", json!({"name": "viewer", "scopes": ["read"]})).await;
    let of_the_run = ["", "/elements", "/logs", "/failed_rows"].map(|part| format!("/runs/{}{part}", run.id));
    let others = ["/config", "/sources", "/sources/api", "/pipelines", "/pipelines/p", "/status"];
    for path in of_the_run.iter().map(String::as_str).chain(others) {
        let reply = server.anonymous(Method::GET, path).bearer_auth(&viewer.token).send().await.unwrap();
        hides(&reply.error_for_status().unwrap().text().await.unwrap(), &[SURE, POSSIBLE].concat());
    }
    hides(&server.log(), &[SURE, POSSIBLE].concat());
    let (export, audit) = (server.cli(&["export"]).out, server.get::<Value>("/audit").await.to_string());
    for text in [export, audit] {
        hides(&text, &SURE);
        assert!(POSSIBLE.iter().all(|part| text.contains(part)), "{text}");
    }
    let preview = server.post::<Value>("/pipelines/p/preview", Value::Null).await.to_string();
    assert!(preview.contains("?api_key=********"), "{preview}");
    for file in ["data/heddle.db", "data/heddle.db-wal"] {
        let stored = String::from_utf8_lossy(&fs::read(server.path(file)).unwrap()).into_owned();
        assert!(!SURE.iter().any(|secret| stored.contains(secret)), "{file}");
    }
    server.finish().await;
}

/// The names in a folder that the group or others have any right to, but for the group's rights to the warehouse.
fn open_to_others(folder: &Path) -> Vec<String> {
    let is_open = |entry: &fs::DirEntry| {
        let is_warehouse = entry.file_name().to_string_lossy().starts_with("warehouse.db");
        entry.metadata().is_ok_and(|found| found.permissions().mode() & if is_warehouse { 0o007 } else { 0o077 } != 0)
    };
    let entries = Vec::from_iter(fs::read_dir(folder).unwrap().map(Result::unwrap));
    assert!(entries.len() > 1);
    entries.into_iter().filter(is_open).map(|entry| entry.file_name().into_string().unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn no_other_user_can_read_the_store_the_key_or_a_spool() {
    let mut server = Server::start().await;
    let pipeline = json!({"from": {"source": "warehouse", "query": "select 1 as n"}});
    server.put("/pipelines/p", pipeline).await;
    server.ended(server.start_run("pipelines/p").await).await;
    server.write("h.toml", "[pipelines.p]\nfrom = { source = 'warehouse', query = 'select 1 as n' }");
    for command in
        ["run h.toml --pipeline p --data alone", "backup backup --data data", "restore backup --data restored"]
    {
        assert_eq!(Finished::of(heddle(server.folder.path()).args(command.split(' '))).code, 0, "{command}");
    }
    for folder in ["data", "alone", "backup", "restored"] {
        assert_eq!(open_to_others(&server.path(folder)), [""; 0], "{folder}");
    }

    // As version 0.1.0 has left them, beside a file of the user's.
    server.kill();
    fs::remove_dir_all(server.path("data/.aborts")).unwrap();
    server.write("data/rows.csv", "");
    for entry in fs::read_dir(server.path("data")).unwrap().map(Result::unwrap) {
        fs::set_permissions(entry.path(), Permissions::from_mode(if entry.path().is_dir() { 0o755 } else { 0o644 }))
            .unwrap();
    }
    server.restart().await;
    assert_eq!(open_to_others(&server.path("data")), ["rows.csv"]);

    let collector = Collector::start(&server, "edge").await;
    assert_eq!([collector.path(""), collector.path("state")].map(|path| open_to_others(&path).len()), [0, 0]);
    drop(collector);
    server.finish().await;
}
