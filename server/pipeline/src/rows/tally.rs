//! Counts how often each row has come: the first in memory, the rest in a file.

use std::collections::HashMap;
use std::path::PathBuf;

use rusqlite::Connection;

use crate::error::Result;

const MEMORY_ROWS: usize = if cfg!(test) { 10 } else { 200_000 };

pub(crate) struct Tally {
    folder: PathBuf,
    memory: HashMap<i64, u64>,
    file: Option<Connection>,
}

impl Tally {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, memory: HashMap::new(), file: None }
    }

    /// Counts a row, and returns which occurrence it is, from 1. It may block.
    pub fn count(&mut self, fingerprint: u128) -> Result<u64> {
        // Two rows that share these bits only share a counter, which still tells equal rows apart.
        let key = fingerprint as i64;
        if self.memory.len() < MEMORY_ROWS || self.memory.contains_key(&key) {
            return Ok(*self.memory.entry(key).and_modify(|count| *count += 1).or_insert(1));
        }
        let file = match self.file.take() {
            Some(file) => self.file.insert(file),
            None => self.file.insert(self.open()?),
        };
        if file.prepare_cached("INSERT OR IGNORE INTO seen VALUES (?1, 1)")?.execute([key])? == 1 {
            return Ok(1);
        }
        let mut count = file.prepare_cached("UPDATE seen SET count = count + 1 WHERE key = ?1 RETURNING count")?;
        Ok(count.query_row([key], |row| row.get::<_, i64>(0))?.unsigned_abs())
    }

    /// The file loses its name at once, so not even a crash leaves it behind.
    fn open(&self) -> Result<Connection> {
        std::fs::create_dir_all(&self.folder)?;
        let named = tempfile::NamedTempFile::new_in(&self.folder)?;
        let file = Connection::open(named.path())?;
        file.execute_batch(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -8192; BEGIN; \
             CREATE TABLE seen (key INTEGER PRIMARY KEY, count INTEGER NOT NULL)",
        )?;
        Ok(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_go_on_in_a_file_that_has_no_name() {
        let folder = tempfile::tempdir().unwrap();
        let mut tally = Tally::new(folder.path().into());
        for round in 1..=3 {
            assert!((0..1_000).all(|row| tally.count(row).unwrap() == round));
        }
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
