//! The one place where threads are counted. Every limit is an entry here.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_model::{Config, RunId};

use crate::{ElementId, Ticket};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Limit {
    /// A source's Threads per Trigger execution, within one run.
    RunSource(RunId, Arc<str>),
    /// A trigger's Max Concurrent Threads.
    Run(RunId),
    /// A source's Max Threads.
    Source(Arc<str>),
    /// The right to run a pipeline that must run alone.
    Pipeline(Arc<str>),
    /// A collector's Max Running Pipeline Count.
    Collector(Arc<str>),
    /// Event Gateway Threads.
    Pool,
    /// One gateway's part of those.
    Gateway(Arc<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    Element(ElementId),
    /// One of an element's further row threads.
    RowThread(ElementId, Ticket),
    Permit(Ticket),
    /// A job's instance, which keeps its place on a collector between attempts too.
    Instance(RunId),
}

impl Owner {
    pub fn element(self) -> Option<ElementId> {
        match self {
            Self::Element(element) | Self::RowThread(element, _) => Some(element),
            Self::Instance(_) | Self::Permit(_) => None,
        }
    }

    pub fn run(self) -> Option<RunId> {
        match self {
            Self::Element(element) | Self::RowThread(element, _) => Some(element.run),
            Self::Instance(run) => Some(run),
            Self::Permit(_) => None,
        }
    }
}

/// Threads wanted of one limit. Unlimited use is counted too, so that a limit set later holds at once.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Need {
    pub limit: Limit,
    pub threads: u32,
    pub capacity: Option<u32>,
}

impl Need {
    /// A limit that changes by itself always has a capacity, which is set before each dispatch.
    pub fn of_source(source: &str, threads: u32, config: &Config) -> Self {
        let is_variable = config.sources.get(source).is_some_and(|source| source.has_variable_limits());
        let capacity = if is_variable { Some(u32::MAX) } else { config.max_threads(source) };
        Self { limit: Limit::Source(source.into()), threads, capacity }
    }
}

#[derive(Default)]
struct Entry {
    in_use: u32,
    by_owner: BTreeMap<Owner, u32>,
    by_run: BTreeMap<Option<RunId>, u32>,
}

#[derive(Default)]
pub(crate) struct Ledger {
    entries: BTreeMap<Limit, Entry>,
    claims: BTreeMap<Owner, Vec<Limit>>,
    /// The sources whose holders have changed, until someone takes the set.
    pub changed_sources: BTreeSet<Arc<str>>,
    pub changed_collectors: BTreeSet<Arc<str>>,
}

impl Ledger {
    pub fn in_use(&self, limit: &Limit) -> u32 {
        self.entries.get(limit).map_or(0, |entry| entry.in_use)
    }

    pub fn in_use_by(&self, limit: &Limit, run: RunId) -> u32 {
        self.entries.get(limit).and_then(|entry| entry.by_run.get(&Some(run)).copied()).unwrap_or(0)
    }

    pub fn holders(&self, limit: &Limit) -> impl ExactSizeIterator<Item = (Owner, u32)> {
        let holders = self.entries.get(limit).map(|entry| entry.by_owner.iter()).unwrap_or_default();
        holders.map(|(owner, threads)| (*owner, *threads))
    }

    /// Whether the need fits beside what is in use and what is `reserved` for others.
    pub fn has_room(&self, need: &Need, reserved: u32) -> bool {
        need.capacity.is_none_or(|capacity| self.in_use(&need.limit) + reserved + need.threads <= capacity)
    }

    /// Takes all of the needs at once. The caller has seen that there is room.
    pub fn take(&mut self, owner: Owner, needs: &[Need]) {
        for need in needs {
            let entry = self.entries.entry(need.limit.clone()).or_default();
            entry.in_use += need.threads;
            *entry.by_owner.entry(owner).or_default() += need.threads;
            *entry.by_run.entry(owner.run()).or_default() += need.threads;
            self.claims.entry(owner).or_default().push(need.limit.clone());
            self.note_change(&need.limit);
        }
    }

    /// Counts one more pipeline on a collector. Placement has seen that there is room.
    pub fn place(&mut self, owner: Owner, collector: &str) {
        self.take(owner, &[Need { limit: Limit::Collector(collector.into()), threads: 1, capacity: None }]);
    }

    /// Returns all that an owner holds. A second call returns nothing.
    pub fn release(&mut self, owner: Owner) {
        for limit in self.claims.remove(&owner).unwrap_or_default() {
            self.note_change(&limit);
            let Some(entry) = self.entries.get_mut(&limit) else { continue };
            let threads = entry.by_owner.remove(&owner).unwrap_or(0);
            entry.in_use -= threads;
            let of_run = entry.by_run.entry(owner.run()).or_default();
            *of_run -= threads;
            if *of_run == 0 {
                entry.by_run.remove(&owner.run());
            }
            if entry.in_use == 0 {
                self.entries.remove(&limit);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    fn note_change(&mut self, limit: &Limit) {
        match limit {
            Limit::Source(source) => self.changed_sources.insert(source.clone()),
            Limit::Collector(collector) => self.changed_collectors.insert(collector.clone()),
            _ => false,
        };
    }
}
