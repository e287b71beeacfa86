//! A listener as a job's origin. Its events are acknowledged once their round is written, so the cursor holds nothing.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use super::{BATCH_BYTES, BATCH_EVENTS, Condition, Event, Intake, Subscription};
use crate::context::Context;
use crate::endless::{Arrival, Inlet, Offsets};
use crate::error::{Error, Result};
use crate::flow::Events;
use crate::{Job, Runner};

type Delivery = (Vec<Event>, oneshot::Sender<()>);

pub(crate) struct Listening {
    /// Each sender waits for its answer, which bounds it.
    deliveries: mpsc::UnboundedReceiver<Delivery>,
    answers: Vec<oneshot::Sender<()>>,
    /// That of the last event. It starts anywhere, since a sender's events have no number that lasts.
    identity: u64,
    stop: CancellationToken,
    task: Option<JoinHandle<Result<()>>>,
}

struct Slot {
    deliveries: mpsc::UnboundedSender<Delivery>,
    context: Context,
}

impl Intake for Slot {
    fn room(&self) -> BoxFuture<'_, usize> {
        Box::pin(async { BATCH_EVENTS })
    }

    fn store(&self, events: Vec<Event>, _: Option<String>) -> BoxFuture<'_, Result<(), String>> {
        let (answer, written) = oneshot::channel();
        _ = self.deliveries.send((events, answer));
        Box::pin(async { written.await.map_err(|_| "the job has stopped".to_owned()) })
    }

    fn report(&self, condition: Condition) {
        match condition {
            Condition::Listening(Some(address)) => self.context.info(&format!("listening on {address}")),
            Condition::Listening(None) => self.context.info("subscribed"),
            Condition::Down(why) => self.context.alert(&format!("{why}; trying again")),
        }
    }
}

impl Listening {
    pub fn start(runner: &Runner, job: &Job, state: Option<String>, context: &Context) -> Self {
        // An instance that moves to another collector goes on where it was; one of several has a place of its own.
        let own =
            job.collector.as_deref().filter(|_| job.instances_share_destination && job.pipeline.from.topic.is_some());
        let name = ["heddle", &job.name].into_iter().chain(own).collect::<Vec<_>>().join("-");
        let identity = xxh3_64(format!("{name}{}", jiff::Timestamp::now()).as_bytes()) >> 2;
        let subscription = Subscription { from: job.pipeline.from.clone(), config: job.config.clone(), name, state };
        let ((sender, deliveries), stop, runner) =
            (mpsc::unbounded_channel(), context.stop.child_token(), runner.clone());
        let (slot, own_stop) = (Arc::new(Slot { deliveries: sender, context: context.clone() }), stop.clone());
        let task = tokio::spawn(async move { runner.listen(subscription, slot, own_stop).await });
        Self { deliveries, answers: Vec::new(), identity, stop, task: Some(task) }
    }

    async fn end(&mut self) -> Result<()> {
        let Some(task) = self.task.take() else { return Ok(()) };
        task.await.map_err(|_| Error::new("the listener ended unexpectedly"))?
    }

    async fn gather(&mut self, context: &Context) -> Result<Arc<dyn Arrival>> {
        context.check_stop()?;
        let Some(first) = context.until_stopped(async { Ok(self.deliveries.recv().await) }).await? else {
            return self.end().await.and(Err(Error::stopped()));
        };
        let (mut next, mut events, mut bytes) = (Some(first), Vec::new(), 0);
        while let Some((own, answer)) = next {
            bytes += own.iter().map(|event| size_of::<Event>() + event.body.len()).sum::<usize>();
            events.extend(own.into_iter().map(|event| {
                self.identity += 1;
                (self.identity, event)
            }));
            self.answers.push(answer);
            next = (bytes < BATCH_BYTES).then(|| self.deliveries.try_recv().ok()).flatten();
        }
        Ok(Arc::new(Events { events, are_numbered: false }))
    }
}

impl Inlet for Listening {
    fn next<'a>(&'a mut self, context: &'a Context) -> BoxFuture<'a, Result<Arc<dyn Arrival>>> {
        Box::pin(self.gather(context))
    }

    /// Their senders send them again.
    fn again<'a>(&'a mut self, _: &'a Context) -> BoxFuture<'a, Result<Arc<dyn Arrival>>> {
        Box::pin(async { Ok(Arc::new(Events { events: Vec::new(), are_numbered: false }) as Arc<dyn Arrival>) })
    }

    fn advance(&mut self) {
        self.answers.drain(..).for_each(|answer| _ = answer.send(()));
    }

    fn offsets(&self) -> Result<Offsets> {
        Ok(Offsets { shown: String::new(), details: serde_json::Value::Null })
    }

    fn close(&mut self) -> BoxFuture<'_, ()> {
        self.stop.cancel();
        self.answers.clear();
        self.deliveries.close();
        while self.deliveries.try_recv().is_ok() {}
        Box::pin(async { _ = self.end().await })
    }
}
