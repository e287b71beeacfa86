//! Failed rows as trouble: they count until they are delivered, read again by a later run, or discarded.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use heddle_engine::ElementId;
use heddle_model::{
    AlertKind, Config, CursorAnswer, Element, ElementType, Kind, Pipeline, Run, RunId, Trouble, WriteMode, counted,
};

use super::board::Board;
use super::runs::{Ended, are_apart, first_run};
use crate::now;
use crate::store::{Store, Undelivered};

/// A stream's failed rows are counted in its run before they are stored, so the store is asked for a while after.
const STORED_WITHIN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct FailedRows {
    /// As they were last counted. `None` if they must be counted again.
    pub known: Option<Vec<Undelivered>>,
    /// For each stream that has failed rows: how many, and since when.
    streams: BTreeMap<RunId, (u64, Instant)>,
}

/// Whether a later run that got through has dealt with the rows that failed in an earlier one.
fn has_read_again(pipeline: &Pipeline, earlier: &Run, later: &Run, config: &Config) -> bool {
    if later.id <= earlier.id || later.failed_rows_of().is_some() || pipeline.is_streaming() {
        return false;
    }
    let is_same_instance = earlier.job.as_ref().map(|job| (&job.name, job.instance))
        == later.job.as_ref().map(|job| (&job.name, job.instance));
    let is_reset = later.cursor_answer.is_some_and(|answer| answer != CursorAnswer::Keep);
    let reads_all = match pipeline.mode() {
        _ if pipeline.from.cursor().is_some() || pipeline.mentions("last_measurement_time") => is_reset,
        // What is written whole cannot take its failed rows later.
        _ if matches!(pipeline.element, ElementType::Calendar | ElementType::Report) => return true,
        _ if config.sends(pipeline) => true,
        WriteMode::Replace => return true,
        // An origin that is appended without a cursor has other rows each time.
        WriteMode::Append => first_run(later) == first_run(earlier),
        _ => true,
    };
    reads_all && is_same_instance && !are_apart(pipeline, earlier, later, config)
}

/// The failed rows that these pipelines have left out of what they wrote, oldest first. It asks the history, and so needs
/// no server to have kept count.
pub async fn owed(is_wanted: impl Fn(&str) -> bool, store: &Store, config: &Config) -> Result<Vec<Owed>> {
    let mut found = Vec::new();
    for (id, element, rows) in store.not_run_again().await? {
        let Some(pipeline) = config.pipelines.get(&element).filter(|_| is_wanted(&element)) else { continue };
        let mut ended = store.later_elements(id - 1, &element).await?;
        ended.retain(|(_, one)| one.reached_end);
        let Some((run, _)) = ended.pop().filter(|(run, _)| run.id == id && run.job.is_none()) else { continue };
        let is_forced_again = |later: &Run, one: &Element| {
            (later.scheduled_time, &later.params) == (run.scheduled_time, &run.params)
                && (later.backdated && later.failed_rows_of().is_none() && one.rows_written > 0)
        };
        if !ended
            .iter()
            .any(|(later, one)| has_read_again(pipeline, &run, later, config) || is_forced_again(later, one))
        {
            found.push(Owed { run, element, rows: rows.unsigned_abs() });
        }
    }
    Ok(found)
}

pub struct Owed {
    pub run: Run,
    pub element: String,
    pub rows: u64,
}

impl fmt::Display for Owed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rows, id) = (counted(self.rows, "failed row"), self.run.id);
        write!(formatter, "`{}` has {rows} in run {id} that no run has delivered", self.element)
    }
}

impl FailedRows {
    /// Whether the store may have rows that have not been counted.
    fn is_waiting(&self) -> bool {
        self.streams.values().any(|(_, since)| since.elapsed() <= STORED_WITHIN)
    }

    /// Takes in the elements that have ended and the runs that are under way, and brings the troubles up to date.
    pub async fn judge(
        &mut self,
        board: &mut Board,
        ended: &[Ended<'_>],
        under_way: &[&Run],
        config: &Config,
        store: &Store,
    ) -> Result<()> {
        let is_stream = |name: &str| config.pipelines.get(name).is_some_and(Pipeline::is_streaming);
        let has_left_rows = |one: &&Ended<'_>| {
            let is_stream = is_stream(&one.element.name) && one.run.failed_rows_of().is_none();
            one.element.rows_failed > 0 && (one.element.reached_end || is_stream)
        };
        let mut new = Vec::from_iter(
            ended.iter().filter(has_left_rows).map(|one| ElementId { run: one.run.id, index: one.index }),
        );
        let failing = |run: &&&Run| {
            run.rows_failed > 0 && run.failed_rows_of().is_none() && run.pipeline.as_deref().is_some_and(is_stream)
        };
        let before = std::mem::take(&mut self.streams);
        for run in under_way.iter().filter(failing) {
            new.extend((!before.contains_key(&run.id)).then_some(ElementId { run: run.id, index: 0 }));
            let same = before.get(&run.id).filter(|(rows, _)| *rows == run.rows_failed);
            self.streams.insert(run.id, same.copied().unwrap_or((run.rows_failed, Instant::now())));
        }

        let names = BTreeSet::from_iter(ended.iter().map(|one| &one.element.name));
        let is_current = new.is_empty()
            && !self.is_waiting()
            && self.known.as_ref().is_some_and(|known| !known.iter().any(|one| names.contains(&one.element)));
        if !is_current {
            store.note_undelivered(&new, &[]).await?;
            self.known = Some(count(ended, config, store).await?);
        }
        show(board, self.known.as_deref().unwrap_or_default(), store).await
    }
}

/// Counts the rows that are still owed, and has the store forget the elements that owe none.
async fn count(ended: &[Ended<'_>], config: &Config, store: &Store) -> Result<Vec<Undelivered>> {
    let mut later = BTreeMap::<&str, Vec<&Run>>::new();
    for one in ended.iter().filter(|one| one.element.reached_end) {
        later.entry(&one.element.name).or_default().push(one.run);
    }
    let is_owed = |one: &Undelivered| {
        let Some(pipeline) = config.pipelines.get(&one.element) else { return false };
        let mut later = later.get(one.element.as_str()).into_iter().flatten();
        (one.rows > 0 || !one.run.status.has_ended())
            && one.run.job.as_ref().is_none_or(|job| config.jobs.contains_key(&job.name))
            && !later.any(|later| has_read_again(pipeline, &one.run, later, config))
    };
    let (owed, settled): (Vec<_>, Vec<_>) = store.undelivered().await?.into_iter().partition(is_owed);
    store.note_undelivered(&[], &Vec::from_iter(settled.iter().map(|one| one.id))).await?;
    Ok(owed)
}

/// Rows that a failed run has left keep its `run_failed` open. Those of a stream are `rows_failed`.
async fn show(board: &mut Board, owed: &[Undelivered], store: &Store) -> Result<()> {
    let mut totals = BTreeMap::<(Kind, &str), (u64, &Undelivered)>::new();
    for one in owed.iter().filter(|one| one.rows > 0) {
        let (rows, latest) = totals.entry(one.owner()).or_insert((0, one));
        (*rows, *latest) = (*rows + one.rows, one);
    }
    for open in
        [AlertKind::RunFailed, AlertKind::RowsFailed].into_iter().flat_map(|event| board.all(event)).collect::<Vec<_>>()
    {
        let has_them = open.event == AlertKind::RowsFailed
            || board.trouble(AlertKind::RowsFailed, open.kind, &open.name).is_none();
        match has_them && totals.contains_key(&(open.kind, open.name.as_str())) {
            false if open.only_undelivered => board.end(&open),
            false => board.raise(Trouble { undelivered: 0, ..open }),
            true => {}
        }
    }
    for ((kind, name), (undelivered, latest)) in totals {
        let open = [AlertKind::RowsFailed, AlertKind::RunFailed]
            .into_iter()
            .find_map(|event| board.trouble(event, kind, name));
        let new = || Trouble {
            only_undelivered: true,
            ..Trouble::new(AlertKind::RowsFailed, kind, name, now(), String::new())
        };
        let mut trouble = Trouble { undelivered, ..open.unwrap_or_else(new) };
        if trouble.only_undelivered && trouble.run != Some(latest.id.run) {
            let first = store.failed_rows(latest.id.run, Some(latest.element.clone()), 0, 1).await?.items.pop();
            trouble.cause = first.map(|row| row.error).unwrap_or_default();
            (trouble.run, trouble.field) = (Some(latest.id.run), None);
        }
        board.raise(trouble);
    }
    Ok(())
}
