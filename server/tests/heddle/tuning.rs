//! History, advice and `auto`, through the real binary.

use heddle_model::{
    Advice, Change, Frame, GatewayState, Ground, History, IssuedToken, Page, Reason, Run, RunId, Speed, TriggerEffect,
    Tuning,
};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::on_both_stores;
use crate::support::{Collector, Model, Server, Service, StoreKind, events, until};

on_both_stores!(history_orders_the_next_run_and_says_what_would_help, row_threads_climb_and_are_remembered);

/// The trigger `t`, whose elements each take so many milliseconds at the source `api`.
fn trigger(service: &Service, threads: Value, elements: impl IntoIterator<Item = (String, u32)>) -> Value {
    let source = json!({"kind": "http", "url": service.url, "threads_per_trigger": threads});
    let mut tables = json!({"sources": {"api": source}, "triggers": {"t": {}}});
    for (name, ms) in elements {
        tables["pipelines"][name] = json!({"trigger": "t", "from": {"source": "api", "path": format!("/?ms={ms}")}});
    }
    tables
}

async fn order(server: &Server, run: RunId) -> Vec<String> {
    server.ended(run).await;
    let mut elements = server.elements(run).await;
    elements.sort_by_key(|element| element.attempts[0].started_at);
    elements.into_iter().map(|element| element.name).collect()
}

async fn history_orders_the_next_run_and_says_what_would_help(store: StoreKind) {
    let (mut server, service) =
        (Server::prepare(store, &[]).await.started().await, Service::start(Model::taking(0.0)).await);
    server.apply(trigger(&service, Value::Null, [("a".to_owned(), 600), ("z".to_owned(), 3_000)])).await;
    assert_eq!(server.get::<History>("/triggers/t/history").await, History::default());
    let first = server.start_run("triggers/t").await;
    assert_eq!(server.call(Method::GET, &format!("/runs/{first}/advice"), Value::Null).await.0, StatusCode::CONFLICT);
    assert_eq!(order(&server, first).await, ["a", "z"]);
    assert_eq!(order(&server, server.start_run("triggers/t").await).await, ["z", "a"]);

    server.restart().await;
    let advice: Advice = server.get(&format!("/runs/{first}/advice")).await;
    assert_eq!((advice.limit, advice.source.as_deref()), (Some(Reason::ThreadsPerTrigger), Some("api")));
    assert!(advice.cost_seconds.unwrap() >= 0.6, "{advice:?}");
    assert_eq!(advice.suggestion.unwrap().changes, [Change::ThreadsPerTrigger { source: "api".to_owned(), value: 2 }]);
    assert_eq!(order(&server, server.start_run("triggers/t").await).await, ["z", "a"]);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn run_advises_and_plan_suggests_from_the_same_folder() {
    let (folder, service) = (Server::prepare(StoreKind::Sqlite, &[]).await, Service::start(Model::taking(0.0)).await);
    let tables = trigger(&service, json!(1), ["a", "b"].map(|name| (name.to_owned(), 500)));
    folder.write("heddle.toml", &toml::to_string(&tables).unwrap());
    let plan = |flags: &[&str]| folder.cli(&[&["plan", "heddle.toml", "--trigger", "t"], flags].concat());
    assert!(plan(&["--json"]).json()["suggestion"].is_null());

    let run = folder.cli(&["run", "heddle.toml", "--trigger", "t"]);
    assert!(run.err.contains("Threads per Trigger execution of 1 on api cost this run"), "{run:?}");
    let suggestion = &plan(&["--json"]).json()["suggestion"];
    assert_eq!(suggestion["changes"], json!([{"key": "threads_per_trigger", "source": "api", "value": 2}]));
    assert!(plan(&[]).out.contains("costs a run"));
}

#[tokio::test(flavor = "multi_thread")]
async fn applying_says_what_each_trigger_pays_and_saves_all_or_nothing() {
    let (server, service) = (Server::start().await, Service::start(Model::taking(0.0)).await);
    let mut tables = trigger(&service, json!(4), ["a", "b", "c", "d"].map(|name| (name.to_owned(), 500)));
    tables["triggers"]["own"] = json!({});
    tables["pipelines"]["x"] = json!({"trigger": "own", "from": {"source": "api"}});
    server.apply(tables).await;
    server.ended(server.start_run("triggers/t").await).await;
    let request = |source: &str, value: u32, dry_run: bool| {
        let changes = json!([{"key": "max_concurrent_threads", "value": 3}, {"key": "threads_per_trigger", "source": source, "value": value}]);
        json!({"changes": changes, "dry_run": dry_run})
    };
    let limits = async || {
        let (trigger, source) = (server.get::<Value>("/triggers/own").await, server.get::<Value>("/sources/api").await);
        json!([trigger["max_concurrent_threads"], source["threads_per_trigger"]])
    };

    let effects = server.post::<Page<TriggerEffect>>("/triggers/own/limits", request("api", 1, true)).await.items;
    assert_eq!(
        (effects[0].trigger.as_str(), effects[0].seconds_after, effects[1].trigger.as_str()),
        ("own", None, "t")
    );
    assert!(effects[1].seconds_after.unwrap() > 3.0 * effects[1].seconds_before.unwrap(), "{effects:?}");
    for wrong in [request("api", 0, false), request("nobody", 1, false)] {
        assert_eq!(server.call(Method::POST, "/triggers/own/limits", wrong).await.0, StatusCode::UNPROCESSABLE_ENTITY);
    }
    let operator: IssuedToken = server.post("/tokens", json!({"name": "operator", "scopes": ["edit"]})).await;
    let by_operator = server.anonymous(Method::POST, "/triggers/own/limits").bearer_auth(operator.token);
    assert_eq!(by_operator.json(&request("api", 1, false)).send().await.unwrap().status(), StatusCode::FORBIDDEN);
    assert_eq!(limits().await, json!([null, 4]));
    server.post::<Value>("/triggers/own/limits", request("api", 1, false)).await;
    assert_eq!(limits().await, json!([3, 1]));
    server.finish().await;
}

/// The pipeline `p`, which sends each line of `rows.csv` to the source `api`.
fn pushing(service: &Service, mut api: Value, mut pipeline: Value) -> Value {
    (api["kind"], api["url"]) = (json!("http"), json!(service.url));
    (pipeline["from"], pipeline["to"]) = (json!({"source": "files", "file": "rows.csv"}), json!({"source": "api"}));
    json!({"sources": {"api": api, "files": {"kind": "folder", "path": "."}}, "pipelines": {"p": pipeline}})
}

fn rows(count: u32) -> String {
    (0..count).fold("n\n".to_owned(), |csv, n| csv + &format!("{n}\n"))
}

async fn tuning(server: &Server, kind: &str, is_ready: impl Fn(&Tuning) -> bool) -> Tuning {
    let found =
        async || server.get::<Page<Tuning>>(&format!("/tunings?kind={kind}")).await.items.pop().filter(&is_ready);
    until("a decision", found).await
}

async fn cancel(server: &Server, run: RunId) {
    server.stop_run(run, "cancel").await;
    server.ended(run).await;
}

fn peak(service: &Service) -> usize {
    service.take().loads.into_iter().max().unwrap()
}

async fn row_threads_climb_and_are_remembered(store: StoreKind) {
    let (mut server, service) =
        (Server::prepare(store, &[]).await.started().await, Service::start(Model::taking(150.0)).await);
    server.write("data/rows.csv", &rows(10_000));
    server.apply(pushing(&service, json!({"max_threads": 6}), json!({"threads": "auto"}))).await;
    let run = server.start_run("pipelines/p").await;
    let found = tuning(&server, "pipelines", |tuning| tuning.remembered() == Some(6)).await;
    assert_eq!((found.decisions[0].threads, found.decisions[0].cause), (1, Ground::Start));
    assert_eq!(server.get::<Frame>("/status").await.tuned[0].of, found.of);
    cancel(&server, run).await;
    assert_eq!(peak(&service), 6);

    let remembered = tuning(&server, "pipelines", |_| true).await.remembered().unwrap();
    server.restart().await;
    let run = server.start_run("pipelines/p").await;
    let starts = |tuning: &Tuning| -> Vec<u32> {
        tuning.decisions.iter().filter(|one| one.cause == Ground::Start).map(|one| one.threads).collect()
    };
    assert_eq!(starts(&tuning(&server, "pipelines", |tuning| starts(tuning).len() == 2).await), [1, remembered]);
    cancel(&server, run).await;

    assert!(server.call(Method::DELETE, "/pipelines/p", Value::Null).await.0.is_success());
    until("it to be forgotten", async || (server.get::<Page<Tuning>>("/tunings").await.total == 0).then_some(())).await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_a_collector_row_threads_climb_and_back_off_from_429() {
    let (server, service) =
        (Server::start().await, Service::start(Model { refuses_at: 3, ..Model::taking(150.0) }).await);
    let collector = Collector::prepare(&server.url, "a", &["--label", "west"]).online(&server).await;
    collector.append("rows.csv", &rows(10_000));
    server.apply(pushing(&service, json!({}), json!({"labels": ["west"]}))).await;
    let run = server.post::<Run>("/pipelines/p/runs", json!({"threads": "auto"})).await.id;
    let refused = |tuning: &Tuning| tuning.decisions.iter().find(|one| one.cause == Ground::Refused).copied();
    let found = tuning(&server, "pipelines", |tuning| refused(tuning).is_some()).await;
    assert_eq!((found.of.within.as_str(), peak(&service)), ("a", 3));
    assert!(refused(&found).unwrap().threads <= 3 && server.elements(run).await[0].auto, "{found:?}");
    cancel(&server, run).await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sources_threads_climb_to_the_triggers_max() {
    let (server, service) = (Server::start().await, Service::start(Model::taking(0.0)).await);
    let mut tables = trigger(&service, json!("auto"), (0..300).map(|n| (format!("e{n}"), 400)));
    tables["triggers"]["t"]["max_concurrent_threads"] = json!(3);
    server.apply(tables).await;
    let run = server.start_run("triggers/t").await;
    tuning(&server, "sources", |tuning| tuning.remembered() == Some(3)).await;
    cancel(&server, run).await;
    assert_eq!(peak(&service), 3);
    assert!(server.run(run).await.limits.sources[0].auto);
    assert!(server.get::<History>("/triggers/t/history").await.tuned["api"] >= 2);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_gateways_pool_climbs_past_its_usual_size() {
    let (server, service) = (Server::start().await, Service::start(Model::taking(300.0)).await);
    let tables = json!({
        "settings": {"gateway_threads": "auto"},
        "sources": {"api": {"kind": "http", "url": service.url}},
        "pipelines": {"p": {"to": {"source": "api"}}},
        "gateways": {"g": {"kind": "http", "pipeline": "p"}},
    });
    server.apply(tables).await;
    server.gateway_in("g", GatewayState::Running).await;
    assert_eq!(server.offer("g", events(1..=5_000)).await, StatusCode::ACCEPTED);
    let found = tuning(&server, "settings", |tuning| tuning.remembered() > Some(10)).await;
    assert!(found.decisions[0].threads == 1 && peak(&service) > 10, "{found:?}");
    server.tell("g", "stop").await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn speeds_are_listed_by_thread_count_and_a_rate_limit_is_named_as_the_cost() {
    let (server, service) = (Server::start().await, Service::start(Model::taking(1.0)).await);
    server.write("data/rows.csv", &rows(3));
    server.apply(pushing(&service, json!({}), json!({}))).await;
    for threads in [json!("auto"), json!(4), json!(1), json!(4)] {
        server.ended(server.post::<Run>("/pipelines/p/runs", json!({"threads": threads})).await.id).await;
    }
    let speeds: Vec<Speed> = server.get::<heddle_model::Page<_>>("/pipelines/p/speeds").await.items;
    assert_eq!(
        json!(Vec::from_iter(speeds.iter().map(|one| (one.threads, one.runs)))),
        json!([[1, 1], [4, 2], ["auto", 1]])
    );

    server.apply(pushing(&service, json!({"rate_limit": "1/s"}), json!({}))).await;
    let run = server.ended(server.start_run("pipelines/p").await).await.id;
    let advice: Advice = server.get(&format!("/runs/{run}/advice")).await;
    assert_eq!((advice.limit, advice.source.as_deref()), (Some(Reason::RateLimit), Some("api")), "{advice:?}");

    for (route, key, mut object) in [
        ("/pipelines/p", "threads", pushing(&service, json!({}), json!({"ordered": true}))["pipelines"]["p"].take()),
        ("/sources/api", "max_threads", json!({"kind": "http", "url": service.url})),
    ] {
        object[key] = json!("auto");
        let (status, problem) = server.call(Method::PUT, route, object).await;
        assert!(status == 422 && problem["errors"][0]["key"].as_str().unwrap().ends_with(key), "{problem}");
    }
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_has_one_speed_unless_many_of_its_rows_failed() {
    let server = Server::start().await;
    let numbers = "with recursive t(n) as (select 1 union all select n + 1 from t where n < 20) select n from t";
    let failing = |rows: u32| {
        let steps = json!([{"set": {"share": format!("1 // (n // {})", rows + 1)}}]);
        json!({"from": {"source": "warehouse", "query": numbers}, "steps": steps, "on_error": "continue"})
    };
    let tables = json!({"from": {"source": "warehouse", "tables": ["few", "many"]}, "to": {"source": "copy"}});
    let pipelines = json!({"few": failing(1), "many": failing(10), "tables": tables});
    server.apply(json!({"sources": {"copy": {"kind": "sqlite", "path": "copy.db"}}, "pipelines": pipelines})).await;
    for (name, runs) in [("few", vec![1]), ("many", vec![]), ("tables", vec![1])] {
        server.ended(server.start_run(&format!("pipelines/{name}")).await).await;
        let speeds = server.get::<Page<Speed>>(&format!("/pipelines/{name}/speeds")).await.items;
        assert_eq!(Vec::from_iter(speeds.iter().map(|speed| speed.runs)), runs, "{name}");
    }
    server.finish().await;
}
