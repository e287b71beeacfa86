//! A large replace in PostgreSQL swaps the table where nobody can tell, and deletes its rows elsewhere.

use serde_json::{Value, json};
use sqlx::{Executor, PgConnection, Row};

use crate::databases::Bench;
use crate::support::until;

/// By its table, which passes unread, or by a query.
fn copy(is_read: bool) -> Value {
    let from = if is_read {
        json!({"source": "pg", "query": "table origin"})
    } else {
        json!({"source": "pg", "table": "origin"})
    };
    json!({"from": from, "to": {"source": "pg"}, "on_error": "continue"})
}

async fn loaded() -> Bench {
    let bench = Bench::with_postgres().await;
    bench.postgres("create table origin as select id, 1 as night, repeat('x', 1500) as padding from generate_series(1, 1000) id").await;
    bench.run(copy(false)).await;
    bench
}

/// Returns whether the table was swapped.
async fn next_night(bench: &Bench, is_read: bool) -> bool {
    let before = bench.postgres("update origin set night = night + 1; select 't'::regclass::oid").await;
    assert_eq!(bench.run(copy(is_read)).await.counts(), [1_000, 1_000, 0, 0]);
    assert_eq!(
        bench.postgres("select count(*) from t natural join origin union all select count(*) from t").await,
        ["1000"; 2]
    );
    assert_eq!(bench.postgres("select relname from pg_class where relname like '\\_heddle\\_new%'").await, [""; 0]);
    bench.postgres("select 't'::regclass::oid").await != before
}

async fn seen_by(reader: &mut PgConnection) -> String {
    reader.fetch_one("select count(*) || ' of night ' || max(night) from t").await.unwrap().get(0)
}

#[tokio::test]
async fn the_table_keeps_its_size_and_all_that_was_added_to_it() {
    let mut bench = loaded().await;
    let user = bench.add_user("pg").await;
    bench
        .postgres(&format!(
            "alter table t add primary key (id), add check (night > 0), add note text default 'n'; comment on table t is 'It''s ours';
             create index \"by USING night\" on t (night desc) where id > 1; grant select on t to public;
             grant insert on t to {user} with grant option; alter default privileges grant delete on tables to {user}"
        ))
        .await;
    let described = "select concat(relacl, obj_description(oid)) from pg_class where oid = 't'::regclass
        union all select indexdef from pg_indexes where tablename = 't' union all select max(note) from t
        union all select conname || pg_get_constraintdef(oid) from pg_constraint where conrelid = 't'::regclass order by 1";
    let (before, mut sizes) = (bench.postgres(described).await, Vec::new());
    for is_read in [false, true, false] {
        assert!(next_night(&bench, is_read).await);
        assert_eq!(bench.postgres(described).await, before);
        sizes.extend(bench.postgres("select pg_total_relation_size('t')").await);
    }
    assert!(sizes.iter().all(|size| *size == sizes[0]), "{sizes:?}");
    assert_eq!(
        bench.postgres("select n_distinct from pg_stats where (tablename, attname) = ('t', 'night')").await,
        ["1"]
    );

    // The twin's key is built last, and the row that breaks it is still found.
    bench.postgres("update origin set id = 7 where id = 900").await;
    for is_read in [false, true] {
        assert_eq!(bench.failed_numbers(copy(is_read)).await.len(), 1);
        assert_eq!(bench.postgres("select count(*) from t").await, ["999"]);
    }
}

#[tokio::test]
async fn a_reader_at_repeatable_read_sees_the_old_rows_or_the_new() {
    let bench = loaded().await;
    let mut reader = bench.connect().await;
    for (night, is_read) in [(2, false), (4, true)] {
        reader.execute("begin isolation level repeatable read; select 1").await.unwrap();
        assert!(next_night(&bench, is_read).await);
        assert_eq!(seen_by(&mut reader).await, format!("1000 of night {night}"));
        // It has now used the table, and keeps its rows.
        assert!(!next_night(&bench, is_read).await);
        assert_eq!(seen_by(&mut reader).await, format!("1000 of night {night}"));
        reader.execute("commit").await.unwrap();
    }
}

/// Autovacuum holds this lock, and is ended once another has waited a second for it.
#[tokio::test]
async fn a_swap_outwaits_autovacuum() {
    let bench = loaded().await;
    let mut vacuum = bench.connect().await;
    vacuum.execute("begin; lock t in share update exclusive mode").await.unwrap();
    let give_way = async {
        let waits = "select 1 from pg_locks where relation = 't'::regclass and waitstart < clock_timestamp() - interval '100 ms'";
        until(async || !bench.postgres(waits).await.is_empty()).await;
        vacuum.execute("commit").await.unwrap();
    };
    assert!(tokio::join!(next_night(&bench, false), give_way).0);
}

#[tokio::test]
async fn a_table_on_which_anything_depends_is_not_swapped() {
    let bench = loaded().await;
    for (add, remove) in [
        ("create view v as table t", "drop view v"),
        ("create function f(t) returns int language sql as 'select 1'", "drop function f"),
        ("create statistics s on id, night from t", "drop statistics s"),
        ("create publication p for table t", "drop publication p; alter table t replica identity default"),
        ("alter table t set (fillfactor = 50)", "alter table t reset (fillfactor)"),
        ("grant select (id) on t to public", "revoke select (id) on t from public"),
        ("alter table t add constraint c check (id > 0) not valid", "alter table t drop constraint c"),
        ("alter table t add n serial", "alter table t drop n"),
        ("alter table t enable row level security", "alter table t disable row level security"),
        ("create table p (like t); alter table t inherit p", "alter table t no inherit p"),
    ] {
        bench.postgres(add).await;
        assert!(!next_night(&bench, false).await, "{add}");
        bench.postgres(remove).await;
    }
    assert!(next_night(&bench, false).await);
    bench.postgres("delete from _heddle_tables").await;
    assert!(!next_night(&bench, false).await, "a user's table");
}

#[tokio::test]
async fn a_view_that_comes_during_the_load_is_not_lost() {
    let bench = loaded().await;
    let wait =
        "create function gate() returns int language sql immutable as 'select 1 from pg_advisory_xact_lock_shared(7)'";
    let mut gate = bench.connect().await;
    bench.postgres(&format!("{wait}; alter table t add check (gate() > 0)")).await;
    gate.execute("select pg_advisory_lock(7)").await.unwrap();
    let running = bench.start(copy(false));
    let waiting = "select 1 from pg_stat_activity where datname = current_database() and wait_event = 'advisory'";
    until(async || !bench.postgres(waiting).await.is_empty()).await;
    bench.postgres("create view late as table t").await;
    gate.execute("select pg_advisory_unlock(7)").await.unwrap();
    running.succeed().await;
    assert_eq!(bench.postgres("select count(*) from late").await, ["1000"]);
}
