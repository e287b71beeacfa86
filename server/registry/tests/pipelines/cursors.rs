//! Cursors: each row is copied once, however the rows come and wherever a run is cut short.

use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use heddle_runner::{Cursor, RunSpec};
use serde_json::{Value, json};

use crate::databases::{Bench, on_all};
use crate::far_end::{FarEnd, ids, sorted};
use crate::recorder::{Recorder, Saved};
use crate::support::{until, with};

on_all!(
    late_rows_are_copied_and_none_is_doubled,
    a_query_may_bind_the_cursor_itself,
    a_value_that_a_user_set_is_taken_or_refused
);

/// Adds rows, each an ID and its seconds, to the warehouse's table `events`.
async fn add(bench: &Bench, rows: &[(u64, &str)]) {
    let csv = rows
        .iter()
        .fold("id,at\n".to_owned(), |csv, (id, seconds)| csv + &format!("{id},2026-03-01T02:00:{seconds}Z\n"));
    bench.run(json!({"from": bench.csv(csv), "to": {"table": "events", "mode": "append"}})).await;
}

fn copy(from: Value) -> Value {
    json!({"from": with(json!({"source": "warehouse", "cursor": "at"}), from), "to": {"source": "local"}})
}

async fn run(bench: &Bench, pipeline: &Value, last: &Recorder) -> Arc<Recorder> {
    bench.start_job(bench.spec(pipeline.clone()), last.next_run()).succeed().await
}

fn copied(bench: &Bench) -> String {
    bench.sqlite("local.db", "select id from t order by id").join(" ")
}

fn typed(column: &str, value: &str) -> Arc<Recorder> {
    let cursor = Cursor { column: column.to_owned(), value: value.to_owned(), details: None };
    Recorder::after(Saved { cursor: Some(cursor), ..Saved::default() })
}

async fn late_rows_are_copied_and_none_is_doubled(bench: Bench) {
    let pipeline = copy(json!({"table": "events"}));
    add(&bench, &[(2, "30.000002"), (1, "30.000001"), (2, "30.000002")]).await;
    let host = run(&bench, &pipeline, &Recorder::default()).await;
    assert!(host.saved().cursor.unwrap().value.contains("02:00:30.000002"));
    let host = run(&bench, &pipeline, &host).await;
    assert_eq!((host.counts(), copied(&bench)), ([0; 4], "1 2 2".to_owned()));

    add(&bench, &[(3, "30.000002"), (2, "30.000002"), (4, "30.000003"), (0, "30.000001")]).await;
    let host = run(&bench, &pipeline, &host).await;
    assert_eq!((host.counts(), copied(&bench)), ([4, 4, 0, 0], "0 1 2 2 2 3 4".to_owned()));

    // A look-back says how far, in the place of the defaults.
    let pipeline = copy(json!({"query": "select * from events -- all\n;", "look_back": "5s"}));
    add(&bench, &[(5, "33")]).await;
    let host = run(&bench, &pipeline, &host).await;
    add(&bench, &[(6, "28"), (99, "27.999999"), (7, "34")]).await;
    let host = run(&bench, &pipeline, &host).await;
    run(&bench, &pipeline, &host).await;
    assert_eq!(copied(&bench), "0 1 2 2 2 3 4 5 6 7");
}

#[tokio::test]
async fn a_new_column_does_not_make_copied_rows_look_new() {
    let (bench, pipeline) = (Bench::new(), copy(json!({"table": "events"})));
    add(&bench, &[(1, "01"), (2, "01")]).await;
    let host = run(&bench, &pipeline, &Recorder::default()).await;
    bench.sqlite("data/warehouse.db", "alter table events add column region text default 'west'");
    bench.sqlite("data/warehouse.db", "insert into events (id, at) select 3, max(at) from events");
    let kept = RunSpec { answer: Some(heddle_model::CursorAnswer::Keep), ..bench.spec(pipeline.clone()) };
    let host = bench.start_job(kept, host.next_run()).succeed().await;
    run(&bench, &pipeline, &host).await;
    assert_eq!(copied(&bench), "1 2 3");
}

async fn a_query_may_bind_the_cursor_itself(bench: Bench) {
    add(&bench, &[(1, "01")]).await;
    for (index, column) in ["at", "id"].into_iter().enumerate() {
        bench.sqlite("local.db", "drop table if exists t");
        let pipeline =
            copy(json!({"query": format!("select * from events where {column} >= :cursor"), "cursor": column}));
        let host = run(&bench, &pipeline, &Recorder::default()).await;
        add(&bench, &[(index as u64 + 2, "01")]).await;
        run(&bench, &pipeline, &host).await;
        assert_eq!(copied(&bench), ["1 2", "1 2 3"][index]);
    }
}

async fn a_value_that_a_user_set_is_taken_or_refused(bench: Bench) {
    add(&bench, &[(1, "01"), (2, "02"), (3, "03")]).await;
    let pipeline = |column| copy(json!({"table": "events", "cursor": column}));
    for (column, value, rows) in
        [("at", " 2026-03-01T03:00:02+01:00 ", 2), ("at", "2026-03-01", 3), ("id", "3", 1), ("id", "", 3)]
    {
        bench.sqlite("local.db", "drop table if exists t");
        assert_eq!(run(&bench, &pipeline(column), &typed(column, value)).await.counts()[1], rows, "{value}");
    }
    for (column, value) in [("at", "yesterday"), ("id", "1; drop table events")] {
        let (_, error) = bench.start_job(bench.spec(pipeline(column)), typed(column, value)).fail().await;
        assert!(error.to_string().contains("set or reset the cursor"), "{error}");
    }
    let (_, error) = bench.start_job(bench.spec(pipeline("id")), typed("at", "2027-01-01")).fail().await;
    assert!(error.to_string().contains("the saved cursor is for `at`"), "{error}");
}

#[tokio::test]
async fn a_crash_between_a_commit_and_the_cursor_loses_and_doubles_nothing() {
    for to in [json!({"source": "local"}), json!({"source": "files", "file": "out.csv", "columns": ["id"]})] {
        let bench = Bench::new();
        let pipeline = with(copy(json!({"table": "events"})), json!({"to": to}));
        let spec = bench.spec(pipeline.clone());
        add(&bench, &[(1, "01")]).await;
        let host = bench.start_job(spec.clone(), Default::default()).succeed().await;
        let before_the_commit = host.history.lock().unwrap()[0].clone();
        add(&bench, &[(2, "02")]).await;

        // The element's next attempt goes on from the committed rows, and so does a new run.
        let resumed = bench.start_job(spec, Recorder::after(before_the_commit.clone())).succeed().await;
        assert_eq!((resumed.counts(), resumed.offsets().contains(":02Z")), ([2, 2, 0, 0], true));
        run(&bench, &pipeline, &resumed).await;
        let rows =
            if to["file"].is_null() { copied(&bench) } else { bench.text("out.csv")[3..].trim().replace('\n', " ") };
        assert_eq!(rows, "1 2");
    }
}

#[tokio::test]
async fn a_load_that_fails_moves_no_cursor() {
    let bench = Bench::new();
    let pipeline = copy(json!({"table": "events"}));
    add(&bench, &[(1, "01"), (2, "02")]).await;
    bench.sqlite("local.db", "create table t (id integer check (id <> 2), at text)");
    let (host, _) = bench.start(pipeline.clone()).fail().await;
    assert_eq!(host.saved().cursor.unwrap().value, "");
    bench.sqlite("local.db", "drop table t");
    run(&bench, &pipeline, &host).await;
    assert_eq!(copied(&bench), "1 2");
}

#[tokio::test]
async fn a_late_row_is_found_among_more_equal_values_than_can_be_listed() {
    let bench = Bench::new();
    let insert = |from, to| {
        let numbers =
            format!("with recursive n(id) as (values ({from}) union all select id + 1 from n where id < {to})");
        bench.sqlite(
            "data/warehouse.db",
            &format!("create table if not exists events (id, at); {numbers} insert into events select id, 7 from n"),
        )
    };
    let pipeline = copy(json!({"table": "events"}));
    insert(1, 260_000);
    let host = run(&bench, &pipeline, &Recorder::default()).await;
    insert(260_000, 260_100);
    let host = run(&bench, &pipeline, &host).await;
    assert!(host.counts()[1] == 101 && host.saved().cursor.unwrap().details.unwrap().len() < 4_000_000);
}

#[tokio::test]
async fn towards_an_api_the_cursor_follows_the_checkpoints() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    add(&bench, &[(1, "01"), (2, "02"), (2, "02"), (4, "03"), (5, "03"), (6, "04")]).await;
    let pipeline = with(copy(json!({"table": "events"})), json!({"to": {"source": "api"}}));
    let spec = bench.spec(pipeline.clone());
    // The second of the two equal rows is in flight at the crash.
    let seen_equal = Mutex::new(Vec::new());
    api.hold(move |seen| {
        let mut keys = seen_equal.lock().unwrap();
        keys.extend((seen.id() == 2).then(|| seen.key()));
        seen.id() == 2 && keys[0] != seen.key()
    });
    let running = bench.start_job(spec.clone(), Default::default());
    until(async || running.host.saved().cursor.is_some_and(|cursor| cursor.value.contains(":02Z"))).await;
    api.until_open(1).await;
    let at_the_crash = running.host.saved();
    running.stop().await;
    let in_flight = api.arrived().pop().unwrap();

    // The resumed run halts at row 4, while the two after it get through.
    bench.sqlite("data/warehouse.db", "delete from events where id = 1");
    api.answer(|seen| if seen.id() == 4 { StatusCode::CONFLICT } else { StatusCode::OK });
    api.hold(|seen| seen.id() == 4);
    let running = bench.start_job(RunSpec { threads: 4, ..spec }, Recorder::after(at_the_crash));
    until(async || running.host.counts()[1] == 5).await;
    api.release();
    let (host, _) = running.fail().await;
    let resumed = api.arrived();
    assert_eq!((sorted(ids(&resumed)), host.failed_numbers()), (vec![2, 4, 5, 6], vec![4]));
    assert!(resumed.iter().any(|seen| seen.key() == in_flight.key()));

    api.answer(|_| ());
    let host = run(&bench, &pipeline, &host).await;
    let host = run(&bench, &pipeline, &host).await;
    assert_eq!(ids(&api.arrived()), [4]);
    assert!(host.saved().cursor.unwrap().value.contains(":04Z"));
}

#[tokio::test]
async fn an_api_gets_the_cursor_in_its_path_and_may_ignore_it() {
    let mut bench = Bench::new();
    let api = FarEnd::of(&mut bench).await;
    let path = "/events{% if cursor %}?since={{ cursor }}{% endif %}";
    let pipeline = copy(json!({"source": "api", "path": path}));
    api.answer(
        |_| r#"[{"id": 2, "at": "2026-03-01T03:00:02+01:00"}, {"id": 1, "at": "2026-03-01T02:00:01Z"}, {"id": 0}]"#,
    );
    let host = run(&bench, &pipeline, &Recorder::default()).await;
    api.answer(|_| {
        r#"[{"at": "2026-03-01T02:00:02Z", "id": 3, "new": 1}, {"at": "2026-03-01T03:00:02+01:00", "id": 2},
            {"id": 1, "at": "2026-03-01T02:00:01Z"}, {"id": 0}]"#
    });
    let host = run(&bench, &pipeline, &host).await;
    api.answer(|_| "[]");
    run(&bench, &copy(json!({"source": "api", "path": path, "look_back": "1m"})), &host).await;
    assert_eq!(copied(&bench), "0 1 2 3");
    let uris: Vec<String> = api.arrived().into_iter().map(|seen| seen.uri.replace("%3A", ":")).collect();
    assert_eq!(uris, ["/events", "/events?since=2026-03-01T03:00:02%2B01:00", "/events?since=2026-03-01T01:59:02Z"]);
}

#[tokio::test]
async fn a_load_in_doubt_is_looked_for_in_the_file_of_its_own_day() {
    let bench = Bench::new();
    let pipeline =
        with(copy(json!({"table": "events"})), json!({"to": {"source": "files", "file": "{{ scheduled_date }}.csv"}}));
    add(&bench, &[(1, "01")]).await;
    let host = run(&bench, &pipeline, &Recorder::default()).await;
    // As if it had been killed between its load and its last checkpoint.
    let in_doubt = host
        .history
        .lock()
        .unwrap()
        .iter()
        .filter_map(|saved| saved.cursor.clone())
        .find(|cursor| cursor.details.as_ref().is_some_and(|all| all.contains("landing")));
    add(&bench, &[(2, "02")]).await;
    let next_day = RunSpec {
        scheduled_time: "2030-01-01T00:00:00Z".parse().unwrap(),
        cursor: Some(in_doubt.unwrap()),
        ..bench.spec(pipeline)
    };
    bench.run_spec(next_day).await.unwrap();
    assert_eq!(std::fs::read_to_string(bench.path("files/2030-01-01.csv")).unwrap().lines().count(), 2);
}
