//! Learns from recorded runs how long each element takes, and how each source slows down under load.

use std::collections::{BTreeMap, BTreeSet};

use heddle_model::{History, RunId, Slowdown, Span, Time};

use super::calibrate::calibrate;
use super::fit::{Exposure, deviance, fit};
use super::queueing::Arrivals;
use super::{ratio_at, usual};

/// An element's usual time is the median of its latest so many.
const LATEST: usize = 5;
/// A source's fit looks at about so many observations.
const FITTED: usize = 600;

/// An attempt that succeeded.
#[derive(Clone, Debug)]
pub struct Observed {
    pub run: RunId,
    pub name: String,
    pub source: String,
    pub started_at: Time,
    pub length: Span,
}

/// How many elements of one run were reading one source, from each time at which that changed.
struct Loads(Vec<(Time, u32)>);

impl Loads {
    pub fn of(observed: &[&Observed]) -> Self {
        let mut changes: BTreeMap<Time, i32> = BTreeMap::new();
        for one in observed {
            *changes.entry(one.started_at).or_default() += 1;
            *changes.entry(one.started_at + one.length).or_default() -= 1;
        }
        let add = |load: &mut u32, (time, by): (Time, i32)| {
            *load = load.saturating_add_signed(by);
            Some((time, *load))
        };
        Self(changes.into_iter().scan(0, add).collect())
    }

    fn places(&self, one: &Observed) -> [usize; 2] {
        [one.started_at, one.started_at + one.length].map(|time| self.0.partition_point(|(at, _)| *at < time))
    }

    fn stretches(changes: &[(Time, u32)]) -> impl Iterator<Item = (u32, f64)> {
        changes.windows(2).map(|pair| (pair[0].1, (pair[1].0 - pair[0].0).seconds()))
    }

    fn exposure(&self, one: &Observed) -> Exposure {
        let ([first, last], mut seconds) = (self.places(one), BTreeMap::new());
        Self::stretches(&self.0[first..=last]).for_each(|(load, length)| *seconds.entry(load).or_default() += length);
        seconds.into_iter().collect()
    }

    /// As its elements met it.
    fn mean(&self) -> f64 {
        let sum =
            |power| Self::stretches(&self.0).map(|(load, length)| f64::from(load).powi(power) * length).sum::<f64>();
        (sum(2) / sum(1)).max(1.0)
    }

    pub fn peak(&self) -> u32 {
        self.0.iter().map(|(_, load)| *load).max().unwrap_or(0)
    }

    /// How long each would have taken alone, of which there is a first `guess`.
    pub fn alone(&self, observed: &[&Observed], slowdown: &Slowdown, guess: impl Fn(&Observed) -> f64) -> Vec<f64> {
        if let Some(workers) = slowdown.workers {
            return Arrivals::of(observed, guess).service_times(workers);
        }
        if slowdown.is_flat() {
            return observed.iter().map(|one| one.length.seconds()).collect();
        }
        let mut done = vec![0.0];
        for (load, length) in Self::stretches(&self.0) {
            done.push(done[done.len() - 1] + length / slowdown.factor(load));
        }
        observed.iter().map(|one| self.places(one)).map(|[first, last]| done[last] - done[first]).collect()
    }
}

/// What the runs of one trigger have shown.
pub fn learn(observed: &[Observed]) -> History {
    let mut sources: BTreeMap<&str, BTreeMap<RunId, Vec<&Observed>>> = BTreeMap::new();
    observed.iter().for_each(|one| sources.entry(&one.source).or_default().entry(one.run).or_default().push(one));
    let runs = observed.iter().map(|one| one.run).collect::<BTreeSet<_>>().len() as u32;
    let (mut history, mut lengths) = (History { runs, ..History::default() }, BTreeMap::<&str, Vec<_>>::new());
    let mut shortest: BTreeMap<&str, Span> = BTreeMap::new();
    for one in observed {
        shortest.entry(&one.name).and_modify(|known| *known = one.length.min(*known)).or_insert(one.length);
    }
    let shortest = |one: &Observed| shortest[one.name.as_str()].seconds();
    let with_loads = |(source, runs): (_, BTreeMap<RunId, Vec<_>>)| {
        (source, Vec::from_iter(runs.into_values().map(|run| (Loads::of(&run), run))))
    };
    let sources: Vec<(&str, Vec<_>)> = sources.into_iter().map(with_loads).collect();
    for (source, runs) in &sources {
        let means = runs.iter().map(|(loads, _)| loads.mean());
        let (least_load, most_load) = (means.clone().fold(f64::MAX, f64::min), means.fold(1.0, f64::max));
        let slowdown = Slowdown { least_load, most_load, ..fit_source(runs, shortest) };
        for (loads, run) in runs {
            for (one, seconds) in run.iter().zip(loads.alone(run, &slowdown, shortest)) {
                lengths.entry(&one.name).or_default().push((one.run, seconds));
            }
        }
        history.sources.insert((*source).to_owned(), slowdown);
    }
    for (name, mut lengths) in lengths {
        lengths.sort_unstable_by_key(|(run, _)| std::cmp::Reverse(*run));
        let usual = median(lengths.iter().take(LATEST).map(|(_, seconds)| *seconds).collect());
        history.seconds.insert(name.to_owned(), (usual * 10_000.0).round() / 10_000.0);
    }
    let tried = sources.iter().map(|(source, runs)| {
        let runs = Vec::from_iter(runs.iter().map(|(loads, run)| (loads.peak(), run.as_slice())));
        ((*source).to_owned(), calibrate(&runs, history.sources[*source], usual(&history)))
    });
    History { tried: tried.collect(), ..history }
}

/// The durations of one run by itself, with the slowdowns that a longer history knows.
pub(super) fn history_of(observed: &[Observed], known: &History) -> History {
    let mut sources: BTreeMap<&str, Vec<&Observed>> = BTreeMap::new();
    observed.iter().for_each(|one| sources.entry(&one.source).or_default().push(one));
    let mut history = History { sources: known.sources.clone(), ..History::default() };
    let guess = |one: &Observed| known.seconds.get(&one.name).copied().unwrap_or(one.length.seconds());
    for (source, run) in sources {
        let (loads, slowdown) = (Loads::of(&run), known.sources.get(source).copied().unwrap_or_default());
        history.seconds.extend(run.iter().map(|one| one.name.clone()).zip(loads.alone(&run, &slowdown, guess)));
        // Other numbers of threads compare with this run's as they usually do.
        let mut tried = known.tried.get(source).cloned().unwrap_or_default();
        let usual = ratio_at(&tried, loads.peak());
        tried.iter_mut().for_each(|tried| tried.ratio /= usual);
        history.tried.insert(source.to_owned(), tried);
    }
    history
}

fn fit_source(runs: &[(Loads, Vec<&Observed>)], shortest: impl Fn(&Observed) -> f64) -> Slowdown {
    let elements = comparable(runs);
    let exposure = |&(run, place): &(usize, usize)| runs[run].0.exposure(runs[run].1[place]);
    let exposures: Vec<Vec<Exposure>> = elements.iter().map(|seen| seen.iter().map(exposure).collect()).collect();
    let arrivals = Vec::from_iter(runs.iter().map(|(_, run)| Arrivals::of(run, &shortest)));
    fit(&exposures, |workers| {
        let served = Vec::from_iter(arrivals.iter().map(|arrivals| arrivals.service_times(workers)));
        deviance(elements.iter().map(|seen| seen.iter().map(|(run, place)| served[*run][*place])))
    })
}

/// Elements differ in size, so only the attempts of one element can be compared with each other. Each is given as its
/// run, and its place in that.
fn comparable(runs: &[(Loads, Vec<&Observed>)]) -> Vec<Vec<(usize, usize)>> {
    let mut elements: BTreeMap<&str, Vec<(usize, usize)>> = BTreeMap::new();
    for (number, (_, run)) in runs.iter().enumerate() {
        let timed = run.iter().enumerate().filter(|(_, one)| one.length.0 > 0);
        timed.for_each(|(place, one)| elements.entry(&one.name).or_default().push((number, place)));
    }
    elements.retain(|_, seen| seen.len() > 1);
    let every = elements.values().map(Vec::len).sum::<usize>().div_ceil(FITTED).max(1);
    elements.into_values().step_by(every).collect()
}

/// 0 for no values.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let at = |place: usize| values.get(place).copied().unwrap_or_default();
    at(values.len() / 2).midpoint(at(values.len().saturating_sub(1) / 2))
}
