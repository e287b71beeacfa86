//! Jobs: their instances, the queue, and the orders that users give.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heddle_model::{
    Config, Instances, Job, JobStatus, Kind, OfJob, Pipeline, Rename, Repeats, Run, RunId, RunStatus, Stop, Time,
};
use serde::{Deserialize, Serialize};

use super::Candidates;
use super::homes::Homes;
use crate::rename::concerns;
use crate::{ElementId, Engine, NewRun, Outcome, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobOrder {
    Start,
    Stop,
    /// Moves a failover job's instances to collectors that run at least two pipelines fewer.
    Balance,
    /// Brings the instances in line with the job, its pipeline and the collectors' labels.
    Synchronize,
    /// Lets instances that wait for the collector with their offsets start on another.
    Move,
    /// Takes the instances on offline collectors as ended, without their word for it.
    GiveUp,
    /// The job's offsets have been deleted, so they no longer tie it to any collector.
    ForgetOffsets,
}

/// What is remembered of a job across restarts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobState {
    /// The job as it was at the last Start or Synchronize; `None` once it has been stopped or has ended.
    pub(super) wanted: Option<Job>,
    /// For `instances = "all"`: the collectors that matched at that time, or when they came online later.
    pub(super) targets: BTreeSet<String>,
    /// By number.
    pub(super) instances: BTreeMap<u32, Instance>,
    /// Instances that were stopped before they finished, by number. The next instance of that number resumes the run.
    unfinished: BTreeMap<u32, (Instance, Repeats)>,
    pub(super) homes: Option<Homes>,
    pub(super) queued_since: Option<Time>,
    /// Why an instance failed.
    pub(super) error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Instance {
    pub collector: String,
    pub run: RunId,
    /// The pipeline as it was when the instance started.
    pub pipeline: Pipeline,
    pub leased: bool,
    pub fate: Fate,
    /// It reads a folder that is `shared`.
    #[serde(default)]
    pub shared: bool,
    /// One of its sources, the warehouse, or which pipeline its job names has changed since it started.
    #[serde(default)]
    pub has_old_sources: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Fate {
    Stays,
    /// Told to stop. If the job still wants the instance, it starts again, preferably on the named collector.
    Leaves(Option<String>),
    Finished,
    Failed,
}

impl Instance {
    pub fn is_under_way(&self) -> bool {
        matches!(self.fate, Fate::Stays | Fate::Leaves(_))
    }

    /// Whether it would run in another way if it started now.
    pub fn is_outdated(&self, job: &Job, config: &Config) -> bool {
        self.has_old_sources
            || self.leased != job.failover
            || config.pipelines.get(&job.pipeline) != Some(&self.pipeline)
    }
}

impl JobState {
    /// Follows the rename of its pipeline. The job is not active then.
    pub fn rename(&mut self, rename: &Rename) {
        rename.apply(Kind::Pipelines, self.homes.as_mut().map(|homes| &mut homes.pipeline));
    }

    pub(super) fn is_on(&self, collector: &str) -> bool {
        let is_bound_there =
            |instance: &Instance| matches!(&instance.fate, Fate::Leaves(Some(next)) if next == collector);
        self.instances.values().any(|instance| instance.collector == collector || is_bound_there(instance))
    }

    pub(super) fn lacks_an_instance(&self) -> bool {
        match self.wanted.as_ref().map(|job| job.instances) {
            None => false,
            Some(Instances::Count(count)) => self.instances.len() < count as usize,
            Some(Instances::All) => self.targets.is_empty() || self.targets.iter().any(|target| !self.is_on(target)),
        }
    }
}

pub(crate) struct Jobs {
    pub(super) states: BTreeMap<String, JobState>,
    /// What was last reported, so that only changes are.
    pub(super) reported: BTreeMap<String, (JobState, JobStatus)>,
    /// Instances that have stopped in order to restart on a chosen collector: job, number, collector.
    moves: Vec<(String, u32, String)>,
    luck: fastrand::Rng,
}

impl Jobs {
    pub fn new(states: BTreeMap<String, JobState>, seed: u64) -> Self {
        Self { states, reported: BTreeMap::new(), moves: Vec::new(), luck: fastrand::Rng::with_seed(seed) }
    }

    pub fn rename(&mut self, rename: &Rename) {
        self.states.values_mut().for_each(|state| state.rename(rename));
        if rename.move_entry(Kind::Jobs, &mut self.states) {
            // An empty state under the old name makes the next changes report that name as gone.
            self.states.insert(rename.from.clone(), JobState::default());
        }
    }

    pub fn is_leased(&self, of: &OfJob) -> bool {
        self.states
            .get(&of.name)
            .and_then(|state| state.instances.get(&of.instance))
            .is_none_or(|instance| instance.leased)
    }

    pub fn run_ended(&mut self, run: &Run) {
        let Some(of) = run.instance() else { return };
        let Some(state) = self.states.get_mut(&of.name) else { return };
        let Some(mut instance) = state.instances.remove(&of.instance) else { return };
        match (&instance.fate, run.status) {
            // Work that was done when the order to stop came is not done again.
            (_, _) if run.elements.succeeded > 0 && state.wanted.is_some() => instance.fate = Fate::Finished,
            (Fate::Leaves(next), _) => {
                self.moves.extend(next.clone().map(|next| (of.name.clone(), of.instance, next)));
                state.unfinished.insert(of.instance, (instance, run.repeated(false)));
                return;
            }
            (_, RunStatus::Failed) => (instance.fate, state.error) = (Fate::Failed, run.error.clone()),
            (_, status) => {
                (instance.fate, state.error) = (Fate::Failed, Some(format!("Run {} was {}", run.id, status.name())))
            }
        }
        state.instances.insert(of.instance, instance);
    }
}

impl Engine {
    /// Carries out a user's order for a job. The error says why the order does not apply now.
    pub fn order_job(&mut self, name: &str, order: JobOrder, now: Time) -> Result<(), &'static str> {
        self.now = now;
        let job = self.config.jobs.get(name).cloned().ok_or("There is no such job")?;
        let state = self.jobs.states.entry(name.to_owned()).or_default();
        match (order, &state.wanted.clone()) {
            (JobOrder::Start, Some(_)) => {}
            (JobOrder::Start, None) if state.instances.values().any(Instance::is_under_way) => {
                return Err("The job is still stopping");
            }
            (JobOrder::Start, None) => {
                *state = JobState { homes: state.homes.take(), ..JobState::default() };
                self.want(name, job);
            }
            (JobOrder::Stop, _) => self.stop_job(name),
            (JobOrder::GiveUp, _) => self.give_up_unreachable(name)?,
            (JobOrder::ForgetOffsets, _) => state.homes = None,
            (_, None) => return Err("The job is not active"),
            (JobOrder::Balance, Some(wanted)) if !wanted.failover => {
                return Err("Only a job with `failover` can be balanced");
            }
            (JobOrder::Balance, Some(_)) if self.homes(&self.jobs.states[name]).is_some() => {
                return Err("The job's offsets hold only where it runs; they can move if its folder is `shared`");
            }
            (JobOrder::Balance, Some(_)) => self.balance(name),
            (JobOrder::Synchronize, Some(_)) => self.synchronize(name, job),
            (JobOrder::Move, Some(_)) => self.leave_lost_homes(name)?,
        }
        self.jobs.states.get_mut(name).into_iter().for_each(JobState::update_homes);
        Ok(())
    }

    /// The pipeline as it was when an instance was placed, and whether the job may have other instances.
    pub fn instance(&self, of: &OfJob) -> Option<(&Pipeline, bool)> {
        let state = self.jobs.states.get(&of.name)?;
        let has_others = state.wanted.as_ref().is_some_and(|job| job.instances != Instances::Count(1));
        Some((&state.instances.get(&of.instance)?.pipeline, has_others))
    }

    /// An active job that is the renamed object, or that uses it.
    pub(crate) fn active_job_using(&self, rename: &Rename) -> Option<&String> {
        let uses_it = |(name, state): &(&String, &JobState)| {
            let Some(Job { pipeline, .. }) = &state.wanted else { return false };
            // An instance keeps the definition that it started with.
            let started = state.instances.values().map(|instance| &instance.pipeline);
            let mut versions = started.chain(self.config.pipelines.get(pipeline));
            rename.is_of(Kind::Jobs, name) || versions.any(|one| concerns(rename, pipeline, Some(one), &self.config))
        };
        self.jobs.states.iter().find(uses_it).map(|(name, _)| name)
    }

    fn want(&mut self, name: &str, job: Job) {
        let matching = self.candidates(&job.labels).0.into_iter().map(|candidate| candidate.name.to_string());
        let targets = matching.filter(|_| job.instances == Instances::All).collect();
        self.jobs
            .states
            .entry(name.to_owned())
            .and_modify(|state| (state.wanted, state.targets) = (Some(job), targets));
    }

    /// Adds a collector that has come online to the matching jobs with `instances = "all"`.
    pub(super) fn widen_jobs_to(&mut self, collector: &str) {
        let wants = |job: &Job| {
            job.instances == Instances::All && self.candidates(&job.labels).0.iter().any(|one| **one.name == *collector)
        };
        let wanting = self.jobs.states.iter().filter(|(_, state)| state.wanted.as_ref().is_some_and(wants));
        for name in Vec::from_iter(wanting.map(|(name, _)| name.clone())) {
            self.jobs.states.entry(name).and_modify(|state| _ = state.targets.insert(collector.to_owned()));
        }
    }

    fn stop_job(&mut self, name: &str) {
        let Some(state) = self.jobs.states.get_mut(name) else { return };
        (state.wanted, state.error) = (None, None);
        state.instances.retain(|_, instance| instance.is_under_way());
        for number in state.instances.keys().copied().collect::<Vec<_>>() {
            self.dismiss(name, number, None, "Stopped with its job");
        }
    }

    fn dismiss(&mut self, job: &str, number: u32, next: Option<String>, why: &str) {
        let Some(instance) = self.jobs.states.get_mut(job).and_then(|state| state.instances.get_mut(&number)) else {
            return;
        };
        instance.fate = Fate::Leaves(next);
        let run = instance.run;
        self.stop_run(run, Stop::Cancel, why, self.now);
    }

    fn give_up_unreachable(&mut self, job: &str) -> Result<(), &'static str> {
        let instances = self.jobs.states.get(job).into_iter().flat_map(|state| &state.instances);
        let lost = instances.filter(|(_, one)| one.is_under_way() && self.fleet.is_offline(&one.collector));
        let lost = Vec::from_iter(lost.map(|(number, one)| (*number, one.run)));
        if lost.is_empty() {
            return Err("No instance of the job is on a collector that is offline");
        }
        let why = "Given up on request, since its collector is offline";
        for (number, run) in lost {
            self.dismiss(job, number, None, why);
            self.ended(ElementId { run, index: 0 }, Outcome::Interrupted(why.to_owned()), self.now);
        }
        Ok(())
    }

    fn synchronize(&mut self, name: &str, job: Job) {
        let config = self.config.clone();
        let matching: BTreeSet<String> =
            self.candidates(&job.labels).0.iter().map(|one| one.name.to_string()).collect();
        let mut room = if let Instances::Count(count) = job.instances { count } else { u32::MAX };
        self.want(name, job.clone());
        let Some(state) = self.jobs.states.get_mut(name) else { return };
        state.instances.retain(|_, instance| instance.fate != Fate::Failed);
        state.error = None;
        for (number, instance) in
            state.instances.clone().into_iter().filter(|(_, instance)| instance.fate == Fate::Stays)
        {
            if !matching.contains(&instance.collector) || room == 0 {
                self.dismiss(
                    name,
                    number,
                    None,
                    "Stopped by Synchronize, since the job no longer wants it on this collector",
                );
                continue;
            }
            room -= 1;
            if instance.is_outdated(&job, &config) {
                self.dismiss(
                    name,
                    number,
                    Some(instance.collector),
                    "Restarted by Synchronize, since its definition has changed",
                );
            }
        }
    }

    fn balance(&mut self, name: &str) {
        loop {
            // Moves that are under way count as made, so that a second Balance finds nothing to do.
            let mut shifts: BTreeMap<&str, i64> = BTreeMap::new();
            for instance in self.jobs.states.values().flat_map(|state| state.instances.values()) {
                if let Fate::Leaves(next) = &instance.fate {
                    *shifts.entry(&instance.collector).or_default() -= 1;
                    next.iter().for_each(|next| *shifts.entry(next).or_default() += 1);
                }
            }
            let load =
                |collector: &str| i64::from(self.pipelines_on(collector)) + shifts.get(collector).copied().unwrap_or(0);
            let state = &self.jobs.states[name];
            let staying = state
                .instances
                .iter()
                .filter(|(_, one)| one.fate == Fate::Stays && !self.fleet.is_offline(&one.collector));
            let busiest = staying.map(|(number, instance)| (load(&instance.collector), *number)).max();
            let candidates = self.candidates_for(state);
            let idlest = candidates
                .0
                .iter()
                .filter(|one| one.has_room())
                .map(|one| (load(one.name), one.name.to_string()))
                .min();
            match (busiest, idlest) {
                (Some((most, number)), Some((least, next))) if most - least >= 2 => {
                    self.dismiss(name, number, Some(next.clone()), &format!("Moved to {next} by Balance"));
                }
                _ => return,
            }
        }
    }

    /// Whether an instance on a collector that is offline is to be taken as ended. If so, the job may place another.
    pub(super) fn give_up_instance(&mut self, run: RunId, collector_is_deleted: bool) -> bool {
        let Some(of) = self.runs.get(&run).and_then(|active| active.run.instance().cloned()) else { return true };
        let has_begun = self.runs[&run].is_running(0);
        let Some(state) = self.jobs.states.get_mut(&of.name) else { return true };
        let gives_up = |instance: &&mut Instance| instance.leased || collector_is_deleted || !has_begun;
        let Some(instance) = state.instances.get_mut(&of.instance).filter(gives_up) else { return false };
        if instance.fate == Fate::Stays {
            instance.fate = Fate::Leaves(None);
        }
        if collector_is_deleted {
            state.targets.remove(&of.collector);
        }
        true
    }

    /// Flags the instances whose sources differ between `before` and the present configuration. The sources hold
    /// secrets, so they cannot be stored with an instance and compared later.
    pub fn outdate_instances(&mut self, before: &Config) {
        for (name, state) in &mut self.jobs.states {
            let [old, new] = [before, &self.config].map(|config| config.jobs.get(name).map(|job| &job.pipeline));
            for instance in state.instances.values_mut() {
                instance.has_old_sources |= old != new || !before.connects_alike(&self.config, &instance.pipeline);
            }
        }
    }

    pub(crate) fn configure_jobs(&mut self, config: &Config) {
        let deleted: Vec<String> =
            self.jobs.states.keys().filter(|name| !config.jobs.contains_key(*name)).cloned().collect();
        deleted.iter().for_each(|name| self.stop_job(name));
        self.jobs.states.values_mut().for_each(JobState::update_homes);
        for name in config.jobs.keys() {
            self.jobs
                .states
                .entry(name.clone())
                .or_default()
                .targets
                .retain(|target| config.collectors.contains_key(target));
        }
    }

    pub(crate) fn candidates(&self, labels: &[String]) -> Candidates<'_> {
        Candidates::matching(labels, &self.fleet, &self.config, &self.ledger)
    }

    /// The collectors that could take one more instance of a job, if they had room.
    pub(super) fn candidates_for(&self, state: &JobState) -> Candidates<'_> {
        let mut candidates = self.candidates(state.wanted.as_ref().map_or(&[], |job| &job.labels));
        candidates
            .0
            .retain(|one| !state.is_on(one.name) && (state.targets.is_empty() || state.targets.contains(&**one.name)));
        if let Some(homes) = self.homes(state) {
            candidates.0.retain(|one| homes.iter().any(|home| **home == **one.name));
        }
        candidates
    }

    /// Places every instance that a collector has room for.
    pub(crate) fn place_jobs(&mut self) {
        for (name, number, collector) in std::mem::take(&mut self.jobs.moves) {
            let Some(state) = self.jobs.states.get(&name).filter(|state| state.lacks_an_instance()) else { continue };
            let chosen = self
                .candidates_for(state)
                .0
                .iter()
                .find(|one| **one.name == *collector && one.over.is_empty())
                .map(|one| one.name.clone());
            chosen.into_iter().for_each(|collector| self.place_instance(&name, Some(number), &collector));
        }
        while let Some((name, collector)) = self.draw_from_queue() {
            self.place_instance(&name, None, &collector);
        }
        for state in self.jobs.states.values_mut() {
            state.queued_since = state.lacks_an_instance().then(|| state.queued_since.unwrap_or(self.now));
            if !state.lacks_an_instance() && !state.instances.values().any(Instance::is_under_way) {
                state.wanted = None;
            }
        }
    }

    /// Picks a random queued job that fits on a collector. One that has waited too long goes first, so none starves.
    fn draw_from_queue(&mut self) -> Option<(String, Arc<str>)> {
        let is_queued = |state: &JobState| {
            state.lacks_an_instance()
                && state.wanted.as_ref().is_some_and(|job| self.config.pipelines.contains_key(&job.pipeline))
        };
        let queued = self.jobs.states.iter().filter(|(_, state)| is_queued(state));
        let fitting = queued.filter_map(|(name, state)| {
            Some((state.queued_since, name.clone(), self.candidates_for(state).best()?.name.clone()))
        });
        let fitting: Vec<_> = fitting.collect();
        let age_limit = self.config.settings.queue_age_limit();
        let is_too_old =
            |since: Option<Time>| since.zip(age_limit).is_some_and(|(since, limit)| self.now - since > limit);
        let oldest = fitting.iter().filter(|(since, ..)| is_too_old(*since)).min();
        oldest.or_else(|| self.jobs.luck.choice(&fitting)).map(|(_, name, collector)| (name.clone(), collector.clone()))
    }

    fn place_instance(&mut self, name: &str, number: Option<u32>, collector: &str) {
        let state = &self.jobs.states[name];
        let Some(job) = state.wanted.clone() else { return };
        let Some(pipeline) = self.config.pipelines.get(&job.pipeline).cloned() else { return };
        let number =
            number.into_iter().chain(0..).find(|number| !state.instances.contains_key(number)).unwrap_or_default();
        let of = OfJob { name: name.to_owned(), instance: number, collector: collector.to_owned() };
        let shared = self.config.sources.get(&pipeline.from.source).is_some_and(|source| source.is_shared());
        // Resume only on the same data: a position in one machine's files means nothing on another machine.
        let goes_on = |(before, _): &&(Instance, Repeats)| {
            before.pipeline == pipeline
                && !before.has_old_sources
                && !pipeline.is_streaming()
                && (before.collector == collector || shared || !self.config.is_local(&pipeline.from.source))
        };
        let repeats = state.unfinished.get(&number).filter(goes_on).map(|(_, repeats)| *repeats);
        let run = self.create_run(NewRun { job: Some(of), repeats, ..Target::Pipeline(job.pipeline).into() });
        let Some(state) = self.jobs.states.get_mut(name) else { return };
        state.instances.insert(
            number,
            Instance {
                collector: collector.to_owned(),
                run,
                pipeline,
                leased: job.failover,
                fate: Fate::Stays,
                shared,
                has_old_sources: false,
            },
        );
        state.update_homes();
        if job.instances == Instances::All {
            state.targets.insert(collector.to_owned());
        }
    }
}
