//! Tries a request again after a transient failure.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use heddle_model::{Pipeline, RequestOutcome, Span};
use heddle_rows::{Error, Refusal, Result};
use tokio::time::sleep;

use crate::Context;

const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// After so many failures in a row, work that waits out an outage takes it for one, and says so.
const FAILURES_OF_AN_OUTAGE: u32 = 3;
/// Rows pile up during an outage, so its end is to be noticed soon.
const LONGEST_WAIT_IN_AN_OUTAGE: Duration = Duration::from_secs(5);
/// A source that says when to come back is working as it should, so it gets this many pauses for each retry.
const PAUSES_PER_RETRY: u32 = 10;

/// Why one attempt failed.
pub struct AttemptError {
    pub error: Error,
    /// How long the source asked to be left alone.
    pub pause: Option<Duration>,
}

impl<E: Into<Error>> From<E> for AttemptError {
    fn from(error: E) -> Self {
        Self { error: error.into(), pause: None }
    }
}

/// Shared by all threads that make one kind of request.
pub struct Retries {
    limit: u32,
    first_wait: Duration,
    successes: AtomicU64,
    /// A gateway waits out a pause in [`Context::request`], where it can lend its thread to others.
    sleeps_through_pauses: bool,
}

impl Retries {
    pub fn of(pipeline: &Pipeline) -> Self {
        // A long `retry_delay` is meant for retries of the whole element, not of a request.
        let first_wait = pipeline.retry_delay.map_or(FIRST_WAIT, Span::duration).min(FIRST_WAIT);
        let sleeps_through_pauses = !pipeline.is_fed();
        Self { limit: pipeline.row_retries(), first_wait, successes: AtomicU64::new(0), sleeps_through_pauses }
    }

    pub async fn run<T, F>(&self, context: &Context, mut attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, AttemptError>>,
    {
        let (mut attempts, mut failures, mut pauses) = (0u64, 0, 0);
        let (mut outage, mut failures_in_outage) = (None, 0);
        let mut successes = self.successes.load(Ordering::Relaxed);
        loop {
            attempts += 1;
            let AttemptError { error, pause } = match attempt().await {
                Ok(answer) => {
                    self.successes.fetch_add(1, Ordering::Relaxed);
                    return Ok(answer);
                }
                Err(failure) => failure,
            };
            if error.is_transient() {
                let is_refusal = matches!(error.refusal(), Some(Refusal::RateLimited | Refusal::Overloaded));
                context.request_failed(if is_refusal { RequestOutcome::Refused } else { RequestOutcome::Failed });
            }
            let waits = context.retries_forever && error.is_outage();
            if !error.is_transient() || self.limit == 0 && !waits {
                return Err(error);
            }
            // A row that loses the race for a quota while others get through is unlucky, not bad.
            let earlier = std::mem::replace(&mut successes, self.successes.load(Ordering::Relaxed));
            if successes != earlier && (pause.is_some() || error.refusal() == Some(Refusal::RateLimited)) {
                (failures, pauses, failures_in_outage, outage) = (0, 0, 0, None);
            }
            // What an outage costs is not taken from the row's own retries.
            let count: &mut u32 = match pause {
                Some(_) => &mut pauses,
                None if waits => &mut failures_in_outage,
                None => &mut failures,
            };
            *count = count.saturating_add(1);
            let is_paused_too_often = pauses > self.limit.saturating_mul(PAUSES_PER_RETRY);
            if !waits && (failures > self.limit || is_paused_too_often && pause.is_some()) {
                return Err(Error { message: format!("{error} (after {attempts} attempts)"), ..error });
            }
            let is_down = waits && (failures_in_outage >= FAILURES_OF_AN_OUTAGE || is_paused_too_often);
            if is_down {
                outage.get_or_insert_with(|| context.stall(&format!("{error}; the rows wait, and are tried again")));
            }
            let length = match waits {
                true => self.wait(failures_in_outage).min(LONGEST_WAIT_IN_AN_OUTAGE),
                false => self.wait(failures),
            };
            let wait = async {
                match pause {
                    Some(pause) if self.sleeps_through_pauses => sleep(pause).await,
                    Some(_) => {}
                    None if is_down => context.back_off(length.max(FIRST_WAIT)).await,
                    None => sleep(length).await,
                }
            };
            context.stop.run_until_cancelled(wait).await;
            context.check_stop()?;
        }
    }

    fn wait(&self, failures: u32) -> Duration {
        let doubled = self.first_wait.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1)));
        doubled.min(LONGEST_WAIT)
    }
}
