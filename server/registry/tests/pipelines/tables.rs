//! Write modes and changes of shape, which are the same in every database.

use heddle_runner::Progress;
use serde_json::json;

use crate::databases::{Bench, on_all};
use crate::support::{many_rows, with};

on_all!(
    replace_keeps_views_and_indexes,
    a_failure_keeps_the_old_rows,
    an_append_is_not_repeated_by_a_second_attempt,
    an_upsert_keeps_the_last_row_of_each_key,
    the_other_keyed_modes_act_as_if_row_by_row,
    keys_are_compared_exactly,
    no_rows_empty_the_table,
    a_new_column_is_added_and_any_other_change_is_refused,
    inferred_types_widen,
    a_users_table_keeps_its_definition,
    odd_names_stay_names,
    loads_run_side_by_side,
);

async fn replace_keeps_views_and_indexes(bench: Bench) {
    bench.run(json!({"from": bench.csv(many_rows(2))})).await;
    bench.sql("create view v as select id from t; create unique index by_id on t (id)").await;
    for count in [40_000, 3] {
        let host = bench.run(json!({"from": bench.csv(many_rows(count))})).await;
        let rows = count as u64;
        let Progress { rows_read, rows_written, rows_failed, .. } = *host.progress.lock().unwrap();
        assert_eq!([rows_read, rows_written, rows_failed], [rows, rows, 0]);
        assert_eq!(bench.sql("select count(*), max(id) from v").await, [format!("{count}|{count}")]);
        bench.refuse(json!({"from": bench.csv("id,name\n1,a\n1,b\n")}), &["row 2 (in.csv, line 3)"]).await;
    }
}

async fn a_failure_keeps_the_old_rows(bench: Bench) {
    bench.run(json!({"from": bench.csv("id,name\n1,old\n")})).await;
    let from = bench.csv(many_rows(40_000) + "n/a,last\n");
    for to in [json!({}), json!({"mode": "append"}), json!({"mode": "upsert", "key": ["id"]})] {
        bench.refuse(json!({"from": from, "to": to}), &["row 40001", "column `id`", "`n/a`", "`null`"]).await;
        assert_eq!(bench.sql("select * from t").await, ["1|old"]);
    }
}

async fn an_append_is_not_repeated_by_a_second_attempt(bench: Bench) {
    let pipeline = json!({"from": bench.csv(many_rows(2)), "to": {"mode": "append"}});
    let spec = bench.spec(pipeline.clone());
    bench.run_spec(spec.clone()).await.unwrap();
    bench.run_spec(spec).await.unwrap();
    assert_eq!(bench.sql("select count(*) from t").await, ["2"]);
    bench.run(pipeline).await;
    assert_eq!(bench.sql("select count(*) from t").await, ["4"]);
    assert_eq!(bench.warehouse().tables().await.unwrap()[0].rows, 4);
}

async fn an_upsert_keeps_the_last_row_of_each_key(bench: Bench) {
    let upsert = |csv| json!({"from": bench.csv(csv), "to": {"mode": "upsert", "key": ["ID"]}});
    bench.run(upsert("id,v\n1,a\n2,b\n1,c\n")).await;
    bench.run(upsert("id,v\n2,d\n3,e\n3,f\n")).await;
    assert_eq!(bench.sql("select * from t order by id").await, ["1|c", "2|d", "3|f"]);
    assert_eq!(bench.warehouse().tables().await.unwrap()[0].rows, 3);
    bench.refuse(upsert("id,v\n,x\n"), &["row 1", "column `id`", "required"]).await;
    bench.refuse(upsert("v\nx\n"), &["`key` names the column `ID`"]).await;
}

async fn the_other_keyed_modes_act_as_if_row_by_row(bench: Bench) {
    bench.sql("create table mine (id integer primary key, v varchar(9), w varchar(9))").await;
    for table in ["t", "mine"] {
        let write = |mode: &str, csv: &str| json!({"from": bench.csv(csv), "to": {"table": table, "mode": mode, "key": ["id"]}});
        let rows = async || bench.sql(&format!("select * from {table} order by id")).await;
        if table == "t" {
            bench.refuse(write("delete", "id\n1\n"), &["no such table"]).await;
        }
        bench.run(write("insert_missing", "id,v,w\n1,a,x\n2,b,x\n1,c,x\n")).await;
        bench.run(write("insert_missing", "ID,V,W\n2,d,x\n3,e,x\n")).await;
        bench.run(write("update", "id,v\n3,f\n4,g\n3,h\n")).await;
        assert_eq!(rows().await, ["1|a|x", "2|b|x", "3|h|x"]);
        bench.run(write("delete", "other,id\nx,2\nx,9\nx,2\n")).await;
        // A single row, as from a step.
        bench.run(write("upsert", "id,v,w\n5,\\N\t,\n")).await;
        bench.run(write("update", "id,w\n1,y\n")).await;
        bench.run(write("insert_missing", "id,v,w\n1,z,z\n")).await;
        bench.run(write("delete", "id\n3\n")).await;
        assert_eq!(rows().await, ["1|a|y", "5|\\N\t|NULL"]);
        let host = bench.run(write("update", "id,v\n7,g\n")).await;
        assert!(host.warnings.lock().unwrap()[0].contains("none of its keys"));
    }
    assert!(bench.warehouse().tables().await.unwrap().iter().all(|table| table.rows == 2));
}

async fn keys_are_compared_exactly(bench: Bench) {
    let rows = "k,n\na,9007199254740992\nA,9007199254740992\n\"a \",9007199254740992\na,9007199254740993\n😀,1\n😁,1\n";
    for _ in 0..2 {
        bench.run(json!({"from": bench.csv(rows), "to": {"mode": "upsert", "key": ["k", "n"]}})).await;
        assert_eq!(bench.sql("select count(*) from t").await, ["6"]);
    }
}

async fn no_rows_empty_the_table(bench: Bench) {
    for (rows, count) in [("[]", "0"), ("[]", "0"), (r#"[{"a": 1}]"#, "1"), ("[]", "0")] {
        bench.run(json!({"from": bench.file("in.json", rows)})).await;
        assert_eq!(bench.sql("select count(*) from t").await, [count]);
    }
    bench.run(json!({"from": bench.csv("a\n")})).await;
    bench.run(json!({"from": bench.csv("a\n7\n")})).await;
    assert_eq!(bench.sql("select * from t").await, ["7"]);
}

async fn a_new_column_is_added_and_any_other_change_is_refused(bench: Bench) {
    bench.run(json!({"from": bench.csv("a\n1\n")})).await;
    bench.run(json!({"from": bench.csv("B,A\nx,2\n"), "to": {"mode": "append"}})).await;
    bench.refuse(json!({"from": bench.csv("a\n3\n")}), &["no longer gives the column `B`"]).await;
    let retyped = with(bench.csv("a,b\n3,y\n"), json!({"types": {"a": "text"}}));
    bench.refuse(json!({"from": retyped}), &["`a` is now text, but was an integer"]).await;
    assert_eq!(bench.sql("select * from t order by a").await, ["1|NULL", "2|x"]);

    bench.warehouse().drop_table("t").await.unwrap();
    bench.run(json!({"from": retyped})).await;
}

async fn inferred_types_widen(bench: Bench) {
    for row in [r#"{"a": 1, "b": null}"#, r#"{"a": 0.1234567890123456789, "b": 10}"#, r#"{"b": 9}"#] {
        bench.run(json!({"from": bench.file("in.json", row), "to": {"mode": "append"}})).await;
    }
    assert_eq!(
        bench.sql("select * from t order by b is not null, b").await,
        ["1|NULL", "NULL|9", "0.1234567890123456789|10"]
    );
}

async fn a_users_table_keeps_its_definition(bench: Bench) {
    bench
        .sql("create table t (id integer primary key, name text check (name <> 'bad'), note varchar(9) default 'kept')")
        .await;
    bench.run(json!({"from": bench.csv(many_rows(40_000).replacen("id,name", "ID,Name", 1))})).await;
    bench.refuse(json!({"from": bench.csv("id,name\n1,ok\n2,bad\n")}), &["row 2"]).await;
    bench.refuse(json!({"from": bench.csv("id,other\n1,x\n")}), &["no column `other`"]).await;
    bench.refuse(json!({"from": bench.csv("id\n00501\n")}), &["`00501`", "leading zeros"]).await;
    assert_eq!(bench.sql("select count(*), min(note) from t").await, ["40000|kept"]);
}

async fn odd_names_stay_names(bench: Bench) {
    let to = json!({"table": "a\"; drop :x", "mode": "upsert", "key": ["sel'ect"]});
    for _ in 0..2 {
        bench.run(json!({"from": bench.csv("sel'ect,\"q\"\"$1 :y\"\n1,2\n"), "to": to})).await;
    }
    let rows = bench.warehouse().rows("a\"; drop :x", &Default::default(), 0, 10).await.unwrap();
    assert_eq!((rows.columns[1].name.as_str(), rows.page.total), ("q\"$1 :y", 1));
    bench.run(json!({"from": bench.file("in.json", r#"{"id": 1, "ID": 2}"#)})).await;
    let rows = bench.warehouse().rows("t", &Default::default(), 0, 10).await.unwrap();
    assert_eq!(Vec::from_iter(rows.columns.iter().map(|column| &column.name)), ["id", "ID_4d59d8"]);
}

async fn loads_run_side_by_side(bench: Bench) {
    let (good, bad) =
        (bench.csv("id\n1\n"), with(bench.file("bad.csv", "id\n1\nx\n"), json!({"types": {"id": "integer"}})));
    let start = |index: usize| {
        bench.start(json!({"from": if index % 4 == 3 { &bad } else { &good }, "to": {"mode": "append"}}))
    };
    for (index, running) in (0..16).map(start).collect::<Vec<_>>().into_iter().enumerate() {
        assert_eq!(running.task.await.unwrap().is_err(), index % 4 == 3);
    }
    assert_eq!(bench.sql("select count(*) from t").await, ["12"]);
}
