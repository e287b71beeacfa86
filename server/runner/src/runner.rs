//! The crate's entry points.

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_connector::{
    Connection, Connectors, Context, Event, Intake, ListenerContext, RowSource, Secrets, SinkState, TIME,
};
use heddle_model::{
    Config, ElementType, Origin, Pipeline, Preview, SourceTable, TOPOLOGY, TablesPlan, Time, WAREHOUSE,
};
use heddle_rows::{Error, Result, Stage, excerpt};
use tokio_util::sync::CancellationToken;

use crate::field::field_of;
use crate::field::{of_destination, of_origin};
use crate::flow::Flow;
use crate::forwarded::load_forwarded;
use crate::host::Host;
use crate::partitions::partitions;
use crate::plan::{Plan, Resources};
use crate::preview::{PreviewFailure, preview};
use crate::recovery::destination::ask;
use crate::recovery::journal::store_of;
use crate::recovery::position::Resume;
use crate::reporter::{Reporter, secrets_of};
use crate::sinks::Writer;
use crate::sources::listener::Listening;
use crate::sources::micro_batch::{Events, MicroBatch};
use crate::sources::origin::{first_rows, open_origin};
use crate::sources::stream::{Stream, stream_cursor};
use crate::sources::{Input, Portion};
use crate::spec::RunSpec;
use crate::topology::GraphAccess;
use crate::watch::watch;
use crate::{Work, replica};

/// Clones share their connections.
///
/// A method that takes `stop` returns only when its work has really ended, so await it instead of dropping it. No error
/// that it returns holds a secret.
#[derive(Clone)]
pub struct Runner(Resources);

/// What to listen to.
#[derive(Clone)]
pub struct Subscription {
    pub from: Origin,
    pub config: Arc<Config>,
    /// By this a broker knows it again, unless the origin has a `consumer`.
    pub name: String,
    /// What it stored last.
    pub state: Option<String>,
}

impl Runner {
    pub fn new(connectors: Connectors) -> Self {
        Self(Resources { connectors, seen_columns: Arc::default(), topology: None })
    }

    /// A runner without one is a collector's.
    pub fn with_topology(self, topology: Arc<dyn GraphAccess>) -> Self {
        Self(Resources { topology: Some(topology), ..self.0 })
    }

    pub fn connectors(&self) -> &Connectors {
        &self.0.connectors
    }

    /// On an error a table or file is as it was, unless the error [is final](Error::is_final). A stop that comes too
    /// late to prevent the commit returns `Ok`.
    ///
    /// A streaming pipeline comes with no thread, borrows its first one too, and never returns `Ok`: once `stop` has
    /// fired and its place is saved, the error [says so](Error::is_stopped).
    pub async fn run(&self, spec: RunSpec, host: Arc<dyn Host>, stop: CancellationToken) -> Result<(), Error> {
        let (reporter, context) = Reporter::new(&spec, host.clone(), stop);
        let (written, config) = (spec.pipeline.clone(), spec.config.clone());
        let blamed = |error: Error| {
            field_of(&error, &written, &config).into_iter().for_each(|field| host.blame(field));
            context.scrubbed(error)
        };
        if spec.work != Work::Whole || spec.verifies {
            return Box::pin(replica::run(&self.0, spec, &host, &context)).await.map_err(blamed);
        }
        let plan = Arc::new(Plan::for_run(&self.0, spec, &host).map_err(blamed)?);
        let spec = &plan.spec;
        if let Some(task) = &spec.pipeline.task {
            let done = Box::pin(crate::task::run(&plan, task, &host, &context)).await;
            return done.map_err(|error| blamed(Error { stage: Some(Stage::Task), ..error }));
        }
        let run = async {
            let source = (!spec.only_failed_rows).then(|| open_origin(&plan)).transpose().map_err(of_origin)?;
            let flow = Flow::new(plan.clone(), None, host.clone()).map_err(of_destination)?;
            let whole = async |rows| flow.run(&mut Some(Portion::whole(spec, rows, &host)), &context).await;
            let open = match source {
                None => return whole(Input::FailedRows).await,
                Some(RowSource::Finite(reader)) => return whole(Input::Origin(reader)).await,
                Some(RowSource::Stream(open)) => open,
                Some(RowSource::Events(listener)) => Listening::opener(plan.clone(), listener, context.clone()),
            };
            let cursor = stream_cursor(spec, &flow.writer, &context).await;
            let mut stream = Stream::open(spec, cursor, open, (store_of(&host), reporter), &context).await?;
            let ended = flow.run(&mut stream, &context).await;
            stream.close().await;
            ended
        };
        match Box::pin(run).await.map(|outcome| outcome.failure()) {
            Ok(None) => Box::pin(replica::follow_deletes(&plan, &context)).await.map_err(blamed),
            Ok(Some(error)) | Err(error) => Err(blamed(of_origin(error))),
        }
    }

    /// Looks up a pipeline's `tables`, and decides how each is copied. With `prepares` it also makes their schema.
    pub async fn list_tables(
        &self,
        spec: RunSpec,
        prepares: bool,
        host: Option<Arc<dyn Host>>,
        stop: CancellationToken,
    ) -> Result<TablesPlan, Error> {
        let context = match &host {
            Some(host) => Reporter::new(&spec, host.clone(), stop).1,
            None => Context::unsupervised(secrets_of(&spec), stop),
        };
        let plan = Plan::local(&self.0, spec);
        Box::pin(replica::list(&plan, prepares, &context)).await.map_err(|error| {
            let field = field_of(&error, &plan.spec.pipeline, &plan.spec.config);
            host.into_iter().zip(field).for_each(|(host, field)| host.blame(field));
            context.scrubbed(error)
        })
    }

    /// What a pipeline's table or file has now.
    pub async fn destination_state(&self, spec: RunSpec, stop: CancellationToken) -> Result<SinkState, Error> {
        let context = Context::unsupervised(secrets_of(&spec), stop);
        let ask = async {
            match Writer::new(&Arc::new(Plan::local(&self.0, spec)), None)?.loader() {
                Some(loader) => loader.sink.state(&context).await,
                None => Ok(SinkState::default()),
            }
        };
        ask.await.map_err(|error| context.scrubbed(error))
    }

    /// All that a pipeline could name in its `tables`.
    pub async fn source_tables(
        &self,
        config: Arc<Config>,
        source: &str,
        host: Arc<dyn Host>,
        stop: CancellationToken,
    ) -> Result<Vec<SourceTable>, Error> {
        let spec = RunSpec::new("", Pipeline { from: Origin::of_table(source, ""), ..Pipeline::default() }, config);
        let (_, context) = Reporter::new(&spec, host, stop);
        Box::pin(replica::browse(&Plan::local(&self.0, spec), &context)).await.map_err(|error| context.scrubbed(error))
    }

    /// Gives `work` one source, within its limits.
    pub async fn with_source<T, F: Future<Output = Result<T, Error>>>(
        &self,
        config: Arc<Config>,
        source: &str,
        (host, stop): (Arc<dyn Host>, CancellationToken),
        work: impl FnOnce(Arc<dyn Connection>, Context) -> F,
    ) -> Result<T, Error> {
        let spec = RunSpec::new("", Pipeline { from: Origin::of_table(source, ""), ..Pipeline::default() }, config);
        let (_, context) = Reporter::new(&spec, host, stop);
        let done = async { work(self.connectors().named(&spec.config, source)?, context.clone()).await };
        done.await.map_err(|error| context.scrubbed(error))
    }

    /// Takes events, in the rising order of their numbers, through a pipeline that has no origin. Those that fail go to
    /// [`Host::save`] under their numbers, before a load of the others commits. After an error a table or a file has
    /// none of them. A source that is down is waited for. The caller holds their one thread, so [`Host::acquire_thread`] must answer at once.
    pub async fn handle(
        &self,
        spec: RunSpec,
        events: Vec<(u64, Event)>,
        host: Arc<dyn Host>,
        stop: CancellationToken,
    ) -> Result<(), Error> {
        let (_, context) = Reporter::new(&spec, host.clone(), stop);
        let portion = Portion::whole(
            &spec,
            Input::MicroBatch(MicroBatch::of(Arc::new(Events { events, are_numbered: true }))),
            &host,
        );
        let run = async {
            Flow::new(Arc::new(Plan::local(&self.0, spec).with_file_names()?), None, host)?
                .run(&mut Some(portion), &context)
                .await
        };
        Box::pin(run).await.map(drop).map_err(|error| context.scrubbed(error))
    }

    /// A hash of the values by which each event keeps its order. One that will fail before a request has none.
    pub async fn partitions(&self, spec: RunSpec, events: Vec<(u64, Event)>) -> Result<BTreeMap<u64, u64>, Error> {
        partitions(&self.0, spec, Events { events, are_numbered: true }).await
    }

    /// Listens until `stop` fires, and returns once all that it has stored is acknowledged. It fails only on what will
    /// not mend by itself, such as an address that is taken.
    pub async fn listen(
        &self,
        subscription: Subscription,
        intake: Arc<dyn Intake>,
        stop: CancellationToken,
    ) -> Result<(), Error> {
        let Subscription { from, config, name, state } = subscription;
        let plan = Plan::local(&self.0, RunSpec::of_events("", Pipeline { from, ..Pipeline::default() }, config));
        let listening = ListenerContext { intake, context: Context::unsupervised(secrets_of(&plan.spec), stop) };
        let listen = async {
            match open_origin(&plan)? {
                RowSource::Events(listener) => listener.listen(&name, state, &listening).await,
                RowSource::Stream(open) => Box::pin(watch(&plan, open, state, &listening)).await,
                RowSource::Finite(_) => Err(Error::new("this origin has no events to listen to")),
            }
        };
        listen.await.or_else(|error| if error.is_stopped() { Ok(()) } else { Err(listening.context.scrubbed(error)) })
    }

    /// Loads a forwarded batch that a collector has [forwarded](Host::forward), as `spec` says, and returns how many of its rows
    /// the table refused. Those go to [`Host::save`]. A forwarded batch that comes again adds no row twice.
    pub async fn deliver(
        &self,
        spec: RunSpec,
        batch: std::fs::File,
        host: Arc<dyn Host>,
        stop: CancellationToken,
    ) -> Result<u64, Error> {
        let (_, context) = Reporter::new(&spec, host.clone(), stop);
        Box::pin(load_forwarded(&self.0, spec, batch, host, &context)).await.map_err(|error| context.scrubbed(error))
    }

    /// Adds to the run of a collector what it needs to know of the warehouse, which it cannot ask itself.
    pub async fn with_warehouse_state(&self, mut spec: RunSpec, stop: CancellationToken) -> Result<RunSpec, Error> {
        if spec.pipeline.destination().is_none_or(|to| ![WAREHOUSE, TOPOLOGY].contains(&to.source())) {
            return Ok(spec);
        }
        let (context, mut settled) = (Context::unsupervised(secrets_of(&spec), stop), spec.clone());
        settled.settle_mode();
        let plan = Arc::new(Plan::local(&self.0, settled));
        let add = async {
            let writer = Writer::new(&plan, None)?;
            if let Some(loader) = writer.loader().filter(|_| spec.pipeline.element == ElementType::Metric) {
                spec.last_measurement_time = loader.sink.latest(TIME, &context).await?;
            }
            if spec.pipeline.is_streaming() {
                spec.cursor = stream_cursor(&spec, &writer, &context).await;
                return Ok(spec);
            }
            let mut resume = Resume::parse(spec.resume.as_deref());
            let in_doubt = resume.load_in_doubt(&plan.spec, &spec.load_id);
            let state = ask(&plan, &writer, in_doubt.clone(), &context).await?;
            // A load that the collector then finds in doubt is one that it has begun since, and may still be on its way.
            if in_doubt.is_some_and(|id| !state.committed.contains(&id)) {
                resume.position.loading = None;
                spec.resume = resume.json();
            }
            Ok(RunSpec { destination: Some(state), ..spec })
        };
        Box::pin(add).await.map_err(|error| context.scrubbed(error))
    }

    /// The origin's first rows, or `events` if there are any, and what each step makes of them. It writes nothing.
    pub async fn preview(
        &self,
        spec: RunSpec,
        events: Option<Vec<Event>>,
        rows: usize,
        host: Arc<dyn Host>,
        stop: CancellationToken,
    ) -> Result<Preview, PreviewFailure> {
        let (_, context) = Reporter::new(&spec, host, stop);
        let failure = |error: Error| {
            let error = context.scrubbed(error).at_stage(Stage::Origin);
            PreviewFailure { field: field_of(&error, &spec.pipeline, &spec.config), message: error.message }
        };
        let mut preview = Box::pin(preview(&self.0, spec.clone(), events, rows, &context)).await.map_err(failure)?;
        let requests = preview.requests.iter_mut().flat_map(|requests| &mut requests.rows);
        requests.flatten().flatten().for_each(|text| *text = context.scrub(text));
        Ok(preview)
    }

    /// Whether the first value that a trigger's `when` query returns is a positive number, or true.
    pub async fn ask(
        &self,
        config: &Arc<Config>,
        trigger: &str,
        when: &heddle_model::Condition,
        scheduled_time: Time,
        stop: CancellationToken,
    ) -> Result<bool, Error> {
        let context = Context::unsupervised(Secrets::of_named(config, &[&when.source]), stop);
        let ask = async {
            let from = Origin::of_query(&when.source, &when.query);
            let pipeline = Pipeline { from, trigger: Some(trigger.to_owned()), ..Pipeline::default() };
            let plan = Plan::local(&self.0, RunSpec { scheduled_time, ..RunSpec::new("", pipeline, config.clone()) });
            // Two rows, so that the usual single one is read to its end and its connection can be used again.
            let rows = first_rows(&plan, 2, &context).await?.text_rows(1)?;
            match rows.into_iter().flatten().next().flatten().as_deref() {
                None | Some("false") => Ok(false),
                Some("true") => Ok(true),
                Some(text) => (text.trim().parse().map(|number: f64| number > 0.0))
                    .map_err(|_| Error::new(format!("the query returned {}, which is not a number", excerpt(text)))),
            }
        };
        ask.await.map_err(|error| context.scrubbed(error))
    }
}
