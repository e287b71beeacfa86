//! What an attempt has to make durable: its position, its failed rows and its cursor. They are saved together.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use futures_util::future::BoxFuture;
use heddle_connector::{Context, FailedRows, on_thread};
use heddle_model::OnError;
use heddle_rows::{Error, Fault, Result, Row, lock, unnamed_file};
use tokio::runtime::Handle;

use super::failed_rows::Layout;
use super::position::{Position, Resume, Totals};
use crate::plan::Plan;
use crate::{Checkpoint, Cursor, FailedRowRecord, Host};

/// Once the unsaved failed rows reach this size, whatever produces them waits for a save.
const MAX_UNSAVED_BYTES: usize = 4 << 20;

/// Makes a checkpoint durable.
pub(crate) type SaveCheckpoint = Arc<dyn Fn(Checkpoint) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

pub(crate) fn store_of(host: &Arc<dyn Host>) -> SaveCheckpoint {
    let host = host.clone();
    Arc::new(move |checkpoint| {
        let host = host.clone();
        Box::pin(async move { host.save(checkpoint).await })
    })
}

pub(crate) struct Journal {
    store: SaveCheckpoint,
    pub halts: bool,
    element: String,
    /// An origin with a cursor would give a row that cannot be read on every run.
    keeps_unreadable: bool,
    /// A load that fails for a while is tried again within this attempt.
    repeats_loads: bool,
    folder: PathBuf,
    runtime: Handle,
    layout: OnceLock<Layout>,
    state: Mutex<JournalState>,
    /// Held during a save, so that saves arrive in order. After one has failed, a later one would pass over its rows.
    saving: tokio::sync::Mutex<Result<()>>,
    /// The rows that could not be read, as lines of JSON. They wait until it is known where this attempt starts.
    aside: Mutex<Option<BufWriter<File>>>,
}

#[derive(Default)]
struct JournalState {
    resume: Resume,
    unsaved: Checkpoint,
    unsaved_bytes: usize,
    is_dirty: bool,
    /// Whether the host has, or is about to get, a position of this element.
    has_history: bool,
    /// Its position is that of rows which this attempt has sent while the origin was still being read.
    began_early: bool,
    kept: u64,
    /// The numbers of the rows that a micro-batch's load has rejected, as it does again when it is tried again.
    rejected: HashSet<u64>,
    first_error: Option<String>,
    first_fault: Option<Error>,
}

pub(crate) fn bytes_of(row: &FailedRowRecord) -> usize {
    let shown = size_of_val(&row.shown.columns[..]) + size_of_val(&row.shown.values[..]);
    size_of::<FailedRowRecord>() + 2 * row.payload.len() + row.shown.error.len() + shown
}

impl Journal {
    pub fn new(plan: &Plan, resume: Option<&str>, store: SaveCheckpoint) -> Arc<Self> {
        let (spec, has_history) = (&plan.spec, resume.is_some());
        Arc::new(Self {
            store,
            halts: spec.pipeline.on_error() == OnError::Halt,
            element: spec.name.clone(),
            keeps_unreadable: spec.pipeline.from.cursor().is_none(),
            repeats_loads: spec.pipeline.is_streaming(),
            folder: plan.spool_folder(),
            runtime: Handle::current(),
            layout: OnceLock::new(),
            state: Mutex::new(JournalState { resume: Resume::parse(resume), has_history, ..JournalState::default() }),
            saving: tokio::sync::Mutex::new(Ok(())),
            aside: Mutex::default(),
        })
    }

    pub fn position(&self) -> Position {
        lock(&self.state).resume.position
    }

    pub fn began_early(&self) -> bool {
        lock(&self.state).began_early
    }

    /// Goes on from where the journal of the rows so far, which has been saved, has come to.
    pub fn take_over(&self, early: &Self) {
        let (state, early) = (&mut *lock(&self.state), lock(&early.state));
        (state.resume, state.has_history, state.began_early) = (early.resume.clone(), early.has_history, true);
        state.first_error = state.first_error.take().or(early.first_error.clone());
        state.first_fault = state.first_fault.take().or(early.first_fault.clone());
    }

    pub fn first_error(&self) -> Option<String> {
        lock(&self.state).first_error.clone()
    }

    pub fn first_fault(&self) -> Option<Error> {
        lock(&self.state).first_fault.clone()
    }

    /// Starts this attempt's rows after a position, and keeps those of them that could not be read. Returns how many
    /// rows could not be read in all. It blocks.
    pub fn start_at(self: &Arc<Self>, position: Position) -> Result<u64> {
        {
            let mut state = lock(&self.state);
            state.resume.position = position;
            state.unsaved.forget_failed_above = state.has_history.then_some(position.reached.number);
            state.is_dirty |= state.has_history;
        }
        let Some(aside) = lock(&self.aside).take() else { return Ok(0) };
        let mut file = aside.into_inner().map_err(|error| error.into_error())?;
        file.rewind()?;
        let mut count = 0;
        for line in BufReader::new(file).lines() {
            let (shown, payload) = serde_json::from_str(&line?).map_err(std::io::Error::from)?;
            let row = FailedRowRecord { shown, payload };
            count += 1;
            if row.shown.number > position.reached.number || self.began_early() {
                self.keep(vec![row]);
                self.save_if_full()?;
            }
        }
        Ok(count)
    }

    /// Saves the unreadable rows of work that has no position to resume from.
    pub async fn save_unreadable(self: &Arc<Self>) -> Result<()> {
        let journal = self.clone();
        on_thread(move || journal.start_at(Position::default())).await?;
        self.save().await
    }

    pub fn has_rows_aside(&self) -> bool {
        lock(&self.aside).is_some()
    }

    pub fn put_aside(&self, row: &FailedRowRecord) -> Result<()> {
        let mut aside = lock(&self.aside);
        let file = match aside.take() {
            Some(file) => aside.insert(file),
            None => aside.insert(BufWriter::new(unnamed_file(&self.folder)?)),
        };
        serde_json::to_writer(&mut *file, &(&row.shown, &row.payload)).map_err(std::io::Error::from)?;
        Ok(file.write_all(b"\n")?)
    }

    pub fn failed_row(&self, row: Row<'_>, fault: &Fault, context: &Context) -> FailedRowRecord {
        lock(&self.state).first_fault.get_or_insert_with(|| fault.error.clone());
        let layout = self.layout.get_or_init(|| Layout::of(context.origin().get().map_or(&[], Vec::as_slice)));
        layout.keep(&self.element, row, fault, &context.scrub(&fault.at(row).message))
    }

    pub fn keep(&self, failed: Vec<FailedRowRecord>) {
        self.record(None, failed, None);
    }

    pub fn set_cursor(&self, cursor: Cursor) {
        self.record(None, Vec::new(), Some(cursor));
    }

    /// Notes what belongs in one checkpoint.
    pub fn record(&self, position: Option<Position>, failed: Vec<FailedRowRecord>, cursor: Option<Cursor>) {
        let mut state = lock(&self.state);
        state.is_dirty |=
            position.is_some_and(|new| new != state.resume.position) || !failed.is_empty() || cursor.is_some();
        state.has_history |= state.is_dirty;
        state.resume.position = position.unwrap_or(state.resume.position);
        state.unsaved.cursor = cursor.or(state.unsaved.cursor.take());
        for row in failed {
            state.first_error.get_or_insert_with(|| row.shown.error.clone());
            state.unsaved_bytes += bytes_of(&row);
            state.kept += 1;
            state.unsaved.failed.push(row);
        }
    }

    /// `load_id` is for a load that a later attempt must ask about before it reads other rows. Any other needs no
    /// checkpoint, unless there is something else to remember.
    pub fn begin_load(&self, totals: Totals, load_id: Option<String>) {
        let mut state = lock(&self.state);
        state.has_history |= load_id.is_some();
        state.is_dirty |= state.has_history;
        (state.resume.position.loading, state.resume.load_id) = (Some(totals), load_id);
    }

    /// Notes whether the load that has begun may have been committed with no receipt to show for it.
    pub fn note_no_receipt(&self, has_no_receipt: bool) {
        let mut state = lock(&self.state);
        (state.resume.has_no_receipt, state.is_dirty) = (has_no_receipt, true);
    }

    pub fn resume(&self) -> Resume {
        lock(&self.state).resume.clone()
    }

    /// Forgets what was delivered, so that all rows are sent under new keys.
    pub fn start_anew(&self) {
        let mut state = lock(&self.state);
        state.resume = Resume { salt: jiff::Timestamp::now().as_nanosecond().to_string(), ..Resume::default() };
        state.is_dirty = true;
    }

    /// It goes into the next checkpoint.
    pub fn note_sent(&self, sent: String) {
        let mut state = lock(&self.state);
        state.is_dirty |= state.resume.sent != sent;
        state.has_history |= state.is_dirty;
        state.resume.sent = sent;
    }

    pub fn is_full(&self) -> bool {
        lock(&self.state).unsaved_bytes >= MAX_UNSAVED_BYTES
    }

    /// It ignores a stop, since the work that was done before one must still be saved.
    pub async fn save(&self) -> Result<()> {
        let mut last = self.saving.lock().await;
        last.clone()?;
        let checkpoint = {
            let state = &mut *lock(&self.state);
            if !std::mem::take(&mut state.is_dirty) {
                return Ok(());
            }
            if let Some(loading) = &mut state.resume.position.loading {
                loading.failed = loading.failed.max(state.resume.position.base.failed + state.kept);
            }
            state.unsaved_bytes = 0;
            Checkpoint { position: state.resume.json(), ..std::mem::take(&mut state.unsaved) }
        };
        let saved = (self.store)(checkpoint).await;
        *last = saved.map_err(|problem| Error::new(format!("cannot save a checkpoint: {problem}")));
        last.clone()
    }

    fn save_if_full(self: &Arc<Self>) -> Result<()> {
        if self.is_full() { self.clone().save_blocking() } else { Ok(()) }
    }
}

impl FailedRows for Journal {
    fn reject(self: Arc<Self>, row: Row<'_>, fault: &Fault, context: &Context) -> Result<()> {
        if self.repeats_loads && !lock(&self.state).rejected.insert(row.number()) {
            return Ok(());
        }
        self.keep(vec![self.failed_row(row, fault, context)]);
        context.count(|progress| progress.rows_failed += 1);
        if self.halts { Err(fault.at(row)) } else { self.save_if_full() }
    }

    fn note_unreadable(&self, row: Row<'_>, names: &[&str], fault: &Fault, context: &Context) -> Result<bool> {
        if self.keeps_unreadable {
            self.put_aside(&Layout::keep_unreadable(&self.element, row, names, fault, context))?;
        }
        Ok(self.keeps_unreadable && !self.halts)
    }

    fn forget_unreadable(&self) {
        *lock(&self.aside) = None;
    }

    /// A load that began before the last row was read did not know them then.
    fn note_counts(&self, progress: heddle_connector::Progress) {
        let state = &mut *lock(&self.state);
        let Some(loading) = state.resume.position.loading.as_mut().filter(|_| state.resume.load_id.is_some()) else {
            return;
        };
        state.is_dirty |= (loading.rows, loading.filtered) != (progress.rows_read, progress.rows_filtered);
        (loading.rows, loading.filtered) = (progress.rows_read, progress.rows_filtered);
    }

    fn save(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(Self::save(self))
    }

    fn save_blocking(self: Arc<Self>) -> Result<()> {
        if !lock(&self.state).is_dirty {
            return Ok(());
        }
        let (journal, (reply, saved)) = (self.clone(), std::sync::mpsc::channel());
        self.runtime.spawn(async move { reply.send(journal.save().await) });
        saved.recv().unwrap_or_else(|_| Err(Error::stopped()))
    }
}
