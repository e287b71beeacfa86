//! An origin whose rows come to an end.

use std::any::Any;

use async_trait::async_trait;
use heddle_rows::{Error, Result};

use crate::{Bindings, Context, Output, Param, Retries};

#[async_trait]
pub trait Reader: Any + Send + Sync {
    /// Gives the origin's rows to `output`.
    async fn read(&self, request: ReadRequest<'_>, output: Output) -> Result<()>;

    /// What a cursor needs to know of the origin.
    async fn describe(&self, _: &Context) -> Result<Description> {
        Err(Error::new("an origin of this kind can have no cursor"))
    }

    /// Nothing if the origin does not tell. `lets_short_ones_end` waits a moment, and leaves out those that begin
    /// meanwhile: a first run would otherwise have to remember all rows of a busy table.
    async fn open_transactions(&self, _lets_short_ones_end: bool, _: &Context) -> Result<Option<Vec<OpenTransaction>>> {
        Ok(None)
    }

    /// For an origin that puts away what it has delivered: the IDs of the loads whose [`Claim`]s were left unsettled by
    /// a pipeline's earlier attempts, each with whether it is known to have been committed.
    async fn open_claims(&self, _pipeline: &str, _: &Context) -> Result<Vec<(String, bool)>> {
        Ok(Vec::new())
    }

    /// Puts away what was read for a load that has been committed, or else frees that to be read again.
    async fn settle(&self, _: Claim<'_>, _is_committed: bool, _: &Context) -> Result<()> {
        Ok(())
    }

    /// When the read began that a pipeline's next one may go on with, in milliseconds since 1970.
    async fn unfinished_since(&self, _pipeline: &str) -> Option<i64> {
        None
    }

    /// Whether its rows come in pages, between which there is time to send some on.
    fn is_paged(&self) -> bool {
        false
    }

    /// Whether rows come at a steady pace, so that a load can begin before the last has been read.
    fn is_quick(&self) -> bool {
        false
    }
}

/// Fills a request's `body`, if it has one, for a page's token, number or offset.
pub type BodyOfPage<'a> = Option<&'a (dyn Fn(&Param) -> Result<String> + Sync)>;

pub struct ReadRequest<'a> {
    pub bindings: Bindings,
    /// The origin's `path`, with its values in place.
    pub path: String,
    pub body: BodyOfPage<'a>,
    pub cursor: Option<CursorRange<'a>>,
    pub retries: &'a Retries,
    /// Nothing if the rows are only looked at.
    pub claim: Option<Claim<'a>>,
}

/// Whose the rows are that are being read.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub pipeline: &'a str,
    pub load_id: &'a str,
}

/// Asks for the rows in the order of a column. An origin that cannot do that may ignore it.
#[derive(Clone, Copy)]
pub struct CursorRange<'a> {
    pub column: &'a str,
    /// Only the rows from the binding `cursor` on are wanted, and those without a value.
    pub is_filtered: bool,
}

/// Tells an origin from any other that has other rows, however either is spelled.
#[derive(Default)]
pub struct Description {
    pub address: String,
    /// What the server says it is, which is the same under any address.
    pub server: Option<serde_json::Value>,
    /// The tables, or the path, that it reads.
    pub tables: serde_json::Value,
    /// All else that chooses the rows.
    pub filter: serde_json::Value,
    /// The columns of its key. Empty if it has none that Heddle can see.
    pub key: Vec<String>,
    /// It may give only the first few of the rows from the cursor on.
    pub is_limited: bool,
    /// It heeds a [`CursorRange`], and sorts digits in a column of text as text.
    pub is_database: bool,
}

/// A transaction that may yet commit rows with lower values than those that can be read now.
#[derive(Clone)]
pub struct OpenTransaction {
    pub id: String,
    pub has_written: bool,
    pub age_millis: Option<i64>,
}
