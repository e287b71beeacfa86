//! A listener as a job's origin. Its events are acknowledged once their round is written.
//!
//! Until then the offsets hold them, so that a round which is cut short is done again as it was. Their senders have
//! had no answer and send them again too; those copies are acknowledged and dropped.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use super::{BATCH_BYTES, BATCH_EVENTS, Condition, Event, Intake, Subscription};
use crate::context::Context;
use crate::endless::{Arrival, Inlet, Offsets};
use crate::error::{Error, Result};
use crate::flow::Events;
use crate::thread::lock;
use crate::trouble::Trouble;
use crate::{Job, Runner};

/// For so long after the first delivery, an event is taken for the copy of one that has been written. An equal event
/// that comes later is more likely a new one.
const COPIES_COME_WITHIN: Duration = Duration::from_secs(600);
/// Each checkpoint of a round has its claim, so a larger round has none.
const MAX_CLAIM_BYTES: usize = 2 * BATCH_BYTES;

struct Delivery {
    events: Vec<Event>,
    state: Option<String>,
    answer: oneshot::Sender<()>,
}

/// The details of its offsets.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Saved {
    /// The listener's own state, as of the rounds that are over.
    state: Option<String>,
    /// The events of the round that is under way, each with its identity.
    claim: Vec<(u64, Event)>,
    /// The `repeat_id` of each event that this round is to acknowledge, dropped copies included.
    unanswered: Vec<u64>,
    /// How many copies are yet to come of events that have been written, by `repeat_id`.
    copies: BTreeMap<u64, u32>,
}

pub(crate) struct Listening {
    /// Each sender waits for its answer, which bounds it.
    deliveries: mpsc::UnboundedReceiver<Delivery>,
    answers: Vec<oneshot::Sender<()>>,
    saved: Saved,
    /// The listener's state once the round is over.
    next_state: Option<String>,
    /// The round is one that was cut short.
    is_repeat: bool,
    /// With several instances a copy may reach another, so a round that was done again would be there twice.
    claims: bool,
    /// An event's `repeat_id` is its own for good, and so serves as its identity.
    has_lasting_ids: bool,
    /// Otherwise this is that of the last event. It starts anywhere.
    identity: u64,
    first_delivery: Option<Instant>,
    stop: CancellationToken,
    task: Option<JoinHandle<Result<()>>>,
}

struct Slot {
    deliveries: mpsc::UnboundedSender<Delivery>,
    context: Context,
    down: Mutex<Option<Trouble>>,
    /// It shows until the job is started again.
    loss: Mutex<Option<Trouble>>,
}

impl Intake for Slot {
    fn room(&self) -> BoxFuture<'_, usize> {
        Box::pin(async { BATCH_EVENTS })
    }

    fn store(&self, events: Vec<Event>, state: Option<String>) -> BoxFuture<'_, Result<(), String>> {
        let (answer, written) = oneshot::channel();
        _ = self.deliveries.send(Delivery { events, state, answer });
        Box::pin(async { written.await.map_err(|_| "the job has stopped".to_owned()) })
    }

    fn report(&self, condition: Condition) {
        match condition {
            Condition::Listening(address) => {
                *lock(&self.down) = None;
                self.context
                    .info(&address.map_or("subscribed".to_owned(), |address| format!("listening on {address}")));
            }
            Condition::Down(why) => *lock(&self.down) = Some(self.context.trouble(&format!("{why}; trying again"))),
            Condition::Lost(what) => *lock(&self.loss) = Some(self.context.trouble(&what)),
        }
    }
}

impl Listening {
    pub fn start(runner: &Runner, job: &Job, saved: Option<Saved>, context: &Context) -> Self {
        let saved = saved.unwrap_or_default();
        // An instance that moves to another collector goes on where it was; one of several has a place of its own.
        let own =
            job.collector.as_deref().filter(|_| job.instances_share_destination && job.pipeline.from.topic.is_some());
        let name = ["heddle", &job.name].into_iter().chain(own).collect::<Vec<_>>().join("-");
        let identity = xxh3_64(format!("{name}{}", jiff::Timestamp::now()).as_bytes()) >> 2;
        let subscription = Subscription {
            from: job.pipeline.from.clone(),
            config: job.config.clone(),
            name,
            state: saved.state.clone(),
        };
        let ((sender, deliveries), stop, runner) =
            (mpsc::unbounded_channel(), context.stop.child_token(), runner.clone());
        let (own_stop, (down, loss)) = (stop.clone(), Default::default());
        let slot = Arc::new(Slot { deliveries: sender, context: context.clone(), down, loss });
        let task = tokio::spawn(async move { runner.listen(subscription, slot, own_stop).await });
        Self {
            deliveries,
            answers: Vec::new(),
            saved,
            next_state: None,
            is_repeat: false,
            claims: !job.instances_share_destination,
            has_lasting_ids: job.pipeline.from.stream.is_some(),
            identity,
            first_delivery: None,
            stop,
            task: Some(task),
        }
    }

    /// Gives an event its identity, unless it is a copy.
    fn admit(&mut self, event: Event) -> Option<(u64, Event)> {
        self.saved.unanswered.extend(event.repeat_id);
        if let Some(left @ 1..) = event.repeat_id.and_then(|id| self.saved.copies.get_mut(&id)) {
            *left -= 1;
            return None;
        }
        self.identity += 1;
        Some((event.repeat_id.filter(|_| self.has_lasting_ids).map_or(self.identity, |id| id >> 2), event))
    }

    async fn end(&mut self) -> Result<()> {
        let Some(task) = self.task.take() else { return Ok(()) };
        task.await.map_err(|_| Error::new("the listener ended unexpectedly"))?
    }

    async fn gather(&mut self, context: &Context) -> Result<Arc<dyn Arrival>> {
        // Only now is the last round on record as over. Were it done again, copies would be awaited that never come.
        self.answers.drain(..).for_each(|answer| _ = answer.send(()));
        context.check_stop()?;
        let Some(first) = context.until_stopped(async { Ok(self.deliveries.recv().await) }).await? else {
            return self.end().await.and(Err(Error::stopped()));
        };
        let first_is_empty = first.events.is_empty();
        let (mut next, mut events, mut bytes) = (Some(first), Vec::new(), 0);
        let is_late =
            !first_is_empty && self.first_delivery.get_or_insert_with(Instant::now).elapsed() > COPIES_COME_WITHIN;
        self.saved.copies.retain(|_, left| *left > 0 && !is_late);
        while let Some(Delivery { events: own, state, answer }) = next {
            bytes += own.iter().map(|event| size_of::<Event>() + event.body.len()).sum::<usize>();
            events.extend(own.into_iter().filter_map(|event| self.admit(event)));
            self.next_state = state.or(self.next_state.take());
            self.answers.push(answer);
            next = (bytes < BATCH_BYTES).then(|| self.deliveries.try_recv().ok()).flatten();
        }
        match self.claims && bytes <= MAX_CLAIM_BYTES {
            true => self.saved.claim.clone_from(&events),
            false => self.saved.unanswered.clear(),
        }
        Ok(Arc::new(Events { events, are_numbered: false }))
    }
}

impl Inlet for Listening {
    fn next<'a>(&'a mut self, context: &'a Context) -> BoxFuture<'a, Result<Arc<dyn Arrival>>> {
        Box::pin(self.gather(context))
    }

    fn again<'a>(&'a mut self, _: &'a Context) -> BoxFuture<'a, Result<Arc<dyn Arrival>>> {
        self.is_repeat = true;
        let events = Events { events: self.saved.claim.clone(), are_numbered: false };
        Box::pin(async { Ok(Arc::new(events) as Arc<dyn Arrival>) })
    }

    fn advance(&mut self) {
        let (Saved { state, claim, unanswered, copies }, is_repeat) =
            (&mut self.saved, std::mem::take(&mut self.is_repeat));
        unanswered.drain(..).filter(|_| is_repeat).for_each(|id| *copies.entry(id).or_default() += 1);
        *state = self.next_state.take().or(state.take());
        claim.clear();
    }

    fn offsets(&self) -> Result<Offsets> {
        Ok(Offsets { shown: String::new(), details: serde_json::to_value(&self.saved).map_err(std::io::Error::from)? })
    }

    fn close(&mut self) -> BoxFuture<'_, ()> {
        self.stop.cancel();
        self.answers.clear();
        self.deliveries.close();
        while self.deliveries.try_recv().is_ok() {}
        Box::pin(async { _ = self.end().await })
    }
}
