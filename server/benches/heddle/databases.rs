//! Whole databases: many tables, deletes among many rows, and parts over a slow link. All go from PostgreSQL to PostgreSQL.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::copy::{measure_command, run_file};
use crate::support::Postgres;
use crate::{median, verdict};

const ROUNDS: usize = 3;
const TABLES: usize = 1_000;
const LINK_BYTES_PER_SECOND: f64 = 6e6;

fn config(from: &str, to: &Postgres, cursor: Option<&str>, threads: u32) -> Value {
    let mut config = json!({
        "sources": {
            "from": {"kind": "postgres", "url": from, "threads_per_trigger": threads},
            "to": {"kind": "postgres", "url": to.url},
        },
        "pipelines": {"p": {"from": {"source": "from", "tables": ["*"]}, "to": {"source": "to"}, "threads": threads}},
    });
    cursor.into_iter().for_each(|column| config["pipelines"]["p"]["from"]["cursor"] = json!(column));
    config
}

pub async fn tables() {
    println!("\nMilliseconds for each of {TABLES} tables of 10 rows, on one thread; medians of {ROUNDS}");
    let mut from = Postgres::new().await;
    for number in 0..TABLES {
        from.run(&format!(
            "create table t{number} (id int primary key, name text not null, changed timestamp);
             insert into t{number} select n, 'name ' || n, '2024-01-01'::date + n from generate_series(1, 10) as n"
        ))
        .await;
    }
    for (label, cursor) in [("replaced", None), ("by cursor, with deletes", Some("changed"))] {
        let mut times: [Vec<f64>; 2] = Default::default();
        for _ in 0..ROUNDS {
            let (folder, mut to) = (TempDir::new().unwrap(), Postgres::new().await);
            for times in &mut times {
                let (seconds, ..) = run_file(folder.path(), &config(&from.url, &to, cursor, 1), ["--pipeline", "p"]);
                times.push(1e3 * seconds / TABLES as f64);
            }
            assert_eq!(to.count("select (select count(*) from t0) + count(*) from t999").await, 20);
        }
        let [first, next] = times.map(median);
        println!("  {label:25} first run {first:.1}, next {next:.1}; target 20: {}", verdict(first.max(next) < 20.0));
    }
}

async fn with_rows(rows: i64, text: &str) -> Postgres {
    let mut database = Postgres::new().await;
    database
        .run(&format!(
            "create table items as select n::bigint as id, {text} as name, '2020-01-01'::timestamp + n * interval '1 s' as changed
             from generate_series(1, {rows}) as n; alter table items add primary key (id); create index on items (changed)"
        ))
        .await;
    database.run("vacuum analyze items").await;
    database
}

pub async fn deletes() {
    println!("\nFinding 100 deletes, in seconds (medians of {ROUNDS}), and peak megabytes");
    for rows in [1_000_000, 10_000_000] {
        let (folder, mut from, mut to) =
            (TempDir::new().unwrap(), with_rows(rows, "'name ' || n").await, Postgres::new().await);
        let config = config(&from.url, &to, Some("changed"), 2);
        let (load, load_peak, _) = run_file(folder.path(), &config, ["--pipeline", "p"]);
        to.run("vacuum analyze items").await;
        to.run("checkpoint").await;
        let (mut own, mut plain, mut peak) = (Vec::new(), Vec::new(), 0.0_f64);
        for round in 1..=ROUNDS as i64 {
            from.run(&format!(
                "delete from items where id in (select {round} + n * {} from generate_series(0, 99) as n)",
                rows / 100
            ))
            .await;
            let began = Instant::now();
            for url in [&from.url, &to.url] {
                let mut read = Command::new("psql");
                read.args(["-Xq", url, "-c", "copy (select id from items order by id) to stdout"])
                    .stdout(Stdio::null());
                assert!(read.status().unwrap().success());
            }
            plain.push(began.elapsed().as_secs_f64());
            let (seconds, megabytes, _) = run_file(folder.path(), &config, ["--pipeline", "p"]);
            assert_eq!(to.count("select count(*) from items").await, rows - 100 * round);
            own.push(seconds);
            peak = peak.max(megabytes);
        }
        let (verify, verify_peak, _) = measure_command(folder.path(), &["verify", "heddle.toml", "--pipeline", "p"]);
        let (own, plain) = (median(own), median(plain));
        println!(
            "  {rows} rows: {own:.2}, and psql reads the keys twice in {plain:.2}: {:.2} times, target 1: {}\n    \
             the first load {load:.1} s, verify {verify:.1} s; {load_peak:.0}, {peak:.0} and {verify_peak:.0} MB, target 100: {}",
            own / plain,
            verdict(own <= plain),
            verdict(load_peak.max(peak).max(verify_peak) < 100.0)
        );
    }
}

/// The URL of a relay that limits what each connection receives.
async fn behind_slow_link(url: &str) -> String {
    let (listener, address) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), url.split(['@', '/']).nth(3).unwrap().to_owned());
    let relayed = url.replace(&address, &listener.local_addr().unwrap().to_string());
    let relay = async |mut near: TcpStream, address: String| {
        let mut far = TcpStream::connect(address).await?;
        near.set_nodelay(true).and(far.set_nodelay(true))?;
        let ((mut up, mut to_near), (mut down, mut to_far)) = (near.split(), far.split());
        let slowly = async {
            let (mut buffer, mut due) = (vec![0; 1 << 16], tokio::time::Instant::now());
            while let length @ 1.. = down.read(&mut buffer).await? {
                // A connection that has been idle has saved up no more than a timer's lateness.
                due = due.max(tokio::time::Instant::now() - Duration::from_millis(5));
                due += Duration::from_secs_f64(length as f64 / LINK_BYTES_PER_SECOND);
                tokio::time::sleep_until(due).await;
                to_near.write_all(&buffer[..length]).await?;
            }
            Ok(0)
        };
        tokio::select! { ended = slowly => ended, ended = tokio::io::copy(&mut up, &mut to_far) => ended }
    };
    tokio::spawn(async move {
        while let Ok((near, _)) = listener.accept().await {
            tokio::spawn(relay(near, address.clone()));
        }
    });
    relayed
}

pub async fn parts() {
    const ROWS: i64 = 600_000;
    println!("\nA table of 330 MB over a link of {} MB/s for each connection, in seconds", LINK_BYTES_PER_SECOND / 1e6);
    let from = with_rows(ROWS, "repeat(md5(n::text), 16)").await;
    let (url, mut times) = (behind_slow_link(&from.url).await, Vec::new());
    for threads in [1, 4] {
        let (folder, mut to) = (TempDir::new().unwrap(), Postgres::new().await);
        to.run("checkpoint").await;
        times.push(run_file(folder.path(), &config(&url, &to, None, threads), ["--pipeline", "p"]).0);
        assert_eq!(to.count("select count(*) from items").await, ROWS);
    }
    let gain = times[0] / times[1];
    println!(
        "  1 thread {:.1}, 4 threads {:.1}: {gain:.2} times, target 3.5: {}",
        times[0],
        times[1],
        verdict(gain >= 3.5)
    );
}
