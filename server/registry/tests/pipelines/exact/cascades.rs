//! A replace changes no other table, and leaves none of its own old rows.

use serde_json::{Value, json};

use crate::databases::{Bench, on_both_mysqls};

on_both_mysqls!(a_child_elsewhere_or_behind_a_view_is_found, a_child_that_the_user_cannot_see_keeps_its_rows);

fn replace(bench: &Bench, source: &str, table: &str) -> Value {
    json!({"from": bench.csv("n\n1\n3\n"), "to": {"source": source, "table": table}})
}

#[tokio::test]
async fn postgres_follows_views_partitions_and_heirs() {
    let bench = Bench::with_postgres().await;
    let setup = "create table a (n int primary key); create view inner_view as table a; create view v as table inner_view; \
         create table of_a (n int references a on delete cascade); \
         create table p (n int primary key) partition by range (n); create table p1 partition of p default; \
         create table of_p1 (n int references p1 on delete set null); \
         create table parent (n int); create table heir (primary key (n)) inherits (parent); \
         create table of_heir (n int references heir on delete cascade); \
         create table cities (n int); create table capitals () inherits (cities); \
         insert into a values (1); insert into p values (1); insert into heir values (1); insert into capitals values (1); \
         insert into of_a values (1); insert into of_p1 values (1); insert into of_heir values (1)";
    bench.postgres(setup).await;
    for (table, other) in [("v", "of_a"), ("p", "of_p1"), ("parent", "of_heir"), ("cities", "capitals")] {
        bench.refuse(replace(&bench, "pg", table), &[&format!("`{other}`"), "upsert"]).await;
        assert_eq!(bench.postgres(&format!("table {other}")).await, ["1"]);
    }
    bench.postgres("drop table of_a, of_p1; alter table p add boss int references p on delete cascade").await;
    for table in ["v", "p"] {
        bench.run(replace(&bench, "pg", table)).await;
        assert_eq!(bench.postgres(&format!("select n from {table} order by n")).await, ["1", "3"]);
    }
}

#[tokio::test]
async fn old_rows_that_cannot_be_deleted_fail_a_replace() {
    let bench = Bench::with_postgres().await;
    let create = "create table t (n int); insert into t values (1), (2);";
    bench.postgres(&format!("{create} create rule keep as on delete to t where old.n = 1 do instead nothing")).await;
    let trigger = "create trigger keep before delete on t when old.n = 1 begin select raise(ignore); end";
    bench.sqlite("local.db", &format!("{create} {trigger}"));
    for source in ["pg", "local"] {
        bench.refuse(replace(&bench, source, "t"), &["keeps old rows"]).await;
    }
    assert_eq!(bench.postgres("select n from t order by n").await, ["1", "2"]);
    assert_eq!(bench.sqlite("local.db", "select n from t order by n"), ["1", "2"]);
}

async fn a_child_elsewhere_or_behind_a_view_is_found(bench: Bench) {
    let own = bench.mysql("select database()").await.remove(0);
    let setup = format!(
        "create table t (n int primary key); insert into t values (1); create view w as select n from t; \
         create view v as select n from w; create database {own}_b; \
         create table {own}_b.t (n int, foreign key (n) references {own}.t (n) on delete cascade); insert into {own}_b.t values (1)"
    );
    bench.mysql(&setup).await;
    for table in ["t", "v"] {
        bench.refuse(replace(&bench, "my", table), &[&format!("`{own}_b.t`"), "upsert"]).await;
    }
    assert_eq!(bench.mysql(&format!("select n from {own}_b.t")).await, ["1"]);
}

async fn a_child_that_the_user_cannot_see_keeps_its_rows(mut bench: Bench) {
    let user = bench.add_user("my").await;
    let setup = format!(
        "create table t (n int primary key); insert into t values (1), (2); grant select, insert, delete on t to {user}; \
         create table child (n int, foreign key (n) references t (n) on delete cascade); insert into child values (1); \
         create table strict (n int, foreign key (n) references t (n)); insert into strict values (2)"
    );
    bench.mysql(&setup).await;
    bench.refuse(replace(&bench, "limited", "t"), &["foreign key constraint fails"]).await;
    bench.mysql("delete from strict").await;
    bench.run(replace(&bench, "limited", "t")).await;
    assert_eq!(bench.mysql("select n from t order by n").await, ["1", "3"]);
    assert_eq!(bench.mysql("select n from child").await, ["1"]);
}
