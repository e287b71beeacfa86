//! How a gateway's events are to be run, as the configuration has it now.

use std::collections::HashSet;
use std::sync::Mutex;

use heddle_model::{Config, Destination, Method, OnError, Pipeline, SourceKind, Workload, WriteMode};
use heddle_pipeline::Job;

use crate::catalog::Catalog;
use crate::lock;
use crate::vault::digest;

const MAX_WARNINGS: usize = 50;

/// How many events share a turn.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Batching {
    /// Each makes requests of its own.
    None,
    /// An API's `batch_size`.
    UpTo(usize),
    /// They only go to a table or a file, so as many as are done in a moment.
    ByTime,
}

pub(super) struct Plan {
    pub version: i64,
    pub job: Job,
    /// A turn holds a thread of each. It waits for the Rate Limit of the first before it takes any.
    pub sources: Vec<String>,
    pub batching: Batching,
    pub halts: bool,
    pub is_cpu_bound: bool,
    /// Whether an event may take the place of an earlier one at a destination.
    pub overwrites: bool,
    /// Stands for what an event's key is made from. Keys from before an edit of that cannot be compared with new ones.
    key_basis: String,
    warnings: Mutex<HashSet<String>>,
}

impl Plan {
    pub fn new(name: &str, catalog: &Catalog, store_id: &str) -> Option<Self> {
        let config = &catalog.config;
        let gateway = config.gateways.get(name)?;
        let mut pipeline = config.pipelines.get(&gateway.pipeline)?.clone();
        let from = &mut pipeline.from;
        from.types.extend(gateway.from.types.clone());
        (from.decimal, from.date_order) =
            (gateway.from.decimal.or(from.decimal), gateway.from.date_order.or(from.date_order));

        let mut sources: Vec<String> = pipeline.row_sources().map(|source| config.resolve(source).to_owned()).collect();
        sources.sort_by_key(|name| config.sources.get(name).is_none_or(|source| source.rate_limit.is_blank()));
        let halts = pipeline.on_error() == OnError::Halt;
        let is_api = config.source_kind(pipeline.to.source()) == Some(SourceKind::Http);
        let batching = match pipeline.to.batch_size {
            Some(size) => Batching::UpTo(size.get() as usize),
            None if halts || is_api || sources.len() > 1 => Batching::None,
            None => Batching::ByTime,
        };
        let (overwrites, key_basis) = (overwrites(&pipeline, config), key_basis(&pipeline));
        let job = Job {
            key_base: format!("{store_id}-{name}"),
            ..Job::of_events(&gateway.pipeline, pipeline, config.clone())
        };
        Some(Self {
            version: catalog.version,
            job,
            sources,
            batching,
            halts,
            is_cpu_bound: gateway.workload == Workload::Cpu,
            overwrites,
            key_basis,
            warnings: Mutex::default(),
        })
    }

    /// Whether an event would now go another way.
    pub fn is_outdated(&self, name: &str, catalog: &Catalog) -> bool {
        let differs = |new: Self| {
            new.job.pipeline != self.job.pipeline || !new.job.config.connects_alike(&self.job.config, &new.job.pipeline)
        };
        catalog.version != self.version && Self::new(name, catalog, "").is_some_and(differs)
    }

    /// An event's key as the store keeps it.
    pub fn stored_key(&self, key: u64) -> String {
        format!("{}{key:x}", self.key_basis)
    }

    pub fn could_have_made(&self, stored_key: &str) -> bool {
        stored_key.starts_with(&self.key_basis)
    }

    /// Each event would give the same one.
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
        Some(SourceKind::Http) => {
            to.method.is_some_and(|method| method != Method::Post) || !pipeline.partition_by.is_empty()
        }
        _ => to.is_topology() || to.incremental_mode().needs_key() && to.incremental_mode() != WriteMode::InsertMissing,
    };
    pipeline.steps.iter().flat_map(|step| &step.write).chain([&pipeline.to]).any(overwrites)
}

fn key_basis(pipeline: &Pipeline) -> String {
    let names = pipeline.partition();
    let is_key = |column: &String| names.iter().any(|name| name.eq_ignore_ascii_case(column));
    let is_computed = pipeline.steps.iter().flat_map(|step| &step.set).any(|columns| columns.keys().any(is_key));
    let types = Vec::from_iter(pipeline.from.types.iter().filter(|(column, _)| is_key(column)));
    let basis = serde_json::json!([names, types, is_computed.then_some(&pipeline.steps)]);
    digest(&basis.to_string()).chars().take(12).collect()
}
