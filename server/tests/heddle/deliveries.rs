//! A delivery that stopped short is continued by whatever runs next, and a repeated request repeats its key.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router};
use heddle_model::{Run, RunStatus};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::support::{Collector, Finished, Project, Server, heddle, sqlite_value, until};

/// An API that refuses or holds the rows that a test names.
#[derive(Clone)]
struct Api {
    url: String,
    /// Each request's row and key.
    requests: Arc<Mutex<Vec<(u64, String)>>>,
    refused: watch::Sender<Vec<u64>>,
    held: watch::Sender<Vec<u64>>,
}

impl Api {
    async fn start() -> Self {
        let mut api = Self {
            url: String::new(),
            requests: Arc::default(),
            refused: Default::default(),
            held: Default::default(),
        };
        let own = api.clone();
        let take = async move |headers: HeaderMap, Json(row): Json<Value>| {
            let id = row["id"].as_u64().unwrap();
            own.requests.lock().unwrap().push((id, headers["idempotency-key"].to_str().unwrap().to_owned()));
            own.held.subscribe().wait_for(|held| !held.contains(&id)).await.unwrap();
            if own.refused.borrow().contains(&id) { StatusCode::BAD_REQUEST } else { StatusCode::OK }
        };
        api.url = crate::support::serve(Router::new().fallback(take)).await;
        api
    }

    fn ids(&self) -> Vec<u64> {
        self.requests.lock().unwrap().iter().map(|(id, _)| *id).collect()
    }

    async fn until_requested(&self, id: u64, times: usize) {
        until("a request", async || (self.ids().iter().filter(|one| **one == id).count() == times).then_some(())).await;
    }

    /// The rows that came more than once. All must have come, and each under one key.
    #[track_caller]
    fn repeats(&self, rows: usize) -> Vec<u64> {
        let (mut keys, mut repeats) = (BTreeMap::new(), Vec::new());
        for (id, key) in self.requests.lock().unwrap().iter() {
            if let Some(first) = keys.insert(*id, key.clone()) {
                assert_eq!(first, *key, "row {id} came under two keys");
                repeats.push(*id);
            }
        }
        assert_eq!(keys.len(), rows);
        repeats
    }
}

fn pushing(api: &Api, mut pipeline: Value) -> Project {
    let query = "with recursive n(id) as (values (1) union all select id + 1 from n where id < 100) select id from n";
    (pipeline["from"]["source"], pipeline["from"]["query"]) = (json!("warehouse"), json!(query));
    pipeline["to"]["source"] = json!("api");
    let mut project = Project::new(pipeline);
    project.config["sources"] = json!({"api": {"kind": "http", "url": api.url}});
    project
}

async fn serving(project: &Project) -> Server {
    let server = Server::start().await;
    server.apply(project.config.clone()).await;
    server
}

async fn run(server: &Server, path: &str, body: Value) -> Run {
    server.ended(server.post::<Run>(path, body).await.id).await
}

async fn rerun(server: &Server, id: i64, body: Value) -> Run {
    run(server, &format!("/runs/{id}/rerun"), body).await
}

/// The reason for which a rerun needs `force`.
async fn question(server: &Server, id: i64, body: Value) -> String {
    let (status, reply) = server.call(Method::POST, &format!("/runs/{id}/rerun"), body).await;
    assert_eq!((status.as_u16(), &reply["errors"][0]["key"]), (422, &json!("force")), "{reply}");
    reply["errors"][0]["message"].to_string()
}

#[tokio::test(flavor = "multi_thread")]
async fn either_button_sends_what_is_left_of_a_halted_push_and_only_that() {
    for (pipeline, by_failed_rows) in [
        (json!({}), true),
        (json!({"threads": 8}), true),
        (json!({"threads": 8}), false),
        (json!({"from": {"cursor": "id"}, "threads": 8}), true),
        (json!({"from": {"cursor": "id"}}), false),
    ] {
        let api = Api::start().await;
        let server = serving(&pushing(&api, pipeline)).await;
        api.refused.send_replace(vec![14, 60]);
        let first = run(&server, "/pipelines/p/runs", Value::Null).await;
        let mut last = first.clone();
        for still_refused in [vec![60], Vec::new()] {
            assert_eq!(last.status, RunStatus::Failed);
            api.refused.send_replace(still_refused);
            last = match by_failed_rows {
                true => rerun(&server, last.id, json!({"failed_rows": true})).await,
                false => run(&server, "/pipelines/p/runs", Value::Null).await,
            };
        }
        assert_eq!(last.status, RunStatus::Succeeded);
        assert!(api.repeats(100).iter().all(|id| [14, 60].contains(id)), "{:?}", api.repeats(100));
        assert!(question(&server, first.id, json!({"failed_rows": true})).await.contains("there twice"));

        // The next run is a delivery of its own.
        let before = std::mem::take(&mut *api.requests.lock().unwrap());
        let next = run(&server, "/pipelines/p/runs", Value::Null).await;
        assert_eq!(next.rows_written, api.ids().len() as u64);
        assert!(api.requests.lock().unwrap().iter().all(|request| !before.contains(request)));
        server.finish().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_renamed_pipeline_goes_on_with_its_delivery_under_the_same_keys() {
    let api = Api::start().await;
    let mut project = pushing(&api, json!({}));
    api.refused.send_replace(vec![14]);
    project.fail(&[]);
    project.rename("q");
    project.pipeline()["renamed_from"] = json!("p");
    api.refused.send_replace(Vec::new());
    project.succeed(&[]);
    assert_eq!(api.repeats(100), [14]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_command_is_continued_by_the_next() {
    for pipeline in [json!({}), json!({"from": {"cursor": "id"}})] {
        let api = Api::start().await;
        let project = pushing(&api, pipeline);
        api.held.send_replace(vec![14]);
        for times in 1..=2 {
            let mut process = project.command(&[]).stderr(Stdio::null()).spawn().unwrap();
            api.until_requested(14, times).await;
            let has_checkpoint = async || {
                (sqlite_value::<i64>(&project.path("data/heddle.db"), "select count(*) from checkpoints") > 0)
                    .then_some(())
            };
            until("a checkpoint", has_checkpoint).await;
            process.kill().and_then(|()| process.wait()).unwrap();
        }
        api.held.send_replace(Vec::new());
        project.succeed(&[]);
        assert_eq!(api.repeats(100), [14, 14]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancelled_rerun_is_continued_with_the_pipeline_as_it_is_now() {
    let api = Api::start().await;
    let mut project = pushing(&api, json!({"on_error": "continue"}));
    let server = serving(&project).await;
    api.refused.send_replace(vec![3, 5, 7]);
    let first = run(&server, "/pipelines/p/runs", json!({"threads": 8})).await;
    project.pipeline()["ordered"] = json!(true);
    server.apply(project.config.clone()).await;
    api.refused.send_replace(Vec::new());
    api.held.send_replace(vec![5]);
    let cancelled: Run = server.post(&format!("/runs/{}/rerun", first.id), json!({"failed_rows": true})).await;
    api.until_requested(5, 2).await;
    server.stop_run(cancelled.id, "cancel").await;
    server.ended(cancelled.id).await;
    api.held.send_replace(Vec::new());
    assert_eq!(rerun(&server, cancelled.id, Value::Null).await.status, RunStatus::Succeeded);
    assert_eq!(api.repeats(100), [3, 5, 5, 7]);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn old_failed_rows_that_a_later_run_may_have_delivered_ask() {
    for (pipeline, asks) in [(json!({}), true), (json!({"from": {"cursor": "id"}}), false)] {
        let api = Api::start().await;
        let mut project = pushing(&api, pipeline);
        project.pipeline()["on_error"] = json!("continue");
        let server = serving(&project).await;
        api.refused.send_replace(vec![3]);
        let first = run(&server, "/pipelines/p/runs", Value::Null).await;
        api.refused.send_replace(Vec::new());
        run(&server, "/pipelines/p/runs", Value::Null).await;
        if asks {
            question(&server, first.id, json!({"failed_rows": true})).await;
        }
        assert_eq!(rerun(&server, first.id, json!({"failed_rows": true, "force": asks})).await.rows_written, 1);
        server.finish().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abort_of_a_pipelines_own_run_hands_out_no_more_rows() {
    for is_remote in [false, true] {
        let api = Api::start().await;
        let mut project = pushing(&api, json!({}));
        let server = serving(&project).await;
        let mut collector = None;
        if is_remote {
            let started =
                collector.insert(Collector::prepare(&server.url, "a", &["--label", "edge"]).online(&server).await);
            started.append("in.csv", &(1..=100).fold("id\n".to_owned(), |csv, id| format!("{csv}{id}\n")));
            project.config["sources"]["files"] = json!({"kind": "folder", "path": "."});
            (project.pipeline()["from"], project.pipeline()["labels"]) =
                (json!({"source": "files", "file": "in.csv"}), json!(["edge"]));
            server.apply(project.config.clone()).await;
        }
        api.held.send_replace(vec![14]);
        let id = server.start_run("pipelines/p").await;
        api.until_requested(14, 1).await;
        server.stop_run(id, "abort").await;
        if let Some(collector) = &collector {
            collector.logged("is aborted").await;
        }
        api.held.send_replace(Vec::new());
        let aborted = server.ended(id).await;
        assert_eq!((aborted.status, aborted.rows_written, api.ids().len()), (RunStatus::Aborted, 14, 14));
        run(&server, "/pipelines/p/runs", Value::Null).await;
        assert_eq!(api.repeats(100), [0; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn failed_rows_are_read_with_the_word_for_null_that_is_set_now() {
    let from = json!({"source": "files", "file": "in.csv"});
    let mut project = Project::new(json!({"from": from, "on_error": "continue", "to": {"mode": "append"}}));
    std::fs::write(project.path("in.csv"), "id,amount\n1,5\n2,NA\n").unwrap();
    project.sql("data/warehouse.db", "create table p (id integer, amount integer)");
    project.fail(&[]);
    project.pipeline()["from"]["null"] = json!("NA");
    assert_eq!((project.succeed(&["--failed-rows"]), project.counts("p")), (1, (2, 2)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rerun_fires_later_triggers_once_the_whole_has_succeeded_and_keeps_snapshots() {
    let server = Server::start().await;
    let element = |divisor: u32| {
        let steps = json!([{"set": {"share": format!("2 // {divisor}")}}]);
        json!({"trigger": "t", "on_error": "continue", "from": {"source": "warehouse", "query": "select 1 as id"}, "steps": steps})
    };
    let report =
        json!({"trigger": "t", "element": "report", "from": {"source": "warehouse", "query": "select 1 as id"}});
    let pipelines = json!({"a": element(0), "b": element(0), "r": report, "c": element(1)});
    server.apply(json!({"triggers": {"t": {}, "next": {"after": ["t"]}}, "pipelines": pipelines})).await;
    let first = run(&server, "/triggers/t/runs", Value::Null).await;
    assert!(question(&server, first.id, Value::Null).await.contains("snapshot of `r`"));
    let fired = async || server.get::<Value>("/runs?trigger=next").await["total"].as_u64().unwrap();

    // Nothing is left to run, and then only a part.
    let mut outside = element(1);
    outside["trigger"] = Value::Null;
    server.apply(json!({"pipelines": {"a": outside, "b": outside}})).await;
    let path = format!("/runs/{}/rerun", first.id);
    assert_eq!(server.call(Method::POST, &path, json!({"failed_elements": true})).await.0, 409);
    server.apply(json!({"pipelines": {"a": element(1), "b": element(1), "d": element(1)}})).await;
    assert_eq!(rerun(&server, first.id, json!({"failed_rows": true})).await.status, RunStatus::Succeeded);
    assert_eq!(fired().await, 0);

    server.put("/pipelines/d", element(0)).await;
    let second = run(&server, "/triggers/t/runs", Value::Null).await;
    server.put("/pipelines/d", element(1)).await;
    rerun(&server, second.id, json!({"failed_rows": true})).await;
    assert_eq!(fired().await, 1);
    rerun(&server, second.id, json!({"failed_elements": true})).await;
    assert_eq!(fired().await, 1);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn cursors_receipts_and_checkpoints_of_format_version_1_go_on() {
    let (project, api) = (Project::new(Value::Null), Api::start().await);
    project.sql("data/heddle.db", include_str!("../version-1/heddle.sql"));
    project.sql("data/warehouse.db", include_str!("../version-1/warehouse.sql"));
    std::fs::write(project.path("heddle.toml"), include_str!("../version-1/heddle.toml")).unwrap();
    let run = |name: &str, flags: &[&str]| {
        let mut command = heddle(project.folder.path());
        let done = Finished::of(
            command.env("API", &api.url).args(["run", "heddle.toml", "--data", "data", "--pipeline", name]).args(flags),
        );
        assert_eq!(done.code, 0, "{done:?}");
    };
    project
        .sql("data/warehouse.db", "insert into events values (4, '2026-03-01 02:00:02'), (5, '2026-03-01 02:00:03')");
    for _ in 0..2 {
        for name in ["in_doubt", "appended"] {
            run(name, &[]);
            assert_eq!(project.counts(name), (5, 5), "{name}");
        }
    }
    for (name, key) in [
        ("pushed", "aabbbc42-1f91-4247-8d11-c3f797aa9e35"),
        ("pushed_by_cursor", "7d0b5e26-4934-4aa5-8e34-bc8d46926c8c"),
    ] {
        run(name, &["--failed-rows"]);
        assert_eq!(api.ids(), [2, 3, 4, 5], "{name}");
        assert_eq!(std::mem::take(&mut *api.requests.lock().unwrap())[0].1, key);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_delivery_starts_anew_for_another_path_and_when_a_row_that_it_overwrote_has_changed() {
    let api = Api::start().await;
    let mut project = pushing(&api, json!({"to": {"method": "PUT", "path": "/test"}}));
    api.refused.send_replace(vec![2]);
    for (state, path) in [("on", "/test"), ("off", "/test"), ("on", "/test"), ("on", "/test"), ("on", "/live")] {
        project.pipeline()["from"]["query"] =
            json!(format!("select 1 as id, '{state}' as state union all select 2, ''"));
        project.pipeline()["to"]["path"] = json!(path);
        project.fail(&[]);
    }
    assert_eq!(api.ids(), [1, 2, 1, 2, 1, 2, 2, 1, 2]);
    let requests = api.requests.lock().unwrap();
    assert_ne!(requests[0], requests[4]);
}
