//! `flights` to Parquet against DuckDB, and from Parquet against CSV.

use std::process::Command;
use std::time::Instant;

use serde_json::json;
use tempfile::TempDir;

use crate::copy::{ROWS, flights, run_file};
use crate::support::Postgres;
use crate::{ROUNDS, median, verdict};

pub async fn measure() {
    println!("\nflights and Parquet, in seconds; whole processes, taking turns");
    for (copies, rounds) in [(1, ROUNDS), (10, 1)] {
        let (folder, mut to) = (TempDir::new().unwrap(), Postgres::new().await);
        flights(folder.path(), copies);
        let duckdb = |sql: &str| {
            let mut command = Command::new(std::env::var("HEDDLE_TEST_DUCKDB").unwrap());
            command.args(["-list", "-noheader", "-c", &format!("set autoinstall_known_extensions = false; {sql}")]);
            String::from_utf8(command.current_dir(&folder).output().unwrap().stdout).unwrap()
        };
        let (file, table) =
            (|name| json!({"source": "files", "file": name}), json!({"source": "to", "table": "flights"}));
        let config = json!({
            "sources": {"files": {"kind": "folder", "path": "."}, "to": {"kind": "postgres", "url": to.url}},
            "pipelines": {
                "write": {"from": file("flights.csv"), "to": file("own.parquet")},
                "parquet": {"from": file("own.parquet"), "to": table},
                "csv": {"from": file("flights.csv"), "to": table},
            },
        });
        let (mut times, mut peak): ([Vec<f64>; 4], f64) = Default::default();
        for _ in 0..rounds {
            let began = Instant::now();
            duckdb("copy (from 'flights.csv') to 'theirs.parquet'");
            times[3].push(began.elapsed().as_secs_f64());
            for (pipeline, times) in ["write", "parquet", "csv"].into_iter().zip(&mut times) {
                to.run("drop schema public cascade; create schema public").await;
                to.run("checkpoint").await;
                let (seconds, megabytes, run) = run_file(folder.path(), &config, ["--pipeline", pipeline]);
                assert_eq!(run.rows_written as i64, ROWS * copies);
                times.push(seconds);
                peak = peak.max(megabytes);
            }
        }
        assert_eq!(duckdb("select count(*) from (from 'theirs.parquet' except all from 'own.parquet')"), "0\n");
        let [write, parquet, csv, theirs] = times.map(median);
        let [own, other] =
            ["own.parquet", "theirs.parquet"].map(|name| folder.path().join(name).metadata().unwrap().len() as f64);
        println!(
            "  {copies} times the rows: from CSV {write:.2}, DuckDB {theirs:.2}: {:.2} times, target 2: {}; size {:.2} times, target 1.25: {}\n    \
             to PostgreSQL {parquet:.2}, CSV {csv:.2}: {:.2} times, target 1: {}; {peak:.0} MB, target 128: {}",
            write / theirs,
            verdict(write <= 2.0 * theirs),
            own / other,
            verdict(own <= 1.25 * other),
            parquet / csv,
            verdict(parquet <= csv),
            verdict(peak < 128.0)
        );
    }
}
