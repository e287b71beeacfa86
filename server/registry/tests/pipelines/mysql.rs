//! What is particular to MySQL and MariaDB.

use heddle_model::{Condition, Time};
use serde_json::{Value, json};
use sqlx::{Connection, Executor, MySqlConnection};

use crate::databases::{Bench, on_both_mysqls};
use crate::support::{until, with};

on_both_mysqls!(
    values_are_bound_by_name,
    its_own_types_arrive_exactly,
    it_serves_cursors_lookups_and_write_steps,
    an_incremental_copy_keeps_its_types_whatever_each_run_holds,
    zero_dates_become_null_with_one_warning,
    what_mysql_cannot_hold_names_its_row_and_column,
    a_stop_ends_the_query_at_the_server,
    readers_see_the_old_rows_until_a_replace_commits,
    a_load_that_could_not_be_undone_is_refused,
    a_bad_query_says_why_and_a_preview_changes_nothing,
    a_user_with_an_awkward_password_and_few_rights_can_append,
);

fn query(sql: &str) -> Value {
    json!({"from": {"source": "my", "query": sql}})
}

/// The `from` of a query with so many zeros in its count of rows.
fn rows_to_the_power(zeros: usize) -> String {
    let ten = (0..10).map(|digit| format!("select {digit}")).collect::<Vec<_>>().join(" union ");
    format!("from {}", (0..zeros).map(|place| format!("({ten}) as d{place}")).collect::<Vec<_>>().join(", "))
}

async fn sessions(bench: &Bench, statement: &str) -> usize {
    let sql =
        format!("select 1 from information_schema.processlist where db = database() and info like '{statement}%'");
    bench.mysql(&sql).await.len()
}

async fn values_are_bound_by_name(bench: Bench) {
    let sql = r#"select :scheduled_time - interval 1 day as a, :text as b, :n + 1 as c, :price * 3 as d, ":n" as `:e`,
                 1 || 0 as f, timestampdiff(minute, now(), utc_timestamp()) as g -- :nothing"#;
    let params = json!({"text": "'; drop 😀", "n": 9_007_199_254_740_992i64, "price": 0.1});
    bench.run(with(query(sql), json!({"params": params}))).await;
    assert_eq!(bench.sql("select * from t").await, ["2026-02-28 02:00:00|'; drop 😀|9007199254740993|0.3|:n|1|0"]);

    let when: Condition =
        serde_json::from_value(json!({"source": "my", "query": "select :scheduled_time < now()"})).unwrap();
    assert!(bench.runner.ask(&bench.config.clone().into(), "", &when, Time(0), Default::default()).await.unwrap());
    let answer = bench.runner.connectors().test(&bench.config.sources["my"], Default::default()).await.unwrap();
    assert!(answer.ends_with(" answered"), "{answer}");
}

async fn its_own_types_arrive_exactly(bench: Bench) {
    let create = "create table a (u bigint unsigned, m mediumint, f float, b bit(10), y year, t time(2), flag bool, \
                  z decimal(6, 2) zerofill, e enum('x'), s set('p', 'q'), j json, at timestamp(6) null, l varchar(3), \
                  c varchar(3) collate utf8mb4_bin, x varbinary(3)); create table b like a; \
                  insert into a values (18446744073709551615, -8388608, 16777216, 513, 2026, '12:00:00.5', 1, 12.5, 'x', \
                  'p,q', '{\"a\": 1.5}', '2026-01-01 00:00:00.000001', 'é', '😀', x'00ff')";
    bench.mysql(create).await;
    let export = async |table: &str| {
        bench
            .run(json!({"from": {"source": "my", "table": table}, "to": {"source": "files", "file": "a.jsonl"}}))
            .await;
        bench.text("a.jsonl")
    };
    let expected = r#"{"u":18446744073709551615,"m":-8388608,"f":16777216.0,"b":513,"y":2026,"t":"12:00:00.5","flag":true,"z":12.50,"e":"x","s":"p,q","j":{"a": 1.5},"at":"2026-01-01T00:00:00.000001+00:00","l":"é","c":"😀","x":"\\x00ff"}"#;
    assert_eq!(export("a").await.trim(), expected);
    bench.run(json!({"from": {"source": "my", "table": "a"}, "to": {"source": "my", "table": "b"}})).await;
    assert_eq!(export("b").await.trim(), expected);

    bench.mysql("update a set t = '-838:59:59', flag = 7").await;
    assert!(export("a").await.contains(r#""t":"-838:59:59","flag":7,"#));
}

async fn it_serves_cursors_lookups_and_write_steps(bench: Bench) {
    let create = "create table a (id int, at timestamp(6) null); set time_zone = '+00:00'; \
                  insert into a values (1, '2026-01-01 00:00:00.000001'), (2, '2026-01-01 00:00:00.000002')";
    bench.mysql(create).await;
    let lookup = json!({"source": "my", "query": "select id * 10 as n from a where at = :at", "into": "found"});
    let write = json!({"source": "my", "table": "b", "key": ["id"], "columns": ["id", "n"]});
    let steps = json!([{"lookup": lookup}, {"set": {"n": "found.n"}}, {"write": write}]);
    let mut spec = bench.spec(json!({"from": {"source": "my", "table": "a", "cursor": "at"}, "steps": steps}));
    let value = "2026-01-01 00:00:00.000002+00:00".to_owned();
    spec.cursor = Some(heddle_runner::Cursor { column: "at".to_owned(), value, details: None });
    bench.run_spec(spec).await.unwrap();
    assert_eq!(bench.mysql("select * from b").await, ["2|20"]);
}

async fn an_incremental_copy_keeps_its_types_whatever_each_run_holds(bench: Bench) {
    let create = "create table a (id int, flag bool, j json, at timestamp null); set time_zone = '+00:00'; \
                  insert into a values (1, 7, '[1]', '2026-01-01')";
    bench.mysql(create).await;
    let from = json!({"source": "my", "table": "a", "cursor": "id"});
    bench.run(json!({"from": from, "to": {"source": "files", "file": "a.jsonl"}})).await;
    assert_eq!(bench.text("a.jsonl").trim(), r#"{"id":1,"flag":7,"j":[1],"at":"2026-01-01T00:00:00+00:00"}"#);

    bench.run(json!({"from": from})).await;
    bench.mysql("update a set id = 2, flag = 1").await;
    bench.run(json!({"from": from})).await;
    assert_eq!(bench.sql("select flag from t order by id").await, ["7", "1"]);
}

async fn zero_dates_become_null_with_one_warning(bench: Bench) {
    bench
        .mysql(&format!(
            "set sql_mode = ''; create table a (d date); insert into a select '0000-00-00' {}",
            rows_to_the_power(5)
        ))
        .await;
    bench.mysql("insert into a values (null), ('2026-01-31')").await;
    let host = bench.run(query("select * from a")).await;
    let warnings = host.warnings.lock().unwrap().clone();
    assert!(matches!(&warnings[..], [only] if only.starts_with("100000 dates")), "{warnings:?}");
    assert_eq!(bench.sql("select count(*), count(d) from t").await, ["100002|1"]);
}

async fn what_mysql_cannot_hold_names_its_row_and_column(bench: Bench) {
    let create = "create table t (n decimal(5, 2), i smallint, u bigint unsigned, f float, g double(5, 1), at datetime, \
                  ts timestamp null, v varchar(2), c char(2), tt tinytext, e enum('x'), y year, x binary(2)) character set latin1";
    bench.mysql(create).await;
    for (column, value) in [
        ("n", json!(1.005)),
        ("n", json!(1000)),
        ("n", json!("NaN")),
        ("i", json!(40_000)),
        ("u", json!(-1)),
        ("f", json!(16_777_217)),
        ("g", json!(1.25)),
        ("at", json!("2026-01-01 00:00:00.5")),
        ("ts", json!("1960-01-01 00:00:00Z")),
        ("v", json!("ab ")),
        ("c", json!("a ")),
        ("tt", json!("a".repeat(255) + " ")),
        ("e", json!("y")),
        ("e", json!("1")),
        ("y", json!(26)),
        ("x", json!("a")),
    ] {
        let from = bench.file("in.json", json!([{}, {column: value}]).to_string());
        bench.refuse(json!({"from": from, "to": {"source": "my"}}), &["row 2", &format!("column `{column}`")]).await;
    }
    // Only MariaDB says which column lacks the character.
    bench.refuse(json!({"from": bench.csv("v\né\n😀\n"), "to": {"source": "my"}}), &["row 2"]).await;
    assert_eq!(bench.mysql("select count(*) from t").await, ["0"]);
}

async fn a_stop_ends_the_query_at_the_server(bench: Bench) {
    let running = bench.start(query("select sleep(600)"));
    until(async || sessions(&bench, "select sleep").await == 1).await;
    running.stop().await;
    assert_eq!(sessions(&bench, "select sleep").await, 0);
}

async fn readers_see_the_old_rows_until_a_replace_commits(bench: Bench) {
    bench.mysql("create table t (n int primary key); insert into t values (1), (2)").await;
    let mut other = MySqlConnection::connect(&bench.url("my")).await.unwrap();
    other.execute("begin; select * from t where n = 2 for update").await.unwrap();
    let running = bench.start(json!({"from": bench.csv("n\n3\n"), "to": {"source": "my"}}));
    until(async || sessions(&bench, "DELETE").await == 1).await;
    assert_eq!(bench.mysql("select n from t order by n").await, ["1", "2"]);
    running.stop().await;
    assert_eq!(bench.mysql("select n from t order by n").await, ["1", "2"]);
}

async fn a_load_that_could_not_be_undone_is_refused(bench: Bench) {
    let create = "create table t (n int primary key); create table plain (n int) engine = MyISAM; \
                  create table child (n int, foreign key (n) references t (n) on delete cascade)";
    bench.mysql(create).await;
    let to = |table: &str| json!({"from": bench.csv("n\n3\n"), "to": {"source": "my", "table": table}});
    bench.refuse(to("t"), &["`child`", "upsert"]).await;
    bench.refuse(to("plain"), &["MyISAM", "InnoDB"]).await;
    let from = with(bench.csv("n\nx\n"), json!({"types": {"n": "integer"}}));
    bench.refuse(json!({"from": from, "to": {"source": "my", "table": "fresh"}}), &["row 1"]).await;
    assert_eq!(bench.mysql("show tables").await, ["_heddle_loads", "_heddle_tables", "child", "plain", "t"]);
}

async fn a_bad_query_says_why_and_a_preview_changes_nothing(bench: Bench) {
    bench.mysql("create table a (n int); insert into a values (1)").await;
    bench.mysql("create function wipe() returns int deterministic begin delete from a; return 1; end").await;
    bench.refuse(query("select * from b"), &["doesn't exist"]).await;
    for sql in ["delete from a returning n", "select 1; delete from a", "drop table a", "select wipe()"] {
        bench.preview(query(sql), 5).await.unwrap_err();
    }
    assert!(bench.preview(query(&format!("select 7 {}", rows_to_the_power(6))), 5).await.unwrap().more);
    assert_eq!(sessions(&bench, "select 7").await, 0);
    assert_eq!(bench.mysql("select n from a").await, ["1"]);
}

async fn a_user_with_an_awkward_password_and_few_rights_can_append(mut bench: Bench) {
    let url = bench.url("my");
    let (place, user) = (url.rsplit_once('@').unwrap().1, url.rsplit_once('/').unwrap().1);
    bench
        .mysql(&format!(
            "create table t (n int); create user {user} identified by 'Zq9/p@ss%41+x'; grant insert on t to {user}"
        ))
        .await;
    bench.source("limited", json!({"kind": "mysql", "url": format!("mariadb://{user}:Zq9/p@ss%41+x@{place}")}));
    bench.source("wrong", json!({"kind": "mysql", "url": format!("mysql://{user}:Zq9/p@ss%41+y@{place}")}));
    let append = |source: &str| json!({"from": bench.csv("n\n3\n"), "to": {"source": source, "mode": "append"}});
    assert!(!bench.refuse(append("wrong"), &["Access denied"]).await.to_string().contains("Zq9"));
    assert!(bench.run(append("limited")).await.warnings.lock().unwrap()[0].contains("no receipts"));
    assert_eq!(bench.mysql("select n from t").await, ["3"]);
}

#[tokio::test]
async fn a_table_that_mariadb_leaves_out_of_its_catalog_is_not_taken_for_a_missing_one_and_fails_no_other() {
    let bench = Bench::new().and_mysql().await;
    let append = json!({"from": bench.csv("id\n1\n"), "to": {"source": "my", "mode": "append"}, "row_retries": 0});
    bench.run(append.clone()).await;
    bench.mysql("create table z (id int); create table other (id int, j json)").await;
    let connect = async || MySqlConnection::connect(bench.config.sources["my"].url().unwrap()).await.unwrap();
    let (mut reader, mut renamer) = (connect().await, connect().await);
    reader.execute("begin; select * from z").await.unwrap();
    // It has locked `t`, and waits for `z`.
    let rename = renamer.execute("rename table t to u, u to t, z to zz");
    let meanwhile = async {
        let waits = "select 1 from information_schema.processlist where db = database() and state like 'Waiting for%'";
        until(async || !bench.mysql(waits).await.is_empty()).await;
        let (_, error) = bench.start(append.clone()).fail().await;
        assert!(error.is_transient() && error.message.contains("concurrent DDL"), "{error}");
        bench
            .run(json!({"from": bench.csv("id\n1\n"), "to": {"source": "my", "table": "other"}, "row_retries": 0}))
            .await;
        assert_eq!(bench.mysql("select id from other").await, ["1"]);
        reader.execute("commit").await.unwrap();
    };
    tokio::join!(rename, meanwhile).0.unwrap();
    bench.run(append).await;
    assert_eq!(bench.mysql("select id from t").await, ["1", "1"]);
}
