//! Decides from which value the next run reads, so that it finds the rows that commit late. It does no I/O.
//!
//! A transaction's rows have values from its own time on. So the floor stays at the value that the cursor had when the
//! oldest transaction began that may still be open.

use heddle_connector::OpenTransaction;
use heddle_model::Span;
use serde::{Deserialize, Serialize};

use super::key::{Class, Key, Point};

/// How long a transaction is taken to last where the database does not tell, and how late a client's clock may be.
pub(super) const DEFAULT_LOOK_BACK: Span = Span(15 * 60_000);
/// This many of the last rows are always read again.
pub(super) const OVERLAP_ROWS: usize = 1_000;
const MAX_HISTORY: usize = 100;

/// What earlier runs have seen. Times are milliseconds since 1970.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Horizon {
    read_at: Option<i64>,
    /// When the cursor first had each of its recent values.
    history: Vec<(i64, String)>,
    /// The transactions that were open, each with a time before which it had not begun, if one is known.
    open: Vec<(String, Option<i64>)>,
}

/// One reading of an origin.
#[derive(Clone)]
pub(super) struct Reading {
    pub at: i64,
    pub look_back: Option<Span>,
    /// Nothing if the origin does not tell.
    pub open: Option<Vec<OpenTransaction>>,
    pub can_overlap: bool,
}

/// No row that is yet to commit will be below this.
#[derive(Debug, PartialEq)]
pub(super) enum Bound {
    At(Key),
    /// Nothing can be ruled out.
    Unknown,
}

impl Horizon {
    /// Records a reading. `highest` is its highest value that is not in the future.
    pub fn advance(&mut self, reading: &Reading, class: Class, highest: Option<&Point>) -> Bound {
        let is_first = self.read_at.is_none();
        // A time can be that of the transaction's start. A sequence gives a number only to one that writes.
        let open = reading.open.iter().flatten().filter(|one| one.has_written || class == Class::Time);
        let began = |one: &OpenTransaction| match self.open.iter().find(|(id, _)| *id == one.id) {
            _ if one.age_millis.is_some() => one.age_millis.map(|age| reading.at - age),
            Some((_, began)) => *began,
            None => self.read_at,
        };
        self.open = open.map(|one| (one.id.clone(), began(one))).collect();
        self.read_at = Some(reading.at);
        let Some(highest) = highest else { return Bound::Unknown };
        if self.history.last().is_none_or(|(_, value)| *value != highest.text) {
            self.history.truncate(MAX_HISTORY - 1);
            self.history.push((reading.at, highest.text.clone()));
        }
        let Some(oldest) = self.open.iter().try_fold(reading.at, |oldest, (_, began)| Some(oldest.min((*began)?)))
        else {
            return Bound::Unknown;
        };
        let is_told = reading.open.is_some() && class != Class::Time;
        let margin =
            reading.look_back.unwrap_or(if reading.can_overlap && !is_told { DEFAULT_LOOK_BACK } else { Span(0) });
        let oldest = if reading.can_overlap { oldest } else { reading.at };
        if class != Class::Time {
            return match self.value_at(oldest.saturating_sub_unsigned(margin.0), class) {
                Some(value) => Bound::At(value),
                // All rows of the table would have to be remembered for a mere guess.
                None if is_first && self.open.is_empty() => Bound::At(highest.key.clone()),
                None => Bound::Unknown,
            };
        }
        // The times need not keep pace with the clock, so what an earlier run saw counts too.
        let by_clock = highest.key.back(Span((reading.at - oldest).max(0).unsigned_abs()));
        match self.value_at(oldest, class) {
            Some(value) => Bound::At(value.min(by_clock).back(margin)),
            None if reading.open.iter().flatten().any(|one| one.has_written) => Bound::Unknown,
            None => Bound::At(by_clock.back(margin)),
        }
    }

    /// What the cursor's value was at a time, if that is known. Earlier ones will not be asked for again.
    fn value_at(&mut self, time: i64, class: Class) -> Option<Key> {
        let index = self.history.iter().rposition(|(at, _)| *at <= time)?;
        self.history.drain(..index);
        class.key(&self.history[0].1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_again_from_before_the_oldest_transaction() {
        let mut horizon = Horizon::default();
        let mut read = |minute: i64, open: Option<&[&str]>, highest: &str| {
            let one = |id: &&str| OpenTransaction { id: (*id).to_owned(), has_written: true, age_millis: None };
            let open = open.map(|ids| ids.iter().map(one).collect());
            let reading = Reading { at: minute * 60_000, look_back: None, open, can_overlap: true };
            horizon.advance(&reading, Class::Number, Class::Number.point(highest).as_ref())
        };
        let at = |value| Bound::At(Class::Number.key(value).unwrap());
        assert_eq!(read(0, Some(&["a"]), "10"), Bound::Unknown);
        assert_eq!(read(1, Some(&["b"]), "20"), at("10"));
        assert_eq!(read(2, Some(&["b", "c"]), "30"), at("10"));
        assert_eq!(read(3, Some(&["c"]), "40"), at("20"));
        assert_eq!(read(4, Some(&[]), "50"), at("50"));
        assert_eq!(read(10, None, "60"), Bound::Unknown);
        assert_eq!(read(20, None, "70"), at("50"));
        assert_eq!(read(25, None, "70"), at("60"));
    }
}
