//! Firings of the real server, whose wall clock libfaketime holds still and the test moves.

use heddle_model::{Frame, Reason, Span, Time};
use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{FarEnd, Server, StoreKind, sqlite_value, until};
use crate::threads::tables;

pub struct Clocked {
    pub server: Server,
    now: Time,
}

impl Clocked {
    pub async fn start(store: StoreKind, at: &str) -> Self {
        let mut libraries = glob::glob("/usr/lib/*/faketime/libfaketimeMT.so.1").unwrap();
        let library = libraries.next().expect("install libfaketime, as scripts/test does").unwrap();
        let mut server = Server::prepare(store, &[]).await;
        server.environment.extend([
            ("LD_PRELOAD", library.display().to_string()),
            ("FAKETIME_TIMESTAMP_FILE", server.path("clock").display().to_string()),
            ("FAKETIME_NO_CACHE", "1".to_owned()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".to_owned()),
            ("TZ", "UTC".to_owned()),
        ]);
        let mut clocked = Self { server, now: at.parse().unwrap() };
        clocked.set_clock(Span(0));
        clocked.server.restart().await;
        clocked
    }

    fn set_clock(&mut self, later_by: Span) {
        self.now = self.now + later_by;
        self.server.write("clock.new", &self.now.timestamp().strftime("%F %T").to_string());
        std::fs::rename(self.server.path("clock.new"), self.server.path("clock")).unwrap();
    }

    pub async fn pass(&mut self, minutes: u64, in_steps_of: u64) {
        for _ in 0..minutes / in_steps_of {
            self.set_clock(Span(in_steps_of * Span::MINUTE.0));
            // Any order is answered only after a turn of the engine, so all that is due has then fired.
            self.server.call(Method::POST, "/runs/0/cancel", Value::Null).await;
        }
    }

    /// The scheduled times of a trigger's runs, in UTC and oldest first.
    async fn firings(&self, trigger: &str) -> Vec<String> {
        let runs = self.server.runs().await.into_iter().rev().filter(|run| run.name() == trigger);
        runs.map(|run| run.scheduled_time.timestamp().strftime("%R").to_string()).collect()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_day_on_which_clocks_go_forward() {
    let mut clocked = Clocked::start(StoreKind::Sqlite, "2024-03-09T23:50-06:00").await;
    clocked.server.put("/triggers/t", json!({"schedule": "30 2 * * *", "timezone": "America/Chicago"})).await;
    clocked.pass(23 * 60, 10).await;
    assert_eq!(clocked.firings("t").await, ["08:00"]);

    let mut clocked = Clocked::start(StoreKind::Sqlite, "2020-03-07T23:50-08:00").await;
    clocked.server.put("/triggers/t", json!({"schedule": "0 7-8 * * *", "timezone": "America/Los_Angeles"})).await;
    clocked.pass(23 * 60, 10).await;
    assert_eq!(clocked.firings("t").await, ["14:00", "15:00"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_day_on_which_clocks_go_back() {
    let mut clocked = Clocked::start(StoreKind::Sqlite, "2024-11-02T23:50-05:00").await;
    for (name, schedule) in [("fixed", "30 1 * * *"), ("often", "*/30 * * * *")] {
        clocked
            .server
            .put(&format!("/triggers/{name}"), json!({"schedule": schedule, "timezone": "America/Chicago"}))
            .await;
    }
    clocked.pass(25 * 60, 10).await;
    assert_eq!(clocked.firings("fixed").await, ["06:30"]);
    assert_eq!(clocked.firings("often").await.len(), 50);
}

#[tokio::test(flavor = "multi_thread")]
async fn pausing_resuming_and_editing_make_no_extra_run() {
    let mut clocked = Clocked::start(StoreKind::Sqlite, "2026-01-05T10:05Z").await;
    clocked.server.put("/triggers/t", json!({"schedule": "*/10 * * * *", "enabled": false})).await;
    clocked.pass(100, 10).await;
    clocked.server.put("/triggers/t", json!({"schedule": "*/10 * * * *"})).await;
    clocked.server.put("/triggers/t", json!({"schedule": "*/20 * * * *"})).await;
    clocked.pass(20, 5).await;
    assert_eq!(clocked.firings("t").await, ["12:00"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_run_that_lasts_five_periods_leaves_one_pending() {
    let (mut clocked, far_end) = (Clocked::start(StoreKind::Sqlite, "2026-01-05T10:00Z").await, FarEnd::start().await);
    clocked.server.apply(tables(&far_end, json!({"every": "10m"}), &[("a", json!({}), 1)])).await;
    clocked.pass(60, 10).await;
    let pending = clocked.server.get::<Frame>("/status").await.triggers["t"].pending.clone().unwrap();
    assert_eq!((pending.waiting.reason, far_end.holding(1).await.len()), (Reason::TriggerBusy, 1));
    far_end.open();
    clocked.server.ended(1).await;
    clocked.server.ended(2).await;
    assert_eq!((clocked.firings("t").await, far_end.peak("/")), (vec!["10:10".to_owned(), "11:00".to_owned()], 1));
    clocked.server.finish().await;
}

crate::on_both_stores!(catch_up_decides_what_follows_downtime);
async fn catch_up_decides_what_follows_downtime(store: StoreKind) {
    let mut clocked = Clocked::start(store, "2026-01-05T10:05Z").await;
    for catch_up in ["latest", "none"] {
        clocked
            .server
            .put(&format!("/triggers/{catch_up}"), json!({"schedule": "0 * * * *", "catch_up": catch_up}))
            .await;
    }
    clocked.server.kill();
    clocked.set_clock(Span(5 * Span::HOUR.0));
    clocked.server.restart().await;
    clocked.pass(60, 30).await;
    assert_eq!(clocked.firings("latest").await, ["15:00", "16:00"]);
    assert_eq!(clocked.firings("none").await, ["16:00"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_when_query_holds_a_trigger_that_comes_after_another() {
    let server = Server::start().await;
    let flags = rusqlite::Connection::open(server.path("data/flags.db")).unwrap();
    flags.execute_batch("pragma journal_mode = wal; create table ready (flag)").unwrap();
    let when = json!({"source": "flags", "query": "select count(*) from ready", "every": "100ms"});
    let sources = json!({"flags": {"kind": "sqlite", "path": "flags.db"}});
    let pipelines = json!({"copy": {"trigger": "second", "from": {"source": "flags", "table": "ready"}}});
    let triggers = json!({"first": {}, "second": {"after": ["first"], "when": when}});
    server.apply(json!({"sources": sources, "triggers": triggers, "pipelines": pipelines})).await;

    server.ended(server.start_run("triggers/first").await).await;
    let held = server.get::<Frame>("/status").await.triggers["second"].pending.clone().unwrap();
    assert_eq!((held.waiting.reason, server.runs().await.len()), (Reason::When, 1));
    flags.execute("insert into ready values (1)", []).unwrap();
    until("the second run", async || (server.runs().await.len() == 2).then_some(())).await;
    server.ended(2).await;
    assert_eq!(sqlite_value::<i64>(&server.path("data/warehouse.db"), "select count(*) from copy"), 1);
    server.finish().await;
}
