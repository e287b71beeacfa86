//! How gateways and their pool are doing.

use serde::{Deserialize, Serialize};

use crate::{Positive, Time, Waiting};

/// The counters outlast restarts. `accepted` is the sum of the five after it, and of the events that were discarded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GatewayStatus {
    pub state: GatewayState,
    pub accepted: u64,
    pub queued: u64,
    /// The threads that it holds. Of a batch that one works on, all events but one count as queued.
    pub active: u64,
    pub processed: u64,
    /// Those that a `filter` step has dropped.
    #[serde(default)]
    pub filtered: u64,
    /// Those that are kept, until they are replayed or discarded.
    pub failed: u64,
    /// Events that were refused since the server started: malformed, or for a gateway that was full or not running.
    pub rejected: u64,
    /// Why it has failed; or, while it runs, why it cannot listen, which source it waits for, or what its broker has lost.
    pub error: Option<String>,
    /// Why its next event has no thread.
    pub waiting: Option<Waiting>,
    /// How many more it takes before it stops itself.
    pub events_left: Option<u64>,
    /// Where a `tcp` gateway listens.
    pub address: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum GatewayState {
    #[default]
    Stopped,
    Starting,
    Running,
    Stopping,
    Failed,
}

impl GatewayState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Stopped => "stopped",
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Failed => "failed",
        }
    }
}

/// One second of a gateway.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct GatewaySample {
    pub time: Time,
    pub queued: u64,
    pub active: u64,
    pub accepted_per_second: f64,
    pub processed_per_second: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct PoolStatus {
    /// Event Gateway Threads.
    pub threads: u32,
    /// Fewer while it ramps up.
    pub open: u32,
    pub in_use: u32,
    pub cpus: u32,
    pub advice: String,
    /// The setting is above the advice.
    pub warning: Option<String>,
    /// More threads have been measured to lower the throughput, on a saturated CPU.
    pub crowding: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct StartGateway {
    /// It stops itself after so many. Blank: it runs on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<Positive>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct FailedEvent {
    /// Its number among the gateway's events.
    pub id: u64,
    pub received_at: Time,
    pub failed_at: Time,
    /// Its file, topic or subject, if it has one.
    pub place: String,
    pub error: String,
    /// Its first 4,000 characters.
    pub body: String,
    /// False for one that could not be read, which would only fail again.
    pub replayable: bool,
}

/// Which failed events to replay or discard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
pub struct ChosenEvents {
    /// Blank: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ids: Option<Vec<u64>>,
    /// Replays also those that could overwrite a newer event.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub force: bool,
    /// Leaves those failed, and replays the others.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_overtaken: bool,
}

/// How many events were accepted, replayed or discarded.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct EventCount {
    pub events: u64,
}
