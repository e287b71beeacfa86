//! Predictions and advice for services that queue, collapse or lock, where each element is one request.

use std::collections::VecDeque;

use fastrand::Rng;
use heddle_engine::{Observed, WhatIf, learn};
use heddle_model::{Change, Span, Time};

use crate::services::normal;
use crate::what_if::{one_source, seeds};
use crate::world::config;

#[derive(Clone, Copy, Debug)]
enum Service {
    /// So many workers, with a queue before them.
    Queues(usize),
    /// Past so many requests it gets less done in all.
    Collapses(f64),
    /// This part of each request, its last, is done under one lock.
    Locks(f64),
}

const SERVICES: [Service; 6] = {
    use Service::*;
    [Queues(3), Queues(5), Collapses(3.0), Collapses(6.0), Locks(0.2), Locks(0.4)]
};

struct Trigger {
    service: Service,
    /// In milliseconds, longest first, which is also their order by name.
    work: Vec<f64>,
    observed: Vec<Observed>,
    luck: Rng,
}

impl Trigger {
    /// Few equal elements, or many skewed ones.
    fn all(seed: u64) -> impl Iterator<Item = Self> {
        let mut luck = Rng::with_seed(seed);
        let mut skewed = Vec::from_iter((0..48).map(|_| 200.0 * (0.6 * normal(&mut luck)).exp()));
        skewed.sort_by(|a, b| b.total_cmp(a));
        let triggers =
            SERVICES.into_iter().flat_map(move |service| [vec![500.0; 12], skewed.clone()].map(|work| (service, work)));
        triggers.map(move |(service, work)| Self { service, work, observed: Vec::new(), luck: luck.fork() })
    }

    fn simulate(&mut self, threads: usize, noise: f64) -> Vec<Observed> {
        let run = self.observed.last().map_or(1, |last| last.run + 1);
        let mut waiting = self
            .work
            .iter()
            .map(|work| work * (1.0 + noise * normal(&mut self.luck)))
            .enumerate()
            .collect::<VecDeque<_>>();
        // Each with its start, its work and what is left of that, in the order in which they have come.
        let (mut running, mut observed, mut at_lock) =
            (Vec::<(usize, i64, f64, f64)>::new(), Vec::new(), VecDeque::new());
        for now in 0.. {
            let before = running.len();
            running
                .extend(waiting.drain(..waiting.len().min(threads - before)).map(|(nth, work)| (nth, now, work, work)));
            // Requests that are sent together may overtake their neighbours.
            for place in (before + 1..running.len()).filter(|_| noise > 0.0 && self.luck.bool()).collect::<Vec<_>>() {
                running.swap(place - 1, place);
            }
            let load = running.len() as f64;
            for (place, (nth, _, work, left)) in running.iter_mut().enumerate() {
                *left -= match self.service {
                    Service::Queues(workers) => f64::from(place < workers),
                    Service::Collapses(knee) => (load / knee).max(1.0).powi(-2),
                    Service::Locks(part) if *left > part * *work => 1.0,
                    Service::Locks(_) => {
                        at_lock.extend((!at_lock.contains(nth)).then_some(*nth));
                        f64::from(at_lock[0] == *nth)
                    }
                };
            }
            for (nth, started, ..) in running.extract_if(.., |(.., left)| *left <= 0.0) {
                at_lock.retain(|other| *other != nth);
                let (name, source, started_at) = (format!("e{nth:02}"), "s".to_owned(), Time(started));
                observed.push(Observed { run, name, source, started_at, length: Span((now + 1 - started) as u64) });
            }
            if running.is_empty() && waiting.is_empty() {
                break;
            }
        }
        observed
    }

    fn true_seconds(&mut self, threads: usize) -> f64 {
        seconds(&self.simulate(threads, 0.0))
    }

    fn run(&mut self, threads: usize) -> f64 {
        let observed = self.simulate(threads, 0.01);
        self.observed.extend(observed.iter().cloned());
        seconds(&observed)
    }

    /// For each number of threads: the predicted seconds, whether they are doubtful, and the number that is advised.
    fn oracle(&self) -> impl Fn(usize) -> (f64, bool, usize) + use<> {
        let config = config(&one_source(self.work.len(), 1));
        let model = WhatIf::new(&config, "t", &learn(&self.observed)).unwrap();
        let limits = model.limits(&config, Time(0));
        move |threads| {
            let limits = model.with_threads(&limits, "s", threads as u32);
            let (prediction, advice) = (model.predict(&limits), model.advise(&limits, &model.smallest(&limits)));
            let advised =
                match advice.and_then(|advice| advice.suggestion).map(|suggestion| suggestion.changes).as_deref() {
                    None => threads,
                    Some([Change::ThreadsPerTrigger { value, .. }]) => *value as usize,
                    Some(changes) => panic!("{changes:?}"),
                };
            (prediction.length.seconds(), !prediction.extrapolated.is_empty(), advised)
        }
    }

    fn name(&self) -> String {
        format!("{:?} with {} elements", self.service, self.work.len())
    }
}

fn seconds(run: &[Observed]) -> f64 {
    run.iter().map(|one| one.started_at + one.length - Time(0)).max().unwrap().seconds()
}

const FIRST_RUNS: [[usize; 2]; 3] = [[1, 12], [12, 2], [2, 8]];

fn after_two_runs() -> impl Iterator<Item = (Trigger, [(usize, f64); 2])> {
    let all = seeds(0..1)
        .flat_map(|seed| FIRST_RUNS.into_iter().flat_map(move |first| Trigger::all(seed).map(move |one| (one, first))));
    all.map(|(mut trigger, first)| {
        let measured = first.map(|threads| (threads, trigger.run(threads)));
        (trigger, measured)
    })
}

#[test]
fn what_has_been_run_is_predicted_as_measured_and_the_rest_is_close_or_marked_as_doubtful() {
    let (mut wrong, mut trusted, mut all) = (Vec::new(), 0, 0);
    for (mut trigger, measured) in after_two_runs() {
        let predict = trigger.oracle();
        for threads in [1, 2, 3, 4, 6, 8, 12] {
            let (predicted, is_doubtful, _) = predict(threads);
            let was_run = measured.iter().find(|(tried, _)| *tried == threads).map(|(_, seconds)| *seconds);
            let error = (predicted / was_run.unwrap_or_else(|| trigger.true_seconds(threads)) - 1.0).abs();
            if if was_run.is_some() { error > 0.05 || is_doubtful } else { error > 0.15 && !is_doubtful } {
                wrong.push(format!("{} after {measured:.2?} at {threads}: {error:.2}", trigger.name()));
            }
            (trusted, all) =
                (trusted + u32::from(was_run.is_none() && !is_doubtful), all + u32::from(was_run.is_none()));
        }
    }
    println!("{trusted} of {all} untried settings are trusted");
    assert!(wrong.is_empty() && 4 * trusted >= all, "{wrong:#?}");
}

#[test]
fn following_the_advice_ends_near_the_best_time_within_three_runs() {
    let mut wrong = Vec::new();
    for (mut trigger, [_, (mut threads, _)]) in after_two_runs() {
        let mut way = Vec::new();
        while let (.., advised) = trigger.oracle()(threads)
            && advised != threads
            && way.len() < 3
        {
            threads = advised;
            way.push((threads, trigger.run(threads)));
        }
        let best = (1..=12).map(|threads| trigger.true_seconds(threads)).fold(f64::MAX, f64::min);
        // It may still be offered fewer threads, but none that are slower.
        let ratio = trigger.true_seconds(threads).max(trigger.true_seconds(trigger.oracle()(threads).2)) / best;
        if ratio > 1.05 {
            wrong.push(format!("{}: {way:.2?} ends at {ratio:.3} of {best}", trigger.name()));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn the_knee_of_an_api_with_three_workers_is_found_from_two_runs() {
    let mut trigger = Trigger::all(0).next().unwrap();
    _ = (trigger.run(1), trigger.run(12));
    let (predicted, is_doubtful, advised) = trigger.oracle()(3);
    assert!((predicted - 2.0).abs() < 0.06 && !is_doubtful, "{predicted}");
    assert_eq!((advised, trigger.oracle()(12).2), (3, 3));
}
