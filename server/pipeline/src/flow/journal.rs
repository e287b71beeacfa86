//! What an attempt has to make durable: its position, its failed rows and its cursor. They are saved together.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use heddle_model::OnError;
use tokio::runtime::Handle;

use super::kept::Layout;
use super::position::{Position, Resume, Totals};
use crate::Job;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::host::{Checkpoint, Cursor, Host, KeptRow};
use crate::rows::{Fault, Row};
use crate::thread::lock;

/// Failed rows wait for a save up to here. Then whatever makes more of them waits too.
const MAX_UNSAVED_BYTES: usize = 4 << 20;

pub(crate) struct Journal {
    pub(super) host: Arc<dyn Host>,
    pub(super) halts: bool,
    element: String,
    /// An origin with a cursor would give a row that cannot be read on every run.
    keeps_unreadable: bool,
    /// A load that fails for a while is tried again within this attempt.
    repeats_loads: bool,
    folder: PathBuf,
    runtime: Handle,
    layout: OnceLock<Layout>,
    state: Mutex<State>,
    /// Held during a save, so that saves arrive in order. After one has failed, a later one would pass over its rows.
    turn: tokio::sync::Mutex<Result<()>>,
    /// The rows that could not be read, as lines of JSON. They wait until it is known where this attempt starts.
    aside: Mutex<Option<BufWriter<File>>>,
}

#[derive(Default)]
struct State {
    resume: Resume,
    unsaved: Checkpoint,
    unsaved_bytes: usize,
    is_dirty: bool,
    /// Whether the host has, or is about to get, a position of this element.
    has_history: bool,
    kept: u64,
    /// The numbers of the rows that a round's load has rejected, as it does again when it is tried again.
    rejected: HashSet<u64>,
    first_error: Option<String>,
}

pub(super) fn bytes(row: &KeptRow) -> usize {
    let shown = size_of_val(&row.shown.columns[..]) + size_of_val(&row.shown.values[..]);
    size_of::<KeptRow>() + 2 * row.payload.len() + row.shown.error.len() + shown
}

impl Journal {
    pub fn new(job: &Job, host: Arc<dyn Host>, folder: PathBuf) -> Self {
        let resume = Resume::parse(job.resume.as_deref());
        Self {
            host,
            halts: job.pipeline.on_error() == OnError::Halt,
            element: job.name.clone(),
            keeps_unreadable: job.pipeline.from.cursor.is_none(),
            repeats_loads: job.pipeline.is_endless(),
            folder,
            runtime: Handle::current(),
            layout: OnceLock::new(),
            state: Mutex::new(State { resume, has_history: job.resume.is_some(), ..State::default() }),
            turn: tokio::sync::Mutex::new(Ok(())),
            aside: Mutex::default(),
        }
    }

    pub(super) fn position(&self) -> Position {
        lock(&self.state).resume.position
    }

    pub(super) fn first_error(&self) -> Option<String> {
        lock(&self.state).first_error.clone()
    }

    /// Starts this attempt's rows after a position, and keeps those of them that could not be read. Returns how many
    /// rows could not be read in all. It blocks.
    pub(super) fn start_at(self: &Arc<Self>, position: Position) -> Result<u64> {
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
            let row = KeptRow { shown, payload };
            count += 1;
            if row.shown.number > position.reached.number {
                self.keep(row);
                self.save_if_full()?;
            }
        }
        Ok(count)
    }

    /// For rows that are read, and go no further here.
    pub async fn save_unreadable(self: &Arc<Self>) -> Result<()> {
        let journal = self.clone();
        crate::thread::on_thread(move || journal.start_at(Position::default())).await?;
        self.save().await
    }

    pub(super) fn has_rows_aside(&self) -> bool {
        lock(&self.aside).is_some()
    }

    pub fn forget_aside(&self) {
        *lock(&self.aside) = None;
    }

    pub(super) fn put_aside(&self, row: &KeptRow) -> Result<()> {
        let mut aside = lock(&self.aside);
        let file = match aside.take() {
            Some(file) => aside.insert(file),
            None => {
                std::fs::create_dir_all(&self.folder)?;
                aside.insert(BufWriter::new(tempfile::tempfile_in(&self.folder)?))
            }
        };
        serde_json::to_writer(&mut *file, &(&row.shown, &row.payload)).map_err(std::io::Error::from)?;
        Ok(file.write_all(b"\n")?)
    }

    /// Returns whether the origin is to go on.
    pub fn note_unreadable(&self, row: Row<'_>, names: &[&str], fault: &Fault, context: &Context) -> Result<bool> {
        if self.keeps_unreadable {
            let file = row.whence().file;
            let error = if file.is_empty() { fault.error.clone() } else { fault.error.clone().within(file) };
            self.put_aside(&Layout::unreadable(names).keep(&self.element, row, fault, &context.scrub(&error.message)))?;
        }
        Ok(self.keeps_unreadable && !self.halts)
    }

    pub(super) fn failed_row(&self, row: Row<'_>, fault: &Fault, context: &Context) -> KeptRow {
        let layout = self.layout.get_or_init(|| Layout::of(context.origin().get().map_or(&[], Vec::as_slice)));
        layout.keep(&self.element, row, fault, &context.scrub(&fault.at(row).message))
    }

    /// Keeps a row, and fails if the pipeline halts on that. It blocks.
    pub fn reject(self: &Arc<Self>, row: Row<'_>, fault: &Fault, context: &Context) -> Result<()> {
        if self.repeats_loads && !lock(&self.state).rejected.insert(row.number()) {
            return Ok(());
        }
        self.keep(self.failed_row(row, fault, context));
        context.count(|progress| progress.rows_failed += 1);
        if self.halts { Err(fault.at(row)) } else { self.save_if_full() }
    }

    pub(super) fn keep(&self, row: KeptRow) {
        self.record(None, vec![row], None);
    }

    /// Notes what belongs in one checkpoint.
    pub(super) fn record(&self, position: Option<Position>, failed: Vec<KeptRow>, cursor: Option<Cursor>) {
        let mut state = lock(&self.state);
        state.is_dirty |=
            position.is_some_and(|new| new != state.resume.position) || !failed.is_empty() || cursor.is_some();
        state.has_history |= state.is_dirty;
        state.resume.position = position.unwrap_or(state.resume.position);
        state.unsaved.cursor = cursor.or(state.unsaved.cursor.take());
        for row in failed {
            state.first_error.get_or_insert_with(|| row.shown.error.clone());
            state.unsaved_bytes += bytes(&row);
            state.kept += 1;
            state.unsaved.failed.push(row);
        }
    }

    /// `load_id` is for a load that a later attempt must ask about before it reads other rows. Any other needs no
    /// checkpoint, unless there is something else to remember.
    pub(super) fn begin_landing(&self, totals: Totals, load_id: Option<String>) {
        let mut state = lock(&self.state);
        state.has_history |= load_id.is_some();
        state.is_dirty |= state.has_history;
        (state.resume.position.landing, state.resume.load_id) = (Some(totals), load_id);
    }

    pub(super) fn resume(&self) -> Resume {
        lock(&self.state).resume.clone()
    }

    /// Forgets what was delivered, so that all rows are sent under new keys.
    pub(super) fn start_anew(&self) {
        let mut state = lock(&self.state);
        state.resume = Resume { salt: jiff::Timestamp::now().as_nanosecond().to_string(), ..Resume::default() };
        state.is_dirty = true;
    }

    /// It goes into the next checkpoint.
    pub(super) fn note_sent(&self, sent: String) {
        let mut state = lock(&self.state);
        state.is_dirty |= state.resume.sent != sent;
        state.has_history |= state.is_dirty;
        state.resume.sent = sent;
    }

    pub(super) fn is_full(&self) -> bool {
        lock(&self.state).unsaved_bytes >= MAX_UNSAVED_BYTES
    }

    /// It is not stopped, since what has been done must be on record also when the work is.
    pub async fn save(&self) -> Result<()> {
        let mut last = self.turn.lock().await;
        last.clone()?;
        let checkpoint = {
            let state = &mut *lock(&self.state);
            if !std::mem::take(&mut state.is_dirty) {
                return Ok(());
            }
            if let Some(landing) = &mut state.resume.position.landing {
                landing.failed = landing.failed.max(state.resume.position.base.failed + state.kept);
            }
            state.unsaved_bytes = 0;
            Checkpoint { position: state.resume.json(), ..std::mem::take(&mut state.unsaved) }
        };
        let saved = self.host.save(checkpoint).await;
        *last = saved.map_err(|problem| Error::new(format!("cannot save a checkpoint: {problem}")));
        last.clone()
    }

    pub fn save_blocking(self: &Arc<Self>) -> Result<()> {
        if !lock(&self.state).is_dirty {
            return Ok(());
        }
        let (journal, (reply, saved)) = (self.clone(), std::sync::mpsc::channel());
        self.runtime.spawn(async move { reply.send(journal.save().await) });
        saved.recv().unwrap_or_else(|_| Err(Error::stopped()))
    }

    fn save_if_full(self: &Arc<Self>) -> Result<()> {
        if self.is_full() { self.save_blocking() } else { Ok(()) }
    }
}
