//! Large loads take quicker ways than small ones, and must come to the same. Each test also sees at the far end
//! that the quick way was taken, since a fallback gives the same rows.

use fastrand::Rng;
use heddle_runner::RunSpec;
use serde_json::{Map, Value, json};

use crate::round_trips::{TYPES, generate};
use crate::support::{Bench, with};

/// It makes a few hundred rows too large for memory.
const PADDING: usize = 4_000;

/// Gives each later table a trigger that notes which statements have inserted into it. Those that were undone leave no note.
const SPY: &str = "create table statements (name text, text text);
    create function note() returns trigger language plpgsql as
    'begin insert into statements values (tg_table_name, current_query()); return null; end';
    create function watch() returns event_trigger language plpgsql as $$ declare name text; begin
        for name in select object_identity from pg_event_trigger_ddl_commands() where object_type = 'table' loop
            execute format('create trigger note after insert on %s execute function note()', name);
        end loop; end $$;
    create event trigger watch on ddl_command_end when tag in ('CREATE TABLE') execute function watch()";

/// Whether all that has filled a table since the last call was a binary `COPY`.
async fn came_in_binary(bench: &Bench, table: &str) -> bool {
    let notes = bench.postgres(&format!("delete from statements where name = '{table}' returning text")).await;
    assert!(!notes.is_empty());
    notes.iter().all(|statement| statement.contains("FORMAT binary"))
}

/// A file whose rows are small, and the same rows with a long `padding`. Some of their values are the `strays`.
fn twins(bench: &Bench, seed: u64, strays: &[(&str, &str)]) -> [Value; 2] {
    let mut random = Rng::with_seed(seed);
    let mut row = |id| {
        let stray = random.choice(strays).filter(|_| id % 50 == 49);
        let members = TYPES.map(|kind| match stray {
            Some((of, value)) if *of == kind => format!("\"a_{kind}\":{value}"),
            _ => format!("\"a_{kind}\":{}", generate(kind, &mut random)),
        });
        format!("\"id\":{id},{}", members.join(","))
    };
    let rows: Vec<String> = (0..600).map(&mut row).collect();
    let types: Map<String, Value> = TYPES.into_iter().map(|kind| (format!("a_{kind}"), json!(kind))).collect();
    [1, PADDING].map(|length| {
        let lines: String =
            rows.iter().map(|row| format!("{{{row},\"padding\":\"{}\"}}\n", "x".repeat(length))).collect();
        with(bench.file(&format!("{length}.jsonl"), lines), json!({"types": types}))
    })
}

/// The numbers and columns of the rows that failed.
async fn load(bench: &Bench, from: Value, to: Value) -> Vec<(u64, Option<String>)> {
    let (host, outcome) = bench.start(json!({"from": from, "to": to, "on_error": "continue"})).end().await;
    assert!(outcome.as_ref().err().is_none_or(|error| error.is_final()), "{outcome:?}");
    let mut failed: Vec<_> = host.failed().into_iter().map(|row| (row.number, row.column)).collect();
    failed.sort();
    failed
}

#[tokio::test]
async fn binary_copy_and_many_rows_to_an_insert_give_the_same_rows_and_failures() {
    // The first are caught on the way, and the others only by the server.
    let cases: [&[(&str, &str)]; 3] = [
        &[],
        &[("integer", "\"n/a\""), ("text", "\"a\\u0000\"")],
        &[("decimal", "1e-7"), ("date", "\"0000-01-01\""), ("decimal", "\"NaN\""), ("json", "[\"\\u0000\"]")],
    ];
    // PostgreSQL gets times of day and bytes as text only.
    let kept = TYPES.into_iter().filter(|kind| !["time", "bytes"].contains(kind)).map(|kind| format!("a_{kind}"));
    let columns: Vec<String> = kept.chain(["id".to_owned()]).collect();
    let bench = Bench::with_postgres().await;
    bench.postgres(SPY).await;
    for (seed, strays) in (0..).zip(cases) {
        for source in ["pg", "local"] {
            let mut outcomes = Vec::new();
            for (size, from) in twins(&bench, seed, strays).into_iter().enumerate() {
                let (table, all) = (format!("t{seed}_{size}"), [&columns[..], &["padding".to_owned()]].concat());
                let to = json!({"source": source, "table": table, "columns": all});
                let failed = load(&bench, from.clone(), to.clone()).await;
                let (is_large, only_the_server_objects) = (size == 1, seed == 2);
                if source == "pg" {
                    assert_eq!(
                        came_in_binary(&bench, &table).await,
                        is_large && !only_the_server_objects,
                        "seed {seed}"
                    );
                } else {
                    // Many rows to an insert go into a stage, which then takes the table's place.
                    let page = || {
                        bench.sqlite("local.db", &format!("select rootpage from sqlite_schema where name = '{table}'"))
                    };
                    let before = page();
                    assert_eq!(load(&bench, from, to).await, failed);
                    assert_eq!(page() != before, is_large, "seed {seed}");
                }
                let select = format!("select {} from {table} order by id", columns.join(", "));
                let rows =
                    if source == "pg" { bench.postgres(&select).await } else { bench.sqlite("local.db", &select) };
                assert_eq!(rows.len() + failed.len(), 600);
                outcomes.push((failed, rows));
            }
            assert!(source == "local" || outcomes[0].0.is_empty() == strays.is_empty());
            assert_eq!(outcomes[0], outcomes[1], "seed {seed}, into {source}");
        }
    }
}

/// Seeded values of each type that may pass unread, with the odd ones among them.
const LARGE_TABLE: &str = "select setseed(0.25); create table origin as select n, (n % 300)::int2 as small,
    nullif((random() * 9e18)::int8, n) as big, case n when 1 then 'NaN' else random() * 1e-300 end::float8 as float,
    case n when 2 then 'NaN' else round(random()::numeric * 1e12, n % 9) end as exact, nullif(n % 3, 0) = 1 as flag,
    case n when 3 then 'infinity' when 4 then '0044-03-15 BC' else date '2000-01-01' + n end as day,
    to_timestamp(random() * 4e9) as instant, to_timestamp(random() * 4e9)::timestamp as local,
    repeat(chr(200 + n % 900) || e'\\t\\\\N', n % 40)::varchar(200) as words, decode(md5(n::text), 'hex') as bytes,
    md5(n::text)::uuid as id, jsonb_build_object('n', n) as document from generate_series(1, 8000) n";

#[tokio::test]
async fn a_table_that_passes_unread_arrives_as_one_that_is_read() {
    let bench = Bench::with_postgres().await;
    bench.postgres(LARGE_TABLE).await;
    bench.postgres(SPY).await;
    let (table, query) = (json!({"source": "pg", "table": "origin"}), json!({"source": "pg", "query": "table origin"}));
    let copy =
        |from: &Value, to: &str| json!({"from": from, "to": {"source": "pg", "table": to}, "on_error": "continue"});
    let content = async |table: &str| bench.postgres(&format!("select t::text from {table} t order by n")).await;
    let shape = async |table: &str| {
        bench.postgres(&format!("select attname, atttypid::int8, atttypmod from pg_attribute where attrelid = '{table}'::regclass order by attnum")).await
    };
    // The second time, the tables are there.
    for _ in 0..2 {
        let (passed, read) = (bench.run(copy(&table, "passed")).await, bench.run(copy(&query, "read")).await);
        assert_eq!([passed.counts(), read.counts()], [[8_000, 8_000, 0, 0]; 2]);
        assert!(content("passed").await == content("read").await && content("passed").await == content("origin").await);
        assert_eq!(shape("passed").await, shape("read").await);
        // Only unread does a date BC come in binary.
        assert!(came_in_binary(&bench, "passed").await && !came_in_binary(&bench, "read").await);
    }

    bench.postgres("delete from passed where n = 7000; alter table passed add check (n <> 7000)").await;
    assert_eq!(load(&bench, table.clone(), json!({"source": "pg", "table": "passed"})).await, [(7_000, None)]);
    bench.postgres("create table narrow (like read); alter table narrow alter exact type numeric(30, 1)").await;
    assert!(!load(&bench, table, json!({"source": "pg", "table": "narrow"})).await.is_empty(), "nothing is rounded");
}

#[tokio::test]
async fn a_first_load_that_passes_unread_leaves_the_cursor_of_one_that_is_read() {
    let bench = Bench::with_postgres().await;
    // Values that many rows share, some in the future, and some NULL.
    let at = "case when n % 500 = 0 then null when n % 700 = 1 then '2999-01-01' \
              else timestamptz '2026-01-01' + (n * 37 % 1000) * interval '1 minute' end";
    bench.postgres(&format!("{LARGE_TABLE}; alter table origin add at timestamptz; update origin set at = {at}")).await;
    bench.postgres(SPY).await;
    let cases = [json!({"cursor": "n"}), json!({"cursor": "at"}), json!({"cursor": "at", "look_back": "10h"})];
    for (case, cursor) in cases.into_iter().enumerate() {
        let mut ends = Vec::new();
        for (name, from) in [("passed", json!({"table": "origin"})), ("read", json!({"query": "table origin"}))] {
            let (table, from) = (format!("{name}_{case}"), with(with(from, json!({"source": "pg"})), cursor.clone()));
            let pipeline = json!({"from": from, "to": {"source": "pg", "table": table}});
            let first = bench.run(pipeline.clone()).await;
            assert_eq!(first.counts(), [8_000, 8_000, 0, 0]);
            assert_eq!(came_in_binary(&bench, &table).await, name == "passed", "{cursor}");
            let saved = first.saved().cursor.unwrap();
            let details: Value = serde_json::from_str(saved.details.as_deref().unwrap()).unwrap();
            let (copied, progress) = (&details["copied"], &details["copied"]["progress"]);
            let prints = copied["words"].as_str().unwrap().len();
            ends.push((saved.value.clone(), progress["floor"].to_string(), progress["top"].to_string(), prints));

            let late = "insert into origin (n, at) values (7990, '2026-01-01 16:30'), (null, null)";
            bench.postgres(late).await;
            let second = bench.run_spec(RunSpec { cursor: Some(saved), ..bench.spec(pipeline) }).await.unwrap();
            assert_eq!(second.counts(), [2, 2, 0, 0], "{name}, {cursor}");
            let differing =
                format!("(table origin except all table {table}) union all (table {table} except all table origin)");
            assert_eq!(bench.postgres(&differing).await, [""; 0]);
            bench.postgres("delete from origin where id is null").await;
        }
        assert_eq!(ends[0], ends[1], "{cursor}");
    }
}

#[tokio::test]
async fn of_a_keys_rows_in_a_large_first_load_the_latest_wins_wherever_it_is_stored() {
    let bench = Bench::with_postgres().await;
    let tables = "create table plain as select n % 10 as id, -n as version from generate_series(1, 40000) n;
        create table parent as select n as id, 9 as version from generate_series(1, 40000) n;
        alter table parent add primary key (id); create table old () inherits (parent); insert into old values (1, 2)";
    bench.postgres(tables).await;
    for (table, expected) in [("plain", "10|-10"), ("parent", "40000|9")] {
        let (from, copy) = (json!({"source": "pg", "table": table, "cursor": "version"}), format!("{table}_copy"));
        bench.run(json!({"from": from, "to": {"source": "pg", "table": copy, "key": ["id"]}})).await;
        assert_eq!(bench.postgres(&format!("select count(*), min(version) from {copy}")).await, [expected]);
    }
}

#[tokio::test]
async fn a_large_first_load_is_refused_where_a_small_one_is() {
    let bench = Bench::with_postgres().await;
    let day = "case when n > 30000 then 'infinity' else date '2000-01-01' + n end";
    bench.postgres(&format!("create table origin as select n, {day} as day from generate_series(1, 40000) n")).await;
    for (cursor, problem) in [("day", "is not a time"), ("N", "which the origin does not give")] {
        let from = json!({"source": "pg", "table": "origin", "cursor": cursor});
        bench.refuse(json!({"from": from, "to": {"source": "pg", "table": "t"}}), &[problem]).await;
    }
}

#[tokio::test]
async fn a_declared_integer_keeps_its_32_bits_until_the_origin_has_more() {
    let bench = Bench::with_postgres().await;
    bench.postgres("create table origin (n smallint); insert into origin values (7)").await;
    let copy =
        json!({"from": {"source": "pg", "table": "origin"}, "to": {"source": "pg", "table": "t", "mode": "append"}});
    let read = async || bench.postgres("select n || ' ' || pg_typeof(n) from t order by n").await;
    bench.run(copy.clone()).await;
    assert_eq!(read().await, ["7 integer"]);
    bench.postgres("alter table origin alter n type bigint; update origin set n = 5000000000").await;
    bench.run(copy).await;
    assert_eq!(read().await, ["7 bigint", "5000000000 bigint"]);
}
