//! A trigger's elements and their history, laid out once so that many sets of limits can be tried on them.

use std::collections::BTreeMap;

use heddle_model::{Config, ElementType, History, Pipeline, Positive, RateLimit, Slowdown, Threads};

use super::{Order, Piece, usual};

#[derive(Clone, PartialEq)]
pub struct WhatIf {
    pub(super) trigger: String,
    /// All that the elements read, look up or write.
    pub(super) sources: Vec<Touched>,
    pub(super) lines: Vec<Line>,
    /// In the sequence of the order.
    pub(super) elements: Vec<Item>,
    pub(super) order: Order,
}

#[derive(Clone, PartialEq)]
pub(super) struct Touched {
    pub name: String,
    /// How many elements read it, and their work by group.
    pub readers: u32,
    pub work: [f64; 4],
    pub slowdown: Option<Slowdown>,
    tuned: Option<u32>,
}

/// Elements of one type that need the same threads.
#[derive(Clone, PartialEq)]
pub(super) struct Line {
    pub stage: ElementType,
    pub origin: usize,
    pub needs: Vec<(usize, u32)>,
    /// Those that come after nothing, in order.
    pub free: Vec<usize>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Item {
    pub line: usize,
    pub work: f64,
    pub awaits: u32,
    pub dependents: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    /// Max Concurrent Threads.
    pub max: Option<u32>,
    pub overlap_stages: bool,
    pub(super) sources: Vec<SourceLimits>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SourceLimits {
    pub threads: u32,
    pub is_auto: bool,
    /// It has a number that the user can change.
    pub is_open: bool,
    pub max_threads: Option<u32>,
    pub rate_limit: RateLimit,
}

impl WhatIf {
    /// `None` unless history knows some of the trigger's elements.
    pub fn new(config: &Config, trigger: &str, history: &History) -> Option<Self> {
        Self::of(config, trigger, config.elements(trigger).collect(), history)
    }

    /// `pipelines` are in name order.
    pub(super) fn of(
        config: &Config,
        trigger: &str,
        pipelines: Vec<(&String, &Pipeline)>,
        history: &History,
    ) -> Option<Self> {
        pipelines.iter().find(|(name, _)| history.seconds.contains_key(*name))?;
        let (mut sources, mut numbers) = (Vec::<Touched>::new(), BTreeMap::new());
        let (mut lines, mut line_numbers, mut line_of) = (Vec::<Line>::new(), BTreeMap::new(), Vec::new());
        let (work_of, mut pieces) = (usual(history), Vec::new());
        for (name, pipeline) in &pipelines {
            let origin = config.resolve(&pipeline.from.source);
            let alike = (pipeline.element, origin, config.threads_needed(pipeline));
            let line = *line_numbers.entry(alike).or_insert_with_key(|(stage, origin, needs)| {
                let mut number = |name: &str| {
                    *numbers.entry(name.to_owned()).or_insert_with(|| {
                        let (slowdown, tuned) = (history.sources.get(name).copied(), history.tuned.get(name).copied());
                        sources.push(Touched { name: name.to_owned(), readers: 0, work: [0.0; 4], slowdown, tuned });
                        sources.len() - 1
                    })
                };
                let needs = needs.iter().map(|(source, threads)| (number(source), *threads)).collect();
                lines.push(Line { stage: *stage, origin: number(origin), needs, free: Vec::new() });
                lines.len() - 1
            });
            let place = |before| pipelines.binary_search_by(|(name, _)| name.cmp(&before)).ok();
            let (source, work) = (lines[line].origin, work_of(name));
            let after = pipeline.after.iter().filter_map(place).collect();
            pieces.push(Piece { stage: pipeline.element, source, work, after });
            sources[source].readers += 1;
            sources[source].work[pipeline.element as usize] += work;
            line_of.push(line);
        }
        let (order, mut places) = (Order::new(&pieces, sources.len()), vec![0; pieces.len()]);
        order.sequence.iter().enumerate().for_each(|(place, index)| places[*index] = place);
        let item = |&index: &usize| {
            let Piece { work, after, .. } = &pieces[index];
            Item { line: line_of[index], work: *work, awaits: after.len() as u32, dependents: Vec::new() }
        };
        let mut elements: Vec<Item> = order.sequence.iter().map(item).collect();
        for (place, &index) in order.sequence.iter().enumerate() {
            pieces[index].after.iter().for_each(|before| elements[places[*before]].dependents.push(place));
            lines[line_of[index]].free.extend(pieces[index].after.is_empty().then_some(place));
        }
        Some(Self { trigger: trigger.to_owned(), sources, lines, elements, order })
    }

    /// The limits in a configuration, which may be a draft that has no pipelines.
    pub fn limits(&self, config: &Config) -> Limits {
        let of_source = |source: &Touched| {
            let setting = config.threads_per_trigger(&source.name).unwrap_or(Threads::ONE);
            SourceLimits {
                threads: setting.fixed().or(source.tuned).unwrap_or(1),
                is_auto: setting == Threads::Auto,
                is_open: setting != Threads::Auto && config.source_kind(&source.name).is_some(),
                max_threads: config.max_threads(&source.name),
                rate_limit: config.sources.get(&source.name).map(|own| own.rate_limit.clone()).unwrap_or_default(),
            }
        };
        let trigger = config.triggers.get(&self.trigger);
        Limits {
            max: trigger.and_then(|trigger| trigger.max_concurrent_threads).map(Positive::get),
            overlap_stages: trigger.is_some_and(|trigger| trigger.overlap_stages),
            sources: self.sources.iter().map(of_source).collect(),
        }
    }

    pub(super) fn number(&self, source: &str) -> Option<usize> {
        self.sources.iter().position(|touched| touched.name == source)
    }

    /// The sources that elements read.
    pub(super) fn origins(&self) -> impl Iterator<Item = usize> {
        (0..self.sources.len()).filter(|source| self.sources[*source].readers > 0)
    }

    /// The same limits with another Threads per Trigger execution for one source.
    pub fn with_threads(&self, limits: &Limits, source: &str, threads: u32) -> Limits {
        self.number(source).map_or_else(|| limits.clone(), |source| limits.with_threads(source, threads))
    }

    /// A source's Threads per Trigger execution, or what `auto` has made of it.
    pub fn threads(&self, limits: &Limits, source: &str) -> Option<u32> {
        Some(limits.sources[self.number(source)?].threads)
    }

    /// The most threads that the sources let a run keep busy.
    pub fn total(&self, limits: &Limits) -> u32 {
        self.origins().map(|source| self.usable(limits, source)).sum()
    }

    pub(super) fn usable(&self, limits: &Limits, source: usize) -> u32 {
        let SourceLimits { threads, max_threads, .. } = limits.sources[source];
        threads.min(max_threads.unwrap_or(u32::MAX)).min(self.sources[source].readers)
    }

    /// The sources that have been seen to slow down under load.
    pub fn slowdowns(&self) -> impl Iterator<Item = (&str, Slowdown)> {
        let slowing = self.sources.iter().filter_map(|source| Some((source.name.as_str(), source.slowdown?)));
        slowing.filter(|(_, slowdown)| !slowdown.is_flat())
    }
}

impl Limits {
    pub fn with_max(&self, max: Option<u32>) -> Self {
        Self { max, ..self.clone() }
    }

    pub(super) fn with_threads(&self, source: usize, threads: u32) -> Self {
        let mut limits = self.clone();
        limits.sources[source].threads = threads;
        limits
    }
}
