//! Turns a value into one of a column's type without changing what it says, or explains why that cannot be done.

use std::borrow::Cow;
use std::fmt::{Display, Write};

use heddle_model::{ColumnType, DateOrder, TypeHints};
use jiff::civil::{DateTime, Time};
use jiff::tz::Offset;
use serde::de::IgnoredAny;

use crate::amount::{Amount, NO_UNIT, PERCENT, Unit};
use crate::temporal::{self, Moment};
use crate::{Kind, Result, Value, excerpt, number};

/// Above this, a number is more likely milliseconds than seconds.
const MAX_UNIX_SECONDS: i64 = 100_000_000_000;

/// Where a column would round or cut silently.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Capacity {
    /// Decimal places of a number, or of a time's seconds.
    pub max_scale: Option<i64>,
    pub single_precision: bool,
    /// Servers cut off spaces beyond this without a word.
    pub max_chars: Option<usize>,
    /// MySQL's `CHAR` gives no space at the end back.
    pub trims_spaces: bool,
}

#[derive(Clone, Debug)]
pub struct Converter {
    pub to: ColumnType,
    pub notation: Notation,
    pub capacity: Capacity,
    /// The user asked for this type, so leading zeros may go, a float may round and a number may be a Unix time.
    pub requested: bool,
    /// Text is a JSON string, not JSON source.
    pub from_json: bool,
    /// ISO dates and times stay as they are written, where they are stored as text anyway.
    pub keeps_spelling: bool,
}

/// What is wrong, as the rest of a sentence that starts with the value.
type Problem = Cow<'static, str>;

pub fn noun(kind: ColumnType) -> &'static str {
    match kind {
        ColumnType::Text => "text",
        ColumnType::Integer => "an integer",
        ColumnType::Decimal => "a number",
        ColumnType::Float => "a floating-point number",
        ColumnType::Boolean => "true or false",
        ColumnType::Date => "a date",
        ColumnType::Time => "a time of day",
        ColumnType::Timestamp => "a timestamp",
        ColumnType::Timestamptz => "a timestamp with a time zone",
        ColumnType::Json => "JSON",
        ColumnType::Bytes => "bytes",
    }
}

impl Converter {
    pub fn new(to: ColumnType) -> Self {
        let (notation, capacity) = Default::default();
        Self { to, notation, capacity, requested: false, from_json: false, keeps_spelling: false }
    }

    /// The result borrows `buffer` if its text is new.
    #[inline(always)]
    pub fn convert<'a>(&self, value: Value<'a>, buffer: &'a mut String) -> Result<Value<'a>, String> {
        let to = Kind::from(self.to);
        let as_it_is = match (value.kind, to) {
            (Kind::Null, _) => return Ok(value),
            (Kind::Untyped | Kind::Empty, Kind::Text) => true,
            (Kind::Empty, _) => return Ok(Value::NULL),
            (Kind::Untyped, Kind::Integer) => number::plain_kind(value.text) == Some(Kind::Integer),
            (from, _) => from == to && self.capacity == Capacity::default(),
        };
        if as_it_is {
            return Ok(Value::new(to, value.text));
        }
        self.changed(value, buffer)
    }

    /// Kept out of line, so that `convert` is small enough to inline.
    #[inline(never)]
    fn changed<'a>(&self, value: Value<'a>, buffer: &'a mut String) -> Result<Value<'a>, String> {
        buffer.clear();
        (self.change(value, buffer).and_then(|changed| self.check_capacity(changed)))
            .map_err(|problem| format!("{} {problem}", excerpt(value.text)))
    }

    fn change<'a>(&self, value: Value<'a>, buffer: &'a mut String) -> Result<Value<'a>, Problem> {
        let to = Kind::from(self.to);
        let trimmed = Value::new(value.kind, value.text.trim());
        match self.to {
            _ if value.kind == to => return Ok(value),
            _ if value.kind == Kind::Bytes => return Err(format!("is bytes, not {}", noun(self.to)).into()),
            ColumnType::Text => return Ok(Value::new(to, value.text)),
            _ if value.kind == Kind::Untyped && trimmed.text.is_empty() => return Ok(Value::NULL),
            ColumnType::Boolean => {
                return boolean(trimmed.text).map(Value::boolean).ok_or_else(|| self.mismatch(value));
            }
            ColumnType::Integer => {
                let integer = number::to_integer(&self.number(trimmed)?).ok_or("is not an integer of 64 bits")?;
                _ = write!(buffer, "{integer}");
            }
            ColumnType::Decimal => buffer.push_str(&self.number(trimmed)?),
            ColumnType::Float => number::write_float(self.float(trimmed)?, buffer),
            ColumnType::Time => {
                _ = write!(buffer, "{}", temporal::time_of_day(trimmed.text).ok_or_else(|| self.mismatch(value))?);
            }
            ColumnType::Date | ColumnType::Timestamp | ColumnType::Timestamptz => {
                if self.keeps_spelling && (value.kind.is_number() || is_iso_text(trimmed)) {
                    return Ok(trimmed);
                }
                self.write_moment(trimmed, buffer)?;
            }
            ColumnType::Json => self.write_json(value, buffer)?,
            ColumnType::Bytes if !value.kind.is_text() => return Err(self.mismatch(value)),
            ColumnType::Bytes => match read_bytes(value.text) {
                Some(bytes) => write_bytes(&bytes, buffer),
                None => write_bytes(value.text.as_bytes(), buffer),
            },
        }
        Ok(Value::new(to, buffer))
    }

    fn mismatch(&self, value: Value<'_>) -> Problem {
        let may_be_null = value.kind == Kind::Untyped && !value.text.contains(|c: char| c.is_ascii_digit());
        let advice = if may_be_null { "; if it stands for no value, set `null` to it" } else { "" };
        format!("is not {}{advice}", noun(self.to)).into()
    }

    fn number<'a>(&self, value: Value<'a>) -> Result<Cow<'a, str>, Problem> {
        let Value { kind, text } = value;
        let point_is_decimal = self.notation.decimal.map_or(!self.notation.doubts_point, |mark| mark == '.');
        match kind {
            Kind::Integer | Kind::Decimal | Kind::Float => return Ok(text.into()),
            Kind::Boolean if self.to == ColumnType::Integer => return Ok(if text == "true" { "1" } else { "0" }.into()),
            Kind::Untyped | Kind::Text => {}
            _ => return Err(self.mismatch(value)),
        }
        if point_is_decimal && number::plain_kind(text).is_some() || !number::is_finite(text) {
            return Ok(text.into());
        }
        let plain = match self.notation.decimal {
            Some(mark) => number::read(text, mark),
            None => match (number::read(text, '.'), number::read(text, ',')) {
                (Some(point), Some(comma)) if point != comma => {
                    return Err(unsettled(point, comma, "`decimal` to \".\" or \",\""));
                }
                (point, comma) => point.or(comma),
            },
        };
        match plain {
            None if let Some(amount) = Amount::read(text) => self.amount(amount).map(Into::into),
            None => Err(self.mismatch(value)),
            Some(_) if number::has_leading_zero(text) && !self.requested => {
                Err("would lose its leading zeros in a column of numbers; name the column in `types` to allow it"
                    .into())
            }
            Some(plain) => Ok(plain.into()),
        }
    }

    fn amount(&self, Amount { unit, number }: Amount) -> Result<String, Problem> {
        if self.notation.unit.is_none_or(|own| own != unit && unit != NO_UNIT) {
            return Err("is not a plain number, and the column does not have one unit throughout".into());
        }
        let plain = self.number(Value::new(Kind::Untyped, &number))?;
        Ok(if unit == PERCENT {
            number::without_exponent(&format!("{plain}e-2")).into_owned()
        } else {
            plain.into_owned()
        })
    }

    fn float(&self, value: Value<'_>) -> Result<f64, Problem> {
        let text = self.number(value)?;
        let rounded = || text.parse().ok().filter(|float: &f64| self.requested && float.is_finite());
        Ok(number::exact_float(&text).or_else(rounded).ok_or("has more digits than a floating-point column holds")?)
    }

    fn moment(&self, value: Value<'_>) -> Result<Moment, Problem> {
        if let Some((text, may_start_with_year)) = temporal::with_century(value.text).filter(|_| self.requested) {
            return match may_start_with_year && self.notation.date_order.is_none() {
                true => Err("may start with its year; if it ends with it, set `date_order`".into()),
                false => self.moment(Value::new(value.kind, &text)),
            };
        }
        if let Some(order) = self.notation.date_order {
            return Moment::read(value.text, order).ok_or_else(|| self.no_moment(value));
        }
        match (Moment::read(value.text, DateOrder::Dmy), Moment::read(value.text, DateOrder::Mdy)) {
            (Some(one), Some(other)) if one != other => {
                Err(unsettled(one.date, other.date, "`date_order` to \"dmy\" or \"mdy\""))
            }
            (one, other) => one.or(other).ok_or_else(|| self.no_moment(value)),
        }
    }

    fn no_moment(&self, value: Value<'_>) -> Problem {
        if !value.text.contains(|c: char| c.is_ascii_digit()) {
            return self.mismatch(value);
        }
        let example = if self.to == ColumnType::Date { "2026-01-31" } else { "2026-01-31T02:00:00Z" };
        format!("is not a real date with a four-digit year, such as {example}").into()
    }

    fn write_moment(&self, value: Value<'_>, buffer: &mut String) -> Result<(), Problem> {
        if matches!(value.text, "infinity" | "-infinity") && !self.requested {
            buffer.push_str(value.text);
            return Ok(());
        }
        let (utc, offset_seconds) = if self.requested && self.to == ColumnType::Timestamptz && is_integer(value) {
            (unix_time(value.text).ok_or("is not a time in seconds since 1970")?, 0)
        } else {
            let moment = Moment::iso(value.text).map_or_else(|| self.moment(value), Ok)?;
            (moment.utc().ok_or("is out of range")?, moment.offset_seconds.unwrap_or(0))
        };
        match self.to {
            ColumnType::Timestamptz => buffer.push_str(&temporal::timestamptz(utc)),
            _ if offset_seconds != 0 => return Err("has a time zone, which the column does not hold".into()),
            ColumnType::Timestamp => temporal::write_timestamp(utc, buffer),
            _ if utc.time() != Time::midnight() => return Err("has a time of day, which a date does not hold".into()),
            _ => _ = write!(buffer, "{}", utc.date()),
        }
        Ok(())
    }

    fn write_json(&self, value: Value<'_>, buffer: &mut String) -> Result<(), Problem> {
        if value.kind.is_text() && !self.from_json {
            serde_json::from_str::<IgnoredAny>(value.text).map_err(|error| format!("is not JSON: {error}"))?;
            buffer.push_str(value.text);
        } else if value.kind == Kind::Boolean || value.kind.is_number() && number::is_finite(value.text) {
            buffer.push_str(value.text);
        } else {
            _ = write!(buffer, "{}", serde_json::Value::from(value.text));
        }
        Ok(())
    }

    fn check_capacity<'a>(&self, value: Value<'a>) -> Result<Value<'a>, Problem> {
        let scale = || match value.kind {
            Kind::Decimal | Kind::Float => number::scale(value.text),
            Kind::Time | Kind::Timestamp | Kind::Timestamptz => Some(temporal::scale(value.text)),
            _ => None,
        };
        let Capacity { max_scale, max_chars, single_precision, trims_spaces } = self.capacity;
        if let Some(max) = max_scale.filter(|max| scale().is_some_and(|scale| scale > *max)) {
            return Err(format!("would be rounded: the column holds {max} decimal places").into());
        }
        if let Some(max) = max_chars.filter(|max| value.text.len() > *max && value.text.chars().count() > *max) {
            return Err(format!("is too long: the column holds {max} characters").into());
        }
        if trims_spaces && value.text.ends_with(' ') {
            return Err("ends in a space, which a CHAR column drops".into());
        }
        let is_checked = single_precision && value.kind == Kind::Float && !self.requested;
        // MySQL's `float(10,6)` shows all of its places, which may be more digits than the float needs.
        let is_shown_again = |places: i64| {
            let single = value.text.parse::<f32>().ok().zip(usize::try_from(places).ok());
            single.is_some_and(|(single, places)| {
                format!("{single:.places$}").parse().ok() == value.text.parse::<f64>().ok()
            })
        };
        if is_checked && number::exact_float::<f32>(value.text).is_none() && !max_scale.is_some_and(is_shown_again) {
            return Err("has more digits than a single-precision column holds".into());
        }
        Ok(value)
    }
}

fn unsettled(one: impl Display, other: impl Display, setting: &str) -> Problem {
    format!("may be {one} or {other}, and the column's other values do not settle it; set {setting}").into()
}

fn is_iso_text(value: Value<'_>) -> bool {
    value.kind.is_text() && Moment::iso(value.text).is_some()
}

/// In a CSV, 20260131 and a spreadsheet's day numbers look the same as seconds, so only long numbers count there.
fn is_integer(value: Value<'_>) -> bool {
    value.kind.is_number() || value.text.len() >= 9 && number::plain_kind(value.text) == Some(Kind::Integer)
}

fn unix_time(text: &str) -> Option<DateTime> {
    let nanoseconds = number::to_integer(&format!("{text}e9")).map(i128::from);
    let seconds = number::to_integer(text).filter(|seconds| seconds.unsigned_abs() < MAX_UNIX_SECONDS.unsigned_abs());
    let nanoseconds = seconds.map(|seconds| i128::from(seconds) * 1_000_000_000).or(nanoseconds)?;
    Some(Offset::UTC.to_datetime(jiff::Timestamp::from_nanosecond(nanoseconds).ok()?))
}

fn boolean(text: &str) -> Option<bool> {
    let is_one_of = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    (is_one_of(["true", "t", "yes", "y", "1"]).then_some(true))
        .or_else(|| is_one_of(["false", "f", "no", "n", "0"]).then_some(false))
}

/// How an origin, or one of its columns, writes numbers and dates.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Notation {
    pub decimal: Option<char>,
    /// Whether `1.234` may well be a thousand and more, as in a file with semicolons.
    pub doubts_point: bool,
    pub date_order: Option<DateOrder>,
    /// The only one that the column's numbers have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<Unit>,
}

impl Notation {
    /// What the user has set counts before what the values show.
    pub fn apply(&mut self, hints: &TypeHints) {
        (self.decimal, self.date_order) = (hints.decimal.or(self.decimal), hints.date_order.or(self.date_order));
    }
}

/// Spells bytes as a value of their kind.
pub fn write_bytes(bytes: &[u8], out: &mut String) {
    out.push_str("\\x");
    out.push_str(&hex::encode(bytes));
}

pub fn read_bytes(text: &str) -> Option<Vec<u8>> {
    hex::decode(text.strip_prefix("\\x")?).ok()
}
