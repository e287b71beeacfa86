//! What later runs make of new rows, deleted rows, and other tables and columns.

use heddle_model::{RunStatus, TablesPlan};
use serde_json::json;

use super::{Replica, numbered, table};
use crate::support::Engine::{self, Mariadb, Mysql, Postgres, Sqlite};

const ROUTES: [(Engine, Engine); 4] = [(Postgres, Mysql), (Mysql, Sqlite), (Sqlite, Mariadb), (Mariadb, Postgres)];

#[tokio::test(flavor = "multi_thread")]
async fn a_table_is_read_from_its_cursor_where_it_can_be_and_loses_its_deleted_rows() {
    for (from, to) in ROUTES {
        let others = "create table plain (id int primary key); insert into plain values (1), (2);";
        let loose = table(from, "loose").replace("primary key", "") + &numbered("loose", 1..=3);
        let mut replica =
            Replica::new(from, to, &(table(from, "items") + &numbered("items", 1..=50) + others + &loose)).await;
        replica.pipeline()["from"]["cursor"] = json!("changed");
        let plan: TablesPlan = serde_json::from_value(replica.cli("plan").json()).unwrap();
        let whys = Vec::from_iter(plan.tables.iter().map(|copy| copy.why.split_once(", and ").unwrap().0));
        assert_eq!(
            whys,
            [
                "Read from its cursor `changed`",
                "Read whole, since it has no key",
                "Read whole, since it has no column `changed`"
            ]
        );
        assert_eq!(replica.copy.try_rows("select * from items").await, None);
        assert_eq!(replica.run_and_verify(), 55);

        replica
            .origin
            .run(
                &(numbered("items", 51..=52) + "delete from items where id in (1, 30); delete from plain where id = 1"),
            )
            .await;
        assert_eq!(replica.run_and_verify(), 2 + 1 + 3, "{from:?}");
        assert_eq!(replica.copy.row("select count(*), min(id) from items").await, "50|2");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_row_is_marked_and_is_unmarked_when_it_comes_back() {
    for (from, to) in ROUTES {
        let mut replica = Replica::new(from, to, &(table(from, "items") + &numbered("items", 1..=9))).await;
        (replica.pipeline()["from"]["cursor"], replica.pipeline()["to"]["deletes"]) = (json!("changed"), json!("mark"));
        let marked = "select id from items where _deleted_at is not null order by id";
        replica.run_and_verify();
        replica.origin.run("delete from items where id < 3").await;
        replica.run_and_verify();
        assert_eq!(replica.copy.rows(marked).await, ["1", "2"]);
        replica.origin.run(&numbered("items", 1..=1)).await;
        replica.run_and_verify();
        assert_eq!(replica.copy.rows(marked).await, ["2"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_whose_rows_begin_to_be_marked_takes_a_unique_value_twice() {
    for (from, to) in ROUTES {
        let schema = "create table users (id int primary key, mail varchar(20) unique); insert into users values (1, 'a'), (2, 'b')";
        let mut replica = Replica::new(from, to, schema).await;
        replica.pipeline()["to"]["constraints"] = json!(true);
        replica.run_and_verify();
        replica.pipeline()["to"]["deletes"] = json!("mark");
        replica.origin.run("delete from users where id = 1; insert into users values (3, 'a')").await;
        replica.run_and_verify();
        assert_eq!(replica.copy.rows("select id from users where mail = 'a' order by id").await, ["1", "3"], "{to:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_in_postgres_gives_no_number_that_its_origin_has_given() {
    for (from, counter) in [
        (Postgres, "serial primary key"),
        (Postgres, "int primary key default nextval('ids')"),
        (Mariadb, "int auto_increment primary key"),
        (Mysql, "int auto_increment primary key"),
        (Sqlite, "integer primary key autoincrement"),
    ] {
        let (sequence, own) = if counter.contains("ids") { ("create sequence ids;", "serial") } else { ("", counter) };
        let schema = format!("{sequence} create table users (id {counter}, n int); create table unused (id {own})");
        let mut replica = Replica::new(from, Postgres, &schema).await;
        replica.pipeline()["to"]["constraints"] = json!(true);
        replica.run_and_verify();
        replica.origin.run("insert into users (n) values (1), (2), (3); delete from users where id > 1").await;
        for next in ["4", "5"] {
            replica.run_and_verify();
            assert_eq!(replica.copy.row("select nextval('users_id_seq')").await, next, "{from:?}");
        }
        assert_eq!(replica.copy.row("select nextval('unused_id_seq')").await, "1", "{from:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cursor_that_no_table_has_is_warned_of() {
    let schema = "create table items (id int primary key, updated int); insert into items values (1, 5)";
    let mut replica = Replica::new(Sqlite, Sqlite, schema).await;
    for (cursor, is_warned_of) in [("updatd", true), ("updated", false)] {
        replica.pipeline()["from"]["cursor"] = json!(cursor);
        assert_eq!(replica.run().1.contains("no table is read from the cursor"), is_warned_of);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dropped_column_gives_new_rows_no_default() {
    for (from, to) in ROUTES {
        let schema =
            "create table items (id int primary key, old int not null default 7); insert into items values (1, 5)";
        let mut replica = Replica::new(from, to, schema).await;
        replica.pipeline()["to"]["constraints"] = json!(true);
        replica.run_and_verify();
        replica.origin.run("alter table items drop column old; insert into items values (2)").await;
        replica.run_and_verify();
        assert_eq!(replica.copy.rows("select id, old from items order by id").await, ["1|5", "2|NULL"], "{to:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_query_can_follow_deletes_too() {
    let mut replica = Replica::new(Postgres, Sqlite, &(table(Postgres, "items") + &numbered("items", 1..=9))).await;
    *replica.pipeline() = json!({
        "from": {"source": "origin", "query": "select id, changed from items where id > 1", "cursor": "changed"},
        "to": {"source": "copy", "key": ["id"], "deletes": "delete"},
    });
    replica.run_and_verify();
    replica.origin.run("delete from items where id > 3").await;
    replica.run_and_verify();
    assert_eq!(replica.copy.rows("select id from p order by id").await, ["2", "3"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn columns_are_added_filled_and_widened_and_a_dropped_one_stays() {
    for ((from, to), cursor) in ROUTES.into_iter().flat_map(|route| [(route, None), (route, Some("changed"))]) {
        let schema = table(from, "items").replace("(20)", "(20) not null, amount smallint") + &numbered("items", 1..=9);
        let mut replica = Replica::new(from, to, &(schema + "update items set amount = id")).await;
        if let Some(cursor) = cursor {
            replica.pipeline()["from"]["cursor"] = json!(cursor);
        }
        replica.run_and_verify();
        let widen = match from {
            Postgres => "alter table items alter column amount type decimal(20, 2);",
            Sqlite => "",
            _ => "alter table items modify amount decimal(20, 2);",
        };
        let add = "alter table items add column colour varchar(9); update items set colour = 'red', amount = 70000.25";
        replica.origin.run(&format!("{widen} {add}")).await;
        replica.run_and_verify();
        assert_eq!(
            replica.copy.row("select count(*) from items where colour = 'red' and amount = 70000.25").await,
            "9"
        );

        replica.origin.run("alter table items drop column name; insert into items (id, changed) values (10, '2000-01-01 00:00:00')").await;
        replica.run_and_verify();
        assert_eq!(
            replica.copy.rows("select name from items where id > 8 order by id").await,
            ["name 9", "NULL"],
            "{from:?}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn on_change_fail_leaves_the_copy_as_it_is() {
    let mut replica = Replica::new(Postgres, Postgres, &(table(Postgres, "items") + &numbered("items", 1..=2))).await;
    replica.pipeline()["to"]["on_change"] = json!("fail");
    replica.run_and_verify();
    replica.origin.run("alter table items add column colour text; delete from items where id = 1").await;
    assert!(replica.project.fail(&[]).contains("`colour`"));
    assert_eq!(replica.copy.row("select count(*) from items").await, "2");
}

#[tokio::test(flavor = "multi_thread")]
async fn new_tables_are_taken_in_and_vanished_ones_stay_also_after_a_rename() {
    let schema = String::from_iter(["a", "b", "tmp_c"].map(|name| table(Postgres, name) + &numbered(name, 1..=4)));
    let mut replica = Replica::new(Postgres, Postgres, &schema).await;
    replica.pipeline()["from"] =
        json!({"source": "origin", "tables": ["public.*", "!public.tmp_*"], "cursor": "changed"});
    replica.pipeline()["to"]["schema"] = json!("raw");
    replica.pipeline()["tables"] = json!({"public.a": {"where": "id > 1", "exclude": ["name"], "table": "first"}});
    assert_eq!(replica.run_and_verify(), 7);
    assert_eq!(replica.copy.row("select * from raw.first order by id limit 1").await, "2|1002-01-01 00:00:00");

    replica.origin.run(&format!("drop table b; {}{}", table(Postgres, "d"), numbered("d", 1..=2))).await;
    replica.project.rename("q");
    replica.pipeline()["renamed_from"] = json!("p");
    let (run, said) = replica.run();
    assert_eq!((run.status, run.rows_written), (RunStatus::Succeeded, 2), "{said}");
    assert!(said.contains("no longer has the table of which `raw.b` is a copy"), "{said}");
    let tables = "select tablename from pg_tables where schemaname = 'raw' and tablename !~ '^_heddle' order by 1";
    assert_eq!(replica.copy.rows(tables).await, ["b", "d", "first"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn tables_that_refer_to_each_other_at_the_destination_are_written_parents_first_and_lose_rows_children_first() {
    let schema = "create table z_parents (id int primary key, name text);
        create table a_children (id int primary key, parent int not null, foreign key (parent) references z_parents (id));";
    for (from, to) in ROUTES {
        let rows = "insert into z_parents values (1, 'a'), (2, 'b'); insert into a_children values (1, 1), (2, 2)";
        let mut replica = Replica::new(from, to, &format!("{schema} {rows}")).await;
        replica.copy.run(schema).await;
        replica.pipeline()["to"]["existing"] = json!("use");
        replica.run_and_verify();
        let changes = "insert into z_parents values (3, 'c'); update a_children set parent = 3 where id = 2;
            delete from a_children where id = 1; delete from z_parents where id < 3";
        replica.origin.run(changes).await;
        replica.run_and_verify();
        assert_eq!(
            replica.copy.row("select * from a_children join z_parents on parent = z_parents.id").await,
            "2|3|3|c"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn deletes_are_found_among_integers_of_either_sign_and_any_size() {
    for (from, to) in [(Postgres, Mysql), (Mariadb, Postgres)] {
        let ids = (-70..70).chain(i64::MAX - 40..=i64::MAX).chain(i64::MIN + 1..i64::MIN + 40);
        let values = Vec::from_iter(ids.map(|id| format!("({id})"))).join(", ");
        let mut replica = Replica::new(
            from,
            to,
            &format!("create table items (id bigint primary key); insert into items values {values}"),
        )
        .await;
        // With a size for its parts, no table counts as small.
        (replica.pipeline()["from"]["part_rows"], replica.pipeline()["from"]["cursor"]) = (json!(1000), json!("id"));
        replica.run_and_verify();
        replica
            .origin
            .run("delete from items where id in (-64, -33, -1, 0, 31, 32, 9223372036854775806, -9223372036854775807)")
            .await;
        replica.copy.run("delete from items where id in (-2, 63)").await;
        replica.run_and_verify();
        assert_eq!(replica.copy.row("select count(*) from items").await, "212");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_is_swapped_for_another_is_read_whole() {
    for engine in [Postgres, Sqlite] {
        let mut replica = Replica::new(engine, Sqlite, &(table(engine, "items") + &numbered("items", 1..=50))).await;
        replica.pipeline()["from"]["cursor"] = json!("changed");
        replica.run_and_verify();
        let swap = "insert into fresh select id, 'new', changed from items; drop table items; alter table fresh rename to items";
        replica.origin.run(&(table(engine, "fresh") + swap)).await;
        assert_eq!(replica.run_and_verify(), 50);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn odd_tables_are_copied_as_their_queries_show_them() {
    let schema =
        "create table base (id int primary key, _deleted_at timestamptz); create table heir () inherits (base);
        insert into base values (1, '2020-01-01'); insert into heir values (1, null)";
    let mut replica = Replica::new(Postgres, Postgres, schema).await;
    assert_eq!(replica.run_and_verify(), 2);
    replica.copy.run("update base set _deleted_at = null").await;
    assert_eq!(replica.cli("verify").code, 1);

    let schema = "create table lands (code varchar(2) primary key); insert into lands values ('US');
        create table towns (id int primary key, land varchar(2), foreign key (land) references lands (code)); insert into towns values (1, 'us')";
    let mut replica = Replica::new(Mariadb, Postgres, schema).await;
    replica.pipeline()["to"]["constraints"] = json!(true);
    let (run, said) = replica.run();
    assert!(run.status == RunStatus::Succeeded && said.contains("or spells otherwise, such as `us`"), "{said}");
}
