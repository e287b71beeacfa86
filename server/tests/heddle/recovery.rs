//! Crashes, shutdowns and second servers.

mod aborts;

use heddle_model::{ElementStatus, Level, LogLine, Page, RunStatus};
use serde_json::json;

use crate::support::{FarEnd, Finished, Server, StoreKind, until};
use crate::threads::tables;

crate::on_both_stores!(a_killed_server_goes_on_with_its_run, history_is_pruned_and_filtered);

async fn a_killed_server_goes_on_with_its_run(store: StoreKind) {
    let (mut server, far_end) = (Server::prepare(store, &[]).await.started().await, FarEnd::start().await);
    server.apply(tables(&far_end, json!({}), &[("a", json!({"max_threads": 1}), 3)])).await;
    let id = server.start_run("triggers/t").await;
    far_end.release(&far_end.holding(1).await[0]);
    until("the first element to be stored", async || (server.run(id).await.elements.succeeded == 1).then_some(()))
        .await;
    assert_eq!(far_end.holding(1).await, ["/a/1"]);

    server.kill();
    far_end.holding(0).await;
    server.restart().await;
    far_end.holding(1).await;
    far_end.open();
    assert_eq!(server.ended(id).await.status, RunStatus::Succeeded);
    assert_eq!(far_end.arrivals(), ["/a/0", "/a/1", "/a/1", "/a/2"]);
    assert!(server.elements(id).await[1].attempts[0].interrupted);
    let log: Page<LogLine> = server.get(&format!("/runs/{id}/logs?element=a_0001")).await;
    assert_eq!(log.items.iter().filter(|line| line.level == Level::Warning).count(), 1);
    server.finish().await;
}

async fn history_is_pruned_and_filtered(store: StoreKind) {
    let server = Server::prepare(store, &[]).await.started().await;
    let one = json!({"trigger": "night_ly", "from": {"source": "warehouse", "query": "select 1 as one"}});
    let triggers = json!({"night_ly": {}, "nightly2": {}});
    server.apply(json!({"settings": {"keep_runs": 2}, "triggers": triggers, "pipelines": {"one": one}})).await;
    for target in ["triggers/nightly2", "triggers/night_ly", "triggers/night_ly", "triggers/night_ly", "pipelines/one"]
    {
        server.ended(server.start_run(target).await).await;
    }
    for (query, ids, next) in [
        ("", vec![5, 4, 3, 1], None),
        ("limit=2&offset=1", vec![4, 3], Some(3)),
        ("trigger=night_ly&status=succeeded", vec![4, 3], None),
        ("pipeline=one", vec![5], None),
        ("search=T_L", vec![4, 3], None),
        ("search=%00", vec![], None),
        ("status=failed", vec![], None),
    ] {
        let page: Page<heddle_model::Run> = server.get(&format!("/runs?{query}")).await;
        assert_eq!((page.items.iter().map(|run| run.id).collect::<Vec<_>>(), page.next), (ids, next), "{query}");
    }
    let history: heddle_model::History = server.get("/triggers/night_ly/history").await;
    assert_eq!((history.runs, history.seconds.len()), (2, 1));
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sigterm_lets_running_work_end_and_leaves_the_rest_for_the_next_start() {
    let (mut server, far_end) = (Server::start().await, FarEnd::start().await);
    server.apply(tables(&far_end, json!({}), &[("a", json!({}), 2)])).await;
    let id = server.start_run("triggers/t").await;
    far_end.holding(1).await;
    server.terminate();
    until("the shutdown to begin", async || server.log().contains("Shutting down").then_some(())).await;
    far_end.open();
    assert_eq!((server.exit_code().await, far_end.arrivals().len()), (Some(0), 1));

    server.restart().await;
    assert_eq!(server.ended(id).await.status, RunStatus::Succeeded);
    assert_eq!(far_end.arrivals(), ["/a/0", "/a/1"]);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn work_that_outlasts_the_grace_is_stopped_and_runs_again() {
    let mut server = Server::prepare(StoreKind::Sqlite, &["--shutdown-grace", "1ms"]).await.started().await;
    let far_end = FarEnd::start().await;
    server.apply(tables(&far_end, json!({}), &[("a", json!({}), 1)])).await;
    let id = server.start_run("triggers/t").await;
    far_end.holding(1).await;
    server.terminate();
    assert_eq!(server.exit_code().await, Some(0));
    far_end.open();
    server.restart().await;
    server.ended(id).await;
    assert_eq!(server.elements(id).await[0].status, ElementStatus::Succeeded);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_server_refuses_the_same_folder() {
    let server = Server::start().await;
    let second = Finished::of(&mut server.command());
    assert!(second.code == 2 && second.err.contains("is in use by `heddle serve`"), "{second:?}");
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_that_takes_no_writes_for_a_while_loses_nothing() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    server.apply(tables(&far_end, json!({}), &[("a", json!({}), 3)])).await;
    let id = server.start_run("triggers/t").await;
    far_end.holding(1).await;

    let store = rusqlite::Connection::open(server.path("data/heddle.db")).unwrap();
    store
        .execute_batch(
            "create trigger full before insert on elements begin select raise(fail, 'the disk is full'); end",
        )
        .unwrap();
    far_end.release("/a/0");
    let health = async || server.http.get(format!("{}/healthz", server.url)).send().await.unwrap().status();
    until("the server to be unwell", async || (health().await == 503).then_some(())).await;
    assert!(server.log().contains("the disk is full"));
    assert_eq!(server.run(id).await.elements.succeeded, 0, "what is not stored is not shown");

    store.execute_batch("drop trigger full").unwrap();
    far_end.open();
    assert_eq!((server.ended(id).await.elements.succeeded, far_end.arrivals().len()), (3, 3));
    assert_eq!(health().await, 200);
    server.finish().await;
}
