//! Where the files of a `directory` come.

use std::time::Duration;

use heddle_connector::Context;
use heddle_rows::Result;

use super::listing::{Entry, Glob, Stamp};
use crate::archive::Archive;
use crate::complete::Version;
use crate::names::cannot_move;

/// Its methods block.
pub(crate) trait Inbox: Send {
    /// Nothing, with a warning, while it cannot be read.
    fn list(&mut self, context: &Context) -> Result<Option<Vec<Entry>>>;

    /// Makes an entry of the last listing one that can be opened.
    fn fetch(&self, entry: Entry, _: &Context) -> Result<Entry> {
        Ok(entry)
    }

    /// Moves entries of the last listing, unless they have changed.
    fn archive(&self, folder: &str, entries: &[Entry], context: &Context) -> Result<()>;

    /// Whether a file shows while it is still being written.
    fn shows_parts(&self) -> bool {
        true
    }

    /// The pause between listings, if they cost a request.
    fn poll(&self) -> Option<Duration> {
        None
    }
}

impl Inbox for Glob {
    fn list(&mut self, context: &Context) -> Result<Option<Vec<Entry>>> {
        Ok(Glob::list(self, &self.pattern, context))
    }

    fn archive(&self, folder: &str, entries: &[Entry], context: &Context) -> Result<()> {
        let archive = Archive::open(&self.folder, folder, "")?;
        entries.iter().try_for_each(|entry| {
            let now = entry.path.metadata().ok().filter(|now| Stamp::of(now) == entry.stamp);
            let moved = archive.move_file(&entry.name, now.as_ref().map(Version::of), context);
            moved.map_err(|error| cannot_move(error, &entry.name, folder))
        })
    }
}
