//! `expect`, which keeps a bad extract from its destination, and `fresh_within`.

use std::fs;

use heddle_model::{FailedRow, RunStatus};
use serde_json::{Value, json};

use crate::support::{Collector, Finished, Inbox, Postgres, Project, Server, heddle, sqlite_value};

/// Enough for a load to begin before the last row is read.
const ROWS: i64 = 60_000;

fn rules() -> Value {
    json!({"min_rows": 10, "max_shrink": 20, "not_null": ["name"], "unique": ["id"]})
}

#[tokio::test(flavor = "multi_thread")]
async fn on_each_route_a_broken_rule_leaves_the_old_rows() {
    let (mut origin, mut target) = (Postgres::new().await, Postgres::new().await);
    origin.run(&format!("create table good as select id, 'n' || id as name from generate_series(1, {ROWS}) id; create table t as table good")).await;
    let (table, file) = (json!({"source": "target", "table": "t"}), json!({"source": "files", "file": "t.csv.gz"}));
    for (to, steps) in
        [(&table, json!([])), (&table, json!([{"filter": "id > 0"}])), (&json!({}), json!([])), (&file, json!([]))]
    {
        let mut project = Project::new(
            json!({"from": {"source": "origin", "table": "t"}, "steps": steps, "to": to, "expect": rules()}),
        );
        project.config["sources"]["origin"] = json!({"kind": "postgres", "url": origin.url});
        project.config["sources"]["target"] = json!({"kind": "postgres", "url": target.url});
        origin.run("truncate t; insert into t table good").await;
        assert_eq!(project.succeed(&[]), ROWS as u64);
        let written = fs::read(project.path("t.csv.gz")).ok();
        for (damage, words) in [
            ("insert into t values (7, 'again')", "1 row broke `expect.unique` (row 60001: id = `7` is also in row 7)"),
            ("insert into t values (60001, null), (60002, null)", "2 rows broke `expect.not_null`"),
            ("delete from t where id >= 48000", "47,999 rows would replace 60,000, which is 20.1% fewer"),
            ("delete from t", "0 rows came, and `expect.min_rows` is 10"),
        ] {
            origin.run(&format!("truncate t; insert into t table good; {damage}")).await;
            let error = project.fail(&[]);
            assert!(error.contains(words), "{to}: {error}");
            match to["source"].as_str() {
                Some("target") => assert_eq!(target.count("select count(*) from t").await, ROWS),
                Some(_) => assert_eq!(fs::read(project.path("t.csv.gz")).ok(), written),
                None => assert_eq!(project.counts("p"), (ROWS, ROWS)),
            }
        }
        origin.run("insert into t select * from good where id <= 48000").await;
        assert_eq!(project.succeed(&[]), 48_000);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_rows_that_break_a_rule_are_kept_and_none_is_sent() {
    let inbox = Inbox::start(|_| None).await;
    let expect = json!({"not_null": ["name"], "unique": ["id", "price"]});
    let mut project =
        Project::new(json!({"from": {"source": "files", "file": "a.csv"}, "to": {"source": "api"}, "expect": expect}));
    project.config["sources"]["api"] = json!({"kind": "http", "url": inbox.url});
    fs::write(project.path("a.csv"), "id,price,name\n1,1.5,a\n1,2,b\n1,1.50,c\n2,3,\n,4,d\n,4,e\n").unwrap();
    project.fail(&[]);
    let listed = Finished::of(heddle(project.folder.path()).args(["failed-rows", "1", "--data", "data", "--json"]));
    let kept = listed.out.lines().map(|line| serde_json::from_str::<FailedRow>(line).unwrap());
    let kept = Vec::from_iter(kept.map(|row| format!("{} {}", row.number, row.error.split(':').next().unwrap())));
    assert_eq!((kept, inbox.count()), (vec!["3 `unique`".to_owned(), "4 `not_null`".to_owned()], 0));
    // They are there to be looked at, and running them alone would get round the rule.
    project.fail(&["--failed-rows"]);
    assert_eq!(inbox.count(), 0);
    project.pipeline()["expect"] = json!({"unique": ["nmae"]});
    assert!(project.fail(&[]).contains("`expect.unique` names"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_load_does_not_move_its_cursor() {
    let from = json!({"source": "db", "table": "t", "cursor": "id"});
    let project = Project::new(json!({"from": from, "expect": {"not_null": ["name"]}}));
    project.sql("db.db", "create table t (id int, name text); insert into t values (1, 'a')");
    assert_eq!(project.succeed(&[]), 1);
    project.sql("db.db", "insert into t values (2, 'b'), (3, null)");
    project.fail(&[]);
    project.sql("db.db", "update t set name = 'c' where id = 3");
    assert_eq!((project.succeed(&[]), project.counts("p")), (2, (3, 3)));
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_from_a_collector_are_checked_too() {
    let server = Server::start().await;
    let pipeline = json!({"labels": ["far"], "from": {"source": "files", "file": "a.csv"}, "expect": rules()});
    let sources = json!({"files": {"kind": "folder", "path": "."}});
    server
        .apply(json!({"sources": sources, "collectors": {"edge": {"labels": ["far"]}}, "pipelines": {"p": pipeline}}))
        .await;
    let collector = Collector::start(&server, "edge").await;
    for (rows, more, status) in
        [(20, "", RunStatus::Succeeded), (15, "", RunStatus::Failed), (30, "1,b\n", RunStatus::Failed)]
    {
        let lines = String::from_iter((1..=rows).map(|id| format!("{id},a\n")));
        fs::write(collector.path("a.csv"), format!("id,name\n{lines}{more}")).unwrap();
        let run = server.run_to_end("pipelines/p").await;
        assert_eq!(run.status, status, "{run:?}");
        assert_eq!(sqlite_value::<i64>(&server.path("data/warehouse.db"), "select count(*) from p"), 20);
    }
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pipeline_is_stale_though_nothing_has_run_and_an_earlier_day_does_not_mend_that() {
    let mut server = Server::start().await;
    let pipeline = |within| json!({"from": {"source": "warehouse", "query": "select :scheduled_date as day"}, "fresh_within": within});
    server.put("/pipelines/p", pipeline("1s")).await;
    assert!(server.has_troubles(&["pipelines.p.stale"]).await[0].cause.starts_with("It has never succeeded"));
    server.restart().await;
    server.ended(server.post::<heddle_model::Run>("/pipelines/p/runs", json!({"at": "2026-01-01"})).await.id).await;
    server.settled().await;
    assert!(server.has_troubles(&["pipelines.p.stale"]).await[0].cause.starts_with("It has never succeeded"));
    server.run_to_end("pipelines/p").await;
    server.settled().await;
    assert!(server.has_troubles(&["pipelines.p.stale"]).await[0].cause.starts_with("It last succeeded at"));
    server.put("/pipelines/p", pipeline("26h")).await;
    server.has_troubles(&[]).await;
    server.finish().await;
}
