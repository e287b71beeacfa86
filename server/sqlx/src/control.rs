//! The one connection beside those of the work. It ends sessions, asks after those that are silent, and reads the
//! source's health.

use std::io::ErrorKind;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::BoxFuture;
use heddle_connector::Context;
use heddle_rows::{Error, Result};
use tokio::time::{Instant, sleep, timeout};

use crate::backend::{Backend, Purpose, SessionId};
use crate::connect::ROOM_POLL;
use crate::keepalive::Finding;
use crate::server::Server;

/// How long to try to end a query on a server that may be unreachable.
pub(crate) const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const STOP_POLL: Duration = Duration::from_millis(10);
/// An idle connection that takes longer to answer is replaced.
const PING_TIMEOUT: Duration = Duration::from_secs(2);

impl<B: Backend> Server<B> {
    /// Does something outside any transaction. The caller has the control connection's turn.
    async fn aside<T>(&self, work: impl AsyncFnOnce(&mut B::Connection) -> Result<T>) -> sqlx::Result<Result<T>> {
        if let Some(mut kept) = self.pool.take_control()
            && answers(&mut kept).await
        {
            let done = work(&mut kept).await;
            done.iter().zip([kept]).for_each(|(_, kept)| self.pool.give_back_control(kept));
            return Ok(done);
        }
        if let Some(mut idle) = self.pool.take()
            && answers(&mut idle).await
        {
            let done = work(&mut idle).await;
            done.iter().zip([idle]).for_each(|(_, idle)| self.pool.give_back(idle, self.has_limit));
            return Ok(done);
        }
        let (options, address) = match B::options(&self.endpoint.candidates[self.pool.candidate.load(Relaxed)].url) {
            Ok(found) => found,
            Err(error) => return Ok(Err(error)),
        };
        let mut connection = self.log_in(options, &address).await?;
        let done = work(&mut connection).await;
        _ = sqlx::Connection::close(connection).await;
        Ok(done)
    }

    /// Does work in a read-only transaction on the control connection, which is then kept for the next.
    pub(crate) async fn take_reading<T>(
        &self,
        context: &Context,
        work: impl FnOnce(&mut B::Connection) -> BoxFuture<'_, Result<T>>,
    ) -> Result<T> {
        let begin = async {
            let turn = self.pool.control_turn.lock().await;
            Ok((turn, self.session(Purpose::Query, true, context).await?))
        };
        let (turn, (mut connection, id)) = context.until_stopped(begin).await?;
        let read = context.until_stopped(work(&mut connection)).await;
        // Work that was cut short may have left the connection in the middle of a reply.
        let has_ended = read.as_ref().err().is_none_or(|error| error.refusal().is_some());
        if has_ended && context.until_stopped(B::run(&mut connection, B::ROLLBACK.to_owned())).await.is_ok() {
            self.pool.give_back_control(connection);
        } else {
            drop((connection, turn));
            self.terminate(&id, None, None).await;
        }
        read
    }

    pub(crate) async fn check(&self, id: &SessionId) -> Finding {
        let _turn = self.pool.control_turn.lock().await;
        let is_lost =
            |kind| matches!(kind, ErrorKind::TimedOut | ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable);
        let ask = async |connection: &mut B::Connection| {
            let late = |_| Err(Error::new("no answer"));
            timeout(STOP_TIMEOUT, B::check_other(connection, id)).await.unwrap_or_else(late)
        };
        match self.aside(ask).await {
            Ok(Ok(found)) => found,
            Err(sqlx::Error::Io(error)) if is_lost(error.kind()) => Finding::Unreachable,
            // A server that has no room for another connection may well be at work on this one.
            _ => Finding::Nothing,
        }
    }

    /// Returns when the server no longer lists the session, or cannot be told. It is ended, not cancelled, since a cancel
    /// is lost if it arrives between two statements, and a function can catch it.
    ///
    /// Its `own` connection stays open meanwhile, so that a pooler does not hand the session to another client. Only
    /// where the login has no room for a control connection is it closed first.
    pub(crate) async fn terminate(&self, id: &SessionId, mut own: Option<B::Connection>, commit_sent: Option<Instant>) {
        let end = async |connection: &mut B::Connection| {
            while B::end_other(connection, id, commit_sent.map_or(Duration::ZERO, |sent| sent.elapsed())).await? {
                sleep(STOP_POLL).await;
            }
            Ok(())
        };
        let terminate = async {
            let _turn = self.pool.control_turn.lock().await;
            while self.aside(end).await.is_err_and(|error| B::is_full(&B::classify(error))) {
                own.take();
                sleep(5 * ROOM_POLL).await;
            }
        };
        _ = timeout(STOP_TIMEOUT, Box::pin(terminate)).await;
    }

    /// A server goes on with the queries of a process that was killed. Those would come on top of the source's limit, so
    /// the first connection ends them before any work begins.
    pub(crate) async fn end_orphans(&self, connection: &mut B::Connection, context: &Context) {
        let Some(owner) = self.owner else { return };
        let sweep = async {
            for orphan in B::orphans(connection, owner).await? {
                while B::end_other(connection, &orphan, Duration::ZERO).await? {
                    sleep(STOP_POLL).await;
                }
            }
            Result::<()>::Ok(())
        };
        let mut attempts_left = self.pool.sweeps_left.lock().await;
        if *attempts_left > 0 {
            let swept =
                timeout(STOP_TIMEOUT, Box::pin(sweep)).await.unwrap_or_else(|_| Err(Error::new("they do not end")));
            *attempts_left = if swept.is_ok() { 0 } else { *attempts_left - 1 };
            if let Err(error) = swept {
                context.warn(&format!("queries of an earlier Heddle may still be running beside the limit: {error}"));
            }
        }
    }
}

async fn answers(connection: &mut impl sqlx::Connection) -> bool {
    timeout(PING_TIMEOUT, connection.ping()).await.is_ok_and(|pinged| pinged.is_ok())
}
