//! Carries out what the engine starts, each piece in a task of its own.

use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use heddle_engine::{ElementId, Engine, Outcome, Ticket};
use heddle_model::schedule::day_of;
use heddle_model::{
    Config, Kind, Pipeline, Run, SCHEDULED_TIME, Threads, Time, pipeline_name, table_element, table_of,
};
use heddle_runner::{Host, MAX_OUTPUT_LINES, RunSpec, Runner, Work};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::host::{ElementInfo, MAX_LOG_LINES, Pauses, WorkHost, shortened};
use super::{AD_HOC_TIMEOUT, Command, Inbox, LiveState, RowTuner, TooSlow};
use crate::aborts;
use crate::store::{CursorKey, Store};

/// What all work shares.
#[derive(Clone)]
pub(super) struct SharedState {
    pub inbox: Inbox,
    pub live_state: watch::Receiver<LiveState>,
    /// How many batches the store has.
    pub committed: watch::Receiver<u64>,
    pub store: Store,
    pub runner: Runner,
    pub pauses: Pauses,
    /// Stops all work, in order to shut down.
    pub interrupt: CancellationToken,
    /// Stops what is not worth waiting for when the server shuts down: `when` queries and streaming work.
    pub draining: CancellationToken,
    /// The gateways that have not stopped yet.
    pub gateways: tokio_util::task::TaskTracker,
}

/// The attempt that the engine has started last at an element, or `None` if its pipeline is gone.
pub(super) fn prepare(shared: &SharedState, engine: &Engine, id: ElementId) -> Option<(RunSpec, Arc<WorkHost>)> {
    let (config, (run, element)) = (engine.config().clone(), engine.element(id)?);
    let (name, collector) = (element.name.clone(), element.attempts.last()?.collector.clone());
    let instance = run.instance().and_then(|of| engine.instance(of));
    let pipeline = instance.map(|(pipeline, _)| pipeline).or(config.pipeline_of(&name))?.clone();
    let failed_rows_of = run.failed_rows_of();
    let owner = match (&collector, &run.job) {
        (Some(collector), _) if config.is_local(&pipeline.from.source) => format!("collector {collector}"),
        (_, Some(job)) => format!("instance {}", job.instance),
        _ => String::new(),
    } + &own_slot(&pipeline, run, &config);
    let job_name = run.job.as_ref().map(|job| job.name.clone()).unwrap_or_default();
    let info = ElementInfo {
        id,
        key: CursorKey { job: job_name, owner: owner.clone(), ..CursorKey::of(&name, &pipeline, &config) },
        row_sources: match collector {
            Some(_) => config.lent_sources(&pipeline),
            None => config.row_sources(&pipeline).into_iter().map(str::to_owned).collect(),
        },
        failed_rows_of,
        repeats: run.repeats.filter(|_| run.instance().is_none()).map(|repeats| repeats.run),
        goes_on_from: run.repeats.filter(|_| run.instance().is_some()).map(|repeats| repeats.run),
        // A first attempt may follow one whose start was lost in a crash, but only in a run from before that crash.
        may_have_position: element.attempts.len() > 1 || id.run <= shared.live_state.borrow().last_recovered_run,
        most_log_lines: MAX_LOG_LINES + if pipeline.task.is_some() { MAX_OUTPUT_LINES } else { 0 },
        tuner: element.auto.then(|| RowTuner::new(element.row_threads, engine.most_row_threads(id))),
    };
    // Streaming work has no end to wait for, and a collector's outlasts the server.
    let shutdown = if pipeline.is_streaming() && collector.is_none() { &shared.draining } else { &shared.interrupt };
    let host = Arc::new(WorkHost::new(Some(info), element.source.clone(), shared.clone(), shutdown.child_token()));

    // With the time, since a store that is restored from a backup gives out the same run IDs again.
    let pipeline_id = config.id(Kind::Pipelines, pipeline_name(&name));
    let pipeline_id = table_of(&name).map_or(pipeline_id.to_owned(), |table| table_element(pipeline_id, table));
    let work = match (&element.copy, table_of(&name)) {
        (Some(copy), _) => Work::Table(copy.clone()),
        (None, Some(_)) => Work::ForeignKeys(engine.unfinished_tables(id)),
        (None, None) => Work::Whole,
    };
    let identity = |created_at: Time, run| format!("{}-{}-{run}-{pipeline_id}", shared.store.id, created_at.0);
    let first = run.repeated(false);
    let key_base = identity(first.first_created_at, first.first_run);
    let spec = RunSpec {
        run: Some(run.id),
        load_id: match (run.instance(), failed_rows_of) {
            // An instance that has moved finishes the same load, and so does each run of the same failed rows.
            (Some(_), _) => key_base.clone(),
            (None, Some(earlier)) => format!("{key_base}/failed-{earlier}"),
            (None, None) => identity(run.created_at, run.id),
        },
        key_base,
        name,
        pipeline,
        config,
        scheduled_time: run.scheduled_time,
        params: run.params.clone(),
        threads: if element.auto { Threads::MOST_AUTO } else { element.row_threads },
        resume: None,
        cursor: None,
        slot: owner,
        answer: run.cursor_answer,
        destination: None,
        only_failed_rows: failed_rows_of.is_some(),
        collector,
        instances_share_destination: instance.is_some_and(|(_, has_others)| has_others),
        last_measurement_time: None,
        work,
        verifies: run.verifies(),
    };
    Some((spec, host))
}

/// Other params or an earlier time may choose other rows, so each set of those that the origin binds has a cursor of its own.
fn own_slot(pipeline: &Pipeline, run: &Run, config: &Config) -> String {
    let params = heddle_runner::origin_params(pipeline, &run.params);
    let slot = String::from_iter(params.iter().map(|(name, value)| format!(" {name}={value}")));
    match run.backdated && pipeline.from.is_sliced_by_schedule() {
        false => slot,
        true if pipeline.mentions(SCHEDULED_TIME) => format!("{slot} at {}", run.scheduled_time),
        true => format!("{slot} on {}", day_of(run.scheduled_time, config.timezone_of(pipeline))),
    }
}

/// Runs an element, once `barrier` batches are committed.
pub(super) fn start(shared: &SharedState, engine: &Engine, id: ElementId, barrier: u64) -> Option<Arc<WorkHost>> {
    let (spec, host) = prepare(shared, engine, id)?;
    let (mut shared, own_host) = (shared.clone(), host.clone());
    tokio::spawn(async move {
        _ = shared.committed.wait_for(|committed| *committed >= barrier).await;
        let outcome = match own_host.outlasting(|| own_host.with_saved_state(spec.clone())).await {
            Ok(spec) => {
                let shutdown = if spec.pipeline.is_streaming() { &shared.draining } else { &shared.interrupt };
                let stop = own_host.stop.clone();
                attempt(&shared.runner, spec, own_host, stop, || {
                    shutdown.is_cancelled().then_some("the server stopped")
                })
                .await
            }
            Err(error) => Outcome::Failed(format!("cannot start: {error:#}")),
        };
        shared.inbox.send(Command::Ended(id, outcome));
    });
    Some(host)
}

/// Runs a job to its end. If it fails, `interruption` says whether that is through no fault of its own.
pub async fn attempt(
    runner: &Runner,
    spec: RunSpec,
    host: Arc<dyn Host>,
    stop: CancellationToken,
    interruption: impl FnOnce() -> Option<&'static str>,
) -> Outcome {
    let admitted = match aborts::admit(&spec, &*host, &stop).await {
        Ok(admitted) => admitted,
        Err(refusal) => return Outcome::Failed(refusal.to_owned()),
    };
    let is_streaming = spec.pipeline.is_streaming();
    // Boxed, or its kilobytes would be copied at each of the many moves of a new task.
    let work = Box::pin(async {
        match spec.lists_tables() {
            true => runner.list_tables(spec, true, Some(host), stop).await.map(Outcome::Listed),
            false => runner.run(spec, host, stop).await.map(|()| Outcome::Succeeded),
        }
    });
    match admitted.run(is_streaming, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(error)) if error.is_final() => Outcome::RowsFailed(shortened(error.to_string())),
        Ok(Err(error)) => match interruption() {
            Some(why) => Outcome::Interrupted(why.to_owned()),
            None => Outcome::Failed(shortened(error.to_string())),
        },
        Err(_) => Outcome::Failed("Heddle met an internal error; its log has the details".to_owned()),
    }
}

/// Runs a trigger's `when` query.
pub(super) fn ask(
    shared: &SharedState,
    config: Arc<Config>,
    ticket: Ticket,
    trigger: &str,
    due: Time,
    stop: CancellationToken,
) {
    let (runner, inbox) = (shared.runner.clone(), shared.inbox.clone());
    let (when, trigger) = (config.triggers.get(trigger).and_then(|trigger| trigger.when.clone()), trigger.to_owned());
    tokio::spawn(async move {
        let answer = match when {
            Some(when) => (within(AD_HOC_TIMEOUT, stop.clone(), runner.ask(&config, &trigger, &when, due, stop)).await)
                .map_or(Err(TooSlow.to_string()), |answer| answer.map_err(|error| shortened(error.to_string()))),
            None => Ok(true),
        };
        inbox.send(Command::Answered(ticket, answer));
    });
}

/// The work's result, or `None` if it had to be stopped. Either way it has really ended.
pub async fn within<T>(limit: Duration, stop: CancellationToken, work: impl Future<Output = T>) -> Option<T> {
    tokio::pin!(work);
    if let Ok(result) = tokio::time::timeout(limit, &mut work).await {
        return Some(result);
    }
    stop.cancel();
    work.await;
    None
}
