//! The server's peak memory while it collects a million rows, from each kind of source.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs::File;
use std::io::{BufWriter, Write};

use axum::Router;
use axum::body::Body;
use axum::extract::Query;
use axum::routing::get;
use serde_json::{Value, json};

use crate::support::{Postgres, Server, StoreKind, serve, sqlite_value};
use crate::verdict;

const ROWS: u64 = 1_000_000;
const TARGET_MB: f64 = 100.0;
const NOTE: &str = "a remark of some fifty characters, as rows have";

fn json_row(id: u64) -> String {
    format!(
        r#"{{"id":{id},"name":"name {id}","amount":{}.25,"at":"2026-01-05T10:00:00Z","note":"{NOTE}"}}"#,
        id % 9_973
    )
}

fn json_array() -> impl Iterator<Item = String> {
    let thousand = |first: u64| (first..first + 1_000).map(json_row).collect::<Vec<_>>().join(",");
    let chunks =
        (0..ROWS).step_by(1_000).map(move |first| format!("{}{}", if first == 0 { "[" } else { "," }, thousand(first)));
    chunks.chain(["]".to_owned()])
}

pub async fn measure() {
    let folder = tempfile::tempdir().unwrap();
    let mut csv = BufWriter::new(File::create(folder.path().join("rows.csv")).unwrap());
    writeln!(csv, "id,name,amount,at,note").unwrap();
    (0..ROWS).for_each(|id| writeln!(csv, "{id},name {id},{}.25,2026-01-05T10:00:00Z,\"{NOTE}\"", id % 9_973).unwrap());
    csv.into_inner().unwrap();

    let columns =
        format!("id, 'name ' || id as name, id % 9973 + 0.25 as amount, current_timestamp as at, '{NOTE}' as note");
    let mut postgres = Postgres::new().await;
    postgres.run(&format!("create table rows as select {columns} from generate_series(1, {ROWS}) as id")).await;
    let sqlite = folder.path().join("rows.db");
    let ids = format!("with recursive ids (id) as (select 1 union all select id + 1 from ids where id < {ROWS})");
    let create = format!("create table rows as {ids} select {columns} from ids");
    rusqlite::Connection::open(&sqlite).unwrap().execute(&create, []).unwrap();
    let stream = async || Body::from_stream(futures_util::stream::iter(json_array().map(Ok::<_, Infallible>)));
    let page = async |Query(asked): Query<HashMap<String, u64>>| {
        format!("[{}]", Vec::from_iter((asked["offset"]..ROWS).take(500).map(json_row)).join(","))
    };
    let api = serve(Router::new().route("/pages", get(page)).fallback(stream)).await;

    println!("\n{ROWS} rows of five columns into the embedded warehouse; each with a new server");
    for (label, source, from) in [
        ("CSV file", json!({"kind": "folder", "path": folder.path()}), json!({"file": "rows.csv"})),
        ("PostgreSQL", json!({"kind": "postgres", "url": postgres.url}), json!({"table": "rows"})),
        ("SQLite", json!({"kind": "sqlite", "path": sqlite}), json!({"table": "rows"})),
        ("one HTTP reply", json!({"kind": "http", "url": api}), json!({})),
        (
            "pages of 500",
            json!({"kind": "http", "url": api}),
            json!({"path": "/pages", "paginate": {"kind": "offset"}}),
        ),
    ] {
        collect(label, source, from).await;
    }
}

async fn collect(label: &str, source: Value, mut from: Value) {
    let server = Server::prepare(StoreKind::Sqlite, &[]).await.started().await;
    from["source"] = json!("origin");
    server.apply(json!({"sources": {"origin": source}, "pipelines": {"rows": {"from": from}}})).await;
    let idle = server.peak_memory();
    let run = server.ended(server.start_run("pipelines/rows").await).await;
    assert_eq!(run.error, None);
    assert_eq!(sqlite_value::<i64>(&server.path("data/warehouse.db"), "select count(*) from rows"), ROWS as i64);
    let peak = server.peak_memory();
    println!(
        "  {label:17} peak {peak:.0} MB (idle {idle:.0} MB) in {:.1} s; target {TARGET_MB} MB: {}",
        run.seconds,
        verdict(peak < TARGET_MB)
    );
    server.finish().await;
}
