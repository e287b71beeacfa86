//! Whether memory grows with the number of rows: the same pipelines at 1 and at 10 million.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use serde_json::{Value, json};

use crate::support::{Postgres, Server, serve};
use crate::verdict;

const SIZES: [u64; 2] = [1_000_000, 10_000_000];
const TARGET_MB: f64 = 100.0;

pub async fn measure() {
    let received = Arc::new(AtomicU64::new(0));
    let count = received.clone();
    let count_objects =
        async move |body: Bytes| _ = count.fetch_add(body.iter().filter(|byte| **byte == b'{').count() as u64, Relaxed);
    let api = serve(Router::new().fallback(count_objects)).await;
    let (folder, postgres) = (tempfile::tempdir().unwrap(), Postgres::new().await);
    for rows in SIZES {
        let mut csv = BufWriter::new(File::create(folder.path().join(format!("{rows}.csv"))).unwrap());
        writeln!(csv, "id,name,amount").unwrap();
        (0..rows).for_each(|id| writeln!(csv, "{id},name {id},{}.25", id % 9_973).unwrap());
        csv.flush().unwrap();
    }
    let sources = json!({
        "files": {"kind": "folder", "path": folder.path()},
        "db": {"kind": "postgres", "url": postgres.url},
        "api": {"kind": "http", "url": api},
    });
    let steps = json!([{"filter": "id >= 0"}, {"set": {"label": "name ~ '!'"}}]);

    println!("\nPeak memory at {} and at {} rows; each with a new server", SIZES[0], SIZES[1]);
    for (label, pipeline) in [
        ("CSV to PostgreSQL", json!({"to": {"source": "db", "table": "tableROWS"}})),
        (
            "PostgreSQL to a file",
            json!({"from": {"source": "db", "table": "tableROWS"}, "to": {"source": "files", "file": "out.jsonl"}}),
        ),
        ("CSV, steps, SQLite", json!({"steps": steps})),
        ("CSV to an API, 8 threads", json!({"threads": 8, "to": {"source": "api", "batch_size": 100}})),
    ] {
        let mut peaks = Vec::new();
        for rows in SIZES {
            let mut pipeline: Value =
                serde_json::from_str(&pipeline.to_string().replace("ROWS", &rows.to_string())).unwrap();
            if pipeline["from"].is_null() {
                pipeline["from"] = json!({"source": "files", "file": format!("{rows}.csv")});
            }
            peaks.push(peak_memory(json!({"sources": sources, "pipelines": {"p": pipeline}}), rows).await);
        }
        let ((small, quick), (large, slow)) = (peaks[0], peaks[1]);
        println!(
            "  {label:25} {small:.0} MB and {large:.0} MB, ratio {:.2}, in {quick:.1} s and {slow:.1} s; target {TARGET_MB} MB: {}",
            large / small,
            verdict(large < TARGET_MB)
        );
    }
    assert_eq!(received.load(Relaxed), SIZES.iter().sum::<u64>());
}

/// With the run's seconds.
async fn peak_memory(tables: Value, rows: u64) -> (f64, f64) {
    let server = Server::start().await;
    server.apply(tables).await;
    let id = server.start_run("pipelines/p").await;
    while !server.run(id).await.status.has_ended() {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    let (run, peak) = (server.run(id).await, server.peak_memory());
    assert_eq!((run.error, run.rows_written), (None, rows));
    server.finish().await;
    (peak, run.seconds)
}
