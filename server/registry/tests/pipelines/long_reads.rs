//! Reads of many pages, which go on where they stopped, and whose rows need not wait for the last.

use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use crate::far_end::{FarEnd, Seen, ids, sorted};
use crate::support::{Bench, with};

fn pipeline(path: &str) -> Value {
    json!({"from": {"source": "api", "path": path, "paginate": {"kind": "offset"}}, "row_retries": 0})
}

/// Two rows on a page. Those from one offset on fail.
fn serve(api: &FarEnd, rows: RangeInclusive<u64>, fails_from: u64) {
    api.answer(move |seen| match seen.number("offset") {
        offset if offset >= fails_from => StatusCode::BAD_GATEWAY.into_response(),
        offset => {
            Json(Vec::from_iter(rows.clone().skip(offset as usize).take(2).map(|id| json!({"id": id})))).into_response()
        }
    });
}

fn offsets(api: &FarEnd) -> Vec<u64> {
    api.arrived().iter().map(|seen| seen.number("offset")).collect()
}

async fn stopped_short(bench: &Bench, api: &FarEnd) {
    serve(api, 1..=8, 6);
    bench.refuse(pipeline("/"), &["page 4", "502"]).await;
    assert_eq!(offsets(api), [0, 2, 4, 6]);
}

#[tokio::test]
async fn the_next_run_asks_again_for_the_last_page_alone_and_the_one_after_it_for_all() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    stopped_short(&bench, &api).await;
    assert_eq!(bench.sql("select name from sqlite_master where name = 't'").await, [""; 0]);
    bench.preview(pipeline("/"), 1).await.unwrap();
    assert_eq!(offsets(&api)[0], 0);

    serve(&api, 1..=8, u64::MAX);
    for asked in [vec![4, 6, 8], vec![0, 2, 4, 6, 8]] {
        let host = bench.run(pipeline("/")).await;
        assert_eq!((offsets(&api), host.counts()), (asked, [8, 8, 0, 0]));
        assert_eq!(bench.sql("select group_concat(id, '') from t").await, ["12345678"]);
    }
    assert_eq!(bench.path("data/.pages").read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn it_starts_over_if_rows_have_shifted_or_the_request_is_another() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    for (path, why, asked) in
        [("/", "page 3 has changed", vec![4, 0, 2, 4, 6, 7]), ("/?a=1", "the request has changed", vec![0, 2, 4, 6, 7])]
    {
        stopped_short(&bench, &api).await;
        serve(&api, 2..=8, u64::MAX);
        assert!(bench.run(pipeline(path)).await.has_warned(why));
        assert_eq!(offsets(&api), asked);
        assert_eq!(bench.sql("select group_concat(id, '') from t").await, ["2345678"]);
    }
}

#[tokio::test]
async fn it_starts_over_if_its_token_has_expired_and_not_while_the_api_is_down() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let paginate = json!({"kind": "token", "next": "/next", "param": "t"});
    let pipeline = json!({"from": {"source": "api", "rows": "/rows", "paginate": paginate}, "row_retries": 0});
    let serve = |first: u64, fails_from: u64| {
        api.answer(move |seen| match seen.number("t") {
            token if token >= fails_from => StatusCode::SERVICE_UNAVAILABLE.into_response(),
            token if token > 0 && token < first => (StatusCode::BAD_REQUEST, "expired").into_response(),
            token => {
                let token = token.max(first);
                Json(json!({"rows": [{"id": token - first}], "next": (token < first + 3).then_some(token + 1)}))
                    .into_response()
            }
        });
    };
    for fails_from in [13, 0] {
        serve(10, fails_from);
        bench.refuse(pipeline.clone(), &["503"]).await;
    }
    serve(20, u64::MAX);
    assert!(bench.run(pipeline).await.has_warned("page 3 is no longer there"));
    assert_eq!(
        Vec::from_iter(api.arrived().iter().map(|seen| seen.number("t"))),
        [0, 11, 12, 13, 12, 12, 0, 21, 22, 23]
    );
    assert_eq!(bench.sql("select group_concat(id, '') from t").await, ["0123"]);
}

/// A row of an early page may change while the read waits, and be older than a row of a later page.
#[tokio::test]
async fn a_cursor_does_not_pass_the_time_at_which_a_resumed_read_began() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let mut pipeline = pipeline("/?since={{ cursor | default('') }}");
    pipeline["from"]["cursor"] = json!("at");
    pipeline["to"] = json!({"source": "warehouse", "table": "t", "key": ["id"]});
    let page = |seen: &Seen| match seen.number("offset") {
        0 | 1 => Some(json!([{"id": seen.number("offset"), "at": "2020-01-01T00:00:00Z"}])),
        2 => None,
        _ => Some(json!([])),
    };
    api.answer(move |seen| page(seen).map(Json).ok_or(StatusCode::BAD_GATEWAY));
    bench.refuse(pipeline.clone(), &["page 3"]).await;
    let tomorrow = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24);
    api.answer(move |seen| Json(page(seen).unwrap_or(json!([{"id": 2, "at": format!("{tomorrow:.0}")}]))));
    let host = bench.run(pipeline.clone()).await;
    api.arrived();
    bench.start_job(bench.spec(pipeline), host.next_run()).succeed().await;
    let asked = url::Url::parse(&format!("http://api{}", api.arrived()[0].uri)).unwrap();
    let since: jiff::Timestamp = asked.query_pairs().next().unwrap().1.parse().unwrap();
    assert!(since <= jiff::Timestamp::now(), "{since}");
}

async fn push(bench: &mut Bench) -> (Arc<FarEnd>, Arc<FarEnd>, Value) {
    let (api, out) = (FarEnd::of(bench).await, FarEnd::start().await);
    bench.source("out", json!({"kind": "http", "url": out.url}));
    (api, out, with(pipeline("/"), json!({"to": {"source": "out"}})))
}

#[tokio::test]
async fn a_push_does_not_wait_for_the_last_page_whatever_columns_that_brings() {
    let mut bench = Bench::new();
    let (api, out, pipeline) = push(&mut bench).await;
    api.answer(|seen| match seen.number("offset") {
        0 => r#"[{"id": 1}, {"id": 2}]"#,
        2 => r#"[{"id": 3}]"#,
        3 => r#"[{"id": 4, "note": "new"}]"#,
        _ => "[]",
    });
    api.hold(|seen| seen.number("offset") == 3);
    let running = bench.start(pipeline);
    out.until_accepted(3).await;
    api.release();
    assert_eq!(running.succeed().await.counts(), [4, 4, 0, 0]);
    let sent = out.accepted();
    assert_eq!((ids(&sent), sent[3].json()), (vec![1, 2, 3, 4], json!({"id": 4, "note": "new"})));
}

#[tokio::test]
async fn a_push_whose_read_fails_sends_each_row_once() {
    let mut bench = Bench::new();
    let (api, out, pipeline) = push(&mut bench).await;
    serve(&api, 1..=8, 6);
    api.hold(|seen| seen.number("offset") == 6);
    let spec = bench.spec(pipeline);
    let running = bench.start_job(spec.clone(), Arc::default());
    out.until_accepted(6).await;
    api.release();
    let (host, _) = running.fail().await;
    serve(&api, 1..=8, u64::MAX);
    assert_eq!(bench.start_job(spec, host).succeed().await.counts(), [8, 8, 0, 0]);
    assert_eq!(sorted(ids(&out.accepted())), Vec::from_iter(1..=8));
}
