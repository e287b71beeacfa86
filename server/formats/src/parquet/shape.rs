//! Finds the Parquet type that holds all of a column's values exactly.

use std::sync::Arc;

use heddle_model::ColumnType;
use heddle_rows::{Kind, number};
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::Type;
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// What most readers' decimals hold.
const PRECISION: usize = 38;
/// JSON that is deeper or wider stays JSON.
const MAX_DEPTH: usize = 8;
const MAX_FIELDS: usize = 100;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Shape {
    /// Only nulls have been seen.
    Unknown,
    Leaf(ColumnType),
    /// The most digits before the point and after it.
    Decimal(usize, usize),
    List(Box<Shape>),
    Struct(Vec<(String, Shape)>),
}

/// The members of a JSON object, in their order.
pub(super) struct Members<'a>(pub Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

/// The digits of a finite number before its point and after it.
pub(super) fn digits(text: &str) -> Option<(String, String)> {
    let plain = number::without_exponent(text);
    let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
    (number::is_finite(text) && !plain.contains(['e', 'E'])).then(|| (whole.to_owned(), fraction.to_owned()))
}

impl Shape {
    const JSON: Self = Self::Leaf(ColumnType::Json);

    /// Text stands for a number that no decimal holds.
    pub fn of_number(text: &str) -> Self {
        digits(text).map_or(Self::Leaf(ColumnType::Text), |(whole, fraction)| {
            Self::Decimal(whole.trim_start_matches(['-', '0']).len(), fraction.len())
                .bounded(Self::Leaf(ColumnType::Text))
        })
    }

    fn bounded(self, otherwise: Self) -> Self {
        if matches!(self, Self::Decimal(whole, scale) if whole + scale > PRECISION) { otherwise } else { self }
    }

    pub fn of_json(text: &str, depth: usize) -> Self {
        let inner = |value: &RawValue| Self::of_json(value.get(), depth + 1);
        match text.trim_start().bytes().next() {
            Some(b'[')
                if depth < MAX_DEPTH
                    && let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) =>
            {
                Self::List(
                    items.into_iter().map(inner).fold(Self::Unknown, |all, item| all.with(item, &Self::JSON)).into(),
                )
            }
            Some(b'{')
                if depth < MAX_DEPTH
                    && let Ok(Members(members)) = serde_json::from_str(text) =>
            {
                let names =
                    std::collections::HashSet::<_>::from_iter(members.iter().map(|(name, _)| name.to_lowercase()));
                match (1..=MAX_FIELDS).contains(&members.len()) && names.len() == members.len() && !names.contains("") {
                    true => Self::Struct(members.into_iter().map(|(name, value)| (name, inner(value))).collect()),
                    false => Self::JSON,
                }
            }
            _ if depth == 0 => Self::JSON,
            Some(b'n') => Self::Unknown,
            Some(b't' | b'f') => Self::Leaf(ColumnType::Boolean),
            Some(b'"') => Self::Leaf(ColumnType::Text),
            _ if number::plain_kind(text) == Some(Kind::Integer) => Self::Leaf(ColumnType::Integer),
            Some(b'-' | b'0'..=b'9') if let decimal @ Self::Decimal(..) = Self::of_number(text) => decimal,
            _ => Self::JSON,
        }
    }

    /// One that holds the values of both. Objects make a struct only if all have the same keys, since a struct cannot
    /// tell a key that is missing from one that is null.
    pub fn with(self, other: Self, otherwise: &Self) -> Self {
        match (self, other) {
            (one, other) if one == other => one,
            (Self::Unknown, only) | (only, Self::Unknown) => only,
            (Self::Decimal(whole, scale), Self::Decimal(more, finer)) => {
                Self::Decimal(whole.max(more), scale.max(finer)).bounded(otherwise.clone())
            }
            (Self::Leaf(ColumnType::Integer), decimal @ Self::Decimal(..))
            | (decimal @ Self::Decimal(..), Self::Leaf(ColumnType::Integer)) => {
                decimal.with(Self::Decimal(19, 0), otherwise)
            }
            (Self::List(one), Self::List(other)) => Self::List(one.with(*other, otherwise).into()),
            (Self::Struct(fields), Self::Struct(mut others)) if fields.len() == others.len() => {
                let merge = |(name, shape): (String, Self)| {
                    let (_, other) = others.swap_remove(others.iter().position(|(other, _)| *other == name)?);
                    Some((name, shape.with(other, otherwise)))
                };
                fields.into_iter().map(merge).collect::<Option<_>>().map_or(otherwise.clone(), Self::Struct)
            }
            _ => otherwise.clone(),
        }
    }

    pub fn leaves(&self) -> usize {
        match self {
            Self::List(item) => item.leaves(),
            Self::Struct(fields) => fields.iter().map(|(_, field)| field.leaves()).sum(),
            _ => 1,
        }
    }

    pub fn field(&self, name: &str) -> Result<Arc<Type>> {
        let group =
            |name, repetition, fields| Type::group_type_builder(name).with_repetition(repetition).with_fields(fields);
        let leaf = |physical, logical| Type::primitive_type_builder(name, physical).with_logical_type(logical);
        let timestamp = |is_utc| leaf(Physical::INT64, Some(LogicalType::timestamp(is_utc, TimeUnit::MICROS)));
        let field = match self {
            Self::List(item) => {
                let list = group("list", Repetition::REPEATED, vec![item.field("element")?]).build()?;
                group(name, Repetition::OPTIONAL, vec![list.into()]).with_logical_type(Some(LogicalType::List)).build()
            }
            Self::Struct(fields) => group(
                name,
                Repetition::OPTIONAL,
                fields.iter().map(|(name, field)| field.field(name)).collect::<Result<_>>()?,
            )
            .build(),
            Self::Decimal(_, scale) => {
                let (precision, scale) = (PRECISION as i32, *scale as i32);
                let decimal = leaf(Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::decimal(scale, precision)));
                decimal.with_length(16).with_precision(precision).with_scale(scale).build()
            }
            Self::Unknown | Self::Leaf(ColumnType::Text | ColumnType::Decimal) => {
                leaf(Physical::BYTE_ARRAY, Some(LogicalType::String)).build()
            }
            Self::Leaf(ColumnType::Json) => leaf(Physical::BYTE_ARRAY, Some(LogicalType::Json)).build(),
            Self::Leaf(ColumnType::Bytes) => leaf(Physical::BYTE_ARRAY, None).build(),
            Self::Leaf(ColumnType::Boolean) => leaf(Physical::BOOLEAN, None).build(),
            Self::Leaf(ColumnType::Integer) => leaf(Physical::INT64, None).build(),
            Self::Leaf(ColumnType::Float) => leaf(Physical::DOUBLE, None).build(),
            Self::Leaf(ColumnType::Date) => leaf(Physical::INT32, Some(LogicalType::Date)).build(),
            Self::Leaf(ColumnType::Time) => {
                leaf(Physical::INT64, Some(LogicalType::time(false, TimeUnit::MICROS))).build()
            }
            Self::Leaf(ColumnType::Timestamp) => timestamp(false).build(),
            Self::Leaf(ColumnType::Timestamptz) => timestamp(true).build(),
        };
        field.map(Arc::new)
    }
}
