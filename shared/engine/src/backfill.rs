//! Backfills: a run of a trigger for each of many past firings, one at a time and behind its scheduled runs.

use std::collections::{BTreeMap, BTreeSet};

use heddle_model::{
    Backfill, BackfillFiring, BackfillId, Cause, Config, Element, ElementStatus, Kind, Repeats, Run, RunStatus, Stop,
    Time,
};
use serde::{Deserialize, Serialize};

use crate::run::Elements;
use crate::{Changes, Declined, Engine, NewRun, Target};

/// A firing, with all that it takes to go on after a run of it has failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FiringState {
    pub firing: BackfillFiring,
    /// The IDs of the pipelines that have done their work for it, and would do that twice.
    pub done: BTreeSet<String>,
    /// By this its next run finds what the last one left in doubt.
    pub repeats: Option<Repeats>,
    /// Says which rows one of those pipelines has left out. Until they are delivered or discarded, it cannot succeed.
    pub owed: Option<String>,
}

/// A backfill with some or all of its firings, by their places.
#[derive(Clone, Debug, Default)]
pub struct BackfillState {
    pub backfill: Backfill,
    pub firings: BTreeMap<usize, FiringState>,
}

impl BackfillState {
    /// Gives the firings that have failed or were cancelled another turn.
    pub fn queue_again(&mut self) {
        (self.backfill.status, self.backfill.ended_at) = (RunStatus::Running, None);
        let firings = self.firings.values_mut().map(|one| &mut one.firing);
        let missed = firings.filter(|one| matches!(one.status, RunStatus::Failed | RunStatus::Cancelled));
        missed.for_each(|one| one.status = RunStatus::Queued);
    }
}

struct ActiveBackfill {
    backfill: Backfill,
    firings: BTreeMap<usize, FiringState>,
    /// The places of the firings that have not started.
    queued: BTreeSet<usize>,
    running: Option<usize>,
    /// How many runs have ended by themselves, and their seconds.
    timed: (u32, f64),
    /// The places of the firings to store, if there is anything to store.
    changed: Option<BTreeSet<usize>>,
}

#[derive(Default)]
pub(crate) struct Backfills {
    active: BTreeMap<BackfillId, ActiveBackfill>,
    last: BackfillId,
}

impl ActiveBackfill {
    fn new(BackfillState { mut backfill, firings }: BackfillState) -> Self {
        let places =
            |status| firings.iter().filter(move |(_, one)| one.firing.status == status).map(|(place, _)| *place);
        [backfill.succeeded, backfill.failed] =
            [RunStatus::Succeeded, RunStatus::Failed].map(|status| places(status).count() as u32);
        backfill.total = firings.len() as u32;
        let lengths = firings.values().map(|one| one.firing.seconds).filter(|seconds| *seconds > 0.0);
        let timed = lengths.fold((0, 0.0), |(runs, sum), seconds| (runs + 1, sum + seconds));
        let (queued, running) = (places(RunStatus::Queued).collect(), places(RunStatus::Running).next());
        Self { changed: Some(firings.keys().copied().collect()), backfill, firings, queued, running, timed }
    }

    fn note_change(&mut self, places: impl IntoIterator<Item = usize>) {
        self.changed.get_or_insert_default().extend(places);
    }

    fn run_ended(&mut self, run: &Run, elements: &Elements, config: &Config) {
        let Some((place, state)) = self.running.take().and_then(|place| Some((place, self.firings.get_mut(&place)?)))
        else {
            return;
        };
        let has_succeeded = run.status == RunStatus::Succeeded && state.owed.is_none();
        state.firing.status = match self.backfill.status {
            _ if has_succeeded => RunStatus::Succeeded,
            RunStatus::Cancelled => RunStatus::Cancelled,
            _ => RunStatus::Failed,
        };
        state.firing.error = run
            .error
            .clone()
            .or(state.owed.clone())
            .or_else(|| (!has_succeeded).then(|| format!("Its run was {}", run.status.name())));
        state.firing.warnings.clone_from(&run.warnings);
        // Later days write over what has been replaced, and perhaps over what a task has readied for those after it.
        let unfinished = Vec::from_iter(elements.iter().filter(|element| element.status != ElementStatus::Succeeded));
        let (mut awaited, mut open) = (BTreeSet::new(), Vec::from_iter(unfinished.iter().map(|element| &element.name)));
        while let Some(name) = open.pop() {
            open.extend(config.before(name).into_iter().filter(|before| awaited.insert(*before)));
        }
        let last_stage = unfinished.iter().map(|element| element.element).max();
        let is_needed = |element: &Element| awaited.contains(&element.name) || Some(element.element) < last_stage;
        let is_done = |element: &&Element| {
            config.pipelines.get(&element.name).is_some_and(|pipeline| match element.status {
                ElementStatus::Succeeded if config.adds_rows(pipeline) => true,
                ElementStatus::Succeeded => {
                    !(config.replaces(pipeline) || pipeline.task.is_some() && is_needed(element))
                }
                // Failed rows are run again by themselves.
                _ => element.reached_end && config.adds_rows(pipeline),
            })
        };
        let done = elements.iter().filter(is_done).map(|element| config.id(Kind::Pipelines, &element.name).to_owned());
        state.done.extend(done);
        state.done.retain(|_| !has_succeeded);
        state.repeats = (!has_succeeded).then(|| run.repeated(false));
        if let Some(ended_at) = run.ended_at.filter(|_| run.stopping.is_none()) {
            state.firing.seconds = (ended_at - run.created_at).seconds();
            self.timed = (self.timed.0 + 1, self.timed.1 + state.firing.seconds);
        }
        self.backfill.succeeded += u32::from(has_succeeded);
        self.backfill.failed += u32::from(state.firing.status == RunStatus::Failed);
        self.backfill.current_run = None;
        self.note_change([place]);
    }

    /// The run for its next firing.
    fn next_run(&mut self, config: &Config) -> Option<NewRun> {
        let place = self.queued.pop_first()?;
        let (Backfill { id, trigger, params, threads, .. }, state) = (&self.backfill, self.firings.get(&place)?);
        let chosen = config.elements(trigger).filter(|(name, pipeline)| {
            config.left_out_of_backfills(pipeline).is_none() && !state.done.contains(config.id(Kind::Pipelines, name))
        });
        self.running = Some(place);
        Some(NewRun {
            cause: Cause::Backfill,
            scheduled_time: Some(state.firing.scheduled_time),
            backdated: true,
            backfill: Some(*id),
            params: params.clone(),
            threads: *threads,
            repeats: state.repeats,
            only: Some(chosen.map(|(name, _)| name.clone()).collect()),
            ..Target::Trigger(trigger.clone()).into()
        })
    }

    fn take_change(&mut self) -> Option<BackfillState> {
        let (places, (runs, seconds)) = (self.changed.take()?, self.timed);
        let left = (self.queued.len() + usize::from(self.running.is_some())) as f64;
        self.backfill.seconds_left =
            (runs > 0 && self.backfill.status == RunStatus::Running).then(|| left * seconds / f64::from(runs));
        let firings = places.into_iter().filter_map(|place| Some((place, self.firings.get(&place)?.clone())));
        Some(BackfillState { backfill: self.backfill.clone(), firings: firings.collect() })
    }
}

impl Backfills {
    pub fn run_ended(&mut self, run: &Run, elements: &Elements, config: &Config) {
        let own = run.backfill.and_then(|id| self.active.get_mut(&id));
        if let Some(active) = own.filter(|active| active.backfill.current_run == Some(run.id)) {
            active.run_ended(run, elements, config);
        }
    }

    pub fn of_trigger(&self, trigger: &str) -> Option<BackfillId> {
        let mut all = self.active.values().map(|active| &active.backfill);
        all.find(|one| one.trigger == trigger && one.ended_at.is_none()).map(|one| one.id)
    }

    pub fn take_changes(&mut self, changes: &mut Changes) {
        changes.backfills = self.active.values_mut().filter_map(ActiveBackfill::take_change).collect();
        self.active.retain(|_, active| active.backfill.ended_at.is_none());
    }
}

impl Engine {
    /// Takes up the backfills that have not ended. New ones are numbered after `last`.
    pub fn keep_backfills(&mut self, stored: Vec<BackfillState>, last: BackfillId) {
        let active = stored.into_iter().map(|state| (state.backfill.id, ActiveBackfill::new(state))).collect();
        self.backfills = Backfills { active, last };
    }

    /// Starts a backfill whose ID is 0. One that has ended goes on with the firings that have not succeeded.
    pub fn request_backfill(&mut self, mut state: BackfillState, now: Time) -> Result<BackfillId, Declined> {
        let backfill = &mut state.backfill;
        if !self.config.triggers.contains_key(&backfill.trigger) {
            return Err(Declined::Unknown(Target::Trigger(backfill.trigger.clone())));
        }
        if let Some(other) = self.backfills.of_trigger(&backfill.trigger) {
            return Err(Declined::Backfilling(backfill.trigger.clone(), other));
        }
        if backfill.id == 0 {
            self.backfills.last += 1;
            (backfill.id, backfill.created_at) = (self.backfills.last, now);
        }
        state.queue_again();
        let id = state.backfill.id;
        self.backfills.active.insert(id, ActiveBackfill::new(state));
        Ok(id)
    }

    /// Also cancels its current run, and says whether it was under way.
    pub fn cancel_backfill(&mut self, id: BackfillId, why: &str, now: Time) -> bool {
        let Some(active) = self.backfills.active.get_mut(&id).filter(|one| one.backfill.ended_at.is_none()) else {
            return false;
        };
        active.backfill.status = RunStatus::Cancelled;
        active.note_change([]);
        if let Some(run) = active.backfill.current_run {
            self.stop_run(run, Stop::Cancel, why, now);
        }
        true
    }

    /// Ends the backfills that have nothing left to run, and starts the next run of each whose trigger is free.
    pub(crate) fn advance_backfills(&mut self) {
        let mut backfills = std::mem::take(&mut self.backfills);
        for active in
            backfills.active.values_mut().filter(|one| one.running.is_none() && one.backfill.ended_at.is_none())
        {
            let backfill = &mut active.backfill;
            backfill.status = match backfill.status {
                _ if backfill.succeeded == backfill.total => RunStatus::Succeeded,
                _ if !self.config.triggers.contains_key(&backfill.trigger) => RunStatus::Cancelled,
                RunStatus::Running if active.queued.is_empty() => RunStatus::Failed,
                status => status,
            };
            let is_taken = self.current_runs.contains_key(&backfill.trigger)
                || self.timetable.as_ref().is_some_and(|timetable| timetable.is_about_to_fire(&backfill.trigger));
            if backfill.status.has_ended() {
                backfill.ended_at = Some(self.now);
                active.note_change([]);
            } else if !is_taken
                && !self.draining
                && let Some(new) = active.next_run(&self.config)
            {
                let run = Some(self.create_run(new));
                if let Some(state) = active.running.and_then(|place| active.firings.get_mut(&place)) {
                    (state.firing.status, state.firing.run, state.firing.error) = (RunStatus::Running, run, None);
                }
                active.backfill.current_run = run;
                active.note_change(active.running);
            }
        }
        self.backfills = backfills;
    }
}
