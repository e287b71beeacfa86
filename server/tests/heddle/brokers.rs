//! Subscriptions that are edited, brokers that forget, and jobs that are cut short while they listen.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::SeqCst;

use async_nats::jetstream::stream::RetentionPolicy;
use heddle_model::GatewayState::{Running, Stopped};
use serde_json::{Value, json};

use crate::collectors::has_each_once;
use crate::listeners::{job_logs, messages, stop_job, subscribed};
use crate::outages::{Flaky, numbers};
use crate::support::{Broker, BrokerKind, Collector, FarEnd, Server, events, sqlite_value, until};

async fn listen_to(server: &Server, broker: &Broker, from: Value) {
    server.tell("g", "stop").await;
    server.gateway_in("g", Stopped).await;
    server.put("/gateways/g", json!({"kind": broker.name(), "pipeline": "p", "from": from})).await;
}

async fn job_of(broker: &Broker, pipeline: Value, api: &str) -> Server {
    let sources = json!({"broker": broker.source(), "api": {"kind": "http", "url": api}});
    let (server, mut tables) = (Server::start().await, json!({"sources": sources, "jobs": {"j": {"pipeline": "p"}}}));
    tables["pipelines"]["p"] = pipeline;
    server.apply(tables).await;
    server
}

fn all_numbers(server: &Server) -> String {
    sqlite_value(&server.path("data/warehouse.db"), "select group_concat(n) from (select n from p order by n)")
}

#[tokio::test(flavor = "multi_thread")]
async fn an_old_mqtt_topic_no_longer_arrives() {
    let broker = Broker::start(BrokerKind::Mqtt, None).await;
    let server = subscribed(&broker, 100, |_| {}).await;
    broker.publish(messages(1..=1)).await;
    server.drained("g", 1, 0).await;
    listen_to(&server, &broker, json!({"source": "broker", "topic": "two"})).await;
    broker.publish(messages(2..=2)).await;
    assert_eq!(server.tell("g", "start").await.state, Running);
    broker.publish(messages(3..=3)).await;
    broker.publish_to("two", messages(4..=4)).await;
    server.gateway("g", |status| status.processed >= 2 && status.queued + status.active == 0).await;
    assert_eq!((all_numbers(&server).as_str(), server.gateway("g", |_| true).await.error), ("1,4", None));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_mqtt_session_is_reported_by_a_gateway_and_by_a_job() {
    let mut broker = Broker::start(BrokerKind::Mqtt, None).await;
    let add_job = |tables: &mut Value| {
        tables["pipelines"]["q"] = json!({"from": broker.origin()});
        tables["jobs"]["j"] = json!({"pipeline": "q"});
    };
    let server = subscribed(&broker, 100, add_job).await;
    let _edge = Collector::start(&server, "edge").await;
    let run = server.order("j", "start").await.instances[0].run;
    job_logs(&server, "subscribed").await;
    broker.publish(messages(1..=1)).await;
    server.drained("g", 1, 0).await;
    until("the job's row", async || (server.run(run).await.rows_written == 1).then_some(())).await;
    stop_job(&server).await;

    broker.restart_empty().await;
    let tells = |why: &Option<String>| why.as_ref().is_some_and(|why| why.contains("lost the session"));
    assert_eq!(server.gateway("g", |status| tells(&status.error)).await.state, Running);
    server.order("j", "start").await;
    assert!(tells(&server.job("j", "active red on edge").await.warning) && server.log().contains("lost the session"));
    broker.publish(messages(2..=2)).await;
    server.drained("g", 2, 0).await;
    assert_eq!(server.tell("g", "start").await.error, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nats_consumer_follows_its_subject_from_where_it_was() {
    let broker = Broker::start(BrokerKind::Nats, None).await;
    let server = subscribed(&broker, 100, |_| {}).await;
    broker.publish(messages(1..=1)).await;
    server.drained("g", 1, 0).await;
    listen_to(&server, &broker, json!({"source": "broker", "stream": "S"})).await;
    server.tell("g", "start").await;
    broker.publish_to("e.two.deep", messages(2..=2)).await;
    broker.publish(messages(3..=3)).await;
    until("the last message", async || all_numbers(&server).ends_with('3').then_some(())).await;
    assert_eq!(all_numbers(&server), "1,2,3");

    listen_to(&server, &broker, json!({"source": "broker", "stream": "S", "subject": "e.two.>"})).await;
    server.tell("g", "start").await;
    broker.publish(messages(4..=4)).await;
    broker.publish_to("e.two.deep", messages(5..=5)).await;
    server.drained("g", 4, 0).await;
    assert_eq!(all_numbers(&server), "1,2,3,5");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn acknowledgements_for_an_old_work_queue_delete_nothing_from_a_new_one() {
    let broker = Broker::start(BrokerKind::Nats, None).await;
    broker.make_stream(RetentionPolicy::WorkQueue).await;
    let mut server = subscribed(&broker, 100, |tables| tables["gateways"]["g"]["from"]["consumer"] = json!("c")).await;
    for (first, is_as_first_released) in [(0, false), (10, true)] {
        broker.publish(messages(first + 1..=first + 5)).await;
        server.drained("g", first + 5, 0).await;
        server.tell("g", "stop").await;
        server.gateway_in("g", Stopped).await;
        if is_as_first_released {
            server.kill();
            let store = rusqlite::Connection::open(server.path("data/heddle.db")).unwrap();
            store.execute_batch("update listeners set state = state ->> 'acks'").unwrap();
            server.restart().await;
        }
        // Another reader has taken the new messages, and has gone without acknowledging them.
        let stream = broker.make_stream(RetentionPolicy::WorkQueue).await;
        broker.publish(messages(first + 6..=first + 10)).await;
        let config = async_nats::jetstream::consumer::pull::Config {
            durable_name: Some("c".to_owned()),
            filter_subject: "e.*".to_owned(),
            ack_wait: std::time::Duration::from_secs(3),
            ..Default::default()
        };
        let taken = stream.create_consumer(config).await.unwrap().fetch().max_messages(5).messages().await.unwrap();
        assert_eq!(futures_util::StreamExt::count(taken).await, 5);

        server.tell("g", "start").await;
        server.drained("g", first + 10, 0).await;
        let error = server.gateway("g", |_| true).await.error;
        assert!(is_as_first_released || error.is_some_and(|error| error.contains("made anew")));
    }
    assert_eq!(server.numbers_in("p"), [20, 20]);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nats_message_that_a_slow_api_holds_goes_to_no_second_reader() {
    let (broker, api) = (Broker::start(BrokerKind::Nats, None).await, FarEnd::start().await);
    let pipeline = json!({"from": broker.origin(), "to": {"source": "api", "path": "/{{ n }}"}});
    let server = job_of(&broker, pipeline, &api.url).await;
    server.put("/jobs/j", json!({"pipeline": "p", "instances": 2})).await;
    let _readers = [Collector::start(&server, "a").await, Collector::start(&server, "b").await];
    server.order("j", "start").await;
    server.job("j", "active green on a b").await;
    broker.publish(messages(1..=1)).await;
    api.holding(1).await;
    // The API takes longer than the 5 s after which the broker gives a message out again.
    until("7 s", async || (api.arrival_times()[0].elapsed().as_secs() >= 7).then_some(())).await;
    api.open();
    broker.publish(messages(2..=2)).await;
    until("the next message", async || api.arrivals().contains(&"/2".to_owned()).then_some(())).await;
    assert_eq!(api.arrivals(), ["/1", "/2"]);
}

/// The collector is killed when each event has been through a `write` step, and the destination is down.
async fn a_micro_batch_that_is_cut_short_repeats_its_keys(kind: BrokerKind) {
    let (broker, api, audit) = (Broker::start(kind, None).await, Flaky::start(503).await, Flaky::start(0).await);
    let server = job_of(&broker, json!({"from": broker.origin()}), &api.inbox.url).await;
    server.put("/sources/audit", json!({"kind": "http", "url": audit.inbox.url})).await;
    let (steps, to) = (json!([{"write": {"source": "audit"}}]), json!({"source": "api"}));
    server.put("/pipelines/p", json!({"from": broker.origin(), "steps": steps, "to": to})).await;
    let mut edge = Collector::start(&server, "edge").await;
    job_logs(&server, "subscribed").await;
    broker.publish([events(1..=3).to_string()]).await;
    api.refuses_more(1).await;
    edge.kill();
    api.status.store(0, SeqCst);
    edge.restart();
    // An equal event is a new one, once the copies have come.
    broker.publish(messages(3..=4)).await;
    until("the last event", async || numbers(&api.inbox).contains(&4).then_some(())).await;
    let keys = BTreeSet::from_iter(audit.inbox.accepted().into_iter().map(|delivery| delivery.key));
    assert_eq!((numbers(&api.inbox), audit.inbox.count(), keys.len()), (vec![1, 2, 3, 3, 4], 6, 5));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_mqtt_micro_batch_that_is_cut_short_repeats_its_keys() {
    a_micro_batch_that_is_cut_short_repeats_its_keys(BrokerKind::Mqtt).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_nats_micro_batch_that_is_cut_short_repeats_its_keys() {
    a_micro_batch_that_is_cut_short_repeats_its_keys(BrokerKind::Nats).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_post_that_got_no_answer_and_comes_again_is_written_once() {
    let (server, api, port) = (Server::start().await, FarEnd::start().await, crate::support::free_port());
    let from = json!({"listen": format!("http://127.0.0.1:{port}"), "token": "${WHO}"});
    let pipeline = json!({"from": from, "steps": [{"write": {"source": "api", "path": "/{{ n }}"}}]});
    let sources = json!({"api": {"kind": "http", "url": api.url}});
    server.apply(json!({"sources": sources, "pipelines": {"p": pipeline}, "jobs": {"j": {"pipeline": "p"}}})).await;
    let _edge = Collector::start(&server, "edge").await;
    let post = async |body: Value| {
        let request = server.http.post(format!("http://127.0.0.1:{port}")).bearer_auth("edge");
        request.json(&body).send().await.unwrap().status().as_u16()
    };
    job_logs(&server, "listening on").await;
    let cut_short = async {
        api.holding(1).await;
        stop_job(&server).await;
    };
    assert_eq!(tokio::join!(post(events(1..=2)), cut_short).0, 503);
    api.open();
    job_logs(&server, "listening on").await;
    has_each_once(&server, 2).await;
    assert_eq!(post(events(1..=3)).await, 202);
    has_each_once(&server, 3).await;
}
