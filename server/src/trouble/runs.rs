//! What the end of an element or of a run does to the results, and to the trouble `run_failed`.

use anyhow::Result;
use heddle_model::schedule::day_of;
use heddle_model::{
    AlertKind, Config, Element, ElementStatus, Kind, LastResult, Pipeline, Run, RunId, RunStatus, SCHEDULED_TIME, Span,
    Status, Time, Trouble, counted,
};

use super::board::{Board, Record, put};
use crate::store::Store;

const RECENT: usize = 10;
const STEADY_STREAM: Span = Span(5_000);

/// An element that has ended, with its place in its run.
pub(super) struct Ended<'a> {
    pub run: &'a Run,
    pub index: usize,
    pub element: Element,
}

impl Ended<'_> {
    pub fn time(&self) -> Time {
        self.element.ended_at().or(self.run.ended_at).unwrap_or(self.run.created_at)
    }

    pub fn is_judged(&self, board: &Board) -> bool {
        board.record(Kind::Pipelines, &self.element.name).is_some_and(|record| record.judged.contains(&self.run.id))
    }
}

pub(super) fn first_run(run: &Run) -> RunId {
    run.repeats.map_or(run.id, |repeats| repeats.first_run)
}

/// Whether two runs of a pipeline may be about different rows, such as those of two days.
pub(super) fn are_apart(pipeline: &Pipeline, one: &Run, other: &Run, config: &Config) -> bool {
    let own = |run: &Run| {
        let given = run.params.iter().filter(|(name, value)| pipeline.params.get(*name) != Some(value));
        Vec::from_iter(given.map(|(name, value)| (name.clone(), value.clone())))
    };
    let day = |run: &Run| day_of(run.scheduled_time, config.timezone_of(pipeline));
    let is_same_day = || !pipeline.mentions(SCHEDULED_TIME) && day(one) == day(other);
    own(one) != own(other) || one.scheduled_time != other.scheduled_time && pipeline.names_schedule() && !is_same_day()
}

fn push<T>(latest: &mut Vec<T>, item: T) {
    latest.push(item);
    latest.drain(..latest.len().saturating_sub(RECENT));
}

impl Record {
    fn add(&mut self, run: &Run, status: Status, ended_at: Time, rows_written: u64, seconds: f64) {
        let (mut recent, succeeded_at) =
            self.last.take().map(|last| (last.recent, last.succeeded_at)).unwrap_or_default();
        push(&mut recent, status);
        let is_success = status == Status::Succeeded;
        if is_success && run.repeats.is_none() {
            push(&mut self.lengths, seconds);
        }
        let succeeded_at = is_success.then_some(ended_at).or(succeeded_at);
        self.last = Some(LastResult { run: run.id, status, ended_at, rows_written, succeeded_at, recent });
        self.first_run = first_run(run);
    }
}

pub(super) async fn judge_element(board: &mut Board, ended: &Ended<'_>, config: &Config, store: &Store) -> Result<()> {
    let (Ended { run, element, .. }, time) = (ended, ended.time());
    let Some(pipeline) = config.pipelines.get(&element.name) else { return Ok(()) };
    let mut record = board.record(Kind::Pipelines, &element.name).cloned().unwrap_or_default();
    let open = board.trouble(AlertKind::RunFailed, Kind::Pipelines, &element.name);
    push(&mut record.judged, run.id);

    let failure = match open.as_ref().and_then(|open| open.run).filter(|_| run.repeats.is_some() || run.backdated) {
        Some(id) => store.run(id).await?,
        None => None,
    };
    let is_of_rows = run.failed_rows_of().is_some();
    let counts = match &failure {
        _ if record.last.as_ref().is_some_and(|last| time < last.ended_at) => false,
        // Failed rows stand for the run that they come from, and for no other.
        Some(failure) if is_of_rows => first_run(failure) == first_run(run) && element.reached_end,
        // An earlier day says nothing of how fresh it is now. A backfill has a trouble of its own.
        Some(failure) if run.backdated && element.status == ElementStatus::Succeeded => {
            !are_apart(pipeline, run, failure, config) && run.backfill.is_none()
        }
        _ if run.backdated => run.backfill.is_none() && element.status == ElementStatus::Failed && open.is_none(),
        Some(failure) => first_run(run) >= first_run(failure) || !are_apart(pipeline, run, failure, config),
        None => !is_of_rows,
    };
    if counts {
        let had_succeeded =
            record.last.as_ref().is_some_and(|last| last.succeeded_at > open.as_ref().map(|open| open.since));
        let seconds = if run.trigger.is_some() { element.seconds() } else { run.seconds };
        record.add(run, element.status.into(), time, element.all_rows_written(), seconds);
        match (element.status, open) {
            // An instance that fails makes its job red instead.
            (ElementStatus::Failed, open) if run.job.is_none() => board.raise(failed(ended, open, had_succeeded)),
            // It ends once its failed rows have been counted, if there are none.
            (ElementStatus::Succeeded, Some(open)) => board.raise(Trouble { only_undelivered: true, ..open }),
            _ => {}
        }
    }
    put(&mut board.results, &Kind::Pipelines.key(&element.name), Some(record));
    Ok(())
}

fn failed(ended: &Ended<'_>, open: Option<Trouble>, has_succeeded_since: bool) -> Trouble {
    let Ended { run, element, .. } = ended;
    let only_undelivered = element.reached_end && element.rows_failed > 0;
    let cause = element.error.clone().unwrap_or_default();
    let new = Trouble {
        run: Some(run.id),
        field: element.field.clone(),
        trigger: run.trigger.clone(),
        alone: run.trigger.is_none(),
        only_undelivered,
        ..Trouble::new(AlertKind::RunFailed, Kind::Pipelines, &element.name, ended.time(), cause)
    };
    let Some(open) = open else { return new };
    // Old rows that are left must not hide a new failure.
    let is_news = has_succeeded_since || open.only_undelivered && !only_undelivered;
    let (since, acknowledged) = if is_news { (new.since, None) } else { (open.since, open.acknowledged) };
    let (trigger, alone) = (new.trigger.clone().or(open.trigger), new.alone || open.alone);
    Trouble { since, acknowledged, trigger, alone, undelivered: open.undelivered, ..new }
}

/// A stream never succeeds. Its failure is over once a later run of it has been going for a while.
pub(super) fn judge_stream(board: &mut Board, run: &Run, config: &Config, now: Time) {
    let stream = run.pipeline.as_ref().filter(|name| config.pipelines.get(*name).is_some_and(Pipeline::is_streaming));
    let is_steady = run.stalled.is_none() && run.started_at.is_some_and(|start| now - start >= STEADY_STREAM);
    let open = stream.and_then(|name| board.trouble(AlertKind::RunFailed, Kind::Pipelines, name));
    if let Some(open) = open.filter(|open| is_steady && run.elements.running > 0 && open.run < Some(run.id)) {
        board.raise(Trouble { only_undelivered: true, ..open });
    }
}

/// A backfill with failed days is its trigger's trouble, until those have succeeded.
pub(super) async fn judge_backfill(board: &mut Board, run: &Run, config: &Config, store: &Store) -> Result<()> {
    let Some(id) = run.backfill else { return Ok(()) };
    let Some(backfill) = store.backfill(id, config).await?.filter(|own| config.triggers.contains_key(&own.trigger))
    else {
        return Ok(());
    };
    let (open, start) =
        (board.trouble(AlertKind::BackfillFailed, Kind::Triggers, &backfill.trigger), format!("Backfill {id} "));
    if run.status != RunStatus::Succeeded && backfill.failed > 0 {
        let why = run.error.as_ref().map(|error| format!(", such as this: {error}")).unwrap_or_default();
        let cause = format!("{start}has {} of {}{why}", counted(backfill.failed, "failed run"), backfill.total);
        let new =
            || Trouble::new(AlertKind::BackfillFailed, Kind::Triggers, &backfill.trigger, crate::now(), String::new());
        board.raise(Trouble { cause, run: Some(run.id), ..open.unwrap_or_else(new) });
    } else if backfill.succeeded == backfill.total {
        open.iter().filter(|open| open.cause.starts_with(&start)).for_each(|open| board.end(open));
    }
    Ok(())
}

/// A trigger's own trouble is a run that has reached Abort After. Its elements have the others.
pub(super) fn judge_trigger(board: &mut Board, run: &Run, config: &Config) {
    let Some((name, trigger)) = run.trigger.as_ref().and_then(|name| config.triggers.get_key_value(name)) else {
        return;
    };
    let mut record = board.record(Kind::Triggers, name).cloned().unwrap_or_default();
    let is_partial = run.repeats.is_some_and(|repeats| repeats.partial) && run.status == RunStatus::Succeeded;
    if is_partial || run.backdated || first_run(run) < record.first_run {
        return;
    }
    let ended_at = run.ended_at.unwrap_or(run.created_at);
    record.add(run, run.status.into(), ended_at, run.rows_written, run.seconds);
    put(&mut board.results, &Kind::Triggers.key(name), Some(record));

    let open = board.trouble(AlertKind::RunFailed, Kind::Triggers, name);
    let limit = trigger.abort_after.filter(|limit| run.seconds >= limit.seconds());
    match (run.status, limit, open) {
        // A user's abort leaves no error.
        (RunStatus::Aborted, Some(limit), open) if run.error.is_some() => {
            let cause = format!("Aborted, since it has lasted the {limit} of `abort_after`");
            let open = open
                .unwrap_or_else(|| Trouble::new(AlertKind::RunFailed, Kind::Triggers, name, ended_at, String::new()));
            board.raise(Trouble { cause, run: Some(run.id), field: Some("abort_after".to_owned()), ..open });
        }
        (RunStatus::Succeeded | RunStatus::Failed, _, Some(open)) => board.end(&open),
        _ => {}
    }
}
