//! Limits that hold through restarts, timeouts and cancels, and follow the clock and a source's health.

mod budgets;
mod connections;
mod health;
mod windows;

use heddle_model::{Reason, RunId, Waiting};
use serde_json::{Value, json};

use crate::support::{Server, until};

/// The trigger `t`, with so many elements that each read this from the source `s`.
fn reading(source: Value, elements: usize, mut from: Value) -> Value {
    from["source"] = json!("s");
    let mut tables = json!({"sources": {"s": source}, "triggers": {"t": {}}});
    (0..elements).for_each(|n| tables["pipelines"][format!("e{n:02}")] = json!({"trigger": "t", "from": from}));
    tables
}

/// The pipeline `p`, which sends the numbers up to `rows` to the source `s`.
fn sending(source: Value, rows: u32, threads: u32) -> Value {
    let query =
        format!("with recursive t(n) as (select 1 union all select n + 1 from t where n < {rows}) select n from t");
    let pipeline = json!({"threads": threads, "from": {"source": "warehouse", "query": query}, "to": {"source": "s", "path": "/{{ n }}"}});
    json!({"sources": {"s": source}, "pipelines": {"p": pipeline}})
}

/// Waits until an element of the run is queued or held back for this reason.
async fn waits_for(server: &Server, run: RunId, reason: Reason) -> Waiting {
    let probe = async || {
        let queued = server.run(run).await.waiting.into_iter().map(|queue| queue.waiting);
        let running = server.elements(run).await.into_iter().filter_map(|element| Some(*element.held_back?));
        queued.chain(running).find(|waiting| waiting.reason == reason)
    };
    until(&format!("a wait for {reason:?}"), probe).await
}

async fn cancel(server: &Server, run: RunId) {
    server.stop_run(run, "cancel").await;
    server.ended(run).await;
}
