//! A streaming origin, taken in micro-batches.
//!
//! Before a micro-batch writes anything, the cursor says which rows it has and under which load ID. So after a crash it
//! is done again as it was: a table knows its receipt, and an API gets the same requests. The cursor holds all that
//! this takes, since a job that is stopped and started has nothing else.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use async_trait::async_trait;
use heddle_connector::{
    Content, Context, Offsets, OpenStream, Progress, Start, StreamSource, Supervisor, damaged_cursor, micro_batch_id,
    on_thread,
};
use heddle_rows::{Error, Result, lock};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::micro_batch::MicroBatch;
use super::{Input, Portion, Portions};
use crate::recovery::journal::SaveCheckpoint;
use crate::recovery::position::{Position, Resume, Totals};
use crate::reporter::Reporter;
use crate::sinks::Writer;
use crate::{Checkpoint, Cursor, RunSpec};

#[derive(Default, Serialize, Deserialize)]
struct StreamState {
    /// The number of the last row of the finished micro-batches.
    number: u64,
    offsets: serde_json::Value,
    begun: Option<Begun>,
    /// No micro-batch has written a row, so there need be no table yet.
    #[serde(default)]
    is_unwritten: bool,
}

impl Cursor {
    /// A stream's cursor, set back to the start for a new table. Nothing if it never wrote to the old one.
    fn rewound(&self) -> Option<Self> {
        let details = serde_json::from_str::<StreamState>(self.details.as_deref()?).ok()?;
        if details.is_unwritten || details.number == 0 {
            return None;
        }
        let number = details.begun.map_or(details.number, |begun| begun.last_number);
        let details = serde_json::to_string(&StreamState { number, is_unwritten: true, ..StreamState::default() }).ok();
        Some(Self { column: self.column.clone(), value: String::new(), details })
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Begun {
    load_id: String,
    last_number: u64,
    /// What its attempt has saved.
    position: Option<String>,
}

/// The cursor that a stream goes on from. It starts over if its table is gone and its origin can be read again.
pub(crate) async fn stream_cursor(spec: &RunSpec, writer: &Writer, context: &Context) -> Option<Cursor> {
    let can_be_read_again = spec.pipeline.from.watched_files().is_some();
    if let Some(rewound) = spec.cursor.as_ref().filter(|_| can_be_read_again).and_then(Cursor::rewound)
        && let Some(loader) = writer.loader()
        // A destination that is down is waited for by the first micro-batch.
        && loader.sink.state(context).await.is_ok_and(|state| state.is_table && state.content == Content::Missing)
    {
        return Some(rewound);
    }
    spec.cursor.clone()
}

pub(crate) struct Stream {
    source: Box<dyn StreamSource>,
    context: Context,
    reporter: Arc<Reporter>,
    checkpoints: Checkpoints,
    /// With `count`, it makes each load's ID.
    id: String,
    count: u64,
    /// The micro-batch that a crash or a stop has cut short.
    interrupted: Option<Begun>,
    /// The number of the last row of the current micro-batch.
    last_number: Arc<AtomicU64>,
}

#[derive(Clone)]
struct Checkpoints {
    store: SaveCheckpoint,
    /// Stands in the cursor in the place of a column.
    kind: &'static str,
    /// No row had been written when the stream started.
    was_unwritten: bool,
    /// Of the micro-batches that are over.
    totals: Totals,
}

impl Checkpoints {
    fn at(&self, offsets: Offsets, begun: Option<Begun>) -> Checkpoint {
        let is_unwritten = self.was_unwritten && self.totals.passed() == 0;
        let state = StreamState { number: self.totals.number, offsets: offsets.details, begun, is_unwritten };
        let cursor =
            Cursor { column: self.kind.to_owned(), value: offsets.shown, details: serde_json::to_string(&state).ok() };
        let position = serde_json::to_string(&Position::at(self.totals)).ok();
        Checkpoint { position, cursor: Some(cursor), ..Checkpoint::default() }
    }
}

impl Stream {
    /// `open` gets where to start.
    pub async fn open(
        spec: &RunSpec,
        cursor: Option<Cursor>,
        open: OpenStream,
        (store, reporter): (SaveCheckpoint, Arc<Reporter>),
        context: &Context,
    ) -> Result<Self> {
        let kind = match spec.pipeline.from.streaming_key() {
            _ if spec.pipeline.from.is_listener() => "events",
            Some("every") | None => "system",
            Some(key) => key,
        };
        let (state, start) = saved(cursor, kind, context)?;
        let mut totals = Resume::parse(spec.resume.as_deref()).position.base;
        totals.number = totals.number.max(state.number);
        *lock(&reporter.before) = Some(totals);
        reporter.progress(Progress::default());
        context.check_stop()?;
        // New for each start, so that a cursor which was set back meets no receipts of other rows.
        let id = xxh3_128(format!("{}{:?}{}", spec.load_id, spec.collector, jiff::Timestamp::now()).as_bytes());
        Ok(Self {
            source: on_thread(move || open(start)).await?,
            context: context.clone(),
            reporter,
            checkpoints: Checkpoints { store, kind, was_unwritten: state.is_unwritten || state.number == 0, totals },
            id: format!("{id:x}"),
            count: 0,
            interrupted: state.begun,
            last_number: Arc::default(),
        })
    }

    pub async fn close(mut self) {
        self.source.close().await;
    }

    /// Nothing if only the offsets have changed.
    async fn claim(&mut self) -> Result<Option<Portion>> {
        let is_repeat = self.interrupted.is_some();
        let claimed =
            if is_repeat { self.source.again(&self.context) } else { self.source.next(&self.context) }.await?;
        let fresh = || Begun { load_id: micro_batch_id(&self.id, self.count), last_number: 0, position: None };
        let Begun { load_id, last_number, position } = self.interrupted.take().unwrap_or_else(fresh);
        let (is_empty, rows) =
            (claimed.is_empty(), MicroBatch::new(claimed, self.checkpoints.totals.number, last_number));
        (self.count, self.last_number) = (self.count + 1, rows.last_number.clone());
        if is_empty {
            return Ok(None);
        }
        let (checkpoints, offsets) = (self.checkpoints.clone(), self.source.offsets()?);
        let (id, last_number) = (load_id.clone(), self.last_number.clone());
        let store = Arc::new(move |Checkpoint { position, forget_failed_above, failed, .. }| {
            let begun = Begun { load_id: id.clone(), last_number: last_number.load(SeqCst), position };
            // The rows that earlier micro-batches kept stay.
            let forget_failed_above =
                forget_failed_above.filter(|_| is_repeat).map(|number| number.max(checkpoints.totals.number));
            let checkpoint = checkpoints.at(offsets.clone(), Some(begun));
            (checkpoints.store)(Checkpoint { forget_failed_above, failed, ..checkpoint })
        });
        // With a position, an attempt saves one before it writes.
        let resume = position.or_else(|| Some("{}".to_owned()));
        Ok(Some(Portion { rows: Input::MicroBatch(rows), load_id, resume, store }))
    }
}

#[async_trait]
impl Portions for Stream {
    /// A stream ends only with an error, which is a stop if all is well.
    async fn next(&mut self) -> Result<Option<Portion>> {
        loop {
            match self.claim().await? {
                None => self.acknowledge(Progress::default(), false).await?,
                portion => return Ok(portion),
            }
        }
    }

    async fn acknowledge(&mut self, done: Progress, has_failures: bool) -> Result<()> {
        if has_failures {
            self.context.alert("some rows have failed and were kept");
        }
        let number = self.last_number.load(SeqCst);
        self.checkpoints.totals +=
            Totals { number, rows: done.rows_read, failed: done.rows_failed, filtered: done.rows_filtered, added: 0 };
        *lock(&self.reporter.before) = Some(self.checkpoints.totals);
        self.source.advance();
        let saved = (self.checkpoints.store)(self.checkpoints.at(self.source.offsets()?, None)).await;
        self.reporter.progress(Progress::default());
        saved.map_err(|problem| Error::new(format!("cannot save a checkpoint: {problem}")))
    }
}

fn saved(cursor: Option<Cursor>, kind: &str, context: &Context) -> Result<(StreamState, Start)> {
    let Some(Cursor { column, value, details }) = cursor else { return Ok((StreamState::default(), Start::Beginning)) };
    let Some(details) = details else {
        let start = if value.trim().is_empty() { Start::Beginning } else { Start::Set(value) };
        return Ok((StreamState::default(), start));
    };
    let details = serde_json::from_str::<StreamState>(&details);
    if column != kind {
        context.warn(&format!("the saved cursor is for `{column}` and not for `{kind}`, so all rows are read"));
        let number = details.map_or(0, |details| details.begun.map_or(details.number, |begun| begun.last_number));
        return Ok((StreamState { number, ..StreamState::default() }, Start::Beginning));
    }
    let mut details = details.map_err(|_| damaged_cursor())?;
    let offsets = details.offsets.take();
    let is_rewound = offsets.is_null() && details.is_unwritten && details.begun.is_none();
    Ok((details, if is_rewound { Start::Beginning } else { Start::Saved(offsets) }))
}
