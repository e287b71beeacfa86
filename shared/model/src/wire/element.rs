//! The elements of a run, and their attempts.

use serde::{Deserialize, Serialize};

use crate::config::is_default;
use crate::{ElementType, Span, TableCopy, TableTotals, Time, Waiting};

/// A pipeline within a run, or one of its `tables`, which is named `pipeline/table`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Element {
    pub name: String,
    pub element: ElementType,
    /// The source that it reads.
    pub source: String,
    /// Where it adds rows, if a backfill must not add them again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub adds_to: Option<String>,
    pub status: ElementStatus,
    /// Why it is queued. In the live feed it is null where `queue` leads to the reason.
    pub waiting: Option<Box<Waiting>>,
    /// The entry of the run's `waiting` that it stands in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<u32>,
    pub attempts: Vec<Attempt>,
    pub rows_read: u64,
    pub rows_written: u64,
    pub rows_failed: u64,
    /// Dropped by a `filter`.
    pub rows_filtered: u64,
    /// Through all steps, whatever became of them. Its growth is the element's rate.
    pub rows_done: u64,
    /// How many rows there will be in all, where that is known or can be estimated.
    pub rows_expected: Option<u64>,
    pub row_threads: u32,
    /// That number is found by `auto`, and changes as the element runs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub auto: bool,
    /// How many of them work on a row now.
    pub busy_threads: u32,
    /// Why it has fewer row threads than it asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held_back: Option<Box<Waiting>>,
    pub warnings: Vec<String>,
    /// It got through its origin, and wrote all rows but those that failed.
    pub reached_end: bool,
    /// Why it failed, or was skipped.
    pub error: Option<String>,
    /// The key that is likeliest to mend its failure, such as `from.query`. `to.source.url` is the `url` of that source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// For a table: how it is copied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy: Option<Box<TableCopy>>,
    /// For a pipeline that has listed its tables. It then waits for them, and ends as they do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tables: Option<Box<TableTotals>>,
    /// The elements of those of its tables that a rerun is for. Empty: all.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub only: Vec<String>,
}

impl Element {
    pub fn ended_at(&self) -> Option<Time> {
        self.tables.as_ref().and_then(|totals| totals.ended_at).or(self.attempts.last()?.ended_at)
    }

    /// With those of its tables.
    pub fn all_rows_written(&self) -> u64 {
        self.tables.as_ref().map_or(self.rows_written, |totals| totals.rows_written)
    }

    /// How long its attempts that have ended took, or all of its tables.
    pub fn seconds(&self) -> f64 {
        if let Some((end, first)) = self.tables.as_ref().and_then(|totals| totals.ended_at).zip(self.attempts.first()) {
            return (end - first.started_at).seconds();
        }
        Span(self.attempts.iter().filter_map(Attempt::length).map(|length| length.0).sum()).seconds()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum ElementStatus {
    #[default]
    Queued,
    Running,
    Succeeded,
    Failed,
    /// It never started: an element before it did not succeed, or the run was aborted.
    Skipped,
    Cancelled,
}

impl ElementStatus {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

/// One stretch of time in which an element held a thread.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Attempt {
    /// Which of the run's threads, counted from 0.
    pub lane: u32,
    pub started_at: Time,
    pub ended_at: Option<Time>,
    pub error: Option<String>,
    /// Null: the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub collector: Option<String>,
    /// The server stopped or the collector went offline during it, which does not use up a retry.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
    /// For so long a window or a source's health held back its requests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspended_seconds: f64,
}

impl Attempt {
    pub fn length(&self) -> Option<Span> {
        self.ended_at.map(|end| end - self.started_at)
    }

    /// Its length without the time for which it was suspended, which says nothing of the next run.
    pub fn working_time(&self) -> Option<Span> {
        Some(Span(self.length()?.0.saturating_sub(Span::from_seconds(self.suspended_seconds).0)))
    }
}
