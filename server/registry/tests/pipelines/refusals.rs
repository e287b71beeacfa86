//! With `on_error = "continue"`, the rows that a destination refuses are kept and the others arrive.

use heddle_model::FailedRow;
use serde_json::json;

use crate::databases::{Bench, on_all, on_both_mysqls};

on_all!(each_bad_row_is_kept_once, a_replace_without_a_good_row_keeps_the_old_ones);

fn numbers(kept: &[FailedRow]) -> Vec<u64> {
    kept.iter().map(|row| row.number).collect()
}

async fn each_bad_row_is_kept_once(bench: Bench) {
    bench
        .sql("create table t (id integer primary key, n integer not null check (n >= 0), code varchar(40) unique)")
        .await;
    let row = |id: u64| match id {
        1 => "1,,first\n".to_owned(),
        7_000 => "7000,many,x\n".to_owned(),
        9_000..9_020 => format!("{id},-1,y\n"),
        15_000 => "15000,1,the code of row 2\n".to_owned(),
        20_000 => "one,1,z\n".to_owned(),
        _ => format!("{id},{id},the code of row {id}\n"),
    };
    let from = bench.csv("id,n,code\n".to_owned() + &(1..=20_000).map(row).collect::<String>());
    let bad: Vec<u64> = [1, 7_000].into_iter().chain(9_000..9_020).chain([15_000, 20_000]).collect();
    for to in [json!({}), json!({"mode": "append"}), json!({"mode": "upsert", "key": ["id"]})] {
        bench.sql("delete from t").await;
        let kept = bench.kept_rows(json!({"from": from, "to": to})).await;
        assert_eq!(numbers(&kept), bad);
        assert_eq!([kept[0].column.as_deref(), kept[1].column.as_deref()], [Some("n"); 2]);
        assert_eq!(bench.sql("select count(*) from t").await, [(20_000 - bad.len()).to_string()]);
    }
    let update = |csv: &str| json!({"from": bench.csv(csv), "to": {"mode": "update", "key": ["id"]}});
    assert_eq!(numbers(&bench.kept_rows(update("id,n\n2,-1\n,5\n3,0\n")).await), [1, 2]);
    assert_eq!(numbers(&bench.kept_rows(update("id,n\n2,-1\n")).await), [1]);
    assert_eq!(bench.sql("select n from t where id < 4 order by id").await, ["2", "0"]);
}

async fn a_replace_without_a_good_row_keeps_the_old_ones(bench: Bench) {
    bench.run(json!({"from": bench.csv("n\n1\n")})).await;
    assert_eq!(numbers(&bench.kept_rows(json!({"from": bench.csv("n\nx\ny\n")})).await), [1, 2]);
    assert_eq!(bench.sql("select n from t").await, ["1"]);
}

on_both_mysqls!(super::Bench::with_postgres().await => servers_keep_the_rows_that_break_a_foreign_key);

async fn servers_keep_the_rows_that_break_a_foreign_key(bench: Bench) {
    let create = "create table parent (id int primary key); insert into parent values (1), (2); \
                  create table t (id int, foreign key (id) references parent (id)";
    bench.postgres(&format!("{create} deferrable initially deferred)")).await;
    bench.mysql(&format!("{create})")).await;
    for source in ["pg", "my"] {
        let kept = bench
            .kept_rows(json!({"from": bench.csv("id\n1\n9\n2\n"), "to": {"source": source, "mode": "append"}}))
            .await;
        assert_eq!((numbers(&kept), kept[0].column.as_deref()), (vec![2], Some("id")));
        let to = json!({"source": source, "table": "parent", "mode": "delete", "key": ["id"]});
        assert_eq!(numbers(&bench.kept_rows(json!({"from": bench.csv("id\n5\n1\n"), "to": to})).await), [2]);
    }
}

#[tokio::test]
async fn a_null_character_costs_postgres_one_row() {
    let bench = Bench::with_postgres().await;
    let from = bench.file("in.json", json!([{"s": "a"}, {"s": "b\0"}, {"s": "c"}]).to_string());
    let kept = bench.kept_rows(json!({"from": from, "to": {"source": "pg"}})).await;
    assert_eq!((numbers(&kept), kept[0].column.as_deref()), (vec![2], Some("s")));
    assert_eq!(bench.postgres("select s from t order by s").await, ["a", "c"]);
}

#[tokio::test]
async fn a_file_keeps_the_rows_that_it_cannot_spell() {
    let bench = Bench::new();
    let lines = |rows: &str| json!({"from": bench.file("in.json", rows), "to": {"source": "files", "file": "out", "format": "lines"}});
    assert_eq!(numbers(&bench.kept_rows(lines(r#"["a", "b\nc", null, ""]"#)).await), [2, 3]);
    assert_eq!(numbers(&bench.kept_rows(lines("[null]")).await), [1]);
    assert_eq!(bench.text("out"), "a\n\n");
}

#[tokio::test]
async fn a_line_that_cannot_be_read_costs_one_row() {
    let bench = Bench::new();
    for (file, content) in [("in.csv", "a,b\n1,x\n2,x,y\n3,x\n"), ("in.jsonl", "{\"a\":1}\n{\"a\":\n{\"a\":3}\n")] {
        let kept = bench.kept_rows(json!({"from": bench.file(file, content), "to": {"table": &file[3..]}})).await;
        assert_eq!(numbers(&kept), [2]);
        assert_eq!(bench.sql(&format!("select a from {}", &file[3..])).await, ["1", "3"]);
    }
}
