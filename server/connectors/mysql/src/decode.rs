//! A value as the server sends it, in its binary or its text protocol. Both give the same value.

use std::fmt::Write;

use heddle_rows::temporal::Moment;
use heddle_rows::{Kind, Value, number, temporal, write_bytes};
use jiff::civil::{Date, Time};
use sqlx::mysql::MySqlColumn;
use sqlx::{Column, TypeInfo};

use crate::describe::{Wire, describe};
use crate::types::DECIMAL_PLACES;

const DAY_BYTES: usize = "2026-01-31".len();

pub(crate) fn come_whole_as_text(columns: &[MySqlColumn]) -> bool {
    columns.iter().all(|column| match describe(column, None).0 {
        // As text, a `float` has only six digits.
        Wire::Float(_) | Wire::Duration | Wire::CastBits => false,
        // The driver takes a row whose first value has 16 MiB for the end of the rows.
        Wire::Text(_) | Wire::Bytes if column.ordinal() == 0 => {
            matches!(column.type_info().name(), "CHAR" | "VARCHAR" | "BINARY" | "VARBINARY")
        }
        _ => true,
    })
}

#[inline]
pub(crate) fn from_text<'a>(wire: Wire, bytes: &'a [u8], buffer: &'a mut String) -> Option<Value<'a>> {
    let text = || str::from_utf8(bytes).ok();
    match wire {
        Wire::Signed | Wire::Unsigned => Some(Value::new(Kind::Integer, without_zerofill(text()?))),
        Wire::UnsignedBig => Some(Value::new(Kind::Decimal, without_zerofill(text()?))),
        Wire::Moment(kind) => {
            let text = text()?;
            if Moment::iso(text.get(..DAY_BYTES)?).is_none_or(|moment| moment.date.year() == 0) {
                return Some(Value::NULL);
            }
            buffer.clear();
            buffer.push_str(if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text });
            buffer.extend((kind == Kind::Timestamptz).then_some("+00:00"));
            Some(Value::new(kind, buffer))
        }
        Wire::Bits | Wire::Decimal | Wire::Text(_) | Wire::Bytes => from_binary(wire, bytes, buffer),
        Wire::Float(_) | Wire::Duration | Wire::CastBits => None,
    }
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// NULL for a date that does not exist.
#[inline]
pub(crate) fn from_binary<'a>(wire: Wire, bytes: &'a [u8], buffer: &'a mut String) -> Option<Value<'a>> {
    buffer.clear();
    // Dates and times start with their length, and leave out the zeros at their end.
    let part = |start: usize, length: usize| bytes.get(start..start + length).map_or(0, little_endian);
    let clock = |at: usize| {
        let nanoseconds = i32::try_from(part(at + 3, 4) * 1000).ok()?;
        Time::new(part(at, 1) as i8, part(at + 1, 1) as i8, part(at + 2, 1) as i8, nanoseconds).ok()
    };
    let kind = match wire {
        Wire::Signed => {
            let unused = 64u32.checked_sub(8 * bytes.len() as u32)?;
            buffer.push_str(
                itoa::Buffer::new().format(little_endian(bytes).checked_shl(unused)?.cast_signed() >> unused),
            );
            Kind::Integer
        }
        Wire::Unsigned | Wire::UnsignedBig => {
            buffer.push_str(itoa::Buffer::new().format(little_endian(bytes)));
            if wire == Wire::Unsigned { Kind::Integer } else { Kind::Decimal }
        }
        Wire::Bits => {
            write!(buffer, "{}", bytes.iter().fold(0, |number, byte| number << 8 | u64::from(*byte))).ok()?;
            number::plain_kind(buffer)?
        }
        Wire::CastBits => {
            write!(buffer, "{}", little_endian(bytes)).ok()?;
            number::plain_kind(buffer)?
        }
        Wire::Float(places) => {
            match (bytes.try_into().map(f32::from_le_bytes), places) {
                // As the server shows it.
                (Ok(single), Some(places)) => number::write_float(format!("{single:.places$}").parse().ok()?, buffer),
                (Ok(single), None) => write!(buffer, "{single:?}").ok()?,
                (Err(_), _) => number::write_float(f64::from_le_bytes(bytes.try_into().ok()?), buffer),
            }
            Kind::Float
        }
        Wire::Decimal => return Some(Value::new(Kind::Decimal, unpadded(str::from_utf8(bytes).ok()?))),
        Wire::Moment(kind) => {
            let date = Date::new(part(1, 2) as i16, part(3, 1) as i8, part(4, 1) as i8);
            // The calendar has no year 0.
            let Some(date) = date.ok().filter(|date| date.year() > 0) else { return Some(Value::NULL) };
            match kind {
                Kind::Date => write!(buffer, "{date}").ok()?,
                _ => temporal::write_timestamp(date.to_datetime(clock(5)?), buffer),
            }
            buffer.extend((kind == Kind::Timestamptz).then_some("+00:00"));
            kind
        }
        Wire::Duration => {
            let (sign, days, time) = (if part(1, 1) == 0 { "" } else { "-" }, part(2, 4), clock(6)?);
            write!(buffer, "{sign}{:02}{}", days * 24 + part(6, 1), &time.to_string()[2..]).ok()?;
            if sign.is_empty() && days == 0 { Kind::Time } else { Kind::Text }
        }
        Wire::Text(kind) => {
            let text = str::from_utf8(bytes).ok()?;
            let is_broken = kind == Kind::Json && serde_json::from_str::<serde::de::IgnoredAny>(text).is_err();
            return Some(Value::new(if is_broken { Kind::Text } else { kind }, text));
        }
        Wire::Bytes => {
            write_bytes(bytes, buffer);
            Kind::Bytes
        }
    };
    Some(Value::new(kind, buffer))
}

/// Drops the zeros of `ZEROFILL`, and those that fill up a column of Heddle's. Those of `12.50` stay.
fn unpadded(text: &str) -> &str {
    let text = without_zerofill(text);
    match text.split_once('.') {
        Some((_, places)) if places.len() == DECIMAL_PLACES => text.trim_end_matches('0').trim_end_matches('.'),
        _ => text,
    }
}

#[inline]
fn without_zerofill(mut text: &str) -> &str {
    while text.starts_with('0') && number::has_leading_zero(text) {
        text = &text[1..];
    }
    text
}
