//! Row threads borrow a source's free threads, and give them back when others have the better claim.

use heddle_engine::Outcome;
use heddle_model::{Reason, Span, Time};
use serde_json::{Value, json};

use crate::world::{World, tables};

/// Pipelines that push to `api` on eight row threads each, and elements that read it.
fn pushing(api_limits: Value, readers: &str) -> World {
    let mut tables = tables(json!({}), &[("api", api_limits, readers)]);
    for name in ["push", "shove"] {
        tables["pipelines"][name] =
            json!({"threads": 8, "from": {"source": "warehouse", "table": "any"}, "to": {"source": "api"}});
    }
    let mut world = World::new(tables);
    world.behaviour =
        Box::new(|element| (Span(if element.source == "api" { 1_000 } else { 60_000 }), Outcome::Succeeded));
    world
}

#[test]
fn row_threads_stay_within_max_threads_as_it_is_edited() {
    let mut world = pushing(json!({"max_threads": 6}), "");
    let run = world.run_pipeline("push");
    assert_eq!(world.row_threads("push"), 6);
    assert_eq!(
        world.element(run, "push").held_back.as_ref().unwrap().message,
        "api has Max Threads 6, held by push (run 1)"
    );
    for (max, threads) in [(json!(2), 2), (json!(null), 8)] {
        world.edit(|tables| tables["sources"]["api"]["max_threads"] = max);
        world.pass(Span::SECOND);
        assert_eq!(world.row_threads("push"), threads);
    }
    world.drain();
}

#[test]
fn two_runs_settle_on_equal_shares_and_then_stop_trading() {
    for (max, shares) in [(6, [3, 3]), (7, [4, 3])] {
        let mut world = pushing(json!({"max_threads": max}), "");
        world.run_pipeline("push");
        world.run_pipeline("shove");
        world.pass(Span(30_000));
        assert_eq!(([world.row_threads("push"), world.row_threads("shove")], world.preemptions), (shares, 3));
        world.drain();
    }
}

#[test]
fn elements_get_their_share_after_one_row_and_row_threads_get_it_back() {
    let mut world = pushing(json!({"max_threads": 4, "threads_per_trigger": 4}), "a b c d");
    world.run_pipeline("push");
    world.run_trigger("t");
    world.pass(Span(500));
    assert_eq!((world.row_threads("push"), world.timeline().as_str()), (2, "0s: push | 0.05s: a | 0.1s: b"));
    world.pass(Span(5_000));
    assert_eq!(world.row_threads("push"), 4);
}

#[test]
fn a_pause_holds_requests_and_starts_alike() {
    let mut world = pushing(json!({}), "a");
    world.engine.pause("api", Time(3_000));
    let (request, run) = (world.engine.request("api", None), world.run_trigger("t"));
    assert_eq!(world.reason(run, "a").reason, Reason::Paused);
    world.drain();
    assert_eq!((world.proceeded.as_slice(), world.timeline().as_str()), (&[(Time(3_000), request)][..], "3s: a"));
}

#[test]
fn a_pause_is_the_reason_while_it_lasts() {
    let mut world = pushing(json!({"max_threads": 6}), "");
    let run = world.run_pipeline("push");
    world.engine.pause("api", Time(3_000));
    for (seconds, reason) in [(1, Reason::Paused), (3, Reason::MaxThreads)] {
        world.pass(Span(seconds * 1_000));
        world.settle();
        assert_eq!(world.element(run, "push").held_back.as_ref().unwrap().reason, reason);
    }
    world.drain();
}
