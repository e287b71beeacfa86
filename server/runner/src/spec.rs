//! What the runner is given to do.

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_connector::{Bindings, Param, SCHEDULED_DATE, SCHEDULED_TIME};
use heddle_model::connectors::groups;
use heddle_model::schedule::day_of;
use heddle_model::{
    Config, CursorAnswer, Destination, ElementType, Kind, OnError, Params, Pipeline, RunId, TableCopy, Time, Trigger,
    WriteMode, pipeline_name,
};
use heddle_rows::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::{Cursor, DestinationState};

/// One attempt at one pipeline.
#[derive(Clone)]
pub struct RunSpec {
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
    /// Takes [`Host::failed_rows`](crate::Host::failed_rows) in the place of the origin.
    pub only_failed_rows: bool,
    /// The collector that runs it. Rows for the warehouse then go to [`Host::forward`](crate::Host::forward).
    pub collector: Option<String>,
    /// It is one of a job's several instances, so it must not replace what the others write.
    pub instances_share_destination: bool,
    /// For a metric on a collector: the latest time in its table on the server.
    pub last_measurement_time: Option<String>,
    pub work: Work,
    /// It compares the destination with the origin, and writes nothing.
    pub verifies: bool,
}

/// Which part of a pipeline an element is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    #[default]
    Whole,
    /// One of its `tables`.
    Table(Box<TableCopy>),
    /// The foreign keys between those, once all have ended. These have not succeeded.
    ForeignKeys(Vec<String>),
}

impl RunSpec {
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
            work: Work::Whole,
            verifies: false,
        }
    }

    /// For a gateway, which then sets `key_base`, and `load_id` for each call. It halts by itself, after a call.
    pub fn of_events(name: &str, pipeline: Pipeline, config: Arc<Config>) -> Self {
        Self::new(name, Pipeline { on_error: Some(OnError::Continue), ..pipeline }, config)
    }

    /// With no more of the configuration than its pipeline names, and so with the secrets of no other source.
    pub fn for_collector(self) -> Self {
        let named = self.pipeline.sources();
        let own = |name: &str| Some((name.to_owned(), self.config.sources.get(name)?.clone()));
        let (sources, ids) = (named.filter_map(own).collect(), self.config.ids.clone());
        let timezone = self.config.timezone_of(&self.pipeline).map(str::to_owned);
        let triggers = self
            .pipeline
            .trigger
            .iter()
            .map(|name| (name.clone(), Trigger { timezone: timezone.clone(), ..Trigger::default() }))
            .collect();
        let config =
            Config { sources, triggers, ids, writes: self.config.writes.only(&self.name), ..Config::default() };
        Self { config: config.into(), ..self }
    }

    /// Whether it is for [`Runner::list_tables`](crate::Runner::list_tables).
    pub fn lists_tables(&self) -> bool {
        self.pipeline.has_tables() && self.work == Work::Whole
    }

    /// Its pipeline's ID, which stands for it in all that must outlast a rename.
    pub(crate) fn id(&self) -> &str {
        self.config.id(Kind::Pipelines, pipeline_name(&self.name))
    }

    /// The name of the pipeline with this ID, which may have been deleted.
    pub(crate) fn name_of<'a>(&'a self, id: &'a str) -> &'a str {
        self.config.name_of(Kind::Pipelines, id)
    }

    /// The values that are the same for all of its rows.
    pub(crate) fn bindings(&self) -> Bindings {
        let day = day_of(self.scheduled_time, self.config.timezone_of(&self.pipeline));
        let params = Bindings::default().with(SCHEDULED_DATE, Param::Day(day));
        params.with_all(&self.pipeline.params).with_all(&self.params).with(SCHEDULED_TIME, self.scheduled_time)
    }

    pub(crate) fn check_origin(&self) -> Result<()> {
        match self.pipeline.is_fed() {
            true => Err(Error::new("the pipeline has no `from`; its rows are the events of a gateway")),
            false => Ok(()),
        }
    }

    /// The ID of each `write` step, by its position. It stays the same when the step moves.
    pub(crate) fn write_ids(&self) -> BTreeMap<usize, usize> {
        self.config.writes.ids(&self.name, &self.pipeline.steps)
    }

    /// The `write` step with this ID.
    pub(crate) fn write_step(&self, id: usize) -> Option<&Destination> {
        let (index, _) = self.write_ids().into_iter().find(|(_, own)| *own == id)?;
        self.pipeline.steps[index].write.as_ref()
    }

    /// Whether a load that is repeated would add its rows twice.
    pub(crate) fn appends(&self) -> bool {
        self.pipeline.element == ElementType::Dataset && self.pipeline.mode() == WriteMode::Append
    }

    /// Sets the mode of a run that has only a part of the destination's rows.
    pub(crate) fn settle_mode(&mut self) {
        let to = &mut self.pipeline.to;
        if self.instances_share_destination {
            to.set_mode(to.incremental_mode());
        }
        if self.only_failed_rows {
            let mode = self.pipeline.mode();
            self.pipeline.expect = self.pipeline.expect.row_rules();
            self.pipeline.to.set_mode(if mode == WriteMode::Replace { WriteMode::Append } else { mode });
            self.pipeline.from.set_keys(&groups::Cursor::default());
        }
    }
}
