//! Limits that follow a source's health.

use heddle_engine::{Outcome, why};
use heddle_model::{History, Reason, Span, Stop, Time};
use serde_json::{Value, json};

use crate::world::{World, tables};

const MAX: f64 = 40.0;

fn health() -> Value {
    json!({"query": "select 1", "max": MAX, "every": "1s"})
}

/// The element `a` sends rows to `erp` for an hour. `reading` is given Heddle's threads there, and the second.
fn sending(threads: u32, mut reading: impl FnMut(f64, i64) -> Result<f64, String> + 'static) -> World {
    let mut tables = tables(json!({}), &[("erp", json!({"health": health()}), ""), ("files", json!({}), "a")]);
    (tables["pipelines"]["a"]["to"], tables["pipelines"]["a"]["threads"]) = (json!({"source": "erp"}), json!(threads));
    tables["pipelines"]["a"]["steps"] = json!([{"lookup": {"source": "erp", "query": "any", "into": "found"}}]);
    let mut world = World::new(tables);
    world.behaviour = Box::new(|_| (Span::HOUR, Outcome::Succeeded));
    world.health = Box::new(move |_, threads, now| (Span(10), reading(threads.into(), now.0 / 1_000)));
    world.run_trigger("t");
    world.pass(Span(500));
    world
}

/// The threads that it may use after each of the next readings.
fn course(world: &mut World, readings: usize) -> Vec<u32> {
    let next = |_| {
        world.pass(Span::SECOND);
        world.sources["erp"].limit.unwrap_or(u32::MAX).min(world.row_threads("a") as u32)
    };
    (0..readings).map(next).collect()
}

#[test]
fn it_is_paused_within_three_readings_of_a_load_and_at_full_speed_within_ten_of_its_end() {
    for threads in [1, 4, 16, 32] {
        let mut world = sending(threads, |own, second| Ok(own + if (3..9).contains(&second) { 60.0 } else { 2.0 }));
        let course = course(&mut world, 18);
        assert_eq!((course[1], &course[4..8], course[17]), (threads, &[0; 4][..], threads), "{course:?}");
        assert!(threads < 4 || course[2] > course[3] && course[3] > 0, "not step by step: {course:?}");
        assert!(
            course[8..].windows(2).all(|pair| (pair[0]..=2 * pair[0]).contains(&pair[1])),
            "not gently: {course:?}"
        );
    }
}

#[test]
fn where_its_own_threads_are_the_load_it_settles_under_the_maximum_without_swinging() {
    type Reading = fn(f64) -> Result<f64, String>;
    let sources: [(Reading, u32); 4] = [
        (|own| Ok(own + 29.5), 10),
        (|own| Ok(6.0 * own + 1.0), 6),
        (|own| Ok(10.0 + (own / 8.0).powi(4)), 18),
        (|own| if own > 12.0 { Err("it is too busy to answer".into()) } else { Ok(1.0) }, 12),
    ];
    for (reading, room) in sources {
        let mut world = sending(64, move |own, _| reading(own));
        let course = course(&mut world, 200);
        let over = course[30..].iter().filter(|threads| **threads > room).count();
        assert!(over <= 5 && course[30..].iter().all(|threads| threads.abs_diff(room) <= 1), "{room}: {course:?}");
    }
}

#[test]
fn from_a_balance_it_is_at_full_speed_within_ten_readings_too() {
    let mut world = sending(32, |own, second| Ok(own + if second < 300 { 35.0 } else { 0.0 }));
    let course = course(&mut world, 309);
    assert_eq!((course[290], course[308]), (5, 32), "{course:?}");
}

#[test]
fn a_source_is_asked_before_its_work_starts_and_only_while_it_has_some() {
    let mut world = World::new(tables(json!({}), &[("erp", json!({"health": health()}), "a b")]));
    world.pass(Span::MINUTE);
    let run = world.run_trigger("t");
    assert_eq!(world.reason(run, "a").message, "The health of erp is being read");
    world.drain();
    world.pass(Span::HOUR);
    world.settle();
    assert_eq!(world.timeline(), "60.01s: a | 61.01s: b");
    assert_eq!(Vec::from_iter(world.checks.iter().map(|(time, _)| time.0)), [60_000, 61_000, 62_000]);
    assert_eq!((&world.sources["erp"].health, world.sources["erp"].limit), (&None, None));
}

#[test]
fn a_check_that_fails_or_hangs_is_unhealthy_and_says_so() {
    for (length, answer, words) in
        [(Span(10), Err("no such table".to_owned()), "no such table"), (Span(30_000), Ok(0.0), "no answer within 2s")]
    {
        let mut world = World::new(tables(json!({}), &[("erp", json!({"health": health()}), "a")]));
        world.health =
            Box::new(move |_, _, now| if now < Time(9_000) { (length, answer.clone()) } else { (Span(10), Ok(0.0)) });
        let run = world.run_trigger("t");
        world.pass(Span(8_500));
        let waiting = world.reason(run, "a");
        assert!(waiting.reason == Reason::Health && waiting.message.contains(words), "{waiting:?}");
        assert_eq!((waiting.until, world.checks.len()), (Some(Time(9_000)), if length.0 == 10 { 9 } else { 1 }));
        world.drain();
        assert_eq!(
            why(world.engine.config(), world.run(run), world.timings(run), &History::default()).limit,
            Some(Reason::Health)
        );
    }
}

#[test]
fn a_check_counts_against_the_rate_limit_and_starves_no_work() {
    let mut world =
        World::new(tables(json!({}), &[("erp", json!({"health": health(), "rate_limit": "1/20s"}), "a b")]));
    world.run_trigger("t");
    world.drain();
    assert_eq!(world.timeline(), "21s: a | 63s: b");
    assert_eq!(Vec::from_iter(world.checks.iter().map(|(time, _)| time.0)), [0, 42_000]);
}

#[test]
fn a_connection_test_gets_through_to_a_source_that_its_health_has_paused() {
    let mut world = sending(1, |_, _| Ok(MAX + 1.0));
    let (test, preview) = (
        world.engine.request_test(vec!["erp".into()]),
        world.engine.request_permit(vec!["erp".into()], "a preview".into()),
    );
    world.settle();
    assert_eq!(world.proceeded, [(world.now, test)]);
    assert_eq!(world.engine.permit_waits_for(preview).unwrap().reason, Reason::Health);
    world.stop(1, Stop::Cancel);
}

#[test]
fn work_that_needs_two_threads_at_once_comes_back_gently_too() {
    let names = Vec::from_iter((0..20).map(|nth| format!("e{nth}"))).join(" ");
    let mut tables = tables(json!({}), &[("erp", json!({"health": health(), "threads_per_trigger": 20}), &names)]);
    tables["pipelines"]
        .as_object_mut()
        .unwrap()
        .values_mut()
        .for_each(|pipeline| pipeline["to"] = json!({"source": "erp"}));
    let mut world = World::new(tables);
    world.behaviour = Box::new(|_| (Span::HOUR, Outcome::Succeeded));
    world.health = Box::new(|_, _, now| (Span(10), Ok(if now < Time(500) { MAX + 1.0 } else { 0.0 })));
    world.run_trigger("t");
    let threads = [0; 5].map(|_| {
        world.pass(Span::SECOND);
        world.threads_on("erp")
    });
    assert_eq!(threads, [0, 0, 2, 4, 8]);
}
