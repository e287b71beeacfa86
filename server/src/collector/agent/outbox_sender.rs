//! Takes one piece of work's items from the outbox to the server, one at a time and in order.

use std::time::Duration;

use anyhow::Result;
use heddle_model::Level;
use heddle_runner::Host;

use super::link::Link;
use super::outbox::Item;
use super::work::Work;
use crate::collector::protocol::{Answer, Call, Cargo, PartHeader};

const RETRY: Duration = Duration::from_secs(1);

impl Work {
    /// Returns when the server has the work's end, or with why it rejects an item.
    pub(super) async fn deliver(&self) -> Result<Option<String>> {
        let (outbox, mut last_problem) = (&self.agent.outbox, String::new());
        let mut stall = None;
        loop {
            outbox.next(self.epoch).await?;
            let link = self.agent.link().await;
            // Again, since it may have been superseded while the server was away.
            let item = outbox.next(self.epoch).await?;
            // Acknowledged events cannot be read again, so only an order to stop gives them up.
            let must_keep = (!self.stop.is_cancelled() || self.halted.is_cancelled())
                && matches!(self.spec.get(), Some(Ok(spec)) if spec.pipeline.from.is_listener());
            match self.send(&item, &link).await? {
                Some(Answer::Done) => {
                    stall.take().inspect(|_| last_problem.clear());
                    outbox.remove(item.id)?;
                    if item.cargo == Cargo::End {
                        return Ok(None);
                    }
                }
                Some(Answer::Rejected { message }) if item.cargo != Cargo::End && !must_keep => {
                    return Ok(Some(message));
                }
                Some(Answer::Later { message } | Answer::Rejected { message }) if message != last_problem => {
                    let why = format!("the collector keeps what the server cannot take yet: {message}");
                    stall = Some(self.stalls.raise(&why));
                    self.log(Level::Warning, why);
                    last_problem = message;
                }
                Some(_) => tokio::time::sleep(RETRY).await,
                None => {}
            }
        }
    }

    /// `None` if the connection or the item has gone meanwhile.
    async fn send(&self, item: &Item, link: &Link) -> Result<Option<Answer>> {
        let mut at = 0;
        while at < item.bytes {
            let Some(part) = self.agent.outbox.part(item.id, at)? else { return Ok(None) };
            if link.send_part(PartHeader { epoch: self.epoch, at }, &part).await.is_none() {
                return Ok(None);
            }
            at += part.len() as u64;
        }
        Ok(link.call(self.epoch, Call::Deliver { cargo: item.cargo, bytes: item.bytes }).await)
    }
}
