//! What an element costs, however many there are, and what an idle server costs.

use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::copy::run_file;
use crate::support::{Server, sqlite_value};
use crate::{ROUNDS, median, verdict};

const THREADS: usize = 8;
const IDLE_FOR: Duration = Duration::from_secs(30);

/// Elements of `SELECT 1` on 8 threads. Each has a table of its own, unless they all append to `shared`.
fn workload(elements: usize, sources: usize, shared: Option<&str>) -> (TempDir, Value) {
    let folder = TempDir::new().unwrap();
    rusqlite::Connection::open(folder.path().join("origin.db")).unwrap().execute("create table t (n)", []).unwrap();
    let mut config = json!({"triggers": {"t": {"max_concurrent_threads": THREADS}}});
    for n in 0..sources {
        config["sources"][format!("s{n}")] =
            json!({"kind": "sqlite", "path": "origin.db", "threads_per_trigger": THREADS});
    }
    for n in 0..elements {
        let from = json!({"source": format!("s{}", n % sources), "query": "select 1 as n"});
        let to = shared.map_or(json!({}), |table| json!({"table": table, "mode": "append"}));
        config["pipelines"][format!("e{n}")] = json!({"trigger": "t", "from": from, "to": to});
    }
    (folder, config)
}

/// The seconds of the run and of the whole process, and its peak megabytes.
fn run(folder: &TempDir, config: &Value) -> [f64; 3] {
    let (process, megabytes, run) = run_file(folder.path(), config, ["--trigger", "t"]);
    assert_eq!(run.rows_written, config["pipelines"].as_object().unwrap().len() as u64);
    [run.seconds, process, megabytes]
}

fn stored(folder: &TempDir, query: &str) -> usize {
    sqlite_value::<i64>(&folder.path().join("heddle-data/warehouse.db"), query) as usize
}

/// The least that any tool with durable state does for each task, one after another.
fn bare_commits(folder: &TempDir, count: usize) -> f64 {
    let commits = "insert into t values (1);".repeat(count);
    let sql = format!("pragma journal_mode = wal; pragma synchronous = full; create table t (n); {commits}");
    let began = Instant::now();
    assert!(Command::new("sqlite3").args(["bare.db", &sql]).current_dir(folder).output().unwrap().status.success());
    began.elapsed().as_secs_f64()
}

pub fn rate() {
    const ELEMENTS: usize = 1_000;
    let mut times: [Vec<f64>; 3] = Default::default();
    for _ in 0..ROUNDS {
        let (folder, config) = workload(ELEMENTS, 1, None);
        let round = [run(&folder, &config)[0], run(&folder, &config)[0], bare_commits(&folder, ELEMENTS)];
        assert_eq!(stored(&folder, "select count(*) from sqlite_schema where name glob 'e*'"), ELEMENTS);
        times.iter_mut().zip(round).for_each(|(times, seconds)| times.push(seconds));
    }
    let [first, later, bare] = times.map(|times| ELEMENTS as f64 / median(times));
    println!(
        "\n{ELEMENTS} elements of SELECT 1 on {THREADS} threads, each into its own table; medians of {ROUNDS}\n  \
         {first:.0} a second while the tables are created, and {later:.0} after; \
         {:.2} and {:.2} times the {bare:.0} single-row commits of sqlite3",
        first / bare,
        later / bare
    );
}

pub fn scale() {
    println!("\nElements of SELECT 1 over 1,000 sources on {THREADS} threads: time for each, and peak memory");
    let mut least = None;
    for (elements, rounds) in [(1_000, ROUNDS), (10_000, ROUNDS), (100_000, 1)] {
        let runs = Vec::from_iter((0..rounds).map(|_| {
            let (folder, config) = workload(elements, 1_000, Some("results"));
            let measured = run(&folder, &config);
            assert_eq!(stored(&folder, "select count(*) from results"), elements);
            measured
        }));
        let [seconds, process, megabytes] = [0, 1, 2].map(|at| median(runs.iter().map(|run| run[at]).collect()));
        let each = seconds / elements as f64;
        let ratio = each / *least.get_or_insert(each);
        println!(
            "  {elements:6} into one table: {:.0} µs, {ratio:.2} times that at 1,000, target 2: {}; \
             {megabytes:.0} MB, target 300: {}; {process:.1} s for the whole process",
            each * 1e6,
            verdict(ratio <= 2.0),
            verdict(megabytes < 300.0)
        );
    }
    for elements in [1_000, 10_000] {
        let (folder, config) = workload(elements, 1_000, None);
        let [first, later] = [(); 2].map(|()| run(&folder, &config)[0] / elements as f64 * 1e6);
        println!(
            "  {elements:6} into their own tables: {first:.0} µs while those are created, and {later:.0} µs after"
        );
    }
}

pub async fn idle() {
    let (mut server, mut config) =
        (Server::start().await, json!({"sources": {"db": {"kind": "sqlite", "path": "a.db"}}}));
    for n in 0..1_000 {
        let schedule = format!("{} {} 29 2 *", n % 60, n % 24);
        config["triggers"][format!("t{n}")] = json!({"schedule": schedule, "timezone": "Europe/Berlin"});
        config["pipelines"][format!("p{n}")] =
            json!({"trigger": format!("t{n}"), "from": {"source": "db", "table": "t"}});
    }
    server.apply(config).await;
    let mut starts = Vec::new();
    for _ in 0..ROUNDS {
        server.kill();
        let began = Instant::now();
        server.restart().await;
        server.http.get(format!("{}/healthz", server.url)).send().await.unwrap().error_for_status().unwrap();
        starts.push(began.elapsed().as_secs_f64());
    }
    tokio::time::sleep(Duration::from_secs(2)).await;
    let before = server.usage();
    tokio::time::sleep(IDLE_FOR).await;
    let (after, ready) = (server.usage(), median(starts));
    let percent = 100.0 * (after.cpu_seconds - before.cpu_seconds) / IDLE_FOR.as_secs_f64();
    println!(
        "\nAn idle server with 1,000 scheduled triggers and their pipelines, for {IDLE_FOR:?}\n  \
         peak {:.0} MB ({:.0} MB beside the program's file), {percent:.2}% of a core, ready in {ready:.2} s; targets 40 MB, 0.5% and 1 s: {}",
        after.peak_megabytes,
        after.own_megabytes,
        verdict(after.peak_megabytes < 40.0 && percent < 0.5 && ready < 1.0)
    );
    server.finish().await;
}
