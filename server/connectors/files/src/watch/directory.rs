//! Reads each file that comes into a folder, once, when it is complete.

use std::collections::{HashMap, HashSet, VecDeque};

use std::io::Read;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use heddle_connector::{ClaimedRows, Context, MICRO_BATCH_BYTES, Offsets, Output, Start, Watched};
use heddle_formats::Parser;
use heddle_model::connectors::folder::Origin;
use heddle_rows::{Cause, Error, Result, lock};
use serde::{Deserialize, Serialize};

use super::inbox::Inbox;
use super::listing::{Entry, Stamp};
use super::seen::{self, Print, Seen, version};
use crate::complete::being_written;
use crate::names::is_archived;
use crate::parse::parse_file;

const MICRO_BATCH_FILES: usize = 1_000;
/// Each keeps a file open.
const MICRO_BATCH_DOWNLOADS: usize = 100;
/// The cursor lists each file that has been read, in 43 bytes, and is saved twice a micro-batch.
const MAX_FILES: usize = if cfg!(test) { 30 } else { 250_000 };
/// What programs call a file until they have written it.
const UNFINISHED: [&str; 6] = [".tmp", ".part", ".partial", ".filepart", ".crdownload", "~"];

#[derive(Default, Serialize, Deserialize)]
struct DirectoryOffsets {
    /// The files that have been read, as [`Seen`] encodes them.
    #[serde(default)]
    seen: String,
    /// Those of the micro-batch that is under way.
    #[serde(default)]
    claimed: Vec<Print>,
    /// Version 0.1.0 kept these three in their place: the [`version`] of the last files, as base 64,
    #[serde(default, skip_serializing)]
    read: String,
    /// the versions of those in the micro-batch,
    #[serde(default, skip_serializing)]
    claim: Vec<u64>,
    /// and the time of change up to which all older files had been read. It is 0 once they are in `seen`.
    floor: i64,
    count: u64,
    last: String,
}

pub(crate) struct Directory {
    inbox: Box<dyn Inbox>,
    origin: Origin,
    /// How long a file must stay unchanged to count as complete. A preview does not wait.
    settle: Option<Duration>,
    archive: Option<String>,
    /// The last look has found nothing to do.
    is_idle: bool,
    state: DirectoryOffsets,
    seen: Seen,
    has_changed: bool,
    /// Since when each file that is not yet complete has been as it is.
    settling: HashMap<u64, (Stamp, Instant)>,
    complete: VecDeque<Entry>,
    micro_batch: Option<Arc<Files>>,
}

impl Directory {
    pub fn new(inbox: Box<dyn Inbox>, origin: &Origin, start: &Start) -> Result<Self> {
        if matches!(start, Start::Set(_)) {
            return Err(Error::new("the cursor of a `directory` cannot be set; reset it to read all files again"));
        }
        let mut state: DirectoryOffsets = start.state()?;
        let versions = seen::words(&std::mem::take(&mut state.read))?.into_iter().map(Print::of_version);
        let seen = Seen::new(versions.chain(Seen::decode(&state.seen)?));
        state.claimed.extend(state.claim.drain(..).map(Print::of_version));
        state.seen = seen.encode();
        let is_preview = matches!(start, Start::Preview);
        Ok(Self {
            origin: origin.clone(),
            settle: (!is_preview && inbox.shows_parts()).then(|| origin.settle().duration()),
            archive: origin.archive.clone().filter(|_| !is_preview),
            is_idle: false,
            inbox,
            state,
            seen,
            has_changed: false,
            settling: HashMap::new(),
            complete: VecDeque::new(),
            micro_batch: None,
        })
    }

    /// In the order in which they came.
    fn list(&mut self, context: &Context) -> Result<Option<Vec<Entry>>> {
        let Some(mut entries) = self.inbox.list(context)? else { return Ok(None) };
        let is_unfinished =
            |name: &str| UNFINISHED.iter().any(|end| name.ends_with(end) && !self.origin.pattern().ends_with(end));
        entries.retain(|entry| {
            entry.stamp.length > 0 && !is_unfinished(&entry.name) && !is_archived(&self.origin, &entry.name)
        });
        entries.sort_by_key(|entry| entry.stamp.changed);
        // Two links to one file are one file.
        let mut inodes = HashSet::new();
        entries.retain(|entry| inodes.insert(entry.stamp.inode));
        Ok(Some(entries))
    }

    /// Takes out those whose rows are committed, as the saved offsets say by the time of any look.
    fn archive(&self, entries: &mut Vec<Entry>, context: &Context) {
        let Some(folder) = &self.archive else { return };
        let done = Vec::from_iter(entries.iter().filter(|entry| self.seen.has_delivered(entry)).cloned());
        if !done.is_empty() {
            match self.inbox.archive(folder, &done, context) {
                Ok(()) => entries.retain(|entry| !self.seen.has_delivered(entry)),
                Err(error) if error.is_stopped() => {}
                Err(error) => context.alert(&error.message),
            }
        }
    }

    fn scan(&mut self, context: &Context) -> Result<()> {
        let Some(mut unread) = self.list(context)? else { return Ok(()) };
        self.archive(&mut unread, context);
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
            let unchanged = earlier.get(&version(&entry)).filter(|(stamp, _)| *stamp == entry.stamp);
            let since = unchanged.map_or(now, |(_, since)| *since);
            let since = match self.settle {
                Some(settle) if now - since < settle => Some(since),
                Some(_)
                    if self.inbox.poll().is_none() && open.get_or_insert_with(being_written).contains(&entry.path) =>
                {
                    Some(now)
                }
                _ => None,
            };
            match since {
                Some(since) => _ = self.settling.insert(version(&entry), (entry.stamp, since)),
                None => self.complete.push_back(entry),
            }
        }
        Ok(())
    }

    fn claim(&mut self, files: Vec<(Entry, Print)>) -> Arc<dyn ClaimedRows> {
        let entries;
        (entries, self.state.claimed) = files.into_iter().unzip();
        let (origin, prints) = (self.origin.clone(), self.state.claimed.clone());
        let earlier = prints.iter().map(|print| self.seen.earlier(*print)).collect();
        self.micro_batch.insert(Arc::new(Files { origin, entries, prints, earlier, spoilt: Mutex::default() })).clone()
    }
}

impl Watched for Directory {
    fn look(&mut self, context: &Context) -> Result<Arc<dyn ClaimedRows>> {
        if self.complete.is_empty() {
            self.scan(context)?;
        }
        let (mut files, mut bytes) = (Vec::new(), 0);
        let most = if self.inbox.poll().is_some() { MICRO_BATCH_DOWNLOADS } else { MICRO_BATCH_FILES };
        while let Some(entry) = self.complete.pop_front_if(|entry| {
            files.is_empty() || files.len() < most && bytes + entry.stamp.length <= MICRO_BATCH_BYTES as u64
        }) {
            let Ok(entry) = self.inbox.fetch(entry, context).inspect_err(|error| {
                if !error.is_stopped() {
                    context.alert(&error.message);
                }
            }) else {
                context.check_stop()?;
                continue;
            };
            let print = Print::of(&entry, context)?;
            // What has changed since it was listed is left to the next look.
            if entry.stamp_now().ok() != Some(entry.stamp) {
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
        // What has just been read is archived by the next listing.
        self.is_idle = self.complete.is_empty() && (files.is_empty() || self.archive.is_none());
        Ok(self.claim(files))
    }

    fn claimed(&mut self, context: &Context) -> Result<Arc<dyn ClaimedRows>> {
        let there = self.list(context)?.ok_or_else(|| Error::of(Cause::Network, "the folder cannot be read"))?;
        let by_version: HashMap<u64, &Entry> = there.iter().map(|entry| (version(entry), entry)).collect();
        let mut files = Vec::new();
        for print in &self.state.claimed {
            let entry =
                by_version.get(&print.version).copied().or_else(|| there.iter().find(|entry| print.may_be(entry)));
            // It keeps its print, from which the keys of its rows are made, also if it has been renamed.
            match entry.map(|entry| self.inbox.fetch(entry.clone(), context)).transpose()? {
                Some(entry) if print.is(Print::of(&entry, context)?) => files.push((entry, *print)),
                _ => context.alert("a file has gone while its rows were being written, so some of them may be missing"),
            }
        }
        Ok(self.claim(files))
    }

    fn advance(&mut self) {
        self.state.claimed.clear();
        let Some(files) = self.micro_batch.take() else { return };
        let spoilt = lock(&files.spoilt);
        for (index, (entry, print)) in files.entries.iter().zip(&files.prints).enumerate() {
            match spoilt.get(&index) {
                None => self.seen.add(*print),
                Some(Some(_)) => self.seen.add_unreadable(*print),
                Some(None) => continue,
            }
            self.state.count += 1;
            self.state.last.clone_from(&entry.name);
        }
        self.state.seen = self.seen.encode();
    }

    fn due_in(&self) -> Option<Duration> {
        let settle = self.settle.filter(|_| !self.settling.is_empty()).unwrap_or(Duration::MAX);
        self.inbox.poll().map(|poll| if self.is_idle { poll.min(settle) } else { Duration::ZERO })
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
    /// What was read of each before it was written again.
    earlier: Vec<Option<Print>>,
    /// By position, those that give no rows: with why they cannot be read, or with nothing if they have changed.
    spoilt: Mutex<HashMap<usize, Option<Error>>>,
}

impl ClaimedRows for Files {
    fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// A file gives all of its rows or none, so that it can be mended and brought again.
    fn read(&self, output: Output) -> Result<Output> {
        let mut parser = Parser::new(&self.origin.content, output)?;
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
                    let error = parse_new_rows(&mut parser, entry, self.earlier[index]).err();
                    let is_fatal = |error: &Error| error.is_stopped() || parser.output.has_halted();
                    if let Some(error) = error.clone().filter(is_fatal) {
                        return Err(error.within(&entry.name));
                    }
                    let now = entry.stamp_now().map(|stamp| Entry { stamp, ..entry.clone() });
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

/// Leaves out the rows that a file had when it was read before, if it has only grown since.
fn parse_new_rows(parser: &mut Parser, entry: &Entry, earlier: Option<Print>) -> Result<()> {
    let context = parser.output.context.clone();
    if let Some(length) = earlier.and_then(|earlier| earlier.start_of(entry, &context)) {
        let old = entry.open()?.take(length);
        parser.output.rows_to_skip = u64::MAX;
        let counted = parse_file(parser, &entry.name, old, false);
        let old_rows = u64::MAX - std::mem::take(&mut parser.output.rows_to_skip);
        let was_cut = counted.and_then(|()| Ok(is_in_mid_line(entry, length)?))?;
        if was_cut && old_rows > 0 {
            context.alert(&format!("the last row of {} was not whole when it was read, so it comes again", entry.name));
        }
        parser.output.rows_to_skip = old_rows.saturating_sub(was_cut.into());
    }
    let content = entry.open().map_err(Error::from);
    let parsed = content.and_then(|file| parse_file(parser, &entry.name, file.take(u64::MAX), false));
    parser.output.rows_to_skip = 0;
    context.check_stop().and(parsed)
}

/// Whether there is text on both sides of an offset. A packed file can only have grown by whole members.
fn is_in_mid_line(entry: &Entry, offset: u64) -> std::io::Result<bool> {
    let (file, mut start, mut around) = (entry.open()?, [0; 4], [0; 2]);
    file.read_at(&mut start, 0)?;
    file.read_exact_at(&mut around, offset.saturating_sub(1))?;
    // In UTF-16, a 0 is the other half of a line break.
    Ok(crate::packing::packing_of(&start).is_none() && !around.iter().any(|byte| b"\r\n\0".contains(byte)))
}

#[cfg(test)]
mod tests {
    use heddle_connector::{Environment, Secrets, Site};
    use heddle_model::{Source, SourceKind};

    use super::*;
    use crate::folder::Folder;
    use crate::watch::listing::Glob;

    /// Starts from the saved offsets, takes what there is, and returns how many files it has ever read.
    fn restart(folder: &tempfile::TempDir, start: &mut Start) -> u64 {
        let origin = Origin { settle: Some(heddle_model::Span(0)), ..Origin::default() };
        let context = Context::unsupervised(Secrets::of([]), Default::default());
        let (base_dir, data_dir) = (folder.path().into(), folder.path().join("data"));
        let environment = Environment { base_dir, data_dir, allow_commands: false, allowed_paths: None }.into();
        let site = Site {
            name: String::new(),
            source: Source::new(SourceKind::Folder),
            environment,
            is_warehouse: false,
            owner: None,
            keyring: None,
        };
        let glob = Glob::new(Folder::new(site).unwrap(), "*.csv").unwrap();
        let mut directory = Directory::new(Box::new(glob), &origin, start).unwrap();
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
