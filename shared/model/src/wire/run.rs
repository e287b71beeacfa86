//! Runs, the requests for them, and their logs.

use serde::{Deserialize, Serialize};

use crate::{
    BackfillId, ChangeTotals, CursorAnswer, Element, OfJob, Params, Queue, TextRow, Threads, Time, Wait, Waiting,
};

pub type RunId = i64;

/// One execution of a trigger or of a pipeline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Run {
    #[cfg_attr(feature = "openapi", schema(value_type = i64))]
    pub id: RunId,
    /// Exactly one of `trigger` and `pipeline` is set.
    pub trigger: Option<String>,
    pub pipeline: Option<String>,
    /// Set for a run of a pipeline that is a job's instance.
    pub job: Option<OfJob>,
    pub status: RunStatus,
    pub cause: Cause,
    /// What queries bind as `:scheduled_time`.
    pub scheduled_time: Time,
    /// A user or a backfill has chosen that time. Such a run fires no other trigger.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub backdated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<i64>))]
    pub backfill: Option<BackfillId>,
    pub created_at: Time,
    /// When the first element started.
    pub started_at: Option<Time>,
    pub ended_at: Option<Time>,
    /// From `created_at` to `ended_at`, or to the run's last change while it is under way.
    pub seconds: f64,
    pub rows_read: u64,
    pub rows_written: u64,
    pub rows_failed: u64,
    /// What its enrichments have sent to DataIn, which goes on after the run has ended. Lists and the live feed leave
    /// it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<ChangeTotals>,
    pub warnings: Vec<String>,
    /// The first failure, or why the run was aborted.
    pub error: Option<String>,
    /// What holds a stream up now, such as a destination that is down.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled: Option<String>,
    /// Set once the run has been told to stop.
    pub stopping: Option<Stop>,
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub params: Params,
    /// The Thread Count that was asked for. Null: each pipeline's own.
    pub threads: Option<Threads>,
    /// What was to be done with its pipelines' cursors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor_answer: Option<CursorAnswer>,
    /// The run that this one repeats.
    pub repeats: Option<Repeats>,
    pub elements: ElementCounts,
    /// The limits that hold now, or that held when the run ended.
    pub limits: ThreadPlan,
    pub active_threads: u32,
    pub peak_threads: u32,
    /// The queued elements, counted by what they wait for.
    pub waiting: Vec<Queue>,
    /// How long it has been held up by limits that it shares with other work.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits: Vec<Wait>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = RerunOrigin))]
pub struct Repeats {
    #[cfg_attr(feature = "openapi", schema(value_type = i64))]
    pub run: RunId,
    /// It takes that run's failed rows in the place of each origin.
    pub failed_rows: bool,
    /// When the first run of the chain was made, and its ID. Idempotency keys come from these.
    pub first_created_at: Time,
    #[cfg_attr(feature = "openapi", schema(value_type = i64))]
    pub first_run: RunId,
    /// Its success would not be what completes the first run, so it fires no other trigger.
    #[serde(default)]
    pub partial: bool,
}

impl Run {
    /// What a run that repeats this one says of it.
    pub fn repeated(&self, failed_rows: bool) -> Repeats {
        let own = Repeats {
            run: self.id,
            failed_rows,
            first_created_at: self.created_at,
            first_run: self.id,
            partial: false,
        };
        self.repeats.map_or(own, |earlier| Repeats { run: self.id, failed_rows, ..earlier })
    }

    /// The run whose failed rows it takes in the place of each origin.
    pub fn failed_rows_of(&self) -> Option<RunId> {
        self.repeats.filter(|repeats| repeats.failed_rows).map(|repeats| repeats.run)
    }

    pub fn verifies(&self) -> bool {
        self.cause == Cause::Verify
    }

    /// Which instance it is. A run of an instance's failed rows only shares its collector.
    pub fn instance(&self) -> Option<&OfJob> {
        self.job.as_ref().filter(|_| self.failed_rows_of().is_none())
    }

    /// A pipeline's own run has no other element that an abort could keep from starting, so it stops the rows.
    pub fn is_aborting_rows(&self) -> bool {
        self.stopping == Some(Stop::Abort) && self.pipeline.is_some()
    }

    /// The name of its trigger or pipeline.
    pub fn name(&self) -> &str {
        self.trigger.as_deref().or(self.pipeline.as_deref()).unwrap_or_default()
    }

    /// The job, trigger or pipeline in whose history it is.
    pub fn owner(&self) -> (crate::Kind, &str) {
        match &self.job {
            Some(job) => (crate::Kind::Jobs, &job.name),
            None => (if self.trigger.is_some() { crate::Kind::Triggers } else { crate::Kind::Pipelines }, self.name()),
        }
    }

    /// Why one of this run's elements waits.
    pub fn reason<'a>(&'a self, element: &'a Element) -> Option<&'a Waiting> {
        let shared = || self.waiting.iter().find(|queue| element.queue.is_some_and(|id| queue.ids.contains(&id)));
        element.waiting.as_deref().or_else(|| shared().map(|queue| &queue.waiting))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    #[default]
    Queued,
    Running,
    Succeeded,
    Failed,
    Aborted,
    Cancelled,
}

impl RunStatus {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Aborted => "aborted",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    #[default]
    Request,
    Schedule,
    /// The triggers in its `after` succeeded.
    Upstream,
    Rerun,
    Backfill,
    /// It compares a pipeline's destination with its origin, and writes nothing.
    Verify,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// Starts nothing new, and lets running elements end.
    Abort,
    /// Also stops the running elements.
    Cancel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ElementCounts {
    pub total: u32,
    pub queued: u32,
    pub running: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub skipped: u32,
    pub cancelled: u32,
}

impl ElementCounts {
    pub fn ended(&self) -> u32 {
        self.total - self.queued - self.running
    }
}

/// How many threads a run may use, and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ThreadPlan {
    /// The sum of Threads per Trigger execution over the sources that the run reads.
    pub total: u64,
    /// Max Concurrent Threads; null is unlimited.
    pub max: Option<u32>,
    /// The lesser of `total` and `max`.
    pub threads: u64,
    /// The rest of `total`.
    pub standby: u64,
    pub sources: Vec<SourcePlan>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SourcePlan {
    pub source: String,
    /// How many of the run's elements read it.
    pub elements: u32,
    /// Null is blank, which means 1. With `auto` it is the number that has been found.
    pub threads_per_trigger: Option<u32>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub auto: bool,
    /// With windows, the highest of the week.
    pub max_threads: Option<u32>,
    /// How many of those elements are running.
    pub active: u32,
}

impl SourcePlan {
    pub fn threads(&self) -> u32 {
        self.threads_per_trigger.unwrap_or(1)
    }
}

/// The optional body of a request for a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct RunRequest {
    /// The Thread Count, for this run only.
    pub threads: Option<Threads>,
    /// Overrides the pipelines' `params` for this run.
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub params: Params,
    /// The scheduled time. Without an offset it is in the trigger's time zone, and a day alone means the first firing
    /// on it. Blank: now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
    /// Goes on from each saved cursor, although the origin or the destination has changed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub keep_cursor: bool,
    /// Reads all rows again. A table or file that is appended to also needs `replace` or `force`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub reset_cursor: bool,
    /// The destination's rows go.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub replace: bool,
    /// The destination's rows stay, even if they are then there twice.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
}

/// The optional body of a request to repeat a run, with its `params` and its scheduled time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct RerunRequest {
    /// Leaves out the elements that succeeded.
    pub failed_elements: bool,
    /// Runs only the rows that failed, and those that a delivery to an API did not get to.
    pub failed_rows: bool,
    /// Goes ahead even though a later run may have written these rows, or a report's snapshot will be overwritten.
    pub force: bool,
    /// The Thread Count. Blank: each pipeline's own, as it is now.
    pub threads: Option<Threads>,
}

/// A row that failed for good, as the origin gave it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FailedRow {
    pub element: String,
    /// Its place among the origin's rows, counted from 1.
    pub number: u64,
    /// The column at fault, if one is.
    pub column: Option<String>,
    pub error: String,
    pub columns: Vec<String>,
    #[cfg_attr(feature = "openapi", schema(value_type = Vec<Option<String>>))]
    pub values: TextRow,
}

/// What a pipeline remembers from one run to the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct PipelineState {
    /// The highest value of the cursor's column that has been written, as text. Null: the next run reads all rows.
    pub cursor: Option<String>,
    pub saved_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LogLine {
    pub time: Time,
    pub level: Level,
    pub element: Option<String>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Info,
    Warning,
    Error,
}
