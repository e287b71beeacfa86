//! Tables and servers as other people have set them up.

use heddle_model::CursorAnswer;
use heddle_runner::RunSpec;
use serde_json::{Value, json};

use crate::databases::{Bench, on_all, on_both_mysqls};
use crate::support::with;

on_all!(a_generated_column_is_left_to_its_table, a_new_column_is_filled_for_old_rows_or_the_run_asks);
on_both_mysqls!(a_table_of_300_columns_is_made, a_cursor_reads_large_json, each_keyed_mode_works_without_an_index);

fn keyed(from: Value, mode: &str) -> Value {
    json!({"from": from, "to": {"mode": mode, "key": ["id"]}})
}

async fn a_generated_column_is_left_to_its_table(bench: Bench) {
    bench.sql("create table t (twice int generated always as (n * 2) stored, id int primary key, n int)").await;
    bench.run(json!({"from": bench.csv("twice,id,n\n2,1,1\n")})).await;
    bench.run(keyed(bench.csv("twice,id,n\n10,1,5\n6,2,3\n"), "upsert")).await;
    assert_eq!(bench.sql("select id, n, twice from t order by id").await, ["1|5|10", "2|3|6"]);
}

async fn a_new_column_is_filled_for_old_rows_or_the_run_asks(mut bench: Bench) {
    bench.source("shop", json!({"kind": "sqlite", "path": "shop.db"}));
    let from = json!({"source": "shop", "table": "people", "cursor": "id"});
    let run = async |pipeline: &Value, answer| {
        let spec = RunSpec { answer, ..bench.spec(pipeline.clone()) };
        bench.run_spec(spec).await.map(|host| host.progress.lock().unwrap().rows_written)
    };
    let rows = "with recursive n (id) as (select 1 union all select id + 1 from n where id < 5000) select id from n";
    bench.sqlite("shop.db", &format!("create table people (id integer primary key); insert into people {rows}"));
    let (upsert, append) =
        (keyed(from.clone(), "upsert"), json!({"from": from, "to": {"table": "log", "mode": "append"}}));
    for pipeline in [&upsert, &append] {
        assert_eq!(run(pipeline, None).await.unwrap(), 5_000);
    }

    bench.sqlite("shop.db", "alter table people add tier text default 'std'; insert into people values (5001, 'gold')");
    assert_eq!((run(&upsert, None).await.unwrap(), run(&upsert, None).await.unwrap()), (5_001, 0));
    assert_eq!(bench.sql("select count(*) from t where tier = 'std'").await, ["5000"]);
    assert!(run(&append, None).await.unwrap_err().message.contains("the column `tier` is new"));
    assert_eq!((run(&append, Some(CursorAnswer::Keep)).await.unwrap(), run(&append, None).await.unwrap()), (1, 0));

    bench.sqlite("shop.db", "alter table people add rank_of integer default 7");
    assert!(run(&append, None).await.is_err());
    assert_eq!(run(&append, Some(CursorAnswer::Replace)).await.unwrap(), 5_001);
    assert_eq!(bench.sql("select count(*), sum(rank_of) from log").await, ["5001|35007"]);
}

async fn a_table_of_300_columns_is_made(bench: Bench) {
    for (table, value) in [("numbers", "1.5"), ("words", "abc")] {
        let header = Vec::from_iter((0..300).map(|place| format!("c{place}"))).join(",");
        let to = json!({"source": "my", "table": table});
        for _ in 0..2 {
            bench.run(json!({"from": bench.csv(format!("{header}\n{}\n", [value; 300].join(","))), "to": to})).await;
        }
        assert_eq!(bench.mysql(&format!("select count(*) from {table} where c299 = '{value}'")).await, ["1"]);
    }
    let header = Vec::from_iter((0..300).map(|place| format!("c{place}"))).join(",");
    let too_fine = bench.csv(format!("{header}\n{}\n", ["0.1234567890123456789"; 300].join(",")));
    bench.refuse(json!({"from": too_fine, "to": {"source": "my", "table": "fine"}}), &["row 1", "c0"]).await;
}

async fn a_cursor_reads_large_json(bench: Bench) {
    bench.mysql("create table docs (n int, body json); insert into docs values (2, json_array(repeat('a', 3000000))), (1, '1')").await;
    bench.run(json!({"from": {"source": "my", "table": "docs", "cursor": "n"}})).await;
    assert_eq!(bench.sqlite("data/warehouse.db", "select length(body) from t order by n"), ["1", "3000004"]);
}

async fn each_keyed_mode_works_without_an_index(bench: Bench) {
    for (mode, expected) in [
        ("upsert", &["a|3", "b|0", "c|4"][..]),
        ("update", &["a|3", "b|0"]),
        ("insert_missing", &["a|0", "b|0", "c|2"]),
        ("delete", &["b|0"]),
    ] {
        bench
            .mysql(
                "drop table if exists t; create table t (id varchar(1000) character set utf8mb4, n int); insert into t values ('a', 0), ('b', 0)",
            )
            .await;
        let to = json!({"source": "my", "mode": mode, "key": ["id"]});
        bench.run(json!({"from": bench.csv("id,n\na,1\nc,2\na,3\nc,4\n"), "to": to})).await;
        assert_eq!(bench.mysql("select id, n from t order by id").await, expected, "{mode}");
    }
}

#[tokio::test]
async fn an_upsert_scans_a_table_without_an_index_twice() {
    let bench = Bench::new().and_mysql().await.storing_in("my");
    bench.mysql("set global userstat = 1; create table t as select seq as id, 0 as n from seq_1_to_10000").await;
    let rows = String::from_iter((9_951..=10_050).map(|id| format!("{id},1\n")));
    bench.run(keyed(bench.csv(format!("id,n\n{rows}")), "upsert")).await;
    let read = "select rows_read from information_schema.table_statistics where table_schema = database() and table_name = 't'";
    let read: u64 = bench.mysql(read).await[0].parse().unwrap();
    assert!((10_000..40_000).contains(&read), "{read}");
    assert_eq!(bench.mysql("select count(*), sum(n) from t").await, ["10050|100"]);
}

#[tokio::test]
async fn a_server_may_insist_on_primary_keys_and_safe_updates() {
    let mut bench = Bench::new().and_mysql8().await;
    let user = bench.add_user("my").await;
    // Every other login of the server runs this too, and stays as it is.
    let strict = format!(
        "set @own = if(user() like '{user}@%', 'set sql_require_primary_key = 1, sql_safe_updates = 1', 'do 0'); prepare own from @own; execute own"
    );
    bench.mysql(&format!("grant all on {user}.* to {user}; grant session_variables_admin on *.* to {user}; set global init_connect = \"{strict}\"")).await;
    let asked = bench
        .preview(json!({"from": {"source": "limited", "query": "select @@sql_require_primary_key as n"}}), 1)
        .await;
    assert_eq!(asked.unwrap().rows, [[Some("1".to_owned())]]);
    for (rows, to) in [("1,1", json!({})), ("2,2", json!({})), ("2,3", json!({"mode": "upsert", "key": ["id"]}))] {
        bench
            .run(json!({"from": bench.csv(format!("id,n\n{rows}\n")), "to": with(to, json!({"source": "limited"}))}))
            .await;
    }
    let copy = bench.preview(json!({"from": {"source": "limited", "table": "t"}}), 5).await.unwrap();
    assert_eq!(copy.rows, [["2", "3"].map(|value| Some(value.to_owned()))]);
}

#[tokio::test]
async fn a_sequence_ends_up_past_the_copied_ids_and_never_goes_back() {
    let bench = Bench::with_postgres().await.storing_in("pg");
    for (definition, next) in [
        ("serial", "42"),
        ("bigint generated always as identity", "42"),
        ("int default nextval('loose')", "42"),
        ("int generated by default as identity (start 1000)", "1000"),
        ("int generated by default as identity (increment -1 maxvalue 100 start 100)", "6"),
    ] {
        bench.sql(&format!("drop table if exists t; create sequence if not exists loose; create table t (id {definition} primary key, n int)")).await;
        bench.run(keyed(bench.csv("id,n\n41,0\n7,0\n"), "upsert")).await;
        assert_eq!(bench.sql("insert into t (n) values (1) returning id").await, [next], "{definition}");
    }
}

#[tokio::test]
async fn multiranges_json_lists_and_a_publication_of_all_tables_are_no_obstacle() {
    let bench = Bench::with_postgres().await.storing_in("pg");
    bench.sql("create publication everything for all tables; create table spans as select 1 as id, '{[1,3),[5,7)}'::int4multirange as r").await;
    let query = json!({"source": "pg", "query": "select * from spans where id::text = :one;"});
    for from in [json!({"source": "pg", "table": "spans"}), query] {
        bench.run(json!({"params": {"one": "1"}, "from": from})).await;
        bench
            .run(json!({"params": {"one": "1"}, "from": from, "to": {"table": "u", "mode": "upsert", "key": ["id"]}}))
            .await;
    }
    assert_eq!(bench.sql("select t.id + 1, t.r, u.r from t, u").await, ["2|{[1,3),[5,7)}|{[1,3),[5,7)}"]);

    bench.sql("create table lists (words text[], grid numeric[], things jsonb[])").await;
    let row = r#"{"words": ["a,b", "say \"\\\"", null, "NULL"], "grid": [[0.10000000000000000001], [2]], "things": [{"a": 1}, "b"]}"#;
    bench.run(json!({"from": bench.file("lists.jsonl", row), "to": {"table": "lists", "mode": "append"}})).await;
    assert_eq!(bench.sql(&format!("select to_jsonb(lists) = '{row}' from lists")).await, ["t"]);
}
