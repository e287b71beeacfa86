//! `renamed_from`: an object keeps all that it had under its old name.

mod by_request;

use heddle_model::GatewayState::Running;
use heddle_model::{Alert, Applied, FailedRow, IssuedToken, LogLine, Page, Run, RunStatus};
use reqwest::Method;
use serde_json::{Value, json};

use crate::listeners::{messages, subscribed};
use crate::support::{Broker, BrokerKind, FarEnd, Server, StoreKind, events, sqlite_value, until};

crate::on_both_stores!(
    what_the_first_release_stored_follows_its_new_names,
    a_gateway_keeps_its_queue_and_its_token_and_its_old_name_starts_empty,
);

/// `path` is the object's old key, such as `pipelines.p`.
fn rename(tables: &mut Value, path: &str, to: &str) {
    let (kind, from) = path.split_once('.').unwrap();
    let mut object = tables[kind].as_object_mut().unwrap().remove(from).unwrap();
    object["renamed_from"] = json!(from);
    tables[kind][to] = object;
}

async fn apply(server: &Server, tables: &Value) -> Applied {
    server.post("/config/apply", json!({"config": tables})).await
}

async fn refusal(server: &Server, tables: &Value) -> (u16, String) {
    let (status, problem) = server.call(Method::POST, "/config/apply", json!({"config": tables})).await;
    (status.as_u16(), problem.to_string())
}

async fn run(server: &Server, target: &str) -> Run {
    server.ended(server.start_run(target).await).await
}

async fn history(server: &Server, filter: &str) -> Vec<i64> {
    server.get::<Page<Run>>(&format!("/runs?{filter}")).await.items.iter().map(|run| run.id).collect()
}

fn numbers_up_to(last: u32) -> String {
    format!("with recursive t(n) as (select 1 union all select n + 1 from t where n < {last}) select n from t")
}

async fn what_the_first_release_stored_follows_its_new_names(store: StoreKind) {
    let name = if matches!(store, StoreKind::Sqlite) { "sqlite" } else { "postgres" };
    let (mut server, backup) =
        (Server::prepare(store, &[]).await, format!("{}/../tests/releases/0.1.0/{name}", env!("CARGO_MANIFEST_DIR")));
    assert_eq!(server.cli(&[&["restore", &backup], &server.home()[..]].concat()).code, 0);
    server.restart().await;

    // The file has only what is renamed, so the server must mend all else. Its secrets are markers.
    let (stored, mut tables) = (server.get::<Value>("/config").await["config"].take(), json!({}));
    let old = "sources.crm triggers.nightly pipelines.changes pipelines.halves pipelines.events pipelines.readings \
               gateways.intake notifiers.chat";
    for (kind, name) in old.split_whitespace().map(|key| key.split_once('.').unwrap()) {
        tables[kind][name] = stored[kind][name].clone();
        rename(&mut tables, &format!("{kind}.{name}"), &format!("new_{name}"));
    }
    for name in ["new_changes", "new_halves"] {
        tables["pipelines"][name]["trigger"] = json!("new_nightly");
    }
    tables["gateways"]["new_intake"]["pipeline"] = json!("new_events");
    let applied = apply(&server, &tables).await;
    assert_eq!((applied.renamed.len(), applied.created.len(), applied.deleted.len()), (8, 0, 0), "{applied:?}");

    for _ in ["at once", "after a restart"] {
        let config = server.get::<Value>("/config").await["config"].take();
        assert_eq!(config["pipelines"]["broken"]["trigger"], "new_nightly");
        assert_eq!(config["jobs"]["watch"]["pipeline"], "new_readings");
        assert_eq!(config["pipelines"]["new_changes"]["to"]["table"], "changes");
        assert_eq!(config["sources"], json!({"new_crm": stored["sources"]["crm"]}));

        assert_eq!(history(&server, "trigger=new_nightly").await, [1]);
        assert_eq!(server.run(1).await.trigger.unwrap(), "new_nightly");
        let status: Value = server.get("/status").await;
        assert_eq!(
            (&status["triggers"]["new_nightly"]["last_run"]["id"], status["triggers"].get("nightly")),
            (&json!(1), None)
        );
        let elements = Vec::from_iter(server.elements(1).await.into_iter().map(|element| element.name));
        assert_eq!(elements, ["broken", "new_changes", "new_halves"]);
        let log: Page<LogLine> = server.get("/runs/1/logs?element=new_halves").await;
        assert_eq!(log.items[0].element.as_deref(), Some("new_halves"));
        let failed: Page<FailedRow> = server.get("/runs/1/failed_rows?element=new_halves").await;
        assert_eq!(failed.items[0].element, "new_halves");
        let has_followed = |alerts: Page<Alert>| {
            alerts
                .items
                .iter()
                .filter(|alert| alert.kind == heddle_model::Kind::Triggers)
                .map(|alert| &alert.name)
                .eq(["new_nightly"])
                .then_some(())
        };
        crate::support::until("the alerts to follow", async || has_followed(server.get("/alerts").await)).await;
        assert_eq!(server.get::<Value>("/pipelines/new_changes/state").await["cursor"], "1");
        server.drained("new_intake", 1, 1).await;

        let again = apply(&server, &tables).await;
        assert_eq!(Applied { warnings: Vec::new(), drift: Vec::new(), ..again }, Applied::default());
        server.restart().await;
    }
    let changes = run(&server, "pipelines/new_changes").await;
    assert_eq!((changes.status, changes.rows_written), (RunStatus::Succeeded, 0));
    tables["pipelines"]["new_halves"]["steps"] = json!([{"set": {"part": "n"}}]);
    apply(&server, &tables).await;
    let rerun: Run = server.post("/runs/1/rerun", json!({"failed_rows": true})).await;
    assert_eq!((server.ended(rerun.id).await.status, server.numbers_in("halves")), (RunStatus::Succeeded, [2, 2]));
    server.finish().await;
}

async fn a_gateway_keeps_its_queue_and_its_token_and_its_old_name_starts_empty(store: StoreKind) {
    let (server, far_end) = (Server::prepare(store, &[]).await.started().await, FarEnd::start().await);
    let lookup = json!({"lookup": {"source": "api", "path": "/{{ n }}", "into": "found"}});
    let mut tables = json!({
        "sources": {"api": far_end.source("api", json!({"max_threads": 1}))},
        "pipelines": {"p": {"steps": [lookup]}, "other": {}},
        "gateways": {"g": {"kind": "http", "pipeline": "p"}},
    });
    apply(&server, &tables).await;
    server.gateway_in("g", Running).await;
    let IssuedToken { token } = server.post("/gateways/g/token", Value::Null).await;
    server.offer("g", events(1..=5)).await;
    far_end.holding(1).await;

    rename(&mut tables, "gateways.g", "h");
    rename(&mut tables, "pipelines.p", "q");
    rename(&mut tables, "sources.api", "crm");
    tables["pipelines"]["q"]["steps"][0]["lookup"]["source"] = json!("crm");
    tables["gateways"]["h"]["pipeline"] = json!("q");
    tables["gateways"]["g"] = json!({"kind": "http", "pipeline": "other"});
    apply(&server, &tables).await;
    server.gateway("h", |status| status.waiting.as_ref().is_some_and(|why| why.source.as_deref() == Some("crm"))).await;
    assert_eq!(server.gateway_in("g", Running).await.accepted, 0);
    for (gateway, expected) in [("h", 202), ("g", 401)] {
        let request = server.anonymous(Method::POST, &format!("/gateways/{gateway}/events")).bearer_auth(&token);
        assert_eq!(request.json(&events(6..=6)).send().await.unwrap().status(), expected);
    }
    far_end.open();
    server.drained("h", 6, 0).await;
    assert_eq!((server.numbers_in("p"), far_end.arrivals().len(), far_end.peak("/api")), ([6, 6], 6, 1));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gateway_keeps_its_session_at_the_broker_through_a_rename_and_a_deletion() {
    let broker = Broker::start(BrokerKind::Mqtt, None).await;
    let server = subscribed(&broker, 100, |_| {}).await;
    let mut tables = server.get::<Value>("/config").await["config"].take();
    server.tell("g", "stop").await;
    server.gateway_in("g", heddle_model::GatewayState::Stopped).await;
    broker.publish(messages(1..=2)).await;

    rename(&mut tables, "gateways.g", "h");
    apply(&server, &tables).await;
    assert_eq!(server.call(Method::DELETE, "/gateways/h", Value::Null).await.0, 204);
    server.put("/gateways/h", json!({"kind": "mqtt", "pipeline": "p", "from": broker.origin()})).await;
    server.drained("h", 2, 0).await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_can_pass_from_one_pipeline_to_another_and_neither_gets_the_others_rows() {
    let pipeline = |last| json!({"from": {"source": "warehouse", "query": numbers_up_to(last)}});
    let (server, mut tables) = (Server::start().await, json!({"pipelines": {"a": pipeline(1), "b": pipeline(2)}}));
    apply(&server, &tables).await;
    let (of_a, of_b) = (run(&server, "pipelines/a").await.id, run(&server, "pipelines/b").await.id);

    let mut swapped = tables.clone();
    (swapped["pipelines"]["a"]["renamed_from"], swapped["pipelines"]["b"]["renamed_from"]) = (json!("b"), json!("a"));
    assert!(refusal(&server, &swapped).await.1.contains("swaps names"));
    rename(&mut tables, "pipelines.a", "b");
    assert!(refusal(&server, &tables).await.1.contains("there already is a pipeline `b`"));
    assert_eq!(server.call(Method::DELETE, "/pipelines/b", Value::Null).await.0, 204);
    assert!(apply(&server, &tables).await.warnings[0].message.contains("`b~2`"));
    assert_eq!([history(&server, "pipeline=b").await, history(&server, "pipeline=b~2").await], [[of_a], [of_b]]);

    tables["pipelines"]["a"] = pipeline(3);
    assert!(refusal(&server, &tables).await.1.contains("has kept the table `a`"));
    tables["pipelines"]["a"]["to"] = json!({"table": "c"});
    assert_eq!(apply(&server, &tables).await.created, ["pipelines.a"]);
    assert_eq!(history(&server, "pipeline=a").await, [0; 0]);
    run(&server, "pipelines/a").await;
    assert_eq!(["a", "b", "c"].map(|table| server.numbers_in(table)[0]), [1, 2, 3]);

    // The key has had its effect, and does not take the new `a` as well.
    assert_eq!(server.call(Method::DELETE, "/pipelines/b", Value::Null).await.0, 204);
    assert_eq!(apply(&server, &tables).await.renamed, [""; 0]);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_under_way_holds_up_a_rename_but_goes_on_under_the_new_name_after_a_restart() {
    let (mut server, far_end) =
        (Server::prepare(StoreKind::Sqlite, &["--config", "h.toml"]).await, FarEnd::start().await);
    let element = |name: &str| json!({"trigger": "t", "from": {"source": "api", "path": format!("/{name}")}});
    let mut tables = json!({
        "sources": {"api": far_end.source("api", json!({"threads_per_trigger": 3}))},
        "triggers": {"t": {}},
        "pipelines": {"a": element("a"), "b": element("b"), "c": element("c")},
    });
    tables["pipelines"]["b"]["after"] = json!(["a"]);
    tables["pipelines"]["c"]["after"] = json!(["b"]);
    server.write("h.toml", &toml::to_string(&tables).unwrap());
    server.restart().await;
    let id = server.start_run("triggers/t").await;
    far_end.holding(1).await;

    rename(&mut tables, "pipelines.a", "z");
    tables["pipelines"]["b"]["after"] = json!(["z"]);
    let (status, why) = refusal(&server, &tables).await;
    assert!(status == 409 && why.contains(&format!("while run {id} is under way")), "{why}");

    server.write("h.toml", &toml::to_string(&tables).unwrap());
    server.restart().await;
    until("the first element to run again", async || (far_end.arrivals().len() >= 2).then_some(())).await;
    assert_eq!(server.run(id).await.elements.queued, 2);
    far_end.open();
    assert_eq!(server.ended(id).await.elements.succeeded, 3);
    assert_eq!(sqlite_value::<String>(&server.path("data/warehouse.db"), "select path from a"), "/api/a");
    server.finish().await;
}
