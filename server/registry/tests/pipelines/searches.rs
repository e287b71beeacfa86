//! Origins that ask with a body, and pages that end on a flag.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use axum::Json;
use serde_json::{Value, json};

use crate::far_end::{FarEnd, Seen};
use crate::support::{Bench, with};

fn origin(keys: Value) -> Value {
    json!({"from": with(json!({"source": "api", "path": "/search"}), keys), "params": {"word": "a \"b\""}, "retry_delay": "1ms"})
}

#[tokio::test]
async fn a_body_has_the_page_the_cursor_and_the_params_as_json() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.answer(|seen| match seen.json()["after"].as_str() {
        None => Json(json!({"results": [{"id": 1, "day": "2026-01-01"}], "paging": {"next": {"after": "x\"y"}}})),
        Some(_) => Json(json!({"results": [{"id": 2, "day": "2026-03-01"}]})),
    });
    let mut pipeline = origin(json!({
        "body": r#"{"after": {{ page }}, "since": {{ cursor }}, "q": "has {{ word }}"}"#, "rows": "/results", "cursor": "id",
        "paginate": {"kind": "token", "next": "/paging/next/after"},
    }));
    pipeline["to"] = json!({"source": "warehouse", "table": "t", "key": ["id"]});
    let host = bench.run(pipeline.clone()).await;
    let asked = api.arrived();
    assert!(asked.iter().all(|seen| seen.method == "POST" && seen.uri == "/search"));
    assert_eq!(asked[0].header("content-type"), "application/json");
    let body = |after: Value| json!({"after": after, "since": null, "q": "has a \"b\""});
    assert_eq!(Vec::from_iter(asked.iter().map(Seen::json)), [body(Value::Null), body("x\"y".into())]);

    bench.start_job(bench.spec(pipeline), host.next_run()).succeed().await;
    assert!(api.arrived()[0].json()["since"].is_number());
    assert_eq!(bench.sql("select id from t").await, ["1", "2"]);
}

#[tokio::test]
async fn the_last_row_leads_to_the_next_page_until_a_flag_says_that_there_is_none() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.answer(|seen| {
        let after = seen.number("starting_after");
        Json(
            json!({"data": Vec::from_iter((after + 1..=5).take(2).map(|id| json!({"id": id}))), "has_more": after < 3}),
        )
    });
    let pipeline = |more: Value| {
        let paginate = json!({"kind": "last_row", "next": "/id", "param": "starting_after"});
        origin(json!({"rows": "/data", "paginate": with(paginate, more)}))
    };
    for (more, asked) in [(json!({"more": "/has_more"}), vec![0, 2, 4]), (json!({}), vec![0, 2, 4, 5])] {
        bench.run(pipeline(more)).await;
        assert_eq!(Vec::from_iter(api.arrived().iter().map(|seen| seen.number("starting_after"))), asked);
        assert_eq!(bench.sql("select id from t").await, ["1", "2", "3", "4", "5"]);
    }
    bench.refuse(pipeline(json!({"next": "/key"})), &["/key, where the last row has nothing"]).await;
    bench.refuse(pipeline(json!({"more": "/data"})), &["not to true or false"]).await;
    api.answer(|_| r#"{"data": [], "has_more": true}"#);
    bench.refuse(pipeline(json!({"more": "/has_more"})), &["/has_more is true, but nothing leads"]).await;
    assert_eq!(bench.sql("select count(*) from t").await, ["5"]);
}

#[tokio::test]
async fn errors_of_graphql_fail_a_page_and_its_throttling_is_waited_for() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let paginate =
        json!({"kind": "token", "next": "/data/items/pageInfo/endCursor", "more": "/data/items/pageInfo/hasNextPage"});
    let keys = json!({"body": r#"{"query": "{ items { nodes { id } } }", "variables": {"after": {{ page }}}}"#, "rows": "/data/items/nodes"});
    let paged = origin(with(keys.clone(), json!({"paginate": paginate})));
    let page = |id: u64| json!({"data": {"items": {"nodes": [{"id": id}], "pageInfo": {"endCursor": format!("c{id}"), "hasNextPage": id == 1}}}});
    let was_throttled = AtomicBool::new(false);
    api.answer(move |seen| match seen.json()["variables"]["after"].as_str() {
        None => Json(page(1)),
        Some(_) if was_throttled.swap(true, SeqCst) => Json(page(2)),
        Some(_) => Json(json!({"errors": [{"message": "Throttled", "extensions": {"code": "THROTTLED"}}]})),
    });
    bench.run(paged.clone()).await;
    assert_eq!((bench.sql("select id from t").await.join(" "), api.arrived().len()), ("1 2".into(), 3));

    for cut in [json!({"data": {"items": null}}), json!({"data": null}), json!({})] {
        api.answer(move |seen| Json(if seen.json()["variables"]["after"].is_null() { page(1) } else { cut.clone() }));
        bench.refuse(paged.clone(), &["page 2", "does not read as the end"]).await;
    }
    api.answer(move |_| Json(with(page(3), json!({"errors": [{"message": "No access to email"}]}))));
    bench.refuse(paged, &["No access to email"]).await;
    bench.refuse(origin(keys), &["No access to email"]).await;
    assert_eq!(bench.sql("select id from t").await, ["1", "2"]);
}

#[tokio::test]
async fn a_preview_outlines_the_reply_and_suggests_its_rows_and_pages() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    for (around, suggested) in [
        (json!({"next": "/search?p=2"}), json!({"kind": "next_url", "next": "/next"})),
        (json!({"next_cursor": "abc"}), json!({"kind": "token", "next": "/next_cursor", "param": "cursor"})),
        (
            json!({"has_more": true}),
            json!({"kind": "last_row", "next": "/id", "param": "starting_after", "more": "/has_more"}),
        ),
        (json!({"offset": 0}), json!({"kind": "offset"})),
        (json!({}), Value::Null),
    ] {
        api.answer(move |_| Json(with(json!({"items": [{"id": 1}, {"id": 2}]}), around.clone())));
        let reply = bench.preview(origin(json!({})), 5).await.unwrap().reply.unwrap();
        assert_eq!((reply.rows.as_deref(), json!(reply.paginate)), (Some("/items"), suggested));
        assert!(reply.parts.iter().any(|part| part.pointer == "/items/0/id" && part.value == "1"));
    }
}
