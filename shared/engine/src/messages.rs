//! What goes into the engine and what comes out of it.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use heddle_model::{
    BackfillId, Cause, CollectorStatus, Config, CursorAnswer, Element, GatewayStatus, JobStatus, LogLine, OfJob,
    Params, Pipeline, PoolStatus, Problem, Repeats, Run, RunId, SourceStatus, TablesPlan, Threads, Time, TriggerStatus,
    Tuned, Tuning, check,
};
use serde::{Deserialize, Serialize};

use crate::{BackfillState, Budget, Firings, JobState};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ElementId {
    pub run: RunId,
    /// Its place among the run's elements, which never changes.
    pub index: usize,
}

/// Names a permit, a row thread, or a request that waits for a rate limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub(crate) u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Trigger(String),
    Pipeline(String),
}

impl Target {
    pub fn of(run: &Run) -> Self {
        match &run.trigger {
            Some(trigger) => Self::Trigger(trigger.clone()),
            None => Self::Pipeline(run.name().to_owned()),
        }
    }
}

impl Target {
    pub fn pipelines<'a>(&'a self, config: &'a Config) -> impl Iterator<Item = (&'a String, &'a Pipeline)> {
        config.pipelines.iter().filter(move |(own, pipeline)| match self {
            Self::Trigger(trigger) => pipeline.trigger.as_ref() == Some(trigger),
            Self::Pipeline(name) => name == *own,
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Trigger(name) => write!(f, "trigger `{name}`"),
            Self::Pipeline(name) => write!(f, "pipeline `{name}`"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct NewRun {
    pub target: Target,
    pub cause: Cause,
    /// Blank: now.
    pub scheduled_time: Option<Time>,
    /// A user or a backfill has chosen that time.
    pub backdated: bool,
    pub backfill: Option<BackfillId>,
    pub params: Params,
    pub threads: Option<Threads>,
    pub cursor_answer: Option<CursorAnswer>,
    pub repeats: Option<Repeats>,
    pub job: Option<OfJob>,
    /// Blank: all of the trigger's elements.
    pub only: Option<BTreeSet<String>>,
}

impl NewRun {
    #[cfg(feature = "schedules")]
    pub fn requested(target: Target, request: heddle_model::RunRequest, config: &Config) -> Result<Self, Problem> {
        let trigger = match &target {
            Target::Trigger(name) => Some(name),
            Target::Pipeline(name) => config.pipelines.get(name).and_then(|pipeline| pipeline.trigger.as_ref()),
        };
        let scheduled_time = heddle_model::schedule::requested_time(request.at.as_deref(), trigger, config)?;
        let (cursor_answer, backdated) = (request.answer()?, scheduled_time.is_some());
        Ok(Self {
            scheduled_time,
            backdated,
            params: request.params,
            threads: request.threads,
            cursor_answer,
            ..target.into()
        })
    }

    /// The same run, but it only compares its pipeline's ends.
    pub fn verifying(self, config: &Config) -> Result<Self, String> {
        let obstacle = self.target.pipelines(config).find_map(|(_, pipeline)| config.obstacle_to_verifying(pipeline));
        obstacle.map_or(Ok(()), |why| Err(format!("The {} {why}", self.target)))?;
        Ok(Self { cause: Cause::Verify, cursor_answer: None, ..self })
    }

    /// What is wrong with its `params` and its Thread Count. The ordered elements of a trigger just keep one thread.
    pub fn problems(&self, config: &Config) -> Vec<Problem> {
        let mut problems = check::params("params", &self.params);
        if problems.is_empty() && !self.params.is_empty() {
            problems = check::unused_params(&self.params, self.target.pipelines(config).map(|(_, pipeline)| pipeline));
        }
        if let Target::Pipeline(name) = &self.target
            && let Some(pipeline) = config.pipelines.get(name)
        {
            problems.extend(check::thread_count(config, name, pipeline, self.threads, "threads"));
        }
        problems
    }
}

impl From<Target> for NewRun {
    fn from(target: Target) -> Self {
        Self {
            target,
            cause: Cause::Request,
            scheduled_time: None,
            backdated: false,
            backfill: None,
            params: Params::new(),
            threads: None,
            cursor_answer: None,
            repeats: None,
            job: None,
            only: None,
        }
    }
}

/// Why a request for a run was turned down.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Declined {
    Unknown(Target),
    /// It may not overlap with this run.
    Busy(Target, RunId),
    /// The trigger has this backfill under way.
    Backfilling(String, BackfillId),
    TooManyRuns(usize),
}

impl fmt::Display for Declined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unknown(target) => write!(f, "There is no {target}"),
            Self::Busy(target, run) => write!(f, "The {target} is already under way in run {run}"),
            Self::Backfilling(trigger, id) => {
                write!(f, "Backfill {id} of `{trigger}` is under way; wait for it, or cancel it")
            }
            Self::TooManyRuns(most) => write!(f, "{most} runs are under way, which is the most there may be"),
        }
    }
}

/// How an attempt ended. It is reported once the work has really ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "outcome", content = "error", rename_all = "snake_case")]
pub enum Outcome {
    Succeeded,
    /// Also the outcome of work that was told to stop.
    Failed(String),
    /// It got through its origin, but some rows failed. Another attempt would change nothing.
    RowsFailed(String),
    /// It was cut short through no fault of its own, for this reason.
    Interrupted(String),
    /// A pipeline has found its `tables`, each of which becomes an element.
    Listed(TablesPlan),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RowCounts {
    pub read: u64,
    pub written: u64,
    pub failed: u64,
    pub filtered: u64,
    pub done: u64,
    pub expected: Option<u64>,
    pub busy_threads: u32,
}

/// What the engine wants done.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Run an element. Its first request to its origin is already counted against the rate limit.
    Start(ElementId),
    Stop(ElementId),
    /// A permit has its threads, or a request may be sent.
    Proceed(Ticket),
    /// Return a row thread once its row is done.
    Preempt(Ticket),
    /// Run a trigger's `when` query, and report with [`Engine::answered`](crate::Engine::answered).
    Ask {
        ticket: Ticket,
        trigger: String,
        due: Time,
    },
    /// Read a source's health, and report with [`Engine::checked`](crate::Engine::checked). Its request is counted.
    Check {
        ticket: Ticket,
        source: String,
    },
}

/// What has changed since the engine was last asked.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub runs: Vec<RunChange>,
    /// What to store for each trigger; `None` for one that is gone.
    pub firings: Vec<(String, Option<Firings>)>,
    pub triggers: Vec<(String, Option<TriggerStatus>)>,
    pub sources: Vec<(String, Option<SourceStatus>)>,
    pub collectors: Vec<(String, Option<CollectorStatus>)>,
    /// What to store for each job.
    pub job_states: Vec<(String, Option<JobState>)>,
    pub jobs: Vec<(String, Option<JobStatus>)>,
    pub gateways: Vec<(String, Option<GatewayStatus>)>,
    pub pool: Option<PoolStatus>,
    /// What to store for each limit that is `auto`.
    pub tunings: Vec<(Tuned, Option<Tuning>)>,
    /// What to store for each source that has a Rate Limit or a pause, by its ID.
    pub budgets: Vec<(String, Budget)>,
    /// Each with the firings that have changed.
    pub backfills: Vec<BackfillState>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        let Self {
            runs,
            firings,
            triggers,
            sources,
            collectors,
            job_states,
            jobs,
            gateways,
            pool,
            tunings,
            budgets,
            backfills,
        } = self;
        [runs.len(), firings.len(), triggers.len(), sources.len(), collectors.len(), job_states.len(), jobs.len()]
            == [0; 7]
            && gateways.is_empty()
            && pool.is_none()
            && tunings.is_empty()
            && budgets.is_empty()
            && backfills.is_empty()
    }
}

#[derive(Clone, Debug)]
pub struct RunChange {
    pub run: Run,
    /// By index.
    pub elements: Vec<(usize, Arc<Element>)>,
    pub log: Vec<LogLine>,
    /// False when only row counts and waiting reasons changed, which need not survive a crash.
    pub must_store: bool,
}
