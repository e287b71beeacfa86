//! Learns from recorded runs how long each element takes, and how each source slows down under load.

use std::collections::{BTreeMap, BTreeSet};

use heddle_model::{History, RunId, Slowdown, Span, Time};

use super::fit::{Exposure, fit};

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
pub(super) struct Loads(Vec<(Time, u32)>);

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

    /// How long each would have taken alone.
    pub fn alone(&self, observed: &[&Observed], slowdown: &Slowdown) -> Vec<f64> {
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
    for (source, runs) in sources {
        let runs: Vec<(Loads, Vec<&Observed>)> = runs.into_values().map(|run| (Loads::of(&run), run)).collect();
        let means = runs.iter().map(|(loads, _)| loads.mean());
        let (least_load, most_load) = (means.clone().fold(f64::MAX, f64::min), means.fold(1.0, f64::max));
        let slowdown = Slowdown { least_load, most_load, ..fit(&comparable(&runs)) };
        for (loads, run) in &runs {
            for (one, seconds) in run.iter().zip(loads.alone(run, &slowdown)) {
                lengths.entry(&one.name).or_default().push((one.run, seconds));
            }
        }
        history.sources.insert(source.to_owned(), slowdown);
    }
    for (name, mut lengths) in lengths {
        lengths.sort_unstable_by_key(|(run, _)| std::cmp::Reverse(*run));
        let usual = median(lengths.iter().take(LATEST).map(|(_, seconds)| *seconds).collect());
        history.seconds.insert(name.to_owned(), (usual * 10_000.0).round() / 10_000.0);
    }
    history
}

/// Elements differ in size, so only the runs of one element can be compared with each other.
fn comparable(runs: &[(Loads, Vec<&Observed>)]) -> Vec<Vec<Exposure>> {
    let mut elements: BTreeMap<&str, Vec<(&Loads, &Observed)>> = BTreeMap::new();
    for (loads, run) in runs {
        let timed = run.iter().filter(|one| one.length.0 > 0);
        timed.for_each(|one| elements.entry(&one.name).or_default().push((loads, one)));
    }
    elements.retain(|_, seen| seen.len() > 1);
    let every = elements.values().map(Vec::len).sum::<usize>().div_ceil(FITTED).max(1);
    let exposures = |seen: &Vec<(&Loads, &Observed)>| seen.iter().map(|(loads, one)| loads.exposure(one)).collect();
    elements.values().step_by(every).map(exposures).collect()
}

/// 0 for no values.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    let at = |place: usize| values.get(place).copied().unwrap_or_default();
    at(values.len() / 2).midpoint(at(values.len().saturating_sub(1) / 2))
}
