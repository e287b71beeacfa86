//! Work that aborts the server.

use heddle_model::{ElementStatus, FailedRow, Page, RunId, RunStatus};
use rustix::process::Signal;
use serde_json::json;

use crate::support::{FarEnd, Server, until};
use crate::threads::{per_trigger, tables};

/// A server whose three elements are held at the far end.
async fn busy() -> (Server, FarEnd, RunId) {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    let mut tables = tables(&far_end, json!({}), &[("a", per_trigger(3), 3)]);
    for pipeline in tables["pipelines"].as_object_mut().unwrap().values_mut() {
        (pipeline["retries"], pipeline["retry_delay"]) = (json!(1), json!("1ms"));
    }
    server.apply(tables).await;
    let id = server.start_run("triggers/t").await;
    far_end.holding(3).await;
    (server, far_end, id)
}

/// A stack overflow and a failed allocation both end in SIGABRT.
async fn end_and_restart(server: &mut Server, far_end: &FarEnd, signal: Signal) {
    server.signal(signal);
    assert_eq!(server.exit_code().await, None);
    far_end.holding(0).await;
    server.restart().await;
}

/// The one request that is made once all of so many elements wait for their turns.
async fn on_trial(server: &Server, far_end: &FarEnd, id: RunId, suspects: u32) -> String {
    until("the elements to start", async || (server.run(id).await.active_threads == suspects).then_some(())).await;
    far_end.holding(1).await.remove(0)
}

#[tokio::test(flavor = "multi_thread")]
async fn after_an_abort_elements_take_turns_and_one_that_aborts_again_is_failed() {
    let (mut server, far_end, id) = busy().await;
    end_and_restart(&mut server, &far_end, Signal::ABORT).await;
    on_trial(&server, &far_end, id, 3).await;
    // A kill neither clears a suspect nor convicts it.
    end_and_restart(&mut server, &far_end, Signal::KILL).await;
    let culprit = on_trial(&server, &far_end, id, 3).await;
    end_and_restart(&mut server, &far_end, Signal::ABORT).await;
    until("the culprit to fail", async || (server.run(id).await.elements.failed == 1).then_some(())).await;
    for suspects in [2, 1] {
        let innocent = on_trial(&server, &far_end, id, suspects).await;
        assert_ne!(innocent, culprit);
        far_end.release(&innocent);
    }
    assert_eq!((server.ended(id).await.status, far_end.arrivals().len()), (RunStatus::Failed, 7));
    let elements = server.elements(id).await;
    let failed = Vec::from_iter(elements.iter().filter(|element| element.status != ElementStatus::Succeeded));
    assert_eq!(Vec::from_iter(failed.iter().map(|element| element.name.replace("a_000", "/a/"))), [culprit]);
    assert!(failed[0].error.as_ref().unwrap().contains("aborted twice"), "{failed:?}");

    server.start_run("triggers/t").await;
    far_end.holding(3).await;
    far_end.open();
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn kills_make_no_suspects() {
    let (mut server, far_end, id) = busy().await;
    for _ in 0..3 {
        end_and_restart(&mut server, &far_end, Signal::KILL).await;
        far_end.holding(3).await;
    }
    far_end.open();
    assert_eq!(server.ended(id).await.status, RunStatus::Succeeded);
    server.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_template_that_nests_without_end_fails_its_row() {
    let (server, far_end) = (Server::start().await, FarEnd::start().await);
    let body = "{% set ns = namespace(a=[]) %}{% for i in range(99999) %}{% set ns.a = [ns.a] %}{% endfor %}1";
    let pipeline =
        json!({"from": {"source": "warehouse", "query": "select 1 as id"}, "to": {"source": "a", "body": body}});
    server.apply(json!({"sources": {"a": far_end.source("a", json!({}))}, "pipelines": {"deep": pipeline}})).await;
    let run = server.ended(server.start_run("pipelines/deep").await).await;
    let failed: Page<FailedRow> = server.get(&format!("/runs/{}/failed_rows", run.id)).await;
    assert!(failed.items[0].error.contains("nested deeper"), "{failed:?}");
    assert_eq!((run.status, far_end.arrivals().len()), (RunStatus::Failed, 0));
    server.finish().await;
}
