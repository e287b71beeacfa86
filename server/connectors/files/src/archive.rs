//! Moves files to an archive once their rows are committed. All of it blocks.
//!
//! Before a load can commit, a hidden claim in the archive names the load and its files. Whoever finds one that no
//! attempt has locked can thus find out what became of the load, and finish the work.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use heddle_connector::Context;
use heddle_rows::{Error, Result};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::complete::Version;
use crate::folder::Folder;
use crate::names::{cannot_move, claim_prefix, names_in_archive, report_move};
use crate::target::{if_there, options, resolve};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Note {
    pub load_id: String,
    /// Each has the version that was read, once it has been.
    pub files: Vec<(String, Option<Version>)>,
    pub is_committed: bool,
}

/// A claim that this attempt has locked. Each change is a further line, so that a crash can spoil only the last.
pub(crate) struct Held {
    path: PathBuf,
    file: File,
    pub note: Note,
}

/// One pipeline's view of an archive. Others wait while it exists.
pub(crate) struct Archive<'a> {
    folder: &'a Folder,
    name: &'a str,
    path: PathBuf,
    prefix: String,
    _lock: File,
}

fn last_note(file: &File) -> Result<Note> {
    let text = io::read_to_string(file)?;
    Ok(text.lines().rev().find_map(|line| serde_json::from_str(line).ok()).unwrap_or_default())
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

impl Held {
    pub fn save(&mut self) -> Result<()> {
        let line = serde_json::to_string(&self.note).map_err(io::Error::other)?;
        self.file.seek(io::SeekFrom::End(0))?;
        self.file.write_all(format!("\n{line}").as_bytes())?;
        Ok(self.file.sync_all().and_then(|()| sync_parent(&self.path))?)
    }
}

impl<'a> Archive<'a> {
    pub fn open(folder: &'a Folder, name: &'a str, pipeline: &str) -> Result<Self> {
        let open = || {
            let mut path = resolve(folder, &format!("{name}/.heddle-claim"))?;
            path.pop();
            let (lock, prefix) = (File::open(&path)?, claim_prefix(pipeline));
            lock.lock()?;
            Ok(Self { folder, name, path, prefix, _lock: lock })
        };
        open().map_err(|error: Error| error.within(format!("the archive {name}")))
    }

    /// The claims that nobody holds, and the files of those that somebody does.
    pub fn claims(&self) -> Result<(Vec<Held>, BTreeSet<String>)> {
        let (mut free, mut taken) = (Vec::new(), BTreeSet::new());
        for entry in fs::read_dir(&self.path)? {
            let path = entry?.path();
            if path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(self.prefix.as_bytes())) {
                let file = options().write(true).open(&path)?;
                match (file.try_lock(), last_note(&file)?) {
                    (Ok(()), note) => free.push(Held { path, file, note }),
                    (_, note) => taken.extend(note.files.into_iter().map(|(name, _)| name)),
                }
            }
        }
        Ok((free, taken))
    }

    pub fn claim(&self, load_id: &str, files: impl Iterator<Item = String>) -> Result<Held> {
        let path = self.path.join(format!("{}{:016x}", self.prefix, xxh3_64(load_id.as_bytes())));
        let file = options().write(true).create(true).truncate(true).open(&path)?;
        file.lock()?;
        let note =
            Note { load_id: load_id.to_owned(), files: files.map(|name| (name, None)).collect(), is_committed: false };
        let mut held = Held { path, file, note };
        held.save().map(|()| held)
    }

    pub fn settle(&self, mut held: Held, is_committed: bool, context: &Context) -> Result<()> {
        if is_committed {
            held.note.is_committed = true;
            held.save()?;
            for (name, version) in &held.note.files {
                self.move_file(name, *version, context).map_err(|error| cannot_move(error, name, self.name))?;
            }
        }
        Ok(fs::remove_file(&held.path)?)
    }

    /// One that has gone was moved before a crash. One that has changed is new, and has not been read.
    pub fn move_file(&self, name: &str, version: Option<Version>, context: &Context) -> Result<()> {
        let from = self.folder.root_for(name)?.join(name);
        if version.is_none() || if_there(from.metadata())?.map(|now| Version::of(&now)) != version {
            return Ok(());
        }
        for new_name in names_in_archive(self.name, name) {
            let to = resolve(self.folder, &new_name)?;
            if !to.exists() {
                fs::rename(&from, &to).and_then(|()| sync_parent(&to)).and_then(|()| sync_parent(&from))?;
                report_move(name, &new_name, context);
                break;
            }
        }
        Ok(())
    }
}
