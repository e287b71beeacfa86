//! The routes that rename an object, and those that duplicate one.

use heddle_model::GatewayState::{Running, Stopped};
use heddle_model::{Applied, AuditEntry, IssuedToken, Page, RunStatus};
use reqwest::Method;
use serde_json::{Value, json};

use super::{apply, history, numbers_up_to, refusal, run};
use crate::collectors::{has_each_once, lines, tailing};
use crate::support::topology::discovery;
use crate::support::{Collector, Server, serve, sqlite_value};

async fn ask(server: &Server, path: &str, name: &str) -> (u16, String) {
    let (status, reply) = server.call(Method::POST, path, json!({"name": name})).await;
    (status.as_u16(), reply.to_string())
}

async fn name_anew(server: &Server, path: &str, name: &str) -> Applied {
    server.post(path, json!({"name": name})).await
}

fn rows_in(server: &Server, table: &str) -> i64 {
    sqlite_value(&server.path("data/warehouse.db"), &format!("select count(*) from {table}"))
}

fn add_numbers(server: &Server, values: &str) {
    let sql = format!("create table if not exists numbers (n integer); insert into numbers values {values}");
    rusqlite::Connection::open(server.path("data/shop.db")).unwrap().execute_batch(&sql).unwrap();
}

/// The pipeline `orders` of the trigger `nightly`, which appends what is new of [`add_numbers`].
fn orders() -> Value {
    let from = json!({"source": "shop", "table": "numbers", "cursor": "n"});
    json!({
        "sources": {"files": {"kind": "folder", "path": "."}, "shop": {"kind": "sqlite", "path": "shop.db"}},
        "triggers": {"nightly": {"every": "1d"}},
        "pipelines": {"orders": {"trigger": "nightly", "from": from}},
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rename_keeps_history_cursor_and_table_and_the_unchanged_file_does_not_undo_it() {
    let (mut server, mut tables) = (Server::start().await, orders());
    tables["triggers"]["nightly"] = json!({});
    add_numbers(&server, "(1), (2)");
    apply(&server, &tables).await;
    let first = run(&server, "triggers/nightly").await.id;
    for (path, name) in [("pipelines/orders", "sales"), ("triggers/nightly", "daily"), ("sources/shop", "inbox")] {
        name_anew(&server, &format!("/{path}/rename"), name).await;
    }
    let log: Page<AuditEntry> = server.get("/audit").await;
    let renames = log.items.iter().filter(|entry| entry.action == "rename").map(|entry| entry.object.as_str());
    assert_eq!(Vec::from_iter(renames), ["sources.inbox", "triggers.daily", "pipelines.sales"]);

    server.restart().await;
    assert_eq!(apply(&server, &tables).await.created, [""; 0]);
    add_numbers(&server, "(3)");
    let second = run(&server, "triggers/daily").await;
    assert_eq!((second.rows_written, rows_in(&server, "orders")), (1, 3));
    assert_eq!(history(&server, "trigger=daily").await, [second.id, first]);

    tables["triggers"]["nightly"]["every"] = json!("1h");
    let (status, problem) = refusal(&server, &tables).await;
    assert!(status == 422 && problem.contains("was renamed to `daily` on the server"), "{problem}");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn both_are_guarded_like_any_edit() {
    let server = Server::start().await;
    let mut tables = orders();
    tables["pipelines"]["other"] = json!({"from": {"source": "warehouse", "query": numbers_up_to(1)}});
    tables["jobs"]["j"] = json!({"pipeline": "orders"});
    tables["triggers"]["nightly"] = json!({});
    tables["notifiers"]["chat"] =
        json!({"kind": "webhook", "url": serve(axum::Router::new()).await, "only": ["other"]});
    server.apply(tables).await;
    let token = async |scope: &str| {
        server.post::<IssuedToken>("/tokens", json!({"name": scope, "scopes": [scope]})).await.token
    };
    let (runner, editor) = (token("run").await, token("edit").await);
    let status_with = async |token: &str, path: &str, name: &str| {
        let request = server.anonymous(Method::POST, path).bearer_auth(token).json(&json!({"name": name}));
        request.send().await.unwrap().status().as_u16()
    };
    let before: Value = server.get("/config").await;
    for deed in ["rename", "duplicate"] {
        let path = format!("/pipelines/orders/{deed}");
        for (name, status) in [("other", 409), ("orders", 409), ("OTHER", 422), ("two words", 422), ("", 422)] {
            assert_eq!(ask(&server, &path, name).await.0, status, "{deed} to {name}");
        }
        assert_eq!(ask(&server, &format!("/sources/files/{deed}"), "warehouse").await.0, 422);
        assert_eq!(ask(&server, &format!("/pipelines/nope/{deed}"), "new").await.0, 404);
        let stale = server.request(Method::POST, &path).header("if-match", "\"0\"").json(&json!({"name": "new"}));
        assert_eq!(stale.send().await.unwrap().status(), 412);
        assert_eq!(status_with(&runner, &format!("/jobs/j/{deed}"), "new").await, 403);
        assert_eq!(status_with(&editor, &format!("/sources/files/{deed}"), "new").await, 403);
    }
    assert_eq!(server.get::<Value>("/config").await, before);
    // The notifier, which only an administrator may edit, follows.
    assert_eq!(status_with(&editor, "/pipelines/other/rename", "another").await, 200);
    assert_eq!(server.get::<Value>("/notifiers/chat").await["only"], json!(["another"]));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_of_a_pipeline_has_no_past_and_writes_a_table_or_a_file_of_its_own() {
    let (server, mut tables) = (Server::start().await, orders());
    let from = json!({"source": "shop", "table": "numbers"});
    tables["triggers"]["nightly"] = json!({});
    tables["pipelines"]["orders"]["to"] = json!({"table": "kept"});
    tables["pipelines"]["export"] = json!({"from": from, "to": {"source": "files", "file": "out.csv"}});
    tables["pipelines"]["copy"] = json!({"from": from, "to": {"table": "unrelated"}});
    add_numbers(&server, "(1), (2)");
    server.apply(tables).await;
    for pipeline in ["orders", "copy"] {
        run(&server, &format!("pipelines/{pipeline}")).await;
    }
    server.call(Method::DELETE, "/pipelines/copy", Value::Null).await;

    assert_eq!(ask(&server, "/pipelines/orders/duplicate", "kept").await.0, 422);
    assert_eq!(ask(&server, "/pipelines/export/duplicate", "out").await.0, 422);
    let warnings = name_anew(&server, "/pipelines/orders/duplicate", "copy").await.warnings;
    assert_eq!(
        Vec::from_iter(warnings.iter().map(|one| &one.key)),
        ["pipelines.copy.trigger", "pipelines.copy.to.table"]
    );
    assert_eq!(history(&server, "pipeline=copy").await, [0; 0]);
    run(&server, "pipelines/copy").await;
    assert_eq!((rows_in(&server, "copy"), rows_in(&server, "kept")), (2, 2));
    assert_eq!(run(&server, "triggers/nightly").await.elements.total, 1);

    name_anew(&server, "/pipelines/export/duplicate", "second").await;
    run(&server, "pipelines/second").await;
    assert_eq!(["data/second.csv", "data/out.csv"].map(|file| server.path(file).exists()), [true, false]);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_keeps_its_secrets_unseen_and_neither_fires_nor_listens() {
    let server = Server::start().await;
    let echo =
        async |headers: axum::http::HeaderMap| json!([{"is_right": headers["x-key"] == "Zq9-secret"}]).to_string();
    let url = serve(axum::Router::new().fallback(echo)).await;
    let mut tables = orders();
    tables["sources"]["crm"] = json!({"kind": "http", "url": url, "headers": {"X-Key": "Zq9-secret"}});
    tables["pipelines"] = json!({"events": {}});
    let port = crate::support::free_port();
    tables["gateways"]["lines"] =
        json!({"kind": "tcp", "pipeline": "events", "from": {"listen": format!("127.0.0.1:{port}")}});
    server.apply(tables).await;

    let (_, reply) = ask(&server, "/sources/crm/duplicate", "crm2").await;
    let seen = format!("{reply}{}{}", server.get::<Value>("/sources/crm2").await, server.get::<Value>("/audit").await);
    assert!(!seen.contains("Zq9") && seen.contains(r#""copy":"crm2""#), "{seen}");
    let preview: Value = server.post("/pipelines/p/preview", json!({"from": {"source": "crm2", "path": "/"}})).await;
    assert_eq!(preview["rows"], json!([["true"]]));

    name_anew(&server, "/triggers/nightly/duplicate", "second").await;
    assert_eq!(server.get::<Value>("/triggers/second").await, json!({"enabled": false, "every": "1d"}));

    name_anew(&server, "/gateways/lines/duplicate", "more").await;
    server.gateway_in("more", Stopped).await;
    server.tell("more", "start").await;
    let [own, original] = [server.gateway_in("more", Running).await, server.gateway_in("lines", Running).await];
    assert_ne!(own.address, original.address);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_ci_type_or_a_collector_can_be_renamed_until_data_is_kept_under_its_name() {
    let server = Server::start().await;
    server.write("data/feed.csv", "host,process\ndb1,sshd\n");
    server.apply(discovery()).await;
    name_anew(&server, "/ci_types/host/rename", "machine").await;
    let discovered = run(&server, "pipelines/discover").await;
    assert_eq!(discovered.status, RunStatus::Succeeded);
    server.bulks_of(discovered.id).await;
    assert_eq!(server.get::<Value>("/topology/counts").await["cis"], json!({"machine": 1, "process": 1}));
    assert_eq!(ask(&server, "/ci_types/machine/rename", "host").await.0, 409);

    server.apply(tailing(json!({"labels": ["west"]}))).await;
    server.put("/collectors/tpyo", json!({"labels": ["west"]})).await;
    name_anew(&server, "/collectors/tpyo/rename", "a").await;
    let collector = Collector::start(&server, "a").await;
    assert!(ask(&server, "/collectors/a/rename", "b").await.1.contains("its process runs"));
    collector.append("app.log", &lines(1..=2));
    server.order("j", "start").await;
    has_each_once(&server, 2).await;
    server.order("j", "stop").await;
    server.job("j", "inactive green").await;
    assert!(ask(&server, "/collectors/a/rename", "b").await.1.contains("offsets"));
    server.finish().await;
}
