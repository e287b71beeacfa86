//! Which collectors get in, what they are told, and that a refused one disturbs no other.

use heddle_model::IssuedToken;
use reqwest::Method;
use serde_json::{Value, json};

use crate::collectors::{has_each_once, lines, tailing};
use crate::support::{Collector, Proxy, RawCollector, Server, TOKEN};

#[tokio::test(flavor = "multi_thread")]
async fn bad_input_is_refused_clearly_while_another_collector_works() {
    let server = Server::start().await;
    let good = Collector::start(&server, "good").await;
    server.apply(tailing(json!({}))).await;
    let run = server.order("j", "start").await.instances[0].run;

    for (key, value) in [("max_cpu_load", json!(101)), ("max_memory", json!(0.5)), ("max_running_pipelines", json!(-1))]
    {
        let (status, refusal) = server.call(Method::PUT, "/collectors/good", json!({key: value})).await;
        assert_eq!((status.as_u16(), &refusal["errors"][0]["key"]), (422, &json!(format!("collectors.good.{key}"))));
    }

    let mut twin = Collector::prepare(&server.url, "good", &[]);
    twin.restart();
    assert!(twin.exit_code().await == Some(2) && twin.log().contains("is already connected"), "{}", twin.log());

    let mut newer = RawCollector::dial(&server, "newer", TOKEN).await.unwrap();
    newer.send(json!({"protocol": 2})).await;
    assert!(newer.next("refused").await["message"].as_str().unwrap().contains("protocol version 2"));

    for (message, cause) in [
        ("{".to_owned(), "malformed"),
        ("[".repeat(100_000), "malformed"),
        (json!({"type": "report", "stamp": 1, "cpu_load": 250}).to_string(), "from 0 to 100"),
        (" ".repeat(5 << 20), "longer than"),
    ] {
        let mut raw = RawCollector::greet(&server, "rude").await;
        raw.send(message).await;
        let refusal = raw.next("refused").await;
        assert!(refusal["message"].as_str().unwrap().contains(cause), "{refusal}");
    }

    let mut meddler = RawCollector::greet(&server, "meddler").await;
    meddler.report(0.0).await;
    let epoch = json!({"run": run, "index": 0, "attempt": 1});
    meddler.send(json!({"type": "call", "id": 1, "epoch": epoch, "call": "failed_rows", "after": 0})).await;
    assert_eq!(meddler.next("answer").await["answer"], "stale");

    good.append("app.log", &lines(1..=5));
    has_each_once(&server, 5).await;
    assert!(!good.log().contains("No connection") && server.runs().await.len() == 1, "{}", good.log());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_is_for_one_collector_until_it_is_revoked() {
    let server = Server::start().await;
    server.put("/collectors/a", json!({})).await;
    let IssuedToken { token } = server.post("/collectors/a/token", Value::Null).await;
    for path in ["/sources", "/collectors/a", "/status"] {
        assert_eq!(server.anonymous(Method::GET, path).bearer_auth(&token).send().await.unwrap().status(), 401);
    }
    assert!(RawCollector::dial(&server, "b", &token).await.unwrap_err().to_string().contains("401"));

    let mut collector = Collector::prepare(&server.url, "a", &[]);
    collector.token = token;
    let mut collector = collector.online(&server).await;
    server.call(Method::DELETE, "/collectors/a/token", Value::Null).await;
    for _ in 0..2 {
        assert!(collector.exit_code().await == Some(2) && collector.log().contains("revoked"), "{}", collector.log());
        collector.restart();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_gets_the_secrets_of_its_own_work_only() {
    let server = Server::start().await;
    let source = |key: &str| json!({"kind": "http", "url": "http://127.0.0.1:1", "headers": {"X-Key": key}});
    let tables = json!({
        "sources": {"own": source("for-it"), "other": source("not-for-it")},
        "pipelines": {"p": {"from": {"source": "own"}}},
        "jobs": {"j": {"pipeline": "p"}},
    });
    server.apply(tables).await;
    let mut raw = RawCollector::greet(&server, "a").await;
    raw.report(0.0).await;
    assert_eq!(server.get::<Value>("/collectors/a/status").await["memory"], Value::Null);
    server.order("j", "start").await;
    let definition = raw.next("definition").await.to_string();
    assert!(definition.contains("for-it") && !definition.contains("not-for-it"), "{definition}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_private_authority_is_trusted_only_when_it_is_named() {
    let server = Server::start().await;
    let proxy = Proxy::with_tls(&server).await;
    let trusting = |variable| Collector::prepare(&proxy.url, "a", &["--ca-file", &std::env::var(variable).unwrap()]);
    let mut wary = trusting("HEDDLE_TEST_OTHER_CA");
    wary.restart();
    wary.logged("invalid peer certificate").await;

    let collector = trusting("HEDDLE_TEST_CA").online(&server).await;
    server.apply(tailing(json!({}))).await;
    server.order("j", "start").await;
    collector.append("app.log", &lines(1..=5));
    has_each_once(&server, 5).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_path_outside_the_data_folder_needs_the_collectors_consent() {
    let server = Server::start().await;
    server.write("elsewhere/app.log", &lines(1..=5));
    let (mut tables, folder) = (tailing(json!({})), server.path("elsewhere").display().to_string());
    tables["sources"]["logs"]["path"] = json!(folder);
    server.apply(tables).await;
    let mut collector = Collector::start(&server, "a").await;
    server.order("j", "start").await;
    assert!(server.job("j", "inactive red on a").await.warning.unwrap().contains("--allow-path"));

    collector.arguments.extend(["--allow-path".to_owned(), folder]);
    collector.restart();
    server.order("j", "start").await;
    has_each_once(&server, 5).await;
}
