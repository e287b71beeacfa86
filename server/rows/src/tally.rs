//! Counts how often each row has come: the first in memory, the rest in a hash table on disk.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::{Error, Result, unnamed_file};

const MEMORY_ROWS: usize = if cfg!(test) { 10 } else { 200_000 };
/// A key and its count. A count of 0 marks a free slot.
const SLOT_BYTES: u64 = 16;

pub struct Tally {
    folder: PathBuf,
    memory: HashMap<u64, u64>,
    file: Option<File>,
    /// Twice as many as there are rows, so that a free one is always near.
    slots: u64,
}

impl Tally {
    /// For at most so many different rows.
    pub fn new(folder: PathBuf, rows: u64) -> Self {
        Self { folder, memory: HashMap::new(), file: None, slots: 2 * rows + 1 }
    }

    /// Counts a row, and returns which occurrence it is, from 1. It may block.
    pub fn count(&mut self, fingerprint: u128) -> Result<u64> {
        // Two rows that share these bits only share a counter, which still tells equal rows apart.
        let key = fingerprint as u64;
        if self.memory.len() < MEMORY_ROWS || self.memory.contains_key(&key) {
            return Ok(*self.memory.entry(key).and_modify(|count| *count += 1).or_insert(1));
        }
        let file = match self.file.take() {
            Some(file) => self.file.insert(file),
            None => {
                let file = unnamed_file(&self.folder)?;
                file.set_len(self.slots * SLOT_BYTES)?;
                self.file.insert(file)
            }
        };
        for slot in (key % self.slots..self.slots).chain(0..key % self.slots) {
            let mut words = [[0; 8]; 2];
            file.read_exact_at(words.as_flattened_mut(), slot * SLOT_BYTES)?;
            let [own, count] = words.map(u64::from_le_bytes);
            if count == 0 || own == key {
                file.write_all_at([key, count + 1].map(u64::to_le_bytes).as_flattened(), slot * SLOT_BYTES)?;
                return Ok(count + 1);
            }
        }
        Err(Error::new("there are more rows than were read"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_go_on_in_a_file_that_has_no_name() {
        let folder = tempfile::tempdir().unwrap();
        let mut tally = Tally::new(folder.path().into(), 1_000);
        for pass in 1..=3 {
            // Their first choice is the same slot, near the table's end.
            assert!((0..1_000).all(|row| tally.count(row * 2_001 + 1_990).unwrap() == pass));
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
