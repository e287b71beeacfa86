//! The payloads of a cache: in memory while they are few, then in a file that goes when the process does.

use std::fs::File;
use std::io::{Result, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use heddle_engine::topology::ChangeId;

const BUFFER_BYTES: usize = 1 << 20;
/// A record's header holds the `SpillOffset` of the same change's previous record, so that they form a chain.
const HEADER_BYTES: usize = 16;

#[derive(Clone, Copy, Default)]
struct SpillOffset {
    offset: u64,
    /// 0 if there is no record.
    length: u32,
    /// When this payload was last added, by a counter of all additions.
    sequence: u32,
}

pub struct Spill {
    folder: PathBuf,
    file: Option<File>,
    written: u64,
    sequence: u32,
    buffer: Vec<u8>,
    /// By change: its latest record, and a hash of that record's content.
    latest: Vec<(SpillOffset, u64)>,
}

impl Spill {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, file: None, written: 0, sequence: 0, buffer: Vec::new(), latest: Vec::new() }
    }

    /// Keeps a payload, unless the change's latest one has the same hash, `meaning`.
    pub fn add(&mut self, change: ChangeId, meaning: u64, payload: &[u8]) -> Result<()> {
        let at = change.0 as usize;
        self.latest.resize(self.latest.len().max(at + 1), Default::default());
        let (before, said) = self.latest[at];
        self.sequence = self.sequence.saturating_add(1);
        if before.length > 0 && said == meaning {
            self.latest[at].0.sequence = self.sequence;
            return Ok(());
        }
        let place = SpillOffset {
            offset: self.written + self.buffer.len() as u64,
            length: (HEADER_BYTES + payload.len()) as u32,
            sequence: self.sequence,
        };
        self.latest[at] = (place, meaning);
        self.buffer.extend(before.offset.to_le_bytes());
        self.buffer.extend(before.length.to_le_bytes());
        self.buffer.extend(before.sequence.to_le_bytes());
        self.buffer.extend(payload);
        if self.buffer.len() >= BUFFER_BYTES {
            let file = match &mut self.file {
                Some(file) => file,
                none => none.insert(tempfile::tempfile_in(&self.folder)?),
            };
            file.write_all(&self.buffer)?;
            self.written += self.buffer.len() as u64;
            self.buffer.clear();
        }
        Ok(())
    }

    /// A change's payloads with their sequence numbers, the latest first.
    pub fn payloads(&self, change: ChangeId) -> impl Iterator<Item = Result<(u32, Vec<u8>)>> {
        let mut next = self.latest.get(change.0 as usize).map(|(place, _)| *place).unwrap_or_default();
        std::iter::from_fn(move || {
            let place = std::mem::take(&mut next);
            (place.length > 0).then(|| {
                let mut record = self.read(place)?;
                let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte));
                let [offset, length, sequence] = [0..8, 8..12, 12..HEADER_BYTES].map(|part| number(&record[part]));
                next = SpillOffset { offset, length: length as u32, sequence: sequence as u32 };
                record.drain(..HEADER_BYTES);
                Ok((place.sequence, record))
            })
        })
    }

    fn read(&self, SpillOffset { offset, length, .. }: SpillOffset) -> Result<Vec<u8>> {
        let mut record = vec![0; length as usize];
        match self.file.as_ref().filter(|_| offset < self.written) {
            Some(file) => file.read_exact_at(&mut record, offset)?,
            None => record.copy_from_slice(&self.buffer[(offset - self.written) as usize..][..length as usize]),
        }
        Ok(record)
    }
}
