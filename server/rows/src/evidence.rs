//! What values show of the way in which a column, or a whole file, writes numbers and dates.

use std::ops::BitOr;

use heddle_model::DateOrder;

use crate::number;
use crate::temporal::{Moment, with_century};

/// No number or date with marks that need settling is longer.
pub(crate) const MAX_EVIDENCE_BYTES: usize = 64;

/// Which of two readings some value has shown to be the only possible one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Votes(pub [bool; 2]);

impl Votes {
    fn note(&mut self, first: bool, second: bool) {
        self.0[0] |= first && !second;
        self.0[1] |= second && !first;
    }

    /// What these show, or else, if they show nothing, what the others do.
    fn choose<T>(self, others: Self, first: T, second: T) -> Option<T> {
        match if self.0 == [false; 2] { others.0 } else { self.0 } {
            [true, false] => Some(first),
            [false, true] => Some(second),
            _ => None,
        }
    }
}

impl BitOr for Votes {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self([self.0[0] | other.0[0], self.0[1] | other.0[1]])
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    pub(crate) point_or_comma: Votes,
    pub(crate) day_or_month_first: Votes,
}

impl BitOr for Evidence {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self {
            point_or_comma: self.point_or_comma | other.point_or_comma,
            day_or_month_first: self.day_or_month_first | other.day_or_month_first,
        }
    }
}

impl Evidence {
    pub(crate) fn weigh(&mut self, text: &str) {
        if !starts_like_a_number(text) || text.len() > MAX_EVIDENCE_BYTES {
            return;
        }
        if number::plain_kind(text).is_some() {
            if !self.point_or_comma.0[0] && text.contains('.') {
                self.point_or_comma.note(true, number::read(text, ',').is_some());
            }
            return;
        }
        if text.contains(['.', ',']) {
            self.point_or_comma.note(number::read(text, '.').is_some(), number::read(text, ',').is_some());
        }
        if text.bytes().take(3).any(|byte| matches!(byte, b'/' | b'.' | b'-' | b' ')) {
            let completed = with_century(text).filter(|(_, may_start_with_year)| !may_start_with_year);
            let text = completed.as_ref().map_or(text, |(text, _)| text);
            let reads_as = |order| Moment::read(text, order).is_some();
            self.day_or_month_first.note(reads_as(DateOrder::Dmy), reads_as(DateOrder::Mdy));
        }
    }

    pub(crate) fn decimal(self, file: Self) -> Option<char> {
        self.point_or_comma.choose(file.point_or_comma, '.', ',')
    }

    pub(crate) fn date_order(self, file: Self) -> Option<DateOrder> {
        self.day_or_month_first.choose(file.day_or_month_first, DateOrder::Dmy, DateOrder::Mdy)
    }
}

pub(crate) fn starts_like_a_number(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '-' | '−' | '+' | '.' | ','))
}
