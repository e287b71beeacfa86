//! The morning after an outage, and how fast single events are stored.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use heddle_model::{Frame, GatewayState, GatewayStatus, IssuedToken};
use reqwest::StatusCode;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::sleep;

use crate::support::{Broker, BrokerKind, Server, events};
use crate::{median, verdict};

/// A debug build only shows that this runs.
const QUEUE: u64 = if cfg!(debug_assertions) { 1_000 } else { 25_000 };
/// What waits at each origin beside the full queue.
const WAITING: u64 = QUEUE * 2 / 5;
const PHRASES: usize = if cfg!(debug_assertions) { 1 } else { 25 };
const PART: u64 = 500;
const KINDS: [&str; 5] = ["directory", "http", "mqtt", "nats", "tcp"];
const CONNECTIONS: usize = 64;
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_secs(3);

fn lines(first: u64, count: u64) -> Vec<String> {
    (first..first + count).map(|n| format!(r#"{{"n": {n}}}"#)).collect()
}

struct Origins {
    mqtt: Broker,
    nats: Broker,
}

impl Origins {
    /// Each gateway writes to the table of its name, after sorting some 500 letters for each event.
    fn tables(&self) -> Value {
        let sources = json!({"mqtt": self.mqtt.source(), "nats": self.nats.source(), "directory": {"kind": "folder", "path": "in"}});
        let mut tables = json!({"settings": {"gateway_queue_limit": QUEUE}, "sources": sources});
        let folder = json!({"directory": "*.jsonl", "settle": "100ms"});
        let origins = [folder, json!({}), self.mqtt.origin(), self.nats.origin(), json!({"listen": "127.0.0.1:0"})];
        let work = format!(
            "('{}' ~ n) | list | map('upper') | sort | unique | length",
            "the quick brown fox ".repeat(PHRASES)
        );
        for (kind, mut from) in KINDS.into_iter().zip(origins) {
            if !matches!(kind, "http" | "tcp") {
                from["source"] = json!(kind);
            }
            tables["pipelines"][kind] = json!({"steps": [{"set": {"letters": work}}]});
            tables["gateways"][kind] = json!({"kind": kind, "pipeline": kind, "workload": "cpu", "from": from});
        }
        tables
    }

    async fn leave(&self, server: &Server, first: u64, count: u64) {
        server.write(&format!("data/in/{first}.jsonl"), &lines(first, count).join("\n"));
        tokio::join!(self.mqtt.publish(lines(first, count)), self.nats.publish(lines(first, count)));
    }
}

/// As senders do that have held their events back.
async fn push(server: &Server, first: u64, count: u64) {
    let by_http = async {
        for start in (first..first + count).step_by(200) {
            while server.offer("http", events(start..=start + 199)).await != StatusCode::ACCEPTED {
                sleep(Duration::from_millis(200)).await;
            }
        }
    };
    let by_tcp = async {
        let address = server.gateway_in("tcp", GatewayState::Running).await.address.unwrap();
        TcpStream::connect(address).await.unwrap().write_all(lines(first, count).join("\n").as_bytes()).await.unwrap();
    };
    tokio::join!(by_http, by_tcp);
}

/// A server that has died with five full queues, since its destination hung, and has missed more events since. Its
/// gateways are stopped.
async fn after_an_outage() -> (Server, Origins) {
    let origins = Origins {
        mqtt: Broker::start(BrokerKind::Mqtt, None).await,
        nats: Broker::start(BrokerKind::Nats, None).await,
    };
    let (mut server, tables) = (Server::start().await, origins.tables());
    server.write("data/in/.keep", "");
    let mut hung = tables.clone();
    let api = crate::support::FarEnd::start().await;
    hung["sources"]["api"] = api.source("", json!({"max_threads": 1}));
    KINDS.iter().for_each(|kind| hung["pipelines"][kind] = json!({"to": {"source": "api"}}));
    server.apply(hung).await;
    join_all(KINDS.map(|kind| server.gateway_in(kind, GatewayState::Running))).await;
    tokio::join!(origins.leave(&server, 0, QUEUE), push(&server, 0, QUEUE));
    join_all(KINDS.map(|kind| server.gateway(kind, |status| status.accepted == QUEUE))).await;
    join_all(KINDS.map(|kind| server.tell(kind, "stop"))).await;
    server.apply(tables).await;
    server.kill();
    origins.leave(&server, QUEUE, WAITING).await;
    (server, origins)
}

pub async fn backlog() {
    let all = QUEUE + WAITING;
    println!(
        "\nA cold start with five CPU-bound gateways, each with {QUEUE} events queued and {WAITING} more at its origin"
    );
    let (mut server, _origins) = after_an_outage().await;
    server.restart().await;
    join_all(KINDS.map(|kind| server.tell(kind, "start"))).await;
    let (began, mut latencies, mut most_threads) = (Instant::now(), Vec::new(), 0);
    let watch = async {
        for path in ["/runs", "/gateways", "/status"].iter().cycle() {
            let asked = Instant::now();
            let reply: Value = server.get(path).await;
            latencies.push(asked.elapsed().as_secs_f64() * 1e3);
            if let Ok(Frame { gateways, pool: Some(pool), .. }) = serde_json::from_value(reply) {
                most_threads = most_threads.max(pool.in_use);
                assert!(
                    gateways.values().all(|status| status.failed == 0 && status.state != GatewayState::Failed),
                    "{gateways:?}"
                );
                if !gateways.is_empty() && gateways.values().all(|status| status.processed >= all) {
                    return;
                }
            }
            sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::join!(watch, push(&server, QUEUE, WAITING));
    let (seconds, usage) = (began.elapsed().as_secs_f64(), server.usage());
    KINDS.iter().for_each(|kind| assert_eq!(server.numbers_in(kind), [all as i64; 2]));
    latencies.sort_by(f64::total_cmp);
    let slow = latencies[latencies.len() * 99 / 100];
    println!(
        "  all {} events drained once each in {seconds:.1} s, on {:.2} cores and at most {most_threads} threads",
        5 * all,
        usage.cpu_seconds / seconds
    );
    println!(
        "  the API's 99th percentile over {} requests: {slow:.0} ms; target 200: {}",
        latencies.len(),
        verdict(slow < 200.0)
    );
    println!("  peak memory: {:.0} MB; target 150: {}", usage.peak_megabytes, verdict(usage.peak_megabytes < 150.0));
    server.finish().await;

    let (mut server, _origins) = after_an_outage().await;
    server.restart().await;
    let eat = async |kind: &str| {
        let parts = if matches!(kind, "http" | "tcp") { QUEUE } else { all } / PART;
        for part in 1..=parts {
            server.post::<GatewayStatus>(&format!("/gateways/{kind}/start"), json!({"events": PART})).await;
            assert_eq!(server.gateway_in(kind, GatewayState::Stopped).await.processed, part * PART);
        }
        assert_eq!(server.numbers_in(kind), [(parts * PART) as i64; 2]);
        parts
    };
    let parts: u64 = join_all(KINDS.map(eat)).await.iter().sum();
    println!("  the same backlog in parts: {parts} starts, each of which stopped itself after exactly {PART} events");
    server.finish().await;
}

/// Sends one request again and again on each connection, and returns the answers per second. A client that parses
/// nothing leaves the cores to the server.
async fn hammer(address: &str, request: &str, expected: &'static str, answered: &Arc<AtomicU64>) -> f64 {
    let (began, before) = (Instant::now(), answered.load(Relaxed));
    let connection = |_| {
        let (address, request, answered) = (address.to_owned(), request.to_owned(), answered.clone());
        tokio::spawn(async move {
            let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), [0; 2_048]);
            stream.set_nodelay(true).unwrap();
            while began.elapsed() < ROUND {
                stream.write_all(request.as_bytes()).await.unwrap();
                let length = stream.read(&mut reply).await.unwrap();
                assert!(reply.starts_with(expected.as_bytes()), "{}", String::from_utf8_lossy(&reply[..length]));
                answered.fetch_add(1, Relaxed);
            }
        })
    };
    join_all((0..CONNECTIONS).map(connection)).await.into_iter().for_each(Result::unwrap);
    (answered.load(Relaxed) - before) as f64 / began.elapsed().as_secs_f64()
}

pub async fn intake() {
    println!(
        "\nSingle events over HTTP from {CONNECTIONS} connections, on their way to a table; {ROUNDS} rounds of {ROUND:?}"
    );
    let mut server = Server::start().await;
    let gateways = json!({"g": {"kind": "http", "pipeline": "p"}});
    server
        .apply(json!({"settings": {"gateway_queue_limit": 1_000_000}, "pipelines": {"p": {}}, "gateways": gateways}))
        .await;
    let IssuedToken { token } = server.post("/gateways/g/token", Value::Null).await;
    let (address, body) = (server.url.replace("http://", ""), r#"{"n": 1, "sensor": "line-4/oven", "celsius": 212.5}"#);
    let event = format!(
        "POST /api/v1/gateways/g/events HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {token}\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let (mut health, mut stored, accepted) = (Vec::new(), Vec::new(), Arc::default());
    for _ in 0..ROUNDS {
        server.drained("g", AtomicU64::load(&accepted, Relaxed), 0).await;
        health
            .push(hammer(&address, "GET /healthz HTTP/1.1\r\nHost: h\r\n\r\n", "HTTP/1.1 200", &Arc::default()).await);
        stored.push(hammer(&address, &event, "HTTP/1.1 202", &accepted).await);
    }
    server.restart().await;
    server.drained("g", accepted.load(Relaxed), 0).await;
    assert_eq!(server.numbers_in("p")[0] as u64, accepted.load(Relaxed));
    let share = median(stored.iter().zip(&health).map(|(stored, health)| stored / health).collect());
    println!(
        "  {:.0} events/s against {:.0} for /healthz: {:.0}%, and none lost to a SIGKILL; target 25%: {}",
        median(stored),
        median(health),
        share * 100.0,
        verdict(share >= 0.25)
    );
    server.finish().await;
}
