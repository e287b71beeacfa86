//! Finds the slowdown under which each element did the same work in each of its runs.

use heddle_model::{Curve, Slowdown};

/// The seconds that an attempt spent under each load.
pub(super) type Exposure = Vec<(u32, f64)>;

/// A slowdown must explain this share of the differences between runs.
const EXPLAINS: f64 = 0.3;
/// And it must come to this much, or one run on a busier day would pass for a knee.
const MATERIAL: f64 = 1.1;
/// Times are known only to the millisecond, so a closer fit is no better.
const EXACT: f64 = 1e-6;
/// A curve that is less likely than this, beside the likeliest, is left out.
const PLAUSIBLE: f64 = 0.05;

fn shape(knee: f64, contention: f64, coherency: f64) -> Curve {
    Curve { weight: 0.0, knee, contention, coherency }
}

/// `elements` has the attempts of each element. `queued` gives their [`deviance`] if the source has so many workers.
/// Without evidence of a slowdown there is none.
pub(super) fn fit(elements: &[Vec<Exposure>], queued: impl Fn(u32) -> f64) -> Slowdown {
    let peak = elements.iter().flatten().flatten().map(|(load, _)| *load).max().unwrap_or(1);
    let freedom = elements.iter().map(|attempts| attempts.len() - 1).sum::<usize>() as f64;
    let unexplained = misfit(elements, peak, &Curve::default());
    if peak < 2 || freedom < 2.0 || unexplained <= 2.0 * EXACT {
        return Slowdown::default();
    }
    // Each parameter goes from 0 to 1.
    let (knee, strength) = (|at: f64| f64::from(peak).powf(at), |at: f64| 2.0 * at.powi(3));
    let best_of = |shape: &dyn Fn(f64) -> Curve| {
        let (at, misfit) = lowest(|at| misfit(elements, peak, &shape(at)));
        (shape(at), misfit)
    };
    let best_of_two = |shape: &dyn Fn(f64, f64) -> Curve| {
        let (first, _) = lowest(|first| best_of(&|second| shape(first, second)).1);
        best_of(&|second| shape(first, second))
    };
    let candidates = [
        // A capacity that all elements share, as they do cores, or workers to which each sends many requests.
        (1.0, best_of(&|at| shape(knee(at), 1.0 / knee(at), 0.0))),
        // Amdahl's law.
        (1.0, best_of(&|at| shape(1.0, strength(at), 0.0))),
        // The Universal Scalability Law.
        (2.0, best_of_two(&|first, second| shape(1.0, strength(first) / 2.0, strength(second) / f64::from(peak)))),
        // A collapse, where each request past the knee slows all others. Where runs have had only a few threads or very
        // many, it fits as well as the curves above, and so keeps a prediction in doubt until the middle has been tried.
        (1.0, best_of(&|at| shape(knee(at), 1.0 / knee(at), 1.0 / knee(at).powi(2)))),
        // Workers that get less done the more waits for them.
        (2.0, best_of_two(&|at, second| shape(knee(at), 1.0 / knee(at), strength(second) / knee(at).powi(2)))),
    ];
    // Akaike's information criterion.
    let score = |parameters: f64, misfit: f64| freedom * misfit.ln() + 2.0 * parameters;
    let (best, least) = candidates.iter().fold((f64::MAX, f64::MAX), |(best, least), (parameters, (_, misfit))| {
        (score(*parameters, *misfit).min(best), misfit.min(least))
    });
    let mut curves = candidates.map(|(parameters, (curve, misfit))| {
        likelihood_beside(best, score(parameters, misfit))
            .map_or_else(Curve::default, |weight| Curve { weight, ..curve })
    });
    let all: f64 = curves.iter().map(|curve| curve.weight).sum();
    curves.iter_mut().for_each(|curve| curve.weight /= all);
    let (workers, queueing) = best_workers(peak, queued);
    let (slowdown, best, least) = if score(1.0, queueing) < best {
        let curve = Curve { weight: 1.0, ..shape(workers.into(), 1.0 / f64::from(workers), 0.0) };
        let curves = std::array::from_fn(|nth| if nth == 0 { curve } else { Curve::default() });
        (Slowdown { curves, workers: Some(workers), ..Slowdown::default() }, score(1.0, queueing), queueing)
    } else {
        (Slowdown { curves, ..Slowdown::default() }, best, least)
    };
    let convinces =
        likelihood_beside(best, score(0.0, unexplained)).is_none() && least < (1.0 - EXPLAINS) * unexplained;
    if convinces && slowdown.factor(peak) >= MATERIAL { slowdown } else { Slowdown::default() }
}

/// With half of the usual weight of evidence, since the elements of a run share their luck.
fn likelihood_beside(best: f64, score: f64) -> Option<f64> {
    Some(((best - score) / 4.0).exp()).filter(|likelihood| *likelihood >= PLAUSIBLE)
}

/// The number of workers below the peak that fits best, and its misfit.
fn best_workers(peak: u32, misfit: impl Fn(u32) -> f64) -> (u32, f64) {
    let best = |tried: &mut dyn Iterator<Item = u32>| {
        tried.map(|workers| (workers, misfit(workers))).min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((1, f64::MAX))
    };
    let (near, _) = best(&mut super::suggest::ladder(peak - 1));
    best(&mut (near - near / 5..=(near + near / 5).min(peak - 1)))
}

fn misfit(elements: &[Vec<Exposure>], peak: u32, curve: &Curve) -> f64 {
    let speeds: Vec<f64> = (0..=peak).map(|load| 1.0 / curve.factor(load.into())).collect();
    let work = |exposure: &Exposure| {
        let mut work = 0.0;
        for (load, seconds) in exposure {
            work += seconds * speeds[*load as usize];
        }
        work
    };
    deviance(elements.iter().map(|attempts| attempts.iter().map(work)))
}

/// How far the attempts of each element differ in their work. It is the Poisson deviance, under which the sums of the
/// runs agree, and those decide a run's length.
pub(super) fn deviance(elements: impl Iterator<Item = impl ExactSizeIterator<Item = f64>>) -> f64 {
    let (mut deviance, mut all) = (0.0, 0.0);
    for attempts in elements {
        let (count, mut sum) = (attempts.len() as f64, 0.0);
        for work in attempts {
            let work = work.max(EXACT);
            deviance += work * f64::ln(work);
            sum += work;
        }
        deviance -= sum * (sum / count).ln();
        all += sum;
    }
    (deviance / all).max(0.0) + EXACT
}

/// Where between 0 and 1 a function is lowest, and its value there: a coarse scan, then a golden-section search.
fn lowest(value: impl Fn(f64) -> f64) -> (f64, f64) {
    const SCAN: u32 = 6;
    const GOLDEN: f64 = 0.381_966;
    let (point, gap) = (|at: f64| (at, value(at)), 1.0 / f64::from(SCAN));
    let scanned = (0..=SCAN).map(|nth| point(f64::from(nth) * gap));
    let mut best = scanned.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or_default();
    let (mut low, mut high) = ((best.0 - gap).max(0.0), (best.0 + gap).min(1.0));
    for _ in 0..12 {
        let far = if high - best.0 > best.0 - low { high } else { low };
        let mut worse = point(best.0 + GOLDEN * (far - best.0));
        if worse.1 < best.1 {
            std::mem::swap(&mut best, &mut worse);
        }
        if worse.0 < best.0 { low = worse.0 } else { high = worse.0 }
    }
    best
}
