//! What running work sees of its collector.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use heddle_engine::RESERVED_AFTER;
use heddle_model::{Fared, Level, SourceKind};
use heddle_pipeline::{Checkpoint, Host, KeptRow, Loan, Progress, Troubles};
use tokio::time::{Instant, sleep, sleep_until};

use super::Agent;
use super::line::Contact;
use super::loans::Lent;
use super::local_limits::Held;
use super::work::{Requests, Work};
use crate::collector::protocol::{Answer, Call, Up};
use crate::lock;
use crate::runtime::{RowTuner, row_counts, shortened};

const RETRY: Duration = Duration::from_secs(1);

impl Work {
    /// One request within the Rate Limit of a source that the server counts.
    async fn remote_request(&self, source: &str) {
        let mut contact = self.agent.contact.subscribe();
        loop {
            let now = contact.borrow_and_update().clone();
            match now {
                Contact::Up(line) => match line.call(self.epoch, Call::Request { source: source.to_owned() }).await {
                    Some(Answer::Done) => return,
                    _ => _ = tokio::time::timeout(RETRY, contact.changed()).await,
                },
                Contact::LostAt(then) => {
                    let turn = self.turn_alone(source, then);
                    tokio::select! {
                        () = sleep_until(turn.unwrap_or(then)), if turn.is_some() => return,
                        _ = contact.changed() => {}
                    }
                }
            }
        }
    }

    /// When a request may go out within this work's share, if it has one.
    fn turn_alone(&self, source: &str, cut_off_at: Instant) -> Option<Instant> {
        let mut requests = lock(&self.requests);
        let requests = requests.get_mut(source)?;
        // By then the server has surely noticed, and reserved the share.
        let turn = requests.next_alone.max(cut_off_at + 2 * RESERVED_AFTER.duration()).max(Instant::now());
        requests.next_alone = turn + requests.pace?;
        Some(turn)
    }

    /// The sources of a row thread that have a Max Threads: those of this machine, or else those of the server.
    fn capped(agent: &Agent, sources: &[String], local: bool) -> Vec<String> {
        let is_capped = |source: &&String| {
            Some(agent.limits(source)).is_some_and(|limits| limits.max_threads.is_some() && limits.local == local)
        };
        sources.iter().filter(is_capped).cloned().collect()
    }

    async fn wait_for_room(&self, bytes: u64) {
        if !self.agent.outbox.has_room(bytes) {
            self.log(
                Level::Warning,
                "the collector's spool is full, so reading waits until the server takes from it".to_owned(),
            );
            self.stop.run_until_cancelled(self.agent.outbox.room(bytes)).await;
        }
    }

    /// Work that may move goes on only when the server has an item, since its successor starts from that.
    /// The exception reads an origin that it can read again, for a destination that can tell a repeat.
    async fn hand_over(&self, item: Result<i64>) -> Result<(), String> {
        let can_be_repeated = matches!(self.job.get(), Some(Ok(job))
            if job.pipeline.is_endless()
                && !job.pipeline.from.is_listener()
                && job.config.sources.get(job.pipeline.to.source()).is_none_or(|to| to.kind == SourceKind::Http));
        let wait = async {
            let item = item?;
            if self.leased && !can_be_repeated {
                self.halted
                    .run_until_cancelled(self.agent.outbox.delivered(self.epoch, item))
                    .await
                    .context("it was stopped")??;
            }
            anyhow::Ok(())
        };
        wait.await.map_err(|error| format!("{error:#}"))
    }
}

impl Host for Work {
    fn request<'a>(&'a self, source: &'a str) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let paused_until = || lock(&self.agent.pauses).get(source).copied().filter(|until| *until > Instant::now());
            loop {
                self.lease().await;
                if let Some(until) = paused_until() {
                    sleep_until(until).await;
                }
                match self.agent.limits(source) {
                    limits if limits.rate_limit.is_blank() => {}
                    limits if limits.local => self.agent.local_limits.request(source).await,
                    _ => {
                        let last = Instant::now();
                        let new = Requests { last, pace: None, next_alone: last };
                        lock(&self.requests).entry(source.to_owned()).or_insert(new).last = last;
                        self.remote_request(source).await;
                    }
                }
                if self.is_in_lease() && paused_until().is_none() {
                    return;
                }
            }
        })
    }

    fn pause(&self, source: &str, length: Duration) {
        self.agent.pause(source, length);
        self.agent.note(&Up::Pause {
            epoch: self.epoch,
            source: source.to_owned(),
            milliseconds: length.as_millis() as u64,
        });
    }

    fn borrow_thread(&self) -> BoxFuture<'_, Box<dyn Loan>> {
        Box::pin(async move {
            let job = self.job.get().into_iter().flatten();
            let sources: Vec<String> = job.flat_map(|job| job.pipeline.row_sources()).map(str::to_owned).collect();
            // The server's first, as when an element starts. In two orders, two could each wait for the other.
            let remote = match Self::capped(&self.agent, &sources, false).is_empty() {
                true => None,
                false => Some(self.loans.borrow().await),
            };
            let local = match Self::capped(&self.agent, &sources, true) {
                capped if capped.is_empty() => None,
                capped => Some(self.agent.local_limits.threads(capped).await),
            };
            Box::new(RowThread { agent: self.agent.clone(), sources, remote, _local: local }) as Box<dyn Loan>
        })
    }

    fn save(&self, checkpoint: Checkpoint) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            if !checkpoint.failed.is_empty() {
                self.wait_for_room(0).await;
            }
            self.hand_over(self.agent.outbox.save(self.epoch, checkpoint)).await
        })
    }

    fn forward(&self, parcel: File) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            self.wait_for_room(parcel.metadata().map_err(|error| error.to_string())?.len()).await;
            self.hand_over(self.agent.outbox.add_rows(self.epoch, &parcel)).await
        })
    }

    fn failed_rows(&self, after: u64) -> BoxFuture<'_, Result<Vec<KeptRow>, String>> {
        let ask = async move {
            loop {
                match self.agent.line().await.call(self.epoch, Call::FailedRows { after }).await {
                    Some(Answer::FailedRows { rows }) => return rows.into_iter().map(Into::into).collect(),
                    _ => sleep(RETRY).await,
                }
            }
        };
        Box::pin(async { self.stop.run_until_cancelled(ask).await.ok_or_else(|| "it was stopped".to_owned()) })
    }

    fn progress(&self, progress: Progress) {
        *lock(&self.rows) = Some(row_counts(progress));
    }

    fn troubles(&self) -> Option<&Troubles> {
        Some(&self.troubles)
    }

    fn is_aborted(&self) -> bool {
        self.is_aborted.load(std::sync::atomic::Ordering::Relaxed)
    }

    fn row_limit(&self) -> usize {
        self.tuner.get().map_or(usize::MAX, RowTuner::limit)
    }

    fn row_finished(&self, took: Duration, was_pressed: bool) {
        self.tune(|tuner| tuner.finished(took, was_pressed));
    }

    fn setback(&self, fared: Fared) {
        self.tune(|tuner| tuner.setback(fared));
    }

    fn log(&self, level: Level, message: String) {
        if level != Level::Info {
            tracing::warn!("Run {}: {message}", self.epoch.element.run);
        }
        self.agent.note(&Up::Log { epoch: self.epoch, level, message: shortened(message) });
    }
}

struct RowThread {
    agent: Arc<Agent>,
    sources: Vec<String>,
    remote: Option<Lent>,
    _local: Option<Held>,
}

impl Loan for RowThread {
    /// A local source's thread goes back after each row, which costs no message. So does one that a new cap has not counted.
    fn is_recalled(&self) -> bool {
        let has_cap = |local| !Work::capped(&self.agent, &self.sources, local).is_empty();
        has_cap(true) || self.remote.as_ref().map_or_else(|| has_cap(false), Lent::is_recalled)
    }
}
