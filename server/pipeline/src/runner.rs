//! The crate's entry points.

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use heddle_model::{Chart, Condition, Config, ElementType, Preview, RowFilter, Rows, Source, Table, Time, WAREHOUSE};
use tokio_util::sync::CancellationToken;

use crate::Job;
use crate::connector::{Site, http, postgres, sqlite};
use crate::context::Context;
use crate::error::{Cause, Error, Result, excerpt};
use crate::host::Host;
use crate::params::{Bindings, SCHEDULED_TIME};
use crate::secrets::Secrets;
use crate::sql::Query;
use crate::steps::SeenByPipeline;
use crate::topology::GraphAccess;
use crate::warehouse::{DownloadFormat, Reader};

/// The machine on which pipelines run.
#[derive(Clone, Debug)]
pub struct Environment {
    /// Relative paths start here.
    pub base_dir: PathBuf,
    /// Holds the embedded warehouse, `warehouse.db`, and spools under `tmp`.
    pub data_dir: PathBuf,
    pub allow_commands: bool,
    /// On a collector: the folders, beside `base_dir`, that sources may be in. `data_dir` is then out of their reach.
    /// Nothing on a server, where they may be anywhere.
    pub allowed_paths: Option<Vec<PathBuf>>,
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
    pub(crate) seen_columns: Arc<SeenByPipeline>,
    pub(crate) topology: Option<Arc<dyn GraphAccess>>,
    pub(crate) store: Option<Arc<url::Url>>,
}

impl Runner {
    pub fn new(environment: Environment) -> Self {
        let (http, postgres, sqlite) = Default::default();
        Self {
            environment: Arc::new(environment),
            http,
            postgres,
            sqlite,
            mysql: Arc::default(),
            seen_columns: Arc::default(),
            topology: None,
            store: None,
        }
    }

    /// On an error a table or file is as it was, unless the error [is final](Error::is_final). A stop that comes too
    /// late to prevent the commit returns `Ok`.
    ///
    /// An endless pipeline comes with no thread, borrows its first one too, and never returns `Ok`: once `stop` has
    /// fired and its place is saved, the error [says so](Error::is_stopped).
    pub async fn run(&self, job: Job, host: Arc<dyn Host>, stop: CancellationToken) -> Result<(), Error> {
        let context = job_context(&job, host.clone(), stop);
        Box::pin(self.flow(job, host, &context)).await.map_err(|error| context.scrubbed(error))
    }

    /// Loads a parcel that a collector has [forwarded](Host::forward), as `job` says, and returns how many of its rows
    /// the table refused. Those go to [`Host::save`]. A parcel that comes again adds no row twice.
    pub async fn deliver(
        &self,
        job: Job,
        parcel: std::fs::File,
        host: Arc<dyn Host>,
        stop: CancellationToken,
    ) -> Result<u64, Error> {
        let context = job_context(&job, host.clone(), stop);
        Box::pin(self.unload(job, parcel, host, &context)).await.map_err(|error| context.scrubbed(error))
    }

    /// The latest `time` in a metric's table, for the job of a collector. Nothing if there is none.
    pub async fn last_measurement(&self, job: &Job, stop: CancellationToken) -> Result<Option<String>, Error> {
        let context = Context::new(None, Secrets::of_named(&job.config, &[job.pipeline.destination_source()]), stop);
        Box::pin(self.latest_time(job, &context)).await.map_err(|error| context.scrubbed(error))
    }

    /// The origin's first rows, and what each step makes of them. It writes nothing, and SQL runs read-only.
    pub async fn preview(
        &self,
        job: Job,
        rows: usize,
        host: Arc<dyn Host>,
        stop: CancellationToken,
    ) -> Result<Preview, Error> {
        let context = job_context(&job, host, stop);
        let mut preview =
            Box::pin(self.preview_flow(job, rows, &context)).await.map_err(|error| context.scrubbed(error))?;
        let requests = preview.requests.iter_mut().flat_map(|requests| &mut requests.rows);
        requests.flatten().flatten().for_each(|text| *text = context.scrub(text));
        Ok(preview)
    }

    /// Says what answered, such as "PostgreSQL 15.4 answered".
    pub async fn test_connection(&self, source: &Source, stop: CancellationToken) -> Result<String, Error> {
        let context = Context::new(None, Secrets::of([source]), stop);
        let site = Site { runner: self, name: "", source };
        let answer = site.connector().test(site, &context).await;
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
}

pub(crate) fn job_context(job: &Job, host: Arc<dyn Host>, stop: CancellationToken) -> Context {
    let sources: Vec<&str> = job.pipeline.row_sources().chain([job.pipeline.from.source.as_str()]).collect();
    Context::new(Some(host), Secrets::of_named(&job.config, &sources).with_those_of(&job.pipeline), stop)
}
