//! The files that a `directory` has read.
//!
//! A file is the same as one that was read if it has the same content, and either the same inode, as after a `touch`
//! or a rename, or the same name, length and time, as after its folder was moved to another disk.

use std::collections::{HashMap, HashSet};

use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use heddle_connector::{Context, damaged_cursor};
use heddle_rows::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::listing::Entry;
use crate::complete::content_hash;

/// Files that have left the folder may come back, so this many of them are remembered, or as many as it has.
const GONE_FILES: usize = if cfg!(test) { 10 } else { 5_000 };
const UNKNOWN: u64 = 0;

/// A file's fingerprint.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Print {
    pub version: u64,
    /// Odd if it covers the file's time of birth, without which a later file may get the same inode.
    inode: u64,
    content: u64,
    /// How many bytes `content` is the hash of.
    length: u64,
}

/// Changes when a file is written, touched or renamed.
pub(crate) fn version(entry: &Entry) -> u64 {
    xxh3_64(format!("{}\0{} {}", entry.name, entry.stamp.length, entry.stamp.modified).as_bytes())
}

fn inode(entry: &Entry) -> u64 {
    let (number, born) = entry.stamp.inode;
    xxh3_64(&[number.to_le_bytes(), born.to_le_bytes()].concat()) & !1 | u64::from(born != 0)
}

fn hash_of_start(entry: &Entry, length: u64, context: &Context) -> io::Result<u64> {
    content_hash(entry.open()?.take(length), context)
}

impl Print {
    /// It reads the whole file. One that cannot be read has no content to be known by.
    pub fn of(entry: &Entry, context: &Context) -> Result<Self> {
        let length = entry.stamp.length;
        let content = hash_of_start(entry, length, context).unwrap_or(UNKNOWN);
        let print = Self { version: version(entry), inode: inode(entry), content, length };
        context.check_stop().map(|()| print)
    }

    /// From a cursor of version 0.1.0, which kept only this hash.
    pub fn of_version(version: u64) -> Self {
        Self { version, inode: UNKNOWN, content: UNKNOWN, length: 0 }
    }

    /// Its length, if an entry is this file with more bytes added.
    pub fn start_of(self, entry: &Entry, context: &Context) -> Option<u64> {
        let is_start = || hash_of_start(entry, self.length, context).is_ok_and(|hash| hash == self.content);
        (self.length < entry.stamp.length && is_start()).then_some(self.length)
    }

    /// Whether it is worth reading an entry to see if it is this file.
    pub fn may_be(self, entry: &Entry) -> bool {
        self.version == version(entry) || self.inode == inode(entry)
    }

    pub fn is(self, now: Self) -> bool {
        let is_known = self.content != UNKNOWN && now.content != UNKNOWN;
        match is_known {
            true => self.content == now.content && (self.inode == now.inode || self.version == now.version),
            false => self.version == now.version,
        }
    }
}

pub(crate) fn words(base64: &str) -> Result<Vec<u64>> {
    let bytes = BASE64_STANDARD.decode(base64).map_err(|_| damaged_cursor())?;
    Ok(bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect())
}

#[derive(Default)]
pub(crate) struct Seen {
    /// The oldest first.
    prints: Vec<Print>,
    by_inode: HashMap<u64, usize>,
    by_version: HashMap<u64, usize>,
}

impl Seen {
    pub fn new(prints: impl IntoIterator<Item = Print>) -> Self {
        let mut seen = Self::default();
        prints.into_iter().for_each(|print| seen.put(seen.len(), print));
        seen
    }

    pub fn decode(base64: &str) -> Result<Vec<Print>> {
        let print = |&[version, inode, content, length]: &[u64; 4]| Print { version, inode, content, length };
        Ok(words(base64)?.as_chunks().0.iter().map(print).collect())
    }

    pub fn encode(&self) -> String {
        let words = self.prints.iter().flat_map(|print| [print.version, print.inode, print.content, print.length]);
        BASE64_STANDARD.encode(words.flat_map(u64::to_le_bytes).collect::<Vec<u8>>())
    }

    pub fn len(&self) -> usize {
        self.prints.len()
    }

    fn put(&mut self, index: usize, print: Print) {
        match self.prints.get_mut(index) {
            Some(old) => {
                self.by_inode.remove(&old.inode);
                self.by_version.remove(&old.version);
                *old = print;
            }
            None => self.prints.push(print),
        }
        self.by_inode.insert(print.inode, index);
        self.by_version.insert(print.version, index);
    }

    /// Whether a file was read, and nothing has been done to it since.
    pub fn has_untouched(&self, entry: &Entry) -> bool {
        self.by_inode.get(&inode(entry)).is_some_and(|index| self.prints[*index].version == version(entry))
    }

    /// The same, and it has given its rows.
    pub fn has_delivered(&self, entry: &Entry) -> bool {
        self.has_untouched(entry) && self.prints[self.by_inode[&inode(entry)]].length == entry.stamp.length
    }

    /// Whether a file was read. If so, its fingerprint is brought up to date.
    pub fn recognise(&mut self, now: Print) -> bool {
        let candidates = [self.by_inode.get(&now.inode), self.by_version.get(&now.version)];
        let found = candidates.into_iter().flatten().copied().find(|index| self.prints[*index].is(now));
        let Some(index) = found else { return false };
        let content = if now.content == UNKNOWN { self.prints[index].content } else { now.content };
        self.put(index, Print { content, ..now });
        true
    }

    /// What was read of a file before it was written again.
    pub fn earlier(&self, now: Print) -> Option<Print> {
        self.by_inode.get(&now.inode).filter(|_| now.inode != UNKNOWN).map(|index| self.prints[*index])
    }

    /// For a file that gave no rows, since it cannot be read. It is not tried again as it is, and what was read of it
    /// before stays known.
    pub fn add_unreadable(&mut self, now: Print) {
        let earlier = self.earlier(now).map(|earlier| Print { version: now.version, ..earlier });
        self.add(earlier.unwrap_or(Print { length: u64::MAX, ..now }));
    }

    /// A file that was written again takes the place of its earlier content.
    pub fn add(&mut self, print: Print) {
        let earlier = self.by_inode.get(&print.inode).copied().filter(|_| print.inode != UNKNOWN);
        self.put(earlier.unwrap_or(self.len()), print);
    }

    /// Forgets the oldest of the files that are not among `there`, as far as it takes to have no more than `most`.
    /// Returns whether anything has changed.
    pub fn forget_gone(&mut self, there: &[Entry], most: usize) -> bool {
        let (inodes, versions): (HashSet<u64>, HashSet<u64>) =
            there.iter().map(|entry| (inode(entry), version(entry))).unzip();
        let is_gone = |print: &Print| !inodes.contains(&print.inode) && !versions.contains(&print.version);
        let is_reusable = |print: &Print| print.inode != UNKNOWN && print.inode & 1 == 0 && is_gone(print);
        let gone = self.prints.iter().filter(|print| is_gone(print)).count();
        // A folder that is empty may only be unmounted.
        let kept = if there.is_empty() { usize::MAX } else { GONE_FILES.max(there.len()) };
        let mut surplus = gone.saturating_sub(kept).max(self.len().saturating_sub(most).min(gone));
        if surplus == 0 && !self.prints.iter().any(is_reusable) {
            return false;
        }
        let prints = std::mem::take(&mut self.prints).into_iter().filter(|print| {
            let goes = surplus > 0 && is_gone(print);
            surplus -= usize::from(goes);
            !goes
        });
        *self =
            Self::new(prints.map(|print| if is_reusable(&print) { Print { inode: UNKNOWN, ..print } } else { print }));
        true
    }
}
