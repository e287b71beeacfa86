//! The checks that every connector passes.

use heddle_conformance::{Broker, BrokerKind, JSON_LINES, Rig, SECRET};
use serde_json::json;

#[tokio::test]
async fn it_listens_exactly_and_stops() {
    let broker = Broker::start(BrokerKind::Mqtt, None).await;
    let rig = Rig::new(&*heddle_mqtt::connector(), broker.source());
    rig.listens_exactly(broker.origin(), false, async |_| broker.publish(JSON_LINES.map(str::to_owned)).await).await;
}

#[tokio::test]
async fn no_error_shows_its_password() {
    let broker = Broker::start(BrokerKind::Mqtt, Some("another")).await;
    let (url, authority) =
        (format!("mqtt://ann:{SECRET}@127.0.0.1:{}", broker.port), std::env::var("HEDDLE_TEST_CA").unwrap());
    let rig = Rig::new(&*heddle_mqtt::connector(), json!({"kind": "mqtt", "url": url, "ca_file": authority}));
    assert!(rig.hides_its_secret().await.message.to_lowercase().contains("author"));
}
