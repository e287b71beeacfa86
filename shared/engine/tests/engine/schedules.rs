//! When triggers fire.

use heddle_engine::Outcome;
use heddle_model::{Reason, Span, Time};
use serde_json::{Value, json};

use crate::world::{World, tables};

fn one_element(trigger: Value) -> Value {
    tables(trigger, &[("s", json!({}), "a")])
}

#[test]
fn pausing_resuming_and_editing_fire_nothing() {
    let mut world = World::new(one_element(json!({"every": "10s"})));
    world.pass(Span(15_000));
    world.edit(|tables| tables["triggers"]["t"]["enabled"] = json!(false));
    world.pass(Span(100_000));
    world.edit(|tables| tables["triggers"]["t"]["enabled"] = json!(true));
    world.pass(Span(8_000));
    // An edit of another key keeps the beat.
    world.edit(|tables| tables["triggers"]["t"]["max_concurrent_threads"] = json!(2));
    world.pass(Span(8_000));
    world.edit(|tables| tables["triggers"]["t"]["every"] = json!("3s"));
    world.pass(Span(4_000));
    assert_eq!(world.timeline(), "10s: a | 125s: a | 134s: a");
}

#[test]
fn firings_during_a_run_merge_into_one() {
    let mut world = World::new(one_element(json!({"every": "10s"})));
    let mut lengths = [55_000].into_iter();
    world.behaviour = Box::new(move |_| (Span(lengths.next().unwrap_or(1_000)), Outcome::Succeeded));
    world.pass(Span(64_000));
    let pending = world.triggers["t"].pending.clone().unwrap();
    assert_eq!((pending.since, pending.waiting.reason), (Time(20_000), Reason::TriggerBusy));
    world.pass(Span(10_000));
    assert_eq!(world.timeline(), "10s: a | 65s: a | 70s: a");
    assert_eq!(world.run(2).scheduled_time, Time(60_000));
}

#[test]
fn catch_up_decides_what_follows_downtime() {
    for (catch_up, expected) in [("latest", "10s: a | 95s: a | 100s: a"), ("none", "10s: a | 100s: a")] {
        let mut world = World::new(one_element(json!({"every": "10s", "catch_up": catch_up})));
        world.pass(Span(15_000));
        world.crash_for(Span(80_000));
        world.pass(Span(6_000));
        assert_eq!(world.timeline(), expected);
    }
}

#[test]
fn a_trigger_fires_once_all_before_it_have_succeeded() {
    let mut tables = one_element(json!({"after": ["u", "v"]}));
    tables["triggers"]["u"] = json!({});
    tables["triggers"]["v"] = json!({});
    let mut world = World::new(tables);
    world.run_trigger("u");
    world.run_trigger("u");
    world.crash_for(Span(5_000));
    world.run_trigger("v");
    world.drain();
    world.run_trigger("v");
    assert_eq!(world.timeline(), "5s: a");
}

#[test]
fn a_when_query_holds_a_firing_until_it_is_positive() {
    let when = json!({"source": "s", "query": "select 1", "every": "2s"});
    let mut world = World::new(one_element(json!({"every": "60s", "when": when})));
    world.pass(Span(60_000));
    for answer in [Ok(false), Err("no such table".to_owned()), Ok(true)] {
        assert_eq!(world.triggers["t"].pending.as_ref().unwrap().waiting.reason, Reason::When);
        let ticket = world.asked.pop().unwrap();
        world.engine.answered(ticket, answer, world.now);
        world.settle();
        world.pass(Span(2_000));
    }
    assert_eq!((world.timeline().as_str(), world.run(1).scheduled_time), ("64s: a", Time(60_000)));
}

#[test]
fn restarts_around_a_change_of_the_clocks_neither_lose_nor_double_a_firing() {
    for (schedule, midnight) in [("30 2 * * *", "2024-03-10T00:00-06:00"), ("30 1 * * *", "2024-11-03T00:00-05:00")] {
        for downtime in [1, 20, 45, 70] {
            let tables = one_element(json!({"schedule": schedule, "timezone": "America/Chicago"}));
            let mut world = World::starting_at(tables, midnight.parse().unwrap());
            for _ in 0..12 {
                world.pass(Span(10 * Span::MINUTE.0));
                world.crash_for(Span(downtime * Span::MINUTE.0));
            }
            assert_eq!(world.seen.len(), 1, "{schedule}, down for {downtime} minutes at a time");
        }
    }
}
