//! What a thousand collectors cost their server, and what an idle one costs its machine.

use std::time::{Duration, Instant};

use heddle_model::Frame;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::support::{Collector, RawCollector, Server};
use crate::verdict;

const COLLECTORS: u32 = 1_000;
const PERIOD: Duration = Duration::from_secs(30);

pub async fn measure() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let server = Server::start().await;
    let tables = json!({"pipelines": {"p": {"from": {"source": "system", "every": "10s"}}}, "jobs": {"j": {"pipeline": "p", "labels": ["none"]}}});
    server.apply(tables).await;
    // A queued job has the engine look at every collector again and again.
    server.order("j", "start").await;
    let real = Collector::start(&server, "real").await;

    let (mut fleet, began) = (tokio::task::JoinSet::new(), tokio::time::Instant::now());
    for number in 1..COLLECTORS {
        let mut raw = RawCollector::greet(&server, &format!("c{number}")).await;
        let mut seconds =
            tokio::time::interval_at(began + Duration::from_secs(1) * number / COLLECTORS, Duration::from_secs(1));
        seconds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        fleet.spawn(async move {
            loop {
                seconds.tick().await;
                raw.report(fastrand::f64() * 100.0).await;
            }
        });
    }
    let (joined_in, started, before) = (began.elapsed(), Instant::now(), [server.usage(), real.usage()]);
    tokio::time::sleep(PERIOD).await;
    let (seconds, after) = (started.elapsed().as_secs_f64(), [server.usage(), real.usage()]);
    let status: Frame = server.get("/status").await;
    let is_fresh = |heard_at| (status.now - heard_at).seconds() < 2.0;
    let reporting = status.collectors.values().filter(|one| one.heard_at.is_some_and(is_fresh)).count();
    assert_eq!(reporting, COLLECTORS as usize);

    println!("\n{COLLECTORS} collectors that report each second, over {PERIOD:?}; they registered in {joined_in:.1?}");
    for (index, (label, most_percent, most_megabytes)) in
        [("server", 50.0, 200.0), ("idle collector", 1.0, 25.0)].into_iter().enumerate()
    {
        let percent = (after[index].cpu_seconds - before[index].cpu_seconds) / seconds * 100.0;
        let megabytes = after[index].peak_megabytes;
        println!(
            "  {label:15} {percent:.1}% of a core, {megabytes:.0} MB at most; targets {most_percent}% and {most_megabytes} MB: {}",
            verdict(percent < most_percent && megabytes < most_megabytes)
        );
    }
}
