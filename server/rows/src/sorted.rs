//! Sorts any number of small records in bounded memory: runs of them go to a file, and are then merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::{Result, unnamed_file};

pub(crate) type Record = [u64; 3];

const RUN_RECORDS: usize = if cfg!(test) { 50 } else { 1 << 19 };
const RECORD_BYTES: usize = size_of::<Record>();
/// So many of a run's records are read back at a time.
const READ_RECORDS: usize = if cfg!(test) { 7 } else { 512 };

pub(crate) struct Sorter {
    folder: PathBuf,
    memory: Vec<Record>,
    file: Option<File>,
    /// Where each run is in the file, in records.
    runs: Vec<Range<u64>>,
}

impl Sorter {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, memory: Vec::new(), file: None, runs: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, record: Record) -> Result<()> {
        self.memory.push(record);
        if self.memory.len() < RUN_RECORDS { Ok(()) } else { self.spill() }
    }

    fn spill(&mut self) -> Result<()> {
        self.memory.sort_unstable();
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(unnamed_file(&self.folder)?),
        };
        for records in self.memory.chunks(8 * READ_RECORDS) {
            let words = Vec::from_iter(records.as_flattened().iter().map(|word| word.to_le_bytes()));
            file.write_all(words.as_flattened())?;
        }
        let start = self.runs.last().map_or(0, |run| run.end);
        self.runs.push(start..start + self.memory.len() as u64);
        self.memory.clear();
        Ok(())
    }
}

struct Run<'a> {
    file: Option<&'a File>,
    unread: Range<u64>,
    read: std::vec::IntoIter<Record>,
}

impl Run<'_> {
    #[inline]
    fn next(&mut self) -> Result<Option<Record>> {
        if let Some(file) = self.file.filter(|_| self.read.len() == 0 && !self.unread.is_empty()) {
            let count = (self.unread.end - self.unread.start).min(READ_RECORDS as u64);
            let mut bytes = vec![0; count as usize * RECORD_BYTES];
            file.read_exact_at(&mut bytes, self.unread.start * RECORD_BYTES as u64)?;
            self.unread.start += count;
            let records = bytes.as_chunks::<8>().0.as_chunks::<3>().0.iter().map(|words| words.map(u64::from_le_bytes));
            self.read = Vec::from_iter(records).into_iter();
        }
        Ok(self.read.next())
    }
}

/// Gives the records of all of these in order.
pub(crate) fn merge(sorters: &mut [Sorter], mut take: impl FnMut(Record) -> Result<()>) -> Result<()> {
    let mut runs = Vec::new();
    for Sorter { memory, file, runs: spilled, .. } in sorters {
        memory.sort_unstable();
        runs.push(Run { file: None, unread: 0..0, read: std::mem::take(memory).into_iter() });
        let file = file.as_ref();
        runs.extend(spilled.iter().map(|run| Run { file, unread: run.clone(), read: Default::default() }));
    }
    let mut heads = BinaryHeap::new();
    for (index, run) in runs.iter_mut().enumerate() {
        heads.extend(run.next()?.map(|record| Reverse((record, index))));
    }
    while let Some(mut head) = heads.peek_mut() {
        let Reverse((record, index)) = *head;
        take(record)?;
        match runs[index].next()? {
            Some(next) => *head = Reverse((next, index)),
            None => drop(PeekMut::pop(head)),
        }
    }
    Ok(())
}
