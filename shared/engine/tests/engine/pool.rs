//! The gateways' pool.

use std::collections::BTreeMap;

use heddle_engine::{Action, CpuLoad, Engine, Ticket};
use heddle_model::{GatewayStatus, PoolStatus, Span, Time};
use serde_json::{Value, json};

use crate::world::config;

const IDLE: CpuLoad = CpuLoad { machine: 20.0, own: 10.0 };
const SATURATED: CpuLoad = CpuLoad { machine: 99.0, own: 95.0 };

/// Gateways that each ask for their next thread as soon as they have got one.
struct Flood {
    engine: Engine,
    tables: Value,
    now: Time,
    asked: BTreeMap<Ticket, &'static str>,
    held: Vec<(Ticket, &'static str)>,
    pool: PoolStatus,
}

impl Flood {
    /// `c` has a cap of 2, and `s` writes to a source that has Max Threads 1.
    fn new(threads: u32) -> Self {
        let gateway = json!({"kind": "http", "pipeline": "p"});
        let tables = json!({
            "settings": {"gateway_threads": threads},
            "sources": {"s": {"kind": "sqlite", "path": "s.db", "max_threads": 1}},
            "pipelines": {"p": {}},
            "gateways": {"a": gateway, "b": gateway, "s": gateway, "c": {"kind": "http", "pipeline": "p", "max_threads": 2}},
        });
        let (asked, held, pool) = Default::default();
        Self { engine: Engine::new(config(&tables), 0, Time(0)), tables, now: Time(0), asked, held, pool }
    }

    fn flood(&mut self, gateway: &'static str) {
        let source = if gateway == "s" { "s" } else { "warehouse" };
        self.asked.insert(self.engine.event_thread(gateway.to_owned(), vec![source.to_owned()]), gateway);
        self.settle();
    }

    fn settle(&mut self) {
        self.engine.advance(self.now);
        for action in self.engine.take_actions() {
            if let Action::Proceed(ticket) = action
                && let Some(gateway) = self.asked.remove(&ticket)
            {
                self.held.push((ticket, gateway));
                self.flood(gateway);
            }
        }
    }

    fn finish(&mut self, gateway: &str) {
        let oldest = self.held.iter().position(|(_, holder)| *holder == gateway).unwrap();
        self.engine.release(self.held.remove(oldest).0);
        self.settle();
    }

    fn holders(&self) -> String {
        let mut names: Vec<_> = self.held.iter().map(|(_, gateway)| *gateway).collect();
        names.sort();
        names.concat()
    }

    fn resize(&mut self, threads: u32) {
        self.tables["settings"]["gateway_threads"] = threads.into();
        self.engine.configure(config(&self.tables), self.now);
        self.settle();
    }

    /// Half a second on. Returns what `a` waits for.
    fn measure(&mut self, load: CpuLoad, processed: u64) -> Option<String> {
        self.now = self.now + Span(500);
        self.engine.report_gateways([("a".to_owned(), GatewayStatus { processed, ..Default::default() })].into());
        self.engine.measured(load, self.now);
        self.settle();
        let changes = self.engine.take_changes();
        self.pool = changes.pool.unwrap_or(self.pool.clone());
        Some(changes.gateways.into_iter().next()?.1?.waiting?.message)
    }
}

#[test]
fn a_freed_thread_goes_to_the_gateway_that_holds_least() {
    let mut flood = Flood::new(6);
    flood.flood("a");
    flood.flood("b");
    assert_eq!(flood.holders(), "aaaaaa");
    (0..5).for_each(|_| flood.finish("a"));
    assert_eq!(flood.holders(), "aaabbb");
    // Quick events do not lose their threads to slow ones.
    (0..20).for_each(|_| flood.finish("b"));
    assert_eq!(flood.holders(), "aaabbb");
    flood.flood("c");
    flood.finish("a");
    assert_eq!(flood.holders(), "aabbbc");
}

#[test]
fn a_gateway_that_waits_for_its_cap_or_its_source_leaves_the_pool_to_others() {
    let mut flood = Flood::new(5);
    ["c", "s", "a"].into_iter().for_each(|gateway| flood.flood(gateway));
    flood.finish("a");
    assert_eq!(flood.holders(), "aaccs");
    flood.resize(2);
    assert_eq!(flood.holders(), "aaccs");
    flood.resize(6);
    assert_eq!(flood.holders(), "aaaccs");
    assert_eq!(
        flood.measure(IDLE, 0).unwrap(),
        "Event Gateway Threads is 6, held by gateway a, gateway c and gateway s"
    );
}

#[test]
fn the_pool_ramps_up_from_one_thread_and_pauses_while_the_cpu_is_saturated() {
    let mut flood = Flood::new(10);
    flood.engine.open_pool(2, Time(0));
    flood.flood("a");
    let mut sizes = vec![flood.held.len()];
    let others = CpuLoad { machine: 100.0, own: 5.0 };
    for (load, times) in [(IDLE, 1), (SATURATED, 60), (IDLE, 1), (others, 9), (others, 1), (IDLE, 1)] {
        (0..times).for_each(|_| _ = flood.measure(load, 0));
        sizes.push(flood.held.len());
    }
    assert_eq!(sizes, [1, 2, 2, 4, 4, 8, 10]);
    flood.resize(30);
    assert_eq!(flood.held.len(), 30);
}

#[test]
fn it_says_when_more_threads_lower_the_throughput_of_a_saturated_cpu() {
    let crowding = |load, events_with_more| {
        let (mut flood, mut processed) = (Flood::new(4), 0);
        flood.flood("a");
        for (threads, events) in [(4, 500), (40, events_with_more)] {
            flood.resize(threads);
            for _ in 0..8 {
                processed += events;
                flood.measure(load, processed);
            }
        }
        flood.pool.crowding
    };
    assert!(crowding(SATURATED, 300).unwrap().ends_with("40 threads handle 600 events a second where 4 handled 1000."));
    assert_eq!((crowding(SATURATED, 480), crowding(IDLE, 300)), (None, None));
}
