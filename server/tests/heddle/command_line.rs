//! The commands that work on a file, and those that follow a server.

use std::fs;
use std::path::Path;
use std::process::Stdio;

use heddle_model::{Frame, RunStatus};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::support::{FarEnd, Finished, Server, StoreKind, heddle, until};
use crate::threads::{per_trigger, tables};

/// A folder with `heddle.toml` in it, whose server need not be started.
async fn folder_with(tables: serde_json::Value) -> Server {
    let server = Server::prepare(StoreKind::Sqlite, &["--config", "heddle.toml"]).await;
    server.write("heddle.toml", &toml::to_string(&tables).unwrap());
    server
}

#[tokio::test(flavor = "multi_thread")]
async fn check_reports_every_problem_with_its_file_line_and_key() {
    let folder = Server::prepare(StoreKind::Sqlite, &[]).await;
    let main = "include = [\"more/*.toml\"]\n\n[sources.db]\nkind = \"sqlite\"\nthreads_per_triger = 2\n\n[triggers.t]\n\
        schedule = \"0 25 * * *\"\n";
    folder.write("heddle.toml", &format!("\u{feff}{}", main.replace('\n', "\r\n")));
    folder.write("more/a.toml", "[pipelines.a]\ntrigger = \"t\"\nfrom = { source = \"db\", query_file = \"a.sql\" }\n");
    folder.write("more/a.sql", "select 1");
    folder.write("more/b.toml", "[pipelines.a]\n\nfrom = { source = \"bd\", query_file = \"gone.sql\" }\n");
    let checked = folder.cli(&["check", "heddle.toml"]);
    let starts: Vec<String> =
        checked.err.lines().map(|line| line.split(' ').take(3).collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(checked.code, 2);
    assert_eq!(
        starts,
        [
            "heddle.toml:3: error: sources.db.path",
            "heddle.toml:5: error: sources.db.threads_per_triger",
            "heddle.toml:7: warning: triggers.t",
            "heddle.toml:8: error: triggers.t.schedule",
            "more/b.toml:1: error: pipelines.a",
            "more/b.toml:3: error: pipelines.a.from.query_file",
            "more/b.toml:3: error: pipelines.a.from.source",
            "heddle: the configuration",
        ]
    );

    folder.write("heddle.toml", "[sources.db]\nurl = \"postgres://u:hunter2@db\nkind = postgres\n");
    let checked = folder.cli(&["check", "heddle.toml"]);
    assert!(
        checked.err.contains("heddle.toml:2: error") && checked.err.contains("heddle.toml:3: error"),
        "{checked:?}"
    );
    assert!(checked.code == 2 && !checked.err.contains("hunter2"));
}

#[tokio::test(flavor = "multi_thread")]
async fn plan_runs_nothing_and_predicts_once_there_is_history() {
    let far_end = FarEnd::start().await;
    far_end.open();
    let sources = [("a", per_trigger(3), 2), ("b", per_trigger(4), 2)];
    let folder = folder_with(tables(&far_end, json!({"max_concurrent_threads": 2}), &sources)).await;
    let plan = || folder.cli(&["plan", "heddle.toml", "--trigger", "t", "--json"]).json();
    let figures = ["total", "max", "threads", "standby", "predicted_seconds"].map(|key| plan()[key].clone());
    assert_eq!(json!(figures), json!([7, 2, 2, 5, null]));
    assert!(far_end.arrivals().is_empty() && !folder.path("heddle-data").exists());

    let run = folder.cli(&["run", "heddle.toml", "--trigger", "t", "--json"]).json();
    let figures = ["id", "status", "rows_read", "rows_written", "rows_failed", "warnings"].map(|key| run[key].clone());
    assert_eq!(json!(figures), json!([1, "succeeded", 4, 4, 0, []]));
    assert!(plan()["predicted_seconds"].is_f64());
    assert_eq!(folder.cli(&["plan", "heddle.toml", "--trigger", "tt"]).code, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn run_starts_afresh_after_a_crash_unless_it_is_resumed() {
    for (flags, id, again) in [(&[][..], 2, &["/a/0", "/a/1", "/a/2"][..]), (&["--resume"], 1, &["/a/1", "/a/2"])] {
        let far_end = FarEnd::start().await;
        let folder = folder_with(tables(&far_end, json!({}), &[("a", json!({}), 3)])).await;
        let run = ["run", "heddle.toml", "--trigger", "t", "--json"];
        let log = fs::File::create(folder.path("log")).unwrap();
        let mut first = heddle(folder.folder.path()).args(run).stderr(log).spawn().unwrap();
        far_end.release(&far_end.holding(1).await[0]);
        until("the first element to be stored", async || folder.log().contains("a_0000").then_some(())).await;
        far_end.holding(1).await;
        first.kill().unwrap();
        first.wait().unwrap();

        far_end.open();
        let second = folder.cli(&[&run, flags].concat()).json();
        assert_eq!((&second["id"], &second["status"]), (&json!(id), &json!("succeeded")));
        assert_eq!(far_end.arrivals()[2..], *again);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn ctrl_c_cancels_a_run() {
    let far_end = FarEnd::start().await;
    let folder = folder_with(tables(&far_end, json!({}), &[("a", json!({}), 2)])).await;
    let mut command = heddle(folder.folder.path());
    command.args(["run", "heddle.toml", "--trigger", "t", "--json"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let run = command.spawn().unwrap();
    far_end.holding(1).await;
    kill_process(Pid::from_child(&run), Signal::INT).unwrap();
    let finished = Finished::from(tokio::task::block_in_place(|| run.wait_with_output()).unwrap());
    assert_eq!((finished.code, &finished.json()["status"]), (1, &json!("cancelled")));
}

#[tokio::test(flavor = "multi_thread")]
async fn start_and_status_follow_a_server_whose_folder_run_may_not_use() {
    let far_end = FarEnd::start().await;
    let server = folder_with(tables(&far_end, json!({}), &[("a", json!({}), 2)])).await.started().await;
    assert_eq!(server.cli(&["run", "heddle.toml", "--trigger", "t", "--data", "data"]).code, 2);
    assert_eq!(server.cli(&["start", "--trigger", "t"]).out, "t #1 is running\n");
    assert_eq!([server.cli(&["start", "--trigger", "t"]).code, server.cli(&["start", "--trigger", "u"]).code], [1, 2]);
    assert!(
        server
            .cli(&["status"])
            .out
            .contains("1 waiting: a has Threads per Trigger execution 1 (blank), held by a_0000")
    );
    far_end.open();
    server.ended(1).await;
    assert_eq!(server.cli(&["start", "--pipeline", "a_0001", "--wait", "--json"]).json()["status"], "succeeded");
    assert!(server.cli(&["plan", "heddle.toml", "--trigger", "t", "--data", "data"]).out.contains("from 1 run"));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_example_is_valid_and_those_without_servers_run() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    let files: Vec<_> = glob::glob(&format!("{}/*/heddle.toml", examples.display())).unwrap().flatten().collect();
    assert!(files.len() >= 3);
    for file in files {
        let (folder, text) = (tempfile::tempdir().unwrap(), fs::read_to_string(&file).unwrap());
        let checked = Finished::of(heddle(folder.path()).arg("check").arg(&file));
        let remarks = Vec::from_iter(checked.err.lines().filter(|line| !line.ends_with("which is not set")));
        assert_eq!((checked.code, remarks), (0, vec![]), "{}", file.display());
        // An example that needs no server says in a comment how to run it.
        for arguments in text.lines().filter_map(|line| line.strip_prefix("#   heddle run heddle.toml ")) {
            let run =
                Finished::of(heddle(folder.path()).arg("run").arg(&file).args(arguments.split(' ')).arg("--json"));
            assert!(run.code == 0 && run.json()["rows_written"].as_u64() > Some(0), "{run:?}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn run_heeds_threads_and_refuses_what_it_cannot_do() {
    let far_end = FarEnd::start().await;
    let from = json!({"source": "warehouse", "query": "select value as n from json_each('[1, 2, 3, 4, 5]') where value >= :first"});
    let push = json!({"from": from, "params": {"first": 1}, "to": {"source": "api", "path": "/{{ n }}"}});
    let mut tables =
        json!({"sources": {"api": far_end.source("api", json!({}))}, "pipelines": {"push": push, "in_order": push}});
    tables["pipelines"]["in_order"]["ordered"] = json!(true);
    tables["pipelines"]["far"] = json!({"labels": ["west"], "from": {"source": "api", "path": "/"}});
    let folder = folder_with(tables).await;
    for (words, refusal) in [
        (&["far"][..], "needs a server with collectors"),
        (&["in_order", "--threads", "3"], "ordered"),
        (&["push", "--param", "frist=2"], "did you mean `first`?"),
    ] {
        let refused = folder.cli(&[&["run", "heddle.toml", "--pipeline"], words].concat());
        assert!(refused.code == 2 && refused.err.contains(refusal), "{refused:?}");
    }
    let mut run = heddle(folder.folder.path());
    run.args(["run", "heddle.toml", "--pipeline", "push", "--threads", "3", "--param", "first=2"]);
    let run = run.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    assert_eq!(far_end.holding(3).await, ["/api/2", "/api/3", "/api/4"]);
    far_end.open();
    assert!(run.wait_with_output().unwrap().status.success());
    assert_eq!((far_end.peak("/"), far_end.arrivals().len()), (3, 4));
}

#[tokio::test(flavor = "multi_thread")]
async fn status_shows_gateways_in_words_and_as_json() {
    let server = Server::start().await;
    server
        .apply(
            json!({"pipelines": {"p": {}}, "gateways": {"g": {"kind": "http", "pipeline": "p", "startup": "manual"}}}),
        )
        .await;
    let is_shown =
        async || (server.cli(&["status", "--json"]).json()["gateways"]["g"]["state"] == "stopped").then_some(());
    until("the gateway", is_shown).await;
    assert!(server.cli(&["status"]).out.contains("g: stopped, 0 queued"));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_demo_collects_every_element() {
    let mut demo = Server::prepare(StoreKind::Sqlite, &[]).await;
    demo.arguments[0] = "demo".to_owned();
    demo.restart().await;
    assert!(demo.log().contains("/welcome#") && !demo.log().contains("warning"), "{}", demo.log());
    let last_runs = async || {
        let status: Frame = demo.get("/status").await;
        let failure = status.runs.iter().find(|run| run.status == RunStatus::Failed);
        assert_eq!(failure, None);
        status.triggers.iter().all(|(name, trigger)| trigger.last_run.is_some() || name == "closing").then_some(())
    };
    until("each trigger to have run", last_runs).await;
    let [from, to] = [4, 2]
        .map(|days| (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days)).strftime("%F").to_string());
    demo.post::<serde_json::Value>("/triggers/closing/backfills", json!({"from": from, "to": to})).await;
    assert_eq!(demo.backfill_ended(1).await.succeeded, 3);
    let pushed: heddle_model::Run = demo.post("/pipelines/push_orders/runs", json!({"threads": 8})).await;
    let pushed = demo.ended(pushed.id).await;
    assert!(pushed.rows_written > 280 && pushed.rows_written + pushed.rows_failed == 300, "{pushed:?}");
    let count = async |path| demo.get::<serde_json::Value>(path).await["total"].as_u64().unwrap();
    demo.job("ship_till_logs", "active green on store-north store-south").await;
    assert!(demo.job("watch_north_store", "active red").await.warning.unwrap().starts_with("JOBRUNNER_72"));
    demo.put("/collectors/store-north", json!({})).await;
    demo.gateway("orders-live", |status| status.processed > 0).await;
    demo.post::<serde_json::Value>("/gateways/scans-backlog/start", json!({"events": 500})).await;
    demo.gateway("scans-backlog", |status| (status.processed, status.queued, status.active) == (500, 11_500, 0)).await;
    let is_whole = async || (count("/warehouse/tables").await + 7 == count("/pipelines").await).then_some(());
    until("a table for each pipeline but the tasks and five more", is_whole).await;
    assert_eq!(demo.graph_size().await, (69 + 204 + 12, 204 + 12 + 56));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pattern_of_query_files_makes_a_pipeline_of_each() {
    let from = json!({"source": "warehouse", "query_file": "queries/*.sql"});
    let folder = folder_with(json!({"triggers": {"t": {}}, "pipelines": {"q": {"trigger": "t", "from": from}}})).await;
    assert!(folder.cli(&["check", "heddle.toml"]).err.contains("pipelines.q.from.query_file matches no file"));
    folder.write("queries/one.sql", "select 1 as n");
    folder.write("queries/Two more.sql", "select 2 as n");
    let ran = folder.cli(&["run", "heddle.toml", "--trigger", "t"]);
    assert_eq!(ran.code, 0, "{ran:?}");
    let both = "select a.n * 10 + b.n from q_one a, q_Two_more b";
    assert_eq!(crate::support::sqlite_value::<i64>(&folder.path("heddle-data/warehouse.db"), both), 12);
    folder.write("queries/Two_more.sql", "select 3 as n");
    assert!(folder.cli(&["check", "heddle.toml"]).err.contains("`q_Two_more`, which is taken"));
}
