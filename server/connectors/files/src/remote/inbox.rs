//! A watched directory on a server.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use heddle_connector::Context;
use heddle_model::Span;
use heddle_model::connectors::folder::Origin;
use heddle_rows::Result;
use tokio::runtime::Handle;
use xxhash_rust::xxh3::xxh3_64;

use super::archive::{Archive, Note};
use super::{Object, Remote, usual_retries};
use crate::watch::inbox::Inbox;
use crate::watch::listing::{Entry, Stamp};

const USUAL_POLL: Span = Span(10_000);

pub(super) struct RemoteInbox {
    remote: Remote,
    pattern: String,
    poll: Duration,
    /// The one that drives the sockets, which the thread of a watcher does not.
    runtime: Handle,
    listed: HashMap<String, Object>,
    has_answered: bool,
}

impl RemoteInbox {
    pub fn new(remote: Remote, origin: &Origin, poll: Option<Span>) -> Self {
        let (pattern, poll) = (origin.pattern().to_owned(), poll.unwrap_or(USUAL_POLL).duration());
        Self { remote, pattern, poll, runtime: Handle::current(), listed: HashMap::new(), has_answered: false }
    }
}

/// A name does for an inode: without a time of birth, it is forgotten once its file has gone.
fn entry(object: &Object) -> Entry {
    let changed = object.modified.map_or(0, |at| at.0);
    let modified = xxh3_64(format!("{} {changed}", object.version).as_bytes()).cast_signed();
    let stamp = Stamp { inode: (xxh3_64(object.name.as_bytes()), 0), length: object.size, modified, changed };
    Entry { name: object.name.clone(), path: PathBuf::new(), stamp, copy: None }
}

impl Inbox for RemoteInbox {
    fn list(&mut self, context: &Context) -> Result<Option<Vec<Entry>>> {
        let find = async {
            if !self.has_answered {
                self.remote.place.greet(context).await?;
            }
            self.remote.find(&self.pattern, context).await
        };
        match self.runtime.block_on(find) {
            Ok(found) => {
                let entries = found.iter().map(entry).collect();
                self.listed = found.into_iter().map(|object| (object.name.clone(), object)).collect();
                self.has_answered = true;
                Ok(Some(entries))
            }
            // Wrong keys fail the start, rather than wait for ever.
            Err(error) if error.is_stopped() || !self.has_answered && !error.is_transient() => Err(error),
            Err(error) => {
                context.alert(&error.message);
                Ok(None)
            }
        }
    }

    fn fetch(&self, entry: Entry, context: &Context) -> Result<Entry> {
        let object = self.listed.get(&entry.name).ok_or_else(super::changed)?;
        let copy = self.runtime.block_on(self.remote.download(object, &usual_retries(), context));
        Ok(Entry { copy: Some(Arc::new(copy.map_err(|error| error.within(&entry.name))?)), ..entry })
    }

    fn archive(&self, folder: &str, entries: &[Entry], context: &Context) -> Result<()> {
        let archive = Archive::new(&self.remote, folder, &self.pattern, context)?;
        let files = entries.iter().filter_map(|entry| self.listed.get(&entry.name).cloned()).collect();
        self.runtime.block_on(async {
            if let Some(unfinished) = archive.open_claim().await? {
                archive.finish(unfinished).await?;
            }
            archive.finish(Note { load_id: String::new(), files, targets: None }).await
        })
    }

    fn shows_parts(&self) -> bool {
        self.remote.place.shows_parts()
    }

    fn poll(&self) -> Option<Duration> {
        Some(self.poll)
    }
}
