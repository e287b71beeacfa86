//! Changing the configuration through the API and from files.

mod previews;
mod surprises;

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::support::{Finished, Server, StoreKind};

const FILE: &str = r#"
[sources.files]
kind = "folder"
path = "."
threads_per_trigger = 2

[triggers.t]
max_concurrent_threads = 4

[pipelines.p]
trigger = "t"
from = { source = "files", file = "a.csv" }
"#;

crate::on_both_stores!(objects_are_created_replaced_and_deleted, a_restart_keeps_edits_that_were_made_on_the_server);

async fn objects_are_created_replaced_and_deleted(store: StoreKind) {
    let mut server = Server::prepare(store, &[]).await.started().await;
    let put = async |server: &Server, header: (&str, &str), body: Value| {
        let response =
            server.request(Method::PUT, "/triggers/t").header(header.0, header.1).json(&body).send().await.unwrap();
        (response.status().as_u16(), response.headers().get("etag").map(|tag| tag.to_str().unwrap().to_owned()))
    };
    let (created, first) = put(&server, ("if-none-match", "*"), json!({"max_concurrent_threads": null})).await;
    assert_eq!((created, server.get::<Value>("/triggers/t").await), (201, json!({})));
    assert_eq!(put(&server, ("if-none-match", "*"), json!({})).await.0, 412);
    server.restart().await;
    assert_eq!(put(&server, ("if-match", first.as_ref().unwrap()), json!({"every": "90s"})).await.0, 200);
    assert_eq!(put(&server, ("if-match", first.as_ref().unwrap()), json!({})).await.0, 412);
    let list = json!({"items": [{"name": "t", "every": "90s"}], "next": null, "total": 1});
    assert_eq!(server.get::<Value>("/triggers").await, list);

    server.put("/pipelines/p", json!({"trigger": "t", "from": {"source": "warehouse", "table": "x"}})).await;
    for (path, status) in [("/triggers/t", 409), ("/pipelines/p", 204), ("/triggers/t", 204), ("/triggers/t", 404)] {
        assert_eq!(server.call(Method::DELETE, path, Value::Null).await.0, status, "{path}");
    }
    server.restart().await;
    assert_eq!(server.get::<Value>("/config").await["config"], json!({}));
}

async fn a_restart_keeps_edits_that_were_made_on_the_server(store: StoreKind) {
    let mut server = Server::prepare(store, &["--config", "heddle.toml"]).await;
    server.write("heddle.toml", FILE);
    server.restart().await;
    server.put("/triggers/t", json!({"max_concurrent_threads": 9, "every": "1h"})).await;
    server
        .put("/sources/files", json!({"kind": "folder", "path": ".", "threads_per_trigger": 7, "max_threads": 8}))
        .await;
    server.restart().await;
    assert_eq!(server.get::<Value>("/triggers/t").await, json!({"max_concurrent_threads": 9, "every": "1h"}));

    server.write("heddle.toml", &FILE.replace("trigger = 2", "trigger = 3"));
    server.restart().await;
    let source: Value = server.get("/sources/files").await;
    assert_eq!((&source["threads_per_trigger"], &source["max_threads"]), (&json!(3), &json!(8)));
    assert!(server.log().contains("heddle.toml:5: warning: sources.files.threads_per_trigger was also changed"));
    assert_eq!(server.get::<Value>("/triggers/t").await["max_concurrent_threads"], 9);

    // The file's `schedule` cannot stand beside the server's `every`.
    server.write("heddle.toml", &FILE.replace("[triggers.t]", "[triggers.t]\nschedule = \"0 2 * * *\""));
    server.restart().await;
    assert_eq!(server.get::<Value>("/triggers/t").await, json!({"max_concurrent_threads": 4, "schedule": "0 2 * * *"}));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_request_gets_every_error_and_changes_nothing() {
    let server = Server::start().await;
    let wrong = json!({"max_concurrent_threads": 0, "shedule": "x", "timezone": "Mars/Olympus", "after": ["nothing"]});
    let (status, problem) = server.call(Method::PUT, "/triggers/t", wrong).await;
    let keys: Vec<&str> =
        problem["errors"].as_array().unwrap().iter().map(|error| error["key"].as_str().unwrap()).collect();
    assert_eq!(status, StatusCode::UNPROCESSABLE_ENTITY);
    assert_eq!(keys, ["max_concurrent_threads", "shedule", "timezone", "after"].map(|key| format!("triggers.t.{key}")));

    for (method, path, body, status) in [
        (Method::PUT, "/triggers/t", "{".to_owned(), 400),
        (Method::PUT, "/triggers/t", "[".repeat(100_000), 400),
        (Method::PUT, "/triggers/t", "[]".to_owned(), 422),
        (Method::PUT, "/triggers/a%20b", "{}".to_owned(), 422),
        (Method::PUT, "/triggers/t", " ".repeat((1 << 20) + 1), 413),
        (Method::PUT, "/sources/shell", r#"{"kind": "command"}"#.to_owned(), 422),
        (Method::POST, "/triggers/t/runs", String::new(), 404),
        (Method::GET, "/runs?limit=1001", String::new(), 400),
        (Method::GET, "/runs/x", String::new(), 404),
        (Method::PATCH, "/runs", String::new(), 405),
    ] {
        let response = server.request(method, path).body(body).send().await.unwrap();
        assert_eq!(response.status(), status, "{path}");
        assert_eq!(response.json::<Value>().await.unwrap()["status"], status);
    }
    assert_eq!(server.get::<Value>("/config").await["version"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn apply_is_all_or_nothing_and_prunes_only_when_asked() {
    let server = Server::start().await;
    server.write("heddle.toml", &FILE.replace("threads = 4", "threads = -4").replace("a.csv", "../a.csv"));
    let refused = server.cli(&["apply", "heddle.toml"]);
    assert!(
        refused.code == 2
            && refused.err.contains("heddle.toml:8: error")
            && refused.err.contains("heddle.toml:12: error")
    );

    server.write("heddle.toml", FILE);
    assert!(server.cli(&["apply", "heddle.toml", "--dry-run"]).out.contains("pipelines.p would be created"));
    assert_eq!(server.get::<Value>("/config").await["version"], 0);
    assert_eq!(server.cli(&["apply", "heddle.toml"]).out.lines().count(), 3);
    assert_eq!(server.cli(&["apply", "heddle.toml"]).out, "Nothing to change\n");

    server.put("/triggers/own", json!({})).await;
    server.write("heddle.toml", FILE.split("[pipelines.p]").next().unwrap());
    assert!(server.cli(&["apply", "heddle.toml"]).err.contains("warning: pipelines.p has left the file"));
    let pruned = server.cli(&["apply", "heddle.toml", "--prune"]).out;
    assert!(
        pruned.starts_with("pipelines.p deleted\n\n") && pruned.ends_with("triggers.own is not in the file\n"),
        "{pruned}"
    );
    assert_eq!(server.get::<Value>("/triggers").await["total"], 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_export_can_be_applied_again_and_elsewhere() {
    let (server, other) = (Server::start().await, Server::start().await);
    server.write("heddle.toml", FILE);
    server.cli(&["apply", "heddle.toml"]);
    other.write("exported.toml", &server.cli(&["export"]).out);
    assert_eq!(other.cli(&["apply", "exported.toml"]).code, 0);
    assert_eq!(other.get::<Value>("/config").await["config"], server.get::<Value>("/config").await["config"]);

    server.put("/sources/api", json!({"kind": "http", "url": server.url, "headers": {"X-Key": "secret"}})).await;
    server.write("exported.toml", &server.cli(&["export"]).out);
    let again = server.cli(&["apply", "exported.toml"]);
    assert_eq!((again.out.as_str(), again.err.as_str()), ("Nothing to change\n", ""));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_does_not_start_on_a_wrong_file() {
    let server = Server::prepare(StoreKind::Sqlite, &["--config", "heddle.toml"]).await;
    server.write("heddle.toml", "[sources.shell]\nkind = \"command\"\n");
    let refused = Finished::of(&mut server.command());
    assert!(
        refused.code == 2 && refused.err.contains("heddle.toml:2: error") && refused.err.contains("--allow-commands")
    );
}

/// After a change of the API, `HEDDLE_UPDATE_DOCS=1` rewrites the document.
#[tokio::test(flavor = "multi_thread")]
async fn the_openapi_document_in_the_docs_is_current_and_whole() {
    let served: Value = Server::start().await.get("/openapi.json").await;
    let (path, text) = (concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/openapi.json"), format!("{served:#}\n"));
    if std::env::var_os("HEDDLE_UPDATE_DOCS").is_some() {
        std::fs::write(path, &text).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == text, "docs/openapi.json is out of date");
    for reference in text.split("\"$ref\": \"#").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(served.pointer(reference).is_some(), "{reference} is not defined");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_sets_the_defaults_that_it_spells_out_and_no_others() {
    let mut server = Server::start().await;
    server.put("/collectors/edge", json!({"max_memory": 70})).await;
    let mut file = json!({"triggers": {"t": {}}, "collectors": {"edge": {"max_cpu_load": 80}}});
    server.apply(file.clone()).await;
    let edge: Value = server.get("/collectors/edge").await;
    assert_eq!([&edge["max_cpu_load"], &edge["max_memory"]], [80, 70]);

    file["triggers"]["t"]["enabled"] = json!(true);
    for expected in [json!({}), json!({"enabled": false})] {
        server.put("/triggers/t", json!({"enabled": false})).await;
        server.restart().await;
        server.apply(file.clone()).await;
        assert_eq!(server.get::<Value>("/triggers/t").await, expected, "the file wins only when it has changed");
    }
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_may_have_dotted_keys_and_a_lookup_in_another_file() {
    let server = Server::prepare(StoreKind::Sqlite, &["--config", "heddle.toml"]).await;
    let file = r#"
        settings.enrichment.model.changes.chunk.size = 500
        pipelines.p.from = { source = "warehouse", query = "select 1 as n" }
        pipelines.p.steps = [{ lookup = { source = "warehouse", query_file = "tier.sql", into = "tier" } }]
    "#;
    server.write("heddle.toml", file);
    server.write("tier.sql", "select :n");
    let server = server.started().await;
    assert_eq!(server.get::<Value>("/settings").await["enrichment.model.changes.chunk.size"], 500);
    assert_eq!(server.get::<Value>("/pipelines/p").await["steps"][0]["lookup"]["query"], "select :n");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_misspelt_filter_is_refused() {
    let server = Server::start().await;
    let (status, refusal) = server.call(reqwest::Method::GET, "/runs?stauts=failed", Value::Null).await;
    assert!(status == 400 && refusal["detail"].as_str().unwrap().contains("did you mean `status`?"), "{refusal}");
}
