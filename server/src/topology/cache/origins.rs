//! Where each cached change came from, in a few bytes. The names of files and CIs are kept once.

use heddle_model::ItemOrigin;
use heddle_runner::Provenance;

/// A row's number and line, and the places of its file and of the CI among the enrichment's.
#[derive(Clone, Copy)]
pub struct Mark {
    pub row: u64,
    line: u32,
    file: u32,
    ci: u32,
}

const NO_CI: u32 = u32::MAX;

impl Mark {
    pub const BYTES: usize = 20;

    /// `handle` is the CI's `ref` within its row, which is its place among the enrichment's `cis`.
    pub fn of_ci(self, handle: Option<&str>) -> Self {
        Self { ci: handle.and_then(|handle| handle.parse().ok()).unwrap_or(NO_CI), ..self }
    }

    pub fn write(self, record: &mut Vec<u8>) {
        record.extend(self.row.to_le_bytes());
        record.extend([self.line, self.file, self.ci].map(u32::to_le_bytes).as_flattened());
    }

    /// Also returns the rest of the record.
    pub fn read(record: &[u8]) -> Option<(Self, &[u8])> {
        let (mark, rest) = record.split_at_checked(Self::BYTES)?;
        let (row, words) = mark.split_first_chunk()?;
        let [line, file, ci] = <[[u8; 4]; 3]>::try_from(words.as_chunks().0).ok()?.map(u32::from_le_bytes);
        Some((Self { row: u64::from_le_bytes(*row), line, file, ci }, rest))
    }
}

pub struct Origins {
    files: Vec<String>,
    /// The `ref` of each of the enrichment's `cis`.
    refs: Vec<Option<String>>,
}

impl Origins {
    pub fn new(refs: Vec<Option<String>>) -> Self {
        Self { files: Vec::new(), refs }
    }

    pub fn mark(&mut self, Provenance { number, file, line, .. }: Provenance<'_>) -> Mark {
        if self.files.last().is_none_or(|last| last != file) {
            self.files.push(file.to_owned());
        }
        Mark { row: number, line, file: self.files.len() as u32 - 1, ci: NO_CI }
    }

    pub fn of(&self, mark: Mark) -> Option<ItemOrigin> {
        let origin = ItemOrigin {
            file: self.files.get(mark.file as usize).filter(|file| !file.is_empty()).cloned(),
            line: Some(mark.line).filter(|line| *line > 0),
            handle: self.refs.get(mark.ci as usize).cloned().flatten(),
        };
        (origin != ItemOrigin::default()).then_some(origin)
    }
}
