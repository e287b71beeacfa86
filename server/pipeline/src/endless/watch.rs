//! An inlet for what has to be looked at now and then. Looking works on any file system, as notifications do not.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;

use super::{Arrival, Inlet, Offsets};
use crate::context::Context;
use crate::error::Result;
use crate::thread::{lock, on_thread};

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A pause is so many times as long as a look that found nothing, which keeps a large folder cheap.
const PAUSE_PER_LOOK: u32 = 400;

/// Its methods block.
pub(super) trait Watched: Send + 'static {
    /// Claims what has arrived. After [`Self::advance`] it is called at once, and then after each pause.
    fn look(&mut self, context: &Context) -> Result<Arc<dyn Arrival>>;
    /// What the saved offsets had claimed.
    fn claimed(&mut self, context: &Context) -> Result<Arc<dyn Arrival>>;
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

pub(super) struct Watching<T> {
    watched: Arc<Mutex<T>>,
    /// The source against whose Rate Limit each round counts.
    source: Option<String>,
    waits: bool,
}

impl<T: Watched> Watching<T> {
    pub fn new(watched: T, source: Option<String>, waits: bool) -> Self {
        Self { watched: Arc::new(Mutex::new(watched)), source, waits }
    }

    async fn wait(&self, context: &Context) -> Result<Arc<dyn Arrival>> {
        // The quicker of two looks counts, since one may have been slow only for want of a core.
        let (mut pause, mut last_look) = (Duration::ZERO, Duration::ZERO);
        loop {
            let length = lock(&self.watched).due_in().unwrap_or(pause);
            if !length.is_zero() {
                context.stop.run_until_cancelled(tokio::time::sleep(length)).await;
            }
            context.check_stop()?;
            let (watched, looker) = (self.watched.clone(), context.clone());
            let (arrival, has_changed, took) = on_thread(move || {
                let (watched, began) = (&mut *lock(&watched), Instant::now());
                Ok((watched.look(&looker)?, watched.take_change(), began.elapsed()))
            })
            .await?;
            if let Some(source) = self.source.as_ref().filter(|_| !arrival.is_empty()) {
                context.request(source).await?;
            }
            if !arrival.is_empty() || has_changed || !self.waits {
                return Ok(arrival);
            }
            pause = (took.min(last_look) * PAUSE_PER_LOOK).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            last_look = took;
        }
    }
}

impl<T: Watched> Inlet for Watching<T> {
    fn next<'a>(&'a mut self, context: &'a Context) -> BoxFuture<'a, Result<Arc<dyn Arrival>>> {
        Box::pin(self.wait(context))
    }

    fn again<'a>(&'a mut self, context: &'a Context) -> BoxFuture<'a, Result<Arc<dyn Arrival>>> {
        let (watched, context) = (self.watched.clone(), context.clone());
        Box::pin(on_thread(move || lock(&watched).claimed(&context)))
    }

    fn advance(&mut self) {
        lock(&self.watched).advance();
    }

    fn offsets(&self) -> Result<Offsets> {
        lock(&self.watched).offsets()
    }
}
