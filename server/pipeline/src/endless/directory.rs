//! Reads each file that comes into a folder, once, when it is complete.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use heddle_model::Origin;
use serde::{Deserialize, Serialize};

use super::listing::{Entry, Glob, Stamp};
use super::seen::{self, Print, Seen, version};
use super::watch::Watched;
use super::{Arrival, Offsets, ROUND_BYTES, Start};
use crate::connector::folder::{being_written, parse_file};
use crate::context::Context;
use crate::error::{Cause, Error, Result};
use crate::format::Parser;
use crate::rows::Output;
use crate::thread::lock;

const ROUND_FILES: usize = 1_000;
/// The cursor lists each file that has been read, in 32 bytes, and is saved twice a round.
const MAX_FILES: usize = if cfg!(test) { 30 } else { 250_000 };
/// What programs call a file until they have written it.
const UNFINISHED: [&str; 6] = [".tmp", ".part", ".partial", ".filepart", ".crdownload", "~"];

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// The files that have been read, as [`Seen`] encodes them.
    #[serde(default)]
    seen: String,
    /// Those of the round that is under way.
    #[serde(default)]
    claimed: Vec<Print>,
    /// Version 0.1.0 kept these three in their place: the [`version`] of the last files, as base 64,
    #[serde(default, skip_serializing)]
    read: String,
    /// the versions of those in the round,
    #[serde(default, skip_serializing)]
    claim: Vec<u64>,
    /// and the time of change up to which all older files had been read. It is 0 once they are in `seen`.
    floor: i64,
    count: u64,
    last: String,
}

pub(super) struct Directory {
    glob: Glob,
    origin: Origin,
    /// Nothing in a preview.
    settle: Option<Duration>,
    state: State,
    seen: Seen,
    has_changed: bool,
    /// Since when each file that is not yet complete has been as it is.
    settling: HashMap<u64, (Stamp, Instant)>,
    complete: VecDeque<Entry>,
    round: Option<Arc<Files>>,
}

impl Directory {
    pub fn new(glob: Glob, origin: &Origin, start: &Start) -> Result<Self> {
        if matches!(start, Start::Set(_)) {
            return Err(Error::new("the cursor of a `directory` cannot be set; reset it to read all files again"));
        }
        let mut state: State = start.state()?;
        let versions = seen::words(&std::mem::take(&mut state.read))?.into_iter().map(Print::of_version);
        let seen = Seen::new(versions.chain(Seen::decode(&state.seen)?));
        state.claimed.extend(state.claim.drain(..).map(Print::of_version));
        state.seen = seen.encode();
        Ok(Self {
            glob,
            origin: origin.clone(),
            settle: (!matches!(start, Start::Preview)).then(|| origin.settle().duration()),
            state,
            seen,
            has_changed: false,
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
        // Two links to one file are one file.
        let mut inodes = HashSet::new();
        entries.retain(|entry| inodes.insert(entry.stamp.inode));
        Some(entries)
    }

    fn scan(&mut self, context: &Context) -> Result<()> {
        let Some(mut unread) = self.list(context) else { return Ok(()) };
        if self.state.floor != 0 && !unread.is_empty() {
            for entry in unread.iter().filter(|entry| entry.stamp.changed <= self.state.floor) {
                self.seen.add(Print::of(entry, context)?);
            }
            (self.state.floor, self.has_changed) = (0, true);
        }
        self.has_changed |= self.seen.forget_gone(&unread, MAX_FILES - MAX_FILES / 10);
        unread.retain(|entry| !self.seen.has_untouched(entry));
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
        Ok(())
    }

    fn claim(&mut self, files: Vec<(Entry, Print)>) -> Arc<dyn Arrival> {
        let entries;
        (entries, self.state.claimed) = files.into_iter().unzip();
        let (origin, prints) = (self.origin.clone(), self.state.claimed.clone());
        self.round.insert(Arc::new(Files { origin, entries, prints, spoilt: Mutex::default() })).clone()
    }
}

impl Watched for Directory {
    fn look(&mut self, context: &Context) -> Result<Arc<dyn Arrival>> {
        if self.complete.is_empty() {
            self.scan(context)?;
        }
        let (mut files, mut bytes) = (Vec::new(), 0);
        while let Some(entry) = self.complete.pop_front_if(|entry| {
            files.is_empty() || files.len() < ROUND_FILES && bytes + entry.stamp.length <= ROUND_BYTES as u64
        }) {
            let print = Print::of(&entry, context)?;
            // What has changed since it was listed is left to the next look.
            if entry.path.metadata().ok().map(|now| Stamp::of(&now)) != Some(entry.stamp) {
                continue;
            }
            if self.seen.recognise(print) {
                self.has_changed = true;
            } else if self.seen.len() + files.len() >= MAX_FILES {
                context.alert(&format!(
                    "`directory` remembers {MAX_FILES} files at most; new ones wait until some that were read are removed"
                ));
                self.complete.clear();
            } else {
                bytes += entry.stamp.length;
                files.push((entry, print));
            }
        }
        if self.has_changed {
            self.state.seen = self.seen.encode();
        }
        Ok(self.claim(files))
    }

    fn claimed(&mut self, context: &Context) -> Result<Arc<dyn Arrival>> {
        let there = self.list(context).ok_or_else(|| Error::new("the folder cannot be read"))?;
        let by_version: HashMap<u64, &Entry> = there.iter().map(|entry| (version(entry), entry)).collect();
        let mut files = Vec::new();
        for print in &self.state.claimed {
            let entry =
                by_version.get(&print.version).copied().or_else(|| there.iter().find(|entry| print.may_be(entry)));
            // It keeps its print, from which the keys of its rows are made, also if it has been renamed.
            match entry {
                Some(entry) if print.is(Print::of(entry, context)?) => files.push((entry.clone(), *print)),
                _ => context.alert("a file has gone while its rows were being written, so some of them may be missing"),
            }
        }
        Ok(self.claim(files))
    }

    fn advance(&mut self) {
        self.state.claimed.clear();
        let Some(files) = self.round.take() else { return };
        let spoilt = lock(&files.spoilt);
        for (index, (entry, print)) in files.entries.iter().zip(&files.prints).enumerate() {
            if !matches!(spoilt.get(&index), Some(None)) {
                self.seen.add(*print);
                self.state.count += 1;
                self.state.last.clone_from(&entry.name);
            }
        }
        self.state.seen = self.seen.encode();
    }

    fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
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
    prints: Vec<Print>,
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
            parser.output.identify(self.prints[index].version);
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

    /// Starts from the saved offsets, takes what there is, and returns how many files it has ever read.
    fn restart(folder: &tempfile::TempDir, start: &mut Start) -> u64 {
        let origin = Origin { settle: Some(heddle_model::Span(0)), ..Origin::default() };
        let context = Context::new(None, Secrets::of([]), Default::default());
        let glob = Glob::new(Folder { path: folder.path().into(), state: Default::default() }, "*.csv").unwrap();
        let mut directory = Directory::new(glob, &origin, start).unwrap();
        directory.look(&context).unwrap();
        directory.advance();
        assert!(directory.seen.len() <= MAX_FILES);
        *start = Start::Saved(directory.offsets().unwrap().details);
        directory.state.count
    }

    #[test]
    fn its_memory_is_bounded_and_no_file_is_missed_or_comes_twice() {
        let (folder, mut start) = (tempfile::tempdir().unwrap(), Start::Beginning);
        let path = |number| folder.path().join(format!("{number}.csv"));
        let most = MAX_FILES as u64;
        for number in 1..=most + 2 {
            std::fs::write(path(number), format!("id\n{number}\n")).unwrap();
            assert_eq!(restart(&folder, &mut start), number.min(most));
        }
        (1..=5).for_each(|number| std::fs::remove_file(path(number)).unwrap());
        assert_eq!([restart(&folder, &mut start), restart(&folder, &mut start)], [most + 2; 2]);
    }
}
