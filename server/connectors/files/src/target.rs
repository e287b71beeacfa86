//! Changes a file so that a crash leaves it whole, or leaves a note by which the next write makes it whole.
//!
//! New bytes first go to a hidden draft beside the file, whose lock serialises all writers of that file. Then
//! the draft is renamed to the file, or copied to its end. A hidden journal holds the receipts of appends.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use heddle_connector::Context;
use heddle_rows::{Error, Result};
use rustix::fs::OFlags;
use serde::{Deserialize, Serialize};

use crate::draft::MAX_RECEIPTS;
use crate::folder::{Folder, outside};

const LOCK_POLL: Duration = Duration::from_millis(10);

const MAX_JOURNAL_BYTES: u64 = 4 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Journal {
    /// The IDs of the appends that are whole, the latest last.
    receipts: Vec<String>,
    begun: Option<Append>,
}

/// It is whole once the file with this inode has reached `end`.
#[derive(Serialize, Deserialize)]
struct Append {
    id: String,
    inode: u64,
    start: u64,
    end: u64,
}

pub(crate) struct Target {
    path: PathBuf,
    pub draft: File,
    is_renamed: bool,
    journal: Journal,
}

/// Never through a link, and without waiting for the other end of a pipe.
pub(crate) fn options() -> OpenOptions {
    let mut options = File::options();
    options.read(true).custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed());
    options
}

pub(crate) fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

fn hidden(path: &Path, suffix: &str) -> PathBuf {
    path.with_file_name(format!(".{}.heddle-{suffix}", path.file_name().unwrap_or_default().display()))
}

fn read_journal(path: &Path) -> Result<Journal> {
    let path = hidden(path, "journal");
    let Some(file) = if_there(options().open(&path))? else { return Ok(Journal::default()) };
    serde_json::from_reader(io::BufReader::new(file.take(MAX_JOURNAL_BYTES)))
        .map_err(|_| Error::new(format!("{} is damaged; delete it", path.display())))
}

/// How much of a file a reader may take: not an append that a crash has cut short, which the next write removes.
pub(crate) fn committed_length(path: &Path, file: &fs::Metadata) -> u64 {
    let begun = read_journal(path).ok().and_then(|journal| journal.begun);
    begun.filter(|append| append.inode == file.ino() && file.len() < append.end).map_or(u64::MAX, |append| append.start)
}

/// The file's path with its links resolved. Folders on the way are created.
pub(crate) fn resolve(folder: &Folder, name: &str) -> Result<PathBuf> {
    let root = folder.root_for(name)?;
    let mut path = root.clone();
    for part in Path::new(name).components() {
        fs::create_dir_all(&path)?;
        path.push(part);
        if path.is_symlink() {
            path = path.canonicalize().map_err(|_| outside(name))?;
        }
        folder.admit(&root, name, &path)?;
    }
    if path.exists() && !path.is_file() {
        return Err(Error::new("it is not a plain file"));
    }
    Ok(path)
}

impl Target {
    /// Waits for the file's other writers, and mends what an interrupted one left.
    pub fn lock(folder: &Folder, name: &str, context: &Context) -> Result<Self> {
        let path = resolve(folder, name)?;
        let draft_path = hidden(&path, "draft");
        let draft = loop {
            context.check_stop()?;
            let draft = options().write(true).create(true).open(&draft_path)?;
            match draft.try_lock() {
                // The writer before may have renamed or removed it.
                Ok(()) if if_there(draft_path.metadata())?.map(|now| now.ino()) == Some(draft.metadata()?.ino()) => {
                    break draft;
                }
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_POLL),
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        };
        draft.set_len(0)?;
        let mut target = Self { path, draft, is_renamed: false, journal: Journal::default() };
        target.recover()?;
        Ok(target)
    }

    fn recover(&mut self) -> Result<()> {
        self.journal = read_journal(&self.path)?;
        let Some(append) = self.journal.begun.take() else { return Ok(()) };
        if let Some(file) = if_there(options().write(true).open(&self.path))? {
            let now = file.metadata()?;
            if now.ino() == append.inode && now.len() >= append.end {
                self.journal.receipts.push(append.id);
            } else if now.ino() == append.inode && now.len() > append.start {
                file.set_len(append.start)?;
            }
            file.sync_all()?;
        }
        self.save_journal()
    }

    fn save_journal(&mut self) -> Result<()> {
        self.journal.receipts.drain(..self.journal.receipts.len().saturating_sub(MAX_RECEIPTS));
        let next = hidden(&self.path, "journal-next");
        let mut file = options().write(true).create(true).truncate(true).open(&next)?;
        file.write_all(&serde_json::to_vec(&self.journal).map_err(io::Error::other)?)?;
        file.sync_all()?;
        fs::rename(next, hidden(&self.path, "journal"))?;
        self.sync_folder()
    }

    fn sync_folder(&self) -> Result<()> {
        Ok(self.path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())?)
    }

    pub fn has_receipt(&self, id: &str) -> bool {
        !id.is_empty() && self.journal.receipts.iter().any(|receipt| receipt == id)
    }

    /// Whether the file's end is known to be that of a row.
    pub fn was_appended_to(&self) -> bool {
        !self.journal.receipts.is_empty()
    }

    /// The file as it is, unless it is missing or empty.
    pub fn existing(&self) -> Result<Option<File>> {
        Ok(if_there(options().open(&self.path))?.filter(|file| file.metadata().is_ok_and(|file| file.len() > 0)))
    }

    /// Puts the draft in the file's place. With an ID it leaves a receipt, which the next write confirms.
    pub fn replace(mut self, id: Option<&str>) -> Result<()> {
        if let Some(old) = if_there(self.path.metadata())? {
            self.draft.set_permissions(old.permissions())?;
        }
        self.draft.sync_all()?;
        if let Some(id) = id {
            let draft = self.draft.metadata()?;
            self.journal.begun =
                Some(Append { id: id.to_owned(), inode: draft.ino(), start: draft.len(), end: draft.len() });
            self.save_journal()?;
        }
        // This releases the lock in effect, since the next writer makes a new draft.
        fs::rename(hidden(&self.path, "draft"), &self.path)?;
        self.is_renamed = true;
        self.sync_folder()
    }

    /// Copies the draft to the file's end.
    pub fn append(mut self, id: &str) -> Result<()> {
        let mut file = options().append(true).open(&self.path)?;
        let (old, added) = (file.metadata()?, self.draft.metadata()?.len());
        self.journal.begun =
            Some(Append { id: id.to_owned(), inode: old.ino(), start: old.len(), end: old.len() + added });
        self.save_journal()?;
        self.draft.rewind()?;
        if let Err(error) = io::copy(&mut self.draft, &mut file).and_then(|_| file.sync_all()) {
            _ = file.set_len(old.len());
            return Err(error.into());
        }
        self.journal.receipts.extend(self.journal.begun.take().map(|append| append.id));
        self.save_journal()
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if !self.is_renamed {
            _ = fs::remove_file(hidden(&self.path, "draft"));
        }
    }
}
