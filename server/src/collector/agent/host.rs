//! What running work sees of its collector.

use std::fs::File;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::BoxFuture;
use heddle_engine::RESERVED_AFTER;
use heddle_model::{Config, Level, RequestOutcome, SourceKind};
use heddle_runner::{Checkpoint, FailedRowRecord, Host, Progress, Stalls, ThreadPermit};
use tokio::time::{Instant, sleep, sleep_until};

use super::Agent;
use super::link::Contact;
use super::loans::Lent;
use super::local_limits::Held;
use super::work::{Requests, Work};
use crate::collector::protocol::{Answer, Call, Up};
use crate::runtime::{RowTuner, row_counts, shortened};
use crate::{lock, now};

const RETRY: Duration = Duration::from_secs(1);

impl Work {
    /// One request within the limits of a source that the server counts.
    async fn remote_request(&self, source: &str) {
        let mut contact = self.agent.contact.subscribe();
        loop {
            let latest = contact.borrow_and_update().clone();
            match latest {
                Contact::Up(link) => match link.call(self.epoch, Call::Request { source: source.to_owned() }).await {
                    Some(Answer::Done) => return,
                    _ => _ = tokio::time::timeout(RETRY, contact.changed()).await,
                },
                Contact::LostAt(then) => tokio::select! {
                    () = self.request_alone(source, then) => return,
                    _ = contact.changed() => {}
                },
            }
        }
    }

    /// Waits until a request may go out within this work's share, and outside a window that closes the source. Where
    /// the server would have to say, it waits for ever.
    async fn request_alone(&self, source: &str, cut_off_at: Instant) {
        let limits = self.agent.limits(source);
        let config = Config { sources: [(source.to_owned(), limits.to_source())].into(), ..Config::default() };
        let is_closed =
            || config.limit_schedule(source, now()).is_some_and(|week| week.at(now()).0.max_threads == Some(0));
        loop {
            match self.next_request_alone(source, cut_off_at) {
                _ if limits.health => pending().await,
                _ if !config.sources[source].has_rate_limit() => {}
                Some(ready) => sleep_until(ready).await,
                None => pending().await,
            }
            if !is_closed() {
                break;
            }
            sleep(RETRY).await;
        }
        lock(&self.requests)
            .entry(source.to_owned())
            .and_modify(|requests| requests.untold = requests.untold.saturating_add(1));
    }

    /// When a request may go out within this work's share, if it has one.
    fn next_request_alone(&self, source: &str, cut_off_at: Instant) -> Option<Instant> {
        let mut requests = lock(&self.requests);
        let requests = requests.get_mut(source)?;
        // By then the server has surely noticed, and reserved the share.
        let reserved = cut_off_at + 2 * RESERVED_AFTER.duration();
        let ready = requests.next_alone.max(requests.not_before).max(reserved).max(Instant::now());
        requests.next_alone = ready + requests.pace?;
        Some(ready)
    }

    /// The sources of a row thread that have a limit of threads: those of this machine, or else those of the server.
    fn capped(agent: &Agent, sources: &[String], local: bool) -> Vec<String> {
        let is_capped = |source: &&String| {
            let limits = agent.limits(source);
            (limits.max_threads.is_some() || limits.has_variable_limits()) && limits.local == local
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
        let can_be_repeated = matches!(self.spec.get(), Some(Ok(spec))
            if spec.pipeline.is_streaming()
                && !spec.pipeline.from.is_listener()
                && spec.config.sources.get(spec.pipeline.to.source()).is_none_or(|to| to.kind == SourceKind::Http));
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
                while let Some(until) = paused_until() {
                    sleep_until(until.min(Instant::now() + RETRY)).await;
                }
                match self.agent.limits(source) {
                    limits if limits.rate_limit.is_blank() && !limits.has_variable_limits() => {}
                    limits if limits.local => self.agent.local_limits.request(source).await,
                    _ => {
                        let last = Instant::now();
                        let new = Requests { last, pace: None, next_alone: last, not_before: last, untold: 0 };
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

    fn acquire_thread(&self) -> BoxFuture<'_, Box<dyn ThreadPermit>> {
        Box::pin(async move {
            let spec = self.spec.get().into_iter().flatten();
            let sources: Vec<String> =
                spec.flat_map(|spec| spec.pipeline.thread_sources()).map(str::to_owned).collect();
            // The server's first, as when an element starts. In two orders, two could each wait for the other.
            let remote = match Self::capped(&self.agent, &sources, false).is_empty() {
                true => None,
                false => Some(self.loans.borrow().await),
            };
            let local = match Self::capped(&self.agent, &sources, true) {
                capped if capped.is_empty() => None,
                capped => Some(self.agent.local_limits.threads(capped).await),
            };
            Box::new(RowThread { agent: self.agent.clone(), sources, remote, _local: local }) as Box<dyn ThreadPermit>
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

    fn forward(&self, batch: File) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(async move {
            self.wait_for_room(batch.metadata().map_err(|error| error.to_string())?.len()).await;
            self.hand_over(self.agent.outbox.add_rows(self.epoch, &batch)).await
        })
    }

    fn failed_rows(&self, after: u64) -> BoxFuture<'_, Result<Vec<FailedRowRecord>, String>> {
        let ask = async move {
            loop {
                match self.agent.link().await.call(self.epoch, Call::FailedRows { after }).await {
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

    fn stalls(&self) -> Option<&Stalls> {
        Some(&self.stalls)
    }

    fn blame(&self, field: String) {
        *lock(&self.field) = Some(field);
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

    fn request_failed(&self, outcome: RequestOutcome) {
        self.tune(|tuner| tuner.request_failed(outcome));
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

impl ThreadPermit for RowThread {
    /// A local source's thread goes back after each row, which costs no message. So does one that a new cap has not counted.
    fn is_preempted(&self) -> bool {
        let has_cap = |local| !Work::capped(&self.agent, &self.sources, local).is_empty();
        has_cap(true) || self.remote.as_ref().map_or_else(|| has_cap(false), Lent::is_preempted)
    }
}
