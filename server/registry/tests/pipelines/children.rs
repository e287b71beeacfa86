//! The steps `each`, `explode` and `flatten`, and what a `write` step is told of each row.

use std::sync::atomic::Ordering::SeqCst;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use heddle_runner::RunSpec;
use serde_json::{Value, json};

use crate::far_end::{FarEnd, Seen, sorted};
use crate::support::{Bench, many_rows, with};

/// Customer N has N - 1 invoices, one on each page, with two lines each.
fn invoices(seen: &Seen) -> Response {
    let (customer, page) = (seen.number("customer"), seen.number("p") + 1);
    let lines = json!([{"sku": "a", "size": {"cm": page}}, {"sku": "b", "note": "x"}]);
    let data = Vec::from_iter((page < customer).then(|| json!({"no": customer * 10 + page, "lines": lines})));
    let link = (page + 1 < customer).then(|| [("link", format!("<?customer={customer}&p={page}>; rel=next"))]);
    (link, Json(json!({"data": data}))).into_response()
}

fn each() -> Value {
    json!({"each": {"source": "api", "path": "/?customer={{ id }}", "rows": "/data", "paginate": {"kind": "link"}, "into": "invoice"}})
}

fn lines(bench: &Bench, customers: usize, to: Value) -> Value {
    let set = json!({"set": {"no": "invoice.no", "line": "invoice.lines"}});
    let steps = json!([each(), set, {"explode": "line"}, {"flatten": "line"}]);
    json!({"from": bench.csv(many_rows(customers)), "steps": steps, "to": to, "on_error": "continue", "row_retries": 0})
}

async fn run_failed_rows(bench: &Bench, spec: RunSpec, host: &crate::support::Recorder) -> [u64; 4] {
    let spec = RunSpec { only_failed_rows: true, load_id: format!("{} again", spec.load_id), ..spec };
    bench.start_job(spec, host.for_failed_rows()).succeed().await.counts()
}

#[tokio::test]
async fn children_come_on_row_threads_and_land_in_order_as_columns() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.answer(invoices);
    api.hold(|_| true);
    let pipeline = lines(&bench, 3, json!({"source": "warehouse", "table": "t"}));
    let running = bench.start_job(RunSpec { threads: 2, ..bench.spec(pipeline) }, Default::default());
    api.until_open(2).await;
    api.release();
    let host = running.succeed().await;
    assert_eq!(
        bench.sql("select id, no, line_sku, line_size_cm, line_note from t").await,
        ["2|21|a|1|NULL", "2|21|b|NULL|x", "3|31|a|1|NULL", "3|31|b|NULL|x", "3|32|a|2|NULL", "3|32|b|NULL|x"]
    );
    let asked = host.requests.lock().unwrap().iter().filter(|source| *source == "api").count();
    assert_eq!((host.counts(), api.peak.load(SeqCst), asked), ([7, 6, 0, 1], 2, 4));
}

#[tokio::test]
async fn a_page_or_a_child_that_fails_keeps_all_of_its_parent_from_a_table() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.answer(
        |seen| if seen.uri == "/?customer=3&p=1" { StatusCode::BAD_GATEWAY.into_response() } else { invoices(seen) },
    );
    let table = "create table t (no integer, line_sku text)";
    bench.sqlite("local.db", &table.replace(')', ", check (no <> 42 or line_sku = 'a'))"));
    let to = json!({"source": "local", "table": "t", "mode": "append", "columns": ["no", "line_sku"]});
    let spec = bench.spec(lines(&bench, 4, to));
    let (host, _) = bench.start_job(spec.clone(), Default::default()).end().await;
    assert_eq!((host.failed_numbers(), host.counts()), (vec![3, 4], [5, 2, 2, 1]));
    assert!(host.failed()[0].error.contains("page 2"), "{:?}", host.failed());
    assert_eq!(bench.sqlite("local.db", "select no from t"), ["21", "21"]);

    api.answer(invoices);
    bench.sqlite("local.db", &format!("alter table t rename to old; {table}; insert into t select * from old"));
    assert_eq!(run_failed_rows(&bench, spec, &host).await, [10, 10, 0, 0]);
    assert_eq!(bench.sqlite("local.db", "select count(*), count(distinct no || line_sku) from t"), ["12|12"]);
}

#[tokio::test]
async fn an_api_gets_no_child_twice_under_two_keys() {
    let (mut bench, out) = (Bench::new(), FarEnd::start().await);
    FarEnd::of(&mut bench).await.answer(invoices);
    bench.source("out", json!({"kind": "http", "url": out.url}));
    out.answer(
        |seen| if seen.json() == json!({"no": 32, "line_sku": "a"}) { StatusCode::CONFLICT } else { StatusCode::OK },
    );
    let spec = bench.spec(lines(&bench, 4, json!({"source": "out", "columns": ["no", "line_sku"]})));
    let (host, _) = bench.start_job(RunSpec { threads: 3, ..spec.clone() }, Default::default()).end().await;
    assert_eq!(host.failed_numbers(), [3]);
    out.answer(|_| ());
    run_failed_rows(&bench, spec, &host).await;
    let mut taken = sorted(out.accepted().iter().map(|seen| (seen.body.clone(), seen.key())));
    taken.dedup();
    let mut keys = sorted(taken.iter().map(|(_, key)| key));
    keys.dedup();
    assert_eq!((taken.len(), keys.len()), (12, 12), "{taken:?}");
}

#[tokio::test]
async fn children_without_end_and_what_is_not_nested_fail_their_row() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let pipeline = json!({"from": bench.csv(many_rows(1)), "steps": [each()]});
    api.answer(|_| ([("link", "</same>; rel=next")], r#"{"data": [{"no": 1}]}"#));
    bench.refuse(pipeline.clone(), &["row 1", "paging would never end"]).await;
    let large = format!(r#"{{"data": [{{"text": "{}"}}]}}"#, "x".repeat(8 << 20));
    api.answer(move |seen| ([("link", format!("</?p={}>; rel=next", seen.number("p") + 1))], large.clone()));
    bench.refuse(pipeline.clone(), &["the limit of 256 MiB"]).await;
    api.answer(|_| r#"{"items": [{"no": 1}]}"#);
    bench.refuse(pipeline, &["`rows` leads to nothing"]).await;

    let from = bench.file("in.jsonl", r#"{"a": {"b": 1}, "a_b": 2, "list": [1]}"#);
    for (step, problem) in [
        (json!({"explode": "a"}), "is not a list"),
        (json!({"flatten": "list"}), "is not an object"),
        (json!({"flatten": "a"}), "two values would be the column `a_b`"),
        (json!({"explode": "lists"}), "`lists`"),
    ] {
        bench.refuse(json!({"from": from, "steps": [step]}), &[problem]).await;
    }
}

#[tokio::test]
async fn a_write_step_sends_batches_and_gives_each_row_its_item() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let item = |row: &Value| json!({"id": row["id"], "key": format!("k{}", row["id"]), "refused": row["id"] == 4});
    let items = move |seen: &Seen| Vec::from_iter(seen.json().as_array().unwrap().iter().map(item));
    api.answer(move |seen| Json(Vec::from_iter(items(seen).into_iter().rev().filter(|item| item["id"] != 2))));
    let pipeline = |results: Value| {
        let write = json!({"source": "api", "batch_size": 3, "into": "answer", "results": with(json!({"failed": "refused"}), results)});
        let steps = json!([{"filter": "id != 6"}, {"write": write}, {"set": {"key": "answer.key"}}]);
        json!({"from": bench.csv(many_rows(8)), "steps": steps, "on_error": "continue"})
    };
    let (host, _) = bench.start(pipeline(json!({"match": "id"}))).end().await;
    assert_eq!(bench.sql("select id, key from t").await, ["1|k1", "3|k3", "5|k5", "7|k7", "8|k8"]);
    assert_eq!((host.failed_numbers(), host.counts(), api.arrived().len()), (vec![2, 4], [8, 5, 2, 1], 3));

    // By position, no item can be told to be any row's.
    for extra in [None, Some(json!({"refused": false}))] {
        api.answer(move |seen| {
            Json(Vec::from_iter(
                items(seen).into_iter().skip(1).chain([extra.clone(), extra.clone()].into_iter().flatten()),
            ))
        });
        let (host, _) = bench.start(pipeline(json!({}))).end().await;
        assert_eq!(host.counts(), [8, 0, 7, 1]);
        assert!(host.failed()[0].error.contains("items for 3 rows"), "{:?}", host.failed());
    }
}
