//! Steps and loads begin before the origin has ended, and must come to the same as if they had waited.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{Bench, until};

/// It makes a few hundred rows too large for memory.
const PADDING: usize = 4_000;
const ROWS: usize = 1_400;

/// What follows the row's number, in the usual row and in one that upsets a guess or is rejected.
const USUAL: &str = "7,2026-01-31,word";
const SURPRISES: [&str; 10] = [
    USUAL,
    "7.5,2026-01-31,word",
    "n/a,2026-01-31,word",
    "7,2026-01-31 02:00:00,word",
    "7,25/12/2026,word",
    "7,2026-01-31,1,5",
    "7,2026-01-31,1.5",
    "7,2026-01-31,a\0b",
    "0,2026-01-31,word",
    "-1,2026-01-31,word",
];

/// All that a user can tell of a run into a new table.
async fn outcome(bench: &Bench, pipeline: Value) -> impl PartialEq + std::fmt::Debug + use<> {
    let (to, table) = (pipeline["to"].clone(), pipeline["to"]["table"].as_str().unwrap().to_owned());
    let (host, ended) = bench.start(pipeline).end().await;
    let tables = match to["source"] == "pg" {
        true => {
            let columns = "select attname, format_type(atttypid, -1) from pg_attribute where attnum > 0";
            let mut found = bench.postgres(&format!("{columns} and attrelid = to_regclass('{table}')")).await;
            if !found.is_empty() {
                found.extend(bench.postgres(&format!("select * from {table} order by id")).await);
            }
            found
        }
        false => {
            let mut found = bench.sqlite("local.db", &format!("select name, type from pragma_table_info('{table}')"));
            if !found.is_empty() {
                found.extend(bench.sqlite("local.db", &format!("select * from {table} order by id")));
            }
            found
        }
    };
    let rows: Vec<String> = tables.iter().map(|row| row.replace(&"x".repeat(PADDING), "padding")).collect();
    let error = ended.err().map(|error| error.to_string().replace(&table, "it"));
    let warnings = host.warnings.lock().unwrap().clone();
    (error, host.counts(), warnings, host.saved().failed, rows)
}

#[tokio::test]
async fn whatever_a_later_row_brings_the_outcome_is_that_of_a_load_that_waited() {
    let (bench, mut random) = (Bench::with_postgres().await, Rng::with_seed(1));
    // A 0 fails it, and a -1 makes its column text.
    let steps = json!([{"set": {"share": "'none' if amount == -1 else 14 // amount"}}, {"filter": "id != 5"}]);
    for (case, surprise) in SURPRISES.into_iter().enumerate() {
        let (at, padding) = (random.usize(400..=ROWS), "x".repeat(PADDING));
        let row = |id| format!("{id},{padding},{}\n", if id == at { surprise } else { USUAL });
        let from = bench.csv("id,padding,amount,day,name\n".to_owned() + &(1..=ROWS).map(row).collect::<String>());
        for (source, has_steps) in [("pg", false), ("pg", true), ("local", false), ("local", true)] {
            let on_error = random.choice(["halt", "continue", "continue"]).unwrap();
            let pipeline = |mode: &str| {
                let to = json!({"source": source, "table": format!("{mode}_{case}_{has_steps}"), "mode": mode});
                json!({"from": from, "steps": if has_steps { steps.clone() } else { json!([]) }, "to": to, "on_error": on_error})
            };
            // An append waits for all of its rows.
            let (early, late) = (outcome(&bench, pipeline("replace")).await, outcome(&bench, pipeline("append")).await);
            assert_eq!(early, late, "{surprise:?} in row {at}: {}", pipeline("replace"));
        }
    }
    assert_eq!(bench.postgres("select count(*), sum(share) from replace_0_true").await, ["1399|2798"]);
    assert_eq!(bench.sqlite("local.db", "select name from sqlite_schema where name like '%stage%'"), [""; 0]);
}

fn query(columns: &str) -> Value {
    let sql = format!("select n, repeat('x', {PADDING}) as padding, {columns} from generate_series(1, 2000) n");
    json!({"source": "pg", "query": sql})
}

#[tokio::test]
async fn a_load_that_overlaps_its_origin_is_whole_or_not_at_all() {
    let bench = Bench::with_postgres().await;
    let (to, steps) =
        (json!({"source": "pg", "table": "t"}), json!([{"set": {"twice": "2 * n"}}, {"filter": "n > 1"}]));
    let host = bench.run(json!({"from": query("1 as one"), "steps": steps, "to": to})).await;
    assert_eq!(host.counts(), [2_000, 1_999, 0, 1]);
    assert_eq!(bench.postgres("select sum(twice) from t").await, ["4001998"]);

    bench.refuse(json!({"from": query("1 / (1900 - n) as one, 0 as twice"), "to": to}), &["division by zero"]).await;
    assert_eq!(bench.postgres("select sum(twice) from t").await, ["4001998"]);
}

#[tokio::test]
async fn the_last_row_of_an_origin_still_settles_how_its_dates_are_read() {
    let bench = Bench::with_postgres().await;
    bench.postgres("create table t (n int, padding text, day date)").await;
    let from = query("case when n < 2000 then '03/04/2026' else '04/25/2026' end as day");
    bench.run(json!({"from": from, "to": {"source": "pg", "table": "t"}})).await;
    assert_eq!(bench.postgres("select min(day), count(*) from t").await, ["2026-03-04|2000"]);
}

#[tokio::test]
async fn an_origin_that_stalls_holds_no_lock_at_the_destination() {
    let bench = Bench::with_postgres().await;
    bench.postgres("create table t (n int, padding text, gate text)").await;
    let mut gate = bench.connect().await;
    sqlx::Executor::execute(&mut gate, "select pg_advisory_lock(1)").await.unwrap();
    let from = query("case when n = 1900 then pg_advisory_xact_lock(1)::text end as gate");
    let running = bench.start(json!({"from": from, "to": {"source": "pg", "table": "t"}}));
    let locks = "select 1 from pg_locks where relation = 't'::regclass and mode = 'RowExclusiveLock' \
                 and database = (select oid from pg_database where datname = current_database())";
    until(async || !bench.postgres(locks).await.is_empty()).await;
    until(async || bench.postgres(locks).await.is_empty()).await;
    drop(gate);
    assert_eq!(running.succeed().await.counts(), [2_000, 2_000, 0, 0]);
    assert_eq!(bench.postgres("select count(distinct n), count(*) from t").await, ["2000|2000"]);
}

#[tokio::test]
async fn sqlite_stages_rows_from_the_steps_until_the_origin_stalls_and_then_plans_anew() {
    let bench = Bench::with_postgres().await;
    bench.sqlite("local.db", "pragma journal_mode = wal");
    let mut gate = bench.connect().await;
    sqlx::Executor::execute(&mut gate, "select pg_advisory_lock(1)").await.unwrap();
    let from = query("case when n = 1900 then pg_advisory_xact_lock(1)::text end as gate");
    let running = bench.start(json!({"from": from, "steps": [{"set": {"twice": "2 * n"}}], "to": {"source": "local"}}));
    let stages = || bench.sqlite("local.db", "select name from sqlite_schema where name like '%stage%'");
    until(async || !stages().is_empty()).await;
    until(async || stages().is_empty()).await;
    bench.sqlite("local.db", "create table t (n integer primary key, padding text, gate text, twice integer)");
    drop(gate);
    assert_eq!(running.succeed().await.counts(), [2_000, 2_000, 0, 0]);
    assert_eq!(bench.sqlite("local.db", "select count(*), sum(twice) from t"), ["2000|4002000"]);
}

#[tokio::test]
async fn a_destination_that_fails_only_while_the_origin_is_read_fails_no_run() {
    let bench = Bench::with_postgres().await;
    bench.postgres("create table t (n int, padding text, gate text)").await;
    let mut gate = bench.connect().await;
    sqlx::Executor::execute(&mut gate, "select pg_advisory_lock(1); begin; lock table t").await.unwrap();
    let from = query("case when n = 1900 then pg_advisory_xact_lock(1)::text end as gate");
    let running = bench.start(json!({"from": from, "to": {"source": "pg", "table": "t"}}));
    let end_the_load = "select pg_terminate_backend(pid, 10000) from pg_stat_activity \
                        where datname = current_database() and wait_event = 'relation'";
    until(async || !bench.postgres(end_the_load).await.is_empty()).await;
    drop(gate);
    assert_eq!(running.succeed().await.counts(), [2_000, 2_000, 0, 0]);
}

#[tokio::test]
async fn a_first_row_that_is_too_large_for_memory_is_not_taken_for_the_only_one() {
    let bench = Bench::with_postgres().await;
    let sql = "select n, repeat('x', 2000000) as padding from generate_series(1, 3) n where pg_sleep(0.2 + 0 * n) is not null";
    let to = json!({"source": "pg", "table": "t", "mode": "upsert", "key": ["n"]});
    bench.run(json!({"from": {"source": "pg", "query": sql}, "to": to})).await;
    assert_eq!(bench.postgres("select count(*) from t").await, ["3"]);
}
