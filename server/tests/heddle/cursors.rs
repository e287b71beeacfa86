//! A cursor copies each row once, whatever becomes of the origin, the pipeline and the table. Where it cannot know, it asks.

use heddle_model::CursorAnswer::{self, Force, Keep, Replace, Reset};
use heddle_model::{PipelineState, Run, RunStatus};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Collector, Postgres, Project, Server, sqlite_value, until};

const AT: &str = "'2026-03-01 02:00:00'";

fn numbers(first: u32, last: u32) -> String {
    format!("with recursive n(id) as (values ({first}) union all select id + 1 from n where id < {last})")
}

/// Appends `people`, which has 200 rows, to the warehouse's `copy`.
fn copying(cursor: &str) -> Project {
    let from = json!({"source": "db", "table": "people", "cursor": cursor});
    let project = Project::new(json!({"from": from, "to": {"table": "copy"}}));
    project.sql("db.db", "create table people (id integer primary key, at timestamp, birthday text)");
    add(&project, 1, 200, &format!("datetime({AT}, id || ' hours')"));
    project
}

fn add(project: &Project, first: u32, last: u32, at: &str) {
    project.sql("db.db", &format!("{} insert into people select id, {at}, 'mon' from n", numbers(first, last)));
}

fn query(project: &mut Project, query: &str) {
    let cursor = project.pipeline()["from"]["cursor"].take();
    project.pipeline()["from"] = json!({"source": "db", "query": query, "cursor": cursor});
}

#[track_caller]
fn asks(project: &Project, flags: &[&str]) -> Vec<CursorAnswer> {
    let before = project.counts("copy");
    let error = project.fail(flags);
    assert_eq!(project.counts("copy"), before, "{error}");
    CursorAnswer::offered_in(&error)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_is_new_gets_all_rows() {
    let mut project = copying("id");
    project.succeed(&[]);
    for change in ["drop table copy", "delete from copy"] {
        project.sql("data/warehouse.db", change);
        assert_eq!((project.succeed(&[]), project.counts("copy")), (200, (200, 200)), "{change}");
    }
    // Each warehouse goes on from its own position.
    let mut other = Postgres::new().await;
    project.config["sources"]["other"] = json!({"kind": "postgres", "url": other.url});
    project.config["settings"] = json!({"warehouse": "other"});
    add(&project, 201, 202, AT);
    assert_eq!((project.succeed(&[]), other.count("select count(*) from copy").await), (202, 202));
    other.run("drop table copy; create table copy (id int, at timestamp, birthday text)").await;
    assert_eq!(project.succeed(&[]), 202);
    project.config["settings"] = json!({});
    assert_eq!((project.succeed(&[]), project.counts("copy")), (2, (202, 202)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_taken_away_and_a_table_that_is_drained_get_only_new_rows() {
    let mut project = copying("id");
    project.sql("data/warehouse.db", "create table copy (id integer, at timestamp, birthday text)");
    project.succeed(&[]);
    project.sql("data/warehouse.db", "delete from copy");
    assert_eq!(asks(&project, &[]), [Keep, Reset]);
    for (id, flags) in [(201, &["--keep-cursor"][..]), (202, &[])] {
        add(&project, id, id, AT);
        assert_eq!(project.succeed(flags), 1);
        project.sql("data/warehouse.db", "delete from copy");
    }

    project.sql("data/warehouse.db", "alter table copy add column note text");
    assert_eq!(project.succeed(&[]), 0);

    project.pipeline()["to"] = json!({"source": "files", "file": "out.csv"});
    assert_eq!(project.succeed(&[]), 202);
    assert_eq!(CursorAnswer::offered_in(&project.fail(&["--reset-cursor"])), [Keep, Replace, Force]);
    std::fs::remove_file(project.path("out.csv")).unwrap();
    add(&project, 203, 203, AT);
    assert_eq!(project.succeed(&[]), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn another_spelling_goes_on_and_another_origin_asks() {
    let (mut project, mut database, mut other) = (copying("id"), Postgres::new().await, Postgres::new().await);
    let tables = "create table people as select generate_series(1, 200) id; create table pets as select generate_series(1, 300) id";
    tokio::join!(database.run(tables), other.run(tables));
    project.config["sources"]["db"] = json!({"kind": "postgres", "url": database.url});
    project.succeed(&[]);
    project.pipeline()["from"]["table"] = json!("public.people");
    project.config["sources"]["db"]["url"] = json!(database.url.replace("127.0.0.1", "localhost"));
    assert_eq!(project.succeed(&[]), 0);
    query(&mut project, "SELECT id\nFROM \"people\";");
    assert_eq!(project.succeed(&[]), 0);

    project.config["sources"]["db"]["url"] = json!(other.url);
    assert_eq!(asks(&project, &[]), [Keep, Replace, Force]);
    other.run("insert into people values (201)").await;
    assert_eq!([project.succeed(&["--keep-cursor"]), project.succeed(&[])], [1, 0]);
    for changed in ["select id from pets", "select id from people where id % 2 = 0"] {
        query(&mut project, changed);
        assert_eq!(asks(&project, &[]), [Keep, Replace, Force]);
    }
    assert_eq!((project.succeed(&["--reset-cursor", "--replace"]), project.counts("copy")), (100, (100, 100)));

    // By key, other rows of the same table can be written over the old ones, and those of another table cannot.
    project.pipeline()["to"]["key"] = json!(["id"]);
    query(&mut project, "select id from people");
    assert_eq!((project.succeed(&[]), project.counts("copy")), (201, (201, 201)));
    query(&mut project, "select id from pets");
    assert_eq!(asks(&project, &[]), [Keep, Reset, Replace]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pipeline_that_is_made_again_goes_on_where_the_table_is_and_a_reset_asks() {
    let mut project = copying("id");
    project.succeed(&[]);
    for (id, name) in [(201, "q"), (202, "p")] {
        project.rename(name);
        add(&project, id, id, AT);
        assert_eq!(project.succeed(&[]), 1);
    }
    std::fs::remove_file(project.path("data/heddle.db")).unwrap();
    assert_eq!(project.succeed(&[]), 0);
    project.sql("data/warehouse.db", "drop table copy");
    assert_eq!(["s", "t", "p"].map(|name| (project.rename(name), project.succeed(&[])).1), [202, 0, 0]);
    assert_eq!(asks(&project, &["--reset-cursor"]), [Keep, Replace, Force]);
    assert_eq!(project.succeed(&[]), 0);
    assert_eq!((project.succeed(&["--reset-cursor", "--force"]), project.counts("copy")), (202, (404, 202)));
    assert_eq!((project.succeed(&["--reset-cursor", "--replace"]), project.counts("copy")), (202, (202, 202)));

    // A night without the cursor leaves no position in the table.
    let cursor = project.pipeline()["from"].as_object_mut().unwrap().remove("cursor").unwrap();
    add(&project, 203, 203, AT);
    project.succeed(&[]);
    project.pipeline()["from"]["cursor"] = cursor;
    assert_eq!(asks(&project, &[]), [Keep, Replace, Force]);
    project.rename("r");
    assert_eq!(asks(&project, &[]), [Replace, Force]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_is_made_again_goes_on_and_its_new_table_gets_all_lines() {
    let server = Server::start().await;
    let collector = Collector::start(&server, "a").await;
    let pipeline = json!({"from": {"source": "logs", "tail": "app.log"}, "to": {"table": "lines"}});
    server.put("/sources/logs", json!({"kind": "folder", "path": "logs"})).await;
    let ship = async |name: &str, line: &str| {
        server.put(&format!("/pipelines/{name}"), pipeline.clone()).await;
        server.put(&format!("/jobs/{name}"), json!({"pipeline": name})).await;
        collector.append("logs/app.log", &format!("{line}\n"));
        server.order(name, "start").await;
        let has_line = async || {
            let (_, page) = server.call(Method::GET, "/warehouse/tables/lines/rows", Value::Null).await;
            page.to_string().contains(line).then_some(())
        };
        until("the line", has_line).await;
        server.order(name, "stop").await;
        until("the job to stop", async || {
            (server.get::<Value>(&format!("/jobs/{name}/status")).await["status"] == "inactive").then_some(())
        })
        .await;
        for kind in ["jobs", "pipelines"] {
            assert_eq!(server.call(Method::DELETE, &format!("/{kind}/{name}"), Value::Null).await.0, 204);
        }
        sqlite_value::<String>(&server.path("data/warehouse.db"), "select group_concat(line) from lines")
    };
    assert_eq!([ship("one", "first").await, ship("two", "second").await], ["first", "first,second"]);
    server.call(Method::DELETE, "/warehouse/tables/lines", Value::Null).await;
    assert_eq!(ship("two", "third").await, "first,second,third");
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_param_that_the_origin_binds_has_a_cursor_of_its_own() {
    let mut project = copying("id");
    query(&mut project, "select id, birthday from people");
    (project.pipeline()["params"], project.pipeline()["steps"]) =
        (json!({"day": "mon"}), json!([{"set": {"day": "params.day"}}]));
    assert_eq!([project.succeed(&[]), project.succeed(&["--param", "day=tue"])], [200, 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_is_copied_only_if_it_moves_the_cursor() {
    // A query that hides the key still has one row for each value.
    for (cursor, sql) in [("id", None), ("id", Some("select id + 0 as id, birthday from people")), ("at", None)] {
        let mut project = copying(cursor);
        sql.into_iter().for_each(|sql| query(&mut project, sql));
        project.sql("db.db", "update people set at = (select max(at) from people) where id = 199");
        project.succeed(&[]);
        project.sql("db.db", "update people set birthday = 'tue' where id in (150, 200)");
        assert_eq!(project.succeed(&[]), 0, "{cursor} {sql:?}");
        project.sql("db.db", "update people set at = '2026-06-01' where id = 200");
        assert_eq!(project.succeed(&[]), u64::from(cursor == "at"));
    }
    // By key, any edit that is seen is worth having.
    let mut project = copying("at");
    project.pipeline()["to"]["key"] = json!(["id"]);
    project.succeed(&[]);
    project.sql("db.db", "update people set birthday = 'tue' where id = 200");
    assert_eq!([project.succeed(&[]), project.succeed(&[])], [1, 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_transaction_that_commits_late_is_found_however_far_behind_it_is() {
    // A plain user does not see when another's transaction began.
    for (cursor, is_first_run) in [("id", true), ("id", false), ("at", true), ("at", false)] {
        let (mut project, mut database) = (copying(cursor), Postgres::new().await);
        let user = format!("reader_{:x}", fastrand::u64(..));
        database
            .run("create table people (id serial primary key, at timestamptz default now() - interval '1 day')")
            .await;
        database.run(&format!("create user {user} password 'heddle-test'; grant select on people to {user}")).await;
        project.config["sources"]["db"] = json!({"kind": "postgres", "url": database.url.replacen("heddle", &user, 1)});
        database.run("insert into people (at) select now() - interval '2 days' from generate_series(1, 2000)").await;
        if !is_first_run {
            project.succeed(&[]);
        }
        let mut late = <sqlx::PgConnection as sqlx::Connection>::connect(&database.url).await.unwrap();
        sqlx::raw_sql("begin; insert into people default values").execute(&mut late).await.unwrap();
        for _ in 0..2 {
            database
                .run("insert into people (at) select now() - n * interval '1 ms' from generate_series(1, 2000) n")
                .await;
            project.succeed(&[]);
        }
        sqlx::raw_sql("commit").execute(&mut late).await.unwrap();
        assert_eq!((project.succeed(&[]), project.counts("copy")), (1, (6_001, 6_001)), "{cursor} {is_first_run}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_without_a_value_in_the_future_or_with_one_value_come_once() {
    let project = copying("at");
    add(&project, 201, 202, "null");
    add(&project, 203, 203, "'2062-01-01 00:00:00'");
    assert_eq!(project.succeed(&[]), 203);
    add(&project, 204, 204, "null");
    add(&project, 205, 205, "'2026-05-01 00:00:00'");
    assert_eq!([project.succeed(&[]), project.succeed(&[])], [2, 0]);
    add(&project, 1_001, 26_000, "'2026-06-01 00:00:00'");
    project.succeed(&[]);
    add(&project, 26_001, 41_000, "'2026-06-01 00:00:00'");
    assert_eq!((project.succeed(&[]), project.counts("copy")), (15_000, (40_205, 40_205)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_with_a_limit_still_gets_further_with_each_run() {
    let mut project = copying("id");
    query(&mut project, "select * from people where id > :cursor order by id limit 80");
    assert_eq!([(); 4].map(|()| project.succeed(&[])), [80, 80, 40, 0]);

    let mut project = copying("id");
    query(&mut project, "select * from people where id > coalesce(:cursor, 0) and id <= coalesce(:cursor, 0) + 80");
    assert_eq!([(); 4].map(|()| project.succeed(&[])), [80, 80, 40, 0]);

    // Only the first run gets NULL.
    let mut project = copying("id");
    query(&mut project, "select * from people where id >= coalesce(:cursor, (select max(id) from people))");
    project.succeed(&[]);
    add(&project, 201, 203, AT);
    assert_eq!(project.succeed(&[]), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_server_refuses_a_value_of_the_wrong_kind_and_takes_answers() {
    let (server, project) = (Server::start().await, copying("at"));
    let sources = json!({"db": {"kind": "sqlite", "path": project.path("db.db")}});
    server.apply(json!({"sources": sources, "pipelines": project.config["pipelines"]})).await;
    let run = async |body: Value| server.ended(server.post::<Run>("/pipelines/p/runs", body).await.id).await;
    run(Value::Null).await;
    let saved: PipelineState = server.get("/pipelines/p/state").await;
    for value in [json!("yesterday"), json!(42)] {
        let (status, reply) = server.call(Method::PUT, "/pipelines/p/state", json!({"cursor": value})).await;
        assert!(status == 422 && reply["detail"].as_str().unwrap().contains("a time"), "{reply}");
    }
    assert_eq!(server.get::<PipelineState>("/pipelines/p/state").await, saved);

    assert_eq!(server.call(Method::DELETE, "/pipelines/p/state", Value::Null).await.0, 204);
    assert_eq!(CursorAnswer::offered_in(&run(Value::Null).await.error.unwrap()), [Keep, Replace, Force]);
    assert_eq!(server.cli(&["start", "--pipeline", "p", "--keep-cursor", "--wait"]).code, 0);
    assert_eq!(server.call(Method::POST, "/pipelines/p/runs", json!({"replace": true})).await.0, 422);
    for (body, rows) in [(Value::Null, 0), (json!({"reset_cursor": true, "replace": true}), 200)] {
        let run = run(body).await;
        assert_eq!((run.status, run.rows_written), (RunStatus::Succeeded, rows));
    }
    assert_eq!(sqlite_value::<i64>(&server.path("data/warehouse.db"), "select count(*) from copy"), 200);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn pipelines_that_share_a_table_each_have_their_own_position() {
    let mut project = copying("id");
    project.pipeline()["steps"] = json!([{"filter": "id is odd"}]);
    let mut even = project.pipeline().clone();
    even["steps"] = json!([{"filter": "id is even"}]);
    project.config["pipelines"]["q"] = even;
    for change in ["", "delete from copy", "drop table copy"] {
        project.sql("data/warehouse.db", change);
        for name in ["p", "q", "p", "q"] {
            project.name = name;
            project.succeed(&[]);
        }
        assert_eq!(project.counts("copy"), (200, 200), "{change}");
    }
    // One that makes something else of the rows does not go on from where they were.
    project.rename("r");
    project.pipeline()["steps"] = json!([]);
    assert_eq!(asks(&project, &[]), [Keep, Replace, Force]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_that_leaves_the_origin_and_returns_is_not_new_and_a_kept_cursor_stays_kept() {
    let mut project = copying("id");
    query(&mut project, "select * from people where birthday = 'mon' and id > 10");
    project.succeed(&[]);
    for day in ["tue", "tue", "mon"] {
        project.sql("db.db", &format!("update people set birthday = '{day}' where id in (150, 200)"));
        assert_eq!(project.succeed(&[]), 0);
    }
    query(&mut project, "select * from people where id < 100");
    assert_eq!([project.succeed(&["--keep-cursor"]), project.succeed(&[])], [0, 0]);
}
