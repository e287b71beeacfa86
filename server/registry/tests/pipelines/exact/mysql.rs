//! Values that MySQL's protocol or its lenience would change.

use serde_json::{Value, json};

use crate::databases::{Bench, on_both_mysqls};

on_both_mysqls!(super::Bench::with_postgres().await =>
    a_table_comes_as_text_with_the_values_that_a_query_has_in_binary,
    a_first_value_of_16_megabytes_does_not_end_the_rows,
    a_declared_integer_is_widened_with_the_origins,
    an_unsigned_flag_keeps_its_value,
    computed_bits_are_their_numbers,
    a_float_with_places_is_read_as_it_is_shown,
    invisible_columns_are_copied,
    no_value_is_cut_in_silence,
    a_flag_that_turns_out_to_be_a_number_widens_its_column,
    the_year_zero_is_null,
    nothing_is_stored_in_the_place_of_a_value,
);

fn table(name: &str) -> Value {
    json!({"source": "my", "table": name})
}

fn query(sql: &str) -> Value {
    json!({"source": "my", "query": sql})
}

async fn a_table_comes_as_text_with_the_values_that_a_query_has_in_binary(bench: Bench) {
    let create = "set sql_mode = 'ALLOW_INVALID_DATES'; create table a (small tinyint(1), padded int(6) zerofill, \
        low bigint, high bigint(22) unsigned zerofill, year year, exact decimal(8, 3) zerofill, bits bit(12), day date, \
        local datetime, fine datetime(6), instant timestamp(3) null, word varchar(9), bytes varbinary(4), \
        choice enum('a', 'b'), document json); insert into a values \
        (-7, 42, -9223372036854775808, 18446744073709551615, 2026, 1.5, 49, '0001-01-01', '2026-03-10 20:00:00', \
         '2026-03-10 20:00:00.120000', '2026-03-10 20:00:10.000', '007', x'00fb', 'b', '[1]'), \
        (0, 0, 0, 0, 0, 0, 0, '2026-02-31', '0000-00-00', '2026-00-10 00:00:00.000001', 0, '', '', 'a', 'null'); \
        insert into a () values (); set sql_mode = default";
    bench.mysql(create).await;
    let as_text = bench.exported(table("a")).await;
    assert_eq!(as_text, bench.exported(query("select a.* from a")).await);
    assert!(as_text[0].contains(r#""padded":42,"#) && as_text[0].contains(":00.12\""), "{as_text:?}");
}

async fn a_first_value_of_16_megabytes_does_not_end_the_rows(bench: Bench) {
    let create = "create table a (body longtext, id int primary key); \
                  insert into a values (repeat('x', 16777216), 1), ('', 2), ('', 3), ('last', 4)";
    bench.mysql(create).await;
    let [read, written, failed, _] = bench.run(json!({"from": table("a"), "on_error": "continue"})).await.counts();
    assert_eq!((read, written + failed), (4, 4));
    assert_eq!(bench.sql("select id from t where id > 1 order by id").await, ["2", "3", "4"]);
}

async fn a_declared_integer_is_widened_with_the_origins(bench: Bench) {
    let copy = json!({"from": table("a"), "to": {"source": "my", "table": "b", "mode": "append"}});
    let kind = "select cast(data_type as char) from information_schema.columns \
                where table_schema = database() and table_name = 'b' and column_name = 'n'";
    for (change, expected) in [
        ("create table a (n smallint); insert into a values (7)", "int"),
        ("alter table a modify n bigint; update a set n = 5000000000", "bigint"),
    ] {
        bench.mysql(change).await;
        bench.run(copy.clone()).await;
        assert_eq!(bench.mysql(kind).await, [expected]);
    }
    assert_eq!(bench.mysql("select n from b order by n").await, ["7", "5000000000"]);
}

async fn an_unsigned_flag_keeps_its_value(bench: Bench) {
    bench
        .mysql("create table a (n tinyint(1) unsigned); create table b (n tinyint(1)); insert into a values (200)")
        .await;
    assert_eq!(bench.exported(table("a")).await, [r#"{"n":200}"#]);
    bench.run(json!({"from": bench.csv("n\n4\n"), "to": table("b")})).await;
    assert_eq!(bench.mysql("select n from b").await, ["4"]);
}

async fn computed_bits_are_their_numbers(bench: Bench) {
    let create = "create table a (id int, f bit(1), g bit(8)); insert into a values (1, 0, 49), (2, 1, 1); \
                  create view v as select id, coalesce(f, f) as f, if(id, g, g) as g from a";
    bench.mysql(create).await;
    let rows = [r#"{"id":2,"f":1,"g":1}"#, r#"{"id":1,"f":0,"g":49}"#];
    for sql in [
        "select id, coalesce(f, f) as f, g from a order by id desc; ",
        "select id, f, greatest(g, g) as g from a order by id desc limit 5 -- two",
        "select id, max(f) as f, max(g) as g from a group by id order by id desc",
        "select * from v order by id desc",
        "select * from a union select * from a order by id desc",
    ] {
        assert_eq!(bench.exported(query(sql)).await, rows, "{sql}");
    }
    assert_eq!(bench.exported(json!({"source": "my", "table": "v", "cursor": "id"})).await, [rows[1], rows[0]]);
}

async fn a_float_with_places_is_read_as_it_is_shown(bench: Bench) {
    let create = "create table a (lon float(10,6), sum float(12,2), plain float); create table b like a; \
                  insert into a values (121.473701, 1234567.88, 0.1)";
    bench.mysql(create).await;
    bench.run(json!({"from": table("a"), "to": table("b")})).await;
    for name in ["a", "b"] {
        assert_eq!(bench.exported(table(name)).await, [r#"{"lon":121.473701,"sum":1234567.88,"plain":0.1}"#]);
    }
}

async fn invisible_columns_are_copied(bench: Bench) {
    let create = "create table a (id int primary key, `no``te` varchar(9) invisible, name text); \
                  insert into a (id, name, `no``te`) values (1, 'bolt', 'kept')";
    bench.mysql(create).await;
    for from in [table("a"), json!({"source": "my", "table": "a", "cursor": "id"})] {
        assert_eq!(bench.exported(from).await, [r#"{"id":1,"no`te":"kept","name":"bolt"}"#]);
    }
}

async fn no_value_is_cut_in_silence(bench: Bench) {
    bench.mysql("create table a (s longtext); insert into a values (repeat('a', 700000)), (repeat('b', 700000))").await;
    bench.run(json!({"from": query("select group_concat(s) as s from a")})).await;
    assert_eq!(bench.sql("select length(s) from t").await, ["1400001"]);
    bench.refuse(json!({"from": query("select repeat(s, 1000) as s from a")}), &["max_allowed_packet"]).await;
}

/// A global limit would reach the other tests, so this one is set for a single user's sessions.
#[tokio::test]
async fn a_limit_on_all_selects_leaves_out_no_row() {
    for mut bench in [Bench::new().and_mysql().await, Bench::new().and_mysql8().await] {
        let user = bench.add_user("my").await;
        let limit = format!("SET sql_select_limit = if(user() LIKE ''{user}@%'', 2, 1000000000)");
        let create = "create table a (n int); insert into a values (1), (2), (3)";
        bench.mysql(&format!("{create}; grant select on * to {user}; set global init_connect = '{limit}'")).await;
        assert_eq!(bench.exported(json!({"source": "limited", "table": "a"})).await.len(), 3);
        bench.mysql("set global init_connect = ''").await;
    }
}

async fn a_flag_that_turns_out_to_be_a_number_widens_its_column(bench: Bench) {
    bench
        .mysql(
            "create table a (id int, state tinyint(1), took time); insert into a values (1, 0, '01:00'), (2, 1, null)",
        )
        .await;
    let copy = async || {
        for source in ["local", "pg", "my"] {
            let from = query("select * from a where id = 3 or not exists (select 1 from a where id = 3)");
            bench.run(json!({"from": from, "to": {"source": source, "mode": "append"}})).await;
        }
    };
    copy().await;
    bench.mysql("insert into a values (3, 4, '36:00')").await;
    copy().await;
    let sql = "select state, substr(took, 1, 8) from t order by id";
    for rows in [bench.sqlite("local.db", sql), bench.postgres(sql).await, bench.mysql(sql).await] {
        assert_eq!(rows, ["0|01:00:00", "1|NULL", "4|36:00:00"]);
    }
}

async fn the_year_zero_is_null(bench: Bench) {
    bench.mysql("set sql_mode = ''; create table a (d date); insert into a values ('0000-00-00'), ('0000-11-30'), ('0007-01-05')").await;
    assert!(bench.run(json!({"from": table("a"), "to": {"source": "pg"}})).await.has_warned("2 dates"));
    assert_eq!(bench.postgres("select d from t order by d").await, ["0007-01-05", "NULL", "NULL"]);
}

async fn nothing_is_stored_in_the_place_of_a_value(bench: Bench) {
    bench.mysql("create table t (id int, at timestamp not null, s set('a', 'b'))").await;
    let at = "2026-01-01T00:00:00Z";
    let rows = json!([
        {"id": 1, "at": at, "s": "a,b"},
        {"id": 2, "at": null, "s": "a"},
        {"id": 3, "at": at, "s": "3"},
        {"id": 4, "at": at, "s": "a,B"},
        {"id": 5, "at": at, "s": ""},
    ]);
    let from = bench.file("in.json", rows.to_string());
    for to in [json!({"source": "my"}), json!({"source": "my", "mode": "upsert", "key": ["id"]})] {
        assert_eq!(bench.failed_numbers(json!({"from": from, "to": to})).await, [2, 3, 4]);
        assert_eq!(bench.mysql("select id, s from t order by id").await, ["1|a,b", "5|"]);
    }
}
