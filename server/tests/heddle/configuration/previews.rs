//! A preview shows what would be written, and which rows would fail.

use heddle_model::{Preview, ProblemDocument};
use reqwest::Method;
use serde_json::{Value, json};

use crate::collectors::{lines, tailing};
use crate::support::topology::discovery;
use crate::support::{Collector, Server, serve};

async fn preview(server: &Server, pipeline: Value) -> Preview {
    server.post("/pipelines/p/preview", pipeline).await
}

async fn failure(server: &Server, pipeline: Value) -> ProblemDocument {
    serde_json::from_value(server.call(Method::POST, "/pipelines/p/preview", pipeline).await.1).unwrap()
}

fn texts(preview: &Preview) -> Vec<String> {
    preview.rows.iter().map(|row| Vec::from_iter(row.iter().flatten().cloned()).join(" ")).collect()
}

fn bad(preview: &Preview) -> Vec<(u64, Option<&str>)> {
    preview.failed.iter().map(|row| (row.number, row.column.as_deref())).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_rows_are_marked_at_the_stage_that_refuses_them_and_the_others_show() {
    let server = Server::start().await;
    server.apply(json!({"sources": {"files": {"kind": "folder", "path": "."}}})).await;
    server.write("data/a.csv", "id,n\n1,2\n2,x,y\n3,many\n4,0\n,5\n");
    let from = json!({"source": "files", "file": "a.csv", "types": {"n": "integer"}});
    let steps = json!([{"set": {"share": "10 // n"}}]);
    let shown = preview(&server, json!({"from": from, "steps": steps, "to": {"mode": "upsert", "key": ["id"]}})).await;
    assert_eq!(bad(&shown), [(2, None), (3, Some("n"))]);
    assert!(shown.failed[0].error.starts_with("a.csv: line 3"), "{shown:?}");
    assert_eq!(
        (bad(&shown.steps[0]), shown.steps[0].field.as_deref()),
        (vec![(4, Some("share"))], Some("steps.0.set"))
    );
    let written = shown.written.unwrap();
    assert_eq!((texts(&written), bad(&written)), (vec!["1 2 5".to_owned()], vec![(5, Some("id"))]));

    let misspelt =
        failure(&server, json!({"from": {"source": "warehouse", "query": "select 1 as n", "cursor": "nope"}})).await;
    assert_eq!(misspelt.errors[0].key, "pipelines.p.from.cursor", "{misspelt:?}");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_enrichment_shows_its_changes_and_those_that_would_be_refused() {
    let (server, tables) = (Server::start().await, discovery());
    server.write("data/feed.csv", "host,process\ndb1,sshd\n");
    server.apply(tables.clone()).await;
    let mut pipeline = tables["pipelines"]["discover"].clone();
    let written = preview(&server, pipeline.clone()).await.written.unwrap();
    let (host, process) = (r#"1 create host {"name":"db1"}"#, r#"1 create process {"name":"sshd"}"#);
    assert_eq!(texts(&written), [host, process, "1 create process runs_on host {}"]);

    pipeline["to"]["cis"][1]["attributes"] = json!({"nmae": "process"});
    let written = preview(&server, pipeline.clone()).await.written.unwrap();
    assert_eq!((texts(&written), written.field.as_deref()), (vec![host.to_owned()], Some("to.cis.1.attributes")));
    assert!(written.failed[0].error.contains("needs a value for `name`"), "{written:?}");

    pipeline["to"]["cis"][1]["attributes"] = json!({"name": "porcess"});
    let written = preview(&server, pipeline).await.written.unwrap();
    assert!(written.failed[0].error.contains("`porcess` is not known"), "{written:?}");
    assert_eq!(server.graph_size().await, (0, 0));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateways_pipeline_takes_sample_events_or_the_files_that_wait() {
    let server = Server::start().await;
    let pipeline = json!({"steps": [{"set": {"twice": "n * 2"}}]});
    let gateway = json!({"kind": "http", "pipeline": "p", "startup": "manual", "from": {"types": {"n": "integer"}}});
    let mut tables = json!({"pipelines": {"p": pipeline}, "gateways": {"g": gateway}});
    server.apply(tables.clone()).await;
    assert_eq!(failure(&server, Value::Null).await.errors[0].key, "sample_events");
    assert_eq!(failure(&server, json!({"sample_events": "{"})).await.errors[0].key, "sample_events");
    let shown = preview(&server, json!({"sample_events": r#"[{"n": "21"}, {"n": "x"}]"#})).await;
    assert_eq!((texts(&shown.steps[0]), bad(&shown)), (vec!["21 42".to_owned()], vec![(2, Some("n"))]));

    server.write("data/waiting.csv", "n\n4\n");
    tables["sources"]["files"] = json!({"kind": "folder", "path": "."});
    tables["gateways"]["g"]["kind"] = json!("directory");
    tables["gateways"]["g"]["from"] = json!({"source": "files", "directory": "*.csv"});
    server.apply(tables).await;
    assert_eq!(texts(&preview(&server, Value::Null).await.steps[0]), ["4 8"]);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_jobs_pipeline_is_read_on_its_collector() {
    let server = Server::start().await;
    let mut tables = tailing(json!({"labels": ["west"]}));
    let url = serve(axum::Router::new().fallback(async || "7")).await;
    tables["sources"]["api"] = json!({"kind": "http", "url": url, "rate_limit": "100/s"});
    tables["pipelines"]["p"]["steps"] = json!([{"lookup": {"source": "api", "path": "/{{ n }}", "into": "found"}}]);
    server.apply(tables).await;
    server.write("app.log", &lines(100..=100));
    assert_eq!(failure(&server, Value::Null).await.status, 409);

    let east = Collector::start(&server, "east").await;
    let west = Collector::prepare(&server.url, "west", &["--label", "west"]).online(&server).await;
    east.append("app.log", &lines(50..=50));
    west.append("app.log", &lines(1..=2));
    let shown = preview(&server, Value::Null).await;
    assert_eq!((shown.collector.as_deref(), &shown.warnings), (Some("west"), &Vec::new()));
    assert_eq!(texts(&shown.steps[0]), ["1 7", "2 7"]);
    let chosen: Preview = server.post("/pipelines/p/preview?collector=east", Value::Null).await;
    assert_eq!(texts(&chosen), ["50"]);

    // Rows that no message could hold do not cost the collector its connection.
    west.append("app.log", &format!("{}\n", json!({"n": 3, "text": "x".repeat(800_000)})).repeat(4));
    assert!(failure(&server, Value::Null).await.detail.contains("too large"));
    assert_eq!(server.get::<Value>("/collectors/west/status").await["online"], true);
    server.finish().await;
}
