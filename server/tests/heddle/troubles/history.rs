//! The history by element, and changes of several objects.

use heddle_model::{AuditEntry, Grid, Page, PipelineRun, Status, VersionedConfig};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::reading;
use crate::support::{Server, StoreKind};

crate::on_both_stores!(a_pipelines_runs_and_a_triggers_grid_have_each_element_in_each_run);

async fn a_pipelines_runs_and_a_triggers_grid_have_each_element_in_each_run(store: StoreKind) {
    let server = Server::prepare(store, &[]).await.started().await;
    server.apply(json!({"triggers": {"t": {}}, "pipelines": {"a": reading(Some("t"), false)}})).await;
    server.run_to_end("triggers/t").await;
    server.put("/pipelines/b", reading(Some("t"), true)).await;
    for target in ["pipelines/a", "pipelines/b", "triggers/t"] {
        server.run_to_end(target).await;
    }
    let runs: Page<PipelineRun> = server.get("/pipelines/a/runs?limit=2").await;
    let shown = Vec::from_iter(runs.items.iter().map(|one| (one.run, one.trigger.as_deref(), one.rows_written)));
    assert_eq!((shown, runs.total), (vec![(4, Some("t"), 1), (2, None, 1)], 3));

    server.has_troubles(&["pipelines.b.run_failed"]).await;
    let rows = async |query: &str| {
        let grid: Grid = server.get(&format!("/triggers/t/grid?{query}")).await;
        assert_eq!(Vec::from_iter(grid.runs.iter().map(|run| run.run)), [1, 4]);
        let row = |row: heddle_model::GridRow| {
            (row.name, Vec::from_iter(row.cells.iter().map(|cell| cell.map(|cell| cell.status))))
        };
        Vec::from_iter(grid.elements.items.into_iter().map(row))
    };
    let (a, b) =
        (("a".to_owned(), vec![Some(Status::Succeeded); 2]), ("b".to_owned(), vec![None, Some(Status::Failed)]));
    assert_eq!(rows("").await, [b.clone(), a.clone()]);
    assert_eq!(
        (rows("troubled=true").await, rows("search=A").await, rows("search=z").await),
        (vec![b], vec![a], vec![])
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_of_several_objects_is_all_or_nothing() {
    let (server, mut second) = (Server::start().await, reading(Some("t"), false));
    second["after"] = json!(["a"]);
    let pipelines = json!({"a": reading(Some("t"), false), "b": second, "c": reading(None, false)});
    server.apply(json!({"triggers": {"t": {}, "u": {}}, "pipelines": pipelines})).await;
    let edit = async |kind: &str, names: &[&str], action: &str, trigger: Value| {
        let batch = json!({"kind": kind, "names": names, "action": action, "trigger": trigger});
        server.call(Method::POST, "/config/batch", batch).await.0
    };
    let config = async || server.get::<VersionedConfig>("/config").await.config;
    let before = config().await;
    assert_eq!(edit("pipelines", &["c", "a"], "delete", Value::Null).await, StatusCode::CONFLICT);
    assert_eq!(edit("triggers", &["u", "t"], "delete", Value::Null).await, StatusCode::CONFLICT);
    assert_eq!(edit("pipelines", &["c", "b"], "move", json!("u")).await, StatusCode::UNPROCESSABLE_ENTITY);
    assert_eq!(edit("pipelines", &["c", "absent"], "delete", Value::Null).await, StatusCode::NOT_FOUND);
    assert_eq!(edit("sources", &["t"], "delete", Value::Null).await, StatusCode::UNPROCESSABLE_ENTITY);
    assert_eq!(config().await, before);

    assert_eq!(edit("pipelines", &["a", "b", "c"], "move", json!("u")).await, StatusCode::NO_CONTENT);
    assert_eq!(edit("triggers", &["t", "u"], "disable", Value::Null).await, StatusCode::NO_CONTENT);
    assert_eq!(edit("pipelines", &["a", "b"], "delete", Value::Null).await, StatusCode::NO_CONTENT);
    let after = config().await;
    assert_eq!(Vec::from_iter(after.elements("u").map(|(name, _)| name)), ["c"]);
    assert!(after.pipelines.len() == 1 && after.triggers.values().all(|trigger| !trigger.enabled));
    let audit = server.get::<Page<AuditEntry>>("/audit").await.items;
    assert_eq!(audit.iter().filter(|entry| entry.action != "create").count(), 7);
}
