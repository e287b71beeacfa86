//! Moves files on a server to their archive, once each.
//!
//! A pipeline has one hidden claim there, which names a load and its files. Since its runs take turns, whoever finds
//! a claim may finish it.

use heddle_connector::Context;
use heddle_rows::Result;
use serde::{Deserialize, Serialize};

use super::{Object, Over, Remote, plain};
use crate::names::{cannot_move, claim_prefix, names_in_archive, report_move};

#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    pub load_id: String,
    pub files: Vec<Object>,
    /// Where each goes, once the load is known to have been committed. A move that is done again thus leaves one copy.
    pub targets: Option<Vec<String>>,
}

pub(super) struct Archive<'a> {
    remote: &'a Remote,
    folder: String,
    claim: String,
    context: &'a Context,
}

impl<'a> Archive<'a> {
    pub fn new(remote: &'a Remote, folder: &str, pipeline: &str, context: &'a Context) -> Result<Self> {
        let folder = plain(folder)?;
        // In a folder of its own, since an upload may list its folder, and an archive grows.
        Ok(Self { remote, claim: format!("{folder}/.heddle/{}open", claim_prefix(pipeline)), folder, context })
    }

    pub async fn open_claim(&self) -> Result<Option<Note>> {
        Ok(self.remote.note(&self.claim, self.context).await?.map(|(_, note)| note))
    }

    pub async fn save(&self, note: &Note) -> Result<()> {
        let saved = self.remote.save_note(&self.claim, note, Over::Anything, self.context).await;
        saved.map_err(|error| error.within(format!("the archive {}", self.folder)))
    }

    pub async fn release(&self) -> Result<()> {
        self.remote.place.delete(&self.claim, self.context).await
    }

    /// For files whose rows are committed.
    pub async fn finish(&self, mut note: Note) -> Result<()> {
        if note.targets.is_none() {
            let mut targets = Vec::new();
            for file in &note.files {
                let free = self.free_name(&file.name, &targets).await;
                targets.push(free.map_err(|error| cannot_move(error, &file.name, &self.folder))?);
            }
            note.targets = Some(targets);
            self.save(&note).await?;
        }
        for (file, target) in note.files.iter().zip(note.targets.iter().flatten()) {
            self.move_file(file, target).await.map_err(|error| cannot_move(error, &file.name, &self.folder))?;
        }
        self.release().await
    }

    async fn free_name(&self, name: &str, chosen: &[String]) -> Result<String> {
        let mut names = names_in_archive(&self.folder, name).filter(|name| !chosen.contains(name));
        loop {
            let name = names.next().unwrap_or_default();
            if self.remote.place.stat(&name, self.context).await?.is_none() {
                return Ok(name);
            }
        }
    }

    /// One that has gone was moved before a crash. One that has changed is new, and has not been read.
    async fn move_file(&self, file: &Object, target: &str) -> Result<()> {
        if self.remote.place.stat(&file.name, self.context).await?.is_some_and(|now| now.version == file.version) {
            self.remote.place.rename(file, target, self.context).await?;
            report_move(&file.name, target, self.context);
        }
        Ok(())
    }
}
