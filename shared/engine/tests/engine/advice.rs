//! Suggestions, and why a run took as long as it did.

use heddle_engine::{Outcome, WhatIf, learn, threads_for_all, why};
use heddle_model::{Advice, Change, History, Reason, RunId, Span, Suggestion, Time};
use serde_json::{Value, json};

use crate::what_if::{history, observe, one_source};
use crate::world::{World, config, tables};

fn suggest(tables: &Value, history: &History) -> Option<Suggestion> {
    let config = config(tables);
    let model = WhatIf::new(&config, "t", history).unwrap();
    let limits = model.limits(&config, Time(0));
    model.advise(&limits, &model.smallest(&limits))?.suggestion
}

fn threads(source: &str, value: u32) -> Change {
    Change::ThreadsPerTrigger { source: source.to_owned(), value }
}

#[test]
fn the_smallest_limits_that_are_as_fast_as_any_are_suggested_once() {
    let history = history(&[("long", 4.0), ("a", 1.0), ("b", 1.0), ("c", 1.0), ("d", 1.0), ("x", 2.0), ("y", 2.0)]);
    let with = |first: u32, second: u32, max: u32| {
        let sources = [
            ("one", json!({"threads_per_trigger": first}), "long a b c d"),
            ("two", json!({"threads_per_trigger": second}), "x y"),
        ];
        tables(json!({"max_concurrent_threads": max}), &sources)
    };
    let suggestion = suggest(&with(1, 8, 2), &history).unwrap();
    assert_eq!(suggestion.in_words(), "2 threads on one, 1 thread on two and Max Concurrent Threads 3");
    assert_eq!(suggestion.predicted_seconds, 4.0);
    assert_eq!(suggest(&with(2, 1, 3), &history), None);
    assert_eq!(suggest(&with(5, 1, 50), &history).unwrap().changes, [threads("one", 2)]);
}

#[test]
fn a_suggestion_respects_max_threads_and_says_when_it_extrapolates() {
    let (mut tables, history) = (one_source(12, 1), learn(&observe(1, &[100.0; 12], 1, |_| 1.0)));
    tables["sources"]["s"]["max_threads"] = json!(5);
    let suggestion = suggest(&tables, &history).unwrap();
    assert_eq!((suggestion.changes, suggestion.extrapolated), (vec![threads("s", 4)], vec!["s".to_owned()]));

    let config = config(&tables);
    let model = WhatIf::new(&config, "t", &history).unwrap();
    assert!(model.predict(&model.limits(&config, Time(0))).extrapolated.is_empty());
    assert!(WhatIf::new(&config, "t", &History::default()).is_none());
}

fn collapsing() -> History {
    let run = |id, threads| {
        observe(id, &Vec::from_iter((0..48).map(|nth| 200.0 - f64::from(nth))), threads, |load| {
            (load / 4.0).max(1.0).powi(2)
        })
    };
    learn(&[run(1, 2), run(2, 12), run(3, 5)].concat())
}

#[test]
fn a_source_that_collapses_under_load_is_offered_fewer_threads() {
    let (tables, history) = (one_source(48, 12), collapsing());
    assert_eq!(suggest(&tables, &history).unwrap().changes, [threads("s", 4)]);
    let config = config(&tables);
    let model = WhatIf::new(&config, "t", &history).unwrap();
    assert_eq!(threads_for_all(&[(&model, model.limits(&config, Time(0)))], "s"), Some(4));
}

fn advice(world: &World, run: RunId, history: &History) -> Advice {
    why(world.engine.config(), world.run(run), world.timings(run), history)
}

/// Each element takes a second.
fn advice_for(tables: Value) -> Advice {
    let mut world = World::new(tables);
    let run = world.run_trigger("t");
    world.drain();
    advice(&world, run, &History::default())
}

#[test]
fn a_run_names_the_limit_that_cost_it_most_with_the_time_and_the_change() {
    let said = |trigger: Value, limits: Value| {
        let advice = advice_for(tables(trigger, &[("crm", limits, "a b c d"), ("erp", json!({}), "x")]));
        advice.message.replace(" That is extrapolated: no run has tried such a load.", "")
    };
    assert_eq!(
        said(json!({}), json!({})),
        "Threads per Trigger execution of 1 on crm cost this run 3.0 s. With 4 threads on crm it would take 1.0 s."
    );
    assert_eq!(
        said(json!({"max_concurrent_threads": 2}), json!({"threads_per_trigger": 4})),
        "Max Concurrent Threads of 2 cost this run 2.0 s. With Max Concurrent Threads 5 it would take 1.0 s."
    );
    assert_eq!(
        said(json!({}), json!({"threads_per_trigger": 4, "max_threads": 2})),
        "Max Threads of 2 on crm cost this run 1.0 s. With Max Threads 4 on crm it would take 1.0 s."
    );
    assert_eq!(
        said(json!({}), json!({"threads_per_trigger": 2, "max_threads": 2})),
        "Threads per Trigger execution of 2 and Max Threads of 2 on crm cost this run 1.0 s. \
         With 4 threads on crm and Max Threads 4 on crm it would take 1.0 s."
    );
    assert_eq!(
        said(json!({}), json!({"threads_per_trigger": 4, "rate_limit": "2/20s"})),
        "The Rate Limit of crm cost this run 21.0 s. Without that limit it would take 1.0 s."
    );
    assert_eq!(
        said(json!({}), json!({"threads_per_trigger": 4})),
        "No limit slowed this run. Its longest element, x, took 1.0 s."
    );
}

#[test]
fn limits_that_hold_together_are_changed_together_and_a_group_boundary_counts_too() {
    let both = advice_for(tables(json!({}), &[("crm", json!({}), "a b"), ("erp", json!({}), "x y")]));
    assert_eq!(both.suggestion.unwrap().changes, [threads("crm", 2), threads("erp", 2)]);

    let mut staged = tables(json!({}), &[("crm", json!({}), "a"), ("erp", json!({}), "x")]);
    staged["pipelines"]["x"]["element"] = json!("report");
    let staged = advice_for(staged);
    assert_eq!((staged.limit, staged.cost_seconds), (Some(Reason::Stage), Some(1.0)));
}

#[test]
fn too_many_threads_are_named_as_the_cost() {
    let mut world = World::new(one_source(48, 12));
    world.behaviour = Box::new(|_| (Span(1_800), Outcome::Succeeded));
    let run = world.run_trigger("t");
    world.drain();
    let advice = advice(&world, run, &collapsing());
    assert!(
        advice.message.starts_with("s slows down under load, so its Threads per Trigger execution of 12"),
        "{advice:?}"
    );
    assert_eq!(advice.suggestion.unwrap().changes, [threads("s", 4)]);
}

#[test]
fn time_lost_to_other_work_is_measured() {
    let mut tables = tables(json!({}), &[("crm", json!({"max_threads": 1}), "a")]);
    tables["pipelines"]["other"] = json!({"from": {"source": "crm", "table": "any"}});
    let mut world = World::new(tables);
    world.behaviour = Box::new(|element| (Span(if element.name == "a" { 1_000 } else { 5_000 }), Outcome::Succeeded));
    world.run_pipeline("other");
    let run = world.run_trigger("t");
    assert_eq!(advice(&world, run, &History::default()).limit, None);
    world.drain();
    let advice = advice(&world, run, &History::default());
    assert_eq!(
        (advice.limit, advice.source.as_deref(), advice.cost_seconds),
        (Some(Reason::MaxThreads), Some("crm"), Some(5.0))
    );
}

#[test]
fn while_another_limit_costs_time_the_trigger_is_offered_that_one_and_no_lower_one() {
    let history = history(&[("a", 1.0), ("b", 1.0), ("c", 1.0), ("d", 1.0), ("x", 1.0)]);
    let advise = |limits: Value, last: &str| {
        let mut tables = tables(json!({}), &[("crm", limits, "a b c d"), ("erp", json!({}), "x")]);
        tables["pipelines"]["x"]["element"] = json!(last);
        let changes = |suggestion: Option<Suggestion>| suggestion.map(|suggestion| suggestion.changes);
        let of_trigger = changes(suggest(&tables, &history));
        assert_eq!(of_trigger, changes(advice_for(tables).suggestion));
        of_trigger
    };
    let max_threads = Change::MaxThreads { source: "crm".to_owned(), value: 4 };
    assert_eq!(advise(json!({"threads_per_trigger": 4, "max_threads": 2}), "dataset"), Some(vec![max_threads]));
    assert_eq!(advise(json!({"threads_per_trigger": 4, "rate_limit": "1/20s"}), "dataset"), None);
    assert_eq!(advise(json!({"threads_per_trigger": 4}), "report"), Some(vec![Change::OverlapStages]));
}

#[test]
fn noise_gets_no_advice() {
    let mut world = World::new(one_source(2, 1));
    world.behaviour = Box::new(|_| (Span(5), Outcome::Succeeded));
    let run = world.run_trigger("t");
    world.drain();
    assert_eq!(advice(&world, run, &History::default()).limit, None);
    assert_eq!(suggest(&one_source(2, 1), &history(&[("e00", 0.005), ("e01", 0.005)])), None);
}

#[test]
fn a_limit_that_was_lifted_on_the_way_is_still_named() {
    let mut tables = one_source(12, 12);
    tables["triggers"]["t"]["max_concurrent_threads"] = json!(1);
    let mut world = World::new(tables);
    let run = world.run_trigger("t");
    world.pass(Span(8_000));
    world.edit(|tables| tables["triggers"]["t"] = json!({}));
    world.drain();
    let message = advice(&world, run, &History::default()).message;
    assert_eq!(message, "Max Concurrent Threads of 1 cost this run up to 8.0 s. It was changed during the run.");
}

#[test]
fn groups_are_not_made_to_overlap_where_a_report_would_miss_what_a_dataset_writes() {
    let mut tables = tables(json!({}), &[("crm", json!({}), "a")]);
    tables["pipelines"]["x"] =
        json!({"trigger": "t", "element": "report", "from": {"source": "warehouse", "table": "a"}});
    assert_eq!(advice_for(tables).suggestion, None);
}
