//! Carries out what the engine starts, each piece in a task of its own.

use std::future::Future;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use heddle_engine::{ElementId, Engine, Outcome, Ticket};
use heddle_model::{Config, OnError, Time};
use heddle_pipeline::{Job, Runner};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::host::{Pauses, Place, WorkHost, shortened};
use super::{Board, Command, ERRAND_TIMEOUT, Inbox, TooSlow};
use crate::store::Store;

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
}

/// Runs an element, once `barrier` batches are committed.
pub(super) fn start(workshop: &Workshop, engine: &Engine, id: ElementId, barrier: u64) -> Option<Arc<WorkHost>> {
    let (config, (run, element)) = (engine.config().clone(), engine.element(id)?);
    let (name, mut pipeline) = (element.name.clone(), config.pipelines.get(&element.name)?.clone());
    let failed_rows_of = run.repeats.filter(|repeats| repeats.failed_rows).map(|repeats| repeats.run);
    if failed_rows_of.is_some() {
        // So that each row that fails again is kept again, and none is left behind in the earlier run.
        pipeline.on_error = Some(OnError::Continue);
    }
    let row_sources = config.row_sources(&pipeline).into_iter().map(str::to_owned).collect();
    let place = Place { id, name: name.clone(), row_sources, failed_rows_of };
    let host = Arc::new(WorkHost::new(Some(place), element.source.clone(), workshop.clone()));

    // With the time, since a store that is restored from a backup gives out the same run IDs again.
    let identity = |created_at: Time, run| format!("{}-{}-{run}-{name}", workshop.store.id, created_at.0);
    let first = run.repeated(false);
    let job = Job {
        load_id: identity(run.created_at, run.id),
        key_base: identity(first.first_created_at, first.first_run),
        name,
        pipeline,
        config,
        scheduled_time: run.scheduled_time,
        params: run.params.clone(),
        threads: element.row_threads,
        resume: None,
        cursor: None,
        only_failed_rows: failed_rows_of.is_some(),
    };
    let (mut workshop, is_first_attempt, own_host) = (workshop.clone(), element.attempts.len() == 1, host.clone());
    tokio::spawn(async move {
        _ = workshop.committed.wait_for(|committed| *committed >= barrier).await;
        let attempt = AssertUnwindSafe(attempt(&workshop, id, job, is_first_attempt, own_host)).catch_unwind().await;
        let outcome = match attempt {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(error)) => Outcome::Failed(format!("cannot read the store: {error:#}")),
            Err(_) => Outcome::Failed("Heddle met an internal error; the server's log has the details".to_owned()),
        };
        workshop.inbox.send(Command::Ended(id, outcome));
    });
    Some(host)
}

async fn attempt(
    workshop: &Workshop,
    id: ElementId,
    mut job: Job,
    is_first: bool,
    host: Arc<WorkHost>,
) -> anyhow::Result<Outcome> {
    // A first attempt may follow one whose start was lost in a crash, but only in a run from before that crash.
    if !is_first || id.run <= workshop.board.borrow().last_recovered_run {
        job.resume = workshop.store.position(id.run, &job.name).await?;
    }
    if job.pipeline.from.cursor.is_some() {
        job.cursor = workshop.store.cursor(&job.name).await?.map(|(cursor, _)| cursor);
    }
    let stop = host.stop.clone();
    Ok(match workshop.runner.run(job, host, stop).await {
        Ok(()) => Outcome::Succeeded,
        Err(error) if error.is_final() => Outcome::RowsFailed(shortened(error.to_string())),
        Err(_) if workshop.interrupt.is_cancelled() => Outcome::Interrupted("the server stopped".to_owned()),
        Err(error) => Outcome::Failed(shortened(error.to_string())),
    })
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
pub(super) async fn within<T>(limit: Duration, stop: CancellationToken, work: impl Future<Output = T>) -> Option<T> {
    tokio::pin!(work);
    if let Ok(result) = tokio::time::timeout(limit, &mut work).await {
        return Some(result);
    }
    stop.cancel();
    work.await;
    None
}
