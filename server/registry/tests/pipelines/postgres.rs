//! What is particular to PostgreSQL.

use serde_json::{Value, json};
use sqlx::Executor;

use crate::support::{Bench, until, with};

fn query(sql: &str) -> Value {
    json!({"from": {"source": "pg", "query": sql}})
}

async fn backends(bench: &Bench, condition: &str) -> usize {
    let own = "datname = current_database() and application_name = 'heddle'";
    bench.postgres(&format!("select 1 from pg_stat_activity where {own} and {condition}")).await.len()
}

#[tokio::test]
async fn values_are_bound_with_the_type_that_their_place_needs() {
    let bench = Bench::with_postgres().await;
    let sql = "select :scheduled_time - interval '1 day' as a, date '2026-01-31' > :day as b, :text as c, \
               :text is null as d, date '2026-01-31' - :n as e, ':n' as f, g \
               from generate_series(1, 25000) g order by g desc; -- :nothing";
    bench.run(with(query(sql), json!({"params": {"day": "2026-01-01", "text": "'; drop --", "n": 30}}))).await;
    assert_eq!(
        bench.sql("select * from t limit 1").await,
        ["2026-02-28 02:00:00+00:00|1|'; drop --|0|2026-01-01|:n|25000"]
    );
    assert_eq!(bench.sql("select count(*) from t").await, ["25000"]);
    assert_eq!(backends(&bench, "state = 'idle'").await, 1);
}

#[tokio::test]
async fn a_copy_keeps_the_types_that_have_no_counterpart() {
    let bench = Bench::with_postgres().await;
    bench.postgres("create schema s; create type mood as enum ('ok')").await;
    let sql =
        "select gen_random_uuid() as u, array[1, 2] as l, interval '1 day' as i, 'ok'::mood as m, 'ab'::char(2) as c";
    bench.run(with(query(sql), json!({"to": {"source": "pg", "table": "s.copy"}}))).await;
    let types = "select pg_typeof(u), l[2], pg_typeof(i), pg_typeof(m), c from s.copy";
    assert_eq!(bench.postgres(types).await, ["uuid|2|interval|text|ab"]);
}

#[tokio::test]
async fn a_stop_ends_the_query_at_the_server() {
    let bench = Bench::with_postgres().await;
    for sql in ["select pg_sleep(600)", "select pg_sleep(600), :scheduled_time"] {
        let running = bench.start(query(sql));
        until(async || backends(&bench, "wait_event = 'PgSleep'").await == 1).await;
        running.stop().await;
        assert_eq!(backends(&bench, "state <> 'idle'").await, 0);
    }
}

#[tokio::test]
async fn readers_see_the_old_rows_until_a_replace_commits() {
    let bench = Bench::with_postgres().await;
    bench.postgres("create table t (n int); insert into t values (1), (2)").await;
    let mut other = bench.connect().await;
    other.execute("begin; select from t where n = 2 for update").await.unwrap();
    let running = bench.start(json!({"from": bench.csv("n\n3\n"), "to": {"source": "pg"}}));
    until(async || backends(&bench, "wait_event_type = 'Lock'").await == 1).await;
    assert_eq!(bench.postgres("select n from t order by n").await, ["1", "2"]);
    running.stop().await;
    assert_eq!(backends(&bench, "state <> 'idle'").await, 0);
    assert_eq!(bench.postgres("select n from t order by n").await, ["1", "2"]);
}

#[tokio::test]
async fn a_replace_does_not_cascade() {
    let bench = Bench::with_postgres().await;
    bench
        .postgres("create table t (n int primary key); create table child (n int references t on delete cascade)")
        .await;
    bench.refuse(json!({"from": bench.csv("n\n3\n"), "to": {"source": "pg"}}), &["`child`", "upsert"]).await;
}

#[tokio::test]
async fn a_bad_query_says_why_and_a_preview_changes_nothing() {
    let bench = Bench::with_postgres().await;
    bench.postgres("create table a (n int); insert into a values (1)").await;
    bench.refuse(query("select * from b"), &["\"b\" does not exist"]).await;
    bench.refuse(query("select 1 / (5000 - g) from generate_series(1, 5000) g"), &["division by zero"]).await;
    for sql in ["delete from a returning n", "commit; delete from a returning n", "commit"] {
        bench.preview(query(sql), 5).await.unwrap_err();
    }
    assert!(bench.preview(query("select generate_series(1, 1e12)"), 5).await.unwrap().more);
    assert_eq!(backends(&bench, "state = 'active'").await, 0);
    assert_eq!(bench.postgres("select n from a").await, ["1"]);
}

#[tokio::test]
async fn a_connection_that_the_server_closed_is_replaced() {
    let bench = Bench::with_postgres().await;
    bench.run(query("select pg_backend_pid() as id")).await;
    bench.postgres(&format!("select pg_terminate_backend({}, 60000)", bench.sql("select id from t").await[0])).await;
    bench.run(query("select 1 as id")).await;
}

#[tokio::test]
async fn a_user_with_an_awkward_password_and_few_rights_can_append() {
    let mut bench = Bench::with_postgres().await;
    let url = bench.config.sources["pg"].url().unwrap().to_owned();
    let (place, user) = (url.rsplit_once('@').unwrap().1, url.rsplit_once('/').unwrap().1);
    let setup = "revoke create on schema public from public; create table t (n int); grant insert on t to";
    bench.postgres(&format!("create user {user} password 'Zq9/p@ss%41+x'; {setup} {user}")).await;
    bench.source("limited", json!({"kind": "postgres", "url": format!("postgres://{user}:Zq9/p@ss%41+x@{place}")}));
    bench.source("wrong", json!({"kind": "postgres", "url": format!("postgres://{user}:Zq9/p@ss%41+y@{place}")}));

    let test = async |name: &str| bench.runner.connectors().test(&bench.config.sources[name], Default::default()).await;
    assert!(test("limited").await.unwrap().starts_with("PostgreSQL 1"));
    let refusal = test("wrong").await.unwrap_err().to_string();
    assert!(refusal.contains("password authentication failed") && !refusal.contains("Zq9"), "{refusal}");
    let host = bench.run(json!({"from": bench.csv("n\n3\n"), "to": {"source": "limited", "mode": "append"}})).await;
    assert!(host.warnings.lock().unwrap()[0].contains("no receipts"));
    assert_eq!(bench.postgres("select n from t").await, ["3"]);
}

#[tokio::test]
async fn a_load_whose_process_is_frozen_loses_its_turn() {
    let bench = Bench::with_postgres().await;
    let mut frozen = bench.connect().await;
    let turn = "begin; select pg_advisory_xact_lock(hashtext('heddle'), hashtext('\"t\"'))";
    sqlx::Executor::execute(&mut frozen, turn).await.unwrap();
    bench.run(json!({"from": bench.csv("n\n1\n"), "to": {"source": "pg", "table": "t"}})).await;
    assert!(sqlx::Executor::execute(&mut frozen, "commit").await.is_err());
}
