//! One module for each kind of source. [`of_kind`] is where a new one is registered.

pub(crate) mod command;
mod database;
pub(crate) mod folder;
pub(crate) mod http;
mod merge;
pub(crate) mod mysql;
pub(crate) mod placeholders;
pub(crate) mod postgres;
mod session;
mod sift;
pub(crate) mod sqlite;
pub(crate) mod tls;

use std::sync::LazyLock;

use futures_util::future::BoxFuture;
use heddle_model::{Config, Source, SourceKind, WAREHOUSE};

pub(crate) use self::database::Database;
use crate::context::Context;
use crate::cursor::Bookmark;
use crate::destination::DestinationState;
use crate::error::{Error, Result};
use crate::params::Bindings;
use crate::rows::Output;
use crate::table::Load;
use crate::{Job, Runner, listener};

pub(crate) fn of_kind(kind: SourceKind) -> &'static dyn Connector {
    match kind {
        SourceKind::Postgres | SourceKind::Mysql | SourceKind::Sqlite => &database::Databases,
        SourceKind::Http => &http::Apis,
        SourceKind::Folder => &folder::Folders,
        SourceKind::Command => &command::Commands,
        SourceKind::Mqtt | SourceKind::Nats => &listener::Brokers,
    }
}

pub(crate) type Work<'a, T> = BoxFuture<'a, Result<T>>;

/// What a kind of source can do. Before each request to the source it awaits [`Context::request`], which keeps the
/// Rate Limit. Steps, retries, spooling, cursors and the ledger are the runner's business.
pub(crate) trait Connector: Sync {
    /// Says what answered.
    fn test<'a>(&self, site: Site<'a>, context: &'a Context) -> Work<'a, String>;

    /// Gives the origin's rows to `output`.
    fn read<'a>(&self, site: Site<'a>, _reading: Reading<'a>, _output: Output) -> Work<'a, ()> {
        site.cannot("read to an end")
    }

    /// Writes all of the load or none of it, and returns how many rows that were.
    fn load<'a>(&self, site: Site<'a>, _job: &'a Job, _load: Load, _context: &'a Context) -> Work<'a, u64> {
        site.cannot("written")
    }

    /// What the destination has, as far as a cursor depends on that.
    fn state<'a>(&self, _: Site<'a>, _job: &'a Job, _: &'a Context) -> Work<'a, DestinationState> {
        Box::pin(async { Ok(DestinationState::default()) })
    }

    /// Whether a load with this ID has been written, which after a crash keeps an append from being made twice.
    fn has_receipt<'a>(&self, _: Site<'a>, _job: &'a Job, _load_id: &'a str, _: &'a Context) -> Work<'a, bool> {
        Box::pin(async { Ok(false) })
    }
}

/// One source, with its secrets in place.
#[derive(Clone, Copy)]
pub(crate) struct Site<'a> {
    pub runner: &'a Runner,
    pub name: &'a str,
    pub source: &'a Source,
}

impl<'a> Site<'a> {
    pub fn named(runner: &'a Runner, config: &'a Config, name: &'a str) -> Result<Self> {
        static EMBEDDED: LazyLock<Source> = LazyLock::new(|| Source::new(SourceKind::Sqlite));
        let name = config.resolve(name);
        let source = config.sources.get(name).or((name == WAREHOUSE).then(|| &*EMBEDDED));
        Ok(Self {
            runner,
            name,
            source: source.ok_or_else(|| Error::new(format!("there is no data source `{name}`")))?,
        })
    }

    pub fn connector(&self) -> &'static dyn Connector {
        of_kind(self.source.kind)
    }

    fn cannot<T>(self, what: &'static str) -> Work<'a, T> {
        Box::pin(async move { Err(Error::new(format!("the source `{}` cannot be {what}", self.name))) })
    }
}

pub(crate) struct Reading<'a> {
    pub job: &'a Job,
    /// For an origin with a cursor.
    pub bookmark: Option<&'a Bookmark>,
    pub bindings: Bindings,
    /// For a preview, which must change nothing.
    pub read_only: bool,
}
