//! Row threads, as the far end sees them.

use std::sync::atomic::Ordering::SeqCst;

use heddle_runner::RunSpec;
use serde_json::{Value, json};

use crate::far_end::{FarEnd, ids, sorted};
use crate::support::{Bench, Running, many_rows, until, with};

fn start(bench: &Bench, csv: String, threads: u32, more: Value) -> Running {
    let pipeline = with(json!({"from": bench.csv(csv), "to": {"source": "api"}}), more);
    bench.start_job(RunSpec { threads, ..bench.spec(pipeline) }, Default::default())
}

fn keyed_rows(count: u64, key: impl Fn(u64) -> u64) -> String {
    (1..=count).fold("id,key\n".to_owned(), |csv, id| csv + &format!("{id},{}\n", key(id)))
}

#[tokio::test]
async fn rows_start_in_order_finish_in_any_and_never_exceed_the_count() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.hold(|_| true);
    let running = start(&bench, many_rows(200), 8, json!({}));
    api.until_open(8).await;
    assert_eq!(sorted(ids(&api.arrived())), [1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!(running.host.progress.lock().unwrap().busy_threads, 8);

    api.hold(|seen| seen.id() == 1);
    api.until_accepted(199).await;
    // With no row left for them, the borrowed threads go back while the run is still under way.
    until(async || running.host.permits.held.load(SeqCst) <= 1).await;
    api.release();
    let host = running.succeed().await;
    assert_eq!((ids(&api.accepted()).pop(), api.peak.load(SeqCst)), (Some(1), 8));
    let progress = *host.progress.lock().unwrap();
    assert_eq!((progress.rows_written, progress.rows_done, progress.rows_expected), (200, 200, Some(200)));
    assert_eq!((progress.busy_threads, host.permits.held.load(SeqCst)), (0, 0));
}

#[tokio::test]
async fn preempted_threads_go_back_between_rows_and_are_asked_for_again() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.hold(|_| true);
    let running = start(&bench, many_rows(50), 4, json!({}));
    api.until_open(4).await;
    running.host.permits.is_preempting.send_replace(true);
    api.hold(|seen| seen.id() > 20);
    api.until_accepted(20).await;
    until(async || running.host.permits.held.load(SeqCst) == 0).await;
    api.until_open(1).await;
    running.host.permits.is_preempting.send_replace(false);
    api.until_open(4).await;
    api.release();
    assert_eq!(running.succeed().await.counts(), [50, 50, 0, 0]);
}

#[tokio::test]
async fn an_ordered_pipeline_sends_one_row_at_a_time() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    start(&bench, many_rows(50), 8, json!({"ordered": true})).succeed().await;
    assert_eq!((ids(&api.accepted()), api.peak.load(SeqCst)), ((1..=50).collect(), 1));
}

#[tokio::test]
async fn a_slow_key_keeps_its_order_and_holds_up_no_other() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    // The first 300 rows all have the slow key.
    let key = |id| if id <= 300 { 0 } else { id % 7 };
    api.hold(|seen| seen.id() == 1);
    let running = start(&bench, keyed_rows(650, key), 4, json!({"partition_by": ["key"]}));
    api.until_accepted(300).await;
    api.release();
    running.succeed().await;
    let order = ids(&api.accepted());
    assert!(order[..300].iter().all(|id| key(*id) != 0) && order.len() == 650);
    assert!((0..7).all(|own| order.iter().filter(|id| key(**id) == own).is_sorted()));

    let (_, error) = start(&bench, keyed_rows(1, key), 4, json!({"partition_by": ["kye"]})).fail().await;
    assert!(error.to_string().contains("`partition_by` names the column `kye`"), "{error}");
}

#[tokio::test]
async fn a_batch_waits_for_earlier_batches_with_any_of_its_keys() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.hold(|seen| seen.json()[0]["id"] == 1);
    let more = json!({"partition_by": ["key"], "to": {"source": "api", "batch_size": 2}});
    let running = start(&bench, "id,key\n1,a\n2,b\n3,c\n4,a\n5,d\n6,d\n7,c\n".to_owned(), 4, more);
    api.until_accepted(1).await;
    api.release();
    running.succeed().await;
    let firsts: Vec<Value> = api.accepted().iter().map(|seen| seen.json()[0]["id"].clone()).collect();
    assert_eq!(firsts, [5, 1, 3, 7]);
}

#[tokio::test]
async fn the_last_row_of_a_key_wins_in_a_table_whichever_finishes_last() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.answer(|_| r#"{"key": "same"}"#);
    api.hold(|seen| seen.uri == "/1");
    let steps =
        json!([{"lookup": {"source": "api", "path": "/{{ id }}", "into": "found"}}, {"set": {"key": "found.key"}}]);
    let running = start(&bench, many_rows(20), 4, json!({"steps": steps, "to": {"mode": "upsert", "key": ["key"]}}));
    api.until_accepted(19).await;
    api.release();
    running.succeed().await;
    assert_eq!(bench.sql("select id, key from t").await, ["20|same"]);
}

#[tokio::test]
async fn a_stop_ends_the_requests_and_fails_no_row() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.hold(|_| true);
    let running = start(&bench, many_rows(50_000), 4, json!({"on_error": "continue"}));
    api.until_open(4).await;
    let host = running.host.clone();
    running.stop().await;
    api.until_open(0).await;
    assert_eq!((host.counts(), host.failed(), host.permits.held.load(SeqCst)), ([50_000, 0, 0, 0], vec![], 0));
}
