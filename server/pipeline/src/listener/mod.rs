//! Listeners take events that others send, and hand them to an [`Intake`]: a gateway's queue, or a job's next round.

mod broker;
mod event;
mod files;
mod http;
mod inlet;
mod mqtt;
mod nats;
mod tcp;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use heddle_model::{Config, Origin, SourceKind};
use tokio_util::sync::CancellationToken;

pub(crate) use self::broker::Brokers;
pub use self::event::{Event, MAX_REQUEST_BYTES, Malformed};
pub(crate) use self::inlet::Listening;
use crate::Runner;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::secrets::Secrets;

/// What a listener hands over at once, so that it fits in memory and in one commit.
const BATCH_EVENTS: usize = 1_000;
const BATCH_BYTES: usize = 4 << 20;

pub trait Intake: Send + Sync {
    /// Waits until there is room, and says for how many events. The future may be dropped.
    fn room(&self) -> BoxFuture<'_, usize>;
    /// Resolves once the events are durable, whether or not there is room. With them goes the listener's new
    /// [`state`](Subscription::state), if it has one.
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

/// What to listen to.
#[derive(Clone)]
pub struct Subscription {
    pub from: Origin,
    pub config: Arc<Config>,
    /// By this a broker knows it again, unless the origin has a `consumer`.
    pub name: String,
    /// What it stored last.
    pub state: Option<String>,
}

/// What every kind of listener works with.
#[derive(Clone)]
struct Post {
    intake: Arc<dyn Intake>,
    context: Context,
}

impl Post {
    /// Fails once it is stopped.
    async fn room(&self) -> Result<usize> {
        self.context.check_stop()?;
        self.context.until_stopped(async { Ok(self.intake.room().await.min(BATCH_EVENTS)) }).await
    }

    /// It is not stopped, since what may have been stored must also be acknowledged.
    async fn store(&self, events: Vec<Event>, state: Option<String>) -> Result<()> {
        self.intake.store(events, state).await.map_err(|problem| Error::new(format!("cannot store events: {problem}")))
    }
}

impl Runner {
    /// Listens until `stop` fires, and returns once all that it has stored is acknowledged. It fails only on what will
    /// not mend by itself, such as an address that is taken.
    pub async fn listen(
        &self,
        subscription: Subscription,
        intake: Arc<dyn Intake>,
        stop: CancellationToken,
    ) -> Result<(), Error> {
        let secrets = Secrets::of_named(&subscription.config, &[&subscription.from.source]);
        let post = Post { intake, context: Context::new(None, secrets, stop) };
        let Subscription { from, config, .. } = &subscription;
        let listened = match (from.listen_address(), config.sources.get(&from.source)) {
            (Some((address, true)), _) => Box::pin(http::listen(address, from, &post)).await,
            (Some((address, false)), _) => Box::pin(tcp::listen(address, from, &post)).await,
            (None, Some(source)) if source.kind == SourceKind::Folder => {
                Box::pin(self.watch(&subscription, &post)).await
            }
            (None, Some(source)) => Box::pin(self.subscribe(source, &subscription, &post)).await,
            (None, None) => Err(Error::new(format!("there is no data source `{}`", from.source))),
        };
        listened.or_else(|error| if error.is_stopped() { Ok(()) } else { Err(post.context.scrubbed(error)) })
    }
}

async fn bind(address: &str) -> Result<tokio::net::TcpListener> {
    let bound = tokio::net::TcpListener::bind(address).await;
    bound.map_err(|error| Error::new(format!("cannot listen on {address}: {error}")))
}
