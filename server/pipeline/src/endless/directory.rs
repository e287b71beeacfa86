//! Reads each file that comes into a folder, once, when it is complete.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use heddle_model::Origin;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::listing::{Entry, Glob, Stamp};
use super::watch::Watched;
use super::{Arrival, Offsets, ROUND_BYTES, Start, damaged_cursor};
use crate::connector::folder::parse_file;
use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::format::Parser;
use crate::rows::Output;
use crate::thread::lock;

const ROUND_FILES: usize = 100;
/// So many files are remembered one by one.
const MAX_REMEMBERED: usize = if cfg!(test) { 10 } else { 5_000 };
/// What programs call a file until they have written it.
const UNFINISHED: [&str; 6] = [".tmp", ".part", ".partial", ".filepart", ".crdownload", "~"];

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// The [`version`] of each file that has been read, as base 64.
    read: String,
    /// Every file that was last changed up to this time has been read too.
    floor: i64,
    claim: Vec<u64>,
    count: u64,
    last: String,
}

pub(super) struct Directory {
    glob: Glob,
    origin: Origin,
    /// Nothing in a preview.
    settle: Option<Duration>,
    state: State,
    read: Vec<u64>,
    /// Since when each file that is not yet complete has been as it is.
    settling: HashMap<u64, (Stamp, Instant)>,
    complete: VecDeque<Entry>,
    round: Option<Arc<Files>>,
}

/// A file that is written again is a new one.
fn version(entry: &Entry) -> u64 {
    xxh3_64(format!("{}\0{} {}", entry.name, entry.stamp.length, entry.stamp.modified).as_bytes())
}

/// The files that a process has open for writing, as far as Linux shows them to this user.
fn being_written() -> HashSet<PathBuf> {
    let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_process =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().iter().all(u8::is_ascii_digit));
    let handles = list("/proc".into()).filter(is_process).flat_map(|process| list(process.join("fd")));
    let writers = handles.filter(|handle| handle.symlink_metadata().is_ok_and(|link| link.mode() & 0o200 != 0));
    writers.filter_map(|handle| handle.read_link().ok()).collect()
}

impl Directory {
    pub fn new(glob: Glob, origin: &Origin, start: &Start) -> Result<Self> {
        if matches!(start, Start::Set(_)) {
            return Err(Error::new("the cursor of a `directory` cannot be set; reset it to read all files again"));
        }
        let state: State = start.state()?;
        let bytes = BASE64_STANDARD.decode(&state.read).map_err(|_| damaged_cursor())?;
        Ok(Self {
            glob,
            origin: origin.clone(),
            settle: (!matches!(start, Start::Preview)).then(|| origin.settle().duration()),
            state,
            read: bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect(),
            settling: HashMap::new(),
            complete: VecDeque::new(),
            round: None,
        })
    }

    /// In the order in which they came.
    fn list(&self, context: &Context) -> Option<Vec<Entry>> {
        let mut entries = self.glob.list(&self.glob.pattern, context)?;
        let is_unfinished =
            |name: &str| UNFINISHED.iter().any(|end| name.ends_with(end) && !self.glob.pattern.ends_with(end));
        entries.retain(|entry| entry.stamp.length > 0 && !is_unfinished(&entry.name));
        entries.sort_by_key(|entry| entry.stamp.changed);
        Some(entries)
    }

    fn scan(&mut self, context: &Context) {
        let Some(mut entries) = self.list(context) else { return };
        entries.retain(|entry| entry.stamp.changed > self.state.floor);
        let known: HashSet<u64> = self.read.iter().copied().collect();
        let (read, unread): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| known.contains(&version(entry)));
        if self.read.len() > MAX_REMEMBERED {
            self.forget_oldest(&read, unread.first());
        }
        let (earlier, now) = (std::mem::take(&mut self.settling), Instant::now());
        let mut open = None;
        for entry in unread {
            let since = earlier
                .get(&version(&entry))
                .filter(|(stamp, _)| *stamp == entry.stamp)
                .map_or(now, |(_, since)| *since);
            let since = match self.settle {
                Some(settle) if now - since < settle => Some(since),
                Some(_) if open.get_or_insert_with(being_written).contains(&entry.path) => Some(now),
                _ => None,
            };
            match since {
                Some(since) => _ = self.settling.insert(version(&entry), (entry.stamp, since)),
                None => self.complete.push_back(entry),
            }
        }
    }

    /// Forgets the files that have gone, and lets the floor stand for the oldest of those that are there.
    fn forget_oldest(&mut self, read: &[Entry], first_unread: Option<&Entry>) {
        let oldest = &read[..read.len().saturating_sub(MAX_REMEMBERED * 4 / 5)];
        // A file may yet come with the time of the newest, but not with that of one which had settled before it.
        let newest = first_unread.into_iter().chain(read.last()).map(|entry| entry.stamp.changed).min();
        let floor = oldest.iter().map(|entry| entry.stamp.changed).rfind(|changed| Some(*changed) < newest);
        self.state.floor = floor.unwrap_or(self.state.floor);
        self.read = read.iter().filter(|entry| entry.stamp.changed > self.state.floor).map(version).collect();
    }

    fn claim(&mut self, entries: Vec<Entry>) -> Arc<dyn Arrival> {
        self.state.claim = entries.iter().map(version).collect();
        let files = Arc::new(Files { origin: self.origin.clone(), entries, spoilt: Mutex::default() });
        self.round.insert(files).clone()
    }
}

impl Watched for Directory {
    fn look(&mut self, context: &Context) -> Result<Arc<dyn Arrival>> {
        if self.complete.is_empty() {
            self.scan(context);
        }
        let (mut entries, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = self.complete.pop_front_if(|entry| {
            entries.is_empty() || entries.len() < ROUND_FILES && bytes + entry.stamp.length <= ROUND_BYTES as u64
        }) {
            bytes += entry.stamp.length;
            entries.push(entry);
        }
        Ok(self.claim(entries))
    }

    fn claimed(&mut self, context: &Context) -> Result<Arc<dyn Arrival>> {
        let entries = self.list(context).ok_or_else(|| Error::new("the folder cannot be read"))?;
        let mut there: HashMap<u64, Entry> = entries.into_iter().map(|entry| (version(&entry), entry)).collect();
        let entries: Vec<Entry> = self.state.claim.iter().filter_map(|version| there.remove(version)).collect();
        if entries.len() < self.state.claim.len() {
            context.alert("a file has gone while its rows were being written, so some of them may be missing");
        }
        Ok(self.claim(entries))
    }

    fn advance(&mut self) {
        self.state.claim.clear();
        let Some(files) = self.round.take() else { return };
        let spoilt = lock(&files.spoilt);
        for (_, entry) in files.entries.iter().enumerate().filter(|(index, _)| !matches!(spoilt.get(index), Some(None)))
        {
            self.read.push(version(entry));
            self.state.count += 1;
            self.state.last.clone_from(&entry.name);
        }
        // Under a long backlog, a new look at the folder lets old files be forgotten.
        if self.read.len() > 2 * MAX_REMEMBERED {
            let settled = Instant::now().checked_sub(self.settle.unwrap_or_default()).unwrap_or_else(Instant::now);
            self.settling.extend(self.complete.drain(..).map(|entry| (version(&entry), (entry.stamp, settled))));
        }
        self.state.read =
            BASE64_STANDARD.encode(self.read.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>());
    }

    fn offsets(&self) -> Result<Offsets> {
        let shown = match self.state.count {
            0 => String::new(),
            1 => self.state.last.clone(),
            count => format!("{}, the last of {count} files", self.state.last),
        };
        Offsets::new(shown, &self.state)
    }
}

struct Files {
    origin: Origin,
    entries: Vec<Entry>,
    /// By position, those that give no rows: with why they cannot be read, or with nothing if they have changed.
    spoilt: Mutex<HashMap<usize, Option<Error>>>,
}

impl Arrival for Files {
    fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// A file gives all of its rows or none, so that it can be mended and brought again.
    fn read(&self, output: Output) -> Result<Output> {
        let mut parser = Parser::new(&self.origin, output)?;
        for (index, entry) in self.entries.iter().enumerate() {
            parser.output.start_file(&entry.name)?;
            parser.output.identify(version(entry));
            let spoilt = lock(&self.spoilt).get(&index).cloned();
            match spoilt {
                Some(None) => {}
                Some(Some(error)) => {
                    let fault = Error { cause: Cause::Row, ..error }.into();
                    let kept = parser.output.reject_blocking([("file", entry.name.as_str())], None, &fault);
                    kept.map_err(|error| error.within(&entry.name))?;
                }
                None => {
                    let error = parse_file(&mut parser, &entry.name, &entry.path).err();
                    if let Some(error) = error.clone().filter(|error| error.is_stopped() || parser.output.has_halted())
                    {
                        return Err(error.within(&entry.name));
                    }
                    let now = entry.path.metadata().map(|now| Entry { stamp: Stamp::of(&now), ..entry.clone() });
                    let is_same = now.map_or(error.is_none(), |now| version(&now) == version(entry));
                    if error.is_some() || !is_same {
                        lock(&self.spoilt).insert(index, error.filter(|_| is_same));
                        return Err(Error::of(Cause::ReadAgain, "a file cannot be read whole"));
                    }
                }
            }
        }
        Ok(parser.output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connector::folder::Folder;
    use crate::secrets::Secrets;

    #[test]
    fn its_memory_stays_small_and_no_file_comes_twice() {
        let folder = tempfile::tempdir().unwrap();
        let origin = Origin { settle: Some(heddle_model::Span(0)), ..Origin::default() };
        let context = Context::new(None, Secrets::of([]), Default::default());
        let (mut start, mut last_changed) = (Start::Beginning, 0);
        for count in 1..=5 * MAX_REMEMBERED as u64 {
            let path = folder.path().join(format!("{count}.csv"));
            // The clock of a file system moves in steps.
            while path.metadata().ok().is_none_or(|file| Stamp::of(&file).changed <= last_changed) {
                fs::write(&path, "id\n1\n").unwrap();
            }
            last_changed = Stamp::of(&path.metadata().unwrap()).changed;
            let glob = Glob::new(Folder { path: folder.path().into(), state: Default::default() }, "*.csv").unwrap();
            let mut directory = Directory::new(glob, &origin, &start).unwrap();
            directory.look(&context).unwrap();
            directory.advance();
            assert_eq!(directory.state.count, count);
            assert!(directory.read.len() <= MAX_REMEMBERED + 1);
            start = Start::Saved(directory.offsets().unwrap().details);
        }
    }
}
