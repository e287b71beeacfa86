//! The files that a `directory` has read.
//!
//! A file is the same as one that was read if it has the same content, and either the same inode, as after a `touch`
//! or a rename, or the same name, length and time, as after its folder was moved to another disk.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

use super::damaged_cursor;
use super::listing::Entry;
use crate::context::Context;
use crate::error::Result;

/// Files that have left the folder may come back, so this many of them are remembered, or as many as it has.
const GONE_FILES: usize = if cfg!(test) { 10 } else { 5_000 };
const UNKNOWN: u64 = 0;

/// Hashes of a file.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Print {
    pub version: u64,
    /// Odd if it covers the file's time of birth, without which a later file may get the same inode.
    inode: u64,
    content: u64,
}

/// Changes when a file is written, touched or renamed.
pub(super) fn version(entry: &Entry) -> u64 {
    xxh3_64(format!("{}\0{} {}", entry.name, entry.stamp.length, entry.stamp.modified).as_bytes())
}

fn inode(entry: &Entry) -> u64 {
    let (number, born) = entry.stamp.inode;
    xxh3_64(&[number.to_le_bytes(), born.to_le_bytes()].concat()) & !1 | u64::from(born != 0)
}

impl Print {
    /// It reads the whole file. One that cannot be read has no content to be known by.
    pub fn of(entry: &Entry, context: &Context) -> Result<Self> {
        let hash = || {
            let (mut file, mut hash, mut buffer) = (File::open(&entry.path)?, Xxh3Default::new(), vec![0; 64 << 10]);
            while let length @ 1.. = file.read(&mut buffer)?
                && !context.stop.is_cancelled()
            {
                hash.update(&buffer[..length]);
            }
            io::Result::Ok(hash.digest())
        };
        let print = Self { version: version(entry), inode: inode(entry), content: hash().unwrap_or(UNKNOWN) };
        context.check_stop().map(|()| print)
    }

    /// As cursors had it before they knew more of a file.
    pub fn of_version(version: u64) -> Self {
        Self { version, inode: UNKNOWN, content: UNKNOWN }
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

pub(super) fn words(base64: &str) -> Result<Vec<u64>> {
    let bytes = BASE64_STANDARD.decode(base64).map_err(|_| damaged_cursor())?;
    Ok(bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect())
}

#[derive(Default)]
pub(super) struct Seen {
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
        Ok(words(base64)?
            .as_chunks()
            .0
            .iter()
            .map(|&[version, inode, content]| Print { version, inode, content })
            .collect())
    }

    pub fn encode(&self) -> String {
        let words = self.prints.iter().flat_map(|print| [print.version, print.inode, print.content]);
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

    /// Whether a file was read. If so, it is from now on known as it is.
    pub fn recognise(&mut self, now: Print) -> bool {
        let candidates = [self.by_inode.get(&now.inode), self.by_version.get(&now.version)];
        let found = candidates.into_iter().flatten().copied().find(|index| self.prints[*index].is(now));
        let content = |index: usize| if now.content == UNKNOWN { self.prints[index].content } else { now.content };
        found
            .map(|index| (index, content(index)))
            .map(|(index, content)| self.put(index, Print { content, ..now }))
            .is_some()
    }

    /// A file that was written again takes the place of its earlier content.
    pub fn add(&mut self, print: Print) {
        self.put(
            self.by_inode.get(&print.inode).copied().filter(|_| print.inode != UNKNOWN).unwrap_or(self.len()),
            print,
        );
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
