//! The checks that every connector passes.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode, Uri};
use heddle_conformance::{JSON_LINES, Rig, SECRET, closed_port};
use serde_json::{Value, json};

type Received = Arc<Mutex<Vec<[String; 2]>>>;

/// An API on loopback. It refuses a token by repeating it.
async fn api(keys: impl FnOnce(String) -> Value) -> (Rig, Received) {
    let received = Received::default();
    let own = received.clone();
    let answer = async move |uri: Uri, headers: HeaderMap, body: String| {
        let header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap()).to_owned();
        own.lock().unwrap().push([body, header("idempotency-key")]);
        match uri.path() {
            _ if headers.contains_key("authorization") => (StatusCode::UNAUTHORIZED, header("authorization")),
            "/rows" => (StatusCode::OK, format!("[{}]", JSON_LINES.join(","))),
            "/hang" => std::future::pending().await,
            _ => (StatusCode::OK, r#"{"code": "007"}"#.to_owned()),
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let source = keys(format!("http://{}", listener.local_addr().unwrap()));
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    (Rig::new(&*heddle_http::connector(), source), received)
}

fn plain(url: String) -> Value {
    json!({"kind": "http", "url": url})
}

#[tokio::test]
async fn it_reads_and_looks_up_exactly_and_stops() {
    let (rig, received) = api(plain).await;
    rig.reads_exactly_within_its_limit(json!({"path": "/rows"})).await;
    rig.looks_up_within_its_limit(json!({"path": "/one"})).await;
    rig.stops_reading(json!({"path": "/hang"}), async || received.lock().unwrap().len() == 3).await;
}

#[tokio::test]
async fn it_sends_exactly_and_stops() {
    let (rig, received) = api(plain).await;
    rig.sends_exactly_within_its_limit(json!({}), || received.lock().unwrap().clone()).await;
}

#[tokio::test]
async fn no_error_shows_its_token() {
    let (rig, _) = api(|url| json!({"kind": "http", "url": url, "auth": {"kind": "bearer", "token": SECRET}})).await;
    assert!(rig.hides_its_secret().await.has_code(401));
    let (_socket, port) = closed_port();
    let rig =
        Rig::new(&*heddle_http::connector(), plain(format!("http://ann:{SECRET}@127.0.0.1:{port}/?key={SECRET}")));
    assert!(rig.hides_its_secret().await.is_transient());
}
