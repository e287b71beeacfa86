//! Watches all of a column's values, to settle its type and how its numbers and dates are to be read.

use heddle_model::{ColumnType, DateOrder};

use super::temporal::Moment;
use super::{Converter, Notation, number};
use crate::error::excerpt;
use crate::rows::{Kind, Typing, Value};

/// What programs write for no value. None is taken for NULL unasked: `NA` is also Namibia.
const NULL_WORDS: [&str; 10] = ["na", "n/a", "#n/a", "null", "none", "nil", "nan", "\\n", "-", "?"];
/// No number or date with marks that need settling is longer.
const MAX_EVIDENCE_BYTES: usize = 64;

/// Which of two readings some value has shown to be the only possible one.
#[derive(Clone, Copy, Debug, Default)]
struct Evidence([bool; 2]);

impl Evidence {
    fn note(&mut self, first: bool, second: bool) {
        self.0[0] |= first && !second;
        self.0[1] |= second && !first;
    }

    fn choose<T>(self, first: T, second: T) -> Option<T> {
        match self.0 {
            [true, false] => Some(first),
            [false, true] => Some(second),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Profile {
    /// A bit for each kind that was seen, or that an untyped value looked like.
    kinds: u16,
    misses_hint: bool,
    /// An untyped number has a mark whose meaning the column has to settle.
    has_doubtful_mark: bool,
    point_or_comma: Evidence,
    /// An untyped date is another one with its day first than with its month first.
    has_doubtful_date: bool,
    day_or_month_first: Evidence,
    /// How many untyped values look like numbers, like dates, and like neither those nor codes such as `00501`.
    numbers: u64,
    dates: u64,
    words: u64,
    /// How many of the first words in a row would be numbers with another decimal mark or with grouped digits.
    marked: u64,
    first_word: Option<String>,
}

const fn bit(kind: Kind) -> u16 {
    1 << kind as u16
}

const NUMBERS: u16 = bit(Kind::Integer) | bit(Kind::Decimal) | bit(Kind::Float);
const DATES: u16 = bit(Kind::Date) | bit(Kind::Timestamp) | bit(Kind::Timestamptz);

impl Profile {
    #[inline]
    pub fn observe(&mut self, value: Value<'_>, typing: Typing, notation: Notation) {
        let kind = match value.kind {
            Kind::Null => return,
            Kind::Untyped => {
                let kind = self.classify(value.text, notation);
                self.numbers += u64::from(kind.is_number());
                self.dates += u64::from(bit(kind) & DATES != 0);
                kind
            }
            Kind::Text => {
                self.weigh(value.text.trim());
                Kind::Text
            }
            kind => kind,
        };
        self.kinds |= bit(kind);
        if let Typing::Hinted(hint) = typing {
            self.misses_hint = self.misses_hint || !fits(value, hint);
        }
    }

    fn classify(&mut self, text: &str, notation: Notation) -> Kind {
        if number::plain_kind(text) == Some(Kind::Integer) {
            return Kind::Integer;
        }
        let text = text.trim();
        if text.is_empty() {
            return Kind::Null;
        }
        if starts_like_a_number(text) {
            if let Some(moment) = Moment::iso(text).filter(is_storable) {
                return moment.kind();
            }
            self.weigh(text);
            if let Some(kind) = self.number_kind(text, notation) {
                return kind;
            }
        }
        // A column that has shown itself to be text is spared the search.
        if self.words <= self.dates + 1
            && let Some(kind) = self.date_kind(text, notation)
        {
            return kind;
        }
        if !text.bytes().all(|byte| byte.is_ascii_digit()) {
            self.marked += u64::from(self.marked == self.words && text.contains(',') && is_marked_number(text));
            self.words += 1;
            self.first_word.get_or_insert_with(|| text.chars().take(MAX_EVIDENCE_BYTES).collect());
        }
        Kind::Text
    }

    fn number_kind(&mut self, text: &str, notation: Notation) -> Option<Kind> {
        let plain = number::plain_kind(text);
        // Without a mark there is nothing to settle, and `555 123 456` is a telephone number as likely as not.
        if !text.contains(['.', ',']) || !text.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
            return plain;
        }
        match notation.decimal {
            _ if number::has_leading_zero(text) => None,
            Some('.') if plain.is_some() => plain,
            Some(mark) => number::plain_kind(&number::read(text, mark)?),
            None if notation.doubts_point || text.contains('.') && text.contains(',') => {
                number::read(text, ',').or_else(|| number::read(text, '.'))?;
                self.has_doubtful_mark = true;
                Some(Kind::Decimal)
            }
            None => plain,
        }
    }

    /// For spellings other than ISO's.
    fn date_kind(&mut self, text: &str, notation: Notation) -> Option<Kind> {
        // `2026-01` has no day, and `2026.1.5` is a version as likely as not.
        let is_whole = text.len() <= MAX_EVIDENCE_BYTES && text.len() > "2026-01".len();
        if !is_whole || text.split_once('.').is_some_and(|(year, _)| year.len() == 4 && year.parse::<u16>().is_ok()) {
            return None;
        }
        let [one, other] = [DateOrder::Dmy, DateOrder::Mdy]
            .map(|order| Moment::read(text, notation.date_order.unwrap_or(order)).filter(is_storable));
        self.has_doubtful_date |= one.zip(other).is_some_and(|(one, other)| one != other);
        one.or(other).map(Moment::kind)
    }

    /// Notes what a value tells of the column's notation.
    fn weigh(&mut self, text: &str) {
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
            let reads_as = |order| Moment::read(text, order).is_some();
            self.day_or_month_first.note(reads_as(DateOrder::Dmy), reads_as(DateOrder::Mdy));
        }
    }

    /// What the user set, completed by what the values show.
    pub fn notation(&self, set: Notation) -> Notation {
        Notation {
            decimal: set.decimal.or(self.point_or_comma.choose('.', ',')),
            doubts_point: set.doubts_point || self.point_or_comma.0[1],
            date_order: set.date_order.or(self.day_or_month_first.choose(DateOrder::Dmy, DateOrder::Mdy)),
        }
    }

    /// What the values leave open, and the key that settles it.
    fn doubt(&self) -> Option<&'static str> {
        if self.has_doubtful_mark && self.point_or_comma.choose((), ()).is_none() {
            Some("its values do not show whether `.` or `,` is the decimal mark; set `decimal`")
        } else if self.has_doubtful_date && self.day_or_month_first.choose((), ()).is_none() {
            Some("its values do not show whether the day or the month comes first; set `date_order`")
        } else {
            None
        }
    }

    /// The narrowest type that holds every value. Nothing if there was no value to go by.
    pub fn column_type(&self, typing: Typing) -> Option<ColumnType> {
        match typing {
            Typing::Fixed(kind) | Typing::Requested(kind) => return Some(kind),
            Typing::Hinted(kind) if !self.misses_hint => return Some(kind),
            Typing::Hinted(_) | Typing::Inferred => {}
        }
        let kinds = self.kinds & !bit(Kind::Null);
        let only = |kind: &ColumnType| kinds == bit(Kind::from(*kind));
        let uniform = {
            use ColumnType::*;
            [Integer, Float, Boolean, Date, Time, Timestamp, Timestamptz, Bytes].into_iter().find(only)
        };
        match uniform {
            _ if kinds == 0 => None,
            _ if self.doubt().is_some() => Some(ColumnType::Text),
            Some(kind) => Some(kind),
            None if kinds & !NUMBERS == 0 => Some(ColumnType::Decimal),
            None if kinds == bit(Kind::Date) | bit(Kind::Timestamp) => Some(ColumnType::Timestamp),
            None if kinds & bit(Kind::Json) != 0 => Some(ColumnType::Json),
            None => Some(ColumnType::Text),
        }
    }

    /// Why a column that is mostly numbers or dates is text, and what to set.
    pub fn advice(&self) -> Option<String> {
        let Some(word) = &self.first_word else { return self.doubt().map(str::to_owned) };
        let (others, noun) = if self.dates > self.numbers { (self.dates, "dates") } else { (self.numbers, "numbers") };
        let advice = if NULL_WORDS.iter().any(|known| known.eq_ignore_ascii_case(word)) && others > 0 {
            "if it means no value, set `null` to it"
        } else if others <= self.words && self.marked < self.words {
            return None;
        } else if is_marked_number(word) {
            "if it is one, name the column in `types`"
        } else {
            "to confirm that, name the column in `types` as text"
        };
        Some(format!("{} stands among its {noun}; {advice}", excerpt(word)))
    }
}

/// Databases keep microseconds, so finer times stay text.
fn is_storable(moment: &Moment) -> bool {
    moment.time.is_none_or(|time| time.nanosecond() == 0)
}

fn is_marked_number(text: &str) -> bool {
    ['.', ','].into_iter().any(|mark| number::read(text, mark).is_some())
}

fn starts_like_a_number(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '-' | '−' | '+' | '.' | ','))
}

/// Whether a value is what its column is declared to be, with no reinterpretation.
fn fits(value: Value<'_>, hint: ColumnType) -> bool {
    match hint {
        _ if value.kind == hint.into() => true,
        ColumnType::Boolean => value.kind == Kind::Integer && matches!(value.text, "0" | "1"),
        ColumnType::Date | ColumnType::Timestamp | ColumnType::Timestamptz => {
            Moment::iso(value.text).is_some_and(|moment| moment.kind() == hint.into())
                || value.text.ends_with("infinity")
        }
        ColumnType::Decimal | ColumnType::Float | ColumnType::Time | ColumnType::Json => {
            let is_plain = value.kind.is_number() || !number::is_finite(value.text);
            let is_plain = is_plain || number::plain_kind(value.text).is_some() || !Kind::from(hint).is_number();
            is_plain && Converter::new(hint).convert(value, &mut String::new()).is_ok()
        }
        ColumnType::Text | ColumnType::Integer | ColumnType::Bytes => false,
    }
}
