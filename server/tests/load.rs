//! A collector under real load. This is a binary of its own, so that no other test loads the machine meanwhile.

#[path = "heddle/support/mod.rs"]
mod support;

use std::sync::{Arc, Weak};

use heddle_model::CollectorStatus;
use serde_json::json;
use support::{Collector, Server, until};

/// Keeps every CPU busy until the returned value is dropped.
fn load() -> Arc<()> {
    let is_wanted = Arc::new(());
    for _ in 0..2 * std::thread::available_parallelism().unwrap().get() {
        let is_wanted: Weak<()> = Arc::downgrade(&is_wanted);
        std::thread::spawn(move || {
            while is_wanted.strong_count() > 0 {
                std::hint::spin_loop();
            }
        });
    }
    is_wanted
}

#[tokio::test(flavor = "multi_thread")]
async fn load_on_the_cpu_turns_a_started_job_red_until_it_ends() {
    let (server, load) = (Server::start().await, load());
    let _collector = Collector::start(&server, "a").await;
    // The machine may have more CPUs than this process is given.
    let reading = async || server.get::<CollectorStatus>("/collectors/a/status").await.cpu_load;
    let loaded = until("the load to show", async || reading().await.filter(|load| *load > 2.0)).await;
    let tables = json!({
        "collectors": {"a": {"max_cpu_load": (loaded * 0.8) as u8}},
        "pipelines": {"p": {"from": {"source": "system", "every": "10s"}}},
        "jobs": {"j": {"pipeline": "p"}},
    });
    server.apply(tables).await;

    server.order("j", "start").await;
    let queued = server.job("j", "active red").await;
    let warning = format!(
        "JOBRUNNER_72 - Insufficient Data Collector Edge resources to run job. All matching Edge Data Collectors \
         [{}/collectors/a] have reached their maximum CPU usage limits.",
        server.url
    );
    assert_eq!((queued.warning, queued.reasons.len()), (Some(warning), 1));
    drop(load);
    server.job("j", "active green on a").await;
}
