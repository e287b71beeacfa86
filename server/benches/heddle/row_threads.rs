//! Rows per second into a service that takes 50 ms a row, against threads ÷ latency.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::{Json, Router};
use serde_json::{Value, json};

use crate::support::{Server, serve};
use crate::{median, verdict};

const LATENCY: Duration = Duration::from_millis(50);
const ROWS_PER_THREAD: usize = 80;
const KEYS: usize = 200;
const ROUNDS: usize = 3;
const TARGET: f64 = 0.95;

#[derive(Default)]
struct Seen {
    in_flight: usize,
    peak: usize,
    /// Each row's key and ID, as it was answered.
    finished: Vec<(u64, u64)>,
}

pub async fn measure() {
    let seen = Arc::new(Mutex::new(Seen::default()));
    let far_end = seen.clone();
    let url = serve(Router::new().fallback(async move |Json(row): Json<Value>| {
        {
            let mut seen = far_end.lock().unwrap();
            seen.in_flight += 1;
            seen.peak = seen.peak.max(seen.in_flight);
        }
        tokio::task::spawn_blocking(|| std::thread::sleep(LATENCY)).await.unwrap();
        let mut seen = far_end.lock().unwrap();
        seen.in_flight -= 1;
        seen.finished.push((row["account"].as_u64().unwrap(), row["id"].as_u64().unwrap()));
    }))
    .await;

    println!("\nCSV to an API that takes {LATENCY:?} a row; {ROWS_PER_THREAD} rows a thread; {ROUNDS} runs each");
    let (server, mut luck) = (Server::start().await, fastrand::Rng::with_seed(1));
    for (threads, partition_by) in [(1, vec![]), (8, vec![]), (24, vec![]), (24, vec!["account"])] {
        let (rows, mut csv) = (threads * ROWS_PER_THREAD, "id,account\n".to_owned());
        (0..rows).for_each(|id| writeln!(csv, "{id},{}", luck.usize(..KEYS)).unwrap());
        server.write("data/rows.csv", &csv);
        let from = json!({"source": "files", "file": "rows.csv"});
        let pipeline = json!({"threads": threads, "partition_by": partition_by, "from": from, "to": {"source": "api"}});
        let sources = json!({"files": {"kind": "folder", "path": "."}, "api": {"kind": "http", "url": url}});
        server.apply(json!({"sources": sources, "pipelines": {"p": pipeline}})).await;

        let ideal = LATENCY * ROWS_PER_THREAD as u32;
        let (mut shares, mut peak, mut overtaken, mut keys_in_order) = (Vec::new(), 0, 0, true);
        for _ in 0..ROUNDS {
            let id = server.start_run("pipelines/p").await;
            tokio::time::sleep(ideal).await;
            let run = server.ended(id).await;
            let seen = std::mem::take(&mut *seen.lock().unwrap());
            assert_eq!((run.rows_written as usize, seen.finished.len()), (rows, rows));
            shares.push(ideal.as_secs_f64() / run.seconds);
            peak = peak.max(seen.peak);
            overtaken += seen.finished.windows(2).filter(|pair| pair[0].1 > pair[1].1).count();
            let mut last = HashMap::new();
            keys_in_order &= seen.finished.iter().all(|(key, id)| last.insert(key, id) < Some(id));
        }
        assert!(peak <= threads && (keys_in_order || partition_by.is_empty()));
        let (share, label) = (median(shares), if partition_by.is_empty() { "" } else { ", partitioned" });
        println!(
            "  {:23} {:.1}% of threads ÷ latency, {:.0} rows/s; at most {peak} at once; {overtaken} finished out of order; \
             target {:.0}%: {}",
            format!("{threads} threads{label}"),
            share * 100.0,
            share * threads as f64 / LATENCY.as_secs_f64(),
            TARGET * 100.0,
            verdict(share >= TARGET)
        );
    }
    server.finish().await;
}

/// The step `each`, with ten children for each row.
pub async fn children() {
    let url = serve(Router::new().fallback(async || {
        tokio::task::spawn_blocking(|| std::thread::sleep(LATENCY)).await.unwrap();
        Json(Vec::from_iter((0..10).map(|number| json!({"number": number, "note": "a child"}))))
    }))
    .await;
    println!(
        "\nChildren from an API that takes {LATENCY:?} a request; {ROWS_PER_THREAD} rows a thread; {ROUNDS} runs each"
    );
    let (server, ideal) = (Server::start().await, LATENCY * ROWS_PER_THREAD as u32);
    for threads in [1, 8, 24] {
        let rows = threads * ROWS_PER_THREAD;
        server.write("data/rows.csv", &(0..rows).fold("id\n".to_owned(), |csv, id| csv + &format!("{id}\n")));
        let steps = json!([{"each": {"source": "api", "path": "/{{ id }}", "into": "child"}}, {"flatten": "child"}]);
        let pipeline = json!({"threads": threads, "from": {"source": "files", "file": "rows.csv"}, "steps": steps});
        let sources = json!({"files": {"kind": "folder", "path": "."}, "api": {"kind": "http", "url": url}});
        server.apply(json!({"sources": sources, "pipelines": {"p": pipeline}})).await;
        let mut shares = Vec::new();
        for _ in 0..ROUNDS {
            let id = server.start_run("pipelines/p").await;
            tokio::time::sleep(ideal).await;
            let run = server.ended(id).await;
            assert_eq!(run.rows_written as usize, rows * 10);
            shares.push(ideal.as_secs_f64() / run.seconds);
        }
        let share = median(shares);
        println!(
            "  {threads:2} threads {:.1}% of threads ÷ latency; target {:.0}%: {}",
            share * 100.0,
            TARGET * 100.0,
            verdict(share >= TARGET)
        );
    }
    server.finish().await;
}
