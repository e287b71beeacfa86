//! What is learnt from runs, the advice that follows, and the decisions of `auto`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Kind, Reason, Time};

/// What a trigger's recent runs have shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct History {
    /// How many runs this rests on.
    pub runs: u32,
    /// How long each element usually takes while it has its source to itself.
    pub seconds: BTreeMap<String, f64>,
    pub sources: BTreeMap<String, Slowdown>,
    /// By source: the numbers of threads that runs have had, in rising order.
    pub tried: BTreeMap<String, Vec<Tried>>,
    /// By source: the Threads per Trigger execution that `auto` has found.
    pub tuned: BTreeMap<String, u32>,
}

impl History {
    /// The elements of a pipeline's tables, in name order.
    pub fn tables_of(&self, pipeline: &str) -> impl Iterator<Item = &String> {
        let start = crate::table_element(pipeline, "");
        self.seconds.range(start.clone()..).map(|(name, _)| name).take_while(move |name| name.starts_with(&start))
    }
}

/// What the latest runs with one number of threads took, where the usual durations and the slowdown make 1 of it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Tried {
    pub threads: u32,
    pub ratio: f64,
}

/// How a source slows down under load. Runs at two settings can fit several curves, so this is their weighted mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Slowdown {
    pub curves: [Curve; 5],
    /// Set if it serves so many elements at full speed, and has the others wait their turn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workers: Option<u32>,
    /// The lowest and the highest mean load of a run.
    pub least_load: f64,
    pub most_load: f64,
}

/// The Universal Scalability Law, from a knee on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Curve {
    /// They add up to 1, or are all 0 for a source that does not slow down.
    pub weight: f64,
    /// Up to this many elements at once, none is slower.
    pub knee: f64,
    pub contention: f64,
    pub coherency: f64,
}

impl Curve {
    pub fn factor(&self, load: f64) -> f64 {
        1.0 + (load - self.knee).max(0.0) * (self.contention + self.coherency * load)
    }
}

impl Slowdown {
    /// How many times longer an element takes while so many read the source.
    pub fn factor(&self, load: u32) -> f64 {
        self.curves.iter().fold(1.0, |sum, curve| sum + curve.weight * (curve.factor(load.into()) - 1.0))
    }

    pub fn is_flat(&self) -> bool {
        self.curves.iter().all(|curve| curve.weight == 0.0)
    }

    /// Whether a mean load lies among those of the runs, and where the curves that fit them agree.
    pub fn knows(&self, load: f64) -> bool {
        const MARGIN: f64 = 1.15;
        let fitting = self.curves.iter().filter(|curve| curve.weight > 0.0);
        let relative = fitting.map(|curve| curve.factor(load) / curve.factor(self.most_load));
        let (least, most) = relative.fold((f64::MAX, 0.0), |(least, most), one| (one.min(least), one.max(most)));
        load <= self.most_load * MARGIN && load * MARGIN >= self.least_load && most <= least * MARGIN
    }
}

/// A limit that held a run up, and for how long in all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Wait {
    pub reason: Reason,
    pub source: Option<String>,
    /// It held back the rows or the requests of all that was running, and not the start of an element.
    pub while_running: bool,
    /// For a limit of the run's own that was raised on the way: its value before that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
    pub seconds: f64,
}

/// A limit with another value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(tag = "key", rename_all = "snake_case")]
pub enum Change {
    /// Null is blank.
    MaxConcurrentThreads {
        value: Option<u32>,
    },
    ThreadsPerTrigger {
        source: String,
        value: u32,
    },
    MaxThreads {
        source: String,
        value: u32,
    },
    OverlapStages,
}

impl Change {
    pub fn source(&self) -> Option<&str> {
        match self {
            Self::ThreadsPerTrigger { source, .. } | Self::MaxThreads { source, .. } => Some(source),
            Self::MaxConcurrentThreads { .. } | Self::OverlapStages => None,
        }
    }

    /// The object that it edits for a trigger, with the key and its new value.
    pub fn edit<'a>(&'a self, trigger: &'a str) -> (Kind, &'a str, &'static str, serde_json::Value) {
        match self {
            Self::MaxConcurrentThreads { value } => {
                (Kind::Triggers, trigger, "max_concurrent_threads", (*value).into())
            }
            Self::OverlapStages => (Kind::Triggers, trigger, "overlap_stages", true.into()),
            Self::ThreadsPerTrigger { source, value } if source == crate::WAREHOUSE => {
                (Kind::Settings, "", "warehouse_threads_per_trigger", (*value).into())
            }
            Self::ThreadsPerTrigger { source, value } => {
                (Kind::Sources, source, "threads_per_trigger", (*value).into())
            }
            Self::MaxThreads { source, value } => (Kind::Sources, source, "max_threads", (*value).into()),
        }
    }
}

/// A request to make a suggestion's changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct ApplyChanges {
    pub changes: Vec<Change>,
    /// Only says what they would do.
    #[serde(default)]
    pub dry_run: bool,
}

/// What changes of limits do to a trigger. The times are null if it has not run yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TriggerEffect {
    pub trigger: String,
    pub seconds_before: Option<f64>,
    pub seconds_after: Option<f64>,
}

impl std::fmt::Display for Change {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::MaxConcurrentThreads { value: None } => write!(f, "Max Concurrent Threads blank"),
            Self::MaxConcurrentThreads { value: Some(value) } => write!(f, "Max Concurrent Threads {value}"),
            Self::ThreadsPerTrigger { source, value: 1 } => write!(f, "1 thread on {source}"),
            Self::ThreadsPerTrigger { source, value } => write!(f, "{value} threads on {source}"),
            Self::MaxThreads { source, value } => write!(f, "Max Threads {value} on {source}"),
            Self::OverlapStages => write!(f, "overlapping stages"),
        }
    }
}

/// Changes, and how long a run would take with them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Suggestion {
    pub changes: Vec<Change>,
    pub predicted_seconds: f64,
    /// The sources that would be under a load that no run has tried.
    pub extrapolated: Vec<String>,
}

impl Suggestion {
    /// Such as "4 threads on crm and Max Concurrent Threads 6".
    pub fn in_words(&self) -> String {
        let mut changes: Vec<String> = self.changes.iter().map(Change::to_string).collect();
        let last = changes.pop().unwrap_or_default();
        if changes.is_empty() { last } else { format!("{} and {last}", changes.join(", ")) }
    }
}

/// What cost a finished run the most time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Advice {
    /// Null if no limit cost it time, or if that cannot be told.
    pub limit: Option<Reason>,
    pub source: Option<String>,
    pub cost_seconds: Option<f64>,
    /// Null where no number can be given for the change that would help.
    pub suggestion: Option<Suggestion>,
    /// All of that in words.
    pub message: String,
}

/// A limit that is `auto`: a pipeline's row threads, a source's Threads per Trigger execution, or the gateways' pool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = AutoLimit))]
pub struct Tuned {
    /// `pipelines`, `sources` or `settings`.
    pub kind: Kind,
    pub name: String,
    /// A source is tuned for each trigger, and a pipeline on each collector. Otherwise empty.
    pub within: String,
}

impl Tuned {
    pub const POOL: Self = Self { kind: Kind::Settings, name: String::new(), within: String::new() };

    pub fn source(source: &str, trigger: &str) -> Self {
        Self { kind: Kind::Sources, name: source.to_owned(), within: trigger.to_owned() }
    }

    pub fn pipeline(pipeline: &str, collector: Option<&str>) -> Self {
        Self { kind: Kind::Pipelines, name: pipeline.to_owned(), within: collector.unwrap_or_default().to_owned() }
    }
}

/// What `auto` has decided for one limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Tuning {
    #[serde(flatten)]
    pub of: Tuned,
    /// Oldest first.
    pub decisions: Vec<Decision>,
}

impl Tuning {
    /// Where the next run starts.
    pub fn remembered(&self) -> Option<u32> {
        self.decisions.last().map(|decision| decision.settled)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Decision {
    #[serde(default)]
    pub time: Time,
    /// The limit from then on.
    pub threads: u32,
    /// The best number known, to which a trial that gains nothing returns.
    pub settled: u32,
    pub cause: Ground,
    /// Requests, elements or events, as measured at the number before.
    pub per_second: Option<f64>,
}

/// Why `auto` chose a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = DecisionCause))]
#[serde(rename_all = "snake_case")]
pub enum Ground {
    Start,
    Trial,
    /// Throughput rose with the threads.
    Throughput,
    /// More threads only made each take longer.
    Latency,
    /// The source answered 429 or 503.
    Refused,
    Errors,
    Cpu,
    /// A fixed cap was lowered.
    Cap,
}

impl Ground {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Start => "started",
            Self::Trial => "trying another number",
            Self::Throughput => "more threads are faster",
            Self::Latency => "more threads only add latency",
            Self::Refused => "the source answered 429 or 503",
            Self::Errors => "many requests failed",
            Self::Cpu => "the CPU is saturated",
            Self::Cap => "a fixed cap was lowered",
        }
    }
}

/// How fast a pipeline's recent runs were with one Thread Count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Speed {
    pub threads: crate::Threads,
    pub runs: u32,
    /// The median.
    pub rows_per_second: f64,
}

/// What `auto` is told of a thread's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestOutcome {
    /// With how many events, or requests, that was.
    Done(u32),
    /// An attempt failed, and will be made again.
    Failed,
    /// The source answered 429 or 503.
    Refused,
}
