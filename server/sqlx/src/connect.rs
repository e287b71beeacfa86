//! How work gets a connection: an idle one, a new one, or the next that comes free where the login allows no more.

use heddle_rows::SourceFault;
use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use heddle_connector::Context;
use heddle_rows::{Cause, Error, Result};
use sqlx::ConnectOptions;
use tokio::time::{Instant, sleep, timeout};

use crate::backend::{Address, Backend, Options, Purpose, SessionId};
use crate::control::STOP_TIMEOUT;
use crate::endpoint::Candidate;
use crate::server::Server;
use crate::{keepalive, tls, tunnel};

/// Between two looks for an idle connection, and at most between two logins that are refused for lack of room.
pub(crate) const ROOM_POLL: Duration = Duration::from_millis(20);
const LONGEST_LOGIN_PAUSE: Duration = Duration::from_secs(2);
/// Two pieces of work that each need a second connection could wait for each other for ever.
const LONGEST_WAIT_FOR_OWN: Duration = Duration::from_secs(900);

impl<B: Backend> Server<B> {
    /// Logs in.
    pub(crate) async fn log_in(&self, options: Options<B>, address: &Address) -> sqlx::Result<B::Connection> {
        let endpoint = &*self.endpoint;
        let open = async {
            match address.is_tcp
                && (endpoint.authority.is_some() || B::LOADS_NEED_TUNNEL && self.pool.takes_loads.load(Relaxed))
            {
                true => tunnel::connect::<B>(options, (&address.host, address.port), endpoint).await,
                false => options.connect().await,
            }
        };
        let opened = timeout(endpoint.connect_timeout, open.boxed()).await;
        opened.map_err(|_| io::Error::new(ErrorKind::TimedOut, self.no_answer().message))?
    }

    fn no_answer(&self) -> Error {
        Error::of(Cause::Network, format!("no answer in {} s", self.endpoint.connect_timeout.as_secs()))
    }

    /// Opens a new connection to the first server that will do, and begins a transaction on it.
    async fn connect(&self, purpose: Purpose<'_>, context: &Context) -> Result<(B::Connection, SessionId)> {
        let mut failures = Vec::new();
        for (place, candidate) in self.endpoint.candidates.iter().enumerate() {
            match self.connect_to(candidate, purpose, context).await {
                Err(error) if error.is_transient() && !B::is_full(&error) => failures.push(error),
                connected => return connected.inspect(|_| self.pool.candidate.store(place, Relaxed)),
            }
        }
        let both = |earlier: Error, later: Error| Error { message: format!("{earlier}; {later}"), ..later };
        Err(failures.into_iter().reduce(both).unwrap_or_else(|| self.no_answer()))
    }

    async fn connect_to(
        &self,
        candidate: &Candidate,
        purpose: Purpose<'_>,
        context: &Context,
    ) -> Result<(B::Connection, SessionId)> {
        let (options, address) = B::options(&candidate.url)?;
        let ready = async |mut connection: B::Connection| {
            keepalive::enable_for(address.port, self.endpoint.keepalive);
            B::configure(&mut connection, &self.endpoint).await?;
            if let Some((condition, noun)) = candidate.demand
                && B::run(&mut connection, format!("SELECT WHERE {condition}")).await? == 0
            {
                // As during a failover, so it is worth another attempt.
                return Err(Error::of(
                    Cause::Network,
                    format!("the server is not {noun}, which `target_session_attrs` asks for"),
                ));
            }
            self.end_orphans(&mut connection, context).await;
            B::start(&mut connection, purpose, self.owner).await.map(|id| (connection, id))
        };
        match self.log_in(options, &address).await {
            Ok(connection) => timeout(self.endpoint.connect_timeout, ready(connection))
                .await
                .unwrap_or_else(|_| Err(self.no_answer())),
            // A refused certificate, which no retry mends.
            Err(sqlx::Error::Io(error)) if error.kind() == ErrorKind::InvalidData => {
                Err(tls::failure(&error.to_string()))
            }
            Err(sqlx::Error::Io(error)) => Err(Error::of(Cause::Network, error.to_string())),
            Err(error) => Err(B::classify(error)),
        }
        .map_err(|error| error.within(format!("cannot connect to {}:{}", address.host, address.port)))
        .map_err(|error| error.of_source(SourceFault::Address))
    }

    /// Begins a transaction on one of the connections that `take` gives.
    async fn reuse(
        &self,
        purpose: Purpose<'_>,
        take: impl Fn() -> Option<B::Connection>,
        context: &Context,
    ) -> Option<(B::Connection, SessionId)> {
        // The server may have closed an idle connection. If one is silent, the others would be too.
        while let Some(mut connection) = take() {
            let start = async {
                self.end_orphans(&mut connection, context).await;
                timeout(STOP_TIMEOUT, B::start(&mut connection, purpose, self.owner)).await
            };
            match start.await {
                Ok(Ok(id)) => return Some((connection, id)),
                Ok(Err(_)) => {}
                Err(_) => self.pool.forget(),
            }
        }
        None
    }

    /// A connection in a transaction. `is_control` is whether it may be the control connection.
    pub(crate) async fn session(
        &self,
        purpose: Purpose<'_>,
        is_control: bool,
        context: &Context,
    ) -> Result<(B::Connection, SessionId)> {
        let (began, mut pause, mut refused) = (Instant::now(), ROOM_POLL, None::<(Error, Instant)>);
        loop {
            let (lent, returned_at) = self.pool.usage();
            // Where the login allows just one connection, work and checks take turns with it.
            let takes_control = is_control || refused.is_some() && lent == 0;
            let take = || takes_control.then(|| self.pool.take_control()).flatten().or_else(|| self.pool.take());
            if let Some(session) = self.reuse(purpose, take, context).await {
                return Ok(session);
            }
            if refused.as_ref().is_none_or(|(_, at)| at.elapsed() >= pause) {
                match Box::pin(self.connect(purpose, context)).await {
                    Err(error) if B::is_full(&error) => refused = Some((error, Instant::now())),
                    connected => return connected,
                }
                pause = (2 * pause).min(LONGEST_LOGIN_PAUSE);
            }
            let patience = if lent > 0 { LONGEST_WAIT_FOR_OWN } else { self.endpoint.connect_timeout };
            let waited = returned_at.unwrap_or(began).max(began).elapsed();
            match &refused {
                Some((error, _)) if waited >= patience => return Err(error.clone()),
                Some((error, _)) if pause == LONGEST_LOGIN_PAUSE => {
                    context.warn(&format!(
                        "{error}; the work waits for a connection, which a lower Max Threads would spare it"
                    ));
                }
                _ => {}
            }
            sleep(ROOM_POLL).await;
        }
    }
}
