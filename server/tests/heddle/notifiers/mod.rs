//! What mail servers and chat services get from a notifier, and what becomes of a notice that they refuse.

mod chat;
mod mail;
mod smtp;

use heddle_model::NotifierStatus;
use serde_json::json;

use crate::support::{Server, until};

/// Runs a new pipeline, which fails with an error that quotes `words`.
async fn fail(server: &Server, pipeline: &str, words: &str) {
    let from = json!({"source": "warehouse", "query": format!("select * from \"{words}\"")});
    server.put(&format!("/pipelines/{pipeline}"), json!({"from": from})).await;
    server.ended(server.start_run(&format!("pipelines/{pipeline}")).await).await;
}

/// Waits until the notifier `n` has an empty queue, and an error with these words or none.
async fn settles(server: &Server, error: Option<&str>) {
    let is_so = |status: NotifierStatus| match (error, status.error) {
        (Some(words), Some(error)) => status.queued == 0 && error.contains(words),
        (None, None) => status.queued == 0 && status.delivered_at.is_some(),
        _ => false,
    };
    until(&format!("the error {error:?}"), async || is_so(server.get("/notifiers/n/status").await).then_some(())).await;
}
