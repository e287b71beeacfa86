//! A stream source that polls. Unlike notifications, polling works on any file system.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use heddle_rows::{Result, lock};

use crate::{ClaimedRows, Context, Offsets, Start, StreamSource, on_thread};

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A pause is this many times as long as the poll that found nothing, which keeps a large folder cheap.
const PAUSE_PER_LOOK: u32 = 400;

/// Its methods block.
pub trait Watched: Send + 'static {
    /// Claims what has arrived. After [`Self::advance`] it is called at once, and then after each pause.
    fn look(&mut self, context: &Context) -> Result<Arc<dyn ClaimedRows>>;
    /// What the saved offsets had claimed.
    fn claimed(&mut self, context: &Context) -> Result<Arc<dyn ClaimedRows>>;
    fn advance(&mut self);
    fn offsets(&self) -> Result<Offsets>;

    /// Whether its offsets have changed since it was last asked, although it has claimed nothing.
    fn take_change(&mut self) -> bool {
        false
    }

    /// How long until it has rows, if it knows.
    fn due_in(&self) -> Option<Duration> {
        None
    }
}

pub struct Watching<T> {
    watched: Arc<Mutex<T>>,
    /// The source against whose Rate Limit each micro-batch counts.
    source: Option<String>,
    waits: bool,
}

impl<T: Watched> Watching<T> {
    pub fn boxed(watched: T, source: Option<String>, start: &Start) -> Box<dyn StreamSource> {
        Box::new(Self { watched: Arc::new(Mutex::new(watched)), source, waits: !matches!(start, Start::Preview) })
    }
}

#[async_trait]
impl<T: Watched> StreamSource for Watching<T> {
    async fn next(&mut self, context: &Context) -> Result<Arc<dyn ClaimedRows>> {
        // The quicker of two looks counts, since one may have been slow only for want of a core.
        let (mut pause, mut last_look) = (Duration::ZERO, Duration::ZERO);
        loop {
            let length = lock(&self.watched).due_in().unwrap_or(pause);
            if !length.is_zero() {
                context.stop.run_until_cancelled(tokio::time::sleep(length)).await;
            }
            context.check_stop()?;
            let (watched, looker) = (self.watched.clone(), context.clone());
            let (claimed, has_changed, took) = on_thread(move || {
                let (watched, began) = (&mut *lock(&watched), Instant::now());
                Ok((watched.look(&looker)?, watched.take_change(), began.elapsed()))
            })
            .await?;
            if let Some(source) = self.source.as_ref().filter(|_| !claimed.is_empty()) {
                context.request(source).await?;
            }
            if !claimed.is_empty() || has_changed || !self.waits {
                return Ok(claimed);
            }
            pause = (took.min(last_look) * PAUSE_PER_LOOK).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            last_look = took;
        }
    }

    async fn again(&mut self, context: &Context) -> Result<Arc<dyn ClaimedRows>> {
        let (watched, context) = (self.watched.clone(), context.clone());
        on_thread(move || lock(&watched).claimed(&context)).await
    }

    fn advance(&mut self) {
        lock(&self.watched).advance();
    }

    fn offsets(&self) -> Result<Offsets> {
        lock(&self.watched).offsets()
    }
}
