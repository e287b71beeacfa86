//! Where a pipeline's rows go: its destination, and those of its `write` steps.

pub(crate) mod api;
pub(crate) mod forward;
pub(crate) mod loader;
pub(crate) mod target;
pub(crate) mod topology;

use std::sync::Arc;

use heddle_connector::{BulkSink, RowSink, Sink, SinkOptions};
use heddle_rows::{Error, Result};

use self::forward::Forwarder;
use self::loader::Loader;
use self::target::Target;
use self::topology::Enrichment;
use crate::plan::Plan;

#[derive(Clone)]
pub(crate) enum Writer {
    Bulk(Arc<Loader>),
    Rows(Arc<dyn RowSink>),
}

impl Writer {
    /// For the pipeline's destination, or for the `write` step with this ID.
    pub fn new(plan: &Arc<Plan>, step: Option<usize>) -> Result<Self> {
        let spec = &plan.spec;
        let write =
            step.map(|id| spec.write_step(id).ok_or_else(|| Error::new("the pipeline has no such `write` step")));
        let write = write.transpose()?;
        let (to, mut target) = (write.unwrap_or(&spec.pipeline.to), Target::new(spec, write));
        (target.replica, target.ignores_foreign_keys) = (plan.replica.clone(), plan.ignores_foreign_keys);
        let options = SinkOptions { table: &target.table, is_step: step.is_some() };
        let (sink, is_relay): (Arc<dyn BulkSink>, _) = match &plan.forwarder {
            Some(host) if plan.forwards(to) => {
                (Arc::new(Forwarder { plan: plan.clone(), host: host.clone(), step }), true)
            }
            _ if to.is_topology() => (Arc::new(Enrichment(plan.clone())), true),
            _ => match plan.connect(to.source())?.sink(to, options)? {
                Sink::Bulk(sink) => (sink, false),
                Sink::Rows(sink) => return Ok(Self::Rows(sink)),
            },
        };
        Ok(Self::Bulk(Arc::new(Loader { sink, target, is_relay, spool_folder: plan.spool_folder() })))
    }

    pub fn loader(&self) -> Option<&Loader> {
        if let Self::Bulk(loader) = self { Some(loader) } else { None }
    }
}
