//! Replaying and discarding failed events. One that could overwrite a newer event is replayed only on request.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use anyhow::{Result, anyhow};
use heddle_model::{ChosenEvents, counted};

use super::Gateway;
use super::plan::GatewayPlan;
use crate::lock;
use crate::store::{Entry, Queued, Replayable};

const IDS_PER_ENTRY: usize = 1_000;

/// An event's ID and its key.
type Keyed = (u64, Option<u64>);

/// The events in tasks, which the store does not yet know to have been written.
#[derive(Default)]
pub(super) struct Active {
    /// A replay holds this lock from its check to its commit, so that no task begins in between.
    pub gate: tokio::sync::Mutex<()>,
    /// Each task's events, by the ID of the first.
    tasks: Mutex<BTreeMap<u64, Vec<Keyed>>>,
}

impl Active {
    pub fn begin(&self, events: &[Queued]) {
        let keyed = events.iter().map(|queued| (queued.id, queued.key)).collect();
        lock(&self.tasks).extend(events.first().map(|first| (first.id, keyed)));
    }

    pub fn end(&self, ids: &[u64]) {
        ids.first().inspect(|first| _ = lock(&self.tasks).remove(first));
    }

    /// Forgets all tasks, including any that panicked and so never called `end`.
    pub fn clear(&self) {
        lock(&self.tasks).clear();
    }
}

/// A failed event, and a later one that it could overwrite.
struct Overtaken {
    id: u64,
    /// `None` if the failed event's key is unknown, so that any later event may share it.
    by: Option<u64>,
}

impl Gateway {
    /// Puts failed events back in their old places in the queue. Returns how many, or else what the user must decide.
    pub async fn replay(
        &self,
        ChosenEvents { ids, force, skip_overtaken }: ChosenEvents,
    ) -> Result<Result<u64, String>> {
        let mut ids = self.chosen(ids).await?;
        let _gate = self.active.gate.lock().await;
        let overtaken = if force { Vec::new() } else { self.overtaken(&ids).await? };
        if let Some(first) = overtaken.first().filter(|_| !skip_overtaken) {
            return Ok(Err(question(first, overtaken.len() - 1)));
        }
        ids.retain(|id| overtaken.binary_search_by_key(id, |event| event.id).is_err());
        self.enter_in_parts(&ids, Entry::Replay).await.map(Ok)
    }

    pub async fn discard(&self, ids: Option<Vec<u64>>) -> Result<u64> {
        self.enter_in_parts(&self.chosen(ids).await?, Entry::Discard).await
    }

    /// The chosen IDs in order, or those of all failed events if `ids` is `None`.
    async fn chosen(&self, ids: Option<Vec<u64>>) -> Result<Vec<u64>> {
        let Some(mut ids) = ids else { return self.commons.store.failed_event_ids(&self.queue.name).await };
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    async fn enter_in_parts(&self, ids: &[u64], entry: fn(Vec<u64>) -> Entry) -> Result<u64> {
        let mut count = 0;
        for ids in ids.chunks(IDS_PER_ENTRY) {
            count += self.queue.submit(entry(ids.to_vec())).await.map_err(|error| anyhow!(error))?;
        }
        Ok(count)
    }

    async fn overtaken(&self, ids: &[u64]) -> Result<Vec<Overtaken>> {
        let (store, gateway) = (&self.commons.store, self.id());
        let plan = GatewayPlan::new(gateway, &self.commons.runtime.catalog(), &store.id).filter(|plan| plan.overwrites);
        let Some(plan) = plan else { return Ok(Vec::new()) };
        // Read the running tasks before the store, so that a task which ends in between is found in the store.
        let mut active: Vec<Keyed> = lock(&self.active.tasks).values().flatten().copied().collect();
        active.sort_unstable();
        let last = active.last().map_or(0, |(id, _)| *id).max(self.queue.counts().totals.last_processed);
        let active: HashMap<String, u64> =
            active.into_iter().filter_map(|(id, key)| Some((plan.stored_key(key?), id))).collect();
        let mut overtaken = Vec::new();
        for ids in ids.chunks(IDS_PER_ENTRY) {
            for Replayable { id, key, overtaken_by } in store.replayable_events(gateway, ids).await? {
                let key = key.filter(|key| plan.could_have_made(key));
                let by = overtaken_by.or(key.as_ref().and_then(|key| active.get(key).copied().filter(|by| *by > id)));
                overtaken.extend((by.is_some() || key.is_none() && last > id).then_some(Overtaken { id, by }));
            }
        }
        Ok(overtaken)
    }
}

fn question(Overtaken { id, by }: &Overtaken, others: usize) -> String {
    let first = match by {
        Some(by) => format!("Event {id} would overwrite event {by}, which is newer and has the same key."),
        None => format!("Event {id} may overwrite a newer one that has been processed since, as its key is not known."),
    };
    match others {
        0 => first,
        _ => format!("{first} The same goes for {}.", counted(others as u64, "more event")),
    }
}
