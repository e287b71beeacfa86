//! The live feed: a snapshot, then numbered changes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{BulkQueue, CollectorStatus, Element, JobStatus, Run, RunId, RunStatus, Span, Time, Waiting};

/// One message from the server. Each run, status and element in it replaces the one that the client has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Frame {
    #[serde(rename = "type")]
    pub kind: FrameKind,
    /// 0 for the snapshot, then 1, 2, 3 on that connection.
    pub seq: u64,
    /// The server's clock.
    pub now: Time,
    /// Rises with each change of the configuration, which is then to be fetched again.
    pub config_version: i64,
    /// In a snapshot, the runs that are under way and the latest that have ended.
    pub runs: Vec<Run>,
    pub triggers: BTreeMap<String, TriggerStatus>,
    pub sources: BTreeMap<String, SourceStatus>,
    pub collectors: BTreeMap<String, CollectorStatus>,
    pub jobs: BTreeMap<String, JobStatus>,
    /// The latest decision for each limit that is `auto`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tuned: Vec<crate::Tuning>,
    pub gateways: BTreeMap<String, crate::GatewayStatus>,
    /// In a snapshot, and whenever it has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool: Option<crate::PoolStatus>,
    /// DataIn's queue: in a snapshot, and whenever it has changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub datain: Option<BulkQueue>,
    /// By ID. Null for one that is over.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cfg_attr(feature = "openapi", schema(value_type = BTreeMap<String, crate::Trouble>))]
    pub troubles: BTreeMap<String, Option<crate::Trouble>>,
    /// Of pipelines and triggers, by a key such as `pipelines.orders`. Null for one that is gone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cfg_attr(feature = "openapi", schema(value_type = BTreeMap<String, crate::LastResult>))]
    pub results: BTreeMap<String, Option<crate::LastResult>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub watched: Option<Watched>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum FrameKind {
    #[default]
    Snapshot,
    Change,
}

/// Elements of the run that the client watches: all of them at first, then those that changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = ChangedElements))]
pub struct Watched {
    #[cfg_attr(feature = "openapi", schema(value_type = i64))]
    pub run: RunId,
    pub elements: Vec<Element>,
}

/// The one message that a client sends: the run whose elements it wants, or null for none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    pub watch: Option<RunId>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct TriggerStatus {
    pub next_firing: Option<Time>,
    #[cfg_attr(feature = "openapi", schema(value_type = Option<i64>))]
    pub current_run: Option<RunId>,
    /// A firing that is due and has not started, which makes the trigger overdue.
    pub pending: Option<PendingFiring>,
    pub last_run: Option<LastRun>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct PendingFiring {
    /// When the first of the merged firings was due.
    pub since: Time,
    pub waiting: Waiting,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct LastRun {
    #[cfg_attr(feature = "openapi", schema(value_type = i64))]
    pub id: RunId,
    pub status: RunStatus,
    pub ended_at: Time,
    pub seconds: f64,
}

/// Who holds a source's threads now.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SourceStatus {
    pub in_use: u32,
    /// As it is set.
    pub max_threads: Option<u32>,
    /// The threads that it may have now, by its windows and its health.
    #[serde(default)]
    pub limit: Option<u32>,
    /// Why that is not its Max Threads, and until when.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limited_by: Option<Waiting>,
    /// Its last reading, until it has had no work for a while.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub health: Option<HealthReading>,
    /// The first hundred holders.
    pub holders: Vec<Holder>,
    /// How many elements wait for one of this source's limits.
    pub waiting: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Holder {
    /// Null for work outside a run, such as a preview.
    #[cfg_attr(feature = "openapi", schema(value_type = Option<i64>))]
    pub run: Option<RunId>,
    pub name: String,
    pub threads: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct HealthReading {
    pub time: Time,
    pub healthy: bool,
    /// Null if the check has failed.
    pub value: Option<f64>,
    pub error: Option<String>,
}

/// How a source was used from this time on, until the next sample or for [`Self::LASTS`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct UsageSample {
    pub time: Time,
    /// The most that were in use.
    pub threads: u32,
    /// The highest that was in force.
    pub limit: Option<u32>,
    /// The highest reading.
    pub health: Option<f64>,
}

impl UsageSample {
    /// A source that is in use has a sample at least so often, so a longer gap means that no server was running.
    pub const LASTS: Span = Span(300_000);

    /// One sample for this time and a later one's.
    pub fn highest(self, later: Self) -> Self {
        Self {
            time: self.time,
            threads: self.threads.max(later.threads),
            limit: self.limit.zip(later.limit).map(|(one, other)| one.max(other)),
            health: self.health.into_iter().chain(later.health).reduce(f64::max),
        }
    }
}
