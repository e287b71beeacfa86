//! The engine's state, and the events that change it.

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_model::{Config, Element, History, Level, Run, RunId, Span, Stop, Time, WAREHOUSE, pipeline_name, table_of};

use crate::auto::Auto;
use crate::backfill::Backfills;
use crate::dispatch::Fairness;
use crate::edge::{Fleet, JobState, Jobs};
use crate::governor::Governors;
use crate::ledger::{Ledger, Limit, Owner};
use crate::permits::Permit;
use crate::pool::Pool;
use crate::rate::Rates;
use crate::run::ActiveRun;
use crate::timetable::Timetable;
use crate::{Action, Changes, Declined, ElementId, Firings, NewRun, Outcome, RowCounts, Target, Ticket};

/// Bounds the runs that requests can pile up behind a full source.
const MAX_RUNS_UNDER_WAY: usize = 1_000;

/// Report events, then call [`Self::advance`], then take the actions and the changes.
pub struct Engine {
    pub(crate) config: Arc<Config>,
    pub(crate) now: Time,
    pub(crate) ledger: Ledger,
    pub(crate) rates: Rates,
    pub(crate) governors: Governors,
    pub(crate) runs: BTreeMap<RunId, ActiveRun>,
    /// By trigger.
    pub(crate) current_runs: BTreeMap<String, RunId>,
    pub(crate) permits: BTreeMap<Ticket, Permit>,
    /// `None` where triggers fire on request only, as in `heddle run`.
    pub(crate) timetable: Option<Timetable>,
    pub(crate) backfills: Backfills,
    pub(crate) fleet: Fleet,
    pub(crate) jobs: Jobs,
    pub(crate) pool: Pool,
    pub(crate) auto: Auto,
    /// By trigger.
    pub(crate) histories: BTreeMap<String, Arc<History>>,
    pub(crate) actions: Vec<Action>,
    /// Runs whose end has not been reported yet.
    pub(crate) ended: Vec<ActiveRun>,
    last_run: RunId,
    last_ticket: u64,
    pub(crate) draining: bool,
}

impl Engine {
    /// `config` must have passed validation, here and in [`Self::configure`]. New runs are numbered after `last_run`.
    pub fn new(config: Arc<Config>, last_run: RunId, now: Time) -> Self {
        let mut engine = Self {
            config: config.clone(),
            now,
            ledger: Ledger::default(),
            rates: Rates::default(),
            governors: Governors::default(),
            runs: BTreeMap::new(),
            current_runs: BTreeMap::new(),
            permits: BTreeMap::new(),
            timetable: None,
            backfills: Backfills::default(),
            fleet: Fleet::default(),
            jobs: Jobs::new(BTreeMap::new(), 0),
            pool: Pool::default(),
            auto: Auto::default(),
            histories: BTreeMap::new(),
            actions: Vec::new(),
            ended: Vec::new(),
            last_run,
            last_ticket: 0,
            draining: false,
        };
        engine.configure(config, now);
        engine
    }

    /// Lets triggers fire by themselves, from what was stored of them.
    pub fn keep_time(&mut self, stored: BTreeMap<String, Firings>, now: Time) {
        let mut timetable = Timetable::restore(&self.config, stored, now);
        self.config.triggers.keys().for_each(|trigger| timetable.note_change(trigger));
        self.timetable = Some(timetable);
    }

    /// Takes up the jobs, before their runs are restored. `seed` decides the draws from their queue.
    pub fn keep_jobs(&mut self, stored: BTreeMap<String, JobState>, seed: u64) {
        self.jobs = Jobs::new(stored, seed);
        self.configure_jobs(&self.config.clone());
    }

    /// Takes up a run that a stopped server left unfinished. Elements that were running on the server run again;
    /// those on collectors go on.
    pub fn restore(&mut self, run: Run, elements: Vec<Element>, now: Time) {
        let (id, last_seen) = (run.id, run.created_at + Span::from_seconds(run.seconds));
        self.insert_run(run, elements, now);
        let Some(run) = self.runs.get_mut(&id) else { return };
        for index in run.running().collect::<Vec<_>>() {
            if let Some(collector) = run.collector(index) {
                self.fleet.expect(collector, &self.config, now);
                run.adopt(index, &self.config);
                run.claim(index, &mut self.ledger);
            } else {
                run.end_attempt(index, Outcome::Interrupted("the server stopped".to_owned()), &self.config, last_seen);
            }
        }
        for index in run.running().collect::<Vec<_>>() {
            self.presume_row_threads(ElementId { run: id, index });
        }
    }

    /// An edited limit holds from now on. Running work is never stopped for it.
    pub fn configure(&mut self, config: Arc<Config>, now: Time) {
        let sources = self.config.sources.keys().chain(config.sources.keys()).map(String::as_str);
        self.ledger.changed_sources.extend(sources.chain([WAREHOUSE]).map(Into::into));
        self.rates.configure(&self.config, &config, now);
        self.runs.values_mut().for_each(|run| run.rearrange(&config, now));
        if let Some(timetable) = &mut self.timetable {
            timetable.configure(&config, now);
        }
        self.fleet.configure(&config, now);
        self.configure_jobs(&config);
        let before = std::mem::replace(&mut self.config, config);
        self.outdate_instances(&before);
        self.configure_governors(&before, now);
        self.histories.retain(|trigger, _| self.config.triggers.contains_key(trigger));
        self.configure_auto(now);
        self.configure_permits();
    }

    /// The trigger's later runs are ordered by this, and so is the rest of one that began without any.
    pub fn learn(&mut self, trigger: &str, history: Arc<History>) {
        if !self.config.triggers.contains_key(trigger) || history.seconds.is_empty() {
            return;
        }
        let current = self.current_runs.get(trigger).and_then(|id| self.runs.get_mut(id));
        if let Some(run) = current.filter(|run| run.history.seconds.is_empty()) {
            run.history = history.clone();
            run.arrange(&self.config, self.now);
        }
        self.histories.insert(trigger.to_owned(), history);
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    /// The ID of the run that was made last.
    pub fn last_run(&self) -> RunId {
        self.last_run
    }

    pub fn request_run(&mut self, new: NewRun, now: Time) -> Result<RunId, Declined> {
        self.now = now;
        self.conclude_runs();
        let same_rows = new.repeats.filter(|repeats| repeats.failed_rows).map(|repeats| repeats.run);
        let takes_them = same_rows.and_then(|_| self.runs().find(|run| run.failed_rows_of() == same_rows));
        let in_the_way = match &new.target {
            Target::Pipeline(name) if new.job.is_some() && self.config.pipelines.contains_key(name) => None,
            Target::Trigger(name) if self.config.triggers.contains_key(name) => self.current_runs.get(name).copied(),
            Target::Pipeline(name) if self.config.pipelines.contains_key(name) => self.run_in_the_way_of(name),
            _ => return Err(Declined::Unknown(new.target)),
        };
        match in_the_way.or(takes_them.map(|run| run.id)) {
            Some(run) => Err(match self.runs.get(&run).and_then(|busy| busy.run.backfill) {
                Some(backfill) => Declined::Backfilling(self.runs[&run].run.name().to_owned(), backfill),
                None => Declined::Busy(new.target, run),
            }),
            None if self.runs().filter(|run| run.job.is_none()).count() >= MAX_RUNS_UNDER_WAY => {
                Err(Declined::TooManyRuns(MAX_RUNS_UNDER_WAY))
            }
            None => Ok(self.create_run(new)),
        }
    }

    fn run_in_the_way_of(&self, pipeline: &str) -> Option<RunId> {
        let is_streaming =
            self.config.pipelines.get(pipeline).filter(|pipeline| self.config.runs_alone(pipeline))?.is_streaming();
        let running = self.ledger.holders(&Limit::Pipeline(pipeline.into())).find_map(|(owner, _)| owner.run());
        let awaits_tables = |one: &Element| one.name == pipeline && one.tables.is_some() && !one.status.has_ended();
        let copying = || self.runs.values().find(|run| run.elements.iter().any(awaits_tables)).map(|run| run.run.id);
        running.or_else(copying).or_else(|| {
            self.runs()
                .find(|run| run.pipeline.as_deref() == Some(pipeline) && (run.job.is_none() || !is_streaming))
                .map(|run| run.id)
        })
    }

    pub(crate) fn create_run(&mut self, new: NewRun) -> RunId {
        self.last_run += 1;
        let (trigger, pipeline, names): (_, _, Vec<&String>) = match &new.target {
            Target::Trigger(name) => {
                (Some(name.clone()), None, self.config.elements(name).map(|(name, _)| name).collect())
            }
            Target::Pipeline(name) => (None, Some(name.clone()), vec![name]),
        };
        let chosen = names.into_iter().filter(|name| new.only.as_ref().is_none_or(|only| only.contains(*name)));
        let tables = Vec::from_iter(new.only.iter().flatten().filter(|name| table_of(name).is_some()));
        let element = |name: &String| {
            let only =
                tables.iter().filter(|table| pipeline_name(table) == name).map(|table| table.to_string()).collect();
            Element { name: name.clone(), only, ..Element::default() }
        };
        let mut elements = Vec::from_iter(chosen.map(element));
        elements.shrink_to_fit();
        let run = Run {
            id: self.last_run,
            trigger,
            pipeline,
            cause: new.cause,
            scheduled_time: new.scheduled_time.unwrap_or(self.now),
            backdated: new.backdated,
            backfill: new.backfill,
            created_at: self.now,
            params: new.params,
            threads: new.threads,
            cursor_answer: new.cursor_answer,
            repeats: new.repeats,
            job: new.job,
            ..Run::default()
        };
        self.insert_run(run, elements, self.now);
        self.last_run
    }

    pub(crate) fn insert_run(&mut self, run: Run, elements: Vec<Element>, now: Time) {
        if let Some(trigger) = &run.trigger {
            self.current_runs.insert(trigger.clone(), run.id);
            self.timetable.iter_mut().for_each(|timetable| timetable.note_change(trigger));
        }
        if let Some(job) = &run.job {
            self.fleet.expect(&job.collector, &self.config, now);
            self.ledger.place(Owner::Instance(run.id), &job.collector);
        }
        let fairness = Fairness::new(self.ticket());
        let history = run.trigger.as_ref().and_then(|trigger| self.histories.get(trigger)).cloned().unwrap_or_default();
        let id = run.id;
        self.runs.insert(id, ActiveRun::new(run, elements, fairness, history, &self.config, now));
        self.apply_tuning(id, now);
    }

    /// Aborts or cancels a run, and says whether it was under way. `why` goes into its log.
    pub fn stop_run(&mut self, id: RunId, stop: Stop, why: &str, now: Time) -> bool {
        let Some(run) = self.runs.get_mut(&id).filter(|run| !run.is_over()) else { return false };
        self.actions.extend(run.stop(stop, why, now));
        true
    }

    pub fn progressed(&mut self, id: ElementId, rows: RowCounts) {
        if let Some(run) = self.running(id) {
            run.count_rows(id.index, rows);
        }
    }

    /// What holds up a pipeline's own run now, if anything.
    pub fn stalled(&mut self, id: ElementId, why: Option<String>) {
        if let Some(run) = self.running(id).filter(|run| run.run.pipeline.is_some() && run.run.stalled != why) {
            run.run.stalled = why;
            run.mark_changed();
        }
    }

    /// Names the key that may mend the failure with which an attempt is about to end.
    pub fn blamed(&mut self, id: ElementId, field: String) {
        if let Some(run) = self.running(id) {
            run.elements[id.index].field = Some(field);
        }
    }

    /// A warning also becomes one of the element's and the run's `warnings`.
    pub fn logged(&mut self, id: ElementId, level: Level, message: String, now: Time) {
        let Some(run) = self.running(id) else { return };
        if level == Level::Warning {
            run.warn(id.index, &message);
        }
        run.log(Some(id.index), level, message, now);
    }

    /// An element's work has really ended. This, and nothing else, frees its threads.
    pub fn ended(&mut self, id: ElementId, outcome: Outcome, now: Time) {
        let (config, turn) = (self.config.clone(), self.ticket());
        if self.running(id).is_some_and(|run| !run.is_told_to_stop(id.index) || run.run.stopping.is_none()) {
            self.tune_for_end(id, &outcome, now);
        }
        let Some(run) = self.running(id) else { return };
        run.note_turn(id.index, turn);
        run.end_attempt(id.index, outcome, &config, now);
        self.ledger.release(Owner::Element(id));
        self.release_row_threads_of(id);
    }

    fn running(&mut self, id: ElementId) -> Option<&mut ActiveRun> {
        self.runs.get_mut(&id.run).filter(|run| run.is_running(id.index))
    }

    /// Starts and fires nothing more, so that the server can shut down.
    pub fn drain(&mut self) {
        self.draining = true;
    }

    /// Does all that is due.
    pub fn advance(&mut self, now: Time) {
        self.now = now;
        for (id, timeout) in Vec::from_iter(self.runs.values_mut().flat_map(|run| run.pass_time(now))) {
            // Work that is suspended has no request under way.
            if !self.governors.is_suspended(id) {
                self.back_off(|owner| owner.element() == Some(id), timeout, now);
            }
            self.actions.push(Action::Stop(id));
        }
        self.expire_collectors();
        self.reserve_shares();
        self.conclude_runs();
        // A run without elements ends at once, and another may follow from that.
        loop {
            if !self.draining {
                self.fire_triggers();
            }
            self.advance_backfills();
            if !self.conclude_runs() {
                break;
            }
        }
        if !self.draining {
            self.place_jobs();
        }
        self.bring_limits_into_force();
        self.serve_requests();
        self.dispatch();
        self.watch_sources();
        // The health checks that are due, and what the new work has left of its turn.
        self.serve_requests();
    }

    fn conclude_runs(&mut self) -> bool {
        let before = self.ended.len();
        for (_, mut run) in self.runs.extract_if(.., |_, run| run.is_over()) {
            let awaited = run.run.waiting.iter().flat_map(|queue| queue.waiting.source.as_deref());
            self.ledger.changed_sources.extend(awaited.map(Into::into));
            run.conclude(self.now);
            self.ledger.release(Owner::Instance(run.run.id));
            self.jobs.run_ended(&run.run);
            self.backfills.run_ended(&run.run, &run.elements, &self.config);
            if let Some(trigger) = &run.run.trigger {
                self.current_runs.remove(trigger);
                // So that a run which follows at once need not wait for its history to be learnt.
                for (name, seconds) in run.news_for_history().filter(|_| run.run.failed_rows_of().is_none()) {
                    let history = Arc::make_mut(self.histories.entry(trigger.clone()).or_default());
                    history.seconds.entry(name).or_insert(seconds);
                }
            }
            self.timetable.iter_mut().for_each(|timetable| timetable.run_ended(&run.run, &self.config, self.now));
            self.ended.push(run);
        }
        self.ended.len() > before
    }

    /// When [`Self::advance`] next has something to do without any event.
    pub fn next_deadline(&self) -> Option<Time> {
        let of_sources = [self.rates.next_deadline(self.now), self.governors.next_deadline(self.now)];
        let of_running_work =
            self.runs.values().filter_map(ActiveRun::next_deadline).chain(of_sources.into_iter().flatten());
        let of_new_work = [
            self.rate_deadline(),
            self.fleet.next_deadline(),
            self.timetable.as_ref().and_then(Timetable::next_deadline),
        ];
        of_running_work.chain(of_new_work.into_iter().flatten().filter(|_| !self.draining)).min()
    }

    /// Whether the next changes have the end of a run.
    pub fn has_ended_runs(&self) -> bool {
        !self.ended.is_empty()
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub fn take_changes(&mut self) -> Changes {
        self.explain_runs();
        self.time_waits();
        let mut ended = std::mem::take(&mut self.ended);
        let runs = ended.iter_mut().chain(self.runs.values_mut()).filter_map(|run| run.take_change(self.now)).collect();
        let mut changes = Changes { runs, sources: self.take_source_statuses(), ..Changes::default() };
        self.take_timetable_changes(&mut changes);
        self.backfills.take_changes(&mut changes);
        self.take_edge_changes(&mut changes);
        self.take_pool_changes(&mut changes);
        self.take_tuning_changes(&mut changes);
        self.take_budget_changes(&mut changes);
        changes
    }

    /// The runs that are under way.
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.values().map(|active| &active.run)
    }

    /// An element of a run that is under way, with that run.
    pub fn element(&self, id: ElementId) -> Option<(&Run, &Element)> {
        let active = self.runs.get(&id.run)?;
        Some((&active.run, active.elements.get(id.index)?))
    }

    /// The tables of an element's pipeline that have not succeeded in its run.
    pub fn unfinished_tables(&self, id: ElementId) -> Vec<String> {
        let Some((run, (_, element))) = self.runs.get(&id.run).zip(self.element(id)) else { return Vec::new() };
        let tables = run.unfinished_tables(pipeline_name(&element.name));
        tables.filter_map(|table| Some(table.copy.as_ref()?.table.clone())).collect()
    }

    /// Whether no thread is held.
    pub fn is_idle(&self) -> bool {
        self.ledger.is_empty()
    }

    pub(crate) fn ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        Ticket(self.last_ticket)
    }
}
