//! Who gets in, and what never gets out.

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::support::{Finished, Server, StoreKind};

const PASSWORD: &str = "a long enough password";

fn setup_token(server: &Server) -> Option<String> {
    Some(server.log().split_once("/setup#")?.1.lines().next()?.to_owned())
}

async fn post(server: &Server, path: &str, body: Value) -> reqwest::Response {
    server.anonymous(Method::POST, path).json(&body).send().await.unwrap()
}

fn cookie(response: &reqwest::Response) -> String {
    let line = response.headers()["set-cookie"].to_str().unwrap();
    assert!(line.contains("HttpOnly") && line.contains("SameSite=Strict"), "{line}");
    line.split(';').next().unwrap().to_owned()
}

async fn status_with(server: &Server, cookie: &str) -> StatusCode {
    server.anonymous(Method::GET, "/sources").header("cookie", cookie).send().await.unwrap().status()
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_app_and_the_health_check_are_open() {
    let server = Server::start().await;
    let refusal = server.anonymous(Method::GET, "/no-such-route").send().await.unwrap();
    assert_eq!(
        (refusal.status().as_u16(), refusal.headers()["content-type"].to_str().unwrap()),
        (401, "application/problem+json")
    );
    for (path, status) in
        [("/healthz", 200), ("/", 200), ("/runs/7", 200), ("/assets/app_bg.wasm", 200), ("/metrics", 401)]
    {
        assert_eq!(server.http.get(format!("{}{path}", server.url)).send().await.unwrap().status(), status, "{path}");
    }
}

crate::on_both_stores!(the_setup_link_works_once);
async fn the_setup_link_works_once(store: StoreKind) {
    let mut server = Server::prepare(store, &[]).await.started().await;
    let token = setup_token(&server).unwrap();
    let setup = |token: &str, password: &str| json!({"token": token, "user": "Admin", "password": password});
    assert_eq!(post(&server, "/setup", setup("guess", PASSWORD)).await.status(), 403);
    assert_eq!(post(&server, "/setup", setup(&token, "short")).await.status(), 422);
    let first = cookie(&post(&server, "/setup", setup(&token, PASSWORD)).await);
    assert_eq!(post(&server, "/setup", setup(&token, PASSWORD)).await.status(), 403);

    server.restart().await;
    assert_eq!((setup_token(&server), status_with(&server, &first).await), (None, StatusCode::OK));
    let second = cookie(&post(&server, "/session", json!({"user": "admin", "password": PASSWORD})).await);
    server.anonymous(Method::DELETE, "/session").header("cookie", &second).send().await.unwrap();
    assert_eq!(status_with(&server, &second).await, StatusCode::UNAUTHORIZED);

    server.arguments.push("--reset-admin".to_owned());
    server.restart().await;
    assert_eq!(post(&server, "/setup", setup(&setup_token(&server).unwrap(), PASSWORD)).await.status(), 200);
    assert_eq!(status_with(&server, &first).await, StatusCode::UNAUTHORIZED);
}

#[tokio::test(flavor = "multi_thread")]
async fn guessing_passwords_is_cut_short() {
    let server = Server::start().await;
    let mut statuses = Vec::new();
    for _ in 0..11 {
        statuses.push(post(&server, "/session", json!({"user": "admin", "password": "guess"})).await.status().as_u16());
    }
    assert_eq!(statuses, [[401; 10].as_slice(), &[429]].concat());
}

#[tokio::test(flavor = "multi_thread")]
async fn another_origin_may_neither_write_nor_listen() {
    let server = Server::start().await;
    for (origin, status) in [("http://elsewhere.invalid", 403), ("null", 403), (server.url.as_str(), 201)] {
        let put = server.request(Method::PUT, "/triggers/t").header("origin", origin).json(&json!({}));
        assert_eq!(put.send().await.unwrap().status(), status, "{origin}");
    }
    let refusal = crate::live::connect(&server, Some("http://elsewhere.invalid")).await.unwrap_err();
    assert!(refusal.to_string().contains("403"), "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_password_shows_nowhere_even_when_the_connection_fails() {
    const SECRET: &str = "Zq9/p@ss%41+x";
    let mut server = Server::prepare(StoreKind::Sqlite, &[]).await;
    server.environment.push(("FROM_THE_ENVIRONMENT", SECRET.to_owned()));
    server.restart().await;
    let database = crate::support::Postgres::new().await.url;
    let url = |password: &str| format!("postgres://heddle:{password}@{}", database.rsplit_once('@').unwrap().1);
    // The server's own API is a far end that refuses the header.
    let api = json!({"kind": "http", "url": format!("{}/api/v1/runs?token={SECRET}", server.url), "headers": {"X-Key": SECRET}});
    let sources = json!({
        "a": {"kind": "postgres", "url": url(SECRET)},
        "b": {"kind": "postgres", "url": url("${FROM_THE_ENVIRONMENT}")},
        "c": api,
    });
    let query = |source| json!({"trigger": "t", "from": {"source": source, "query": "select 1"}});
    let pipelines = json!({"a": query("a"), "b": query("b"), "c": {"trigger": "t", "from": {"source": "c"}}});
    server.apply(json!({"sources": sources, "triggers": {"t": {}}, "pipelines": pipelines})).await;
    assert_eq!(server.ended(server.start_run("triggers/t").await).await.elements.failed, 3);

    let mut shown = vec![server.cli(&["export"]).out];
    for path in
        ["/config", "/sources", "/sources/a", "/sources/c", "/runs", "/runs/1/elements", "/runs/1/logs", "/status"]
    {
        shown.push(server.get::<Value>(path).await.to_string());
    }
    for path in
        ["a", "b", "c"].iter().flat_map(|name| [format!("/sources/{name}/test"), format!("/pipelines/{name}/preview")])
    {
        shown.push(server.call(Method::POST, &path, Value::Null).await.1.to_string());
    }
    shown.push(server.log());
    for file in ["data/heddle.db", "data/heddle.db-wal"] {
        shown.push(String::from_utf8_lossy(&std::fs::read(server.path(file)).unwrap()).into_owned());
    }
    for text in shown {
        assert!(!text.contains("Zq9"), "{text}");
    }
    server.finish().await;
}

crate::on_both_stores!(a_saved_marker_keeps_its_secret_unless_the_host_changes);
async fn a_saved_marker_keeps_its_secret_unless_the_host_changes(store: StoreKind) {
    let mut server = Server::prepare(store, &[]).await.started().await;
    let database = crate::support::Postgres::new().await;
    let mut source = server.put("/sources/db", json!({"kind": "postgres", "url": database.url})).await;
    assert!(source["url"].as_str().unwrap().contains(":********@"));
    source["max_threads"] = json!(2);
    server.put("/sources/db", source.clone()).await;
    server.restart().await;
    assert_eq!(server.post::<Value>("/sources/db/test", Value::Null).await["ok"], true);

    source["url"] = json!(source["url"].as_str().unwrap().replace("127.0.0.1", "localhost"));
    for (method, path) in [(Method::PUT, "/sources/db"), (Method::POST, "/sources/db/test")] {
        let (status, refusal) = server.call(method, path, source.clone()).await;
        assert_eq!((status.as_u16(), &refusal["errors"][0]["key"]), (422, &json!("sources.db.url")));
    }

    server.kill();
    server.environment.push(("HEDDLE_KEY", "ab".repeat(32)));
    let refused = Finished::of(&mut server.command());
    assert!(refused.code == 2 && refused.err.contains("stored with another key"), "{refused:?}");
    server.arguments.push("--forget-secrets".to_owned());
    server.restart().await;
    assert_eq!(server.post::<Value>("/sources/db/test", Value::Null).await["ok"], false);
}
