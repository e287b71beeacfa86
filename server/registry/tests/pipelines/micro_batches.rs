//! The streaming flow: crashes, keys, threads, and destinations that are down.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use axum::http::StatusCode;
use heddle_runner::RunSpec;
use serde_json::{Value, json};

use crate::far_end::{FarEnd, Seen, ids, sorted};
use crate::support::{Bench, Recorder, until};

fn ship(to: Value) -> Value {
    json!({"from": {"source": "files", "tail": "in.jsonl"}, "to": to, "retry_delay": "5ms"})
}

fn rows(ids: std::ops::RangeInclusive<u64>) -> String {
    ids.map(|id| format!("{{\"id\": {id}}}\n")).collect()
}

/// Dies before and after each save, while the file grows, and goes on from the cursor alone. Every fifth line is bad.
async fn die_everywhere(bench: &Bench, to: Value) -> Vec<u64> {
    let (mut saved, mut last) = (Recorder::default().saved(), 0);
    for half_saves in (0..6).chain((0..6).rev()) {
        bench.append("in.jsonl", rows(last + 1..=last + 4) + "{\n");
        last += 5;
        let host = Recorder::after(crate::recorder::Saved { position: None, ..saved });
        *host.half_saves_left.lock().unwrap() = Some(half_saves);
        let running = bench.start_job(bench.spec(ship(to.clone())), host);
        let end = format!("in.jsonl:{}", bench.path("files/in.jsonl").metadata().unwrap().len());
        until(async || running.task.is_finished() || running.host.offsets() == end).await;
        running.stop.cancel();
        saved = running.fail().await.0.saved();
    }
    let running = bench.start_job(bench.spec(ship(to)), Recorder::after(saved));
    let end = format!("in.jsonl:{}", bench.path("files/in.jsonl").metadata().unwrap().len());
    until(async || running.host.offsets() == end).await;
    assert_eq!(running.stop().await.failed_numbers(), Vec::from_iter((5..=last).step_by(5)));
    (1..=last).filter(|id| id % 5 != 0).collect()
}

#[tokio::test]
async fn a_table_or_a_file_has_each_line_once_wherever_the_job_dies() {
    let texts = |ids: Vec<u64>| Vec::from_iter(ids.iter().map(u64::to_string));
    let bench = Bench::new();
    let all = die_everywhere(&bench, json!({"source": "local"})).await;
    assert_eq!(bench.sqlite("local.db", "select id from t"), texts(all));

    let bench = Bench::with_postgres().await;
    let all = die_everywhere(&bench, json!({"source": "pg"})).await;
    assert_eq!(bench.postgres("select id from t order by id").await, texts(all));

    let bench = Bench::new();
    let all = die_everywhere(&bench, json!({"source": "files", "file": "out.csv"})).await;
    let written = std::fs::read_to_string(bench.path("files/out.csv")).unwrap();
    assert_eq!(Vec::from_iter(written.lines().skip(1)), texts(all));
}

#[tokio::test]
async fn an_api_gets_a_repeated_line_with_the_same_key() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let all = die_everywhere(&bench, json!({"source": "api"})).await;
    let requests = api.accepted();
    assert!(requests.len() > all.len(), "no line was repeated");
    let distinct = BTreeSet::from_iter(requests.iter().map(|seen| (seen.id(), seen.key())));
    assert_eq!(Vec::from_iter(distinct.into_iter().map(|(id, _)| id)), all);
}

#[tokio::test]
async fn keys_come_from_the_collector_the_file_and_the_offset() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    bench.append("in.jsonl", rows(1..=1).repeat(3));
    let keys_on = async |collector: &str| {
        let spec = RunSpec { collector: Some(collector.to_owned()), ..bench.spec(ship(json!({"source": "api"}))) };
        let running = bench.start_job(spec, Default::default());
        running.until_rows(3, 0).await;
        running.stop().await;
        BTreeSet::from_iter(api.accepted().iter().map(Seen::key))
    };
    let first = keys_on("a").await;
    assert_eq!((first.len(), &keys_on("a").await), (3, &first));
    assert!(keys_on("b").await.is_disjoint(&first));
}

#[tokio::test]
async fn an_api_that_is_down_is_waited_for_and_a_row_that_it_refuses_is_kept() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    api.answer(|_| StatusCode::SERVICE_UNAVAILABLE);
    bench.append("in.jsonl", rows(1..=3));
    let spec = bench.spec(ship(json!({"source": "api"})));
    let running = bench.start_job(spec.clone(), Default::default());
    until(async || running.host.has_warned("the rows wait")).await;
    api.answer(|seen| if seen.id() == 2 { StatusCode::BAD_REQUEST } else { StatusCode::OK });
    running.until_rows(2, 1).await;
    let (host, refused) = (running.stop().await, api.arrived().into_iter().find(|seen| seen.id() == 2).unwrap());
    assert_eq!((ids(&api.accepted()), host.failed_numbers()), (vec![1, 3], vec![2]));

    api.answer(|_| ());
    bench.start_job(RunSpec { only_failed_rows: true, ..spec }, host.for_failed_rows()).succeed().await;
    assert_eq!(Vec::from_iter(api.accepted().iter().map(Seen::key)), [refused.key()]);
}

#[tokio::test]
async fn a_database_that_is_down_is_waited_for_without_a_thread() {
    let mut bench = Bench::with_postgres().await;
    let mut url: url::Url = bench.config.sources["pg"].url().unwrap().parse().unwrap();
    let database = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap());
    let door = tokio::net::TcpSocket::new_v4().unwrap();
    door.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    url.set_port(Some(door.local_addr().unwrap().port())).unwrap();
    bench.source("far", json!({"kind": "postgres", "url": url.as_str()}));
    bench.append("in.jsonl", rows(1..=3));
    let running = bench.start(ship(json!({"source": "far"})));
    until(async || running.host.has_warned("the rows wait") && running.host.permits.held.load(SeqCst) == 0).await;

    let door = door.listen(16).unwrap();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = door.accept().await {
            let mut far = tokio::net::TcpStream::connect(&database).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
    running.until_rows(3, 0).await;
    running.stop().await;
    assert_eq!(bench.postgres("select id from t").await, ["1", "2", "3"]);
}

#[tokio::test]
async fn threads_are_held_only_while_there_are_rows_to_send() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let host = Arc::new(Recorder::default());
    let running = bench.start_job(RunSpec { threads: 3, ..bench.spec(ship(json!({"source": "api"}))) }, host.clone());
    until(async || host.saved().cursor.is_some()).await;
    assert_eq!(host.permits.held.load(SeqCst), 0);

    api.hold(|_| true);
    bench.append("in.jsonl", rows(1..=9));
    api.until_open(3).await;
    assert_eq!(host.permits.held.load(SeqCst), 3);
    api.release();
    running.until_rows(9, 0).await;
    assert_eq!((host.permits.held.load(SeqCst), api.peak.load(SeqCst)), (0, 3));
    assert_eq!(sorted(ids(&api.accepted())), Vec::from_iter(1..=9));
    running.stop().await;
}

#[tokio::test]
async fn a_permit_that_comes_preempted_still_serves_a_micro_batch() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    for to in ["api", "local"] {
        let host = Arc::new(Recorder::default());
        host.permits.comes_preempted.store(true, SeqCst);
        bench.file("in.jsonl", rows(1..=5));
        let running = bench.start_job(bench.spec(ship(json!({"source": to}))), host);
        running.until_rows(5, 0).await;
        assert_eq!(running.stop().await.permits.held.load(SeqCst), 0);
    }
    assert_eq!(ids(&api.accepted()), [1, 2, 3, 4, 5]);
}

#[tokio::test]
async fn a_stray_key_or_a_missing_one_fails_only_its_own_row() {
    let bench = Bench::new();
    bench.sqlite("local.db", "create table t (id integer, name text)");
    bench.append("in.jsonl", "{\"id\": 1, \"stray\": 1}\n{\"id\": 2, \"name\": \"b\"}\n");
    let running = bench.start(ship(json!({"source": "local", "key": ["id"]})));
    running.until_rows(1, 1).await;
    bench.append("in.jsonl", "{\"name\": \"no key\"}\n");
    running.until_rows(1, 2).await;
    bench.append("in.jsonl", "{\"id\": 2, \"name\": \"c\"}\n");
    running.until_rows(2, 2).await;
    assert_eq!(running.stop().await.failed_numbers(), [1, 3]);
    assert_eq!(bench.sqlite("local.db", "select * from t"), ["2|c"]);
}

#[tokio::test]
async fn a_micro_batch_takes_the_place_of_the_receipt_from_a_thousand_before() {
    let bench = Bench::new();
    let pipeline = json!({"from": bench.csv("id\n1\n"), "to": {"source": "local", "mode": "append"}});
    for round in [7, 8, 1_007] {
        bench.run_spec(RunSpec { load_id: format!("s/round-{round}"), ..bench.spec(pipeline.clone()) }).await.unwrap();
    }
    assert_eq!(bench.sqlite("local.db", "select id from _heddle_loads order by id"), ["s/round-1007", "s/round-8"]);
}
