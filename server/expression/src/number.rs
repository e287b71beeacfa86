//! Exact decimals as values of an expression.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use bigdecimal::{BigDecimal, Zero};
use minijinja::value::{DynObject, Object, ObjectRepr};
use minijinja::{Error, Value};

use crate::{Result, excerpt, invalid};

/// Both before and after the point.
pub(crate) const MAX_DIGITS: i64 = 2_000;

/// It keeps its spelling until something is computed from it.
#[derive(Debug)]
pub(crate) struct Decimal(pub String);

impl Decimal {
    pub fn value(text: impl Into<String>) -> Value {
        Value::from_object(Self(text.into()))
    }
}

impl Object for Decimal {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        parse(&self.0).map_or(true, |number| !number.is_zero())
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        Some(parse(&self.0).ok()?.cmp(&parse(&other.downcast_ref::<Self>()?.0).ok()?))
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub(crate) fn too_long() -> Error {
    invalid(format!("a number has more digits than the limit of {MAX_DIGITS}"))
}

fn bounded(number: BigDecimal) -> Result<BigDecimal> {
    let places = number.fractional_digit_count();
    let fits = places.unsigned_abs() <= MAX_DIGITS as u64 && number.digits() as i64 - places <= MAX_DIGITS;
    if fits { Ok(number) } else { Err(too_long()) }
}

pub(crate) fn parse(text: &str) -> Result<BigDecimal> {
    if text.len() > 2 * MAX_DIGITS as usize {
        return Err(too_long());
    }
    bounded(text.parse().map_err(|_| invalid(format!("{} is not a number", excerpt(text))))?)
}

pub(crate) fn is_decimal(value: &Value) -> bool {
    value.downcast_object_ref::<Decimal>().is_some()
}

pub(crate) fn is_float(value: &Value) -> bool {
    value.is_number() && !value.is_integer()
}

pub(crate) fn is_number(value: &Value) -> bool {
    value.is_number() || is_decimal(value)
}

/// A float counts as the shortest decimal that identifies it.
pub(crate) fn exact(value: &Value) -> Result<BigDecimal> {
    parse(&value.to_string())
}

pub(crate) fn computed(number: BigDecimal) -> Result<Value> {
    Ok(Decimal::value(bounded(number)?.to_plain_string()))
}

pub(crate) fn integer_if_whole(number: BigDecimal) -> Result<Value> {
    let text = bounded(number)?.to_plain_string();
    Ok(text.parse::<i128>().map_or_else(|_| Decimal::value(text), Value::from))
}

/// A number as the source spells it. With a point or an exponent it is a decimal, with as few places as it needs.
pub(crate) fn literal(text: &str) -> Result<Value> {
    if text.bytes().all(|byte| byte.is_ascii_digit()) {
        return integer_if_whole(parse(text)?);
    }
    let number = parse(text)?.normalized();
    computed(number.with_scale(number.fractional_digit_count().max(1)))
}

/// For what only floats can do. Other values stay as they are.
pub(crate) fn approximate(value: &Value) -> Value {
    let float = value.downcast_object_ref::<Decimal>().and_then(|decimal| decimal.0.parse::<f64>().ok());
    float.map_or_else(|| value.clone(), Value::from)
}
