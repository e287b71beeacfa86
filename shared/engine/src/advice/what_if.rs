//! A trigger's elements and their history, laid out once so that many sets of limits can be tried on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_model::{
    Config, ElementType, FOREIGN_KEYS, History, LimitSchedule, Pipeline, Positive, RateLimit, Slowdown, Threads, Time,
    Tried, pipeline_name, table_of,
};

use super::{Order, Piece, usual};

#[derive(Clone, PartialEq)]
pub struct WhatIf {
    pub(super) trigger: String,
    /// All that the elements read, look up or write.
    pub(super) sources: Vec<Touched>,
    pub(super) lines: Vec<WaitingLine>,
    /// In the sequence of the order.
    pub(super) elements: Vec<Item>,
    pub(super) order: Order,
    /// No group reads where an earlier one writes, so letting them overlap changes no result.
    pub(super) may_overlap: bool,
}

#[derive(Clone, PartialEq)]
pub(super) struct Touched {
    pub name: String,
    /// How many elements read it, and their work by group.
    pub readers: u32,
    pub work: [f64; 4],
    pub slowdown: Option<Slowdown>,
    pub tried: Vec<Tried>,
    tuned: Option<u32>,
}

/// Elements of one type that need the same threads.
#[derive(Clone, PartialEq)]
pub(super) struct WaitingLine {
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
    /// When the run starts, if any source has windows.
    pub(super) start: Time,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SourceLimits {
    pub threads: u32,
    pub is_auto: bool,
    /// It has a number that the user can change.
    pub is_open: bool,
    pub max_threads: Option<u32>,
    pub rate_limit: RateLimit,
    pub windows: Option<Arc<LimitSchedule>>,
}

impl SourceLimits {
    /// Its highest Max Threads of the week.
    pub fn most_threads(&self) -> Option<u32> {
        self.windows.as_ref().map_or(self.max_threads, |windows| windows.week.most_threads(self.max_threads))
    }
}

impl WhatIf {
    /// `None` unless history knows some of the trigger's elements.
    pub fn new(config: &Config, trigger: &str, history: &History) -> Option<Self> {
        let mut elements = Vec::from_iter(config.elements(trigger));
        for (name, pipeline) in config.elements(trigger).filter(|(_, pipeline)| pipeline.has_tables()) {
            elements.extend(history.tables_of(name).map(|table| (table, pipeline)));
        }
        elements.sort_by_key(|(name, _)| *name);
        Self::of(config, trigger, elements, history)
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
        let (mut lines, mut line_numbers, mut line_of) = (Vec::<WaitingLine>::new(), BTreeMap::new(), Vec::new());
        let (work_of, mut pieces) = (usual(history), Vec::new());
        for (name, pipeline) in &pipelines {
            let origin = config.resolve(pipeline.source());
            let alike = (pipeline.element, origin, config.threads_needed(pipeline));
            let line = *line_numbers.entry(alike).or_insert_with_key(|(stage, origin, needs)| {
                let mut number = |name: &str| {
                    *numbers.entry(name.to_owned()).or_insert_with(|| {
                        let (slowdown, tuned) = (history.sources.get(name).copied(), history.tuned.get(name).copied());
                        let tried = history.tried.get(name).cloned().unwrap_or_default();
                        sources.push(Touched {
                            name: name.to_owned(),
                            readers: 0,
                            work: [0.0; 4],
                            slowdown,
                            tried,
                            tuned,
                        });
                        sources.len() - 1
                    })
                };
                let needs = needs.iter().map(|(source, threads)| (number(source), *threads)).collect();
                lines.push(WaitingLine { stage: *stage, origin: number(origin), needs, free: Vec::new() });
                lines.len() - 1
            });
            let place = |before: &str| pipelines.binary_search_by(|(name, _)| name.as_str().cmp(before)).ok();
            let (source, work) = (lines[line].origin, work_of(name));
            let after = awaited(name, config, history).into_iter().filter_map(place).collect();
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
        Some(Self {
            trigger: trigger.to_owned(),
            sources,
            lines,
            elements,
            order,
            may_overlap: may_overlap(config, &pipelines),
        })
    }

    /// The limits in a configuration, which may be a draft that has no pipelines, for a run that starts at this time.
    pub fn limits(&self, config: &Config, start: Time) -> Limits {
        let of_source = |source: &Touched| {
            let setting = config.threads_per_trigger(&source.name).unwrap_or(Threads::ONE);
            let own = config.sources.get(&source.name);
            SourceLimits {
                threads: setting.fixed().or(source.tuned).unwrap_or(1),
                is_auto: setting == Threads::Auto,
                is_open: setting != Threads::Auto && config.source_kind(&source.name).is_some(),
                max_threads: own.and_then(|own| own.max_threads).map(Positive::get),
                rate_limit: own.map(|own| own.rate_limit.clone()).unwrap_or_default(),
                windows: config.limit_schedule(&source.name, start).map(Arc::new),
            }
        };
        let trigger = config.triggers.get(&self.trigger);
        let sources: Vec<SourceLimits> = self.sources.iter().map(of_source).collect();
        Limits {
            start: if sources.iter().any(|source| source.windows.is_some()) { start } else { Time(0) },
            max: trigger.and_then(|trigger| trigger.max_concurrent_threads).map(Positive::get),
            overlap_stages: trigger.is_some_and(|trigger| trigger.overlap_stages),
            sources,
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
        let own = &limits.sources[source];
        own.threads.min(own.most_threads().unwrap_or(u32::MAX)).min(self.sources[source].readers)
    }

    /// The sources that have been seen to slow down under load.
    pub fn slowdowns(&self) -> impl Iterator<Item = (&str, Slowdown)> {
        let slowing = self.sources.iter().filter_map(|source| Some((source.name.as_str(), source.slowdown?)));
        slowing.filter(|(_, slowdown)| !slowdown.is_flat())
    }
}

fn may_overlap(config: &Config, pipelines: &[(&String, &Pipeline)]) -> bool {
    let mut first_written = BTreeMap::new();
    for (_, pipeline) in pipelines {
        let writes = pipeline.steps.iter().flat_map(|step| &step.write).chain(pipeline.destination());
        let of_task = pipeline.task.as_ref().map(|task| task.source.as_str());
        for source in writes.map(|to| to.source()).chain(of_task).map(|source| config.resolve(source)) {
            let first = first_written.entry(source).or_insert(pipeline.element);
            *first = pipeline.element.min(*first);
        }
    }
    pipelines.iter().all(|(_, pipeline)| {
        let is_written_before =
            |source: &String| first_written.get(config.resolve(source)).is_some_and(|first| *first < pipeline.element);
        pipeline.calendar.is_none() && !pipeline.read_sources().any(is_written_before)
    })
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

/// A table follows the listing of its pipeline, and what follows that pipeline follows its tables.
fn awaited<'a>(element: &'a str, config: &'a Config, history: &'a History) -> Vec<&'a str> {
    let with_tables = |name: &'a str| history.tables_of(name).map(String::as_str).chain([name]);
    match table_of(element) {
        Some(FOREIGN_KEYS) => with_tables(pipeline_name(element)).filter(|name| *name != element).collect(),
        Some(_) => vec![pipeline_name(element)],
        None => config.before(element).into_iter().flat_map(|name| with_tables(name)).collect(),
    }
}
