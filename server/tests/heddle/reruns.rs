//! Running failed rows again, and cursors after an edit: neither may double or miss a row.

use heddle_model::{PipelineState, Run, RunStatus};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{FarEnd, Finished, Project, Server, heddle, sqlite_value};

async fn rerun(server: &Server, id: i64) -> Result<Run, String> {
    let (status, reply) = server.call(Method::POST, &format!("/runs/{id}/rerun"), json!({"failed_rows": true})).await;
    match status.as_u16() {
        409 => Err(reply["detail"].as_str().unwrap().to_owned()),
        _ => Ok(server.ended(reply["id"].as_i64().unwrap()).await),
    }
}

async fn run(server: &Server, path: &str, body: Value) -> Run {
    server.ended(server.post::<Run>(&format!("/{path}/runs"), body).await.id).await
}

#[tokio::test(flavor = "multi_thread")]
async fn failed_rows_run_again_only_where_the_table_lacks_just_them() {
    let server = Server::start().await;
    server.write("data/rows.csv", "id\n1\n2\n0\n");
    let set = async |on_error: &str, divisor: &str| {
        let steps = json!([{"set": {"share": format!("2 // {divisor}")}}]);
        let pipeline = json!({"trigger": "t", "on_error": on_error, "from": {"source": "files", "file": "rows.csv"}, "steps": steps});
        let (sources, triggers) =
            (json!({"files": {"kind": "folder", "path": "."}}), json!({"t": {}, "next": {"after": ["t"]}}));
        let settings = json!({"keep_runs": 2});
        server
            .apply(
                json!({"settings": settings, "sources": sources, "triggers": triggers, "pipelines": {"p": pipeline}}),
            )
            .await;
    };
    let rows = || sqlite_value::<i64>(&server.path("data/warehouse.db"), "select count(*) from p");

    set("halt", "id").await;
    let halted = run(&server, "triggers/t", Value::Null).await;
    set("continue", "id").await;
    let (older, last) = (run(&server, "triggers/t", Value::Null).await, run(&server, "triggers/t", Value::Null).await);
    set("continue", "(id + 1)").await;
    assert!(rerun(&server, halted.id).await.unwrap_err().contains("run all of it again"));
    assert!(rerun(&server, older.id).await.unwrap_err().contains("has replaced the rows"));
    assert_eq!((rerun(&server, last.id).await.unwrap().status, rows()), (RunStatus::Succeeded, 3));
    assert!(rerun(&server, last.id).await.unwrap_err().contains("were run again"));
    assert_eq!(server.get::<Value>("/runs?trigger=next").await["total"], 1);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn failed_rows_overwrite_those_of_a_later_run_only_by_force() {
    let server = Server::start().await;
    let set = async |divisor: &str| {
        let (from, to) = (json!({"source": "files", "file": "rows.csv"}), json!({"mode": "upsert", "key": ["id"]}));
        let steps = json!([{"set": {"share": format!("2 // {divisor}")}}]);
        let pipeline = json!({"on_error": "continue", "from": from, "steps": steps, "to": to});
        server
            .apply(json!({"sources": {"files": {"kind": "folder", "path": "."}}, "pipelines": {"p": pipeline}}))
            .await;
    };
    let parts = || sqlite_value::<i64>(&server.path("data/warehouse.db"), "select parts from p where id = 2");
    set("parts").await;
    server.write("data/rows.csv", "id,parts\n1,1\n2,0\n");
    let path = format!("/runs/{}/rerun", run(&server, "pipelines/p", Value::Null).await.id);
    server.write("data/rows.csv", "id,parts\n2,2\n");
    run(&server, "pipelines/p", Value::Null).await;
    set("(parts + 1)").await;

    let (status, reply) = server.call(Method::POST, &path, json!({"failed_rows": true})).await;
    assert_eq!((status.as_u16(), &reply["errors"][0]["key"], parts()), (422, &json!("force"), 2));
    server.ended(server.post::<Run>(&path, json!({"failed_rows": true, "force": true})).await.id).await;
    assert_eq!(parts(), 0);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cursor_holds_only_for_its_own_tables_and_params() {
    let server = Server::start().await;
    let query = "select * from (select 1 as id union select 2 union select 3) where id >= :least";
    let mut pipeline = json!({"params": {"least": 1}, "from": {"source": "warehouse", "query": query, "cursor": "id"}});
    let copy = async |body: Value| run(&server, "pipelines/p", body).await.rows_written;
    server.put("/pipelines/p", pipeline.clone()).await;
    assert_eq!(copy(json!({"params": {"least": 3}})).await, 1);
    assert_eq!(server.get::<PipelineState>("/pipelines/p/state").await.cursor, None);
    assert_eq!([copy(Value::Null).await, copy(Value::Null).await], [3, 0]);

    server.call(Method::DELETE, "/warehouse/tables/p", Value::Null).await;
    assert_eq!(copy(Value::Null).await, 3);
    server.call(Method::DELETE, "/pipelines/p", Value::Null).await;
    server.put("/pipelines/p", pipeline.clone()).await;
    assert_eq!(copy(Value::Null).await, 0);
    pipeline["to"] = json!({"table": "other"});
    server.put("/pipelines/p", pipeline).await;
    let moved = run(&server, "pipelines/p", Value::Null).await;
    assert!(moved.rows_written == 3 && moved.warnings[0].contains("the table is new"), "{moved:?}");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn failed_rows_and_cursors_need_no_server() {
    let folder = tempfile::tempdir().unwrap();
    let run = |divisor: &str, flags: &[&str]| {
        let file = format!(
            "[pipelines.p]\non_error = 'continue'\nsteps = [{{ set = {{ share = '2 // {divisor}' }} }}]\n\
             from = {{ source = 'warehouse', query = 'select 0 as id union select 1', cursor = 'id' }}"
        );
        std::fs::write(folder.path().join("h.toml"), file).unwrap();
        let done = Finished::of(heddle(folder.path()).args(["run", "h.toml", "--pipeline", "p", "--json"]).args(flags));
        (done.code, serde_json::from_str::<Run>(&done.out).ok().map(|run| run.rows_written))
    };
    assert_eq!(run("id", &[]), (1, Some(1)));
    assert_eq!(run("1", &["--failed-rows"]), (0, Some(1)));
    assert_eq!(run("1", &["--failed-rows"]), (2, None));
    assert_eq!([run("1", &[]), run("1", &["--reset-cursor", "--force"])], [(0, Some(0)), (0, Some(2))]);
}

/// Reads `items` by its cursor, and fails the rows whose `n` is 0 unless it is mended.
fn by_cursor(is_mended: bool, to: Value) -> Value {
    let steps = json!([{"set": {"share": if is_mended { "2 // (n + 1)" } else { "2 // n" }}}]);
    let from = json!({"source": "db", "table": "items", "cursor": "version"});
    json!({"trigger": "t", "on_error": "continue", "from": from, "steps": steps, "to": to})
}

const ITEMS: &str = "create table items (id integer primary key, n integer, version integer); \
                     insert into items values (1, 0, 1), (2, 1, 2)";

#[tokio::test(flavor = "multi_thread")]
async fn the_command_reaches_failed_rows_that_later_runs_have_passed_over() {
    let mut project = Project::new(by_cursor(false, json!({})));
    project.config["triggers"] = json!({"t": {}});
    project.sql("db.db", ITEMS);
    project.command(&[]);
    let of_trigger = ["run", "heddle.toml", "--data", "data", "--trigger", "t"];
    assert_eq!(Finished::of(heddle(project.folder.path()).args(of_trigger)).code, 1);
    *project.pipeline() = by_cursor(true, json!({}));
    let reminds = || Finished::of(&mut project.command(&[])).err.contains("`p` has 1 failed row in run 1");
    assert!(reminds());
    assert_eq!((project.succeed(&["--failed-rows"]), project.counts("p")), (1, (2, 2)));
    assert!(!reminds());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_row_is_posted_after_its_newer_version_only_by_force() {
    let (far, to) = (FarEnd::start().await, json!({"source": "api", "path": "/items"}));
    far.open();
    let mut project = Project::new(by_cursor(false, to.clone()));
    (project.config["triggers"], project.config["sources"]["api"]) = (json!({"t": {}}), far.source("api", json!({})));
    project.sql("db.db", ITEMS);
    project.fail(&[]);
    *project.pipeline() = by_cursor(true, to);
    project.sql("db.db", "update items set n = 9, version = 3 where id = 1");
    assert_eq!(project.succeed(&[]), 1);
    assert!(project.fail(&["--failed-rows"]).contains("which these may overwrite"));
    assert_eq!(project.succeed(&["--failed-rows", "--force"]), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_what_failed_is_the_failed_rows_where_a_cursor_has_passed_them() {
    let server = Server::start().await;
    rusqlite::Connection::open(server.path("data/db.db")).unwrap().execute_batch(ITEMS).unwrap();
    let (sources, pipeline) = (json!({"db": {"kind": "sqlite", "path": "db.db"}}), by_cursor(false, json!({})));
    server.apply(json!({"sources": sources, "triggers": {"t": {}}, "pipelines": {"p": pipeline}})).await;
    let path = format!("/runs/{}/rerun", run(&server, "triggers/t", Value::Null).await.id);
    server.put("/pipelines/p", by_cursor(true, json!({}))).await;
    let again = server.ended(server.post::<Run>(&path, json!({"failed_elements": true})).await.id).await;
    assert_eq!((again.status, again.rows_written), (RunStatus::Succeeded, 1));
    server.finish().await;
}
