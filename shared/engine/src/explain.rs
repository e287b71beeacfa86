//! Turns refusals and the ledger into what users read: which limit, its value, and who holds it.

use std::collections::BTreeMap;
use std::fmt;

use heddle_model::{Holder, Positive, Queue, Reason, RunId, SourceStatus, WAREHOUSE, Waiting, counted};

use crate::dispatch::{Demand, Refusal};
use crate::ledger::{Limit, Need, Owner};
use crate::permits::Purpose;
use crate::rate::Blocked;
use crate::run::ActiveRun;
use crate::{ElementId, Engine};

const NAMES_SHOWN: usize = 3;
const HOLDERS_LISTED: usize = 100;

/// The first few of a list of names, which reads as "a, b, c and 4 more".
pub(crate) struct Names {
    pub first: Vec<String>,
    count: usize,
}

impl Names {
    pub fn of(names: impl ExactSizeIterator<Item = String>) -> Self {
        Self { count: names.len(), first: names.take(NAMES_SHOWN).collect() }
    }

    /// The names with the verb that agrees with them.
    pub fn have(&self) -> String {
        format!("{self} {}", if self.count == 1 { "has" } else { "have" })
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.first.as_slice() {
            first if self.count > first.len() => {
                write!(f, "{} and {} more", first.join(", "), self.count - first.len())
            }
            [most @ .., last] if !most.is_empty() => write!(f, "{} and {last}", most.join(", ")),
            first => f.write_str(&first.concat()),
        }
    }
}

fn explain_rate(source: &str, Blocked { by, until }: Blocked) -> Waiting {
    let waiting = match by {
        Some(rate) => Waiting::new(Reason::RateLimit, format!("{source} has used up its Rate Limit of {rate}")),
        None => Waiting::new(Reason::Paused, format!("{source} has asked for a pause")),
    };
    Waiting { source: Some(source.to_owned()), limit: by.map(|rate| rate.requests), until: Some(until), ..waiting }
}

impl Engine {
    /// Brings each run's waiting reasons and busy threads up to date.
    pub(crate) fn explain_runs(&mut self) {
        let explained: Vec<(RunId, Vec<Queue>)> = self.runs.iter().map(|(id, run)| (*id, self.queues(run))).collect();
        let wanted_threads = self.permits.values().filter(|permit| !permit.started);
        let wanted_threads: BTreeMap<_, _> =
            wanted_threads.filter_map(|row_permit| Some((row_permit.element()?, &row_permit.demand))).collect();
        let mut held_back: BTreeMap<ElementId, Waiting> = wanted_threads
            .into_iter()
            .filter_map(|(element, demand)| Some((element, self.explain_demand(demand)?)))
            .collect();
        held_back.extend(self.throttled_elements());
        held_back.extend(self.governors.suspended(self.now));
        for (id, queues) in explained {
            let Some(run) = self.runs.get_mut(&id) else { continue };
            for index in run.running().collect::<Vec<_>>() {
                run.hold_back(index, held_back.remove(&ElementId { run: id, index }));
            }
            for source in &mut run.run.limits.sources {
                source.active = self.ledger.in_use(&Limit::RunSource(id, source.source.as_str().into()));
            }
            if run.run.waiting != queues {
                let sources = run.run.waiting.iter().chain(&queues).flat_map(|queue| queue.waiting.source.as_deref());
                self.ledger.changed_sources.extend(sources.map(Into::into));
                run.run.waiting = queues;
                run.mark_changed();
            }
        }
    }

    /// The running elements that use a source which holds requests up. More threads would not help those.
    fn throttled_elements(&self) -> Vec<(ElementId, Waiting)> {
        let awaited = self.rates.awaited(self.now);
        let explain = |name: &str| {
            let pipeline = self.config.pipeline_of(name)?;
            let mut sources = pipeline.sources();
            let (source, blocked) = sources.find_map(|source| awaited.get_key_value(self.config.resolve(source)))?;
            // Under a Rate Limit the end of the wait moves with each request, which is no news.
            Some(Waiting { until: blocked.by.is_none().then_some(blocked.until), ..explain_rate(source, *blocked) })
        };
        let runs = self.runs.iter().filter(|_| !awaited.is_empty());
        let running =
            runs.flat_map(|(id, run)| run.running().map(|index| (ElementId { run: *id, index }, &run.elements[index])));
        running.filter_map(|(id, element)| Some((id, explain(&element.name)?))).collect()
    }

    /// Lines that wait for their run's Max or for the same group make one queue, however many sources they read.
    fn queues(&self, run: &ActiveRun) -> Vec<Queue> {
        let (mut queues, mut common) = (Vec::<Queue>::new(), Vec::<(Refusal, usize)>::new());
        for (number, line) in run.lines.iter().enumerate() {
            let Some(refusal) = run.refusal(number, &self.ledger) else { continue };
            let (id, elements) = (number as u32, line.ready.len() as u32);
            if let Some((_, place)) = common.iter().find(|(known, _)| *known == refusal) {
                queues[*place].ids.push(id);
                queues[*place].elements += elements;
                continue;
            }
            let waiting = match (&refusal, run.open_stage()) {
                (Refusal::Stage(stage), Some(open)) => {
                    let message = format!("The {}s start when the {}s have ended", stage.name(), open.name());
                    let running = Names::of(run.running().map(|index| run.elements[index].name.clone()));
                    Some(Waiting { holders: running.first, ..Waiting::new(Reason::Stage, message) })
                }
                _ => self.explain_refusal(&refusal),
            };
            let Some(waiting) = waiting else { continue };
            if matches!(refusal, Refusal::Stage(_) | Refusal::Full(Need { limit: Limit::Run(_), .. })) {
                common.push((refusal, queues.len()));
            }
            queues.push(Queue { ids: vec![id], elements, waiting });
        }
        queues.extend(run.queues_aside());
        queues
    }

    pub(crate) fn explain_demand(&self, demand: &Demand) -> Option<Waiting> {
        self.explain_refusal(demand.refusal.as_ref()?)
    }

    fn explain_refusal(&self, refusal: &Refusal) -> Option<Waiting> {
        match refusal {
            Refusal::Stage(_) => None,
            Refusal::Collector(why) => Some(Waiting::new(Reason::Collector, why.clone())),
            Refusal::Full(need) => self.explain_full(need),
            Refusal::Reserved(Need { limit: Limit::Source(source), capacity, .. }, first) => {
                let (first, max) = (self.name_with_run(*first), (*capacity)?);
                let message = format!(
                    "{source} has Max Threads {max}, and those that are free are held for {first}, whose turn it is"
                );
                let waiting = Waiting::new(Reason::Reserved, message);
                Some(Waiting { source: Some(source.to_string()), limit: *capacity, holders: vec![first], ..waiting })
            }
            Refusal::Reserved(..) => None,
            Refusal::Rate(source, blocked) => Some(explain_rate(source, *blocked)),
        }
    }

    fn explain_full(&self, need: &Need) -> Option<Waiting> {
        let max = need.capacity?;
        let is_shared = matches!(need.limit, Limit::Source(_));
        let name = |(owner, _)| if is_shared { self.name_with_run(owner) } else { self.name(owner) };
        let mut names: Vec<String> = self.holders(&need.limit).into_iter().map(name).collect();
        if matches!(need.limit, Limit::Pool | Limit::Gateway(_)) {
            names.sort();
            names.dedup();
        }
        let holders = Names::of(names.into_iter());
        if let Limit::Source(source) = &need.limit
            && let Some(waiting) = self.explain_lowered(source, need)
        {
            let held_by = if max == 0 || holders.count == 0 { String::new() } else { format!(", held by {holders}") };
            return Some(Waiting { message: waiting.message.clone() + &held_by, holders: holders.first, ..waiting });
        }
        let (reason, source, limit) = match &need.limit {
            Limit::Run(_) => {
                (Reason::MaxConcurrentThreads, None, format!("The trigger's Max Concurrent Threads is {max}"))
            }
            Limit::RunSource(_, source) => {
                let value = match self.config.threads_per_trigger(source) {
                    None => "1 (blank)".to_owned(),
                    Some(heddle_model::Threads::Auto) => format!("{max} (auto)"),
                    Some(_) => max.to_string(),
                };
                (Reason::ThreadsPerTrigger, Some(source), format!("{source} has Threads per Trigger execution {value}"))
            }
            Limit::Source(source) => {
                let wanted =
                    if need.threads > 1 { format!(", of which it needs {}", need.threads) } else { String::new() };
                (Reason::MaxThreads, Some(source), format!("{source} has Max Threads {max}{wanted}"))
            }
            Limit::Pool if max < self.pool_threads() => {
                (Reason::GatewayThreads, None, format!("The pool is ramping up, and so far has {max}"))
            }
            Limit::Pool => (Reason::GatewayThreads, None, format!("Event Gateway Threads is {max}")),
            Limit::Gateway(_) => (Reason::GatewayThreads, None, format!("The gateway's own Max Threads is {max}")),
            Limit::Pipeline(_) | Limit::Collector(_) => return None,
        };
        let waiting = Waiting::new(reason, format!("{limit}, held by {holders}"));
        Some(Waiting { source: source.map(ToString::to_string), limit: Some(max), holders: holders.first, ..waiting })
    }

    /// For a source whose limit in force is not its Max Threads.
    fn explain_lowered(&self, source: &str, need: &Need) -> Option<Waiting> {
        self.governors.explain(source, need.threads, self.now).or_else(|| {
            let (threads, until) = self.governors.abandoned(source)?;
            let message = format!(
                "{source} may still be at work on {} that timed out, which leaves {} of its Max Threads",
                counted(threads, "request"),
                need.capacity?
            );
            let waiting = Waiting::new(Reason::MaxThreads, message);
            Some(Waiting { source: Some(source.to_owned()), limit: need.capacity, until: Some(until), ..waiting })
        })
    }

    /// With an element's row threads counted as its own.
    fn holders(&self, limit: &Limit) -> BTreeMap<Owner, u32> {
        let mut holders = BTreeMap::new();
        for (owner, threads) in self.ledger.holders(limit) {
            let owner = if let Owner::RowThread(element, _) = owner { Owner::Element(element) } else { owner };
            *holders.entry(owner).or_default() += threads;
        }
        holders
    }

    fn name(&self, owner: Owner) -> String {
        match owner {
            Owner::Element(id) | Owner::RowThread(id, _) => self.element(id).map(|(_, element)| element.name.clone()),
            Owner::Instance(_) => None,
            Owner::Permit(ticket) => match self.permits.get(&ticket).map(|permit| &permit.purpose) {
                Some(Purpose::Other(label)) => Some(label.clone()),
                Some(Purpose::Test) => Some("a connection test".to_owned()),
                Some(Purpose::Ask(trigger, _)) => Some(format!("the `when` query of {trigger}")),
                Some(Purpose::Event(gateway)) => Some(format!("gateway {gateway}")),
                Some(Purpose::RowThread(_)) | None => None,
            },
        }
        .unwrap_or_default()
    }

    fn name_with_run(&self, owner: Owner) -> String {
        match owner {
            Owner::Element(id) | Owner::RowThread(id, _) => format!("{} (run {})", self.name(owner), id.run),
            Owner::Permit(_) | Owner::Instance(_) => self.name(owner),
        }
    }

    /// The status of each source whose holders or waiters have changed.
    pub(crate) fn take_source_statuses(&mut self) -> Vec<(String, Option<SourceStatus>)> {
        let changed = std::mem::take(&mut self.ledger.changed_sources);
        let mut waiting: BTreeMap<&str, u32> = BTreeMap::new();
        for queue in self.runs.values().flat_map(|run| &run.run.waiting) {
            if let Some(source) = &queue.waiting.source {
                *waiting.entry(source).or_default() += queue.elements;
            }
        }
        let holder = |(owner, threads): (Owner, u32)| Holder { run: owner.run(), name: self.name(owner), threads };
        let status = |source: std::sync::Arc<str>| {
            let exists = &*source == WAREHOUSE || self.config.sources.contains_key(&*source);
            let limit = Limit::Source(source.clone());
            let max_threads = self.config.sources.get(self.config.resolve(&source)).and_then(|own| own.max_threads);
            let status = exists.then(|| SourceStatus {
                in_use: self.ledger.in_use(&limit),
                max_threads: max_threads.map(Positive::get),
                limit: max_threads.map(Positive::get),
                limited_by: None,
                health: None,
                holders: self.holders(&limit).into_iter().take(HOLDERS_LISTED).map(holder).collect(),
                waiting: waiting.get(&*source).copied().unwrap_or(0),
            });
            (source.to_string(), status.map(|status| self.governors.describe(&source, status, self.now)))
        };
        changed.into_iter().map(status).collect()
    }
}
