//! Follows the files of a glob line by line, through their rotations.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use heddle_connector::{
    ClaimedRows, Context, MICRO_BATCH_BYTES, MICRO_BATCH_ROWS, Offsets, Output, Stall, Start, Watched,
};
use heddle_formats::{Cutter, MAX_LINE_BYTES, Spot, Stretch};
use heddle_model::Format;
use heddle_model::connectors::folder::Origin;
use heddle_rows::{Error, Result, excerpt};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::archive::{Archive, Search};
use super::follower::{Follower, Mark};
use super::listing::{Entry, Glob, Stamp};

const MAX_FILES: usize = 1_000;
const MAX_OPEN_FILES: usize = 32;
const MAX_FILES_SHOWN: usize = 20;
/// A new copy of a tailed file is left alone for so long, since that file may be about to be truncated.
const COPY_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default, Serialize, Deserialize)]
struct TailOffsets {
    files: Vec<Follower>,
    /// How many files it has ever followed.
    count: u64,
    /// Rotated files that were last written up to this time are from before its start, or are done with.
    since: Option<i64>,
    /// Whether `since` covers gzipped files, which version 0.1.0 did not look at.
    #[serde(default)]
    knows_archives: bool,
}

pub(crate) struct Tail {
    glob: Glob,
    cutter: Cutter,
    /// Where gzipped files are unpacked.
    spool_folder: PathBuf,
    state: TailOffsets,
    /// The offsets that a user has set, by name.
    set: BTreeMap<String, u64>,
    has_changed: bool,
    /// Set while no file matches.
    missing: Option<Stall>,
}

/// The name before a rotation added `.1`, `-20260131` or `.old` to it. Each way to read it, the longest first.
fn before_rotation(name: &str) -> impl Iterator<Item = &str> {
    let is_count = |suffix: &str| {
        suffix.starts_with(|c: char| c.is_ascii_digit())
            && suffix.chars().all(|c| c.is_ascii_digit() || ".-_".contains(c))
    };
    let marks = name.rmatch_indices(['.', '-', '_']).map(|(at, _)| (&name[..at], &name[at + 1..]));
    marks.filter(move |(_, suffix)| *suffix == "old" || is_count(suffix)).map(|(before, _)| before)
}

fn parse_offsets(text: &str) -> Result<BTreeMap<String, u64>> {
    let offset = |part: &str| {
        let (name, offset) = part.rsplit_once(':')?;
        Some((name.trim().to_owned(), offset.trim().parse().ok()?))
    };
    text.split(',').map(offset).collect::<Option<_>>().ok_or_else(|| {
        Error::new(format!("the cursor is {}; write each file with a byte offset, as in `app.log:1024`", excerpt(text)))
    })
}

impl Tail {
    pub fn new(glob: Glob, origin: &Origin, start: &Start, spool_folder: PathBuf) -> Result<Self> {
        let set = if let Start::Set(text) = start { parse_offsets(text)? } else { BTreeMap::new() };
        let mut state: TailOffsets = start.state()?;
        state.files.retain(|follower| glob.matches(&follower.name));
        let cutter = Cutter::new(origin.format().unwrap_or(Format::Lines), &origin.content)?;
        Ok(Self { glob, cutter, spool_folder, state, set, has_changed: false, missing: None })
    }

    /// The glob's files and their rotations, the oldest first, and each once however many names it has.
    fn list(&self, context: &Context) -> Option<Vec<Entry>> {
        let mut entries = self.glob.list(&self.glob.pattern, context)?;
        if !self.glob.pattern.ends_with('*') {
            let longer = self.glob.list(&format!("{}?*", self.glob.pattern), context)?;
            entries.extend(longer.into_iter().filter(|entry| self.original_name(entry).is_some()));
        }
        let mut inodes = HashSet::new();
        entries.retain(|entry| inodes.insert(entry.stamp.inode));
        // Of two from the same moment, `app.log.1` is older than `app.log`.
        entries.sort_by_key(|entry| (entry.stamp.modified, !entry.name.ends_with(|c: char| c.is_ascii_digit())));
        Some(entries)
    }

    fn original_name<'a>(&self, entry: &'a Entry) -> Option<&'a str> {
        let name = Archive::plain_name(&entry.name).unwrap_or(&entry.name);
        std::iter::once(name).chain(before_rotation(name)).find(|name| self.glob.matches(name))
    }

    /// Finds where each followed file is now. Returns each one's entry, if it is in the folder, and the other entries.
    fn locate(&mut self, mut entries: Vec<Entry>, context: &Context) -> (Vec<Option<Entry>>, Vec<Entry>) {
        let mut known: HashMap<_, _> = entries.iter().map(|entry| entry.stamp.inode).zip(0..).collect();
        // A file that was renamed out of the glob is still in its folder.
        let has_strayed = |follower: &&Follower| {
            follower.now.is_some() && known.get(&follower.inode).is_none_or(|index| !follower.is_at(&entries[*index]))
        };
        let folders: BTreeSet<String> = self.state.files.iter().filter(has_strayed).map(Follower::folder).collect();
        for folder in folders {
            for entry in self.glob.list(&format!("{folder}/*"), context).unwrap_or_default() {
                if *known.entry(entry.stamp.inode).or_insert(entries.len()) == entries.len() {
                    entries.push(entry);
                }
            }
        }

        let mut free: Vec<Option<Entry>> = entries.into_iter().map(Some).collect();
        let by_inode = |follower: &Follower| free[*known.get(&follower.inode)?].take_if(|entry| follower.is_at(entry));
        let mut places: Vec<Option<Entry>> = self.state.files.iter().map(by_inode).collect();
        for (follower, place) in self.state.files.iter_mut().zip(&mut places) {
            if place.is_none() && follower.now.is_some() {
                *place = follower.find_by_content(&mut free);
            }
            let now = place.as_ref().map(|entry| entry.name.clone());
            // One that has no handle keeps its last name until it is known what has become of it.
            if now.is_some() || follower.file.is_some() {
                self.has_changed |= follower.now != now;
                follower.now = now;
            }
            if let Some(Entry { stamp, .. }) = place {
                follower.file.take_if(|_| follower.inode != stamp.inode);
                (follower.inode, follower.modified, follower.checked) = (stamp.inode, stamp.modified, Some(*stamp));
                follower.length = stamp.length;
            }
        }
        (places, free.into_iter().flatten().collect())
    }

    /// Brings the followed files up to date, and returns each one's entry. Nothing while the folder cannot be read.
    fn scan(&mut self, takes_new: bool, context: &Context) -> Option<Vec<Option<Entry>>> {
        let entries = self.list(context);
        self.missing = entries.as_ref().is_none_or(Vec::is_empty).then(|| {
            self.missing.take().unwrap_or_else(|| context.stall(&format!("no file matches {}", self.glob.pattern)))
        });
        let entries = entries?;
        let (archives, entries): (Vec<_>, Vec<_>) = entries.into_iter().partition(Archive::is_one);
        let mut archives = Archive::oldest_first(archives);
        if self.state.since.is_none() {
            let earlier = entries.iter().filter(|entry| !self.glob.matches(&entry.name));
            let earlier = earlier.chain(archives.iter().map(|archive| &archive.entry));
            self.state.since = Some(earlier.map(|entry| entry.stamp.modified).max().unwrap_or(0));
            self.has_changed = true;
        }
        let since = self.state.since;
        if takes_new && !self.state.knows_archives {
            self.pass_over_read_archives(&mut archives);
        }
        let (places, mut others) = self.locate(entries, context);
        others.retain(|entry| !Archive::is_one(entry));
        let mut files: Vec<_> = std::mem::take(&mut self.state.files).into_iter().zip(places).collect();
        let mut taken: HashSet<_> = files.iter().filter_map(|(follower, _)| follower.archive).collect();
        files.retain_mut(|(follower, place)| place.is_some() || self.stays(follower, &mut taken, context));
        for archive in archives.iter().filter(|archive| takes_new && Some(archive.entry.stamp.modified) > since) {
            let is_followed = files.iter().any(|(follower, _)| archive.is_copy_of(follower));
            let is_new = !is_followed && !taken.contains(&archive.entry.stamp.inode);
            if files.len() < MAX_FILES && is_new && !archive.has_original() {
                let follower = self.begin_archive(archive);
                let follower = follower.and_then(|mut new| self.stays(&mut new, &mut taken, context).then_some(new));
                files.extend(follower.map(|follower| (follower, None)));
            }
        }
        for entry in others.into_iter().filter(|entry| takes_new && entry.stamp.length > 0) {
            // A rotated file that was never seen under its first name came and went between two looks.
            let is_wanted = |name: &&str| *name == entry.name || Some(entry.stamp.modified) > since;
            let Some(name) = self.original_name(&entry).filter(is_wanted) else { continue };
            if files.len() >= MAX_FILES {
                let advice = "the others wait until some are removed";
                context.alert(&format!("`tail` follows {MAX_FILES} files at most; {advice}"));
                break;
            }
            match self.begin(name, &entry, &files, context) {
                Ok(follower) => files.extend(follower.map(|follower| (follower, Some(entry.clone())))),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => context.alert(&format!("cannot read {}: {error}", entry.name)),
            }
        }
        if takes_new {
            files.sort_by_key(|(follower, _)| (follower.archive.is_none(), follower.modified, !follower.is_rotated()));
        }
        let places;
        (self.state.files, places) = files.into_iter().unzip();
        Some(places)
    }

    /// Version 0.1.0 has read what is in an archive, unless that is newer than a file which it still followed. `since`
    /// says so only of those that have their file's time.
    fn pass_over_read_archives(&mut self, archives: &mut Vec<Archive>) {
        let TailOffsets { since, knows_archives, files, .. } = &mut self.state;
        let is_read = |archive: &mut Archive| {
            let Entry { name, stamp, .. } = &archive.entry;
            archive.has_own_time()
                && !files.iter().any(|file| file.may_have_become(name) && file.modified <= stamp.modified)
        };
        *since = archives.extract_if(.., is_read).map(|archive| archive.entry.stamp.modified).max().max(*since);
        (*knows_archives, self.has_changed) = (true, true);
    }

    /// Whether a file that is not in the folder as it was may have more to give, through its handle or from a gzipped
    /// copy. `taken` has the inodes of the copies that other followers read.
    fn stays(&mut self, follower: &mut Follower, taken: &mut HashSet<(u64, i64)>, context: &Context) -> bool {
        if follower.is_still_open() {
            return true;
        }
        if follower.archive.is_none() || follower.file.is_none() {
            match Archive::search(follower, &self.glob, taken, &self.spool_folder, context) {
                Search::Found => {
                    taken.extend(follower.archive);
                    self.has_changed = true;
                    return true;
                }
                Search::Later => return true,
                Search::Gone => follower.loss().iter().for_each(|loss| context.alert(loss)),
            }
        }
        (self.state.since, self.has_changed) = (self.state.since.max(Some(follower.modified)), true);
        false
    }

    /// For a file that came, was rotated and was packed between two looks.
    fn begin_archive(&mut self, Archive { entry }: &Archive) -> Option<Follower> {
        let name = self.original_name(entry)?;
        let follower = Follower::new(self.next_id(name, entry), name, entry, Mark::start());
        Some(Follower { now: None, archive: Some(entry.stamp.inode), ..follower })
    }

    fn next_id(&mut self, name: &str, entry: &Entry) -> u64 {
        let id = xxh3_64(format!("{name}\0{:?}{}", entry.stamp.inode, self.state.count).as_bytes());
        (self.state.count, self.has_changed) = (self.state.count + 1, true);
        id
    }

    /// Nothing for a file that is not to be followed, or not yet.
    fn begin(
        &mut self,
        name: &str,
        entry: &Entry,
        others: &[(Follower, Option<Entry>)],
        context: &Context,
    ) -> io::Result<Option<Follower>> {
        let (file, mut start) = (entry.open_listed()?, [0; 2]);
        file.read_at(&mut start, 0)?;
        if matches!(start, [0x1f, 0x8b] | [0xff, 0xfe] | [0xfe, 0xff]) {
            let name = &entry.name;
            context.alert(&format!("{name} is gzipped or UTF-16 text, which `tail` cannot follow; it is left out"));
            return Ok(None);
        }
        if name != entry.name || entry.stamp.rest() < COPY_PATIENCE {
            let whole = Mark::at(&file, Spot { offset: entry.stamp.length, ..Spot::default() })?;
            let mut originals =
                others.iter().filter(|(other, _)| other.may_have_become(&entry.name) && !other.is_rotated());
            // One that has been truncated since it was located goes on in its copy at the next look.
            let is_copied = |other: &Follower, original: &Entry| {
                whole.is_at(original) || original.open_listed().is_ok_and(|file| !other.mark.is_in(&file))
            };
            if originals.any(|(other, original)| original.as_ref().is_some_and(|original| is_copied(other, original))) {
                return Ok(None);
            }
        }
        let mark = Mark::counted(&file, self.set.remove(&entry.name).unwrap_or(0))?;
        Ok(Some(Follower::new(self.next_id(name, entry), name, entry, mark)))
    }

    /// Asks each file for its part of a micro-batch.
    fn gather(
        &mut self,
        places: Vec<Option<Entry>>,
        context: &Context,
        mut take: impl FnMut(&mut Follower, &File, &Cutter) -> io::Result<Option<Stretch>>,
    ) -> Arc<dyn ClaimedRows> {
        let mut stretches = Vec::new();
        let first_kept_open = self.state.files.len().saturating_sub(MAX_OPEN_FILES);
        for (index, (follower, place)) in self.state.files.iter_mut().zip(places).enumerate() {
            let stays_open = place.is_none() || index >= first_kept_open && !follower.is_rotated();
            let is_wanted = stays_open || place.as_ref().is_some_and(|entry| follower.has_news(entry.stamp));
            let file = match (follower.file.take(), place) {
                (Some(file), _) if is_wanted => Ok(file),
                (None, Some(entry)) if is_wanted => entry.open_listed(),
                _ => continue,
            };
            let taken = file.and_then(|file| {
                let stretch = take(follower, &file, &self.cutter);
                follower.file = stays_open.then_some(file);
                stretch
            });
            match taken {
                Ok(stretch) => stretches.extend(stretch),
                // It has been truncated or rotated just now, which the next look finds.
                Err(error) if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::NotFound) => {}
                Err(error) => context.alert(&format!("cannot read {}: {error}", follower.name)),
            }
        }
        Arc::new(Lines { cutter: self.cutter.clone(), stretches })
    }
}

impl Watched for Tail {
    fn look(&mut self, context: &Context) -> Result<Arc<dyn ClaimedRows>> {
        let places = self.scan(true, context).unwrap_or_default();
        let (mut bytes_left, mut rows_left) = (MICRO_BATCH_BYTES as u64, MICRO_BATCH_ROWS);
        Ok(self.gather(places, context, |follower, file, cutter| {
            let stamp = Stamp::of(&file.metadata()?);
            if !follower.has_news(stamp) || bytes_left <= MAX_LINE_BYTES as u64 || rows_left == 0 {
                return Ok(None);
            }
            let (end, is_finished) =
                (stamp.length.min(follower.mark.spot.offset + bytes_left), follower.is_finished(stamp));
            let mut stretch = follower.stretch(file, end, cutter)?;
            let (spot, rows) = cutter.cut(&mut stretch, rows_left, is_finished && end == stamp.length);
            if spot == follower.mark.spot {
                follower.drained = Some((stamp, is_finished));
                return Ok(None);
            }
            let claim = Mark::at(file, spot)?;
            if !follower.mark.is_in(file) {
                return Ok(None);
            }
            follower.claim = Some(claim);
            // A later file may be the next generation of this one, and waits until this one has been read.
            let used = (stretch.bytes.len() + stretch.head.len()) as u64;
            bytes_left = if end < stamp.length { 0 } else { bytes_left.saturating_sub(used) };
            rows_left -= rows;
            stretch.bytes.shrink_to_fit();
            Ok(Some(stretch))
        }))
    }

    fn claimed(&mut self, context: &Context) -> Result<Arc<dyn ClaimedRows>> {
        let claims = self.state.files.iter().filter(|follower| follower.claim.is_some()).count();
        let places = self.scan(false, context).ok_or_else(|| Error::new("the folder cannot be read"))?;
        let mut read = HashSet::new();
        let lines = self.gather(places, context, |follower, file, cutter| {
            let Some(claim) = follower.claim else { return Ok(None) };
            if claim.spot.offset.saturating_sub(follower.mark.spot.offset) > MICRO_BATCH_BYTES as u64 {
                return Ok(None);
            }
            let stretch = follower.stretch(file, claim.spot.offset, cutter)?;
            read.insert(follower.id);
            Ok(Some(stretch))
        });
        for follower in &mut self.state.files {
            follower.claim.take_if(|_| !read.contains(&follower.id));
        }
        if read.len() < claims {
            context.alert("a file has gone while its lines were being written, so some of them may be missing");
        }
        Ok(lines)
    }

    fn advance(&mut self) {
        for follower in &mut self.state.files {
            follower.mark = follower.claim.take().unwrap_or(follower.mark);
        }
    }

    fn offsets(&self) -> Result<Offsets> {
        let current = self.state.files.iter().rev().filter(|follower| !follower.is_rotated()).take(MAX_FILES_SHOWN);
        let mut shown: Vec<_> =
            current.map(|follower| format!("{}:{}", follower.name, follower.mark.spot.offset)).collect();
        shown.sort();
        Offsets::new(shown.join(", "), &self.state)
    }

    fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }
}

struct Lines {
    cutter: Cutter,
    stretches: Vec<Stretch>,
}

impl ClaimedRows for Lines {
    fn is_empty(&self) -> bool {
        self.stretches.is_empty()
    }

    fn read(&self, mut output: Output) -> Result<Output> {
        for stretch in &self.stretches {
            self.cutter.read(stretch, &mut output).map_err(|error| error.within(&stretch.file))?;
        }
        Ok(output)
    }
}
