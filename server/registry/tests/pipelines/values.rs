//! Values arrive exactly, or not at all.

use serde_json::json;

use crate::databases::{Bench, on_all};
use crate::support::with;

on_all!(
    every_digit_arrives,
    dates_at_the_edges_stay_distinct,
    a_late_odd_value_alters_nothing,
    other_values_settle_a_reading_or_the_user_must
);

async fn every_digit_arrives(bench: Bench) {
    let values = "12345678901234567890.123456789012345678|0.01233|9007199254740993";
    let [a, b, c] = values.split('|').collect::<Vec<_>>()[..] else { panic!() };
    for from in
        [bench.csv(format!("a,b,c\n{a},{b},{c}\n")), bench.file("in.json", format!(r#"{{"a":{a},"b":{b},"c":{c}}}"#))]
    {
        bench.run(json!({"from": from})).await;
        assert_eq!(bench.sql("select * from t").await, [values]);
    }
    for (file, expected) in
        [("out.csv", format!("a,b,c\n{a},{b},{c}\n")), ("out.jsonl", format!("{{\"a\":{a},\"b\":{b},\"c\":{c}}}\n"))]
    {
        bench
            .run(json!({"from": {"source": "warehouse", "table": "t"}, "to": {"source": "files", "file": file}}))
            .await;
        assert_eq!(bench.text(file), expected);
    }
}

async fn dates_at_the_edges_stay_distinct(bench: Bench) {
    let rows = "id,day\n1,\n2,0001-01-01\n3,1970-01-01\n4,9999-12-31\n";
    bench.run(json!({"from": bench.csv(rows)})).await;
    let from = json!({"source": "warehouse", "query": "select * from t order by id"});
    bench.run(json!({"from": from, "to": {"source": "files", "file": "out.csv"}})).await;
    assert_eq!(bench.text("out.csv"), rows);
}

async fn a_late_odd_value_alters_nothing(bench: Bench) {
    let rows: String = (0..50_000).map(|n| format!("{n},{}\n", 10_000 + n)).collect();
    let from = bench.csv(format!("n,zip\n{rows}n/a,00501\n"));
    let host = bench.run(json!({"from": from})).await;
    assert!(host.warnings.lock().unwrap()[0].contains("set `null`"));
    assert_eq!(bench.sql("select * from t where n in ('7', 'n/a') order by n").await, ["7|10007", "n/a|00501"]);

    bench.run(json!({"from": with(from, json!({"null": "n/a"})), "to": {"table": "u"}})).await;
    assert_eq!(bench.sql("select max(n), count(n) from u").await, ["49999|50000"]);
}

async fn other_values_settle_a_reading_or_the_user_must(bench: Bench) {
    bench.sql("create table t (day date, amount decimal(12, 3))").await;
    let from = |more_rows: &str, keys| json!({"from": with(bench.csv(format!("day,amount\n03/04/2026,\"1,234\"\n{more_rows}")), keys)});
    bench.refuse(from("", json!({})), &["line 2", "2026-04-03 or 2026-03-04", "`date_order`"]).await;
    bench.refuse(from("25/04/2026,12\n", json!({})), &["1234 or 1.234", "`decimal`"]).await;
    for (more_rows, keys, first) in [
        ("25/04/2026,\"2,5\"\n", json!({}), "2026-04-03|1.234"),
        ("04/25/2026,2.5\n", json!({}), "2026-03-04|1234"),
        ("", json!({"date_order": "mdy", "decimal": ","}), "2026-03-04|1.234"),
    ] {
        bench.run(from(more_rows, keys)).await;
        assert_eq!(bench.sql("select * from t order by day limit 1").await[0].trim_end_matches(".000"), first);
    }
}

#[tokio::test]
async fn each_type_survives_a_trip_through_sqlite() {
    let bench = Bench::with_postgres().await;
    let create = r#"create table a (id int, i int8, n numeric, f float8, b bool, d date, t time, ts timestamp,
                                    tz timestamptz, j jsonb, x bytea, s text);
        insert into a (id) values (0);
        insert into a values
          (1, -9223372036854775808, 12345678901234567890.123456789012345678, 0.30000000000000004, true, '0001-01-01',
           '00:00:00.000001', '0001-01-01', '2026-01-01 00:00:00.000001+05:30', '{"a": 1.10}', '\x00ff', ''),
          (2, 9007199254740993, 'NaN', 'NaN', false, '9999-12-31', '23:59', '9999-12-31 23:59:59.999999',
           '9999-12-31 23:59:59Z', '"5"', '', E'\\N\t\r\n\\.'),
          (3, 0, 1e-30, '-Infinity', null, 'infinity', null, '1970-01-01', '-infinity', '5', null, '00501')"#;
    bench.postgres(create).await;
    let mut random = fastrand::Rng::with_seed(7);
    let row = |id| {
        let text: String = (0..8).map(|_| random.char('('..)).collect();
        let (integer, float) = (random.i64(..), f64::from_bits(random.u64(..)));
        format!("({id}, {integer}, {}e{}, '{float:e}', '{text}')", integer >> random.u8(..63), random.i8(-30..30))
    };
    bench
        .postgres(&format!("insert into a (id, i, n, f, s) values {}", (4..500).map(row).collect::<Vec<_>>().join(",")))
        .await;

    bench.run(json!({"from": {"source": "pg", "table": "a"}})).await;
    bench.run(json!({"from": {"source": "warehouse", "table": "t"}, "to": {"source": "pg", "table": "b"}})).await;
    assert_eq!(bench.postgres("(table a except table b) union all (table b except table a)").await, [""; 0]);
}

#[tokio::test]
async fn what_postgres_cannot_hold_names_its_row_and_column() {
    let bench = Bench::with_postgres().await;
    bench
        .postgres("create table t (s text, n numeric(5, 2), i int2, f real, at timestamp(3), d date, v varchar(2))")
        .await;
    for (column, value) in [
        ("s", json!("a\0b")),
        ("n", json!(1.005)),
        ("n", json!(1000)),
        ("i", json!(40_000)),
        ("i", json!(1.5)),
        ("f", json!(16_777_217)),
        ("at", json!("2026-01-01 00:00:00.0001")),
        ("at", json!("2026-01-01 00:00:00+02:00")),
        ("d", json!("2026-01-01 12:00")),
        ("v", json!("abc")),
        ("v", json!("ab ")),
    ] {
        let from = bench.file("in.json", json!([{}, {column: value}]).to_string());
        bench.refuse(json!({"from": from, "to": {"source": "pg"}}), &["row 2", &format!("column `{column}`")]).await;
    }
}

#[tokio::test]
async fn a_comma_is_the_decimal_mark_where_the_values_show_it() {
    let bench = Bench::new();
    let host = bench.run(json!({"from": bench.file("in.tsv", "id\tamount\n1\t1234,5\n2\t0,25\n")})).await;
    assert_eq!(*host.warnings.lock().unwrap(), [""; 0]);
    assert_eq!(bench.sql("select amount from t").await, ["1234.5", "0.25"]);
}

#[tokio::test]
async fn sqlite_is_not_left_to_round() {
    let bench = Bench::new();
    bench.sql("create table t (n decimal(40, 20), code string)").await;
    bench.refuse(json!({"from": bench.csv("n\n0.12345678901234567891\n")}), &["column `n`", "would change"]).await;
    bench.refuse(json!({"from": bench.csv("code\n00501\n")}), &["column `code`", "would change"]).await;
}
