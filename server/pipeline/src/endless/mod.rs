//! Origins that give rows until they are stopped. Each kind is an [`Inlet`], and the flow takes its rows in rounds.

mod archive;
mod directory;
mod follower;
mod listing;
mod seen;
mod system;
mod tail;
mod watch;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use heddle_model::{Origin, SourceKind};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::directory::Directory;
use self::listing::Glob;
use self::system::Readings;
use self::tail::Tail;
use self::watch::Watching;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::listener::Listening;
use crate::rows::Output;
use crate::thread::on_thread;
use crate::{Job, Runner};

/// What one round takes at most, so that it fits in memory and is soon done again after a crash.
const ROUND_BYTES: usize = 4 << 20;
const ROUND_ROWS: usize = 20_000;

/// For each round, the flow calls `next`, saves the `offsets`, writes the rows, calls `advance` and saves the `offsets`
/// again. So a call of `next` also says that all earlier rows are done with, and may be acknowledged.
pub(crate) trait Inlet: Send {
    /// Waits for rows and claims them. It gives none if only the offsets have changed, or if a preview finds none.
    fn next<'a>(&'a mut self, context: &'a Context) -> BoxFuture<'a, Result<Arc<dyn Arrival>>>;
    /// Takes the place of the first `next` if the saved offsets have a claim: those rows that are still there, in the
    /// same order, and no others.
    fn again<'a>(&'a mut self, context: &'a Context) -> BoxFuture<'a, Result<Arc<dyn Arrival>>>;
    /// Moves past the claimed rows.
    fn advance(&mut self);
    /// How far it has come, and what it has claimed.
    fn offsets(&self) -> Result<Offsets>;

    /// Returns once nothing of it is left running.
    fn close(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

/// The rows of one round.
pub(crate) trait Arrival: Send + Sync {
    fn is_empty(&self) -> bool;
    /// Puts them out, each with an [identity](Output::identify). It blocks.
    fn read(&self, output: Output) -> Result<Output>;
}

#[derive(Clone)]
pub(crate) struct Offsets {
    /// For users.
    pub shown: String,
    pub details: serde_json::Value,
}

impl Offsets {
    fn new(shown: String, details: &impl Serialize) -> Result<Self> {
        Ok(Self { shown, details: serde_json::to_value(details).map_err(std::io::Error::from)? })
    }
}

pub(crate) enum Start {
    Beginning,
    /// The same, without waiting for anything.
    Preview,
    /// The `details` of its offsets.
    Saved(serde_json::Value),
    /// What a user has typed.
    Set(String),
}

impl Start {
    fn state<T: DeserializeOwned + Default>(&self) -> Result<T> {
        match self {
            Self::Saved(details) => T::deserialize(details).map_err(|_| damaged_cursor()),
            Self::Beginning | Self::Preview | Self::Set(_) => Ok(T::default()),
        }
    }
}

pub(crate) fn damaged_cursor() -> Error {
    Error::new("the saved cursor cannot be read; reset it to start from the beginning")
}

/// Stands in its cursor in the place of a column.
pub(crate) fn kind(origin: &Origin) -> &'static str {
    match (&origin.tail, &origin.directory) {
        (Some(_), _) => "tail",
        (_, Some(_)) => "directory",
        _ if origin.is_listener() => "events",
        _ => "system",
    }
}

impl Runner {
    pub(crate) async fn inlet(&self, job: &Job, start: Start, context: &Context) -> Result<Box<dyn Inlet>> {
        let origin = job.pipeline.from.clone();
        if origin.is_listener() {
            return Ok(Box::new(Listening::start(self, job, start.state()?, context)));
        }
        let waits = !matches!(start, Start::Preview);
        let Some(pattern) = origin.tail.as_ref().or(origin.directory.as_ref()).cloned() else {
            let readings = on_thread(move || Readings::new(origin.every.unwrap_or_default(), &start)).await?;
            return Ok(Box::new(Watching::new(readings, None, waits)));
        };
        let source = job.config.sources.get(&origin.source).filter(|source| source.kind == SourceKind::Folder);
        let source = source.ok_or_else(|| Error::new(format!("there is no folder source `{}`", origin.source)))?;
        let (folder, name) = (self.environment.origin_folder(source, job)?, Some(origin.source.clone()));
        let spool_folder = self.spool_folder();
        context.check_stop()?;
        on_thread(move || {
            let glob = Glob::new(folder, &pattern)?;
            Ok(match origin.tail {
                Some(_) => Box::new(Watching::new(Tail::new(glob, &origin, &start, spool_folder)?, name, waits))
                    as Box<dyn Inlet>,
                None => Box::new(Watching::new(Directory::new(glob, &origin, &start)?, name, waits)),
            })
        })
        .await
    }
}
