//! Running failed rows again, and cursors after an edit: neither may double or miss a row.

use heddle_model::{PipelineState, Run, RunStatus};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{Finished, Server, heddle, sqlite_value};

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
