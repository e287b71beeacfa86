//! `"auto"` in the engine: a source's threads, and what is remembered of row threads.

use heddle_engine::Outcome;
use heddle_model::{Decision, Ground, Span, Time};
use serde_json::{Value, json};

use crate::what_if::one_source;
use crate::world::World;

fn world_with(change: impl FnOnce(&mut Value)) -> World {
    let mut tables = one_source(400, 1);
    tables["sources"]["s"]["threads_per_trigger"] = json!("auto");
    change(&mut tables);
    World::new(tables)
}

/// Returns the most that ran at once, and the limit at the end.
fn run_on_six_workers(world: &mut World) -> (usize, u32) {
    let mut free_at = [Time(0); 6];
    world.behaviour = Box::new(move |element| {
        let (start, worker) = (element.attempts[0].started_at, free_at.iter_mut().min().unwrap());
        *worker = start.max(*worker) + Span::SECOND;
        (*worker - start, Outcome::Succeeded)
    });
    let (run, mut most) = (world.run_trigger("t"), 0);
    while world.step(Time(i64::MAX)) {
        most = most.max(world.work.len());
    }
    (most, world.run(run).limits.sources[0].threads())
}

#[test]
fn a_source_finds_its_threads_and_starts_there_in_the_next_run() {
    let mut world = world_with(|_| {});
    let (_, found) = run_on_six_workers(&mut world);
    assert!((5..=12).contains(&found), "{found}");
    assert!(world.now < Time(85_000), "400 seconds of work took until {}", world.now.0);

    let run = world.run_trigger("t");
    assert!((6..=12).contains(&world.work.len()), "{}", world.work.len());
    assert!(
        world
            .reason(run, world.seen[&run].elements.values().find(|one| one.attempts.is_empty()).unwrap().name.as_str())
            .message
            .contains("(auto)")
    );
}

#[test]
fn a_source_stays_under_its_max_threads_and_its_triggers_max() {
    let mut capped = world_with(|tables| tables["sources"]["s"]["max_threads"] = json!(3));
    assert_eq!(run_on_six_workers(&mut capped), (3, 3));
    let mut capped = world_with(|tables| tables["triggers"]["t"]["max_concurrent_threads"] = json!(4));
    assert_eq!(run_on_six_workers(&mut capped), (4, 4));
}

#[test]
fn a_pause_takes_threads_from_a_source() {
    let mut world = world_with(|_| {});
    let run = world.run_trigger("t");
    world.pass(Span(9_000));
    let before = world.run(run).limits.threads;
    (0..3).for_each(|_| world.engine.pause("s", world.now + Span::SECOND));
    world.settle();
    assert!(
        before >= 8 && world.run(run).limits.threads == before - 3,
        "from {before} to {}",
        world.run(run).limits.threads
    );
}

#[test]
fn row_threads_start_from_what_was_settled_and_are_forgotten_with_their_pipeline() {
    let mut world = world_with(|tables| tables["pipelines"]["e00"]["threads"] = json!("auto"));
    let run = world.run_pipeline("e00");
    assert_eq!(world.element(run, "e00").row_threads, 1);
    let trial = Decision { time: Time(0), threads: 9, settled: 7, cause: Ground::Trial, per_second: None };
    world.engine.tuned(*world.work.keys().next().unwrap(), trial, world.now);
    world.drain();
    assert_eq!(world.element(run, "e00").row_threads, 9);
    let run = world.run_pipeline("e00");
    assert_eq!(world.element(run, "e00").row_threads, 7);

    world.drain();
    let pipeline = world.tables["pipelines"]["e00"].clone();
    world.edit(|tables| _ = tables["pipelines"].as_object_mut().unwrap().remove("e00"));
    world.edit(|tables| tables["pipelines"]["e00"] = pipeline);
    let run = world.run_pipeline("e00");
    assert_eq!(world.element(run, "e00").row_threads, 1);
}
