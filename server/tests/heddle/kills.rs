//! SIGKILL in the middle of a pipeline of 100,000 rows, again and again, and then a resume.

use std::collections::BTreeMap;
use std::fmt::Write;

use heddle_model::RunStatus;
use serde_json::{Value, json};

use crate::support::{Inbox, Postgres, Server, sqlite_value, until};

const ROWS: u64 = 100_000;

fn with_rows(server: &Server, sources: Value, mut pipeline: Value) -> Value {
    let mut csv = "id,half\n".to_owned();
    (1..=ROWS).for_each(|id| writeln!(csv, "{id},{}", id / 2).unwrap());
    server.write("data/rows.csv", &csv);
    pipeline["from"] = json!({"source": "files", "file": "rows.csv"});
    let mut tables = json!({"sources": sources, "pipelines": {"p": pipeline}});
    tables["sources"]["files"] = json!({"kind": "folder", "path": "."});
    tables
}

/// The last row that the store says is done with.
fn checkpoint(server: &Server) -> String {
    sqlite_value(&server.path("data/heddle.db"), "select coalesce(max(body), '') from checkpoints")
}

#[tokio::test(flavor = "multi_thread")]
async fn an_api_gets_every_row_and_only_recent_ones_twice_with_the_same_key() {
    let (mut server, inbox) = (Server::start().await, Inbox::start(|_| None).await);
    let pipeline = json!({"threads": 8, "to": {"source": "api", "batch_size": 10}});
    server.apply(with_rows(&server, json!({"api": {"kind": "http", "url": inbox.url}}), pipeline)).await;
    let id = server.start_run("pipelines/p").await;

    // A request that was in before one checkpoint is behind the next, unless it was among those in flight.
    let mut settled = Vec::new();
    until("the first request", async || (inbox.count() > 0).then_some(())).await;
    server.restart().await;
    for _ in 0..2 {
        let mut counts = Vec::new();
        for _ in 0..3 {
            let before = checkpoint(&server);
            until("a checkpoint", async || {
                (checkpoint(&server) != before || server.run(id).await.status.has_ended()).then_some(())
            })
            .await;
            counts.push(inbox.count());
        }
        server.kill();
        settled.push((counts[0], inbox.count()));
        server.restart().await;
    }
    let run = server.ended(id).await;
    assert_eq!((run.status, run.rows_written), (RunStatus::Succeeded, ROWS));

    let requests = inbox.accepted();
    let mut keys = BTreeMap::new();
    for request in &requests {
        for row in request.row.as_array().unwrap() {
            assert_eq!(*keys.entry(row["id"].as_u64().unwrap()).or_insert(&request.key), &request.key, "{row}");
        }
    }
    assert_eq!(keys.len() as u64, ROWS);
    for (long_done, killed_at) in settled {
        let first_id = |request: &crate::support::Delivery| request.row[0]["id"].as_u64().unwrap();
        let earliest_repeat = requests[killed_at..].iter().map(first_id).min().unwrap_or(u64::MAX);
        assert!(earliest_repeat > first_id(&requests[long_done - 1]), "rows from before a checkpoint were sent again");
    }
    server.finish().await;
}

/// Kills the server each time the run has got a little further than the time before.
async fn kill_ever_later(server: &mut Server, id: i64) {
    let mut luck = fastrand::Rng::with_seed(3);
    let (mut kills, mut polls) = (0, 1);
    loop {
        let mut left = polls;
        let has_ended = async || {
            left -= 1;
            Some(server.run(id).await.status.has_ended()).filter(|has_ended| *has_ended || left == 0)
        };
        if until("the run to get further", has_ended).await {
            break;
        }
        server.restart().await;
        (kills, polls) = (kills + 1, polls * 2 + luck.u32(..5));
    }
    assert!(kills > 0);
    assert_eq!(server.run(id).await.status, RunStatus::Succeeded);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sqlite_table_gets_each_row_once() {
    let mut server = Server::start().await;
    server.apply(with_rows(&server, json!({}), json!({"to": {"mode": "append"}}))).await;
    let id = server.start_run("pipelines/p").await;
    kill_ever_later(&mut server, id).await;
    let counts = "select count(*) || ' ' || count(distinct id) from p";
    assert_eq!(sqlite_value::<String>(&server.path("data/warehouse.db"), counts), format!("{ROWS} {ROWS}"));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_postgres_table_gets_each_row_once_through_steps() {
    let (mut server, mut database) = (Server::start().await, Postgres::new().await);
    let pipeline =
        json!({"threads": 2, "steps": [{"set": {"next": "id + 1"}}], "to": {"source": "db", "mode": "append"}});
    server.apply(with_rows(&server, json!({"db": {"kind": "postgres", "url": database.url}}), pipeline)).await;
    let id = server.start_run("pipelines/p").await;
    kill_ever_later(&mut server, id).await;
    assert_eq!(database.count("select count(*) from p").await, ROWS as i64);
    assert_eq!(database.count("select count(distinct id) from p where next = id + 1").await, ROWS as i64);
    server.finish().await;
}
