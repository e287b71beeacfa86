//! Samples each source's threads, limit and health, for the chart of its last day.

use std::collections::BTreeMap;

use heddle_model::{SourceStatus, Span, Time, UsageSample};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use crate::now;
use crate::store::Store;

const EVERY: Span = Span::SECOND;
const SAMPLES_PER_COMMIT: u32 = 5;

/// A source's ID with its status, or with nothing once it is gone.
pub(super) type News = (String, Option<UsageSample>);

pub(super) fn sample_of(status: &SourceStatus) -> UsageSample {
    let health = status.health.as_ref().and_then(|reading| reading.value);
    UsageSample { time: Time(0), threads: status.in_use, limit: status.limit, health }
}

struct Series {
    latest: UsageSample,
    /// Since the last sample.
    gathered: UsageSample,
    stored: UsageSample,
}

impl Series {
    /// The sample of the time since `from`, unless it would tell nothing new.
    fn take(&mut self, from: Time) -> Option<UsageSample> {
        let sample = std::mem::replace(&mut self.gathered, self.latest);
        let is_due = from + EVERY + EVERY - self.stored.time > UsageSample::LASTS && sample != UsageSample::default();
        (is_due || UsageSample { time: self.stored.time, ..sample } != self.stored).then(|| {
            self.stored = UsageSample { time: from, ..sample };
            self.stored
        })
    }
}

/// Ends with the runtime.
pub(super) async fn keep_sampling(store: Store, mut news: mpsc::UnboundedReceiver<News>) {
    let mut all = BTreeMap::<String, Series>::new();
    loop {
        let mut samples = Vec::new();
        for _ in 0..SAMPLES_PER_COMMIT {
            let (from, until) = (now(), Instant::now() + EVERY.duration());
            while let Ok(heard) = timeout_at(until, news.recv()).await {
                match heard {
                    Some((source, Some(latest))) => {
                        let new = Series { latest, gathered: latest, stored: UsageSample::default() };
                        let series = all.entry(source).or_insert(new);
                        (series.latest, series.gathered) = (latest, series.gathered.highest(latest));
                    }
                    Some((source, None)) => _ = all.remove(&source),
                    None => return,
                }
            }
            samples.extend(all.iter_mut().filter_map(|(source, series)| Some((source.clone(), series.take(from)?))));
        }
        if !samples.is_empty()
            && let Err(error) = store.add_usage(samples).await
        {
            tracing::warn!("Cannot store the usage of the sources, so their charts have a gap: {error:#}");
        }
    }
}
