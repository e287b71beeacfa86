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
pub(crate) struct Herald(Arc<Mutex<Stage>>);

#[derive(Default)]
enum Stage {
    Waiting(oneshot::Sender<Collected>),
    Guessed(Vec<Incoming>, Lead),
    #[default]
    Over,
}

impl Herald {
    pub fn new() -> (Self, oneshot::Receiver<Collected>) {
        let (give, early) = oneshot::channel();
        (Self(Arc::new(Mutex::new(Stage::Waiting(give)))), early)
    }

    /// To be called when the spool has got a batch, with the columns that all rows so far have shown.
    pub fn note(&self, spool: &Spool, from_json: bool, columns: impl FnOnce() -> Vec<Incoming>) {
        let stage = &mut *lock(&self.0);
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
            Stage::Guessed(guess, lead) if guess == columns => {
                spool.show(&lead);
                Stage::Guessed(guess, lead)
            }
            Stage::Guessed(..) => Stage::Over,
            waiting => waiting,
        };
    }

    /// With all of the rows, or with nothing if what was handed on must not count.
    pub fn end(&self, all: Option<&Collected>) {
        if let (Stage::Guessed(guess, lead), Some(all)) = (std::mem::take(&mut *lock(&self.0)), all)
            && guess == all.columns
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
    use crate::error::Cause;
    use crate::rows::{Batch, Kind, Place, Value};

    /// Rows of which two batches have been noted, and what was handed on after the first.
    fn announced(second: ColumnType) -> (Herald, Collected, Spool) {
        let ((herald, mut early), mut spool) = (Herald::new(), Spool::new(std::env::temp_dir()));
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
    fn work_that_has_found_itself_too_early_is_not_confirmed_afterwards() {
        let (herald, all, early) = announced(ColumnType::Integer);
        assert!(early.growth().unwrap().check_confirmed().is_err());
        herald.end(Some(&all));
        assert_eq!(read(&early), Err(Cause::TooEarly));
    }
}
