//! What is wrong, and how each pipeline and trigger last fared.

use serde::{Deserialize, Serialize};

use crate::{AlertKind, Cause, Kind, Page, RunId, Threads, Time};

/// One thing that is wrong with one object. The Overview, the lists, alerts and metrics all read these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Trouble {
    pub event: AlertKind,
    /// Of the object that it is about.
    pub kind: Kind,
    pub name: String,
    pub since: Time,
    pub cause: String,
    /// What would end it.
    pub remedy: String,
    /// The run that shows it.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<i64>))]
    pub run: Option<RunId>,
    /// The key of the object that is likely to mend it, as an element has it.
    pub field: Option<String>,
    /// The trigger in whose run a pipeline has failed.
    pub trigger: Option<String>,
    /// Whether it has arisen outside a trigger's run. A pipeline may have failed both ways.
    pub alone: bool,
    /// Failed rows or events that are neither delivered nor discarded, or items that DataIn has refused.
    pub undelivered: u64,
    /// Nothing is wrong but those.
    pub only_undelivered: bool,
    pub acknowledged: Option<Acknowledgement>,
}

impl Trouble {
    pub fn new(event: AlertKind, kind: Kind, name: &str, since: Time, cause: String) -> Self {
        Self {
            event,
            kind,
            name: name.to_owned(),
            since,
            cause,
            remedy: String::new(),
            run: None,
            field: None,
            trigger: None,
            alone: true,
            undelivered: 0,
            only_undelivered: false,
            acknowledged: None,
        }
    }

    /// Such as `pipelines.orders.run_failed`. Those of one object sort together.
    pub fn id(&self) -> String {
        Self::id_of(self.event, self.kind, &self.name)
    }

    pub fn id_of(event: AlertKind, kind: Kind, name: &str) -> String {
        format!("{}.{}", kind.key(name), event.name())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Acknowledgement {
    pub user: String,
    pub time: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Acknowledge {
    /// Each is its `kind`, `name` and `event` with dots between, such as `pipelines.orders.run_failed`.
    pub troubles: Vec<String>,
    /// Takes the acknowledgements back.
    pub undo: bool,
}

/// How many failed rows were discarded.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct RowCount {
    pub rows: u64,
}

/// The status of a run or of an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Failed,
    Aborted,
    Cancelled,
    Skipped,
    Running,
    Queued,
    Succeeded,
}

impl From<crate::RunStatus> for Status {
    fn from(status: crate::RunStatus) -> Self {
        use crate::RunStatus::*;
        match status {
            Queued => Self::Queued,
            Running => Self::Running,
            Succeeded => Self::Succeeded,
            Failed => Self::Failed,
            Aborted => Self::Aborted,
            Cancelled => Self::Cancelled,
        }
    }
}

impl From<crate::ElementStatus> for Status {
    fn from(status: crate::ElementStatus) -> Self {
        use crate::ElementStatus::*;
        match status {
            Queued => Self::Queued,
            Running => Self::Running,
            Succeeded => Self::Succeeded,
            Failed => Self::Failed,
            Skipped => Self::Skipped,
            Cancelled => Self::Cancelled,
        }
    }
}

/// How a pipeline or a trigger last fared. A rerun of a part of an older run does not count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LastResult {
    #[cfg_attr(feature = "openapi", schema(value_type = i64))]
    pub run: RunId,
    pub status: Status,
    pub ended_at: Time,
    pub rows_written: u64,
    pub succeeded_at: Option<Time>,
    /// The last ten, oldest first.
    pub recent: Vec<Status>,
}

/// A pipeline's part in one run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct PipelineRun {
    #[cfg_attr(feature = "openapi", schema(value_type = i64))]
    pub run: RunId,
    pub trigger: Option<String>,
    pub job: Option<String>,
    pub cause: Cause,
    pub status: Status,
    /// When its first attempt started, or else when the run was made.
    pub started_at: Time,
    /// Of the attempts that have ended.
    pub seconds: f64,
    pub threads: Option<Threads>,
    pub rows_written: u64,
    pub rows_failed: u64,
    pub error: Option<String>,
}

/// A trigger's elements by its latest runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Grid {
    /// Oldest first.
    pub runs: Vec<GridColumn>,
    pub elements: Page<GridRow>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GridColumn {
    #[cfg_attr(feature = "openapi", schema(value_type = i64))]
    pub run: RunId,
    pub status: Status,
    pub created_at: Time,
    pub seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GridRow {
    pub name: String,
    /// One for each run. Null where the element was not in it.
    pub cells: Vec<Option<GridCell>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GridCell {
    pub status: Status,
    pub attempts: u32,
    pub seconds: f64,
    pub rows_written: u64,
}
