//! The traits by which a kind of source is known.

use std::any::Any;
use std::fs::File;
use std::sync::Arc;

use async_trait::async_trait;
use heddle_model::{Config, Destination, Health, Origin, Source, SourceFile, Task};
use heddle_rows::{Cause, Cell, Error, Result, TableSchema};

use crate::context::Context;
use crate::environment::Environment;
use crate::expand;
use crate::keyring::Keyring;
use crate::listener::Listener;
use crate::params::Bindings;
use crate::reader::{BodyOfPage, Reader};
use crate::retry::Retries;
use crate::sink::{Sink, SinkOptions};
use crate::stream::OpenStream;

pub const FILE_EXISTS: &str = "exists";

/// One kind of source. It holds what its connections share, such as a pool.
#[async_trait]
pub trait Connector: Send + Sync {
    /// Checks the source's keys, and does no more. A connection is opened when it is first used.
    fn connect(&self, site: Site) -> Result<Arc<dyn Connection>>;

    /// Closes what is idle. Later work opens it again.
    async fn close(&self) {}
}

/// A kind whose connections share nothing needs only a function.
impl<F: Fn(Site) -> Result<Arc<dyn Connection>> + Send + Sync> Connector for F {
    fn connect(&self, site: Site) -> Result<Arc<dyn Connection>> {
        self(site)
    }
}

/// What one source can do. Before each request to the source, these and all that they give await
/// [`Context::request`], which keeps the Rate Limit. They return only once their work has really ended.
#[async_trait]
pub trait Connection: Any + Send + Sync {
    /// Says what answered.
    async fn test(&self, _: &Context) -> Result<String> {
        Err(unable("tested"))
    }

    /// Takes one reading.
    async fn health(&self, _: &Health, _: &Context) -> Result<f64> {
        Err(unable("asked for its health"))
    }

    /// Nothing if there is no such table.
    async fn discover(&self, _table: &str, _: &Context) -> Result<Option<TableSchema>> {
        Ok(None)
    }

    /// What a folder has, without hidden files. Its name is blank or ends in `/`.
    async fn browse(&self, _folder: &str, _: &Context) -> Result<Vec<SourceFile>> {
        Err(unable("browsed"))
    }

    /// Stores a file, whole or not at all. Unless it `replaces`, one that is there is refused with [`FILE_EXISTS`].
    async fn put_file(&self, _name: &str, _content: File, _replaces: bool, _: &Context) -> Result<()> {
        Err(unable("given a file"))
    }

    fn source(self: Arc<Self>, _from: &Origin, _: Surroundings<'_>) -> Result<RowSource> {
        Err(unable("read"))
    }

    fn sink(self: Arc<Self>, _to: &Destination, _: SinkOptions<'_>) -> Result<Sink> {
        Err(unable("written"))
    }

    fn lookup(self: Arc<Self>, _: &heddle_model::Lookup) -> Result<Box<dyn Lookup>> {
        Err(unable("asked for single rows"))
    }

    fn lister(self: Arc<Self>, _: &heddle_model::Each) -> Result<Box<dyn Lister>> {
        Err(unable("asked for children"))
    }

    /// Runs a task's SQL or its command.
    async fn execute(&self, _: TaskRequest<'_>, _: &Context) -> Result<()> {
        Err(unable("given a task"))
    }
}

#[derive(Clone, Copy)]
pub struct TaskRequest<'a> {
    pub task: &'a Task,
    /// The same for each attempt. A database commits it with the task's work, and so does that work once.
    pub id: &'a str,
    pub bindings: &'a Bindings,
    pub config: &'a Config,
}

/// What a health check has got, as a number.
pub fn reading(text: &str) -> Result<f64> {
    let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| Error::new(format!("it gave {}, which is not a number", heddle_rows::excerpt(text))))
}

fn unable(what: &str) -> Error {
    Error::new(format!("a source of this kind cannot be {what}"))
}

/// One source on this machine, with its secrets in place.
#[derive(Clone)]
pub struct Site {
    /// By which its requests are counted.
    pub name: String,
    pub source: Source,
    pub environment: Arc<Environment>,
    pub is_warehouse: bool,
    pub owner: Option<Owner>,
    pub keyring: Option<Arc<dyn Keyring>>,
}

/// Tells the sessions of this process from those that an earlier one in its place has left. Each number has 31 bits.
#[derive(Clone, Copy)]
pub struct Owner {
    pub home: u32,
    pub process: u32,
}

impl Site {
    /// Where a source is, without its login and its options.
    pub fn address(&self) -> Result<String> {
        let source = &self.source;
        if source.url().is_some() {
            let url = expand::url(source)?;
            let port = url.port_or_known_default().unwrap_or(if url.scheme() == "mysql" { 3306 } else { 5432 });
            return Ok(format!("{}:{port}{}", url.host_str().unwrap_or_default(), url.path().trim_end_matches('/')));
        }
        // As it is written, so that the folder in which paths start can move.
        let path = expand::text(source.path().unwrap_or_default())?;
        Ok(path.trim_start_matches("./").to_owned())
    }
}

pub enum RowSource {
    /// Its rows come to an end.
    Finite(Box<dyn Reader>),
    /// It gives rows until it is stopped, and can give them again.
    Stream(OpenStream),
    /// Others send its rows.
    Events(Box<dyn Listener>),
}

/// The rest of a pipeline, as far as an origin must keep clear of it.
#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    pub config: &'a Config,
    pub to: &'a Destination,
    /// The destination's rows are replaced, and not added to.
    pub replaces: bool,
}

/// Finds one row for each row of a pipeline.
#[async_trait]
pub trait Lookup: Send + Sync {
    /// What was found, as JSON, or NULL.
    async fn find(&self, key: LookupKey<'_>, retries: &Retries, context: &Context) -> Result<Cell>;
}

/// Finds all children of each row of a pipeline.
#[async_trait]
pub trait Lister: Send + Sync {
    /// Gives each to `found`, whose error ends it.
    async fn list(
        &self,
        request: (&str, BodyOfPage<'_>),
        found: &mut (dyn FnMut(Cell) -> Result<()> + Send),
        retries: &Retries,
        context: &Context,
    ) -> Result<()>;
}

#[derive(Clone, Copy)]
pub struct LookupKey<'a> {
    /// The lookup's `path`, with the row's values in place.
    pub path: &'a str,
    /// The row's columns that its `query` names.
    pub columns: &'a [(&'a str, Cell)],
    /// The values that are the same for all rows.
    pub bindings: &'a Bindings,
}

/// Which of them comes first is chance, so taking that would give some rows another's values.
pub fn several_rows(advice: &str) -> Error {
    Error::of(Cause::Row, format!("it found several rows that differ; {advice}"))
}
