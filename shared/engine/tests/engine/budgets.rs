//! What a source has been sent outlasts the server, and so does what it may still be working on.

use heddle_engine::{ElementId, Outcome};
use heddle_model::{Reason, Span, Time};
use serde_json::{Value, json};

use crate::world::{World, tables};

/// One element that runs for two days, and sends requests to `api`.
fn sending(rate_limit: &str) -> World {
    let mut world =
        World::new(tables(json!({}), &[("api", json!({"rate_limit": Vec::from_iter(rate_limit.split(", "))}), "a")]));
    world.behaviour = Box::new(|_| (Span(2 * Span::DAY.0), Outcome::Succeeded));
    world.run_trigger("t");
    world
}

/// Sends up to so many requests, one after the other, and returns how many went.
fn send(world: &mut World, requests: usize, every: Span) -> usize {
    let goes = |_: &usize| {
        world.pass(every);
        let (before, ticket) =
            (world.proceeded.len(), world.engine.request("api", Some(ElementId { run: 1, index: 0 })));
        world.settle();
        world.engine.release(ticket);
        world.proceeded.len() > before
    };
    (0..requests).take_while(goes).count()
}

#[test]
fn no_number_of_crashes_overdraws_a_quota_and_each_costs_a_tenth_at_most() {
    for (quota, between_crashes) in [(10, 2), (1_000, 1), (1_000, 180), (20_000, 7_000)] {
        let (mut world, mut sent, mut crashes) = (sending(&format!("{quota}/day")), 0, 0);
        while !world.work.is_empty() {
            sent += send(&mut world, between_crashes, Span(3));
            world.crash_for(Span(500));
            crashes += 1;
        }
        let sent = sent + world.starts.len();
        assert!(
            sent <= quota && sent + crashes * (quota / 10).max(2) >= quota,
            "{sent} of {quota} in {crashes} crashes"
        );
        world.pass(Span(Span::DAY.0 + Span::HOUR.0));
        assert_eq!(world.work.len(), 1, "the quota is not renewed");
    }
}

#[test]
fn requests_share_their_commits() {
    for rate_limit in ["100000/day", "1000/s", "1000/s, 100000/h"] {
        let mut world = sending(rate_limit);
        assert_eq!(send(&mut world, 10_000, Span(2)), 10_000);
        assert!(world.budget_commits <= 15, "{rate_limit}: {} commits", world.budget_commits);
    }
}

#[test]
fn a_crash_between_runs_costs_nothing_and_a_pause_outlasts_it() {
    let mut world = World::new(tables(json!({}), &[("api", json!({"rate_limit": "10/day"}), "a b c")]));
    for _ in 0..3 {
        world.run_trigger("t");
        world.drain();
        world.crash_for(Span::MINUTE);
    }
    world.engine.pause("api", world.now + Span::HOUR);
    world.settle();
    world.crash_for(Span::MINUTE);
    let run = world.run_trigger("t");
    assert_eq!(world.reason(run, "a").reason, Reason::Paused);
    world.pass(Span(2 * Span::HOUR.0));
    assert_eq!((world.starts.len(), world.reason(run, "b").reason), (10, Reason::RateLimit));
}

#[test]
fn a_source_that_is_taken_out_and_put_back_has_its_quota_as_it_was_and_another_address_has_no_pause() {
    let mut world = World::new(tables(json!({}), &[("api", json!({"rate_limit": "3/day"}), "a b")]));
    world.run_trigger("t");
    world.drain();
    let before = world.tables.clone();
    world.edit(|tables| *tables = json!({}));
    world.edit(|tables| *tables = before);
    world.engine.pause("api", world.now + Span::HOUR);
    world.edit(|tables| tables["sources"]["api"]["path"] = json!("other.db"));
    world.run_trigger("t");
    world.pass(Span::MINUTE);
    assert_eq!(world.starts.len(), 3);
}

fn timing_out(kind: Value) -> World {
    let mut tables = tables(json!({}), &[("api", json!({}), "a b c d e f")]);
    tables["sources"]["api"] = kind;
    (tables["sources"]["api"]["max_threads"], tables["sources"]["api"]["threads_per_trigger"]) = (json!(2), json!(2));
    let is_api = tables["sources"]["api"]["kind"] == "http";
    for pipeline in tables["pipelines"].as_object_mut().unwrap().values_mut() {
        pipeline["timeout"] = json!("1s");
        pipeline["from"].as_object_mut().unwrap().retain(|key, _| key == "source" || !is_api);
    }
    let mut world = World::new(tables);
    world.behaviour = Box::new(|_| (Span::MINUTE, Outcome::Succeeded));
    world.run_trigger("t");
    world
}

#[test]
fn the_threads_of_requests_that_timed_out_rest_ever_longer() {
    let mut world = timing_out(json!({"kind": "http", "url": "http://any"}));
    world.pass(Span(2_000));
    let waiting = world.reason(1, "c");
    assert_eq!(
        waiting.message,
        "api may still be at work on 2 requests that timed out, which leaves 0 of its Max Threads"
    );
    assert_eq!(waiting.until, Some(Time(9_000)));
    world.drain();
    assert_eq!(world.timeline(), "0s: a b | 9s: c d | 20s: e f");

    // A database ends a query when it is told to.
    let mut world = timing_out(json!({"kind": "sqlite", "path": "any.db"}));
    world.drain();
    assert_eq!(world.timeline(), "0s: a b | 1.3s: c d | 2.6s: e f");
}

#[test]
fn a_pause_does_not_hold_for_another_address_that_was_set_while_the_server_was_down() {
    let mut world = World::new(tables(json!({}), &[("api", json!({}), "a")]));
    world.engine.pause("api", world.now + Span::HOUR);
    world.settle();
    world.tables["sources"]["api"]["path"] = json!("other.db");
    world.crash_for(Span::SECOND);
    world.run_trigger("t");
    assert_eq!(world.timeline(), "1s: a");
}

#[test]
fn a_server_that_is_about_to_end_stores_the_exact_count_and_lets_no_more_requests_go() {
    let mut world = sending("100/day");
    send(&mut world, 9, Span(1));
    world.engine.settle_budgets();
    assert_eq!(send(&mut world, 9, Span(1)), 0);
    world.crash_for(Span::SECOND);
    assert_eq!(send(&mut world, 200, Span(1)) + world.starts.len() + 9, 100);
}
