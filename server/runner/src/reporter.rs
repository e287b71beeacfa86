//! Passes on to a run's host what its connectors ask and report.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use heddle_connector::{Context, Progress, Secrets, Stalls, Supervisor};
use heddle_model::{Level, RequestOutcome};
use heddle_rows::lock;
use tokio_util::sync::CancellationToken;

use crate::host::Host;
use crate::recovery::position::Totals;
use crate::spec::RunSpec;

/// Each micro-batch of a stream would say the same, so a message is not repeated for so long.
const QUIET_FOR: Duration = Duration::from_secs(600);
const MAX_MESSAGES: usize = 50;

pub(crate) struct Reporter {
    host: Arc<dyn Host>,
    /// For a stream: the totals of the micro-batches that are over.
    pub before: Mutex<Option<Totals>>,
    /// For a stream: the messages since a time.
    said: Mutex<(Instant, HashSet<String>)>,
}

impl Reporter {
    /// With the context of all of the run's work.
    pub fn new(spec: &RunSpec, host: Arc<dyn Host>, stop: CancellationToken) -> (Arc<Self>, Context) {
        let reporter =
            Arc::new(Self { host, before: Mutex::default(), said: Mutex::new((Instant::now(), HashSet::new())) });
        (reporter.clone(), Context::new(reporter, secrets_of(spec), stop))
    }
}

pub(crate) fn secrets_of(spec: &RunSpec) -> Secrets {
    let sources: Vec<&str> = spec.pipeline.sources().collect();
    Secrets::of_named(&spec.config, &sources).with_those_of(&spec.pipeline)
}

impl Supervisor for Reporter {
    fn request<'a>(&'a self, source: &'a str) -> BoxFuture<'a, ()> {
        self.host.request(source)
    }

    fn pause(&self, source: &str, length: Duration) {
        self.host.pause(source, length);
    }

    fn progress(&self, now: Progress) {
        let before = *lock(&self.before);
        self.host.progress(before.map_or(now, |before| Progress {
            rows_read: before.rows + now.rows_read,
            rows_written: before.passed() + now.rows_written,
            rows_failed: before.failed + now.rows_failed,
            rows_filtered: before.filtered + now.rows_filtered,
            rows_done: before.rows + now.rows_done,
            rows_expected: None,
            busy_threads: now.busy_threads,
        }));
    }

    fn log(&self, level: Level, message: String) {
        let (since, said) = &mut *lock(&self.said);
        if since.elapsed() > QUIET_FOR {
            (*since, *said) = (Instant::now(), HashSet::new());
        }
        if lock(&self.before).is_none() || said.len() < MAX_MESSAGES && said.insert(message.clone()) {
            self.host.log(level, message);
        }
    }

    fn request_failed(&self, outcome: RequestOutcome) {
        self.host.request_failed(outcome);
    }

    fn stalls(&self) -> Option<&Stalls> {
        self.host.stalls()
    }

    fn back_off(&self, length: Duration) -> BoxFuture<'_, ()> {
        self.host.back_off(length)
    }
}
