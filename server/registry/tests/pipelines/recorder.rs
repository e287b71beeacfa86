//! A host that grants threads, keeps checkpoints and notes all that it is asked.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use heddle_model::{FailedRow, Level};
use heddle_runner::{Checkpoint, Cursor, FailedRowRecord, Host, Progress, ThreadPermit};
use tokio::sync::watch;

#[derive(Clone, Debug, Default)]
pub struct Saved {
    pub position: Option<String>,
    pub cursor: Option<Cursor>,
    pub failed: BTreeMap<u64, FailedRowRecord>,
}

#[derive(Debug, Default)]
pub struct Permits {
    pub held: AtomicUsize,
    /// While it is set, loans are recalled and none is made.
    pub is_preempting: watch::Sender<bool>,
    /// Loans are made, and are recalled from the start.
    pub comes_preempted: AtomicBool,
}

#[derive(Debug, Default)]
pub struct Recorder {
    pub requests: Mutex<Vec<String>>,
    pub pauses: Mutex<Vec<Duration>>,
    pub progress: Mutex<Progress>,
    pub warnings: Mutex<Vec<String>>,
    pub permits: Arc<Permits>,
    /// What was durable after each save. A new host that starts from one of these is a server after a crash.
    pub history: Mutex<Vec<Saved>>,
    pub refuses_saves: AtomicBool,
    /// It dies after so many halves of saves: an odd count leaves one durable that is never answered.
    pub half_saves_left: Mutex<Option<usize>>,
    pub parcels: Mutex<Vec<Vec<u8>>>,
    /// The rows that an earlier run kept.
    pub to_run_again: Vec<FailedRowRecord>,
}

impl Recorder {
    pub fn after(saved: Saved) -> Arc<Self> {
        Arc::new(Self { history: Mutex::new(vec![saved]), ..Self::default() })
    }

    /// For the pipeline's next run, which has only its cursor.
    pub fn next_run(&self) -> Arc<Self> {
        Self::after(Saved { cursor: self.saved().cursor, ..Saved::default() })
    }

    pub fn for_failed_rows(&self) -> Arc<Self> {
        Arc::new(Self { to_run_again: self.saved().failed.into_values().collect(), ..Self::default() })
    }

    pub fn saved(&self) -> Saved {
        self.history.lock().unwrap().last().cloned().unwrap_or_default()
    }

    pub fn failed(&self) -> Vec<FailedRow> {
        self.saved().failed.into_values().map(|row| row.shown).collect()
    }

    pub fn failed_numbers(&self) -> Vec<u64> {
        self.saved().failed.into_keys().collect()
    }

    /// Read, written, failed and filtered.
    pub fn counts(&self) -> [u64; 4] {
        let progress = self.progress.lock().unwrap();
        [progress.rows_read, progress.rows_written, progress.rows_failed, progress.rows_filtered]
    }

    fn dies(&self) -> bool {
        let left = &mut *self.half_saves_left.lock().unwrap();
        std::mem::replace(left, left.map(|left| left.saturating_sub(1))) == Some(0)
    }

    /// The cursor as users see it.
    pub fn offsets(&self) -> String {
        self.saved().cursor.map(|cursor| cursor.value).unwrap_or_default()
    }

    pub fn has_warned(&self, part: &str) -> bool {
        self.warnings.lock().unwrap().iter().any(|warning| warning.contains(part))
    }
}

struct Held(Arc<Permits>);

impl ThreadPermit for Held {
    fn is_preempted(&self) -> bool {
        *self.0.is_preempting.borrow() || self.0.comes_preempted.load(SeqCst)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.held.fetch_sub(1, SeqCst);
    }
}

impl Host for Recorder {
    fn request<'a>(&'a self, source: &'a str) -> BoxFuture<'a, ()> {
        async move { self.requests.lock().unwrap().push(source.to_owned()) }.boxed()
    }

    fn pause(&self, _: &str, length: Duration) {
        self.pauses.lock().unwrap().push(length);
    }

    fn acquire_thread(&self) -> BoxFuture<'_, Box<dyn ThreadPermit>> {
        Box::pin(async {
            self.permits.is_preempting.subscribe().wait_for(|is_preempting| !is_preempting).await.unwrap();
            self.permits.held.fetch_add(1, SeqCst);
            Box::new(Held(self.permits.clone())) as Box<dyn ThreadPermit>
        })
    }

    fn save(&self, checkpoint: Checkpoint) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            if self.refuses_saves.load(SeqCst) || self.dies() {
                return Err("the disk is full".to_owned());
            }
            let Saved { cursor, mut failed, .. } = self.saved();
            failed.retain(|number, _| checkpoint.forget_failed_above.is_none_or(|last| *number <= last));
            for row in checkpoint.failed {
                assert!(!row.payload.contains('\0'));
                assert_eq!(failed.insert(row.shown.number, row), None, "a row was kept twice");
            }
            let saved = Saved { position: checkpoint.position, cursor: checkpoint.cursor.or(cursor), failed };
            self.history.lock().unwrap().push(saved);
            if self.dies() { Err("it has died".to_owned()) } else { Ok(()) }
        })
    }

    fn forward(&self, mut batch: std::fs::File) -> BoxFuture<'_, Result<(), String>> {
        let mut bytes = Vec::new();
        batch.read_to_end(&mut bytes).unwrap();
        self.parcels.lock().unwrap().push(bytes);
        async { Ok(()) }.boxed()
    }

    fn failed_rows(&self, after: u64) -> BoxFuture<'_, Result<Vec<FailedRowRecord>, String>> {
        let page = self.to_run_again.iter().filter(|row| row.shown.number > after).take(2).cloned().collect();
        async { Ok(page) }.boxed()
    }

    fn progress(&self, progress: Progress) {
        *self.progress.lock().unwrap() = progress;
    }

    fn log(&self, level: Level, message: String) {
        self.warnings.lock().unwrap().extend((level == Level::Warning).then_some(message));
    }
}
