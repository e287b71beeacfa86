//! The events that have been read ahead, and which of them may start. It does no I/O.

use std::collections::HashSet;

use heddle_runner::KeyedQueue;

use crate::store::Queued;

/// Enough to find events with other keys behind those of a slow key.
const AHEAD_EVENTS: usize = 4_000;
const AHEAD_BYTES: usize = 4 << 20;
const TASK_BYTES: usize = 1 << 20;

/// An event waits for the earlier ones with its key, if it has one.
pub(super) type Key = Option<u64>;

/// The key that every event gets when all must keep their order. No other task starts while it is busy.
pub(super) const ORDERED: u64 = 0;

#[derive(Default)]
pub(super) struct ReadAhead {
    waiting: KeyedQueue<(Key, Queued)>,
    bytes: usize,
    /// Every event up to this ID is waiting here, in a task, or done.
    pub read_to: u64,
    in_tasks: HashSet<u64>,
}

impl ReadAhead {
    /// How many events and bytes to read next, if it is worth a read.
    pub fn room(&self) -> Option<(usize, usize)> {
        let is_low = self.waiting.waiting() <= AHEAD_EVENTS / 2 && self.bytes <= AHEAD_BYTES / 2;
        is_low.then(|| (AHEAD_EVENTS / 2, AHEAD_BYTES - self.bytes))
    }

    pub fn push(&mut self, key: Key, queued: Queued) {
        self.read_to = queued.id;
        if !self.in_tasks.contains(&queued.id) {
            self.bytes += queued.event.body.len();
            self.waiting.push(Vec::from_iter(key), (key, queued));
        }
    }

    /// Drops the waiting events, so that the queue is read again from its start.
    pub fn rewind(&mut self) {
        self.waiting.clear();
        (self.bytes, self.read_to) = (0, 0);
    }

    /// How many events could be taken together now.
    pub fn ready(&self, most: usize) -> usize {
        let (most, mut bytes) = (if self.waiting.is_busy(ORDERED) { 0 } else { most }, 0);
        let fits = |(_, (_, queued)): &(u64, &(Key, Queued))| {
            bytes += queued.event.body.len();
            bytes - queued.event.body.len() < TASK_BYTES
        };
        self.waiting.next().take_while(fits).take(most).count()
    }

    pub fn take(&mut self, most: usize) -> (Vec<u64>, Vec<Queued>) {
        let taken = self.waiting.take(self.ready(most));
        let (keys, events): (Vec<Key>, Vec<Queued>) = taken.into_iter().map(|(_, event)| event).unzip();
        self.bytes -= events.iter().map(|queued| queued.event.body.len()).sum::<usize>();
        self.in_tasks.extend(events.iter().map(|queued| queued.id));
        (keys.into_iter().flatten().collect(), events)
    }

    pub fn release(&mut self, keys: &[u64], ids: &[u64]) {
        self.waiting.release(keys);
        ids.iter().for_each(|id| _ = self.in_tasks.remove(id));
    }
}
