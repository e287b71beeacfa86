//! The checks that every connector passes.

use heddle_conformance::{Broker, BrokerKind, JSON_LINES, Rig, SECRET};
use serde_json::json;

#[tokio::test]
async fn it_listens_exactly_and_stops() {
    let broker = Broker::start(BrokerKind::Nats, None).await;
    let rig = Rig::new(&*heddle_nats::connector(), broker.source());
    rig.listens_exactly(broker.origin(), false, async |_| broker.publish(JSON_LINES.map(str::to_owned)).await).await;
}

#[tokio::test]
async fn no_error_shows_its_password() {
    let broker = Broker::start(BrokerKind::Nats, Some("another")).await;
    let (url, authority) =
        (format!("nats://ann:{SECRET}@127.0.0.1:{}", broker.port), std::env::var("HEDDLE_TEST_CA").unwrap());
    let rig = Rig::new(&*heddle_nats::connector(), json!({"kind": "nats", "url": url, "ca_file": authority}));
    assert!(rig.hides_its_secret().await.message.to_lowercase().contains("author"));
}
