//! Holds batches between reading and loading: the first in memory, the rest in a file.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Batch, Error, OpenSpool, OpenSpoolWriter, Provenance, Result, Value};

const MEMORY_BYTES: usize = 1 << 20;

/// A clone shares the file, so only one that is finished may be cloned.
#[derive(Clone)]
pub struct Spool {
    folder: PathBuf,
    memory: Vec<Batch>,
    memory_bytes: usize,
    file: Option<Arc<File>>,
    batches: usize,
    rows: u64,
    bytes: u64,
    /// Set if it follows another that is still being filled.
    open_spool: Option<Arc<OpenSpool>>,
}

/// A temporary file. It has no name, so not even a crash leaves it behind.
pub fn unnamed_file(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    tempfile::tempfile_in(folder)
}

/// A place between two batches.
#[derive(Clone, Copy, Default)]
pub struct SpoolPosition {
    batch: usize,
    offset: u64,
}

impl Spool {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            memory: Vec::new(),
            memory_bytes: 0,
            file: None,
            batches: 0,
            rows: 0,
            bytes: 0,
            open_spool: None,
        }
    }

    /// Where it spills.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn rows(&self) -> u64 {
        self.open_spool.as_ref().map_or(self.rows, |open_spool| open_spool.rows())
    }

    /// Of the batches that it was given itself.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// A spool that also gives the batches which this one gets later, as far as they are [shown](Self::show).
    /// This one must have begun its file.
    pub fn follower(&self) -> (Self, OpenSpoolWriter) {
        let writer = OpenSpoolWriter::default();
        self.show(&writer);
        (Self { open_spool: Some(writer.0.clone()), ..self.clone() }, writer)
    }

    pub fn show(&self, writer: &OpenSpoolWriter) {
        writer.reach(self.batches, self.rows);
    }

    /// Set if it is a [follower](Self::follower).
    pub fn open_spool(&self) -> Option<&Arc<OpenSpool>> {
        self.open_spool.as_ref()
    }

    /// Blocks until so many batches can be taken from a position without waiting, or all that there will be.
    pub fn wait_for(&self, position: SpoolPosition, batches: usize) -> Result<()> {
        let Some(open_spool) = &self.open_spool else { return Ok(()) };
        for batch in (position.batch..).take(batches) {
            if !open_spool.has_more_than(batch)? {
                break;
            }
        }
        Ok(())
    }

    pub fn is_small(&self) -> bool {
        self.file.is_none()
    }

    pub fn push(&mut self, batch: Batch) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        self.batches += 1;
        self.bytes += batch.bytes() as u64;
        self.rows += batch.len() as u64;
        if self.is_small() && self.memory_bytes + batch.bytes() <= MEMORY_BYTES {
            self.memory_bytes += batch.bytes();
            self.memory.push(batch);
            return Ok(());
        }
        self.write(&batch)
            .map_err(|error| Error::from(error).within(format!("cannot keep rows in {}", self.folder.display())))
    }

    fn write(&mut self, batch: &Batch) -> io::Result<()> {
        batch.write_to(&mut self.spill()?)
    }

    /// All later batches go to its file.
    pub fn spill(&mut self) -> io::Result<&File> {
        let file = self.file.take().map_or_else(|| unnamed_file(&self.folder).map(Arc::new), Ok)?;
        Ok(self.file.insert(file))
    }

    /// The batch at a position, which moves past it.
    pub fn next(&self, position: &mut SpoolPosition) -> Option<Result<Cow<'_, Batch>>> {
        if position.batch >= self.batches {
            match self.open_spool.as_ref()?.has_more_than(position.batch) {
                Ok(true) => {}
                ended => return ended.err().map(Err),
            }
        }
        position.batch += 1;
        if let Some(batch) = self.memory.get(position.batch - 1) {
            return Some(Ok(Cow::Borrowed(batch)));
        }
        let file = self.file.as_ref()?;
        let batch = Batch::read_from(|length| {
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, position.offset)?;
            position.offset += length as u64;
            Ok(bytes)
        });
        Some(batch.map(Cow::Owned).map_err(Error::from))
    }

    pub fn batches(&self) -> impl Iterator<Item = Result<Cow<'_, Batch>>> {
        let mut position = SpoolPosition::default();
        std::iter::from_fn(move || self.next(&mut position))
    }
}

/// Fills a spool with rows that keep the numbers that the origin gave them.
pub struct Spooler {
    spool: Spool,
    batch: Batch,
}

impl Spooler {
    pub fn new(folder: PathBuf) -> Self {
        Self { spool: Spool::new(folder), batch: Batch::default() }
    }

    pub fn add<'a>(&mut self, place: Provenance<'_>, values: impl IntoIterator<Item = Value<'a>>) -> Result<()> {
        self.batch_for(place.file, |_| {})?.add(place, values)
    }

    /// The batch that has room for one more row from a file. `pushed` is told if the spool gets the last one.
    pub fn batch_for(&mut self, file: &str, pushed: impl FnOnce(&Spool)) -> Result<&mut Batch> {
        if self.batch.is_full() || self.batch.file() != file {
            self.spool.push(self.batch.take())?;
            self.batch.set_file(file);
            pushed(&self.spool);
        }
        Ok(&mut self.batch)
    }

    pub fn finish(mut self) -> Result<Spool> {
        self.spool.push(self.batch).map(|()| self.spool)
    }
}
