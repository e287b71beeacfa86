//! `auto` from a cold start, against the best fixed count that a sweep finds.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use heddle_model::{Frame, GatewayState, GatewayStatus, Run};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::support::{Model, Server, Service, events, until};
use crate::{median, verdict};

/// A debug build could not keep up with shorter requests.
const MILLISECONDS: f64 = if cfg!(debug_assertions) { 120.0 } else { 40.0 };
const KNEES: [usize; 3] = [2, 20, 64];
const KINDS: [&str; 5] = ["capacity", "collapse", "429", "halving", "noisy"];
const COMPARED: [usize; 3] = [1, 8, 24];
const WARM_UP: Duration = Duration::from_millis(400);
const FIXED_FOR: Duration = Duration::from_secs(3);
const AUTO_FOR: Duration = Duration::from_secs(60);
const TARGET: f64 = 0.9;

fn model(kind: &str, knee: usize) -> Model {
    let plain = Model::taking(MILLISECONDS);
    match kind {
        "collapse" => Model { knee, slowdown: |over| over.max(1.0).powi(2), ..plain },
        "429" => Model { refuses_at: knee, ..plain },
        "noisy" => Model { workers: knee, noise: 0.47, ..plain },
        _ => Model { workers: knee, ..plain },
    }
}

/// `fixed` has the throughput of each count. The best count is the smallest within 2% of the fastest.
fn report(label: &str, fixed: &BTreeMap<usize, f64>, auto: f64, settled: f64) -> String {
    let best = fixed.values().copied().fold(0.0, f64::max);
    let count = fixed.iter().find(|(_, rate)| **rate >= 0.98 * best).map_or(0, |(count, _)| *count);
    let compared = COMPARED.map(|count| format!("{count}: {:3.0}%", 100.0 * fixed[&count] / best)).join(", ");
    format!(
        "  {label:18} best {best:5.0}/s on {count:2}; auto {:5.1}% on {settled:2.0}; fixed {compared}; target {:.0}% on at most twice: {}",
        100.0 * auto / best,
        100.0 * TARGET,
        verdict(auto >= TARGET * best && settled <= 2.0 * count as f64)
    )
}

/// Rows a second at the far end, and the median number in flight there over the last third of the time.
async fn push(server: &Server, service: &Service, kind: &str, knee: usize, threads: Value) -> (f64, f64) {
    *service.model.lock().unwrap() = model(kind, knee);
    service.take();
    let run = server.post::<Run>("/pipelines/p/runs", json!({"threads": threads})).await.id;
    until("the first row", async || (!service.served.lock().unwrap().loads.is_empty()).then_some(())).await;
    // Only a fixed count is spared its start.
    let length = if threads.is_number() { FIXED_FOR } else { AUTO_FOR };
    if threads.is_number() {
        sleep(WARM_UP).await;
        service.take();
    }
    let began = Instant::now();
    sleep(length / 2).await;
    if kind == "halving" {
        service.model.lock().unwrap().workers = knee / 2;
    }
    sleep(length / 6).await;
    let earlier = service.take().answered;
    sleep(length / 3).await;
    let (last, seconds) = (service.take(), began.elapsed().as_secs_f64());
    server.stop_run(run, "cancel").await;
    server.ended(run).await;
    // Until what was in flight has gone, and any pause has passed.
    sleep(if kind == "429" { Duration::from_millis(1_100) } else { WARM_UP }).await;
    let loads = last.loads.iter().map(|load| *load as f64).chain([0.0]).collect();
    ((earlier + last.answered) as f64 / seconds, median(loads))
}

async fn case(kind: &str, knee: usize) -> String {
    let (server, service) = (Server::start().await, Service::start(model(kind, knee)).await);
    // Each run goes on where the one before it was cancelled.
    let rows = (2.0 * AUTO_FOR.as_secs_f64() * 1_000.0 / MILLISECONDS) as usize * knee;
    server.write("data/rows.csv", &(0..rows).fold("n\n".to_owned(), |csv, n| csv + &format!("{n}\n")));
    let sources = json!({"files": {"kind": "folder", "path": "."}, "api": {"kind": "http", "url": service.url}});
    let pipeline = json!({"from": {"source": "files", "file": "rows.csv"}, "to": {"source": "api"}});
    server.apply(json!({"sources": sources, "pipelines": {"p": pipeline}})).await;

    let (auto, settled) = push(&server, &service, kind, knee, json!("auto")).await;
    let swept = [knee * 3 / 4, knee, (knee * 9).div_ceil(8), knee * 3 / 2];
    let mut fixed: BTreeMap<usize, f64> = COMPARED.into_iter().chain(swept).map(|count| (count, 0.0)).collect();
    for (count, rate) in &mut fixed {
        *rate = push(&server, &service, kind, knee, json!(count)).await.0;
    }
    server.finish().await;
    report(&format!("{kind}, knee {knee}"), &fixed, auto, settled)
}

pub async fn row_threads() {
    println!(
        "\nRow threads into services that take {MILLISECONDS} ms: {AUTO_FOR:?} of auto, {FIXED_FOR:?} of each fixed count"
    );
    let mut lines = BTreeMap::new();
    // Five at a time, with different knees, so that the machine is never the limit.
    for round in 0..KNEES.len() {
        let cases = [0, 1, 2, 3, 4].map(|kind| (kind, KNEES[(kind + round) % KNEES.len()]));
        lines.extend(cases.into_iter().zip(join_all(cases.map(|(kind, knee)| case(KINDS[kind], knee))).await));
    }
    lines.values().for_each(|line| println!("{line}"));
}

/// Events a second, and the median size of the pool over the last third of the time.
async fn eat(threads: Value, warm_up: Duration, length: Duration) -> (f64, f64) {
    let server = Server::start().await;
    let work = format!("('{}' ~ n) | list | map('upper') | sort | unique | length", "the quick brown fox ".repeat(100));
    let tables = json!({
        "settings": {"gateway_threads": threads},
        "pipelines": {"p": {"steps": [{"set": {"letters": work}}]}},
        "gateways": {"g": {"kind": "http", "pipeline": "p", "workload": "cpu"}},
    });
    server.apply(tables).await;
    server.gateway_in("g", GatewayState::Running).await;
    until("the gateway in the status", async || server.get::<Frame>("/status").await.gateways.remove("g")).await;
    let (began, mut counts, mut sizes) = (Instant::now(), Vec::new(), Vec::new());
    while began.elapsed() < warm_up + length {
        let Frame { mut gateways, pool, .. } = server.get("/status").await;
        let GatewayStatus { queued, processed, .. } = gateways.remove("g").unwrap();
        if queued < 20_000 {
            server.offer("g", events(1..=2_000)).await;
        }
        if began.elapsed() >= warm_up {
            counts.push((began.elapsed().as_secs_f64(), processed as f64));
            sizes.push(f64::from(pool.unwrap().threads));
        }
        sleep(Duration::from_millis(100)).await;
    }
    server.tell("g", "stop").await;
    server.finish().await;
    let ((from, before), (to, after)) = (counts[0], counts[counts.len() - 1]);
    ((after - before) / (to - from), median(sizes.split_off(sizes.len() * 2 / 3)))
}

pub async fn pool() {
    let cpus = std::thread::available_parallelism().unwrap().get();
    println!(
        "\nThe gateways' pool on CPU-bound events, with {cpus} CPUs: {AUTO_FOR:?} of auto, 10s of each fixed count"
    );
    let swept = [cpus, cpus * 3 / 2, 2 * cpus];
    let mut fixed: BTreeMap<usize, f64> = COMPARED.into_iter().chain(swept).map(|count| (count, 0.0)).collect();
    for (count, rate) in &mut fixed {
        *rate = eat(json!(count), Duration::from_secs(2), Duration::from_secs(10)).await.0;
    }
    let (auto, settled) = eat(json!("auto"), Duration::ZERO, AUTO_FOR).await;
    println!("{}", report("CPU-bound gateway", &fixed, auto, settled));
}
