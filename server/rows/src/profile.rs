//! Watches all of a column's values, to settle its type and how its numbers and dates are to be read.

use heddle_model::{ColumnType, DateOrder};

use crate::amount::{Amount, NO_UNIT, PERCENT, Unit};
use crate::evidence::{Evidence, MAX_EVIDENCE_BYTES, Votes, starts_like_a_number};
use crate::temporal::{Moment, with_century};
use crate::{Converter, Kind, Notation, Typing, Value, excerpt, number};

/// What programs write for no value. None is taken for NULL unasked: `NA` is also Namibia.
const NULL_WORDS: [&str; 10] = ["na", "n/a", "#n/a", "null", "none", "nil", "nan", "\\n", "-", "?"];

pub fn is_null_word(text: &str) -> bool {
    NULL_WORDS.iter().any(|known| known.eq_ignore_ascii_case(text))
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// A bit for each kind that was seen, or that an untyped value looked like.
    kinds: u16,
    /// The same for what the values of the kind text look like, until one is no ISO date.
    text_kinds: u16,
    misses_hint: bool,
    evidence: Evidence,
    marks: Marks,
    /// An untyped date is another one with its day first than with its month first.
    has_doubtful_date: bool,
    /// Of the first value that has one, with that value. And the first value that has another.
    unit: Option<(Unit, String)>,
    other_unit: Option<String>,
    has_brackets: bool,
    /// How many untyped values look like numbers, like dates, and like neither those nor codes such as `00501`.
    numbers: u64,
    dates: u64,
    words: u64,
    /// How many of the numbers have a unit, or are 0.
    amounts: u64,
    /// How many of the first words in a row would be numbers with grouped digits, and dates with a century.
    marked: u64,
    short_years: u64,
    first_word: Option<String>,
}

/// Of a column's untyped numbers.
#[derive(Clone, Copy, Debug, Default)]
struct Marks {
    /// Whether one has a point, and one a comma.
    seen: [bool; 2],
    /// One cannot be read as programs write numbers.
    is_unusual: bool,
    /// One is like `1.234`.
    may_group: bool,
    /// One with a comma is unlike a list such as `1,3` or `101,102`.
    is_no_list: bool,
    /// One is no integer of 64 bits, whatever its marks mean.
    is_wide: bool,
}

/// What a column's values come to.
pub struct Settled {
    /// The narrowest that holds every value. Nothing if there was no value to go by.
    pub kind: Option<ColumnType>,
    pub notation: Notation,
    /// What a user should know of how it is read, as the rest of a sentence about the column.
    pub note: Option<String>,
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
                self.evidence.weigh(value.text.trim());
                if self.text_kinds & !DATES == 0 {
                    self.text_kinds |=
                        bit(Moment::iso(value.text).filter(is_storable).map_or(Kind::Text, Moment::kind));
                }
                Kind::Text
            }
            Kind::Decimal => {
                (self.numbers, self.marks.is_wide) = (self.numbers + 1, true);
                Kind::Decimal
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
            self.amounts += u64::from(text == "0");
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
            self.evidence.weigh(text);
            if let Some(kind) = self.number_kind(text, notation) {
                self.amounts += u64::from(!text.contains(|c| matches!(c, '1'..='9')));
                return kind;
            }
        }
        if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
            return Kind::Boolean;
        }
        // A column that has shown itself to be text is spared the search.
        if self.words <= self.dates + self.amounts + 1
            && let Some(kind) = self.date_kind(text, notation).or_else(|| self.amount_kind(text, notation))
        {
            return kind;
        }
        if !text.bytes().all(|byte| byte.is_ascii_digit()) {
            self.marked += u64::from(self.marked == self.words && text.contains([',', ' ']) && is_marked_number(text));
            self.short_years += u64::from(self.short_years == self.words && has_short_year(text));
            self.words += 1;
            self.first_word.get_or_insert_with(|| text.chars().take(MAX_EVIDENCE_BYTES).collect());
        }
        Kind::Text
    }

    fn number_kind(&mut self, text: &str, notation: Notation) -> Option<Kind> {
        let plain = number::plain_kind(text);
        // Without a mark there is nothing to settle, and `555 123 456` is a telephone number as likely as not.
        if !text.contains(['.', ',']) || !text.starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '−') {
            // These marks do nothing but group.
            let grouped = || {
                text.contains(['\u{a0}', '\u{202f}', '\'', '’'])
                    .then(|| number::plain_kind(&number::read(text, '.')?))?
            };
            let kind = plain.or_else(|| grouped().filter(|_| !text.starts_with('+')));
            self.marks.is_wide |= kind == Some(Kind::Decimal);
            return kind;
        }
        let marks = &mut self.marks;
        match notation.decimal {
            _ if number::has_leading_zero(text) => return None,
            Some('.') if plain.is_some() => return plain,
            Some(mark) => return number::plain_kind(&number::read(text, mark)?),
            None if plain.is_some() => marks.may_group |= !self.evidence.point_or_comma.0[0],
            None if text.parse::<std::net::Ipv4Addr>().is_ok() => return None,
            // `1.200.300` is a number only where points are known to group.
            None if !text.contains(',') && !notation.doubts_point && number::read(text, '.').is_none() => return None,
            None => {
                number::read(text, ',').or_else(|| number::read(text, '.'))?;
                (marks.is_unusual, marks.seen[1]) = (true, marks.seen[1] || text.contains(','));
                marks.is_no_list = marks.is_no_list || is_no_list(text);
            }
        }
        marks.seen[0] = marks.seen[0] || text.contains('.');
        marks.is_wide = marks.is_wide || text.len() > 18 || text.contains(['e', 'E']);
        Some(Kind::Decimal)
    }

    fn amount_kind(&mut self, text: &str, notation: Notation) -> Option<Kind> {
        let Amount { unit, number } = Amount::read(text)?;
        self.evidence.weigh(&number);
        let kind = self.number_kind(&number, notation)?;
        match &self.unit {
            _ if unit == NO_UNIT => self.has_brackets = true,
            Some((first, _)) if *first != unit => _ = self.other_unit.get_or_insert_with(|| text.to_owned()),
            Some(_) => {}
            None => self.unit = Some((unit, text.to_owned())),
        }
        self.amounts += u64::from(unit != NO_UNIT);
        self.marks.is_wide |= unit == PERCENT;
        // `(1)` alone may be the mark of a footnote.
        Some(if unit == PERCENT {
            Kind::Decimal
        } else if unit == NO_UNIT && kind == Kind::Integer {
            Kind::Empty
        } else {
            kind
        })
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

    /// What it shows of its file. Only a column that is all numbers or all dates counts, and only a mark that it has.
    pub fn evidence(&self, doubts_point: bool) -> Evidence {
        let Evidence { point_or_comma: Votes(votes), day_or_month_first } = self.evidence;
        let is_uniform = self.words == 0 && (doubts_point || !self.may_be_lists()) && self.kinds & bit(Kind::Text) == 0;
        Evidence {
            point_or_comma: Votes([0, 1].map(|mark| is_uniform && votes[mark] && self.marks.seen[mark])),
            day_or_month_first: if is_uniform { day_or_month_first } else { Votes::default() },
        }
    }

    fn may_be_lists(&self) -> bool {
        self.marks.seen == [false, true] && !self.marks.is_no_list && self.unit.is_none()
    }

    /// The decimal mark as far as it is known, and whether the numbers cannot be read without knowing it.
    fn decimal(&self, set: Notation, file: Evidence) -> (Option<char>, bool) {
        let Marks { is_unusual, may_group, .. } = self.marks;
        let is_european = self.unit.as_ref().is_some_and(|(unit, _)| !unit.contains(&b'$') && *unit != PERCENT);
        // A program that writes three places for some numbers writes them for all.
        let has_both = self.kinds & bit(Kind::Integer) != 0;
        let is_needed =
            is_unusual || may_group && (set.doubts_point || file.point_or_comma.0[1] || has_both || is_european);
        // Between commas, `1,3` may be a list, and no other column makes a larger number of `52.520`.
        let (own, file) = match set.doubts_point {
            _ if !is_needed => (self.evidence, Evidence::default()),
            false if self.may_be_lists() => (Evidence::default(), Evidence::default()),
            false if !is_unusual && !has_both && file.point_or_comma.0[1] => (self.evidence, Evidence::default()),
            _ => (self.evidence, file),
        };
        (set.decimal.or(own.decimal(file)), is_needed)
    }

    /// `file` is the evidence of all columns. A string of JSON may be a date.
    pub fn settle(&self, typing: Typing, set: Notation, file: Evidence, from_json: bool) -> Settled {
        let (decimal, needs_mark) = self.decimal(set, file);
        let file = if self.has_doubtful_date || self.short_years > 0 { file } else { Evidence::default() };
        let date_order = set.date_order.or(self.evidence.date_order(file));
        let unit = self.unit.as_ref().map(|(unit, _)| *unit).or(self.has_brackets.then_some(NO_UNIT));
        let doubts_point = set.doubts_point || self.evidence.point_or_comma.0[1] || needs_mark && decimal.is_none();
        let notation = Notation { decimal, doubts_point, date_order, unit: unit.filter(|_| self.other_unit.is_none()) };

        let doubt = match (&self.unit, &self.other_unit) {
            (Some((_, one)), Some(other)) => {
                Some(format!("{} and {} have different units", excerpt(one), excerpt(other)))
            }
            (Some((_, one)), None) if self.amounts < self.numbers => Some(format!(
                "{} has a unit that others lack; if they are the same, name the column in `types`",
                excerpt(one)
            )),
            _ if needs_mark && decimal.is_none() => {
                Some("its values do not show whether `.` or `,` is the decimal mark; set `decimal`".to_owned())
            }
            _ if self.has_doubtful_date && date_order.is_none() => {
                Some("its values do not show whether the day or the month comes first; set `date_order`".to_owned())
            }
            _ => None,
        };
        let kind = match typing {
            Typing::Fixed(kind) | Typing::Requested(kind) => Some(kind),
            Typing::Hinted(kind) if !self.misses_hint => Some(kind),
            _ if doubt.is_some() => Some(ColumnType::Text),
            _ => self.narrowest(decimal, from_json),
        };
        let note = match (if self.words > 0 { self.advice() } else { doubt }, &self.unit) {
            (Some(advice), _) => Some(format!("is kept as text: {advice}")),
            _ if kind == Some(ColumnType::Text) => None,
            (None, Some((PERCENT, _))) => Some("is read as fractions, so that `12%` is 0.12".to_owned()),
            (None, Some((_, one))) => Some(format!("is read as numbers, without the unit that {} has", excerpt(one))),
            (None, None) => self.has_brackets.then(|| {
                "is read as numbers, of which those in brackets, or with a minus after them, are negative".to_owned()
            }),
        };
        Settled { kind, notation, note }
    }

    fn narrowest(&self, decimal: Option<char>, from_json: bool) -> Option<ColumnType> {
        let mut kinds = self.kinds & !bit(Kind::Null);
        if from_json && kinds == bit(Kind::Text) {
            kinds = self.text_kinds;
        } else if self.has_brackets && kinds & NUMBERS != 0 {
            kinds &= !bit(Kind::Empty);
        }
        let only = |kind: &ColumnType| kinds == bit(Kind::from(*kind));
        let uniform = {
            use ColumnType::*;
            [Integer, Float, Boolean, Date, Time, Timestamp, Timestamptz, Bytes].into_iter().find(only)
        };
        let only_groups =
            !self.marks.is_wide && decimal.is_some_and(|mark| self.marks.seen == [mark == ',', mark == '.']);
        match uniform {
            _ if kinds == 0 => None,
            Some(kind) => Some(kind),
            None if kinds & !NUMBERS == 0 => Some(if only_groups { ColumnType::Integer } else { ColumnType::Decimal }),
            None if kinds == bit(Kind::Date) | bit(Kind::Timestamp) => Some(ColumnType::Timestamp),
            None if kinds & bit(Kind::Json) != 0 => Some(ColumnType::Json),
            None => Some(ColumnType::Text),
        }
    }

    /// Why a column that has words, but mostly numbers or dates, is text, and what to set.
    fn advice(&self) -> Option<String> {
        let word = self.first_word.as_ref()?;
        let (others, noun) = if self.dates > self.numbers { (self.dates, "dates") } else { (self.numbers, "numbers") };
        let advice = if self.short_years == self.words {
            return Some(format!(
                "the year of {} has two digits; to take it for one from 1969 to 2068, name the column in `types`",
                excerpt(word)
            ));
        } else if is_null_word(word) && others > 0 {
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

fn is_no_list(text: &str) -> bool {
    let Some((first, rest)) = text.split_once(',') else { return false };
    let has_one_size = rest.split(',').all(|item| item.len() == first.len());
    first == "0"
        || !text.bytes().all(|byte| byte.is_ascii_digit() || byte == b',')
        || !has_one_size
        || rest.ends_with("00")
}

fn is_marked_number(text: &str) -> bool {
    ['.', ','].into_iter().any(|mark| number::read(text, mark).is_some())
}

fn has_short_year(text: &str) -> bool {
    with_century(text).is_some_and(|(text, _)| {
        [DateOrder::Dmy, DateOrder::Mdy].iter().any(|order| Moment::read(&text, *order).is_some())
    })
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
