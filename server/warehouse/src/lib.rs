//! Shows users what the warehouse holds: its tables, their rows, charts and downloads.

mod browser;
mod chart;
mod download;

use std::any::Any;
use std::sync::Arc;

use futures_util::stream::BoxStream;
use heddle_connector::{Connectors, Context, Secrets};
use heddle_model::{Chart, Config, ElementType, Kind, RowFilter, Rows, Table, WAREHOUSE};
use heddle_rows::{Cause, Error, Result};
use tokio_util::sync::CancellationToken;

use crate::browser::Browser;
pub use crate::download::{DownloadFormat, TextTable};

/// Secrets are scrubbed from its errors.
pub struct Warehouse<'a> {
    pub connectors: &'a Connectors,
    pub config: &'a Config,
}

impl Warehouse<'_> {
    /// The tables that Heddle has written, in name order.
    pub async fn tables(&self) -> Result<Vec<Table>> {
        let records = self.browse(WAREHOUSE, |browser| async move { browser.records(None).await }).await?;
        let pipeline = |id: &str| self.config.name_of(Kind::Pipelines, id).to_owned();
        Ok(records.into_iter().map(|(table, _)| Table { pipeline: pipeline(&table.pipeline), ..table }).collect())
    }

    pub async fn rows(&self, table: &str, filter: &RowFilter, offset: u64, limit: u64) -> Result<Rows> {
        let (table, filter) = (table.to_owned(), filter.clone());
        self.browse(WAREHOUSE, move |browser| async move { browser.rows(&table, &filter, offset, limit).await }).await
    }

    /// A metric's points, by the periods of the calendar that its pipeline names, if any.
    pub async fn chart(&self, table: &str) -> Result<Chart> {
        let name = table.to_owned();
        let (table, _) = self.browse(WAREHOUSE, move |browser| async move { browser.find(&name).await }).await?;
        if table.element != ElementType::Metric {
            let message = format!("`{}` is a {}, and only a metric has a chart", table.name, table.element.name());
            return Err(Error::of(Cause::Invalid, message));
        }
        let pipelines = &self.config.pipelines;
        let metric = pipelines.get(self.config.name_of(Kind::Pipelines, &table.pipeline));
        let mut calendar = None;
        if let Some((name, pipeline)) = metric.and_then(|metric| pipelines.get_key_value(metric.calendar.as_ref()?)) {
            let table = pipeline.table(name).to_owned();
            let periods =
                self.browse(pipeline.destination_source(), move |browser| async move { browser.periods(&table).await });
            calendar = Some((name.clone(), periods.await?));
        }
        self.browse(WAREHOUSE, move |browser| async move { browser.chart(&table.name, calendar).await }).await
    }

    pub async fn download(
        &self,
        table: &str,
        filter: &RowFilter,
        format: DownloadFormat,
    ) -> Result<BoxStream<'static, Result<Vec<u8>>>> {
        let (table, filter) = (table.to_owned(), filter.clone());
        self.browse(WAREHOUSE, move |browser| async move { browser.download(&table, &filter, format).await }).await
    }

    /// Drops a table with its rows, which is how a user accepts a change of shape.
    pub async fn drop_table(&self, table: &str) -> Result<()> {
        let table = table.to_owned();
        self.browse(WAREHOUSE, move |browser| async move {
            let (table, _) = browser.find(&table).await?;
            browser.database.driver.drop_table(&table.name, &browser.context).await
        })
        .await
    }

    /// Works in a task of its own, which stops its query properly if the caller goes away.
    async fn browse<T, F>(&self, source: &str, work: impl FnOnce(Browser) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let context = Context::unsupervised(Secrets::of_named(self.config, &[source]), CancellationToken::new());
        let _stop_when_dropped = context.stop.clone().drop_guard();
        let connection: Arc<dyn Any + Send + Sync> =
            self.connectors.named(self.config, source).map_err(|error| context.scrubbed(error))?;
        let database = connection.downcast().map_err(|_| Error::new(format!("the source `{source}` has no tables")))?;
        let task = tokio::spawn(Box::pin(work(Browser { database, context: context.clone() })));
        let outcome = task.await.unwrap_or_else(|_| Err(Error::new("reading the warehouse failed unexpectedly")));
        outcome.map_err(|error| context.scrubbed(error))
    }
}
