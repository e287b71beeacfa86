//! The crate's entry points.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use heddle_model::{
    Chart, Condition, Config, DateOrder, ElementType, Params, Pipeline, Preview, RowFilter, Rows, Source, SourceKind,
    Table, Time, WAREHOUSE,
};
use tokio_util::sync::CancellationToken;

use crate::collect::{Collected, Collector, Incoming};
use crate::connector::{command, folder, http, postgres, sqlite};
use crate::context::Context;
use crate::error::{Cause, Error, Result, excerpt};
use crate::expand;
use crate::host::{Cursor, Host};
use crate::params::{Bindings, LAST_MEASUREMENT_TIME, Param, SCHEDULED_TIME};
use crate::rows::Output;
use crate::secrets::Secrets;
use crate::sql::Query;
use crate::table::{Load, TIME};
use crate::thread::on_thread;
use crate::values::temporal::Moment;
use crate::warehouse::{DownloadFormat, Reader};

/// A preview of a file reads this many rows, so that its types are likely to be those of a run.
const PREVIEW_SAMPLE_ROWS: usize = 10_000;

/// The machine on which pipelines run.
#[derive(Clone, Debug)]
pub struct Environment {
    /// Relative paths start here.
    pub base_dir: PathBuf,
    /// Holds the embedded warehouse, `warehouse.db`, and spools under `tmp`.
    pub data_dir: PathBuf,
    pub allow_commands: bool,
}

/// One attempt at one pipeline.
#[derive(Clone)]
pub struct Job {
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
    /// Takes [`Host::failed_rows`] in the place of the origin.
    pub only_failed_rows: bool,
}

/// Runs pipelines and reads the warehouse. Clones share their connections.
///
/// A method that takes `stop` returns only when its work has really ended, so await it instead of dropping it.
#[derive(Clone)]
pub struct Runner {
    pub(crate) environment: Arc<Environment>,
    pub(crate) http: Arc<http::Clients>,
    pub(crate) postgres: Arc<postgres::Pools>,
    pub(crate) mysql: Arc<crate::connector::mysql::Pools>,
    pub(crate) sqlite: Arc<sqlite::Writers>,
}

impl Runner {
    pub fn new(environment: Environment) -> Self {
        let (http, postgres, sqlite) = Default::default();
        Self { environment: Arc::new(environment), http, postgres, sqlite, mysql: Arc::default() }
    }

    /// On an error the destination is as it was. A stop that comes too late to prevent the commit returns `Ok`.
    pub async fn run(&self, job: Job, host: Arc<dyn Host>, stop: CancellationToken) -> Result<(), Error> {
        let context = job_context(&job, host, stop);
        let written = Box::pin(self.collect_and_load(job, &context)).await;
        context.count(|progress| {
            progress.rows_written = *written.as_ref().unwrap_or(&0);
            progress.rows_failed = written.as_ref().is_err_and(|error| error.cause == Cause::Row).into();
        });
        written.map(drop).map_err(|error| context.scrubbed(error))
    }

    /// The origin's first rows. It writes nothing, and SQL runs read-only.
    pub async fn preview(
        &self,
        job: Job,
        rows: usize,
        host: Arc<dyn Host>,
        stop: CancellationToken,
    ) -> Result<Preview, Error> {
        let context = job_context(&job, host, stop);
        let is_local = job.config.source_kind(&job.pipeline.from.source) == Some(SourceKind::Folder);
        let sample = rows.saturating_add(1).max(if is_local { PREVIEW_SAMPLE_ROWS } else { 0 });
        let preview = async {
            let collected = Box::pin(self.collect(&job, Some(sample), &context)).await?;
            let context = context.clone();
            on_thread(move || {
                let collected = Load::new(&job, collected)?.rows;
                collected.columns.iter().filter_map(Incoming::warning).for_each(|warning| context.warn(&warning));
                Ok(Preview {
                    columns: collected.columns.iter().map(Incoming::describe).collect(),
                    rows: collected.text_rows(rows)?,
                    more: collected.spool.rows() > rows as u64,
                    warnings: context.warnings(),
                    steps: Vec::new(),
                })
            })
            .await
        };
        preview.await.map_err(|error| context.scrubbed(error))
    }

    /// Says what answered, such as "PostgreSQL 15.4 answered".
    pub async fn test_connection(&self, source: &Source, stop: CancellationToken) -> Result<String, Error> {
        let context = Context::new(None, Secrets::of([source]), stop);
        let answer = Box::pin(self.test(source, &context)).await;
        answer.map(|answer| context.scrub(&answer)).map_err(|error| context.scrubbed(error))
    }

    /// Whether the first value that a trigger's `when` query returns is a positive number, or true.
    pub async fn ask(
        &self,
        config: &Config,
        when: &Condition,
        scheduled_time: Time,
        stop: CancellationToken,
    ) -> Result<bool, Error> {
        let context = Context::new(None, Secrets::of_named(config, &[&when.source]), stop);
        let ask = async {
            let query = Query::read_only(&when.query, Bindings::default().with(SCHEDULED_TIME, scheduled_time));
            match Box::pin(self.reader(config, &when.source, &context)?.value(query)).await?.as_deref() {
                None | Some("false") => Ok(false),
                Some("true") => Ok(true),
                Some(text) => (text.trim().parse().map(|number: f64| number > 0.0))
                    .map_err(|_| Error::new(format!("the query returned {}, which is not a number", excerpt(text)))),
            }
        };
        ask.await.map_err(|error| context.scrubbed(error))
    }

    /// The warehouse's tables that Heddle has written, in name order.
    pub async fn tables(&self, config: &Config) -> Result<Vec<Table>, Error> {
        self.browse(config, |reader| async move { reader.tables().await }).await
    }

    pub async fn rows(
        &self,
        config: &Config,
        table: &str,
        filter: &RowFilter,
        offset: u64,
        limit: u64,
    ) -> Result<Rows, Error> {
        let (table, filter) = (table.to_owned(), filter.clone());
        self.browse(config, move |reader| async move { reader.rows(&table, &filter, offset, limit).await }).await
    }

    /// A metric's points, by the periods of the calendar that its pipeline names, if any.
    pub async fn chart(&self, config: &Config, table: &str) -> Result<Chart, Error> {
        let (runner, owned, table) = (self.clone(), config.clone(), table.to_owned());
        self.browse(config, move |reader| async move {
            let (table, _) = reader.find(&table).await?;
            if table.element != ElementType::Metric {
                let message = format!("`{}` is a {}, and only a metric has a chart", table.name, table.element.name());
                return Err(Error::of(Cause::Invalid, message));
            }
            let named = owned.pipelines.get(&table.pipeline).and_then(|metric| metric.calendar.as_ref());
            let mut calendar = None;
            if let Some((name, pipeline)) = named.and_then(|name| owned.pipelines.get_key_value(name)) {
                let source = pipeline.destination_source();
                let context = Context::new(None, Secrets::of_named(&owned, &[source]), reader.context.stop.clone());
                let periods = runner.reader(&owned, source, &context)?.periods(pipeline.table(name)).await;
                calendar = Some((name.clone(), periods.map_err(|error| context.scrubbed(error))?));
            }
            reader.chart(&table.name, calendar).await
        })
        .await
    }

    pub async fn download(
        &self,
        config: &Config,
        table: &str,
        filter: &RowFilter,
        format: DownloadFormat,
    ) -> Result<BoxStream<'static, Result<Vec<u8>, Error>>, Error> {
        let (table, filter) = (table.to_owned(), filter.clone());
        self.browse(config, move |reader| async move { reader.download(&table, &filter, format).await }).await
    }

    /// Drops a warehouse table with its rows, which is how a user accepts a change of shape.
    pub async fn drop_table(&self, config: &Config, table: &str) -> Result<(), Error> {
        let table = table.to_owned();
        self.browse(config, move |reader| async move {
            let (table, _) = reader.find(&table).await?;
            reader.database.drop_table(&table.name, &reader.context).await
        })
        .await
    }

    /// Closes idle connections, and SQLite files once their loads have ended. Later work opens them again.
    pub async fn close(&self) {
        tokio::join!(self.sqlite.close(), self.postgres.close(), self.mysql.close());
    }

    /// Works in a task of its own, which stops its query properly if the caller goes away.
    async fn browse<T, F>(&self, config: &Config, work: impl FnOnce(Reader) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let context = Context::new(None, Secrets::of_named(config, &[WAREHOUSE]), CancellationToken::new());
        let _stop_when_dropped = context.stop.clone().drop_guard();
        let task = tokio::spawn(Box::pin(work(self.reader(config, WAREHOUSE, &context)?)));
        let outcome = task.await.unwrap_or_else(|_| Err(Error::new("reading the warehouse failed unexpectedly")));
        outcome.map_err(|error| context.scrubbed(error))
    }

    async fn collect_and_load(&self, job: Job, context: &Context) -> Result<u64> {
        let rows = self.collect(&job, None, context).await?;
        self.land(job, rows, context).await
    }

    /// With `sample`, only so many rows are read, and SQL runs read-only.
    async fn collect(&self, job: &Job, sample: Option<usize>, context: &Context) -> Result<Collected> {
        let bindings = (Bindings::default().with_all(&job.pipeline.params).with_all(&job.params))
            .with(SCHEDULED_TIME, job.scheduled_time)
            .with(LAST_MEASUREMENT_TIME, self.last_measurement_time(job, context).await?);
        let collector = Collector { spool_folder: self.spool_folder(), max_rows: sample, counts: true };
        collector.collect(context, |output| self.read(job, bindings, sample.is_some(), output)).await
    }

    async fn read(&self, job: &Job, bindings: Bindings, read_only: bool, output: Output) -> Result<()> {
        let (config, origin) = (&*job.config, &job.pipeline.from);
        let name = config.resolve(&origin.source);
        let path = |source| expand::path(source, &self.environment.base_dir);
        match config.sources.get(name).map(|source| (source.kind, source)) {
            Some((SourceKind::Http, source)) => http::Api::new(&self.http, name, source)?.read(origin, output).await,
            Some((SourceKind::Folder, source)) => folder::read(path(source)?, name, origin, output).await,
            Some((SourceKind::Command, _)) if !self.environment.allow_commands => Err(command::refusal()),
            Some((SourceKind::Command, source)) => {
                output.context.request(name).await?;
                command::read(path(source)?, origin, config, &bindings, output).await
            }
            Some((SourceKind::Postgres | SourceKind::Mysql | SourceKind::Sqlite, _)) | None => {
                let database = self.database(config, name)?;
                let whole_table =
                    origin.table.as_ref().map(|table| format!("SELECT * FROM {}", database.dialect().table(table)));
                let sql = origin.query.clone().or(whole_table).unwrap_or_default();
                output.context.request(name).await?;
                database.read(Query { sql, bindings, read_only }, output).await
            }
        }
    }

    /// The latest `time` of a metric's table, or the start of 1970.
    async fn last_measurement_time(&self, job: &Job, context: &Context) -> Result<Param> {
        let (source, table) = (job.pipeline.destination_source(), job.pipeline.table(&job.name));
        let mut latest = None;
        if job.pipeline.element == ElementType::Metric {
            let reader = self.reader(&job.config, source, context)?;
            context.request(job.config.resolve(source)).await?;
            if !reader.database.is_missing() && reader.has_table(table).await? {
                let sql = format!(
                    "SELECT max(metric.{}) FROM {} AS metric",
                    reader.database.dialect().quoted(TIME),
                    reader.database.dialect().table(table)
                );
                let found = reader.value(Query::read_only(sql, Bindings::default())).await;
                latest = found.map_err(|error| error.within(format!("table `{table}`")))?;
            }
        }
        let Some(text) = latest else { return Ok(Time(0).into()) };
        (Moment::read(&text, DateOrder::Dmy).and_then(Moment::utc).map(Param::Instant)).ok_or_else(|| {
            Error::new(format!("the latest `{TIME}` in table `{table}` is {}, which is no time", excerpt(&text)))
        })
    }
}

fn job_context(job: &Job, host: Arc<dyn Host>, stop: CancellationToken) -> Context {
    let sources = [job.pipeline.from.source.as_str(), job.pipeline.destination_source()];
    Context::new(Some(host), Secrets::of_named(&job.config, &sources), stop)
}
