use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Destination, Expect, Origin, Positive, Step, TableOptions, Task, Threads, is_default};
use crate::{Span, WriteMode};

pub const SCHEDULED_TIME: &str = "scheduled_time";
pub const SCHEDULED_DATE: &str = "scheduled_date";

/// Named values that a query binds as `:name`: text, numbers or booleans.
pub type Params = BTreeMap<String, Value>;

/// Rows from an origin, through steps, to a destination; or a task. A pipeline that names a trigger is one of its elements.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Pipeline {
    #[serde(skip_serializing_if = "is_default")]
    pub trigger: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub element: ElementType,
    /// Elements of the same trigger that must have succeeded first. In a pattern, `*` stands for any text.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Vec<String>,
    /// Makes it run on a collector that has all of these, and not on the server.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub retries: u32,
    /// The wait before the first retry, which doubles for each later one. Blank: 1 s.
    #[serde(skip_serializing_if = "is_default")]
    pub retry_delay: Option<Span>,
    /// Stops an attempt that has lasted this long.
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Span>,
    /// How many snapshots of a report stay. Blank: 10.
    #[serde(skip_serializing_if = "is_default")]
    pub keep: Option<Positive>,
    /// The calendar element by whose periods a metric is charted.
    #[serde(skip_serializing_if = "is_default")]
    pub calendar: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub params: Params,
    /// Row threads. Blank: the setting `row_threads`.
    #[serde(skip_serializing_if = "is_default")]
    pub threads: Option<Threads>,
    /// Rows must arrive in the order in which they were read, which rules out more than one thread.
    #[serde(skip_serializing_if = "is_default")]
    pub ordered: bool,
    /// Rows with the same values in these columns keep their order.
    #[serde(skip_serializing_if = "is_default")]
    pub partition_by: Vec<String>,
    /// Blank: `halt`, or `continue` for a streaming origin.
    #[serde(skip_serializing_if = "is_default")]
    pub on_error: Option<OnError>,
    /// How often a row's transient failure is retried. Blank: 5.
    #[serde(skip_serializing_if = "is_default")]
    pub row_retries: Option<u32>,
    /// Blank: a gateway feeds it.
    #[serde(skip_serializing_if = "is_default")]
    pub from: Origin,
    #[serde(skip_serializing_if = "is_default")]
    pub steps: Vec<Step>,
    /// Blank: the warehouse table with the pipeline's name.
    #[serde(skip_serializing_if = "is_default")]
    pub to: Destination,
    /// With `from.tables`: what differs for single tables, by their names.
    #[serde(skip_serializing_if = "is_default")]
    pub tables: BTreeMap<String, TableOptions>,
    /// In the place of `from`, `steps` and `to`.
    #[serde(skip_serializing_if = "is_default")]
    pub task: Option<Task>,
    #[serde(skip_serializing_if = "is_default")]
    pub expect: Expect,
    /// Raises the trouble `stale` when its last success is older than this.
    #[serde(skip_serializing_if = "is_default")]
    pub fresh_within: Option<Span>,
}

impl Pipeline {
    /// The source whose threads it counts against in a trigger: its origin's, or its task's.
    pub fn source(&self) -> &String {
        self.task.as_ref().map_or(&self.from.source, |task| &task.source)
    }

    /// That one, after those of its row threads.
    pub fn sources(&self) -> impl Iterator<Item = &str> {
        self.row_sources().chain([self.source().as_str()])
    }

    /// Nothing for a task.
    pub fn destination(&self) -> Option<&Destination> {
        self.task.is_none().then_some(&self.to)
    }

    pub fn destination_source(&self) -> &str {
        self.to.source()
    }

    pub fn table<'a>(&'a self, own_name: &'a str) -> &'a str {
        self.to.table().unwrap_or(own_name)
    }

    /// Whether it never has all of its rows.
    pub fn is_streaming(&self) -> bool {
        self.from.is_streaming() || self.is_fed()
    }

    /// Whether its rows are a gateway's events.
    pub fn is_fed(&self) -> bool {
        self.from.source.is_empty() && !self.from.is_listener() && self.task.is_none()
    }

    /// Whether it may use a variable, such as `scheduled_time`.
    pub fn mentions(&self, variable: &str) -> bool {
        serde_json::json!((&self.from, &self.steps, &self.to, &self.task, &self.tables)).to_string().contains(variable)
    }

    /// Whether what it does may depend on the scheduled time. A command finds that in its environment.
    pub fn is_dated(&self) -> bool {
        let is_command =
            self.from.connector_keys.contains_key("run") || self.task.as_ref().is_some_and(Task::is_command);
        is_command || self.names_schedule()
    }

    /// Whether it names the scheduled time, or that time's day.
    pub fn names_schedule(&self) -> bool {
        self.mentions(SCHEDULED_TIME) || self.mentions(SCHEDULED_DATE) && !self.params.contains_key(SCHEDULED_DATE)
    }

    /// How a dataset is written. The other element types each have one way.
    pub fn mode(&self) -> WriteMode {
        // Identification merges each CI into the one that is stored.
        if self.to.is_topology() {
            return WriteMode::Upsert;
        }
        match self.from.cursor().is_some() || self.is_streaming() {
            true if self.has_tables() => self.to.mode().unwrap_or(WriteMode::Upsert),
            true => self.to.incremental_mode(),
            false => self.to.mode().unwrap_or(WriteMode::Replace),
        }
    }

    /// The sources that row threads send requests to: those of the steps, then the destination.
    pub fn row_sources(&self) -> impl Iterator<Item = &str> {
        self.steps.iter().filter_map(Step::source).chain(self.destination().map(Destination::source))
    }

    /// Those of which each further thread holds one. A thread that copies a part of a table also reads it.
    pub fn thread_sources(&self) -> impl Iterator<Item = &str> {
        self.row_sources().chain(self.has_tables().then_some(self.from.source.as_str()))
    }

    /// Its origin, and what it looks up.
    pub fn read_sources(&self) -> impl Iterator<Item = &String> {
        std::iter::once(self.source()).chain(self.steps.iter().filter_map(Step::read_source))
    }

    /// The largest of its destination and its `write` steps.
    pub fn batch_size(&self) -> Option<usize> {
        let writes = self.steps.iter().flat_map(|step| &step.write).chain([&self.to]);
        writes
            .filter_map(|to| to.keys::<crate::connectors::http::Destination>().batch_size)
            .map(|size| size.get() as usize)
            .max()
    }

    /// The columns whose equal values keep rows in order. A write by key is partitioned by it without being asked.
    pub fn partition(&self) -> Vec<String> {
        let writes = self.steps.iter().flat_map(|step| &step.write).map(|write| (write, write.incremental_mode()));
        let keyed = writes.chain([(&self.to, self.mode())]).find(|(_, mode)| mode.needs_key());
        keyed.filter(|_| self.partition_by.is_empty()).map_or_else(|| self.partition_by.clone(), |(to, _)| to.key())
    }

    pub fn on_error(&self) -> OnError {
        self.on_error.unwrap_or(if self.is_streaming() { OnError::Continue } else { OnError::Halt })
    }

    pub fn row_retries(&self) -> u32 {
        self.row_retries.unwrap_or(5)
    }

    pub fn keep(&self) -> u32 {
        self.keep.map_or(10, Positive::get)
    }

    /// The wait that follows the given number of failed attempts.
    pub fn backoff(&self, failures: u32) -> Span {
        let first = self.retry_delay.unwrap_or(Span::SECOND);
        let doubled = Span(first.0.saturating_mul(2u64.saturating_pow(failures.saturating_sub(1))));
        doubled.min(Span::HOUR.max(first))
    }
}

/// The groups of a run, in the order in which they start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ElementType {
    /// A table.
    #[default]
    Dataset,
    /// Periods (`name`, `start`, `end`) that do not overlap.
    Calendar,
    /// A series (`time`, `value` and perhaps `dimension`), collected incrementally.
    Metric,
    /// A table of which the last snapshots stay.
    Report,
}

impl ElementType {
    pub const ALL: [Self; 4] = [Self::Dataset, Self::Calendar, Self::Metric, Self::Report];

    pub fn name(self) -> &'static str {
        match self {
            Self::Dataset => "dataset",
            Self::Calendar => "calendar",
            Self::Metric => "metric",
            Self::Report => "report",
        }
    }
}

/// What follows when a row has failed for good. Either way the row is kept, and the run ends failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    /// No more rows are handed out, and those in flight end.
    Halt,
    Continue,
}
