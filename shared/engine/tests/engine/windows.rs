//! Limits that follow the clock.

use heddle_engine::{ElementId, Outcome, WhatIf, forecast, why};
use heddle_model::{Checked, History, Reason, Span, Time};
use serde_json::{Value, json};

use crate::what_if::history;
use crate::world::{World, config, tables};

fn at(text: &str) -> Time {
    text.parse().unwrap()
}

fn in_berlin(windows: Value) -> Value {
    tables(json!({}), &[("erp", json!({"timezone": "Europe/Berlin", "windows": windows}), "a")])
}

/// When a run that is asked for at this time starts, in UTC.
fn start_of(windows: &Value, asked: &str) -> Time {
    let mut world = World::starting_at(in_berlin(windows.clone()), at(asked));
    let run = world.run_trigger("t");
    let promised = world.run(run).waiting.first().map(|queue| (queue.waiting.reason, queue.waiting.until.unwrap()));
    let predicted = forecast(world.engine.config(), "t", &history(&[("a", 1.0)]), world.now).unwrap().bars[0].start;
    world.drain();
    let started = world.starts[0].0;
    assert_eq!((promised.unwrap_or((Reason::Window, at(asked))), predicted), ((Reason::Window, started), started));
    started
}

#[test]
fn a_window_is_open_when_the_clocks_of_its_zone_say_so() {
    let closed = |days: &str, from: &str, to: &str| json!([{"days": days, "from": from, "to": to, "max_threads": 0}]);
    let (office, night) = (closed("mon-fri", "08:00", "18:00"), closed("Friday", "22:00", "06:00"));
    let (gap, hour) = (closed("sun", "01:00", "02:30"), closed("sun", "02:00", "03:00"));
    for (windows, asked, starts) in [
        (&office, "2026-01-14T06:59:59Z", "2026-01-14T06:59:59Z"),
        (&office, "2026-01-14T07:00:00Z", "2026-01-14T17:00:00Z"),
        (&office, "2026-07-15T06:00:00Z", "2026-07-15T16:00:00Z"),
        (&office, "2026-01-17T10:00:00Z", "2026-01-17T10:00:00Z"),
        // Past midnight it belongs to the day on which it began.
        (&night, "2026-01-17T02:00:00Z", "2026-01-17T05:00:00Z"),
        (&night, "2026-01-16T02:00:00Z", "2026-01-16T02:00:00Z"),
        (&closed("sun", "23:00", "01:00"), "2026-01-18T22:30:00Z", "2026-01-19T00:00:00Z"),
        // On 29 March the clocks skip from 02:00 to 03:00, and on 25 October they show that hour twice.
        (&gap, "2026-03-29T00:30:00Z", "2026-03-29T01:00:00Z"),
        (&hour, "2026-03-29T01:00:00Z", "2026-03-29T01:00:00Z"),
        (&hour, "2026-10-25T00:00:00Z", "2026-10-25T02:00:00Z"),
        (&gap, "2026-10-25T01:10:00Z", "2026-10-25T01:30:00Z"),
        (&closed("sat", "20:00", "08:00"), "2026-03-28T20:00:00Z", "2026-03-29T06:00:00Z"),
        (&closed("sat", "20:00", "08:00"), "2026-10-24T20:00:00Z", "2026-10-25T07:00:00Z"),
    ] {
        assert_eq!(start_of(windows, asked), at(starts), "{windows} at {asked}");
    }
}

fn window(from: u32, to: u32, max_threads: u32) -> Value {
    json!({"from": format!("00:00:{from:02}"), "to": format!("00:00:{to:02}"), "max_threads": max_threads})
}

#[test]
fn a_window_takes_the_place_of_max_threads_and_the_lower_of_two_holds() {
    let limits = json!({"threads_per_trigger": 9, "max_threads": 2, "windows": [window(1, 3, 3), window(2, 3, 1)]});
    let mut world = World::new(tables(json!({}), &[("erp", limits, "a b c d e f g h")]));
    let run = world.run_trigger("t");
    world.pass(Span(2_500));
    assert_eq!(world.reason(run, "h").message, "A window limits erp to 1 thread, held by f (run 1)");
    assert_eq!((world.sources["erp"].limit, world.sources["erp"].max_threads), (Some(1), Some(2)));
    world.drain();
    assert_eq!(world.timeline(), "0s: a b | 1s: c d e | 2s: f | 3s: g h");
}

#[test]
fn a_windows_rate_takes_the_place_of_the_one_with_its_period_and_a_quota_still_holds() {
    let windows = json!([{"to": "00:00:02", "rate_limit": "1/s"}]);
    let limits = json!({"threads_per_trigger": 9, "rate_limit": ["3/s", "6/min"], "windows": windows});
    let mut world = World::new(tables(json!({}), &[("erp", limits, "a b c d e f g")]));
    world.run_trigger("t");
    world.drain();
    assert_eq!(world.timeline(), "0s: a | 1.05s: b | 2s: c d | 2.1s: e | 3.05s: f | 61s: g");
}

#[test]
fn work_that_waits_for_a_window_holds_up_no_other_source() {
    let sources = [
        ("erp", json!({"windows": [window(0, 30, 0)]}), "a"),
        ("crm", json!({"max_threads": 1, "threads_per_trigger": 2}), "x y"),
    ];
    let mut tables = tables(json!({}), &sources);
    tables["pipelines"]["a"]["to"] = json!({"source": "crm"});
    (tables["pipelines"]["x"]["trigger"], tables["pipelines"]["y"]["trigger"]) = (Value::Null, Value::Null);
    let mut world = World::new(tables);
    _ = (world.run_pipeline("x"), world.run_trigger("t"), world.run_pipeline("y"));
    world.drain();
    assert_eq!(world.timeline(), "0s: x | 1s: y | 30s: a");
}

#[test]
fn row_threads_give_way_and_a_closed_source_gets_no_request_from_work_that_is_running() {
    let mut tables = tables(
        json!({}),
        &[("erp", json!({"windows": [window(1, 2, 2), window(2, 12, 0)]}), ""), ("files", json!({}), "a")],
    );
    (tables["pipelines"]["a"]["to"], tables["pipelines"]["a"]["threads"]) = (json!({"source": "erp"}), json!(6));
    tables["pipelines"]["a"]["steps"] = json!([{"lookup": {"source": "erp", "query": "any", "into": "found"}}]);
    let mut world = World::new(tables);
    world.behaviour = Box::new(|_| (Span(14_000), Outcome::Succeeded));
    let run = world.run_trigger("t");
    let counts = [500, 1_000, 1_000].map(|milliseconds| {
        world.pass(Span(milliseconds));
        world.row_threads("a")
    });
    assert_eq!(counts, [6, 2, 1]);

    let request = world.engine.request("erp", Some(ElementId { run, index: 0 }));
    world.settle();
    let why_held = world.element(run, "a").held_back.clone().unwrap();
    assert_eq!((why_held.message.as_str(), why_held.until), ("A window has closed erp", Some(Time(12_000))));
    world.pass(Span(10_000));
    assert_eq!((world.proceeded.contains(&(Time(12_000), request)), world.row_threads("a")), (true, 6));
    world.drain();
    assert_eq!(world.element(run, "a").attempts[0].working_time(), Some(Span(4_500)));
    assert_eq!(
        why(world.engine.config(), world.run(run), world.timings(run), &History::default()).limit,
        Some(Reason::Window)
    );
}

#[test]
fn of_the_elements_that_are_running_only_as_many_go_on_as_the_window_allows() {
    let mut world = World::new(tables(
        json!({}),
        &[("erp", json!({"threads_per_trigger": 3, "windows": [window(1, 50, 1)]}), "a b c")],
    ));
    world.behaviour = Box::new(|element| (Span(if element.name == "a" { 5_000 } else { 60_000 }), Outcome::Succeeded));
    let run = world.run_trigger("t");
    world.pass(Span(2_000));
    let [a, b, c] = [0, 1, 2].map(|index| world.engine.request("erp", Some(ElementId { run, index })));
    world.settle();
    world.drain();
    assert_eq!(world.proceeded, [(Time(2_000), a), (Time(5_000), b), (Time(50_000), c)]);
}

#[test]
fn a_run_and_its_trigger_name_the_window_that_costs_time() {
    let tables = tables(json!({}), &[("erp", json!({"threads_per_trigger": 2, "windows": [window(0, 20, 0)]}), "a b")]);
    let mut world = World::new(tables.clone());
    let run = world.run_trigger("t");
    world.drain();
    let advice = why(&config(&tables), world.run(run), world.timings(run), &History::default());
    assert!(advice.message.starts_with("A window of erp cost this run 20.0 s."), "{advice:?}");

    let model = WhatIf::new(&config(&tables), "t", &history(&[("a", 1.0), ("b", 1.0)])).unwrap();
    let [inside, outside] = [0, 30_000].map(|start| model.limits(&config(&tables), Time(start)));
    assert_eq!([model.length(&inside), model.length(&outside)], [Span(21_000), Span(1_000)]);
    let advice = model.advise(&inside, &model.smallest(&inside)).unwrap();
    assert_eq!((advice.limit, advice.suggestion), (Some(Reason::Window), None));
}

#[test]
fn each_wrong_window_and_check_has_its_own_error() {
    let week = json!([{"days": "mon-wed", "max_threads": 0}, {"days": "thu-sun", "max_threads": 0}]);
    for (keys, key, words) in [
        (json!({"windows": [{"days": "mon-fry", "max_threads": 1}]}), "windows.0.days", "`fry`, which is no day"),
        (json!({"timezone": "Europe/Berlim"}), "timezone", "time zone"),
        (
            json!({"windows": [{"from": "08:00", "to": "8:00", "max_threads": 1}]}),
            "windows.0.to",
            "the window is empty",
        ),
        (json!({"windows": [{"from": "25:00", "max_threads": 1}]}), "windows.0.from", "a time of day"),
        (json!({"windows": [{"from": "08:00"}]}), "windows.0.max_threads", "is required"),
        (json!({"windows": week}), "windows", "never be open"),
        (json!({"health": {"query": "DELETE from t", "max": 1}}), "health.query", "must only read"),
        (json!({"health": {"query": "select 1"}}), "health.max", "is required"),
        (json!({"health": {"query": "select 1", "max": "many"}}), "health.max", "a number"),
        (json!({"health": {"query": "select 1", "max": 1, "path": "/"}}), "health.path", "HTTP API only"),
    ] {
        let problems = Checked::tables(&tables(json!({}), &[("erp", keys, "a")])).problems;
        let [problem] = &problems[..] else { panic!("{key}: {problems:?}") };
        assert!(problem.key == format!("sources.erp.{key}") && problem.message.contains(words), "{key}: {problem}");
    }
}
