//! How a gateway's events are to be run, as the configuration has it now.

use std::collections::HashSet;
use std::sync::Mutex;

use heddle_model::{Config, Destination, Kind, OnError, Pipeline, SourceKind, Workload, WriteMode};
use heddle_runner::RunSpec;

use crate::catalog::Catalog;
use crate::lock;
use crate::vault::digest;

const MAX_WARNINGS: usize = 50;

/// How many events share a task.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Batching {
    /// One event to a task, since each makes requests of its own or may halt the gateway.
    None,
    /// An API's `batch_size`.
    UpTo(usize),
    /// As many as a quick task gets through. For events that only go to a table or a file.
    ByTime,
}

pub(super) struct GatewayPlan {
    pub version: i64,
    pub spec: RunSpec,
    /// The sources of which a task holds one thread each. It waits for the first one's Rate Limit before it takes any.
    pub sources: Vec<String>,
    pub batching: Batching,
    pub halts: bool,
    pub is_cpu_bound: bool,
    /// Whether an event may take the place of an earlier one at a destination.
    pub overwrites: bool,
    /// A digest of the settings that an event's key is computed from. Keys with different digests cannot be compared.
    key_basis: String,
    warnings: Mutex<HashSet<String>>,
}

impl GatewayPlan {
    /// `None` if the gateway with this ID, or its pipeline, is no longer configured.
    pub fn new(id: &str, catalog: &Catalog, store_id: &str) -> Option<Self> {
        let config = &catalog.config;
        let gateway = config.gateways.get(config.name_of(Kind::Gateways, id))?;
        let pipeline = gateway.feeding(config.pipelines.get(&gateway.pipeline)?.clone());

        let mut sources: Vec<String> = pipeline.row_sources().map(|source| config.resolve(source).to_owned()).collect();
        sources.sort_by_key(|name| config.sources.get(name).is_none_or(|source| !source.has_rate_limit()));
        let halts = pipeline.on_error() == OnError::Halt;
        let is_api = config.source_kind(pipeline.to.source()) == Some(SourceKind::Http);
        let batching = match pipeline.batch_size() {
            Some(size) => Batching::UpTo(size),
            None if halts || is_api || sources.len() > 1 => Batching::None,
            None => Batching::ByTime,
        };
        let (overwrites, key_basis) = (overwrites(&pipeline, config), key_basis(&pipeline));
        let spec = RunSpec {
            key_base: format!("{store_id}-{id}"),
            ..RunSpec::of_events(&gateway.pipeline, pipeline, config.clone())
        };
        Some(Self {
            version: catalog.version,
            spec,
            sources,
            batching,
            halts,
            is_cpu_bound: gateway.workload == Workload::Cpu,
            overwrites,
            key_basis,
            warnings: Mutex::default(),
        })
    }

    /// Whether an edit has changed the pipeline or its connections since this plan was made.
    pub fn is_outdated(&self, id: &str, catalog: &Catalog) -> bool {
        let differs = |new: Self| {
            new.spec.pipeline != self.spec.pipeline
                || !new.spec.config.connects_alike(&self.spec.config, &new.spec.pipeline)
        };
        catalog.version != self.version && Self::new(id, catalog, "").is_some_and(differs)
    }

    /// An event's key as the store keeps it.
    pub fn stored_key(&self, key: u64) -> String {
        format!("{}{key:x}", self.key_basis)
    }

    pub fn could_have_made(&self, stored_key: &str) -> bool {
        stored_key.starts_with(&self.key_basis)
    }

    /// Logs each distinct warning only once, since every event would repeat it.
    pub fn warn_once(&self, gateway: &str, message: String) {
        let mut warnings = lock(&self.warnings);
        if warnings.len() < MAX_WARNINGS && warnings.insert(message.clone()) {
            tracing::warn!("Gateway {gateway}: {message}");
        }
    }
}

fn overwrites(pipeline: &Pipeline, config: &Config) -> bool {
    let overwrites = |to: &Destination| match config.source_kind(to.source()) {
        // Only the API knows what a POST does. Events that must keep their order by a key are taken to be updates.
        Some(SourceKind::Http) => to.overwrites_by_method() || !pipeline.partition_by.is_empty(),
        _ => to.is_topology() || to.incremental_mode().needs_key() && to.incremental_mode() != WriteMode::InsertMissing,
    };
    pipeline.steps.iter().flat_map(|step| &step.write).chain([&pipeline.to]).any(overwrites)
}

fn key_basis(pipeline: &Pipeline) -> String {
    let names = pipeline.partition();
    let is_key = |column: &String| names.iter().any(|name| name.eq_ignore_ascii_case(column));
    let is_computed = pipeline.steps.iter().flat_map(|step| &step.set).any(|columns| columns.keys().any(is_key));
    let types = Vec::from_iter(pipeline.from.hints().types.into_iter().filter(|(column, _)| is_key(column)));
    let basis = serde_json::json!([names, types, is_computed.then_some(&pipeline.steps)]);
    digest(&basis.to_string()).chars().take(12).collect()
}
