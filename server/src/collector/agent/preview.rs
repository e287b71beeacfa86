//! Makes a preview that the server has asked for.

use std::fs::File;
use std::future::{pending, ready};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use heddle_model::Level;
use heddle_runner::{Checkpoint, FailedRowRecord, Host, PreviewFailure, Progress, ThreadPermit};
use serde::Deserialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::Agent;
use super::link::{Link, text};
use crate::collector::protocol::{Answer, Definition, MAX_MESSAGE_BYTES, Previewed, Up};
use crate::runtime::{AD_HOC_TIMEOUT, within};

pub(super) async fn make(agent: Arc<Agent>, link: Arc<Link>, preview: u64, work: Value, rows: usize) {
    let stop = agent.closing.child_token();
    let host = Arc::new(PreviewHost { agent: agent.clone(), link: link.clone(), preview, stop: stop.clone() });
    let made = async {
        let too_old = |error| PreviewFailure::new(format!("it is too old for this pipeline: {error}"));
        let spec = Definition::deserialize(work).map_err(too_old)?.into_spec(&agent.name);
        let read = agent.runner.preview(spec, None, rows, host, stop.clone());
        within(AD_HOC_TIMEOUT, stop, read).await.ok_or_else(|| PreviewFailure::new("the source gave no answer"))?
    };
    let result = made.await.map_or_else(Previewed::Error, |rows| Previewed::Rows(rows.into()));
    let mut answer = Up::Previewed { preview, result };
    // The server would end the connection at such a message.
    if text(&answer).len() > MAX_MESSAGE_BYTES {
        answer = Up::Previewed {
            preview,
            result: Previewed::Error(PreviewFailure::new("the first rows are too large to show")),
        };
    }
    agent.closing.run_until_cancelled(link.send(&answer)).await;
}

/// A preview keeps nothing, and needs only the server's leave for each request.
struct PreviewHost {
    agent: Arc<Agent>,
    link: Arc<Link>,
    preview: u64,
    stop: CancellationToken,
}

impl Host for PreviewHost {
    fn request<'a>(&'a self, source: &'a str) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let ask = |id| Up::PreviewRequest { id, preview: self.preview, source: source.to_owned() };
            if !matches!(self.link.ask(ask).await, Some(Answer::Done)) {
                self.stop.cancel();
            }
        })
    }

    fn pause(&self, source: &str, length: Duration) {
        self.agent.pause(source, length);
    }

    fn acquire_thread(&self) -> BoxFuture<'_, Box<dyn ThreadPermit>> {
        Box::pin(pending())
    }

    fn save(&self, _: Checkpoint) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(ready(Ok(())))
    }

    fn failed_rows(&self, _: u64) -> BoxFuture<'_, Result<Vec<FailedRowRecord>, String>> {
        Box::pin(ready(Ok(Vec::new())))
    }

    fn forward(&self, _: File) -> BoxFuture<'_, Result<(), String>> {
        Box::pin(ready(Err("a preview writes nothing".to_owned())))
    }

    fn progress(&self, _: Progress) {}

    fn log(&self, _: Level, _: String) {}
}
