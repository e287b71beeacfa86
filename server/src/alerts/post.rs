//! Each notifier's queue. It is delivered in order, by a task of its own, so that one which is down holds up no other.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use heddle_model::{Notice, NoticeState, Notifier, NotifierStatus, Span};
use tokio::sync::Notify;

use super::delivery::{self, Progress};
use crate::runtime::Runtime;
use crate::store::Store;
use crate::vault::random_token;
use crate::{lock, now};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
/// While a notifier fails, notices older than this are dropped.
const KEPT_FOR: Span = Span(3 * Span::DAY.0);
/// How long a notice that is put off may hold up later ones. Greylisting usually ends after 5 minutes.
const PUT_OFF_FOR: Span = Span(15 * 60 * 1_000);

#[derive(Clone)]
pub struct Post(Arc<Office>);

struct Office {
    runtime: Runtime,
    store: Store,
    public_url: String,
    counters: Mutex<BTreeMap<String, Counter>>,
}

struct Counter {
    /// The notifier's configuration as last seen, to detect edits.
    notifier: Notifier,
    bell: Arc<Notify>,
    status: NotifierStatus,
    /// Of the last notice that was given up, until another or a test is delivered.
    refusal: Option<String>,
}

/// The notice at the head of a queue.
#[derive(Default)]
struct Head {
    id: i64,
    progress: Progress,
    /// On a full disk a finished notice cannot be deleted, and must not be sent again.
    is_finished: bool,
}

enum Turn {
    Idle,
    Delivered,
    /// All or some of a notice has been given up, for this reason.
    Refused(String),
}

impl Post {
    pub fn new(runtime: Runtime, store: Store, public_url: String) -> Self {
        Self(Arc::new(Office { runtime, store, public_url, counters: Mutex::default() }))
    }

    /// A test, until its event and its state are set. `page` is within the app.
    pub fn notice(&self, name: &str, title: String, message: String, page: &str) -> Notice {
        let url = format!("{}/{page}", self.0.public_url);
        let (id, text) = (random_token()[..32].to_owned(), delivery::for_chat(&[&title, &message, &url]));
        Notice {
            id,
            event: None,
            state: NoticeState::Test,
            name: name.to_owned(),
            time: now(),
            title,
            message,
            url,
            text,
        }
    }

    /// How each notifier fares, without the length of its queue.
    pub fn statuses(&self) -> BTreeMap<String, NotifierStatus> {
        lock(&self.0.counters).iter().map(|(name, counter)| (name.clone(), counter.status.clone())).collect()
    }

    /// Starts a task for each new notifier, and wakes the tasks of notifiers that were edited or deleted.
    pub fn deliver(&self) {
        let (catalog, mut counters) = (self.0.runtime.catalog(), lock(&self.0.counters));
        let notifiers = &catalog.config.notifiers;
        let edited = counters.iter().filter(|(name, counter)| notifiers.get(*name) != Some(&counter.notifier));
        edited.for_each(|(_, counter)| counter.bell.notify_one());
        for (name, notifier) in notifiers {
            counters.entry(name.clone()).and_modify(|counter| counter.notifier = notifier.clone()).or_insert_with(
                || {
                    let bell = Arc::<Notify>::default();
                    tokio::spawn(self.clone().serve(name.clone(), bell.clone()));
                    Counter { notifier: notifier.clone(), bell, status: NotifierStatus::default(), refusal: None }
                },
            );
        }
    }

    pub fn wake(&self, notifier: &str) {
        lock(&self.0.counters).get(notifier).into_iter().for_each(|counter| counter.bell.notify_one());
    }

    async fn serve(self, name: String, bell: Arc<Notify>) {
        let (mut retry, mut head) = (FIRST_RETRY, Head::default());
        while let Some(notifier) = self.0.runtime.catalog().config.notifiers.get(&name).cloned() {
            let outcome = self.deliver_next(&name, &notifier, &mut head).await;
            if let Some(Counter { status, refusal, .. }) = lock(&self.0.counters).get_mut(&name) {
                match &outcome {
                    Ok(Turn::Delivered) => *refusal = None,
                    Ok(Turn::Refused(why)) => *refusal = Some(why.clone()),
                    Ok(Turn::Idle) | Err(_) => {}
                }
                let failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
                let error =
                    failure.into_iter().chain(refusal.clone()).reduce(|now, earlier| format!("{now}. {earlier}"));
                if let Some(error) = error.as_ref().filter(|error| status.error.as_ref() != Some(error)) {
                    tracing::warn!("The notifier {name} cannot deliver: {error}");
                }
                status.delivered_at = matches!(outcome, Ok(Turn::Delivered)).then(now).or(status.delivered_at);
                status.error = error;
            }
            match outcome {
                Ok(Turn::Delivered | Turn::Refused(_)) => retry = FIRST_RETRY,
                Ok(Turn::Idle) => bell.notified().await,
                Err(_) => {
                    _ = tokio::time::timeout(retry, bell.notified()).await;
                    retry = LONGEST_RETRY.min(2 * retry);
                }
            }
        }
        _ = self.0.store.delete_notices(&name, i64::MAX).await;
        lock(&self.0.counters).remove(&name);
    }

    /// Sends the first queued notice. After an error it is still the first.
    async fn deliver_next(&self, name: &str, notifier: &Notifier, head: &mut Head) -> Result<Turn> {
        let store = &self.0.store;
        let Some((id, notice)) = store.next_notice(name).await? else { return Ok(Turn::Idle) };
        // A notice's ID is the time at which it was queued, in microseconds.
        let id_before = |span: Span| (now().0 - span.0 as i64) * 1_000;
        if head.id != id {
            *head = Head { id, ..Head::default() };
        }
        if !head.is_finished {
            if let Err(error) = delivery::send(notifier, &notice, &mut head.progress).await {
                store.delete_notices(name, id_before(KEPT_FOR)).await?;
                return Err(error);
            }
            if !head.progress.put_off.is_empty() && id > id_before(PUT_OFF_FOR) {
                bail!(head.progress.put_off.join("; "));
            }
            head.is_finished = true;
        }
        store.delete_notices(name, id).await?;
        let faults = [head.progress.refused.as_slice(), &head.progress.put_off].concat().join("; ");
        Ok(match faults.is_empty() {
            true => Turn::Delivered,
            false => Turn::Refused(format!("The notice \"{}\" was not delivered whole: {faults}", notice.title)),
        })
    }

    pub async fn status(&self, name: &str) -> Result<NotifierStatus> {
        let status = lock(&self.0.counters).get(name).map(|counter| counter.status.clone()).unwrap_or_default();
        Ok(NotifierStatus { queued: self.0.store.queued_notices(name).await?, ..status })
    }

    /// Sends a notice at once, past the queue.
    pub async fn test(&self, name: &str, notifier: &Notifier) -> Result<()> {
        let (title, message) = (format!("A test of the notifier {name}"), "Alerts will arrive like this.".to_owned());
        let notice = self.notice(name, title, message, &format!("notifiers/{name}"));
        let mut progress = Progress::default();
        delivery::send(notifier, &notice, &mut progress).await?;
        let faults = [progress.refused, progress.put_off].concat();
        ensure!(faults.is_empty(), "The test was not delivered whole: {}", faults.join("; "));
        // A draft that works says nothing of the notifier that is stored.
        if let Some(counter) = lock(&self.0.counters).get_mut(name).filter(|counter| counter.notifier == *notifier) {
            (counter.refusal, counter.status.delivered_at) = (None, Some(now()));
            counter.bell.notify_one();
        }
        Ok(())
    }
}
