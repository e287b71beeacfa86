//! Folders, TCP and the brokers: for gateways, and as the origins of jobs.

use std::ops::RangeInclusive;

use heddle_model::GatewayState::{Failed, Running, Stopped};
use heddle_model::{FailedEvent, GatewayStatus, LogLine, Page};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::collectors::{has_each_once, lines};
use crate::support::{Broker, BrokerKind, Collector, FarEnd, Server, StoreKind, events, sqlite_value, until};

const PASSWORD: &str = "Zq9/p@ss%41+x";

macro_rules! on_both_brokers {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread")]
            async fn mqtt() {
                super::$test(super::BrokerKind::Mqtt).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn nats() {
                super::$test(super::BrokerKind::Nats).await;
            }
        }
    )+};
}

on_both_brokers!(
    stops_double_no_message_and_a_crash_loses_none,
    a_full_queue_leaves_messages_with_the_broker,
    an_outage_shows_and_mends_and_bad_messages_block_nothing,
    a_login_works_over_tls_and_its_password_shows_nowhere,
    a_job_on_a_collector_subscribes_too,
);

/// The gateway `g`, whose events go to the warehouse table `p` with the place that they came from.
fn gateway(kind: &str, from: Value, queue_limit: u32) -> Value {
    json!({
        "settings": {"gateway_queue_limit": queue_limit},
        "sources": {"inbox": {"kind": "folder", "path": "../inbox"}},
        "pipelines": {"p": {"steps": [{"set": {"place": "meta.file"}}]}},
        "gateways": {"g": {"kind": kind, "pipeline": "p", "from": from}},
    })
}

pub async fn subscribed(broker: &Broker, queue_limit: u32, edit: impl FnOnce(&mut Value)) -> Server {
    let (server, mut tables) = (Server::start().await, gateway(broker.name(), broker.origin(), queue_limit));
    tables["sources"]["broker"] = broker.source();
    edit(&mut tables);
    server.apply(tables).await;
    assert_eq!(server.gateway_in("g", Running).await.error, None);
    server
}

pub fn messages(numbers: RangeInclusive<u64>) -> Vec<String> {
    lines(numbers).lines().map(str::to_owned).collect()
}

fn value(server: &Server, query: &str) -> String {
    sqlite_value(&server.path("data/warehouse.db"), query)
}

async fn flaws(server: &Server) -> Vec<String> {
    let failed: Page<FailedEvent> = server.get("/gateways/g/failed").await;
    failed.items.into_iter().inspect(|event| assert!(!event.replayable)).map(|event| event.error).collect()
}

/// Waits until it has accepted some more.
async fn goes_on(server: &Server) {
    let before = server.gateway("g", |_| true).await.accepted;
    server.gateway("g", |status| status.accepted > before || status.accepted % 1_000 == 0 && status.accepted > 0).await;
}

async fn stops_double_no_message_and_a_crash_loses_none(kind: BrokerKind) {
    let broker = Broker::start(kind, None).await;
    let mut server = subscribed(&broker, 45, |_| {}).await;
    server.tell("g", "stop").await;
    server.gateway_in("g", Stopped).await;
    broker.publish(messages(1..=1_000)).await;
    for _ in 0..3 {
        server.tell("g", "start").await;
        goes_on(&server).await;
        server.tell("g", "stop").await;
        server.gateway_in("g", Stopped).await;
    }
    server.tell("g", "start").await;
    goes_on(&server).await;
    server.terminate();
    assert_eq!(server.exit_code().await, Some(0));
    server.restart().await;
    server.drained("g", 1_000, 0).await;
    assert_eq!((server.numbers_in("p"), value(&server, "select min(place) from p")), ([1_000; 2], "e.one".to_owned()));

    server.kill();
    broker.publish(messages(1_001..=2_000)).await;
    server.restart().await;
    server.gateway("g", |status| status.accepted > 1_100).await;
    server.restart().await;
    until("all messages", async || (server.numbers_in("p")[1] == 2_000).then_some(())).await;
    // Only MQTT has no way to tell a message that comes again.
    assert!(kind == BrokerKind::Mqtt || server.numbers_in("p")[0] == 2_000);
    server.finish().await;
}

async fn a_full_queue_leaves_messages_with_the_broker(kind: BrokerKind) {
    let (broker, api) = (Broker::start(kind, None).await, FarEnd::start().await);
    let edit = |tables: &mut Value| {
        tables["sources"]["api"] = api.source("e", json!({}));
        tables["pipelines"]["p"] = json!({"ordered": true, "to": {"source": "api", "path": "/{{ n }}"}});
    };
    let server = subscribed(&broker, 10, edit).await;
    broker.publish(messages(1..=100)).await;
    api.holding(1).await;
    server.gateway("g", |status| status.queued >= 10).await;
    server.tell("g", "stop").await;
    api.open();
    assert_eq!(server.gateway_in("g", Stopped).await.accepted, 11);
    server.tell("g", "start").await;
    server.drained("g", 100, 0).await;
    assert_eq!(api.arrivals(), Vec::from_iter((1..=100).map(|n| format!("/e/{n}"))));
    server.finish().await;
}

async fn an_outage_shows_and_mends_and_bad_messages_block_nothing(kind: BrokerKind) {
    let mut broker = Broker::start(kind, None).await;
    let server = subscribed(&broker, 100, |_| {}).await;
    broker.stop();
    let down = server.gateway("g", |status| status.error.is_some()).await;
    assert!(down.state == Running && down.error.unwrap().contains(&format!("127.0.0.1:{}", broker.port)));
    assert!(broker.restart().await);
    let large = format!(r#"{{"n": "{}"}}"#, "x".repeat(2 << 20));
    broker.publish(["{\"n\": ".to_owned(), large, "\0".to_owned(), events(1..=2).to_string(), "21.5".to_owned()]).await;
    server.drained("g", 3, 3).await;
    assert_eq!(server.gateway("g", |_| true).await.error, None);
    let flaws = flaws(&server).await;
    assert!(flaws[0].contains("not JSON") && flaws[1].contains("limit of 1 MiB"), "{flaws:?}");
    assert_eq!(value(&server, "select group_concat(coalesce(n, value)) from (select * from p order by n)"), "21.5,1,2");
    server.finish().await;
}

async fn a_login_works_over_tls_and_its_password_shows_nowhere(kind: BrokerKind) {
    let (broker, server) = (Broker::start(kind, Some(PASSWORD)).await, Server::start().await);
    let scheme = if kind == BrokerKind::Mqtt { "mqtts" } else { "tls" };
    let source = |password: &str, authority: &str| {
        let url = format!("{scheme}://ann:{password}@127.0.0.1:{}", broker.port);
        json!({"kind": broker.name(), "url": url, "ca_file": std::env::var(authority).unwrap()})
    };
    let test = async |source: Value| {
        server.put("/sources/broker", source).await;
        server.call(Method::POST, "/sources/broker/test", Value::Null).await.1.to_string()
    };
    let answer = test(source(PASSWORD, "HEDDLE_TEST_CA")).await;
    assert!(answer.contains("answered"), "{answer}");
    let answer = test(source(PASSWORD, "HEDDLE_TEST_OTHER_CA")).await;
    assert!(answer.contains("certificate"), "{answer}");

    let mut tables = gateway(broker.name(), broker.origin(), 100);
    tables["sources"]["broker"] = source(&format!("{PASSWORD}2"), "HEDDLE_TEST_CA");
    server.apply(tables).await;
    let error = server.gateway("g", |status| status.error.is_some()).await.error.unwrap();
    assert!(error.to_lowercase().contains("authoriz"), "{error}");
    assert!(![error, server.log(), server.get::<Value>("/config").await.to_string()].concat().contains("Zq9"));
    server.finish().await;
}

/// Starts the job `j`, and returns the line of its log that has some words.
pub async fn job_logs(server: &Server, words: &str) -> String {
    server.order("j", "start").await;
    let run = server.job("j", "active green on edge").await.instances[0].run;
    let probe = async || {
        let log: Page<LogLine> = server.get(&format!("/runs/{run}/logs")).await;
        log.items.into_iter().map(|line| line.message).find(|message| message.contains(words))
    };
    until(words, probe).await
}

pub async fn stop_job(server: &Server) {
    server.order("j", "stop").await;
    server.job("j", "inactive green").await;
}

async fn a_job_on_a_collector_subscribes_too(kind: BrokerKind) {
    let (broker, server) = (Broker::start(kind, None).await, Server::start().await);
    let pipelines = json!({"p": {"from": broker.origin()}});
    server
        .apply(
            json!({"sources": {"broker": broker.source()}, "pipelines": pipelines, "jobs": {"j": {"pipeline": "p"}}}),
        )
        .await;
    let _edge = Collector::start(&server, "edge").await;
    job_logs(&server, "subscribed").await;
    broker.publish(messages(1..=60)).await;
    has_each_once(&server, 60).await;
    stop_job(&server).await;
    broker.publish(messages(61..=120)).await;
    server.order("j", "start").await;
    has_each_once(&server, 120).await;
    stop_job(&server).await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_on_a_collector_takes_tcp_lines() {
    let server = Server::start().await;
    server
        .apply(json!({"pipelines": {"p": {"from": {"listen": "127.0.0.1:0"}}}, "jobs": {"j": {"pipeline": "p"}}}))
        .await;
    let _edge = Collector::start(&server, "edge").await;
    let address = job_logs(&server, "listening on ").await.rsplit(' ').next().unwrap().to_owned();
    let sent = format!("{}no JSON\n{}", lines(1..=5), lines(6..=3_000));
    TcpStream::connect(&address).await.unwrap().write_all(sent.as_bytes()).await.unwrap();
    has_each_once(&server, 3_000).await;
    stop_job(&server).await;
    assert_eq!(server.runs().await[0].rows_failed, 1);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pipeline_takes_events_by_http_on_a_port_of_its_own() {
    let mut server = Server::prepare(StoreKind::Sqlite, &[]).await;
    server.environment.push(("DOOR_TOKEN", "for-senders".to_owned()));
    let server = server.started().await;
    server.put("/pipelines/p", json!({"from": {"listen": "http://127.0.0.1:0", "token": "${DOOR_TOKEN}"}})).await;
    let run = server.start_run("pipelines/p").await;
    let probe = async || {
        let log: Page<LogLine> = server.get(&format!("/runs/{run}/logs")).await;
        log.items.iter().find_map(|line| Some(format!("http://{}", line.message.strip_prefix("listening on ")?)))
    };
    let url = until("its address", probe).await;
    let post = async |token: &str, body: Value| {
        server.http.post(&url).bearer_auth(token).json(&body).send().await.unwrap().status()
    };
    assert_eq!([post("other", events(1..=3)).await, post("for-senders", json!([1])).await], [401, 400]);
    assert_eq!(post("for-senders", events(1..=3)).await, 202);
    assert_eq!(server.numbers_in("p"), [3, 3]);
    server.stop_run(run, "cancel").await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn each_row_of_a_folders_files_is_one_event_through_stops_and_crashes() {
    let mut server = Server::start().await;
    let csv = |numbers: RangeInclusive<u64>| numbers.fold("n;zip\n".to_owned(), |csv, n| format!("{csv}{n};00501\n"));
    server.apply(gateway("directory", json!({"source": "inbox", "directory": "*.csv", "settle": "100ms"}), 70)).await;
    assert!(server.gateway_in("g", Failed).await.error.unwrap().contains("inbox"));
    server.write("inbox/large.csv", &(csv(1..=2_000) + "too;many;values\n"));
    server.tell("g", "start").await;
    for accepted in [100, 600] {
        server.gateway("g", |status| status.accepted > accepted).await;
        server.restart().await;
    }
    server.drained("g", 2_000, 1).await;

    server.tell("g", "stop").await;
    server.gateway_in("g", Stopped).await;
    server.write("inbox/while-stopped.csv", &csv(2_001..=2_005));
    let mut copying = std::fs::File::create(server.path("inbox/copying.csv")).unwrap();
    std::io::Write::write_all(&mut copying, b"n;zip\n20").unwrap();
    server.tell("g", "start").await;
    server.drained("g", 2_005, 1).await;
    std::io::Write::write_all(&mut copying, b"06;00501\n").unwrap();
    drop(copying);
    server.drained("g", 2_006, 1).await;
    assert_eq!(
        (server.numbers_in("p"), value(&server, "select zip || place from p where n = 2006")),
        ([2_006; 2], "00501copying.csv".to_owned())
    );
    assert!(flaws(&server).await[0].contains("large.csv"));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn tcp_lines_arrive_whole_beside_silent_clients_and_bad_lines() {
    let (server, mut tables) = (Server::start().await, gateway("tcp", json!({"listen": "127.0.0.1:0"}), 200));
    tables["settings"]["gateway_threads"] = json!(1);
    server.apply(tables.clone()).await;
    let address = server.gateway_in("g", Running).await.address.unwrap();
    let mut silent = Vec::new();
    for _ in 0..100 {
        silent.push(TcpStream::connect(&address).await.unwrap());
    }
    silent[0].write_all(b"{\"n\": 30").await.unwrap();
    let long = format!("{{\"n\": 1, \"text\": \"{}\"}}\r\n", "x".repeat(100_000));
    let sent =
        [long.as_bytes(), b"\n{\n\xff\n", &vec![b'x'; 3 << 20], b"\n", lines(2..=2_999).trim_end().as_bytes()].concat();
    TcpStream::connect(&address).await.unwrap().write_all(&sent).await.unwrap();
    server.drained("g", 2_999, 3).await;
    silent[0].write_all(b"00}\n").await.unwrap();
    server.drained("g", 3_000, 3).await;
    let flaws = flaws(&server).await;
    assert!(flaws[0].contains("not JSON") && flaws[1].contains("UTF-8") && flaws[2].contains("1 MiB"), "{flaws:?}");
    assert_eq!(server.numbers_in("p"), [3_000; 2]);

    tables["gateways"]["twin"] = json!({"kind": "tcp", "pipeline": "p", "from": {"listen": address}});
    tables["gateways"]["g"]["from"]["format"] = json!("lines");
    server.put("/gateways/twin", tables["gateways"]["twin"].clone()).await;
    assert!(server.gateway_in("twin", Failed).await.error.unwrap().contains("cannot listen on"));
    server.put("/gateways/g", tables["gateways"]["g"].clone()).await;
    let has_moved = |status: &GatewayStatus| status.state == Running && status.address.as_ref() != Some(&address);
    let mut plain = TcpStream::connect(server.gateway("g", has_moved).await.address.unwrap()).await.unwrap();
    plain.write_all(b"plain \"text\"\r\n").await.unwrap();
    server.drained("g", 3_001, 3).await;
    assert_eq!(value(&server, "select max(line) from p"), "plain \"text\"");
    server.finish().await;
}
