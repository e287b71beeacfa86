//! Predicted against real run times, and the order by history against its lower bound.

use std::time::Duration;

use fastrand::Rng;
use futures_util::StreamExt;
use futures_util::future::join_all;
use heddle_engine::WhatIf;
use heddle_model::{Checked, History, RunStatus};
use serde_json::{Value, json};

use crate::support::{Model, Postgres, Server, Service};
use crate::verdict;

const ELEMENTS: usize = 48;
const MILLISECONDS: f64 = 300.0;
const WORKLOADS: u64 = 12;

pub fn log_normal(luck: &mut Rng, median: f64, deviation: f64) -> f64 {
    let normal = (-2.0 * (1.0 - luck.f64()).ln()).sqrt() * (std::f64::consts::TAU * luck.f64()).cos();
    (median * (deviation * normal).exp()).round()
}

pub async fn seconds_of_a_run(server: &Server) -> f64 {
    let id = server.start_run("triggers/t").await;
    loop {
        // Asking more often would take processor time from it.
        tokio::time::sleep(Duration::from_millis(500)).await;
        let run = server.run(id).await;
        if run.status.has_ended() {
            assert_eq!(run.status, RunStatus::Succeeded, "{:?}", run.error);
            return run.seconds;
        }
    }
}

struct Case {
    label: &'static str,
    source: Value,
    /// The keys of an origin that takes so many milliseconds alone.
    origin: fn(f64) -> Value,
    tried: [u32; 2],
    untried: &'static [u32],
    target: f64,
}

pub fn path(milliseconds: f64) -> Value {
    json!({"path": format!("/?ms={milliseconds}")})
}

fn sleeping(milliseconds: f64) -> Value {
    json!({"query": format!("select 1 as id from pg_sleep({milliseconds} / 1000.0)")})
}

pub fn locking(milliseconds: f64) -> Value {
    let (free, locked) = (milliseconds * 0.0008, milliseconds * 0.0002);
    let locked =
        format!("select pg_sleep({locked}) from (select pg_advisory_xact_lock(7) from pg_sleep({free}) offset 0) a");
    json!({"query": format!("select count(*) as id from ({locked} offset 0) b where pg_sleep is not null")})
}

async fn over_http(label: &'static str, target: f64, slowdown: fn(f64) -> f64) -> Case {
    let source = json!({"kind": "http", "url": Service::start(Model { slowdown, ..Model::taking(0.0) }).await.url});
    Case { label, source, origin: path, tried: [12, 2], untried: &[3, 4, 6, 8, 16], target }
}

async fn on_postgres(label: &'static str, target: f64, origin: fn(f64) -> Value) -> Case {
    let source = json!({"kind": "postgres", "url": Postgres::new().await.url});
    Case { label, source, origin, tried: [12, 2], untried: &[3, 4, 6, 8, 16], target }
}

impl Case {
    fn tables(&self, threads: u32) -> Value {
        let (mut tables, mut luck) = (json!({"sources": {"s": self.source}, "triggers": {"t": {}}}), Rng::with_seed(1));
        tables["sources"]["s"]["threads_per_trigger"] = json!(threads);
        for nth in 0..ELEMENTS {
            let mut from = (self.origin)(log_normal(&mut luck, MILLISECONDS, 0.4));
            from["source"] = json!("s");
            tables["pipelines"][format!("e{nth:02}")] = json!({"trigger": "t", "from": from});
        }
        tables
    }

    async fn measure(self) -> String {
        let server = Server::start().await;
        for threads in self.tried {
            server.apply(self.tables(threads)).await;
            seconds_of_a_run(&server).await;
        }
        // All predictions rest on those two runs alone.
        let history: History = server.get("/triggers/t/history").await;
        let (mut errors, mut worst) = (Vec::new(), 0.0_f64);
        for &threads in self.untried {
            let config = Checked::tables(&self.tables(threads)).config;
            let model = WhatIf::new(&config, "t", &history).unwrap();
            let predicted = model.predict(&model.limits(&config, heddle_model::Time(0)));
            server.apply(self.tables(threads)).await;
            let error = predicted.length.seconds() / seconds_of_a_run(&server).await - 1.0;
            let mark = if predicted.extrapolated.is_empty() { "" } else { "*" };
            errors.push(format!("{threads}: {:+.1}%{mark}", error * 100.0));
            worst = worst.max(error.abs());
        }
        server.finish().await;
        let (label, tried, errors, target) = (self.label, self.tried, errors.join(", "), self.target);
        format!("  {label:32} from {tried:?} to {errors}; target {:.0}%: {}", target * 100.0, verdict(worst <= target))
    }
}

pub async fn untried_limits() {
    println!("\nThe error of the predicted time for {ELEMENTS} elements, by threads; * is shown as extrapolated");
    let waiting = [
        over_http("HTTP, no slowdown", 0.05, |_| 1.0).await,
        on_postgres("PostgreSQL, no slowdown", 0.05, sleeping).await,
        over_http("HTTP, four shared cores", 0.15, |load| (load / 4.0).max(1.0)).await,
        over_http("HTTP, contention and coherency", 0.15, |load| 1.0 + (load - 1.0) * (0.05 + 0.02 * load)).await,
        over_http("HTTP, collapse past 5", 0.15, |load| (load / 5.0).max(1.0).powi(2)).await,
        on_postgres("PostgreSQL, a fifth under a lock", 0.15, locking).await,
    ];
    // Servers that start together would take the processors from each other's first run.
    let staggered = (0..).zip(waiting).map(async |(nth, case)| {
        tokio::time::sleep(Duration::from_secs(2 * nth)).await;
        case.measure().await
    });
    join_all(staggered).await.iter().for_each(|line| println!("{line}"));

    // This one needs the processors to itself.
    let computing = |milliseconds: f64| json!({"query": format!("select max(md5(n::text)) as id from (select generate_series(1, {milliseconds} * 800) n) a")});
    let cpus = std::thread::available_parallelism().unwrap().get() as u32;
    let (case, untried) =
        (on_postgres("PostgreSQL, CPU-bound", 0.15, computing).await, vec![cpus + 1, 2 * cpus, 6 * cpus]);
    println!("{}", Case { tried: [4 * cpus, 1], untried: untried.leak(), ..case }.measure().await);
}

/// The lengths of a skewed trigger's first run, in name order, and of its second, as shares of the lower bound.
async fn both_orders(seed: u64, api: &Service) -> [f64; 2] {
    let (server, mut luck) = (Server::start().await, Rng::with_seed(seed));
    let (max, threads) = (luck.u32(4..9), [luck.u32(1..5), luck.u32(2..6), luck.u32(2..9)]);
    let mut tables = json!({"triggers": {"t": {"max_concurrent_threads": max}}});
    let ends = [("http", api.url.clone()), ("http", api.url.clone()), ("postgres", Postgres::new().await.url)];
    for (nth, (kind, url)) in ends.into_iter().enumerate() {
        tables["sources"][format!("s{nth}")] = json!({"kind": kind, "url": url, "threads_per_trigger": threads[nth]});
    }
    let (mut work, mut chains) = ([0.0; 3], Vec::<f64>::new());
    for nth in 0..ELEMENTS {
        let (source, milliseconds) = (luck.usize(..3), log_normal(&mut luck, MILLISECONDS, 1.0));
        let before = (nth > 0 && luck.u8(..6) == 0).then(|| luck.usize(..nth));
        let mut from = if source == 2 { sleeping(milliseconds) } else { path(milliseconds) };
        from["source"] = json!(format!("s{source}"));
        let after: Vec<String> = before.iter().map(|before| format!("e{before:02}")).collect();
        tables["pipelines"][format!("e{nth:02}")] = json!({"trigger": "t", "after": after, "from": from});
        work[source] += milliseconds;
        chains.push(milliseconds + before.map_or(0.0, |before| chains[before]));
    }
    let of_sources = (0..3).map(|source| work[source] / f64::from(threads[source]));
    let bound = of_sources.chain(chains).fold(work.iter().sum::<f64>() / f64::from(max), f64::max) / 1_000.0;
    server.apply(tables).await;
    let lengths = [seconds_of_a_run(&server).await, seconds_of_a_run(&server).await];
    server.finish().await;
    lengths.map(|seconds| seconds / bound)
}

pub async fn order() {
    println!(
        "\n{WORKLOADS} triggers of {ELEMENTS} log-normal elements on two APIs and PostgreSQL, a sixth of them with `after`"
    );
    let api = Service::start(Model::taking(0.0)).await;
    let workloads = futures_util::stream::iter(0..WORKLOADS).map(|seed| both_orders(seed, &api));
    let ratios: Vec<[f64; 2]> = workloads.buffer_unordered(4).collect().await;
    let [by_name, by_history] = [0, 1].map(|nth| ratios.iter().map(|pair| pair[nth]).sum::<f64>() / WORKLOADS as f64);
    let worst = ratios.iter().map(|[_, ratio]| *ratio).fold(0.0, f64::max);
    println!("  in name order: {by_name:.3} of the lower bound on average");
    println!(
        "  by history: {by_history:.3}, at worst {worst:.3}, which saves {:.1}%; target 1.05: {}",
        100.0 * (1.0 - by_history / by_name),
        verdict(by_history <= 1.05)
    );
}
