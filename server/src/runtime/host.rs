//! What running work sees of the server.

use std::collections::HashMap;
use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use heddle_engine::{ElementId, Engine, RowCounts};
use heddle_model::{Decision, Level, RequestOutcome, RunId, Span, Time};
use heddle_runner::{Checkpoint, FailedRowRecord, Host, Progress, Stalls, ThreadPermit};
use tokio_util::sync::CancellationToken;

use super::work::SharedState;
use super::{Command, Permit, RowTuner};
use crate::store::CursorKey;
use crate::{lock, now};

/// Of one attempt, within each [`LOG_PERIOD`].
pub(super) const MAX_LOG_LINES: u32 = 200;
const LOG_PERIOD: Duration = Duration::from_secs(3_600);
const STORE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_MESSAGE_BYTES: usize = 4_000;

/// Until when each source has asked for quiet. The engine knows too, but only a moment later.
pub(super) type Pauses = Arc<Mutex<HashMap<String, Time>>>;

pub(super) fn pauses_of(engine: &Engine) -> HashMap<String, Time> {
    engine.pauses().map(|(source, until)| (source.to_owned(), until)).collect()
}

/// Which element the work is.
pub(super) struct ElementInfo {
    pub id: ElementId,
    pub key: CursorKey,
    /// Those whose threads the server grants.
    pub row_sources: Vec<String>,
    pub failed_rows_of: Option<RunId>,
    /// The run that a user has asked to repeat.
    pub repeats: Option<RunId>,
    /// The run of a job's instance before it moved.
    pub goes_on_from: Option<RunId>,
    pub may_have_position: bool,
    pub most_log_lines: u32,
    /// Set if its row threads are `auto`.
    pub tuner: Option<RowTuner>,
}

pub(super) struct WorkHost {
    /// `None` for ad hoc work, which has one thread and keeps nothing.
    pub info: Option<ElementInfo>,
    origin: String,
    /// The engine counted the first request to the origin when it started the work.
    prepaid: AtomicBool,
    progress: Mutex<Option<Progress>>,
    stalls: Stalls,
    /// How many there have been, and since when.
    log_lines: Mutex<(u32, Instant)>,
    pub shared: SharedState,
    pub is_aborted: AtomicBool,
    pub stop: CancellationToken,
}

pub fn row_counts(progress: Progress) -> RowCounts {
    RowCounts {
        read: progress.rows_read,
        written: progress.rows_written,
        failed: progress.rows_failed,
        filtered: progress.rows_filtered,
        done: progress.rows_done,
        expected: progress.rows_expected,
        busy_threads: progress.busy_threads,
    }
}

impl WorkHost {
    pub fn new(info: Option<ElementInfo>, origin: String, shared: SharedState, stop: CancellationToken) -> Self {
        let log_lines = Mutex::new((0, Instant::now()));
        Self {
            info,
            origin,
            prepaid: true.into(),
            progress: Mutex::default(),
            stalls: Stalls::default(),
            log_lines,
            shared,
            is_aborted: false.into(),
            stop,
        }
    }

    /// Tells the engine the latest counts, unless it has them.
    pub fn report_progress(&self, id: ElementId, engine: &mut Engine) {
        if let Some(progress) = lock(&self.progress).take() {
            engine.progressed(id, row_counts(progress));
        }
        engine.stalled(id, self.stalls.oldest().map(shortened));
        self.tune(|tuner| tuner.surroundings(engine.most_row_threads(id), engine.is_saturated()));
    }

    pub fn tuner(&self) -> Option<&RowTuner> {
        self.info.as_ref()?.tuner.as_ref()
    }

    /// Gives its tuner some news, and the engine the decision that follows.
    pub fn tune(&self, news: impl FnOnce(&RowTuner) -> Option<Decision>) {
        if let Some((info, decision)) = self.info.as_ref().zip(self.tuner().and_then(news)) {
            self.shared.inbox.send(Command::Tuned(info.id, decision));
        }
    }

    /// Tries something that may be repeated until the store is back, as after its restart.
    pub async fn outlasting<T, F: Future<Output = anyhow::Result<T>>>(
        &self,
        work: impl Fn() -> F,
    ) -> anyhow::Result<T> {
        let began = Instant::now();
        loop {
            match work().await {
                Err(error)
                    if error.is::<sqlx::Error>() && began.elapsed() < STORE_TIMEOUT && !self.stop.is_cancelled() =>
                {
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
                done => return done,
            }
        }
    }

    /// Waits for one thread of each source, or else of those that a row needs.
    pub async fn acquire(&self, sources: Option<Vec<String>>) -> Permit {
        let Some(info) = &self.info else { return pending().await };
        let sources = sources.unwrap_or_else(|| info.row_sources.clone());
        match self.shared.inbox.ask(|granted| Command::RowThread { element: info.id, sources, granted }).await {
            Ok(permit) => permit,
            Err(_) => pending().await,
        }
    }

    /// Whether the engine has a say in each request to a source.
    fn is_governed(&self, source: &str) -> bool {
        let live_state = self.shared.live_state.borrow();
        live_state
            .catalog
            .config
            .sources
            .get(source)
            .is_some_and(|source| source.has_rate_limit() || source.has_variable_limits())
    }

    fn is_paused(&self, source: &str) -> bool {
        lock(&self.shared.pauses).get(source).is_some_and(|until| *until > now())
    }
}

impl Host for WorkHost {
    fn request<'a>(&'a self, source: &'a str) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            // After a long stall this may run before the server has noticed that another has taken over.
            if self.shared.store.lease.as_ref().is_some_and(|lease| !lease.is_held()) {
                return pending().await;
            }
            let is_prepaid = source == self.origin && self.prepaid.swap(false, Ordering::Relaxed);
            let mut must_ask = !is_prepaid && self.is_governed(source);
            // A pause may begin between the engine's answer and this task's next turn.
            while std::mem::take(&mut must_ask) || self.is_paused(source) {
                let element = self.info.as_ref().map(|info| info.id);
                let request = |granted| Command::Request { source: source.to_owned(), element, granted };
                if self.shared.inbox.ask(request).await.is_err() {
                    return pending().await;
                }
            }
        })
    }

    fn pause(&self, source: &str, length: Duration) {
        // One more, since `now` is rounded down.
        let until = now() + Span(length.as_millis() as u64 + 1);
        // Under the lock, so that whoever sees the pause asks an engine that knows of it.
        let mut pauses = lock(&self.shared.pauses);
        pauses.entry(source.to_owned()).and_modify(|known| *known = until.max(*known)).or_insert(until);
        self.shared.inbox.send(Command::Pause { source: source.to_owned(), until });
    }

    fn acquire_thread(&self) -> BoxFuture<'_, Box<dyn ThreadPermit>> {
        Box::pin(async { Box::new(self.acquire(None).await) as Box<dyn ThreadPermit> })
    }

    fn save(&self, checkpoint: Checkpoint) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            let Some(info) = &self.info else { return Ok(()) };
            let save = || self.shared.store.save(info.id.run, &info.key, checkpoint.clone(), now());
            self.outlasting(save).await.map_err(|error| format!("{error:#}"))
        })
    }

    fn failed_rows(&self, after: u64) -> BoxFuture<'_, Result<Vec<FailedRowRecord>, String>> {
        Box::pin(async move {
            let Some(ElementInfo { key, failed_rows_of: Some(run), .. }) = &self.info else { return Ok(Vec::new()) };
            self.shared.store.kept_rows(*run, &key.pipeline, after).await.map_err(|error| format!("{error:#}"))
        })
    }

    fn forward(&self, _: std::fs::File) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async { Err("the server writes to the warehouse itself".to_owned()) })
    }

    fn progress(&self, progress: Progress) {
        *lock(&self.progress) = Some(progress);
    }

    fn stalls(&self) -> Option<&Stalls> {
        Some(&self.stalls)
    }

    fn blame(&self, field: String) {
        self.info.iter().for_each(|info| self.shared.inbox.send(Command::Blamed(info.id, shortened(field.clone()))));
    }

    fn is_aborted(&self) -> bool {
        self.is_aborted.load(Ordering::Relaxed)
    }

    fn row_limit(&self) -> usize {
        self.tuner().map_or(usize::MAX, RowTuner::limit)
    }

    fn row_finished(&self, took: Duration, was_pressed: bool) {
        self.tune(|tuner| tuner.finished(took, was_pressed));
    }

    fn request_failed(&self, outcome: RequestOutcome) {
        self.tune(|tuner| tuner.request_failed(outcome));
    }

    fn log(&self, level: Level, message: String) {
        let (count, since) = &mut *lock(&self.log_lines);
        if since.elapsed() > LOG_PERIOD {
            (*count, *since) = (0, Instant::now());
        }
        if let Some(info) = self.info.as_ref().filter(|info| *count < info.most_log_lines) {
            *count += 1;
            self.shared.inbox.send(Command::Logged(info.id, level, shortened(message)));
        }
    }
}

impl ThreadPermit for Permit {
    fn is_preempted(&self) -> bool {
        self.preempted.is_cancelled()
    }

    fn report(&self, outcome: RequestOutcome) {
        self.inbox.send(Command::Reported(self.ticket, outcome));
    }

    fn timed_out(&self, timeout: Duration) {
        self.inbox.send(Command::TimedOut(self.ticket, Span::from_seconds(timeout.as_secs_f64())));
    }
}

/// A source can put any amount of text into an error.
pub fn shortened(mut message: String) -> String {
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message.push('…');
    }
    message
}
