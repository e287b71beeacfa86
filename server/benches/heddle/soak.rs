//! Ten minutes of triggers, a job, a gateway, bulks and live clients, on two servers that share a PostgreSQL.
//! The first half has random kills. The second spares the active server, so that its memory can be followed.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use heddle_model::{Frame, Run, RunStatus};
use rustix::process::Signal;
use serde_json::json;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use crate::median;
use crate::support::{Collector, Model, Postgres, Server, Service, TOKEN, Traffic, until};

const HALF: Duration = Duration::from_secs(300);
const CLIENTS: usize = 50;
const MAX_THREADS: usize = 4;

struct Soak {
    active: Server,
    standby: Server,
    collector: Collector,
    traffic: Traffic,
    /// The active server's, for the live clients.
    url: watch::Sender<String>,
    random: fastrand::Rng,
    lines: i64,
    takeovers: Vec<f64>,
    collector_kills: usize,
}

async fn follow(mut url: watch::Receiver<String>, reads: bool) {
    loop {
        let mut request =
            format!("{}/api/v1/live", url.borrow_and_update().replace("http", "ws")).into_client_request().unwrap();
        request.headers_mut().insert("authorization", format!("Bearer {TOKEN}").parse().unwrap());
        let mut socket = tokio_tungstenite::connect_async(request).await.ok();
        let read = async {
            while let Some((socket, _)) = socket.as_mut().filter(|_| reads)
                && socket.next().await.is_some()
            {}
            std::future::pending().await
        };
        tokio::select! { _ = url.changed() => {}, () = read => {} }
    }
}

/// So that the collector knows where to find it after a restart.
fn keep_port(server: &mut Server) {
    let listen = server.arguments.iter().position(|word| word == "--listen").unwrap() + 1;
    server.arguments[listen] = format!("127.0.0.1:{}", crate::support::free_port());
}

impl Soak {
    async fn start(store: &Postgres, warehouse: &Postgres, api: &Service) -> Self {
        let (mut active, mut standby) = (Server::sharing(&store.url).await, Server::sharing(&store.url).await);
        [&mut active, &mut standby].into_iter().for_each(keep_port);
        active.restart().await;
        standby.launch(standby.command());
        standby.until_standby().await;

        let mut tables = Traffic::tables(warehouse);
        tables["sources"]["api"] =
            json!({"kind": "http", "url": api.url, "threads_per_trigger": 3, "max_threads": MAX_THREADS});
        tables["sources"]["logs"] = json!({"kind": "folder", "path": "."});
        for (trigger, number) in
            ["one", "two"].into_iter().flat_map(|trigger| (0..10).map(move |number| (trigger, number)))
        {
            tables["triggers"][trigger] = json!({"every": "2s"});
            tables["pipelines"][format!("{trigger}_{number}")] =
                json!({"trigger": trigger, "from": {"source": "api", "path": "/"}});
        }
        tables["pipelines"]["lines"] = json!({"from": {"source": "logs", "tail": "app.log", "format": "jsonl"}});
        tables["jobs"]["ship"] = json!({"pipeline": "lines"});
        active.apply(tables).await;
        let collector =
            Collector::prepare(&format!("{},{}", active.url, standby.url), "edge", &[]).online(&active).await;
        collector.append("app.log", "");
        active.order("ship", "start").await;
        let (traffic, url) = (Traffic::to(&active), watch::Sender::new(active.url.clone()));
        let random = fastrand::Rng::with_seed(9);
        Self { active, standby, collector, traffic, url, random, lines: 0, takeovers: Vec::new(), collector_kills: 0 }
    }

    /// Lets some seconds pass, in which the collector's log grows.
    async fn work(&mut self) {
        for _ in 0..self.random.u32(50..150) {
            self.collector
                .append("app.log", &String::from_iter((1..=10).map(|n| format!("{{\"n\": {}}}\n", self.lines + n))));
            self.lines += 10;
            sleep(Duration::from_millis(100)).await;
        }
    }

    fn kill_collector(&mut self) {
        self.collector.restart();
        self.collector_kills += 1;
    }

    /// A takeover lasts until the other server has acknowledged events and bulks.
    async fn strike(&mut self, blow: Signal) {
        let struck = Instant::now();
        self.active.signal(blow);
        std::mem::swap(&mut self.active, &mut self.standby);
        self.active.until_active().await;
        self.traffic.turn_to(&self.active);
        self.url.send_replace(self.active.url.clone());
        self.traffic.flows().await;
        self.takeovers.push(struck.elapsed().as_secs_f64());
        if blow == Signal::STOP {
            self.standby.signal(Signal::CONT)
        } else {
            self.standby.launch(self.standby.command())
        }
        self.standby.until_standby().await;
    }
}

/// Returns how many runs the triggers had.
async fn check_runs(server: &Server) -> usize {
    for trigger in ["one", "two"] {
        server.put(&format!("/triggers/{trigger}"), json!({})).await;
    }
    server.order("ship", "stop").await;
    let is_quiet = async || server.get::<Frame>("/status").await.runs.iter().all(|run| run.status.has_ended());
    until("the last runs", async || is_quiet().await.then_some(())).await;
    let runs = Vec::from_iter(server.all::<Run>("/runs").await.into_iter().filter(|run| run.trigger.is_some()));
    assert_eq!(Vec::from_iter(runs.iter().filter(|run| run.status != RunStatus::Succeeded)), [&runs[0]; 0]);
    let firings = std::collections::BTreeSet::from_iter(runs.iter().map(|run| (run.name(), run.scheduled_time)));
    assert_eq!(firings.len(), runs.len(), "a firing was doubled");
    runs.len()
}

pub async fn trial() {
    let (store, mut warehouse, api) =
        (Postgres::new().await, Postgres::new().await, Service::start(Model::taking(50.0)).await);
    let mut soak = Soak::start(&store, &warehouse, &api).await;
    let clients = JoinSet::from_iter((0..CLIENTS).map(|number| follow(soak.url.subscribe(), number > 0)));
    let began = Instant::now();
    while began.elapsed() < HALF {
        soak.work().await;
        match soak.random.u8(0..3) {
            0 => soak.strike(Signal::KILL).await,
            1 => soak.strike(Signal::STOP).await,
            _ => soak.kill_collector(),
        }
    }
    let mut megabytes = Vec::new();
    while began.elapsed() < 2 * HALF {
        soak.work().await;
        megabytes.push(soak.active.usage().megabytes);
        if soak.random.u8(0..4) == 0 {
            soak.kill_collector();
        }
    }

    let Soak { active, standby, traffic, lines, takeovers, collector_kills, .. } = soak;
    let acknowledged = traffic.stop().await;
    active.has_all(&acknowledged, async || warehouse.numbers("select n from events").await).await;
    let shipped = async || (warehouse.count("select count(distinct n) from lines").await == lines).then_some(());
    until("the last line", shipped).await;
    assert_eq!(warehouse.count("select count(*) from lines").await, lines, "lines were doubled");
    let (runs, peak) = (check_runs(&active).await, api.take().loads.into_iter().max().unwrap());
    drop((clients, standby));
    active.finish().await;

    let fifths = Vec::from_iter(megabytes.chunks(megabytes.len().div_ceil(5)).map(|part| median(part.to_vec())));
    let longest = takeovers.iter().copied().fold(0.0, f64::max);
    println!(
        "\n{:.0?} with {CLIENTS} live clients, {} takeovers and {collector_kills} kills of the collector",
        began.elapsed(),
        takeovers.len()
    );
    println!(
        "  {runs} runs, {} events, {} bulks and {lines} lines: none lost, none doubled",
        acknowledged[0].len(),
        acknowledged[1].len()
    );
    println!("  takeovers: {:.1} s at the median, {longest:.1} s at most", median(takeovers));
    println!("  at the far end: {peak} at once, of {MAX_THREADS} allowed; all threads came back");
    println!("  the active server's memory by minute: {fifths:.1?} MB");
    assert!(longest < 15.0 && peak <= MAX_THREADS && fifths[fifths.len() - 1] < 1.1 * fifths[1]);
}
