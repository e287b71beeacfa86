//! What the runner is given to do.

use std::sync::Arc;

use heddle_model::{
    Config, CursorAnswer, ElementType, OnError, Params, Pipeline, RunId, SourceKind, TOPOLOGY, Time, WAREHOUSE,
    WriteMode,
};

use crate::destination::DestinationState;
use crate::error::{Error, Result};
use crate::host::Cursor;
use crate::params::{Bindings, SCHEDULED_TIME};

/// One attempt at one pipeline.
#[derive(Clone)]
pub struct Job {
    /// The run that the Reconciliation Log names as the sender of its bulks.
    pub run: Option<RunId>,
    pub name: String,
    pub pipeline: Pipeline,
    /// With its secrets in place.
    pub config: Arc<Config>,
    pub scheduled_time: Time,
    /// The run's, which override the pipeline's.
    pub params: Params,
    /// Unique to this element of this run, and the same for its retries and after a crash.
    pub load_id: String,
    /// What idempotency keys are made from. Unlike `load_id`, it is also the same when the run is repeated.
    pub key_base: String,
    /// How many row threads it may have.
    pub threads: u32,
    /// The `position` that an earlier attempt saved last.
    pub resume: Option<String>,
    /// The pipeline's, as it was saved last.
    pub cursor: Option<Cursor>,
    /// Which of the pipeline's cursors that is. Blank for its own; a backfill and a collector's own origin have others.
    pub slot: String,
    /// What the user wants done with it.
    pub answer: Option<CursorAnswer>,
    /// On a collector: what [`Runner::with_warehouse_state`](crate::Runner::with_warehouse_state) found on the server.
    pub destination: Option<DestinationState>,
    /// Takes [`Host::failed_rows`] in the place of the origin.
    pub only_failed_rows: bool,
    /// The name of the collector on which it runs. Rows for the warehouse then go to [`Host::forward`].
    pub collector: Option<String>,
    /// It is one of a job's several instances, so it must not replace what the others write.
    pub instances_share_destination: bool,
    /// For a metric on a collector: what [`Runner::last_measurement`] gave on the server.
    pub last_measurement_time: Option<String>,
}

impl Job {
    /// On one thread, from the start, and in no run.
    pub fn new(name: &str, pipeline: Pipeline, config: Arc<Config>) -> Self {
        Self {
            run: None,
            name: name.to_owned(),
            pipeline,
            config,
            scheduled_time: Time::from(jiff::Timestamp::now()),
            params: Params::new(),
            load_id: String::new(),
            key_base: String::new(),
            threads: 1,
            resume: None,
            cursor: None,
            slot: String::new(),
            answer: None,
            destination: None,
            only_failed_rows: false,
            collector: None,
            instances_share_destination: false,
            last_measurement_time: None,
        }
    }

    /// For a gateway, which then sets `key_base`, and `load_id` for each call. It halts by itself, after a call.
    pub fn of_events(name: &str, pipeline: Pipeline, config: Arc<Config>) -> Self {
        Self::new(name, Pipeline { on_error: Some(OnError::Continue), ..pipeline }, config)
    }

    /// The values that are the same for all of its rows.
    pub(crate) fn bindings(&self) -> Bindings {
        Bindings::default()
            .with_all(&self.pipeline.params)
            .with_all(&self.params)
            .with(SCHEDULED_TIME, self.scheduled_time)
    }

    pub(crate) fn check_origin(&self) -> Result<()> {
        match self.pipeline.is_fed() {
            true => Err(Error::new("the pipeline has no `from`; its rows are the events of a gateway")),
            false => Ok(()),
        }
    }

    /// Whether a load that is repeated would add its rows twice.
    pub(crate) fn appends(&self) -> bool {
        self.pipeline.element == ElementType::Dataset && self.pipeline.mode() == WriteMode::Append
    }

    /// Sets the mode of a job that has only a part of the destination's rows.
    pub(crate) fn settle_mode(&mut self) {
        let to = &mut self.pipeline.to;
        if self.instances_share_destination {
            to.mode = Some(to.incremental_mode());
        }
        if self.only_failed_rows {
            let mode = self.pipeline.mode();
            self.pipeline.to.mode = Some(if mode == WriteMode::Replace { WriteMode::Append } else { mode });
            self.pipeline.from.cursor = None;
        }
    }

    /// Whether the destination's rows go to the server.
    pub(crate) fn forwards(&self) -> bool {
        self.collector.is_some() && [WAREHOUSE, TOPOLOGY].contains(&self.pipeline.destination_source())
    }

    pub(crate) fn is_sql(&self, source: &str) -> bool {
        self.config.source_kind(source).is_some_and(SourceKind::is_sql)
    }

    pub(crate) fn is_http(&self, source: &str) -> bool {
        self.config.source_kind(source) == Some(SourceKind::Http)
    }
}
