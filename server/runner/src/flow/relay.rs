//! Sends the rows of an origin's first pages to an API while the later ones are still being read.
//!
//! Each stretch of rows that have the same columns is delivered as by an attempt that then stops short. The next
//! stretch, and in the end the usual way with all rows, goes on from its position.

use std::sync::{Arc, Mutex};

use heddle_connector::{Reader, RowSink, SpeculativeSchema};
use heddle_model::Expect;
use heddle_rows::{Cause, InputColumn, Result, RowSet, Tally};

use super::attempt::Attempt;
use super::start::PreparedRows;
use crate::recovery::journal::Journal;

impl Attempt<'_> {
    /// A cursor and `expect` need all rows first, and so does a delivery that goes on with an earlier one.
    pub fn may_relay(&self, origin: &dyn Reader) -> bool {
        let (config, pipeline) = (&self.spec.config, &self.spec.pipeline);
        let own = config.resolve(&pipeline.from.source);
        // There the reading would need a thread more than the element holds.
        let shares_limit = pipeline.row_sources().any(|source| config.resolve(source) == own)
            && config.sources.get(own).is_some_and(|source| source.has_thread_limit());
        origin.is_paged()
            && pipeline.from.cursor().is_none()
            && pipeline.expect == Expect::default()
            && self.portion.resume.is_none()
            && !shares_limit
    }

    pub async fn relayed(&self, sink: &Arc<dyn RowSink>) -> Result<()> {
        let (speculation, mut stretches) = SpeculativeSchema::rolling();
        let reader =
            Self { context: self.context.child(), journal: self.journal.clone(), thread: Mutex::default(), ..*self };
        let read = async {
            let rows = reader.read(None, speculation.clone()).await;
            speculation.end(None);
            rows
        };
        let send = async {
            while let Some((rows, most)) = stretches.recv().await {
                if stretches.is_empty() {
                    self.send_stretch(sink, rows, most).await.inspect_err(|_| reader.context.stop.cancel())?;
                }
            }
            Ok::<_, heddle_rows::Error>(())
        };
        let (rows, sent) = tokio::join!(read, send);
        sent?;
        self.send(sink, self.start(rows, None).await?).await
    }

    async fn send_stretch(&self, sink: &Arc<dyn RowSink>, rows: RowSet, most: u64) -> Result<()> {
        let Ok(start) = PreparedRows::early(self.spec, rows) else { return Ok(()) };
        let earlier = self.journal.began_early().then(|| self.journal.resume().json()).flatten();
        let journal = Journal::new(&self.flow.plan, earlier.as_deref(), self.portion.store.clone());
        let context = self.context.with_own_origin().keeping(journal.clone());
        context.origin().get_or_init(|| start.rows.columns.iter().map(InputColumn::resolved).collect());
        let attempt = Self { journal: journal.clone(), context, thread: Mutex::default(), ..*self };
        if !attempt.can_send(sink, &start.rows) {
            return Ok(());
        }
        let (tally, skip) = (Some(Tally::new(self.flow.plan.spool_folder(), most)), journal.position().rows_to_skip());
        let sent = Box::pin(attempt.send(sink, PreparedRows { tally, skip, ..start })).await;
        let saved = journal.save().await;
        self.journal.take_over(&journal);
        sent.or_else(|error| if error.cause == Cause::TooEarly { Ok(()) } else { Err(error) }).and(saved)
    }
}
