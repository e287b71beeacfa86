//! What the stored values of a Parquet column mean, and their text.

use std::fmt::Write;

use heddle_model::ColumnType;
use heddle_rows::{number, temporal, write_bytes};
use jiff::SignedDuration;
use jiff::civil::{DateTime, Time, date};
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type};
use parquet::schema::types::ColumnDescriptor;

pub(super) const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
const DAY_NANOS: i128 = 86_400_000_000_000;
/// That of a decimal of 76 digits.
const MAX_DECIMAL_BYTES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spelling {
    Boolean,
    Signed,
    /// Of so many bits.
    Unsigned(u8),
    /// With its scale.
    Decimal(u8),
    Float,
    Date,
    /// With the nanoseconds of its unit.
    Time(i64),
    /// The same, and whether it is in UTC.
    Timestamp(i64, bool),
    Text,
    Json,
    Uuid,
    Interval,
    Bytes,
}

type Problem = &'static str;

impl Spelling {
    pub fn of(column: &ColumnDescriptor) -> Self {
        let nanos = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1_000,
            TimeUnit::NANOS => 1,
        };
        match (column.logical_type_ref(), column.converted_type(), column.physical_type()) {
            (Some(LogicalType::Time(time)), ..) => Self::Time(nanos(&time.unit)),
            (Some(LogicalType::Timestamp(time)), ..) => Self::Timestamp(nanos(&time.unit), time.is_adjusted_to_u_t_c),
            (Some(LogicalType::Uuid), ..) => Self::Uuid,
            (_, ConvertedType::DECIMAL, _) => Self::Decimal(column.type_scale().try_into().unwrap_or(u8::MAX)),
            (_, ConvertedType::DATE, _) => Self::Date,
            (_, ConvertedType::TIME_MILLIS, _) => Self::Time(1_000_000),
            (_, ConvertedType::TIME_MICROS, _) => Self::Time(1_000),
            (_, ConvertedType::TIMESTAMP_MILLIS, _) => Self::Timestamp(1_000_000, true),
            (_, ConvertedType::TIMESTAMP_MICROS, _) => Self::Timestamp(1_000, true),
            (_, ConvertedType::UINT_32, _) => Self::Unsigned(32),
            (_, ConvertedType::UINT_64, _) => Self::Unsigned(64),
            (_, ConvertedType::UTF8 | ConvertedType::ENUM, _) => Self::Text,
            (_, ConvertedType::JSON, _) => Self::Json,
            (_, ConvertedType::INTERVAL, _) => Self::Interval,
            (.., Type::BOOLEAN) => Self::Boolean,
            (.., Type::INT32 | Type::INT64) => Self::Signed,
            (.., Type::INT96) => Self::Timestamp(1, false),
            (.., Type::FLOAT | Type::DOUBLE) => Self::Float,
            _ => Self::Bytes,
        }
    }

    pub fn column_type(self) -> ColumnType {
        match self {
            Self::Boolean => ColumnType::Boolean,
            Self::Signed | Self::Unsigned(..64) => ColumnType::Integer,
            Self::Unsigned(_) | Self::Decimal(_) => ColumnType::Decimal,
            Self::Float => ColumnType::Float,
            Self::Date => ColumnType::Date,
            Self::Time(_) => ColumnType::Time,
            Self::Timestamp(_, false) => ColumnType::Timestamp,
            Self::Timestamp(_, true) => ColumnType::Timestamptz,
            Self::Text | Self::Uuid | Self::Interval => ColumnType::Text,
            Self::Json => ColumnType::Json,
            Self::Bytes => ColumnType::Bytes,
        }
    }

    pub fn write_integer(self, value: i64, out: &mut String) -> Result<(), Problem> {
        let sign = if value < 0 { "-" } else { "" };
        match self {
            Self::Unsigned(bits) => _ = write!(out, "{}", value.cast_unsigned() & u64::MAX >> (64 - bits)),
            Self::Decimal(scale) => write_decimal(value < 0, &value.unsigned_abs().to_string(), scale, out),
            // As DuckDB writes PostgreSQL's.
            Self::Date if value.unsigned_abs() == i32::MAX as u64 => out.extend([sign, "infinity"]),
            Self::Timestamp(..) if value.unsigned_abs() == i64::MAX as u64 => out.extend([sign, "infinity"]),
            Self::Date => _ = write!(out, "{}", moment(i128::from(value) * DAY_NANOS)?.date()),
            Self::Time(nanos) => {
                let time = value
                    .checked_mul(nanos)
                    .and_then(|nanos| Time::midnight().checked_add(SignedDuration::from_nanos(nanos)).ok());
                _ = write!(out, "{}", time.ok_or("a time is not within a day")?);
            }
            Self::Timestamp(nanos, is_utc) => {
                temporal::write_timestamp(moment(i128::from(value) * i128::from(nanos))?, out);
                out.push_str(if is_utc { "+00:00" } else { "" });
            }
            _ => _ = write!(out, "{value}"),
        }
        Ok(())
    }

    pub fn write_bytes(self, bytes: &[u8], out: &mut String) -> Result<(), Problem> {
        match (self, bytes.as_chunks::<4>().0) {
            (Self::Text | Self::Json, _) => out.push_str(str::from_utf8(bytes).map_err(|_| "its text is not UTF-8")?),
            (Self::Decimal(_), _) if bytes.len() > MAX_DECIMAL_BYTES => {
                return Err("a decimal has more than 76 digits");
            }
            (Self::Decimal(scale), _) => {
                write_decimal(bytes.first().is_some_and(|first| *first >= 0x80), &magnitude(bytes), scale, out)
            }
            (Self::Uuid, [_, _, _, _]) => {
                out.push_str(&[0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&bytes[part])).join("-"));
            }
            (Self::Interval, [months, days, millis]) => {
                let [months, days, millis] = [months, days, millis].map(|part| u32::from_le_bytes(*part));
                _ = write!(out, "P{months}M{days}DT{}.{:03}S", millis / 1_000, millis % 1_000);
            }
            _ => write_bytes(bytes, out),
        }
        Ok(())
    }
}

/// The old form of a timestamp: the nanoseconds of its day, and then its Julian day.
pub(super) fn write_int96(words: &[u32], out: &mut String) -> Result<(), Problem> {
    const JULIAN_EPOCH: i128 = 2_440_588;
    let nanos = i128::from(words[0]) + (i128::from(words[1]) << 32);
    moment((i128::from(words[2]) - JULIAN_EPOCH) * DAY_NANOS + nanos).map(|at| temporal::write_timestamp(at, out))
}

/// With the digits that tell it from other floats of its own size.
pub(super) fn write_single(value: f32, out: &mut String) {
    number::write_float(value.to_string().parse().unwrap_or(value.into()), out);
}

fn moment(nanos: i128) -> Result<DateTime, Problem> {
    let seconds = i64::try_from(nanos / 1_000_000_000).ok();
    let at = seconds
        .and_then(|seconds| EPOCH.checked_add(SignedDuration::new(seconds, (nanos % 1_000_000_000) as i32)).ok());
    at.filter(|at| at.year() > 0).ok_or("a date is not within the years 1 to 9999")
}

/// The digits of a signed integer whose highest byte comes first.
fn magnitude(bytes: &[u8]) -> String {
    let is_negative = bytes.first().is_some_and(|first| *first >= 0x80);
    // Groups of 18 digits, the lowest first.
    let mut groups = vec![0u64];
    let mut multiply_and_add = |factor: u128, mut carry: u128| {
        for group in &mut groups {
            carry += u128::from(*group) * factor;
            (*group, carry) = ((carry % 10u128.pow(18)) as u64, carry / 10u128.pow(18));
        }
        groups.extend((carry > 0).then_some(carry as u64));
    };
    for chunk in bytes.chunks(4) {
        let value = chunk.iter().fold(0, |all, byte| all << 8 | u128::from(if is_negative { !byte } else { *byte }));
        multiply_and_add(1 << (8 * chunk.len()), value);
    }
    multiply_and_add(1, is_negative.into());
    let mut digits = groups.pop().unwrap_or_default().to_string();
    groups.iter().rev().for_each(|group| _ = write!(digits, "{group:018}"));
    digits
}

fn write_decimal(is_negative: bool, digits: &str, scale: u8, out: &mut String) {
    let digits = format!("{digits:0>width$}", width = usize::from(scale) + 1);
    let (whole, fraction) = digits.split_at(digits.len() - usize::from(scale));
    out.extend([if is_negative { "-" } else { "" }, whole, if scale > 0 { "." } else { "" }, fraction]);
}
