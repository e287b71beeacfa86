//! A watched folder as a gateway's listener: each row of a file is an event. A file may be larger than the queue, so
//! with each batch goes how far into the micro-batch's files it has come.

use std::collections::BTreeMap;
use std::sync::Arc;

use heddle_connector::{
    ClaimedRows, Condition, Context, Event, Intake, ListenerContext, OpenStream, Secrets, Start, Supervisor,
    damaged_cursor, on_thread,
};
use heddle_model::{Level, MAX_EVENT_BYTES};
use heddle_rows::{Batch, Result, RowSet};
use serde::{Deserialize, Serialize};

use crate::plan::Plan;
use crate::recovery::journal::{Journal, SaveCheckpoint};
use crate::scope::{Record, Scope};
use crate::sources::micro_batch::MicroBatch;
use crate::{Checkpoint, FailedRowRecord};

#[derive(Default, Serialize, Deserialize)]
struct WatchState {
    offsets: Option<serde_json::Value>,
    /// While a micro-batch is under way: how many rows of each of its files are stored.
    stored: Option<BTreeMap<String, u64>>,
}

impl WatchState {
    fn text(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }
}

fn unreadable(FailedRowRecord { shown, .. }: FailedRowRecord) -> Event {
    let values: Vec<String> = shown.values.into_iter().flatten().collect();
    Event::flawed(values.join(",").as_bytes(), "", &shown.error)
}

fn events(batch: &Batch, columns: &Scope) -> Vec<Event> {
    let event = |row| match columns.json(Record { row, made: &[] }) {
        Ok(body) if body.len() > MAX_EVENT_BYTES => Event::too_large(body.as_bytes(), batch.file()),
        Ok(body) => Event::new(body, batch.file()),
        Err(fault) => Event::flawed(b"", batch.file(), &fault.at(row).message),
    };
    batch.rows().map(event).collect()
}

/// Shows warnings as the listener's stall.
struct Warnings(Arc<dyn Intake>);

impl Supervisor for Warnings {
    fn log(&self, level: Level, message: String) {
        if level == Level::Warning {
            self.0.report(Condition::Down(message));
        }
    }
}

pub(crate) async fn watch(
    plan: &Plan,
    open: OpenStream,
    state: Option<String>,
    listening: &ListenerContext,
) -> Result<()> {
    // What a listener of another kind has left means nothing here.
    let saved = state.as_deref().filter(|state| state.starts_with('{')).map(serde_json::from_str);
    let mut state: WatchState = saved.transpose().map_err(|_| damaged_cursor())?.unwrap_or_default();
    let start = state.offsets.take().map_or(Start::Beginning, Start::Saved);
    let watching =
        Context::new(Arc::new(Warnings(listening.intake.clone())), Secrets::of([]), listening.context.stop.clone());
    let mut source = on_thread(move || open(start)).await?;
    listening.intake.report(Condition::Listening(None));
    loop {
        listening.room().await?;
        let claimed = if state.stored.is_some() { source.again(&watching) } else { source.next(&watching) }.await?;
        listening.intake.report(Condition::Listening(None));
        state.offsets = Some(source.offsets()?.details);
        store_files(plan, claimed, &mut state, listening).await?;
        source.advance();
        state = WatchState { offsets: Some(source.offsets()?.details), stored: None };
        listening.store(Vec::new(), state.text()).await?;
    }
}

async fn store_files(
    plan: &Plan,
    claimed: Arc<dyn ClaimedRows>,
    state: &mut WatchState,
    listening: &ListenerContext,
) -> Result<()> {
    // The rows that cannot be read come first, and are stored already if the micro-batch has begun.
    let (intake, has_begun) = (listening.intake.clone(), state.stored.is_some());
    let store: SaveCheckpoint = Arc::new(move |Checkpoint { failed, .. }| {
        let events = Vec::from_iter(failed.into_iter().filter(|_| !has_begun).map(unreadable));
        let intake = intake.clone();
        Box::pin(async move { if events.is_empty() { Ok(()) } else { intake.store(events, None).await } })
    });
    let journal = Journal::new(plan, None, store);
    let rows =
        MicroBatch::of(claimed).collect(plan.spool_folder(), None, &listening.context.keeping(journal.clone())).await?;
    journal.save_unreadable().await?;

    let RowSet { spool, columns, .. } = rows;
    let (spool, columns) = (Arc::new(spool), Scope::of(&columns));
    let (mut position, mut to_skip) = (Default::default(), state.stored.get_or_insert_default().clone());
    loop {
        let (spool, columns) = (spool.clone(), columns.clone());
        let next = on_thread(move || {
            let batch = spool.next(&mut position).transpose()?;
            Ok(batch.map(|batch| (batch.file().to_owned(), events(&batch, &columns), position)))
        });
        let Some((file, mut events, after)) = next.await? else { return Ok(()) };
        position = after;
        if let Some(left) = to_skip.get_mut(&file) {
            *left -= events.drain(..events.len().min(*left as usize)).count() as u64;
        }
        while !events.is_empty() {
            let count = listening.room().await?.min(events.len());
            *state.stored.get_or_insert_default().entry(file.clone()).or_default() += count as u64;
            listening.store(events.drain(..count).collect(), state.text()).await?;
        }
    }
}
