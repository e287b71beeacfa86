//! Which ranges of a table's key are still to be copied. It never compares two keys, which only their database can.

use heddle_sql::Key;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Part {
    /// Rises with the key.
    pub number: u64,
    /// Its rows are above this key, up to and with the next. Nothing stands for either end of the table.
    pub after: Option<Key>,
    pub last: Option<Key>,
}

/// What commits with a part's rows.
#[derive(Serialize, Deserialize)]
pub(super) struct Note {
    pub signature: String,
    pub cursor_start: Option<String>,
    pub part: Part,
    pub rows: u64,
}

#[derive(Debug, PartialEq)]
pub(super) struct Remaining {
    /// Parts that were under way when an earlier attempt ended.
    pub gaps: Vec<Part>,
    /// All that follows the last part which has been handed out.
    pub rest: Option<Part>,
}

impl Remaining {
    pub fn after(mut done: Vec<Part>) -> Self {
        done.sort_by_key(|part| part.number);
        let (mut gaps, mut rest) = (Vec::new(), Some(Part { number: 0, after: None, last: None }));
        for part in done {
            gaps.extend(rest.filter(|rest| rest.after != part.after).map(|rest| Part { last: part.after, ..rest }));
            rest = part.last.map(|last| Part { number: part.number + 1, after: Some(last), last: None });
        }
        Self { gaps, rest }
    }

    /// Hands out the rest up to a key, or else all of it.
    pub fn cut(&mut self, last: Option<Key>) -> Option<Part> {
        let part = Part { last, ..self.rest.take()? };
        self.rest = part.last.clone().map(|last| Part { number: part.number + 1, after: Some(last), last: None });
        Some(part)
    }

    pub fn is_empty(&self) -> bool {
        self.gaps.is_empty() && self.rest.is_none()
    }
}

#[cfg(test)]
mod tests {
    use heddle_rows::{Cell, Kind};

    use super::*;

    #[test]
    fn whichever_parts_are_done_the_others_cover_the_rest_once() {
        let key = |number: u64| {
            (1..5).contains(&number).then(|| vec![Cell { kind: Kind::Integer, text: number.to_string() }])
        };
        for mask in 0..32 {
            let done = (0..5).filter(|number| mask >> number & 1 == 1);
            let mut all = Vec::from_iter(done.map(|number| Part { number, after: key(number), last: key(number + 1) }));
            let mut remaining = Remaining::after(all.clone());
            all.extend(remaining.cut(None).into_iter().chain(remaining.gaps));
            all.sort_by_key(|part| part.number);
            assert!(all.windows(2).all(|pair| pair[0].last.is_some() && pair[0].last == pair[1].after), "{all:?}");
            assert_eq!((&all[0].after, &all[all.len() - 1].last), (&None, &None));
            assert!(Remaining::after(all).is_empty());
        }
    }
}
