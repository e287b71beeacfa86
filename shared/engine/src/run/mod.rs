//! A run that is under way: the life of its elements, from queued to ended.

mod elements;
mod heads;
mod lines;
mod tables;
mod tuning;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_model::check::thread_count;
use heddle_model::{
    Attempt, Config, Element, ElementStatus, ElementType, History, Level, LogLine, Run, RunStatus, Span, Stop, Threads,
    Time, Waiting, count, counted,
};

pub(crate) use self::elements::Elements;
use self::heads::Heads;
use self::lines::{Slot, WaitingLine};
use crate::advice::Waits;
use crate::dispatch::Fairness;
use crate::{Action, ElementId, Outcome, RowCounts, RunChange};

const MAX_WARNINGS: usize = 20;

pub(crate) struct ActiveRun {
    pub run: Run,
    pub elements: Elements,
    pub lines: Vec<WaitingLine>,
    pub fairness: Fairness,
    /// Of its trigger.
    pub history: Arc<History>,
    pub waits: Waits,
    /// The threads of the sources that are `auto`.
    tuned: BTreeMap<String, u32>,
    full_sources: BTreeSet<Arc<str>>,
    heads: Heads,
    /// Beside `elements`.
    slots: Vec<Slot>,
    /// How many elements of each type have not ended.
    unfinished: [u32; 4],
    pub overlap_stages: bool,
    abort_on_error: bool,
    abort_after: Option<Span>,
    retries: BTreeSet<(Time, usize)>,
    /// Queued elements whose pipeline is running elsewhere.
    parked: BTreeSet<usize>,
    /// The running elements, by lane.
    lanes: BTreeMap<u32, usize>,
    /// When each running element that has a timeout reaches it.
    timeouts: BTreeMap<usize, Time>,
    /// Elements that were told to stop at their timeout, with how long they had run.
    timed_out: BTreeMap<usize, Span>,
    unreported: Unreported,
}

#[derive(Default)]
struct Unreported {
    elements: BTreeSet<usize>,
    log: Vec<LogLine>,
    run: bool,
    must_store: bool,
}

impl ActiveRun {
    pub fn new(
        run: Run,
        elements: Vec<Element>,
        fairness: Fairness,
        history: Arc<History>,
        config: &Config,
        now: Time,
    ) -> Self {
        let running = elements.iter().enumerate().filter(|(_, element)| element.status == ElementStatus::Running);
        let lanes = running.filter_map(|(index, element)| Some((element.attempts.last()?.lane, index))).collect();
        let all = (0..elements.len()).collect();
        let mut active = Self {
            run,
            elements: elements.into(),
            lines: Vec::new(),
            fairness,
            history,
            waits: Waits::default(),
            tuned: BTreeMap::new(),
            full_sources: BTreeSet::new(),
            heads: Heads::default(),
            slots: Vec::new(),
            unfinished: [0; 4],
            overlap_stages: false,
            abort_on_error: false,
            abort_after: None,
            retries: BTreeSet::new(),
            parked: BTreeSet::new(),
            lanes,
            timeouts: BTreeMap::new(),
            timed_out: BTreeMap::new(),
            unreported: Unreported { elements: all, must_store: true, ..Unreported::default() },
        };
        active.arrange(config, now);
        active
    }

    /// The last group that may start, or `None` if all may.
    pub fn open_stage(&self) -> Option<ElementType> {
        let first_unfinished = ElementType::ALL.into_iter().find(|stage| self.unfinished[*stage as usize] > 0);
        first_unfinished.filter(|_| !self.overlap_stages)
    }

    pub fn running(&self) -> impl ExactSizeIterator<Item = usize> {
        self.lanes.values().copied()
    }

    fn is_table(&self, index: usize) -> bool {
        heddle_model::table_of(&self.elements[index].name).is_some()
    }

    pub fn is_running(&self, index: usize) -> bool {
        self.elements.get(index).is_some_and(|element| element.status == ElementStatus::Running)
    }

    /// Where an element's last attempt was made, unless on the server.
    pub fn collector(&self, index: usize) -> Option<&str> {
        self.elements.get(index)?.attempts.last()?.collector.as_deref()
    }

    pub fn is_told_to_stop(&self, index: usize) -> bool {
        self.run.stopping == Some(Stop::Cancel) || self.timed_out.contains_key(&index)
    }

    /// Goes on with an attempt that an earlier server started on a collector.
    pub fn adopt(&mut self, index: usize, config: &Config) {
        let element = &self.elements[index];
        let timeout = config.pipeline_of(&element.name).and_then(|pipeline| pipeline.timeout);
        self.timeouts.extend(
            element.attempts.last().zip(timeout).map(|(attempt, timeout)| (index, attempt.started_at + timeout)),
        );
    }

    pub fn start(&mut self, index: usize, collector: Option<String>, config: &Config, now: Time) {
        let lane = (0..).zip(self.lanes.keys()).find(|(free, used)| free != *used).map(|(free, _)| free);
        let lane = lane.unwrap_or(self.lanes.len() as u32);
        self.lanes.insert(lane, index);
        self.count_rows(index, RowCounts::default());
        self.set_status(index, ElementStatus::Running);

        let element = &mut self.elements[index];
        let place = collector.as_ref().map_or(format!("thread {}", lane + 1), |name| format!("the collector {name}"));
        element.attempts.reserve_exact(1);
        element.attempts.push(Attempt {
            lane,
            started_at: now,
            ended_at: None,
            error: None,
            collector,
            interrupted: false,
            suspended_seconds: 0.0,
        });
        element.warnings.clear();
        element.field = None;
        let pipeline = config.pipeline_of(&element.name);
        let threads = pipeline.map_or(Threads::ONE, |pipeline| config.row_threads(pipeline, self.run.threads));
        (element.row_threads, element.auto) = (threads.fixed().unwrap_or(1), threads == Threads::Auto);
        if let Some(timeout) = pipeline.and_then(|pipeline| pipeline.timeout) {
            self.timeouts.insert(index, now + timeout);
        }
        let message = match element.attempts.len() {
            1 => format!("Started on {place}"),
            attempt => format!("Started attempt {attempt} on {place}"),
        };
        self.log(Some(index), Level::Info, message, now);
        if let Some(pipeline) = pipeline {
            let name = &self.elements[index].name;
            let found = thread_count(config, name, pipeline, self.run.threads, "Thread Count");
            found.iter().for_each(|problem| self.warn(index, &problem.to_string()));
        }
        self.run.status = RunStatus::Running;
        self.run.started_at.get_or_insert(now);
        self.run.peak_threads = self.run.peak_threads.max(self.lanes.len() as u32);
    }

    pub fn count_rows(&mut self, index: usize, rows: RowCounts) {
        let (run, element) = (&mut self.run, &mut self.elements[index]);
        for (total, own, count) in [
            (&mut run.rows_read, &mut element.rows_read, rows.read),
            (&mut run.rows_written, &mut element.rows_written, rows.written),
            (&mut run.rows_failed, &mut element.rows_failed, rows.failed),
        ] {
            *total = total.saturating_sub(*own).saturating_add(count);
            *own = count;
        }
        (element.rows_filtered, element.rows_done) = (rows.filtered, rows.done);
        (element.rows_expected, element.busy_threads) = (rows.expected, rows.busy_threads);
        self.unreported.elements.insert(index);
    }

    pub fn hold_back(&mut self, index: usize, reason: Option<Waiting>) {
        let reason = reason.map(Box::new);
        if self.elements[index].held_back != reason {
            self.elements[index].held_back = reason;
            self.unreported.elements.insert(index);
        }
    }

    pub fn log(&mut self, index: Option<usize>, level: Level, message: String, now: Time) {
        let element = index.map(|index| self.elements[index].name.clone());
        self.unreported.log.push(LogLine { time: now, level, element, message });
        self.unreported.must_store = true;
    }

    pub fn warn(&mut self, index: usize, message: &str) {
        let element = &mut self.elements[index];
        let named = format!("{}: {message}", element.name);
        for (warnings, warning) in [(&mut element.warnings, message.to_owned()), (&mut self.run.warnings, named)] {
            if warnings.len() < MAX_WARNINGS && !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        self.unreported.elements.insert(index);
    }

    /// A running element's work has ended.
    pub fn end_attempt(&mut self, index: usize, outcome: Outcome, config: &Config, now: Time) {
        self.timeouts.remove(&index);
        self.wake(&self.elements[index].source.clone());
        self.run.stalled = None;
        if self.timed_out.contains_key(&index) && !matches!(outcome, Outcome::Succeeded | Outcome::Listed(_)) {
            self.elements[index].field = Some("timeout".to_owned());
        }
        let error = match (self.timed_out.remove(&index), &outcome) {
            (_, Outcome::Succeeded | Outcome::Listed(_)) => None,
            (Some(length), _) => Some(format!("Stopped at its timeout of {length}")),
            (None, Outcome::Failed(_)) if self.run.stopping == Some(Stop::Cancel) => None,
            (None, Outcome::Failed(error) | Outcome::RowsFailed(error)) => Some(error.clone()),
            (None, Outcome::Interrupted(_)) => None,
        };
        let element = &mut self.elements[index];
        let Some(attempt) = element.attempts.last_mut() else { return };
        attempt.ended_at = Some(now.max(attempt.started_at));
        attempt.interrupted = matches!(outcome, Outcome::Interrupted(_)) && error.is_none();
        attempt.error.clone_from(&error);
        self.lanes.remove(&attempt.lane);
        (element.busy_threads, element.held_back) = (0, None);
        element.reached_end = matches!(outcome, Outcome::Succeeded | Outcome::RowsFailed(_));

        let retries = config.pipeline_of(&element.name).map_or(0, |pipeline| pipeline.retries);
        if let Outcome::Listed(plan) = outcome {
            return self.add_tables(index, plan, config, now);
        }
        if outcome == Outcome::Succeeded {
            let message = format!(
                "Succeeded: {} read, {} written",
                counted(element.rows_read, "row"),
                count(element.rows_written)
            );
            self.log(Some(index), Level::Info, message, now);
            return self.finish(index, ElementStatus::Succeeded, None, now);
        }
        let may_retry =
            failures(element) <= retries && !matches!(outcome, Outcome::RowsFailed(_)) && self.run.stopping.is_none();
        match error {
            Some(error) if !may_retry => {
                self.log(Some(index), Level::Error, error.clone(), now);
                return self.finish(index, ElementStatus::Failed, Some(error), now);
            }
            Some(error) => self.log(Some(index), Level::Warning, error, now),
            None => {
                if let Outcome::Interrupted(why) = outcome {
                    self.log(Some(index), Level::Warning, format!("Interrupted: {why}"), now);
                }
            }
        }
        self.set_status(index, ElementStatus::Queued);
        self.place(index, config, now);
    }

    /// Ends an element for good, and with it those that can no longer run.
    fn finish(&mut self, index: usize, status: ElementStatus, error: Option<String>, now: Time) {
        if let (ElementStatus::Failed, Some(error)) = (status, &error) {
            self.run.error.get_or_insert_with(|| format!("{}: {error}", self.elements[index].name));
        }
        let mut ending = vec![(index, status, error)];
        while let Some((index, status, error)) = ending.pop() {
            if self.elements[index].status.has_ended() {
                continue;
            }
            self.leave_line(index);
            self.set_status(index, status);
            self.elements[index].error = error;
            self.elements[index].field.take_if(|_| status != ElementStatus::Failed);
            for dependent in std::mem::take(&mut self.slots[index].dependents) {
                if status == ElementStatus::Succeeded || self.is_table(index) {
                    if self.dependency_met(dependent, index) {
                        let (status, error) = self.sum_up_tables(dependent, now);
                        ending.push((dependent, status, error));
                    }
                } else if self.run.stopping.is_none() && self.elements[dependent].status == ElementStatus::Queued {
                    ending.push((dependent, ElementStatus::Skipped, Some(self.skipped_because_of(index))));
                }
            }
        }
        if status == ElementStatus::Failed && self.abort_on_error && self.run.stopping.is_none() {
            self.stop(Stop::Abort, "Aborted, since an element failed and `abort_on_error` is set", now);
        }
    }

    fn skipped_because_of(&self, index: usize) -> String {
        format!("It comes after {}, which did not succeed", self.elements[index].name)
    }

    /// Ends the queued elements. A cancel also returns the running ones, which are to be stopped.
    pub fn stop(&mut self, stop: Stop, why: &str, now: Time) -> Vec<Action> {
        if self.run.stopping >= Some(stop) {
            return Vec::new();
        }
        self.run.stopping = Some(stop);
        self.log(None, Level::Warning, why.to_owned(), now);
        for index in 0..self.elements.len() {
            // A pipeline that waits for its tables ends as they do.
            if self.elements[index].status == ElementStatus::Queued && self.elements[index].tables.is_none() {
                self.abandon(index, stop, now);
            }
        }
        let to_stop = self.running().filter(|index| stop == Stop::Cancel && !self.timed_out.contains_key(index));
        to_stop.map(|index| Action::Stop(ElementId { run: self.run.id, index })).collect()
    }

    /// Ends a queued element of a run that is stopping.
    fn abandon(&mut self, index: usize, stop: Stop, now: Time) {
        let last_error = self.elements[index].attempts.last().and_then(|attempt| attempt.error.clone());
        match (stop, last_error) {
            (Stop::Cancel, _) => self.finish(index, ElementStatus::Cancelled, None, now),
            (Stop::Abort, Some(error)) => self.finish(index, ElementStatus::Failed, Some(error), now),
            (Stop::Abort, None) => self.finish(index, ElementStatus::Skipped, Some("The run was aborted".into()), now),
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        let retry = self.retries.first().map(|(time, _)| *time);
        self.timeouts.values().copied().chain(retry).chain(self.abort_at()).min()
    }

    fn abort_at(&self) -> Option<Time> {
        self.abort_after.filter(|_| self.run.stopping.is_none()).map(|after| self.run.created_at + after)
    }

    /// Returns the elements that have reached their timeout and are to be stopped, each with that timeout.
    pub fn pass_time(&mut self, now: Time) -> Vec<(ElementId, Span)> {
        if let (Some(at), Some(after)) = (self.abort_at(), self.abort_after)
            && at <= now
            && !self.is_over()
        {
            let why = format!("Aborted, since it has lasted the {after} of `abort_after`");
            self.stop(Stop::Abort, &why, now);
            self.run.error.get_or_insert(why);
        }
        while let Some(&(time, index)) = self.retries.first()
            && time <= now
        {
            self.retries.pop_first();
            self.join_line(index);
        }
        let mut to_stop = Vec::new();
        for (index, at) in self.timeouts.extract_if(.., |_, at| *at <= now) {
            let started = self.elements[index].attempts.last().map_or(at, |attempt| attempt.started_at);
            if self.run.stopping != Some(Stop::Cancel) {
                self.timed_out.insert(index, at - started);
                to_stop.push((ElementId { run: self.run.id, index }, at - started));
            }
        }
        to_stop
    }

    pub fn is_over(&self) -> bool {
        self.unfinished == [0; 4]
    }

    /// Settles the status of a run whose elements have all ended.
    pub fn conclude(&mut self, now: Time) {
        let counts = self.run.elements;
        self.run.status = match self.run.stopping {
            Some(Stop::Cancel) => RunStatus::Cancelled,
            Some(Stop::Abort) if counts.failed == 0 || !self.abort_on_error => RunStatus::Aborted,
            _ if counts.failed > 0 => RunStatus::Failed,
            _ => RunStatus::Succeeded,
        };
        if counts.total == 0 && self.run.backfill.is_none() {
            self.run.warnings.push("The trigger has no elements".to_owned());
        }
        self.run.ended_at = Some(now);
        self.run.waiting.clear();
        self.waits.replace(Vec::new(), &mut self.run, now);
        self.run.limits.sources.iter_mut().for_each(|source| source.active = 0);
        let level = if self.run.status == RunStatus::Failed { Level::Error } else { Level::Info };
        let message =
            format!("Run {}: {} of {} elements succeeded", self.run.status.name(), counts.succeeded, counts.total);
        self.log(None, level, message, now);
    }

    fn set_status(&mut self, index: usize, status: ElementStatus) {
        self.tally(index, -1);
        let element = &mut self.elements[index];
        (element.status, element.waiting, element.queue) = (status, None, None);
        self.tally(index, 1);
        self.unreported.elements.insert(index);
        self.unreported.must_store = true;
    }

    /// Adds an element to the counts, or takes it out of them.
    fn tally(&mut self, index: usize, by: i32) {
        let (element, counts) = (&self.elements[index], &mut self.run.elements);
        let of_status = match element.status {
            ElementStatus::Queued => &mut counts.queued,
            ElementStatus::Running => &mut counts.running,
            ElementStatus::Succeeded => &mut counts.succeeded,
            ElementStatus::Failed => &mut counts.failed,
            ElementStatus::Skipped => &mut counts.skipped,
            ElementStatus::Cancelled => &mut counts.cancelled,
        };
        let unfinished = (!element.status.has_ended()).then_some(&mut self.unfinished[element.element as usize]);
        for count in [of_status, &mut counts.total].into_iter().chain(unfinished) {
            *count = count.saturating_add_signed(by);
        }
        self.run.active_threads = self.run.elements.running;
    }

    pub fn mark_changed(&mut self) {
        self.unreported.run = true;
    }

    pub fn take_change(&mut self, now: Time) -> Option<RunChange> {
        let Unreported { elements, log, run, must_store } = std::mem::take(&mut self.unreported);
        if !run && !must_store && elements.is_empty() {
            return None;
        }
        self.run.seconds = (self.run.ended_at.unwrap_or(now) - self.run.created_at).seconds();
        let elements = elements.into_iter().map(|index| (index, self.elements.shared()[index].clone())).collect();
        Some(RunChange { run: self.run.clone(), elements, log, must_store })
    }
}

fn failures(element: &Element) -> u32 {
    element.attempts.iter().filter(|attempt| attempt.error.is_some()).count() as u32
}
