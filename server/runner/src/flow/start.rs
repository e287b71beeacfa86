//! Settles which of the origin's rows this attempt deals with.

use std::collections::HashSet;
use std::sync::Arc;

use heddle_connector::Context;
use heddle_rows::{Cause, Error, Fingerprints, InputColumn, Result, RowSet, Tally};

use crate::RunSpec;
use crate::cursor::{Bookmark, Deduplicated, decode_prints};
use crate::plan::Plan;
use crate::recovery::journal::Journal;
use crate::recovery::position::{Position, Totals, digest, sent_print};

pub(crate) struct PreparedRows {
    /// With the origin's `types` applied, and without the rows that a cursor has passed.
    pub rows: RowSet,
    pub fingerprints: Fingerprints,
    /// Nothing if no request needs an idempotency key.
    pub tally: Option<Tally>,
    pub cursor: Deduplicated,
    /// How many of the rows an earlier attempt has dealt with.
    pub skip: u64,
}

impl PreparedRows {
    /// For rows that are still being read, of which none is to be left out.
    pub fn early(spec: &RunSpec, mut rows: RowSet) -> Result<Self> {
        rows.request_types(&spec.pipeline.from.hints().types)?;
        let fingerprints = Fingerprints::new(rows.columns.iter().map(InputColumn::name));
        Ok(Self { rows, fingerprints, tally: None, cursor: Deduplicated::default(), skip: 0 })
    }

    /// It blocks.
    pub fn new(
        plan: &Plan,
        to_api: bool,
        mut rows: RowSet,
        bookmark: Option<&Bookmark>,
        journal: &Arc<Journal>,
        context: &Context,
    ) -> Result<Self> {
        let (spec, folder) = (&plan.spec, &plan.spool_folder());
        let pipeline = &spec.pipeline;
        if pipeline.is_fed() || pipeline.from.is_listener() {
            rows.settle_notation(&pipeline.from.hints());
        }
        context.origin().get_or_init(|| rows.columns.iter().map(InputColumn::resolved).collect());
        // Other micro-batches may have other columns, whatever the format.
        rows.from_json |= pipeline.is_streaming();
        rows.request_types(&pipeline.from.hints().types)?;
        let needs_keys = to_api || pipeline.steps.iter().any(|step| step.write.is_some());
        let mut tally = needs_keys.then(|| Tally::new(folder.into(), rows.spool.rows()));

        let fingerprints = Fingerprints::new(rows.columns.iter().map(InputColumn::name));
        // A row that has been edited may be edited back, and its old key would then leave the edit at the API.
        let overwrites = to_api && pipeline.to.overwrites_by_method();
        if overwrites && !spec.only_failed_rows && has_changed(&journal.resume().sent, &rows, &fingerprints, context)? {
            context.info("rows that were delivered have changed since, so all are sent again");
            journal.start_anew();
        }
        let earlier = if to_api { journal.position() } else { Position::at(journal.position().base) };
        let base = if bookmark.and_then(Bookmark::saved).is_some() { earlier.base } else { Totals::default() };
        let cursor = bookmark.map(|bookmark| bookmark.dedup(&mut rows, base.number, tally.as_mut(), folder, context));
        let mut start = Self { rows, fingerprints, tally, cursor: cursor.transpose()?.unwrap_or_default(), skip: 0 };

        let resumes = earlier.base == base && start.begins_as(earlier, context)?;
        let position = if resumes { earlier } else { Position::at(base) };
        start.skip_rows(position.rows_to_skip())?;
        if !resumes {
            context.info("the origin's rows are not those of the last attempt, so this one starts at the first");
        } else if position.reached.rows > 0 && !journal.began_early() {
            context.info(&format!("resuming after row {}", position.reached.number));
        }

        let unreadable = journal.start_at(position)?;
        let (all, done) = (base.rows + start.rows.spool.rows() + position.reached.added + unreadable, position.reached);
        context.count(|progress| {
            (progress.rows_read, progress.rows_expected) = (all, Some(all));
            (progress.rows_written, progress.rows_filtered) = (done.passed(), done.filtered);
            progress.rows_failed = done.failed + unreadable;
        });
        // This happens only when failed rows are run again, since an origin would have halted at such a row.
        if unreadable > 0 && journal.halts {
            return Err(Error::of(Cause::Row, journal.first_error().unwrap_or_default()));
        }
        Ok(start)
    }

    /// Whether the first rows are exactly those that an earlier attempt dealt with.
    fn begins_as(&self, earlier: Position, context: &Context) -> Result<bool> {
        let (mut left, mut sum) = (earlier.rows_to_skip(), 0u64);
        let mut batches = self.rows.spool.batches();
        while left > 0
            && let Some(batch) = batches.next()
        {
            for row in context.check_stop().and(batch)?.rows().take(left.try_into().unwrap_or(usize::MAX)) {
                sum = sum.wrapping_add(digest(self.fingerprints.of(row), row.number()));
                left -= 1;
            }
        }
        Ok(left == 0 && sum == earlier.digest)
    }

    /// A cursor that moves on the way has to know the skipped rows too.
    fn skip_rows(&mut self, count: u64) -> Result<()> {
        self.skip = count;
        let Some(window) = &mut self.cursor.window else { return Ok(()) };
        let (mut left, mut batches) = (count, self.rows.spool.batches());
        while left > 0
            && let Some(batch) = batches.next()
        {
            for row in batch?.rows().take(left.try_into().unwrap_or(usize::MAX)) {
                window.advance(window.marker().mark(row)?);
                left -= 1;
            }
        }
        Ok(())
    }
}

/// Whether a row that was sent is no longer among these. It blocks.
fn has_changed(sent: &str, rows: &RowSet, fingerprints: &Fingerprints, context: &Context) -> Result<bool> {
    let all: HashSet<_> = decode_prints(sent).into_iter().collect();
    let (mut missing, mut batches) = (all.clone(), rows.spool.batches());
    while !missing.is_empty()
        && let Some(batch) = batches.next()
    {
        for row in context.check_stop().and(batch)?.rows() {
            let fingerprint = fingerprints.of(row);
            let mut equals =
                (1..).map(|occurrence| sent_print(fingerprint, occurrence)).take_while(|print| all.contains(print));
            equals.any(|print| missing.remove(&print));
        }
    }
    Ok(!missing.is_empty())
}
