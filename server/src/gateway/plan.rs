//! How a gateway's events are to be run, as the configuration has it now.

use std::collections::HashSet;
use std::sync::Mutex;

use heddle_model::{OnError, SourceKind};
use heddle_pipeline::Job;

use crate::catalog::Catalog;
use crate::lock;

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
        let job = Job {
            key_base: format!("{store_id}-{name}"),
            ..Job::of_events(&gateway.pipeline, pipeline, config.clone())
        };
        Some(Self { version: catalog.version, job, sources, batching, halts, warnings: Mutex::default() })
    }

    /// Each event would give the same one.
    pub fn warn_once(&self, gateway: &str, message: String) {
        let mut warnings = lock(&self.warnings);
        if warnings.len() < MAX_WARNINGS && warnings.insert(message.clone()) {
            tracing::warn!("Gateway {gateway}: {message}");
        }
    }
}
