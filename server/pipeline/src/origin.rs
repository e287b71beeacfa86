//! Reads a pipeline's origin, whatever its kind.

use heddle_model::{DateOrder, ElementType, SourceKind, TOPOLOGY, Time, WAREHOUSE, WriteMode};
use tokio::sync::oneshot;

use crate::collect::{Collected, Collector};
use crate::connector::{command, folder};
use crate::context::Context;
use crate::cursor::Bookmark;
use crate::error::{Error, Result, excerpt};
use crate::params::{Bindings, CURSOR, LAST_MEASUREMENT_TIME, Param, SCHEDULED_TIME};
use crate::retry::Retries;
use crate::rows::Output;
use crate::sql::Query;
use crate::steps::origin_path;
use crate::table::TIME;
use crate::values::temporal::Moment;
use crate::{Job, Runner};

impl Job {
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

    /// Sets the mode of a job that has only a part of the destination's rows.
    pub(crate) fn settle_mode(&mut self) {
        let to = &mut self.pipeline.to;
        if self.instances_share_destination {
            to.mode = Some(to.incremental_mode());
        }
        if self.only_failed_rows {
            let mode = self.pipeline.mode();
            self.pipeline.to.mode = Some(if mode == WriteMode::Replace { WriteMode::Append } else { mode });
        }
    }

    /// Whether the destination's rows go to the server.
    pub(crate) fn forwards(&self) -> bool {
        self.collector.is_some() && [WAREHOUSE, TOPOLOGY].contains(&self.pipeline.destination_source())
    }

    pub(crate) fn is_http(&self, source: &str) -> bool {
        self.config.source_kind(source) == Some(SourceKind::Http)
    }
}

impl Runner {
    /// With `sample`, only so many rows are read, and SQL runs read-only.
    pub(crate) async fn collect(
        &self,
        job: &Job,
        bookmark: Option<&Bookmark>,
        sample: Option<usize>,
        context: &Context,
    ) -> Result<Collected> {
        let bindings = self.origin_bindings(job, context).await?;
        let collect = |bindings| {
            let collector =
                Collector { spool_folder: self.spool_folder(), max_rows: sample, counts: true, early: None };
            collector.collect(context, move |output| self.read(job, bookmark, bindings, sample.is_some(), output))
        };
        let Some(bookmark) = bookmark else { return collect(bindings).await };
        let rows = collect(bindings.clone().with(CURSOR, bookmark.start())).await?;
        match bookmark.start_instead_of_null(&rows) {
            Some(start) => collect(bindings.with(CURSOR, start)).await,
            None => Ok(rows),
        }
    }

    /// The same for all rows, which `early` may get before the last has been read.
    pub(crate) async fn collect_early(
        &self,
        job: &Job,
        early: oneshot::Sender<Collected>,
        context: &Context,
    ) -> Result<Collected> {
        let bindings = self.origin_bindings(job, context).await?;
        let collector =
            Collector { spool_folder: self.spool_folder(), max_rows: None, counts: true, early: Some(early) };
        collector.collect(context, move |output| self.read(job, None, bindings, false, output)).await
    }

    async fn origin_bindings(&self, job: &Job, context: &Context) -> Result<Bindings> {
        Ok(job.bindings().with(LAST_MEASUREMENT_TIME, self.last_measurement_time(job, context).await?))
    }

    async fn read(
        &self,
        job: &Job,
        bookmark: Option<&Bookmark>,
        bindings: Bindings,
        read_only: bool,
        output: Output,
    ) -> Result<()> {
        let (config, origin) = (&*job.config, &job.pipeline.from);
        let name = config.resolve(&origin.source);
        match config.sources.get(name).map(|source| (source.kind, source)) {
            None if name == TOPOLOGY => self.read_topology(origin, output).await,
            Some((SourceKind::Http, source)) => {
                let path = origin_path(job, &bindings)?;
                self.api(name, source)?.read(origin, &path, &Retries::of(&job.pipeline), output).await
            }
            Some((SourceKind::Folder, source)) => {
                folder::read(self.environment.folder(source)?, name, origin, output).await
            }
            Some((SourceKind::Command, _)) if !self.environment.allow_commands => Err(command::refusal()),
            Some((SourceKind::Command, source)) => {
                output.context.request(name).await?;
                command::read(self.environment.source_path(source)?, origin, config, &bindings, output).await
            }
            _ => {
                let database = self.database(config, name)?;
                let whole_table =
                    origin.table.as_ref().map(|table| format!("SELECT * FROM {}", database.dialect().table(table)));
                let mut sql = origin.query.clone().or(whole_table).unwrap_or_default();
                let narrowed =
                    bookmark.filter(|_| !read_only).map(|bookmark| bookmark.narrow(&sql, database.dialect()));
                let inner = narrowed.map(|narrowed| std::mem::replace(&mut sql, narrowed));
                output.context.request(name).await?;
                database.read(Query { sql, bindings, read_only, inner }, output).await
            }
        }
    }

    /// The latest `time` of a metric's table, or the start of 1970.
    async fn last_measurement_time(&self, job: &Job, context: &Context) -> Result<Param> {
        let latest = match job.forwards() {
            true => job.last_measurement_time.clone(),
            false => self.latest_time(job, context).await?,
        };
        let Some(text) = latest else { return Ok(Time(0).into()) };
        (Moment::read(&text, DateOrder::Dmy).and_then(Moment::utc).map(Param::Instant)).ok_or_else(|| {
            let table = job.pipeline.table(&job.name);
            Error::new(format!("the latest `{TIME}` in table `{table}` is {}, which is no time", excerpt(&text)))
        })
    }

    pub(crate) async fn latest_time(&self, job: &Job, context: &Context) -> Result<Option<String>> {
        let (source, table) = (job.pipeline.destination_source(), job.pipeline.table(&job.name));
        if job.pipeline.element != ElementType::Metric {
            return Ok(None);
        }
        let reader = self.reader(&job.config, source, context)?;
        context.request(job.config.resolve(source)).await?;
        if reader.database.is_missing() || !reader.has_table(table).await? {
            return Ok(None);
        }
        let dialect = reader.database.dialect();
        let sql = format!("SELECT max(metric.{}) FROM {} AS metric", dialect.quoted(TIME), dialect.table(table));
        let found = reader.value(Query::read_only(sql, Bindings::default())).await;
        found.map_err(|error| error.within(format!("table `{table}`")))
    }
}
