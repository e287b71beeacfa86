//! A file on a server as a destination.
//!
//! An append uploads the whole file again. First a hidden journal names it with the hash of what the file will then
//! be, so that after a crash the file itself tells whether it was made.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Seek};
use std::sync::{Arc, LazyLock, Mutex, Weak};

use async_trait::async_trait;
use heddle_connector::{ALREADY_LOADED, BulkSink, Content, Context, Load, SinkState, Write, on_thread};
use heddle_model::connectors::folder::Destination;
use heddle_rows::{Result, lock};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;
use xxhash_rust::xxh3::xxh3_64;

use super::{Object, Over, Remote, Transfer, address, plain, usual_retries};
use crate::complete::content_hash;
use crate::draft::{Draft, MAX_RECEIPTS, counts_old_rows};
use crate::names::hidden;

/// By file. Writers in other processes are found out when one of them uploads.
static TURNS: LazyLock<Mutex<HashMap<u64, Weak<tokio::sync::Mutex<()>>>>> = LazyLock::new(Mutex::default);

#[derive(Default, Serialize, Deserialize)]
struct Journal {
    /// The IDs of the appends that are whole, the latest last.
    receipts: Vec<String>,
    /// The last append's ID, and the hash of the file with its rows.
    begun: Option<(String, u64)>,
}

pub(super) struct RemoteSink {
    remote: Arc<Remote>,
    to: Destination,
    name: String,
    id: u64,
}

impl RemoteSink {
    pub fn new(remote: Arc<Remote>, to: Destination) -> Result<Self> {
        let name = plain(&to.file)?;
        Ok(Self { id: xxh3_64(format!("{}/{name}", address(&remote.site)?).as_bytes()), remote, to, name })
    }

    async fn turn(&self, context: &Context) -> Result<OwnedMutexGuard<()>> {
        let turn = {
            let mut turns = lock(&TURNS);
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(&self.id).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(self.id, Arc::downgrade(&turn));
            turn
        };
        context.until_stopped(async { Ok(turn.lock_owned().await) }).await
    }

    /// Nothing if it is missing or empty.
    async fn copy_of(&self, old: Option<&Object>, context: &Context) -> Result<Option<File>> {
        let Some(old) = old.filter(|old| old.size > 0) else { return Ok(None) };
        self.remote.download(old, &usual_retries(), context).await.map(Some)
    }

    async fn journal(&self, context: &Context) -> Result<(Option<Object>, Journal)> {
        let (object, journal) = self.remote.note(&hidden(&self.name, "journal"), context).await?.unzip();
        Ok((object, journal.unwrap_or_default()))
    }

    async fn replace(&self, load: Load, context: &Context) -> Result<u64> {
        let needs_old = counts_old_rows(&load) || load.rows.spool.rows() == 0;
        let old = if needs_old { self.remote.place.stat(&self.name, context).await? } else { None };
        let old = self.copy_of(old.as_ref(), context).await?;
        let Some((written, content)) = self.draft(load, old, context).await? else { return Ok(0) };
        let content = Transfer::new(content);
        let upload = || async { Ok(self.remote.place.upload(&self.name, &content, Over::Anything, context).await?) };
        usual_retries().run(context, upload).await.map(|()| written)
    }

    async fn append(&self, load: Load, context: &Context) -> Result<u64> {
        let (id, place) = (load.id.clone(), &self.remote.place);
        let (old_journal, mut journal) = self.journal(context).await?;
        let old = place.stat(&self.name, context).await?;
        let copy = self.copy_of(old.as_ref(), context).await?;
        journal.confirm(copy.as_ref(), context).await?;
        if journal.has(&id) {
            context.info(ALREADY_LOADED);
            return Ok(load.rows.spool.rows());
        }
        let Some((written, content)) = self.draft(load, copy, context).await? else { return Ok(0) };
        journal.begun = Some((id, hash_of(&content, context).await?));
        let journal_name = hidden(&self.name, "journal");
        self.remote.save_note(&journal_name, &journal, Over::Only(old_journal.as_ref()), context).await?;
        place.upload(&self.name, &Transfer::new(content), Over::Only(old.as_ref()), context).await.map(|()| written)
    }

    /// How many rows were written, and all of the new file. Nothing if the old one is to stay.
    async fn draft(&self, load: Load, old: Option<File>, context: &Context) -> Result<Option<(u64, File)>> {
        let (environment, to, context) = (self.remote.site.environment.clone(), self.to.clone(), context.clone());
        on_thread(move || {
            let draft = Draft { to: &to, old, was_appended_to: false, environment: &environment, context: &context };
            let mut new = environment.scratch_file()?;
            let Some(written) = draft.write(&load, &new)? else { return Ok(None) };
            if let Some(mut old) = draft.old.filter(|_| written.is_addition) {
                old.seek(io::SeekFrom::End(0))
                    .and_then(|_| new.rewind())
                    .and_then(|()| io::copy(&mut new, &mut old))?;
                new = old;
            }
            Ok(Some((written.rows, new)))
        })
        .await
    }
}

async fn hash_of(file: &File, context: &Context) -> Result<u64> {
    let (mut file, context) = (file.try_clone()?, context.clone());
    on_thread(move || {
        let hash = file.rewind().and_then(|()| content_hash(&file, &context))?;
        context.check_stop().map(|()| hash)
    })
    .await
}

impl Journal {
    /// The append that was begun gets its receipt if the file is as it was to leave it.
    async fn confirm(&mut self, file: Option<&File>, context: &Context) -> Result<()> {
        if let Some(((id, hash), file)) = self.begun.take().zip(file)
            && hash_of(file, context).await? == hash
        {
            self.receipts.push(id);
            self.receipts.drain(..self.receipts.len().saturating_sub(MAX_RECEIPTS));
        }
        Ok(())
    }

    fn has(&self, id: &str) -> bool {
        !id.is_empty() && self.receipts.iter().any(|receipt| receipt == id)
    }
}

#[async_trait]
impl BulkSink for RemoteSink {
    async fn load(&self, load: Load, context: &Context) -> Result<u64> {
        let _turn = self.turn(context).await?;
        let written = if load.write == Write::Replace {
            self.replace(load, context).await
        } else {
            self.append(load, context).await
        };
        written.map_err(|error| error.within(format!("file `{}`", self.to.file)))
    }

    async fn has_receipt(&self, load_id: &str, context: &Context) -> Result<bool> {
        let _turn = self.turn(context).await?;
        let (_, mut journal) = self.journal(context).await?;
        if journal.begun.as_ref().is_some_and(|(id, _)| id == load_id) {
            let old = self.remote.place.stat(&self.name, context).await?;
            journal.confirm(self.copy_of(old.as_ref(), context).await?.as_ref(), context).await?;
        }
        Ok(journal.has(load_id))
    }

    async fn state(&self, context: &Context) -> Result<SinkState> {
        let has_rows = self.remote.place.stat(&self.name, context).await?.is_some_and(|old| old.size > 0);
        let content = if has_rows { Content::Rows } else { Content::Missing };
        Ok(SinkState { id: self.id, content, ..SinkState::default() })
    }
}
