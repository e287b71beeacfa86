//! DataIn against plain inserts and against a large graph, bulks in flight, and an enrichment's memory.

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Instant;

use futures_util::future::join_all;
use heddle_model::{BulkReport, BulkStatus};
use reqwest::Method;
use rusqlite::types::Value as Cell;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection, QueryBuilder, Row};

use crate::support::topology::{discovery, feed};
use crate::support::{Server, StoreKind};
use crate::{median, verdict};

/// A debug build only shows that this runs.
const SHRINK: usize = if cfg!(debug_assertions) { 20 } else { 1 };
const PROCESSES: usize = 12;
/// With their processes and relationships, these are 20,000 changes.
const HOSTS: usize = 800 / SHRINK;
const CHANGES: usize = HOSTS * (1 + 2 * PROCESSES);
const STORED_CIS: usize = 1_000_000 / SHRINK / SHRINK;
const REPEATS: usize = 7;
const TABLES: [&str; 3] = ["cis", "ci_keys", "relationships"];
const ROWS_PER_INSERT: usize = 500;

pub async fn measure() {
    for (label, store) in [("SQLite", StoreKind::Sqlite), ("PostgreSQL", StoreKind::Postgres)] {
        println!("\nDataIn on {label}, bulks of {CHANGES} changes, from the request until they are applied");
        let server = discovering(store).await;
        let empty = against_plain_inserts(&server).await;
        for in_flight in [1, 2, 3, 8] {
            println!("  {in_flight} in flight: {:.0} changes/s", load(&server, 16, in_flight).await);
        }
        beside_other_work(&server).await;
        let missing = STORED_CIS.saturating_sub(server.graph_size().await.0 as usize);
        load(&server, missing.div_ceil(HOSTS * (1 + PROCESSES)), 3).await;
        let (stored, mut times) = (server.graph_size().await.0, Vec::new());
        for _ in 0..REPEATS {
            times.push(apply(&server, new_bulk()).await);
        }
        let full = median(times);
        let ratio = full / empty;
        println!(
            "  with {stored} CIs stored: {:.0} ms, {ratio:.2} × none; target 2: {}",
            full * 1e3,
            verdict(ratio <= 2.0)
        );
        server.finish().await;
        memory(store).await;
    }
}

async fn discovering(store: StoreKind) -> Server {
    let (server, mut tables) = (Server::prepare(store, &[]).await.started().await, discovery());
    tables["triggers"] = json!({"other": {}});
    tables["pipelines"]["other"] =
        json!({"trigger": "other", "from": {"source": "warehouse", "query": "select 1 as one"}});
    server.apply(tables).await;
    server
}

/// Names and serials are random, so that their keys fall all over the index.
fn new_bulk() -> String {
    let (mut cis, mut relationships) = (Vec::new(), Vec::new());
    for host in (0..HOSTS).map(|host| format!("h{host}")) {
        let [name, serial] = [(); 2].map(|()| format!("{:016x}", fastrand::u64(..)));
        cis.push(
            json!({"ref": host, "type": "host", "attributes": {"name": name, "serial": serial, "os": "Debian 12"}}),
        );
        for process in 0..PROCESSES {
            let (handle, attributes) = (
                format!("{host}p{process}"),
                json!({"name": format!("worker-{process}"), "pid": 300 + process, "user": "app"}),
            );
            cis.push(json!({"ref": handle, "type": "process", "attributes": attributes}));
            relationships.push(json!({"type": "runs_on", "from": handle, "to": host}));
        }
    }
    json!({"cis": cis, "relationships": relationships}).to_string()
}

/// Returns the seconds until it is applied.
async fn apply(server: &Server, bulk: String) -> f64 {
    let started = Instant::now();
    let queued: BulkReport =
        server.request(Method::POST, "/topology/bulks").body(bulk).send().await.unwrap().json().await.unwrap();
    let report: BulkReport = server.get(&format!("/topology/bulks/{}?wait=true&brief=true", queued.id)).await;
    let created = report.counts.cis_created + report.counts.relationships_created;
    assert_eq!((report.status, created), (BulkStatus::Applied, CHANGES as u64));
    started.elapsed().as_secs_f64()
}

/// Returns the changes per second.
async fn send_all(server: &Server, bulks: Vec<String>, in_flight: usize) -> f64 {
    let (changes, bulks, started) = (bulks.len() * CHANGES, Mutex::new(bulks), Instant::now());
    let next = || bulks.lock().unwrap().pop();
    let client = async |_| {
        while let Some(bulk) = next() {
            apply(server, bulk).await;
        }
    };
    join_all((0..in_flight).map(client)).await;
    changes as f64 / started.elapsed().as_secs_f64()
}

async fn load(server: &Server, bulks: usize, in_flight: usize) -> f64 {
    send_all(server, (0..bulks).map(|_| new_bulk()).collect(), in_flight).await
}

/// Returns the seconds that a bulk takes in an empty graph.
async fn against_plain_inserts(server: &Server) -> f64 {
    let mut tables = match server.arguments.iter().find(|argument| argument.starts_with("postgres")) {
        Some(url) => Tables::Postgres(PgConnection::connect(url).await.unwrap()),
        None => Tables::sqlite(server.path("data/topology.db")),
    };
    let (mut bulks, mut plain) = (Vec::new(), Vec::new());
    for _ in 0..REPEATS {
        bulks.push(apply(server, new_bulk()).await);
        let rows = tables.take_rows().await;
        let started = Instant::now();
        tables.insert(&rows).await;
        plain.push(started.elapsed().as_secs_f64());
        assert_eq!(tables.take_rows().await.concat().len(), rows.concat().len());
    }
    let (bulk, plain) = (median(bulks), median(plain));
    let (ratio, [bulk_ms, plain_ms]) = (bulk / plain, [bulk * 1e3, plain * 1e3]);
    println!(
        "  one bulk: {bulk_ms:.0} ms, {ratio:.2} × plain inserts ({plain_ms:.0} ms); target 3: {}",
        verdict(ratio <= 3.0)
    );
    bulk
}

/// The server's own tables, reached around it.
enum Tables {
    Sqlite(rusqlite::Connection),
    Postgres(PgConnection),
}

impl Tables {
    fn sqlite(file: PathBuf) -> Self {
        Self::Sqlite(rusqlite::Connection::open(file).unwrap())
    }

    /// Empties each table, and returns its rows.
    async fn take_rows(&mut self) -> Vec<Vec<Vec<Cell>>> {
        let mut tables = Vec::new();
        for table in TABLES {
            let select = format!("select * from {table} order by 1, 2, 3");
            match self {
                Self::Sqlite(connection) => {
                    let mut select = connection.prepare(&select).unwrap();
                    let rows = select.query_map([], |row| (0..4).map(|column| row.get(column)).collect());
                    tables.push(rows.unwrap().map(Result::unwrap).collect());
                    connection.execute(&format!("delete from {table}"), []).unwrap();
                }
                Self::Postgres(connection) => {
                    let rows = sqlx::query(AssertSqlSafe(select)).fetch_all(&mut *connection).await.unwrap();
                    let cell = |row: &sqlx::postgres::PgRow, at: usize| {
                        row.try_get(at).map_or_else(|_| Cell::Text(row.get(at)), Cell::Integer)
                    };
                    tables.push(rows.iter().map(|row| (0..4).map(|at| cell(row, at)).collect()).collect());
                    sqlx::raw_sql(AssertSqlSafe(format!("truncate {table}"))).execute(&mut *connection).await.unwrap();
                }
            }
        }
        tables
    }

    /// In one durable transaction, with prepared statements of many rows each.
    async fn insert(&mut self, tables: &[Vec<Vec<Cell>>]) {
        let batches = TABLES
            .iter()
            .zip(tables)
            .flat_map(|(table, rows)| rows.chunks(ROWS_PER_INSERT).map(move |rows| (table, rows)));
        match self {
            Self::Sqlite(connection) => {
                let transaction = connection.transaction().unwrap();
                for (table, rows) in batches {
                    let insert = format!("insert into {table} values {}", vec!["(?, ?, ?, ?)"; rows.len()].join(", "));
                    transaction
                        .prepare_cached(&insert)
                        .unwrap()
                        .execute(rusqlite::params_from_iter(rows.iter().flatten()))
                        .unwrap();
                }
                transaction.commit().unwrap();
            }
            Self::Postgres(connection) => {
                let mut transaction = connection.begin().await.unwrap();
                for (table, rows) in batches {
                    let mut insert = QueryBuilder::new(format!("insert into {table} "));
                    insert.push_values(rows, |mut values, row| {
                        for cell in row {
                            match cell {
                                Cell::Integer(number) => values.push_bind(*number),
                                Cell::Text(text) => values.push_bind(text.as_str()),
                                other => panic!("no column holds {other:?}"),
                            };
                        }
                    });
                    insert.build().execute(&mut *transaction).await.unwrap();
                }
                transaction.commit().await.unwrap();
            }
        }
    }
}

/// The milliseconds of a request to the API, and of a trigger's run.
async fn probe(server: &Server) -> [f64; 2] {
    let started = Instant::now();
    server.get::<Value>("/runs?limit=10").await;
    let request = started.elapsed().as_secs_f64();
    [request * 1e3, server.ended(server.start_run("triggers/other").await).await.seconds * 1e3]
}

async fn beside_other_work(server: &Server) {
    let (mut idle, mut busy) = (Vec::new(), Vec::new());
    for _ in 0..30 {
        idle.push(probe(server).await);
    }
    let bulks = (0..16).map(|_| new_bulk()).collect();
    let probing = async {
        loop {
            busy.push(probe(server).await);
        }
    };
    tokio::select! { _ = send_all(server, bulks, 3) => {}, () = probing => {} }
    for (at, what) in ["an API request", "a trigger's run"].into_iter().enumerate() {
        let [idle, busy] = [&idle, &busy].map(|probes| Vec::from_iter(probes.iter().map(|probe| probe[at])));
        let longest = busy.iter().copied().fold(0.0, f64::max);
        println!(
            "  {what}: {:.1} ms idle, {:.1} ms with 3 in flight (longest {longest:.0} ms)",
            median(idle),
            median(busy)
        );
    }
    // Its last run may still be under way.
    server.ended(server.runs().await[0].id).await;
}

async fn memory(store: StoreKind) {
    let server = discovering(store).await;
    server.write("data/feed.csv", &feed(40_000 / SHRINK, PROCESSES));
    let (started, run) = (Instant::now(), server.ended(server.start_run("pipelines/discover").await).await);
    server.bulks_of(run.id).await;
    let (changes, peak) = (server.run(run.id).await.changes.unwrap(), server.peak_memory());
    assert_eq!(changes.applied, 1_000_000 / SHRINK as u64);
    println!(
        "  an enrichment of {} changes: sent in {:.1} s, applied in {:.1} s, peak {peak:.0} MB; target 300 MB: {}",
        changes.sent,
        run.seconds,
        started.elapsed().as_secs_f64(),
        verdict(peak < 300.0)
    );
    server.finish().await;
}
