//! APIs that give their rows a page at a time.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::far_end::FarEnd;
use crate::support::Bench;

fn pipeline(paginate: Value) -> Value {
    let from = json!({"source": "api", "path": "/items?day={{ day }}", "rows": "/data", "paginate": paginate});
    json!({"from": from, "params": {"day": "a b"}, "retry_delay": "1ms"})
}

fn uris(api: &FarEnd) -> Vec<String> {
    api.arrived().into_iter().map(|seen| seen.uri.replace("/items?day=a%20b", "")).collect()
}

#[tokio::test]
async fn each_kind_of_paging_reads_all_pages() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.answer(|seen| {
        let link = |to: &str| [("link", format!(r#"</first>; rel="first", <{to}>; title="x"; rel="next""#))];
        match seen.uri.trim_start_matches("/items?day=a%20b") {
            "" | "&page=1" | "&skip=0" => {
                (link("/empty?a=1,2"), r#"{"data": [{"id": 1}, {"id": 2}], "url": "empty?a=1,2", "token": "a&b"}"#)
                    .into_response()
            }
            "/empty?a=1,2" | "&after=a%26b" => {
                (link("last"), r#"{"data": [], "url": "/last", "token": 9007199254740993}"#).into_response()
            }
            "/last" | "&after=9007199254740993" | "&page=2" | "&skip=2" => {
                r#"{"data": [{"id": 3}], "url": null}"#.into_response()
            }
            "&skip=3" => r#"{"data": null}"#.into_response(),
            _ => StatusCode::NOT_FOUND.into_response(),
        }
    });
    for (paginate, asked) in [
        (json!({"kind": "link"}), ["", "/empty?a=1,2", "/last"]),
        (json!({"kind": "next_url", "next": "/url"}), ["", "/empty?a=1,2", "/last"]),
        (json!({"kind": "token", "next": "/token", "param": "after"}), ["", "&after=a%26b", "&after=9007199254740993"]),
        (json!({"kind": "page"}), ["&page=1", "&page=2", "&page=3"]),
        (json!({"kind": "offset", "param": "skip"}), ["&skip=0", "&skip=2", "&skip=3"]),
    ] {
        bench.run(pipeline(paginate)).await;
        assert_eq!(
            (uris(&api), bench.sql("select id from t").await.join(" ")),
            (asked.map(String::from).to_vec(), "1 2 3".into())
        );
    }
}

#[tokio::test]
async fn paging_that_would_never_end_is_an_error_and_a_preview_needs_no_end() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.answer(|_| ([("link", "</same>; rel=next")], r#"{"data": [{"id": 1}], "next": "same"}"#));
    bench
        .refuse(pipeline(json!({"kind": "token", "next": "/next", "param": "t"})), &["page 2", "repeats the token"])
        .await;
    bench.refuse(pipeline(json!({"kind": "link"})), &["repeats the URL"]).await;
    bench.refuse(pipeline(json!({"kind": "page"})), &["seems to ignore `page`"]).await;

    api.answer(|seen| json!({"data": [{"uri": seen.uri}]}).to_string());
    assert!(bench.preview(pipeline(json!({"kind": "page"})), 3).await.unwrap().more);
}

#[tokio::test]
async fn a_page_is_retried_and_secrets_stay_with_their_server() {
    let (mut bench, api, elsewhere) = (Bench::new(), FarEnd::start().await, FarEnd::start().await);
    let auth = json!({"kind": "bearer", "token": "t0ken"});
    bench.source(
        "api",
        json!({"kind": "http", "url": format!("{}?key=k3y", api.url), "auth": auth, "headers": {"X-Key": "k3y"}}),
    );
    let (far, has_failed) = (elsewhere.url.clone(), AtomicBool::new(false));
    api.answer(move |seen| match seen.uri.as_str() {
        "/second?key=k3y" if !has_failed.swap(true, SeqCst) => StatusCode::BAD_GATEWAY.into_response(),
        "/second?key=k3y" => json!({"data": [{"id": 2}], "next": far}).to_string().into_response(),
        _ => r#"{"data": [{"id": 1}], "next": "/second"}"#.into_response(),
    });
    elsewhere.answer(|_| r#"{"data": [{"id": 3}]}"#);
    bench.run(pipeline(json!({"kind": "next_url", "next": "/next"}))).await;
    assert_eq!(bench.sql("select id from t").await, ["1", "2", "3"]);
    assert!(api.arrived().iter().all(|seen| seen.header("authorization") == "Bearer t0ken"));
    let far = format!("{:?}", elsewhere.arrived());
    assert!(!far.contains("t0ken") && !far.contains("k3y"), "{far}");
}
