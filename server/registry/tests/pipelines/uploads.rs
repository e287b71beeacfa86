//! A large load into MySQL goes by `LOAD DATA LOCAL`, and must come to the same as inserts.

use serde_json::{Value, json};

use crate::databases::{Bench, on_both_mysqls};
use crate::round_trips::{TYPES, generate};
use crate::support::with;

on_both_mysqls!(
    every_value_arrives_as_by_an_insert,
    what_the_server_only_warns_of_fails_its_row,
    no_file_is_sent_to_a_server_that_asks_for_one,
);

/// Too many bytes to stay in memory if `is_large`.
fn file(bench: &Bench, rows: &[String], is_large: bool) -> Value {
    let padding = "x".repeat(if is_large { 4_000 } else { 1 });
    bench.file("in.jsonl", String::from_iter(rows.iter().map(|row| format!("{{{row},\"padding\":\"{padding}\"}}\n"))))
}

/// By the one connection that the bench's pipelines share.
async fn uploads(bench: &Bench) -> u64 {
    let status = json!({"from": {"source": "my", "query": "show session status like 'Com_load'"}});
    bench.preview(status, 1).await.unwrap().rows[0][1].as_ref().unwrap().parse().unwrap()
}

async fn every_value_arrives_as_by_an_insert(mut bench: Bench) {
    let (mut random, kinds) =
        (fastrand::Rng::with_seed(1), Vec::from_iter(TYPES.into_iter().filter(|kind| *kind != "bytes")));
    let odd = ["\\N", "NULL", "", "\\", "a\tb\nc\rd\0e\u{1a}", "\\t\\\\n", "'\"", " é😀 "];
    let rows = Vec::from_iter((0..600).map(|id| {
        let members = Vec::from_iter(kinds.iter().map(|kind| format!("\"a_{kind}\":{}", generate(kind, &mut random))));
        format!("\"id\":{id},\"odd\":{},{}", json!(odd[id % odd.len()]), members.join(","))
    }));
    let types = Value::from_iter(kinds.iter().map(|kind| (format!("a_{kind}"), json!(kind))));
    let (mut outcomes, columns) = (Vec::new(), Vec::from_iter(kinds.iter().map(|kind| format!("a_{kind}"))).join(", "));
    // A connection to the server's own socket does not pass the relay, and so cannot upload.
    let direct = format!("{}?socket={}", bench.url("my"), bench.mysql("select @@socket").await.concat());
    for (is_large, is_direct) in [(false, false), (true, false), (true, true)] {
        if is_direct {
            bench.source("my", json!({"kind": "mysql", "url": direct}));
        }
        let pipeline = json!({"from": with(file(&bench, &rows, is_large), json!({"types": types})), "to": {"source": "my"}, "on_error": "continue"});
        let (host, outcome) = bench.start(pipeline).end().await;
        assert!(outcome.as_ref().err().is_none_or(|error| error.is_final()), "{outcome:?}");
        let failed = host.failed_numbers();
        assert_eq!(uploads(&bench).await > 0, is_large && !is_direct);
        outcomes.push((failed, bench.mysql(&format!("select id, hex(odd), {columns} from t order by id")).await));
    }
    assert!(outcomes[0].1.len() > 500 && outcomes.iter().all(|outcome| *outcome == outcomes[0]));
    let stored = bench.mysql("select hex(odd) from t where id < 80 group by 1").await;
    assert!(odd.iter().all(|text| stored.contains(&String::from_iter(text.bytes().map(|byte| format!("{byte:02X}"))))));
}

async fn what_the_server_only_warns_of_fails_its_row(bench: Bench) {
    bench
        .mysql(
            "create table parent (id int primary key); insert into parent values (1); create table audit (id int);
             create table t (id int primary key, small tinyint not null, word varchar(9) character set latin1, parent int,
               padding text, check (small <> 13), foreign key (parent) references parent (id))",
        )
        .await;
    let mut rows = Vec::from_iter((1..=700).map(|id| json!({"id": id, "small": 1, "word": "w", "parent": 1})));
    let faults = [
        ("id", json!(1)),
        ("small", json!(300)),
        ("small", Value::Null),
        ("word", json!("😀")),
        ("parent", json!(2)),
        ("small", json!(13)),
    ];
    for (place, (column, value)) in faults.into_iter().enumerate() {
        rows[place * 100 + 99][column] = value;
    }
    let lines = Vec::from_iter(rows.iter().map(|row| row.to_string().trim_matches(['{', '}']).to_owned()));
    let pipeline = json!({"from": file(&bench, &lines, true), "to": {"source": "my"}});
    for trigger in ["do 0", "create trigger audited after insert on t for each row insert into audit values (new.id)"] {
        bench.mysql(trigger).await;
        assert_eq!(bench.failed_numbers(pipeline.clone()).await, [100, 200, 300, 400, 500, 600]);
        assert_eq!(bench.mysql("select count(*) from t").await, ["694"]);
        assert!(uploads(&bench).await > 0);
    }
    bench.mysql("drop trigger audited; delete from t; alter table t add needed int not null").await;
    let sound = file(&bench, &Vec::from_iter((1..=600).map(|id| format!("\"id\":{id},\"small\":1"))), true);
    bench.refuse(json!({"from": sound, "to": {"source": "my"}}), &["needed"]).await;
    assert_eq!(bench.mysql("select count(*) from t").await, ["0"]);

    let columns = "(id int, small int, padding text)";
    bench
        .mysql(&format!("create table parted {columns} partition by range (id) (partition low values less than (600))"))
        .await;
    bench
        .mysql(&format!(
            "create table base {columns}; create view checked as select * from base where id < 600 with check option"
        ))
        .await;
    for table in ["parted", "checked"] {
        assert_eq!(bench.failed_numbers(json!({"from": sound, "to": {"source": "my", "table": table}})).await, [600]);
    }
}

async fn no_file_is_sent_to_a_server_that_asks_for_one(bench: Bench) {
    let rows = Vec::from_iter((0..600).map(|id| format!("\"id\":{id}")));
    bench.run(json!({"from": file(&bench, &rows, true), "to": {"source": "my", "table": "first"}})).await;
    bench.mysql("create table t (line text)").await;
    bench.file("secret.txt", "a line\n");
    let sql = format!("load data local infile '{}' into table t", bench.path("files/secret.txt").display());
    bench.refuse(json!({"task": {"source": "my", "sql": sql}}), &["sends no local files"]).await;
    assert_eq!(bench.mysql("select count(*) from t").await, ["0"]);
}
