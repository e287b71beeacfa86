//! Where a run's queued elements stand: in a line for threads, or aside until something else has happened.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_model::{Config, ElementCounts, ElementStatus, ElementType, Pipeline, Queue, Reason, RunId, Time, Waiting};

use super::heads::{Heads, Standing};
use super::{ActiveRun, failures};
use crate::dispatch::Demand;
use crate::explain::Names;
use crate::ledger::{Ledger, Limit, Need, Owner};
use crate::plan::{plan_for, retune};
use crate::{ElementId, Ticket};

/// Elements of one type that need the same threads. If the first cannot start, none of them can.
pub(crate) struct WaitingLine {
    pub stage: ElementType,
    pub demand: Demand,
    /// By rank, with each element's index.
    pub ready: BTreeSet<(usize, usize)>,
    pub(super) standing: Standing,
}

#[derive(Clone, Default)]
pub(super) struct Slot {
    /// `None` once its pipeline has been deleted.
    line: Option<usize>,
    rank: usize,
    /// Set for a pipeline that must run alone.
    lock: Option<Box<Limit>>,
    /// The elements in its `after` that have not succeeded yet.
    unmet: BTreeSet<usize>,
    pub dependents: Vec<usize>,
    retry_at: Option<Time>,
}

impl ActiveRun {
    /// Works out lines, order and dependencies afresh. So an edit reaches queued elements, and leaves running ones be.
    pub fn arrange(&mut self, config: &Config, now: Time) {
        let trigger = self.run.trigger.as_ref().and_then(|name| config.triggers.get(name));
        self.overlap_stages = trigger.is_some_and(|trigger| trigger.overlap_stages);
        self.abort_on_error = trigger.is_some_and(|trigger| trigger.abort_on_error);
        self.abort_after = trigger.and_then(|trigger| trigger.abort_after);
        self.slots = vec![Slot::default(); self.elements.len()];
        (self.run.elements, self.unfinished) = (ElementCounts::default(), [0; 4]);
        self.lines.clear();
        self.heads = Heads::default();
        self.retries.clear();
        self.parked.clear();

        let pipelines: Vec<Option<&Pipeline>> =
            self.elements.iter().map(|element| config.pipeline_of(&element.name)).collect();
        for (index, pipeline) in pipelines.iter().enumerate() {
            let element = &self.elements[index];
            if let Some(pipeline) = pipeline.filter(|_| !element.status.has_ended()) {
                let (source, adds_to) = match element.status {
                    ElementStatus::Queued => {
                        (config.resolve(pipeline.source()).to_owned(), config.adds_rows_to(&element.name, pipeline))
                    }
                    _ => (element.source.clone(), element.adds_to.clone()),
                };
                if (element.element, &element.source, &element.adds_to) != (pipeline.element, &source, &adds_to) {
                    let element = &mut self.elements[index];
                    (element.element, element.source, element.adds_to) = (pipeline.element, source, adds_to);
                    self.unreported.elements.insert(index);
                }
            }
            self.tally(index, 1);
        }
        let mut readers = BTreeMap::new();
        self.elements.iter().for_each(|element| *readers.entry(element.source.as_str()).or_default() += 1);
        self.run.limits = plan_for(config, self.run.trigger.as_deref(), readers);
        retune(&mut self.run.limits, &self.tuned);
        self.unreported.run = true;

        let order = self.order_by_history(config).unwrap_or_else(|| self.order_by_name());
        order.into_iter().enumerate().for_each(|(rank, index)| self.slots[index].rank = rank);
        self.form_lines(&pipelines, config);
        self.link_dependencies(config);
        for index in 0..self.elements.len() {
            if self.elements[index].status == ElementStatus::Queued {
                self.place(index, config, now);
            }
        }
    }

    /// By group, then in name order while taking turns among sources. Indexes are in name order already.
    fn order_by_name(&self) -> Vec<usize> {
        let mut taken = BTreeMap::new();
        let mut order = Vec::new();
        for (index, element) in self.elements.iter().enumerate() {
            let turn: &mut u32 = taken.entry((element.element, &element.source)).or_default();
            order.push((element.element, *turn, index));
            *turn += 1;
        }
        order.sort_unstable();
        order.into_iter().map(|(.., index)| index).collect()
    }

    fn form_lines(&mut self, pipelines: &[Option<&Pipeline>], config: &Config) {
        let mut numbers = BTreeMap::new();
        for (index, pipeline) in pipelines.iter().enumerate() {
            let Some(pipeline) = pipeline else { continue };
            let alike = (
                pipeline.element,
                config.resolve(pipeline.source()),
                config.threads_needed(pipeline),
                &pipeline.labels,
            );
            let number = *numbers.entry(alike).or_insert(self.lines.len());
            if number == self.lines.len() {
                let demand = self.demand(pipeline, config);
                let standing = self.heads.admit(number, &demand, config);
                self.lines.push(WaitingLine { stage: pipeline.element, demand, ready: [].into(), standing });
            }
            self.slots[index].line = Some(number);
            self.slots[index].lock = (config.runs_alone(pipeline) && self.run.job.is_none())
                .then(|| Limit::Pipeline(self.elements[index].name.as_str().into()).into());
        }
    }

    fn demand(&self, pipeline: &Pipeline, config: &Config) -> Demand {
        let origin: Arc<str> = config.resolve(pipeline.source()).into();
        let per_trigger = config.threads_per_trigger(&origin).map_or(Some(1), |threads| threads.fixed());
        let per_trigger = per_trigger.or(self.tuned.get(&*origin).copied()).unwrap_or(1);
        let own = vec![
            Need { limit: Limit::RunSource(self.run.id, origin.clone()), threads: 1, capacity: Some(per_trigger) },
            Need { limit: Limit::Run(self.run.id), threads: 1, capacity: self.run.limits.max },
        ];
        let of_source = |(source, threads)| Need::of_source(source, threads, config);
        // A collector counts for itself the threads and the requests of the sources that are local to it.
        let is_elsewhere = self.run.job.is_some() || !pipeline.labels.is_empty();
        let is_shared = |source: &str| !is_elsewhere || !config.is_local(source);
        let shared = config.threads_needed(pipeline).into_iter().filter(|(source, _)| is_shared(source)).map(of_source);
        let origin = Some(origin).filter(|origin| is_shared(origin) && !pipeline.is_streaming());
        let mut demand = Demand::new(origin, own, shared.collect());
        demand.labels = if self.run.job.is_none() { pipeline.labels.clone() } else { Vec::new() };
        demand
    }

    /// Elements are in name order, but for tables and for one that has been renamed since the run began.
    pub(super) fn index_of(&self, name: &String) -> Option<usize> {
        let found = self.elements.shared().binary_search_by(|element| element.name.cmp(name)).ok();
        found.or_else(|| self.elements.iter().position(|element| element.name == *name))
    }

    /// The indexes of the elements that one must wait for.
    pub(super) fn places_before(&self, index: usize, config: &Config) -> Vec<usize> {
        let named = config.before(&self.elements[index].name).into_iter().filter_map(|before| self.index_of(before));
        named.chain(self.tables_before(index)).collect()
    }

    /// What `after` names but is not part of this run, as when only the failed elements run again, is no obstacle.
    fn link_dependencies(&mut self, config: &Config) {
        for index in 0..self.elements.len() {
            for before in self.places_before(index, config) {
                let status = self.elements[before].status;
                let is_met = status == ElementStatus::Succeeded || status.has_ended() && self.is_table(before);
                if !is_met && self.slots[index].unmet.insert(before) {
                    self.slots[before].dependents.push(index);
                }
            }
        }
    }

    /// Puts a queued element where it has to wait, or ends it if it can no longer run.
    pub(super) fn place(&mut self, index: usize, config: &Config, now: Time) {
        if self.elements[index].tables.is_some() {
            if !self.slots[index].unmet.is_empty() {
                return self.wait_aside(index, Waiting::new(Reason::After, "It ends when its tables have".to_owned()));
            }
            let (status, error) = self.sum_up_tables(index, now);
            return self.finish(index, status, error, now);
        }
        let element = &self.elements[index];
        if let Some(stop) = self.run.stopping {
            return self.abandon(index, stop, now);
        }
        let Some(pipeline) = config.pipeline_of(&element.name) else {
            return self.finish(index, ElementStatus::Skipped, Some("Its pipeline was deleted".to_owned()), now);
        };
        if let Some(&failed) = self.slots[index].unmet.iter().find(|before| self.elements[**before].status.has_ended())
        {
            return self.finish(index, ElementStatus::Skipped, Some(self.skipped_because_of(failed)), now);
        }
        let failed_at =
            element.attempts.last().filter(|attempt| attempt.error.is_some()).and_then(|last| last.ended_at);
        let (failures, backoff) = (failures(element), pipeline.backoff(failures(element)));
        match failed_at.map(|failed_at| failed_at + backoff).filter(|retry_at| *retry_at > now) {
            Some(retry_at) => {
                let message =
                    format!("Attempt {failures} of {} failed; the next follows after {backoff}", pipeline.retries + 1);
                self.retries.insert((retry_at, index));
                self.slots[index].retry_at = Some(retry_at);
                self.wait_aside(index, Waiting { until: Some(retry_at), ..Waiting::new(Reason::Retry, message) });
            }
            None => self.join_line(index),
        }
    }

    pub(super) fn join_line(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        slot.retry_at = None;
        if !slot.unmet.is_empty()
            && heddle_model::table_of(&self.elements[index].name) == Some(heddle_model::FOREIGN_KEYS)
        {
            return self
                .wait_aside(index, Waiting::new(Reason::After, "It starts when all tables have ended".to_owned()));
        }
        if !slot.unmet.is_empty() {
            let before = Names::of(slot.unmet.iter().map(|before| self.elements[*before].name.clone()));
            let waiting =
                Waiting::new(Reason::After, format!("It starts when {before} succeeded", before = before.have()));
            return self.wait_aside(index, Waiting { holders: before.first, ..waiting });
        }
        let Some(line) = slot.line else { return };
        self.lines[line].ready.insert((slot.rank, index));
        self.relist(line);
        self.show(index, None, Some(line as u32));
    }

    pub fn leave_line(&mut self, index: usize) {
        if let Slot { line: Some(line), rank, .. } = self.slots[index] {
            self.lines[line].ready.remove(&(rank, index));
            self.relist(line);
        }
        if let Some(retry_at) = self.slots[index].retry_at.take() {
            self.retries.remove(&(retry_at, index));
        }
        self.parked.remove(&index);
    }

    /// Returns whether it is a pipeline whose last table that was.
    pub(super) fn dependency_met(&mut self, index: usize, before: usize) -> bool {
        self.slots[index].unmet.remove(&before);
        if self.elements[index].tables.is_some() {
            return self.slots[index].unmet.is_empty();
        }
        if self.elements[index].status == ElementStatus::Queued && self.slots[index].retry_at.is_none() {
            self.join_line(index);
        }
        false
    }

    fn wait_aside(&mut self, index: usize, waiting: Waiting) {
        self.show(index, Some(waiting), None);
    }

    fn show(&mut self, index: usize, waiting: Option<Waiting>, queue: Option<u32>) {
        let element = &mut self.elements[index];
        let waiting = waiting.map(Box::new);
        if (&element.waiting, element.queue) != (&waiting, queue) {
            (element.waiting, element.queue) = (waiting, queue);
            self.unreported.elements.insert(index);
        }
    }

    /// The run in which the element's pipeline is running, if it must run alone.
    fn rival(&self, index: usize, ledger: &Ledger) -> Option<RunId> {
        ledger.holders(self.slots[index].lock.as_deref()?).next()?.0.run()
    }

    pub(super) fn unpark(&mut self, ledger: &Ledger) {
        let freed = Vec::from_iter(self.parked.iter().copied().filter(|index| self.rival(*index, ledger).is_none()));
        for index in freed {
            self.parked.remove(&index);
            self.join_line(index);
        }
    }

    /// Takes a head whose pipeline is running elsewhere out of its line, so that those behind it can go.
    /// Returns whether it did.
    pub(super) fn park_head(&mut self, line: usize, ledger: &Ledger) -> bool {
        let Some(&(_, index)) = self.lines[line].ready.first() else { return false };
        let Some(run) = self.rival(index, ledger) else { return false };
        self.leave_line(index);
        self.parked.insert(index);
        let message = format!("The same pipeline is under way in run {run}, and two may not overlap");
        let holders = vec![format!("run {run}")];
        self.wait_aside(index, Waiting { holders, ..Waiting::new(Reason::PipelineBusy, message) });
        true
    }

    pub fn note_turn(&mut self, index: usize, turn: Ticket) {
        if let Some(line) = self.slots[index].line {
            self.fairness.serve(&self.lines[line].demand, turn);
        }
    }

    /// Enters an element's threads in the ledger.
    pub fn claim(&mut self, index: usize, ledger: &mut Ledger) {
        let owner = Owner::Element(ElementId { run: self.run.id, index });
        // A job's instance has its place already.
        if let Some(collector) = self.collector(index).filter(|_| self.run.job.is_none()) {
            ledger.place(owner, collector);
        }
        let Some(line) = self.slots[index].line else { return };
        let demand = &mut self.lines[line].demand;
        demand.take(owner, ledger);
        let element = &mut self.elements[index];
        if let Some(Need { limit: Limit::RunSource(_, origin), .. }) = demand.own.first() {
            origin.as_ref().clone_into(&mut element.source);
        }
        if self.run.job.is_some() {
            return;
        }

        // Counted even where it may overlap, in case an edit makes it one that may not.
        let limit = Limit::Pipeline(element.name.as_str().into());
        ledger.take(owner, &[Need { limit, threads: 1, capacity: None }]);
    }

    /// Counts the elements that wait aside, each for a reason of its own.
    pub fn queues_aside(&self) -> impl Iterator<Item = Queue> {
        let in_lines: usize = self.lines.iter().map(|line| line.ready.len()).sum();
        let after =
            (self.run.elements.queued as usize).saturating_sub(in_lines + self.retries.len() + self.parked.len());
        let counts = [
            (after, Reason::After, "Elements that come first have not succeeded yet"),
            (self.retries.len(), Reason::Retry, "An attempt failed, and the next is not due yet"),
            (self.parked.len(), Reason::PipelineBusy, "The same pipeline is under way in another run"),
        ];
        counts.into_iter().filter(|(count, ..)| *count > 0).map(|(count, reason, message)| Queue {
            ids: Vec::new(),
            elements: count as u32,
            waiting: Waiting::new(reason, message.to_owned()),
        })
    }
}
