//! Hands rows on while they are still being gathered, on the guess that their columns will stay as they are.
//!
//! A batch is shown only if the columns are still the guessed ones with it. So whoever reads to a confirmed end has had
//! the very rows and columns that waiting would have given.

use std::sync::{Arc, Mutex};

use heddle_rows::{InputColumn, OpenSpoolWriter, RowSet, Spool, lock};
use tokio::sync::{mpsc, oneshot};

const LEAST_GUESSED_ROWS: u64 = 50_000;

/// `Default` makes no guess, so no rows are handed on early.
#[derive(Clone, Default)]
pub struct SpeculativeSchema {
    stage: Arc<Mutex<Stage>>,
    /// The origin's `types` convert columns on the way, so their notation matters even if they are stored as text.
    has_requests: bool,
}

#[derive(Default)]
enum Stage {
    Waiting(oneshot::Sender<RowSet>),
    Guessed(Vec<InputColumn>, OpenSpoolWriter),
    /// Each guess that fails is followed by another. The current one is for no more rows than its number.
    Rolling(mpsc::UnboundedSender<(RowSet, u64)>, Option<(Vec<InputColumn>, OpenSpoolWriter, u64)>),
    #[default]
    Over,
}

impl SpeculativeSchema {
    pub fn new(has_requests: bool) -> (Self, oneshot::Receiver<RowSet>) {
        let (give, early) = oneshot::channel();
        (Self { stage: Arc::new(Mutex::new(Stage::Waiting(give))), has_requests }, early)
    }

    /// For work that can go on where a failed guess has left it. Each guess comes with the most rows that it will have.
    pub fn rolling() -> (Self, mpsc::UnboundedReceiver<(RowSet, u64)>) {
        let (give, guesses) = mpsc::unbounded_channel();
        (Self { stage: Arc::new(Mutex::new(Stage::Rolling(give, None))), has_requests: true }, guesses)
    }

    pub(crate) fn is_rolling(&self) -> bool {
        matches!(*lock(&self.stage), Stage::Rolling(..))
    }

    fn holds(&self, guess: &[InputColumn], columns: &[InputColumn], writer: &OpenSpoolWriter) -> bool {
        let is_text_kept = writer.is_text_kept() && !self.has_requests;
        let agree =
            |(guess, now): (&InputColumn, &InputColumn)| guess == now || is_text_kept && guess.is_same_as_text(now);
        guess.len() == columns.len() && guess.iter().zip(columns).all(agree)
    }

    /// To be called when the spool has got a batch, with the columns that all rows so far have shown.
    pub fn note(&self, spool: &Spool, from_json: bool, columns: impl FnOnce() -> Vec<InputColumn>) {
        let stage = &mut *lock(&self.stage);
        if spool.is_small() || matches!(stage, Stage::Over) {
            return;
        }
        let columns = columns();
        // A guess is put off while it is likely to fail, or would bring a warning that may prove wrong.
        let is_clear = |column: &InputColumn| column.kind.is_some() && column.warning().is_none();
        *stage = match std::mem::take(stage) {
            Stage::Waiting(give) if !columns.is_empty() && columns.iter().all(is_clear) => {
                let (spool, writer) = spool.follower();
                _ = give.send(RowSet { columns: columns.clone(), spool, from_json });
                Stage::Guessed(columns, writer)
            }
            Stage::Guessed(guess, writer) if self.holds(&guess, &columns, &writer) => {
                spool.show(&writer);
                Stage::Guessed(guess, writer)
            }
            Stage::Rolling(give, Some((guess, writer, most))) if spool.rows() <= most && guess == columns => {
                spool.show(&writer);
                Stage::Rolling(give, Some((guess, writer, most)))
            }
            Stage::Rolling(give, _) => {
                let (most, (spool, writer)) = (LEAST_GUESSED_ROWS.max(4 * spool.rows()), spool.follower());
                _ = give.send((RowSet { columns: columns.clone(), spool, from_json }, most));
                Stage::Rolling(give, Some((columns, writer, most)))
            }
            Stage::Guessed(..) => Stage::Over,
            waiting => waiting,
        };
    }

    /// Confirms the guess if it holds for `all` rows. `None` withdraws it.
    pub fn end(&self, all: Option<&RowSet>) {
        if let (Stage::Guessed(guess, writer), Some(all)) = (std::mem::take(&mut *lock(&self.stage)), all)
            && self.holds(&guess, &all.columns, &writer)
        {
            all.spool.show(&writer);
            writer.confirm();
        }
    }
}

#[cfg(test)]
mod tests {
    use heddle_model::ColumnType;
    use heddle_rows::{Batch, Cause, Kind, Notation, Provenance, ResolvedColumn, Value};

    use super::*;

    /// Rows of which two batches have been noted, and what was handed on after the first.
    fn announced(second: ColumnType) -> (SpeculativeSchema, RowSet, Spool) {
        let ((speculation, mut early), mut spool) = (SpeculativeSchema::new(false), Spool::new(std::env::temp_dir()));
        let columns = |kind| vec![InputColumn::constant("a", kind, None)];
        for kind in [ColumnType::Integer, second] {
            let batch = Batch::of(Provenance::default(), [Value::new(Kind::Text, &"x".repeat(2 << 20))]);
            spool.push(batch.unwrap()).unwrap();
            speculation.note(&spool, false, || columns(kind));
        }
        (speculation, RowSet { columns: columns(second), spool, from_json: false }, early.try_recv().unwrap().spool)
    }

    fn read(spool: &Spool) -> Result<usize, Cause> {
        spool.batches().try_fold(0, |rows, batch| Ok(rows + batch.map_err(|error| error.cause)?.len()))
    }

    #[test]
    fn only_a_guess_that_held_to_the_end_is_confirmed() {
        for (second, expected) in [(ColumnType::Integer, Ok(2)), (ColumnType::Text, Err(Cause::TooEarly))] {
            let (speculation, all, early) = announced(second);
            speculation.end(Some(&all));
            assert_eq!(read(&early), expected);
        }
    }

    #[test]
    fn how_text_spells_numbers_matters_unless_it_is_known_to_stay_text() {
        for (is_kept, has_requests, holds) in [(true, false, true), (false, false, false), (true, true, false)] {
            let (speculation, writer) = (SpeculativeSchema::new(has_requests).0, OpenSpoolWriter::default());
            let guess = InputColumn::constant("a", ColumnType::Text, None).resolved();
            let now = ResolvedColumn { notation: Notation { decimal: Some(','), ..guess.notation }, ..guess.clone() };
            if is_kept {
                writer.0.keep_text();
            }
            assert_eq!(speculation.holds(&[InputColumn::at(0, guess)], &[InputColumn::at(0, now)], &writer), holds);
        }
    }

    #[test]
    fn work_that_has_found_itself_too_early_is_not_confirmed_afterwards() {
        let (speculation, all, early) = announced(ColumnType::Integer);
        assert!(early.open_spool().unwrap().check_confirmed().is_err());
        speculation.end(Some(&all));
        assert_eq!(read(&early), Err(Cause::TooEarly));
    }
}
