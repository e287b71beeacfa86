//! Seeded histories of failures, mends, reruns and kills. The model knows only what the far end has seen.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::StreamExt;
use heddle_model::{Alert, Frame, Page, Run, RunId};
use serde_json::{Value, json};

use super::notices;
use crate::support::{Inbox, Server, serve};

const STEPS: usize = 30;
/// All but the last are elements of the trigger `t`. `push` has a cursor, and sends its rows to the far end.
const PIPELINES: [&str; 4] = ["a", "b", "push", "alone"];

#[derive(Default)]
struct Model {
    broken: BTreeSet<String>,
    refuses: bool,
    rows: u64,
    /// The pipelines whose last reading failed.
    failing: BTreeSet<String>,
    /// The rows that were refused, and neither delivered nor discarded since.
    owed: BTreeSet<u64>,
    /// The pipelines that have failed in the present step.
    failed_now: BTreeSet<String>,
}

type Shared = Arc<Mutex<Model>>;

async fn origin(State(model): State<Shared>, Path(name): Path<String>) -> Result<Json<Value>, StatusCode> {
    let mut model = model.lock().unwrap();
    if model.broken.contains(&name) {
        model.failing.insert(name.clone());
        model.failed_now.insert(name);
        return Err(StatusCode::NOT_FOUND);
    }
    model.failing.remove(&name);
    model.rows += u64::from(name == "push");
    Ok(Json((0..=model.rows).map(|id| json!({"id": id})).collect()))
}

async fn destination(State(model): State<Shared>, Json(row): Json<Value>) -> StatusCode {
    let (mut model, id) = (model.lock().unwrap(), row["id"].as_u64().unwrap());
    if model.refuses {
        model.owed.insert(id);
        model.failed_now.insert("push".to_owned());
        return StatusCode::UNPROCESSABLE_ENTITY;
    }
    model.owed.remove(&id);
    StatusCode::NO_CONTENT
}

struct World {
    server: Server,
    model: Shared,
    inbox: Inbox,
    runs: Vec<RunId>,
    /// The alerts that must be open: each trigger or pipeline, with the pipelines that have failed in its runs.
    alerts: BTreeMap<String, BTreeSet<String>>,
}

impl World {
    async fn new() -> Self {
        let (server, model) = (Server::start().await, Shared::default());
        let routes = Router::new().route("/in/{name}", get(origin)).route("/out", post(destination));
        let api = json!({"kind": "http", "url": serve(routes.with_state(model.clone())).await});
        let mut tables = json!({"sources": {"api": api}, "triggers": {"t": {}}});
        for name in PIPELINES {
            let from = json!({"source": "api", "path": format!("/in/{name}")});
            tables["pipelines"][name] = json!({"trigger": (name != "alone").then_some("t"), "from": from});
        }
        let push = &mut tables["pipelines"]["push"];
        (push["from"]["cursor"], push["on_error"]) = (json!("id"), json!("continue"));
        push["to"] = json!({"source": "api", "path": "/out"});
        server.apply(tables).await;
        let inbox = server.webhook("chat", json!({})).await;
        Self { server, model, inbox, runs: Vec::new(), alerts: BTreeMap::new() }
    }

    /// Does one thing at random, and says what. Returns the run that it led to, if any.
    async fn act(&mut self, random: &mut fastrand::Rng) -> (String, Option<Run>) {
        let (name, earlier) = (random.choice(PIPELINES).unwrap(), random.choice(&self.runs).copied().unwrap_or(0));
        let (path, body) = match random.u8(..12) {
            0..3 => ("/triggers/t/runs".to_owned(), json!({})),
            3..6 => (format!("/pipelines/{name}/runs"), json!({})),
            6 => (format!("/runs/{earlier}/rerun"), json!({})),
            7..9 => (format!("/runs/{earlier}/rerun"), json!({"failed_elements": true, "force": true})),
            9..11 => (format!("/runs/{earlier}/rerun"), json!({"failed_rows": true, "force": true})),
            _ => {
                let discarded = self.server.post::<Value>("/pipelines/push/discard", Value::Null).await;
                assert_eq!(discarded["rows"], std::mem::take(&mut self.model.lock().unwrap().owed).len());
                return ("discard".to_owned(), None);
            }
        };
        let (status, run) = self.server.call(Method::POST, &path, body.clone()).await;
        assert!([202, 404, 409].contains(&status.as_u16()), "{path}: {run}");
        let Some(id) = run["id"].as_i64() else { return (format!("refused {path} {body}"), None) };
        self.runs.push(id);
        (format!("run {id}: {path} {body}"), Some(self.server.ended(id).await))
    }

    /// Brings `alerts` up to date, and returns the troubles with their undelivered rows.
    fn expect(&mut self, run: Option<&Run>) -> BTreeMap<String, u64> {
        let model = self.model.lock().unwrap();
        let owed = |name: &str| if name == "push" { model.owed.len() as u64 } else { 0 };
        let troubled = PIPELINES.into_iter().filter(|name| model.failing.contains(*name) || owed(name) > 0);
        let troubles = BTreeMap::from_iter(troubled.map(|name| (name.to_owned(), owed(name))));
        if let Some(run) = run {
            self.alerts.entry(run.name().to_owned()).or_default().extend(model.failed_now.iter().cloned());
        }
        self.alerts.values_mut().for_each(|names| names.retain(|name| troubles.contains_key(name)));
        self.alerts.retain(|_, names| !names.is_empty());
        troubles
    }

    async fn check_views(&self, troubles: &BTreeMap<String, u64>, log: &str) {
        let shown = self.server.get::<Frame>("/status").await.troubles.into_values().flatten();
        assert_eq!(&BTreeMap::from_iter(shown.map(|one| (one.name, one.undelivered))), troubles, "the Overview{log}");

        let pipelines = |alert: Alert| if alert.name == "t" { alert.elements } else { vec![alert.name] };
        let alerts = self.server.get::<Page<Alert>>("/alerts").await.items.into_iter();
        let alerts =
            BTreeMap::from_iter(alerts.map(|alert| (alert.name.clone(), BTreeSet::from_iter(pipelines(alert)))));
        assert_eq!(alerts, self.alerts, "/alerts{log}");

        let metrics = self.server.metrics().await;
        let series = |name: &String| format!(r#"heddle_trouble{{event="run_failed",kind="pipeline",name="{name}"}} 1"#);
        let found = Vec::from_iter(metrics.lines().filter(|line| line.starts_with("heddle_trouble{")));
        assert_eq!(found, Vec::from_iter(troubles.keys().map(series)), "/metrics{log}");
        assert!(
            metrics.contains(&format!("heddle_troubles{{event=\"run_failed\"}} {}\n", troubles.len())),
            "/metrics{log}"
        );
    }

    fn check_notices(&self, before: &BTreeMap<String, BTreeSet<String>>, already: usize, log: &str) {
        let (new, failed_now) =
            (notices(&self.inbox).split_off(already), self.model.lock().unwrap().failed_now.clone());
        for name in PIPELINES.into_iter().chain(["t"]) {
            let count =
                |state: &str| new.iter().filter(|notice| **notice == format!("{state} run_failed {name}")).count();
            let [was, is] = [before, &self.alerts].map(|alerts| alerts.get(name).cloned().unwrap_or_default());
            assert_eq!(
                count("over"),
                usize::from(!was.is_empty() && is.is_empty()),
                "the end of {name} in {new:?}{log}"
            );
            // One that was in trouble already may be told of again, if it has failed anew.
            let allowed = usize::from(!is.is_subset(&was))..=usize::from(!is.is_disjoint(&failed_now));
            assert!(allowed.contains(&count("began")), "the beginning of {name} in {new:?}{log}");
        }
    }
}

/// Returns how many notices were sent.
async fn live_through(seed: u64) -> usize {
    let (mut world, mut random, mut log) =
        (World::new().await, fastrand::Rng::with_seed(seed), format!(", seed {seed}:"));
    for _ in 0..STEPS {
        {
            let mut model = world.model.lock().unwrap();
            model.broken = PIPELINES.into_iter().filter(|_| random.u8(..4) == 0).map(str::to_owned).collect();
            (model.refuses, model.failed_now) = (random.u8(..3) == 0, BTreeSet::new());
            log += &format!("\nbroken {:?}, refuses {}: ", model.broken, model.refuses);
        }
        let (before, already) = (world.alerts.clone(), notices(&world.inbox).len());
        let (what, run) = world.act(&mut random).await;
        log += &what;
        // Often before the run has been judged.
        if random.u8(..5) == 0 {
            world.server.restart().await;
            log += ", and a kill";
        }
        world.server.settled().await;
        let troubles = world.expect(run.as_ref());
        world.check_views(&troubles, &log).await;
        world.check_notices(&before, already, &log);
    }
    notices(&world.inbox).len()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_overview_the_alerts_the_metrics_and_the_notices_agree_with_a_plain_model() {
    let seeds = std::env::var("HEDDLE_SEEDS").unwrap_or("0..8".to_owned());
    let (first, end) = seeds.split_once("..").expect("HEDDLE_SEEDS is a range, such as 0..1000");
    let histories = futures_util::stream::iter(first.parse::<u64>().unwrap()..end.parse().unwrap()).map(live_through);
    let sent: Vec<usize> = histories.buffer_unordered(8).collect().await;
    assert!(sent.iter().all(|sent| *sent > 0), "a history had no trouble at all: {sent:?}");
}
