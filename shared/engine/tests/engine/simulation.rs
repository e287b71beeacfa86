//! One seed picks the limits, the work and the faults. `HEDDLE_SEEDS=1000..9000` tries others.

use std::collections::BTreeMap;

use fastrand::Rng;
use heddle_engine::{Outcome, Target};
use heddle_model::{Checked, Reason, Span, Stop};
use serde_json::{Value, json};

use crate::oracle::Oracle;
use crate::world::World;

const SOURCES: usize = 4;
const TRIGGERS: usize = 3;
const PIPELINES: usize = 24;
const EVENTS: usize = 60;
const HEALTH_MAX: f64 = 10.0;

/// A value some of the time, and blank otherwise.
fn sometimes(rng: &mut Rng, chance: f32, value: impl FnOnce(&mut Rng) -> Value) -> Value {
    if rng.f32() < chance { value(rng) } else { Value::Null }
}

fn name(rng: &mut Rng, prefix: char, count: usize) -> String {
    format!("{prefix}{}", rng.usize(..count))
}

fn source(rng: &mut Rng) -> Value {
    json!({
        "kind": "sqlite",
        "path": "any.db",
        "threads_per_trigger": sometimes(rng, 0.7, |rng| json!(rng.u32(1..5))),
        "max_threads": sometimes(rng, 0.6, |rng| json!(rng.u32(1..5))),
        "rate_limit": sometimes(rng, 0.2, |rng| json!(format!("{}/s", rng.u32(1..4)))),
        "windows": sometimes(rng, 0.4, |rng| (0..rng.u8(1..4)).map(|_| window(rng)).collect()),
        "health": sometimes(rng, 0.25, |_| json!({"query": "select 1", "max": HEALTH_MAX, "every": "700ms"})),
    })
}

/// Within the first two minutes, since the simulation starts at midnight.
fn window(rng: &mut Rng) -> Value {
    let (from, time) = (rng.u32(..90), |second: u32| format!("00:{:02}:{:02}", second / 60, second % 60));
    json!({
        "from": time(from),
        "to": time(from + rng.u32(1..25)),
        "max_threads": rng.u32(..4),
        "rate_limit": sometimes(rng, 0.2, |rng| json!(format!("{}/s", rng.u32(1..4)))),
    })
}

fn trigger(rng: &mut Rng) -> Value {
    json!({
        "every": sometimes(rng, 0.5, |rng| json!(format!("{}s", rng.u32(2..20)))),
        "after": sometimes(rng, 0.2, |rng| json!([name(rng, 't', TRIGGERS)])),
        "max_concurrent_threads": sometimes(rng, 0.6, |rng| json!(rng.u32(1..6))),
        "overlap_stages": rng.bool(),
        "abort_on_error": rng.f32() < 0.2,
        "abort_after": sometimes(rng, 0.1, |_| json!("8s")),
    })
}

fn pipeline(rng: &mut Rng) -> Value {
    let element = rng.choice(["dataset", "dataset", "dataset", "calendar", "metric", "report"]);
    json!({
        "trigger": name(rng, 't', TRIGGERS),
        "element": element,
        "after": sometimes(rng, 0.6, |rng| json!([name(rng, 'p', PIPELINES)])),
        "retries": rng.u32(..3),
        "threads": sometimes(rng, 0.4, |rng| json!(rng.u32(2..6))),
        "steps": sometimes(rng, 0.2, |rng| json!([{"lookup": {"source": name(rng, 's', SOURCES), "query": "any", "into": "found"}}])),
        "timeout": sometimes(rng, 0.2, |_| json!("1s")),
        "from": {"source": name(rng, 's', SOURCES), "table": "any"},
        "to": {
            "source": sometimes(rng, 0.4, |rng| json!(name(rng, 's', SOURCES))),
            "mode": sometimes(rng, 0.2, |_| json!("append")),
        },
    })
}

/// The tables with one object drawn anew or deleted, unless a user could not have saved that.
fn edited(tables: &Value, rng: &mut Rng) -> Option<Value> {
    let mut tables = tables.clone();
    match rng.u32(..10) {
        0..2 => tables["sources"][name(rng, 's', SOURCES)] = source(rng),
        2..4 => tables["triggers"][name(rng, 't', TRIGGERS)] = trigger(rng),
        4 => _ = tables["pipelines"].as_object_mut()?.remove(&name(rng, 'p', PIPELINES)),
        _ => tables["pipelines"][name(rng, 'p', PIPELINES)] = pipeline(rng),
    }
    (!Checked::tables(&tables).has_errors()).then_some(tables)
}

fn first_tables(rng: &mut Rng) -> Value {
    let mut tables = json!({"pipelines": {}});
    (0..SOURCES).for_each(|n| tables["sources"][format!("s{n}")] = source(rng));
    (0..TRIGGERS).for_each(|n| tables["triggers"][format!("t{n}")] = json!({}));
    (0..5 * PIPELINES).fold(tables, |tables, _| edited(&tables, rng).unwrap_or(tables))
}

fn disturb(world: &mut World, oracle: &mut Oracle, rng: &mut Rng) {
    match rng.u32(..20) {
        0..5 => _ = world.engine.request_run(Target::Trigger(name(rng, 't', TRIGGERS)).into(), world.now),
        5..10 => _ = world.engine.request_run(Target::Pipeline(name(rng, 'p', PIPELINES)).into(), world.now),
        10..17 => {
            if let Some(tables) = edited(&world.tables, rng) {
                world.edit(|current| *current = tables);
            }
        }
        17..19 => {
            let runs: Vec<_> = world.engine.runs().map(|run| run.id).collect();
            if let Some(run) = rng.choice(runs) {
                world.stop(run, if rng.bool() { Stop::Abort } else { Stop::Cancel });
            }
        }
        _ => {
            oracle.crashed();
            world.crash_for(Span(rng.u64(..30_000)));
        }
    }
    world.settle();
}

fn simulate(seed: u64) -> Oracle {
    let mut rng = Rng::with_seed(seed);
    let (mut world, mut oracle) = (World::new(first_tables(&mut rng)), Oracle::default());
    let mut luck = rng.fork();
    world.behaviour = Box::new(move |_| {
        let outcome = if luck.f32() < 0.15 { Outcome::Failed("bad luck".into()) } else { Outcome::Succeeded };
        (Span(luck.u64(1..2_500)), outcome)
    });
    let (mut luck, mut is_loaded) = (rng.fork(), false);
    world.health = Box::new(move |_, threads, _| {
        is_loaded ^= luck.f32() < if is_loaded { 0.3 } else { 0.1 };
        match luck.u8(..30) {
            0 => (Span(5), Err("refused".into())),
            1 => (Span(4_000), Ok(0.0)),
            _ => (Span(luck.u64(1..50)), Ok(f64::from(threads) + if is_loaded { 1.5 * HEALTH_MAX } else { 6.0 })),
        }
    });
    for _ in 0..EVENTS {
        disturb(&mut world, &mut oracle, &mut rng);
        oracle.check(&world);
        let until = world.now + Span(rng.u64(..1_200));
        while world.step(until) {
            oracle.check(&world);
        }
        world.now = until;
    }

    world.edit(|tables| (0..TRIGGERS).for_each(|n| tables["triggers"][format!("t{n}")]["enabled"] = json!(false)));
    oracle.check(&world);
    let until = world.now + Span::HOUR;
    while world.step(until) {
        oracle.check(&world);
    }
    assert!(world.engine.is_idle(), "a thread was lost");
    for queue in world.engine.runs().flat_map(|run| &run.waiting) {
        assert!(matches!(queue.waiting.reason, Reason::Window | Reason::Stage | Reason::After), "{queue:?} is stuck");
    }
    // Some work has room only within a window, or in those of two sources at once.
    world.edit(|tables| {
        (0..SOURCES).for_each(|n| tables["sources"][format!("s{n}")] = json!({"kind": "sqlite", "path": "any.db"}))
    });
    world.drain();
    for record in world.seen.values() {
        assert!(record.run.status.has_ended(), "{:?} never ended", record.run);
        assert!(record.elements.values().all(|element| element.status.has_ended()));
    }
    oracle
}

/// Each is printed as it is taken, so that a failure shows its own.
pub fn seeds() -> impl Iterator<Item = u64> {
    let seeds = std::env::var("HEDDLE_SEEDS").unwrap_or("0..80".into());
    let (first, end) = seeds.split_once("..").unwrap();
    (first.parse().unwrap()..end.parse().unwrap()).inspect(|seed| println!("seed {seed}"))
}

#[test]
fn no_limit_is_exceeded_no_usable_thread_idles_and_everything_drains() {
    let mut reasons = BTreeMap::new();
    for seed in seeds() {
        reasons.extend(simulate(seed).reasons);
    }
    use Reason::*;
    let all = [
        MaxConcurrentThreads,
        ThreadsPerTrigger,
        MaxThreads,
        Reserved,
        RateLimit,
        Window,
        Health,
        Stage,
        After,
        Retry,
        PipelineBusy,
    ];
    assert_eq!(reasons.into_keys().collect::<Vec<_>>(), all, "the seeds do not reach every kind of wait");
}
