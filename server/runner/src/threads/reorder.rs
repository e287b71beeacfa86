//! The work items that have been read ahead. It says which may start, and gives them back in order. It does no I/O.

use std::collections::VecDeque;

use super::work_item::WorkItem;
use crate::KeyedQueue;

/// Far enough for other partitions to be found behind a slow one, and for others to go on while a row is retried.
const AHEAD_ITEMS: usize = 10_000;
const AHEAD_BYTES: usize = 8 << 20;

/// A work item's place in the order in which they were read.
pub(crate) type Sequence = u64;

struct Entry {
    /// Set once it is done.
    work_item: Option<WorkItem>,
    bytes: usize,
}

#[derive(Default)]
pub(crate) struct ReorderBuffer {
    order: KeyedQueue<WorkItem>,
    entries: VecDeque<Entry>,
    first: Sequence,
    bytes: usize,
}

impl ReorderBuffer {
    /// However large the work items are, each thread can have one.
    pub fn has_room(&self, threads: usize) -> bool {
        self.entries.len() <= threads || self.entries.len() < AHEAD_ITEMS.max(2 * threads) && self.bytes < AHEAD_BYTES
    }

    pub fn ready(&self) -> usize {
        self.order.ready()
    }

    pub fn push(&mut self, work_item: WorkItem) {
        self.bytes += work_item.bytes();
        self.entries.push_back(Entry { work_item: None, bytes: work_item.bytes() });
        self.order.push(work_item.partitions.clone(), work_item);
    }

    /// The earliest work item that no work item of its partitions is ahead of.
    pub fn start(&mut self) -> Option<(Sequence, WorkItem)> {
        self.order.take(1).pop()
    }

    pub fn finish(&mut self, sequence: Sequence, work_item: WorkItem) {
        self.order.release(&work_item.partitions);
        // Steps may have added much to its rows.
        let (bytes, entry) = (work_item.bytes(), &mut self.entries[(sequence - self.first) as usize]);
        self.bytes = self.bytes + bytes - entry.bytes;
        *entry = Entry { work_item: Some(work_item), bytes };
    }

    /// Whether finished work items have grown so large, while they wait for an earlier one, that no more should start.
    pub fn is_swollen(&self) -> bool {
        self.bytes > 2 * AHEAD_BYTES && self.entries.iter().any(|entry| entry.work_item.is_some())
    }

    /// The first work item, if it is done and the run can go on past it.
    pub fn retire(&mut self) -> Option<WorkItem> {
        let goes_on = |entry: &mut Entry| entry.work_item.as_ref().is_some_and(|work_item| work_item.halt.is_none());
        let entry = self.entries.pop_front_if(goes_on)?;
        self.first += 1;
        self.bytes -= entry.bytes;
        entry.work_item
    }

    /// Those that are done, but behind one that is not or that has halted the run.
    pub fn into_stranded(self) -> impl Iterator<Item = WorkItem> {
        self.entries.into_iter().filter_map(|entry| entry.work_item)
    }
}
