//! Jobs and elements on real collectors, through crashes and cut lines.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use axum::response::IntoResponse;
use futures_util::future::join_all;
use heddle_model::{CollectorStatus, Offset, Page, Run, RunStatus};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::support::{Collector, FarEnd, Inbox, Postgres, Proxy, Server, StoreKind, until};

pub fn lines(numbers: RangeInclusive<u64>) -> String {
    numbers.map(|n| format!("{{\"n\": {n}}}\n")).collect()
}

/// The job `j` of the pipeline `p`, which tails `app.log` into the warehouse.
pub fn tailing(job: Value) -> Value {
    let from = json!({"source": "logs", "tail": "app.log", "format": "jsonl"});
    let mut tables = json!({"sources": {"logs": {"kind": "folder", "path": "."}}, "pipelines": {"p": {"from": from}}});
    tables["jobs"]["j"] = job;
    tables["jobs"]["j"]["pipeline"] = json!("p");
    tables
}

/// Waits for the last row, and then expects each number up to it once.
pub async fn has_each_once(server: &Server, last: i64) {
    let counts = async || {
        let warehouse = rusqlite::Connection::open(server.path("data/warehouse.db")).ok()?;
        let select = "select count(*), count(distinct n), max(n) from p";
        let counts: (i64, i64, i64) = warehouse.query_row(select, [], |row| row.try_into()).ok()?;
        (counts.2 == last).then_some(counts)
    };
    assert_eq!(until(&format!("row {last}"), counts).await, (last, last, last));
}

async fn stop_and_finish(server: Server) {
    server.order("j", "stop").await;
    server.job("j", "inactive green").await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tail_goes_on_after_stop_and_synchronize_and_a_crash() {
    let server = Server::start().await;
    let mut tables = tailing(json!({"labels": ["west"]}));
    server.apply(tables.clone()).await;
    assert!(server.order("j", "start").await.warning.unwrap().starts_with("No collector matches"));
    let mut collector = Collector::prepare(&server.url, "a", &["--label", "west"]).online(&server).await;
    let status: CollectorStatus = server.get("/collectors/a/status").await;
    assert!(status.memory.unwrap() > 0.0 && status.url == format!("{}/collectors/a", server.url), "{status:?}");
    collector.append("app.log", &lines(1..=10));
    has_each_once(&server, 10).await;

    server.order("j", "stop").await;
    server.job("j", "inactive green").await;
    collector.append("app.log", &(lines(11..=20) + "{\"n\": 2"));
    server.order("j", "start").await;
    has_each_once(&server, 20).await;

    tables["pipelines"]["p"]["steps"] = json!([{"set": {"place": "meta.collector ~ ':' ~ meta.file"}}]);
    server.apply(tables).await;
    let before = server.order("j", "synchronize").await.instances[0].run;
    server.ended(before).await;
    server.job("j", "active green on a").await;

    collector.kill();
    collector.append("app.log", &("1}\n".to_owned() + &lines(22..=30)));
    std::fs::rename(collector.path("app.log"), collector.path("app.log.1")).unwrap();
    collector.append("app.log", &lines(31..=40));
    collector.restart();
    has_each_once(&server, 40).await;
    let last = server.get::<Value>("/warehouse/tables/p/rows?sort=n&descending=true&limit=1").await.to_string();
    assert!(last.contains("a:app.log"), "{last}");

    collector.kill();
    std::fs::write(collector.path("app.log"), lines(41..=100)).unwrap();
    collector.restart();
    has_each_once(&server, 100).await;
    stop_and_finish(server).await;
}

crate::on_both_stores!(a_server_restart_loses_no_line_and_starts_no_second_instance);
async fn a_server_restart_loses_no_line_and_starts_no_second_instance(store: StoreKind) {
    let mut server = Server::prepare(store, &[]).await.started().await;
    let proxy = Proxy::to(&server).await;
    let collector = Collector::prepare(&proxy.url, "a", &[]).online(&server).await;
    server.apply(tailing(json!({}))).await;
    server.order("j", "start").await;
    let _idle = Collector::prepare(&proxy.url, "b", &[]).online(&server).await;
    for round in 0..3 {
        let first = round * 3_000;
        collector.append("app.log", &lines(first + 1..=first + 1_000));
        has_each_once(&server, first as i64 + 1_000).await;
        collector.append("app.log", &lines(first + 1_001..=first + 2_000));
        proxy.cut();
        server.kill();
        collector.append("app.log", &lines(first + 2_001..=first + 3_000));
        let is_spooled = async || {
            let outbox = rusqlite::Connection::open(collector.path("state/outbox.db")).unwrap();
            outbox.query_row("select 1 from items where cargo like '%rows%'", [], |_| Ok(())).ok()
        };
        until("rows in the spool", is_spooled).await;
        server.restart().await;
        proxy.lead_to(&server);
    }
    has_each_once(&server, 9_000).await;
    server.job("j", "active green on a").await;
    assert_eq!(server.runs().await.len(), 1);
    stop_and_finish(server).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn fifty_starts_at_once_never_exceed_a_pipeline_count() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    let mut tables = json!({
        "sources": {"api": far_end.source("${WHO}", json!({}))},
        "pipelines": {"p": {"from": {"source": "api"}, "to": {"mode": "append"}}},
        "collectors": {"a": {"max_running_pipelines": 3}, "b": {"max_running_pipelines": 5}},
    });
    let jobs: Vec<String> = (0..50).map(|n| format!("j{n}")).collect();
    jobs.iter().for_each(|job| tables["jobs"][job] = json!({"pipeline": "p"}));
    server.apply(tables).await;
    let _collectors = [Collector::start(&server, "a").await, Collector::start(&server, "b").await];

    let statuses = join_all(jobs.iter().map(|job| server.order(job, "start"))).await;
    let warnings: Vec<String> = statuses.into_iter().filter_map(|status| status.warning).collect();
    assert!(warnings.len() == 42 && warnings.iter().all(|text| text.ends_with("running pipeline count limits.")));
    for _ in 0..42 {
        far_end.release(&far_end.holding(8).await[0]);
    }
    far_end.holding(8).await;
    far_end.open();
    let has_ended = async || Some(server.runs().await).filter(|runs| runs.iter().all(|run| run.status.has_ended()));
    let written: u64 = until("all jobs to end", has_ended).await.iter().map(|run| run.rows_written).sum();
    assert_eq!((far_end.peak("/a"), far_end.peak("/b"), written), (3, 5, 50));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_killed_collectors_failover_job_resumes_elsewhere_from_its_offset() {
    let is_open = Arc::new(AtomicBool::new(false));
    let gate = is_open.clone();
    let inbox = Inbox::start(move |delivery| {
        let must_wait = delivery.row["id"].as_u64() > Some(60) && !gate.load(SeqCst);
        must_wait.then(|| StatusCode::BAD_GATEWAY.into_response())
    });
    let (server, inbox, mut database) = (Server::start().await, inbox.await, Postgres::new().await);
    database.run("create table orders as select generate_series(1, 100) as id").await;
    let from = json!({"source": "db", "table": "orders", "cursor": "id"});
    let tables = json!({
        "settings": {"collector_timeout": "8s"},
        "sources": {"db": {"kind": "postgres", "url": database.url}, "api": {"kind": "http", "url": inbox.url}},
        "pipelines": {"p": {"row_retries": 100, "from": from, "to": {"source": "api"}}},
        "jobs": {"j": {"pipeline": "p", "failover": true}},
    });
    server.apply(tables).await;
    let mut first = Collector::start(&server, "a").await;
    server.order("j", "start").await;
    let mut second = Collector::start(&server, "b").await;
    let offset = async || server.get::<Page<Offset>>("/jobs/j/offsets").await.items.pop().filter(|at| at.value == "60");
    until("the offset to be saved", offset).await;

    first.kill();
    is_open.store(true, SeqCst);
    server.job("j", "inactive green on b").await;
    let ids: Vec<u64> = inbox.accepted().iter().map(|delivery| delivery.row["id"].as_u64().unwrap()).collect();
    assert_eq!(ids, Vec::from_iter(1..=100));

    second.terminate();
    assert_eq!(second.exit_code().await, Some(0));
    let is_offline = async || (!server.get::<CollectorStatus>("/collectors/b/status").await.online).then_some(());
    until("the collector to be offline", is_offline).await;
    server.job("j", "inactive green on b").await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn cut_off_a_collector_works_on_but_pauses_what_may_move() {
    let (server, inbox) = (Server::start().await, Inbox::start(|_| None).await);
    let mut tables = tailing(json!({}));
    tables["settings"]["collector_timeout"] = json!("4s");
    tables["sources"]["api"] = json!({"kind": "http", "url": inbox.url});
    tables["pipelines"]["p"]["to"] = json!({"source": "api"});
    tables["pipelines"]["q"] = tables["pipelines"]["p"].clone();
    tables["pipelines"]["q"]["steps"] = json!([{"set": {"leased": "true"}}]);
    tables["jobs"]["moves"] = json!({"pipeline": "q", "failover": true});
    server.apply(tables).await;
    let proxy = Proxy::to(&server).await;
    let collector = Collector::prepare(&proxy.url, "a", &[]).online(&server).await;
    collector.append("app.log", "");
    for job in ["j", "moves"] {
        server.order(job, "start").await;
        server.job(job, "active green on a").await;
    }
    let counts = || {
        let leased = inbox.accepted().iter().filter(|delivery| delivery.row["leased"] == true).count();
        (inbox.count() - leased, leased)
    };

    proxy.cut();
    collector.logged("its lease ran out").await;
    server.job("j", "active red on a").await;
    collector.append("app.log", &lines(1..=50));
    until("the rows of the job that stays", async || (counts().0 == 50).then_some(())).await;
    assert_eq!(counts().1, 0);
    proxy.lead_to(&server);
    until("the rows of the other", async || (counts() == (50, 50)).then_some(())).await;
    server.job("j", "active green on a").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn instances_share_a_capped_source_and_hold_none_of_it_while_idle() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    let mut tables = tailing(json!({"instances": "all"}));
    tables["sources"]["api"] = far_end.source("${WHO}", json!({"max_threads": 3}));
    (tables["pipelines"]["p"]["to"], tables["pipelines"]["p"]["threads"]) = (json!({"source": "api"}), json!(8));
    server.apply(tables).await;
    let first = Collector::start(&server, "a").await;
    let started = server.cli(&["job", "start", "j"]);
    assert!(started.code == 0 && started.out.starts_with("j: green activ"), "{started:?}");
    let collectors = [first, Collector::start(&server, "b").await];
    collectors.iter().for_each(|collector| collector.append("app.log", &lines(1..=40)));
    far_end.holding(3).await;
    far_end.open();
    until("all rows", async || (far_end.arrivals().len() == 80).then_some(())).await;
    let in_use = async || server.get::<Value>("/status").await["sources"]["api"]["in_use"].as_u64();
    until("the threads to come back", async || in_use().await.filter(|threads| *threads == 0)).await;
    assert_eq!(far_end.peak("/"), 3);
    server.job("j", "active green on a b").await;
    stop_and_finish(server).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_triggers_elements_spread_over_collectors_within_its_limits() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    let source = far_end.source("${WHO}", json!({"threads_per_trigger": 9}));
    let mut tables = json!({"sources": {"api": source}, "triggers": {"t": {"max_concurrent_threads": 4}}});
    for n in 0..10 {
        tables["pipelines"][format!("e{n}")] = json!({"trigger": "t", "labels": ["plant"], "from": {"source": "api"}});
    }
    server.apply(tables).await;
    let start = async |name| Collector::prepare(&server.url, name, &["--label", "plant"]).online(&server).await;
    let (leaving, _staying, _unlabelled) = (start("a").await, start("b").await, Collector::start(&server, "c").await);
    let id = server.start_run("triggers/t").await;
    assert_eq!(far_end.holding(4).await, ["/a", "/a", "/b", "/b"]);
    leaving.terminate();
    until("the other to take over", async || (far_end.peak("/b") == 4).then_some(())).await;
    far_end.open();
    let run = server.ended(id).await;
    assert_eq!((run.status, run.rows_written, far_end.peak("/"), far_end.peak("/c")), (RunStatus::Succeeded, 10, 4, 0));
    assert_eq!(server.get::<Value>("/warehouse/tables").await["total"], 10);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instances_failed_rows_run_again_on_its_collector() {
    let server = Server::start().await;
    let mut tables = tailing(json!({}));
    tables["pipelines"]["p"]["steps"] = json!([{"set": {"share": "6 // (n - 2)"}}]);
    tables["pipelines"]["p"]["to"] = json!({"source": "logs", "file": "out.csv", "columns": ["n"]});
    server.apply(tables.clone()).await;
    let collector = Collector::start(&server, "a").await;
    collector.append("app.log", &lines(1..=3));
    let id = server.order("j", "start").await.instances[0].run;
    let written = || std::fs::read_to_string(collector.path("out.csv")).unwrap_or_default().replace(['\r', '\n'], "");
    until("the good rows", async || (written() == "n13").then_some(())).await;
    server.order("j", "stop").await;
    server.ended(id).await;

    tables["pipelines"]["p"]["steps"] = json!([]);
    server.apply(tables).await;
    assert_eq!(server.call(Method::POST, &format!("/runs/{id}/rerun"), Value::Null).await.0, 409);
    let again: Run = server.post(&format!("/runs/{id}/rerun"), json!({"failed_rows": true})).await;
    assert_eq!((server.ended(again.id).await.status, written().as_str()), (RunStatus::Succeeded, "n132"));
    stop_and_finish(server).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn balance_moves_running_work_once() {
    let server = Server::start().await;
    let mut tables = json!({"pipelines": {"p": {"from": {"source": "system", "every": "1s"}}}});
    let jobs = ["j0", "j1", "j2", "j3"];
    jobs.iter().for_each(|job| tables["jobs"][job] = json!({"pipeline": "p", "failover": true}));
    server.apply(tables).await;
    let _first = Collector::start(&server, "a").await;
    join_all(jobs.map(|job| server.order(job, "start"))).await;
    let _second = Collector::start(&server, "b").await;
    for _ in 0..2 {
        for job in jobs {
            server.order(job, "balance").await;
        }
        for (job, place) in jobs.into_iter().zip(["b", "b", "a", "a"]) {
            server.job(job, &format!("active green on {place}")).await;
        }
    }
    let mut statuses = BTreeMap::new();
    server.runs().await.iter().for_each(|run| *statuses.entry(run.status.name()).or_insert(0) += 1);
    assert_eq!(statuses, [("cancelled", 2), ("running", 4)].into());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failover_job_that_was_cut_off_doubles_no_row_in_a_table() {
    let (server, mut database) = (Server::start().await, Postgres::new().await);
    let mut tables = tailing(json!({"failover": true}));
    tables["settings"]["collector_timeout"] = json!("4s");
    tables["sources"]["db"] = json!({"kind": "postgres", "url": database.url});
    tables["pipelines"]["p"]["to"] = json!({"source": "db"});
    database.run("create table p (n bigint)").await;
    server.apply(tables).await;
    let proxy = Proxy::to(&server).await;
    let collector = Collector::prepare(&proxy.url, "a", &[]).online(&server).await;
    collector.append("app.log", "");
    let first = server.order("j", "start").await.instances[0].run;
    server.job("j", "active green on a").await;

    proxy.cut();
    collector.append("app.log", &lines(1..=50));
    server.ended(first).await;
    proxy.lead_to(&server);
    collector.append("app.log", &lines(51..=51));
    until("the last row", async || (database.count("select count(*) from p where n = 51").await > 0).then_some(()))
        .await;
    assert_eq!(database.count("select count(*) from p").await, 51);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_keeps_the_limits_of_a_source_on_its_own_machine() {
    let (server, far_end) =
        (Server::prepare(StoreKind::Sqlite, &["--allow-commands"]).await.started().await, FarEnd::start().await);
    let _edge = Collector::prepare(&server.url, "edge", &["--allow-commands", "--label", "west"]).online(&server).await;
    let mut tables = json!({"triggers": {"t": {}}, "sources": {"shell": {"kind": "command", "threads_per_trigger": 4, "max_threads": 2}}});
    for n in 0..4 {
        let from = json!({"source": "shell", "run": ["curl", "-s", "--noproxy", "*", format!("{}/{n}", far_end.url)], "format": "json"});
        tables["pipelines"][format!("p{n}")] = json!({"trigger": "t", "labels": ["west"], "from": from});
    }
    server.apply(tables).await;
    let id = server.start_run("triggers/t").await;
    for held in [2, 2, 2, 1] {
        far_end.release(&far_end.holding(held).await[0]);
    }
    assert_eq!((server.ended(id).await.status, far_end.peak("/")), (RunStatus::Succeeded, 2));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn collectors_share_the_rate_limit_of_an_api() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    let collectors = [Collector::start(&server, "a").await, Collector::start(&server, "b").await];
    collectors.iter().for_each(|collector| collector.append("app.log", &lines(1..=12)));
    let mut tables = tailing(json!({"instances": 2}));
    tables["sources"]["api"] = far_end.source("api", json!({"rate_limit": "10/s"}));
    tables["pipelines"]["p"]["to"] = json!({"source": "api"});
    far_end.open();
    server.apply(tables).await;
    let began = std::time::Instant::now();
    server.order("j", "start").await;
    until("all lines", async || (far_end.arrivals().len() == 24).then_some(())).await;
    for (number, time) in far_end.arrival_times().into_iter().enumerate() {
        assert!((time - began).as_secs() >= number as u64 / 10, "request {number} came early");
    }
    stop_and_finish(server).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pipeline_with_a_cursor_is_not_run_beside_its_job() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    let _edge = Collector::start(&server, "edge").await;
    let (api, from) = (far_end.source("api", json!({})), json!({"source": "api", "path": "/", "cursor": "path"}));
    server
        .apply(json!({"sources": {"api": api}, "pipelines": {"p": {"from": from}}, "jobs": {"j": {"pipeline": "p"}}}))
        .await;
    server.order("j", "start").await;
    far_end.holding(1).await;
    assert_eq!(server.call(Method::POST, "/pipelines/p/runs", Value::Null).await.0, 409);
    stop_and_finish(server).await;
}
