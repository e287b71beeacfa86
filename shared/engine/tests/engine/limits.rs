//! Which threads a run gets, in which order, and what those who wait are told.

use heddle_engine::{Outcome, forecast, forecast_rest, plan};
use heddle_model::{History, Reason, Span, Time};
use serde_json::{Value, json};

use crate::world::{World, config, tables};

fn two_sources(max: Value) -> Value {
    tables(
        json!({"max_concurrent_threads": max}),
        &[
            ("ds1", json!({"threads_per_trigger": 3}), "a1 a2 a3 a4 a5 a6"),
            ("ds2", json!({"threads_per_trigger": 4}), "b1 b2 b3 b4 b5 b6 b7 b8"),
        ],
    )
}

fn timeline(tables: Value) -> String {
    let mut world = World::new(tables);
    world.run_trigger("t");
    world.drain();
    world.timeline()
}

#[test]
fn total_is_the_sum_over_sources_and_max_wins() {
    let limits = |max| {
        let plan = plan(&config(&two_sources(max)), "t");
        (plan.total, plan.threads, plan.standby)
    };
    assert_eq!([limits(json!(null)), limits(json!(2)), limits(json!(20))], [(7, 7, 0), (7, 2, 5), (7, 7, 0)]);
}

#[test]
fn elements_go_in_name_order_taking_turns_among_sources() {
    assert_eq!(timeline(two_sources(json!(null))), "0s: a1 b1 a2 b2 a3 b3 b4 | 1s: a4 a5 b5 a6 b6 b7 b8");
    assert_eq!(timeline(two_sources(json!(4))), "0s: a1 b1 a2 b2 | 1s: a3 b3 a4 b4 | 2s: a5 b5 a6 b6 | 3s: b7 b8");
}

#[test]
fn a_cap_with_room_does_not_change_the_order() {
    let mut capped = two_sources(json!(4));
    capped["sources"]["ds1"]["max_threads"] = json!(8);
    assert_eq!(timeline(capped), timeline(two_sources(json!(4))));
}

#[test]
fn the_window_slides() {
    let mut world = World::new(tables(json!({}), &[("s", json!({"threads_per_trigger": 2}), "a b c d")]));
    world.behaviour = Box::new(|element| (Span(if element.name == "a" { 9_000 } else { 1_000 }), Outcome::Succeeded));
    world.run_trigger("t");
    world.drain();
    assert_eq!(world.timeline(), "0s: a b | 1s: c | 2s: d");
}

#[test]
fn groups_wait_for_one_another_unless_they_may_overlap() {
    let mut tables = tables(json!({}), &[("s", json!({"threads_per_trigger": 3}), "a b c d e")]);
    for (name, element) in [("a", "report"), ("b", "metric"), ("c", "calendar")] {
        tables["pipelines"][name]["element"] = json!(element);
    }
    assert_eq!(timeline(tables.clone()), "0s: d e | 1s: c | 2s: b | 3s: a");
    tables["triggers"]["t"]["overlap_stages"] = json!(true);
    assert_eq!(timeline(tables), "0s: d e c | 1s: b a");
}

#[test]
fn each_wait_names_the_limit_its_value_and_its_holders() {
    let mut tables = tables(
        json!({"max_concurrent_threads": 3}),
        &[
            ("crm", json!({}), "a1 a2 a3 a4"),
            ("sales", json!({"threads_per_trigger": 9}), "b1 b2 b3"),
            ("stock", json!({"max_threads": 1}), "c"),
        ],
    );
    tables["pipelines"]["a3"]["after"] = json!(["b1", "b2"]);
    tables["pipelines"]["a4"]["element"] = json!("report");
    tables["pipelines"]["d"] = json!({"from": {"source": "stock", "table": "any"}});
    let mut world = World::new(tables);
    let (run, other) = (world.run_trigger("t"), world.run_pipeline("d"));
    let waits = [(run, "a2"), (run, "b2"), (run, "a3"), (run, "a4"), (other, "d")];
    assert_eq!(
        waits.map(|(run, name)| world.reason(run, name).message.as_str()),
        [
            "crm has Threads per Trigger execution 1 (blank), held by a1",
            "The trigger's Max Concurrent Threads is 3, held by a1, b1 and c",
            "It starts when b1 and b2 have succeeded",
            "The reports start when the datasets have ended",
            "stock has Max Threads 1, held by c (run 1)",
        ]
    );
}

#[test]
fn raising_a_limit_starts_work_and_lowering_it_stops_none() {
    let mut world = World::new(two_sources(json!(2)));
    world.run_trigger("t");
    world.edit(|tables| tables["triggers"]["t"]["max_concurrent_threads"] = json!(null));
    assert_eq!(world.work.len(), 7);
    world.edit(|tables| tables["triggers"]["t"]["max_concurrent_threads"] = json!(1));
    assert_eq!(world.work.len(), 7);
    world.pass(Span::SECOND);
    assert_eq!(world.work.len(), 1);
}

fn with_second_trigger(mut tables: Value, elements: &str) -> Value {
    tables["triggers"]["u"] = json!({});
    elements.split(' ').for_each(|name| tables["pipelines"][name]["trigger"] = json!("u"));
    tables
}

#[test]
fn competing_runs_get_equal_shares() {
    let source = ("s", json!({"threads_per_trigger": 4, "max_threads": 4}), "a1 a2 a3 a4 a5 a6 a7 a8 b1 b2 b3 b4");
    let mut world = World::new(with_second_trigger(tables(json!({}), &[source]), "b1 b2 b3 b4"));
    world.run_trigger("t");
    world.run_trigger("u");
    world.drain();
    assert_eq!(world.timeline(), "0s: a1 a2 a3 a4 | 1s: b1 a5 b2 a6 | 2s: a7 b3 a8 b4");
}

#[test]
fn freed_threads_are_held_for_work_that_needs_several() {
    let source = ("s", json!({"threads_per_trigger": 2, "max_threads": 2}), "a1 a2 a3 a4 a5 a6 big");
    let mut tables = with_second_trigger(tables(json!({}), &[source]), "big");
    tables["pipelines"]["big"]["to"] = json!({"source": "s"});
    let mut world = World::new(tables);
    // Never do two of the small ones end together.
    world.behaviour = Box::new(|element| (Span(if element.name == "a1" { 500 } else { 1_000 }), Outcome::Succeeded));
    let run = world.run_trigger("t");
    world.run_trigger("u");
    world.pass(Span(600));
    assert_eq!(world.reason(run, "a3").reason, Reason::Reserved);
    world.drain();
    assert_eq!(world.timeline(), "0s: a1 a2 | 1s: big | 2s: a3 a4 | 3s: a5 a6");
}

#[test]
fn copies_in_both_directions_both_finish() {
    let mut tables =
        tables(json!({}), &[("a", json!({"max_threads": 1}), "ab"), ("b", json!({"max_threads": 1}), "ba")]);
    tables["pipelines"]["ab"]["to"] = json!({"source": "b"});
    tables["pipelines"]["ba"]["to"] = json!({"source": "a"});
    assert_eq!(timeline(tables), "0s: ab | 1s: ba");
}

#[test]
fn waiting_for_a_full_source_does_not_hold_an_idle_one() {
    let one = json!({"max_threads": 1});
    let mut tables = tables(json!({}), &[("a", one.clone(), "first both"), ("b", one, "only_b")]);
    tables["pipelines"]["both"]["to"] = json!({"source": "b"});
    let mut world = World::new(tables);
    ["first", "both", "only_b"].into_iter().for_each(|name| _ = world.run_pipeline(name));
    world.drain();
    assert_eq!(world.timeline(), "0s: first only_b | 1s: both");
}

#[test]
fn a_rate_limit_counts_starts_and_further_requests_alike() {
    let source = ("s", json!({"threads_per_trigger": 9, "rate_limit": ["2/s", "5/min"]}), "a b c d e");
    let mut world = World::new(tables(json!({}), &[source]));
    let run = world.run_trigger("t");
    assert_eq!(world.reason(run, "c").message, "s has used up its Rate Limit of 2/s");
    let request = world.engine.request("s", None);
    world.drain();
    assert_eq!(world.proceeded, [(Time(2_100), request)]);
    assert_eq!(world.timeline(), "0s: a b | 1.05s: c d | 61s: e");
}

#[test]
fn requests_that_keep_coming_do_not_starve_a_start() {
    let mut world = World::new(tables(json!({}), &[("s", json!({"rate_limit": "1/s"}), "a")]));
    (0..2).for_each(|_| _ = world.engine.request("s", None));
    world.run_trigger("t");
    (0..50).for_each(|_| _ = world.engine.request("s", None));
    world.drain();
    assert_eq!((world.timeline().as_str(), world.proceeded.len()), ("2.1s: a", 52));
}

#[test]
fn a_permit_takes_its_turn_at_a_capped_source() {
    let mut world = World::new(tables(json!({}), &[("s", json!({"max_threads": 1}), "a b")]));
    let run = world.run_trigger("t");
    world.pass(Span(500));
    let permit = world.engine.request_permit(vec!["s".into()], "a preview".into());
    world.pass(Span(5_000));
    assert_eq!(world.proceeded.len(), 1);
    assert_eq!(world.reason(run, "b").message, "s has Max Threads 1, held by a preview");
    world.engine.release(permit);
    world.settle();
    world.drain();
    assert_eq!(world.timeline(), "0s: a | 5.5s: b");
}

#[test]
fn a_forecast_matches_a_run_whose_elements_take_their_usual_time() {
    let mut world = World::new(two_sources(json!(3)));
    let usual = |name: &str| f64::from(name.as_bytes()[1] - b'0');
    let seconds = world.engine.config().pipelines.keys().map(|name| (name.clone(), usual(name))).collect();
    let (config, history) = (world.engine.config().clone(), History { runs: 1, seconds, ..History::default() });
    world.engine.learn("t", history.clone().into());
    world.behaviour = Box::new(move |element| (Span::from_seconds(usual(&element.name)), Outcome::Succeeded));
    let run = world.run_trigger("t");
    world.pass(Span(4_500));
    let elements: Vec<_> = world.seen[&run].elements.values().cloned().collect();
    let rest = forecast_rest(&config, world.run(run), &elements, &history, world.now).unwrap();
    world.drain();
    assert_eq!(forecast(&config, "t", &history, Time(0)).unwrap().length.seconds(), world.run(run).seconds);
    assert_eq!(rest.length.seconds() + 4.5, world.run(run).seconds);
    assert_eq!(forecast(&config, "t", &History::default(), Time(0)), None);
}
