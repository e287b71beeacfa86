//! The controller behind `auto`, against models of services.

use heddle_engine::Tuner;
use heddle_model::{Ground, Threads};

use crate::services::{Kind, Service};

const KNEES: [u32; 7] = [2, 3, 6, 12, 24, 40, 64];

fn service(kind: Kind, knee: u32, seed: u64) -> Service {
    Service { kind, knee, latency: 0.04, seconds: 60.0, seed }
}

fn cold() -> Tuner {
    Tuner::new(None, Threads::MOST_AUTO)
}

/// The smallest fixed count that is within 2% of the fastest, and the throughput of the fastest.
fn sweep(service: Service) -> (u32, f64) {
    let knee = service.knee;
    let speeds = [knee / 2, knee * 3 / 4, knee, knee + 1, knee * 3 / 2]
        .map(|count| (count, service.run(count, None).per_second));
    let best = speeds.iter().map(|(_, speed)| *speed).fold(0.0, f64::max);
    (speeds.iter().find(|(_, speed)| *speed >= 0.98 * best).unwrap().0, best)
}

fn nears_the_best_fixed_count(kind: Kind, least: f64) {
    let mut missed = Vec::new();
    for knee in KNEES {
        let (count, best) = sweep(service(kind, knee, 0));
        let outcomes =
            crate::what_if::seeds(0..2).map(|seed| (seed, service(kind, knee, seed).run(0, Some(&mut cold()))));
        let outcomes: Vec<_> =
            outcomes.map(|(seed, outcome)| (seed, outcome.per_second / best, outcome.settled)).collect();
        let (worst, most) = outcomes.iter().fold((1.0, 0), |(worst, most), one| (one.1.min(worst), one.2.max(most)));
        println!("{kind:?}, knee {knee}: at least {worst:.3} of the best, on at most {most} threads against {count}");
        let misses = outcomes.into_iter().filter(|(_, share, settled)| *share < least || *settled > 2 * count);
        missed.extend(misses.map(|miss| (knee, miss)));
    }
    assert!(missed.is_empty(), "(knee, (seed, share of the best, threads)): {missed:?}");
}

macro_rules! on_services {
    ($($test:ident: $kind:ident, $least:literal;)+) => {$(
        #[test]
        fn $test() {
            nears_the_best_fixed_count(Kind::$kind, $least);
        }
    )+};
}

on_services! {
    it_finds_a_capacity: Capacity, 0.9;
    it_stays_before_a_collapse: Collapse, 0.9;
    it_stays_under_429s_for_too_many_at_once: Refusing, 0.9;
    it_stays_near_a_quota_of_requests: Quota, 0.85;
    it_follows_a_capacity_that_halves: Halving, 0.9;
    it_sees_through_noise: Noisy, 0.9;
    it_fills_the_cpu_and_no_more: Cpu, 0.9;
    it_backs_off_from_errors_that_load_causes: Failing, 0.85;
}

#[test]
fn errors_that_load_does_not_cause_do_not_starve_it() {
    let service = service(Kind::Flaky, 12, 0);
    assert!(service.run(0, Some(&mut cold())).per_second > 0.85 * sweep(service).1);
}

#[test]
fn it_stays_under_a_fixed_cap_and_follows_one_that_is_lowered() {
    let mut tuner = Tuner::new(Some(50), 10);
    let outcome = service(Kind::Capacity, 64, 0).run(0, Some(&mut tuner));
    assert_eq!((outcome.most, outcome.settled), (10, 10));
    tuner.cap(4, 60.0);
    assert_eq!(tuner.take_decision().map(|decision| (decision.threads, decision.cause)), Some((4, Ground::Cap)));
}

#[test]
fn a_remembered_number_saves_the_climb_and_is_left_if_it_is_wrong() {
    let short = Service { seconds: 2.0, ..service(Kind::Capacity, 40, 0) };
    let (warm, cold) = (short.run(0, Some(&mut Tuner::new(Some(40), 256))), short.run(0, Some(&mut cold())));
    assert!(warm.per_second > 950.0 && cold.per_second < 850.0, "{} and {}", warm.per_second, cold.per_second);
    for remembered in [3, 200] {
        let settled = service(Kind::Capacity, 20, 0).run(0, Some(&mut Tuner::new(Some(remembered), 256))).settled;
        assert!((19..=24).contains(&settled), "{settled} from {remembered}");
    }
}

#[test]
fn it_does_not_climb_while_no_work_waits() {
    let mut tuner = cold();
    (0..1_000).for_each(|nth| tuner.finished(0.05, 1.0, false, f64::from(nth)));
    assert_eq!(tuner.limit(), 1);
}

#[test]
fn a_refused_trial_costs_no_thread_that_was_taken_before_it() {
    let (mut tuner, mut now) = (cold(), 0.0);
    while tuner.limit() < 128 {
        now += 0.04 / f64::from(tuner.limit());
        tuner.finished(0.04, 1.0, true, now);
    }
    (0..20).for_each(|_| tuner.refused(now));
    (0..60).for_each(|_| tuner.refused(now + 1.0));
    assert_eq!(tuner.limit(), 64);
    (0..10).for_each(|_| tuner.refused(now + 2.0));
    assert!(tuner.limit() < 64);
}

#[test]
fn it_climbs_again_after_an_outage() {
    let mut tuner = Tuner::new(Some(16), 256);
    (0..30).for_each(|second| tuner.refused(f64::from(second) - 30.0));
    assert_eq!(tuner.limit(), 1);
    let settled = Service { seconds: 10.0, ..service(Kind::Capacity, 16, 0) }.run(0, Some(&mut tuner)).settled;
    assert!(settled >= 15, "{settled}");
}
