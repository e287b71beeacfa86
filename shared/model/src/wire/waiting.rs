//! Why work waits.

use serde::{Deserialize, Serialize};

use crate::Time;

/// Elements of one run that wait for the same thing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Queue {
    /// What its elements have as `queue`. Empty for a count of elements that each have a reason of their own.
    pub ids: Vec<u32>,
    pub elements: u32,
    pub waiting: Waiting,
}

/// Why something has not started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Waiting {
    pub reason: Reason,
    /// A sentence that names the limit, its value and its holders.
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<u32>,
    /// The first few of those that hold what it needs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<String>,
    /// When the wait ends, if only time has to pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

impl Waiting {
    pub fn new(reason: Reason, message: String) -> Self {
        Self { reason, message, source: None, limit: None, holders: Vec::new(), until: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    MaxConcurrentThreads,
    ThreadsPerTrigger,
    MaxThreads,
    /// A source's free threads are held for work that has waited longer.
    Reserved,
    RateLimit,
    /// The source has asked for a pause, or has announced that its quota is used up.
    Paused,
    /// A window has lowered the source's Max Threads, or closed it.
    Window,
    /// The source's health has lowered its threads, or has yet to be read.
    Health,
    /// No collector that has its labels has room.
    Collector,
    /// The gateways' pool, or one gateway's own cap.
    GatewayThreads,
    /// An earlier group has not ended.
    Stage,
    After,
    Retry,
    /// Another run of the same pipeline is under way.
    PipelineBusy,
    /// A firing waits for the trigger's current run.
    TriggerBusy,
    /// A firing waits for the trigger's `when` query.
    When,
}

impl Reason {
    pub const ALL: [Self; 16] = [
        Self::MaxConcurrentThreads,
        Self::ThreadsPerTrigger,
        Self::MaxThreads,
        Self::Reserved,
        Self::RateLimit,
        Self::Paused,
        Self::Window,
        Self::Health,
        Self::Collector,
        Self::GatewayThreads,
        Self::Stage,
        Self::After,
        Self::Retry,
        Self::PipelineBusy,
        Self::TriggerBusy,
        Self::When,
    ];
}
