//! Runs of a trigger for the firings of days that have passed.

use serde::{Deserialize, Serialize};

use crate::{Day, Params, RunId, RunStatus, Threads, Time};

pub type BackfillId = i64;

pub const MAX_FIRINGS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct BackfillRequest {
    /// The first day and the last, in the trigger's time zone.
    pub from: Day,
    pub to: Day,
    #[serde(default)]
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub params: Params,
    #[serde(default)]
    pub threads: Option<Threads>,
    /// Also appends and sends the rows of firings for which an earlier run has done so.
    #[serde(default)]
    pub force: bool,
}

/// What a backfill would do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct BackfillPlan {
    pub runs: u32,
    /// The scheduled times of the first and the last.
    pub first: Time,
    pub last: Time,
    /// Sentences on the elements that are left out, and why.
    pub notes: Vec<String>,
    /// An earlier backfill of the same days that has not succeeded. Starting this one goes on with that.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<i64>))]
    pub continues: Option<BackfillId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Backfill {
    #[cfg_attr(feature = "openapi", schema(value_type = i64))]
    pub id: BackfillId,
    pub trigger: String,
    pub from: Day,
    pub to: Day,
    #[cfg_attr(feature = "openapi", schema(value_type = Object))]
    pub params: Params,
    pub threads: Option<Threads>,
    pub force: bool,
    /// `running`, `succeeded`, `failed` or `cancelled`.
    pub status: RunStatus,
    pub created_at: Time,
    pub ended_at: Option<Time>,
    /// How many firings it has, and how many of those have succeeded and failed.
    pub total: u32,
    pub succeeded: u32,
    pub failed: u32,
    #[cfg_attr(feature = "openapi", schema(value_type = Option<i64>))]
    pub current_run: Option<RunId>,
    /// From the length of its runs so far. Null until one has ended.
    pub seconds_left: Option<f64>,
}

/// One firing of a backfill.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct BackfillFiring {
    pub scheduled_time: Time,
    /// The day of that time in the trigger's zone.
    pub day: Day,
    pub status: RunStatus,
    /// Its latest run.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<i64>))]
    pub run: Option<RunId>,
    pub seconds: f64,
    pub error: Option<String>,
    /// Those of its latest run.
    pub warnings: Vec<String>,
}
