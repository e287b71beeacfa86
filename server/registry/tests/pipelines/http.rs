//! HTTP APIs as origins.

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::Redirect;
use axum::routing::get;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::support::{Bench, with};

const SECRET: &str = "Zq9/p@ss%41+x";

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

async fn serve(router: Router) -> String {
    let (listener, address) = listen().await;
    tokio::spawn(axum::serve(listener, router).into_future());
    address
}

async fn echo(uri: Uri, headers: HeaderMap) -> String {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap());
    json!({"data": {"uri": uri.to_string(), "key": header("x-key"), "login": header("authorization")}}).to_string()
}

fn from(path: &str) -> Value {
    json!({"from": {"source": "api", "path": path, "rows": "/data"}})
}

#[tokio::test]
async fn credentials_follow_a_redirect_only_within_their_origin() {
    let elsewhere = format!("http://{}/echo", serve(Router::new().route("/echo", get(echo))).await);
    let router = Router::new()
        .route("/v1/echo", get(echo))
        .route("/v1/near", get(async || Redirect::temporary("echo")))
        .route("/v1/far", get(async move || Redirect::temporary(&elsewhere)))
        .route("/v1/loop", get(async || Redirect::temporary("loop")));
    let mut bench = Bench::new();
    let url = format!("http://a:b@{}/v1/?tenant=1", serve(router).await);
    bench.source("api", json!({"kind": "http", "url": url, "headers": {"X-Key": "${CARGO_PKG_NAME}"}}));
    for (path, seen, requests) in [
        ("/echo?page=2", "/v1/echo?tenant=1&page=2|heddle-registry|Basic YTpi", "api warehouse"),
        ("near", "/v1/echo|heddle-registry|Basic YTpi", "api api warehouse"),
        ("far", "/echo|NULL|NULL", "api api warehouse"),
    ] {
        assert_eq!(bench.run(from(path)).await.requests.lock().unwrap().join(" "), requests);
        assert_eq!(bench.sql("select uri, key, login from t").await, [seen]);
    }
    bench.refuse(from("loop"), &["redirects"]).await;
}

#[tokio::test]
async fn a_refusal_gives_its_cause_and_no_secret() {
    let address =
        serve(Router::new().fallback(async |uri, headers| (StatusCode::UNAUTHORIZED, echo(uri, headers).await))).await;
    let mut bench = Bench::new();
    let url = format!("http://ann:{SECRET}@{address}/?token=Zq9%2Fp%40ss%2541%2Bx");
    bench.source("api", json!({"kind": "http", "url": url, "headers": {"X-Key": SECRET}}));
    let error = bench.refuse(from("/x"), &["401 Unauthorized", "Basic ********"]).await;
    let test = bench.runner.connectors().test(&bench.config.sources["api"], Default::default()).await.unwrap_err();
    assert!(!error.is_transient() && !format!("{error:?} {test:?}").contains("Zq9"), "{error}");

    bench.source("api", json!({"kind": "http", "url": "http://127.0.0.1/${NOT_SET_ANYWHERE}"}));
    bench.refuse(from(""), &["NOT_SET_ANYWHERE is not set"]).await;
}

#[tokio::test]
async fn a_reply_that_breaks_off_or_is_stopped_writes_nothing() {
    let (listener, address) = listen().await;
    let mut bench = Bench::new();
    bench.source("api", json!({"kind": "http", "url": format!("http://{address}")}));
    let half_a_reply = async || {
        let (mut socket, _) = listener.accept().await.unwrap();
        assert!(socket.read(&mut [0; 4096]).await.unwrap() > 0);
        socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 999\r\n\r\n{\"data\": [1]}").await.unwrap();
        socket
    };

    let running = bench.start(with(from(""), json!({"row_retries": 0})));
    drop(half_a_reply().await);
    assert!(running.task.await.unwrap().unwrap_err().is_transient());

    let running = bench.start(from(""));
    let mut socket = half_a_reply().await;
    running.stop().await;
    assert!(matches!(socket.read(&mut [0]).await, Ok(0) | Err(_)));
    assert!(bench.warehouse().tables().await.unwrap().is_empty());
}
