//! Listeners whose events each run a pipeline, on one pool of threads.

use serde::{Deserialize, Serialize};

use super::{Config, Origin, Pipeline, Positive, is_default};
use crate::SourceKind;
use crate::connectors::{Connector, listener};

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

impl Gateway {
    /// Its pipeline as that reads its events: with the gateway's types and notation before its own.
    pub fn feeding(&self, mut pipeline: Pipeline) -> Pipeline {
        let (mut hints, own) = (pipeline.from.hints(), self.from.hints());
        hints.types.extend(own.types);
        (hints.decimal, hints.date_order) = (own.decimal.or(hints.decimal), own.date_order.or(hints.date_order));
        pipeline.from.set_keys(&hints);
        pipeline
    }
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

    pub fn label(self) -> &'static str {
        match self {
            Self::Http => "HTTP",
            Self::Directory => "Directory watcher",
            Self::Tcp => "TCP lines",
            Self::Mqtt => "MQTT",
            Self::Nats => "NATS JetStream",
        }
    }

    /// That of the data source which it needs, if it needs one.
    pub fn source_kind(self) -> Option<SourceKind> {
        match self {
            Self::Http | Self::Tcp => None,
            Self::Directory => Some(SourceKind::Folder),
            Self::Mqtt => Some(SourceKind::Mqtt),
            Self::Nats => Some(SourceKind::Nats),
        }
    }

    /// The one that declares the keys of its `from`.
    pub fn connector(self, source: Option<SourceKind>) -> &'static Connector {
        source.filter(|own| self.takes(*own)).or(self.source_kind()).map_or(&listener::CONNECTOR, SourceKind::connector)
    }

    pub fn takes(self, source: SourceKind) -> bool {
        self.source_kind() == Some(source) || self == Self::Directory && source.has_files()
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

/// What a gateway's threads spend their time on.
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
    let is_chosen = config.settings.gateway_threads != Some(super::Threads::Auto);
    (is_chosen && wanted.min(threads.into()) > most.into()).then(|| {
        format!(
            "{threads} threads are too many for {}, since the gateway `{name}` is CPU-bound. Use at most {most}.",
            cpu_count(cpus)
        )
    })
}

fn cpu_count(cpus: u32) -> String {
    format!("{cpus} CPU{}", if cpus == 1 { "" } else { "s" })
}
