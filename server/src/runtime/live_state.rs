//! The present state, as committed, for everything that shows it.
//!
//! Each entry has the version at which it last changed. A reader asks for what is newer than what it has seen,
//! so a slow client gets fewer, larger changes, and nothing queues up for it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use heddle_engine::Changes;
use heddle_model::{
    CollectorSample, CollectorStatus, Element, Frame, GatewayStatus, JobStatus, Kind, PoolStatus, Rename, Run, RunId,
    SourceStatus, TriggerStatus, Tuned, Tuning,
};

use crate::catalog::Catalog;

/// Five minutes' worth.
const SAMPLES_KEPT: usize = 300;

struct Versioned<T> {
    version: u64,
    value: T,
}

/// Those of one run. Each client asks for the few that have changed, many times a second.
#[derive(Default)]
struct Elements {
    by_index: BTreeMap<usize, Versioned<Arc<Element>>>,
    by_version: BTreeSet<(u64, usize)>,
}

impl Elements {
    fn put(&mut self, index: usize, value: Arc<Element>, version: u64) {
        if let Some(before) = self.by_index.insert(index, Versioned { version, value }) {
            self.by_version.remove(&(before.version, index));
        }
        self.by_version.insert((version, index));
    }

    /// In the run's order.
    fn newer(&self, seen: u64) -> impl Iterator<Item = (usize, &Element)> {
        let changed: BTreeSet<usize> = self.by_version.range((seen + 1, 0)..).map(|(_, index)| *index).collect();
        changed.into_iter().map(|index| (index, &*self.by_index[&index].value))
    }
}

/// Of the runs of one trigger, pipeline or job, since the server started.
#[derive(Clone, Default)]
pub struct Tally {
    pub rows_read: u64,
    pub rows_written: u64,
    pub rows_failed: u64,
    pub elements_failed: u64,
    /// By status.
    pub runs: BTreeMap<&'static str, u64>,
}

impl Tally {
    /// An attempt that starts over counts its rows again.
    fn add(&mut self, before: &Run, run: &Run) {
        self.rows_read += run.rows_read.saturating_sub(before.rows_read);
        self.rows_written += run.rows_written.saturating_sub(before.rows_written);
        self.rows_failed += run.rows_failed.saturating_sub(before.rows_failed);
        self.elements_failed += u64::from(run.elements.failed.saturating_sub(before.elements.failed));
        if run.status.has_ended() {
            *self.runs.entry(run.status.name()).or_default() += 1;
        }
    }
}

pub struct LiveState {
    pub version: u64,
    pub catalog: Arc<Catalog>,
    /// Why nothing can be stored at present.
    pub store_error: Option<String>,
    pub tallies: BTreeMap<(Kind, String), Tally>,
    /// The last run that an earlier process made.
    pub(super) last_recovered_run: RunId,
    runs: BTreeMap<RunId, Versioned<Run>>,
    /// Of the runs that are under way.
    elements: BTreeMap<RunId, Elements>,
    ended: VecDeque<RunId>,
    triggers: BTreeMap<String, Versioned<TriggerStatus>>,
    sources: BTreeMap<String, Versioned<SourceStatus>>,
    collectors: BTreeMap<String, Versioned<CollectorStatus>>,
    /// Each collector's latest readings, oldest first.
    samples: BTreeMap<String, VecDeque<CollectorSample>>,
    jobs: BTreeMap<String, Versioned<JobStatus>>,
    /// With only the latest decision.
    tuned: BTreeMap<Tuned, Versioned<Tuning>>,
    gateways: BTreeMap<String, Versioned<GatewayStatus>>,
    pool: Option<Versioned<PoolStatus>>,
}

impl LiveState {
    /// How many ended runs stay on the live state.
    pub const ENDED_RUNS: usize = 30;

    pub(super) fn new(catalog: Arc<Catalog>, last_recovered_run: RunId, ended: impl Iterator<Item = Run>) -> Self {
        let runs: BTreeMap<_, _> = ended.map(|run| (run.id, Versioned { version: 1, value: run })).collect();
        Self {
            version: 1,
            catalog,
            store_error: None,
            tallies: BTreeMap::new(),
            last_recovered_run,
            ended: runs.keys().copied().collect(),
            runs,
            elements: BTreeMap::new(),
            triggers: BTreeMap::new(),
            sources: BTreeMap::new(),
            collectors: BTreeMap::new(),
            samples: BTreeMap::new(),
            jobs: BTreeMap::new(),
            tuned: BTreeMap::new(),
            gateways: BTreeMap::new(),
            pool: None,
        }
    }

    /// Comes just before the [`Self::update`] that has the rename's catalog, and shares its version.
    pub(super) fn rename(&mut self, rename: &Rename) {
        let tally = self.tallies.remove(&(rename.kind, rename.from.clone()));
        self.tallies.extend(tally.map(|tally| ((rename.kind, rename.to.clone()), tally)));
        for run in self.runs.values_mut() {
            run.value.rename(rename);
            run.version = self.version + 1;
        }
    }

    /// Returns whether anything changed.
    pub(super) fn update(&mut self, changes: Changes, catalog: Option<Arc<Catalog>>) -> bool {
        if catalog.is_none() && changes.is_empty() {
            return false;
        }
        self.version += 1;
        let version = self.version;
        if let Some(catalog) = catalog {
            self.tallies.retain(|(kind, name), _| catalog.versions.contains_key(&kind.key(name)));
            self.catalog = catalog;
        }
        for change in changes.runs {
            let (id, (kind, name), blank) = (change.run.id, change.run.owner(), Run::default());
            let before = self.runs.get(&id).map_or(&blank, |entry| &entry.value);
            self.tallies.entry((kind, name.to_owned())).or_default().add(before, &change.run);
            if change.run.status.has_ended() {
                self.elements.remove(&id);
                self.ended.push_back(id);
            } else {
                let elements = self.elements.entry(id).or_default();
                change.elements.into_iter().for_each(|(index, element)| elements.put(index, element, version));
            }
            self.runs.insert(id, Versioned { version, value: change.run });
        }
        for oldest in self.ended.drain(..self.ended.len().saturating_sub(Self::ENDED_RUNS)) {
            self.runs.remove(&oldest);
        }
        put(&mut self.triggers, changes.triggers, version);
        put(&mut self.sources, changes.sources, version);
        changes.collectors.iter().for_each(|(name, status)| self.sample(name, status.as_ref()));
        put(&mut self.collectors, changes.collectors, version);
        put(&mut self.jobs, changes.jobs, version);
        let latest = |mut tuning: Tuning| Tuning { decisions: Vec::from_iter(tuning.decisions.pop()), ..tuning };
        put(
            &mut self.tuned,
            changes.tunings.into_iter().map(|(of, tuning)| (of, tuning.map(latest))).collect(),
            version,
        );
        put(&mut self.gateways, changes.gateways, version);
        self.pool = changes.pool.map(|value| Versioned { version, value }).or(self.pool.take());
        true
    }

    fn sample(&mut self, collector: &str, status: Option<&CollectorStatus>) {
        let Some(status) = status else { return drop(self.samples.remove(collector)) };
        let samples = self.samples.entry(collector.to_owned()).or_default();
        if let (Some(time), Some(cpu_load)) = (status.heard_at, status.cpu_load)
            && samples.back().is_none_or(|last| last.time != time)
        {
            samples.drain(..samples.len().saturating_sub(SAMPLES_KEPT - 1));
            let (memory, running_pipelines) = (status.memory, status.running_pipelines);
            samples.push_back(CollectorSample { time, cpu_load, memory, running_pipelines });
        }
    }

    pub fn trigger(&self, name: &str) -> Option<&TriggerStatus> {
        self.triggers.get(name).map(|entry| &entry.value)
    }

    pub fn source(&self, name: &str) -> Option<&SourceStatus> {
        self.sources.get(name).map(|entry| &entry.value)
    }

    pub fn collector(&self, name: &str) -> Option<&CollectorStatus> {
        self.collectors.get(name).map(|entry| &entry.value)
    }

    pub fn samples(&self, collector: &str) -> Option<Vec<CollectorSample>> {
        self.samples.get(collector).map(|samples| samples.iter().copied().collect())
    }

    pub fn job(&self, name: &str) -> Option<&JobStatus> {
        self.jobs.get(name).map(|entry| &entry.value)
    }

    pub fn gateway(&self, name: &str) -> Option<&GatewayStatus> {
        self.gateways.get(name).map(|entry| &entry.value)
    }

    pub fn run(&self, id: RunId) -> Option<&Run> {
        self.runs.get(&id).map(|entry| &entry.value)
    }

    pub fn runs_under_way(&self) -> impl Iterator<Item = &Run> {
        self.elements.keys().filter_map(|id| self.run(*id))
    }

    /// `None` unless the run is under way.
    pub fn elements(&self, run: RunId) -> Option<impl Iterator<Item = &Element>> {
        Some(self.elements.get(&run)?.by_index.values().map(|entry| &*entry.value))
    }

    /// Those of its elements that changed after `seen`, each with its place in the run.
    pub fn changed_elements(&self, run: RunId, seen: u64) -> Option<impl Iterator<Item = (usize, &Element)>> {
        Some(self.elements.get(&run)?.newer(seen))
    }

    /// All that changed after `seen`, but for elements.
    pub fn frame(&self, seen: u64) -> Frame {
        Frame {
            now: crate::now(),
            config_version: self.catalog.version,
            runs: newer(&self.runs, seen).into_values().collect(),
            triggers: newer(&self.triggers, seen),
            sources: newer(&self.sources, seen),
            collectors: newer(&self.collectors, seen),
            jobs: newer(&self.jobs, seen),
            tuned: newer(&self.tuned, seen).into_values().collect(),
            gateways: newer(&self.gateways, seen),
            pool: self.pool.as_ref().filter(|pool| pool.version > seen).map(|pool| pool.value.clone()),
            ..Frame::default()
        }
    }
}

fn put<K: Ord, T>(entries: &mut BTreeMap<K, Versioned<T>>, changes: Vec<(K, Option<T>)>, version: u64) {
    for (name, value) in changes {
        match value {
            Some(value) => entries.insert(name, Versioned { version, value }),
            None => entries.remove(&name),
        };
    }
}

fn newer<K: Ord + Clone, T: Clone>(entries: &BTreeMap<K, Versioned<T>>, seen: u64) -> BTreeMap<K, T> {
    entries
        .iter()
        .filter(|(_, entry)| entry.version > seen)
        .map(|(key, entry)| (key.clone(), entry.value.clone()))
        .collect()
}
