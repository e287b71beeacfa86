//! Hands rows on while they are still being gathered, on the guess that their columns will stay as they are.
//!
//! A batch is shown only if the columns are still the guessed ones with it. So whoever reads to a confirmed end has had
//! the very rows and columns that waiting would have given.

use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use crate::collect::{Collected, Incoming};
use crate::rows::{Lead, Spool};
use crate::thread::lock;

/// The default one hands nothing on.
#[derive(Clone, Default)]
pub(crate) struct Herald {
    stage: Arc<Mutex<Stage>>,
    /// Columns are given other types on their way, of which the destination knows nothing.
    has_requests: bool,
}

#[derive(Default)]
enum Stage {
    Waiting(oneshot::Sender<Collected>),
    Guessed(Vec<Incoming>, Lead),
    #[default]
    Over,
}

impl Herald {
    pub fn new(has_requests: bool) -> (Self, oneshot::Receiver<Collected>) {
        let (give, early) = oneshot::channel();
        (Self { stage: Arc::new(Mutex::new(Stage::Waiting(give))), has_requests }, early)
    }

    fn holds(&self, guess: &[Incoming], columns: &[Incoming], lead: &Lead) -> bool {
        let is_text_kept = lead.is_text_kept() && !self.has_requests;
        let agree = |(guess, now): (&Incoming, &Incoming)| guess == now || is_text_kept && guess.is_same_as_text(now);
        guess.len() == columns.len() && guess.iter().zip(columns).all(agree)
    }

    /// To be called when the spool has got a batch, with the columns that all rows so far have shown.
    pub fn note(&self, spool: &Spool, from_json: bool, columns: impl FnOnce() -> Vec<Incoming>) {
        let stage = &mut *lock(&self.stage);
        if spool.is_small() || matches!(stage, Stage::Over) {
            return;
        }
        let columns = columns();
        // A guess is put off while it is likely to fail, or would bring a warning that may prove wrong.
        let is_clear = |column: &Incoming| column.kind.is_some() && column.warning().is_none();
        *stage = match std::mem::take(stage) {
            Stage::Waiting(give) if !columns.is_empty() && columns.iter().all(is_clear) => {
                let (spool, lead) = spool.follower();
                _ = give.send(Collected { columns: columns.clone(), spool, from_json });
                Stage::Guessed(columns, lead)
            }
            Stage::Guessed(guess, lead) if self.holds(&guess, &columns, &lead) => {
                spool.show(&lead);
                Stage::Guessed(guess, lead)
            }
            Stage::Guessed(..) => Stage::Over,
            waiting => waiting,
        };
    }

    /// With all of the rows, or with nothing if what was handed on must not count.
    pub fn end(&self, all: Option<&Collected>) {
        if let (Stage::Guessed(guess, lead), Some(all)) = (std::mem::take(&mut *lock(&self.stage)), all)
            && self.holds(&guess, &all.columns, &lead)
        {
            all.spool.show(&lead);
            lead.confirm();
        }
    }
}

#[cfg(test)]
mod tests {
    use heddle_model::ColumnType;

    use super::*;
    use crate::collect::Settled;
    use crate::error::Cause;
    use crate::rows::{Batch, Kind, Place, Value};
    use crate::values::Notation;

    /// Rows of which two batches have been noted, and what was handed on after the first.
    fn announced(second: ColumnType) -> (Herald, Collected, Spool) {
        let ((herald, mut early), mut spool) = (Herald::new(false), Spool::new(std::env::temp_dir()));
        let columns = |kind| vec![Incoming::constant("a", kind, None)];
        for kind in [ColumnType::Integer, second] {
            spool.push(Batch::of(Place::default(), [Value::new(Kind::Text, &"x".repeat(2 << 20))]).unwrap()).unwrap();
            herald.note(&spool, false, || columns(kind));
        }
        (herald, Collected { columns: columns(second), spool, from_json: false }, early.try_recv().unwrap().spool)
    }

    fn read(spool: &Spool) -> Result<usize, Cause> {
        spool.batches().try_fold(0, |rows, batch| Ok(rows + batch.map_err(|error| error.cause)?.len()))
    }

    #[test]
    fn only_a_guess_that_held_to_the_end_is_confirmed() {
        for (second, expected) in [(ColumnType::Integer, Ok(2)), (ColumnType::Text, Err(Cause::TooEarly))] {
            let (herald, all, early) = announced(second);
            herald.end(Some(&all));
            assert_eq!(read(&early), expected);
        }
    }

    #[test]
    fn how_text_spells_numbers_matters_unless_it_is_known_to_stay_text() {
        for (is_kept, has_requests, holds) in [(true, false, true), (false, false, false), (true, true, false)] {
            let (herald, lead) = (Herald::new(has_requests).0, Lead::default());
            let guess = Incoming::constant("a", ColumnType::Text, None).settled();
            let now = Settled { notation: Notation { decimal: Some(','), ..guess.notation }, ..guess.clone() };
            if is_kept {
                lead.0.keep_text();
            }
            assert_eq!(herald.holds(&[Incoming::at(0, guess)], &[Incoming::at(0, now)], &lead), holds);
        }
    }

    #[test]
    fn work_that_has_found_itself_too_early_is_not_confirmed_afterwards() {
        let (herald, all, early) = announced(ColumnType::Integer);
        assert!(early.growth().unwrap().check_confirmed().is_err());
        herald.end(Some(&all));
        assert_eq!(read(&early), Err(Cause::TooEarly));
    }
}
