//! An origin whose events others send. A listener hands them to an [`Intake`]: a gateway's queue, or a job's next
//! micro-batch.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use heddle_rows::{Error, Result};

use crate::{Context, Event};

/// What a listener hands over at once, so that it fits in memory and in one commit.
pub const BATCH_EVENTS: usize = 1_000;
pub const BATCH_BYTES: usize = 4 << 20;

pub trait Intake: Send + Sync {
    /// Waits until there is room, and says for how many events. The future may be dropped.
    fn room(&self) -> BoxFuture<'_, usize>;
    /// Resolves once the events are durable, whether or not there is room. With them goes the listener's new
    /// state, if it has one.
    fn store(&self, events: Vec<Event>, state: Option<String>) -> BoxFuture<'_, Result<(), String>>;
    fn report(&self, condition: Condition);
}

pub enum Condition {
    /// With its address, if it has bound one.
    Listening(Option<String>),
    /// It cannot listen for now, and goes on trying.
    Down(String),
    /// Events are gone for good, and it goes on with later ones.
    Lost(String),
}

#[async_trait]
pub trait Listener: Send + Sync {
    /// Listens until it is stopped, and returns once all that it has stored is acknowledged. It fails only on what will
    /// not mend by itself, such as an address that is taken. By `name` a broker knows it again, and `state` is what it
    /// stored last.
    async fn listen(&self, name: &str, state: Option<String>, listening: &ListenerContext) -> Result<()>;
}

/// What every kind of listener works with.
#[derive(Clone)]
pub struct ListenerContext {
    pub intake: Arc<dyn Intake>,
    pub context: Context,
}

impl ListenerContext {
    /// Fails once it is stopped.
    pub async fn room(&self) -> Result<usize> {
        self.context.check_stop()?;
        self.context.until_stopped(async { Ok(self.intake.room().await.min(BATCH_EVENTS)) }).await
    }

    /// It ignores a stop, since what may have been stored must also be acknowledged.
    pub async fn store(&self, events: Vec<Event>, state: Option<String>) -> Result<()> {
        self.intake.store(events, state).await.map_err(|problem| Error::new(format!("cannot store events: {problem}")))
    }
}

pub async fn bind(address: &str) -> Result<tokio::net::TcpListener> {
    let bound = tokio::net::TcpListener::bind(address).await;
    bound.map_err(|error| Error::new(format!("cannot listen on {address}: {error}")))
}
