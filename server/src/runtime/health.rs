//! Carries out the health checks that the engine asks for.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use heddle_engine::Ticket;
use heddle_model::{Config, Health};
use heddle_runner::{Host, Supervisor};

use super::Command;
use super::host::{WorkHost, shortened};
use super::work::{SharedState, within};

/// The engine has counted a check's first request. Any other, as for a token, is counted without a wait, since all
/// else may be waiting for the check.
struct Check {
    host: WorkHost,
    has_sent: AtomicBool,
}

impl Supervisor for Check {
    fn request<'a>(&'a self, source: &'a str) -> BoxFuture<'a, ()> {
        if self.has_sent.swap(true, Relaxed) {
            self.host.shared.inbox.send(Command::Sent(source.to_owned(), 1));
        }
        Box::pin(async {})
    }

    fn pause(&self, source: &str, length: Duration) {
        self.host.pause(source, length);
    }
}

pub(super) fn check(shared: &SharedState, config: Arc<Config>, ticket: Ticket, source: String) {
    let (runner, inbox, stop) = (shared.runner.clone(), shared.inbox.clone(), shared.interrupt.child_token());
    let timeout =
        config.sources.get(&source).and_then(|source| source.health.as_ref()).map(Health::timeout).unwrap_or_default();
    let check = Arc::new(Check {
        host: WorkHost::new(None, source.clone(), shared.clone(), stop.clone()),
        has_sent: false.into(),
    });
    tokio::spawn(async move {
        let read = AssertUnwindSafe(runner.connectors().health(&config, &source, check, stop.clone())).catch_unwind();
        let answer = match within(timeout.duration(), stop, read).await {
            Some(Ok(answer)) => answer.map_err(|error| shortened(error.to_string())),
            Some(Err(_)) => Err("Heddle met an internal error; its log has the details".to_owned()),
            None => Err(format!("it gave no answer within {timeout}")),
        };
        inbox.send(Command::Checked(ticket, answer));
    });
}
