//! Failures, retries, stops and crashes.

use heddle_engine::{Declined, ElementId, Outcome, Target};
use heddle_model::ElementStatus::{self, Cancelled, Failed, Skipped, Succeeded};
use heddle_model::{Reason, RunId, RunStatus, Span, Stop};
use serde_json::{Value, json};

use crate::world::{STOPPING_TAKES, World, tables};

/// Elements a, b and c, one at a time.
fn three(trigger: Value, edit: impl FnOnce(&mut Value)) -> World {
    let mut tables = tables(trigger, &[("s", json!({}), "a b c")]);
    edit(&mut tables["pipelines"]);
    World::new(tables)
}

fn with_failing_a(mut world: World) -> World {
    world.behaviour = Box::new(|element| {
        (Span::SECOND, if element.name == "a" { Outcome::Failed("no route".into()) } else { Outcome::Succeeded })
    });
    world
}

fn result(world: &mut World, run: RunId) -> (RunStatus, Vec<ElementStatus>) {
    world.drain();
    (world.run(run).status, world.seen[&run].elements.values().map(|element| element.status).collect())
}

#[test]
fn a_failure_skips_only_what_depends_on_it() {
    let mut world = with_failing_a(three(json!({}), |pipelines| pipelines["b"]["after"] = json!(["a"])));
    let run = world.run_trigger("t");
    assert_eq!(result(&mut world, run), (RunStatus::Failed, vec![Failed, Skipped, Succeeded]));
    assert_eq!(world.run(run).error.as_deref(), Some("a: no route"));
}

#[test]
fn abort_on_error_starts_nothing_more() {
    let mut world = with_failing_a(three(json!({"abort_on_error": true}), |_| {}));
    let run = world.run_trigger("t");
    assert_eq!(result(&mut world, run), (RunStatus::Failed, vec![Failed, Skipped, Skipped]));
}

#[test]
fn a_retry_backs_off_and_holds_no_thread_meanwhile() {
    let mut world = with_failing_a(three(json!({}), |pipelines| pipelines["a"]["retries"] = json!(3)));
    let run = world.run_trigger("t");
    world.pass(Span(1_500));
    assert_eq!(world.reason(run, "a").reason, Reason::Retry);
    world.drain();
    assert_eq!(world.timeline(), "0s: a | 1s: b | 2s: a | 3s: c | 5s: a | 10s: a");
}

#[test]
fn a_timeout_frees_the_thread_only_when_the_work_has_ended() {
    let mut world = three(json!({}), |pipelines| pipelines["a"]["timeout"] = json!("200ms"));
    let run = world.run_trigger("t");
    assert_eq!(result(&mut world, run).1, [Failed, Succeeded, Succeeded]);
    assert_eq!(world.timeline(), "0s: a | 0.5s: b | 1.5s: c");
    assert_eq!(world.element(run, "a").error.as_deref(), Some("Stopped at its timeout of 200ms"));
}

#[test]
fn abort_lets_running_work_end_and_cancel_does_not() {
    let mut world = three(json!({}), |_| {});
    let run = world.run_trigger("t");
    world.stop(run, Stop::Abort);
    assert_eq!(result(&mut world, run), (RunStatus::Aborted, vec![Succeeded, Skipped, Skipped]));

    let run = world.run_trigger("t");
    world.stop(run, Stop::Cancel);
    assert_eq!(result(&mut world, run), (RunStatus::Cancelled, vec![Cancelled; 3]));
    assert_eq!(world.run(run).seconds, STOPPING_TAKES.seconds());
}

#[test]
fn a_run_that_lasts_too_long_is_aborted() {
    let mut world = three(json!({"abort_after": "1500ms"}), |_| {});
    let run = world.run_trigger("t");
    assert_eq!(result(&mut world, run), (RunStatus::Aborted, vec![Succeeded, Succeeded, Skipped]));
}

#[test]
fn a_thread_comes_back_exactly_once() {
    let mut world = three(json!({}), |_| {});
    let run = world.run_trigger("t");
    world.pass(Span::SECOND);
    world.engine.ended(ElementId { run, index: 0 }, Outcome::Failed("again".into()), world.now);
    world.settle();
    assert_eq!(world.work.len(), 1);
    assert_eq!(result(&mut world, run).0, RunStatus::Succeeded);
}

#[test]
fn after_a_crash_only_unfinished_elements_run() {
    let mut world = three(json!({}), |_| {});
    let run = world.run_trigger("t");
    world.pass(Span(1_500));
    world.crash_for(Span(500));
    assert_eq!(result(&mut world, run).0, RunStatus::Succeeded);
    assert_eq!(world.timeline(), "0s: a | 1s: b | 2s: b | 3s: c");
}

#[test]
fn a_cancel_outlives_a_crash() {
    let mut world = three(json!({}), |_| {});
    let run = world.run_trigger("t");
    world.stop(run, Stop::Cancel);
    world.crash_for(Span::SECOND);
    assert_eq!(result(&mut world, run).0, RunStatus::Cancelled);
    assert_eq!(world.timeline(), "0s: a");
}

#[test]
fn a_pipeline_that_replaces_its_table_never_overlaps_itself() {
    let mut world = three(json!({}), |_| {});
    let alone = world.run_pipeline("a");
    let target = Target::Pipeline("a".into());
    assert_eq!(world.engine.request_run(target.clone().into(), world.now), Err(Declined::Busy(target, alone)));
    let run = world.run_trigger("t");
    assert_eq!(world.reason(run, "a").reason, Reason::PipelineBusy);
    world.drain();
    assert_eq!(world.timeline(), "0s: a b | 1s: a | 2s: c");
}

#[test]
fn an_element_whose_pipeline_is_deleted_is_skipped() {
    let mut world = three(json!({}), |_| {});
    let run = world.run_trigger("t");
    world.edit(|tables| tables["pipelines"].as_object_mut().unwrap().retain(|name, _| name == "c"));
    assert_eq!(result(&mut world, run).1, [Succeeded, Skipped, Succeeded]);
}
