//! Predictions: the quick replay against the engine, the order against its lower bound, and what is learnt of load.

use std::ops::Range;

use fastrand::Rng;
use heddle_engine::{Observed, WhatIf, forecast, learn};
use heddle_model::{Checked, Config, Curve, History, Slowdown, Span, Time, Tried};
use serde_json::{Value, json};

use crate::services::normal;
use crate::world::{World, config, tables};

/// `HEDDLE_SEEDS=0..500` tries others.
pub fn seeds(usual: Range<u64>) -> Range<u64> {
    let chosen = std::env::var("HEDDLE_SEEDS").ok();
    let bounds = chosen.as_deref().and_then(|seeds| seeds.split_once(".."));
    bounds.map_or(usual, |(first, end)| first.parse().unwrap()..end.parse().unwrap())
}

fn random_trigger(rng: &mut Rng) -> (Config, History) {
    let blank_or = |rng: &mut Rng, chance: f32, range: Range<u32>| (rng.f32() < chance).then(|| rng.u32(range));
    let trigger = json!({"max_concurrent_threads": blank_or(rng, 0.6, 1..8), "overlap_stages": rng.bool()});
    let (mut tables, mut history) = (json!({"triggers": {"t": trigger}}), History::default());
    let sharing = if rng.bool() { 0.5 } else { 0.0 };
    for source in 0..4 {
        tables["sources"][format!("s{source}")] = json!({
            "kind": "sqlite",
            "path": "any.db",
            "threads_per_trigger": blank_or(rng, 0.8, 1..6),
            "max_threads": blank_or(rng, sharing, 2..5),
            "rate_limit": blank_or(rng, sharing / 2.0, 1..4).map(|requests| format!("{requests}/s")),
            "windows": Value::from_iter((0..2).filter(|_| rng.f32() < sharing / 2.0).collect::<Vec<_>>().into_iter().map(|_| {
                let (from, rate) = (rng.u32(..20), blank_or(rng, 0.3, 1..4).map(|requests| format!("{requests}/s")));
                let [from, to] = [from, from + rng.u32(1..9)].map(|second| format!("00:00:{second:02}"));
                json!({"from": from, "to": to, "max_threads": rng.u32(..6), "rate_limit": rate})
            })),
        });
        let tried = [1, 4].map(|threads| Tried { threads, ratio: 0.5 + rng.f64() });
        history.tried.extend(rng.bool().then(|| (format!("s{source}"), tried.to_vec())));
        let curve = Curve { weight: 0.2, knee: 1.5, contention: rng.f64(), coherency: 0.05 };
        let slowdown = Slowdown { curves: [curve; 5], workers: blank_or(rng, 0.3, 1..4), ..Slowdown::default() };
        history.sources.extend(rng.bool().then(|| (format!("s{source}"), slowdown)));
    }
    for nth in 0..40 {
        let (name, source) = (format!("e{nth:02}"), |rng: &mut Rng| format!("s{}", rng.u8(..4)));
        let mut pipeline = json!({"trigger": "t", "from": {"source": source(rng), "table": "any"}});
        if nth >= 30 {
            pipeline["element"] = json!("report");
        } else if rng.u8(..4) == 0 {
            pipeline["to"] = json!({"source": source(rng), "table": name});
        }
        pipeline["after"] = (0..nth).filter(|_| rng.u8(..60) == 0).map(|before| format!("e{before:02}")).collect();
        history.seconds.extend((rng.u8(..10) > 0).then(|| (name.clone(), f64::from(rng.u32(0..12)) / 4.0)));
        tables["pipelines"][name] = pipeline;
    }
    let checked = Checked::tables(&tables);
    assert!(!checked.has_errors(), "{:?}", checked.problems);
    (checked.config, history)
}

#[test]
fn the_quick_replay_ends_at_the_same_millisecond_as_the_engine() {
    for seed in seeds(0..150) {
        let (config, history) = random_trigger(&mut Rng::with_seed(seed));
        let model = WhatIf::new(&config, "t", &history).unwrap();
        let (by_engine, limits) = (forecast(&config, "t", &history, Time(0)).unwrap(), model.limits(&config, Time(0)));
        assert_eq!((by_engine.bars.len(), by_engine.length), (40, model.length(&limits)), "seed {seed}");
    }
}

pub fn history(seconds: &[(&str, f64)]) -> History {
    History {
        runs: 1,
        seconds: seconds.iter().map(|(name, seconds)| ((*name).to_owned(), *seconds)).collect(),
        ..History::default()
    }
}

fn timeline(tables: Value, seconds: &'static [(&str, f64)]) -> String {
    let (mut world, history) = (World::new(tables), history(seconds));
    world.engine.learn("t", history.clone().into());
    world.behaviour = Box::new(move |element| {
        (Span::from_seconds(history.seconds[&element.name]), heddle_engine::Outcome::Succeeded)
    });
    world.run_trigger("t");
    world.drain();
    world.timeline()
}

#[test]
fn long_elements_long_chains_and_the_most_loaded_source_go_first() {
    let mut one_source = tables(json!({}), &[("s", json!({"threads_per_trigger": 2}), "a b c")]);
    assert_eq!(timeline(one_source.clone(), &[("a", 1.0), ("b", 1.0), ("c", 2.0)]), "0s: c a | 1s: b");

    one_source["pipelines"]["d"] = json!({"trigger": "t", "after": ["c"], "from": {"source": "s", "table": "any"}});
    assert_eq!(timeline(one_source, &[("a", 2.0), ("b", 2.0), ("c", 1.0), ("d", 3.0)]), "0s: c a | 1s: d | 2s: b");

    let sources = [("wide", json!({"threads_per_trigger": 2}), "a b"), ("narrow", json!({}), "x y z")];
    let seconds = &[("a", 1.5), ("b", 1.5), ("x", 1.0), ("y", 1.0), ("z", 1.0)];
    assert_eq!(
        timeline(tables(json!({"max_concurrent_threads": 2}), &sources), seconds),
        "0s: x a | 1s: y | 1.5s: b | 2s: z"
    );
}

#[test]
fn on_skewed_work_the_order_comes_within_five_per_cent_of_the_lower_bound() {
    let mut ratios = Vec::new();
    for seed in seeds(0..40) {
        let mut rng = Rng::with_seed(seed);
        let (max, threads) = (rng.u32(3..9), [rng.u32(1..5), rng.u32(2..6), rng.u32(2..9)]);
        let (mut tables, mut history) =
            (json!({"triggers": {"t": {"max_concurrent_threads": max}}}), History::default());
        let (mut work, mut chains) = ([0.0; 3], Vec::<f64>::new());
        for nth in 0..60 {
            let (source, seconds) = (rng.usize(..3), normal(&mut rng).exp());
            let before = (nth > 0 && rng.u8(..6) == 0).then(|| rng.usize(..nth));
            tables["sources"][format!("s{source}")] =
                json!({"kind": "http", "url": "http://any", "threads_per_trigger": threads[source]});
            let after: Vec<String> = before.iter().map(|before| format!("e{before}")).collect();
            tables["pipelines"][format!("e{nth}")] =
                json!({"trigger": "t", "after": after, "from": {"source": format!("s{source}")}});
            history.seconds.insert(format!("e{nth}"), seconds);
            work[source] += seconds;
            chains.push(seconds + before.map_or(0.0, |before| chains[before]));
        }
        let of_sources = (0..3).map(|source| work[source] / f64::from(threads[source]));
        let bound = of_sources.chain(chains).fold(work.iter().sum::<f64>() / f64::from(max), f64::max);
        ratios.push(forecast(&config(&tables), "t", &history, Time(0)).unwrap().length.seconds() / bound);
    }
    let mean = ratios.iter().sum::<f64>() / ratios.len() as f64;
    println!("{mean:.3} of the lower bound");
    assert!(mean < 1.05, "{mean}");
}

/// A run of this work on one source whose requests all slow down together, a millisecond at a time.
pub fn observe(run: i64, work: &[f64], threads: usize, factor: impl Fn(f64) -> f64) -> Vec<Observed> {
    observe_in_order(run, work.iter().copied().enumerate().collect(), threads, factor)
}

fn observe_in_order(run: i64, work: Vec<(usize, f64)>, threads: usize, factor: impl Fn(f64) -> f64) -> Vec<Observed> {
    let (mut waiting, mut running, mut observed) = (work.into_iter(), Vec::new(), Vec::new());
    for now in 0.. {
        running.extend(waiting.by_ref().take(threads - running.len()).map(|(nth, work)| (nth, Time(now), work)));
        if running.is_empty() {
            break;
        }
        let progress = 1.0 / factor(running.len() as f64);
        running.iter_mut().for_each(|(.., left)| *left -= progress);
        observed.extend(running.extract_if(.., |(.., left)| *left <= 0.0).map(|(nth, started_at, _)| Observed {
            run,
            name: format!("e{nth:02}"),
            source: "s".to_owned(),
            started_at,
            length: Time(now + 1) - started_at,
        }));
    }
    observed
}

pub fn one_source(elements: usize, threads: usize) -> Value {
    let names: Vec<String> = (0..elements).map(|nth| format!("e{nth:02}")).collect();
    tables(json!({}), &[("s", json!({"threads_per_trigger": threads}), &names.join(" "))])
}

/// The error at each of some untried limits, and whether it is called extrapolated, given runs at 12 and at 2 threads.
fn errors(factor: fn(f64) -> f64, noise: f64, seed: u64) -> [(f64, bool); 5] {
    let mut rng = Rng::with_seed(seed);
    let work: Vec<f64> = (0..48).map(|_| 200.0 * (0.4 * normal(&mut rng)).exp()).collect();
    let mut run = |id, threads| {
        let mut noisy: Vec<_> = work.iter().map(|work| work * (1.0 + noise * normal(&mut rng))).enumerate().collect();
        // Only the first run has no history to be ordered by.
        if id > 1 {
            noisy.sort_by(|a, b| work[b.0].total_cmp(&work[a.0]));
        }
        observe_in_order(id, noisy, threads, factor)
    };
    let history = learn(&[run(1, 12), run(2, 2)].concat());
    [1, 4, 6, 8, 16].map(|threads| {
        let actual = run(3, threads).iter().map(|one| (one.started_at + one.length).0).max().unwrap();
        let config = config(&one_source(48, threads));
        let model = WhatIf::new(&config, "t", &history).unwrap();
        let predicted = model.predict(&model.limits(&config, Time(0)));
        ((predicted.length.0 as f64 / actual as f64 - 1.0).abs(), !predicted.extrapolated.is_empty())
    })
}

type Factor = fn(f64) -> f64;

/// Each with the error that is allowed.
const SERVICES: [(&str, Factor, f64); 5] = [
    ("no slowdown", |_| 1.0, 0.05),
    ("four cores", |load| (load / 4.0).max(1.0), 0.15),
    ("contention", |load| 1.0 + 0.15 * (load - 1.0), 0.15),
    ("coherency", |load| 1.0 + 0.05 * (load - 1.0) + 0.03 * load * (load - 1.0), 0.15),
    ("collapse", |load| (load / 4.0).max(1.0).powi(2), 0.15),
];

#[test]
fn runs_at_two_settings_predict_others() {
    let worst = SERVICES.map(|(name, factor, allowed)| {
        let errors = seeds(0..3).flat_map(|seed| errors(factor, 0.01, seed));
        (name, errors.map(|(error, _)| error).fold(0.0, f64::max), allowed)
    });
    println!("{worst:.3?}");
    assert!(worst.iter().all(|(_, error, allowed)| error < allowed), "{worst:?}");
}

#[test]
fn where_noise_leaves_the_curve_in_doubt_a_prediction_says_that_it_extrapolates() {
    let all = SERVICES.iter().flat_map(|(_, factor, _)| seeds(0..3).flat_map(|seed| errors(*factor, 0.05, seed)));
    let (doubted, trusted): (Vec<_>, Vec<_>) = all.partition(|(_, is_extrapolated)| *is_extrapolated);
    let wrong = |errors: &[(f64, bool)]| errors.iter().filter(|(error, _)| *error > 0.15).count();
    println!(
        "wrong: {} of {} doubted, {} of {} others",
        wrong(&doubted),
        doubted.len(),
        wrong(&trusted),
        trusted.len()
    );
    assert!(doubted.len() >= 9 && trusted.len() >= 9 && wrong(&trusted) == 0);
}

#[test]
fn neither_noise_nor_one_run_nor_a_slightly_busier_day_is_taken_for_a_slowdown() {
    for seed in seeds(0..10) {
        let mut rng = Rng::with_seed(seed);
        let mut run = |id, threads, mean: f64, noise: f64| {
            let work: Vec<f64> = (0..30).map(|_| mean * (noise * normal(&mut rng)).exp()).collect();
            observe(id, &work, threads, |_| 1.0)
        };
        let noisy = [run(1, 2, 100.0, 0.3), run(2, 8, 100.0, 0.3)].concat();
        let busier = [run(1, 2, 100.0, 0.01), run(2, 8, 105.0, 0.01)].concat();
        for observed in [noisy, busier, run(1, 8, 100.0, 0.3)] {
            assert!(learn(&observed).sources["s"].is_flat(), "seed {seed}");
        }
    }
}
