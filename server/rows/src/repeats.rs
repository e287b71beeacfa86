//! Finds the keys that come more than once among any number of rows, in bounded memory.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, Write};
use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::{Result, unnamed_file};

const KEYS_IN_MEMORY: usize = if cfg!(test) { 100 } else { 1 << 19 };
/// Beyond that, keys go to this many files by one of their bytes, and each file is then looked through by itself.
const PARTS: usize = 64;

/// The hash of a key, which is wide enough to stand for it.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyHash(u128);

impl KeyHash {
    /// With one more of the key's values.
    pub fn and(self, value: &[u8]) -> Self {
        Self(xxh3_128_with_seed(value, self.0 as u64) ^ self.0.rotate_left(1))
    }
}

pub struct Repeats {
    folder: PathBuf,
    /// Which byte of a hash chooses its file.
    depth: usize,
    memory: Vec<KeyHash>,
    parts: Vec<BufWriter<File>>,
    /// Those that were repeated within one filling of the memory.
    found: Vec<KeyHash>,
    limit: usize,
}

impl Repeats {
    /// It is to find no more than `limit` of them. Its methods may block.
    pub fn new(folder: PathBuf, limit: usize) -> Self {
        Self { folder, depth: 0, memory: Vec::new(), parts: Vec::new(), found: Vec::new(), limit }
    }

    pub fn add(&mut self, key: KeyHash) -> Result<()> {
        self.memory.push(key);
        if self.memory.len() < KEYS_IN_MEMORY { Ok(()) } else { self.spill() }
    }

    /// Leaves each key once.
    fn sort(&mut self) {
        self.memory.sort_unstable();
        let repeated = self.memory.chunk_by(KeyHash::eq).filter(|same| same.len() > 1).map(|same| same[0]);
        self.found.extend(repeated.take(self.limit.saturating_sub(self.found.len())));
        self.memory.dedup();
    }

    fn spill(&mut self) -> Result<()> {
        self.sort();
        while self.parts.len() < PARTS {
            self.parts.push(BufWriter::new(unnamed_file(&self.folder)?));
        }
        for bytes in self.memory.drain(..).map(|key| key.0.to_le_bytes()) {
            self.parts[usize::from(bytes[self.depth % bytes.len()]) % PARTS].write_all(&bytes)?;
        }
        Ok(())
    }

    /// In order.
    pub fn finish(mut self) -> Result<Vec<KeyHash>> {
        if self.parts.is_empty() {
            self.sort()
        } else {
            self.spill()?
        }
        for part in self.parts {
            let mut file = part.into_inner().map_err(|error| error.into_error())?;
            let (keys, mut bytes) = (file.stream_position()? / 16, [0; 16]);
            file.rewind()?;
            let mut file = BufReader::new(file);
            let mut inner =
                Self { depth: self.depth + 1, ..Self::new(self.folder.clone(), self.limit - self.found.len()) };
            for _ in 0..keys {
                file.read_exact(&mut bytes)?;
                inner.add(KeyHash(u128::from_le_bytes(bytes)))?;
            }
            self.found.extend(inner.finish()?);
        }
        self.found.sort_unstable();
        self.found.dedup();
        Ok(self.found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_found_however_far_apart_they_are() {
        let key = |number: u32| KeyHash::default().and(&number.to_le_bytes());
        let mut repeats = Repeats::new(std::env::temp_dir(), 10);
        (0..9_000).chain([0, 4_500, 8_999]).chain([7; 300]).for_each(|number| repeats.add(key(number)).unwrap());
        let mut expected = [0, 7, 4_500, 8_999].map(key);
        expected.sort_unstable();
        assert!(repeats.finish().unwrap() == expected);
        assert!(key(1).and(b"2") != key(2).and(b"1"));
    }
}
