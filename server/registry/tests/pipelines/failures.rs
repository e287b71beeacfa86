//! Rows that fail: how they are kept, what becomes of the others, and running them again.

use axum::http::StatusCode;
use heddle_runner::RunSpec;
use serde_json::json;

use crate::databases::{Bench, on_all};
use crate::far_end::{FarEnd, Seen, ids, sorted};
use crate::support::{many_rows, with};

on_all!(
    rows_fail_at_each_stage_and_are_added_once_they_are_mended,
    a_replace_leaves_the_old_rows_unless_it_has_new_ones
);

async fn rows_fail_at_each_stage_and_are_added_once_they_are_mended(bench: Bench) {
    let csv = "id,born,parts\n1,2026-01-31,2\n2,03/04/2026,2\n3,2026-01-31\n4,2026-01-31,0\n5,2026-01-31,-1\n6,,5\n";
    let from = with(bench.csv(csv), json!({"types": {"born": "date"}}));
    let steps = |share| json!([{"filter": "parts >= 0"}, {"set": {"parts": share}}]);
    let pipeline = json!({"from": from, "steps": steps("10 // parts"), "on_error": "continue"});
    let (host, error) = bench.start(pipeline.clone()).fail().await;
    assert!(error.is_final() && error.to_string().starts_with("3 rows failed"), "{error}");
    assert_eq!(bench.sql("select id, parts from t order by id").await, ["1|5", "6|2"]);
    assert_eq!(host.counts(), [6, 2, 3, 1]);
    let shown: Vec<String> = (host.failed().into_iter())
        .map(|row| {
            format!(
                "{} {:?} {}",
                row.number,
                row.column,
                row.values.into_iter().flatten().collect::<Vec<_>>().join(",")
            )
        })
        .collect();
    assert_eq!(shown, ["2 Some(\"born\") 2,03/04/2026,2", "3 None 3,2026-01-31", "4 Some(\"parts\") 4,2026-01-31,0"]);
    assert!(host.failed()[1].error.starts_with("in.csv: line 4: 2 values"));

    let mended = with(pipeline, json!({"from": with(from, json!({"date_order": "dmy"})), "steps": steps("parts + 0")}));
    bench.csv("");
    let (again, _) =
        bench.start_job(RunSpec { only_failed_rows: true, ..bench.spec(mended) }, host.for_failed_rows()).fail().await;
    assert_eq!((again.counts(), again.failed_numbers()), ([3, 2, 1, 0], vec![3]));
    let rows = bench.sql("select * from t order by id").await;
    assert_eq!(rows, ["1|2026-01-31|5", "2|2026-04-03|2", "4|2026-01-31|0", "6|NULL|2"]);
}

async fn a_replace_leaves_the_old_rows_unless_it_has_new_ones(bench: Bench) {
    let pipeline = |csv, on_error| {
        let from = with(bench.csv(csv), json!({"types": {"id": "integer"}}));
        json!({"from": from, "steps": [{"filter": "1 / parts"}], "on_error": on_error})
    };
    bench.run(pipeline("id,parts\n1,1\n", "halt")).await;
    for (csv, on_error, kept, is_final) in [
        ("id,parts\n2,1\n3,0\n4,0\n", "halt", vec![2], false),
        ("id,parts\n2,1\nx,1\n", "halt", vec![2], false),
        ("id,parts\n2,1\n3,1\n4\n", "halt", vec![3], false),
        ("id,parts\n2,0\n", "continue", vec![1], true),
        ("id,parts\n2,0\nx,1\n", "continue", vec![1, 2], true),
    ] {
        let (host, error) = bench.start(pipeline(csv, on_error)).fail().await;
        assert_eq!((host.counts()[1..3].to_vec(), error.is_final()), (vec![0, kept.len() as u64], is_final), "{error}");
        assert_eq!((host.failed_numbers(), bench.sql("select id from t").await), (kept, vec!["1".to_owned()]));
    }
}

#[tokio::test]
async fn a_halt_hands_out_no_more_rows_and_lets_those_in_flight_end() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.answer(|seen| if seen.id() == 2 { (StatusCode::UNPROCESSABLE_ENTITY, "no") } else { (StatusCode::OK, "") });
    api.hold(|_| true);
    let spec =
        RunSpec { threads: 4, ..bench.spec(json!({"from": bench.csv(many_rows(100)), "to": {"source": "api"}})) };
    let running = bench.start_job(spec, Default::default());
    api.until_open(4).await;
    api.hold(|seen| seen.id() != 2);
    crate::support::until(async || running.host.counts()[2] == 1).await;
    api.release();
    let (host, error) = running.fail().await;
    assert!(!error.is_final() && error.to_string().ends_with("422 Unprocessable Entity: no"), "{error}");
    assert_eq!(
        (sorted(ids(&api.arrived())), host.counts(), host.failed_numbers()),
        (vec![1, 2, 3, 4], [100, 3, 1, 0], vec![2])
    );
}

#[tokio::test]
async fn failed_rows_run_again_with_their_bodies_and_keys() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let csv = "id,zip,note\n1,00501,a\n2,12345,\"\"\n2,12345,\"\"\n2,12345,\n2,12345,\0\n";
    let spec = bench.spec(json!({"from": bench.csv(csv), "to": {"source": "api"}, "on_error": "continue"}));
    api.answer(|seen| if seen.id() == 2 { StatusCode::BAD_REQUEST } else { StatusCode::OK });
    let (host, _) = bench.start_job(spec.clone(), Default::default()).fail().await;
    let sent = |requests: &[Seen]| requests.iter().map(|seen| (seen.key(), seen.body.clone())).collect::<Vec<_>>();
    let first = sent(&api.arrived()[1..]);
    assert!(
        first[0].1 == r#"{"id":2,"zip":"12345","note":""}"# && first[0].1 == first[1].1 && first[0].0 != first[1].0
    );

    let again = RunSpec { only_failed_rows: true, ..spec };
    let (host, _) = bench.start_job(again.clone(), host.for_failed_rows()).fail().await;
    assert_eq!((sent(&api.arrived()), host.failed_numbers()), (first.clone(), vec![2, 3, 4, 5]));
    api.answer(|_| ());
    let host = bench.start_job(again.clone(), host.for_failed_rows()).succeed().await;
    assert_eq!(sent(&api.arrived()), first);
    assert_eq!(bench.start_job(again, host.for_failed_rows()).succeed().await.counts(), [0; 4]);
}

#[tokio::test]
async fn a_line_that_is_no_json_is_kept_and_the_next_is_read() {
    let bench = Bench::new();
    let deep = format!("{{\"id\": 4, \"deep\": {}{}}}", "[".repeat(200), "]".repeat(200));
    let from = bench.file(
        "in.jsonl",
        format!("{{\"id\": 1}}\n{{\"id\": \n{{\"id\": 3, \"text\": \"\\ud800\"}}\n{deep}\n{{\"id\": 5}}\n"),
    );
    let (host, _) = bench.start(json!({"from": from, "on_error": "continue"})).fail().await;
    assert_eq!(
        (bench.sql("select id from t").await.join(" "), host.failed_numbers()),
        ("1 5".to_owned(), vec![2, 3, 4])
    );
    let (host, _) = bench.start(json!({"from": from})).fail().await;
    assert_eq!(host.failed()[0].values, [Some("{\"id\": ".to_owned())]);
    bench.file("in.jsonl", "{\"id\": 3, \"text\": \"\\ud800\"}\n");
    assert_eq!(bench.start(json!({"from": from})).fail().await.0.failed_numbers(), [1]);
}

#[tokio::test]
async fn many_failed_rows_are_saved_on_the_way() {
    let mut bench = Bench::new();
    FarEnd::of(&mut bench).await;
    for to in [json!({}), json!({"source": "api"})] {
        let pipeline = json!({"from": bench.csv(many_rows(12_000)), "steps": [{"filter": "1 / 0 + id"}], "to": to});
        let (host, _) = bench.start(with(pipeline, json!({"on_error": "continue"}))).fail().await;
        assert!(host.history.lock().unwrap()[0].failed.len() < 12_000);
        assert_eq!((host.failed_numbers().len(), host.counts()), (12_000, [12_000, 0, 12_000, 0]));
    }
}
