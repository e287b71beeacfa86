//! Windows by the real clock, on the server and on a collector.

use heddle_model::{GatewayState, Reason, RunStatus};
use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use super::{reading, waits_for};
use crate::support::{Collector, FarEnd, Server, events, until};

const ZONE: &str = "Asia/Kathmandu";

/// It has begun an hour ago, and ends at this time.
fn until_then(end: Timestamp, max_threads: u32) -> Value {
    let [from, to] = [end - 1.hour(), end].map(|time| time.in_tz(ZONE).unwrap().strftime("%H:%M:%S").to_string());
    json!([{"from": from, "to": to, "max_threads": max_threads}])
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_starts_when_the_window_ends_as_it_has_said() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    far_end.open();
    let end = Timestamp::from_second(Timestamp::now().as_second() + 5).unwrap();
    let source = far_end.source("s", json!({"timezone": ZONE, "windows": until_then(end, 0)}));
    server.apply(reading(source, 1, json!({}))).await;
    let run = server.start_run("triggers/t").await;
    assert_eq!(waits_for(&server, run, Reason::Window).await.until, Some(end.into()));
    assert!(server.ended(run).await.started_at >= Some(end.into()));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_give_way_to_a_window_on_the_server_on_a_collector_and_in_a_gateway() {
    for place in ["server", "collector", "gateway"] {
        let (server, far_end) = (Server::start().await, FarEnd::start().await);
        let collector = Collector::prepare(&server.url, "a", &["--label", "west"]).online(&server).await;
        let rows = (1..=12).fold("n\n".to_owned(), |csv, n| csv + &format!("{n}\n"));
        collector.append("rows.csv", &rows);
        server.write("data/rows.csv", &rows);
        let mut tables = json!({
            "sources": {"s": far_end.source("s", json!({"max_threads": 4, "timezone": ZONE})), "files": {"kind": "folder", "path": "."}},
            "pipelines": {"p": {"to": {"source": "s", "path": "/{{ n }}"}}},
        });
        if place == "gateway" {
            tables["gateways"]["g"] = json!({"kind": "http", "pipeline": "p"});
        } else {
            let pipeline = &mut tables["pipelines"]["p"];
            (pipeline["from"], pipeline["threads"]) = (json!({"source": "files", "file": "rows.csv"}), json!(4));
            pipeline["labels"] = if place == "collector" { json!(["west"]) } else { json!([]) };
        }
        server.apply(tables.clone()).await;
        let run = if place == "gateway" { None } else { Some(server.start_run("pipelines/p").await) };
        if run.is_none() {
            server.gateway_in("g", GatewayState::Running).await;
            server.offer("g", events(1..=12)).await;
        }
        let held = far_end.holding(4).await;

        tables["sources"]["s"]["windows"] = until_then(Timestamp::now() + 30.minutes(), 0);
        server.apply(tables.clone()).await;
        if place == "collector" {
            // It learns of an edit with its next orders.
            let heard = async || server.get::<Value>("/collectors/a/status").await["heard_at"].take();
            for _ in 0..2 {
                let before = heard().await;
                until("a report", async || (heard().await != before).then_some(())).await;
            }
        }
        far_end.open();
        match run {
            Some(run) => {
                until("the rows in flight", async || (server.run(run).await.rows_written == 4).then_some(())).await
            }
            None => _ = server.gateway("g", |status| status.processed == 4 && status.waiting.is_some()).await,
        }
        assert_eq!(far_end.arrivals().len(), held.len(), "{place}");

        tables["sources"]["s"]["windows"] = json!([]);
        server.apply(tables).await;
        match run {
            Some(run) => assert_eq!(server.ended(run).await.status, RunStatus::Succeeded),
            None => server.drained("g", 12, 0).await,
        }
        assert_eq!(far_end.arrivals().len(), 12, "{place}");
        server.finish().await;
    }
}
