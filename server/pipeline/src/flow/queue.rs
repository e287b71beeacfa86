//! The units that have been read ahead. It says which may start, and gives them back in order. It does no I/O.

use std::collections::{BTreeSet, HashMap, VecDeque};

use super::unit::Unit;

/// Far enough for other partitions to be found behind a slow one, and for others to go on while a row is retried.
const AHEAD_UNITS: usize = 10_000;
const AHEAD_BYTES: usize = 8 << 20;

/// A unit's place in the order in which they were read.
pub(super) type Turn = u64;

struct Entry {
    /// Nothing while a thread has it.
    unit: Option<Unit>,
    is_done: bool,
    bytes: usize,
    /// How often it stands among the `followers` of unfinished units.
    awaits: usize,
    followers: Vec<Turn>,
}

#[derive(Default)]
pub(super) struct Queue {
    entries: VecDeque<Entry>,
    first: Turn,
    bytes: usize,
    ready: BTreeSet<Turn>,
    /// The last unfinished unit of each partition.
    tails: HashMap<u64, Turn>,
}

impl Queue {
    /// However large the units are, each thread can have one.
    pub fn has_room(&self, threads: usize) -> bool {
        self.entries.len() <= threads || self.entries.len() < AHEAD_UNITS.max(2 * threads) && self.bytes < AHEAD_BYTES
    }

    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    fn entry(&mut self, turn: Turn) -> &mut Entry {
        &mut self.entries[(turn - self.first) as usize]
    }

    pub fn push(&mut self, unit: Unit) {
        let (turn, bytes, mut awaits) = (self.first + self.entries.len() as u64, unit.bytes(), 0);
        for partition in &unit.partitions {
            if let Some(before) = self.tails.insert(*partition, turn).filter(|before| *before != turn) {
                self.entry(before).followers.push(turn);
                awaits += 1;
            }
        }
        self.ready.extend((awaits == 0).then_some(turn));
        self.bytes += bytes;
        self.entries.push_back(Entry { unit: Some(unit), is_done: false, bytes, awaits, followers: Vec::new() });
    }

    /// The earliest unit that no unit of its partitions is ahead of.
    pub fn start(&mut self) -> Option<(Turn, Unit)> {
        let turn = self.ready.pop_first()?;
        Some((turn, self.entry(turn).unit.take()?))
    }

    pub fn finish(&mut self, turn: Turn, unit: Unit) {
        for partition in &unit.partitions {
            if self.tails.get(partition) == Some(&turn) {
                self.tails.remove(partition);
            }
        }
        // Steps may have added much to its rows.
        let (bytes, entry) = (unit.bytes(), self.entry(turn));
        (entry.unit, entry.is_done) = (Some(unit), true);
        let (before, followers) = (std::mem::replace(&mut entry.bytes, bytes), std::mem::take(&mut entry.followers));
        self.bytes = self.bytes + bytes - before;
        for follower in followers {
            let entry = self.entry(follower);
            entry.awaits -= 1;
            if entry.awaits == 0 {
                self.ready.insert(follower);
            }
        }
    }

    /// Whether finished units have grown so large, while they wait for an earlier one, that no more should start.
    pub fn is_swollen(&self) -> bool {
        self.bytes > 2 * AHEAD_BYTES && self.entries.iter().any(|entry| entry.is_done)
    }

    /// The first unit, if it is done and the run can go on past it.
    pub fn retire(&mut self) -> Option<Unit> {
        let goes_on = |entry: &mut Entry| entry.is_done && entry.unit.as_ref().is_some_and(|unit| unit.halt.is_none());
        let entry = self.entries.pop_front_if(goes_on)?;
        self.first += 1;
        self.bytes -= entry.bytes;
        entry.unit
    }

    /// Those that are done, but behind one that is not or that has halted the run.
    pub fn into_stranded(self) -> impl Iterator<Item = Unit> {
        self.entries.into_iter().filter(|entry| entry.is_done).filter_map(|entry| entry.unit)
    }
}
