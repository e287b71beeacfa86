//! One tailed file, under whatever name it has now.
//!
//! Neither a name nor an inode says which file it is: rotation changes the one, and truncation keeps the other. So a
//! place in it goes with hashes of the file's first bytes and of those before that place.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use heddle_formats::{Cutter, HEAD_BYTES, Spot, Stretch};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::listing::{Entry, Stamp};

pub(crate) const HASHED_BYTES: u64 = 1_024;
/// A file that has been rotated is finished once nothing has been done to it for so long.
const FINISHED_AFTER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mark {
    #[serde(flatten)]
    pub spot: Spot,
    first: u64,
    last: u64,
}

fn bytes_at(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start).map(|()| bytes)
}

impl Mark {
    pub fn at(file: &File, spot: Spot) -> io::Result<Self> {
        let hash = |start, end| bytes_at(file, start, end).map(|bytes| xxh3_64(&bytes));
        let (end, length) = (spot.offset, spot.offset.min(HASHED_BYTES));
        Ok(Self { spot, first: hash(0, length)?, last: hash(end - length, end)? })
    }

    pub fn start() -> Self {
        Self { spot: Spot::default(), first: xxh3_64(&[]), last: xxh3_64(&[]) }
    }

    /// At an offset that a user has set.
    pub fn counted(mut file: &File, offset: u64) -> io::Result<Self> {
        file.rewind()?;
        let (mut start, mut buffer, mut spot) = (file.take(offset), vec![0; 64 << 10], Spot::default());
        while let length @ 1.. = start.read(&mut buffer)? {
            spot.offset += length as u64;
            spot.lines += memchr::memchr_iter(b'\n', &buffer[..length]).count() as u64;
        }
        Self::at(file, spot)
    }

    /// Whether the file has the same bytes before it.
    pub fn is_in(self, file: &File) -> bool {
        Self::at(file, self.spot).is_ok_and(|there| there == self)
    }

    /// Whether its file begins with these bytes, as far as the mark tells.
    pub fn starts_with(self, head: &[u8]) -> bool {
        let length = self.spot.offset.min(HASHED_BYTES) as usize;
        length > 0 && head.get(..length).is_some_and(|start| xxh3_64(start) == self.first)
    }

    pub fn is_at(self, entry: &Entry) -> bool {
        entry.stamp.length >= self.spot.offset && File::open(&entry.path).is_ok_and(|file| self.is_in(&file))
    }

    /// The end of a copy that was made before the file had reached this mark.
    fn end_of_earlier_copy(self, copy: &File) -> Option<Self> {
        let end = Self::at(copy, Spot { offset: copy.metadata().ok()?.len(), ..self.spot }).ok()?;
        (end.spot.offset < self.spot.offset && end.first == self.first).then_some(end)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Follower {
    pub id: u64,
    /// The name by which the glob found it, which its rows keep.
    pub name: String,
    /// Its name now. Nothing if it has left the folder, and is only still open.
    pub now: Option<String>,
    pub inode: (u64, i64),
    pub modified: i64,
    /// Its length when it was last seen.
    #[serde(default)]
    pub length: u64,
    /// The inode of the gzipped file from which it is read. Its `file` is then an unpacked copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub archive: Option<(u64, i64)>,
    /// Its lines up to here are done with.
    pub mark: Mark,
    /// Those up to here are in the micro-batch that is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<Mark>,
    /// Lets it be read to its end after it has been deleted.
    #[serde(skip)]
    pub file: Option<File>,
    /// Its stamp when its mark was last found in it.
    #[serde(skip)]
    pub checked: Option<Stamp>,
    /// Its stamp when it last had no whole line to give, and whether it was finished then.
    #[serde(skip)]
    pub drained: Option<(Stamp, bool)>,
}

impl Follower {
    pub fn new(id: u64, name: &str, entry: &Entry, mark: Mark) -> Self {
        let Stamp { inode, modified, length, .. } = entry.stamp;
        let (name, now, checked) = (name.to_owned(), Some(entry.name.clone()), Some(entry.stamp));
        Self { id, name, now, inode, modified, length, mark, checked, ..Self::default() }
    }

    /// Whether an entry with its inode still has what was read of it. One that cannot be opened for now is taken to.
    pub fn is_at(&self, entry: &Entry) -> bool {
        let reach = self.claim.unwrap_or(self.mark);
        self.checked == Some(entry.stamp) || entry.open_listed().ok().is_none_or(|file| reach.is_in(&file))
    }

    /// Its folder, escaped for a glob.
    pub fn folder(&self) -> String {
        glob::Pattern::escape(self.name.rsplit_once('/').map_or(".", |(folder, _)| folder))
    }

    /// Whether a rotation could have made a name from its own, as `app.1.log` from `app.log`.
    pub fn may_have_become(&self, name: &str) -> bool {
        let file_name = self.name.rfind('/').map_or(0, |slash| slash + 1);
        let stem = self.name[file_name..].find('.').map_or(self.name.len(), |dot| file_name + dot);
        name.starts_with(&self.name[..stem])
    }

    /// Takes the copy that a rotation has made of it, or the same content in another file of its name.
    pub fn find_by_content(&mut self, free: &mut [Option<Entry>]) -> Option<Entry> {
        let may_be = |entry: &&Entry| self.may_have_become(&entry.name) && entry.stamp.modified >= self.modified;
        let candidates =
            || free.iter().enumerate().filter_map(|(index, entry)| Some((index, entry.as_ref().filter(may_be)?)));
        let with = |mark: Mark| Some(candidates().find(|(_, entry)| mark.spot.offset > 0 && mark.is_at(entry))?.0);
        if let Some(index) = self.claim.and_then(with) {
            return free[index].take();
        }
        let copies = candidates().filter(|(_, entry)| entry.name != self.name);
        let mut shorter = copies
            .filter_map(|(index, copy)| Some((index, self.mark.end_of_earlier_copy(&File::open(&copy.path).ok()?)?)));
        let (index, mark) = with(self.mark).map(|index| (index, self.mark)).or_else(|| shorter.next())?;
        (self.mark, self.claim) = (mark, None);
        free[index].take()
    }

    /// Goes on in the unpacked copy of a gzipped file, if that has what was read so far.
    pub fn move_to(&mut self, archive: &Entry, copy: File) -> io::Result<bool> {
        if !self.claim.is_some_and(|claim| claim.is_in(&copy)) {
            let mark =
                Some(self.mark).filter(|mark| mark.is_in(&copy)).or_else(|| self.mark.end_of_earlier_copy(&copy));
            let Some(mark) = mark else { return Ok(false) };
            (self.mark, self.claim) = (mark, None);
        }
        let Stamp { inode, length, .. } = Stamp::of(&copy.metadata()?);
        (self.inode, self.length, self.modified) = (inode, length, archive.stamp.modified);
        (self.now, self.archive, self.file) = (None, Some(archive.stamp.inode), Some(copy));
        Ok(true)
    }

    /// What is lost now that it cannot be found. Nothing if it was seen to be read to its end.
    pub fn loss(&self) -> Option<String> {
        let Spot { offset, lines, .. } = self.mark.spot;
        let what = match self.length.saturating_sub(offset) {
            // It was watched until it went, or had been rotated.
            0 if self.checked.is_some() || self.is_rotated() => return None,
            0 => format!("any lines that it got after line {lines} (byte {offset}) are lost"),
            unread => format!("its lines after line {lines} (byte {offset}) are lost, {unread} bytes or more"),
        };
        let name = self.now.as_ref().unwrap_or(&self.name);
        Some(format!("{name} was deleted, truncated or moved away, and no copy of it is in its folder; {what}"))
    }

    /// Whether, having left the folder, it has or may yet get lines that can be read through its handle.
    pub fn is_still_open(&self) -> bool {
        let Some((file, Ok(now))) = self.file.as_ref().map(|file| (file, file.metadata())) else { return false };
        let stamp = Stamp::of(&now);
        // Truncation leaves it in the folder, where it is then a new file.
        self.mark.is_in(file) && (!self.is_finished(stamp) || self.has_news(stamp))
    }

    pub fn is_rotated(&self) -> bool {
        self.now.as_ref() != Some(&self.name)
    }

    /// Whether nothing more will be written to it.
    pub fn is_finished(&self, stamp: Stamp) -> bool {
        self.archive.is_some() || self.is_rotated() && stamp.rest() >= FINISHED_AFTER
    }

    pub fn has_news(&self, stamp: Stamp) -> bool {
        stamp.length > self.mark.spot.offset && self.drained != Some((stamp, self.is_finished(stamp)))
    }

    /// The bytes from its mark up to an offset.
    pub fn stretch(&self, file: &File, end: u64, cutter: &Cutter) -> io::Result<Stretch> {
        let start = self.mark.spot;
        let head = bytes_at(file, 0, if cutter.needs_head() { end.min(HEAD_BYTES as u64) } else { 0 })?;
        let bytes = bytes_at(file, start.offset, end.max(start.offset))?;
        Ok(Stretch { file: self.name.clone(), file_id: self.id, head, start, bytes })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_rotated_just_after_it_was_listed_is_still_the_same() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("app.log");
        std::fs::write(&path, "old\n").unwrap();
        let file = File::open(&path).unwrap();
        let entry = Entry {
            name: "app.log".to_owned(),
            path: path.clone(),
            copy: None,
            stamp: Stamp::of(&file.metadata().unwrap()),
        };
        let follower =
            Follower { checked: None, ..Follower::new(1, "app.log", &entry, Mark::counted(&file, 4).unwrap()) };
        std::fs::rename(&path, folder.path().join("app.log.1")).unwrap();
        std::fs::write(&path, "new\n").unwrap();
        assert!(follower.is_at(&entry));
    }
}
