//! What a cell looks like, by which a row of data is told from a header, from units and from notes.

use heddle_model::DateOrder;
use heddle_rows::temporal::{Moment, with_century};
use heddle_rows::{Amount, is_null_word, number};

use super::record::Record;

/// A longer cell is text.
const MAX_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Class {
    Blank,
    Number,
    Date,
    Text,
}

impl Class {
    pub fn of(text: &str) -> Self {
        let text = text.trim();
        let is_date =
            |text: &str| [DateOrder::Dmy, DateOrder::Mdy].iter().any(|order| Moment::read(text, *order).is_some());
        if text.is_empty() || is_null_word(text) {
            Self::Blank
        } else if text.len() > MAX_BYTES || !text.contains(|c: char| c.is_ascii_digit()) {
            Self::Text
        } else if ['.', ','].into_iter().any(|mark| number::read(text, mark).is_some()) || Amount::read(text).is_some()
        {
            Self::Number
        } else if is_date(text) || with_century(text).is_some_and(|(text, _)| is_date(&text)) {
            Self::Date
        } else {
            Self::Text
        }
    }

    pub fn at(record: &Record, column: usize) -> Self {
        if column < record.len() { Self::of(record.cell(column).text) } else { Self::Blank }
    }

    /// That of most cells of a column.
    pub fn of_column(records: &[Record], column: usize) -> Self {
        let mut counts = [0; 4];
        records.iter().for_each(|record| counts[Self::at(record, column) as usize] += 1);
        let commonest = [Self::Text, Self::Date, Self::Number].into_iter().max_by_key(|class| counts[*class as usize]);
        commonest.filter(|class| counts[*class as usize] > 0).unwrap_or(Self::Blank)
    }

    pub fn is_typed(self) -> bool {
        matches!(self, Self::Number | Self::Date)
    }
}

fn is_year(text: &str) -> bool {
    text.trim().parse().is_ok_and(|year: u16| (1800..2200).contains(&year))
}

/// Whether a record has words over a column of numbers or dates.
pub(crate) fn names_columns(record: &Record, classes: &[Class]) -> bool {
    classes.iter().enumerate().any(|(column, class)| class.is_typed() && Class::at(record, column) == Class::Text)
}

/// A cell that shows a record to be one more row like those below it.
pub(crate) fn sign_of_data<'a>(record: &'a Record, below: &[Record], classes: &[Class]) -> Option<&'a str> {
    // As pandas names them.
    if record.cell(0).is_blank()
        && record.cells().skip(1).zip(0usize..).all(|(cell, number)| cell.text.parse() == Ok(number))
    {
        return None;
    }
    let has_names = names_columns(record, classes);
    let is_data = |(column, text): &(usize, &str)| {
        let mut others = below.iter().filter(|row| *column < row.len()).map(|row| row.cell(*column).text.trim());
        match (Class::of(text), classes[*column]) {
            (Class::Blank, _) => false,
            (Class::Number, _) if is_year(text) => !has_names && !below.is_empty() && others.all(is_year),
            (Class::Number, Class::Number) => {
                !has_names || text.contains(['.', ',', '-']) && Amount::read(text).is_none() && !text.ends_with('.')
            }
            (Class::Date, Class::Date) => true,
            (class, _) if below.is_empty() => class.is_typed() && *column == 0,
            _ if has_names => false,
            _ if text.contains('@') => others.all(|other| other.contains('@')),
            // Unless the whole header is repeated.
            _ => {
                others.filter(|other| other == text).count()
                    > 1 + below.iter().filter(|row| row.is_like(record)).count()
            }
        }
    };
    record.cells().take(classes.len()).map(|cell| cell.text.trim()).enumerate().find(is_data).map(|(_, text)| text)
}

/// Whether a header with gaps only groups the columns, which the record under it names.
pub(crate) fn has_two_rows(header: &Record, next: &Record, below: &[Record]) -> bool {
    let columns = || 0..next.len().min(heddle_rows::MAX_COLUMNS);
    let is_typed = |column: &usize| {
        Class::of_column(below, *column).is_typed() && below.iter().all(|row| Class::at(row, *column) != Class::Text)
    };
    columns().all(|column| Class::at(next, column) == Class::Text)
        && columns().skip(1).any(|column| Class::at(header, column) == Class::Blank)
        && columns().any(|column| is_typed(&column))
}

fn is_unit(text: &str) -> bool {
    const UNITS: &str = "kg g mg t lb m cm mm km mi ft in s sec ms min h d days l ml c f k v a w kw kwh mw mwh hz pa hpa kpa bar \
        ppm deg degc degf pcs units count utc eur usd gbp chf € $ £ yyyy-mm-dd dd.mm.yyyy";
    let is_bracketed = text.starts_with(['(', '[']) && text.ends_with([')', ']']);
    let is_known = |part: &str| {
        part.contains(['°', '%', '²', '³', 'µ']) || UNITS.split(' ').any(|unit| unit.eq_ignore_ascii_case(part))
    };
    text.len() <= 16 && (is_bracketed || text.split('/').all(is_known))
}

/// Whether the record under a header has units: true if that is certain, and false if it is only unlike the others.
pub(crate) fn has_units(record: &Record, below: &[Record]) -> Option<bool> {
    let (mut words, mut are_units) = (0, true);
    for (column, cell) in record.cells().take(heddle_rows::MAX_COLUMNS).enumerate() {
        let is_typed = || {
            below.iter().all(|row| Class::at(row, column) != Class::Text || row.filled_len() == 1 || column == 0)
                && Class::of_column(below, column).is_typed()
        };
        match Class::of(cell.text) {
            Class::Blank => {}
            Class::Text if is_typed() => (words, are_units) = (words + 1, are_units && is_unit(cell.text.trim())),
            Class::Text if cell.text.trim().starts_with(['(', '[']) => {}
            _ => return None,
        }
    }
    // One letter may as well be a size or a grade.
    let has_long_one = record.cells().any(|cell| cell.text.trim().len() > 1 || cell.text.contains(['%', '$']));
    (words > 0 && are_units && has_long_one || words > 1).then_some(are_units)
}
