//! The gzipped copies that a rotation leaves of a tailed file.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use heddle_connector::Context;

use super::follower::{Follower, HASHED_BYTES};
use super::listing::{Entry, Glob};

/// An archive that cannot be read to its end counts as still being written, until it has been unchanged for so long.
const WRITTEN_AFTER: Duration = Duration::from_secs(30);
/// Some programs cut a file's time to seconds when they pass it on to its copy.
const TIME_SLACK_NANOSECONDS: i64 = 2_000_000_000;

pub(crate) enum Search {
    Found,
    /// Its copy may be one that cannot be read yet.
    Later,
    Gone,
}

pub(crate) struct Archive {
    pub entry: Entry,
}

impl Archive {
    /// The name without `.gz`, if it has that.
    pub fn plain_name(name: &str) -> Option<&str> {
        name.strip_suffix(".gz")
    }

    pub fn is_one(entry: &Entry) -> bool {
        Self::plain_name(&entry.name).is_some()
    }

    /// Of two from the same moment, `app.log.2.gz` is older than `app.log.1.gz`.
    pub fn oldest_first(mut entries: Vec<Entry>) -> Vec<Self> {
        entries.sort_by_key(|entry| (entry.stamp.modified, Reverse((entry.name.len(), entry.name.clone()))));
        entries.into_iter().map(|entry| Self { entry }).collect()
    }

    /// Looks for the copy of a file that has left its folder, and lets its follower go on in that.
    pub fn search(
        follower: &mut Follower,
        glob: &Glob,
        taken: &HashSet<(u64, i64)>,
        spool_folder: &Path,
        context: &Context,
    ) -> Search {
        let Some(mut entries) = glob.list(&format!("{}/*.gz", follower.folder()), context) else {
            return Search::Later;
        };
        let (own, earliest) = (follower.archive, follower.modified.saturating_sub(TIME_SLACK_NANOSECONDS));
        entries.retain(|Entry { name, stamp, .. }| {
            own == Some(stamp.inode)
                || follower.may_have_become(name) && stamp.modified >= earliest && !taken.contains(&stamp.inode)
        });
        let mut archives = Self::oldest_first(entries);
        // Files may start alike, so the likeliest come first.
        archives
            .sort_by_key(|Self { entry }| (own != Some(entry.stamp.inode), entry.stamp.modified < follower.modified));
        let mut outcome = Search::Gone;
        for archive in archives {
            let is_candidate =
                archive.head().map_or_else(|| archive.is_fresh(), |head| follower.mark.starts_with(&head));
            if !is_candidate && own != Some(archive.entry.stamp.inode) {
                continue;
            }
            let copy = archive.unpack(spool_folder, context);
            match copy.and_then(|copy| copy.map(|copy| follower.move_to(&archive.entry, copy)).transpose()) {
                Ok(Some(true)) => return Search::Found,
                Ok(Some(false)) => {}
                Ok(None) => outcome = Search::Later,
                Err(error) => {
                    context.alert(&format!("cannot unpack {}: {error}", archive.entry.name));
                    outcome = Search::Later;
                }
            }
        }
        outcome
    }

    fn is_fresh(&self) -> bool {
        self.entry.stamp.rest() < WRITTEN_AFTER
    }

    /// Whether it has the time at which it was packed. `gzip` and logrotate give it that of the file's last line.
    pub fn has_own_time(&self) -> bool {
        let ((_, born), modified) = (self.entry.stamp.inode, self.entry.stamp.modified);
        born > 0 && modified >= born
    }

    /// Enough of its content to tell which file it was. Nothing while that much cannot be read.
    fn head(&self) -> Option<Vec<u8>> {
        let mut head = Vec::new();
        MultiGzDecoder::new(File::open(&self.entry.path).ok()?).take(HASHED_BYTES).read_to_end(&mut head).ok()?;
        Some(head)
    }

    /// Whether it may be the copy of a file that is still followed elsewhere, or is too new to tell.
    pub fn is_copy_of(&self, follower: &Follower) -> bool {
        let is_elsewhere = follower.archive.is_none() && follower.may_have_become(&self.entry.name);
        is_elsewhere && self.head().map_or(self.is_fresh(), |head| follower.mark.starts_with(&head))
    }

    /// Whether the file from which it is made is still beside it.
    pub fn has_original(&self) -> bool {
        let mut start = Vec::new();
        let original = File::open(self.entry.path.with_extension(""));
        original.and_then(|file| file.take(HASHED_BYTES).read_to_end(&mut start)).is_ok()
            && self.head().is_none_or(|head| head == start)
    }

    /// Its content, in a file without a name. Nothing while it is still being written.
    fn unpack(&self, folder: &Path, context: &Context) -> io::Result<Option<File>> {
        std::fs::create_dir_all(folder)?;
        let mut packed = MultiGzDecoder::new(File::open(&self.entry.path)?);
        let mut file = tempfile::tempfile_in(folder)?;
        let (mut buffer, mut length) = (vec![0; 64 << 10], 0);
        loop {
            match packed.read(&mut buffer) {
                _ if context.stop.is_cancelled() => return Ok(None),
                Ok(0) => return Ok(Some(file)),
                Ok(count) => {
                    file.write_all(&buffer[..count])?;
                    length += count;
                }
                Err(_) if self.is_fresh() => return Ok(None),
                Err(error) if error.raw_os_error().is_some() => return Err(error),
                Err(error) => {
                    let name = &self.entry.name;
                    context.alert(&format!("{name} is damaged ({error}); its lines after byte {length} are lost"));
                    return Ok(Some(file));
                }
            }
        }
    }
}
