//! A listener as a job's origin. Its events are acknowledged once their micro-batch is written.
//!
//! Until then the offsets hold them, so that a micro-batch which is cut short is done again as it was. Their senders
//! have had no answer and send them again too; those copies are acknowledged and dropped.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use heddle_connector::{
    BATCH_BYTES, BATCH_EVENTS, ClaimedRows, Condition, Context, Event, Intake, Listener, ListenerContext, Offsets,
    OpenStream, Stall, StreamSource,
};
use heddle_rows::{Error, Result, lock};
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use super::micro_batch::Events;
use crate::RunSpec;
use crate::plan::Plan;
use crate::reporter::secrets_of;

/// For so long after the first delivery, an event is taken for the copy of one that has been written. An equal event
/// that comes later is more likely a new one.
const COPIES_COME_WITHIN: Duration = Duration::from_secs(600);
/// Each checkpoint of a micro-batch has its claim, so a larger micro-batch has none.
const MAX_CLAIM_BYTES: usize = 2 * BATCH_BYTES;

struct Delivery {
    events: Vec<Event>,
    state: Option<String>,
    answer: oneshot::Sender<()>,
}

/// What is saved as its offsets.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Saved {
    /// The listener's own state, as of the micro-batches that are over.
    state: Option<String>,
    /// The events of the micro-batch that is under way, each with its identity.
    claim: Vec<(u64, Event)>,
    /// The `repeat_id` of each event that this micro-batch is to acknowledge, dropped copies included.
    unanswered: Vec<u64>,
    /// How many copies are yet to come of events that have been written, by `repeat_id`.
    copies: BTreeMap<u64, u32>,
}

pub(crate) struct Listening {
    /// Each sender waits for its answer, which bounds it.
    deliveries: mpsc::UnboundedReceiver<Delivery>,
    answers: Vec<oneshot::Sender<()>>,
    saved: Saved,
    /// The listener's state once the micro-batch is over.
    next_state: Option<String>,
    /// The micro-batch is one that was cut short.
    is_repeat: bool,
    /// With several instances a copy may reach another, so a micro-batch that was done again would be there twice.
    claims: bool,
    /// An event's `repeat_id` is its own for good, and so serves as its identity.
    has_lasting_ids: bool,
    /// Otherwise identities count up from an arbitrary start. This is the last one.
    identity: u64,
    first_delivery: Option<Instant>,
    stop: CancellationToken,
    task: Option<JoinHandle<Result<()>>>,
}

struct JobIntake {
    deliveries: mpsc::UnboundedSender<Delivery>,
    context: Context,
    down: Mutex<Option<Stall>>,
    /// It shows until the job is started again.
    loss: Mutex<Option<Stall>>,
}

impl Intake for JobIntake {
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
                let message = address.map_or("subscribed".to_owned(), |address| format!("listening on {address}"));
                self.context.info(&message);
            }
            Condition::Down(why) => *lock(&self.down) = Some(self.context.stall(&format!("{why}; trying again"))),
            Condition::Lost(what) => *lock(&self.loss) = Some(self.context.stall(&what)),
        }
    }
}

impl Listening {
    /// Makes a stream of a listener.
    pub fn opener(plan: Arc<Plan>, listener: Box<dyn Listener>, context: Context) -> OpenStream {
        let runtime = tokio::runtime::Handle::current();
        Box::new(move |start| {
            let _inside = runtime.enter();
            Ok(Box::new(Self::start(&plan.spec, listener, start.state()?, &context)))
        })
    }

    fn start(spec: &RunSpec, listener: Box<dyn Listener>, saved: Saved, context: &Context) -> Self {
        // An instance that moves to another collector goes on where it was; one of several has a place of its own.
        let key = spec.pipeline.from.streaming_key();
        let own = spec.collector.as_deref().filter(|_| spec.instances_share_destination && key == Some("topic"));
        let name = ["heddle", spec.id()].into_iter().chain(own).collect::<Vec<_>>().join("-");
        let identity = xxh3_64(format!("{name}{}", jiff::Timestamp::now()).as_bytes()) >> 2;
        let ((sender, deliveries), stop) = (mpsc::unbounded_channel(), context.stop.child_token());
        let (state, (down, loss)) = (saved.state.clone(), Default::default());
        let intake = Arc::new(JobIntake { deliveries: sender, context: context.clone(), down, loss });
        let listening = ListenerContext { intake, context: Context::unsupervised(secrets_of(spec), stop.clone()) };
        let task = tokio::spawn(async move { listener.listen(&name, state, &listening).await });
        Self {
            deliveries,
            answers: Vec::new(),
            saved,
            next_state: None,
            is_repeat: false,
            claims: !spec.instances_share_destination,
            has_lasting_ids: key == Some("stream"),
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
}

#[async_trait]
impl StreamSource for Listening {
    async fn next(&mut self, context: &Context) -> Result<Arc<dyn ClaimedRows>> {
        // Acknowledge only now that the last micro-batch is saved as done, or a repeat would await copies in vain.
        self.answers.drain(..).for_each(|answer| _ = answer.send(()));
        context.check_stop()?;
        let Some(first) = context.until_stopped(async { Ok(self.deliveries.recv().await) }).await? else {
            return self.end().await.and(Err(Error::stopped()));
        };
        let is_late = !first.events.is_empty()
            && self.first_delivery.get_or_insert_with(Instant::now).elapsed() > COPIES_COME_WITHIN;
        let (mut next, mut events, mut bytes) = (Some(first), Vec::new(), 0);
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

    async fn again(&mut self, _: &Context) -> Result<Arc<dyn ClaimedRows>> {
        self.is_repeat = true;
        Ok(Arc::new(Events { events: self.saved.claim.clone(), are_numbered: false }))
    }

    fn advance(&mut self) {
        let (Saved { state, claim, unanswered, copies }, is_repeat) =
            (&mut self.saved, std::mem::take(&mut self.is_repeat));
        unanswered.drain(..).filter(|_| is_repeat).for_each(|id| *copies.entry(id).or_default() += 1);
        *state = self.next_state.take().or(state.take());
        claim.clear();
    }

    fn offsets(&self) -> Result<Offsets> {
        Offsets::new(String::new(), &self.saved)
    }

    async fn close(&mut self) {
        self.stop.cancel();
        self.answers.clear();
        self.deliveries.close();
        while self.deliveries.try_recv().is_ok() {}
        _ = self.end().await
    }
}
