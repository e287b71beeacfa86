//! Rows in `COPY`'s binary format, which the server takes much faster than text.

use heddle_connector::Encoding;
use heddle_rows::temporal::Moment;
use heddle_rows::{Result, Value};
use heddle_sql::TablePlan;
use jiff::civil::{DateTime, date};

use crate::text::NUL_PROBLEM;

/// The signature, no flags and no extension.
pub(crate) const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub(crate) const TRAILER: &[u8] = &(-1i16).to_be_bytes();
const EPOCH: DateTime = date(2000, 1, 1).at(0, 0, 0, 0);
/// Sent for a value that cannot be encoded here, such as a date BC or an integer too large for its column. It is too
/// long for each type that may need it, so the server reports bad data, and the load falls back to text.
const UNSPELLED: [u8; 9] = [0; 9];

#[derive(Clone, Copy)]
enum Wire {
    Text,
    Jsonb,
    Boolean,
    Int2,
    Int4,
    Int8,
    Float8,
    Numeric,
    Date,
    Timestamp,
}

pub(crate) struct CopyBinary(Vec<Wire>);

impl CopyBinary {
    /// Nothing unless the format of each column's type is known here.
    pub fn of(plan: &TablePlan) -> Option<Self> {
        // A new column has its name in the catalog, and one that is there has the name that SQL gives it.
        let wire = |declaration: &str| match declaration {
            "text" | "character varying" | "json" => Some(Wire::Text),
            "jsonb" => Some(Wire::Jsonb),
            "bool" | "boolean" => Some(Wire::Boolean),
            "smallint" => Some(Wire::Int2),
            "integer" => Some(Wire::Int4),
            "int8" | "bigint" => Some(Wire::Int8),
            "float8" | "double precision" => Some(Wire::Float8),
            "numeric" => Some(Wire::Numeric),
            "date" => Some(Wire::Date),
            "timestamp" | "timestamp without time zone" => Some(Wire::Timestamp),
            "timestamptz" | "timestamp with time zone" => Some(Wire::Timestamp),
            _ => None,
        };
        plan.target_columns().map(|column| wire(&column.declaration)).collect::<Option<_>>().map(Self)
    }
}

impl Encoding for CopyBinary {
    #[inline]
    fn value(&self, column: usize, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), String> {
        if column == 0 {
            out.extend((self.0.len() as i16).to_be_bytes());
        }
        let start = out.len();
        out.extend((-1i32).to_be_bytes());
        let Some(text) = value.non_null() else { return Ok(()) };
        let wire = self.0[column];
        if matches!(wire, Wire::Text | Wire::Jsonb) && text.bytes().any(|byte| byte == 0) {
            return Err(NUL_PROBLEM.to_owned());
        }
        if spell(wire, text, out).is_none() {
            out.extend(UNSPELLED);
        }
        let length = (out.len() - start - size_of::<i32>()) as i32;
        out[start..][..size_of::<i32>()].copy_from_slice(&length.to_be_bytes());
        Ok(())
    }

    fn end_row(&self, _: usize, _: &mut Vec<u8>) -> Result<(), String> {
        Ok(())
    }
}

/// Writes nothing if it returns nothing.
#[inline]
fn spell(wire: Wire, text: &str, out: &mut Vec<u8>) -> Option<()> {
    match wire {
        Wire::Text => out.extend_from_slice(text.as_bytes()),
        Wire::Jsonb => out.extend([1].iter().chain(text.as_bytes())),
        Wire::Boolean => out.push((text == "true").into()),
        Wire::Int2 => out.extend(text.parse::<i16>().ok()?.to_be_bytes()),
        Wire::Int4 => out.extend(text.parse::<i32>().ok()?.to_be_bytes()),
        Wire::Int8 => out.extend(text.parse::<i64>().ok()?.to_be_bytes()),
        Wire::Float8 => out.extend(text.parse::<f64>().ok()?.to_be_bytes()),
        Wire::Numeric => numeric(text, out)?,
        Wire::Date => out.extend(((since_epoch(text)?.as_hours() / 24) as i32).to_be_bytes()),
        Wire::Timestamp => out.extend((since_epoch(text)?.as_micros() as i64).to_be_bytes()),
    }
    Some(())
}

/// The server has no year 0, and says so if it gets the text.
fn since_epoch(text: &str) -> Option<jiff::SignedDuration> {
    Some(Moment::iso(text).filter(|moment| moment.date.year() > 0)?.utc()?.duration_since(EPOCH))
}

/// Digits in base 10,000, after their count, the power of the first, the sign and the number of decimal places.
fn numeric(text: &str, out: &mut Vec<u8>) -> Option<()> {
    const MAX_DIGITS: usize = 1_000;
    const NEGATIVE: usize = 0x4000;
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if whole.is_empty() || text.len() > MAX_DIGITS || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    let (before, after) = (whole.len().div_ceil(4), fraction.len().div_ceil(4));
    let sign = if text.starts_with('-') { NEGATIVE } else { 0 };
    for field in [before + after, before - 1, sign, fraction.len()] {
        out.extend((field as u16).to_be_bytes());
    }
    let mut padded = std::iter::repeat_n(b'0', 4 * before - whole.len()).chain(digits()).chain([b'0'; 3]);
    for _ in 0..before + after {
        let group = padded.by_ref().take(4).fold(0u16, |group, digit| 10 * group + u16::from(digit - b'0'));
        out.extend(group.to_be_bytes());
    }
    Some(())
}
