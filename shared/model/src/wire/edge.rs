//! How collectors and jobs are doing.

use serde::{Deserialize, Serialize};

use crate::{RunId, Time};

/// What a collector measures each second, in per cent of its machine or its cgroup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub cpu_load: f32,
    /// `None` where it is not monitored.
    #[serde(default)]
    pub memory: Option<f32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct CollectorStatus {
    pub online: bool,
    /// Its page in the app.
    pub url: String,
    pub labels: Vec<String>,
    pub cpu_load: Option<f32>,
    /// Null while it is offline, or if it does not monitor memory.
    pub memory: Option<f32>,
    /// With those that have just been placed on it.
    pub running_pipelines: u32,
    /// The thresholds that keep it from taking more.
    pub over: Vec<Threshold>,
    pub heard_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Threshold {
    CpuLoad,
    Memory,
    RunningPipelines,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct JobStatus {
    pub status: JobPhase,
    pub color: Color,
    /// Why it is red.
    pub warning: Option<String>,
    /// Those that are placed.
    pub instances: Vec<InstanceStatus>,
    /// Since when an instance has been waiting for a collector.
    pub queued_since: Option<Time>,
    /// While it is queued: why each matching collector does not take it.
    pub reasons: Vec<CollectorReason>,
    /// The collectors that have its offsets and cannot take it. It waits for them, or for the order `move`.
    #[serde(default)]
    pub stranded_on: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum JobPhase {
    #[default]
    Inactive,
    Activating,
    Active,
    Deactivating,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Color {
    #[default]
    Green,
    Red,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct InstanceStatus {
    pub collector: String,
    /// Stays the same when the instance moves or restarts, and is what its offset is kept under.
    pub number: u32,
    /// The run that has its rows, its log and its failed rows.
    #[cfg_attr(feature = "openapi", schema(value_type = i64))]
    pub run: RunId,
    pub state: InstanceState,
    /// Its pipeline, one of its sources, the warehouse or the job's `failover` has changed since it started; Synchronize restarts it.
    pub outdated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum InstanceState {
    Starting,
    Running,
    Stopping,
    /// Its collector is offline.
    Unreachable,
    Finished,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct CollectorReason {
    pub collector: String,
    /// With its reading and its threshold.
    pub message: String,
}

/// Which job's instance a run is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = JobInstance))]
pub struct OfJob {
    pub name: String,
    pub instance: u32,
    pub collector: String,
}

/// One of a collector's recent readings.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct CollectorSample {
    pub time: Time,
    pub cpu_load: f32,
    pub memory: Option<f32>,
    pub running_pipelines: u32,
}

/// A token that is shown this once, and replaces any earlier one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct IssuedToken {
    pub token: String,
}

/// How far one of a job's instances has read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Offset {
    /// `instance 0` for an origin that all collectors reach; for one that is local to a machine, `collector NAME`.
    pub owner: String,
    pub value: String,
    pub saved_at: Time,
}
