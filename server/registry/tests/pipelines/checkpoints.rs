//! Checkpoints, and the idempotency keys that make a repeated row harmless.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

use axum::http::StatusCode;
use heddle_runner::RunSpec;
use serde_json::json;

use crate::far_end::{FarEnd, Seen, ids, sorted};
use crate::support::{Bench, Recorder, many_rows, until};

fn keys(requests: &[Seen]) -> Vec<String> {
    sorted(requests.iter().map(Seen::key))
}

#[tokio::test]
async fn after_a_crash_only_rows_past_the_checkpoint_are_sent_again_with_their_keys() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let rows = |third: &str| format!("id\n1\n2\n{third}\n4\n5\n2\n2\n8\n");
    let pipeline = json!({"from": bench.csv(rows("3")), "to": {"source": "api"}, "on_error": "continue"});
    let spec = RunSpec { threads: 3, ..bench.spec(pipeline) };
    api.answer(|seen| if matches!(seen.id(), 3 | 8) { StatusCode::BAD_REQUEST } else { StatusCode::OK });
    api.hold(|seen| seen.id() == 5);
    let running = bench.start_job(spec.clone(), Default::default());
    until(async || running.host.saved().position.is_some_and(|position| position.contains("\"number\":4"))).await;
    until(async || running.host.counts() == [8, 5, 2, 0]).await;
    let at_the_crash = running.host.saved();
    running.stop().await;
    api.release();
    let first = api.arrived();
    assert_eq!(BTreeSet::from_iter(keys(&first)).len(), 8, "equal rows need different keys");

    let (host, error) = bench.start_job(spec.clone(), Recorder::after(at_the_crash.clone())).fail().await;
    let again = api.arrived();
    assert_eq!(sorted(ids(&again)), [2, 2, 5, 8]);
    assert!(keys(&again).iter().all(|key| keys(&first).contains(key)));
    assert!(error.is_final() && error.to_string().starts_with("2 rows failed"), "{error}");
    assert_eq!((host.counts(), host.failed_numbers()), ([8, 6, 2, 0], vec![3, 8]));

    // In a file that has changed before the checkpoint, the rows that were delivered are known all the same.
    bench.csv(rows("9\n10"));
    let (host, _) = bench.start_job(spec.clone(), Recorder::after(at_the_crash)).fail().await;
    let (new, old): (Vec<_>, Vec<_>) = api.arrived().into_iter().partition(|seen| seen.id() > 8);
    assert!(new.len() == 2 && old.len() == 4 && keys(&old).iter().all(|key| keys(&first).contains(key)));
    assert_eq!((host.counts(), host.failed_numbers()), ([9, 8, 1, 0], vec![9]));

    bench.start_job(RunSpec { key_base: "another run".to_owned(), ..spec }, Default::default()).fail().await;
    assert!(keys(&api.arrived()).iter().all(|key| !keys(&first).contains(key)));
}

#[tokio::test]
async fn batches_are_the_same_after_a_resume_and_in_a_rerun() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let spec = bench.spec(json!({
        "from": bench.csv(many_rows(20)), "steps": [{"filter": "id is odd"}], "to": {"source": "api", "batch_size": 3},
    }));
    api.answer(|seen| if seen.json()[0]["id"] == 7 { StatusCode::BAD_REQUEST } else { StatusCode::OK });
    let (halted, error) = bench.start_job(spec.clone(), Default::default()).fail().await;
    assert!(!error.is_final() && error.to_string().starts_with("row 7 (in.csv, line 8): POST"), "{error}");
    assert_eq!(halted.failed_numbers(), [7, 9, 11]);
    let refused = api.arrived().pop().unwrap();

    api.answer(|_| ());
    bench.start_job(RunSpec { only_failed_rows: true, ..spec.clone() }, halted.for_failed_rows()).succeed().await;
    assert_eq!(keys(&api.arrived()), [refused.key()]);

    let host = bench.start_job(spec, halted).succeed().await;
    let resumed = api.arrived();
    assert_eq!((resumed.len(), resumed[0].key(), &resumed[0].body), (3, refused.key(), &refused.body));
    assert_eq!((host.counts(), host.failed()), ([20, 10, 0, 10], vec![]));
}

#[tokio::test]
async fn an_append_has_each_row_once_wherever_it_was_cut_short() {
    let bench = Bench::new();
    bench.sqlite("local.db", "create table t (id integer check (id <> 2), name text); create table log (id integer)");
    let spec = bench.spec(json!({
        "from": bench.csv(many_rows(4) + "5\n"), "on_error": "continue",
        "steps": [{"write": {"source": "local", "table": "log", "columns": ["id"]}}],
        "to": {"source": "local", "mode": "append"},
    }));
    let (host, _) = bench.start_job(spec.clone(), Default::default()).fail().await;
    // The commit follows the save of the row that the load rejected.
    let (host, error) = bench.start_job(spec, Recorder::after(host.saved())).fail().await;
    assert!(error.is_final());
    assert_eq!((host.counts(), host.failed_numbers()), ([5, 3, 2, 0], vec![2, 5]));
    assert_eq!(bench.sqlite("local.db", "select count(*), (select count(*) from log) from t"), ["3|4"]);
}

#[tokio::test]
async fn a_checkpoint_that_cannot_be_saved_fails_the_run_before_a_commit() {
    let bench = Bench::new();
    bench.sqlite("local.db", "create table t (id integer check (id <> 2), name text)");
    let host = Recorder::after(Default::default());
    host.refuses_saves.store(true, SeqCst);
    let pipeline = json!({"from": bench.csv(many_rows(3)), "on_error": "continue", "to": {"source": "local"}});
    let (_, error) = bench.start_job(bench.spec(pipeline), host).fail().await;
    assert!(!error.is_final() && error.to_string().contains("the disk is full"), "{error}");
    assert_eq!(bench.sqlite("local.db", "select count(*) from t"), ["0"]);
}
