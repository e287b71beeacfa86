//! A shop with many kinds of type, key and constraint goes to each other kind of database, and to files.

use std::path::Path;

use serde_json::json;
use tempfile::TempDir;

use crate::support::{Database, Engine, Finished, heddle};

/// `shops` and `clerks` refer to each other, and `clerks` to itself.
const SHOP: &str = "
    create table shops (id {counter}, name varchar(40) not null unique, manager int, is_open boolean not null default true);
    create table clerks (id {counter}, shop int not null, boss int, photo {bytes}, born date, starts time,
        foreign key (shop) references shops (id), foreign key (boss) references clerks (id) on delete set null);
    create table goods (code varchar(12) primary key, size {size} default 'm', price decimal(12, 4) not null default 9.95,
        weight double precision, facts {json}, tags {list}, serial {uuid}, story text);
    create table sales (shop int not null, number bigint not null, good varchar(12) not null, sold {instant} not null,
        noted {time} not null default {now}, primary key (shop, number), foreign key (good) references goods (code)) {partitioned};
    create index sales_by_time on sales (sold, shop);
    create table {quote}Odd Name{quote} ({quote}order{quote} int, {quote}Größe{quote} text);
    create table nothing_yet (id int primary key);
    create view open_shops as select * from shops where is_open;
    insert into shops (name, is_open) values ('Zoë''s', true), ('Ōsaka 🧵', false);
    insert into clerks (shop, photo, born, starts) values (1, {photo}, '1999-12-31', '08:30:00'), (2, null, '1600-02-29', null);
    update clerks set boss = 2 where id = 1;
    update shops set manager = id;
    insert into goods values
        ('a', 's', 12345678.1234, 0.1, '{\"b\": [1, 2.5], \"a\": null}', {tags}, '0b9f6c1e-3c1a-4f5e-9d2b-7a8c9e0f1a2b', 'two\nlines, \"quoted\"'),
        ('b ', 'l', -0.0001, 1e300, null, null, null, ''), ('ß', 'm', 0, null, '[]', null, null, null);
    insert into sales values (1, 9007199254740993, 'a', '2024-03-31 01:30:00.000001', '2024-02-29 23:59:59.999999'),
        (2, 1, 'ß', '1971-01-01 00:00:00', '9999-12-31 00:00:00');
    insert into {quote}Odd Name{quote} values (1, 'twice'), (1, 'twice'), (null, null)";

fn shop(engine: Engine) -> String {
    let words = [
        ("counter", ["serial primary key", "int auto_increment primary key", "integer primary key"]),
        ("bytes", ["bytea", "blob", "blob"]),
        ("photo", ["'\\x00ff275c'", "x'00ff275c'", "x'00ff275c'"]),
        ("size", ["size", "enum('s', 'm', 'l')", "text"]),
        ("json", ["jsonb", "json", "text"]),
        ("list", ["text[]", "set('x', 'y z')", "text"]),
        ("tags", ["'{x,\"y z\"}'", "'x,y z'", "'x,y z'"]),
        ("uuid", ["uuid", "char(36)", "text"]),
        ("instant", ["timestamptz", "timestamp(6)", "timestamp"]),
        ("time", ["timestamp", "datetime(6)", "timestamp"]),
        ("now", ["now()", "current_timestamp(6)", "current_timestamp"]),
        ("quote", ["\"", "`", "\""]),
        (
            "partitioned",
            [
                "partition by list (shop); create table sales_1 partition of sales for values in (1);
            create table sales_rest partition of sales default",
                "",
                "",
            ],
        ),
    ];
    let link = "; alter table shops add foreign key (manager) references clerks (id)";
    let (place, sql) = match engine {
        Engine::Postgres => (0, format!("create type size as enum ('s', 'm', 'l'); {SHOP}{link}")),
        Engine::Mariadb | Engine::Mysql => (1, format!("{SHOP}{link}")),
        Engine::Sqlite => (2, SHOP.replace("manager int", "manager int references clerks (id)")),
    };
    words.iter().fold(sql, |sql, (name, words)| sql.replace(&format!("{{{name}}}"), words[place]))
}

fn copy(folder: &Path, arguments: &[&str]) -> Finished {
    Finished::of(heddle(folder).arg("copy").args(arguments))
}

fn verify(folder: &Path, arguments: &[&str]) -> Finished {
    std::fs::write(folder.join("copy.toml"), copy(folder, &[arguments, &["--print"]].concat()).out).unwrap();
    Finished::of(heddle(folder).args(["verify", "copy.toml", "--pipeline", "copy", "--json"]))
}

async fn crosses_from(from: Engine) {
    let folder = TempDir::new().unwrap();
    let (folder, mut origin) = (folder.path(), Database::create(from, folder.path()).await);
    origin.run(&shop(from)).await;
    for to in Engine::ALL {
        let mut made = Database::create(to, folder).await;
        let place = made.place.clone();
        let arguments = [&*origin.place, &place, "--constraints"];
        // The second time, foreign keys forbid a replace.
        for _ in 0..2 {
            let copied = copy(folder, &arguments);
            assert_eq!(copied.code, 0, "to {to:?}: {copied:?}");
            let verified = verify(folder, &arguments);
            assert_eq!(
                (verified.code, verified.json()["tables"].as_array().unwrap().len()),
                (0, 6),
                "to {to:?}: {verified:?}"
            );
        }
        assert_eq!(made.rows("select name from shops order by id").await, ["Zoë's", "Ōsaka 🧵"]);
        assert_eq!(made.rows("select number from sales order by shop").await, ["9007199254740993", "1"]);
        assert_eq!(
            made.try_rows("select * from sales_1").await.or(made.try_rows("select * from open_shops").await),
            None
        );

        made.run("update goods set price = 12345678.1235 where code = 'a'").await;
        let verified = verify(folder, &arguments);
        let tables = verified.json()["tables"].take();
        let found = Vec::from_iter(
            tables.as_array().unwrap().iter().flat_map(|table| table["differences"].as_array().unwrap()),
        );
        assert_eq!((verified.code, found.len()), (1, 1), "to {to:?}: {verified:?}");
        assert_eq!((&found[0]["key"], &found[0]["column"]), (&json!({"code": "a"}), &json!("price")));

        // What the application does next.
        made.run("insert into shops (name) values ('new'); insert into goods (code) values ('new')").await;
        made.run("insert into sales (shop, number, good, sold) values (3, 1, 'new', '2025-01-01 00:00:00')").await;
        assert_eq!(made.row("select id from shops where name = 'new' and is_open").await, "3", "to {to:?}");
        assert_eq!(made.row("select size from goods where code = 'new' and price = 9.95").await, "m", "to {to:?}");
        for refused in [
            "shops (name) values ('new')",
            "shops (name) values (null)",
            "clerks (shop) values (9)",
            "shops (name, manager) values ('x', 9)",
        ] {
            assert!(made.try_run(&format!("insert into {refused}")).await.is_err(), "to {to:?}: {refused}");
        }
    }
    for files in ["csv/", "json/*.jsonl"] {
        let (copied, verified) = (copy(folder, &[&origin.place, files]), verify(folder, &[&origin.place, files]));
        assert_eq!((copied.code, verified.code), (0, 0), "{copied:?} {verified:?}");
    }
    let path = folder.join("csv/sales.csv");
    std::fs::write(&path, std::fs::read_to_string(&path).unwrap().replace("00.000001", "00.000002")).unwrap();
    assert_eq!(verify(folder, &[&origin.place, "csv/"]).code, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn from_postgres() {
    crosses_from(Engine::Postgres).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn from_mariadb() {
    crosses_from(Engine::Mariadb).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn from_mysql() {
    crosses_from(Engine::Mysql).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn from_sqlite() {
    crosses_from(Engine::Sqlite).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn copy_replaces_only_what_it_has_made() {
    let folder = TempDir::new().unwrap();
    let (folder, mut database) = (folder.path(), Database::create(Engine::Postgres, folder.path()).await);
    database.run("create table theirs (id int, name text); insert into theirs values (7, 'keep')").await;
    std::fs::write(folder.join("ours.csv"), "id,name\n1,a\n2,b\n").unwrap();
    std::fs::write(folder.join("theirs.csv"), "keep").unwrap();
    let url = database.place.clone();
    for arguments in [&["ours.csv", &url][..], &[&url, "out.jsonl", "--table", "ours"]].repeat(2) {
        assert_eq!(copy(folder, arguments).code, 0, "{arguments:?}");
    }
    assert_eq!(std::fs::read_to_string(folder.join("out.jsonl")).unwrap().lines().count(), 2);

    let foreign = [&["ours.csv", &url, "--table", "theirs"][..], &[&url, "theirs.csv", "--table", "ours"]];
    for refused in foreign.iter().chain(&[&[&*url, "./"][..]]).map(|arguments| copy(folder, arguments)) {
        assert!(refused.code == 1 && refused.err.contains("--replace"), "{refused:?}");
    }
    assert_eq!(database.row("select * from theirs").await, "7|keep");
    assert_eq!(std::fs::read_to_string(folder.join("theirs.csv")).unwrap(), "keep");
    for arguments in foreign {
        assert_eq!(copy(folder, &[arguments, &["--replace"]].concat()).code, 0);
    }
    assert_eq!(database.rows("select * from theirs order by id").await, ["1|a", "2|b"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn copy_takes_a_whole_url_from_a_variable_and_does_not_print_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut origin = Database::create(Engine::Postgres, folder.path()).await;
    origin.run("create table t as select 7 as id").await;
    let copy = |flags: &[&str]| {
        Finished::of(heddle(folder.path()).args(["copy", "${OLD}", "out.db"]).args(flags).env("OLD", &origin.place))
    };
    assert!(copy(&["--print"]).out.contains("url = \"${OLD}\""));
    assert_eq!(
        (copy(&[]).code, crate::support::sqlite_value(&folder.path().join("out.db"), "select id from t")),
        (0, 7)
    );
}
