//! What running work sees of the server.

use std::future::Future;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use heddle_engine::{ElementId, RowCounts};
use heddle_model::Level;
use heddle_pipeline::{Host, Progress};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Board, Command, Inbox};

const MAX_LOG_LINES_PER_ATTEMPT: u32 = 200;
const MAX_MESSAGE_BYTES: usize = 4_000;

pub(super) struct WorkHost {
    /// `None` for an errand.
    element: Option<ElementId>,
    origin: String,
    /// The engine counted the first request to the origin when it started the work.
    prepaid: AtomicBool,
    progress: Mutex<Option<Progress>>,
    log_lines: AtomicU32,
    inbox: Inbox,
    board: watch::Receiver<Board>,
    pub stop: CancellationToken,
}

impl WorkHost {
    pub fn new(
        element: Option<ElementId>,
        origin: String,
        inbox: Inbox,
        board: watch::Receiver<Board>,
        stop: CancellationToken,
    ) -> Self {
        Self {
            element,
            origin,
            prepaid: true.into(),
            progress: Mutex::default(),
            log_lines: 0.into(),
            inbox,
            board,
            stop,
        }
    }

    /// The latest counts, unless they have been taken already.
    pub fn take_progress(&self) -> Option<RowCounts> {
        let progress = self.progress.lock().ok()?.take()?;
        Some(RowCounts { read: progress.rows_read, written: progress.rows_written, failed: progress.rows_failed })
    }

    fn has_rate_limit(&self, source: &str) -> bool {
        self.board.borrow().catalog.config.sources.get(source).is_some_and(|source| !source.rate_limit.is_blank())
    }
}

impl Host for WorkHost {
    fn request<'a>(&'a self, source: &'a str) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let is_prepaid = source == self.origin && self.prepaid.swap(false, Ordering::Relaxed);
            if !is_prepaid && self.has_rate_limit(source) {
                _ = self.inbox.ask(|granted| Command::Request { source: source.to_owned(), granted }).await;
            }
        })
    }

    fn progress(&self, progress: Progress) {
        if let Ok(mut latest) = self.progress.lock() {
            *latest = Some(progress);
        }
    }

    fn log(&self, level: Level, message: String) {
        if let Some(element) = self.element
            && self.log_lines.fetch_add(1, Ordering::Relaxed) < MAX_LOG_LINES_PER_ATTEMPT
        {
            self.inbox.send(Command::Logged(element, level, shortened(message)));
        }
    }
}

/// A source can put any amount of text into an error.
pub(super) fn shortened(mut message: String) -> String {
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message.push('…');
    }
    message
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
