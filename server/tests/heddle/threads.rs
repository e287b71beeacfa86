//! Limits, counted at the far end.

use std::time::Duration;

use futures_util::future::join_all;
use heddle_model::{ElementStatus, Reason, RunStatus};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use crate::support::{FarEnd, Postgres, Server, StoreKind, until};

/// A trigger `t`, and for each source its limits and its number of elements. Element `a_0003` requests `/a/3`.
pub fn tables(far_end: &FarEnd, trigger: Value, sources: &[(&str, Value, usize)]) -> Value {
    let mut tables = json!({"triggers": {"t": trigger}});
    for (source, limits, elements) in sources {
        tables["sources"][source] = far_end.source(source, limits.clone());
        for n in 0..*elements {
            let from = json!({"source": source, "path": format!("/{n}")});
            tables["pipelines"][format!("{source}_{n:04}")] = json!({"trigger": "t", "from": from});
        }
    }
    tables
}

pub fn per_trigger(threads: impl Into<Value>) -> Value {
    json!({"threads_per_trigger": threads.into()})
}

/// Lets one request go at a time. The far end must always hold as many as the limits allow, and never more.
async fn expect_at_once(max: Value, sources: &[(&str, Value, usize)], at_once: usize, standby: u64) -> FarEnd {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    server.apply(tables(&far_end, json!({"max_concurrent_threads": max}), sources)).await;
    let id = server.start_run("triggers/t").await;
    let run = server.run(id).await;
    let total: usize = sources.iter().map(|(.., elements)| elements).sum();
    assert_eq!((run.active_threads as usize, run.limits.standby), (at_once, standby));
    assert_eq!(run.elements.queued as usize, total - at_once);

    let mut left: Vec<usize> = sources.iter().map(|(.., elements)| *elements).collect();
    for _ in 0..total {
        let allowed = sources
            .iter()
            .zip(&left)
            .map(|((_, limits, _), left)| (limits["threads_per_trigger"].as_u64().unwrap_or(1) as usize).min(*left));
        let next = far_end.holding(allowed.sum::<usize>().min(at_once)).await.remove(0);
        left[sources.iter().position(|(name, ..)| next.starts_with(&format!("/{name}/"))).unwrap()] -= 1;
        far_end.release(&next);
    }
    assert_eq!(server.ended(id).await.status, RunStatus::Succeeded);
    assert_eq!((far_end.peak("/"), far_end.arrivals().len()), (at_once, total));
    server.finish().await;
    far_end
}

#[tokio::test(flavor = "multi_thread")]
async fn twelve_elements_under_max_4_go_in_three_waves() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    server.apply(tables(&far_end, json!({"max_concurrent_threads": 4}), &[("a", per_trigger(12), 12)])).await;
    let id = server.start_run("triggers/t").await;
    for wave in [["/a/0", "/a/1", "/a/2", "/a/3"], ["/a/4", "/a/5", "/a/6", "/a/7"], ["/a/10", "/a/11", "/a/8", "/a/9"]]
    {
        assert_eq!(far_end.holding(4).await, wave);
        wave.iter().for_each(|path| far_end.release(path));
    }
    assert_eq!((server.ended(id).await.rows_written, far_end.peak("/")), (12, 4));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn max_1_runs_one_at_a_time() {
    expect_at_once(json!(1), &[("a", per_trigger(12), 12)], 1, 11).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blank_source_runs_one_at_a_time_whatever_max_is() {
    expect_at_once(json!(4), &[("a", json!({}), 12)], 1, 0).await;
}

fn three_and_four() -> [(&'static str, Value, usize); 2] {
    [("a", per_trigger(3), 6), ("b", per_trigger(4), 8)]
}

#[tokio::test(flavor = "multi_thread")]
async fn a_blank_or_high_max_gives_each_source_its_own_threads() {
    for max in [json!(null), json!(20)] {
        let far_end = expect_at_once(max, &three_and_four(), 7, 0).await;
        assert_eq!((far_end.peak("/a/"), far_end.peak("/b/")), (3, 4));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn max_2_leaves_5_on_standby() {
    expect_at_once(json!(2), &three_and_four(), 2, 5).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn three_blank_sources_run_one_element_each() {
    let far_end = expect_at_once(json!(null), &["a", "b", "c"].map(|name| (name, json!({}), 2)), 3, 0).await;
    assert_eq!(["/a/", "/b/", "/c/"].map(|source| far_end.peak(source)), [1; 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edited_limit_takes_effect_at_once_and_kills_nothing() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    server.apply(tables(&far_end, json!({"max_concurrent_threads": 2}), &three_and_four())).await;
    let id = server.start_run("triggers/t").await;
    far_end.holding(2).await;
    let waiting = server.elements(id).await[1].waiting.clone().unwrap();
    assert_eq!(waiting.message, "The trigger's Max Concurrent Threads is 2, held by a_0000 and b_0000");

    server.put("/triggers/t", json!({})).await;
    far_end.holding(7).await;
    server.put("/triggers/t", json!({"max_concurrent_threads": 1})).await;
    far_end.holding(7).await.iter().for_each(|path| far_end.release(path));
    until("the first seven to end", async || (server.run(id).await.elements.succeeded == 7).then_some(())).await;
    assert_eq!((far_end.holding(1).await.len(), far_end.arrivals().len()), (1, 8));
    far_end.open();
    assert_eq!(server.ended(id).await.status, RunStatus::Succeeded);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn cancels_free_exactly_the_threads_that_were_held() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    server.apply(tables(&far_end, json!({}), &[("a", json!({"max_threads": 2}), 10)])).await;
    let mut runs = Vec::new();
    for n in 0..10 {
        runs.push(server.start_run(&format!("pipelines/a_{n:04}")).await);
    }
    far_end.holding(2).await;

    // A running one, a queued one, the two running ones, and one that is cancelled already.
    let mut starts = 2;
    for (cancelled, new_starts) in [(&[0][..], 1), (&[9], 0), (&[1, 2], 2), (&[0], 0)] {
        for n in cancelled {
            server.stop_run(runs[*n], "cancel").await;
            assert_eq!(server.ended(runs[*n]).await.status, RunStatus::Cancelled);
        }
        starts += new_starts;
        until("the new starts", async || (far_end.arrivals().len() >= starts).then_some(())).await;
        far_end.holding(2).await;
        assert_eq!(far_end.arrivals().len(), starts);
        assert_eq!(server.runs().await.iter().filter(|run| run.started_at.is_some()).count(), starts);
    }
    assert_eq!(far_end.peak("/"), 2);
    far_end.open();
    server.finish().await;
}

crate::on_both_stores!(fifty_requests_at_once_make_one_run);
async fn fifty_requests_at_once_make_one_run(store: StoreKind) {
    let (server, far_end) = (Server::prepare(store, &[]).await.started().await, FarEnd::start().await);
    server.apply(tables(&far_end, json!({}), &[("a", json!({}), 1)])).await;
    let replies = join_all((0..50).map(|_| server.call(Method::POST, "/triggers/t/runs", Value::Null))).await;
    let count = |status| replies.iter().filter(|reply| reply.0 == status).count();
    assert_eq!((count(StatusCode::ACCEPTED), count(StatusCode::CONFLICT), server.runs().await.len()), (1, 49, 1));
    far_end.open();
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_waiting_on_a_full_source_do_not_hold_up_an_idle_one() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    server.apply(tables(&far_end, json!({}), &[("a", json!({}), 1_001), ("z", per_trigger(5), 5)])).await;
    let id = server.start_run("triggers/t").await;
    assert_eq!(far_end.holding(6).await, ["/a/0", "/z/0", "/z/1", "/z/2", "/z/3", "/z/4"]);
    assert_eq!(server.elements(id).await[999].waiting.as_ref().unwrap().reason, Reason::ThreadsPerTrigger);
    server.stop_run(id, "cancel").await;
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stubborn_command_and_its_child_are_gone_before_the_thread_is_free() {
    let server = Server::prepare(StoreKind::Sqlite, &["--allow-commands"]).await.started().await;
    // The second element is the far end here: it reports which of the first one's processes are still alive.
    let stubborn = "trap '' TERM; sleep 600 & echo $$ $! > pids.new; mv pids.new pids; wait";
    let witness = "for pid in $(cat pids); do grep -hs '^State:.[^Z]' /proc/$pid/status; done; echo checked";
    let element =
        |script| json!({"trigger": "t", "from": {"source": "shell", "run": ["sh", "-c", script], "format": "lines"}});
    let mut tables = json!({
        "sources": {"shell": {"kind": "command", "max_threads": 1}},
        "triggers": {"t": {}},
        "pipelines": {"stubborn": element(stubborn), "witness": element(witness)},
    });
    for timeout in [Value::Null, json!("2s")] {
        tables["pipelines"]["stubborn"]["timeout"] = timeout.clone();
        server.apply(tables.clone()).await;
        let (first, second) =
            (server.start_run("pipelines/stubborn").await, server.start_run("pipelines/witness").await);
        until("the command to start", async || server.path("data/pids").exists().then_some(())).await;
        if timeout.is_null() {
            server.stop_run(first, "cancel").await;
        }
        let expected = if timeout.is_null() { RunStatus::Cancelled } else { RunStatus::Failed };
        assert_eq!(server.ended(first).await.status, expected);
        assert_eq!(server.ended(second).await.rows_written, 1, "a process outlived its thread");
        std::fs::remove_file(server.path("data/pids")).unwrap();
    }
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cancel_stops_the_query_at_the_database() {
    const SLEEPING: &str =
        "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
    let (server, mut database) = (Server::start().await, Postgres::new().await);
    let slow = json!({"trigger": "t", "from": {"source": "db", "query": "select 1 as one from pg_sleep(600)"}});
    let source = json!({"kind": "postgres", "url": database.url, "threads_per_trigger": 2});
    server
        .apply(
            json!({"sources": {"db": source}, "triggers": {"t": {}}, "pipelines": {"a": slow, "b": slow, "c": slow}}),
        )
        .await;
    let id = server.start_run("triggers/t").await;
    until("two queries", async || (database.count(SLEEPING).await == 2).then_some(())).await;
    server.stop_run(id, "cancel").await;
    assert_eq!(server.ended(id).await.elements.cancelled, 3);
    assert_eq!(database.count(SLEEPING).await, 0);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn copies_in_both_directions_between_capped_sources_both_finish() {
    let server = Server::start().await;
    for name in ["a", "b"] {
        let database = rusqlite::Connection::open(server.path(&format!("data/{name}.db"))).unwrap();
        database.execute_batch("create table own as select 1 as one").unwrap();
    }
    let source = |path| json!({"kind": "sqlite", "path": path, "max_threads": 1});
    let copy = |from, to| json!({"trigger": "t", "from": {"source": from, "table": "own"}, "to": {"source": to}});
    let pipelines = json!({"ab": copy("a", "b"), "ba": copy("b", "a")});
    server.apply(json!({"sources": {"a": source("a.db"), "b": source("b.db")}, "triggers": {"t": {}}, "pipelines": pipelines})).await;
    let run = server.ended(server.start_run("triggers/t").await).await;
    assert_eq!((run.status, run.rows_written, run.peak_threads), (RunStatus::Succeeded, 2, 1));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abort_lets_running_elements_end() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    server.apply(tables(&far_end, json!({}), &[("a", json!({}), 2)])).await;
    let id = server.start_run("triggers/t").await;
    far_end.holding(1).await;
    assert_eq!(server.stop_run(id, "abort").await.status, RunStatus::Running);
    far_end.open();
    assert_eq!(server.ended(id).await.status, RunStatus::Aborted);
    let statuses: Vec<_> = server.elements(id).await.iter().map(|element| element.status).collect();
    assert_eq!((statuses, far_end.arrivals().len()), (vec![ElementStatus::Succeeded, ElementStatus::Skipped], 1));

    let again: heddle_model::Run = server.post(&format!("/runs/{id}/rerun"), json!({"failed_elements": true})).await;
    assert_eq!(server.ended(again.id).await.elements.total, 1);
    assert_eq!(far_end.arrivals(), ["/a/0", "/a/1"]);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_counts_against_the_rate_limit() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    let mut tables = tables(&far_end, json!({}), &[("a", json!({"rate_limit": "2/hour"}), 1)]);
    tables["pipelines"]["a_0000"]["retries"] = json!(5);
    tables["pipelines"]["a_0000"]["retry_delay"] = json!("1ms");
    server.apply(tables).await;
    let id = server.start_run("triggers/t").await;
    for _ in 0..2 {
        far_end.answer(&far_end.holding(1).await[0], StatusCode::NOT_FOUND);
    }
    let reason =
        async || server.elements(id).await.remove(0).waiting.filter(|waiting| waiting.reason == Reason::RateLimit);
    assert_eq!(until("the rate limit", reason).await.message, "a has used up its Rate Limit of 2/hour");
    assert_eq!(far_end.arrivals().len(), 2);

    far_end.open();
    server.put("/sources/a", far_end.source("a", json!({}))).await;
    assert_eq!(server.ended(id).await.status, RunStatus::Succeeded);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rate_limit_spreads_requests_out() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    far_end.open();
    server
        .apply(tables(&far_end, json!({}), &[("a", json!({"threads_per_trigger": 9, "rate_limit": "3/s"}), 7)]))
        .await;
    let before = std::time::Instant::now();
    server.ended(server.start_run("triggers/t").await).await;
    // Lower bounds only, which a slow machine cannot break.
    for (n, arrived) in far_end.arrival_times().into_iter().enumerate() {
        assert!(arrived - before >= Duration::from_secs(n as u64 / 3), "request {n} came early");
    }
    assert_eq!(far_end.arrivals().len(), 7);
    server.finish().await;
}
