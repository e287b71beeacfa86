//! Listeners whose events each run a pipeline, on one pool of threads.

use serde::{Deserialize, Serialize};

use super::{Config, Origin, Positive, is_default};

/// Of one event, line or message.
pub const MAX_EVENT_BYTES: usize = 1 << 20;
/// The advice for Event Gateway Threads, per CPU.
const ADVISED_THREADS: [u32; 2] = [3, 5];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Gateway {
    pub kind: GatewayKind,
    /// One without a `from`.
    #[serde(default)]
    pub pipeline: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub startup: Startup,
    #[serde(default, skip_serializing_if = "is_default")]
    pub workload: Workload,
    /// The most that it takes of the pool. Blank: all of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_threads: Option<Positive>,
    /// Where it listens, as a job's pipeline would say it. An `http` gateway has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Origin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum GatewayKind {
    #[default]
    Http,
    Directory,
    Tcp,
    Mqtt,
    Nats,
}

impl GatewayKind {
    pub const ALL: [Self; 5] = [Self::Http, Self::Directory, Self::Tcp, Self::Mqtt, Self::Nats];

    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Directory => "directory",
            Self::Tcp => "tcp",
            Self::Mqtt => "mqtt",
            Self::Nats => "nats",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Startup {
    /// With the server, and when it is created.
    #[default]
    Automatic,
    Manual,
    /// It cannot be started.
    Disabled,
}

/// What a gateway's threads spend their time on. Only the advice depends on it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Workload {
    /// Mostly waiting.
    #[default]
    Io,
    Cpu,
}

/// What the settings say beside Event Gateway Threads.
pub fn gateway_advice(cpus: u32) -> String {
    let [low, high] = ADVISED_THREADS;
    format!(
        "This server has {}. Use {low} to {high} threads per CPU, so {} to {}: at most {} for CPU-bound work, and more for \
         work that mostly waits.",
        cpu_count(cpus),
        low * cpus,
        high * cpus,
        high * cpus
    )
}

/// Why a pool of so many threads is too large for this configuration's gateways, if it is.
pub fn gateway_warning(config: &Config, threads: u32, cpus: u32) -> Option<String> {
    let most = ADVISED_THREADS[1] * cpus;
    let is_bound =
        |(_, gateway): &(_, &Gateway)| gateway.workload == Workload::Cpu && gateway.startup != Startup::Disabled;
    let bound = config.gateways.iter().filter(is_bound);
    let wanted: u64 =
        bound.clone().map(|(_, gateway)| u64::from(gateway.max_threads.map_or(threads, Positive::get))).sum();
    let (name, _) = bound.min_by_key(|(_, gateway)| gateway.max_threads.is_some())?;
    (wanted.min(threads.into()) > most.into()).then(|| {
        format!(
            "{threads} threads are too many for {}, since the gateway `{name}` is CPU-bound. Use at most {most}.",
            cpu_count(cpus)
        )
    })
}

fn cpu_count(cpus: u32) -> String {
    format!("{cpus} CPU{}", if cpus == 1 { "" } else { "s" })
}
