//! The checks that every connector passes.

use heddle_conformance::{JSON_LINES, Rig, SECRET};
use serde_json::json;

#[tokio::test]
async fn it_listens_exactly_and_answers_only_once_the_events_are_stored() {
    heddle_connector::install_tls();
    let send = async |address: Option<String>| {
        let request =
            reqwest::Client::builder().no_proxy().build().unwrap().post(format!("http://{}", address.unwrap()));
        let reply = request.bearer_auth(SECRET).body(format!("[{}]", JSON_LINES.join(","))).send().await.unwrap();
        assert_eq!(reply.status(), 202);
    };
    let from = json!({"listen": "http://127.0.0.1:0", "token": SECRET});
    Rig::built_in(heddle_webhook::connection()).listens_exactly(from, true, send).await;
}
