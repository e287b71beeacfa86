//! Transient failures, and services that ask for a pause.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use heddle_runner::RunSpec;
use serde_json::{Value, json};

use crate::far_end::{FarEnd, ids, sorted};
use crate::support::{Bench, many_rows, until, with};

fn pipeline(bench: &Bench, rows: usize) -> Value {
    json!({"from": bench.csv(many_rows(rows)), "to": {"source": "api"}, "retry_delay": "1ms", "row_retries": 2})
}

#[tokio::test]
async fn only_a_transient_failure_is_retried_and_with_the_same_key() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    for (status, retry_after, attempts) in [
        (500, "9", 3),
        (429, "0", 3),
        (429, "abc", 3),
        (503, "Sun, 06 Nov 1994 08:49:37 GMT", 3),
        (429, "0.001", 21),
        (400, "9", 1),
    ] {
        api.answer(move |_| (StatusCode::from_u16(status).unwrap(), [("retry-after", retry_after)]));
        let (host, _) = bench.start(pipeline(&bench, 1)).fail().await;
        let arrived = api.arrived();
        assert!(arrived.iter().all(|seen| seen.key() == arrived[0].key()));
        assert_eq!((arrived.len(), host.requests.lock().unwrap().len()), (attempts, attempts + 1), "{retry_after}");
        assert_eq!(host.pauses.lock().unwrap().is_empty(), retry_after != "0.001");
    }
}

#[tokio::test]
async fn every_row_arrives_at_a_service_that_refuses_most_requests() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let count = AtomicU64::new(0);
    api.answer(move |_| match count.fetch_add(1, SeqCst) % 4 {
        0 => ().into_response(),
        _ => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "0.001")]).into_response(),
    });
    bench.run_spec(RunSpec { threads: 8, ..bench.spec(pipeline(&bench, 200)) }).await.unwrap();
    assert_eq!(sorted(ids(&api.accepted())), (1..=200).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_long_pause_is_capped_and_can_be_stopped() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.answer(|_| (StatusCode::SERVICE_UNAVAILABLE, [("retry-after", "999999")]));
    for pipeline in [pipeline(&bench, 1), json!({"from": {"source": "api"}})] {
        let running = bench.start(pipeline);
        until(async || *running.host.pauses.lock().unwrap() == [Duration::from_secs(900)]).await;
        running.stop().await;
        assert_eq!(api.arrived().len(), 1);
    }
}

#[tokio::test]
async fn a_403_that_names_a_rate_limit_pauses_the_source() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.answer(|_| (StatusCode::FORBIDDEN, "You have exceeded a secondary rate limit"));
    let running = bench.start(json!({"from": {"source": "api"}}));
    until(async || *running.host.pauses.lock().unwrap() == [Duration::from_secs(60)]).await;
    running.stop().await;
    assert_eq!(api.arrived().len(), 1);
}

#[tokio::test]
async fn a_write_follows_only_a_redirect_that_keeps_it_a_write_to_the_same_server() {
    let mut bench = Bench::new();
    let (api, elsewhere) = (FarEnd::of(&mut bench).await, FarEnd::start().await);
    let far = elsewhere.url.clone();
    api.answer(move |seen| match seen.uri.as_str() {
        "/moved" => Redirect::permanent("/here").into_response(),
        "/login" => Redirect::to("/here").into_response(),
        "/far" => Redirect::temporary(&far).into_response(),
        _ => ().into_response(),
    });
    let to = |path| with(pipeline(&bench, 1), json!({"to": {"source": "api", "path": path}}));
    bench.run(to("/moved")).await;
    bench.refuse(to("/login"), &["303 See Other"]).await;
    bench.refuse(to("/far"), &["307 Temporary Redirect"]).await;
    assert_eq!((ids(&api.accepted()), elsewhere.arrived().len()), (vec![1], 0));
}
