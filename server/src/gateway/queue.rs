//! A gateway's durable queue, and the group committer that all queues share. Entries that arrive during one commit form
//! the next.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use heddle_runner::MAX_REQUEST_BYTES;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::store::{Entry, Finished, Store, Totals};
use crate::{lock, now};

const MAX_ENTRIES_PER_COMMIT: usize = 1_000;
/// Keeps a commit short, since the engine's commits wait for the same connection.
const MAX_EVENTS_PER_COMMIT: usize = 2_000;
const LONGEST_GATHERING: Duration = Duration::from_millis(5);
const GONE: &str = "the server is shutting down";
const RETRY: Duration = Duration::from_secs(1);
/// After a failed commit, the store counts as well again once it takes a test write of this size, or of that commit's
/// size if larger.
const PROBE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub totals: Totals,
    /// New events that are not committed yet, but already take up room.
    incoming: u64,
    pub active: u64,
    pub rejected: u64,
    /// How many replays have been committed. The dispatcher reads the queue again when this changes.
    pub replays: u64,
    pub limit: u64,
}

impl Counts {
    pub fn queued(&self) -> u64 {
        self.totals.stored.saturating_sub(self.active)
    }

    fn room(&self) -> u64 {
        self.limit.saturating_sub(self.queued() + self.incoming)
    }
}

pub(super) struct Queue {
    pub name: String,
    counts: Mutex<Counts>,
    /// Fires after each commit, and when room has been made.
    pub changed: watch::Sender<()>,
    committer: GroupCommitter,
}

/// How many events an entry affected, once it is durable.
type Answer = Result<u64, String>;

struct Order {
    queue: Arc<Queue>,
    entry: Entry,
    /// Whether an HTTP client waits for the answer.
    is_request: bool,
    /// A failure gives the entry back, for a retry.
    answer: oneshot::Sender<Result<u64, (Entry, String)>>,
}

fn size(entry: &Entry) -> usize {
    match entry {
        Entry::Accept(events, _) => events.len(),
        Entry::Fail(failures, _) => failures.len(),
        Entry::Claim(ids, _) | Entry::Finish(Finished { ids, .. }) | Entry::Replay(ids) | Entry::Discard(ids) => {
            ids.len()
        }
        Entry::Hold(_) | Entry::Abandon => 0,
    }
}

fn bytes(entry: &Entry) -> usize {
    if let Entry::Accept(events, _) = entry { events.iter().map(|event| event.body.len()).sum() } else { 0 }
}

impl Queue {
    pub fn new(name: &str, totals: Totals, committer: GroupCommitter) -> Arc<Self> {
        let counts = Mutex::new(Counts { totals, ..Counts::default() });
        Arc::new(Self { name: name.to_owned(), counts, changed: watch::Sender::new(()), committer })
    }

    pub fn counts(&self) -> Counts {
        *lock(&self.counts)
    }

    pub fn count(&self, change: impl FnOnce(&mut Counts)) {
        change(&mut lock(&self.counts));
        self.changed.send_replace(());
    }

    pub fn reject(&self, events: usize) {
        lock(&self.counts).rejected += events as u64;
    }

    pub async fn room(&self) -> usize {
        let mut room = 0;
        let has_room = |_: &()| {
            room = self.counts().room();
            room > 0
        };
        _ = self.changed.subscribe().wait_for(has_room).await;
        room as usize
    }

    /// Commits a request's entry. `None` if its new events do not all fit in the queue.
    pub async fn enter_if_room(self: &Arc<Self>, entry: Entry) -> Option<Answer> {
        let answer = self.order(entry, true)?.await.ok()?;
        Some(answer.map_err(|(_, error)| error))
    }

    /// Tries once to commit an entry. Entries commit in the order of these calls, even if no answer is awaited.
    pub fn submit(self: &Arc<Self>, entry: Entry) -> impl Future<Output = Answer> + use<> {
        let answer = self.order(entry, false);
        async move { answer.ok_or(GONE)?.await.map_err(|_| GONE)?.map_err(|(_, error)| error) }
    }

    /// Retries the commit until it succeeds, or until `longest_wait` is cancelled.
    pub async fn enter(self: &Arc<Self>, mut entry: Entry, longest_wait: &CancellationToken) -> Answer {
        loop {
            let error;
            (entry, error) = match self.order(entry, false).ok_or(GONE)?.await.map_err(|_| GONE)? {
                Ok(count) => return Ok(count),
                Err(failure) => failure,
            };
            longest_wait.run_until_cancelled(tokio::time::sleep(RETRY)).await.ok_or(error)?;
        }
    }

    fn order(
        self: &Arc<Self>,
        entry: Entry,
        is_request: bool,
    ) -> Option<oneshot::Receiver<Result<u64, (Entry, String)>>> {
        if let Entry::Accept(events, _) = &entry {
            let mut counts = lock(&self.counts);
            if is_request && counts.room() < events.len() as u64 {
                return None;
            }
            counts.incoming += events.len() as u64;
        }
        let (answer, answered) = oneshot::channel();
        self.committer.orders.send(Order { queue: self.clone(), entry, is_request, answer }).ok().map(|()| answered)
    }

    /// Updates the counts after a commit. `met` is how many events the entry affected, or `None` if the commit failed.
    fn book(&self, entry: &Entry, met: Option<u64>) {
        let (counts, size) = (&mut *lock(&self.counts), size(entry) as u64);
        counts.incoming -= if matches!(entry, Entry::Accept(..)) { size } else { 0 };
        let (Some(met), Totals { accepted, processed, filtered, stored, failed, last_processed }) =
            (met, &mut counts.totals)
        else {
            return;
        };
        match entry {
            Entry::Accept(events, _) => {
                let flawed = events.iter().filter(|event| event.flaw.is_some()).count() as u64;
                (*accepted, *stored, *failed) = (*accepted + size, *stored + size - flawed, *failed + flawed);
            }
            Entry::Claim(..) | Entry::Hold(_) => {}
            Entry::Finish(finished) => {
                *stored = stored.saturating_sub(size);
                *processed += size.saturating_sub(finished.filtered);
                *filtered += finished.filtered;
                *last_processed = finished.last_processed().max(*last_processed);
            }
            Entry::Fail(..) => (*stored, *failed) = (stored.saturating_sub(size), *failed + size),
            Entry::Abandon => (*stored, *failed) = (stored.saturating_sub(met), *failed + met),
            Entry::Replay(_) => {
                (*stored, *failed) = (*stored + met, failed.saturating_sub(met));
                counts.replays += 1;
            }
            Entry::Discard(_) => *failed = failed.saturating_sub(met),
        }
    }
}

/// Commits the entries of all queues in shared transactions. Its channel can be unbounded, since each sender waits for
/// its answer or has reserved room in a queue.
#[derive(Clone)]
pub(super) struct GroupCommitter {
    orders: mpsc::UnboundedSender<Order>,
    /// The size of the test write that the store must take to count as well again; 0 while it is well.
    unstored: Arc<AtomicUsize>,
}

impl GroupCommitter {
    pub fn start(store: Store) -> Self {
        let ((orders, inbox), unstored) = (mpsc::unbounded_channel(), Arc::<AtomicUsize>::default());
        tokio::spawn(commit_in_groups(store, inbox, unstored.clone()));
        Self { orders, unstored }
    }

    pub fn is_store_well(&self) -> bool {
        self.unstored.load(SeqCst) == 0
    }
}

/// Probes the store until it takes writes again. A real commit may never come to show that, since a load balancer sends
/// nothing to an unhealthy server.
async fn await_recovery(store: Store, unstored: Arc<AtomicUsize>) {
    loop {
        tokio::time::sleep(RETRY).await;
        if store.try_writing(unstored.load(SeqCst)).await.is_ok() {
            unstored.store(0, SeqCst);
            return tracing::info!("The store takes events again");
        }
    }
}

/// How many requests the next commit waits for, and until when. Clients that were just answered tend to send again at
/// once; without the wait, they and the others would alternate, and each commit would serve only half.
struct Expected {
    requests: usize,
    until: Instant,
}

async fn gather(inbox: &mut mpsc::UnboundedReceiver<Order>, expected: Expected) -> Option<Vec<Order>> {
    let (mut group, mut events, mut requests) = (Vec::new(), 0, 0);
    let mut next = Some(inbox.recv().await?);
    while let Some(order) = next.take() {
        events += size(&order.entry);
        requests += usize::from(order.is_request);
        group.push(order);
        if group.len() < MAX_ENTRIES_PER_COMMIT && events < MAX_EVENTS_PER_COMMIT {
            next = inbox.try_recv().ok();
            if next.is_none() && requests < expected.requests && Instant::now() < expected.until {
                next = timeout_at(expected.until, inbox.recv()).await.ok().flatten();
            }
        }
    }
    Some(group)
}

async fn commit_in_groups(store: Store, mut inbox: mpsc::UnboundedReceiver<Order>, unstored: Arc<AtomicUsize>) {
    let (mut last_error, mut expected) = (None, Expected { requests: 0, until: Instant::now() });
    while let Some(group) = gather(&mut inbox, expected).await {
        let began = Instant::now();
        let entries: Vec<_> = group.iter().map(|order| (order.queue.name.as_str(), &order.entry)).collect();
        let entered = store.enter(&entries, now()).await.map_err(|error| format!("{error:#}"));
        if let Err(error) = &entered
            && last_error.as_ref() != Some(error)
        {
            tracing::error!("Cannot write the gateways' queues: {error}");
        }
        if entered.is_err() {
            let bytes: usize = group.iter().map(|order| bytes(&order.entry)).sum();
            if unstored.fetch_max(bytes.clamp(PROBE_BYTES, MAX_REQUEST_BYTES), SeqCst) == 0 {
                tokio::spawn(await_recovery(store.clone(), unstored.clone()));
            }
        }
        last_error = entered.as_ref().err().cloned();
        // A lone sender never waits, and the others no longer than a commit takes.
        let answered = group.iter().filter(|order| order.is_request).count();
        let requests = if answered > 1 { (answered + inbox.len()) * 7 / 8 } else { 0 };
        expected = Expected { requests, until: Instant::now() + began.elapsed().min(LONGEST_GATHERING) };

        let mut queues: Vec<Arc<Queue>> = Vec::new();
        for (index, Order { queue, entry, answer, .. }) in group.into_iter().enumerate() {
            let met = entered.as_ref().map(|counts| counts[index]);
            queue.book(&entry, met.ok());
            _ = answer.send(met.map_err(|error| (entry, error.clone())));
            if !queues.iter().any(|known| Arc::ptr_eq(known, &queue)) {
                queues.push(queue);
            }
        }
        queues.iter().for_each(|queue| queue.changed.send_replace(()));
    }
}
