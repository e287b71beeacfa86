//! Opens a pipeline's origin, and reads one that is finite into a spool.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use heddle_connector::{
    Bindings, CURSOR, Context, LAST_MEASUREMENT_TIME, Output, Param, ReadRequest, Reader, Retries, RowSource,
    SpeculativeSchema, Spooling, Surroundings, TIME,
};
use heddle_expression::Escape;
use heddle_formats::Parser;
use heddle_model::{DateOrder, ElementType, Format, Origin, TOPOLOGY, Time, WriteMode};
use heddle_rows::temporal::Moment;
use heddle_rows::{Error, Result, RowSet, excerpt};

use crate::GraphAccess;
use crate::cursor::Bookmark;
use crate::plan::Plan;
use crate::scope::Scope;
use crate::scope::formula::{Subject, Variables, render};
use crate::sinks::loader::Loader;

pub(crate) fn open_origin(plan: &Plan) -> Result<RowSource> {
    let (config, pipeline) = (&*plan.spec.config, &plan.spec.pipeline);
    if pipeline.from.source == TOPOLOGY && !config.sources.contains_key(TOPOLOGY) {
        return Ok(RowSource::Finite(Box::new(TopologyReader { graph: plan.graph()?, origin: pipeline.from.clone() })));
    }
    let surroundings = Surroundings { config, to: &pipeline.to, replaces: pipeline.mode() == WriteMode::Replace };
    plan.resources.connectors.source(&pipeline.from, surroundings)
}

/// The first rows of a query.
pub(crate) async fn first_rows(plan: &Plan, rows: usize, context: &Context) -> Result<RowSet> {
    let RowSource::Finite(reader) = open_origin(plan)? else { return Err(Error::new("it is not a database")) };
    let speculation = SpeculativeSchema::default();
    let read = OriginRead {
        plan,
        reader: &*reader,
        loader: None,
        bookmark: None,
        sample: Some(rows),
        speculation,
        load_id: None,
    };
    Box::pin(read.collect(context)).await
}

/// All rows of an origin, wherever its cursor is.
pub(crate) async fn all_rows(plan: &Plan, context: &Context) -> Result<RowSet> {
    let RowSource::Finite(reader) = open_origin(plan)? else { return Err(Error::new("its rows have no end")) };
    let (bookmark, speculation) =
        (Bookmark::for_preview(&plan.spec, &*reader, context).await?, SpeculativeSchema::default());
    let read = OriginRead {
        plan,
        reader: &*reader,
        loader: None,
        bookmark: bookmark.as_ref(),
        sample: None,
        speculation,
        load_id: None,
    };
    Box::pin(read.collect(context)).await
}

/// One reading of a finite origin.
pub(crate) struct OriginRead<'a> {
    pub plan: &'a Plan,
    pub reader: &'a dyn Reader,
    /// The pipeline's destination, which knows how far a metric has come.
    pub loader: Option<&'a Loader>,
    pub bookmark: Option<&'a Bookmark>,
    /// For a preview: only so many rows are read.
    pub sample: Option<usize>,
    pub speculation: SpeculativeSchema,
    /// Nothing unless the rows are to be delivered.
    pub load_id: Option<&'a str>,
}

impl OriginRead<'_> {
    pub async fn collect(&self, context: &Context) -> Result<RowSet> {
        let bindings =
            self.plan.spec.bindings().with(LAST_MEASUREMENT_TIME, self.last_measurement_time(context).await?);
        let Some(bookmark) = self.bookmark else { return self.read(bindings, context).await };
        let rows = self.read(bindings.clone().with(CURSOR, bookmark.start()), context).await?;
        match bookmark.start_instead_of_null(&rows) {
            Some(start) => self.read(bindings.with(CURSOR, start), context).await,
            None => Ok(rows),
        }
    }

    async fn read(&self, bindings: Bindings, context: &Context) -> Result<RowSet> {
        let spec = &self.plan.spec;
        let path = spec.pipeline.from.path().map(|path| render(spec, &bindings, "from.path", path, Escape::Path));
        let variables = Variables { spec, bindings: &bindings, columns: &Scope::default(), row: None, is_batch: false };
        let body = spec.pipeline.from.body().map(|body| variables.body(body)).transpose()?;
        let body = body.map(|body| move |page: &Param| body.render_body(Subject::Nothing, page));
        let request = ReadRequest {
            body: body.as_ref().map(|fill| fill as _),
            path: path.transpose()?.unwrap_or_default(),
            bindings,
            cursor: self.bookmark.filter(|_| self.sample.is_none()).map(Bookmark::range),
            retries: &Retries::of(&spec.pipeline),
            claim: self.load_id.map(|load_id| heddle_connector::Claim { pipeline: spec.id(), load_id }),
        };
        let (max_rows, speculation) = (self.sample, self.speculation.clone());
        let spooling = Spooling { max_rows, speculation, ..Spooling::new(self.plan.spool_folder()) };
        let read = |mut output: heddle_connector::Output| {
            output.is_own_file = self.plan.reads_own_file;
            self.reader.read(request, output)
        };
        spooling.collect(context, read).await
    }

    /// The latest `time` of a metric's table, or the start of 1970.
    async fn last_measurement_time(&self, context: &Context) -> Result<Param> {
        let metric = self.loader.filter(|loader| loader.target.element == ElementType::Metric);
        let Some(Loader { sink, target, .. }) = metric else { return Ok(Time(0).into()) };
        let Some(text) = sink.latest(TIME, context).await? else { return Ok(Time(0).into()) };
        Moment::read(&text, DateOrder::Dmy).and_then(Moment::utc).map(Param::Instant).ok_or_else(|| {
            let (table, text) = (&target.table, excerpt(&text));
            Error::new(format!("the latest `{TIME}` in table `{table}` is {text}, which is no time"))
        })
    }
}

struct TopologyReader {
    graph: Arc<dyn GraphAccess>,
    origin: Origin,
}

#[async_trait]
impl Reader for TopologyReader {
    async fn read(&self, _: ReadRequest<'_>, output: Output) -> Result<()> {
        let pages = self.graph.read(&self.origin).map_ok(Into::into);
        let pages = pages.map_err(|problem| std::io::Error::other(format!("cannot read the topology: {problem}")));
        Parser::new(&self.origin.keys(), output)?.parse_stream(Format::Json, pages).await
    }
}
