//! Measures the release binary. Run it with `scripts/bench`, or `scripts/bench NAME` for one benchmark.

mod fleet;
mod gateways;
mod growth;
mod memory;
mod row_threads;
#[path = "../../tests/heddle/support/mod.rs"]
mod support;
mod topology;
mod window;

#[tokio::main]
async fn main() {
    let chosen: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let wanted = |name: &str| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name);
    if wanted("window") {
        window::measure().await;
    }
    if wanted("row-threads") {
        row_threads::measure().await;
    }
    if wanted("growth") {
        growth::measure().await;
    }
    if wanted("memory") {
        memory::measure().await;
    }
    if wanted("backlog") {
        gateways::backlog().await;
    }
    if wanted("intake") {
        gateways::intake().await;
    }
    if wanted("fleet") {
        fleet::measure().await;
    }
    if wanted("topology") {
        topology::measure().await;
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "MISSED" }
}
