//! Measures the release binary. Run it with `scripts/bench`, or `scripts/bench NAME` for one benchmark.

mod advice;
mod auto;
mod copy;
mod databases;
mod dispatch;
mod fleet;
mod gateways;
mod growth;
mod health;
mod memory;
mod nomad;
mod parquet;
mod prediction;
mod routes;
mod row_threads;
mod soak;
#[path = "../../tests/heddle/support/mod.rs"]
mod support;
mod topology;
mod window;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

/// The machine is noisy, so times are the medians of so many.
const ROUNDS: usize = 5;
/// They have scripts of their own.
const ONLY_BY_NAME: [&str; 2] = ["soak", "nomad"];

#[tokio::main]
async fn main() {
    let benchmarks: [(&str, LocalBoxFuture<'_, ()>); _] = [
        ("dispatch", async { dispatch::rate() }.boxed_local()),
        ("window", window::measure().boxed_local()),
        ("scale", async { dispatch::scale() }.boxed_local()),
        ("idle", dispatch::idle().boxed_local()),
        ("copy", copy::speed().boxed_local()),
        ("routes", routes::speed().boxed_local()),
        ("routes-memory", routes::memory().boxed_local()),
        ("whole-database", routes::whole_database().boxed_local()),
        ("checks", copy::checks().boxed_local()),
        ("copy-memory", copy::memory().boxed_local()),
        ("parquet", parquet::measure().boxed_local()),
        ("tables", databases::tables().boxed_local()),
        ("deletes", databases::deletes().boxed_local()),
        ("parts", databases::parts().boxed_local()),
        ("growth", growth::measure().boxed_local()),
        ("memory", memory::measure().boxed_local()),
        ("row-threads", row_threads::measure().boxed_local()),
        ("each", row_threads::children().boxed_local()),
        ("fleet", fleet::measure().boxed_local()),
        ("backlog", gateways::backlog().boxed_local()),
        ("intake", gateways::intake().boxed_local()),
        ("topology", topology::measure().boxed_local()),
        ("prediction", prediction::untried_limits().boxed_local()),
        ("advice", advice::measure().boxed_local()),
        ("health", health::measure().boxed_local()),
        ("order", prediction::order().boxed_local()),
        ("auto", auto::row_threads().boxed_local()),
        ("auto-pool", auto::pool().boxed_local()),
        ("soak", soak::trial().boxed_local()),
        ("nomad", nomad::trial().boxed_local()),
    ];
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    for (name, benchmark) in benchmarks {
        if chosen.is_empty() && !ONLY_BY_NAME.contains(&name) || chosen.iter().any(|chosen| chosen == name) {
            benchmark.await;
        }
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}
