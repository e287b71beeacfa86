//! Makes sure that what is read is a whole file, since a replace would put half of one in the place of a table.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, Take};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use heddle_connector::Context;
use heddle_rows::{Error, Result};
use xxhash_rust::xxh3::Xxh3Default;

use crate::target::committed_length;

/// How long a file's writer gets to close it.
const WRITER_PATIENCE: Duration = Duration::from_secs(5);
const WRITER_POLL: Duration = Duration::from_millis(100);
/// Input that is longer counts as content, whatever it has.
const MAX_BLANK_BYTES: u64 = 64;

/// The files that a process has open for writing, as far as Linux shows them to this user.
pub(crate) fn being_written() -> HashSet<PathBuf> {
    let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_process =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().iter().all(u8::is_ascii_digit));
    let handles = list("/proc".into()).filter(is_process).flat_map(|process| list(process.join("fd")));
    let writers = handles.filter(|handle| handle.symlink_metadata().is_ok_and(|link| link.mode() & 0o200 != 0));
    writers.filter_map(|handle| handle.read_link().ok()).collect()
}

/// What changes when a file is written or replaced.
#[derive(Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) struct Version {
    inode: u64,
    length: u64,
    modified: (i64, i64),
}

impl Version {
    pub fn of(file: &Metadata) -> Self {
        Self { inode: file.ino(), length: file.len(), modified: (file.mtime(), file.mtime_nsec()) }
    }
}

/// The version of each file that nobody is writing. One look at all processes serves for all of them.
pub(crate) fn closed_versions<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<Option<Version>> {
    let versions = Vec::from_iter(paths.map(|path| (path, path.metadata().ok().as_ref().map(Version::of))));
    let open = being_written();
    versions.into_iter().map(|(path, version)| version.filter(|_| !open.contains(path))).collect()
}

/// A file that nobody was writing when it was opened.
pub(crate) struct Complete {
    file: File,
    pub version: Version,
    /// Without the part of an append that a crash has left unfinished.
    length: u64,
}

impl Complete {
    /// `closed` is what [`closed_versions`] has found. It blocks while it waits for a writer.
    pub fn open(path: &Path, mut closed: Option<Version>, context: &Context) -> Result<Self> {
        let deadline = Instant::now() + WRITER_PATIENCE;
        loop {
            let file = File::open(path)?;
            let metadata = file.metadata()?;
            if let Some(version) = closed.filter(|version| *version == Version::of(&metadata)) {
                return Ok(Self { file, version, length: committed_length(path, &metadata) });
            }
            if Instant::now() > deadline {
                return Err(Error::new(
                    "a program has it open for writing, so it may be incomplete; \
                     run again when that has finished, or follow a file that keeps growing with `tail`",
                ));
            }
            std::thread::sleep(WRITER_POLL);
            context.check_stop()?;
            closed = closed_versions([path].into_iter()).pop().flatten();
        }
    }

    pub fn content(&self) -> io::Result<Take<File>> {
        Ok(self.file.try_clone()?.take(self.length))
    }

    /// Another file that is renamed into its place does no harm, since this one is still read to its end.
    pub fn check_unchanged(&self) -> Result<()> {
        match Version::of(&self.file.metadata()?) == self.version {
            true => Ok(()),
            false => Err(Error::new("it changed while it was read; run again when it is complete")),
        }
    }
}

/// The same input, unless it has nothing but a byte order mark and white space. A blank line is a row of `lines`.
pub(crate) fn unless_blank(mut input: impl Read, keeps_blank_lines: bool) -> io::Result<Option<impl Read>> {
    let mut start = Vec::new();
    let is_short = (input.by_ref().take(MAX_BLANK_BYTES).read_to_end(&mut start)? as u64) < MAX_BLANK_BYTES;
    let (text, ..) = encoding_rs::UTF_8.decode(&start);
    let is_blank = is_short && if keeps_blank_lines { &text } else { text.trim() }.is_empty();
    Ok((!is_blank).then(|| io::Cursor::new(start).chain(input)))
}

/// Another handle of a file. All of them share one position.
pub(crate) fn from_start(file: &File) -> io::Result<File> {
    let mut file = file.try_clone()?;
    file.rewind().map(|()| file)
}

/// Of no use if the work has been stopped.
pub(crate) fn content_hash(mut input: impl Read, context: &Context) -> io::Result<u64> {
    let (mut hash, mut buffer) = (Xxh3Default::new(), vec![0; 64 << 10]);
    while let length @ 1.. = input.read(&mut buffer)?
        && !context.stop.is_cancelled()
    {
        hash.update(&buffer[..length]);
    }
    Ok(hash.digest())
}
