//! What another client of a PostgreSQL feels of Heddle, without a health check and with one.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::time::Duration;

use heddle_model::{Frame, SourceStatus, Time};
use serde_json::{Value, json};

use crate::support::{Postgres, Server, until};
use crate::{median, verdict};

const ROUNDS: usize = 3;
const THREADS: u32 = 8;
const CLIENTS: u32 = 12;
const SECONDS: &str = "20";
const QUERY: &str = "select count(*) as n from generate_series(1, 100000)";

/// Heddle's own queries stay under the maximum, and the other client's are above it.
fn tables(database: &Postgres, has_health: bool) -> Value {
    let health = has_health.then(|| json!({"signal": "active_queries", "max": THREADS + 1, "every": "1s"}));
    let rows = "with recursive t(id) as (select 1 union all select id + 1 from t where id < 100000) select id from t";
    let lookup = json!({"source": "db", "query": format!("{QUERY} where :id > 0"), "into": "found"});
    json!({
        "sources": {"db": {"kind": "postgres", "url": database.url, "max_threads": THREADS, "health": health}},
        "pipelines": {"p": {"threads": THREADS, "from": {"source": "warehouse", "query": rows}, "steps": [{"lookup": lookup}]}},
    })
}

/// Runs the other client, and returns its mean latency in milliseconds.
async fn pgbench(database: &Postgres) -> f64 {
    let script = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&script, QUERY).unwrap();
    // The folder may have links to only some of the programs.
    let beside = std::fs::canonicalize(std::env::var("HEDDLE_TEST_POSTGRES_PROGRAMS").unwrap() + "/pg_ctl").unwrap();
    let mut command = Command::new(beside.with_file_name("pgbench"));
    command.args(["-n", "-T", SECONDS, "-c", &CLIENTS.to_string(), "-f"]).arg(script.path()).arg(&database.url);
    let output = tokio::task::spawn_blocking(move || command.stderr(Stdio::inherit()).output().unwrap()).await.unwrap();
    let output = String::from_utf8(output.stdout).unwrap();
    output
        .lines()
        .find_map(|line| line.strip_prefix("latency average = ")?.strip_suffix(" ms")?.parse().ok())
        .expect(&output)
}

/// How many readings it takes from now until the source's status is as wanted.
async fn readings_until(server: &Server, is_wanted: impl Fn(&SourceStatus) -> bool) -> usize {
    let (from, mut readings) = (Time::from(jiff::Timestamp::now()), BTreeSet::new());
    let probe = async || {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let status = server.get::<Frame>("/status").await.sources.remove("db")?;
        readings.extend(status.health.as_ref().map(|reading| reading.time).filter(|time| *time > from));
        is_wanted(&status).then_some(readings.len())
    };
    until("the source's threads", probe).await
}

/// The other client's latency, and with a health check the readings to the floor and back to full speed.
async fn beside_heddle(database: &Postgres, has_health: bool) -> (f64, [usize; 2]) {
    let server = Server::start().await;
    server.apply(tables(database, has_health)).await;
    let (run, is_at_full_speed) =
        (server.start_run("pipelines/p").await, |status: &SourceStatus| status.in_use == THREADS);
    readings_until(&server, is_at_full_speed).await;
    let falls = async {
        if !has_health {
            return 0;
        }
        let mut watcher = Postgres::new().await;
        let count = "select count(*) from pg_stat_activity where application_name = 'pgbench' and state = 'active'";
        until("the load", async || (watcher.count(count).await > 1).then_some(())).await;
        readings_until(&server, |status| status.limit == Some(0)).await
    };
    let (latency, down) = tokio::join!(pgbench(database), falls);
    let up = readings_until(&server, is_at_full_speed).await;
    server.stop_run(run, "cancel").await;
    server.finish().await;
    (latency, [down, up])
}

pub async fn measure() {
    println!("\npgbench with {CLIENTS} clients for {SECONDS} s, beside {THREADS} row threads that send the same query");
    let (database, mut latencies, mut readings) = (Postgres::new().await, [const { Vec::new() }; 3], Vec::new());
    for _ in 0..ROUNDS {
        latencies[0].push(pgbench(&database).await);
        latencies[1].push(beside_heddle(&database, false).await.0);
        let (latency, counts) = beside_heddle(&database, true).await;
        latencies[2].push(latency);
        readings.push(counts);
    }
    let [off, on, guarded] = latencies.map(median);
    println!(
        "  its latency: {off:.1} ms with Heddle off, {:.2} times that with it on, {:.2} with `health`",
        on / off,
        guarded / off
    );
    for (nth, (what, target)) in
        [("from the load's start to a pause", 3), ("from its end to full speed", 10)].into_iter().enumerate()
    {
        let counts = Vec::from_iter(readings.iter().map(|counts| counts[nth]));
        println!(
            "  readings {what}: {counts:?}; target {target}: {}",
            verdict(counts.iter().all(|count| *count <= target))
        );
    }
}
