//! How close a trigger comes to the ideal time: 96 elements of 100 ms on 8 threads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use axum::Router;
use futures_util::StreamExt;
use serde_json::json;

use crate::support::{Server, StoreKind, serve};
use crate::{median, verdict};

const ELEMENTS: usize = 96;
const THREADS: usize = 8;
const LATENCY: Duration = Duration::from_millis(100);
const ROUNDS: usize = 7;
/// Over the time that the far end itself has taken.
const TARGET: f64 = 1.02;

pub async fn measure() {
    let (in_flight, peak) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let busy_micros = Arc::new(AtomicUsize::new(0));
    let (most, busy) = (peak.clone(), busy_micros.clone());
    let url = serve(Router::new().fallback(async move || {
        let arrived = Instant::now();
        most.fetch_max(in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
        // Tokio's timers round up to the next millisecond, which is a fifth of the allowance.
        tokio::task::spawn_blocking(|| std::thread::sleep(LATENCY)).await.unwrap();
        in_flight.fetch_sub(1, SeqCst);
        busy.fetch_add(arrived.elapsed().as_micros() as usize, SeqCst);
        axum::Json(json!([{"id": 1, "name": "one"}]))
    }))
    .await;

    let ideal = (LATENCY * (ELEMENTS / THREADS) as u32).as_secs_f64();
    let own_time = || busy_micros.swap(0, SeqCst) as f64 / 1e6 / THREADS as f64;
    println!(
        "\n{ELEMENTS} elements of {LATENCY:?} on {THREADS} threads, over the far end's own time; {ROUNDS} runs each"
    );
    for (label, store) in [("SQLite store", StoreKind::Sqlite), ("PostgreSQL store", StoreKind::Postgres)] {
        let server = Server::prepare(store, &[]).await.started().await;
        let mut tables = json!({
            "sources": {"api": {"kind": "http", "url": url, "threads_per_trigger": THREADS}},
            "triggers": {"t": {}},
        });
        (0..ELEMENTS)
            .for_each(|n| tables["pipelines"][format!("e{n}")] = json!({"trigger": "t", "from": {"source": "api"}}));
        server.apply(tables).await;

        let (mut ratios, mut bare) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            let id = server.start_run("triggers/t").await;
            // Asking for the run's status meanwhile would take processor time from it.
            tokio::time::sleep(Duration::from_secs_f64(ideal * 1.2)).await;
            let run = server.ended(id).await;
            assert_eq!(run.rows_written, ELEMENTS as u64);
            ratios.push(run.seconds / own_time());
            bare.push(bare_client(&server.http, &url).await / own_time());
        }
        let (first, ratio, bare) = (ratios[0], median(ratios), median(bare));
        println!(
            "  {label:17} median {ratio:.3} (first run {first:.3}; a client that stores nothing {bare:.3}); \
             target {TARGET}: {}",
            verdict(ratio <= TARGET)
        );
        server.finish().await;
    }
    println!("  most requests at once at the far end: {}", peak.load(SeqCst));
}

async fn bare_client(http: &reqwest::Client, url: &str) -> f64 {
    let started = Instant::now();
    let fetch = async |_| drop(http.get(url).send().await.unwrap().bytes().await.unwrap());
    futures_util::stream::iter(0..ELEMENTS).for_each_concurrent(THREADS, fetch).await;
    started.elapsed().as_secs_f64()
}
