//! The limits that are `"auto"`, and the record of their decisions.
//!
//! The tuners of sources and of the gateways' pool are here. The tuner of an element's row threads runs where its rows
//! do, which may be on a collector, and only its decisions come here.

mod tuner;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use heddle_model::{
    Config, Decision, Ground, Kind, Rename, RequestOutcome, RunId, Span, Threads, Time, Tuned, Tuning, WAREHOUSE,
};

pub use self::tuner::Tuner;
use crate::ledger::Limit;
use crate::{Changes, ElementId, Engine, Outcome, Ticket};

const DECISIONS_KEPT: usize = 200;
/// Decisions can come many times a second, which is not worth a commit each.
const STORED_EVERY: Span = Span::SECOND;
/// The refusals of one burst make one decision.
const BURST: Span = Span(250);

#[derive(Default)]
pub(crate) struct Auto {
    /// Each tuner, with whether it takes an element's usual duration as the size of its work.
    tuners: BTreeMap<Tuned, (Tuner, bool)>,
    records: BTreeMap<Tuned, Tuning>,
    unstored: BTreeSet<Tuned>,
    stored_at: Time,
    pub is_saturated: bool,
}

fn seconds(time: Time) -> f64 {
    time.0 as f64 / 1_000.0
}

fn exists(of: &Tuned, config: &Config) -> bool {
    match of.kind {
        Kind::Pipelines => config.pipeline_of(&of.name).is_some(),
        Kind::Sources => {
            config.triggers.contains_key(&of.within) && (of.name == WAREHOUSE || config.sources.contains_key(&of.name))
        }
        _ => true,
    }
}

impl Auto {
    pub fn remembered(&self, of: &Tuned) -> Option<u32> {
        self.records.get(of)?.remembered()
    }

    pub fn limit(&self, of: &Tuned) -> u32 {
        self.tuners.get(of).map(|(tuner, _)| tuner.limit()).or_else(|| self.remembered(of)).unwrap_or(1)
    }

    pub fn rename(&mut self, rename: &Rename) {
        let is_renamed = |of: &Tuned| of.renamed(rename) != *of;
        for (of, tuner) in Vec::from_iter(self.tuners.extract_if(.., |of, _| is_renamed(of))) {
            self.tuners.insert(of.renamed(rename), tuner);
        }
        for (old, record) in Vec::from_iter(self.records.extract_if(.., |of, _| is_renamed(of))) {
            let of = old.renamed(rename);
            self.unstored.extend([old, of.clone()]);
            self.records.insert(of.clone(), Tuning { of, ..record });
        }
    }

    fn record(&mut self, of: &Tuned, decision: Decision, now: Time) {
        let record = self.records.entry(of.clone()).or_insert_with(|| Tuning { of: of.clone(), decisions: Vec::new() });
        let decisions = &mut record.decisions;
        decisions.pop_if(|last| [last.cause, decision.cause] == [Ground::Refused; 2] && now - last.time < BURST);
        decisions.drain(..decisions.len().saturating_sub(DECISIONS_KEPT - 1));
        decisions.push(Decision { time: now, ..decision });
        self.unstored.insert(of.clone());
    }

    /// Tells a tuner something, and returns its limit afterwards.
    fn tell(&mut self, of: &Tuned, most: u32, now: Time, news: impl FnOnce(&mut Tuner, &mut bool, f64)) -> u32 {
        let remembered = self.remembered(of);
        let (tuner, is_sized) = self.tuners.entry(of.clone()).or_insert_with(|| (Tuner::new(remembered, most), false));
        tuner.cap(most, seconds(now));
        tuner.saturated(self.is_saturated);
        news(tuner, is_sized, seconds(now));
        let limit = tuner.limit();
        tuner.take_decision().into_iter().for_each(|decision| self.record(of, decision, now));
        limit
    }
}

impl Engine {
    /// Loads the stored decisions of `auto`. Call it before runs are restored.
    pub fn keep_tunings(&mut self, stored: Vec<Tuning>) {
        self.auto.records = stored.into_iter().map(|tuning| (tuning.of.clone(), tuning)).collect();
    }

    /// Whether this process keeps the machine's CPU busy.
    pub fn is_saturated(&self) -> bool {
        self.auto.is_saturated
    }

    /// The most row threads that the Max Threads of its sources could ever give an element.
    pub fn most_row_threads(&self, id: ElementId) -> u32 {
        let Some(pipeline) = self.element(id).and_then(|(_, element)| self.config.pipeline_of(&element.name)) else {
            return Threads::MOST_AUTO;
        };
        let origin = Some(self.config.resolve(pipeline.source())).filter(|_| !pipeline.is_streaming());
        let left =
            |source: &str| Some(self.config.max_threads(source)?.saturating_sub(u32::from(Some(source) == origin)));
        self.config.row_sources(pipeline).into_iter().filter_map(left).fold(Threads::MOST_AUTO, u32::min)
    }

    /// The tuner of an element's row threads has changed their number.
    pub fn tuned(&mut self, id: ElementId, decision: Decision, now: Time) {
        let Some(run) = self.runs.get_mut(&id.run).filter(|run| run.is_running(id.index)) else { return };
        let within = |count: u32| count.clamp(1, Threads::MOST_AUTO);
        let decision = Decision { threads: within(decision.threads), settled: within(decision.settled), ..decision };
        if run.elements[id.index].auto {
            self.auto.record(&Tuned::pipeline(&run.elements[id.index].name, run.collector(id.index)), decision, now);
            run.set_row_threads(id.index, decision.threads);
        }
    }

    /// Tells the tuner of a source within a run, if it has one, and gives the run its limit.
    fn tune_source(&mut self, id: RunId, source: &str, now: Time, news: impl FnOnce(&mut Tuner, &mut bool, f64)) {
        let is_auto = self.config.threads_per_trigger(source) == Some(Threads::Auto);
        let Some(run) = self.runs.get_mut(&id).filter(|_| is_auto) else { return };
        let Some(trigger) = &run.run.trigger else { return };
        let most = [self.config.max_threads(source), run.run.limits.max].into_iter().flatten();
        let limit = self.auto.tell(&Tuned::source(source, trigger), most.fold(Threads::MOST_AUTO, u32::min), now, news);
        run.set_source_threads(source, limit);
    }

    /// Gives a new or reconfigured run the limits that `auto` has found for its sources.
    pub(crate) fn apply_tuning(&mut self, id: RunId, now: Time) {
        let Some(run) = self.runs.get(&id) else { return };
        let sources = run.run.limits.sources.iter().filter(|source| source.auto).map(|source| source.source.clone());
        for source in sources.collect::<Vec<_>>() {
            self.tune_source(id, &source, now, |_, _, _| {});
        }
    }

    /// Tells the source's tuner how an element ended. Call it while the element still counts as running.
    pub(crate) fn tune_for_end(&mut self, id: ElementId, outcome: &Outcome, now: Time) {
        let Some(run) = self.runs.get(&id.run) else { return };
        let element = &run.elements[id.index];
        if self.config.threads_per_trigger(&element.source) != Some(Threads::Auto) {
            return;
        }
        let took = element
            .attempts
            .last()
            .map_or(0.0, |attempt| (now - attempt.started_at).seconds() - attempt.suspended_seconds);
        let usual = run.history.seconds.get(&element.name).map(|usual| usual.max(0.001));
        let (has_history, was_pressed) = (!run.history.seconds.is_empty(), run.waits_for_source(&element.source));
        self.tune_source(id.run, &element.source.clone(), now, |tuner, is_sized, now| {
            if std::mem::replace(is_sized, has_history) != has_history {
                tuner.forget_latencies(now);
            }
            match outcome {
                // An element with no history, among others that have one, has no size and is not measured.
                Outcome::Succeeded => {
                    tuner.finished(took, usual.unwrap_or(1.0), was_pressed && usual.is_some() == has_history, now);
                }
                Outcome::Failed(_) => tuner.failed(now),
                Outcome::RowsFailed(_) | Outcome::Interrupted(_) | Outcome::Listed(_) => {}
            }
        });
    }

    pub(crate) fn tune_for_refusal(&mut self, source: &str) {
        let reads = |id: &RunId| self.ledger.in_use(&Limit::RunSource(*id, source.into())) > 0;
        for id in self.runs.keys().copied().filter(reads).collect::<Vec<_>>() {
            self.tune_source(id, source, self.now, |tuner, _, now| tuner.refused(now));
        }
    }

    /// Tells the pool's tuner the outcome of a gateway's task. Call it before the task's thread is released.
    pub fn event_outcome(&mut self, ticket: Ticket, outcome: RequestOutcome, now: Time) {
        let is_auto = self.config.settings.gateway_threads == Some(Threads::Auto);
        let Some(permit) = self.permits.get(&ticket).filter(|_| is_auto) else { return };
        let held = permit.gateway().map_or(0, |gateway| self.ledger.in_use(&Limit::Gateway(gateway.into())));
        // All gateways share the pool, so only the errors of one that holds most of it may shrink it.
        let has_most = 2 * held > self.ledger.in_use(&Limit::Pool);
        let is_ramped = self.pool_size() == self.pool_threads();
        let was_pressed = is_ramped && self.permits.values().rev().any(|permit| permit.demand.waits_for_pool());
        let took = (now - permit.started_at).seconds();
        self.tune_pool(now, |tuner, now| match outcome {
            RequestOutcome::Done(events) => tuner.finished(took, f64::from(events.max(1)), was_pressed, now),
            RequestOutcome::Failed if has_most => tuner.failed(now),
            RequestOutcome::Refused if has_most => tuner.refused(now),
            RequestOutcome::Failed | RequestOutcome::Refused => {}
        });
    }

    fn tune_pool(&mut self, now: Time, news: impl FnOnce(&mut Tuner, f64)) {
        let before = self.auto.limit(&Tuned::POOL);
        if self.auto.tell(&Tuned::POOL, Threads::MOST_AUTO, now, |tuner, _, now| news(tuner, now)) != before {
            self.configure_permits();
        }
    }

    /// Event Gateway Threads, or what `auto` has made of it.
    pub(crate) fn pool_threads(&self) -> u32 {
        match self.config.settings.gateway_threads {
            Some(Threads::Auto) => self.auto.limit(&Tuned::POOL),
            _ => self.config.settings.gateway_threads(),
        }
    }

    pub(crate) fn configure_auto(&mut self, now: Time) {
        let Auto { tuners, records, unstored, .. } = &mut self.auto;
        tuners.retain(|of, _| exists(of, &self.config));
        unstored.extend(records.extract_if(.., |of, _| !exists(of, &self.config)).map(|(of, _)| of));
        self.runs.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.apply_tuning(id, now));
    }

    pub(crate) fn take_tuning_changes(&mut self, changes: &mut Changes) {
        let auto = &mut self.auto;
        let is_due = self.now - auto.stored_at >= STORED_EVERY || self.now < auto.stored_at || self.draining;
        if !auto.unstored.is_empty() && (is_due || changes.runs.iter().any(|change| change.run.status.has_ended())) {
            auto.stored_at = self.now;
            let with_record = |of: Tuned| (of.clone(), auto.records.get(&of).cloned());
            changes.tunings = std::mem::take(&mut auto.unstored).into_iter().map(with_record).collect();
        }
    }
}
