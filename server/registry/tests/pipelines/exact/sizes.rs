//! A row that is too large costs one row.

use serde_json::{Value, json};

use crate::databases::Bench;

async fn only_these_fail(bench: &Bench, from: Value, failed: &[u64], written: &[&str]) {
    bench.sql("drop table if exists t").await;
    let kept = bench.kept_rows(json!({"from": from})).await;
    let kept: Vec<_> = kept.iter().map(|row| (row.number, row.values[0].clone(), row.column.as_deref())).collect();
    let expected: Vec<_> = failed.iter().map(|number| (*number, Some(number.to_string()), Some("b"))).collect();
    assert_eq!(kept, expected, "{from}");
    assert_eq!(bench.sql("select id from t order by id").await, written);
}

#[tokio::test]
async fn sqlite_does_not_load_a_huge_value() {
    let bench = Bench::new();
    let rows =
        "(1, x'01'), (2, zeroblob(9000000)), (3, x'03'), (4, zeroblob(70000000)), (5, zeroblob(20000000)), (6, null)";
    bench.sqlite("local.db", &format!("create table a (id integer, b blob); insert into a values {rows}"));
    for from in
        [json!({"source": "local", "table": "a"}), json!({"source": "local", "query": "select * from a where id > 0;"})]
    {
        only_these_fail(&bench, from, &[2, 4, 5], &["1", "3", "6"]).await;
    }
    // It cannot go on where it was, since its rows are others each time.
    let unsteady = json!({"from": {"source": "local", "query": "select random(), b from a"}, "on_error": "continue"});
    bench.refuse(unsteady, &["row 4", "64 MiB"]).await;
}

#[tokio::test]
async fn servers_go_on_after_a_row_that_is_too_large() {
    let bench = Bench::with_postgres().await.and_mysql8().await;
    let rows = "from (select 1 as id, 1 as n union select 2, 9000000 union select 3, 20000000 union select 4, 1) as a order by id";
    for (source, value) in [("pg", "repeat('a', n)::bytea"), ("my", "cast(repeat('a', n) as binary)")] {
        let from = json!({"source": source, "query": format!("select id, {value} as b {rows}")});
        only_these_fail(&bench, from, &[2, 3], &["1", "4"]).await;
    }
}
