//! Reads a pipeline's origin, whatever its kind.

use heddle_model::{DateOrder, ElementType, TOPOLOGY, Time};

use crate::collect::Collected;
use crate::connector::{Reading, Site};
use crate::context::Context;
use crate::cursor::Bookmark;
use crate::error::{Error, Result, excerpt};
use crate::gather::Collector;
use crate::herald::Herald;
use crate::params::{Bindings, CURSOR, LAST_MEASUREMENT_TIME, Param};
use crate::rows::Output;
use crate::sql::Query;
use crate::table::TIME;
use crate::values::temporal::Moment;
use crate::{Job, Runner};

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
            let collector = Collector {
                spool_folder: self.spool_folder(),
                max_rows: sample,
                counts: true,
                herald: Herald::default(),
            };
            collector.collect(context, move |output| {
                self.read(Reading { job, bookmark, bindings, read_only: sample.is_some() }, output)
            })
        };
        let Some(bookmark) = bookmark else { return collect(bindings).await };
        let rows = collect(bindings.clone().with(CURSOR, bookmark.start())).await?;
        match bookmark.start_instead_of_null(&rows) {
            Some(start) => collect(bindings.with(CURSOR, start)).await,
            None => Ok(rows),
        }
    }

    /// The same for all rows, which the herald may hand on before the last has been read.
    pub(crate) async fn collect_early(&self, job: &Job, herald: Herald, context: &Context) -> Result<Collected> {
        let bindings = self.origin_bindings(job, context).await?;
        let collector = Collector { spool_folder: self.spool_folder(), max_rows: None, counts: true, herald };
        collector
            .collect(context, move |output| {
                self.read(Reading { job, bookmark: None, bindings, read_only: false }, output)
            })
            .await
    }

    async fn origin_bindings(&self, job: &Job, context: &Context) -> Result<Bindings> {
        Ok(job.bindings().with(LAST_MEASUREMENT_TIME, self.last_measurement_time(job, context).await?))
    }

    async fn read(&self, reading: Reading<'_>, output: Output) -> Result<()> {
        let (config, origin) = (&*reading.job.config, &reading.job.pipeline.from);
        if origin.source == TOPOLOGY && !config.sources.contains_key(TOPOLOGY) {
            return self.read_topology(origin, output).await;
        }
        let site = Site::named(self, config, &origin.source)?;
        site.connector().read(site, reading, output).await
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
