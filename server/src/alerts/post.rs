//! Each notifier's queue. It is delivered in order, by a task of its own, so that one which is down holds up no other.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use heddle_model::{Notice, NoticeState, Notifier, NotifierStatus, Span};
use tokio::sync::Notify;

use super::delivery;
use crate::runtime::Runtime;
use crate::store::Store;
use crate::vault::random_token;
use crate::{lock, now};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
/// Of a notifier that fails, older notices are dropped.
const KEPT_FOR: Span = Span(3 * Span::DAY.0);

#[derive(Clone)]
pub struct Post(Arc<Office>);

struct Office {
    runtime: Runtime,
    store: Store,
    public_url: String,
    counters: Mutex<BTreeMap<String, Counter>>,
}

struct Counter {
    /// As it was when its task last woke.
    notifier: Notifier,
    bell: Arc<Notify>,
    status: NotifierStatus,
}

impl Post {
    pub(super) fn new(runtime: Runtime, store: Store, public_url: String) -> Self {
        Self(Arc::new(Office { runtime, store, public_url, counters: Mutex::default() }))
    }

    pub(super) fn public_url(&self) -> &str {
        &self.0.public_url
    }

    /// Gives each new notifier its task, and wakes those of the ones that were edited or deleted.
    pub(super) fn deliver(&self) {
        let (catalog, mut counters) = (self.0.runtime.catalog(), lock(&self.0.counters));
        let notifiers = &catalog.config.notifiers;
        let edited = counters.iter().filter(|(name, counter)| notifiers.get(*name) != Some(&counter.notifier));
        edited.for_each(|(_, counter)| counter.bell.notify_one());
        for (name, notifier) in notifiers {
            counters.entry(name.clone()).and_modify(|counter| counter.notifier = notifier.clone()).or_insert_with(
                || {
                    let bell = Arc::<Notify>::default();
                    tokio::spawn(self.clone().serve(name.clone(), bell.clone()));
                    Counter { notifier: notifier.clone(), bell, status: NotifierStatus::default() }
                },
            );
        }
    }

    pub(super) fn wake(&self, notifier: &str) {
        lock(&self.0.counters).get(notifier).into_iter().for_each(|counter| counter.bell.notify_one());
    }

    async fn serve(self, name: String, bell: Arc<Notify>) {
        let (mut retry, mut last_sent) = (FIRST_RETRY, None);
        while let Some(notifier) = self.0.runtime.catalog().config.notifiers.get(&name).cloned() {
            let outcome =
                self.deliver_next(&name, &notifier, &mut last_sent).await.map_err(|error| format!("{error:#}"));
            if let Some(Counter { status, .. }) = lock(&self.0.counters).get_mut(&name) {
                if let Some(error) = outcome.as_ref().err().filter(|error| status.error.as_ref() != Some(error)) {
                    tracing::warn!("The notifier {name} cannot deliver, and keeps trying: {error}");
                }
                status.delivered_at = (outcome == Ok(true)).then(now).or(status.delivered_at);
                status.error = outcome.clone().err();
            }
            match outcome {
                Ok(true) => retry = FIRST_RETRY,
                Ok(false) => bell.notified().await,
                Err(_) => {
                    _ = tokio::time::timeout(retry, bell.notified()).await;
                    retry = LONGEST_RETRY.min(2 * retry);
                }
            }
        }
        _ = self.0.store.delete_notices(&name, i64::MAX).await;
        lock(&self.0.counters).remove(&name);
    }

    /// Returns whether there was one.
    async fn deliver_next(&self, name: &str, notifier: &Notifier, last_sent: &mut Option<i64>) -> Result<bool> {
        let store = &self.0.store;
        let Some((id, notice)) = store.next_notice(name).await? else { return Ok(false) };
        // On a full disk, one that has been sent stays in the queue.
        let sent = if *last_sent == Some(id) { Ok(()) } else { delivery::send(notifier, &notice).await };
        *last_sent = sent.is_ok().then_some(id);
        // A notice's ID is the time at which it was queued, in microseconds.
        store.delete_notices(name, if sent.is_ok() { id } else { (now().0 - KEPT_FOR.0 as i64) * 1_000 }).await?;
        sent.map(|()| true)
    }

    pub async fn status(&self, name: &str) -> Result<NotifierStatus> {
        let status = lock(&self.0.counters).get(name).map(|counter| counter.status.clone()).unwrap_or_default();
        Ok(NotifierStatus { queued: self.0.store.queued_notices(name).await?, ..status })
    }

    /// Sends a notice at once, past the queue.
    pub async fn test(&self, name: &str, notifier: &Notifier) -> Result<()> {
        let (title, message) = (format!("A test of the notifier {name}"), "Alerts will arrive like this.".to_owned());
        let url = format!("{}/notifiers/{name}", self.public_url());
        let (id, text) = (random_token()[..32].to_owned(), delivery::for_chat(&[&title, &message, &url]));
        let (state, name) = (NoticeState::Test, name.to_owned());
        delivery::send(notifier, &Notice { id, event: None, state, name, time: now(), title, message, url, text }).await
    }
}
