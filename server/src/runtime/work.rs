//! Carries out what the engine starts, each piece in a task of its own.

use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use heddle_engine::{ElementId, Engine, Outcome, Ticket};
use heddle_model::{Config, Params, Pipeline, Threads, Time, WAREHOUSE};
use heddle_pipeline::{Host, Job, Runner};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::host::{Pauses, Place, WorkHost, shortened};
use super::{Board, Command, ERRAND_TIMEOUT, Inbox, RowTuner, TooSlow};
use crate::aborts;
use crate::store::{CursorKey, Store};

/// What all work shares.
#[derive(Clone)]
pub(super) struct Workshop {
    pub inbox: Inbox,
    pub board: watch::Receiver<Board>,
    /// How many batches the store has.
    pub committed: watch::Receiver<u64>,
    pub store: Store,
    pub runner: Runner,
    pub pauses: Pauses,
    /// Stops all work, in order to shut down.
    pub interrupt: CancellationToken,
    /// Stops what is not worth waiting for when the server shuts down: `when` queries and endless work.
    pub draining: CancellationToken,
    /// The gateways that have not stopped yet.
    pub gateways: tokio_util::task::TaskTracker,
}

/// The attempt that the engine has started last at an element, or `None` if its pipeline is gone.
pub(super) fn prepare(workshop: &Workshop, engine: &Engine, id: ElementId) -> Option<(Job, Arc<WorkHost>)> {
    let (config, (run, element)) = (engine.config().clone(), engine.element(id)?);
    let (name, collector) = (element.name.clone(), element.attempts.last()?.collector.clone());
    let instance = run.instance().and_then(|of| engine.instance(of));
    let pipeline = instance.map(|(pipeline, _)| pipeline).or(config.pipelines.get(&name))?.clone();
    let failed_rows_of = run.failed_rows_of();
    let is_borrowed_here =
        |source: &&str| collector.is_none() || !config.is_local(source) && *source != config.resolve(WAREHOUSE);
    let owner = match (&collector, &run.job) {
        (Some(collector), _) if config.is_local(&pipeline.from.source) => format!("collector {collector}"),
        (_, Some(job)) => format!("instance {}", job.instance),
        _ => String::new(),
    } + &backfill(&pipeline, &run.params);
    let job_name = run.job.as_ref().map(|job| job.name.clone()).unwrap_or_default();
    let place = Place {
        id,
        key: CursorKey { job: job_name, owner: owner.clone(), ..CursorKey::of(&name, &pipeline) },
        row_sources: config.row_sources(&pipeline).into_iter().filter(is_borrowed_here).map(str::to_owned).collect(),
        failed_rows_of,
        repeats: run.repeats.filter(|_| run.instance().is_none()).map(|repeats| repeats.run),
        goes_on_from: run.repeats.filter(|_| run.instance().is_some()).map(|repeats| repeats.run),
        // A first attempt may follow one whose start was lost in a crash, but only in a run from before that crash.
        may_have_position: element.attempts.len() > 1 || id.run <= workshop.board.borrow().last_recovered_run,
        tuner: element.auto.then(|| RowTuner::new(element.row_threads, engine.most_row_threads(id))),
    };
    // Endless work has no end to wait for, and a collector's outlasts the server.
    let shutdown = if pipeline.is_endless() && collector.is_none() { &workshop.draining } else { &workshop.interrupt };
    let host = Arc::new(WorkHost::new(Some(place), element.source.clone(), workshop.clone(), shutdown.child_token()));

    // With the time, since a store that is restored from a backup gives out the same run IDs again.
    let identity = |created_at: Time, run| format!("{}-{}-{run}-{name}", workshop.store.id, created_at.0);
    let first = run.repeated(false);
    let key_base = identity(first.first_created_at, first.first_run);
    let job = Job {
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
    };
    Some((job, host))
}

/// Other params may choose other rows, so each set of those that the origin binds has a cursor of its own.
fn backfill(pipeline: &Pipeline, params: &Params) -> String {
    heddle_pipeline::origin_params(pipeline, params).iter().map(|(name, value)| format!(" {name}={value}")).collect()
}

/// Runs an element, once `barrier` batches are committed.
pub(super) fn start(workshop: &Workshop, engine: &Engine, id: ElementId, barrier: u64) -> Option<Arc<WorkHost>> {
    let (job, host) = prepare(workshop, engine, id)?;
    let (mut workshop, own_host) = (workshop.clone(), host.clone());
    tokio::spawn(async move {
        _ = workshop.committed.wait_for(|committed| *committed >= barrier).await;
        let outcome = match own_host.outlasting(|| own_host.with_saved_state(job.clone())).await {
            Ok(job) => {
                let shutdown = if job.pipeline.is_endless() { &workshop.draining } else { &workshop.interrupt };
                let stop = own_host.stop.clone();
                attempt(&workshop.runner, job, own_host, stop, || {
                    shutdown.is_cancelled().then_some("the server stopped")
                })
                .await
            }
            Err(error) => Outcome::Failed(format!("cannot start: {error:#}")),
        };
        workshop.inbox.send(Command::Ended(id, outcome));
    });
    Some(host)
}

/// Runs a job to its end. If it fails, `interruption` says whether that is through no fault of its own.
pub async fn attempt(
    runner: &Runner,
    job: Job,
    host: Arc<dyn Host>,
    stop: CancellationToken,
    interruption: impl FnOnce() -> Option<&'static str>,
) -> Outcome {
    let admitted = match aborts::admit(&job, &*host, &stop).await {
        Ok(admitted) => admitted,
        Err(refusal) => return Outcome::Failed(refusal.to_owned()),
    };
    let is_endless = job.pipeline.is_endless();
    match admitted.run(is_endless, AssertUnwindSafe(runner.run(job, host, stop)).catch_unwind()).await {
        Ok(Ok(())) => Outcome::Succeeded,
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
    workshop: &Workshop,
    config: Arc<Config>,
    ticket: Ticket,
    trigger: &str,
    due: Time,
    stop: CancellationToken,
) {
    let (runner, inbox) = (workshop.runner.clone(), workshop.inbox.clone());
    let when = config.triggers.get(trigger).and_then(|trigger| trigger.when.clone());
    tokio::spawn(async move {
        let answer = match when {
            Some(when) => (within(ERRAND_TIMEOUT, stop.clone(), runner.ask(&config, &when, due, stop)).await)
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
