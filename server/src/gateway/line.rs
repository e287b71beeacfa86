//! The events that have been read ahead, and which of them may start. It does no I/O.

use std::collections::{HashSet, VecDeque};

use crate::store::Queued;

/// Far enough for other keys to be found behind a slow one.
const AHEAD_EVENTS: usize = 4_000;
const AHEAD_BYTES: usize = 4 << 20;
const TURN_BYTES: usize = 1 << 20;

/// An event waits for the earlier ones with its key, if it has one.
pub(super) type Key = Option<u64>;

/// The key that all events share where all keep their order. No others run beside it.
pub(super) const ORDERED: u64 = 0;

#[derive(Default)]
pub(super) struct Line {
    waiting: VecDeque<(Key, Queued)>,
    bytes: usize,
    /// All events up to this one are here, or in a turn, or done.
    pub read_to: u64,
    in_turns: HashSet<u64>,
    busy_keys: HashSet<u64>,
}

impl Line {
    /// How many events and bytes to read next, if it is worth a read.
    pub fn room(&self) -> Option<(usize, usize)> {
        let is_low = self.waiting.len() <= AHEAD_EVENTS / 2 && self.bytes <= AHEAD_BYTES / 2;
        is_low.then(|| (AHEAD_EVENTS / 2, AHEAD_BYTES - self.bytes))
    }

    pub fn push(&mut self, key: Key, queued: Queued) {
        self.read_to = queued.id;
        if !self.in_turns.contains(&queued.id) {
            self.bytes += queued.event.body.len();
            self.waiting.push_back((key, queued));
        }
    }

    /// The queue is to be read again from its start.
    pub fn rewind(&mut self) {
        (self.waiting, self.bytes, self.read_to) = (VecDeque::new(), 0, 0);
    }

    /// The places of the events for a turn. Those with one key may share it, since it takes them in order.
    fn next(&self, most: usize) -> impl Iterator<Item = usize> {
        let free = self
            .waiting
            .iter()
            .take(if self.busy_keys.contains(&ORDERED) { 0 } else { usize::MAX })
            .enumerate()
            .filter(|(_, (key, _))| key.is_none_or(|key| !self.busy_keys.contains(&key)));
        let fits = |bytes: &mut usize, (place, (_, queued)): (usize, &(Key, Queued))| {
            (std::mem::replace(bytes, *bytes + queued.event.body.len()) < TURN_BYTES).then_some(place)
        };
        free.scan(0, fits).take(most)
    }

    pub fn ready(&self, most: usize) -> usize {
        self.next(most).count()
    }

    pub fn take(&mut self, most: usize) -> (Vec<u64>, Vec<Queued>) {
        let places: Vec<usize> = self.next(most).collect();
        let taken = places.into_iter().enumerate().filter_map(|(gone, place)| self.waiting.remove(place - gone));
        let (keys, events): (Vec<Key>, Vec<Queued>) = taken.unzip();
        self.bytes -= events.iter().map(|queued| queued.event.body.len()).sum::<usize>();
        self.in_turns.extend(events.iter().map(|queued| queued.id));
        self.busy_keys.extend(keys.iter().flatten());
        (keys.into_iter().flatten().collect(), events)
    }

    pub fn release(&mut self, keys: &[u64], ids: &[u64]) {
        keys.iter().for_each(|key| _ = self.busy_keys.remove(key));
        ids.iter().for_each(|id| _ = self.in_turns.remove(id));
    }
}
