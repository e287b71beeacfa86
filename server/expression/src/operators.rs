//! Operators that are exact on decimals and treat NULL much as SQL does.

use std::cmp::Ordering;
use std::sync::Arc;

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive, Zero};
use minijinja::value::{DynObject, Object, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

use crate::collection::{checked_list, extent, is_collection, is_list, rebuilt};
use crate::environment::charge;
use crate::number::{self, MAX_DIGITS, approximate, exact, is_decimal, is_float, is_number};
use crate::{Result, check_size, excerpt, invalid, json};

/// A quotient that does not end is cut to this, which a floating-point column still holds.
const QUOTIENT_DIGITS: i64 = 15;

fn mismatch(symbol: &str, a: &Value, b: &Value) -> Error {
    let describe = |value: &Value| match value.as_str() {
        Some(text) => format!("the text {}", excerpt(text)),
        None if is_number(value) => "a number".to_owned(),
        None => format!("a {}", value.kind()),
    };
    invalid(format!("`{symbol}` cannot take {} and {}", describe(a), describe(b)))
}

pub(crate) fn arithmetic(state: &State, symbol: &str, a: &Value, b: &Value) -> Result<Value> {
    match symbol {
        _ if a.is_none() || b.is_none() => Ok(().into()),
        "+" if a.as_str().is_some() && b.as_str().is_some() => concat(state, a, b),
        "+" if is_list(a) && is_list(b) => checked_list(state, a.try_iter()?.chain(b.try_iter()?).map(Ok)),
        _ => {
            let result = on_numbers(symbol, a, b)?;
            // A digit takes far longer to compute than a byte to copy.
            charge(state, 8 * (extent(a).bytes + extent(b).bytes + extent(&result).bytes)).map(|()| result)
        }
    }
}

pub(crate) fn on_numbers(symbol: &str, a: &Value, b: &Value) -> Result<Value> {
    if !is_number(a) || !is_number(b) {
        return Err(mismatch(symbol, a, b));
    }
    let is_negative = |value: &Value| f64::try_from(approximate(value)).is_ok_and(|value| value < 0.0);
    if matches!(symbol, "/" | "//" | "%") && !b.is_true() || symbol == "**" && !a.is_true() && is_negative(b) {
        return Err(invalid("it divides by zero"));
    }
    let are_integers = a.is_integer() && b.is_integer();
    if let (true, Some(a), Some(b)) = (are_integers, a.as_i64(), b.as_i64()) {
        let result = match symbol {
            "+" => a.checked_add(b),
            "-" => a.checked_sub(b),
            "*" => a.checked_mul(b),
            "//" if b > 0 => a.checked_div_euclid(b),
            "%" if b > 0 => a.checked_rem_euclid(b),
            _ => None,
        };
        if let Some(result) = result {
            return Ok(result.into());
        }
    }
    if !is_float(a) && !is_float(b) {
        match on_decimals(symbol, &exact(a)?, &exact(b)?) {
            Some(result) if are_integers && symbol != "/" => return number::integer_if_whole(result),
            Some(result) => return number::computed(result),
            None if are_integers => return Err(number::too_long()),
            None => {}
        }
    }
    Ok(on_floats(symbol, approximate(a).try_into()?, approximate(b).try_into()?).into())
}

fn on_floats(symbol: &str, a: f64, b: f64) -> f64 {
    let floor_remainder = || match a % b {
        rest if rest != 0.0 && (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest + 0.0,
    };
    match symbol {
        "+" => a + b,
        "-" => a - b,
        "*" => a * b,
        "/" => a / b,
        "%" => floor_remainder(),
        "//" => ((a - floor_remainder()) / b).round(),
        _ => a.powf(b),
    }
}

/// Nothing for a power that is fractional or has too many digits.
fn on_decimals(symbol: &str, a: &BigDecimal, b: &BigDecimal) -> Option<BigDecimal> {
    let floor_remainder = || match a % b {
        rest if !rest.is_zero() && rest.sign() != b.sign() => rest + b,
        rest => rest,
    };
    Some(match symbol {
        "+" => a + b,
        "-" => a - b,
        "*" => (a * b).with_scale(a.fractional_digit_count() + b.fractional_digit_count()),
        "%" => floor_remainder(),
        "//" => ((a - floor_remainder()) / b).with_scale(0),
        "/" => {
            let quotient = a / b;
            if &quotient * b == *a {
                return Some(quotient);
            }
            let places = (QUOTIENT_DIGITS - 1 - quotient.order_of_magnitude()).max(a.fractional_digit_count());
            quotient.with_scale_round(places, RoundingMode::HalfUp)
        }
        _ => {
            let exponent = b.is_integer().then(|| b.to_i16()).flatten()?;
            let times = exponent.unsigned_abs();
            let fits = u64::from(times) * a.digits() <= MAX_DIGITS as u64
                && u64::from(times) * a.fractional_digit_count().unsigned_abs() <= MAX_DIGITS as u64;
            let power = fits.then(|| (0..times).fold(BigDecimal::from(1), |all, _| all * a))?;
            if exponent < 0 { on_decimals("/", &1.into(), &power)? } else { power }
        }
    })
}

pub(crate) fn concat(state: &State, a: &Value, b: &Value) -> Result<Value> {
    let (a, b) = (json::text(a)?, json::text(b)?);
    check_size(a.len() + b.len())?;
    charge(state, a.len() + b.len()).map(|()| [a, b].concat().into())
}

pub(crate) fn repeat(state: &State, value: &Value, times: &Value) -> Result<Value> {
    if times.is_none() {
        return Ok(times.clone());
    }
    let count = times.as_i64().filter(|_| times.is_integer()).ok_or_else(|| mismatch("*", value, times))?;
    let count = usize::try_from(count).unwrap_or(0);
    check_size(extent(value).bytes.saturating_mul(count))?;
    match value.as_str() {
        Some(text) => charge(state, text.len() * count).map(|()| text.repeat(count).into()),
        None => {
            let items = Vec::from_iter(value.try_iter()?);
            checked_list(state, items.iter().cycle().take(items.len() * count).cloned().map(Ok))
        }
    }
}

pub(crate) fn item(state: &State, value: &Value, key: &Value) -> Result<Value> {
    charge(state, value.as_str().map_or(0, str::len) + extent(key).bytes)?;
    if value.is_none() { Ok(value.clone()) } else { value.get_item(key) }
}

/// As in Python: a negative bound counts from the end, and a negative step goes backwards.
pub(crate) fn slice(state: &State, value: &Value, bounds: &[Value; 3]) -> Result<Value> {
    if value.is_none() {
        return Ok(value.clone());
    }
    let [start, stop, step] = bounds.each_ref().map(|bound| match bound.as_i64() {
        None if !bound.is_none() => Err(mismatch("[:]", value, bound)),
        whole => Ok(whole),
    });
    let length = value.len().filter(|_| value.kind() != ValueKind::Map);
    let length = length.ok_or_else(|| invalid("only text and lists can be sliced"))? as i64;
    let step = Some(step?.unwrap_or(1)).filter(|step| *step != 0).ok_or_else(|| invalid("a slice has the step 0"))?;
    // Both become distances from the end at which the slice starts.
    let distance = |bound: i64| {
        let index = if bound < 0 { bound + length } else { bound };
        (if step < 0 { (length - 1).saturating_sub(index) } else { index }).clamp(0, length) as usize
    };
    let (from, to) = (start?.map_or(0, distance), stop?.map_or(length as usize, distance));
    let stride = step.unsigned_abs() as usize;
    let Some(text) = value.as_str() else {
        let index = |distance| if step < 0 { length as usize - 1 - distance } else { distance };
        return checked_list(state, (from..to).step_by(stride).map(|at| value.get_item_by_index(index(at))));
    };
    charge(state, text.len())?;
    Ok(Value::from(match step < 0 {
        true => text.chars().rev().take(to).skip(from).step_by(stride).collect::<String>(),
        false => text.chars().take(to).skip(from).step_by(stride).collect(),
    }))
}

/// Nothing if either is NaN.
fn order_numbers(a: &Value, b: &Value) -> Result<Option<Ordering>> {
    Ok(if is_float(a) || is_float(b) {
        f64::try_from(approximate(a))?.partial_cmp(&approximate(b).try_into()?)
    } else if is_decimal(a) || is_decimal(b) {
        Some(exact(a)?.cmp(&exact(b)?))
    } else {
        Some(a.cmp(b))
    })
}

/// A number of any kind. MiniJinja orders values of one type only, so it would put all decimals after all integers.
#[derive(Debug)]
struct Comparable(Value);

impl Object for Comparable {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn custom_cmp(self: &Arc<Self>, other: &DynObject) -> Option<Ordering> {
        let other = &other.downcast_ref::<Self>()?.0;
        let by_floats = || approximate(&self.0).cmp(&approximate(other));
        Some(order_numbers(&self.0, other).ok().flatten().unwrap_or_else(by_floats))
    }
}

/// The value with its numbers in a form that MiniJinja compares rightly. [`original`] undoes that.
pub(crate) fn comparable(state: &State, value: Value) -> Result<Value> {
    if is_collection(&value) {
        return rebuilt(state, &value, &|item| comparable(state, item));
    }
    if is_number(&value) { charge(state, 0).map(|()| Value::from_object(Comparable(value))) } else { Ok(value) }
}

pub(crate) fn original(state: &State, value: Value) -> Result<Value> {
    if is_collection(&value) {
        return rebuilt(state, &value, &|item| original(state, item));
    }
    Ok(value.downcast_object_ref::<Comparable>().map(|number| number.0.clone()).unwrap_or(value))
}

/// Nothing if either is NULL or NaN.
pub(crate) fn order(state: &State, symbol: &str, a: &Value, b: &Value) -> Result<Option<Ordering>> {
    charge(state, extent(a).bytes.min(extent(b).bytes))?;
    match (a, b) {
        _ if a.is_none() || b.is_none() => Ok(None),
        _ if is_number(a) && is_number(b) => order_numbers(a, b),
        _ if a.kind() == b.kind() => Ok(Some(comparable(state, a.clone())?.cmp(&comparable(state, b.clone())?))),
        _ => Err(mismatch(symbol, a, b)),
    }
}

fn equal(state: &State, a: &Value, b: &Value) -> Result<bool> {
    Ok(match (a, b) {
        _ if is_number(a) && is_number(b) => order_numbers(a, b)? == Some(Ordering::Equal),
        _ if is_collection(a) && is_collection(b) => {
            a.len() == b.len() && comparable(state, a.clone())? == comparable(state, b.clone())?
        }
        _ => a == b,
    })
}

fn contains(state: &State, all: &Value, item: &Value) -> Result<bool> {
    if all.kind() == ValueKind::Map {
        return Ok(!all.get_item(item)?.is_undefined());
    }
    charge(state, extent(all).bytes)?;
    match all.as_str() {
        Some(text) => Ok(!item.is_none() && text.contains(&*json::text(item)?)),
        None if all.is_none() => Ok(false),
        None => all.try_iter()?.try_fold(false, |found, one| Ok(found || equal(state, &one, item)?)),
    }
}

pub(crate) fn compare(state: &State, symbol: &str, a: &Value, b: &Value) -> Result<bool> {
    if a.is_undefined() || b.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    let holds = |test: fn(Ordering) -> bool| Ok(order(state, symbol, a, b)?.is_some_and(test));
    match symbol {
        "<" => holds(Ordering::is_lt),
        "<=" => holds(Ordering::is_le),
        ">" => holds(Ordering::is_gt),
        ">=" => holds(Ordering::is_ge),
        "==" | "!=" => {
            charge(state, extent(a).bytes.min(extent(b).bytes))?;
            Ok(equal(state, a, b)? == (symbol == "=="))
        }
        _ => charge(state, extent(a).bytes).and_then(|()| Ok(contains(state, b, a)? == (symbol == "in"))),
    }
}
