//! The files that a streaming origin's glob finds, and what tells whether one has changed.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use glob::Pattern;
use heddle_connector::Context;
use heddle_rows::Result;

use crate::complete::from_start;
use crate::folder::{Folder, GLOB};

/// Times are in nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stamp {
    /// With its time of birth where the file system has one, since an inode is soon used again.
    pub inode: (u64, i64),
    pub length: u64,
    pub modified: i64,
    /// Also moved by a rename, and no program can set it back.
    pub changed: i64,
}

fn nanoseconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos().try_into().unwrap_or(i64::MAX))
}

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        let time = |seconds: i64, fraction| seconds.saturating_mul(1_000_000_000).saturating_add(fraction);
        Self {
            inode: (file.ino(), file.created().map_or(0, nanoseconds)),
            length: file.len(),
            modified: time(file.mtime(), file.mtime_nsec()),
            changed: time(file.ctime(), file.ctime_nsec()),
        }
    }

    /// How long nothing has been done to the file.
    pub fn rest(self) -> Duration {
        Duration::from_nanos(nanoseconds(SystemTime::now()).saturating_sub(self.changed).try_into().unwrap_or(0))
    }
}

#[derive(Clone)]
pub(crate) struct Entry {
    /// Within the source's folder.
    pub name: String,
    pub path: PathBuf,
    pub stamp: Stamp,
    /// Of a file on a server, once it has been fetched. It has no path then.
    pub copy: Option<Arc<File>>,
}

impl Entry {
    /// For a local file. It is not found if its name has gone to another since the folder was listed.
    pub fn open_listed(&self) -> io::Result<File> {
        let file = File::open(&self.path)?;
        if Stamp::of(&file.metadata()?).inode == self.stamp.inode {
            Ok(file)
        } else {
            Err(io::ErrorKind::NotFound.into())
        }
    }

    pub fn open(&self) -> io::Result<File> {
        self.copy.as_deref().map_or_else(|| File::open(&self.path), from_start)
    }

    pub fn stamp_now(&self) -> io::Result<Stamp> {
        if self.copy.is_some() { Ok(self.stamp) } else { self.path.metadata().map(|now| Stamp::of(&now)) }
    }
}

pub(crate) struct Glob {
    pub folder: Folder,
    pub pattern: String,
    compiled: Option<Pattern>,
}

impl Glob {
    /// Fails if the folder is not there or the glob is invalid, rather than wait for ever.
    pub fn new(folder: Folder, pattern: &str) -> Result<Self> {
        for found in folder.matches(pattern)? {
            // Where it names one file, what keeps that from being read keeps the job from working.
            if Pattern::escape(pattern) == pattern {
                found?;
            }
        }
        let parts = Path::new(pattern).components().filter(|part| *part != Component::CurDir);
        let pattern = parts.collect::<PathBuf>().to_string_lossy().into_owned();
        Ok(Self { folder, compiled: Pattern::new(&pattern).ok(), pattern })
    }

    pub fn matches(&self, name: &str) -> bool {
        name == self.pattern || self.compiled.as_ref().is_some_and(|pattern| pattern.matches_with(name, GLOB))
    }

    /// The files of a glob in this folder. Nothing, with a warning, while the folder cannot be read.
    pub fn list(&self, pattern: &str, context: &Context) -> Option<Vec<Entry>> {
        let found = self.folder.matches(pattern).inspect_err(|error| context.alert(&error.message)).ok()?;
        let entry = |found: Result<(String, PathBuf)>| match found {
            Ok((name, path)) => Some(Entry { stamp: Stamp::of(&path.metadata().ok()?), name, path, copy: None }),
            // Such as a link out of the folder. Only the origin's own glob warns of it.
            Err(error) => {
                if pattern == self.pattern {
                    context.alert(&format!("{error}; it is left out"));
                }
                None
            }
        };
        Some(found.into_iter().filter_map(entry).collect())
    }
}
