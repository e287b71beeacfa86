//! Values that PostgreSQL would round, and rows that its policies hide.

use serde_json::json;

use crate::databases::Bench;

#[tokio::test]
async fn what_a_type_would_round_or_cut_is_a_failed_row() {
    let bench = Bench::with_postgres().await;
    let domains = "create domain cents as numeric(5, 2); create domain price as cents; create domain net as price; \
                   create domain prices as cents[]";
    bench.postgres(domains).await;
    let (fits, too_long) = ("é".repeat(31), "é".repeat(32));
    for (index, (declaration, good, shown, bad)) in [
        ("money", json!(1234.5), "$1,234.50", json!(1.005)),
        ("money", json!("$1,200.50"), "$1,200.50", json!("$1.005")),
        ("money[]", json!("{1.5}"), "{$1.50}", json!("{1,1.005}")),
        ("numeric(5, 2)[]", json!("{1.5,NULL}"), "{1.50,NULL}", json!("{1,1.005}")),
        ("net", json!(1.5), "1.50", json!(1.005)),
        ("prices", json!("{1.5}"), "{1.50}", json!("{1.005}")),
        ("name", json!(fits), fits.as_str(), json!(too_long)),
        ("\"char\"", json!("a"), "a", json!("ab")),
        ("interval(0)", json!("1.5 hours"), "01:30:00", json!("1.5 seconds")),
        ("interval day", json!("2"), "2 days", json!("2 days 03:00")),
        ("timetz(0)", json!("12:00:01+01"), "12:00:01+01", json!("12:00:00.5+01")),
        ("timestamp(0)[]", json!("{2026-01-01}"), "{\"2026-01-01 00:00:00\"}", json!("{2026-01-01T00:00:00.5}")),
        ("real[]", json!("{0.1}"), "{0.1}", json!("{16777217}")),
        ("date[]", json!("{2026-01-01}"), "{2026-01-01}", json!("{2026-01-01T12:00}")),
    ]
    .into_iter()
    .enumerate()
    {
        let table = format!("t{index}");
        bench.postgres(&format!("create table {table} (id int, v {declaration})")).await;
        let (good, bad) = (json!({"id": 1, "v": good}), json!({"id": 2, "v": bad}));
        for (mode, key, rows) in [("replace", json!([]), json!([bad, good])), ("upsert", json!(["id"]), json!([bad]))] {
            let to = json!({"source": "pg", "table": table, "mode": mode, "key": key});
            let kept = bench.kept_rows(json!({"from": bench.file("in.json", rows.to_string()), "to": to})).await;
            let kept: Vec<_> = kept.iter().map(|row| (row.number, row.column.as_deref())).collect();
            assert_eq!(kept, [(1, Some("v"))], "{declaration}");
            assert_eq!(bench.postgres(&format!("select v from {table}")).await, [shown]);
        }
    }
}

#[tokio::test]
async fn money_is_a_number() {
    let bench = Bench::with_postgres().await;
    bench.postgres("create table a (price money); insert into a values (1234.5), (-0.05)").await;
    let from = json!({"source": "pg", "table": "a"});
    assert_eq!(bench.exported(from.clone()).await, [r#"{"price":1234.50}"#, r#"{"price":-0.05}"#]);

    // Release 0.1.0 read it as text, and made its tables so.
    bench.run(json!({"from": {"source": "pg", "query": "select price::text from a"}})).await;
    bench.run(json!({"from": from})).await;
    assert_eq!(bench.sql("select price from t").await, ["1234.50", "-0.05"]);
}

#[tokio::test]
async fn an_interval_does_not_depend_on_the_style_of_its_server() {
    let mut bench = Bench::with_postgres().await;
    bench.with_parameters("pg", "options=-c%20intervalstyle%3Dsql_standard");
    let from = json!({"source": "other", "query": "select interval '-1 day -2 hours' as i"});
    bench.run(json!({"from": from, "to": {"source": "pg"}})).await;
    assert_eq!(bench.postgres("select (extract(epoch from i) / 3600)::int from t").await, ["-26"]);
}

async fn with_policy() -> Bench {
    let mut bench = Bench::with_postgres().await;
    let user = bench.add_user("pg").await;
    let setup = format!(
        "create table a (id int, name text); alter table a enable row level security; create policy few on a using (id <= 3); \
         create view v with (security_invoker) as table a; create table copy (like a); grant all on a, v, copy to {user}"
    );
    bench.postgres(&setup).await;
    bench
}

#[tokio::test]
async fn a_run_says_that_a_policy_hides_rows() {
    let bench = with_policy().await;
    bench.postgres("insert into a select g, repeat('x', 100) from generate_series(1, 20000) g").await;
    for (source, table, rows) in [("limited", "a", "3"), ("limited", "v", "3"), ("pg", "a", "20000")] {
        let host = bench
            .run(json!({"from": {"source": source, "table": table}, "to": {"source": "pg", "table": "copy"}}))
            .await;
        assert_eq!(host.has_warned("row-level security"), source == "limited");
        assert_eq!(bench.postgres("select count(*) from copy").await, [rows]);
    }
}

#[tokio::test]
async fn a_table_with_a_policy_is_loaded() {
    let bench = with_policy().await;
    bench.postgres("insert into a values (9, 'of another tenant')").await;
    for (mode, key) in [("append", json!([])), ("replace", json!([])), ("upsert", json!(["id"]))] {
        let to = json!({"source": "limited", "table": "a", "mode": mode, "key": key});
        assert_eq!(bench.failed_numbers(json!({"from": bench.csv("id,name\n1,a\n4,b\n2,c\n"), "to": to})).await, [2]);
        assert_eq!(bench.postgres("select id from a order by id").await, ["1", "2", "9"]);
    }
}
