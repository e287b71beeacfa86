//! A row counts as written only if the database has taken it.

use serde_json::{Value, json};

use crate::databases::{Bench, on_both_mysqls};
use crate::support::many_rows;

on_both_mysqls!(long_keys_are_told_apart, an_updatable_view_takes_rows);

fn load(bench: &Bench, source: &str, mode: &str, csv: &str) -> Value {
    let key: &[&str] = if ["append", "replace"].contains(&mode) { &[] } else { &["id"] };
    json!({"from": bench.csv(csv), "to": {"source": source, "mode": mode, "key": key}})
}

fn trigger(events: &str, table: &str, body: &str) -> String {
    format!(
        "create function hook() returns trigger language plpgsql as $$ begin {body} end $$; \
         create trigger hook {events} on {table} for each row execute function hook()"
    )
}

#[tokio::test]
async fn rows_that_a_postgres_trigger_drops_are_failed_rows() {
    let bench = Bench::with_postgres().await;
    let body = "if coalesce(new.name, old.name) like '%bad' then return null; end if; return coalesce(new, old);";
    let audit = "create table audit (id int); create function note() returns trigger language plpgsql as \
                 $$ begin insert into audit values (new.id), (new.id); return null; end $$; \
                 create trigger note after insert on t for each row execute function note()";
    let create = "create table t (id int, name text); insert into t values (9, 'old bad')";
    bench.postgres(&format!("{create}; {}; {audit}", trigger("before insert or update or delete", "t", body))).await;
    for mode in ["append", "upsert", "insert_missing"] {
        bench.postgres("delete from t").await;
        assert_eq!(bench.failed_numbers(load(&bench, "pg", mode, "id,name\n1,a\n2,bad\n3,c\n")).await, [2], "{mode}");
        assert_eq!(bench.postgres("select id from t order by id").await, ["1", "3", "9"]);
    }
    assert_eq!(bench.failed_numbers(load(&bench, "pg", "update", "id,name\n1,bad\n3,d\n7,e\n")).await, [1]);
    assert_eq!(bench.failed_numbers(load(&bench, "pg", "upsert", "id,name\n3,bad\n")).await, [1]);
    assert_eq!(bench.failed_numbers(load(&bench, "pg", "delete", "id\n1\n7\n9\n")).await, [3]);
    assert_eq!(bench.postgres("select * from t order by id").await, ["3|d", "9|old bad"]);
}

#[tokio::test]
async fn a_table_that_passes_through_is_counted_too() {
    let bench = Bench::with_postgres().await;
    let create = "create table a as select g as id, repeat('x', 100) as name from generate_series(1, 20000) g; \
                  create table t (like a)";
    let body = "return case when new.id <> 77 then new end;";
    bench.postgres(&format!("{create}; {}", trigger("before insert", "t", body))).await;
    bench.refuse(json!({"from": {"source": "pg", "table": "a"}, "to": {"source": "pg"}}), &["row 77", "skipped"]).await;
    assert_eq!(bench.postgres("select count(*) from t").await, ["0"]);
}

#[tokio::test]
async fn rows_that_a_rule_drops_are_failed_rows() {
    let bench = Bench::with_postgres().await;
    let rule = "create rule quiet as on insert to t where new.name = 'bad' do instead nothing";
    bench.postgres(&format!("create table t (id int, name text); {rule}")).await;
    assert_eq!(bench.failed_numbers(load(&bench, "pg", "upsert", "id,name\n1,a\n2,bad\n")).await, [2]);
    assert_eq!(bench.postgres("select id from t").await, ["1"]);
}

#[tokio::test]
async fn postgres_may_route_rows_and_skip_idle_updates() {
    let table = "create table t (id int, name text)";
    let route = |to: &str| format!("insert into {to} values (new.*); return null;");
    let view = "create table base (id int, name text); create view t as table base";
    for setup in [
        format!(
            "{table} partition by hash (id); create table t0 partition of t for values with (modulus 1, remainder 0)"
        ),
        format!("{table}; create table heir () inherits (t); {}", trigger("before insert", "t", &route("heir"))),
        view.to_owned(),
        format!("{view}; {}", trigger("instead of insert", "t", &route("base"))),
        format!(
            "{table}; create trigger idle before update on t for each row execute function suppress_redundant_updates_trigger()"
        ),
    ] {
        let bench = Bench::with_postgres().await;
        bench.postgres(&setup).await;
        for (mode, csv, rows) in [
            ("append", "id,name\n1,a\n".to_owned(), "1"),
            ("replace", many_rows(40_000), "40000"),
            ("replace", many_rows(2), "2"),
            ("upsert", many_rows(3), "3"),
            ("delete", many_rows(1), "2"),
        ] {
            let host = bench.run(load(&bench, "pg", mode, &csv)).await;
            assert_eq!(bench.postgres("select count(*) from t").await, [rows], "{mode} after {setup}");
            assert_eq!(*host.warnings.lock().unwrap(), [""; 0]);
        }
    }
    let bench = Bench::with_postgres().await;
    bench
        .postgres(&format!("{table}; create table far (like t); {}", trigger("before insert", "t", &route("far"))))
        .await;
    assert!(bench.run(load(&bench, "pg", "append", &many_rows(3))).await.has_warned("other tables"));
    assert_eq!(bench.postgres("select count(*) from far").await, ["3"]);
}

#[tokio::test]
async fn rows_that_sqlite_ignores_or_fills_in_are_failed_rows() {
    for table in [
        "t (id integer, name text not null on conflict ignore)",
        "t (id integer, name text not null on conflict replace default 'none')",
        "t (id integer, name text); \
         create trigger i before insert on t when new.name is null begin select raise(ignore); end; \
         create trigger u before update on t when new.name is null or new.name = old.name begin select raise(ignore); end",
    ] {
        let bench = Bench::new();
        bench.sqlite("local.db", &format!("create table {table}"));
        for mode in ["replace", "upsert", "insert_missing"] {
            assert_eq!(
                bench.failed_numbers(load(&bench, "local", mode, "id,name\n1,a\n2,\n3,c\n")).await,
                [2],
                "{table}"
            );
        }
        for mode in ["upsert", "update"] {
            assert_eq!(bench.failed_numbers(load(&bench, "local", mode, "id,name\n1,\n3,d\n")).await, [1], "{table}");
        }
        assert_eq!(bench.sqlite("local.db", "select * from t order by id"), ["1|a", "3|d"]);
    }
}

#[tokio::test]
async fn sqlite_may_route_rows() {
    let bench = Bench::new();
    let route =
        "create trigger route before insert on t begin insert into far values (new.id); select raise(ignore); end";
    bench.sqlite("local.db", &format!("create table t (id integer); create table far (id); {route}"));
    assert!(bench.run(load(&bench, "local", "append", "id\n1\n2\n")).await.has_warned("other tables"));
    assert_eq!(bench.sqlite("local.db", "select id from far"), ["1", "2"]);
}

async fn long_keys_are_told_apart(bench: Bench) {
    let start = "k".repeat(5_000);
    let csv = format!("id,n\n{start}a,1\n{start}b,2\n{start}A,3\n\"{start}b \",4\n{start}a,5\n");
    bench.run(load(&bench, "my", "upsert", &csv)).await;
    assert_eq!(bench.mysql("select n from t order by n").await, ["2", "3", "4", "5"]);

    // A user's own collation decides which keys are the same.
    bench
        .mysql("drop table t; delete from _heddle_tables; create table t (id text collate utf8mb4_general_ci, n int)")
        .await;
    bench.run(load(&bench, "my", "upsert", &csv)).await;
    assert_eq!(bench.mysql("select n from t order by n").await, ["4", "5"]);
}

async fn an_updatable_view_takes_rows(bench: Bench) {
    bench.mysql("create table base (id int primary key, name text); create view t as select * from base").await;
    for (mode, rows) in [("append", 1), ("replace", 2), ("upsert", 3)] {
        bench.run(load(&bench, "my", mode, &many_rows(rows))).await;
        assert_eq!(bench.mysql("select count(*) from base").await, [rows.to_string()]);
    }
}
